#include "passes/quantise.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>
#include <unordered_set>
#include <utility>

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

bool is_never_negative(Value x, int depth = 4) {
  x = under_reordering(x);
  if (is_scalar(x, Scalar::kRelu) ||
      (is_scalar(x, Scalar::kClamp) && splat(operand(x, 1)) >= 0.0 && splat(operand(x, 2)) >= 0.0))
    return true;
  return depth > 0 && (is_max_pool(x) || op_of<ir::Concat>(x) != nullptr) &&
         std::ranges::all_of(x.node->inputs, [&](Value part) { return is_never_negative(part, depth - 1); });
}

// Whether some of its taps fall outside the input, where they read the code 0.
bool reads_borders(const Node& product) {
  const auto* conv = product.op.get_if<ir::Conv>();
  for (size_t k = 0; conv != nullptr && k < conv->window.size.size(); ++k) {
    const ir::Window& window = conv->window;
    const ir::Dim reach = (window.output[k] - 1) * window.strides[k] + (window.size[k] - 1) * window.dilations[k] + 1;
    if (!window.before[k].is(0) || !provably_less_equal(reach, product.inputs[0].shape()[k + 1])) return true;
  }
  return false;
}

// How one activation is held in 8 bits: value = (code - zero) * step.
struct Coding {
  std::vector<double> ranges, means;  // For each channel. A mean that is not known is 0.
  int zero = 0;                       // -128 gives an activation that is never negative all 8 bits.
  bool feeds_skip = false;

  std::vector<double> steps(DataType type) const {
    std::vector<double> result = ranges;
    for (double& step : result) step /= largest_finite(type) - zero;
    return result;
  }
};

// A sum of values times constants, plus a constant.
class Affine {
 public:
  explicit Affine(Rewriter& r) : r_(r) {}

  void add(Value x, int depth = 6) {
    const bool opens = depth > 0 && r_.used_once(x);
    if (x.constant() != nullptr) {
      offset_ = offset_ ? wide(Scalar::kAdd, offset_, x) : x;
    } else if (opens && is_scalar(x, Scalar::kMul) && operand(x, 1).constant() != nullptr) {
      add_term(operand(x, 0), operand(x, 1));
    } else if (opens && is_scalar(x, Scalar::kAdd)) {
      for (const Value& input : x.node->inputs) add(input, depth - 1);
    } else {
      add_term(x, r_.scalar(DataType::kF32, 1));
    }
  }

  // The sum times `factor`, plus `shift`.
  Value scaled(Value factor, double shift) {
    Value total = r_.scalar(DataType::kF32, shift);
    if (offset_) total = wide(Scalar::kAdd, wide(Scalar::kMul, offset_, factor), total);
    bool is_zero = !offset_ && shift == 0;
    for (const auto& [x, coefficient] : terms_) {
      const Value term = wide(Scalar::kMul, x, wide(Scalar::kMul, coefficient, factor));
      total = std::exchange(is_zero, false) ? term : wide(Scalar::kAdd, term, total);
    }
    return total;
  }

 private:
  Value wide(Scalar scalar, Value a, Value b) { return r_.add(ir::Pointwise{scalar}, {a, b}, DataType::kF32); }

  // The sums of two products with equal steps are added as integers, which one kernel can do in one accumulator.
  void add_term(Value x, Value coefficient) {
    const auto is_sums = [](Value value) {
      return is_scalar(value, Scalar::kCast) && is_product(*operand(value, 0).node) &&
             operand(value, 0).type() == DataType::kI32;
    };
    if (terms_.empty() || terms_.back().second != coefficient || !is_sums(x) || !is_sums(terms_.back().first)) {
      terms_.emplace_back(x, coefficient);
      return;
    }
    Value& earlier = terms_.back().first;
    earlier = r_.cast(r_.pointwise(Scalar::kAdd, {operand(earlier, 0), operand(x, 0)}), DataType::kF32);
  }

  Rewriter& r_;
  std::vector<std::pair<Value, Value>> terms_;
  Value offset_;
};

bool is_positive(const Tensor& tensor) {
  for (int64_t k = 0; k < tensor.count(); ++k) {
    if (!(tensor.get_double(k) > 0)) return false;
  }
  return true;
}

