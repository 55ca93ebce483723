// The regions that the tuner knows, gathered into groups of equal ones.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cuda/compiler/contest.h"
#include "cuda/compiler/tuner.h"

namespace cam::cuda {

struct Group;

struct Member {
  const lower::Region* region = nullptr;
  Choice* choice = nullptr;
  int32_t segment = 0;
  bool is_setup = false, is_nested = false;
  Candidate first;                // The cost model's, at the typical shape.
  std::vector<BufferId> buffers;  // In an order that is the same for identical regions.
  std::string key;
  Group* group = nullptr;
  Member *before = nullptr, *after = nullptr;  // In its segment.
};

// Regions that differ only in which buffers they use. The first stands for all.
struct Group : Tournament {
  std::vector<Member*> members;
  std::vector<ir::SymbolId> symbols;

  const Member& leader() const { return *members[0]; }
};

// The buffer that says how long a recurrent layer's rows are.
std::optional<BufferId> lengths_of(const lower::Region& region);

// One of its group's candidates, with the member's own buffers.
Candidate adapted(Candidate candidate, const Member& member);

// Gives every member the group's winners.
void hand_out(const Group& group);

}  // namespace cam::cuda
