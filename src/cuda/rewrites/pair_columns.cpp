// A rotary embedding mixes each column of a projection with the one half a head away. With the first halves' weights
// and the second halves' as twins, one thread has both sums, and the mixing is part of the product's epilogue.
//
// No spelling is matched. Each value that leaves the views and pointwise work after a projection is traced back at
// symbolic coordinates, and qualifies if it needs only its own pair of columns, and tables that all heads share.
#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <optional>
#include <set>
#include <unordered_set>
#include <utility>

#include "cuda/rewrites/products.h"
#include "cuda/rewrites/projections.h"
#include "lower/index_map.h"
#include "passes/rewrite.h"
#include "passes/shapes.h"

namespace cam::cuda {
namespace {

using ir::Dim;
using ir::Node;
using ir::Shape;
using ir::Value;
using lower::Index;
using passes::op_of;
using passes::operand;

constexpr int64_t kLane = 8;  // A half is stored in runs of this many columns.
constexpr size_t kMostMixingNodes = 64;
constexpr int kMostVisits = 4096;        // Of those nodes, in tracing one projection.
constexpr int64_t kMostBlocksAHead = 8;  // A head that is rotated only in part has several blocks.
constexpr int kDeepestTable = 8;

// Whether the second half of each row repeats the first whatever the weights are, in a constant that a refit may
// replace.
bool has_equal_halves(const std::vector<ir::Recipe>& recipes, int64_t place, int depth) {
  const ir::Recipe& step = recipes[place];
  const Shape& shape = step.type.shape;
  if (shape.empty() || shape.back().is(1)) return true;
  if (const auto* concat = step.op.get_if<ir::Concat>())
    return concat->axis == std::ssize(shape) - 1 && step.inputs.size() == 2 && step.inputs[0] == step.inputs[1];
  const auto repeats = [&](int64_t input) { return depth > 0 && has_equal_halves(recipes, input, depth - 1); };
  if (step.op.is<ir::Pointwise>()) return std::ranges::all_of(step.inputs, repeats);
  if (!step.op.is<ir::Reshape>()) return false;
  const Shape& before = recipes[step.inputs[0]].type.shape;
  return !before.empty() && before.back() == shape.back() && repeats(step.inputs[0]);
}

// The same for any value, such as the tables of a rotation.
bool has_equal_halves(const ir::Graph& graph, Value x, int depth = kDeepestTable) {
  if (x.rank() == 0 || x.dim(-1).is(1)) return true;
  if (!x.dim(-1).is_constant() || x.dim(-1).value() % 2 != 0) return false;
  if (const Tensor* table = x.constant()) {
    const int64_t half = table->sizes().back() / 2 * byte_size(x.type());
    for (int64_t row = 0; row < table->byte_count(); row += 2 * half) {
      if (std::memcmp(table->data() + row, table->data() + row + half, half) != 0) return false;
    }
    return true;
  }
  const Node& node = *x.node;
  if (const auto* table = node.op.get_if<ir::Constant>()) {
    const bool is_as_made =
        table->recipe < std::ssize(graph.recipes) && graph.recipes[table->recipe].type.shape == x.shape();
    return is_as_made && has_equal_halves(graph.recipes, table->recipe, depth);
  }
  if (const auto* concat = node.op.get_if<ir::Concat>())
    return concat->axis == x.rank() - 1 && node.inputs.size() == 2 && node.inputs[0] == node.inputs[1];
  const auto repeats = [&](Value input) { return depth > 0 && has_equal_halves(graph, input, depth - 1); };
  if (node.op.is<ir::Pointwise>()) return std::ranges::all_of(node.inputs, repeats);
  return node.op.is<ir::Reshape>() && node.inputs[0].rank() > 0 && node.inputs[0].dim(-1) == x.dim(-1) &&
         repeats(node.inputs[0]);
}

// The views and pointwise work that follow a projection.
struct Mixing {
  Value projection;
  std::unordered_set<const Node*> nodes;
  ir::Values exits;  // Their values that other nodes use.

