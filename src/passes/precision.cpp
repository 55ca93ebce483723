// A label only says how a value is stored if it reaches memory, so a wide label inside a fused kernel costs nothing.
// The analysis is therefore generous with wide storage, and sparing with wide products.
#include "passes/precision.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>

#include "ir/in_place.h"
#include "passes/node_kinds.h"
#include "passes/rewrite.h"
#include "passes/shapes.h"
#include "passes/spectra.h"
#include "passes/weights.h"

namespace cam::passes {
namespace {

using ir::Node;
using ir::Scalar;
using ir::Value;

constexpr double kSmallestNormalFp16 = 0x1p-14;
constexpr int64_t kLongestCoordinate =
    4;  // A product this short transforms positions, and has no use for tensor cores.
constexpr int64_t kSmallConstantElements = 1024;

bool is_assignable(DataType type) {
  return type == DataType::kF32 || type == DataType::kF16 || type == DataType::kBF16;
}

// Its operands and results keep the types that they have.
bool has_fixed_types(const Node& node) {
  return !node.blocks.empty() || node.op.is<ir::Recurrent>() || node.op.is<ir::Suppress>() ||
         node.op.is<ir::Custom>() || node.op.is<ir::Random>() || is_any(node, {Scalar::kBitcast});
}

// A small error in an operand makes a large one in its result.
bool needs_exact_operands(const Node& node) {
  if (is_any(node, {Scalar::kCast})) return is_integer(node.outputs[0].element);
  if (const auto* reduce = node.op.get_if<ir::Reduce>()) return reduce->reduction >= ir::Reduction::kArgMin;
  return node.op.is<ir::Sort>() || has_fixed_types(node) ||
         is_any(node, {Scalar::kFloor, Scalar::kCeil, Scalar::kRound, Scalar::kMod, Scalar::kRem, Scalar::kEqual,
                       Scalar::kSin, Scalar::kCos, Scalar::kTan, Scalar::kLog});
}

// Its result may overflow or vanish in FP16 though its operands are ordinary.
bool outgrows_operands(const Node& node) {
  if (const auto* reduce = node.op.get_if<ir::Reduce>()) return reduce->reduction <= ir::Reduction::kProduct;
  if (const auto* pool = node.op.get_if<ir::Pool>()) return pool->reduction == ir::Reduction::kSum;
  if (node.op.is<ir::Scan>() || is_any(node, {Scalar::kExp, Scalar::kPow, Scalar::kSinh, Scalar::kCosh})) return true;
  if (is_any(node, {Scalar::kMul}) && node.inputs[0] == node.inputs[1]) return true;
  return node.op.is<ir::Pointwise>() && !is_any(node, {Scalar::kQuantize, Scalar::kDequantize}) &&
         is_float(node.inputs[0].type()) && std::ranges::any_of(node.inputs, [](Value x) {
           const std::optional<double> number = x.rank() == 0 ? splat(x) : std::nullopt;
           return number && *number != 0 && std::abs(*number) < kSmallestNormalFp16;
         });
}

// Whether a constant beyond range in this place can make the result so too.
bool passes_magnitude(const Node& node, size_t k) {
  if (node.op.is<ir::Attention>()) return k == 2;
  if (is_any(node, {Scalar::kDiv})) return k == 0;
  if (!is_any(node, {Scalar::kMin, Scalar::kMax, Scalar::kClamp})) return !is_bounded(node);
  const std::optional<double> bound = splat(node.inputs[k]);
  const bool is_upper = is_any(node, {Scalar::kMin}) || k == 2;
  return !bound || (is_upper ? *bound < 0 : *bound > 0);
}

struct Facts {
  int uses = 0;
  std::string_view large;  // Why its values may be beyond FP16's range. Products of it are then wide too.
  bool delicate = false;   // It is stored wide, but a product may narrow it.
  bool exact = false;      // Something later needs all its digits.
  bool returned = false;   // It is on its way out of the graph, in FP32.
  bool spectral = false;   // It is stored wide, and multiplies so.
  bool after_widening = false, before_narrowing = false, widened_on_purpose = false;

  bool explicitly_wide() const { return widened_on_purpose || (after_widening && before_narrowing); }
  bool stored_wide() const { return !large.empty() || delicate || exact || returned || spectral || explicitly_wide(); }
};

class Assigner {
 public:
  Assigner(ir::Graph& graph, const Options& options)
      : graph_(graph), options_(options), pins_(pinned_types(graph, options.pins, options.log)) {
    if (options.precision >= Precision::kFp16)
      narrow_ = options.precision == Precision::kBf16 ? DataType::kBF16 : DataType::kF16;
  }

