#include <cmath>

#include "passes/expect.h"
#include "passes/weights.h"

namespace cam::test {
namespace {

TEST(FoldConstants, EvaluatesConstantWork) {
  expect_operators(R"(input x: f32[3,4]
    a = random f32[4,3]; b = transpose a order=[1,0]; i = iota shape=[1,4] axis=1; f: f32 = cast i; c = mul b, f
    y = add x, c
    output y)",
                   "add");
}

TEST(FoldConstants, LeavesALargeOuterProduct) {
  const ir::Graph graph =
      passes::optimise(ir::parse("a = random f32[4096,1]; b = random f32[1,4096]; y = mul a, b; output y"));
  EXPECT_EQ(operators(graph), "mul");
}

TEST(FoldConstants, LeavesAnIndexOutsideItsTableToTheRun) {
  const ir::Graph graph = passes::optimise(ir::parse("t = random f32[4]; y = gather t, i64(4) sources=[-1]; output y"));
  EXPECT_EQ(operators(graph), "gather");
}

TEST(FoldConstants, QuickLoopsAgreeWithTheInterpreter) {
  for (const std::string_view text :
       {"a = random f16[70,45]; y = transpose a order=[1,0]",
        "a = random f32[9,40,3,3]; y = transpose a order=[0,2,3,1]",
        "a = random i8[33,65] low=-9; y = transpose a order=[1,0]",
        "a = random f32[9,40,3,3]; y = transpose a order=[3,1,0,2]",
        "a = random f32[700,300]; s = random f32[700,1]; y = mul a, s",
        "a = random f32[700,300]; s = random f32[1,300]; y = mul a, s", "a = random f32[70,300]; y: f16 = cast a"}) {
    EXPECT_EQ(operators(optimised(std::string(text) + "; output y", {}, 0)), "") << text;
  }
}

TEST(Weights, TheLargestMagnitudeIgnoresInfinities) {
  std::vector<double> values(37, 1);
  values[3] = -INFINITY;
  values[9] = NAN;
  values[35] = -48;
  for (const DataType type : {DataType::kF16, DataType::kBF16, DataType::kF32, DataType::kF64}) {
    EXPECT_EQ(passes::largest_magnitude(Tensor::of_doubles(type, {37}, values)), 48);
  }
}

TEST(SimplifyViews, MergesChains) {
  expect_operators(R"(input x: f32[n,6,4]
    a = reshape x shape=[n*6,4]; b = reshape a shape=[n,6,4]
    c = transpose b order=[2,0,1]; d = transpose c order=[1,2,0]
    e = slice d starts=[0,5,0] steps=[1,-1,1] shape=[n,6,4]; y = slice e starts=[0,1,1] steps=[1,2,1] shape=[n,2,3]
    output y)",
                   "slice");
}

TEST(SimplifyViews, TakesAPartOutOfAConcat) {
  expect_operators(
      "input a: f32[n,2], b: f32[n,3]; c = concat a, b axis=1; y = slice c starts=[0,2] shape=[n,3]; output y", "");
  expect_operators(
      "input a: f32[n,2], b: f32[n,3]; c = concat a, b axis=1; y = slice c starts=[0,1] shape=[n,3]; output y",
      "concat slice");
}

TEST(SimplifyViews, JoinsSlicesThatContinueEachOther) {
  const auto graph = [](int second) {
    return str(
        "input x: f32[n,6], z: f32[n,3]; a = slice x starts=[0,0] shape=[n,3]; b = slice x starts=[0,{}] shape=[n,3];"
        "y = concat a, b, z axis=1; output y",
        second);
  };
  expect_operators(graph(3), "concat");
  expect_operators(graph(2), "slice slice concat");
}

TEST(GatherAsView, TurnsCountingIndicesIntoASlice) {
  expect_operators(
      "input x: f32[n]; t = random f32[16,4]; i = iota shape=[n,1]; y = gather t, i sources=[-1,1] shape=[n,4]; output "
      "y",
      "slice");
  expect_operators("input x: f32[n,5]; y = gather x, i64(-1) sources=[0,-1] shape=[n]; output y", "slice reshape");
}

