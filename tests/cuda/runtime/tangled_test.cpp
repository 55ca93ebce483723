// Graphs that resemble no model, through the passes and the CUDA back end on the emulator.
#include "cuda/runtime/emulated.h"
#include "passes/pipeline.h"
#include "support/tangled_graph.h"

namespace cam::cuda {
namespace {

std::string mismatch(uint64_t seed) {
  const auto choice = static_cast<int64_t>(seed);
  const auto precision = seed % 5 < 3 ? passes::Precision::kFp16 : passes::Precision::kAsModel;
  ir::Graph graph = passes::optimise(test::tangled_graph(seed, 6 + static_cast<int>(seed % 13), seed % 4 != 3),
                                     {.precision = precision});
  const test::SymbolValues first{{"n", 1 + choice % 3}, {"t", 2 + choice / 3 % 6}};
  const bool is_pinned = seed % 11 < 4;
  for (ir::Symbol& symbol : graph.profiles[0]) {
    if (is_pinned) symbol.min = symbol.typical = symbol.max = first.at(symbol.name);
  }
  const Model model(std::move(graph), emulated_gpu(seed % 7 < 2 ? 80 : 90));
  for (const auto& symbols :
       {first, is_pinned ? first : test::SymbolValues{{"n", choice % 4}, {"t", 7 - choice % 6}}}) {
    Call call(model, {.symbols = symbols, .seed = seed});
    call.erase_outputs();
    model.executor->run(call.arguments());
    const std::string problem = test::rough_difference(call.outputs(), call.expected(), 3e-2);
    if (!problem.empty()) {
      return str("n={} t={}: {}\n{}{}", symbols.at("n"), symbols.at("t"), problem, ir::print(*model.graph),
                 model.tactics());
    }
  }
  return "";
}

TEST(TangledGraphs, MatchTheInterpreter) {
  for (const uint64_t seed : test::seeds(3)) {
    try {
      const std::string problem = mismatch(seed);
      EXPECT_TRUE(problem.empty()) << "seed " << seed << ": " << problem;
    } catch (const Error& error) {
      ADD_FAILURE() << "seed " << seed << ": " << error.what();
    }
  }
}

}  // namespace
}  // namespace cam::cuda
