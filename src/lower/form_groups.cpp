#include <algorithm>
#include <optional>
#include <utility>

#include "ir/dim_algebra.h"
#include "lower/fusion.h"

namespace cam::lower {
namespace {

using Kind = Item::Kind;

// These bound a region's size, and with it compile time and the depth of recursion.
constexpr int64_t kMaxInlinedItems = 256;
constexpr int64_t kMaxGroupItems = 192;
constexpr double kMaxGrowth = 100;
constexpr double kHeldGrowth = 12;  // is_simple() has bounded what a member's views do.
constexpr int64_t kMaxIndexAtoms = 160;
constexpr int kMaxAdoptionDepth = 12;

// Too few rows to fill a GPU, each too long for one block to write quickly. From half as many on, rows along
// the last axis may be twice as long.
constexpr double kFewRows = 128;
constexpr double kLongRow = 32768;

int innermost_axis(const Shape& shape) {
  int axis = static_cast<int>(shape.size()) - 1;
  while (axis >= 0 && shape[axis].is(1)) --axis;
  return axis;
}

bool is_elementwise(const Item& item) { return item.kind == Kind::kConvert || item.op.is<ir::Pointwise>(); }

int64_t atoms_in(const Index& index) {
  int64_t atoms = 0;
  for (const Dim& coordinate : index) atoms += ir::DimAlgebra::summary(coordinate).size;
  return atoms;
}

bool is_simple(const Index& index) { return atoms_in(index) <= kMaxIndexAtoms; }

class Grouper {
 public:
  explicit Grouper(const ItemList& list) : list_(list), facts_(list.items.size()) {
    fusion_.roles.resize(list.items.size());
  }

  Fusion run() && {
    for (ItemId id = 0; id < std::ssize(list_.items); ++id) {
      if (!list_.is_live[id]) continue;
      assign(id);
      note_inputs(id);
      measure(id);
    }
    for (ItemId id = 0; id < std::ssize(list_.items); ++id) role(id).rank = rank_of(id);
    return std::move(fusion_);
  }

 private:
  struct Facts {
    bool is_full = true;  // A member with an element for each point, not only for each outer point.
    int64_t size = 1;     // Of the tree that recomputes it.
    double growth = 1;    // How many times larger an index may be by the time that it reaches a load.
  };

  struct Progress {
    int64_t size = 0;
    bool is_needed = false;  // By something outside it, which fixes its rank.
    bool holds_full_members = true;
  };

  const Item& item(ItemId id) const { return list_.items[id]; }
  Role& role(ItemId id) { return fusion_.roles[id]; }
  int64_t rank_of(ItemId id) {
    return role(id).group == kNoGroup ? role(id).rank : fusion_.groups[role(id).group].rank;
  }

  void assign(ItemId id) {
    const Item& it = item(id);
    if (it.is_view()) {
      join_as_view(id);
    } else if (is_elementwise(it)) {
      join_elementwise(id);
    } else if (it.kind == Kind::kReduce) {
      if (!join_reduction(id) && !join_sibling(id)) start_reduction(id);
    } else if (it.kind == Kind::kProduct) {
      start_product(id);
    } else if (it.kind == Kind::kSpecial) {
      role(id).rank = ++last_rank_;
    }
  }

  void note_inputs(ItemId id) {
    for (const ItemId input : item(id).inputs) {
      const GroupId group = role(input).group;
      if (group != kNoGroup && group != role(id).group) progress_[group].is_needed = true;
      role(id).rank = std::max(role(id).rank, rank_of(input));
    }
  }

  double growth_through(const Item& it) const {
    if (it.op.is<ir::Pad>()) return it.op.get<ir::Pad>().mode == ir::PadMode::kConstant ? 1 : 4;
    if (!it.op.is<ir::Reshape>() && it.kind != Kind::kRoll) return 1;
    const Index index = variables_of(it.shape);
    const auto before = static_cast<double>(std::max<int64_t>(atoms_in(index), 1));
    return std::max(static_cast<double>(atoms_in(operand_index(it, item(it.inputs[0]).shape, index))) / before, 1.0);
  }

