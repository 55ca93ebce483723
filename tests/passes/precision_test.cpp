#include "passes/precision.h"

#include "passes/expect.h"
#include "passes/quantise.h"
#include "passes/spectra.h"

namespace cam::test {
namespace {

using passes::Precision;

constexpr double kHalfTolerance = 1e-2;
const passes::Options kFp16{.precision = Precision::kFp16};

// The type of each product's factors, in order.
std::string factors(const ir::Graph& graph) {
  std::vector<std::string_view> types;
  passes::for_each_node(graph.body, [&](const ir::Node& node) {
    if (node.op.is<ir::MatMul>() || node.op.is<ir::Conv>() || node.op.is<ir::Attention>())
      types.push_back(short_name(node.inputs[0].type()));
  });
  return join(types, " ");
}

std::string why_wide(const ir::Graph& graph, std::string_view node) {
  for (const auto& [key, value] : graph.metadata) {
    if (key == str("{}{}", passes::kKeptWidePrefix, node)) return value;
  }
  return "";
}

constexpr std::string_view kTwoLayers = R"(input x: f32[n,16]
  u = random f32[16,16]; v = random f32[16,8]; bias = random f32[16]
  first = matmul x, u; biased = add first, bias; hidden = relu biased; second = matmul hidden, v
  output second)";

TEST(Precision, CastsOnlyAtTheInput) {
  const ir::Graph graph = optimised(kTwoLayers, kFp16, kHalfTolerance);
  EXPECT_EQ(operators(graph), "cast mat_mul add relu mat_mul");
  EXPECT_EQ(factors(graph), "f16 f16");
  EXPECT_EQ(factors(optimised(kTwoLayers, {.precision = Precision::kBf16}, 5e-2)), "bf16 bf16");
}

TEST(Precision, ChangesTheInterfaceOnRequest) {
  const ir::Graph graph = passes::optimise(
      ir::parse(kTwoLayers),
      {.precision = Precision::kFp16, .input_types = {{"x", DataType::kF16}}, .output_types = {{"*", DataType::kF16}}});
  ir::validate(graph);
  EXPECT_EQ(operators(graph), "mat_mul add relu mat_mul");
  EXPECT_EQ(graph.body.results[0].type(), DataType::kF16);
  EXPECT_THROW(passes::optimise(ir::parse(kTwoLayers), {.input_types = {{"z", DataType::kF16}}}), Error);
}

TEST(Precision, ObeysPinsAndReportsThoseThatMatchNothing) {
  std::vector<std::string> warnings;
  const ir::Graph graph =
      optimised(kTwoLayers,
                {.precision = Precision::kFp16,
                 .pins = {{"s*c*d"}, {"third"}},
                 .log = {.on_message = [&](Severity, const std::string& text) { warnings.push_back(text); }}},
                kHalfTolerance);
  EXPECT_EQ(factors(graph), "f16 f32");
  EXPECT_EQ(why_wide(graph, "second"), "it is pinned");
  ASSERT_EQ(warnings.size(), 1);
  EXPECT_NE(warnings[0].find("'third'"), std::string::npos);
}

TEST(Precision, MatchesWildcards) {
  EXPECT_TRUE(passes::matches_pattern("*", ""));
  EXPECT_TRUE(passes::matches_pattern("/layer.*/Add", "/layer.3/attention/Add"));
  EXPECT_FALSE(passes::matches_pattern("ab*ba", "aba"));
  EXPECT_FALSE(passes::matches_pattern("Add", "Add_1"));
}

TEST(Precision, KeepsASumOfSquaresWide) {
  optimised(R"(input x: f32[n,16]
    u = random f32[16,64]; p = matmul x, u; q = mul p, p; s = reduce q axes=[1]; r = sqrt s; z = div p, r; y = tanh z
    output y, z)",
            kFp16, kHalfTolerance, {.ranges = {{"x", {-400, 400}}}});
}

TEST(Precision, KeepsAMaskBeyondRangeFinite) {
  const ir::Graph graph = optimised(R"(input x: f32[n,16], hide: bool[n,1]
    u = random f32[16,8]; v = random f32[8,8]; s = matmul x, u; f: f32 = cast hide; mask = mul f, -1e12
    m = add s, mask; p = softmax m axis=1; y = matmul p, v
    output y)",
                                    kFp16, kHalfTolerance, {.symbols = {{"n", 16}}});
  EXPECT_EQ(factors(graph), "f16 f16");
}

