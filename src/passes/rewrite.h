// The driver of every rewrite. A rule looks at one node, and at whatever that node uses, and either offers a value to
// take its place or declines:
//
//   ir::Value drop_double_negation(Rewriter&, const ir::Node& node) {
//     if (!is_scalar(node.output(), ir::Scalar::kNeg) || !is_scalar(node.inputs[0], ir::Scalar::kNeg)) return {};
//     return operand(node.inputs[0], 0);
//   }
//
// The driver walks every block once, in order. It rewires, shows the rules the nodes that they add, merges equal nodes,
// removes dead ones, and hands on origins and tensor names.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ir/builder.h"
#include "ir/graph.h"

namespace cam::passes {

// Adds nodes just before the one being rewritten. They are thrown away if the rule declines.
class Rewriter : public ir::Builder {
 public:
  using Builder::Builder;
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;
  virtual ~Rewriter() = default;

  // How many operands and block results refer to the value's node. Nodes that the rule has just added do not count.
  virtual int uses(ir::Value value) const = 0;
  bool used_once(ir::Value value) const { return uses(value) == 1; }
};

// It sees only nodes with one result and no blocks. Its value has the node's elements: the driver sees to the float
// type, and to sizes that are equal only at run time.
using Rule = std::function<ir::Value(Rewriter&, const ir::Node&)>;

// The first rule to offer a value wins. Returns whether any did.
bool rewrite(ir::Graph& graph, const std::vector<Rule>& rules);

// ---- Matchers

// The operator that gives `value`, if it is a T.
template <class T>
const T* op_of(ir::Value value) {
  return value.node->op.get_if<T>();
}

inline ir::Value operand(ir::Value value, int k) { return value.node->inputs[k]; }

inline bool is_scalar(ir::Value value, ir::Scalar scalar) {
  const auto* pointwise = op_of<ir::Pointwise>(value);
  return pointwise != nullptr && pointwise->scalar == scalar;
}

// The one number that all elements hold, if the value is such a constant or a broadcast of one.
std::optional<double> splat(ir::Value value);

// Calls `visit` on every node in order, those of a nested block before the node that holds it.
void for_each_node(const ir::Block& block, const std::function<void(ir::Node&)>& visit);

}  // namespace cam::passes
