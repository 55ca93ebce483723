// Runs a schedule exactly as region.h words it, slowly, and throws at anything that it forbids: an access outside a
// buffer, a read of memory that the buffer's writers never filled, two stores to one place, or an anchor's operand
// with the wrong strides.
#pragma once

#include <vector>

#include "lower/flow.h"

namespace cam::test {

// Plans the schedule's memory with one kernel for each region.
void plan_regions(lower::Schedule& schedule);

std::vector<Tensor> run_plainly(const ir::Graph& graph, lower::Schedule schedule, const std::vector<Tensor>& inputs);

}  // namespace cam::test