  bool holds(Value x) const { return x == projection || nodes.contains(x.node); }
};

bool only_reorders(const Node& node) { return node.op.is<ir::Reshape>() || node.op.is<ir::Transpose>(); }

bool can_join(const Mixing& mixing, const Node& node) {
  if (node.op.is<ir::Concat>()) return std::ranges::all_of(node.inputs, [&](Value x) { return mixing.holds(x); });
  return node.op.is<ir::Pointwise>() || node.op.is<ir::Slice>() || only_reorders(node);
}

std::optional<Mixing> mixing_after(Value projection, const Users& users) {
  Mixing mixing{projection};
  ir::Values members{projection};
  const auto users_of_member = [&](Value x) {
    const auto found = users.find(x.node);
    return found != users.end() ? found->second : std::vector<const Node*>();
  };
  for (size_t k = 0; k < members.size() && members.size() <= kMostMixingNodes; ++k) {
    for (const Node* user : users_of_member(members[k])) {
      if (user == nullptr || mixing.nodes.contains(user) || !can_join(mixing, *user)) continue;
      mixing.nodes.insert(user);
      members.push_back(user->output());
    }
  }
  const auto is_concat = [](Value x) { return x.node->op.is<ir::Concat>(); };
  if (members.size() > kMostMixingNodes || std::ranges::none_of(members, is_concat)) return {};
  for (Value x : members) {
    if (std::ranges::all_of(users_of_member(x), [&](const Node* user) { return mixing.nodes.contains(user); }))
      continue;
    while (only_reorders(*x.node)) x = operand(x, 0);
    if (std::ranges::count(mixing.exits, x) == 0) mixing.exits.push_back(x);
  }
  return mixing;
}

struct Element {
  Value of;
  Index at;
};

// What an element is computed from. Nothing where a Concat's part cannot be told.
std::vector<Element> operands_at(const Element& element) {
  const Node& node = *element.of.node;
  Index at = element.at;
  if (node.op.is<ir::Reshape>())
    return {{node.inputs[0], lower::reshape_index(at, element.of.shape(), node.inputs[0].shape())}};
  if (const auto* transpose = node.op.get_if<ir::Transpose>())
    return {{node.inputs[0], passes::permuted(at, passes::inverse(transpose->order))}};
  if (const auto* slice = node.op.get_if<ir::Slice>()) {
    for (size_t k = 0; k < at.size(); ++k) at[k] = slice->starts[k] + at[k] * slice->steps[k];
    return {{node.inputs[0], at}};
  }
  std::vector<Element> operands;
  const auto* concat = node.op.get_if<ir::Concat>();
  for (const Value input : node.inputs) {
    if (concat == nullptr) {
      operands.push_back({input, lower::broadcast_index(at, input.shape())});
      continue;
    }
    Dim& along = at[concat->axis];
    if (along.range().min >= 0 && ir::provably_less_equal(along + 1, input.dim(concat->axis))) return {{input, at}};
    along = along - input.dim(concat->axis);
  }
  return operands;
}

using Places = std::unordered_map<const Node*, size_t>;  // In the graph's order.
using Halves = std::array<Value, 2>;

// The columns of the new projection that hold an exit.
struct Span {
  Value exit;
  int64_t first = 0, count = 0;
  ir::Axes order;  // Transposed by this, the exit lies as the projection does.

  Shape ordered_shape() const { return passes::permuted(exit.shape(), order); }
};

// Builds a projection whose columns are already mixed. It sees them as blocks of two halves.
class Pairer {
 public:
  Pairer(ir::Builder& b, const Mixing& mixing, const Places& places)
      : b_(b),
        mixing_(mixing),
        places_(places),
        rows_(mixing.projection.shape().begin(), mixing.projection.shape().end() - 1),
        columns_(mixing.projection.dim(-1).value()) {}

  const std::vector<Span>& spans() const { return spans_; }

  // None if the exits do not qualify.
  Value build() {
    if (!find_spans()) return {};
    for (const int side : {0, 1}) sums_[side] = half_of_projection(side);
    Halves all;
    for (size_t k = spans_.size(); k-- > 0;) {
      const std::optional<Halves> own = mixed(spans_[k]);
      if (!own) return {};
      const Value end = b_.integer(DataType::kI64, (spans_[k].first + spans_[k].count) / (2 * half_));
      const Value blocks = b_.iota(columns_ / (2 * half_), static_cast<int>(rows_.size()), sums_[0].rank());
      all = all[0] ? chosen(b_.pointwise(ir::Scalar::kLess, {blocks, end}), *own, all) : *own;
    }
    for (Value& half : all) half = b_.cast(half, mixing_.projection.type());
    return b_.reshape(b_.concat({all[0], all[1]}, -2), mixing_.projection.shape());
  }

