// Identities that hold for every value, infinities and NaN included, but for the last bit.
#include <algorithm>
#include <cmath>

#include "passes/node_kinds.h"
#include "passes/rules.h"
#include "passes/shapes.h"

namespace cam::passes {
namespace {

using ir::Node;
using ir::Scalar;
using ir::Value;

bool holds_every_value_of(DataType wide, DataType narrow) {
  if (wide == narrow || narrow == DataType::kBool) return true;
  if (byte_size(wide) <= byte_size(narrow)) return false;
  if (is_float(wide)) return true;
  return is_integer(narrow) && (is_unsigned(narrow) || !is_unsigned(wide));
}

Value simplify_cast(Rewriter& r, Value x, DataType type) {
  if (x.type() == type) return x;
  // PyTorch's models widen a norm's operand and narrow its result, which is what a narrow norm does anyway.
  const bool is_widened_norm =
      op_of<ir::Normalize>(x) != nullptr && operand(x, 0).type() == type && compute_type(type) == x.type();
  if (is_widened_norm && r.used_once(x)) return r.add(x.node->op, {operand(x, 0)}, type);
  if (!is_scalar(x, Scalar::kCast)) return {};
  const Value source = operand(x, 0);
  // A float saturates on its way to an integer, where an integer wraps.
  const bool changes_rule = is_integer(source.type()) && is_float(x.type()) && is_integer(type);
  return holds_every_value_of(x.type(), source.type()) && !changes_rule ? r.cast(source, type) : Value{};
}

bool is_power_of_two(double value) {
  int exponent = 0;
  return std::abs(std::frexp(value, &exponent)) == 0.5;
}

// a, if the value is the float x * a.
std::optional<double> splat_factor(Value value) {
  const bool scales = is_float(value.type()) && is_scalar(value, Scalar::kMul) && operand(value, 1).rank() == 0;
  return scales ? splat(operand(value, 1)) : std::nullopt;
}

// (x * a) * b or (x * a) / b, where that loses nothing.
Value merge_scales(Rewriter& r, Value x, double factor) {
  const std::optional<double> inner = splat_factor(x);
  if (!inner || !r.used_once(x)) return {};
  const double product = *inner * factor;
  // Recognising a hard-swish leaves a factor of 6 for the model's own division to cancel.
  if (std::abs(product - 1) < 1e-7 && is_scalar(operand(x, 0), Scalar::kHardSwish) && x.type() != DataType::kF64)
    return operand(x, 0);
  if ((!is_power_of_two(*inner) && !is_power_of_two(factor)) || !std::isnormal(static_cast<float>(product))) return {};
  return r.pointwise(Scalar::kMul, {operand(x, 0), r.scalar(compute_type(x.type()), product)});
}

Value simplify_power(Rewriter& r, Value x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return r.pointwise(Scalar::kMul, {x, x});
  if (!is_float(x.type())) return {};
  if (exponent == 3)
    return r.pointwise(Scalar::kMul, {r.add(ir::Pointwise{Scalar::kMul}, {x, x}, compute_type(x.type())), x});
  if (std::abs(exponent) == 0.5) return r.pointwise(exponent > 0 ? Scalar::kSqrt : Scalar::kRsqrt, {x});
  return exponent == -1 ? r.pointwise(Scalar::kDiv, {r.scalar(x.type(), 1), x}) : Value{};
}

Value simplify_minimum(Rewriter& r, Value x, Value high) {
  if (!r.used_once(x)) return {};
  if (is_scalar(x, Scalar::kRelu)) return r.pointwise(Scalar::kClamp, {operand(x, 0), r.scalar(x.type(), 0), high});
  return is_scalar(x, Scalar::kMax) ? r.pointwise(Scalar::kClamp, {operand(x, 0), operand(x, 1), high}) : Value{};
}

// A sum of many terms is taken for +0, since its order is free.
bool may_be_negative_zero(Value x, int depth = 4) {
  if (!is_float(x.type())) return false;
  if (const std::optional<double> number = splat(x)) return *number == 0 && std::signbit(*number);
  const auto may = [&](int k) { return depth == 0 || may_be_negative_zero(operand(x, k), depth - 1); };
  if (is_view(*x.node) || is_scalar(x, Scalar::kCast) || is_scalar(x, Scalar::kSub)) return may(0);
  if (is_scalar(x, Scalar::kAdd)) return may(0) && may(1);
  if (is_scalar(x, Scalar::kSelect)) return may(1) || may(2);
  return x.node->op.is<ir::Pointwise>() || x.node->op.is<ir::Parameter>();
}

// `constant` holds only `number`.
Value with_constant(Rewriter& r, Scalar scalar, Value x, Value constant, double number) {
  const bool logical = x.type() == DataType::kBool;
  switch (scalar) {
    case Scalar::kAdd:
    case Scalar::kSub: {
      const bool clears_sign = std::signbit(number) == (scalar == Scalar::kSub);  // -0 + 0 is +0.
      return number == 0 && !(clears_sign && may_be_negative_zero(x)) ? x : Value{};
    }
    case Scalar::kMul: return number == 1 ? x : merge_scales(r, x, number);
    case Scalar::kDiv:
      if (number == 1) return x;
      if (splat_factor(x) == number && is_scalar(operand(x, 0), Scalar::kHardSwish))
        return merge_scales(r, x, 1 / number);
      return is_power_of_two(number) ? merge_scales(r, x, 1 / number) : Value{};
    case Scalar::kPow: return simplify_power(r, x, number);
    case Scalar::kMin: return simplify_minimum(r, x, constant);
    case Scalar::kMax:
      if (is_scalar(x, Scalar::kMin) && splat(operand(x, 1)) >= number) {
        return r.pointwise(Scalar::kClamp, {operand(x, 0), constant, operand(x, 1)});
      }
      return number == 0 && is_float(x.type()) ? r.pointwise(Scalar::kRelu, {x}) : Value{};
    case Scalar::kAnd:
    case Scalar::kOr:
      if (!logical) return {};
      return (number != 0) == (scalar == Scalar::kAnd) ? x : constant;
    default: return {};
  }
}

bool commutes(Scalar scalar) {
  return scalar == Scalar::kAdd || scalar == Scalar::kMul || scalar == Scalar::kMin || scalar == Scalar::kMax ||
         scalar == Scalar::kAnd || scalar == Scalar::kOr;
}

Value simplify_comparison(Rewriter& r, Value result) {
  const std::optional<ir::Dim> margin = truth_margin(result, coordinates_of(result.shape()));
  if (!margin || (margin->range().min < 0 && margin->range().max >= 0)) return {};
  return r.integer(DataType::kBool, margin->range().min >= 0 ? 1 : 0);
}

Value simplify_select(Rewriter& r, Value condition, Value if_true, Value if_false) {
  if (const std::optional<double> known = splat(condition)) return *known != 0 ? if_true : if_false;
  if (if_true == if_false) return if_true;
  // A leaky ReLU.
  if (is_scalar(condition, Scalar::kLess) && operand(condition, 0) == if_false && splat(operand(condition, 1)) == 0.0 &&
      is_scalar(if_true, Scalar::kMul) && operand(if_true, 0) == if_false) {
    const double slope = splat(operand(if_true, 1)).value_or(0);
    if (slope > 0 && slope < 1) return r.pointwise(Scalar::kMax, {if_false, if_true});
  }
  return is_scalar(condition, Scalar::kNot) ? r.pointwise(Scalar::kSelect, {operand(condition, 0), if_false, if_true})
                                            : Value{};
}

constexpr int kDeepestTable = 12;

bool follows_from_constants(Value x, int depth = kDeepestTable) {
  if (x.weights() != nullptr || op_of<ir::Iota>(x) != nullptr) return true;
  const auto follows = [&](Value input) { return follows_from_constants(input, depth - 1); };
  return depth > 0 && !x.node->inputs.empty() && std::ranges::all_of(x.node->inputs, follows);
}

// A table that is widened only to multiply by it, as a rotation's may be, would be stored and read at twice its size.
Value with_narrow_table(Rewriter& r, const Node& node) {
  const Value x = node.inputs[0];
  const Value table = node.inputs[1];
  const bool is_widened = is_scalar(table, Scalar::kCast) && table.type() == DataType::kF32 &&
                          is_float(operand(table, 0).type()) && byte_size(operand(table, 0).type()) == 2;
  if (!is_widened || x.type() != DataType::kF32 || !follows_from_constants(table)) return {};
  return r.add(node.op, {x, operand(table, 0)}, node.outputs[0].element);
}

// The result may be smaller than the node's, and broadcast to it.
Value simplify(Rewriter& r, Scalar scalar, const Node& node) {
  const ir::Values& in = node.inputs;
  switch (scalar) {
    case Scalar::kCast: return simplify_cast(r, in[0], node.outputs[0].element);
    case Scalar::kNeg:
    case Scalar::kNot: return is_scalar(in[0], scalar) ? operand(in[0], 0) : Value{};
    case Scalar::kRelu: return is_scalar(in[0], scalar) ? in[0] : Value{};
    case Scalar::kLess:
    case Scalar::kLessEqual: return is_integer(in[0].type()) ? simplify_comparison(r, node.output()) : Value{};
    case Scalar::kSelect: return simplify_select(r, in[0], in[1], in[2]);
    case Scalar::kClamp:
      return splat(in[1]) == 0.0 && splat(in[2]) == INFINITY ? r.pointwise(Scalar::kRelu, {in[0]}) : Value{};
    default: break;
  }
  if (in.size() != 2) return {};
  if (const Value product = scalar == Scalar::kMul ? with_narrow_table(r, node) : Value{}) return product;
  if (commutes(scalar) && in[0].weights() != nullptr && in[1].weights() == nullptr)
    return r.add(node.op, {in[1], in[0]});
  if (scalar == Scalar::kDiv && is_scalar(in[1], Scalar::kSqrt) && splat(in[0]) == 1.0) {
    return r.pointwise(Scalar::kRsqrt, {operand(in[1], 0)});
  }
  const std::optional<double> number = splat(in[1]);
  return number ? with_constant(r, scalar, in[0], in[1], *number) : Value{};
}

Value with_small_indices(Rewriter& r, const Node& node) {
  ir::Values inputs = node.inputs;
  const auto indices = inputs.begin() + (node.op.is<ir::Gather>() ? 1 : 2);
  std::transform(indices, inputs.end(), indices, unexpanded);
  return inputs == node.inputs ? Value{} : r.add(node.op, inputs, node.outputs[0].element);
}

}  // namespace

Value simplify_algebra(Rewriter& r, const Node& node) {
  const auto* pointwise = node.op.get_if<ir::Pointwise>();
  const Value simpler = pointwise != nullptr ? simplify(r, pointwise->scalar, node) : Value{};
  return simpler ? r.expand(simpler, node.outputs[0].shape) : Value{};
}

Value sink_broadcasts(Rewriter& r, const Node& node) {
  if (node.op.is<ir::Gather>() || node.op.is<ir::Scatter>()) return with_small_indices(r, node);
  if (!node.op.is<ir::Pointwise>()) return {};
  ir::Values inputs;
  for (const Value& input : node.inputs) {
    Value small = unexpanded(input);
    const Tensor* tensor = small.constant();
    // Quantised weights keep their shape, by which products recognise them.
    const bool is_weights = inputs.empty() && is_scalar(node.output(), Scalar::kDequantize);
    if (tensor != nullptr && small.rank() > 0 && !is_weights && splat(small)) {
      Tensor one(tensor->type(), {});
      std::copy_n(tensor->data(), one.byte_count(), one.mutable_data());
      small = r.constant(one);
    }
    inputs.push_back(small);
  }
  if (inputs == node.inputs) return {};
  return r.expand(r.add(node.op, inputs, node.outputs[0].element), node.outputs[0].shape);
}

}  // namespace cam::passes
