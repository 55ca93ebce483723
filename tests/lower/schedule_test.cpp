#include <gtest/gtest.h>

#include <algorithm>

#include "ir/interpreter.h"
#include "lower/kernel_info.h"
#include "lower/plain_machine.h"
#include "support/graphs.h"

namespace cam::lower {
namespace {

Schedule schedule_of(const ir::Graph& graph) { return make_schedule(graph, weights_of(graph)); }

// Each region by its anchor, or as "reduce" or "loop". Those of the setup segment are in brackets.
std::string kinds_of(const Schedule& schedule) {
  std::vector<std::string> kinds;
  for (int32_t segment = 0; segment < std::ssize(schedule.segments); ++segment) {
    for (const Region& region : schedule.segments[segment]) {
      const std::string kind(region.anchor           ? to_string(region.anchor->op.kind())
                             : region.inner_axes > 0 ? "reduce"
                                                     : "loop");
      kinds.push_back(segment == schedule.flow.setup ? "(" + kind + ")" : kind);
    }
  }
  return join(kinds, " ");
}

Schedule expect_regions(std::string_view text, std::string_view kinds, const test::InputOptions& options = {}) {
  const ir::Graph graph = ir::parse(text);
  Schedule schedule = schedule_of(graph);
  SCOPED_TRACE(to_string(schedule));
  EXPECT_EQ(kinds_of(schedule), kinds);
  const std::vector<Tensor> inputs = test::random_inputs(graph, options);
  EXPECT_EQ(test::difference(test::run_plainly(graph, schedule, inputs), ir::interpret(graph, inputs)), "");
  return schedule;
}

const Region& last_region(const Schedule& schedule) { return schedule.segments.back().back(); }

TEST(Epilogue, AResidualJoinsTheLaterConvolution) {
  const Schedule schedule = expect_regions(R"(
      input x: f32[n,5,5,8]
      w = random f32[8,3,3,8]
      v = random f32[8,1,1,8]
      bias = random f32[8]
      a = conv x, w before=[1,1]
      biased = add a, bias
      b = conv x, v
      sum = add b, biased
      y = relu sum
      output y)",
                                           "conv conv");
  EXPECT_EQ(name_of(last_region(schedule)), "conv_1x1_add_relu");
  EXPECT_EQ(describe_kernels(schedule)[1].after, std::vector<int32_t>{0});
}

TEST(Epilogue, ASkipConnectionReadsTheStoredCodes) {
  const Schedule schedule = expect_regions(R"(
      input x: i8[n,5,5,16]
      w = random i8[16,1,1,16] low=-3 high=3
      a = conv x, w
      wide: f32 = cast a
      codes = quantize wide, f32(16), i8(0)
      skip = dequantize codes, f32(16), i8(0)
      b = conv codes, w
      main: f32 = cast b
      y = add main, skip
      output y)",
                                           "conv conv");
  EXPECT_EQ(schedule.segments.back().front().stores.size(), 1);
}

TEST(Epilogue, WaitsForASmallOperandThatComesLater) {
  expect_regions(R"(
      input x: f32[2,6,8], t: f32[2,1,8]
      w = random f32[8,8]
      a = mat_mul x, w
      shift = mat_mul t, w
      y = add a, shift
      output y)",
                 "mat_mul mat_mul");
}

TEST(Epilogue, LeavesOutWhatWouldMakeACycle) {
  expect_regions(R"(
      input x: f32[6,8]
      w = random f32[8,8]
      a = mat_mul x, w
      pooled = reduce a axes=[0]
      gate = mat_mul pooled, w
      y = mul a, gate
      output y)",
                 "mat_mul reduce mat_mul loop");
}

