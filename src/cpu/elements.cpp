#include "cpu/elements.h"

#include <algorithm>
#include <cstring>

#include "cpu/lanes.h"
#include "cpu/vectorise.h"

namespace cam::cpu {
namespace {

constexpr int64_t kChunk = 256;

template <class T>
CAM_INLINE void copy_elements(void* out, Strides to_strides, const void* in, Strides from_strides, int64_t rows,
                              int64_t columns) {
  for (int64_t r = 0; r < rows; ++r) {
    T* to = static_cast<T*>(out) + r * to_strides.row;
    const T* from = static_cast<const T*>(in) + r * from_strides.row;
    if (to_strides.column == 1 && from_strides.column == 0) {
      const T value = *from;
      for (int64_t c = 0; c < columns; ++c) to[c] = value;
    } else {
      for (int64_t c = 0; c < columns; ++c) to[c * to_strides.column] = from[c * from_strides.column];
    }
  }
}

CAM_VECTORISED void copy_words(void* to, Strides to_strides, const void* from, Strides from_strides, int64_t rows,
                               int64_t columns) {
  copy_elements<uint32_t>(to, to_strides, from, from_strides, rows, columns);
}

}  // namespace

void copy_tile(void* to, Strides to_strides, const void* from, Strides from_strides, int64_t rows, int64_t columns,
               int width) {
  if (columns == 0) return;
  if (columns == 1) {
    to_strides = {0, to_strides.row};
    from_strides = {0, from_strides.row};
    std::swap(rows, columns);
  } else if (to_strides.row == to_strides.column * columns && from_strides.row == from_strides.column * columns) {
    columns *= rows;
    rows = 1;
  }
  if (to_strides.column == 1 && from_strides.column == 1 && columns >= 8) {
    for (int64_t r = 0; r < rows; ++r) {
      std::memcpy(static_cast<std::byte*>(to) + r * to_strides.row * width,
                  static_cast<const std::byte*>(from) + r * from_strides.row * width, columns * width);
    }
    return;
  }
  switch (width) {
    case 1: return copy_elements<uint8_t>(to, to_strides, from, from_strides, rows, columns);
    case 2: return copy_elements<uint16_t>(to, to_strides, from, from_strides, rows, columns);
    case 4: return copy_words(to, to_strides, from, from_strides, rows, columns);
    default: return copy_elements<uint64_t>(to, to_strides, from, from_strides, rows, columns);
  }
}

void read_lanes(void* to, const void* from, DataType type, int64_t stride, int64_t count) {
  const DataType lane = lane_type(type);
  const int width = byte_size(type);
  if (lane == type) return copy_tile(to, {0, 1}, from, {0, stride}, 1, count, width);
  const MapFunction widen = conversion(type, lane);
  if (stride == 1) return widen(to, from, nullptr, nullptr, count);
  uint32_t dense[kChunk];
  for (int64_t start = 0; start < count; start += kChunk) {
    const int64_t length = std::min(kChunk, count - start);
    copy_tile(dense, {0, 1}, static_cast<const std::byte*>(from) + start * stride * width, {0, stride}, 1, length,
              width);
    widen(static_cast<std::byte*>(to) + start * byte_size(lane), dense, nullptr, nullptr, length);
  }
}

void write_lanes(void* to, DataType type, const void* from, DataType lane, int64_t count) {
  conversion(lane, type)(to, from, nullptr, nullptr, count);
}

void read_floats(float* to, const void* from, DataType type, int64_t stride, int64_t count) {
  read_lanes(to, from, type, stride, count);
  if (!is_float(type)) conversion(DataType::kI32, DataType::kF32)(to, to, nullptr, nullptr, count);
}

}  // namespace cam::cpu
