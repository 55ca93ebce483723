// The shape flags: profiles for a build, and shapes for a run.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/reports.h"
#include "flags.h"

namespace camshaft::trtexec {

// For each input, its shape in the list if it has one. An exact name wins over a pattern.
std::vector<std::optional<Shape>> shapes_by_input(const Flag& flag, const std::vector<std::string>& inputs);

// Gives every dynamic input a range in every profile, as trtexec does, and says which axes that pins.
void set_profiles(Options& options, const Flags& flags, const tensorrt::ModelReport& model);

}  // namespace camshaft::trtexec
