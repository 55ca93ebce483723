#include "onnx/expr.h"

#include <algorithm>
#include <numeric>

namespace cam::onnx {
namespace {

int checked_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail(ErrorKind::kInvalidModel, "axis {} does not exist at rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

ir::Values index_operands(ir::Values operands, const Exprs& indices, int rank) {
  for (const Expr& index : indices) {
    if (!is_integer(index.type())) fail(ErrorKind::kInvalidModel, "indices must be integers, not {}", index.type());
    const Expr typed = index.type() == DataType::kI32 ? index : index.cast(DataType::kI64);
    operands.push_back(index.rank() == 0 ? typed.value() : index.builder().with_rank(typed, rank));
  }
  return operands;
}

}  // namespace

int Expr::axis(int64_t axis) const { return checked_axis(axis, rank()); }

Expr Expr::cast(DataType type) const { return with(builder_->cast(value_, type)); }

Expr Expr::literal(double number) const { return with(builder_->scalar(compute_type(type()), number)); }

Expr Expr::filled(const Shape& shape, double number) const {
  return with(builder_->scalar(type(), number)).expand(shape);
}

Expr Expr::reshape(const Shape& shape) const {
  const Dim wanted = ir::element_count(shape);
  if (wanted != count()) {
    builder_->require_equal(count(), wanted,
                            str("{} cannot be reshaped to {}: it has {{0}} elements, not {{1}}", this->shape(), shape));
  }
  return with(builder_->reshape(value_, shape));
}

Expr Expr::unsqueeze(int64_t axis) const { return with(builder_->unsqueeze(value_, checked_axis(axis, rank() + 1))); }

Expr Expr::squeeze(int64_t axis) const {
  if (!dim(axis).is(1)) {
    builder_->require_equal(dim(axis), 1, str("axis {} of {} has size {{0}}, so it cannot be removed", axis, shape()));
  }
  Shape rest = shape();
  rest.erase(rest.begin() + this->axis(axis));
  return with(builder_->reshape(value_, rest));
}

Expr Expr::split_axis(int64_t axis, const Shape& parts) const {
  const int place = this->axis(axis);
  return reshape(joined(joined(sub_shape(shape(), 0, place), parts), sub_shape(shape(), place + 1, rank())));
}

Expr Expr::merge_axes(int64_t first, int64_t last) const {
  Shape merged = sub_shape(shape(), 0, axis(first));
  merged.push_back(ir::element_count(sub_shape(shape(), axis(first), axis(last) + 1)));
  return reshape(joined(merged, sub_shape(shape(), axis(last) + 1, rank())));
}

Expr Expr::along(int axis, int rank) const {
  Shape laid(rank, 1);
  laid[checked_axis(axis, rank)] = count();
  return reshape(laid);
}

Expr Expr::transpose(const Axes& order) const {
  if (!std::ranges::is_permutation(order, axis_range(0, rank()))) {
    fail(ErrorKind::kInvalidModel, "[{}] is not an order of the axes of {}", join(order, ","), shape());
  }
  return with(builder_->transpose(value_, order));
}

Expr Expr::move_axis(int64_t from, int64_t to) const { return with(builder_->move_axis(value_, axis(from), axis(to))); }

Expr Expr::expand(const Shape& shape) const {
  if (rank() > shape.size()) fail(ErrorKind::kInvalidModel, "{} does not broadcast to {}", this->shape(), shape);
  return with(builder_->expand(value_, shape));
}

Expr Expr::slice(int64_t axis, const Dim& start, const Dim& count, int64_t step) const {
  if (step == 1 && !ir::provably_less_equal(start + count, dim(axis))) {
    builder_->require_at_most(start + count, dim(axis),
                              str("axis {} of {} has size {{1}}, but needs at least {{0}}", axis, shape()));
  }
  return with(builder_->slice(value_, this->axis(axis), start, count, step));
}

Expr Expr::reversed(int64_t axis) const { return slice(axis, dim(axis) - 1, dim(axis), -1); }

Expr Expr::pad(int64_t axis, const Dim& before, const Dim& after, double fill) const {
  if (before.is(0) && after.is(0)) return *this;
  ir::Pad op{.before = Shape(rank(), 0), .after = Shape(rank(), 0)};
  op.before[this->axis(axis)] = before;
  op.after[this->axis(axis)] = after;
  return apply(op, {filled({}, fill)});
}

Expr Expr::take(Expr indices, int64_t axis) const {
  return with(builder_->take(value_, index_operands({}, {indices}, indices.rank())[0], this->axis(axis)));
}

Axes Expr::ascending(const Axes& axes) const {
  Axes sorted;
  for (const int given : axes) sorted.push_back(axis(given));
  std::ranges::sort(sorted);
  sorted.erase(std::unique(sorted.begin(), sorted.end()), sorted.end());
  return sorted;
}

Expr Expr::reduce(Reduction reduction, const Axes& axes) const {
  return axes.empty() ? *this : with(builder_->reduce(reduction, value_, ascending(axes)));
}

Expr Expr::mean(const Axes& axes) const { return axes.empty() ? *this : with(builder_->mean(value_, ascending(axes))); }

Expr Expr::running(Reduction reduction, int64_t axis) const {
  return move_axis(axis, -1).apply(ir::Scan{reduction}).move_axis(-1, axis);
}

Expr Expr::apply(ir::Op op, const Exprs& others) const {
  ir::Values operands{value_};
  operands.insert(operands.end(), others.begin(), others.end());
  return with(builder_->add(std::move(op), std::move(operands)));
}

Expr pointwise(Scalar scalar, const std::vector<Operand>& operands) {
  const auto first = operands.begin() + (scalar == Scalar::kSelect ? 1 : 0);
  const auto is_tensor = [](const Operand& operand) { return static_cast<bool>(operand.expr); };
  const auto typed = std::find_if(first, operands.end(), is_tensor);
  const Expr model = typed != operands.end() ? typed->expr : operands[0].expr.cast(DataType::kF32);
  ir::Values values;
  for (const Operand& operand : operands) values.push_back(operand.expr ? operand.expr : model.literal(operand.number));

  // A literal must not widen the result.
  const bool has_literal = !std::ranges::all_of(operands, is_tensor);
  ir::Builder& builder = model.builder();
  const ir::Value result = builder.pointwise(scalar, values);
  const auto is_as_wide = [&](const Operand& operand) { return operand.expr && operand.expr.type() == result.type(); };
  if (!has_literal || !is_float(result.type()) || result.type() == model.type() ||
      std::ranges::any_of(operands, is_as_wide)) {
    return model.with(result);
  }
  return model.with(builder.add(result.node->op, result.node->inputs, model.type()));
}

Expr bitcast(Expr x, DataType type) {
  if (byte_size(type) != byte_size(x.type())) {
    fail(ErrorKind::kInvalidModel, "{} and {} differ in size, so one cannot be read as the other", x.type(), type);
  }
  return x.type() == type ? x : x.with(x.builder().add(ir::Pointwise{Scalar::kBitcast}, {x}, type));
}

Expr concat(const Exprs& parts, int64_t axis) {
  if (parts.empty()) fail(ErrorKind::kInvalidModel, "there is nothing to concatenate");
  return parts[0].with(parts[0].builder().concat({parts.begin(), parts.end()}, parts[0].axis(axis)));
}

Expr stack(const Exprs& parts, int64_t axis) {
  Exprs layers;
  for (const Expr& part : parts) layers.push_back(part.unsqueeze(axis));
  return concat(layers, axis);
}

Expr matmul(Expr a, Expr b) { return a.with(a.builder().matmul(a, b)); }

Expr matmul_transposed(Expr a, Expr b) { return matmul(a, b.move_axis(-1, -2)); }

Expr gather(Expr data, const Axes& sources, const Shape& shape, const Exprs& indices) {
  const int rank = static_cast<int>(shape.size());
  return data.with(data.builder().add(ir::Gather{sources, shape}, index_operands({data}, indices, rank)));
}

Expr scatter(Expr data, const Axes& sources, ir::Combine combine, Expr updates, const Exprs& indices) {
  return data.with(
      data.builder().add(ir::Scatter{sources, combine}, index_operands({data, updates}, indices, updates.rank())));
}

Expr take_along(Expr data, Expr indices, int64_t axis) {
  if (indices.rank() != data.rank()) {
    fail(ErrorKind::kInvalidModel, "data {} and indices {} must have one rank", data.shape(), indices.shape());
  }
  Axes sources = axis_range(0, data.rank());
  sources[data.axis(axis)] = ir::kIndexed;
  Shape shape = data.shape();
  shape[data.axis(axis)] = indices.dim(axis);
  return gather(data, sources, shape, {indices});
}

std::pair<Expr, Expr> sort(Expr x, const Dim& count, bool descending) {
  const ir::Values results = x.builder().add_all(ir::Sort{count, descending}, {x});
  return {x.with(results[0]), x.with(results[1])};
}

Axes axis_range(int first, int end) {
  Axes axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Shape sub_shape(const Shape& shape, int first, int end) {
  if (first < 0 || first > end || end > shape.size()) fail(ErrorKind::kInvalidModel, "{} has too few axes", shape);
  return {shape.begin() + first, shape.begin() + end};
}

Shape joined(Shape a, const Shape& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

}  // namespace cam::onnx
