// What If, Loop and sequences share.
#pragma once

#include <functional>

#include "onnx/call.h"

namespace cam::onnx {

// Moves a block's nodes to where nodes are being added.
void splice(const Call& call, ir::Block& block);

// Whether `dim` uses a symbol that was made when there were already `symbol_count`.
bool uses_symbols_from(const Dim& dim, size_t symbol_count);

// A sequence that is not empty, as one tensor with a new first axis.
Expr as_stack(const Item& sequence);
// Joins along the first axis. A stack of no rows takes on the shape of the new ones.
Expr appended(const Call& call, Expr stack, Expr rows);

struct LoopPlan {
  Expr trips;      // int64 of rank 0, or none.
  Expr condition;  // bool of rank 0.
  Items state;
  // Returns whether to go on, the next state, and then what to collect: a row, or a stack of several.
  std::function<Items(Expr count, const Items& state)> step;
};

// Returns the last state, and then each kind of row stacked along a new first axis.
Items build_loop(const Call& call, LoopPlan plan);

}  // namespace cam::onnx
