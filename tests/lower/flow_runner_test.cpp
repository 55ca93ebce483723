#include "lower/flow_runner.h"

#include <gtest/gtest.h>

#include "ir/text.h"
#include "lower/archive.h"
#include "lower/kernel_info.h"
#include "lower/plain_machine.h"
#include "support/random_graph.h"

namespace cam::lower {
namespace {

struct CountingMachine : Machine {
  std::shared_ptr<void> allocate(int64_t bytes) override {
    if (bytes > capacity_bytes) fail(ErrorKind::kOutOfMemory, "full");
    ++allocations;
    return std::make_shared<std::byte[]>(bytes);
  }
  void wait(Stream /*stream*/) override { ++waits; }
  void read_back(void* /*to*/, const void* /*from*/, int64_t /*bytes*/, Stream /*stream*/) override {}
  void copy(void* /*to*/, const void* /*from*/, int64_t /*bytes*/, Stream /*stream*/) override {}
  void run_segment(const SegmentCall& call) override { repeated = call.repeats; }

  int64_t capacity_bytes = INT64_MAX;
  int allocations = 0, waits = 0;
  bool repeated = false;
};

class FlowRunnerTest : public testing::Test {
 protected:
  static Schedule planned(const ir::Graph& graph) {
    Schedule result = make_schedule(graph, {});
    test::plan_regions(result);
    return result;
  }

  void run(int64_t n) {
    ir::Bindings symbols{n};
    const std::vector<const void*> inputs{&symbols, &symbols};
    const std::vector<void*> outputs{&symbols};
    runner.run({symbols, inputs, outputs});
  }

  const ir::Graph graph = ir::parse(R"(
      symbol n 1:8:2000
      input x: f32[n,64], w: f32[64,64]
      require left=n right=1000 at_most=1 message="{0} rows {are} more than {1}"
      a = mat_mul x, w
      b = mat_mul a, w
      c = mat_mul b, w
      d = mat_mul c, w
      y = mat_mul d, w
      output y)");
  const Schedule schedule = planned(graph);
  CountingMachine machine;
  FlowRunner runner{schedule.flow, graph, std::vector<void*>(schedule.flow.buffers.size()), machine};
};

TEST_F(FlowRunnerTest, AChainNeedsTwoSlots) { EXPECT_EQ(working_bytes(schedule.flow, ir::Bindings{10}), 2 * 10 * 256); }

TEST_F(FlowRunnerTest, GrowsGeometricallyAndThenStays) {
  for (int64_t n = 1; n <= 1000; ++n) run(n);
  EXPECT_LT(machine.allocations, 20);
  EXPECT_EQ(machine.waits, machine.allocations - 1);
  const uint64_t generation = runner.generation();
  run(7);
  EXPECT_FALSE(machine.repeated);
  run(7);
  EXPECT_TRUE(machine.repeated);
  EXPECT_EQ(runner.generation(), generation);
}

TEST_F(FlowRunnerTest, NeverGrowsPastWhatTheLargestShapesNeed) {
  runner.reserve(ir::Bindings{1900});
  runner.reserve(ir::Bindings{1901});
  EXPECT_EQ(runner.allocated_bytes(), working_bytes(schedule.flow, ir::Bindings{2000}));
}

TEST_F(FlowRunnerTest, AllocatesNothingAfterReserving) {
  runner.reserve(ir::Bindings{100});
  run(100);
  EXPECT_EQ(machine.allocations, 1);
  EXPECT_EQ(runner.allocated_bytes(), working_bytes(schedule.flow, ir::Bindings{100}));
}

TEST_F(FlowRunnerTest, TakesOnlyWhatItNeedsWhenMemoryIsShortAndRecoversWhenThereIsNone) {
  machine.capacity_bytes = working_bytes(schedule.flow, ir::Bindings{101});
  run(100);
  run(101);
  EXPECT_THROW(run(102), Error);
  run(101);
  EXPECT_EQ(runner.allocated_bytes(), machine.capacity_bytes);
}

TEST_F(FlowRunnerTest, FillsInARequirementsMessage) {
  try {
    run(1001);
    FAIL() << "the run was accepted";
  } catch (const Error& error) {
    EXPECT_TRUE(std::string(error.what()).ends_with("1001 rows {are} more than 1000")) << error.what();
  }
}

std::string archived(const Flow& flow) {
  ArchiveWriter writer;
  writer.flow(flow);
  return writer.bytes();
}

TEST(Archive, ReadsBackWhatWasWritten) {
  for (uint64_t seed = 0; seed < 10; ++seed) {
    Schedule schedule = make_schedule(test::random_graph(seed), {});
    test::plan_regions(schedule);
    const std::string bytes = archived(schedule.flow);
    ArchiveReader reader(bytes);
    const Schedule copy{reader.flow(), schedule.segments};
    EXPECT_TRUE(reader.at_end());
    EXPECT_EQ(to_string(copy), to_string(schedule));
    for (size_t id = 0; id < copy.flow.buffers.size(); ++id) {
      EXPECT_TRUE(copy.flow.buffers[id].literal == schedule.flow.buffers[id].literal);
    }
  }
}

TEST(Archive, KeepsExtremeNumbers) {
  ArchiveWriter writer;
  writer.integers(Sizes{INT64_MIN, -1, 0, INT64_MAX});
  writer.real(-0.25);
  ArchiveReader reader(writer.bytes());
  EXPECT_EQ(reader.integers(), (Sizes{INT64_MIN, -1, 0, INT64_MAX}));
  EXPECT_EQ(reader.real(), -0.25);
}

TEST_F(FlowRunnerTest, ADamagedArchiveIsRefusedOrStillWellFormed) {
  const std::string bytes = archived(schedule.flow);
  for (size_t place = 0; place < bytes.size(); ++place) {
    EXPECT_THROW(ArchiveReader(std::string_view(bytes).substr(0, place)).flow(), Error);
    std::string damaged = bytes;
    damaged[place] = static_cast<char>(damaged[place] ^ 0x55);
    try {
      const Flow flow = ArchiveReader(damaged).flow();
      for (const Step& step : flow.steps) EXPECT_LT(step.segment, std::ssize(flow.memory));
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::kInvalidPlan);
    }
  }
}

}  // namespace
}  // namespace cam::lower