// Merges the step of a Quantize into the constants before it, which leaves an epilogue one multiply-add for each term.
Value absorb_step(Rewriter& r, const Node& node) {
  if (!is_scalar(node.output(), Scalar::kQuantize) || !is_scalar(node.inputs[0], Scalar::kMul)) return {};
  Value x = operand(node.inputs[0], 0);
  const Value factor = operand(node.inputs[0], 1);
  const DataType type = node.outputs[0].element;
  if (factor.constant() == nullptr || !is_positive(*factor.constant()) || !r.used_once(x)) return {};
  const auto quantised = [&](Value scaled, Value zero) { return r.add(node.op, {scaled, node.inputs[1], zero}); };
  if (is_max_pool(x) && is_integer(type))
    return r.add(x.node->op, {quantised(r.pointwise(Scalar::kMul, {operand(x, 0), factor}), node.inputs[2])});
  const bool rectifies = is_scalar(x, Scalar::kRelu);
  if (rectifies) x = operand(x, 0);
  if (!is_scalar(x, Scalar::kAdd) || !r.used_once(x)) return {};
  Affine affine(r);
  affine.add(x);
  const double zero = splat(node.inputs[2]).value_or(0);
  const Value scaled = affine.scaled(factor, zero);
  // At the lowest code, saturation does the ReLU's work.
  return quantised(rectifies && zero == 0 ? r.pointwise(Scalar::kRelu, {scaled}) : scaled, r.scalar(type, 0));
}

class Quantiser {
 public:
  Quantiser(ir::Graph& graph, const Options& options)
      : graph_(graph),
        options_(options),
        type_(options.precision == Precision::kFp8 ? DataType::kF8E4M3 : DataType::kI8) {}

  void run() {
    choose_products();
    if (type_ == DataType::kI8) share_steps();
    rewrite(graph_, {[this](Rewriter& r, const Node& node) {
              return is_product(node) ? quantise_product(r, node) : share_skip(r, node);
            }});
    rewrite(graph_, {fold_constants(true, options_.threads), merge_offsets, absorb_step});
  }

 private:
  std::optional<double> calibrated(std::string_view name) const {
    const auto found = options_.calibrated.find(name);
    return found != options_.calibrated.end() ? std::optional(found->second) : std::nullopt;
  }

  std::optional<Coding> coding_of(Value x) const {
    Value source = x;
    while (!calibrated(name_of(source)) && (under_reordering(source) != source || is_max_pool(source)))
      source = operand(source, 0);
    const std::optional<double> range = options_.calibrated.empty() ? kPlaceholderRange : calibrated(name_of(source));
    if (!range) return {};
    Coding coding{.zero = type_ == DataType::kI8 && is_never_negative(x) ? INT8_MIN : 0};
    for (int64_t k = 0; k < x.dim(-1).value(); ++k) {
      const double own = source == x ? calibrated(channel_range_name(name_of(x), k)).value_or(*range) : *range;
      coding.ranges.push_back(own > 0 ? own : 1);
      coding.means.push_back(source == x ? calibrated(channel_mean_name(name_of(x), k)).value_or(0) : 0);
    }
    return coding;
  }

