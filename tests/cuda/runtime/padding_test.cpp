// Encoders whose padding is skipped: which tokens are live, which kernels stop early, and the answers on the emulator,
// whose unwritten memory is NaN.
#include "cuda/rewrites/padding/padding.h"

#include <cmath>
#include <random>

#include "cuda/compiler/profile_parts.h"
#include "cuda/rewrites/padding/finite_values.h"
#include "cuda/rewrites/padding/hiding_bias.h"
#include "cuda/rewrites/padding/live_tokens.h"
#include "cuda/rewrites/rewrites.h"
#include "cuda/runtime/emulated.h"
#include "cuda/tactics/tactic.h"
#include "ir/interpreter.h"
#include "passes/pipeline.h"
#include "passes/rewrite.h"
#include "passes/watches.h"

namespace cam::cuda {
namespace {

constexpr std::string_view kMean = "scaled = mul h, weights\n y = reduce scaled reduction=sum axes=[1]";
constexpr std::string_view kFirstToken = "y = slice h shape=[n,1,64]";
constexpr std::string_view kLargest =
    "is_set: bool = cast weights\n kept = select is_set, h, -9\n y = reduce kept reduction=max axes=[1]";
constexpr std::string_view kMeanByProduct = "row = reshape weights shape=[n,1,t]\n y = mat_mul row, h";
constexpr std::string_view kLastToken = R"(
  places = iota shape=[1,t] axis=1
  marked = mul mask, places
  last = reduce marked reduction=arg_max axes=[1]
  y = gather h, last sources=[0,-1,1] shape=[n,64])";

constexpr std::string_view kRelative = R"(
  table = random f32[1,2,200,200]
  relative = slice table shape=[1,2,t,t]
  bias = add padding, relative)";
constexpr std::string_view kWindow = R"(
  query = iota shape=[1,1,t,1] axis=2
  key = iota shape=[1,1,1,t] axis=3
  offset = sub query, key
  distance = abs offset
  near = less_equal distance, 5
  both = and near, seen
  bias = select both, f32(0), f32(-3e38))";

struct Encoder {
  std::string_view pooling = kMean;
  std::string_view fill = "-inf";
  std::string_view bias = "bias = reshape padding shape=[n,1,1,t]";
  std::string_view attributes;
  bool is_position_first = false;  // As in torch.nn.MultiheadAttention.
  std::string_view batch = "1:4:5", length = "2:100:200";
  std::string_view outputs = "y";
  bool rotates = false;  // The halves of each head are mixed by position.
  std::string_view embedding = "embedded = add x, own_positions";

  std::string projection(std::string_view name, std::string_view x) const {
    return str(R"(
      {0}_w = random f32[64,64] low=-0.3 high=0.3
      {0}_rows = mat_mul {1}, {0}_w
      {0}_heads = reshape {0}_rows shape=[{2},2,32]
      {0}_plain = transpose {0}_heads order=[{3},3]
      {0}_low = slice {0}_plain shape=[n,2,t,16]
      {0}_high = slice {0}_plain starts=[0,0,0,16] shape=[n,2,t,16]
      {0}_swapped = concat {0}_high, {0}_low axis=3
      {0}_turned = mul {0}_swapped, own_sines
      {0} = add {0}_plain, {4})",
               name, x, is_position_first ? "t,n" : "n,t", is_position_first ? "1,2,0" : "0,2,1",
               rotates && name[0] != 'v' ? str("{}_turned", name) : "f32(-0.0)");
  }

  std::string layer(int k) const {
    const std::string x = str("x{}", k);
    return projection(str("q{}", k), x) + projection(str("k{}", k), x) + projection(str("v{}", k), x) +
           str(R"(
      heads{0} = attention q{0}, k{0}, v{0}, bias scale=0.18 {2}
      joined{0} = transpose heads{0} order=[{3},3]
      context{0} = reshape joined{0} shape=[{4},64]
      w{0} = random f32[64,64] low=-0.3 high=0.3
      projected{0} = mat_mul context{0}, w{0}
      sum{0} = add projected{0}, x{0}
      x{1} = normalize sum{0} axes=[2])",
               k, k + 1, attributes, is_position_first ? "2,0,1" : "0,2,1", is_position_first ? "t,n" : "n,t");
  }

  ir::Graph graph(passes::Precision precision = passes::Precision::kAsModel) const {
    const std::string_view order = is_position_first ? "1,0,2" : "0,1,2";
    ir::Graph simple = passes::simplify(
        ir::parse(str(R"(
      symbol n {0}
      symbol t {7}
      input x: f32[n,t,64], mask: i64[n,t]
      keys = reshape mask shape=[n,1,1,t]
      seen: bool = cast keys
      padding = select seen, f32(0), f32({1})
      {2}
      column = reshape mask shape=[n,t,1]
      weights: f32 = cast column
      positions = random f32[1,512,64]
      own_positions = slice positions shape=[1,t,64]
      sines = random f32[1,1,512,32]
      own_sines = slice sines shape=[1,1,t,32]
      {9}
      ordered = transpose embedded order=[{3}]
      x0 = normalize ordered axes=[2]
      {4}
      {5}
      h = transpose x2 order=[{3}]
      {6}
      output {8})",
                      batch, fill, bias, order, layer(0), layer(1), pooling, length, outputs, embedding)));
    ir::Graph lowered = passes::lower_precision(std::move(simple), {.precision = precision});
    passes::add_watches(lowered, {});
    return lowered;
  }
};

