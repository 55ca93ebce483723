// A scatter's or a gather's time follows how its indices are spread, and the tuner's random integers are all 0 or 1.
#pragma once

#include "cuda/compiler/typical_spans.h"

namespace cam::cuda {

// None unless the region ends in a Scatter, or gathers single elements. Its indices into the longest axis are spread
// evenly over it.
std::optional<Preset> typical_places(const lower::Region& region, const std::vector<lower::Buffer>& buffers,
                                     const ir::Bindings& symbols);

}  // namespace cam::cuda