  void measure(ItemId id) {
    const Item& it = item(id);
    if (!it.is_inlinable() || (role(id).is_held && !it.is_view())) return;
    Facts& facts = facts_[id];
    for (size_t k = 0; k < it.inputs.size(); ++k) {
      if (k > 0 && it.inputs[k] == it.inputs[k - 1] && is_elementwise(it)) continue;
      facts.size += facts_[it.inputs[k]].size;
      facts.growth = std::max(facts.growth, facts_[it.inputs[k]].growth);
    }
    facts.growth *= growth_through(it);
    if (role(id).is_held) {
      facts.growth = std::min(facts.growth, kHeldGrowth);
    } else if (facts.size > kMaxInlinedItems || facts.growth > kMaxGrowth ||
               (it.op.is<ir::Concat>() && it.inputs.size() > kMaxSelectedParts)) {
      role(id).is_stored = true;
      facts.size = 1;
      facts.growth = 1;
    }
  }

  GroupId start(ItemId seed, Shape axes, int inner_axes) {
    fusion_.groups.push_back({seed, std::move(axes), inner_axes, ++last_rank_});
    progress_.emplace_back();
    return static_cast<GroupId>(fusion_.groups.size()) - 1;
  }

  void enrol(ItemId id, GroupId group, Index index, bool is_full) {
    role(id).group = group;
    role(id).index = std::move(index);
    role(id).is_held = !is_full || progress_[group].holds_full_members;
    facts_[id].is_full = is_full;
    ++progress_[group].size;
  }

  void start_product(ItemId id) {
    const Item& it = item(id);
    Shape axes = it.shape;
    if (it.op.is<ir::PackedMatMul>() || (it.op.is<ir::MatMul>() && item(it.inputs[1]).shape.size() == 2)) {
      axes = {ir::element_count({axes.begin(), axes.end() - 1}), axes.back()};
    }
    Index index = reshape_index(variables_of(axes), axes, it.shape);
    enrol(id, start(id, std::move(axes), 0), std::move(index), true);
  }

  void start_reduction(ItemId id) {
    const ItemId operand = item(id).inputs[0];
    const Shape& shape = item(operand).shape;
    const ir::Axes& reduced = item(id).op.get<ir::Reduce>().axes;
    Shape outer;
    Shape inner;
    Index index;
    for (int k = 0; k < std::ssize(shape); ++k) {
      const bool is_inner = std::ranges::binary_search(reduced, k);
      const size_t variable = is_inner ? shape.size() - reduced.size() + inner.size() : outer.size();
      index.push_back(Dim::variable(static_cast<int>(variable), shape[k]));
      (is_inner ? inner : outer).push_back(shape[k]);
    }
    const bool is_along_last = reduced == ir::Axes{static_cast<int>(shape.size()) - 1};
    const double longest = is_along_last && 2 * typical_count(outer) >= kFewRows ? 2 * kLongRow : kLongRow;
    // A store that uses no inner variable would be taken for one that happens even when the rows are empty.
    const bool holds_full_members = ir::element_count(inner).range().max > 1 &&
                                    (typical_count(outer) >= kFewRows || typical_count(inner) <= longest);
    outer.insert(outer.end(), inner.begin(), inner.end());
    const GroupId group = start(id, std::move(outer), static_cast<int>(inner.size()));
    progress_[group].holds_full_members = holds_full_members;
    if (holds_full_members) adopt(operand, id, index, group, kMaxAdoptionDepth);
    enrol_reduction(id, group, index);
    last_reduction_ = group;
  }

  void enrol_reduction(ItemId id, GroupId group, const Index& operand_index) {
    role(id).reduced_index = operand_index;
    enrol(id, group, broadcast_index(operand_index, item(id).shape), false);
  }

