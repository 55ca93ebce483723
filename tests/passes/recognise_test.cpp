#include "passes/expect.h"

namespace cam::test {
namespace {

void expect_becomes(std::string_view body, std::string_view wanted) {
  expect_operators(str("input x: f32[n,3,8]\n{}\noutput y", body), wanted, {.ranges = {{"x", {-4, 4}}}});
}

TEST(RecogniseActivations, Gelu) {
  expect_becomes("a = div x, 1.4142135; e = erf a; p = add e, 1; m = mul x, p; y = mul m, 0.5", "gelu");
  expect_becomes("h = mul 0.5, x; a = mul x, 0.70710678; e = erf a; p = add 1, e; y = mul h, p", "gelu");
  expect_becomes("a = div x, 1.4142135; e = erf a; p = add e, 1; h = mul 0.5, p; y = mul x, h", "gelu");
  expect_becomes("a = div x, 1.4; e = erf a; p = add e, 1; y = mul x, p", "div erf add mul");
}

TEST(RecogniseActivations, GeluWithTanh) {
  expect_becomes(
      "c = pow x, 3; k = mul c, 0.044715; s = add x, k; a = mul s, 0.79788456; t = tanh a; p = add t, 1; h = mul x, "
      "0.5; y = mul h, p",
      "gelu_tanh");
  expect_becomes(
      "l = mul x, 0.7978845608; k = mul x, 0.044715; q = mul k, x; s = add 1, q; a = mul l, s; t = tanh a; p = add t, "
      "1; m = mul x, p; y = mul m, 0.5",
      "gelu_tanh");
}

TEST(RecogniseActivations, HardSwish) {
  expect_becomes("a = add x, 3; c = clamp a, 0, 6; m = mul x, c; y = div m, 6", "hard_swish");
  expect_becomes("a = mul x, 0.16666667; b = add a, 0.5; c = min b, 1; d = max c, 0; y = mul x, d", "hard_swish");
  expect_becomes("a = mul x, 0.2; b = add a, 0.5; c = clamp b, 0, 1; y = mul x, c", "mul add clamp mul");
}

constexpr std::string_view kDeviation =
    "s = reduce x axes=[2]; mean = div s, 8; d = sub x, mean; q = pow d, 2; t = reduce q axes=[2]; v = div t, 8; e = "
    "add v, 1e-5\n";

TEST(RecogniseNorms, LayerNorm) {
  expect_becomes(str("{}r = sqrt e; y = div d, r", kDeviation), "normalize");
  expect_becomes(str("{}r = pow e, -0.5; y = mul r, d", kDeviation), "normalize");
}

TEST(RecogniseNorms, AsTensorFlowSpellsIt) {
  expect_becomes(str("{}g = random f32[8]; b = random f32[8]; r = rsqrt e; k = mul r, g; u = mul x, k; w = mul mean, "
                     "k; o = sub b, w; y = add u, o",
                     kDeviation),
                 "normalize mul add");
}

TEST(RecogniseNorms, RmsNormBetweenCasts) {
  const ir::Graph graph = expect_operators(R"(input x: f16[n,8]
    w: f32 = cast x; q = pow w, 2; s = reduce q axes=[1]; m = div s, 8; e = add m, 1e-6; r = sqrt e; i = div 1, r; z = mul w, i; y: f16 = cast z
    output y)",
                                           "normalize", {.ranges = {{"x", {-1e4, 1e4}}}});
  EXPECT_FALSE(nodes_of<ir::Normalize>(graph)[0]->op.get<ir::Normalize>().centred);
}

TEST(RecogniseNorms, KeepsAnUnbiasedVariance) {
  expect_becomes("q = mul x, x; s = reduce q axes=[2]; v = div s, 7; r = sqrt v; y = div x, r",
                 "mul reduce div sqrt div");
}

TEST(RecogniseSoftmax, OnlyWhereItsMaximumIsSubtracted) {
  expect_becomes("m = reduce x reduction=max axes=[1]; d = sub x, m; e = exp d; s = reduce e axes=[1]; y = div e, s",
                 "softmax");
  expect_becomes("e = exp x; s = reduce e axes=[1]; y = div e, s", "exp reduce div");
}

const ir::Node& attention_in(const ir::Graph& graph) { return *nodes_of<ir::Attention>(graph).at(0); }

constexpr std::string_view kHeads =
    "input q: f32[b,2,t,4], k: f32[b,2,t,4], v: f32[b,2,t,4]\nkt = transpose k order=[0,1,3,2]\n";

TEST(RecogniseAttention, WithSplitScalesAGuardAndAnExpandedMask) {
  const ir::Graph graph = optimised(str(R"({}input keep: bool[b,1,1,t]
    wide = expand keep shape=[b,1,t,t]; bias = select wide, 0, -inf
    qs = mul q, 0.7; ks = mul kt, 0.7; s = matmul qs, ks; m = add s, bias; p = softmax m axis=3
    bad = is_nan p; safe = select bad, 0, p; y = matmul safe, v
    output y)",
                                        kHeads),
                                    {}, -1, {.symbols = {{"b", 16}, {"t", 2}}});
  EXPECT_EQ(operators(graph), "select attention");
  EXPECT_NEAR(attention_in(graph).op.get<ir::Attention>().scale, 0.49, 1e-6);
  EXPECT_EQ(to_string(attention_in(graph).inputs[3].shape()), "[b,1,1,t]");
}

