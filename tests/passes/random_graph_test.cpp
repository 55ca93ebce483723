#include "support/random_graph.h"

#include <algorithm>
#include <cmath>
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

// Errors count against the inputs' size of 1, since an output may be nothing but what is left of a cancellation.
bool agree(const ir::Graph& after, const ir::Graph& before, int seed, double tolerance) {
  const std::vector<Tensor> inputs = random_inputs(before, inputs_for(seed));
  return std::ranges::equal(
      ir::interpret(after, inputs), ir::interpret(before, inputs), [&](const Tensor& got, const Tensor& want) {
        bool close = got.sizes() == want.sizes() && got.type() == want.type();
        for (int64_t k = 0; close && k < want.count(); ++k) {
          close = std::abs(got.get_double(k) - want.get_double(k)) <= tolerance * (1 + std::abs(want.get_double(k)));
        }
        return close;
      });
}

TEST(RandomGraphs, OptimisedEqualsUnoptimised) {
  for (int seed = 0; seed < graph_count(400); ++seed) {
    SCOPED_TRACE(seed);
    const ir::Graph before = random_graph(seed, 4 + seed % 16);
    ir::validate(before);
    const ir::Graph after = passes::optimise(
        ir::clone(before), {.on_pass = [](std::string_view, const ir::Graph& graph) { ir::validate(graph); }});
    ASSERT_TRUE(agree(after, before, seed, 5e-5)) << ir::print(before) << ir::print(after);
  }
}

TEST(RandomGraphs, StayCloseInHalfPrecision) {
  for (int seed = 0; seed < graph_count(150); ++seed) {
    SCOPED_TRACE(seed);
    const ir::Graph before = random_graph(seed + 100000);
    const ir::Graph after = passes::optimise(ir::clone(before), {.precision = passes::Precision::kFp16});
    ir::validate(after);
    ASSERT_TRUE(agree(after, before, seed, 5e-2)) << ir::print(after);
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