  void run() {
    const std::vector<DataType> inputs = interface_types(true);
    const std::vector<DataType> outputs = interface_types(false);
    analyse(outputs);
    for (const ir::InPlace& update : ir::update_chains(graph_)) {
      if (inputs[update.input] == outputs[update.output]) caches_.insert(update.chain.begin(), update.chain.end());
    }
    retype_inputs(inputs);
    assign(graph_.body, outputs);
    note_kept_wide(graph_, reasons_);
  }

 private:
  std::vector<DataType> interface_types(bool inputs) const {
    const auto& wanted = inputs ? options_.input_types : options_.output_types;
    const ir::Values& values = inputs ? graph_.body.parameters : graph_.body.results;
    std::vector<std::string> names = graph_.output_names;
    if (inputs) names.clear();
    for (size_t k = 0; inputs && k < values.size(); ++k) names.push_back(graph_.inputs[k].name);
    for (const auto& [name, type] : wanted) {
      if (name == "*" || std::ranges::count(names, name) > 0) continue;
      fail(ErrorKind::kInvalidArgument, "a type is given for the {} '{}', but the model has only: {}",
           inputs ? "input" : "output", name, join(names));
    }
    std::vector<DataType> types;
    for (size_t k = 0; k < values.size(); ++k) {
      auto found = wanted.find(names[k]);
      if (found == wanted.end() && is_float(values[k].type())) found = wanted.find("*");
      types.push_back(found != wanted.end() ? found->second : values[k].type());
    }
    return types;
  }

  void analyse(const std::vector<DataType>& outputs) {
    std::vector<const Node*> nodes;
    for_each_node(graph_.body, [&](const Node& node) {
      nodes.push_back(&node);
      for (size_t k = 0; k < node.outputs.size(); ++k)
        original_[node.output(static_cast<int>(k))] = node.outputs[k].element;
      for (const Value& input : node.inputs) ++facts_[input.node].uses;
      for (const ir::Block& block : node.blocks) {
        for (const Value& result : block.results) facts_[result.node].returned = true;
      }
    });
    for (const Node* node : find_spectra(graph_)) facts_[node].spectral = true;
    look_forward(graph_.body);
    for (size_t k = 0; k < outputs.size(); ++k) {
      if (byte_size(outputs[k]) >= 4) facts_[graph_.body.results[k].node].returned = true;
    }
    std::for_each(nodes.rbegin(), nodes.rend(), [&](const Node* node) { look_back(*node); });
  }

  std::string_view largeness(Value x) { return x.node->blocks.empty() ? facts_[x.node].large : large_results_[x]; }

  // `sources` are the values whose magnitude it may take on.
  std::string_view why_large(Value value, const ir::Values& sources) {
    constexpr std::string_view kConstant = "a constant is beyond FP16's range";
    if (narrow_ == DataType::kBF16 || !is_float(value.type())) return {};
    const double limit = largest_finite(DataType::kF16);
    if (const Tensor* tensor = value.weights()) {
      return narrow_ && byte_size(tensor->type()) >= 4 && largest_magnitude(*tensor) > limit ? kConstant : "";
    }
    const auto measured = options_.measured.find(name_of(value));
    const bool is_measured = measured != options_.measured.end();
    if (is_measured && measured->second > limit / kHeadroom) return "the samples come near FP16's limit";
    for (const Value& source : sources) {
      const std::string_view reason = largeness(source);
      // Samples say nothing of a mask that they happen not to use.
      if (!reason.empty() && (reason == kConstant || !is_measured)) return reason;
    }
    return {};
  }

  void look_forward(const ir::Block& block) {
    for (const auto& node : block.nodes) {
      if (node->op.is<ir::Loop>()) look_into_loop(*node);
      if (node->op.is<ir::If>()) look_into_branches(*node);
      if (!node->outputs.empty() && is_float(node->outputs[0].element)) look_forward(*node);
    }
  }

  void look_into_branches(const Node& node) {
    for (const ir::Block& branch : node.blocks) look_forward(branch);
    for (int k = 0; k < std::ssize(node.outputs); ++k)
      large_results_[node.output(k)] =
          why_large(node.output(k), {node.blocks[0].results[k], node.blocks[1].results[k]});
  }

