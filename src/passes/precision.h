// Chooses how each float is stored, and in which type each product multiplies.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "passes/pipeline.h"

namespace cam::passes {

constexpr double kHeadroom = 4;  // Other inputs may reach this many times further than the samples did.

// `*` in the pattern stands for any text.
bool matches_pattern(std::string_view pattern, std::string_view name);

// For each of graph.sources, the type that the last matching pin gives it. Warns of a pin that matches nothing.
std::vector<std::optional<DataType>> pinned_types(const ir::Graph& graph, const std::vector<Pin>& pins, const Log& log);

// Relabels values and adds Casts. Those of constants are left for folding.
void assign_precision(ir::Graph& graph, const Options& options);

// The ONNX tensor that a value holds; empty if none.
std::string_view name_of(ir::Value value);

// Records for `inspect` why the nodes in `origin` stay wider than the build allows. The first reason given stands.
void note_kept_wide(ir::Graph& graph, const std::vector<std::pair<ir::Origin, std::string>>& reasons);

}  // namespace cam::passes
