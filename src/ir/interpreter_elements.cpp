// The interpreter's conversions between element types, and its walks over coordinates.
#include <algorithm>
#include <cmath>

#include "ir/interpreter_parts.h"

namespace cam::ir::reference {
namespace {

template <class Integer, class Wide>
Integer to_integer(Wide value) {
  if constexpr (std::is_floating_point_v<Wide>) {
    using Limits = std::numeric_limits<Integer>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<double>(Limits::min())) return Limits::min();
    if (value >= static_cast<double>(Limits::max())) return Limits::max();
  }
  return static_cast<Integer>(value);
}

template <class Stored, class Wide>
void load_plain(const std::byte* bytes, int64_t stride, int64_t count, Wide* to) {
  const auto* from = reinterpret_cast<const Stored*>(bytes);
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (std::is_integral_v<Wide> && std::is_floating_point_v<Stored>) {
      to[i] = to_integer<Wide>(static_cast<double>(from[i * stride]));
    } else {
      to[i] = static_cast<Wide>(from[i * stride]);  // NOLINT(bugprone-signed-char-misuse): int8 is a number.
    }
  }
}

template <class Bits, class Wide>
void load_decoded(float (*decode)(Bits), const std::byte* bytes, int64_t stride, int64_t count, Wide* to) {
  const auto* from = reinterpret_cast<const Bits*>(bytes);
  for (int64_t i = 0; i < count; ++i) {
    const double value = decode(from[i * stride]);
    if constexpr (std::is_integral_v<Wide>) {
      to[i] = to_integer<Wide>(value);
    } else {
      to[i] = value;
    }
  }
}

template <class Stored, class Wide>
void store_plain(const Wide* from, int64_t count, std::byte* bytes) {
  auto* to = reinterpret_cast<Stored*>(bytes);
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (std::is_same_v<Stored, bool> || std::is_floating_point_v<Stored>) {
      to[i] = static_cast<Stored>(from[i]);
    } else {
      to[i] = to_integer<Stored>(from[i]);
    }
  }
}

template <class Bits, class Wide>
void store_encoded(Bits (*encode)(float), const Wide* from, int64_t count, std::byte* bytes) {
  auto* to = reinterpret_cast<Bits*>(bytes);
  for (int64_t i = 0; i < count; ++i) to[i] = encode(static_cast<float>(from[i]));
}

}  // namespace

template <class Wide>
void load_wide(const Tensor& from, int64_t start, int64_t stride, int64_t count, Wide* to) {
  const std::byte* bytes = from.data() + start * byte_size(from.type());
  switch (from.type()) {
    case DataType::kBool:
    case DataType::kU8: return load_plain<uint8_t>(bytes, stride, count, to);
    case DataType::kI8: return load_plain<int8_t>(bytes, stride, count, to);
    case DataType::kI16: return load_plain<int16_t>(bytes, stride, count, to);
    case DataType::kU16: return load_plain<uint16_t>(bytes, stride, count, to);
    case DataType::kI32: return load_plain<int32_t>(bytes, stride, count, to);
    case DataType::kU32: return load_plain<uint32_t>(bytes, stride, count, to);
    case DataType::kI64: return load_plain<int64_t>(bytes, stride, count, to);
    case DataType::kU64: return load_plain<uint64_t>(bytes, stride, count, to);
    case DataType::kF8E4M3: return load_decoded(from_f8e4m3_bits, bytes, stride, count, to);
    case DataType::kF8E5M2: return load_decoded(from_f8e5m2_bits, bytes, stride, count, to);
    case DataType::kF16: return load_decoded(from_f16_bits, bytes, stride, count, to);
    case DataType::kBF16: return load_decoded(from_bf16_bits, bytes, stride, count, to);
    case DataType::kF32: return load_plain<float>(bytes, stride, count, to);
    case DataType::kF64: return load_plain<double>(bytes, stride, count, to);
  }
}

