// A value together with the builder that extends it, so that a lowering reads as its formula.
#pragma once

#include <vector>

#include "ir/builder.h"

namespace cam::onnx {

using ir::Axes;
using ir::Dim;
using ir::Reduction;
using ir::Scalar;
using ir::Shape;

// Methods take negative axes, and throw when an axis or a size does not fit.
class Expr {
 public:
  Expr() = default;
  Expr(ir::Builder& builder, ir::Value value) : builder_(&builder), value_(value) {}

  explicit operator bool() const { return static_cast<bool>(value_); }
  operator ir::Value() const { return value_; }  // NOLINT(google-explicit-constructor): it is a Value.
  ir::Value value() const { return value_; }
  ir::Builder& builder() const { return *builder_; }
  Expr with(ir::Value other) const { return {*builder_, other}; }

  DataType type() const { return value_.type(); }
  const Shape& shape() const { return value_.shape(); }
  int rank() const { return value_.rank(); }
  int axis(int64_t axis) const;
  const Dim& dim(int64_t axis) const { return shape()[this->axis(axis)]; }
  Dim count() const { return ir::element_count(shape()); }

  Expr cast(DataType type) const;
  Expr widened() const { return cast(compute_type(type())); }
  // Integers and bool become float32.
  Expr as_float() const { return is_float(type()) ? widened() : cast(DataType::kF32); }
  // A scalar to combine with this value. For a 16-bit float it is float32, so that the literal is not rounded.
  Expr literal(double number) const;
  // Of this value's own type.
  Expr filled(const Shape& shape, double number) const;

  // Requires the element counts to agree.
  Expr reshape(const Shape& shape) const;
  Expr flatten() const { return reshape({count()}); }
  Expr scalar() const { return reshape({}); }
  Expr unsqueeze(int64_t axis) const;
  Expr squeeze(int64_t axis) const;
  // Replaces one axis by several, or axes `first` to `last` by one.
  Expr split_axis(int64_t axis, const Shape& parts) const;
  Expr merge_axes(int64_t first, int64_t last) const;
  // Lays all its elements along one axis of a tensor of that rank.
  Expr along(int axis, int rank) const;
  Expr transpose(const Axes& order) const;
  Expr move_axis(int64_t from, int64_t to) const;
  Expr expand(const Shape& shape) const;
  // Requires the range to be inside the axis.
  Expr slice(int64_t axis, const Dim& start, const Dim& count, int64_t step = 1) const;
  Expr at(int64_t axis, const Dim& place) const { return slice(axis, place, 1).squeeze(axis); }
  Expr reversed(int64_t axis) const;
  Expr pad(int64_t axis, const Dim& before, const Dim& after, double fill = 0) const;
  Expr take(Expr indices, int64_t axis) const;

  // Reduced axes stay, with size 1.
  Expr reduce(Reduction reduction, const Axes& axes) const;
  Expr sum(const Axes& axes) const { return reduce(Reduction::kSum, axes); }
  Expr mean(const Axes& axes) const;
  Expr running(Reduction reduction, int64_t axis) const;

  // The attributes, with this value as the first operand.
  Expr apply(ir::Op op, const std::vector<Expr>& others = {}) const;

 private:
  Axes ascending(const Axes& axes) const;

  ir::Builder* builder_ = nullptr;
  ir::Value value_;
};

using Exprs = std::vector<Expr>;

// An operand of a formula: a tensor, or a number that takes the type of the tensors beside it.
struct Operand {
  Operand(Expr expr) : expr(expr) {}          // NOLINT(google-explicit-constructor)
  Operand(double number) : number(number) {}  // NOLINT(google-explicit-constructor)
  Expr expr;
  double number = 0;
};

// Broadcasts as NumPy does.
Expr pointwise(Scalar scalar, const std::vector<Operand>& operands);
inline Expr map(Scalar scalar, Expr x) { return pointwise(scalar, {x}); }

inline Expr operator+(Operand a, Operand b) { return pointwise(Scalar::kAdd, {a, b}); }
inline Expr operator-(Operand a, Operand b) { return pointwise(Scalar::kSub, {a, b}); }
inline Expr operator*(Operand a, Operand b) { return pointwise(Scalar::kMul, {a, b}); }
inline Expr operator/(Operand a, Operand b) { return pointwise(Scalar::kDiv, {a, b}); }
inline Expr operator%(Operand a, Operand b) { return pointwise(Scalar::kMod, {a, b}); }
inline Expr operator<(Operand a, Operand b) { return pointwise(Scalar::kLess, {a, b}); }
inline Expr operator>(Operand a, Operand b) { return b < a; }
inline Expr operator<=(Operand a, Operand b) { return pointwise(Scalar::kLessEqual, {a, b}); }
inline Expr operator>=(Operand a, Operand b) { return b <= a; }
inline Expr operator&(Operand a, Operand b) { return pointwise(Scalar::kAnd, {a, b}); }
inline Expr operator|(Operand a, Operand b) { return pointwise(Scalar::kOr, {a, b}); }
inline Expr operator-(Expr x) { return map(Scalar::kNeg, x); }
inline Expr operator~(Expr x) { return map(Scalar::kNot, x); }
inline Expr equal(Operand a, Operand b) { return pointwise(Scalar::kEqual, {a, b}); }
inline Expr minimum(Operand a, Operand b) { return pointwise(Scalar::kMin, {a, b}); }
inline Expr maximum(Operand a, Operand b) { return pointwise(Scalar::kMax, {a, b}); }
inline Expr power(Operand a, Operand b) { return pointwise(Scalar::kPow, {a, b}); }
inline Expr clamp(Expr x, Operand low, Operand high) { return pointwise(Scalar::kClamp, {x, low, high}); }
inline Expr where(Expr condition, Operand a, Operand b) { return pointwise(Scalar::kSelect, {condition, a, b}); }
inline Expr abs(Expr x) { return map(Scalar::kAbs, x); }
inline Expr exp(Expr x) { return map(Scalar::kExp, x); }
inline Expr log(Expr x) { return map(Scalar::kLog, x); }
inline Expr sqrt(Expr x) { return map(Scalar::kSqrt, x); }
inline Expr floor(Expr x) { return map(Scalar::kFloor, x); }

Expr bitcast(Expr x, DataType type);
Expr concat(const Exprs& parts, int64_t axis);
Expr stack(const Exprs& parts, int64_t axis);
Expr matmul(Expr a, Expr b);
// a times the transpose of b's last two axes.
Expr matmul_transposed(Expr a, Expr b);
// As ir::Gather. The indices are given the rank of `shape`.
Expr gather(Expr data, const Axes& sources, const Shape& shape, const Exprs& indices);
Expr scatter(Expr data, const Axes& sources, ir::Combine combine, Expr updates, const Exprs& indices);
// As numpy.take_along_axis.
Expr take_along(Expr data, Expr indices, int64_t axis);
// The first `count` along the last axis: {values, places}.
std::pair<Expr, Expr> sort(Expr x, const Dim& count, bool descending);

// first, first + 1, ..., end - 1.
Axes axis_range(int first, int end);
Shape sub_shape(const Shape& shape, int first, int end);
Shape joined(Shape a, const Shape& b);

}  // namespace cam::onnx
