#include <algorithm>

#include "onnx/element_types.h"
#include "onnx/import.h"
#include "onnx/model.h"
#include "onnx/shape_inputs.h"
#include "onnx/weights.h"

namespace cam::onnx {
namespace {

TensorDescription describe_tensor(const ValueInfo& info) {
  TensorDescription tensor{.name = std::string(info.name)};
  if (const ElementType* type = find_element_type(info.type)) tensor.type = type->held_as;
  if (!info.axes) return tensor;
  Sizes sizes;
  for (const DeclaredAxis& axis : *info.axes) {
    std::string name = axis.name.empty() ? str("{}_axis{}", info.name, sizes.size()) : std::string(axis.name);
    tensor.axis_names.push_back(axis.size < 0 ? std::move(name) : "");
    sizes.push_back(axis.size);
  }
  tensor.sizes = std::move(sizes);
  return tensor;
}

}  // namespace

Description describe(const Model& model) {
  const GraphProto& graph = model.graph;
  Description description{.metadata = model.metadata,
                          .opsets = {model.opsets.begin(), model.opsets.end()},
                          .producer = model.producer,
                          .graph_name = std::string(graph.name),
                          .ir_version = model.ir_version};
  std::ranges::sort(description.opsets);
  const ShapeUses uses = find_shape_uses(model, graph);
  for (const ValueInfo* input : true_inputs(graph)) {
    description.inputs.push_back(describe_tensor(*input));
    description.inputs.back().is_shape = is_shape_input(*input, uses);
  }
  for (const ValueInfo& output : graph.outputs) description.outputs.push_back(describe_tensor(output));
  for (const NodeProto& node : graph.nodes) {
    description.nodes.push_back({.name = node.name,
                                 .op_type = std::string(node.op_type),
                                 .domain = std::string(node.domain),
                                 .inputs = {node.inputs.begin(), node.inputs.end()},
                                 .outputs = {node.outputs.begin(), node.outputs.end()}});
  }
  for_each_tensor(model, [&](const TensorProto& tensor) { description.weight_bytes += stored_bytes(tensor); });
  for (const std::string_view location : external_locations(model)) {
    description.external_files.push_back(str("{}/{}", model.folder, location));
  }
  return description;
}

}  // namespace cam::onnx