  // A producer that later items also use is computed here anyway, so the reduction's region can store it for them.
  bool adopt(ItemId id, ItemId user, const Index& index, GroupId group, int depth) {
    const Item& it = item(id);
    const ItemId seed = fusion_.groups[group].seed;
    if (depth == 0 || !it.is_inlinable() || it.op.is<ir::Concat>() || it.segment != item(seed).segment) return false;
    if (role(id).group != kNoGroup || role(id).is_stored || !is_simple(index)) return false;
    if (it.users[0] != user || (it.users.size() > 1 && it.users[1] < seed)) return false;
    bool is_worth_it = !it.is_view() && it.users.size() > 1;
    for (const ItemId input : it.inputs) {
      const Shape& shape = item(input).shape;
      if (it.is_view() && is_one_to_one(it, shape)) {
        is_worth_it |= adopt(input, id, operand_index(it, shape, index), group, depth - 1);
      } else if (is_elementwise(it) && shape == it.shape) {
        is_worth_it |= adopt(input, id, index, group, depth - 1);
      }
    }
    if (is_worth_it) enrol(id, group, index, true);
    return is_worth_it;
  }

  // Whether the item's other operands can be ready before the group runs. A group that nothing needs yet can wait.
  bool admits(GroupId group, ItemId id) {
    Group& host = fusion_.groups[group];
    if (item(host.seed).segment != item(id).segment) return false;
    int64_t size = progress_[group].size;
    int64_t needed_rank = 0;
    for (const ItemId input : item(id).inputs) {
      if (role(input).group == group) continue;
      size += facts_[input].size;
      needed_rank = std::max(needed_rank, rank_of(input));
    }
    if (size >= kMaxGroupItems || (needed_rank >= host.rank && progress_[group].is_needed)) return false;
    if (needed_rank >= host.rank) host.rank = ++last_rank_;
    progress_[group].size = size;
    return true;
  }

  // Stores stay contiguous along the innermost axis.
  static bool keeps_innermost(const Item& view, const Shape& operand) {
    const int axis = innermost_axis(view.shape);
    if (axis < 0) return true;
    if (view.kind == Kind::kRoll) return view.op.get<ir::Slice>().starts[axis].is(0);
    return !view.op.is<ir::Transpose>() || view.op.get<ir::Transpose>().order[axis] == innermost_axis(operand);
  }

  void join_as_view(ItemId id) {
    const ItemId input = item(id).inputs[0];
    const Shape& shape = item(input).shape;
    const GroupId group = role(input).group;
    if (group == kNoGroup || !is_one_to_one(item(id), shape) || !keeps_innermost(item(id), shape)) return;
    Index index = result_index(item(id), shape, role(input).index);
    if (is_simple(index) && admits(group, id)) enrol(id, group, std::move(index), facts_[input].is_full);
  }

  // The index at which a value for each row meets the whole row, if `shape` adds just the inner axes to it.
  std::optional<Index> spread_over_row(ItemId member, const Shape& shape) {
    const Group& group = fusion_.groups[role(member).group];
    if (facts_[member].is_full) return {};
    const Shape& own = item(member).shape;
    Index index = own.empty() ? Index(shape.size(), 0) : role(member).index;
    Shape added(shape.size(), 1);
    for (size_t k = 0; k < shape.size(); ++k) {
      if (own.empty() || own[k].is(1)) added[k] = shape[k];
    }
    const Index all = variables_of(group.axes);
    const Shape inner(group.axes.end() - group.inner_axes, group.axes.end());
    if (ir::element_count(added) != ir::element_count(inner)) return {};
    const Index spread = reshape_index({all.end() - group.inner_axes, all.end()}, inner, added);
    for (size_t k = 0; k < shape.size(); ++k) index[k] = index[k] + spread[k];
    return index;
  }

  // A product reads these codes from memory anyway, so whoever wants them widened can read them there too.
  bool widens_stored_codes(const Item& it) const {
    const Item& codes = item(it.inputs[0]);
    return byte_size(codes.type) == 1 && byte_size(it.type) > 1 &&
           std::ranges::any_of(codes.users, [&](ItemId user) { return item(user).kind == Kind::kProduct; });
  }

