// Products of 8-bit factors, from a model's own Q/DQ nodes or from calibrated ranges. Either way the product is
// followed by pointwise work that ends in the next Quantize, which a back end fuses as its epilogue.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "passes/pipeline.h"

namespace cam::passes {

// Whether the model says itself what is quantised.
bool has_own_quantisation(const ir::Graph& graph);

// Turns the products between the model's own Dequantize nodes into 8-bit ones, where that is faster.
void lower_own_quantisation(ir::Graph& graph, const Options& options);

// The activations of a simplified graph whose ranges quantise() looks up, by their names, in Options::calibrated.
ir::Values calibration_points(const ir::Graph& graph);

// Activations that are in 8 bits together or not at all, since the products that read them share a kernel.
struct RoundingGroup {
  std::vector<std::string> tensors;
  double saving_share = 0;  // An estimate of its part in the time that 8 bits save the graph.
};

constexpr int64_t kRoundNoGroup = -1;

// Gives a simplified graph a last input, an int32. The graph then rounds the group at that place to INT8's steps, and
// nothing else.
std::vector<RoundingGroup> switch_rounding(ir::Graph& graph, const Calibration& calibrated);

// To Options::precision, which is kInt8 or kFp8. Throws if it has no ranges.
void quantise(ir::Graph& graph, const Options& options);

// Why a MatMul or Conv is no faster in 8 bits; empty if it is.
std::string why_not_eight_bits(const ir::Node& product);

}  // namespace cam::passes
