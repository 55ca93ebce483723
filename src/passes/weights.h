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

struct QuantisedRows {
  Tensor values;
  std::vector<double> steps;  // For each place along the first axis.
};

// weights * column_scales, which run along the last axis, as int8 or FP8 values times one step for each row.
QuantisedRows quantise_rows(const Tensor& weights, const std::vector<double>& column_scales, DataType type,
                            int threads);

}  // namespace cam::passes
