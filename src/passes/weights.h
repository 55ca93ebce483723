// The few loops that touch every weight, typed and threaded. 0 threads means all cores.
#pragma once

#include <vector>

#include "base/tensor.h"
#include "ir/graph.h"

namespace cam::passes {

// As ir::evaluate(), for a node with one result and static shapes.
Tensor evaluate_quickly(const ir::Node& node, const std::vector<Tensor>& inputs, int threads);

// Infinities and NaN do not count.
double largest_magnitude(const Tensor& tensor);

}  // namespace cam::passes
