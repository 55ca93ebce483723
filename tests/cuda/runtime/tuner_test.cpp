#include "cuda/compiler/tuner.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "cuda/compiler/contest.h"
#include "cuda/runtime/emulated.h"
#include "cuda/runtime/hand_written.h"

namespace cam::cuda {
namespace {

constexpr std::string_view kTwoEqualLayers = R"(
  input x: f16[24,64]
  w = random f16[64,64]
  v = random f16[64,64]
  a = mat_mul x, w
  y = mat_mul a, v
  output y
)";

constexpr std::string_view kOneLayer = "input x: f16[24,64]\n w = random f16[64,64]\n y = mat_mul x, w\n output y";

class Tuner : public testing::Test {
 protected:
  std::string build(TimingCache& timings, bool on_gpu, int level = 3) {
    const Log log{.on_message = [](Severity severity, const std::string& text) {
      EXPECT_GT(severity, Severity::kWarning) << text;
    }};
    return compile(graph_, gpu_->target(), {.optimization_level = level, .log = log}, timings,
                   on_gpu ? gpu_.get() : nullptr);
  }

  static std::string tactic_of(const std::string& compiled) { return inspect(compiled).programs[0].kernels[0].tactic; }

  // The cache's only entry, but for `other`.
  static std::pair<std::string, std::vector<Timing>> entry_of(const TimingCache& timings, std::string_view other = "") {
    std::istringstream words(timings.serialise());
    for (std::string key; words >> key;) {
      const std::vector<Timing>* entry = timings.find(timings.gpus()[0], key);
      if (entry != nullptr && key != other) return {key, *entry};
    }
    return {};
  }

