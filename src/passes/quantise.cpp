#include "passes/quantise.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_set>

#include "passes/precision.h"
#include "passes/rules.h"
#include "passes/shapes.h"
#include "passes/weights.h"

namespace cam::passes {
namespace {

using ir::Node;
using ir::Scalar;
using ir::Value;

constexpr int64_t kChannelMultiple = 16;  // Tensor cores load rows in units of 16 bytes.
constexpr double kPlaceholderRange = 4;

bool is_product(const Node& node) { return node.op.is<ir::MatMul>() || node.op.is<ir::Conv>(); }

bool is_max_pool(Value x) {
  return op_of<ir::Pool>(x) != nullptr && op_of<ir::Pool>(x)->reduction == ir::Reduction::kMax;
}

Value under_reordering(Value x) {
  while (op_of<ir::Reshape>(x) != nullptr || op_of<ir::Transpose>(x) != nullptr) x = operand(x, 0);
  return x;
}

bool has_one_row_a_sample(const Node& product) {
  const ir::Shape& shape = product.outputs[0].shape;
  return count_long_axes({shape.begin() + 1, shape.end() - 1}) == 0 &&
         (shape.size() > 2 || !shape[0].is_constant() || shape[0].value() <= 256);
}

// The main block's float products with constant weights, each with the reason, if any, why it is better left alone.
std::vector<std::pair<const Node*, std::string>> candidates(const ir::Graph& graph) {
  std::vector<std::pair<const Node*, std::string>> found;
  for (const auto& node : graph.body.nodes) {
    if (!is_product(*node) || node->inputs[1].constant() == nullptr) continue;
    const auto* mat_mul = node->op.get_if<ir::MatMul>();
    const DataType type = node->inputs[1].type();
    if (compute_type(type) != DataType::kF32 || byte_size(type) == 1 || node->inputs[1].constant()->count() == 0)
      continue;
    if (mat_mul != nullptr && (!mat_mul->transpose_b || node->inputs[1].rank() != 2)) continue;
    found.emplace_back(node.get(), why_not_eight_bits(*node));
  }
  const bool has_larger = std::ranges::any_of(
      found, [](const auto& entry) { return entry.second.empty() && !has_one_row_a_sample(*entry.first); });
  for (auto& [node, reason] : found) {
    if (!reason.empty()) continue;
    if (has_larger && has_one_row_a_sample(*node))
      reason = "it has one row a sample, too little work to gain from 8 bits";
    if (op_of<ir::Attention>(under_reordering(node->inputs[0])) != nullptr)
      reason = "quantising the result of attention costs what 8 bits would save";
  }
  return found;
}

Value per_channel(Rewriter& r, const std::vector<double>& values, int rank) {
  Sizes sizes(rank, 1);
  sizes.back() = std::ssize(values);
  return r.constant(Tensor::of_doubles(DataType::kF32, sizes, values));
}

class Quantiser {
 public:
  Quantiser(ir::Graph& graph, const Options& options)
      : graph_(graph),
        options_(options),
        type_(options.precision == Precision::kFp8 ? DataType::kF8E4M3 : DataType::kI8) {}

  void run() {
    choose_products();
    rewrite(graph_, {[this](Rewriter& r, const Node& node) {
              return is_product(node) ? quantise_product(r, node) : share_residual(r, node);
            }});
    rewrite(graph_, {fold_constants(true, options_.threads),
                     [](Rewriter& r, const Node& node) { return absorb_scale(r, node); }});
  }

 private:
  std::optional<double> range_of(Value x) const {
    for (;; x = operand(x, 0)) {
      if (const auto found = options_.calibrated.find(name_of(x)); found != options_.calibrated.end())
        return found->second;
      if (under_reordering(x) == x && !is_max_pool(x)) break;
    }
    return options_.calibrated.empty() ? std::optional(kPlaceholderRange) : std::nullopt;
  }

