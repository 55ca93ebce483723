// Gathers and scatters.
#include <algorithm>

#include "onnx/call.h"
#include "onnx/operators/shared.h"

namespace cam::onnx {
namespace {

// Constant indices are checked now, and a run of them is a slice, which costs nothing.
std::optional<Expr> gather_as_slice(const Call& call, Expr data, Expr indices, int axis) {
  const Tensor* places = call.constant(indices);
  if (places == nullptr || places->count() == 0 || !is_integer(indices.type())) return {};
  const int64_t first = places->get_integer(0);
  int64_t reach = 0;
  bool is_run = true;
  for (int64_t index = 0; index < places->count(); ++index) {
    const int64_t place = std::clamp<int64_t>(places->get_integer(index), -INT64_MAX / 4, INT64_MAX / 4);
    is_run = is_run && place - index == first && (place < 0) == (first < 0);
    reach = std::max(reach, place < 0 ? -place : place + 1);
  }
  call.require_at_most(reach, data.dim(axis),
                       str("an index is outside axis {} of {}: it needs size {{0}}, not {{1}}", axis, data.shape()));
  if (!is_run) return {};
  const Dim start = first < 0 ? data.dim(axis) + first : Dim(first);
  return data.with(call.builder().slice(data, axis, start, places->count())).split_axis(axis, indices.shape());
}

Items gather_along_axis(Call& call) {
  const Expr data = call.input(0);
  const int axis = data.axis(call.integer("axis", 0));
  if (const std::optional<Expr> slice = gather_as_slice(call, data, call.input(1), axis)) return {*slice};
  return {data.take(call.input(1), axis)};
}

// Every axis but `axis` is addressed by the same axis of the indices.
Axes element_sources(const Call& call, Expr data, Expr indices) {
  if (indices.rank() != data.rank())
    call.refuse("data {} and indices {} differ in rank", data.shape(), indices.shape());
  Axes sources = axis_range(0, data.rank());
  sources[data.axis(call.integer("axis", 0))] = ir::kIndexed;
  for (const int axis : sources) {
    if (axis == ir::kIndexed) continue;
    call.require_at_most(indices.dim(axis), data.dim(axis),
                         str("indices {} are larger than data {} on axis {}", indices.shape(), data.shape(), axis));
  }
  return sources;
}

Items gather_elements(Call& call) {
  const Expr indices = call.input(1);
  return {gather(call.input(0), element_sources(call, call.input(0), indices), indices.shape(), {indices})};
}

ir::Combine combine_named(std::string_view name) {
  if (name == "none") return ir::Combine::kReplace;
  if (name == "add") return ir::Combine::kSum;
  if (name == "mul") return ir::Combine::kProduct;
  return name == "min" ? ir::Combine::kMin : ir::Combine::kMax;
}

Items scatter_by(const Call& call, const Axes& sources, Expr updates, const Exprs& indices) {
  const Expr data = call.input(0);
  const std::string_view name = call.choice("reduction", {"none", "add", "mul", "min", "max", "mean"});
  if (name != "mean") return {scatter(data, sources, combine_named(name), updates, indices)};
  const DataType wide = is_float(data.type()) ? compute_type(data.type()) : DataType::kI64;
  const Expr one = call.scalar(wide, 1);
  const Expr sums = scatter(data.cast(wide), sources, ir::Combine::kSum, updates.cast(wide), indices);
  const Expr counts =
      scatter(one.expand(data.shape()), sources, ir::Combine::kSum, one.expand(updates.shape()), indices);
  return {((is_float(wide) ? sums : sums - sums % counts) / counts).cast(data.type())};
}

Items scatter_elements(Call& call) {
  const Expr data = call.input(0);
  const Expr indices = call.input(1);
  return scatter_by(call, element_sources(call, data, indices), call.input(2).reshape(indices.shape()), {indices});
}

struct Addressing {
  Axes sources;
  Shape shape;
  Exprs indices;
};

// The last axis of `tuples` holds coordinates into the axes of data that follow the batch axes.
Addressing address_by_tuples(const Call& call, Expr data, Expr tuples, int64_t batch_rank) {
  const int64_t length = call.fixed(tuples.dim(-1), "the length of an index tuple");
  if (batch_rank < 0 || batch_rank >= tuples.rank() || batch_rank + length > data.rank()) {
    call.refuse("indices {} with {} batch axes do not fit data {}", tuples.shape(), batch_rank, data.shape());
  }
  Addressing addressing{axis_range(0, static_cast<int>(batch_rank)), sub_shape(tuples.shape(), 0, tuples.rank() - 1)};
  for (const int axis : addressing.sources) {
    call.require_equal(tuples.dim(axis), data.dim(axis), "the batch axes of its indices and data are {0} and {1}");
  }
  Shape index_shape = addressing.shape;
  addressing.sources.insert(addressing.sources.end(), length, ir::kIndexed);
  for (int64_t axis = batch_rank + length; axis < data.rank(); ++axis) {
    addressing.sources.push_back(static_cast<int>(addressing.shape.size()));
    addressing.shape.push_back(data.dim(axis));
    index_shape.emplace_back(1);
  }
  for (int64_t place = 0; place < length; ++place) {
    addressing.indices.push_back(tuples.slice(-1, place, 1).reshape(index_shape));
  }
  return addressing;
}

Items gather_nd(Call& call) {
  const Addressing to = address_by_tuples(call, call.input(0), call.input(1), call.integer("batch_dims", 0));
  return {gather(call.input(0), to.sources, to.shape, to.indices)};
}

Items scatter_nd(Call& call) {
  const Addressing to = address_by_tuples(call, call.input(0), call.input(1), 0);
  return scatter_by(call, to.sources, call.input(2).reshape(to.shape), to.indices);
}

Items tensor_scatter(Call& call) {
  const Expr cache = call.input(0);
  const Expr update = call.input_of_rank(1, cache.rank());
  const int axis = cache.axis(call.integer("axis", -2));
  Expr places = call.iota(update.dim(axis), axis, cache.rank());
  if (call.has_input(2)) places = places + call.input(2).cast(DataType::kI64).along(0, cache.rank());
  if (call.choice("mode", {"linear", "circular"}) == "circular") places = places % call.value_of(cache.dim(axis));
  Axes sources = axis_range(0, cache.rank());
  sources[axis] = ir::kIndexed;
  Shape shape = cache.shape();
  shape[axis] = update.dim(axis);
  return {scatter(cache, sources, ir::Combine::kReplace, update.reshape(shape), {places.expand(shape)})};
}

Items one_hot(Call& call) {
  const Expr given = call.input(0).cast(DataType::kI64).unsqueeze(call.integer("axis", -1));
  const Dim depth = call.dim(call.input(1));
  const Expr values = call.input(2).reshape({2});
  const Expr indices = call.opset() < 11 ? given : where(given < 0, given + call.value_of(depth), given);
  const Expr places = call.iota(depth, given.axis(call.integer("axis", -1)), given.rank());
  return {where(equal(indices, places), values.at(0, 1), values.at(0, 0))};
}

Items reverse_sequence(Call& call) {
  const Expr x = call.input(0);
  const int time_axis = x.axis(call.integer("time_axis", 0));
  const int batch_axis = x.axis(call.integer("batch_axis", 1));
  const Expr lengths = call.input(1).cast(DataType::kI64).reshape({x.dim(batch_axis)}).along(batch_axis, x.rank());
  const Expr time = call.iota(x.dim(time_axis), time_axis, x.rank());
  return {take_along(x, where(time < lengths, lengths - 1 - time, time), time_axis)};
}

constexpr Operator kOperators[] = {
    {.op = "Gather", .inputs = 2, .lower = gather_along_axis},
    {.op = "GatherElements", .since = 11, .inputs = 2, .lower = gather_elements},
    {.op = "GatherND", .since = 11, .inputs = 2, .lower = gather_nd},
    {.op = "OneHot", .since = 9, .inputs = 3, .lower = one_hot, .sizes = operands(1)},
    {.op = "ReverseSequence", .since = 10, .inputs = 2, .lower = reverse_sequence},
    {.op = "Scatter", .since = 9, .inputs = 3, .lower = scatter_elements},
    {.op = "ScatterElements", .since = 11, .inputs = 3, .lower = scatter_elements},
    {.op = "ScatterND", .since = 11, .inputs = 3, .lower = scatter_nd},
    {.op = "TensorScatter", .since = 24, .inputs = 2, .most_inputs = 3, .lower = tensor_scatter},
};

}  // namespace

Expr with_row(Expr stack, Expr place, Expr row) {
  Axes sources = axis_range(0, stack.rank());
  sources[0] = ir::kIndexed;
  const Shape shape = joined({1}, sub_shape(stack.shape(), 1, stack.rank()));
  return scatter(stack, sources, ir::Combine::kReplace, row.reshape(shape), {place});
}

Operators indexing_operators() { return kOperators; }

}  // namespace cam::onnx