  ir::Graph graph_ = ir::parse(kTwoEqualLayers);
  const std::shared_ptr<Gpu> gpu_ = emulated_gpu();
};

TEST_F(Tuner, TimesARecurrentLayerThroughEveryStep) {
  const auto quickest_us = [&](int steps) {
    const ir::Graph graph = ir::parse(
        str("input x: f32[{},1,1,4], r: f32[1,4,4], e: f32[1,4], lengths: i32[1], h: f32[1,1,4]\n"
            "y, last = recurrent x, r, e, lengths, h cell=rnn reversed=[0] activations=\"tanh\"\n output y, last",
            steps));
    TimingCache timings;
    compile(graph, gpu_->target(), {.optimization_level = 1}, timings, gpu_.get());
    return std::ranges::min(entry_of(timings).second, {}, &Timing::microseconds).microseconds;
  };
  EXPECT_GT(quickest_us(300), 10 * quickest_us(1));
}

TEST_F(Tuner, TimesIdenticalRegionsOnceAndNeverAgainWithItsCache) {
  const Counter leaked("live_bytes");
  TimingCache timings;
  const std::string first = build(timings, true);
  ASSERT_EQ(timings.size(), 1);
  EXPECT_GE(entry_of(timings).second.size(), 2);
  EXPECT_EQ(leaked(), 0);

  const Counter kernels("kernels");
  TimingCache reloaded = TimingCache::parse(timings.serialise(), "", {});
  EXPECT_EQ(build(reloaded, true), first);
  EXPECT_EQ(build(reloaded, false), first);
  EXPECT_EQ(build(reloaded, true, 0), first);
  EXPECT_EQ(reloaded, timings);
  EXPECT_EQ(kernels(), 0);
}

TEST_F(Tuner, LevelZeroTimesNothing) {
  TimingCache timings;
  const Counter kernels("kernels");
  EXPECT_EQ(build(timings, true, 0), build(timings, false));
  EXPECT_EQ(kernels(), 0);
  EXPECT_EQ(timings.size(), 0);
}

TEST_F(Tuner, KeepsTheCostModelsChoiceUnlessItLosesByThreePercentOrIsWrong) {
  graph_ = ir::parse(kOneLayer);
  TimingCache timings;
  build(timings, true);
  auto [key, entry] = entry_of(timings);
  const auto choice_with = [&, &key = key, &entry = entry](double first_us, double second_us) {
    for (Timing& timing : entry) timing.microseconds = 1000;
    entry[0].microseconds = first_us;
    entry[1].microseconds = second_us;
    timings.put(timings.gpus()[0], key, entry);
    return tactic_of(build(timings, false)) + " #";
  };
  EXPECT_PRED2(contains, entry[0].tactic, choice_with(102, 100));
  EXPECT_PRED2(contains, entry[1].tactic, choice_with(104, 100));
  EXPECT_PRED2(contains, entry[1].tactic, choice_with(-1, 100));
}

TEST_F(Tuner, TimesCloseRivalsAgainBesideTheirNeighbours) {
  TimingCache timings;
  graph_ = ir::parse(kOneLayer);
  build(timings, true);
  auto [alone_key, alone] = entry_of(timings);
  for (Timing& timing : alone) timing.microseconds = 5;
  alone[0].microseconds = 2;
  alone[1].microseconds = 2.2;
  timings.put(timings.gpus()[0], alone_key, alone);

  graph_ = ir::parse(kTwoEqualLayers);
  build(timings, true);
  auto [key, entry] = entry_of(timings, alone_key);
  ASSERT_EQ(entry.size(), 2);
  const auto choice_with = [&, &key = key, &entry = entry](double first_us, double second_us) {
    entry[0].microseconds = first_us;
    entry[1].microseconds = second_us;
    timings.put(timings.gpus()[0], key, entry);
    return tactic_of(build(timings, false)) + " #";
  };
  // The rival must make up the 0.2 us that it lost alone, and a margin for noise.
  EXPECT_PRED2(contains, alone[0].tactic, choice_with(4.1, 4));
  EXPECT_PRED2(contains, alone[0].tactic, choice_with(4.21, 4));
  EXPECT_PRED2(contains, alone[1].tactic, choice_with(4.3, 4));
  EXPECT_PRED2(contains, alone[0].tactic, choice_with(4.3, -1));
}

// build() fails on a warning, such as that a candidate is dropped.
TEST_F(Tuner, ProductsWhoseTilesSummariseRowsDifferentlyAgree) {
  graph_ = ir::parse(
      "input x: f16[64,32]\n u = random f16[192,32]\n m = mat_mul x, u transpose_b=true\n z = normalize m axes=[1]\n"
      "w = random f16[16,192]\n y = mat_mul z, w transpose_b=true\n output y");
  TimingCache timings;
  EXPECT_EQ(inspect(build(timings, true)).programs[0].kernels.size(), 2);
}

TEST_F(Tuner, WithNoBudgetItCompilesOneKernelForEachKindOfRegion) {
  const ScopedVariable budget("CAMSHAFT_CUDA_BUDGET", "0");
  TimingCache timings;
  const Counter loads("module_loads");
  EXPECT_EQ(inspect(build(timings, true)).cubin_count, 1);
  EXPECT_EQ(loads(), 0);
  const ScopedVariable misspelt("CAMSHAFT_CUDA_BUDGET", "many");
  EXPECT_PRED2(contains, error_of([&] { build(timings, true); }), "CAMSHAFT_CUDA_BUDGET is 'many'");
}

TEST_F(Tuner, ATacticCanBeForced) {
  const ScopedVariable forced("CAMSHAFT_CUDA_TACTICS", "no such tactic,tiled_product");
  TimingCache timings;
  EXPECT_PRED2(contains, tactic_of(build(timings, false)), "tiled_product");
}

TEST(Bench, BlamesTheCandidateThatDisagreesWithTheRest) {
  const auto writing = [](std::string_view value) {
    return Candidate{.tactic = std::string(value),
                     .estimate_us = 100,
                     .launches = {hand_written(str("wait_for_dependencies(); p.x[t] = {};", value))}};
  };
  std::array candidates = {writing("t % 100"), writing("t"), writing("t * 1.001f")};
  const std::array<Candidate*, 3> pointers = {candidates.data(), &candidates[1], &candidates[2]};
  const lower::CompileOptions options;
  ModuleSet modules(target_for("sm_90"), options, "");
  modules.compile(pointers);

  const std::shared_ptr<Gpu> gpu = emulated_gpu();
  const std::vector<Measurement> measurements =
      Bench(*gpu, modules, true).measure({{{.count = 128}}, std::array{0}, {}, pointers});
  ASSERT_EQ(measurements.size(), 3);
  EXPECT_EQ(measurements[0].failure, "its output differs from that of t");
  EXPECT_EQ(measurements[1].failure, "");
  EXPECT_EQ(measurements[2].failure, "");
  EXPECT_GT(measurements[1].microseconds, 0);
}

TEST(Bench, ResultsAgreeDespiteRoundingAndSharedNans) {
  const auto halves = [](const std::vector<double>& values) { return Tensor::of_doubles(DataType::kF16, {3}, values); };
  EXPECT_TRUE(results_agree(halves({1, NAN, 3}), halves({1.01, NAN, 3})));
  EXPECT_FALSE(results_agree(halves({1, 2, 3}), halves({1, NAN, 3})));
  EXPECT_FALSE(results_agree(halves({1, 2, 3}), halves({1, 0, 3})));
}

TEST(Variants, TheSubsetThatLosesLeastIsKept) {
  EXPECT_EQ(best_subset({{1, 1.01, 9}, {1.5, 1, 9}, {9, 9, 1}}, 2), (std::vector<size_t>{1, 2}));
  EXPECT_EQ(best_subset({{1, 1.3}, {1.4, 1}}, 1), std::vector<size_t>{0});
}

// One contest for each list of (source, estimate), each shape four octaves beyond the one before.
Tournament tournament_of(const std::vector<std::vector<std::pair<std::string, double>>>& shapes) {
  Tournament tournament;
  for (const auto& ranking : shapes) {
    const double octaves = 4.0 * static_cast<double>(tournament.contests.size());
    Contest& contest = tournament.contests.emplace_back(Contest{{{}, {octaves, octaves}, true}});
    contest.most_entrants = ranking.size();
    for (const auto& [source, estimate_us] : ranking) {
      const auto known = std::ranges::find(tournament.options, source, &Option::name);
      Option& option = known != tournament.options.end() ? *known : tournament.options.emplace_back();
      option = {{.launches = {{.source = source}}}, source};
      contest.entries.push_back({&option, estimate_us});
    }
  }
  return tournament;
}

std::string entrants_of(const Tournament& tournament) {
  std::string text;
  for (const Contest& contest : tournament.contests) {
    for (const Entry& entry : contest.entries) text += entry.role == Role::kEntrant ? entry.option->name : "";
    text += ";";
  }
  return text;
}

TEST(Budget, GoesToTheRegionsWithMostToGain) {
  Tournament small = tournament_of({{{"a", 1}, {"b", 1}}, {{"c", 2}}});
  Tournament large = tournament_of({{{"d", 100}, {"e", 105}, {"f", 110}}, {{"g", 900}}});
  spend_budget(std::array{&small, &large}, 2);
  EXPECT_EQ(entrants_of(small), "a;");
  EXPECT_EQ(entrants_of(large), "de;g;");
}

TEST(Budget, AShapeSharesAVariantThatIsNearlyItsBest) {
  Tournament tournament = tournament_of({{{"a", 10}}, {{"b", 100}, {"a", 108}}, {{"c", 100}, {"a", 130}}});
  spend_budget(std::array{&tournament}, 1);
  EXPECT_EQ(entrants_of(tournament), "a;a;ca;");
}

TEST(Samples, SpanTheRangeAndMeetTheModelsRequirements) {
  const ir::Graph graph = ir::parse(
      "symbol n 1:8:64\n symbol m 1:8:64\n symbol t 16:128:512\n"
      "input a: f32[n,t], b: f32[m,t]\n y = add a, b\n output y");
  const lower::Schedule schedule = lower::make_schedule(graph, {});
  const Sampler sampler(graph, schedule.flow);
  const std::vector<Sample> samples =
      sampler.choose(schedule.segments[schedule.flow.steps.back().segment][0], std::array{0, 2}, 8);
  ASSERT_EQ(samples.size(), 8);
  EXPECT_EQ(samples[0].symbols, (ir::Bindings{8, 8, 128}));
  EXPECT_EQ(samples[1].symbols, (ir::Bindings{1, 1, 16}));
  EXPECT_EQ(samples[2].symbols, (ir::Bindings{64, 64, 512}));
  for (const Sample& sample : samples) {
    EXPECT_TRUE(sample.is_runnable);
    EXPECT_EQ(sample.symbols[0], sample.symbols[1]);
  }
}

TEST(Samples, FollowTheUpdatesOfAScatterIntoAFixedResult) {
  const ir::Graph graph = ir::parse(R"(symbol n 1:1000:4000000
                                       input x: f32[1000], u: f32[n], i: i64[n]
                                       z = neg x
                                       y = scatter z, u, i sources=[-1] combine=sum
                                       output y)");
  const lower::Schedule schedule = lower::make_schedule(graph, {});
  const std::vector<Sample> samples =
      Sampler(graph, schedule.flow)
          .choose(schedule.segments[schedule.flow.steps.back().segment].back(), std::array{0}, 3);
  EXPECT_EQ(std::ranges::count(samples, ir::Bindings{4000000}, &Sample::symbols), 1);
}

TEST(Samples, IncludeADecodersStepsThoughItsBatchHasNoMaximum) {
  const ir::Graph graph = ir::parse(R"(symbol batch 0:1:inf
                                       symbol tokens 0:128:4096
                                       input cache: f16[batch,4096,64], x: f16[batch,tokens,64], at: i64[batch,tokens,1]
                                       written = scatter cache, x, at sources=[0,-1,2]
                                       y = neg x
                                       output y, written)");
  const lower::Schedule schedule = lower::make_schedule(graph, {});
  const std::vector<Sample> samples =
      Sampler(graph, schedule.flow)
          .choose(schedule.segments[schedule.flow.steps.back().segment][0], std::array{0, 1}, 3);
  ASSERT_EQ(samples.size(), 5);
  EXPECT_EQ(samples[1].symbols, (ir::Bindings{1, 1}));
  EXPECT_EQ(samples[2].symbols, (ir::Bindings{8, 1}));
}

}  // namespace
}  // namespace cam::cuda
