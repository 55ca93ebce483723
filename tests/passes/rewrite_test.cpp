#include <ctime>

#include "passes/expect.h"

namespace cam::test {
namespace {

TEST(Rewrite, RemovesDeadNodesAndMergesEqualOnes) {
  ir::Graph graph = ir::parse(R"(input x: f32[n], unused: f32[2]
    dead = exp x; deader = log dead
    a = tanh x; b = tanh x; y = add a, b
    output y)");
  EXPECT_FALSE(passes::rewrite(graph, {}));
  EXPECT_EQ(operators(graph), "tanh add");
  EXPECT_EQ(graph.body.parameters.size(), 2);
  EXPECT_EQ(describe(graph, graph.body.results[0].node->inputs[0].node->origin), "nodes 'a' (tanh), 'b' (tanh)");
}

TEST(Rewrite, SharesOuterValuesWithABranchButNotBetweenBranches) {
  expect_operators(R"(input x: f32[n], c: bool[]
    a = tanh x
    y = if c { b = tanh x; d = exp b; yield d } { e = exp a; yield e }
    f = exp a; z = add y, f
    output z)",
                   "tanh if { exp } { exp } exp add");
}

TEST(Rewrite, KeepsOneOfEqualRequirementsAndDropsADeadBranch) {
  expect_operators(R"(input x: f32[n], c: bool[]
    require left=n right=9 at_most=1 message="first"
    require left=n right=9 at_most=1 message="second"
    a = tanh x
    y = if c { d = exp a; yield d } { yield a }
    output x)",
                   "require");
}

TEST(Rewrite, HandsOnOriginsAndTensorNames) {
  const ir::Graph graph = expect_operators("input x: f32[4]; s = sigmoid x; y = mul x, s; output y", "silu");
  const ir::Node& silu = *graph.body.results[0].node;
  EXPECT_EQ(describe(graph, silu.origin), "nodes 's' (sigmoid), 'y' (mul)");
  EXPECT_EQ(silu.tensor_names, std::vector<std::string>{"y"});
}

TEST(Rewrite, StopsRulesThatUndoEachOther) {
  ir::Graph graph = ir::parse("input a: f32[2], b: f32[2]; y = add a, b; output y");
  passes::rewrite(graph, {[](passes::Rewriter& r, const ir::Node& node) {
                    return r.add(node.op, {node.inputs[1], node.inputs[0]});
                  }});
  ir::validate(graph);
  EXPECT_EQ(operators(graph), "add");
}

double seconds_for(int layers) {
  std::string text = "input x: f32[n,4,8]\nv = transpose x order=[0,2,1]\n";
  for (int k = 0; k < layers; ++k) text += str("s = sigmoid v; m = mul v, s; a = add m, {}; v = add a, v\n", k + 1);
  ir::Graph graph = ir::parse(text + "output v");
  const std::clock_t start = std::clock();
  graph = passes::optimise(std::move(graph), {.precision = passes::Precision::kFp16});
  EXPECT_EQ(nodes_of<ir::Transpose>(graph).size(), 1);
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

TEST(Rewrite, TakesTimeInLineWithTheGraph) { EXPECT_LT(seconds_for(2500), 40 * seconds_for(250)); }

}  // namespace
}  // namespace cam::test
