// Moving elements between memory of any type and stride, and dense arrays. Strides count elements.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/data_type.h"

namespace cam::cpu {

struct Strides {
  int64_t row = 0, column = 0;
};

// Copies rows x columns elements of `width` bytes.
void copy_tile(void* to, Strides to_strides, const void* from, Strides from_strides, int64_t rows, int64_t columns,
               int width);

// To and from lane_type(type).
void read_lanes(void* to, const void* from, DataType type, int64_t stride, int64_t count);
void write_lanes(void* to, DataType type, const void* from, DataType lane, int64_t count);

// From any type that FP32 holds exactly.
void read_floats(float* to, const void* from, DataType type, int64_t stride, int64_t count);

}  // namespace cam::cpu
