// The sizes that launches need, each evaluated at most once for a shape. A model's layers repeat a few sizes, and
// evaluating every launch's own would make a small new shape a quarter slower.
#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "ir/dim.h"

namespace cam::cuda {

// For one thread at a time.
class SizeTable {
 public:
  using Slot = int32_t;

  // Equal sizes get the same slot.
  Slot add(const ir::Dim& size);
  // Allocates nothing once it has seen as many symbols.
  void set_symbols(std::span<const int64_t> symbols);
  int64_t value(Slot slot) { return values_[slot].epoch >= epoch_ ? values_[slot].number : evaluate(slot); }

 private:
  struct Value {
    int64_t number = 0;
    uint64_t epoch = 0;  // The last in which the number holds.
  };

  struct Hash {
    size_t operator()(const ir::Dim& size) const { return size.hash(); }
  };

  int64_t evaluate(Slot slot);

  std::vector<Value> values_;
  uint64_t epoch_ = 1;  // Goes up when the symbols change.
  ir::Bindings symbols_;
  std::vector<ir::Dim> sizes_;
  std::unordered_map<ir::Dim, Slot, Hash> slots_;
};

}  // namespace cam::cuda
