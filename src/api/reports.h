// The JSON that the C interface hands out. docs/cli.md describes the keys.
#pragma once

#include <string>
#include <vector>

#include "engine/model.h"
#include "engine/shape_list.h"
#include "engine/summary.h"
#include "engine/verify.h"
#include "plan/validity.h"

namespace cam::api {

std::string report(const std::vector<engine::NamedShape>& shapes);
std::string report(const lower::DeviceInfo& device);
std::string report(const plan::Verdict& verdict);
std::string report(const engine::Verification& verification);
std::string report(const engine::Model& model, const engine::Options& options);
// "kernels" are those of the first summary.
std::string report(const plan::Plan& plan, const std::vector<engine::TargetSummary>& summaries);
std::string report(const ir::Graph& graph, const std::vector<lower::KernelInfo>& kernels,
                   const std::vector<lower::KernelTime>& times);

}  // namespace cam::api