  void choose_products() {
    const std::vector<std::optional<DataType>> pins = pinned_types(graph_, options_.pins, {});
    std::vector<std::pair<ir::Origin, std::string>> reasons;
    int without_range = 0;
    int with_range = 0;
    for (auto& [node, reason] : candidates(graph_)) {
      const Value x = node->inputs[0];
      const std::optional<double> range = range_of(x);
      if (reason.empty()) ++(range ? with_range : without_range);
      if (reason.empty() && !range) reason = str("the calibration has no range for its input '{}'", name_of(x));
      if (std::ranges::any_of(node->origin, [&](int32_t source) { return pins[source].has_value(); }))
        reason = "it is pinned";
      if (!reason.empty()) {
        reasons.emplace_back(node->origin, reason);
        continue;
      }
      const double step = (range > 0.0 ? *range : 1) / largest_finite(type_);
      steps_.try_emplace(std::string(name_of(x)), x.dim(-1).value(), step);
      products_.insert(node);
      if (node->op.is<ir::Conv>() && type_ == DataType::kI8 && (is_scalar(x, Scalar::kRelu) || is_max_pool(x)))
        shared_.emplace(name_of(x));
    }
    if (with_range == 0 && without_range > 0) {
      fail(ErrorKind::kInvalidArgument,
           "the calibration cache names none of this model's tensors, so it is another model's; remove it, and give "
           "samples with --calibration DIR");
    }
    if (products_.empty())
      options_.log.write(Severity::kNotice, "no layer of this model gains from 8 bits; `camshaft inspect` says why");
    note_kept_wide(graph_, reasons);
  }

  // Multiplying first lets the step merge into the constants of the layer before, and spares a division.
  Value quantised(Rewriter& r, Value x) const {
    std::vector<double> inverses = steps_.find(name_of(x))->second;
    for (double& step : inverses) step = 1 / step;
    const ir::Origin own = r.origin();
    if (!x.node->origin.empty()) r.set_origin(x.node->origin);
    const Value scaled = r.pointwise(Scalar::kMul, {x, per_channel(r, inverses, x.rank())});
    const Value result = r.pointwise(Scalar::kQuantize, {scaled, r.scalar(DataType::kF32, 1), r.scalar(type_, 0)});
    r.set_origin(own);
    return result;
  }

  Value quantise_product(Rewriter& r, const Node& node) const {
    if (!products_.contains(&node)) return {};
    const Value x = node.inputs[0];
    const QuantisedRows weights =
        quantise_rows(*node.inputs[1].constant(), steps_.find(name_of(x))->second, type_, options_.threads);
    const Value activations = quantised(r, x);
    const Value sum = r.cast(r.add(node.op, {activations, r.constant(weights.values)}), DataType::kF32);
    return r.pointwise(Scalar::kMul, {sum, per_channel(r, weights.steps, sum.rank())});
  }

  // A skip connection reads the 8 bits that the convolution beside it reads, so that nothing wider is stored.
  Value share_residual(Rewriter& r, const Node& node) const {
    if (!is_scalar(node.output(), Scalar::kAdd)) return {};
    ir::Values inputs = node.inputs;
    for (Value& x : inputs) {
      if (!shared_.contains(std::string(name_of(x)))) continue;
      const Value widened = r.cast(quantised(r, x), DataType::kF32);
      x = r.pointwise(Scalar::kMul, {widened, per_channel(r, steps_.find(name_of(x))->second, x.rank())});
    }
    return inputs == node.inputs ? Value{} : r.add(node.op, inputs, node.outputs[0].element);
  }

