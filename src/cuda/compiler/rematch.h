// A quick kernel is largely its start and its end, which overlap with its neighbours as far as both leave room on an
// SM. Timing it alone cannot show that, so the close candidates meet again between those neighbours.
#pragma once

#include "cuda/compiler/groups.h"

namespace cam::cuda {

struct Rematch {
  const Member* own = nullptr;
  std::vector<const Member*> row;  // It and its neighbours, in their order.
  std::vector<Option*> options;    // The winner so far, and then its rivals.

  // All that the timings depend on, besides the group's own contest.
  std::string description() const;
  // For each option, the launches of the whole row, in which the neighbours run their winners.
  std::vector<Candidate> rows() const;
  // By the sum of the row's time and its own alone, since a small gain in a row of three seldom shows in the model.
  Option* winner(const Contest& contest, const std::vector<Timing>& timings) const;
};

// Every group must have its winners. Nothing if this one has no close rival, or no neighbour that can be timed.
std::optional<Rematch> rematch_for(const Group& group, const std::vector<lower::Buffer>& buffers, const Target& target);

}  // namespace cam::cuda