TEST(Precision, IgnoresTheLooseBoundOfAClamp) {
  EXPECT_EQ(
      factors(optimised("input x: f32[n,16]; u = random f32[16,8]; c = clamp x, -0.5, 3e38; y = matmul c, u; output y",
                        kFp16, kHalfTolerance)),
      "f16");
}

TEST(Precision, KeepsPositionsExact) {
  const ir::Graph graph = optimised(R"(input p: i64[n,1]
    frequencies = random f32[1,8]; f: f32 = cast p; angles = matmul f, frequencies; both = concat angles, angles axis=1; y = sin both
    output y)",
                                    kFp16, 1e-4, {.ranges = {{"p", {3000, 9000}}}});
  EXPECT_EQ(factors(graph), "f32");
}

TEST(Precision, RespectsTheModelsOwnCasts) {
  const ir::Graph graph = optimised(R"(input x: f16[n,16]
    u = random f32[16,8] low=-9 high=9; w: f32 = cast x; p = matmul w, u; d = div p, 100; y: f16 = cast d
    output y)",
                                    kFp16, kHalfTolerance, {.ranges = {{"x", {-1e4, 1e4}}}});
  EXPECT_EQ(why_wide(graph, "p"), "the model casts to FP32 around it");
}

TEST(Precision, WidensWhatTheSamplesShowToBeLarge) {
  const passes::Options options{.precision = Precision::kFp16,
                                .measured = {{"x", 3e4}, {"first", 2e5}, {"biased", 2e5}, {"hidden", 2e5}}};
  EXPECT_EQ(factors(optimised(kTwoLayers, options, kHalfTolerance, {.ranges = {{"x", {-3e4, 3e4}}}})), "f32 f32");
}

TEST(Precision, MarksAWideSpectrumWhateverReasonItGives) {
  constexpr std::string_view kLogSpectrum = R"(input x: f32[n,16]
    u = random f32[16,16]; bank = random f32[16,8]
    bins = matmul x, u; power = mul bins, bins; bands = matmul power, bank; y = log bands
    output y)";
  const auto is_marked = [](std::string_view text, const passes::Options& options) {
    return passes::has_wide_spectrum(passes::optimise(ir::parse(text), options));
  };
  const passes::Options pinned{.precision = Precision::kFp16, .pins = {{"*", DataType::kF32}}};
  EXPECT_TRUE(is_marked(kLogSpectrum, kFp16));
  EXPECT_TRUE(is_marked(kLogSpectrum, pinned));
  EXPECT_FALSE(is_marked(kLogSpectrum, {}));
  EXPECT_FALSE(is_marked(kTwoLayers, pinned));
}

constexpr std::string_view kResidualBlock = R"(input x: f32[n,8,8,3]
  w0 = random f32[16,3,3,3] low=-0.3 high=0.3; w1 = random f32[16,3,3,16] low=-0.1 high=0.1; w2 = random f32[16,1,1,16] low=-0.3 high=0.3
  bias = random f32[16] low=-0.2 high=0.2
  stem = conv x, w0 before=[1,1]; r0 = relu stem; pooled = pool r0 size=[2,2] strides=[2,2]
  c1 = conv pooled, w1 before=[1,1]; b1 = add c1, bias; r1 = relu b1
  c2 = conv r1, w2; sum = add c2, pooled; r2 = relu sum
  y = conv r2, w2
  output y)";

TEST(Quantise, KeepsActivationsInEightBitsBetweenLayers) {
  const ir::Graph graph =
      optimised(kResidualBlock,
                {.precision = Precision::kInt8, .calibrated = {{"pooled", {2.5}}, {"r1", {2.5}}, {"r2", {3}}}}, 8e-2);
  EXPECT_EQ(factors(graph), "f16 u8 u8 u8");
  EXPECT_EQ(nodes_of<ir::Pool>(graph)[0]->outputs[0].element, DataType::kU8);
  EXPECT_EQ(
      operators(graph),
      "cast conv relu mul quantize pool conv cast mul add quantize conv cast cast mul mul add quantize conv cast mul");
  EXPECT_EQ(why_wide(graph, "stem"), "its 3 input channels are not a multiple of 16");
}