TEST(RecogniseAttention, KeepsAFullyMaskedRowUniform) {
  expect_operators(str("{}input hide: bool[b,1,t,1]\ns = matmul q, kt; m = select hide, -1e4, s; p = softmax m axis=3; "
                       "y = matmul p, v; output y",
                       kHeads),
                   "not select attention");
}

TEST(RecogniseAttention, FindsCausalMasks) {
  const std::string tail =
      "\ns = matmul q, kt; m = select seen, s, -3e38; p = softmax m axis=3; y = matmul p, v; output y";
  const std::string places = "row = iota shape=[1,1,t,1] axis=2; column = iota shape=[1,1,1,t] axis=3; ";
  EXPECT_TRUE(
      attention_in(expect_operators(str("{}{}seen = less_equal column, row{}", kHeads, places, tail), "attention"))
          .op.get<ir::Attention>()
          .causal);
  expect_operators(str("{}r = iota shape=[1,1,16,1] axis=2; c = iota shape=[1,1,1,16] axis=3; all = less_equal c, r; "
                       "seen = slice all shape=[1,1,t,t]{}",
                       kHeads, tail),
                   "attention");
  EXPECT_FALSE(attention_in(optimised(str("{}{}seen = less_equal row, column{}", kHeads, places, tail)))
                   .op.get<ir::Attention>()
                   .causal);
}

constexpr std::string_view kPlaces = "row = iota shape=[1,1,t,1] axis=2; column = iota shape=[1,1,1,t] axis=3\n";

TEST(RecogniseAttention, FindsCausalityAndNarrowValuesAsTorchScriptHidesThem) {
  for (const int hidden : {0, 1}) {
    const ir::Graph graph = optimised(str(R"(input q: f16[b,2,t,4], k: f16[b,2,t,4], v: f16[b,2,t,4]
      {}past = less_equal column, row; ones = select past, f32(1), f32(0); hide = equal ones, f32({})
      bias = select hide, f32(-inf), f32(0); s = matmul q, k transpose_b=1; wide: f32 = cast s; m = add wide, bias
      p = softmax m axis=3; bad = is_nan p; safe = select bad, 0, p; w: f32 = cast v; y = matmul safe, w; output y)",
                                          kPlaces, hidden),
                                      {}, 2e-3);
    EXPECT_EQ(attention_in(graph).op.get<ir::Attention>().causal, hidden == 0);
    EXPECT_EQ(attention_in(graph).inputs[2].type(), DataType::kF16);
  }
}

TEST(RecogniseAttention, AModestFillIsNotCausality) {
  for (const char* fill : {"-1e4", "-1e9"}) {
    const ir::Graph graph = optimised(str(R"({}{}seen = less_equal column, row; s = matmul q, kt; big = mul s, 1e10
      m = select seen, big, {}; p = softmax m axis=3; y = matmul p, v; output y)",
                                          kHeads, kPlaces, fill));
    EXPECT_FALSE(attention_in(graph).op.get<ir::Attention>().causal);
  }
}