TEST(GatherAsView, KeepsIndicesThatMayLeaveTheTable) {
  expect_operators(
      "input x: f32[n]; t = random f32[15,4]; i = iota shape=[n,1]; y = gather t, i sources=[-1,1] shape=[n,4]; output "
      "y",
      "iota gather");
}

TEST(GatherAsView, SeesThroughAFlattenedMask) {
  expect_operators(R"(input m: bool[b,t]
    flat = reshape m shape=[b*t]; row = iota shape=[b,1,1,1]; column = iota shape=[1,1,1,t] axis=3
    width = dim_values values=[t]; start = mul row, width; i = add start, column
    y = gather flat, i sources=[-1] shape=[b,1,1,t]
    output y)",
                   "reshape");
}

TEST(ScatterAsConcat, JoinsAnAssignmentToASlice) {
  const std::string start =
      "input x: f32[n,5,4], u: f32[n,2,3]; j = iota shape=[1,1,3] axis=2; i = constant i64[1,2,1] ";
  const std::string end = "; y = scatter x, u, i, j sources=[0,-1,-1]; output y";
  EXPECT_TRUE(nodes_of<ir::Scatter>(optimised(start + "{2,3}" + end)).empty());
  expect_operators(start + "{1,3}" + end, "iota scatter");
  expect_operators(start + "{3,2}" + end, "iota scatter");
}

TEST(SimplifyAlgebra, ALeakyReluIsAMaximum) {
  expect_operators("input x: f32[9]; s = mul x, 0.1; below = less x, 0; y = select below, s, x; output y", "mul max");
  expect_operators("input x: f32[9]; s = mul x, 3; below = less x, 0; y = select below, s, x; output y",
                   "mul less select");
}

TEST(SimplifyAlgebra, DropsIdentities) {
  expect_operators(
      "input x: f32[4]; ones = constant f32[4] {1}; a = mul ones, x; b = sub a, 0; c = neg b; d = neg c; y = pow d, 1; "
      "output y",
      "");
}

TEST(SimplifyAlgebra, KeepsWhatDiffersAtInfinity) {
  expect_operators("input x: f32[4]; a = mul x, 0; b = sub x, x; output a, b", "mul sub");
}

TEST(SimplifyAlgebra, KeepsATableNarrowThatIsWidenedToMultiply) {
  const ir::Graph graph = expect_operators(
      "input x: f32[2,80,64]; a = random f32[1,80,64]; t: f16 = cos a; w: f32 = cast t; y = mul x, w; output y", "mul");
  EXPECT_EQ(graph.body.results[0].node->inputs[1].type(), DataType::kF16);
}

TEST(SimplifyAlgebra, KeepsACastThatRounds) {
  expect_operators("input x: f32[4]; h: f16 = cast x; y: f32 = cast h; output y", "cast cast");
  expect_operators("input x: f16[4]; w: f32 = cast x; y: f16 = cast w; output y", "");
  expect_operators("input x: i16[4]; w: f32 = cast x; y: i8 = cast w; output y", "cast cast",
                   {.ranges = {{"x", {-999, 999}}}});
}

TEST(SinkBroadcasts, ComputesOnTheSmallOperand) {
  expect_operators("input x: f32[n,1]; e = expand x shape=[n,64]; y = exp e; output y", "exp expand");
}

TEST(ChannelsLast, LeavesOnlyTheTransposesAtTheEdges) {
  expect_operators(R"(input x: f32[n,4,h,6]
    w = random f32[4,3,3,4]; v = random f32[4,1,1,8]; scale = random f32[1,4,1,1]
    x1 = transpose x order=[0,2,3,1]; c1 = conv x1, w before=[1,1]; a = transpose c1 order=[0,3,1,2]
    b = relu a; c = mul b, scale; d = add c, x
    m = reduce d axes=[2,3]; s = sigmoid m; e = mul d, s
    f = concat e, b axis=1; g = pad f, 0 before=[0,0,1,0] mode=edge
    x2 = transpose g order=[0,2,3,1]; c2 = conv x2, v; y = transpose c2 order=[0,3,1,2]
    output y)",
                   "transpose conv relu mul add reduce sigmoid mul concat pad conv transpose");
}