 private:
  Shape with_rows(Shape rows, const Shape& rest) const {
    rows.insert(rows.end(), rest.begin(), rest.end());
    return rows;
  }

  void note_reads(const Element& element, std::set<int64_t>& places) {
    if (!mixing_.holds(element.of) || ++visits_ > kMostVisits) return;
    if (element.of == mixing_.projection) {
      places.insert(lower::flatten(element.at, element.of.shape()).typical());
    } else {
      for (const Element& each : operands_at(element)) note_reads(each, places);
    }
  }

  // The places in the projection, at its typical shape, that one element needs.
  std::set<int64_t> reads_of(Value exit, const Index& at) {
    std::set<int64_t> places;
    note_reads({exit, at}, places);
    return places;
  }

  // The exit's axes, by how far a step along each moves in the projection. One that stays put picks the half.
  ir::Axes order_of(const Span& span) {
    std::vector<int64_t> strides;
    for (int axis = 0; axis < span.exit.rank(); ++axis) {
      Index at(span.exit.rank(), 0);
      at[axis] = span.exit.dim(axis).is(1) ? 0 : 1;
      const std::set<int64_t> places = reads_of(span.exit, at);
      strides.push_back(places.empty() || *places.begin() == span.first ? half_ : *places.begin() - span.first);
    }
    ir::Axes order(strides.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int axis) { return strides[axis]; });
    return order;
  }

  // Guesses from each exit's first element. Tracing then confirms or refutes it.
  bool find_spans() {
    for (const Value exit : mixing_.exits) {
      const std::set<int64_t> columns = reads_of(exit, Index(exit.rank(), 0));
      const std::optional<Dim> count = ir::exact_div(ir::element_count(exit.shape()), ir::element_count(rows_));
      if (columns.empty() || !count || !count->is_constant() || exit.type() != mixing_.projection.type()) return false;
      half_ = std::max(half_, *columns.rbegin() - *columns.begin());
      spans_.push_back({exit, *columns.begin(), count->value()});
    }
    if (half_ == 0 || std::ranges::count(mixing_.exits, mixing_.projection) > 0 || half_ % kLane != 0 ||
        columns_ % (2 * half_) != 0)
      return false;
    std::ranges::sort(spans_, {}, &Span::first);
    int64_t end = 0;
    for (Span& span : spans_) {
      span.order = order_of(span);
      if (span.first < end || span.first % (2 * half_) != 0 || span.count % (2 * half_) != 0) return false;
      end = span.first + span.count;
    }
    return end <= columns_;
  }

  Value half_of_projection(int side) {
    const int64_t blocks = columns_ / (2 * half_);
    const Value half = columns_of(b_, mixing_.projection, [&](Value x, int axis) {
      Shape shape = x.shape();
      shape[axis] = half_;
      shape.insert(shape.begin() + axis, {blocks, 2});
      const Value picked = b_.slice(b_.reshape(x, shape), axis + 1, side, 1);
      shape = x.shape();
      shape[axis] = columns_ / 2;
      return b_.reshape(picked, shape);
    });
    return b_.reshape(half, with_rows(rows_, {blocks, 1, half_}));
  }

  Halves chosen(Value condition, const Halves& if_true, const Halves& if_false) {
    Halves result = if_true;
    for (const int side : {0, 1}) {
      if (if_true[side] != if_false[side])
        result[side] = b_.pointwise(ir::Scalar::kSelect, {condition, if_true[side], if_false[side]});
    }
    return result;
  }

  // The span's expression, applied to every block.
  std::optional<Halves> mixed(const Span& span) {
    for (int64_t period = 1; period <= kMostBlocksAHead; ++period) {
      if (span.count / (2 * half_) % period != 0) continue;
      std::optional<Halves> all = traced_blocks(span, period, 0);
      for (int64_t phase = 1; all && phase < period; ++phase) {
        const std::optional<Halves> own = traced_blocks(span, period, phase);
        all = own ? std::optional(chosen(at_phase(span, period, phase), *own, *all)) : std::nullopt;
      }
      if (all) return all;
    }
    return {};
  }