TEST(RecogniseAttention, TurnsAWindowIntoSpansAndABiasForKeys) {
  for (const char* fill : {"-inf", "-3e38"}) {
    const ir::Graph graph = optimised(str(R"({}{}input real: bool[b,1,1,t]
      d = sub row, column; far = abs d; near = less_equal far, i64(1); seen = and near, real
      bias = select seen, 0, {}; y = attention q, k, v, bias; output y)",
                                          kHeads, kPlaces, fill),
                                      {}, -1, {.symbols = {{"b", 16}, {"t", 12}}});
    EXPECT_EQ(attention_in(graph).op.get<ir::Attention>().typical_span, 3);
    EXPECT_EQ(to_string(attention_in(graph).inputs[3].shape()), "[b,1,1,t]");
  }
}

TEST(RecogniseAttention, KeepsTheBiasOfAMaskWithHoles) {
  const ir::Graph graph = optimised(str(R"({}{}d = sub row, column; far = abs d; seen = less i64(1), far
    bias = select seen, 0, -inf; y = attention q, k, v, bias; output y)",
                                        kHeads, kPlaces),
                                    {}, -1, {.symbols = {{"t", 12}}});
  EXPECT_EQ(to_string(attention_in(graph).inputs[3].shape()), "[1,1,t,t]");
}

TEST(RecogniseAttention, SplitsACausalMaskFromAPaddingMask) {
  const ir::Graph graph = expect_operators(str(R"({}input keep: bool[b,1,1,t]
    row = iota shape=[1,1,t,1] axis=2; column = iota shape=[1,1,1,t] axis=3; past = less_equal column, row
    seen = and past, keep; bias = select seen, 0, -inf; y = attention q, k, v, bias
    output y)",
                                               kHeads),
                                           "select attention");
  EXPECT_EQ(to_string(attention_in(graph).inputs[3].shape()), "[b,1,1,t]");
}

TEST(RecogniseAttention, InThreeDimensionsWithAMaskInFour) {
  const ir::Graph graph = expect_operators(str(R"({}input bias: f32[b,1,1,t]
    q3 = reshape q shape=[2*b,t,4]; k3 = reshape kt shape=[2*b,4,t]; v3 = reshape v shape=[2*b,t,4]
    s = matmul q3, k3; s4 = reshape s shape=[b,2,t,t]; m = add s4, bias; m3 = reshape m shape=[2*b,t,t]
    p = softmax m3 axis=2; o = matmul p, v3; y = reshape o shape=[b,2,t,4]
    output y)",
                                               kHeads),
                                           "attention");
  EXPECT_EQ(to_string(attention_in(graph).inputs[3].shape()), "[b,1,1,t]");
}

TEST(RecogniseAttention, SharesRepeatedKeyHeads) {
  expect_operators(R"(input q: f32[b,6,t,4], k: f32[b,2,t,4]
    k5 = reshape k shape=[b,2,1,t,4]; ke = expand k5 shape=[b,2,3,t,4]; kr = reshape ke shape=[b,6,t,4]
    s = matmul q, kr transpose_b=1; p = softmax s axis=3; y = matmul p, kr
    output y)",
                   "attention");
}

TEST(RecogniseAttention, InWindowsWithTwoBiases) {
  const ir::Graph graph = optimised(R"(input x: f32[n,3,2,5,4]
    position = random f32[1,2,5,5]; mask = random f32[1,3,1,5,5]
    w = reshape x shape=[3*n,2,5,4]; s = matmul w, w transpose_b=1; a = add s, position
    r = reshape a shape=[n,3,2,5,5]; m = add r, mask; back = reshape m shape=[3*n,2,5,5]
    p = softmax back axis=3; y = matmul p, w
    output y)");
  EXPECT_EQ(operators(graph), "reshape expand reshape attention");
}

TEST(RecogniseAttention, KeepsProbabilitiesThatAreAnOutput) {
  expect_operators(str("{}s = matmul q, kt; p = softmax s axis=3; y = matmul p, v; output y, p", kHeads),
                   "mat_mul softmax mat_mul");
}

}  // namespace
}  // namespace cam::test
