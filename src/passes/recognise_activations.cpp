// GELU, SiLU and hard-swish are each x times a gate. Exporters place the constants in every possible order, so the
// matching is on coefficients rather than on the shape of the expression.
#include <array>
#include <cmath>
#include <numbers>

#include "passes/rules.h"

namespace cam::passes {
namespace {

using ir::Scalar;
using ir::Value;
using Cubic = std::array<double, 4>;  // From the constant term up.

constexpr int kDepth = 6;

std::optional<Cubic> product_of(const Cubic& a, const Cubic& b) {
  Cubic result{};
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      if (a[i] * b[j] == 0) continue;
      if (i + j >= result.size()) return {};
      result[i + j] += a[i] * b[j];
    }
  }
  return result;
}

std::optional<Cubic> polynomial(Value value, Value x, int depth = kDepth) {
  if (value == x) return Cubic{0, 1};
  if (value.rank() == 0 && value.constant() != nullptr) return Cubic{value.constant()->get_double(0)};
  const auto* pointwise = op_of<ir::Pointwise>(value);
  if (depth == 0 || pointwise == nullptr || pointwise->scalar < Scalar::kAdd || pointwise->scalar > Scalar::kDiv)
    return {};
  std::optional<Cubic> a = polynomial(operand(value, 0), x, depth - 1);
  const std::optional<Cubic> b = a ? polynomial(operand(value, 1), x, depth - 1) : std::nullopt;
  if (!a || !b) return {};
  if (pointwise->scalar == Scalar::kMul) return product_of(*a, *b);
  if (pointwise->scalar == Scalar::kDiv) return *b == Cubic{(*b)[0]} ? product_of(*a, {1 / (*b)[0]}) : std::nullopt;
  for (size_t k = 0; k < a->size(); ++k) (*a)[k] += pointwise->scalar == Scalar::kAdd ? (*b)[k] : -(*b)[k];
  return a;
}

// How far a constant may be from the true one after an exporter has rounded it to `type`.
double slack_of(DataType type) {
  if (type == DataType::kF64) return 1e-12;
  if (type == DataType::kF32) return 2e-5;
  return type == DataType::kF16 ? 2e-3 : 1.2e-2;
}

bool matches(const std::optional<Cubic>& found, const Cubic& wanted, DataType type) {
  for (size_t k = 0; found && k < wanted.size(); ++k) {
    if (!(std::abs((*found)[k] - wanted[k]) <= slack_of(type) * std::abs(wanted[k]))) return false;
  }
  return found.has_value();
}

bool has_scalar_operand(Value value) {
  const auto* pointwise = op_of<ir::Pointwise>(value);
  return pointwise != nullptr && pointwise->scalar >= Scalar::kAdd && pointwise->scalar <= Scalar::kDiv &&
         operand(value, 1).constant() != nullptr && operand(value, 1).rank() == 0;
}

// x * gate is `factor` * activation(x).
struct Gated {
  Scalar activation;
  double factor;
};

std::optional<Gated> match_gate(Value gate, Value x) {
  Value core = gate;
  for (int k = 0; k < kDepth && has_scalar_operand(core); ++k) core = operand(core, 0);
  const auto* pointwise = op_of<ir::Pointwise>(core);
  const std::optional<Cubic> outer = pointwise != nullptr ? polynomial(gate, core) : std::nullopt;
  if (!outer) return {};
  const double offset = (*outer)[0];
  const double scale = (*outer)[1];
  const std::optional<Cubic> inner = polynomial(operand(core, 0), x);
  const double slope = std::sqrt(2 / std::numbers::pi);
  switch (pointwise->scalar) {
    case Scalar::kErf:
      if (offset != scale || !matches(inner, {0, 1 / std::numbers::sqrt2}, x.type())) return {};
      return Gated{Scalar::kGelu, 2 * scale};
    case Scalar::kTanh:
      if (offset != scale || !matches(inner, {0, slope, 0, slope * 0.044715}, x.type())) return {};
      return Gated{Scalar::kGeluTanh, 2 * scale};
    case Scalar::kSigmoid:
      if (offset != 0 || inner != Cubic{0, 1}) return {};
      return Gated{Scalar::kSilu, scale};
    case Scalar::kClamp: {
      const double high = splat(operand(core, 2)).value_or(0);
      if (offset != 0 || splat(operand(core, 1)) != 0.0 || high <= 0 || !matches(inner, {high / 2, high / 6}, x.type()))
        return {};
      return Gated{Scalar::kHardSwish, scale * high};
    }
    default: return {};
  }
}

Value gated(Rewriter& r, Value left, Value gate) {
  for (const Value x : {left, has_scalar_operand(left) ? operand(left, 0) : Value{}}) {
    const std::optional<Gated> found = x ? match_gate(gate, x) : std::nullopt;
    const std::optional<Cubic> scaled = found ? polynomial(left, x) : std::nullopt;
    if (!found || !scaled || (*scaled)[0] != 0 || x.shape() != gate.shape()) continue;
    const double factor = found->factor * (*scaled)[1];
    const Value activation = r.pointwise(found->activation, {x});
    if (std::abs(factor - 1) <= slack_of(x.type())) return activation;
    return r.pointwise(Scalar::kMul, {activation, r.scalar(compute_type(x.type()), factor)});
  }
  return {};
}

}  // namespace

Value recognise_activations(Rewriter& r, const ir::Node& node) {
  if (!is_scalar(node.output(), Scalar::kMul) || !is_float(node.outputs[0].element)) return {};
  const Value found = gated(r, node.inputs[0], node.inputs[1]);
  return found ? found : gated(r, node.inputs[1], node.inputs[0]);
}

}  // namespace cam::passes