  Value at_phase(const Span& span, int64_t period, int64_t phase) {
    Tensor flags(DataType::kBool, {columns_ / (2 * half_), 1, 1});
    for (int64_t block = 0; block < flags.count(); ++block)
      flags.set_integer(block, (block - span.first / (2 * half_) - phase) % period == 0 ? 1 : 0);
    return b_.constant(flags);
  }

  Dim place_in_half() const { return Dim::variable(static_cast<int>(rows_.size()) + 1, half_); }

  std::optional<Halves> traced_blocks(const Span& span, int64_t period, int64_t phase) {
    const Dim head = Dim::variable(static_cast<int>(rows_.size()), span.count / (2 * half_ * period));
    const Dim column = (head * period + phase) * 2 * half_ + place_in_half();
    Halves halves;
    for (const int side : {0, 1}) {
      const Index at = with_rows(lower::variables_of(rows_), {column + side * half_});
      const Index ordered = lower::reshape_index(at, with_rows(rows_, {span.count}), span.ordered_shape());
      halves[side] = traced({span.exit, passes::permuted(ordered, passes::inverse(span.order))}, span.first + column);
      if (!halves[side]) return {};
    }
    return halves;
  }

  // In terms of the sums at `column` and half a block on.
  Value traced(const Element& element, const Dim& column) {
    if (++visits_ > kMostVisits) return {};
    if (!mixing_.holds(element.of)) return table(element);
    if (element.of == mixing_.projection) {
      for (const int side : {0, 1}) {
        if (element.at == with_rows(lower::variables_of(rows_), {column + side * half_})) return sums_[side];
      }
      return {};
    }
    ir::Values inputs;
    for (const Element& each : operands_at(element)) inputs.push_back(traced(each, column));
    if (inputs.empty() || std::ranges::count(inputs, Value{}) > 0) return {};
    if (op_of<ir::Pointwise>(element.of) == nullptr) return inputs[0];
    return b_.add(element.of.node->op, inputs, element.of.type());
  }

  // An operand that may vary with the row and with the place in a half, but not with the head.
  Value table(const Element& element) {
    const Value x = available(element.of, kDeepestTable);
    if (!x || x.rank() == 0) return x;
    const Dim flat = lower::flatten(element.at, x.shape());
    Shape rows = rows_;
    for (int k = 0; k < std::ssize(rows); ++k) rows[k] = flat.uses_variable(k) ? rows[k] : 1;
    const std::optional<Dim> width = ir::exact_div(ir::element_count(x.shape()), ir::element_count(rows));
    if (!width || !width->is_constant()) return {};
    Dim start = flat - lower::flatten(lower::variables_of(rows), rows) * *width;
    const int64_t count = start.is_constant() ? 1 : half_;
    if (!start.is_constant()) start = start - place_in_half();
    if (!start.is_constant() || start.value() < 0 || start.value() + count > width->value()) return {};
    if (start.is(half_) && width->is(2 * half_) && x.dim(-1) == *width && has_equal_halves(b_.graph(), x)) start = 0;
    return b_.slice(b_.reshape(x, with_rows(rows, {1, 1, *width})), -1, start, count);
  }

  // The value, or a copy of it if the graph defines it only after the projection.
  Value available(Value x, int depth) {
    const Node& node = *x.node;
    if (mixing_.holds(x) || ++visits_ > kMostVisits) return {};
    if (places_.at(&node) < places_.at(mixing_.projection.node)) return x;
    const bool is_plain = node.op.is<ir::Constant>() || node.op.is<ir::Pointwise>() || only_reorders(node) ||
                          node.op.is<ir::Slice>() || node.op.is<ir::Expand>() || node.op.is<ir::Concat>() ||
                          node.op.is<ir::Gather>() || node.op.is<ir::Iota>();
    if (!is_plain || depth == 0) return {};
    ir::Values inputs = node.inputs;
    for (Value& input : inputs) input = available(input, depth - 1);
    if (std::ranges::count(inputs, Value{}) > 0) return {};
    return b_.add_node(node.op, inputs, node.outputs).output();
  }

