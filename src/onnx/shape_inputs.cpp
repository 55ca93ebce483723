#include "onnx/shape_inputs.h"

#include <algorithm>

#include "ir/dim.h"
#include "onnx/element_types.h"
#include "onnx/import.h"
#include "onnx/table.h"

namespace cam::onnx {
namespace {

// The operators whose results the importer can follow as expressions of their operands.
constexpr std::string_view kShapeArithmetic[] = {
    "Abs",        "Add",     "Cast",    "Ceil",     "Clip",    "Concat", "Div",       "Equal",     "Expand", "Flatten",
    "Floor",      "Gather",  "Greater", "Identity", "Less",    "Max",    "Min",       "Mod",       "Mul",    "Neg",
    "ReduceProd", "Reshape", "Slice",   "Split",    "Squeeze", "Sub",    "Transpose", "Unsqueeze", "Where",
};

class Finder {
 public:
  explicit Finder(const Model& model) : model_(&model) {}

  void visit(const GraphProto& graph, ShapeUses& uses, int depth) {
    for (size_t place = graph.nodes.size(); place-- > 0;) {
      const NodeProto& node = graph.nodes[place];
      for (const Attribute& attribute : node.attributes) {
        if (!attribute.graph) continue;
        if (node.op_type == "If") pass_to_branch(node, *attribute.graph, uses);
        visit(*attribute.graph, uses, depth);
      }
      const auto function = model_->functions.find(function_key(node.domain, node.op_type, node.overload));
      if (function != model_->functions.end()) {
        visit_call(node, function->second, uses, depth);
      } else {
        visit_operator(node, uses);
      }
    }
  }

 private:
  static void mark(ShapeUses& uses, std::string_view name, int64_t lowest) {
    ShapeUse& use = uses[name];
    use.lowest = std::min(use.lowest, lowest);
  }

  static void pass_to_branch(const NodeProto& node, const GraphProto& branch, ShapeUses& uses) {
    for (size_t place = 0; place < std::min(node.outputs.size(), branch.outputs.size()); ++place) {
      const auto use = uses.find(node.outputs[place]);
      if (use != uses.end()) mark(uses, branch.outputs[place].name, use->second.lowest);
    }
  }

  static void visit_operator(const NodeProto& node, ShapeUses& uses) {
    if (const Operator* row = find_operator(node.domain, node.op_type, INT64_MAX)) {
      const bool is_signed = node.op_type == "Slice" || node.op_type == "Pad" || node.op_type == "Range";
      for (size_t place = 0; place < std::min<size_t>(node.inputs.size(), 16); ++place) {
        if ((row->sizes >> place & 1) == 0) continue;
        mark(uses, node.inputs[place], is_signed ? -ir::kUnbounded : -int64_t{node.op_type == "Reshape"});
      }
    }
    if (std::ranges::count(kShapeArithmetic, node.op_type) == 0) return;
    for (const std::string_view output : node.outputs) {
      const auto use = uses.find(output);
      if (use == uses.end()) continue;
      const int64_t lowest = use->second.lowest;
      const size_t count = std::min<size_t>(node.inputs.size(), node.op_type == "Gather" ? 1 : SIZE_MAX);
      for (size_t place = 0; place < count; ++place) mark(uses, node.inputs[place], lowest);
    }
  }

  void visit_call(const NodeProto& node, const Function& function, ShapeUses& uses, int depth) {
    const auto [entry, is_new] = functions_.try_emplace(&function);
    ShapeUses& inner = entry->second;
    if (is_new && depth < kMaxNesting) visit(function.body, inner, depth + 1);
    for (size_t place = 0; place < std::min(node.inputs.size(), function.body.inputs.size()); ++place) {
      const auto use = inner.find(function.body.inputs[place].name);
      if (use != inner.end()) mark(uses, node.inputs[place], use->second.lowest);
    }
  }

  const Model* model_;
  std::unordered_map<const Function*, ShapeUses> functions_;
};

}  // namespace

ShapeUses find_shape_uses(const Model& model, const GraphProto& graph) {
  ShapeUses uses;
  Finder(model).visit(graph, uses, 0);
  return uses;
}

bool is_shape_input(const ValueInfo& input, const ShapeUses& uses) {
  const ElementType* type = find_element_type(input.type);
  if (type == nullptr || (type->held_as != DataType::kI64 && type->held_as != DataType::kI32)) return false;
  if (!input.axes || input.axes->size() > 1 || !uses.contains(input.name)) return false;
  return input.axes->empty() || (input.axes->front().size > 0 && input.axes->front().size <= int64_t{2} * kMaxRank);
}

}  // namespace cam::onnx