// Each sequence is full, empty, padded at one end, or has holes.
Tensor random_mask(int64_t batch, int64_t length, uint64_t seed) {
  std::mt19937_64 random(seed);
  Tensor mask(DataType::kI64, {batch, length});
  for (int64_t sequence = 0; sequence < batch; ++sequence) {
    const auto kind = (seed + sequence) % 5;
    const auto count = static_cast<int64_t>(1 + random() % length);
    for (int64_t k = 0; k < length; ++k) {
      const bool kinds[] = {k < count, false, k >= length - count, random() % 2 == 0, true};
      mask.set_integer(sequence * length + k, kinds[kind] ? 1 : 0);
    }
  }
  return mask;
}

std::vector<Tensor> inputs_for(int64_t batch, int64_t length, uint64_t seed) {
  return {test::random_tensor(DataType::kF32, {batch, length, 64}, seed), random_mask(batch, length, seed)};
}

PaddedWork work_of(const ir::Graph& graph) { return find_padded_work(graph.body, attended_tokens(graph.body).at(0)); }

// With the live tokens as its last output.
ir::Graph with_live_tokens(ir::Graph graph) {
  ir::Builder b(graph);
  graph.body.results.push_back(live_tokens(b, work_of(graph)));
  graph.output_names.emplace_back("live");
  return graph;
}

// `last` is the last element of the last token.
std::string live_among(const Encoder& encoder, std::string_view mask, double last = 0) {
  const Sizes sizes{1, std::ssize(mask)};
  Tensor given(DataType::kI64, sizes);
  for (int64_t k = 0; k < given.count(); ++k) given.set_integer(k, mask[k] - '0');
  Tensor x = inputs_for(1, sizes[1], 1)[0];
  x.set_double(x.count() - 1, last);
  const Tensor live = ir::interpret(with_live_tokens(encoder.graph()), {x, given}).back();
  std::string text;
  for (int64_t k = 0; k < live.count(); ++k) text += live.get_integer(k) != 0 ? '1' : '0';
  return text;
}

TEST(LiveTokens, AreThoseOfTheMask) {
  for (const Encoder& encoder :
       {Encoder{}, Encoder{.fill = "-3e38"}, Encoder{.fill = "-1e4"}, Encoder{kLargest}, Encoder{kMeanByProduct},
        Encoder{kLastToken}, Encoder{.bias = kRelative}, Encoder{.bias = kWindow}, Encoder{.attributes = "causal=1"}}) {
    for (const std::string_view mask : {"11100000", "00000111", "01001100", "11111111"})
      EXPECT_EQ(live_among(encoder, mask), mask) << encoder.pooling << encoder.fill << encoder.bias;
  }
  EXPECT_EQ(live_among({}, "0000"), "0000");
  EXPECT_EQ(live_among({kFirstToken}, "1010"), "1010");
}

TEST(LiveTokens, AreAWholeSequenceWhereAMaskMayNotHide) {
  EXPECT_EQ(live_among({.fill = "-30"}, "1100"), "1111");
  EXPECT_EQ(live_among({kFirstToken, "-3e38"}, "0000"), "1111");
  EXPECT_EQ(live_among({.pooling = kFirstToken, .bias = kWindow}, "000000001"), "111111111");
  EXPECT_EQ(live_among({.attributes = "empty_is_nan=1"}, "0000"), "1111");
}