TEST(Views, AnEncoderLayerIsFourProductsAttentionAndTwoNorms) {
  expect_regions(R"(
      input x: f32[n,t,8]
      qkv_weights = random f32[24,8]
      w = random f32[8,8]
      gamma = random f32[8]
      qkv = mat_mul x, qkv_weights transpose_b=1
      split = reshape qkv shape=[n,t,6,4]
      heads = transpose split order=[0,2,1,3]
      q = slice heads shape=[n,2,t,4]
      k = slice heads starts=[0,2,0,0] shape=[n,2,t,4]
      v = slice heads starts=[0,4,0,0] shape=[n,2,t,4]
      mixed = attention q, k, v
      back = transpose mixed order=[0,2,1,3]
      flat = reshape back shape=[n,t,8]
      projected = mat_mul flat, w
      sum = add projected, x
      normal = normalize sum axes=[2]
      scaled = mul normal, gamma
      up = mat_mul scaled, w
      active = gelu up
      down = mat_mul active, w
      total = add down, scaled
      y = normalize total axes=[2]
      output y)",
                 "mat_mul attention mat_mul reduce mat_mul mat_mul reduce");
}

TEST(Views, ShiftedWindowsAreWrittenByTheirProducers) {
  expect_regions(R"(
      input x: f32[n,8,4]
      w = random f32[4,4]
      normal = normalize x axes=[2]
      tail = slice normal starts=[0,3,0] shape=[n,5,4]
      head = slice normal shape=[n,3,4]
      rolled = concat tail, head axis=1
      grid = reshape rolled shape=[n,2,4,4]
      windows = transpose grid order=[0,2,1,3]
      mixed = mat_mul windows, w
      back = transpose mixed order=[0,2,1,3]
      flat = reshape back shape=[n,8,4]
      y = add flat, x
      output y)",
                 "reduce mat_mul");
}

TEST(Views, AConvolutionCopiesAnInputThatIsChannelsFirst) {
  expect_regions(R"(
      input x: f32[n,4,5,5]
      w = random f32[4,1,1,4]
      last = transpose x order=[0,2,3,1]
      y = conv last, w
      output y)",
                 "loop conv");
}

TEST(Concat, ProducersWriteTheirOwnPartsAndOthersReadThemThere) {
  const Schedule schedule = expect_regions(R"(
      input x: f32[n,3,3,4]
      w = random f32[4,1,1,4]
      v = random f32[4,1,1,8]
      a = conv x, w
      b = conv a, w
      ab = concat a, b axis=3
      c = conv ab, v
      y = concat a, b, c axis=3
      output y)",
                                           "conv conv conv");
  for (const Region& region : schedule.segments.back()) EXPECT_EQ(region.stores.size(), 1);
}

TEST(Concat, PointwiseWorkAfterItMovesIntoTheEpilogues) {
  expect_regions(R"(
      input x: f32[n,3,3,4]
      w = random f32[4,1,1,4]
      v = random f32[8,1,1,4]
      bias = random f32[12]
      a = conv x, w
      b = conv x, v
      ab = concat a, b axis=3
      shifted = add ab, bias
      leaked = mul shifted, 0.1
      y = max shifted, leaked
      output y)",
                 "conv conv");
}

TEST(Views, AProducerStoresEachCopyOfASmallExpansion) {
  const Schedule schedule = expect_regions(R"(
      input x: f32[n,3,3,4]
      w = random f32[4,1,1,4]
      a = conv x, w
      spread = reshape a shape=[n,3,1,3,1,4]
      repeated = expand spread shape=[n,3,2,3,2,4]
      larger = reshape repeated shape=[n,6,6,4]
      y = conv larger, w
      output y)",
                                           "conv conv");
  EXPECT_EQ(schedule.segments.back()[0].stores.size(), 4);
}

TEST(Views, AttentionReadsSequenceMajorHeadsEvenIfTheBatchMayBeEmpty) {
  expect_regions(R"(
      symbol n 0:2:8
      input x: f32[t,n,2,4]
      q = transpose x order=[1,2,0,3]
      mixed = attention q, q, q
      y = transpose mixed order=[2,0,1,3]
      output y)",
                 "attention");
}

