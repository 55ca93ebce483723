#include "engine/model_limits.h"

#include <algorithm>
#include <sstream>

#include "engine/model.h"

namespace cam::engine {
namespace {

using Descriptions = std::vector<onnx::TensorDescription>;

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

std::vector<InputLimits> declared_limits(const ir::Graph& graph, const Descriptions& described) {
  std::vector<InputLimits> inputs = no_limits(graph);
  for (size_t input = 0; input < std::min(inputs.size(), described.size()); ++input) {
    const Sizes sizes = described[input].sizes.value_or(Sizes{});
    for (size_t axis = 0; axis < std::min(sizes.size(), inputs[input].axes.size()); ++axis) {
      if (sizes[axis] >= 0) inputs[input].axes[axis] = {sizes[axis], sizes[axis]};
    }
  }
  return inputs;
}

// The importer narrows each size that it is given no range for to what the nodes allow.
std::vector<InputLimits> ranges_in(const ir::Graph& graph) {
  std::vector<InputLimits> inputs = no_limits(graph);
  for (size_t input = 0; input < inputs.size(); ++input) {
    std::ranges::transform(graph.body.parameters[input].shape(), inputs[input].axes.begin(), &ir::Dim::range);
    std::ranges::transform(graph.inputs[input].value_symbols, inputs[input].values.begin(), [&](ir::SymbolId id) {
      return ir::Range{graph.symbols[id].min, graph.symbols[id].max};
    });
  }
  return inputs;
}

// Empty for a model that imports only with the user's shapes or operators.
std::vector<InputLimits> ranges_without_shapes(const Model& model) {
  try {
    return ranges_in(onnx::import_model(*model.parsed, {}));
  } catch (const Error&) {
    return {};
  }
}

bool is_static(const onnx::TensorDescription& input) {
  return !input.is_shape && input.sizes && std::ranges::all_of(*input.sizes, [](int64_t size) { return size >= 0; });
}

bool has_fixed_batch(const onnx::TensorDescription& input) {
  return input.sizes && (input.sizes->empty() || input.sizes->front() >= 0);
}

// With a maximum batch alone, every other size is as free in the graph as it is in the model.
std::vector<InputLimits> ranges_beside_batch(const ir::Graph& graph, int64_t max_batch,
                                             const std::vector<InputLimits>& declared) {
  std::vector<InputLimits> inputs = ranges_in(graph);
  for (size_t input = 0; input < inputs.size(); ++input) {
    std::vector<ir::Range>& axes = inputs[input].axes;
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      if (max_batch > 0 && axes[axis].max == max_batch) axes[axis] = declared[input].axes[axis];
    }
  }
  return inputs;
}

// A list of numbers: the three facts, then both ends of each range in turn.
std::string text_of(const ModelLimits& limits) {
  std::string text = str("{} {} {}", limits.has_fixed_batch ? 1 : 0, limits.max_batch, limits.has_shapes ? 1 : 0);
  for (const auto& [axes, values] : limits.inputs) {
    for (const ir::Range range : axes) text += str(" {} {}", range.min, range.max);
    for (const ir::Range range : values) text += str(" {} {}", range.min, range.max);
  }
  return text;
}

}  // namespace

ir::Graph import_with_limits(const Model& model, const Options& options) {
  const Descriptions described = onnx::describe(*model.parsed).inputs;
  const bool has_shapes = !options.profiles.empty();
  // The user's shapes hide what lies beyond them. This import comes first, so that two graphs are never held at once.
  std::vector<InputLimits> inferred;
  if (has_shapes && !std::ranges::all_of(described, is_static)) inferred = ranges_without_shapes(model);
  ir::Graph graph = import_graph(model, options);

  ModelLimits limits{declared_limits(graph, described), std::ranges::all_of(described, has_fixed_batch),
                     options.max_batch, has_shapes};
  if (!has_shapes) inferred = ranges_beside_batch(graph, options.max_batch, limits.inputs);
  const auto is_alike = [](const InputLimits& a, const InputLimits& b) {
    return a.axes.size() == b.axes.size() && a.values.size() == b.values.size();
  };
  if (std::ranges::equal(inferred, limits.inputs, is_alike)) limits.inputs = std::move(inferred);
  std::erase_if(graph.metadata, [](const auto& entry) { return entry.first == kModelLimitsKey; });
  graph.metadata.emplace_back(kModelLimitsKey, text_of(limits));
  return graph;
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
