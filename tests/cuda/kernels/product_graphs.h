// Graphs that the tables of products share.
#pragma once

#include "base/format.h"

namespace cam::test {

// x [rows, depth] times constant weights, with a bias and GELU.
inline std::string linear(std::string_view type, std::string_view rows, int depth, int columns) {
  return str(
      "input x: {0}[{1},{2}]; w = random {0}[{3},{2}]; b = random {0}[{3}]; m = mat_mul x, w transpose_b=true;"
      "s = add m, b; y = gelu s; output y",
      type, rows, depth, columns);
}

// With a bias and ReLU.
inline std::string convolution(std::string_view type, std::string_view input, int outputs, std::string_view filter,
                               std::string_view attributes) {
  return str(
      "input x: {0}[{1}]; w = random {0}[{2},{3}]; b = random {0}[{2}]; c = conv x, w {4}; s = add c, b; y = relu s; "
      "output y",
      type, input, outputs, filter, attributes);
}

// Shapes are [batch, heads, length, size]. `bias` may be empty.
inline std::string attention(std::string_view type, std::string_view q, std::string_view k, std::string_view v,
                             std::string_view bias, std::string_view attributes = "") {
  return str("input q: {0}[{1}], k: {0}[{2}], v: {0}[{3}]{4}; y = attention q, k, v{5} scale=0.3 {6}; output y", type,
             q, k, v, bias.empty() ? "" : str(", b: {}", bias), bias.empty() ? "" : ", b", attributes);
}

}  // namespace cam::test