TEST(LiveTokens, AreAWholeSequenceWherePaddingMayNotBeFinite) {
  for (const Encoder& encoder : {Encoder{}, Encoder{kFirstToken}, Encoder{.is_position_first = true}}) {
    for (const double last : {double{NAN}, double{-INFINITY}, 3e38})
      EXPECT_EQ(live_among(encoder, "1100", last), "1111");
    EXPECT_EQ(live_among(encoder, "1100", 6e4), "1100");
  }
  EXPECT_EQ(live_among({}, "0000", NAN), "1111");
  const Encoder rooted{.embedding = "big = add x, 9\n embedded = sqrt big"};
  EXPECT_EQ(live_among(rooted, "1100"), "1100");
  EXPECT_EQ(live_among(rooted, "1100", -10), "1111");
  EXPECT_EQ(live_among({.embedding = "on: bool = cast weights\n embedded = select on, x, f32(-inf)"}, "1100"), "1111");
  const Encoder by_query{.bias = R"(column_of_x = slice x starts=[0,0,63] shape=[n,t,1]
                                    size = sqrt column_of_x
                                    rows = reshape size shape=[n,1,t,1]
                                    bias = add padding, rows)",
                         .embedding = "embedded = expand own_positions shape=[n,t,64]"};
  EXPECT_EQ(live_among(by_query, "1100", -1), "1111");
}

// The entries that a run has to look at.
int64_t count_checked(const Encoder& encoder) {
  const ir::Graph graph = encoder.graph();
  return std::ranges::count_if(work_of(graph).entries,
                               [](const PaddedEntry& entry) { return !is_surely_finite(entry.value); });
}

TEST(LiveTokens, NeedNoLookAtATableThatIsFinite) {
  const auto with_table = [](std::string_view range) {
    return count_checked({.rotates = true,
                          .embedding = str(R"(
      words = random f32[2,64] {}
      ids = reshape mask shape=[n,t,1]
      found = gather words, ids sources=[-1,2] shape=[n,t,64]
      embedded = add found, own_positions)",
                                           range)});
  };
  EXPECT_EQ(with_table("low=-1 high=1"), 0);
  EXPECT_EQ(with_table("low=-1 high=1e30"), 1);
  EXPECT_EQ(count_checked({}), 1);
}

TEST(LiveTokens, AloneDecideTheResult) {
  uint64_t seed = 0;
  for (const std::string_view pooling : {kMean, kFirstToken, kLargest, kMeanByProduct, kLastToken}) {
    for (Encoder encoder :
         {Encoder{.fill = "-1e4"}, Encoder{.fill = "-20"}, Encoder{.fill = "-3e38", .bias = kRelative},
          Encoder{.bias = kWindow}, Encoder{.fill = "-3e38", .attributes = "causal=1"}}) {
      encoder.pooling = pooling;
      const ir::Graph graph = with_live_tokens(encoder.graph());
      std::vector<Tensor> inputs = inputs_for(5, 9, ++seed);
      const std::vector<Tensor> before = ir::interpret(graph, inputs);
      for (int64_t k = 0; k < inputs[0].count(); ++k) {
        if (before[1].get_integer(k / 64) == 0) inputs[0].set_double(k, static_cast<double>(k % 7));
      }
      EXPECT_EQ(test::difference(ir::interpret(graph, inputs), before, 1e-6), "") << "seed " << seed;
    }
  }
}

TEST(HidingBias, IsBelowWhatTheScoresCanMakeUp) {
  const ir::Graph graph = Encoder{.fill = "-1e4"}.graph();
  const ir::Node& attention = *work_of(graph).attentions.at(0);
  std::vector<double> longest(2);
  ir::interpret(graph, inputs_for(4, 30, 1), [&](ir::Value value, const Tensor& heads) {
    for (int k = 0; k < 2; ++k) {
      for (int64_t first = 0; value == attention.inputs[k] && first < heads.count(); first += 32) {
        double length = 0;
        for (int64_t i = first; i < first + 32; ++i) length = std::hypot(length, heads.get_double(i));
        longest[k] = std::max(longest[k], length);
      }
    }
  });
  ASSERT_GT(longest[0] * longest[1], 10);
  EXPECT_LT(hiding_bias(attention), -(2 * 0.18 * longest[0] * longest[1] + 128));
  EXPECT_GT(hiding_bias(attention), -1e4);
}