TEST(Views, AttentionGetsAFullBiasWithWholeRows) {
  const Schedule schedule = expect_regions(R"(
      input q: f32[2,3,8,4], table: f32[1,8,8,3]
      negated = neg table
      bias = transpose negated order=[0,3,1,2]
      y = attention q, q, q, bias
      output y)",
                                           "loop attention");
  EXPECT_TRUE(schedule.segments.back()[1].anchor->inputs[3].strides[3].is(1));
}

TEST(Reduction, TakesInALoopThatHasOnePointForEachRow) {
  expect_regions("input x: f32[n,t,8], mask: f32[n,t]\nbias = neg mask\ny = normalize x axes=[2]\noutput y, bias",
                 "reduce");
}

TEST(Epilogue, StoresANarrowCopyOfWhatIsSlicedAndThenCast) {
  const Schedule schedule = expect_regions(R"(
      input x: f32[1,1,t,8]
      w = random f32[8,16]
      both = mat_mul x, w
      wide_q = slice both shape=[1,1,t,8]
      wide_k = slice both starts=[0,0,0,8] shape=[1,1,t,8]
      q: f16 = cast wide_q
      k: f16 = cast wide_k
      y = attention q, k, k
      output y, both)",
                                           "mat_mul attention");
  EXPECT_EQ(schedule.segments.back()[0].stores.size(), 2);
}

TEST(Epilogue, AnOuterProductNeedsNoAnchor) {
  expect_regions("input a: f32[n,3,1], b: f32[4,1]\ny = mat_mul a, b transpose_b=1\noutput y", "loop");
}

TEST(Concat, ManyPartsTakeSeveralKernels) {
  std::string parts = "x";
  for (int k = 1; k < 40; ++k) parts += ", x";
  expect_regions(str("input x: f32[n,2]\ny = concat {} axis=0\noutput y", parts), "loop loop loop");
}

TEST(Reduction, StoresTheSumThatItNormalises) {
  const Schedule schedule = expect_regions(R"(
      input ids: i64[n,3], x: f32[n,3,8]
      table = random f32[5,8]
      places = reshape ids shape=[n,3,1]
      rows = gather table, places sources=[-1,2] shape=[n,3,8]
      sum = add rows, x
      y = normalize sum axes=[2]
      output y, sum)",
                                           "reduce", {.ranges = {{"ids", {-5, 4}}}});
  EXPECT_EQ(to_string(last_region(schedule).axes), "[3*n,8]");
}

TEST(Reduction, AFewLongRowsAreWrittenByAKernelOfTheirOwn) {
  const ir::Graph graph = ir::parse("input x: f32[2,100000]\nnormal = normalize x axes=[1]\ny = silu normal\noutput y");
  EXPECT_EQ(kinds_of(schedule_of(graph)), "reduce loop");
  for (const auto& [rows, kinds] : {std::pair(63, "reduce loop"), {64, "reduce"}})
    EXPECT_EQ(kinds_of(schedule_of(ir::parse(str("input x: f32[{},50000]\ny = softmax x axis=1\noutput y", rows)))),
              kinds);
  expect_regions("symbol t 1:100000:200000\ninput x: f32[2,t]\ny = softmax x axis=1\noutput y", "reduce loop",
                 {.symbols = {{"t", 9}}});
}

TEST(Reduction, HandlesEmptyRowsAndRowsOfOne) {
  expect_regions("symbol t 0:1:1\ninput x: f32[2,t]\ns = reduce x axes=[1]\ny = sub x, s\noutput s, y", "reduce loop",
                 {.symbols = {{"t", 0}}});
  expect_regions("input x: f32[3,1]\ny = reduce x reduction=arg_max axes=[1]\noutput y", "loop");
}

TEST(Reduction, KeepsTheOrderInWhichPlacesAreCounted) {
  expect_regions(R"(
      input x: f32[3,4,5]
      turned = transpose x order=[0,2,1]
      y = reduce turned reduction=arg_min axes=[1,2]
      output y)",
                 "reduce");
}

