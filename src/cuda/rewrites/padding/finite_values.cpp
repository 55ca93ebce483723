#include "cuda/rewrites/padding/finite_values.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>
#include <unordered_set>

#include "passes/node_kinds.h"
#include "passes/rewrite.h"

namespace cam::cuda {
namespace {

using ir::Node;
using ir::Value;
using passes::splat;
using enum ir::Scalar;

constexpr int kSignDepth = 8;

// Each says more than the one before. What is positive cannot round to zero.
enum class Sign : uint8_t { kAny, kNotNegative, kPositive };

Sign sign_of(Value x, int depth = kSignDepth) {
  if (const std::optional<double> number = splat(x))
    return *number > 0 ? Sign::kPositive : *number == 0 ? Sign::kNotNegative : Sign::kAny;
  if (depth == 0 || !is_float(x.type())) return Sign::kAny;
  const Node& node = *x.node;
  const auto of = [&](int k) { return sign_of(node.inputs[k], depth - 1); };
  if (passes::is_view(node) || node.op.is<ir::Reduce>()) return of(0);
  if (!node.op.is<ir::Pointwise>()) return Sign::kAny;
  switch (node.op.get<ir::Pointwise>().scalar) {
    case kAbs:
    case kRelu:
    case kSigmoid:
    case kSoftplus: return Sign::kNotNegative;
    case kSqrt:
    case kWatch: return of(0);
    case kCast: return x.type() == DataType::kF32 ? of(0) : std::min(of(0), Sign::kNotNegative);
    case kAdd: return std::min(of(0), of(1)) == Sign::kAny ? Sign::kAny : std::max(of(0), of(1));
    case kMul: return node.inputs[0] == node.inputs[1] ? Sign::kNotNegative : std::min(of(0), of(1));
    case kDiv: return std::min({of(0), of(1), Sign::kNotNegative});
    case kPow: return splat(node.inputs[1]) == 2.0 ? Sign::kNotNegative : std::min(of(0), Sign::kNotNegative);
    case kMax: return std::max(of(0), of(1));
    case kClamp: return std::min(std::max(of(0), of(1)), of(2));
    default: return Sign::kAny;
  }
}

bool is_finite_power(Value base, Value exponent) {
  const std::optional<double> power = splat(exponent);
  if (!power) return false;
  if (*power < 0) return sign_of(base) == Sign::kPositive;
  return *power == std::floor(*power) || sign_of(base) != Sign::kAny;
}

// A weight of zero would spoil the real tokens as much as the padded ones.
bool is_safe_divisor(Value x) { return x.weights() != nullptr || sign_of(x) == Sign::kPositive; }

bool is_finite_pointwise(const Node& node) {
  switch (node.op.get<ir::Pointwise>().scalar) {
    case kSqrt: return sign_of(node.inputs[0]) != Sign::kAny;
    case kRsqrt:
    case kLog: return sign_of(node.inputs[0]) == Sign::kPositive;
    case kDiv:
    case kMod:
    case kRem: return is_safe_divisor(node.inputs[1]);
    case kPow: return is_finite_power(node.inputs[0], node.inputs[1]);
    default: return !passes::is_any(node, {kExp, kSinh, kCosh, kAsin, kAcos, kAcosh, kAtanh, kBitcast});
  }
}

// Magnitudes are ordered as their bits are, with NaN above the rest.
template <class Bits>
bool has_bits_within(const Tensor& tensor, Bits limit) {
  constexpr Bits kMagnitude = static_cast<Bits>(~Bits{0}) >> 1;
  Bits largest = 0;
  for (const Bits bits : std::span(reinterpret_cast<const Bits*>(tensor.data()), tensor.count()))
    largest = std::max<Bits>(largest, bits & kMagnitude);
  return largest <= limit;
}

bool is_ordinary(const Tensor& tensor) {
  constexpr auto kBits = std::bit_cast<uint32_t>(static_cast<float>(kLargestOrdinary));
  switch (tensor.type()) {
    case DataType::kF16: return has_bits_within<uint16_t>(tensor, 0x7bff);
    case DataType::kBF16: return has_bits_within<uint16_t>(tensor, kBits >> 16);
    default: return has_bits_within(tensor.converted(DataType::kF32), kBits);
  }
}

}  // namespace

bool keeps_finite(const Node& node) {
  if (!is_float(node.output().type()) || passes::moves_elements(node)) return true;
  switch (node.op.kind()) {
    case ir::OpKind::kPointwise: return is_finite_pointwise(node);
    case ir::OpKind::kNormalize: return node.op.get<ir::Normalize>().epsilon > 0;
    case ir::OpKind::kReduce: return node.op.get<ir::Reduce>().reduction != ir::Reduction::kProduct;
    case ir::OpKind::kSoftmax:
    case ir::OpKind::kMatMul:
    case ir::OpKind::kPackedMatMul: return true;
    default: return false;
  }
}

bool is_surely_finite(Value x) {
  std::unordered_set<const Node*> seen;
  std::vector<const Tensor*> constants;
  for (ir::Values open{x}; !open.empty();) {
    const Value value = open.back();
    open.pop_back();
    if (!is_float(value.type()) || !seen.insert(value.node).second) continue;
    if (value.constant() != nullptr) {
      constants.push_back(value.constant());
    } else if (!keeps_finite(*value.node)) {
      return false;
    }
    open.insert(open.end(), value.node->inputs.begin(), value.node->inputs.end());
  }
  return std::ranges::all_of(constants, [](const Tensor* tensor) { return is_ordinary(*tensor); });
}

}  // namespace cam::cuda
