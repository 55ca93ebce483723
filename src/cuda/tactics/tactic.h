// A tactic turns a region into priced candidates. It never calls the driver.
#pragma once

#include <string_view>
#include <vector>

#include "cuda/launch.h"
#include "cuda/target.h"
#include "lower/flow.h"

namespace cam::cuda {

struct Problem {
  const lower::Region& region;
  const std::vector<lower::Buffer>& buffers;
  const Target& target;
  const ir::Bindings& symbols;  // The shape to price for.
  bool allow_tf32 = true;
  int wanted = 1;  // How many of the cheapest candidates the caller will look at. A tactic need describe no more.

  int64_t at(const Dim& dim) const { return dim.evaluate(symbols); }
};

// Gives no candidates where it does not apply.
using Tactic = std::vector<Candidate> (*)(const Problem&);

// The `wanted` cheapest candidates of all tactics, cheapest first. There is at least one, except for a Custom anchor.
std::vector<Candidate> propose(const Problem& problem);

}  // namespace cam::cuda
