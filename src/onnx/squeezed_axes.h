// A Squeeze with no axes removes a dynamic axis in the runs where it is 1. A value has one rank, so the importer keeps
// such an axis and marks it, for as long as the nodes that follow would give the same elements either way. At the
// first that would not, the rest of the graph is imported once for each case.
#pragma once

#include <optional>

#include "onnx/call.h"

namespace cam::onnx {

// `x` as a new value, with these axes marked.
Expr with_squeezed_axes(Importer& importer, Expr x, Axes axes);

Axes marks_on(const Importer& importer, Expr x);

// Without the marked axes that are known by now to be 1, and without the marks of those that are known not to be.
Item with_decided_axes(Importer& importer, Item item);

// The size of a marked axis of an operand, if the node's result depends on whether that axis is there.
std::optional<Dim> size_that_matters(const Call& call);

// For a node to which no size matters.
void pass_on_squeezed_axes(const Call& call, Items& outputs);

// Imports this node and those after it, for a `size` of 1 and for any other. Returns the outputs of their graph.
Items fork_on_squeeze(Call& call, const Dim& size);

// How one value can stand for two results: `single`, where `size` is 1, and `general`, whose rank it has.
struct CommonForm {
  Axes added;  // To `single`.
  Axes marks;
};

// None if it would have to mark an axis that may be 1 and stay.
std::optional<CommonForm> common_form(const Importer& importer, Expr single, Expr general, const Dim& size);

// Thrown to the node that holds a subgraph, which must then be imported once for each case.
struct RankDependsOn {
  Dim size;
};

// For the result of a branch or of a loop's body. If a marked axis follows from the model's inputs, it throws
// RankDependsOn. If it depends on data, a run in which it is 1 is refused.
Item with_one_rank(Importer& importer, Item item);

}  // namespace cam::onnx
