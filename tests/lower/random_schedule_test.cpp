#include <gtest/gtest.h>

#include "ir/interpreter.h"
#include "lower/kernel_info.h"
#include "lower/plain_machine.h"
#include "lower/schedule_costs.h"
#include "passes/pipeline.h"
#include "support/graphs.h"
#include "support/random_graph.h"
#include "support/tangled_graph.h"

namespace cam::lower {
namespace {

// The last makes these small graphs store what large ones would.
constexpr ScheduleCosts kCosts[] = {{}, kGpuCosts, {.kernel_operations = 0, .scattered_elements = 0}};

std::string mismatch(const ir::Graph& graph, const ir::Graph& lowered, uint64_t seed, int64_t least_t) {
  const auto choice = static_cast<int64_t>(seed);
  const std::vector<Tensor> inputs = test::random_inputs(
      graph,
      {.symbols = {{"n", choice % 11 == 0 && least_t == 2 ? 0 : 1 + choice / 3 % 3}, {"t", least_t + choice % 5}},
       .seed = seed});
  Schedule schedule;
  std::string problem;
  try {
    schedule = make_schedule(lowered, weights_of(lowered), kCosts[seed % std::size(kCosts)]);
    for (std::vector<Region>& regions : schedule.segments) {
      for (Region& region : regions) {
        if (seed % 4 == 0 && region.anchor && region.anchor->outputs.empty()) region = as_loops(region);
      }
    }
    problem = test::rough_difference(test::run_plainly(lowered, schedule, inputs), ir::interpret(graph, inputs), 2e-4);
  } catch (const Error& error) {
    problem = error.what();
  }
  return problem.empty() ? "" : str("seed {}: {}\n{}\n{}", seed, problem, ir::print(lowered), schedule);
}

TEST(RandomSchedule, TangledGraphsMatchTheInterpreter) {
  for (const uint64_t seed : test::seeds(300)) {
    const ir::Graph graph = test::tangled_graph(seed, 6 + static_cast<int>(seed % 23));
    const std::string problem = mismatch(graph, graph, seed, 2);
    ASSERT_TRUE(problem.empty()) << problem;
  }
}

TEST(RandomSchedule, OptimisedTangledGraphsMatchTheInterpreter) {
  for (const uint64_t seed : test::seeds(100)) {
    const ir::Graph graph = test::tangled_graph(seed, 6 + static_cast<int>(seed % 23));
    const std::string problem = mismatch(graph, passes::optimise(ir::clone(graph)), seed, 2);
    ASSERT_TRUE(problem.empty()) << problem;
  }
}

TEST(RandomSchedule, ExportedGraphsMatchTheInterpreter) {
  for (const uint64_t seed : test::seeds(48)) {
    const ir::Graph graph = test::random_graph(seed, 8);
    const std::string problem =
        mismatch(graph, seed % 3 == 0 ? ir::clone(graph) : passes::optimise(ir::clone(graph)), seed, 3);
    ASSERT_TRUE(problem.empty()) << problem;
  }
}

}  // namespace
}  // namespace cam::lower
