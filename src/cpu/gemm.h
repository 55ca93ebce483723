// One thread's matrix products, in FP32. Each element is summed in order along the depth, so that it does not depend
// on the blocking, the batch or the threads.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "cpu/lanes.h"

namespace cam::cpu {

// The right factor is packed as panels, each `depth` rows of this many columns.
constexpr int64_t kPanelColumns = 16;
constexpr int64_t kMicroRows = 6;

constexpr int64_t packed_floats(int64_t depth, int64_t columns) { return depth * round_up(columns, kPanelColumns); }

// Of any type that FP32 holds exactly.
struct Matrix {
  const std::byte* data = nullptr;
  DataType type = DataType::kF32;
  int64_t row_stride = 0, column_stride = 1;

  const std::byte* at(int64_t row, int64_t column) const {
    return data + (row * row_stride + column * column_stride) * byte_size(type);
  }
  Matrix from(int64_t row, int64_t column) const { return {at(row, column), type, row_stride, column_stride}; }
};

void pack_panels(float* to, const Matrix& b, int64_t depth, int64_t columns);

struct Addend {
  const float* data = nullptr;
  int64_t row_stride = 0;
};

// Where sums go: activation(clamp(sum + addends, low, high)).
struct Output {
  float* data = nullptr;
  int64_t row_stride = 0;
  std::array<Addend, 2> addends;
  float low = -HUGE_VALF, high = HUGE_VALF;
  MapFunction activation = nullptr;
  bool integers =
      false;  // The factors are 8-bit integers, and their exact sums are stored as int32, with no more done.

  Output from(int64_t row, int64_t column) const;
};

void multiply(const float* a, int64_t a_stride, const float* panels, int64_t rows, int64_t depth, int64_t columns,
              const Output& output);

// Finishes one row whose sums are already in place.
void finish_row(const Output& output, int64_t columns);

}  // namespace cam::cpu