constexpr std::string_view kFirstConv =
    "input x: f32[n,3,5,4]; w = random f32[4,1,1,4]; c = conv x, w; a = transpose c order=[0,3,1,2]\n";
constexpr std::string_view kLastConv = "\nt = transpose b order=[0,2,3,1]; y = conv t, w; output y";

TEST(ChannelsLast, PassesAGroupNorm) {
  expect_operators(str("{}g = reshape a shape=[n,2,30]; z = normalize g axes=[2]; b = reshape z shape=[n,4,3,5]{}",
                       kFirstConv, kLastConv),
                   "conv reshape normalize reshape conv");
}

TEST(ChannelsLast, PassesResizes) {
  expect_operators(
      str("{}s = reshape a shape=[n,4,3,1,5,1]; e = expand s shape=[n,4,3,2,5,2]; b = reshape e shape=[n,4,6,10]{}",
          kFirstConv, kLastConv),
      "conv reshape expand reshape conv");
  expect_operators(str("{}i = constant i64[1,1,4,1] {{0,0,1,2}}; b = gather a, i sources=[0,1,-1,3] shape=[n,4,4,5]{}",
                       kFirstConv, kLastConv),
                   "conv gather conv");
}

TEST(AbsorbPad, AddsUnevenZeroPaddingToTheBorders) {
  const ir::Graph graph = expect_operators(R"(input x: f32[n,2,5,7], w: f32[4,3,3,2]
    p = pad x, 0 before=[0,0,1,0] after=[0,0,0,2]; t = transpose p order=[0,2,3,1]; y = conv t, w before=[1,1]
    output y)",
                                           "transpose conv");
  EXPECT_EQ(nodes_of<ir::Conv>(graph)[0]->op.get<ir::Conv>().window.before, (ir::Shape{2, 1}));
}

TEST(AbsorbPad, SeesThroughNewAxesButKeepsPaddedChannels) {
  expect_operators(
      "input x: f32[n,9], w: f32[4,3,1]; p = pad x, 0 before=[0,2]; r = reshape p shape=[n,11,1]; y = conv r, w; "
      "output y",
      "reshape conv");
  expect_operators("input x: f32[1,5,1], w: f32[4,3,2]; p = pad x, 0 before=[0,1,1]; y = conv p, w; output y",
                   "pad conv");
}

TEST(AbsorbPad, KeepsAFillThatCounts) {
  expect_operators("input x: f32[1,5,2], w: f32[4,3,2]; p = pad x, 1 before=[0,1,0]; y = conv p, w; output y",
                   "pad conv");
  expect_operators("input x: f32[1,5,2]; p = pad x, 0 before=[0,1,0]; y = pool p size=[2]; output y", "pad pool");
  expect_operators("input x: f32[1,5,2]; p = pad x, -inf before=[0,1,0]; y = pool p size=[2]; output y", "pool");
}

TEST(FoldIntoWeights, LeavesOneBias) {
  expect_operators(R"(input x: f32[n,5,2]
    w = random f32[4,3,2]; b = random f32[4]; mean = random f32[4]; deviation = random f32[4] low=0.5; gamma = random f32[4]
    c = conv x, w; d = add c, b; e = sub d, mean; f = div e, deviation; g = mul gamma, f; y = add g, b
    output y)",
                   "conv add");
}

TEST(FoldIntoWeights, KeepsAScaleThatWouldMakeTheWeightsVanish) {
  expect_operators("input x: f32[n,2]; w = random f32[2,4]; p = matmul x, w; y = mul p, 1e-6; output y", "mat_mul mul");
}

TEST(FoldIntoWeights, KeepsAProductThatIsUsedTwice) {
  expect_operators("input x: f32[n,2]; w = random f32[2,4]; p = matmul x, w; y = mul p, 3; output y, p", "mat_mul mul");
}

TEST(OrientWeights, SharesATiedTable) {
  const ir::Graph graph = expect_operators(R"(input i: i64[n,1]
    table = random f32[600,8]; e = gather table, i sources=[-1,1] shape=[n,8]; t = transpose table order=[1,0]; y = matmul e, t
    output y)",
                                           "gather mat_mul");
  EXPECT_EQ(nodes_of<ir::Constant>(graph).size(), 1);
}