constexpr std::string_view kProjectedShortcut = R"(input x: f32[n,4,4,16], h: f32[n,2,2,32]
  u = random f32[16,1,1,16]; v = random f32[16,1,1,32] low=-0.2 high=0.2; bias = random f32[16]
  shortcut = conv x, u strides=[2,2]; biased = add shortcut, bias; main = conv h, v; sum = add main, biased; r = relu sum; y = conv r, u
  output y)";

TEST(Quantise, AddsAProjectedShortcutAsIntegers) {
  const ir::Graph graph = optimised(
      kProjectedShortcut, {.precision = Precision::kInt8, .calibrated = {{"x", {1}}, {"h", {1}}, {"r", {7}}}}, 5e-2);
  EXPECT_NE(operators(graph).find("conv add cast mul add quantize conv"), std::string::npos) << operators(graph);
}

TEST(Quantise, AddsAWideShortcutBeforeScalingIt) {
  const passes::Calibrated wide{.range = 1, .stays_wide = true};
  const ir::Graph graph = optimised(
      kProjectedShortcut, {.precision = Precision::kInt8, .calibrated = {{"x", wide}, {"h", wide}, {"r", {7}}}}, 5e-2);
  EXPECT_EQ(factors(graph), "f16 f16 u8");
  EXPECT_NE(operators(graph).find("conv add mul add quantize conv"), std::string::npos) << operators(graph);
}

TEST(Quantise, UsesFp8) {
  const passes::Options options{
      .precision = Precision::kFp8, .pins = {{"second", DataType::kF16}}, .calibrated = {{"x", {1}}, {"hidden", {6}}}};
  EXPECT_EQ(factors(optimised(kTwoLayers, options, 0.15)), "f8e4m3 f16");
}

TEST(Quantise, NeedsScalesOrPermissionToInventThem) {
  EXPECT_THROW(passes::optimise(ir::parse(kTwoLayers), {.precision = Precision::kInt8}), Error);
  EXPECT_THROW(
      passes::optimise(ir::parse(kTwoLayers), {.precision = Precision::kInt8, .calibrated = {{"another", {1}}}}),
      Error);
  const ir::Graph graph =
      passes::optimise(ir::parse(kTwoLayers), {.precision = Precision::kInt8, .placeholder_scales = true});
  EXPECT_EQ(factors(graph), "i8 u8");
  EXPECT_EQ(graph.metadata.at(0).first, passes::kUncalibratedKey);
}

std::string quantised_conv(std::string_view zero, std::string_view weight_zero) {
  return str(R"(input x: f32[n,16,h,5]
    w = random i8[8,16,3,3] low=-127 high=127; steps = random f32[8,1,1,1] low=0.001 high=0.002
    q = quantize x, 0.01, {0}; d = dequantize q, f32(0.01), {0}; real = dequantize w, steps, i8({1})
    a = transpose d order=[0,2,3,1]; b = transpose real order=[0,2,3,1]; y = conv a, b before=[1,1] strides=[2,1]
    output y)",
             zero, weight_zero);
}

TEST(OwnQuantisation, BecomesAnIntegerProduct) {
  EXPECT_EQ(factors(expect_operators(quantised_conv("i8(0)", "0"), "quantize transpose conv cast mul")), "i8");
}

TEST(OwnQuantisation, PadsWithTheZeroPointOfUnsignedActivations) {
  EXPECT_EQ(factors(expect_operators(quantised_conv("u8(100)", "0"), "quantize transpose pad conv sub cast mul")),
            "i8");
}

TEST(OwnQuantisation, NeedsNoPaddingWhereTheLowestCodeIsZero) {
  for (const std::string_view zero : {"u8(0)", "i8(-128)"})
    EXPECT_EQ(factors(expect_operators(quantised_conv(zero, "0"), "quantize transpose conv cast mul")), "u8");
}

TEST(OwnQuantisation, LeavesWeightsWithAZeroPointAsFloats) {
  const ir::Graph graph = optimised(quantised_conv("i8(0)", "3"));
  EXPECT_EQ(factors(graph), "f32");
  EXPECT_EQ(why_wide(graph, "y"), "its weights have a zero point");
}

}  // namespace
}  // namespace cam::test
