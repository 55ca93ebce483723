// Rewrites of finished regions that change no result.
#pragma once

#include <vector>

#include "lower/region.h"

namespace cam::lower {

// For a region without an anchor: drops axes of size 1, splits axes where that removes a division, orders them so that
// the last is the contiguous one, and merges those that every offset steps through evenly.
Region with_simplest_axes(Region region);

// Joins a loop region to a neighbour in its segment that has the same outer points, where one needs the other at most
// at the same point.
std::vector<Region> merge_loops(std::vector<Region> regions);

}  // namespace cam::lower
