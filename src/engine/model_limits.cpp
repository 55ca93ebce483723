#include "engine/model_limits.h"

#include <algorithm>
#include <sstream>

#include "engine/model.h"
#include "plan/validity.h"

namespace cam::engine {
namespace {

constexpr ir::Range kAnySize{0, ir::kUnbounded};
constexpr ir::Range kAnyValue{-ir::kUnbounded, ir::kUnbounded};

std::vector<InputLimits> no_limits(const ir::Graph& graph) {
  std::vector<InputLimits> inputs(graph.inputs.size());
  for (size_t input = 0; input < inputs.size(); ++input) {
    inputs[input].axes.assign(graph.body.parameters[input].shape().size(), kAnySize);
    inputs[input].values.assign(graph.inputs[input].value_symbols.size(), kAnyValue);
  }
  return inputs;
}

std::vector<InputLimits> declared_limits(const ir::Graph& graph, const Model& model) {
  std::vector<InputLimits> inputs = no_limits(graph);
  const onnx::Description description = onnx::describe(*model.parsed);
  for (size_t input = 0; input < std::min(inputs.size(), description.inputs.size()); ++input) {
    const Sizes sizes = description.inputs[input].sizes.value_or(Sizes{});
    for (size_t axis = 0; axis < std::min(sizes.size(), inputs[input].axes.size()); ++axis) {
      if (sizes[axis] >= 0) inputs[input].axes[axis] = {sizes[axis], sizes[axis]};
    }
  }
  return inputs;
}

// Given no shapes, the importer narrows each size to what the nodes allow.
void take_inferred(std::vector<InputLimits>& inputs, const ir::Graph& free) {
  for (size_t input = 0; input < inputs.size(); ++input) {
    auto& [axes, values] = inputs[input];
    const ir::Shape& shape = free.body.parameters[input].shape();
    const std::vector<ir::SymbolId>& symbols = free.inputs[input].value_symbols;
    if (shape.size() != axes.size() || symbols.size() != values.size()) continue;
    std::ranges::transform(shape, axes.begin(), &ir::Dim::range);
    std::ranges::transform(symbols, values.begin(), [&](ir::SymbolId id) {
      return ir::Range{free.symbols[id].min, free.symbols[id].max};
    });
  }
}

bool is_fixed(ir::Range range) { return range.min == range.max; }
bool is_static(const InputLimits& input) { return input.values.empty() && std::ranges::all_of(input.axes, is_fixed); }

ModelLimits find_limits(const ir::Graph& graph, const Model& model, const Options& options) {
  ModelLimits limits{declared_limits(graph, model), false, options.max_batch, !options.profiles.empty()};
  limits.has_fixed_batch = std::ranges::all_of(
      limits.inputs, [](const InputLimits& input) { return input.axes.empty() || is_fixed(input.axes[0]); });
  if (std::ranges::all_of(limits.inputs, is_static)) return limits;
  if (!limits.has_shapes && limits.max_batch == 0) {
    take_inferred(limits.inputs, graph);
  } else if (plan::custom_operators(graph).empty()) {  // A user's operator may count on sizes that have bounds.
    try {
      take_inferred(limits.inputs, onnx::import_model(*model.parsed, {}));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): some models import only with the user's shapes.
    }
  }
  return limits;
}

}  // namespace

// The text is a list of numbers: the three facts, then both ends of each range in turn.
void record_model_limits(ir::Graph& graph, const Model& model, const Options& options) {
  const ModelLimits limits = find_limits(graph, model, options);
  std::string text = str("{} {} {}", limits.has_fixed_batch ? 1 : 0, limits.max_batch, limits.has_shapes ? 1 : 0);
  for (const auto& [axes, values] : limits.inputs) {
    for (const ir::Range range : axes) text += str(" {} {}", range.min, range.max);
    for (const ir::Range range : values) text += str(" {} {}", range.min, range.max);
  }
  std::erase_if(graph.metadata, [](const auto& entry) { return entry.first == kModelLimitsKey; });
  graph.metadata.emplace_back(kModelLimitsKey, text);
}

ModelLimits model_limits(const ir::Graph& graph) {
  const auto entry = std::ranges::find_if(graph.metadata, [](const auto& one) { return one.first == kModelLimitsKey; });
  std::istringstream text(entry == graph.metadata.end() ? "" : entry->second);
  ModelLimits limits{no_limits(graph)};
  text >> limits.has_fixed_batch >> limits.max_batch >> limits.has_shapes;
  for (auto& [axes, values] : limits.inputs) {
    for (ir::Range& range : axes) text >> range.min >> range.max;
    for (ir::Range& range : values) text >> range.min >> range.max;
  }
  return text ? limits : ModelLimits{no_limits(graph)};
}

}  // namespace cam::engine
