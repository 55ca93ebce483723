// Seeded random graphs that resemble no model: they are for finding faults in fusion and in index arithmetic.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace cam::test {

// About `steps` operators on small tensors of odd shapes, each applied to whichever earlier values fit, so that views
// pile up and results have several users. It is FP32, with the symbols "n" (0 to 3) and "t" (2 to 7), and its outputs
// are continuous in its inputs. If `wide`, its tensors are large and aligned enough for tiled kernels.
ir::Graph tangled_graph(uint64_t seed, int steps = 16, bool wide = false);

// As difference(), but with a tolerance that is absolute below 1, since these graphs' outputs may cancel to nothing.
std::string rough_difference(const std::vector<Tensor>& got, const std::vector<Tensor>& want, double tolerance);

// The seeds from 0 to `count`, unless CAMSHAFT_TEST_SEEDS=FIRST:COUNT asks for a longer search.
std::vector<uint64_t> seeds(uint64_t count);

}  // namespace cam::test