  // What one iteration makes large is large in the next, so the body is gone over until nothing more is.
  void look_into_loop(const Node& node) {
    const ir::Block& body = node.blocks[0];
    const auto carry = [&] {
      bool has_grown = false;
      for (size_t k = 0; k < body.parameters.size(); ++k) {
        const std::string_view reason = why_large(body.parameters[k], {node.inputs[k], body.results[k]});
        std::string_view& known = facts_[body.parameters[k].node].large;
        if (!known.empty() || reason.empty()) continue;
        known = reason;
        has_grown = true;
      }
      return has_grown;
    };
    carry();
    do look_forward(body);
    while (carry());
    for (int k = 0; k < std::ssize(node.outputs); ++k)
      large_results_[node.output(k)] = why_large(node.output(k), {node.inputs[k], body.results[k]});
  }

  void look_forward(const Node& node) {
    Facts& facts = facts_[&node];
    ir::Values sources;
    for (size_t k = 0; k < node.inputs.size(); ++k) {
      if (passes_magnitude(node, k)) sources.push_back(node.inputs[k]);
    }
    if (facts.large.empty()) facts.large = why_large(node.output(), sources);
    bool all_delicate = true;
    for (const Value& input : node.inputs) {
      if (!is_float(input.type())) continue;
      const Facts& source = facts_[input.node];
      all_delicate = all_delicate && (source.delicate || (input.weights() != nullptr && is_small(input)));
      if (node.outputs[0].element != DataType::kF32) continue;
      facts.after_widening |= source.after_widening;
      // A cast that is never undone has served its purpose once the values are bounded again.
      facts.widened_on_purpose |= source.widened_on_purpose && !is_bounded(*input.node);
    }
    // Arithmetic on nothing but inputs, coordinates and statistics.
    const bool inherits = node.op.is<ir::Pointwise>() || node.op.is<ir::Reduce>() || moves_elements(node);
    const bool from_eight_bits =
        std::ranges::any_of(node.inputs,
                            [](Value x) { return x.type() != DataType::kBool && byte_size(x.type()) == 1; }) ||
        (is_any(node, {Scalar::kCast, Scalar::kDequantize}) && factor_count(*node.inputs[0].node) > 0);
    facts.delicate = outgrows_operands(node) || (inherits && all_delicate && !from_eight_bits) ||
                     has_fixed_types(node) || (node.op.is<ir::Parameter>() && byte_size(node.outputs[0].element) >= 4);
    if (is_any(node, {Scalar::kCast}) && node.outputs[0].element == DataType::kF32 &&
        is_narrow_float(node.inputs[0].type())) {
      facts.after_widening = true;
      facts.widened_on_purpose = !node.inputs[0].node->op.is<ir::Parameter>();
    }
  }

  void look_back(const Node& node) {
    const Facts facts = facts_[&node];
    const bool elementwise = node.op.is<ir::Pointwise>() || node.op.is<ir::Softmax>() || moves_elements(node);
    const bool exact = needs_exact_operands(node) || (facts.exact && (elementwise || node.op.is<ir::Reduce>()));
    const bool narrows = is_any(node, {Scalar::kCast}) && is_narrow_float(node.outputs[0].element);
    for (const Value& input : node.inputs) {
      if (input.type() != DataType::kF32) continue;
      Facts& source = facts_[input.node];
      source.exact |= exact;
      source.returned |=
          facts.returned && elementwise && (source.uses == 1 || is_view(node)) && input.weights() == nullptr;
      source.before_narrowing |= narrows || facts.before_narrowing;
    }
  }

  static bool is_narrow_float(DataType type) { return is_float(type) && byte_size(type) == 2; }

  static bool is_small(Value constant) {
    return count_long_axes(constant.shape()) <= 1 || constant.weights()->count() <= kSmallConstantElements;
  }

  std::optional<DataType> pin_of(const Node& node) const {
    std::optional<DataType> type;
    for (const int32_t source : node.origin) {
      if (pins_[source] && type != DataType::kF32) type = pins_[source];
    }
    return type;
  }

  // A pin to a narrow type allows it, as the build's precision does; the rules of safety still hold.
  DataType ordinary_type(const Node& node, DataType original) const {
    return pin_of(node).value_or(unpinned_type(original));
  }

