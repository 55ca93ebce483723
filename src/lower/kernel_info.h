// What users are told about a schedule's regions.
#pragma once

#include <string>
#include <vector>

#include "lower/backend.h"
#include "lower/flow.h"

namespace cam::lower {

// "conv_3x3_add_relu". It is an identifier, and holds no text of the user's.
std::string name_of(const Region& region);

// One for each region, segment after segment, leaving out the setup segment. The tactic is left empty, and the
// precision is that of the anchor's first operand, or else of the widest arithmetic.
std::vector<KernelInfo> describe_kernels(const Schedule& schedule);

// Buffers, steps and regions, for logs and tests.
std::string to_string(const Schedule& schedule);

}  // namespace cam::lower
