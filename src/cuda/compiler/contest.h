// The tuner's working state: at each sample shape of each distinct region, a contest between candidates.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "cuda/compiler/samples.h"

namespace cam::cuda {

struct Option {
  Candidate candidate;
  std::string name;  // In the timing cache: the tactic, and a digest of its source and arguments.
  bool is_dropped = false;
};

enum class Role {
  kReserve,  // Only priced. It wins only if all before it are dropped.
  kEntrant,  // Timed, if it has a rival and there is a GPU.
  kGuest,    // The winner at another shape, timed here to see if it could serve both.
};

struct Entry {
  Option* option = nullptr;
  double estimate_us = 0;  // 0 if the cost model did not rank it at this shape.
  double measured_us = 0;  // 0 if it has not been timed.
  Role role = Role::kReserve;
};

inline bool is_live(const Entry& entry) { return entry.role != Role::kReserve && !entry.option->is_dropped; }

struct Contest {
  Sample sample;
  std::vector<Entry> entries;  // The favourite, then the others that the cost model ranked, cheapest first.
  size_t most_entrants = 1;
  Option* winner = nullptr;
  Option* best_in_company = nullptr;  // If the close ones have also been timed between their neighbours.
};

// All that is known of one kind of region. Its first contest is at the typical shape.
struct Tournament {
  int64_t regions = 1;  // How many are of this kind.
  std::deque<Option> options;
  std::vector<Contest> contests;
};

// Makes entrants of the entries that have most to gain, and cancels the other shapes that have least, so that at most
// `modules` sources are compiled beyond each kind of region's favourite.
void spend_budget(std::span<Tournament* const> tournaments, int64_t modules);

// The best in company, else the favourite, unless another entrant was clearly faster. Null if all are dropped.
Option* best_of(const Contest& contest);
std::vector<Option*> distinct_winners(const Tournament& tournament);

// These two act only if there are more winners than a kernel may have variants. The first has them meet at each other's
// shapes, and the second then keeps those that cannot be spared.
void invite_guests(Tournament& tournament);
void keep_best_winners(Tournament& tournament);

// Of a table of times by shape and candidate: the at most `limit` candidates that together lose least to the best at
// each shape, in ascending order. The first shape counts most.
std::vector<size_t> best_subset(const std::vector<std::vector<double>>& times, size_t limit);

}  // namespace cam::cuda
