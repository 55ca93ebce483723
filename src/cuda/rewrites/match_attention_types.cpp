// The flash kernels store their operands' type. Where the result has another, as when it is a model's FP32 output, a
// cast after one costs far less than attention without tensor cores. A mean of the values fits the values' type.
#include "cuda/rewrites/products.h"
#include "passes/rewrite.h"

namespace cam::cuda {
namespace {

ir::Value match_types(passes::Rewriter& b, const ir::Node& node) {
  if (!node.op.is<ir::Attention>()) return {};
  const DataType type = node.inputs[0].type();
  if (node.output().type() == type || (byte_size(type) != 2 && type != DataType::kF32)) return {};
  return b.cast(b.add(node.op, node.inputs, type), node.output().type());
}

}  // namespace

void match_attention_types(ir::Graph& graph) { passes::rewrite(graph, {match_types}); }

}  // namespace cam::cuda
