// Recompute or store: costs flow from producers to users, then demands flow back.
#include <algorithm>

#include "lower/fusion.h"

namespace cam::lower {
namespace {

using Kind = Item::Kind;

// Costs are roughly instructions for each element.
constexpr double kLoadCost = 3;
constexpr double kCheapCost = 10;  // No dearer than storing it and loading it again.
constexpr double kDearCost = 3 * kCheapCost;

constexpr double kSmallConstant = 1 << 16;

double own_cost(const Item& item) {
  if (item.is_view() || item.kind == Kind::kConvert) return 0;
  const auto* pointwise = item.op.get_if<ir::Pointwise>();
  if (pointwise == nullptr) return 1 + static_cast<double>(item.inputs.size());
  const ir::Scalar scalar = pointwise->scalar;
  if (scalar >= ir::Scalar::kSin && scalar <= ir::Scalar::kTan) return 32;  // The angle must first be reduced exactly.
  const bool is_transcendental = scalar >= ir::Scalar::kSqrt && scalar <= ir::Scalar::kSoftplus &&
                                 scalar != ir::Scalar::kRelu && scalar != ir::Scalar::kHardSwish;
  return is_transcendental || (scalar >= ir::Scalar::kDiv && scalar <= ir::Scalar::kPow) ? 8 : 1;
}

// What an item's users ask of it.
struct Demand {
  uint64_t access = 0;  // Identifies a region and an index in it. Equal accesses share one evaluation.
  bool is_shared = false;
  double evaluations = 0;
  bool in_memory = false;    // An anchor or a sink wants it, perhaps through views.
  bool in_order = false;     // And those views are only reshapes.
  bool after_setup = false;  // A constant that is used in every run.

  void add(const Demand& other) {
    const bool is_new = access != 0 && access != other.access;
    evaluations = is_new ? evaluations + other.evaluations : std::max(evaluations, other.evaluations);
    is_shared = is_shared || other.is_shared || is_new;
    access = other.access;
    in_memory = in_memory || other.in_memory;
    in_order = in_order || other.in_order;
    after_setup = after_setup || other.after_setup;
  }
};

uint64_t mixed(uint64_t access, int64_t detail) { return hash_of({detail}, access) | 1; }

class Chooser {
 public:
  Chooser(const ItemList& list, const ScheduleCosts& costs, Fusion& fusion)
      : list_(list),
        kernel_cost_(costs.kernel_operations),
        stores_by_index_(costs.stores_by_index),
        fusion_(fusion),
        costs_(list.items.size()),
        demands_(list.items.size()) {}

  void run() {
    const auto count = static_cast<ItemId>(list_.items.size());
    for (ItemId id = 0; id < count; ++id) {
      if (list_.is_live[id]) costs_[id] = cost_of(id);
    }
    for (const Sink& sink : list_.sinks) demands_[sink.item] = memory_demand(sink.item);
    for (ItemId id = count - 1; id >= 0; --id) {
      if (!list_.is_live[id]) continue;
      if (is_free(id) && is_worth_storing(id)) fusion_.roles[id].is_stored = true;
      for (size_t k = 0; k < item(id).inputs.size(); ++k) pass_demand(id, k);
    }
  }

 private:
  const Item& item(ItemId id) const { return list_.items[id]; }

  bool is_free(ItemId id) const {
    const Role& role = fusion_.roles[id];
    return item(id).is_inlinable() && !role.is_held && !role.is_stored;
  }

  double cost_of(ItemId id) const {
    const Item& it = item(id);
    if (!is_free(id)) return it.kind == Kind::kConstant && typical_count(it.shape) == 1 ? 0 : kLoadCost;
    double cost = own_cost(it);
    for (size_t k = 0; k < it.inputs.size(); ++k) {
      const ItemId input = it.inputs[k];
      if (k > 0 && input == it.inputs[k - 1]) continue;
      // A dear operand with several users is itself stored as soon as it would be repeated.
      double part = costs_[input] > kCheapCost && item(input).users.size() > 1 ? kLoadCost : costs_[input];
      if (it.op.is<ir::Pointwise>() && item(input).shape != it.shape) part = std::min(part, 1.0);
      cost += part;
    }
    return cost;
  }

