// Shape arithmetic leaves its operators behind once their results are known.
#include <unordered_set>

#include "onnx/importer.h"

namespace cam::onnx {
namespace {

using Live = std::unordered_set<const ir::Node*>;

// Later nodes may use the symbols that these define, or rely on what they check.
bool must_stay(const ir::Node& node) {
  return node.op.is<ir::Parameter>() || node.op.is<ir::Require>() || node.op.is<ir::ReadDims>() || !node.blocks.empty();
}

void prune_block(ir::Block& block, Live& live) {
  for (const ir::Value result : block.results) live.insert(result.node);
  for (size_t place = block.nodes.size(); place-- > 0;) {
    std::unique_ptr<ir::Node>& node = block.nodes[place];
    if (live.erase(node.get()) == 0 && !must_stay(*node)) {
      node.reset();
      continue;
    }
    for (const ir::Value input : node->inputs) live.insert(input.node);
    for (ir::Block& inner : node->blocks) prune_block(inner, live);
  }
  std::erase(block.nodes, nullptr);
}

}  // namespace

void prune(ir::Graph& graph) {
  Live live;
  prune_block(graph.body, live);
}

}  // namespace cam::onnx