  // The sum can square the values as it reads them, where the product would have to store the squares too.
  bool squares_product_for_sum(const Item& it) {
    const GroupId group = role(it.inputs[0]).group;
    return it.inputs.size() == 2 && it.inputs[0] == it.inputs[1] && it.users.size() == 1 &&
           item(it.users[0]).kind == Kind::kReduce && group != kNoGroup && fusion_.groups[group].inner_axes == 0;
  }

  void join_elementwise(ItemId id) {
    const Item& it = item(id);
    if (widens_stored_codes(it) || squares_product_for_sum(it)) return;
    std::vector<ItemId> members;
    std::ranges::copy_if(it.inputs, std::back_inserter(members), [&](ItemId x) { return role(x).group != kNoGroup; });
    std::ranges::sort(members, std::greater(), [&](ItemId x) { return std::pair(rank_of(x), facts_[x].is_full); });
    for (const ItemId member : members) {
      const GroupId group = role(member).group;
      const bool is_same_shape = item(member).shape == it.shape;
      std::optional<Index> index = is_same_shape ? role(member).index : spread_over_row(member, it.shape);
      if (!index) continue;
      const auto lines_up = [&](ItemId x) {
        return role(x).group != group || role(x).index == broadcast_index(*index, item(x).shape);
      };
      if (!std::ranges::all_of(members, lines_up) || !admits(group, id)) continue;
      enrol(id, group, std::move(*index), !is_same_shape || facts_[member].is_full);
      return;
    }
  }

  // A further reduction of a member over the same rows.
  bool join_reduction(ItemId id) {
    const ItemId operand = item(id).inputs[0];
    const GroupId group = role(operand).group;
    if (group == kNoGroup || !facts_[operand].is_full || fusion_.groups[group].inner_axes == 0) return false;
    const Group& host = fusion_.groups[group];
    const Index& index = role(operand).index;
    Index along;
    Shape sizes;
    for (const int axis : item(id).op.get<ir::Reduce>().axes) {
      along.push_back(index[axis]);
      sizes.push_back(item(operand).shape[axis]);
    }
    const Index all = variables_of(host.axes);
    const Shape inner(host.axes.end() - host.inner_axes, host.axes.end());
    if (ir::element_count(sizes) != ir::element_count(inner)) return false;
    if (flatten(along, sizes) != flatten({all.end() - host.inner_axes, all.end()}, inner)) return false;
    for (const Dim& coordinate : broadcast_index(index, item(id).shape)) {
      for (int k = static_cast<int>(all.size()) - host.inner_axes; k < std::ssize(all); ++k) {
        if (coordinate.uses_variable(k)) return false;
      }
    }
    if (!admits(group, id)) return false;
    enrol_reduction(id, group, index);
    return true;
  }

  // A reduction of the same form as the last one shares its kernel, unless it has to wait for something newer.
  bool join_sibling(ItemId id) {
    if (last_reduction_ == kNoGroup) return false;
    const ItemId seed = fusion_.groups[last_reduction_].seed;
    const ItemId operand = item(id).inputs[0];
    if (item(operand).shape != item(item(seed).inputs[0]).shape ||
        item(id).op.get<ir::Reduce>().axes != item(seed).op.get<ir::Reduce>().axes ||
        rank_of(operand) >= rank_of(seed) || !admits(last_reduction_, id)) {
      return false;
    }
    enrol_reduction(id, last_reduction_, role(seed).reduced_index);
    return true;
  }

  const ItemList& list_;
  Fusion fusion_;
  std::vector<Facts> facts_;        // By item.
  std::vector<Progress> progress_;  // By group.
  int64_t last_rank_ = 0;
  GroupId last_reduction_ = kNoGroup;
};

}  // namespace

Fusion form_groups(const ItemList& list) { return Grouper(list).run(); }

}  // namespace cam::lower