TEST(HidingBias, ReliesOnNoWeightsThatARefitMayReplace) {
  ir::Graph graph = Encoder{.fill = "-1e4"}.graph();
  passes::for_each_node(graph.body, [](ir::Node& node) {
    if (node.op.is<ir::Constant>() && node.output().rank() == 2) node.op = ir::Constant{*node.output().weights(), 0};
  });
  EXPECT_EQ(hiding_bias(*work_of(graph).attentions.at(0)), -1e30);
}

// Of the products over all tokens: those that stop at the last live one, and the others.
std::pair<int, int> count_products(const Encoder& encoder) {
  const Target target = target_for("sm_90");
  const ir::Graph graph = encoder.graph(passes::Precision::kFp16);
  lower::Schedule schedule = lower::make_schedule(rewrite(ir::clone(graph), target, true), lower::weights_of(graph));
  refine(schedule, target, test::bindings(graph));
  std::pair<int, int> counts;
  for (const lower::Region& region : schedule.segments.back()) {
    if (region.anchor && region.anchor->op.is<ir::MatMul>() && region.axes[0].typical() >= 100)
      ++(region.used_rows ? counts.first : counts.second);
  }
  return counts;
}

TEST(Padding, IsSkippedByEveryProduct) {
  for (const Encoder& encoder :
       {Encoder{}, Encoder{kLargest}, Encoder{kMeanByProduct}, Encoder{kLastToken}, Encoder{.bias = kRelative},
        Encoder{.is_position_first = true}, Encoder{.rotates = true}}) {
    EXPECT_EQ(count_products(encoder), std::pair(4, 0)) << encoder.pooling << encoder.bias;
  }
  EXPECT_EQ(count_products({kFirstToken}), std::pair(3, 0));
}

TEST(Padding, IsComputedWhereItMayBeUsed) {
  for (const std::string_view pooling :
       {"y = relu h", "y = reduce h reduction=sum axes=[1]", "y = softmax h axis=1", "y = slice h shape=[n,t-1,64]",
        "first = slice h shape=[n,t,1]\n y = mul h, first", "masked = mul h, weights\n y = add masked, h"}) {
    EXPECT_EQ(count_products({pooling}).first, 0) << pooling;
  }
  EXPECT_EQ(count_products({.outputs = "y, h"}).first, 0);
  EXPECT_EQ(count_products({.outputs = "y, x1"}), std::pair(2, 2));
}

TEST(Padding, IsComputedUpToANodeThatMayMakeANan) {
  const auto unit_length = [](std::string_view floor) {
    return count_products({str(R"(squares = mul h, h
      total = reduce squares reduction=sum axes=[2]
      root = sqrt total
      size = max root, f32({})
      unit = div h, size
      scaled = mul unit, weights
      y = reduce scaled reduction=sum axes=[1])",
                               floor)});
  };
  EXPECT_EQ(unit_length("1e-12"), std::pair(4, 0));
  EXPECT_EQ(unit_length("0"), std::pair(0, 4));
}

// The order of the tokens cannot wait for what is computed from the packed ones.
TEST(Padding, IsComputedWhereItsResultIsAnEntry) {
  const Encoder encoder{R"(first = slice x1 shape=[n,1,64]
    shifted = add h, first
    scaled = mul shifted, weights
    y = reduce scaled reduction=sum axes=[1])"};
  EXPECT_EQ(count_products(encoder), std::pair(2, 2));
}

TEST(Padding, IsLeftAloneBesideACacheInPlace) {
  const std::string pooling = str(R"({}
    input cache: f32[8,4], rows: f32[1,4], places: i64[1,1]
    new = scatter cache, rows, places sources=[-1,1])",
                                  kMean);
  EXPECT_TRUE(packable_work(Encoder{pooling}.graph()));
  EXPECT_FALSE(packable_work(Encoder{.pooling = pooling, .outputs = "y, new"}.graph()));
}

TEST(Padding, IsPooledInVectorsAlongTheRows) {
  const Target target = target_for("sm_90");
  const ir::Graph graph = Encoder{.batch = "1:512:512"}.graph(passes::Precision::kFp16);
  const lower::Schedule schedule =
      lower::make_schedule(rewrite(ir::clone(graph), target, true), lower::weights_of(graph));
  const ir::Bindings symbols{512, 100};
  EXPECT_PRED2(contains, propose({schedule.segments.back().back(), schedule.flow.buffers, target, symbols})[0].tactic,
               "across");
}

