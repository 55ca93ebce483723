// Decides where each item is computed.
//
// An anchor or a reduction starts a group, which becomes one region. Items that match its points one to one join it
// as members. Every other item is either recomputed wherever it is used, or stored by a loop region of its own.
#pragma once

#include <cstdint>
#include <vector>

#include "lower/index_map.h"
#include "lower/items.h"
#include "lower/schedule_costs.h"

namespace cam::lower {

using GroupId = int32_t;
constexpr GroupId kNoGroup = -1;

struct Group {
  ItemId seed = 0;
  Shape axes;
  int inner_axes = 0;
  // A group needs only groups of lower rank, which is why fusion makes no cycles.
  int64_t rank = 0;
};

struct Role {
  GroupId group = kNoGroup;
  Index index;             // A member's element at each point of its group.
  Index reduced_index;     // For a Reduce, its operand's element.
  bool is_held = false;    // A member that its group can store. Others are recomputed outside the group.
  bool is_stored = false;  // Not held, and yet computed only once.
  int64_t rank = 0;        // The highest among the groups that it needs or is in.
};

struct Fusion {
  std::vector<Role> roles;  // By item.
  std::vector<Group> groups;
};

// A longer Concat is never one chain of selects.
constexpr size_t kMaxSelectedParts = 16;

// Forms the groups, and stores what would make an expression too large.
Fusion form_groups(const ItemList& list);
// Also stores what would cost too much to recompute.
void choose_stored(const ItemList& list, const ScheduleCosts& costs, Fusion& fusion);

}  // namespace cam::lower