  DataType unpinned_type(DataType original) const {
    if (options_.precision == Precision::kFp32) return DataType::kF32;
    return original == DataType::kF32 ? narrow_.value_or(original) : original;
  }

  DataType storage_type(const Node& node) {
    const DataType original = node.outputs[0].element;
    const Facts& facts = facts_[&node];
    if (caches_.contains(&node)) return node.inputs[0].type();
    if (is_view(node) && is_assignable(node.inputs[0].type())) return node.inputs[0].type();
    if (pin_of(node) == DataType::kF32) return DataType::kF32;
    if (!facts.large.empty()) return original == DataType::kBF16 ? original : DataType::kF32;
    if (is_any(node, {Scalar::kCast})) return original;
    return original == DataType::kF32 && facts.stored_wide() ? original : ordinary_type(node, original);
  }

  bool is_wide_cache(Value x) const {
    while (is_view(*x.node)) x = operand(x, 0);
    return caches_.contains(x.node) && x.type() == DataType::kF32;
  }

  std::string_view why_product_is_wide(const Node& node) {
    if (node.op.is<ir::Attention>() && is_wide_cache(node.inputs[1]))
      return "its cache is FP32, and would be converted whole in every run";
    if (facts_[&node].spectral && original_[node.inputs[0]] == DataType::kF32) return kPartOfSpectrum;
    for (int k = 0; k < factor_count(node); ++k) {
      if (const std::string_view reason = largeness(node.inputs[k]); !reason.empty()) return reason;
    }
    if (original_[node.inputs[0]] != DataType::kF32) return {};
    if (facts_[&node].explicitly_wide()) return "the model casts to FP32 around it";
    const ir::Dim& inner = node.inputs[0].dim(-1);
    if (node.op.is<ir::MatMul>() && inner.is_constant() && inner.value() <= kLongestCoordinate)
      return "it transforms coordinates";
    return {};
  }

  DataType factor_type(const Node& node) {
    const DataType original = original_[node.inputs[0]];
    const std::string_view reason = pin_of(node) == DataType::kF32 ? "it is pinned" : why_product_is_wide(node);
    const DataType type =
        reason.empty() || original == DataType::kBF16 ? ordinary_type(node, original) : DataType::kF32;
    if (type != DataType::kF32 || unpinned_type(original) == type) return type;
    reasons_.emplace_back(node.origin, reason);
    if (facts_[&node].spectral) mark_wide_spectrum(graph_);
    return type;
  }

  Value converted(ir::Builder& b, Value x, DataType type) {
    // Quantised weights go straight to the type that is wanted.
    const bool dequantises = is_scalar(x, Scalar::kDequantize) && operand(x, 0).weights() != nullptr && is_float(type);
    const Value result = dequantises && x.type() != type ? b.add(x.node->op, x.node->inputs, type) : b.cast(x, type);
    if (result == x) return x;
    Facts facts = facts_[x.node];
    facts.large = largeness(x);
    facts_[result.node] = facts;
    return result;
  }

  void assign(ir::Builder& b, Node& node) {
    if (has_fixed_types(node)) {
      for (Value& input : node.inputs) input = converted(b, input, original_[input]);
      return;
    }
    if (node.inputs.empty() || node.outputs.empty()) return;
    if (factor_count(node) > 0 && is_assignable(node.inputs[0].type())) {
      const DataType type = factor_type(node);
      for (int k = 0; k < factor_count(node); ++k) node.inputs[k] = converted(b, node.inputs[k], type);
    }
    if (!is_assignable(node.outputs[0].element)) return;
    if (factor_count(node) > 0 && byte_size(node.inputs[0].type()) == 1)
      return;  // A sum of 8-bit floats, still unscaled.
    // Tables follow the node that reads them. Under a view, that is settled by what is known of the table itself.
    const DataType type = is_view(node) && node.inputs[0].weights() != nullptr && !facts_[&node].stored_wide()
                              ? ordinary_type(node, node.outputs[0].element)
                              : storage_type(node);
    for (size_t k = factor_count(node); k < node.inputs.size(); ++k) {
      Value& input = node.inputs[k];
      // Scales are small numbers, whose digits FP16 would lose.
      if (node.op.is<ir::PackedMatMul>()) continue;
      const bool is_table = input.weights() != nullptr && input.type() == DataType::kF32 && !is_small(input);
      if (is_table && facts_[input.node].large.empty() && !is_any(node, {Scalar::kDequantize}))
        input = converted(b, input, type);
    }
    node.outputs[0].element = is_view(node) ? node.inputs[0].type() : type;
  }