// Each part's way, and its typical shape.
std::string parts_of(const Encoder& encoder, std::optional<int64_t> least_tokens = {}, double flops_per_us = 1e6) {
  std::vector<std::string> texts;
  const Target target{.sm_count = 4, .fp16_flops_per_us = flops_per_us};
  for (const ProfilePart& part : split_profile(encoder.graph(), target, least_tokens)) {
    texts.push_back(str("{} {}x{}", part.packs_tokens ? "packed" : "plain", part.graph.symbols[0].typical,
                        part.graph.symbols[1].typical));
  }
  return join(texts, ", ");
}

TEST(ProfileParts, SkipPaddingOnlyAtShapesWithMuchWork) {
  EXPECT_EQ(parts_of({}), "plain 4x100");
  EXPECT_EQ(parts_of({.batch = "1:4:inf"}), "packed 64x100, plain 4x100");
  EXPECT_EQ(parts_of({.batch = "1:256:256"}), "packed 256x100, plain 32x100");
  EXPECT_EQ(parts_of({.batch = "1:4:40"}), "packed 40x200, plain 4x100");
  EXPECT_EQ(parts_of({.batch = "100:100:200", .length = "100:100:200"}), "packed 100x100");
  EXPECT_EQ(parts_of({.batch = "1:4:inf"}, {}, 1e9), "plain 4x100");
  EXPECT_EQ(parts_of({.batch = "1:4:inf", .outputs = "h"}), "plain 4x100");
  EXPECT_EQ(parts_of({.batch = "1:4:inf"}, 0), "plain 4x100");
  EXPECT_EQ(parts_of({}, 1), "packed 4x100");
}

class PackedEncoders : public testing::Test {
 protected:
  static void expect_right(const Encoder& encoder, std::string_view tactic, int architecture = 90) {
    const ScopedVariable tactics("CAMSHAFT_CUDA_TACTICS", std::string(tactic).c_str());
    const Model model(encoder.graph(passes::Precision::kFp16), emulated_gpu(architecture));
    ASSERT_TRUE(contains(model.tactics(), "token_order") && contains(model.tactics(), tactic)) << model.tactics();
    uint64_t seed = 0;
    for (const auto& [batch, length] : {std::pair<int64_t, int64_t>{5, 70}, {2, 131}, {1, 3}, {1, 7}}) {
      // The last has no token at all.
      Call call(model, {{"n", batch}, {"t", length}}, inputs_for(batch, length, seed += 4));
      EXPECT_EQ(call.run_and_compare(*model.executor, 0.02), "") << batch << "x" << length << "\n" << model.tactics();
      EXPECT_EQ(error_of([&] { model.executor->report_faults(); }), "no error");
    }
  }

 private:
  ScopedVariable packs_{"CAMSHAFT_CUDA_PACK", "1"};
  ScopedVariable budget_{"CAMSHAFT_CUDA_BUDGET", "0"};
};

TEST_F(PackedEncoders, GiveAMaskedMeanWithEachKindOfAttention) {
  expect_right({}, "wgmma_attention");
  expect_right({}, "plain_attention");
  expect_right({.fill = "-3e38", .length = "2:512:512"}, "pipelined_attention");
  expect_right({.length = "2:16:200"}, "split_attention");
}

TEST_F(PackedEncoders, GiveAClassTokenOnAnOlderGpu) { expect_right({kFirstToken, "-3e38"}, "mma_attention", 80); }

TEST_F(PackedEncoders, GiveAMaskedMeanOnBlackwell) {
  const ScopedVariable stand_in("CAMSHAFT_CUDA_AS", "sm_120");
  expect_right({}, "persistent_gemm");
}

TEST_F(PackedEncoders, GiveAMaskedMeanWithoutTensorCores) { expect_right({}, "tiled_product"); }

TEST_F(PackedEncoders, KeepTheirBiasesAndWindows) {
  expect_right({.fill = "-3e38", .bias = kRelative, .is_position_first = true}, "wgmma_attention");
  expect_right({.bias = kWindow, .rotates = true}, "wgmma_attention");
}

TEST_F(PackedEncoders, GiveADecodersLastToken) {
  expect_right({.pooling = kLastToken, .attributes = "causal=1"}, "wgmma_attention");
}

// A mask of ten tokens in each of two sequences, and a NaN in one token.
std::vector<Tensor> inputs_with_nan(int64_t length, int64_t token) {
  std::vector<Tensor> inputs{inputs_for(2, length, 1)[0], Tensor(DataType::kI64, {2, length})};
  for (int64_t k = 0; k < 2 * length; ++k) inputs[1].set_integer(k, k % length < 10 ? 1 : 0);
  inputs[0].set_double(token * 64, NAN);
  return inputs;
}

