// Seeded random graphs, for comparing any two ways of running them.
#pragma once

#include <cstdint>

#include "ir/graph.h"

namespace cam::test {

// A valid FP32 graph of about `steps` layers, written as exporters write them: convolutions between transposes, norms,
// activations and attention spelt out, views of every kind, branches and loops. Its symbols are "n" (1 to 4) and "t"
// (3 to 9). Its outputs are continuous in its inputs, and moderate for inputs in [-1, 1].
ir::Graph random_graph(uint64_t seed, int steps = 12);

}  // namespace cam::test
