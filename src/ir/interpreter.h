// The reference interpreter: the meaning of the core operators, in plain loops and double precision. Each result is
// rounded to its type. It shares no kernel with a back end.
#pragma once

#include <functional>
#include <vector>

#include "base/tensor.h"
#include "ir/graph.h"

namespace cam::ir {

// Sees each value as it is computed.
using Observer = std::function<void(Value, const Tensor&)>;

std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs, const Observer& observer = {});

// One node that has no blocks and defines no symbols. Index maps copy whole elements, so folding weights is quick.
std::vector<Tensor> evaluate(const Node& node, const std::vector<Tensor>& inputs, const Bindings& symbols = {});

}  // namespace cam::ir
