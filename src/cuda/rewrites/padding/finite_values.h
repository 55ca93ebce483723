// Where a NaN or an infinity can come from. In a padded token it would spoil the others, since zero times it is NaN.
#pragma once

#include "ir/graph.h"

namespace cam::cuda {

// FP16's largest number. What starts within it is far from FP32's, in which a graph's arithmetic is done.
constexpr double kLargestOrdinary = 65504;

// False if the node may give an infinity or a NaN for ordinary operands, as a logarithm or an exponential may.
bool keeps_finite(const ir::Node& node);

// Whether it comes by such nodes from integers and from fixed constants that are ordinary.
bool is_surely_finite(ir::Value x);

}  // namespace cam::cuda