// For each of those sequences, whether its result is finite.
std::string finite_sequences(const Model& model, int64_t length, int64_t token) {
  Call call(model, {{"n", 2}, {"t", length}}, inputs_with_nan(length, token));
  model.executor->run(call.arguments());
  const Tensor y = call.outputs()[0];
  return str("{}{}", int{std::isfinite(y.get_double(0))}, int{std::isfinite(y.get_double(64))});
}

TEST_F(PackedEncoders, KeepANanToItsOwnSequence) {
  const Model model(Encoder{}.graph(passes::Precision::kFp16));
  EXPECT_EQ(finite_sequences(model, 70, 9), "01");
  EXPECT_EQ(finite_sequences(model, 70, 70), "10");
}

TEST_F(PackedEncoders, SpreadANanInPaddingAsTheGraphDoes) {
  for (const Encoder& encoder : {Encoder{}, Encoder{kFirstToken}}) {
    const ir::Graph graph = encoder.graph(passes::Precision::kFp16);
    const Tensor y = ir::interpret(graph, inputs_with_nan(70, 69))[0];
    ASSERT_TRUE(std::isnan(y.get_double(0)) && std::isfinite(y.get_double(64)));
    const Model model(ir::clone(graph));
    ASSERT_PRED2(contains, model.tactics(), "token_order");
    EXPECT_EQ(finite_sequences(model, 70, 69), "01");
    EXPECT_EQ(finite_sequences(model, 70, 80), "10");
  }
}

TEST_F(PackedEncoders, LeaveSmallBatchesToAPlainProgram) {
  const Model packed(Encoder{}.graph(passes::Precision::kFp16));
  const ScopedVariable least("CAMSHAFT_CUDA_PACK", "140");
  const Model model(Encoder{}.graph(passes::Precision::kFp16));
  ASSERT_EQ(model.programs.size(), 1);
  const lower::Program& program = *model.programs[0];
  EXPECT_LT(program.weight_bytes(), packed.programs[0]->weight_bytes() * 11 / 10);
  EXPECT_EQ(inspect(model.compiled).programs.at(0).kernels.size(), program.kernels().size());
  for (const int64_t length : {70, 69, 70}) {
    Call call(model, {{"n", 2}, {"t", length}}, inputs_for(2, length, 2));
    EXPECT_EQ(call.run_and_compare(*model.executor, 0.02), "");
    bool orders = false;
    for (const lower::KernelTime& time : model.executor->profile(call.arguments(), 1)) {
      EXPECT_PRED2(contains, program.kernels().at(time.kernel).tactic, time.tactic);
      orders = orders || time.tactic == "token_order";
    }
    EXPECT_EQ(orders, length == 70);
    EXPECT_GE(program.working_bytes(ir::Bindings{2, 70}), program.working_bytes(call.arguments().symbols));
  }
  finite_sequences(model, 70, 0);
  finite_sequences(model, 69, 0);
  EXPECT_NE(error_of([&] { model.executor->report_faults(); }), "no error");
  EXPECT_EQ(error_of([&] { model.executor->report_faults(); }), "no error");
}

TEST_F(PackedEncoders, ReportOverflowOnlyInLiveTokens) {
  const Encoder encoder{
      .pooling = "bent = tanh h\n scaled = mul bent, weights\n y = reduce scaled reduction=sum axes=[1]",
      .embedding = "w = random f32[64,64] low=-9 high=9\n embedded = mat_mul x, w"};
  const Model model(encoder.graph(passes::Precision::kFp16));
  for (const int64_t token : {69, 0}) {
    std::vector<Tensor> inputs{inputs_for(2, 70, 1)[0], Tensor(DataType::kI64, {2, 70})};
    for (int64_t k = 0; k < 10; ++k) inputs[1].set_integer(k, 1);
    inputs[0].set_double(token * 64, 6e4);
    Call call(model, {{"n", 2}, {"t", 70}}, inputs);
    model.executor->run(call.arguments());
    EXPECT_EQ(std::isfinite(call.outputs()[0].get_double(0)), token != 0);
    EXPECT_EQ(error_of([&] { model.executor->report_faults(); }) == "no error", token != 0);
  }
}

}  // namespace
}  // namespace cam::cuda
