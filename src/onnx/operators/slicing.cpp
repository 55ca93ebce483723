// Operators that cut a tensor or pad it.
#include <algorithm>

#include "onnx/call.h"
#include "onnx/facts.h"

namespace cam::onnx {
namespace {

// A constant this far out means "to the end", whatever a dynamic axis turns out to be.
constexpr int64_t kFar = INT32_MAX;

// A start or an end, counted from the front and held between `low` and `high`.
Dim place_in(const Dim& given, const Dim& size, const Dim& low, const Dim& high) {
  if (given.is_constant()) {
    const int64_t far = size.is_constant() ? size.value() + 1 : kFar;
    if (given.value() >= far) return high;
    if (given.value() <= -far) return low;
  }
  const Dim place = given + size * is_less(given, 0);
  return ir::min(ir::max(place, low), high);
}

// Whether a slice takes one place at most, whatever the axis's size.
bool takes_one_place(const Dim& start, const Dim& end, int64_t step) {
  if (!start.is_constant() || !end.is_constant() || step < 0) return false;
  const int64_t first = std::clamp(start.value(), -kFar, kFar);
  const int64_t stop = first < 0 && end.value() >= kFar ? 0 : std::clamp(end.value(), -kFar, kFar);
  return (first >= 0 ? stop >= 0 && stop < kFar : first > -kFar && (stop < 0 || end.value() >= kFar)) &&
         stop - first <= step;
}

void narrow_axis(ir::Slice& slice, int axis, const Dim& start, const Dim& end, int64_t step) {
  const Dim size = slice.shape[axis];
  if (size.is(0)) return;
  step = std::clamp(step, -kFar, kFar);
  const Dim high = step > 0 ? size : size - 1;
  const Dim first = place_in(start, size, 0, high);
  const Dim stop = place_in(end, size, step > 0 ? 0 : -1, high);
  slice.starts[axis] = first;
  slice.steps[axis] = step;
  slice.shape[axis] = ir::ceil_div(ir::max(step > 0 ? stop - first : first - stop, 0), std::abs(step));
  // Broadcasting needs a bound that it can see.
  if (takes_one_place(start, end, step)) slice.shape[axis] = ir::min(slice.shape[axis], 1);
}

Items slice_by(const Call& call, const Shape& starts, const Shape& ends, const std::optional<Sizes>& given_axes,
               Sizes steps) {
  const Expr x = call.input(0);
  const int count = static_cast<int>(starts.size());
  const Axes axes = given_axes ? listed_axes(*given_axes, x.rank()) : axis_range(0, std::min(count, x.rank()));
  if (steps.empty()) steps.assign(count, 1);
  if (ends.size() != count || axes.size() != count || steps.size() != count) {
    call.refuse("it has {} starts, {} ends, {} axes and {} steps for {}", count, ends.size(), axes.size(), steps.size(),
                x.shape());
  }
  if (std::ranges::count(steps, 0) > 0) call.refuse("a step is 0");
  ir::Slice slice{Shape(x.rank(), 0), Sizes(x.rank(), 1), x.shape()};
  for (int place = 0; place < count; ++place) narrow_axis(slice, axes[place], starts[place], ends[place], steps[place]);
  const bool is_whole = slice.shape == x.shape() && std::ranges::all_of(steps, [](int64_t step) { return step > 0; });
  return {is_whole ? x : x.apply(slice)};
}

Items slice(Call& call) {
  return slice_by(call, call.dims(call.input(1), kAnySign), call.dims(call.input(2), {-ir::kUnbounded}),
                  call.attribute_or_input("axes", 3), call.attribute_or_input("steps", 4).value_or(Sizes()));
}

Items slice_by_attributes(Call& call) {
  return slice_by(call, ir::to_shape(call.integers("starts")), ir::to_shape(call.integers("ends")),
                  call.attribute_or_input("axes", 1), {});
}

Shape split_sizes(const Call& call, const Dim& size) {
  if (call.has_input(1)) return call.dims(call.input(1));
  if (call.has("split")) return ir::to_shape(call.integers("split"));
  const int count = call.output_count();
  if (count == 0) return {};
  if (call.opset() < 18) return Shape(count, ir::floor_div(size, count));
  const Dim chunk = ir::ceil_div(size, count);
  Shape sizes(count - 1, chunk);
  sizes.push_back(size - chunk * (count - 1));
  return sizes;
}

Items split(Call& call) {
  const Expr x = call.input(0);
  const int axis = x.axis(call.integer("axis", 0));
  const Shape sizes = split_sizes(call, x.dim(axis));
  if (sizes.size() != call.output_count())
    call.refuse("it has {} sizes for {} outputs", sizes.size(), call.output_count());
  Dim total = 0;
  for (const Dim& size : sizes) {
    call.require_at_most(0, size, str("a part of {} has size {{1}}", x.shape()));
    total = total + size;
  }
  call.require_equal(total, x.dim(axis), str("its parts {} add up to {{0}}, but axis {} has size {{1}}", sizes, axis));
  Items parts;
  Dim start = 0;
  for (const Dim& size : sizes) {
    parts.emplace_back(x.with(call.builder().slice(x, axis, start, size)));
    start = start + size;
  }
  return parts;
}

ir::PadMode pad_mode(const Call& call) {
  const std::string_view mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode == "constant") return ir::PadMode::kConstant;
  if (mode == "wrap") return ir::PadMode::kWrap;
  return mode == "edge" ? ir::PadMode::kEdge : ir::PadMode::kReflect;
}

Expr cropped(const Call& call, Expr x, const Axes& axes, const Shape& amounts) {
  for (size_t place = 0; place < axes.size(); ++place) {
    const int axis = axes[place];
    const Dim cut = ir::max(-amounts[place], 0);
    const Dim kept = x.dim(axis) - cut - ir::max(-amounts[axes.size() + place], 0);
    if (kept == x.dim(axis)) continue;
    call.require_at_most(0, kept, str("it crops more than axis {} of {} holds", axis, x.shape()));
    x = x.slice(axis, cut, kept);
  }
  return x;
}

Expr padded(const Call& call, Expr x, const Axes& axes, const Shape& amounts, ir::PadMode mode, Expr fill) {
  ir::Pad pad{Shape(x.rank(), 0), Shape(x.rank(), 0), mode};
  bool pads = false;
  for (size_t place = 0; place < axes.size(); ++place) {
    const int axis = axes[place];
    pad.before[axis] = ir::max(amounts[place], 0);
    pad.after[axis] = ir::max(amounts[axes.size() + place], 0);
    if (pad.before[axis].is(0) && pad.after[axis].is(0)) continue;
    pads = true;
    if (mode != ir::PadMode::kConstant) call.require_at_most(1, x.dim(axis), "an empty axis has no values to pad with");
  }
  return pads ? x.apply(pad, {fill}) : x;
}

// A negative amount crops. It may crop a constant that the other end added, but what it crops is never repeated.
Expr pad_or_crop(const Call& call, Expr x, const Axes& axes, const Shape& amounts, ir::PadMode mode, Expr fill) {
  if (amounts.size() != 2 * axes.size()) call.refuse("it has {} amounts for {} axes", amounts.size(), axes.size());
  if (mode == ir::PadMode::kConstant) return cropped(call, padded(call, x, axes, amounts, mode, fill), axes, amounts);
  return padded(call, cropped(call, x, axes, amounts), axes, amounts, mode, fill);
}

Axes axes_or_all(const Call& call, int place, int rank) {
  const std::optional<Sizes> axes = call.attribute_or_input("axes", place);
  return axes ? listed_axes(*axes, rank) : axis_range(0, rank);
}

Items pad(Call& call) {
  const Expr x = call.input(0);
  const bool has_fill = call.has_input(2) && !call.input(2).count().is(0);
  const Expr fill = has_fill ? call.input(2).scalar().cast(x.type()) : x.filled({}, call.number("value", 0));
  const Shape amounts = call.has_input(1) ? call.dims(call.input(1), kAnySign) : ir::to_shape(call.integers("pads"));
  return {pad_or_crop(call, x, axes_or_all(call, 3, x.rank()), amounts, pad_mode(call), fill)};
}

Items center_crop_pad(Call& call) {
  const Expr x = call.input(0);
  const Axes axes = axes_or_all(call, 2, x.rank());
  const Shape sizes = call.dims(call.input(1));
  if (sizes.size() != axes.size()) call.refuse("it has {} sizes for {} axes", sizes.size(), axes.size());
  Shape before, after;
  for (size_t place = 0; place < axes.size(); ++place) {
    const Dim growth = sizes[place] - x.dim(axes[place]);
    before.push_back(ir::floor_div(ir::max(growth, 0), 2) - ir::floor_div(ir::max(-growth, 0), 2));
    after.push_back(growth - before.back());
  }
  return {pad_or_crop(call, x, axes, joined(before, after), ir::PadMode::kConstant, x.filled({}, 0))};
}

Items trilu(Call& call) {
  const Expr x = call.input(0);
  const Expr offset = call.iota(x.dim(-1), 1, 2) - call.iota(x.dim(-2), 0, 2);
  const Expr diagonal = call.has_input(1) ? call.input(1).scalar().cast(DataType::kI64) : call.value_of(0);
  return {where(call.flag("upper", true) ? offset >= diagonal : offset <= diagonal, x, x.filled({}, 0))};
}

constexpr Operator kOperators[] = {
    {.op = "CenterCropPad", .since = 18, .inputs = 2, .lower = center_crop_pad, .sizes = operands(1)},
    {.op = "Pad",
     .since = 2,
     .most_inputs = 4,
     .lower = pad,
     .sizes = operands(1, 3),
     .note = "The axes must be known at build time."},
    {.op = "Slice", .lower = slice_by_attributes},
    {.op = "Slice",
     .since = 10,
     .inputs = 3,
     .most_inputs = 5,
     .lower = slice,
     .sizes = operands(1, 2, 3, 4),
     .note = "The axes and steps must be known at build time."},
    {.op = "Split", .since = 2, .most_inputs = 2, .lower = split, .sizes = operands(1)},
    {.op = "Trilu", .since = 14, .most_inputs = 2, .lower = trilu},
};

}  // namespace

Operators slicing_operators() { return kOperators; }

}  // namespace cam::onnx
