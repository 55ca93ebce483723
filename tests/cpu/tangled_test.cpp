// Graphs that resemble no model, through the passes and the CPU back end.
#include "cpu/harness.h"
#include "passes/pipeline.h"
#include "support/tangled_graph.h"

namespace cam::test {
namespace {

std::string mismatch(uint64_t seed) {
  const auto choice = static_cast<int64_t>(seed);
  const ir::Graph source = tangled_graph(seed, 5 + static_cast<int>(seed % 19), seed % 2 == 0);
  const bool is_narrow = seed % 5 == 0;
  ir::Graph graph = seed % 7 == 0
                        ? ir::clone(source)
                        : passes::optimise(ir::clone(source), {.precision = is_narrow ? passes::Precision::kFp16
                                                                                      : passes::Precision::kAsModel});
  const SymbolValues first{{"n", 1 + choice % 3}, {"t", 2 + choice / 3 % 6}};
  const bool is_pinned = seed % 11 < 4;
  for (ir::Symbol& symbol : graph.profiles[0]) {
    if (is_pinned) symbol.min = symbol.typical = symbol.max = first.at(symbol.name);
  }
  const Loaded loaded(std::move(graph), seed % 3 == 0 ? 3 : 1);
  for (const SymbolValues& symbols :
       {first, is_pinned ? first : SymbolValues{{"n", choice % 4}, {"t", 7 - choice % 6}}}) {
    const Tensors inputs = random_inputs(source, {.symbols = symbols, .seed = seed});
    const std::string problem =
        rough_difference(loaded.run(inputs), ir::interpret(source, inputs), is_narrow ? 3e-2 : 3e-4);
    if (!problem.empty()) {
      return str("n={} t={}: {}\n{}{}", symbols.at("n"), symbols.at("t"), problem, ir::print(*loaded.graph),
                 loaded.tactics());
    }
  }
  return "";
}

TEST(TangledGraphs, MatchTheInterpreter) {
  for (const uint64_t seed : seeds(120)) {
    try {
      const std::string problem = mismatch(seed);
      EXPECT_TRUE(problem.empty()) << "seed " << seed << ": " << problem;
    } catch (const Error& error) {
      ADD_FAILURE() << "seed " << seed << ": " << error.what();
    }
  }
}

}  // namespace
}  // namespace cam::test
