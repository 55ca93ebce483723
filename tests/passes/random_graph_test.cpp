#include "support/random_graph.h"

#include <cstdlib>

#include "passes/expect.h"

namespace cam::test {
namespace {

int graph_count(int usual) {
  const char* wanted = std::getenv("CAMSHAFT_RANDOM_GRAPHS");
  return wanted != nullptr ? std::atoi(wanted) : usual;
}

InputOptions inputs_for(int seed) {
  return {.symbols = {{"n", 1 + seed % 4}, {"t", 3 + seed % 7}}, .seed = static_cast<uint64_t>(seed)};
}

TEST(RandomGraphs, OptimisedEqualsUnoptimised) {
  for (int seed = 0; seed < graph_count(400); ++seed) {
    SCOPED_TRACE(seed);
    const ir::Graph before = random_graph(seed, 4 + seed % 16);
    ir::validate(before);
    const ir::Graph after = passes::optimise(
        ir::clone(before), {.on_pass = [](std::string_view, const ir::Graph& graph) { ir::validate(graph); }});
    const std::vector<Tensor> inputs = random_inputs(before, inputs_for(seed));
    ASSERT_EQ(difference(ir::interpret(after, inputs), ir::interpret(before, inputs), 3e-4), "")
        << ir::print(before) << ir::print(after);
  }
}

TEST(RandomGraphs, StayCloseInHalfPrecision) {
  for (int seed = 0; seed < graph_count(150); ++seed) {
    SCOPED_TRACE(seed);
    const ir::Graph before = random_graph(seed + 100000);
    const ir::Graph after = passes::optimise(ir::clone(before), {.precision = passes::Precision::kFp16});
    ir::validate(after);
    const std::vector<Tensor> inputs = random_inputs(before, inputs_for(seed));
    ASSERT_EQ(difference(ir::interpret(after, inputs), ir::interpret(before, inputs), 5e-2), "") << ir::print(after);
  }
}

TEST(RandomGraphs, SurviveTheTextForm) {
  for (int seed = 0; seed < graph_count(50); ++seed) {
    const ir::Graph graph = passes::optimise(random_graph(seed));
    const std::string text = ir::print(graph, {.constant_elements = INT64_MAX});
    const ir::Graph parsed = ir::parse(text);
    ASSERT_EQ(ir::print(parsed, {.constant_elements = INT64_MAX}), text);
    const std::vector<Tensor> inputs = random_inputs(graph);
    ASSERT_EQ(ir::interpret(parsed, inputs), ir::interpret(graph, inputs)) << text;
  }
}

}  // namespace
}  // namespace cam::test
