// Finds runs of regions that one kernel can do: a squeeze-and-excite gate, a 1x1 convolution and the depthwise one
// that follows it, or a scatter and the copy that it updates.
#pragma once

#include "cuda/target.h"
#include "lower/flow.h"

namespace cam::cuda {

// Makes a chain of each run whose fused kernel has a chance of winning at the shape `symbols`.
void form_chains(lower::Schedule& schedule, const Target& target, const ir::Bindings& symbols);

}  // namespace cam::cuda
