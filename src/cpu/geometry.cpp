#include "cpu/geometry.h"

namespace cam::cpu {

Geometry::Geometry(const ir::Window& window, const View& x, bool is_transposed, std::span<const int64_t> symbols)
    : batch(x.shape[0].evaluate(symbols)),
      batch_stride(x.strides[0].evaluate(symbols)),
      channels(x.shape.back().evaluate(symbols)),
      transposed(is_transposed) {
  for (size_t k = 0; k < window.size.size(); ++k) {
    const size_t axis = k + 3 - window.size.size();
    input[axis] = x.shape[k + 1].evaluate(symbols);
    input_strides[axis] = x.strides[k + 1].evaluate(symbols);
    output[axis] = std::max<int64_t>(window.output[k].evaluate(symbols), 0);
    before[axis] = window.before[k].evaluate(symbols);
    size[axis] = window.size[k];
    strides[axis] = window.strides[k];
    dilations[axis] = window.dilations[k];
  }
}

bool Geometry::is_pointwise() const {
  int64_t expected = input_strides[2];
  for (int axis = 2; axis >= 0; --axis) {
    if (size[axis] != 1 || strides[axis] != 1 || before[axis] != 0 || input[axis] != output[axis]) return false;
    if (input[axis] != 1 && input_strides[axis] != expected) return false;
    expected *= input[axis];
  }
  return batch == 1 || batch_stride == expected;
}

void Geometry::find_taps(int64_t pixel, int64_t* offsets) const {
  Triple place;
  for (int axis = 2; axis >= 0; --axis) {
    place[axis] = pixel % output[axis];
    pixel /= output[axis];
  }
  const auto step = [&](int64_t offset, int axis, int64_t tap) -> int64_t {
    const int64_t shift = tap * dilations[axis] - before[axis];
    int64_t i = place[axis] * strides[axis] + shift;
    if (transposed) i = (place[axis] - shift) % strides[axis] == 0 ? (place[axis] - shift) / strides[axis] : -1;
    return offset >= 0 && i >= 0 && i < input[axis] ? offset + i * input_strides[axis] : -1;
  };
  for (int64_t d = 0; d < size[0]; ++d) {
    const int64_t plane = step(pixel * batch_stride, 0, d);
    for (int64_t h = 0; h < size[1]; ++h) {
      const int64_t line = step(plane, 1, h);
      for (int64_t w = 0; w < size[2]; ++w) *offsets++ = step(line, 2, w);
    }
  }
}

}  // namespace cam::cpu
