// Vectorised loops over rows of floats, for windows and attention.
#pragma once

#include <cstdint>

namespace cam::cpu {

// to[c] = the sum over t of rows[t][c] * weights[t][c]
void weigh_rows(float* to, const float* const* rows, const float* const* weights, int64_t count, int64_t columns);
void sum_rows(float* to, const float* const* rows, int64_t count, int64_t columns);
void max_rows(float* to, const float* const* rows, int64_t count, int64_t columns);

// row = softmax(scale * row + bias), where `bias` may be null. If all of that is minus infinity, the row is zeros.
void softmax_row(float* row, float scale, const float* bias, int64_t count);

}  // namespace cam::cpu
