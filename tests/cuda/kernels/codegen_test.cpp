// What generated source says, where running it could not show it: speed, sharing and the width of indices.
#include <gtest/gtest.h>

#include "cuda/backend.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/kernels/subject.h"

namespace cam::test {
namespace {

using ir::Dim;

Subject subject_of(const std::string& graph, std::string_view target = "sm_90") {
  return make_subject({.graph = graph}, cuda::target_for(target), INT32_MAX);
}

// Of the last region's first candidate whose tactic starts so.
std::string source_of(const std::string& graph, std::string_view tactic = "") {
  const Subject subject = subject_of(graph);
  for (const cuda::Candidate& candidate : subject.candidates.back()) {
    if (candidate.tactic.starts_with(tactic)) return candidate.launches.back().source;
  }
  return "no such tactic";
}

int occurrences(std::string_view text, std::string_view part) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

TEST(Index, IsNarrowUnlessAFiniteRangeSaysOtherwise) {
  cuda::KernelSource source;
  const Dim bounded = Dim::symbol({.id = 0, .name = "n", .max = 1 << 20});
  const Dim unbounded = Dim::symbol({.id = 1, .name = "m"});
  EXPECT_EQ(source.index(source.variable("i", bounded) * 2048), "(i * 2048)");
  EXPECT_EQ(source.index(source.variable("j", bounded) * 4096), "(1LL * j * 4096)");
  EXPECT_EQ(source.index(source.variable("k", unbounded) * 4096), "(k * 4096)");
}

TEST(Index, DividesCheaplyOnlyWhatCannotBeNegative) {
  cuda::KernelSource source;
  const Dim n = Dim::symbol({.id = 0, .name = "n", .min = 1, .max = 100});
  const Dim i = source.variable("i", 1000);
  EXPECT_EQ(source.index(ir::floor_div(i, 7)), "((int)((u32)i / 7u))");
  EXPECT_EQ(source.index(ir::floor_div(i, n)), "((int)divide(i, p.a0))");
  EXPECT_EQ(occurrences(source.index(ir::floor_div(i - n, 7)), "floor_divide<int>"), 1);
}

TEST(Index, HoistsEachExpressionOfSymbolsOnce) {
  cuda::KernelSource source;
  const Dim n = Dim::symbol({.id = 0, .name = "n", .max = 100});
  const Dim i = source.variable("i", 10);
  EXPECT_EQ(source.index(i * (3 * n + 1) + n * n), "(i * p.a0 + p.a1)");
  EXPECT_EQ(source.index(n * n), "p.a1");
  const cuda::Launch launch = source.finish("kernel");
  ASSERT_EQ(launch.arguments.size(), 2);
  EXPECT_EQ(launch.arguments[0].value, 3 * n + 1);
}

TEST(Source, DoesNotDependOnNamesOrBufferNumbers) {
  EXPECT_EQ(source_of("input x: f16[n,64], z: f16[1,64]; y = add x, z; output y"),
            source_of("input other: f32[k], b: f16[1,64], a: f16[rows,64]; c = add a, b; output c"));
}

// The launch of a decoder's product on a card of eight SMs, whose L2 holds `l2_bytes`.
cuda::Launch decoder_product(int columns, int64_t l2_bytes) {
  cuda::Target target = cuda::target_for("sm_90");
  target.sm_count = 8;
  target.l2_bytes = l2_bytes;
  const std::string graph = str(
      "input x: f16[1,16384], at: i64[1,1,1], cache: f16[1,8,32], v: f16[1,1,32];"
      "written = scatter cache, v, at sources=[0,-1,2]; w = random f16[{},16384]; y = mat_mul x, w transpose_b=true;"
      "output y, written",
      columns);
  for (const auto& candidates : make_subject({.graph = graph}, target, 1).candidates) {
    if (candidates[0].tactic.starts_with("streamed_product")) return candidates[0].launches[0];
  }
  return {};
}

TEST(StreamedProduct, LeavesNoRoomForMoreThanItsShareOfBlocksOnAnSm) {
  const auto fitting = [](const cuda::Launch& launch) {
    return cuda::target_for("sm_90").shared_bytes_per_sm / (launch.shared_bytes + cuda::kReservedSharedBytes);
  };
  for (const int share : {1, 2}) {
    const cuda::Launch launch = decoder_product(128 * share, 1 << 20);
    EXPECT_EQ(launch.grid[0], Dim(8 * share));
    EXPECT_EQ(fitting(launch), share);
    EXPECT_EQ(occurrences(launch.source, "kReadsOnce = true"), 1);
  }
  const cuda::Launch cached = decoder_product(128, 1 << 30);
  EXPECT_EQ(fitting(cached), 2);
  EXPECT_EQ(occurrences(cached.source, "kReadsOnce = false"), 1);
}

TEST(Scatter, DoesNotSearchAgainAndAgainWhereItsSizesHaveNoMaximum) {
  const auto up_to = [](std::string_view most) {
    return str(
        "symbol n 1:16:{0}; symbol e 1:16:{0}; input x: f32[n,8], u: f32[e,8], i: i64[e,1];"
        "y = scatter x, u, i sources=[-1,1] combine=sum; output y",
        most);
  };
  EXPECT_NE(source_of(up_to("64"), "filling scatter by tiles"), "no such tactic");
  EXPECT_EQ(source_of(up_to("inf"), "filling scatter by tiles"), "no such tactic");
  for (const std::string_view tactic : {"filling scatter by buckets", "filling scatter by lists"}) {
    const auto cells = [&](std::string_view most) {
      const std::string source = source_of(up_to(most), tactic);
      return std::stoi(source.substr(source.find("kCells = ") + 9));
    };
    EXPECT_LT(cells("64"), 1000);
    EXPECT_GT(cells("inf"), 10000);
  }
}

TEST(Source, UsesVectorsOnlyWhereTheyAreAligned) {
  const auto slice_from = [](int start) {
    return source_of(str("input x: f16[4096,128]; y = slice x starts=[0,{}] shape=[4096,64]; output y", start),
                     "pointwise x8");
  };
  EXPECT_EQ(occurrences(slice_from(8), "load_packed<8>"), 1);
  EXPECT_EQ(occurrences(slice_from(4), "load_packed<4>"), 2);
  EXPECT_EQ(occurrences(slice_from(4), "load_packed<8>"), 0);
}

TEST(Source, KeepsVectorsUnderAPadThatFallsBetweenThem) {
  const std::string source =
      source_of("input x: f16[4096,48]; y = pad x, 1 before=[0,8] after=[0,8]; output y", "pointwise x8");
  EXPECT_EQ(occurrences(source, "load_packed<8>"), 1);
}

TEST(Source, ApproximatesOnlyWhatRoundingHides) {
  EXPECT_EQ(occurrences(source_of("input x: f16[8]; y = silu x; output y", "pointwise x2"), "fast_silu"), 2);
  EXPECT_EQ(occurrences(source_of("input x: f16[8]; y = gelu x; output y"), "fast_"), 0);
  EXPECT_EQ(occurrences(source_of("input x: f32[8]; y = gelu x; output y"), "narrow_"), 0);
  EXPECT_EQ(occurrences(source_of("input x: f32[8]; y = silu x; output y"), "fast_"), 0);
  EXPECT_EQ(occurrences(source_of("input x: f16[8]; g = silu x; y = floor g; output y"), "fast_"), 0);
}

TEST(Source, RoundsAProductOnItsOwnOnlyBeforeAStep) {
  const std::string sum = "input x: f32[8]; p = mul x, x; s = add p, x; ";
  EXPECT_EQ(occurrences(source_of(sum + "output s"), "rounded_product"), 0);
  EXPECT_GT(occurrences(source_of(sum + "y = floor s; output y"), "rounded_product"), 0);
}

TEST(Source, LoadsConstantsBeforeTheWaitAndInputsAfterIt) {
  const std::string source = source_of("input x: f16[64,64]; b = random f16[1,64]; y = add x, b; output y");
  const size_t wait = source.find("wait_for_dependencies");
  EXPECT_EQ(occurrences(source.substr(0, wait), "load_packed"), 1);
  EXPECT_EQ(occurrences(source.substr(wait), "load_packed"), 1);
}

TEST(Chains, AreNotFormedOverAResultThatIsNeededElsewhere) {
  const std::string start =
      "input x: f16[1,14,14,32]; w = random f16[64,1,1,32]; e = conv x, w; v = random f16[64,3,3,1];"
      "y = conv e, v groups=64 before=[1,1];";
  const auto chains = [](const Subject& subject) {
    int count = 0;
    for (const auto& segment : subject.schedule.segments) {
      for (const lower::Region& region : segment) count += region.stages.empty() ? 0 : 1;
    }
    return count;
  };
  EXPECT_EQ(chains(subject_of(start + "output y")), 1);
  EXPECT_EQ(chains(subject_of(start + "output y", "sm_80")), 1);
  EXPECT_EQ(chains(subject_of(start + "output y, e")), 0);
  EXPECT_EQ(chains(subject_of(start + "z = add y, e; output z")), 0);
}

}  // namespace
}  // namespace cam::test
