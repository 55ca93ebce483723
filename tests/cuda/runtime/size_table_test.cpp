#include "cuda/runtime/size_table.h"

#include <gtest/gtest.h>

#include <random>
#include <utility>
#include <vector>

namespace cam::cuda {
namespace {

using ir::Dim;

Dim symbol(ir::SymbolId id) { return Dim::symbol({.id = id, .name = "n", .max = 1000}); }

TEST(SizeTable, EqualSizesShareASlot) {
  SizeTable table;
  const SizeTable::Slot slot = table.add(symbol(0) * (symbol(1) + 1));
  EXPECT_EQ(table.add(symbol(1) * symbol(0) + symbol(0)), slot);
  EXPECT_NE(table.add(symbol(1) * symbol(0)), slot);
}

TEST(SizeTable, AValueIsThatOfTheLatestSymbols) {
  std::mt19937 random(0);
  const auto below = [&](size_t limit) { return static_cast<int64_t>(random() % limit); };
  SizeTable table;
  std::vector<std::pair<Dim, SizeTable::Slot>> added;
  for (int round = 0; round < 300; ++round) {
    const ir::Bindings symbols = {below(3), below(3)};
    table.set_symbols(symbols);
    const Dim size = ceil_div(symbol(0) * below(3) + symbol(1) * below(3) + below(4), 1 + below(3));
    added.emplace_back(size, table.add(size));
    for (int read = 0; read < 3; ++read) {
      const auto& [earlier, slot] = added[below(added.size())];
      ASSERT_EQ(table.value(slot), earlier.evaluate(symbols)) << to_string(earlier);
    }
  }
}

}  // namespace
}  // namespace cam::cuda