  // x * factor, for a positive factor, with no more multiplications than x has already. None if that cannot be.
  static Value rescaled(Rewriter& r, Value x, Value factor, int depth = 6) {
    const auto wide = [&](Scalar scalar, ir::Values inputs) {
      return r.add(ir::Pointwise{scalar}, std::move(inputs), DataType::kF32);
    };
    if (x.constant() != nullptr) return wide(Scalar::kMul, {x, factor});
    if (depth == 0 || !r.used_once(x)) return {};
    if (is_scalar(x, Scalar::kMul) && operand(x, 1).constant() != nullptr) {
      return wide(Scalar::kMul, {operand(x, 0), wide(Scalar::kMul, {operand(x, 1), factor})});
    }
    if (!is_scalar(x, Scalar::kRelu) && !is_scalar(x, Scalar::kAdd)) return {};
    ir::Values inputs = x.node->inputs;
    for (Value& input : inputs) {
      input = rescaled(r, input, factor, depth - 1);
      if (!input) return {};
    }
    return wide(op_of<ir::Pointwise>(x)->scalar, inputs);
  }

  static Value absorb_scale(Rewriter& r, const Node& node) {
    if (!is_scalar(node.output(), Scalar::kQuantize) || !is_scalar(node.inputs[0], Scalar::kMul)) return {};
    const Value x = operand(node.inputs[0], 0);
    const Value factor = operand(node.inputs[0], 1);
    if (factor.constant() == nullptr || !is_positive(*factor.constant())) return {};
    const auto quantise = [&](Value scaled) { return r.add(node.op, {scaled, node.inputs[1], node.inputs[2]}); };
    if (is_max_pool(x) && r.used_once(x) && is_integer(node.outputs[0].element)) {
      return r.add(x.node->op, {quantise(r.pointwise(Scalar::kMul, {operand(x, 0), factor}))});
    }
    const Value scaled = rescaled(r, x, factor);
    return scaled ? quantise(scaled) : Value{};
  }

  static bool is_positive(const Tensor& tensor) {
    for (int64_t k = 0; k < tensor.count(); ++k) {
      if (!(tensor.get_double(k) > 0)) return false;
    }
    return true;
  }

  ir::Graph& graph_;
  const Options& options_;
  DataType type_;
  std::unordered_set<const Node*> products_;
  // Values are replaced as the rewrite goes, and hand on their names.
  std::map<std::string, std::vector<double>, std::less<>> steps_;  // For each channel.
  std::unordered_set<std::string> shared_;
};

}  // namespace

std::string why_not_eight_bits(const Node& product) {
  if (const auto* conv = product.op.get_if<ir::Conv>()) {
    if (conv->groups != 1) return "a grouped convolution does not run on 8-bit tensor cores";
    if (conv->transposed) return "a transposed convolution does not run on 8-bit tensor cores";
  }
  const ir::Dim& channels = product.inputs[0].dim(-1);
  if (channels.is_constant() && channels.value() > 0 && channels.value() % kChannelMultiple == 0) return "";
  return str("its {} input channels are not a multiple of {}", channels, kChannelMultiple);
}

ir::Values calibration_points(const ir::Graph& graph) {
  ir::Values points;
  std::unordered_set<Value, ir::ValueHash> seen;
  for (const auto& [node, reason] : candidates(graph)) {
    const Value x = under_reordering(node->inputs[0]);
    if (reason.empty() && seen.insert(x).second) points.push_back(x);
  }
  return points;
}

void quantise(ir::Graph& graph, const Options& options) {
  if (options.calibrated.empty() && !options.placeholder_scales) {
    fail(ErrorKind::kInvalidArgument,
         "--precision {} needs scales, and the model has no QuantizeLinear or DequantizeLinear nodes; give "
         "--calibration with a "
         "folder of sample inputs (.npy files or pictures) or a calibration cache, or export the model with Q/DQ nodes",
         options.precision == Precision::kFp8 ? "fp8" : "int8");
  }
  if (options.calibrated.empty()) {
    options.log.write(
        Severity::kWarning,
        "there is no calibration, so the plan has placeholder scales: its timing is real, but its results are not");
    graph.metadata.emplace_back(kUncalibratedKey, "1");
  }
  Quantiser(graph, options).run();
}

}  // namespace cam::passes
