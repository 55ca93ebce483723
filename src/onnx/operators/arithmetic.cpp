// Arithmetic, comparisons and logic, element by element.
#include <cmath>

#include "onnx/call.h"
#include "onnx/operators/shared.h"

namespace cam::onnx {
namespace {

template <Scalar scalar>
Items any_type(Call& call) {
  const Exprs inputs = call.inputs();
  return {pointwise(scalar, {inputs.begin(), inputs.end()})};
}

template <Scalar scalar>
Items swapped(Call& call) {
  return {pointwise(scalar, {call.input(1), call.input(0)})};
}

template <Scalar scalar>
Items bitwise(Call& call) {
  if (is_float(call.input(0).type())) call.refuse("it takes integers or bool, not {}", call.input(0).type());
  return any_type<scalar>(call);
}

template <Scalar scalar>
Items real(Call& call) {
  const Expr x = call.input(0);
  return {is_float(x.type()) ? map(scalar, x) : map(scalar, x.cast(DataType::kF64)).cast(x.type())};
}

template <Scalar scalar>
Items rounding(Call& call) {
  const Expr x = call.input(0);
  return {is_float(x.type()) ? map(scalar, x) : x};
}

Expr fold_inputs(const Call& call, Scalar scalar) {
  Expr total = call.input(0);
  for (int place = 1; place < call.input_count(); ++place) total = pointwise(scalar, {total, call.input(place)});
  return total;
}

template <Scalar scalar>
Items variadic(Call& call) {
  return {fold_inputs(call, scalar)};
}

Items mean(Call& call) { return {fold_inputs(call, Scalar::kAdd) / call.input_count()}; }

Items reciprocal(Call& call) { return {1 / call.input(0)}; }

Items mod(Call& call) { return call.flag("fmod") ? any_type<Scalar::kRem>(call) : any_type<Scalar::kMod>(call); }

Items pow(Call& call) {
  const Expr base = call.input(0);
  const Expr exponent = call.input(1);
  if (base.type() == exponent.type()) return {power(base, exponent)};
  if (is_float(base.type())) return {power(base, exponent.cast(compute_type(base.type()))).cast(base.type())};
  const DataType common = is_float(exponent.type()) ? DataType::kF64 : DataType::kI64;
  return {power(base.cast(common), exponent.cast(common)).cast(base.type())};
}

Items bit_shift(Call& call) {
  const Expr x = call.input(0);
  const Expr amount = call.input(1);
  if (!is_integer(x.type())) call.refuse("it takes integers, not {}", x.type());
  const int bits = 8 * byte_size(x.type());
  const Expr fits = (amount >= 0) & (amount < bits);
  const Expr bounded = where(fits, amount, bits - 1);
  if (call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT") {
    return {where(fits, pointwise(Scalar::kShiftLeft, {x, bounded}), 0)};
  }
  const Expr shifted = pointwise(Scalar::kShiftRight, {x, bounded});
  return {is_unsigned(x.type()) ? where(fits, shifted, 0) : shifted};
}

Items is_nan(Call& call) { return {map(Scalar::kIsNan, call.input(0).as_float())}; }

Items is_inf(Call& call) {
  const Expr x = call.input(0).as_float();
  const bool negative = call.flag("detect_negative", true);
  const bool positive = call.flag("detect_positive", true);
  if (!negative && !positive) return {call.scalar(DataType::kBool, 0).expand(x.shape())};
  return {negative && positive ? equal(abs(x), INFINITY) : equal(x, positive ? INFINITY : -INFINITY)};
}

Items log1p(Call& call) { return {log_one_plus(call.input(0).as_float()).cast(call.input(0).type())}; }

// The operand of a value that is this operation, or none.
ir::Value operand_of(ir::Value value, Scalar scalar, int place = 0) {
  const auto* op = value ? value.node->op.get_if<ir::Pointwise>() : nullptr;
  return op != nullptr && op->scalar == scalar ? value.node->inputs[place] : ir::Value();
}

// A log-softmax that is spelt out, as log(sum(exp(x - max(x)))), is as exact as the operator.
Items logarithm(Call& call) {
  const Expr x = call.input(0);
  const auto* sum = x.value().node->op.get_if<ir::Reduce>();
  if (sum == nullptr || sum->reduction != Reduction::kSum) return real<Scalar::kLog>(call);
  const ir::Value shifted = operand_of(x.value().node->inputs[0], Scalar::kExp);
  const ir::Value shift = operand_of(shifted, Scalar::kSub, 1);
  const auto* largest = shift ? shift.node->op.get_if<ir::Reduce>() : nullptr;
  if (largest == nullptr || largest->reduction != Reduction::kMax || largest->axes != sum->axes ||
      shift.node->inputs[0] != shifted.node->inputs[0]) {
    return real<Scalar::kLog>(call);
  }
  return {log_sum_exp_of_shifted(x.with(shifted).widened(), sum->axes).cast(x.type())};
}

// Near zero, exp(x) - 1 has lost the digits that matter.
Items expm1(Call& call) {
  const Expr x = call.input(0).as_float();
  const Expr half = map(Scalar::kTanh, x * 0.5);
  const Expr corrected = where(abs(x) < 1e-20, x, 2 * half / (1 - half));
  return {where(abs(x) < 0.5, corrected, exp(x) - 1).cast(call.input(0).type())};
}

constexpr Operator kOperators[] = {
    {.op = "Abs", .lower = any_type<Scalar::kAbs>},
    {.op = "Acos", .since = 7, .lower = real<Scalar::kAcos>},
    {.op = "Acosh", .since = 9, .lower = real<Scalar::kAcosh>},
    {.op = "Add", .since = 7, .inputs = 2, .lower = any_type<Scalar::kAdd>},
    {.op = "And", .since = 7, .inputs = 2, .lower = bitwise<Scalar::kAnd>},
    {.op = "Asin", .since = 7, .lower = real<Scalar::kAsin>},
    {.op = "Asinh", .since = 9, .lower = real<Scalar::kAsinh>},
    {.op = "Atan", .since = 7, .lower = real<Scalar::kAtan>},
    {.op = "Atanh", .since = 9, .lower = real<Scalar::kAtanh>},
    {.op = "BitShift", .since = 11, .inputs = 2, .lower = bit_shift},
    {.op = "BitwiseAnd", .since = 18, .inputs = 2, .lower = bitwise<Scalar::kAnd>},
    {.op = "BitwiseNot", .since = 18, .lower = bitwise<Scalar::kNot>},
    {.op = "BitwiseOr", .since = 18, .inputs = 2, .lower = bitwise<Scalar::kOr>},
    {.op = "BitwiseXor", .since = 18, .inputs = 2, .lower = bitwise<Scalar::kXor>},
    {.op = "Ceil", .lower = rounding<Scalar::kCeil>},
    {.op = "Cos", .since = 7, .lower = real<Scalar::kCos>},
    {.op = "Cosh", .since = 9, .lower = real<Scalar::kCosh>},
    {.op = "Div", .since = 7, .inputs = 2, .lower = any_type<Scalar::kDiv>, .note = "An integer divided by 0 gives 0."},
    {.op = "Equal", .since = 7, .inputs = 2, .lower = any_type<Scalar::kEqual>},
    {.op = "Erf", .since = 9, .lower = real<Scalar::kErf>},
    {.op = "Exp", .lower = real<Scalar::kExp>},
    {.op = "Expm1", .since = 29, .lower = expm1},
    {.op = "Floor", .lower = rounding<Scalar::kFloor>},
    {.op = "Greater", .since = 7, .inputs = 2, .lower = swapped<Scalar::kLess>},
    {.op = "GreaterOrEqual", .since = 12, .inputs = 2, .lower = swapped<Scalar::kLessEqual>},
    {.op = "IsInf", .since = 10, .lower = is_inf},
    {.op = "IsNaN", .since = 9, .lower = is_nan},
    {.op = "Less", .since = 7, .inputs = 2, .lower = any_type<Scalar::kLess>},
    {.op = "LessOrEqual", .since = 12, .inputs = 2, .lower = any_type<Scalar::kLessEqual>},
    {.op = "Log", .lower = logarithm},
    {.op = "Log1p", .since = 29, .lower = log1p},
    {.op = "Max", .most_inputs = kAny, .lower = variadic<Scalar::kMax>},
    {.op = "Mean", .most_inputs = kAny, .lower = mean},
    {.op = "Min", .most_inputs = kAny, .lower = variadic<Scalar::kMin>},
    {.op = "Mod", .since = 10, .inputs = 2, .lower = mod},
    {.op = "Mul", .since = 7, .inputs = 2, .lower = any_type<Scalar::kMul>},
    {.op = "Neg", .lower = any_type<Scalar::kNeg>},
    {.op = "Not", .lower = bitwise<Scalar::kNot>},
    {.op = "Or", .since = 7, .inputs = 2, .lower = bitwise<Scalar::kOr>},
    {.op = "Pow", .since = 7, .inputs = 2, .lower = pow},
    {.op = "Reciprocal", .lower = reciprocal},
    {.op = "Round", .since = 11, .lower = rounding<Scalar::kRound>},
    {.op = "Sign", .since = 9, .lower = any_type<Scalar::kSign>},
    {.op = "Sin", .since = 7, .lower = real<Scalar::kSin>},
    {.op = "Sinh", .since = 9, .lower = real<Scalar::kSinh>},
    {.op = "Sqrt", .lower = real<Scalar::kSqrt>},
    {.op = "Sub", .since = 7, .inputs = 2, .lower = any_type<Scalar::kSub>},
    {.op = "Sum", .most_inputs = kAny, .lower = variadic<Scalar::kAdd>},
    {.op = "Tan", .since = 7, .lower = real<Scalar::kTan>},
    {.op = "Tanh", .lower = real<Scalar::kTanh>},
    {.op = "Where", .since = 9, .inputs = 3, .lower = any_type<Scalar::kSelect>},
    {.op = "Xor", .since = 7, .inputs = 2, .lower = bitwise<Scalar::kXor>},
};

}  // namespace

// Near zero, 1 + x is rounded; the quotient divides that error out again.
Expr log_one_plus(Expr x) {
  const Expr sum = x + 1;
  const Expr plain = log(sum);
  return where(abs(x) < 0.5, where(equal(sum, 1), x, plain * (x / (sum - 1))), plain);
}

Expr log_sum_exp_of_shifted(Expr x, const Axes& axes) {
  const Expr is_largest = equal(x, 0);
  return log_one_plus(where(is_largest, 0, exp(x)).sum(axes) + (is_largest.cast(x.type()).sum(axes) - 1));
}

Operators arithmetic_operators() { return kOperators; }

}  // namespace cam::onnx
