// With W' = W diag(gain), (norm(x) gain + shift) W = scale (x W' - mean sum(W')) + shift W. So the second product
// reads the raw x, and corrects its sums with each row's moments, which the first product's epilogue gathers.
#include <algorithm>
#include <unordered_set>

#include "cuda/rewrites/products.h"
#include "cuda/rewrites/projections.h"
#include "cuda/tactics/window_tile.h"
#include "passes/rewrite.h"

namespace cam::cuda {
namespace {

using ir::Dim;
using ir::Node;
using ir::Scalar;
using ir::Value;
using lower::Expr;
using lower::ExprId;
using lower::Region;
using passes::is_scalar;
using passes::op_of;
using passes::operand;

constexpr int64_t kSummaryColumns = 32;
constexpr int64_t kMostColumns = 2048;  // Each thread loads a quarter of a row's summaries.
// Folding saves a launch but costs the products registers, and with them their widest tiles. On an H100 that loses
// from about this size on. A range that starts below it is folded, since small shapes gain more than large ones lose.
constexpr int64_t kMostElements = 1 << 21;
// With wgmma it pays for longer, if only products read the norm and they are deep enough to hide finding its moments.
constexpr int64_t kMostDeepElements = 1 << 22;
constexpr int64_t kLeastDeepColumns = 512;

// ---- The graph's half

// Its weights are a constant or an input.
bool is_narrow_projection(const Node& node) {
  if (!node.op.is<ir::MatMul>() || !node.op.get<ir::MatMul>().transpose_b) return false;
  const Value weights = node.inputs[1];
  return (weights.weights() != nullptr || weights.node->op.is<ir::Parameter>()) && weights.rank() == 2 &&
         is_float(weights.type()) && byte_size(weights.type()) == 2;
}

bool is_weighted_product(const Node& node) { return is_narrow_projection(node) && node.inputs[1].weights() != nullptr; }

bool is_depthwise(const Node& node) {
  const auto* conv = node.op.get_if<ir::Conv>();
  return conv != nullptr && !conv->transposed && conv->window.size.size() <= 2 &&
         node.output().dim(-1).is(conv->groups) && node.inputs[0].dim(-1).is(conv->groups);
}

// Whether it is a few pointwise steps after a product, and so will be in that product's epilogue.
bool follows_product(Value x, int depth = 6) {
  if (is_narrow_projection(*x.node) || is_depthwise(*x.node)) return true;
  const auto* transpose = op_of<ir::Transpose>(x);
  const bool keeps_columns =
      (op_of<ir::Reshape>(x) != nullptr && operand(x, 0).rank() > 0 && operand(x, 0).dim(-1) == x.dim(-1)) ||
      (transpose != nullptr && !transpose->order.empty() && transpose->order.back() == x.rank() - 1);
  if (depth == 0 || (op_of<ir::Pointwise>(x) == nullptr && !keeps_columns)) return false;
  return std::ranges::any_of(x.node->inputs,
                             [&](Value input) { return input.rank() > 0 && follows_product(input, depth - 1); });
}

struct ByColumn {
  Value rest, constant;
};

// Matches `rest` (scalar) `constant`, for a constant that varies along the last axis alone.
std::optional<ByColumn> by_column(Value value, Scalar scalar) {
  if (!is_scalar(value, scalar)) return {};
  for (const int k : {0, 1}) {
    const Tensor* constant = operand(value, k).weights();
    if (constant != nullptr && (constant->count() == 1 || constant->count() == constant->sizes().back())) {
      return ByColumn{operand(value, 1 - k), operand(value, k)};
    }
  }
  return {};
}

bool is_foldable(const Node& node, Users& users, const Target& target) {
  const auto* norm = node.op.get_if<ir::Normalize>();
  if (norm == nullptr) return false;
  const Value x = node.inputs[0];
  if (norm->axes != ir::Axes{x.rank() - 1} || byte_size(x.type()) != 2 || !x.dim(-1).is_constant()) return false;
  if (x.dim(-1).value() % kSummaryColumns != 0 || x.dim(-1).value() > kMostColumns || !follows_product(x)) return false;

  const int64_t elements = ir::element_count(x.shape()).range().min;
  const bool is_deep = target.has_wgmma() && x.dim(-1).value() >= kLeastDeepColumns;
  if (elements > (is_deep ? kMostDeepElements : kMostElements)) return false;

  const Node* last = &node;
  for (const Scalar scalar : {Scalar::kMul, Scalar::kAdd}) {
    const std::vector<const Node*>& next = users[last];
    if (next.size() == 1 && next[0] != nullptr && !next[0]->outputs.empty() && by_column(next[0]->output(), scalar))
      last = next[0];
  }
  if (last->output().type() != x.type()) return false;
  int products = 0;
  for (const Node* user : users[last]) {
    if (user == nullptr || user->outputs.empty()) return false;
    products += is_weighted_product(*user) ? 1 : 0;
    const bool is_residual = is_scalar(user->output(), Scalar::kAdd) && follows_product(user->output());
    if (!is_weighted_product(*user) && (!is_residual || elements > kMostElements)) return false;
  }
  return products > 0;
}

Value wide(ir::Builder& b, Scalar scalar, Value left, Value right) {
  const int rank = std::max(left.rank(), right.rank());
  return b.add(ir::Pointwise{scalar}, {b.with_rank(left, rank), b.with_rank(right, rank)}, DataType::kF32);
}

Value spell_with_moments(ir::Builder& b, const Node& node) {
  const auto& norm = node.op.get<ir::Normalize>();
  const Value x = node.inputs[0];
  const ir::Values moments = b.add_all(ir::Moments{.epsilon = norm.epsilon, .centred = norm.centred}, {x});
  const Value centred = norm.centred ? wide(b, Scalar::kSub, x, moments[0]) : x;
  return b.add(ir::Pointwise{Scalar::kMul}, {centred, moments[1]}, node.output().type());
}

// Matches a product, with its bias if `node` is the addition of one.
Value fold_into_product(passes::Rewriter& b, const Node& node, bool with_bias) {
  const std::optional<ByColumn> bias = with_bias ? by_column(node.output(), Scalar::kAdd) : std::nullopt;
  const Value product = bias ? bias->rest : node.output();
  if (with_bias != bias.has_value() || !is_weighted_product(*product.node) || (bias && !b.used_once(product)))
    return {};
  const std::optional<ByColumn> shift = by_column(operand(product, 0), Scalar::kAdd);
  const Value unshifted = shift ? shift->rest : operand(product, 0);
  const std::optional<ByColumn> gain = by_column(unshifted, Scalar::kMul);
  const Value normalised = gain ? gain->rest : unshifted;
  if (!is_scalar(normalised, Scalar::kMul)) return {};
  const Node& moments = *operand(normalised, 1).node;
  const auto* norm = moments.op.get_if<ir::Moments>();
  if (norm == nullptr) return {};

  const Value weights = operand(product, 1);
  const auto flat = [&](Value v) { return b.reshape(v, {ir::element_count(v.shape())}); };
  const auto row_sums = [&](Value matrix) { return flat(b.add(ir::Reduce{.axes = {1}}, {matrix}, DataType::kF32)); };
  // The sums are of the rounded weights, which is what makes a large mean cancel.
  const Value scaled = gain ? b.cast(wide(b, Scalar::kMul, weights, flat(gain->constant)), weights.type()) : weights;
  Value result = b.add(ir::MatMul{.transpose_b = true}, {moments.inputs[0], scaled}, DataType::kF32);
  if (norm->centred) result = wide(b, Scalar::kSub, result, wide(b, Scalar::kMul, moments.output(0), row_sums(scaled)));
  result = wide(b, Scalar::kMul, result, moments.output(1));

  Value offset = shift ? row_sums(wide(b, Scalar::kMul, weights, flat(shift->constant))) : Value{};
  if (bias) offset = offset ? wide(b, Scalar::kAdd, offset, flat(bias->constant)) : flat(bias->constant);
  return offset ? wide(b, Scalar::kAdd, result, offset) : result;
}

// ---- The schedule's half

// The moments as a kernel of their own.
Region moments_region(const Region& moments, const ir::Moments& norm) {
  const lower::View& x = moments.anchor->inputs[0];
  const Dim columns = x.shape.back();
  Region region{.axes = {ir::element_count(moments.anchor->outputs[0].shape), columns},
                .inner_axes = 1,
                .origin = moments.origin};
  const auto add = [&](Expr expr) {
    region.exprs.push_back(std::move(expr));
    return static_cast<ExprId>(region.exprs.size()) - 1;
  };
  const auto apply = [&](Scalar scalar, std::vector<ExprId> arguments) {
    return add({.kind = Expr::Kind::kScalar, .scalar = scalar, .arguments = std::move(arguments)});
  };
  const ExprId share = add({.real = 1.0 / static_cast<double>(columns.value())});
  const auto mean_of = [&](ExprId id) {
    return apply(Scalar::kMul, {add({.kind = Expr::Kind::kReduce, .arguments = {id}}), share});
  };
  const auto store = [&](const lower::View& view, ExprId id) {
    region.stores.push_back({view.buffer, view.type, view.offset + region.axis(0), id});
  };
  ExprId value = add({.kind = Expr::Kind::kLoad,
                      .type = x.type,
                      .buffer = x.buffer,
                      .index = x.offset + region.axis(0) * columns + region.axis(1)});
  if (norm.centred) {
    const ExprId mean = mean_of(value);
    store(moments.anchor->outputs[0], mean);
    value = apply(Scalar::kSub, {value, mean});
  }
  const ExprId variance = mean_of(apply(Scalar::kMul, {value, value}));
  store(moments.anchor->outputs[1],
        apply(Scalar::kRsqrt, {apply(Scalar::kAdd, {variance, add({.real = norm.epsilon})})}));
  return region;
}

Dim dense_offset(const Region& region) {
  Dim offset;
  for (int k = 0; k < static_cast<int>(region.axes.size()); ++k) offset = offset * region.axes[k] + region.axis(k);
  return offset;
}

bool is_plain_product(const Region& region, const Target& target) {
  return can_be_merged(region, target) && region.anchor->inputs[1].shape.size() == 2;
}

// The store by which `region` writes all of x, row by row.
const lower::Store* whole_store(const Region& region, const lower::View& x, const Target& target) {
  const auto store = std::ranges::find(region.stores, x.buffer, &lower::Store::buffer);
  if (store == region.stores.end() || !(is_plain_product(region, target) || can_summarise_window(region)))
    return nullptr;
  if (region.anchor->summary_store >= 0) return nullptr;
  // A product's rows may land in any order, as when they leave an attention window.
  const int last = static_cast<int>(region.axes.size()) - 1;
  const Dim row_start = store->offset - region.axis(last);
  const bool keeps_rows = is_plain_product(region, target) && !row_start.uses_variable(last) &&
                          row_start.known_multiple() % x.shape.back().value() == 0;
  const bool is_whole = x.offset.is(0) && region.axes.back() == x.shape.back() &&
                        (keeps_rows || store->offset == dense_offset(region)) &&
                        ir::element_count(region.axes) == ir::element_count(x.shape);
  return is_whole ? &*store : nullptr;
}

// Which of a region's loads read the moments' results. Nothing if they cannot become the moments of its own rows.
std::optional<lower::FoldedNorm> moment_loads(const Region& region, const lower::Anchor& moments,
                                              const Target& target) {
  if (!is_plain_product(region, target)) return {};
  lower::FoldedNorm norm;
  for (ExprId id = 0; id < static_cast<ExprId>(region.exprs.size()); ++id) {
    const Expr& load = region.exprs[id];
    if (load.kind != Expr::Kind::kLoad) continue;
    if (load.buffer != moments.outputs[0].buffer && load.buffer != moments.outputs[1].buffer) continue;
    ExprId& slot = load.buffer == moments.outputs[0].buffer ? norm.mean : norm.scale;
    const bool is_own_row = load.index == ir::floor_div(dense_offset(region), region.axes.back());
    if (slot != lower::kNoExpr || load.guard != lower::kNoExpr || !is_own_row) return {};
    slot = id;
  }
  return norm.scale == lower::kNoExpr ? std::nullopt : std::optional(norm);
}

bool reads_any(const Region& region, const std::vector<lower::View>& views) {
  const std::vector<lower::BufferId> read = lower::buffers_read(region);
  return std::ranges::any_of(views, [&](const lower::View& view) { return std::ranges::count(read, view.buffer) > 0; });
}

bool fold_moments(std::vector<lower::Buffer>& buffers, std::vector<Region>& regions, size_t place,
                  const ir::Moments& norm, const Target& target) {
  const lower::Anchor& moments = *regions[place].anchor;
  const lower::View& x = moments.inputs[0];
  const auto is_local = [&](const lower::View& view) {
    return buffers[view.buffer].kind == lower::Buffer::Kind::kScratch;
  };
  if (!std::ranges::all_of(moments.outputs, is_local)) return false;
  const auto before = std::span(regions).first(place);
  const auto producer =
      std::ranges::find_if(before, [&](const Region& region) { return whole_store(region, x, target) != nullptr; });
  if (producer == before.end()) return false;
  std::vector<std::pair<Region*, lower::FoldedNorm>> readers;
  for (Region& region : std::span(regions).subspan(place + 1)) {
    if (!reads_any(region, moments.outputs)) continue;
    const std::optional<lower::FoldedNorm> loads = moment_loads(region, moments, target);
    if (!loads) return false;
    readers.emplace_back(&region, *loads);
  }

  const int64_t columns = x.shape.back().value();
  const int64_t floats_per_row = 2 * columns / kSummaryColumns;
  const auto summaries = static_cast<lower::BufferId>(buffers.size());
  buffers.push_back({.type = DataType::kF32, .count = ir::element_count(moments.outputs[1].shape) * floats_per_row});
  const lower::Store whole = *whole_store(*producer, x, target);
  producer->anchor->summary_store = static_cast<int>(producer->stores.size());
  producer->stores.push_back(
      {summaries, DataType::kF32, 2 * ir::floor_div(whole.offset, kSummaryColumns), whole.value});
  for (auto& [region, loads] : readers) {
    for (const ExprId id : {loads.mean, loads.scale}) {
      if (id == lower::kNoExpr) continue;
      region->exprs[id].buffer = summaries;
      region->exprs[id].index = region->exprs[id].index * floats_per_row;
    }
    region->anchor->norms.push_back({loads.mean, loads.scale, columns, norm.epsilon, norm.centred});
  }
  return true;
}

}  // namespace

void fold_norms_into_weights(ir::Graph& graph, const Target& target) {
  Users users = users_of(graph);
  std::unordered_set<const Node*> foldable;
  passes::for_each_node(graph.body, [&](const Node& node) {
    if (is_foldable(node, users, target)) foldable.insert(&node);
  });
  if (foldable.empty()) return;
  passes::rewrite(graph, {[&](passes::Rewriter& b, const Node& node) {
                    return node.op.is<ir::Normalize>() && foldable.contains(&node) ? spell_with_moments(b, node)
                                                                                   : Value{};
                  }});
  for (const bool with_bias : {true, false}) {
    passes::rewrite(graph,
                    {[&](passes::Rewriter& b, const Node& node) { return fold_into_product(b, node, with_bias); }});
  }
}

void fold_moments_into_products(lower::Schedule& schedule, const Target& target) {
  for (std::vector<Region>& regions : schedule.segments) {
    for (size_t place = regions.size(); place-- > 0;) {
      const auto* norm = regions[place].anchor ? regions[place].anchor->op.get_if<ir::Moments>() : nullptr;
      if (norm == nullptr) continue;
      if (fold_moments(schedule.flow.buffers, regions, place, *norm, target)) {
        regions.erase(regions.begin() + static_cast<ptrdiff_t>(place));
      } else {
        regions[place] = moments_region(regions[place], *norm);
      }
    }
  }
}

}  // namespace cam::cuda