template <class Wide>
void store_wide(const Wide* from, int64_t count, Tensor& to, int64_t start) {
  std::byte* bytes = to.mutable_data() + start * byte_size(to.type());
  switch (to.type()) {
    case DataType::kBool: return store_plain<bool>(from, count, bytes);
    case DataType::kI8: return store_plain<int8_t>(from, count, bytes);
    case DataType::kU8: return store_plain<uint8_t>(from, count, bytes);
    case DataType::kI16: return store_plain<int16_t>(from, count, bytes);
    case DataType::kU16: return store_plain<uint16_t>(from, count, bytes);
    case DataType::kI32: return store_plain<int32_t>(from, count, bytes);
    case DataType::kU32: return store_plain<uint32_t>(from, count, bytes);
    case DataType::kI64: return store_plain<int64_t>(from, count, bytes);
    case DataType::kU64: return store_plain<uint64_t>(from, count, bytes);
    case DataType::kF8E4M3: return store_encoded(to_f8e4m3_bits, from, count, bytes);
    case DataType::kF8E5M2: return store_encoded(to_f8e5m2_bits, from, count, bytes);
    case DataType::kF16: return store_encoded(to_f16_bits, from, count, bytes);
    case DataType::kBF16: return store_encoded(to_bf16_bits, from, count, bytes);
    case DataType::kF32: return store_plain<float>(from, count, bytes);
    case DataType::kF64: return store_plain<double>(from, count, bytes);
  }
}

template void load_wide(const Tensor&, int64_t, int64_t, int64_t, double*);
template void load_wide(const Tensor&, int64_t, int64_t, int64_t, int64_t*);
template void load_wide(const Tensor&, int64_t, int64_t, int64_t, uint64_t*);
template void store_wide(const double*, int64_t, Tensor&, int64_t);
template void store_wide(const int64_t*, int64_t, Tensor&, int64_t);
template void store_wide(const uint64_t*, int64_t, Tensor&, int64_t);

Tensor convert(const Tensor& x, DataType type) {
  if (x.type() == type) return x;
  Tensor result(type, x.sizes());
  with_wide_type(x.type(), [&]<class Wide>(Wide) {
    constexpr int64_t kChunk = 1024;
    Wide chunk[kChunk];
    for (int64_t start = 0; start < x.count(); start += kChunk) {
      const int64_t count = std::min(kChunk, x.count() - start);
      load_wide(x, start, 1, count, chunk);
      store_wide(chunk, count, result, start);
    }
  });
  return result;
}

Sizes strides_of(const Sizes& sizes) {
  Sizes strides(sizes.size(), 1);
  for (size_t k = sizes.size(); k > 1; --k) strides[k - 2] = multiply(strides[k - 1], sizes[k - 1]);
  return strides;
}

Sizes broadcast_strides(const Sizes& sizes, size_t rank) {
  Sizes strides = strides_of(sizes);
  for (size_t k = 0; k < sizes.size(); ++k) {
    if (sizes[k] == 1) strides[k] = 0;
  }
  strides.resize(rank, 0);
  return strides;
}

int64_t dot(const Sizes& place, const Sizes& strides) {
  int64_t offset = 0;
  for (size_t k = 0; k < place.size(); ++k) offset += place[k] * strides[k];
  return offset;
}

bool advance(Sizes& place, const Sizes& sizes) {
  for (size_t k = place.size(); k-- > 0;) {
    if (++place[k] < sizes[k]) return true;
    place[k] = 0;
  }
  return false;
}

void merge_axes(Sizes& sizes, std::vector<Sizes>& strides) {
  size_t kept = 0;
  for (size_t k = 0; k < sizes.size(); ++k) {
    if (sizes[k] == 1) continue;
    const bool joins = kept > 0 && std::all_of(strides.begin(), strides.end(),
                                               [&](const Sizes& list) { return list[kept - 1] == list[k] * sizes[k]; });
    if (joins) {
      sizes[kept - 1] *= sizes[k];
    } else {
      sizes[kept++] = sizes[k];
    }
    for (Sizes& list : strides) list[kept - 1] = list[k];
  }
  sizes.resize(kept);
  if (kept == 0) sizes.push_back(1);
  for (Sizes& list : strides) list.resize(sizes.size(), 0);
}

}  // namespace cam::ir::reference
