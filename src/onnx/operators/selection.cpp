// Operators that pick elements by their values.
#include "onnx/call.h"
#include "onnx/operators/shared.h"

namespace cam::onnx {
namespace {

Items top_k(Call& call) {
  const Expr x = call.input(0);
  const int axis = x.axis(call.integer("axis", -1));
  const Dim& size = x.dim(axis);
  const Dim count = call.opset() < 10
                        ? Dim(call.integer("k"))
                        : call.dim(call.input(1), {0, size.typical(), std::max<int64_t>(size.range().max, 1)});
  call.require_at_most(count, size, str("k is {{0}}, but axis {} of {} has only {{1}} elements", axis, x.shape()));
  const auto [values, places] = sort(x.move_axis(axis, -1), count, call.flag("largest", true));
  return {values.move_axis(-1, axis), places.move_axis(-1, axis)};
}

Items non_zero(Call& call) {
  const Expr x = call.input(0);
  const Expr places = true_places(call, x.cast(DataType::kBool).flatten());
  if (x.rank() == 0) return {places.filled({0, places.dim(0)}, 0)};
  const Shape strides = ir::dense_strides(x.shape());
  return {places.unsqueeze(0) / call.list_of(strides).unsqueeze(1) % call.list_of(x.shape()).unsqueeze(1)};
}

Items compress(Call& call) {
  const Expr x = call.has("axis") ? call.input(0) : call.input(0).flatten();
  return {x.take(true_places(call, call.input_of_rank(1, 1).cast(DataType::kBool)), call.integer("axis", 0))};
}

// The order that sorts the rows of a matrix: stable sorts, from the last column to the first.
Expr row_order(const Call& call, Expr rows) {
  constexpr int64_t kMostUnrolled = 4;
  const auto refine = [&](Expr column, Expr order) {
    return order.take(sort(rows.take(column, 1).take(order, 0), rows.dim(0), false).second, 0);
  };
  const Dim& width = rows.dim(1);
  if (width.is(1)) return sort(rows.flatten(), rows.dim(0), false).second;
  Expr order = call.iota(rows.dim(0));
  if (!width.is_constant() || width.value() > kMostUnrolled) {
    return repeat(call, width, {order}, [&](Expr count, const Exprs& state) {
      return Exprs{refine(call.value_of(width - 1) - count, state[0])};
    })[0];
  }
  for (int64_t column = width.value() - 1; column >= 0; --column) order = refine(call.value_of(column), order);
  return order;
}

// The permutation that undoes `order`, applied to `values`.
Expr unsorted(Expr values, Expr order) {
  return scatter(values.filled(values.shape(), 0), {ir::kIndexed}, ir::Combine::kReplace, values, {order});
}

Items unique(Call& call) {
  const Expr x = call.has("axis") ? call.input(0) : call.input(0).flatten();
  const int axis = x.axis(call.integer("axis", 0));
  const Dim size = x.dim(axis);
  const Expr rows = x.move_axis(axis, 0).unsqueeze(-1).merge_axes(1, -1);
  const Expr order = row_order(call, rows);
  const Expr places = call.iota(size);
  const Expr before = rows.take(order.take(maximum(places - 1, 0), 0), 0);
  const Expr is_new = (~equal(rows.take(order, 0), before)).reduce(Reduction::kMax, {1}).flatten() | equal(places, 0);
  const Expr starts = true_places(call, is_new);
  const Dim count = starts.dim(0);

  Expr firsts = order.take(starts, 0);
  Expr inverse = unsorted(is_new.cast(DataType::kI64).running(Reduction::kSum, 0) - 1, order);
  Expr counts = concat({starts, call.list_of({size})}, 0).slice(0, 1, count) - starts;
  if (!call.flag("sorted", true)) {
    const auto [ascending, by_appearance] = sort(firsts, count, false);
    firsts = ascending;
    inverse = unsorted(call.iota(count), by_appearance).take(inverse, 0);
    counts = counts.take(by_appearance, 0);
  }
  return {x.take(firsts, axis), firsts, inverse, counts};
}

constexpr Operator kOperators[] = {
    {.op = "Compress", .since = 9, .inputs = 2, .lower = compress},
    {.op = "NonZero", .since = 9, .lower = non_zero},
    {.op = "TopK", .most_inputs = 2, .lower = top_k, .sizes = operands(1)},
    {.op = "Unique", .since = 11, .lower = unique},
};

}  // namespace

// The false elements all go to one spare place at the end, which is cut off.
Expr true_places(const Call& call, Expr mask) {
  const Dim size = mask.dim(0);
  const DataType type = size.range().max < INT32_MAX ? DataType::kI32 : DataType::kI64;
  const Expr ones = mask.cast(type);
  const Expr targets = where(mask, ones.running(Reduction::kSum, 0) - 1, call.value_of(size, type));
  const Expr packed = scatter(ones.filled({size + 1}, 0), {ir::kIndexed}, ir::Combine::kReplace,
                              call.iota(size, 0, 1, type), {targets});
  const Dim count = call.read_count(ones.sum({0}), size);
  return packed.with(call.builder().slice(packed, 0, 0, count)).cast(DataType::kI64);
}

Operators selection_operators() { return kOperators; }

}  // namespace cam::onnx