  // Whether a kernel that runs anyway could write it wherever it is wanted.
  bool is_written_anyway(ItemId id, int32_t segment) const {
    const Item& it = item(id);
    if (it.segment != segment) return false;
    if (fusion_.roles[id].is_held || it.is_empty()) return true;
    const bool keeps_rows = it.op.is<ir::Reshape>() && !it.shape.empty() && !item(it.inputs[0]).shape.empty() &&
                            it.shape.back() == item(it.inputs[0]).shape.back();
    return (keeps_rows || it.op.is<ir::Concat>()) && it.users.size() == 1 &&
           std::ranges::all_of(it.inputs, [&](ItemId input) { return is_written_anyway(input, segment); });
  }

  // That cast's kernel can store the item too, so storing it costs no launch.
  bool has_stored_cast(ItemId id) const {
    return std::ranges::any_of(item(id).users, [&](ItemId user) {
      const auto* pointwise = item(user).op.get_if<ir::Pointwise>();
      const Role& role = fusion_.roles[user];
      return pointwise != nullptr && pointwise->scalar == ir::Scalar::kCast && role.is_stored &&
             role.group == kNoGroup && item(user).segment == item(id).segment;
    });
  }

  bool is_worth_storing(ItemId id) const {
    const Item& it = item(id);
    const Demand& demand = demands_[id];
    if (it.is_view()) return false;
    if (fusion_.roles[id].group != kNoGroup) return demand.in_order;  // Its reduction recomputes it regardless.
    const double count = typical_count(it.shape);
    if (demand.in_order || (demand.in_memory && (demand.is_shared || demand.evaluations > count))) return true;
    if (it.op.is<ir::Concat>() &&
        std::ranges::all_of(it.inputs, [&](ItemId input) { return is_written_anyway(input, it.segment); })) {
      return true;
    }
    if (demand.after_setup) return costs_[id] > (count <= kSmallConstant ? kLoadCost : kCheapCost);
    if (costs_[id] > kDearCost && demand.evaluations > count && has_stored_cast(id)) return true;
    return costs_[id] > kCheapCost && (demand.evaluations - count) * costs_[id] > kernel_cost_;
  }

  Demand memory_demand(ItemId id) const {
    return {.access = mixed(1, id), .evaluations = typical_count(item(id).shape), .in_memory = true, .in_order = true};
  }

  // What the item asks of an operand that it reads element for element.
  Demand own_demand(ItemId id, ItemId input) const {
    const Item& it = item(id);
    const Role& role = fusion_.roles[id];
    if (it.updates_cache && stores_by_index_ && input != it.inputs[0]) {
      return {.access = mixed(2, id), .evaluations = typical_count(item(it.inputs[1]).shape)};
    }
    if (it.kind >= Kind::kProduct) return memory_demand(input);
    if (it.kind == Kind::kReduce) {
      return {.access = hash_of(role.reduced_index, role.group) | 1, .evaluations = typical_count(item(input).shape)};
    }
    if (role.is_held) return {.access = hash_of(role.index, role.group) | 1, .evaluations = typical_count(it.shape)};
    if (!role.is_stored) return demands_[id];
    if (!it.op.is<ir::Concat>()) return {.access = mixed(2, id), .evaluations = typical_count(it.shape)};
    return item(input).op.is<ir::Concat>() ? memory_demand(input)
                                           : Demand{mixed(2, id), false, typical_count(item(input).shape)};
  }

  void pass_demand(ItemId id, size_t operand) {
    const Item& it = item(id);
    const ItemId input = it.inputs[operand];
    Demand demand = own_demand(id, input);
    if (is_free(id)) {
      demand.in_memory = demand.in_memory && it.kind == Kind::kView;
      demand.in_order = demand.in_order && it.op.is<ir::Reshape>();
    }
    if (it.op.is<ir::Pointwise>()) {
      if (item(input).shape != it.shape) demand.access = hash_of(item(input).shape, demand.access) | 1;
    } else if (it.is_inlinable() && it.kind != Kind::kConvert) {
      demand.access = mixed(mixed(demand.access, id), static_cast<int64_t>(operand));
    }
    if (item(input).segment != it.segment) {
      demand.after_setup = item(input).segment == kSetupSegment;
      // The user may be in a loop. What it wants in memory is its own to write.
      demand.evaluations *= 2;
      if (it.is_view()) demand.in_memory = demand.in_order = false;
    }
    demands_[input].add(demand);
  }

  const ItemList& list_;
  double kernel_cost_;
  bool stores_by_index_;
  Fusion& fusion_;
  std::vector<double> costs_;
  std::vector<Demand> demands_;
};

}  // namespace

void choose_stored(const ItemList& list, const ScheduleCosts& costs, Fusion& fusion) {
  Chooser(list, costs, fusion).run();
}

}  // namespace cam::lower