  void choose_products() {
    const std::vector<std::optional<DataType>> pins = pinned_types(graph_, options_.pins, {});
    std::vector<std::pair<ir::Origin, std::string>> reasons;
    int without_range = 0;
    int with_range = 0;
    for (auto& [node, reason] : candidates(graph_)) {
      const Value x = node->inputs[0];
      const std::optional<Coding> own = coding_of(x);
      if (reason.empty()) ++(own ? with_range : without_range);
      if (reason.empty() && !own) reason = str("the calibration has no range for its input '{}'", name_of(x));
      if (std::ranges::any_of(node->origin, [&](int32_t source) { return pins[source].has_value(); }))
        reason = "it is pinned";
      if (!own || !reason.empty()) {
        reasons.emplace_back(node->origin, reason);
        continue;
      }
      products_[node];
      Coding& coding = codings_.try_emplace(std::string(name_of(x)), *own).first->second;
      if (reads_borders(*node)) coding.zero = 0;
      coding.feeds_skip |= node->op.is<ir::Conv>() && type_ == DataType::kI8 && is_never_negative(x);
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

  QuantisedRows weights_of(const Node& product) const {
    const Coding& coding = codings_.find(name_of(product.inputs[0]))->second;
    return quantise_rows(*product.inputs[1].constant(), {coding.steps(type_), coding.means, coding.zero},
                         products_.at(&product), type_, options_.threads);
  }

  // Gives two convolutions whose results are added, such as a block's last and its projected shortcut, the same steps.
  void share_steps() {
    const auto quantised_conv = [&](Value x) {
      if (is_scalar(x, Scalar::kAdd) && operand(x, 1).constant() != nullptr) x = operand(x, 0);
      return x.node->op.is<ir::Conv>() && products_.contains(x.node) ? x.node : nullptr;
    };
    for (const auto& node : graph_.body.nodes) {
      if (!is_scalar(node->output(), Scalar::kAdd)) continue;
      const Node* first = quantised_conv(node->inputs[0]);
      const Node* second = quantised_conv(node->inputs[1]);
      if (first == nullptr || second == nullptr || first->outputs != second->outputs) continue;
      products_[second] = weights_of(*first).steps;
      products_[first] = products_[second] = weights_of(*second).steps;
    }
  }

  // Multiplying first lets the step merge into the constants of the layer before, and spares a division.
  Value codes_of(Rewriter& r, Value x, const Coding& coding) const {
    std::vector<double> inverses = coding.steps(type_);
    for (double& step : inverses) step = 1 / step;
    const ir::Origin own = r.origin();
    if (!x.node->origin.empty()) r.set_origin(x.node->origin);
    const Value scaled = r.pointwise(Scalar::kMul, {x, per_channel(r, inverses, x.rank())});
    const Value result =
        r.pointwise(Scalar::kQuantize, {scaled, r.scalar(DataType::kF32, 1), r.scalar(type_, coding.zero)});
    r.set_origin(own);
    return result;
  }

  static Value decoded(Rewriter& r, Value codes, const std::vector<double>& steps, const std::vector<double>& offsets) {
    const Value scaled =
        r.pointwise(Scalar::kMul, {r.cast(codes, DataType::kF32), per_channel(r, steps, codes.rank())});
    if (std::ranges::count(offsets, 0.0) == std::ssize(offsets)) return scaled;
    return r.pointwise(Scalar::kAdd, {scaled, per_channel(r, offsets, codes.rank())});
  }

  Value quantise_product(Rewriter& r, const Node& node) const {
    if (!products_.contains(&node)) return {};
    const Coding& coding = codings_.find(name_of(node.inputs[0]))->second;
    const QuantisedRows weights = weights_of(node);
    const Value codes = codes_of(r, node.inputs[0], coding);
    return decoded(r, r.add(node.op, {codes, r.constant(weights.values)}), weights.steps, weights.offsets);
  }

  // A skip connection reads the 8 bits that the convolution beside it reads, so that nothing wider is stored.
  Value share_skip(Rewriter& r, const Node& node) const {
    if (!is_scalar(node.output(), Scalar::kAdd)) return {};
    ir::Values inputs = node.inputs;
    for (Value& x : inputs) {
      const auto found = codings_.find(name_of(x));
      if (found == codings_.end() || !found->second.feeds_skip) continue;
      const std::vector<double> steps = found->second.steps(type_);
      std::vector<double> offsets = steps;
      for (double& offset : offsets) offset *= -found->second.zero;
      x = decoded(r, codes_of(r, x, found->second), steps, offsets);
    }
    return inputs == node.inputs ? Value{} : r.add(node.op, inputs, node.outputs[0].element);
  }

  // The offset of a quantised product joins its bias.
  static Value merge_offsets(Rewriter& r, const Node& node) {
    const auto adds_constant = [](Value x) {
      return is_scalar(x, Scalar::kAdd) && operand(x, 1).constant() != nullptr &&
             count_long_axes(operand(x, 1).shape()) <= 1;
    };
    if (!adds_constant(node.output()) || !adds_constant(node.inputs[0]) || !r.used_once(node.inputs[0])) return {};
    const Value scaled = operand(node.inputs[0], 0);
    if (!is_scalar(scaled, Scalar::kMul)) return {};
    return r.pointwise(Scalar::kAdd,
                       {scaled, r.add(node.op, {operand(node.inputs[0], 1), node.inputs[1]}, DataType::kF32)});
  }

  ir::Graph& graph_;
  const Options& options_;
  DataType type_;
  std::unordered_map<const Node*, std::vector<double>> products_;  // With the least step of each row, if any.
  std::map<std::string, Coding, std::less<>> codings_;             // By name, which a value that is replaced hands on.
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
    if (reason.empty() && seen.insert(node->inputs[0]).second) points.push_back(node->inputs[0]);
  }
  return points;
}

std::string channel_range_name(std::string_view tensor, int64_t channel) { return str("{}[{}]", tensor, channel); }

std::string channel_mean_name(std::string_view tensor, int64_t channel) { return str("{}[{}] mean", tensor, channel); }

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