  void assign(ir::Block& block, const std::vector<DataType>& result_types) {
    ir::Builder b(graph_, block);
    for (auto& node : std::exchange(block.nodes, {})) {
      for (ir::Block& inner : node->blocks) {
        std::vector<DataType> types;
        for (const Value& result : inner.results) types.push_back(original_[result]);
        assign(inner, types);
      }
      b.set_origin(node->origin);
      assign(b, *node);
      block.nodes.push_back(std::move(node));
    }
    for (size_t k = 0; k < result_types.size(); ++k) {
      b.set_origin(block.results[k].node->origin);
      block.results[k] = converted(b, block.results[k], result_types[k]);
    }
  }

  // A float input is just relabelled. For any other, the old parameter turns into a Cast of a new one.
  void retype_inputs(const std::vector<DataType>& types) {
    ir::Block& body = graph_.body;
    for (size_t k = 0; k < types.size(); ++k) {
      const Value old = body.parameters[k];
      if (old.type() == types[k]) continue;
      const auto place = std::ranges::find(body.nodes, old.node, &std::unique_ptr<Node>::get);
      Node& node = **place;
      if (is_assignable(old.type()) && is_assignable(types[k])) {
        node.outputs[0].element = types[k];
        continue;
      }
      auto parameter = std::make_unique<Node>(Node{ir::Parameter{}, {}, {{types[k], old.shape()}}});
      body.parameters[k] = parameter->output();
      original_[parameter->output()] = types[k];
      node.op = ir::Pointwise{Scalar::kCast};
      node.inputs = {parameter->output()};
      body.nodes.insert(place, std::move(parameter));
    }
  }

  ir::Graph& graph_;
  const Options& options_;
  std::vector<std::optional<DataType>> pins_;
  std::optional<DataType> narrow_;
  std::set<const Node*> caches_;  // These keep the type of their input, so that it can be updated in place.
  std::unordered_map<const Node*, Facts> facts_;
  std::unordered_map<Value, std::string_view, ir::ValueHash> large_results_;  // Facts::large, for an If's or a Loop's.
  std::unordered_map<Value, DataType, ir::ValueHash> original_;
  std::vector<std::pair<ir::Origin, std::string>> reasons_;
};

}  // namespace

bool matches_pattern(std::string_view pattern, std::string_view name) {
  size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name;
  if (!name.starts_with(pattern.substr(0, star))) return false;
  name.remove_prefix(star);
  for (pattern.remove_prefix(star + 1); (star = pattern.find('*')) != std::string_view::npos;
       pattern.remove_prefix(star + 1)) {
    const size_t found = name.find(pattern.substr(0, star));
    if (found == std::string_view::npos) return false;
    name.remove_prefix(found + star);
  }
  return name.ends_with(pattern);
}

std::vector<std::optional<DataType>> pinned_types(const ir::Graph& graph, const std::vector<Pin>& pins,
                                                  const Log& log) {
  std::vector<std::optional<DataType>> types(graph.sources.size());
  for (const Pin& pin : pins) {
    bool matched = false;
    for (size_t k = 0; k < types.size(); ++k) {
      if (!matches_pattern(pin.pattern, graph.sources[k].name)) continue;
      matched = true;
      types[k] = is_assignable(pin.type) ? std::optional(pin.type) : std::nullopt;
    }
    if (!matched)
      log.write(Severity::kWarning,
                "no node is called '{}', so its precision is not pinned; `camshaft inspect` lists the names",
                pin.pattern);
  }
  return types;
}

void assign_precision(ir::Graph& graph, const Options& options) { Assigner(graph, options).run(); }

std::string_view name_of(Value value) {
  return value.node->tensor_names.empty() ? std::string_view() : value.node->tensor_names[value.index];
}

void note_kept_wide(ir::Graph& graph, const std::vector<std::pair<ir::Origin, std::string>>& reasons) {
  std::set<std::string> keys;
  for (const auto& [key, value] : graph.metadata) keys.insert(key);
  for (const auto& [origin, reason] : reasons) {
    for (const int32_t source : origin) {
      const std::string key = std::string(kKeptWidePrefix) + graph.sources[source].name;
      if (keys.insert(key).second) graph.metadata.emplace_back(key, reason);
    }
  }
}

}  // namespace cam::passes
