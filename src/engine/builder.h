// From a model to a plan.
#pragma once

#include <string>

#include "engine/model.h"
#include "engine/options.h"
#include "plan/plan.h"

namespace cam::engine {

struct Built {
  plan::Plan plan;
  std::string timing_cache, calibration_cache;  // What the build made besides; empty if nothing.
};

Built build(const Model& model, const Options& options);

// The second half of a build: a plan of an optimised graph, compiled for the options' targets, else their device.
Built make_plan(const ir::Graph& portable, const Options& options);

void save(const plan::Plan& plan, const std::string& path);
plan::Plan open_plan(const std::string& path);

// By its extension (.plan, .engine or .trt), else by its first bytes.
bool file_is_plan(const std::string& path);

}  // namespace cam::engine
