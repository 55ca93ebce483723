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

// The 8-bit activations that weights meet along their last axis: value = (code - zero) * step.
struct QuantisedColumns {
  std::vector<double> steps, means;
  int zero = 0;
};

// Each output, one for each place along the weights' first axis, is about (codes . values) * step + offset.
struct QuantisedRows {
  Tensor values;
  std::vector<double> steps;
  std::vector<double> offsets;  // These undo the zero point, and what rounding the weights adds to a mean input.
};

// `least_steps` is empty, or holds one for each row.
QuantisedRows quantise_rows(const Tensor& weights, const QuantisedColumns& columns,
                            const std::vector<double>& least_steps, DataType type, int threads);

}  // namespace cam::passes
