// What the passes' tests share.
#pragma once

#include <gtest/gtest.h>

#include <string_view>

#include "ir/interpreter.h"
#include "passes/pipeline.h"
#include "passes/rewrite.h"
#include "support/graphs.h"

namespace cam::test {

// Optimises the graph, and checks that it is valid and gives the same results in the interpreter.
inline ir::Graph optimised(std::string_view text, const passes::Options& options = {}, double tolerance = -1,
                           const InputOptions& inputs = {}) {
  const ir::Graph before = ir::parse(text);
  ir::Graph after = passes::optimise(ir::clone(before), options);
  ir::validate(after);
  const std::vector<Tensor> tensors = random_inputs(before, inputs);
  EXPECT_EQ(difference(ir::interpret(after, tensors), ir::interpret(before, tensors), tolerance), "")
      << ir::print(after);
  return after;
}

inline ir::Graph expect_operators(std::string_view text, std::string_view wanted, const InputOptions& inputs = {}) {
  ir::Graph graph = optimised(text, {}, -1, inputs);
  EXPECT_EQ(operators(graph), wanted) << ir::print(graph);
  return graph;
}

template <class T>
std::vector<const ir::Node*> nodes_of(const ir::Graph& graph) {
  std::vector<const ir::Node*> nodes;
  passes::for_each_node(graph.body, [&](const ir::Node& node) {
    if (node.op.is<T>()) nodes.push_back(&node);
  });
  return nodes;
}

}  // namespace cam::test
