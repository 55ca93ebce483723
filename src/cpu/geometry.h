// A convolution's or a pool's window at the sizes of one run, always over three spatial axes.
#pragma once

#include <array>

#include "cpu/kernel.h"

namespace cam::cpu {

struct Geometry {
  using Triple = std::array<int64_t, 3>;

  // The leading axes that the operator lacks have size 1.
  Triple input = {1, 1, 1}, output = {1, 1, 1}, size = {1, 1, 1}, strides = {1, 1, 1}, dilations = {1, 1, 1};
  Triple before = {}, input_strides = {};
  int64_t batch = 0, batch_stride = 0, channels = 0;
  bool transposed = false;

  Geometry(const ir::Window& window, const View& x, bool is_transposed, std::span<const int64_t> symbols);
  bool operator==(const Geometry&) const = default;

  int64_t taps() const { return size[0] * size[1] * size[2]; }
  int64_t pixels() const { return batch * output[0] * output[1] * output[2]; }
  // Whether output pixel p reads only the input at p * input_strides[2].
  bool is_pointwise() const;
  // For each tap of an output pixel, the offset of the input pixel that it reads, or -1.
  void find_taps(int64_t pixel, int64_t* offsets) const;
};

}  // namespace cam::cpu