TEST(Recompute, StoresADearValueThatIsWidelyBroadcast) {
  const auto kinds_with = [](std::string_view scalar) {
    return kinds_of(
        schedule_of(ir::parse(str("input x: f32[4096,256], s: f32[1,256]\ng = {} s\ny = mul x, g\noutput y", scalar))));
  };
  EXPECT_EQ(kinds_with("gelu"), "loop loop");
  EXPECT_EQ(kinds_with("neg"), "loop");
}

TEST(Recompute, StoresASineSoonerThanAnExponential) {
  const auto kinds_with = [](std::string_view scalar) {
    return kinds_of(
        schedule_of(ir::parse(str("input x: f32[48,256], s: f32[1,256]\ng = {} s\ny = mul x, g\noutput y", scalar))));
  };
  EXPECT_EQ(kinds_with("sin"), "loop loop");
  EXPECT_EQ(kinds_with("exp"), "loop");
}

TEST(Recompute, StoresADearValueBesideItsCast) {
  const Schedule schedule = expect_regions(R"(
      input x: f32[8,16], s: f32[8,16], w: f16[16,16]
      a = sigmoid x
      b = tanh s
      c = mul a, b
      d = exp c
      narrow: f16 = cast d
      product = matmul narrow, w
      wide: f32 = cast product
      sum = add wide, d
      y: f16 = cast sum
      output y)",
                                           "loop mat_mul");
  EXPECT_EQ(schedule.segments.back().front().stores.size(), 2);
}

TEST(Axes, AreSplitToRemoveDivisionsAndMergedWherePossible) {
  const Schedule schedule = expect_regions(R"(
      input x: f32[n,8,3,5]
      last = transpose x order=[0,2,3,1]
      y = reshape last shape=[n*120]
      output y)",
                                           "loop");
  EXPECT_EQ(to_string(last_region(schedule).axes), "[n,15,8]");
}

TEST(Outputs, ThatAreInputsConstantsOrRepeatsAreCopied) {
  expect_regions("input x: f32[n,3]\nc = random f32[2]\ny = relu x\noutput x as \"a\", c, y, y as \"b\"", "loop loop");
}

TEST(Types, MixedWidthsConvertOnTheWay) {
  expect_regions(R"(
      input x: f32[4,8], d: f64[4,8]
      narrow: f16 = transpose x order=[1,0]
      bits: u16 = bitcast narrow
      both: f32 = concat x, d axis=0
      y: f16 = softmax both axis=1
      output bits, y)",
                 "loop reduce");
}

TEST(Setup, RearrangesWeightsOnce) {
  expect_regions(R"(
      input x: f32[n,4]
      w = random f32[4,8]
      turned = transpose w order=[1,0]
      sums = reduce w axes=[0]
      product = mat_mul x, turned transpose_b=1
      y = sub product, sums
      output y)",
                 "(loop) (reduce) mat_mul");
}

TEST(Scatter, HasItsDataWrittenInPlaceWithoutSpoilingItForOthers) {
  expect_regions(R"(
      input x: f32[4,4], places: i64[2,4], updates: f32[2,4]
      a = mat_mul x, x
      s = scatter a, updates, places sources=[-1,1] combine=sum
      y = sub s, a
      output y)",
                 "mat_mul scatter loop");
}

TEST(Control, ALoopSwapsAndGrowsItsValues) {
  expect_regions(R"(
      symbol m 0:4:100
      input a: f32[3], b: f32[3]
      start = constant i64[] {0}
      on = constant bool[] {1}
      go, count, p, q, all: f32[m] = loop on, start, a, b, a symbols=[m] {
        go_in: bool[] = parameter
        i: i64[] = parameter
        p_in: f32[3] = parameter
        q_in: f32[3] = parameter
        so_far: f32[m] = parameter
        next = add i, 1
        more = less next, 3
        longer = concat so_far, q_in axis=0
        yield more, next, q_in, p_in, longer
      }
      output p, q, all)",
                 "loop loop loop loop loop loop loop loop");
}

