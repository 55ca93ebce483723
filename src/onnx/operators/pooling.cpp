// Pooling.
#include <algorithm>
#include <cmath>

#include "onnx/call.h"
#include "onnx/operators/shared.h"

namespace cam::onnx {
namespace {

PaddedWindow pool_window(const Call& call, Expr x) {
  const Shape spatial = sub_shape(x.shape(), 2, x.rank());
  return window_of(call, spatial, window_attribute(call, "kernel_shape", spatial.size(), 0, 1));
}

// Whether every tap along this axis falls between `low` and `high`.
bool stays_within(const ir::Window& window, int axis, const Dim& low, const Dim& high) {
  const Dim last = (window.output[axis] - 1) * window.strides[axis] + (window.size[axis] - 1) * window.dilations[axis];
  return ir::provably_less_equal(low, -window.before[axis]) &&
         ir::provably_less_equal(last - window.before[axis] + 1, high);
}

// How many taps each window averages over. It broadcasts to the channels-last result.
Expr tap_counts(const Call& call, Expr x, const PaddedWindow& padded) {
  const ir::Window& window = padded.window;
  const bool counts_padding = call.flag("count_include_pad");
  Expr total = call.value_of(1);
  for (int axis = 0; axis < window.size.size(); ++axis) {
    const Dim low = counts_padding ? -window.before[axis] : 0;
    const Dim high = x.dim(axis + 2) + (counts_padding ? padded.after[axis] : 0);
    const Expr size = call.value_of(window.size[axis]);
    const bool is_unpadded = window.before[axis].is(0) && padded.after[axis].is(0);
    // What ceil_mode adds is not padding to PyTorch. To ONNX's reference it is, which decides where PyTorch has no say.
    const bool has_overhang = call.flag("ceil_mode") && (!counts_padding || window.dilations[axis] == 1);
    if (((counts_padding || is_unpadded) && !has_overhang) || stays_within(window, axis, low, high)) {
      total = total * size;
      continue;
    }
    const Expr start = call.iota(window.output[axis], axis + 1, x.rank()) * call.value_of(window.strides[axis]) -
                       call.value_of(window.before[axis]);
    const auto taps_before = [&](const Dim& place) {
      const Expr dilation = call.value_of(window.dilations[axis]);
      return minimum((maximum(call.value_of(place) - start, 0) + dilation - 1) / dilation, size);
    };
    total = total * (taps_before(high) - taps_before(low));
  }
  return total;
}

Expr wide_sum(Expr x, const ir::Window& window) {
  return x.with(x.builder().add(ir::Pool{window, Reduction::kSum}, {channels_last(x)}, compute_type(x.type())));
}

Items average_pool(Call& call) {
  const Expr x = call.input(0);
  const PaddedWindow padded = pool_window(call, x);
  const Expr sums = wide_sum(x, padded.window);
  Expr counts = tap_counts(call, x, padded).cast(sums.type());
  if (const Tensor* known = call.constant(counts)) counts = call.wrap(call.builder().constant(*known));
  return {channels_first((sums / counts).cast(x.type()))};
}

// [N, C, spatial...] to [N, C, output..., taps], with `fill` for the taps that fall outside.
Expr unfold(const Call& call, Expr x, const ir::Window& window, double fill) {
  const int count = static_cast<int>(window.size.size());
  for (int axis = 0; axis < count; ++axis) {
    const Expr places = call.iota(window.output[axis], 0, 2) * call.value_of(window.strides[axis]) +
                        call.iota(window.size[axis], 1, 2) * call.value_of(window.dilations[axis]);
    const Dim spare = Dim(window.size[axis]) * window.dilations[axis] + window.strides[axis] + x.dim(axis + 2);
    x = x.pad(axis + 2, window.before[axis], spare, fill).take(places, axis + 2).move_axis(axis + 3, -1);
  }
  return x.merge_axes(count + 2, -1);
}

Expr max_places(const Call& call, Expr x, const ir::Window& window) {
  Axes order = axis_range(0, x.rank());
  if (call.flag("storage_order")) std::reverse(order.begin() + 2, order.end());
  const Expr numbers = call.iota(x.count()).reshape(x.transpose(order).shape()).transpose(order);
  const Expr taps = unfold(call, x.as_float(), window, -INFINITY);
  return take_along(unfold(call, numbers, window, -1), taps.reduce(Reduction::kArgMax, {-1}), -1).squeeze(-1);
}

Items max_pool(Call& call) {
  const Expr x = call.input(0);
  const ir::Window window = pool_window(call, x).window;
  const Expr y = channels_first(channels_last(x).apply(ir::Pool{window, Reduction::kMax}));
  if (!call.wants_output(1)) return {y};
  return {y, max_places(call, x, window)};
}

Items max_unpool(Call& call) {
  const Expr x = call.input(0);
  Shape shape = sub_shape(x.shape(), 0, 2);
  const size_t rank = x.rank() - 2;
  const Sizes kernel = window_attribute(call, "kernel_shape", rank, 0, 1);
  const Sizes strides = window_attribute(call, "strides", rank, 1, 1);
  const Sizes pads = window_attribute(call, "pads", 2 * rank, 0, 0);
  for (size_t axis = 0; axis < rank; ++axis) {
    shape.push_back((x.shape()[axis + 2] - 1) * strides[axis] + kernel[axis] - pads[axis] - pads[rank + axis]);
  }
  if (call.has_input(2)) shape = call.dims(call.input(2));
  const Expr zeros = x.filled({ir::element_count(shape)}, 0);
  return {scatter(zeros, {ir::kIndexed}, ir::Combine::kReplace, x.flatten(), {call.input(1).reshape({x.count()})})
              .reshape(shape)};
}

Items lp_pool(Call& call) {
  const Expr x = call.input(0);
  const double order = call.number("p", 2);
  const Expr sums = wide_sum(power(abs(x.as_float()), order), pool_window(call, x).window);
  return {channels_first(power(sums, 1 / order).cast(x.type()))};
}

Axes spatial_axes(const Call& call) { return axis_range(2, call.input(0).rank()); }

Items global_average_pool(Call& call) { return {call.input(0).mean(spatial_axes(call))}; }

Items global_max_pool(Call& call) { return {call.input(0).reduce(Reduction::kMax, spatial_axes(call))}; }

Items global_lp_pool(Call& call) {
  const Expr x = call.input(0);
  const double order = call.number("p", 2);
  return {power(power(abs(x.as_float()), order).sum(spatial_axes(call)), 1 / order).cast(x.type())};
}

constexpr std::string_view kSpatialAxes = "1 to 3 spatial axes.";

constexpr Operator kOperators[] = {
    {.op = "AveragePool", .lower = average_pool, .note = kSpatialAxes},
    {.op = "GlobalAveragePool", .lower = global_average_pool},
    {.op = "GlobalLpPool", .lower = global_lp_pool},
    {.op = "GlobalMaxPool", .lower = global_max_pool},
    {.op = "LpPool", .lower = lp_pool, .note = kSpatialAxes},
    {.op = "MaxPool", .lower = max_pool, .note = kSpatialAxes},
    {.op = "MaxUnpool", .since = 9, .inputs = 2, .most_inputs = 3, .lower = max_unpool, .sizes = operands(2)},
};

}  // namespace

Operators pooling_operators() { return kOperators; }

}  // namespace cam::onnx
