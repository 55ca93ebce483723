// Reductions and running totals.
#include <algorithm>
#include <cmath>

#include "onnx/call.h"

namespace cam::onnx {
namespace {

Expr without_axes(Expr x, const Axes& axes) {
  Shape kept;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) kept.push_back(x.dim(axis));
  }
  return x.reshape(kept);
}

Expr as_real(Expr x) { return is_float(x.type()) ? x.widened() : x.cast(DataType::kF64); }

template <Reduction reduction>
Expr plain(Expr x, const Axes& axes) {
  return x.reduce(reduction, axes);
}

Expr mean(Expr x, const Axes& axes) { return x.mean(axes); }

Expr l1(Expr x, const Axes& axes) { return abs(x).sum(axes); }

Expr sum_square(Expr x, const Axes& axes) { return (x.widened() * x.widened()).sum(axes); }

Expr l2(Expr x, const Axes& axes) { return sqrt(sum_square(as_real(x), axes)); }

Expr log_sum(Expr x, const Axes& axes) { return log(as_real(x).sum(axes)); }

// Subtracting an infinite maximum would give NaN.
Expr finite_or_zero(Expr x) { return where(abs(x) < INFINITY, x, 0); }

Expr log_sum_exp(Expr x, const Axes& axes) {
  x = as_real(x);
  const Expr shift = finite_or_zero(x.reduce(Reduction::kMax, axes));
  return log(exp(x - shift).sum(axes)) + shift;
}

template <Expr (*formula)(Expr, const Axes&)>
Items reduce(Call& call) {
  const Expr x = call.input(0);
  Axes axes = checked_axes(call.attribute_or_input("axes", 1).value_or(Sizes()), x.rank());
  if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = axis_range(0, x.rank());
  const Expr reduced = formula(x, axes).cast(x.type());
  return {call.flag("keepdims", true) ? reduced : without_axes(reduced, axes)};
}

template <Reduction reduction>
Items extreme_place(Call& call) {
  const Expr x = call.input(0);
  const int axis = x.axis(call.integer("axis", 0));
  const Expr place = call.flag("select_last_index")
                         ? call.value_of(x.dim(axis) - 1) - x.reversed(axis).reduce(reduction, {axis})
                         : x.reduce(reduction, {axis});
  return {call.flag("keepdims", true) ? place : place.squeeze(axis)};
}

template <Reduction reduction>
Items cumulative(Call& call) {
  Expr x = call.input(0);
  const int axis = x.axis(call.constant_integer(1, "axis"));
  const Dim size = x.dim(axis);
  if (call.flag("reverse")) x = x.reversed(axis);
  if (call.flag("exclusive")) x = x.pad(axis, 1, 0, reduction == Reduction::kSum ? 0 : 1).slice(axis, 0, size);
  x = x.running(reduction, axis);
  return {call.flag("reverse") ? x.reversed(axis) : x};
}

// Each round doubles the prefix that an element covers. One shared shift would underflow the early prefixes.
Items log_cumulative_sum_exp(Call& call) {
  Expr y = as_real(call.input(0));
  const int axis = y.axis(call.integer("axis", 0));
  const Dim size = y.dim(axis);
  const int64_t most = std::min<int64_t>(size.range().max, INT32_MAX);
  for (int64_t reach = 1; reach < most; reach *= 2) {
    const Expr earlier = y.pad(axis, ir::min(size, reach), 0, -INFINITY).slice(axis, 0, size);
    const Expr larger = maximum(y, earlier);
    y = where(abs(larger) < INFINITY, larger + map(Scalar::kSoftplus, minimum(y, earlier) - larger), larger);
  }
  return {y.cast(call.input(0).type())};
}

constexpr std::string_view kFixedAxes = "The axes must be known at build time.";

constexpr Operator reduction_row(std::string_view op, Items (*lower)(Call&)) {
  return {.op = op, .most_inputs = 2, .lower = lower, .sizes = operands(1), .note = kFixedAxes};
}

constexpr Operator kOperators[] = {
    {.op = "ArgMax", .lower = extreme_place<Reduction::kArgMax>},
    {.op = "ArgMin", .lower = extreme_place<Reduction::kArgMin>},
    {.op = "CumProd",
     .since = 26,
     .inputs = 2,
     .lower = cumulative<Reduction::kProduct>,
     .sizes = operands(1),
     .note = kFixedAxes},
    {.op = "CumSum",
     .since = 11,
     .inputs = 2,
     .lower = cumulative<Reduction::kSum>,
     .sizes = operands(1),
     .note = kFixedAxes},
    {.op = "LogCumSumExp", .since = 29, .lower = log_cumulative_sum_exp},
    reduction_row("ReduceL1", reduce<l1>),
    reduction_row("ReduceL2", reduce<l2>),
    reduction_row("ReduceLogSum", reduce<log_sum>),
    reduction_row("ReduceLogSumExp", reduce<log_sum_exp>),
    reduction_row("ReduceMax", reduce<plain<Reduction::kMax>>),
    reduction_row("ReduceMean", reduce<mean>),
    reduction_row("ReduceMin", reduce<plain<Reduction::kMin>>),
    reduction_row("ReduceProd", reduce<plain<Reduction::kProduct>>),
    reduction_row("ReduceSum", reduce<plain<Reduction::kSum>>),
    reduction_row("ReduceSumSquare", reduce<sum_square>),
};

}  // namespace

Operators reduction_operators() { return kOperators; }

}  // namespace cam::onnx
