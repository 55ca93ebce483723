#include "cuda/runtime/size_table.h"

#include <algorithm>

namespace cam::cuda {

SizeTable::Slot SizeTable::add(const ir::Dim& size) {
  const auto [place, is_new] = slots_.try_emplace(size, static_cast<Slot>(sizes_.size()));
  if (is_new) {
    sizes_.push_back(size);
    values_.push_back(size.is_constant() ? Value{size.value(), UINT64_MAX} : Value{});
  }
  return place->second;
}

void SizeTable::set_symbols(std::span<const int64_t> symbols) {
  if (std::ranges::equal(symbols, symbols_)) return;
  symbols_.assign(symbols.begin(), symbols.end());
  ++epoch_;
}

int64_t SizeTable::evaluate(Slot slot) {
  values_[slot] = {sizes_[slot].evaluate(symbols_), epoch_};
  return values_[slot].number;
}

}  // namespace cam::cuda