TEST(RestoreRows, LeavesNoReshapeBeforeTheResidual) {
  expect_operators(R"(input a: f32[n,2,t,4], x: f32[n,t,8]
    w = random f32[8,8]; bias = random f32[8]
    heads = transpose a order=[0,2,1,3]; flat = reshape heads shape=[n*t,8]; p = matmul flat, w; b = add p, bias
    back = reshape b shape=[n,t,8]; y = add back, x
    output y)",
                   "transpose reshape mat_mul add add");
}

TEST(DisjointConvTranspose, IsAProductAndViews) {
  expect_operators("input x: f32[n,h,3,4]; w = random f32[5,2,3,4]; y = conv x, w strides=[2,3] transposed=1; output y",
                   "mat_mul reshape transpose reshape");
  expect_operators("input x: f32[n,h,3,4]; w = random f32[5,3,3,4]; y = conv x, w strides=[2,3] transposed=1; output y",
                   "conv");
}

TEST(PixelShuffle, MovesIntoTheWeightsUnlessAnotherReadsTheChannels) {
  const std::string shuffle = R"(input x: f32[n,h,3,4]
    w = random f32[30,3,3,4]; b = random f32[1,30,1,1]; v = random f32[2,1,1,5]
    c = conv x, w before=[1,1]; t = transpose c order=[0,3,1,2]; a = add t, b; r = relu a
    s = reshape r shape=[n,5,2,3,h,3]; u = transpose s order=[0,1,4,2,5,3]; p = reshape u shape=[n,5,2*h,9]
    q = transpose p order=[0,2,3,1]; y = conv q, v
    output y)";
  const ir::Graph graph = expect_operators(shuffle, "conv add relu reshape transpose reshape conv");
  EXPECT_EQ(nodes_of<ir::Transpose>(graph)[0]->op.get<ir::Transpose>().order, (ir::Axes{0, 1, 3, 2, 4, 5}));
  EXPECT_EQ(nodes_of<ir::Conv>(optimised(shuffle + ", r")).size(), 2);
}

TEST(MergeSiblings, JoinsProductsThatAreOnlyViewed) {
  const ir::Graph graph = expect_operators(R"(input x: f32[n,4]
    u = random f32[4,8]; v = random f32[4,16]; w = random f32[4,8]; bias = random f32[8]
    a = matmul x, u; b = add a, bias; q = reshape b shape=[n,2,4]
    c = matmul x, v; k = reshape c shape=[n,2,8]
    d = matmul x, w; e = relu d
    output q, k, e)",
                                           "mat_mul add slice reshape slice reshape mat_mul relu");
  EXPECT_EQ(nodes_of<ir::MatMul>(graph)[0]->outputs[0].shape[1], ir::Dim(24));
}

TEST(HoistSlices, RunsTheLastBlockOnOneToken) {
  const ir::Graph graph = optimised(R"(input x: f32[n,9,8], k: f32[n,1,9,8]
    u = random f32[8,8]; v = random f32[8,8]
    q = reshape x shape=[n,1,9,8]; a = attention q, k, k; r = reshape a shape=[n,9,8]
    p = matmul r, u; x1 = add p, x
    z = normalize x1 axes=[2]; m = matmul z, v; g = gelu m; x2 = add g, x1
    y = gather x2, i64(0) sources=[0,-1,1] shape=[n,8]
    output y)");
  for (const ir::Node* product : nodes_of<ir::MatMul>(graph))
    EXPECT_EQ(to_string(element_count(product->outputs[0].shape)), "8*n");
  EXPECT_EQ(nodes_of<ir::Attention>(graph)[0]->inputs[0].dim(2), ir::Dim(1));
}

TEST(HoistSlices, StopsAtAnAxisThatIsMixed) {
  expect_operators("input x: f32[9,8]; z = softmax x axis=0; y = slice z shape=[1,8]; output y", "softmax slice");
}

}  // namespace
}  // namespace cam::test