  ir::Builder& b_;
  const Mixing& mixing_;
  const Places& places_;
  Shape rows_;
  int64_t columns_;
  int64_t half_ = 0;
  int visits_ = 0;
  std::vector<Span> spans_;
  Halves sums_;  // Each is [rows..., blocks, 1, half].
};

// Whether two halves of it would run as twins.
bool suits_twins(const Node& node) {
  if (node.outputs.size() != 1 || !is_projection(node.output())) return false;
  const Value weights = node.inputs[1];
  const Shape& shape = node.outputs[0].shape;
  return is_float(weights.type()) && byte_size(weights.type()) == 2 && ir::is_static(weights.shape()) &&
         weights.dim(1).value() % kLane == 0 &&
         ir::element_count({shape.begin(), shape.end() - 1}).range().min >= kLeastTwinRows;
}

Value end_of_epilogue(Value x, const Users& users) {
  for (int depth = 0; depth < kLongestEpilogue; ++depth) {
    const auto found = users.find(x.node);
    const Node* next = found != users.end() && found->second.size() == 1 ? found->second[0] : nullptr;
    if (next == nullptr || !next->op.is<ir::Pointwise>() || next->outputs[0].shape != x.shape()) break;
    x = next->output();
  }
  return x;
}

// Queries and keys are mixed alike, which shows once equal nodes have been merged. One select then serves both.
Value drop_covered_select(passes::Rewriter& /*b*/, const Node& node) {
  const auto bound_of = [](Value x) {
    const bool is_bounded =
        passes::is_scalar(x, ir::Scalar::kSelect) && passes::is_scalar(operand(x, 0), ir::Scalar::kLess);
    return is_bounded ? passes::splat(operand(operand(x, 0), 1)) : std::nullopt;
  };
  const std::optional<double> own = bound_of(node.output());
  if (!own) return {};
  const Value other = node.inputs[2];
  const std::optional<double> wider = bound_of(other);
  const bool covers = wider && *own < *wider && operand(operand(other, 0), 0) == operand(node.inputs[0], 0) &&
                      operand(other, 1) == node.inputs[1];
  return covers && other.type() == node.output().type() && other.shape() == node.output().shape() ? other : Value{};
}

class PairFinder {
 public:
  explicit PairFinder(ir::Graph& graph) : graph_(graph), users_(users_of(graph)) {
    passes::for_each_node(graph.body, [&](const Node& node) { places_.emplace(&node, places_.size()); });
  }

  // The graph changes only once every projection has been traced.
  void run() {
    passes::for_each_node(graph_.body, [&](const Node& node) {
      if (!suits_twins(node)) return;
      if (const auto mixing = mixing_after(end_of_epilogue(node.output(), users_), users_)) pair(*mixing);
    });
    if (added_.empty()) return;
    splice(graph_.body);
    passes::rewrite(graph_, {drop_covered_select});
  }

 private:
  void pair(const Mixing& mixing) {
    ir::Block added;
    ir::Builder b(graph_, added);
    ir::Origin origin = mixing.projection.node->origin;
    for (const Node* node : mixing.nodes) origin = ir::merged(origin, node->origin);
    b.set_origin(origin);
    Pairer pairer(b, mixing, places_);
    const Value paired = pairer.build();
    if (!paired) return;
    for (const Span& span : pairer.spans()) {
      const Value ordered = b.reshape(b.slice(paired, -1, span.first, span.count), span.ordered_shape());
      exits_[span.exit.node] = b.transpose(ordered, passes::inverse(span.order));
    }
    added_[mixing.projection.node] = std::move(added);
  }

  void splice(ir::Block& block) {
    for (std::unique_ptr<Node>& own : std::exchange(block.nodes, {})) {
      Node& node = *block.nodes.emplace_back(std::move(own));
      for (ir::Block& nested : node.blocks) splice(nested);
      if (const auto exit = exits_.find(&node); exit != exits_.end()) {
        node.op = ir::Reshape{node.outputs[0].shape};
        node.inputs = {exit->second};
      }
      if (const auto added = added_.find(&node); added != added_.end())
        std::ranges::move(added->second.nodes, std::back_inserter(block.nodes));
    }
  }

  ir::Graph& graph_;
  const Users users_;
  Places places_;
  std::unordered_map<const Node*, ir::Block> added_;  // After each projection.
  std::unordered_map<const Node*, Value> exits_;
};

}  // namespace

void pair_mixed_columns(ir::Graph& graph) { PairFinder(graph).run(); }

}  // namespace cam::cuda