TEST(Control, ALoopAppendsAndScattersWithoutCopyingWhatItHas) {
  const ir::Graph graph = ir::parse(R"(
      symbol m 0:4:1000
      input x: f32[1,8], table: f32[100,8]
      start = constant i64[] {0}
      on = constant bool[] {1}
      go, count, filled, all: f32[m,8] = loop on, start, table, x symbols=[m] {
        go_in: bool[] = parameter
        i: i64[] = parameter
        rows: f32[100,8] = parameter
        so_far: f32[m,8] = parameter
        next = add i, 1
        more = less next, 90
        factor: f32 = cast i
        row = mul x, factor
        updated = scatter rows, row, i sources=[-1,1]
        longer = concat so_far, row, x axis=0
        yield more, next, updated, longer
      }
      output filled, all)");
  const Schedule schedule = schedule_of(graph);
  const auto loop = std::ranges::find(schedule.flow.steps, Step::Kind::kWhile, &Step::kind);
  for (const Step& step : loop->body) {
    if (step.kind != Step::Kind::kSegment) continue;
    for (const Region& region : schedule.segments[step.segment]) {
      EXPECT_LE(ir::element_count(region.axes).range().max, 8) << to_string(region);
    }
  }
  const std::vector<Tensor> inputs = test::random_inputs(graph);
  EXPECT_EQ(test::difference(test::run_plainly(graph, schedule, inputs), ir::interpret(graph, inputs)), "");
}

TEST(Scale, ScramblingViewsNeverMakeAnOffsetTooComplex) {
  std::string text = "input v0: f32[2,3,5,2,3,2,3,2]\n";
  for (int k = 1; k <= 8; ++k) {
    text +=
        str("t{0} = transpose v{1} order=[6,4,7,1,0,2,5,3]\nv{0} = reshape t{0} shape=[2,3,5,2,3,2,3,2]\n", k, k - 1);
  }
  const ir::Graph graph = ir::parse(text + "output v8");
  const std::vector<Tensor> inputs = test::random_inputs(graph);
  EXPECT_EQ(test::difference(test::run_plainly(graph, schedule_of(graph), inputs), ir::interpret(graph, inputs)), "");
}

TEST(Control, ASizeReadBackIsCheckedAgainstItsRange) {
  const ir::Graph graph = ir::parse(R"(
      symbol k 0:2:4
      input x: f32[4], count: i64[1]
      read_dims count symbols=[k]
      y = slice x shape=[k]
      output y)");
  const Tensor x = test::random_tensor(DataType::kF32, {4}, 1);
  const auto run = [&](int64_t count) {
    return test::run_plainly(graph, schedule_of(graph), {x, Tensor::of_integers(DataType::kI64, {1}, {count})});
  };
  EXPECT_EQ(run(3)[0].sizes(), Sizes{3});
  EXPECT_EQ(run(0)[0].sizes(), Sizes{0});
  EXPECT_THROW(run(5), Error);
  EXPECT_THROW(run(-1), Error);
}

TEST(Faults, NameTheGather) {
  const ir::Graph graph = ir::parse(
      "input ids: i64[2]\ntable = random f32[5]\nlookup = gather table, ids sources=[-1] shape=[2]\noutput lookup");
  try {
    test::run_plainly(graph, schedule_of(graph), {Tensor::of_integers(DataType::kI64, {2}, {1, 5})});
    FAIL() << "the index was accepted";
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::kIndexOutOfRange);
    EXPECT_NE(std::string(error.what()).find("'lookup'"), std::string::npos) << error.what();
  }
}

TEST(Scale, ALongChainBecomesRegionsOfBoundedSize) {
  std::string text = "input v0: f32[n,4]\n";
  for (int k = 1; k <= 10000; ++k) text += str("v{} = {} v{}, v0\n", k, k % 2 == 0 ? "add" : "mul", k - 1);
  const Schedule schedule = schedule_of(ir::parse(text + "output v10000"));
  EXPECT_LT(schedule.segments.back().size(), 100);
  for (const Region& region : schedule.segments.back()) EXPECT_LT(region.exprs.size(), 600);
}

}  // namespace
}  // namespace cam::lower
