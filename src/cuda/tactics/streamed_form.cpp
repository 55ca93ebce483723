#include "cuda/tactics/streamed_form.h"

#include <algorithm>
#include <set>

#include "cuda/codegen/loop_nest.h"
#include "lower/expr_builder.h"
#include "lower/flow_runner.h"

namespace cam::cuda {
namespace {

using lower::Expr;
using lower::PackedProduct;
using lower::Region;

constexpr int64_t kMostNormColumns = 8192;
constexpr int64_t kMostFreePoints = 2;
constexpr size_t kMostExprs = 160;

bool stores_only_densely(const Region& region) {
  return region.stores.size() == 1 &&
         region.stores[0].offset == flat_index(region, static_cast<int>(region.axes.size()));
}

bool loads(const Expr& expr, BufferId buffer) { return expr.kind == Expr::Kind::kLoad && expr.buffer == buffer; }

std::optional<Region> as_norm(const Region& stage, const PackedProduct& product) {
  const auto middle = stage.axes.begin() + stage.outer_axes();
  const auto is_other_reduction = [](const Expr& expr) {
    return expr.kind == Expr::Kind::kReduce && (expr.reduction != ir::Reduction::kSum || expr.type != DataType::kF32);
  };
  if (stage.inner_axes == 0 || product.op.routed || product.depth > kMostNormColumns ||
      stage.exprs.size() > kMostExprs || ir::element_count({stage.axes.begin(), middle}) != product.rows ||
      !ir::element_count({middle, stage.axes.end()}).is(product.depth) ||
      std::ranges::any_of(stage.exprs, is_other_reduction)) {
    return {};
  }
  Region norm = reshaped(stage, {product.rows}, {product.depth});
  const bool is_x = norm.stores.size() == 1 && norm.stores[0].buffer == product.x.buffer &&
                    norm.stores[0].offset == offset_in(product.x, {norm.axis(0), norm.axis(1)});
  return is_x ? std::optional(std::move(norm)) : std::nullopt;
}

bool is_twin(const StreamedForm& form, const PackedProduct& other, const Region& region) {
  const PackedProduct& own = form.product;
  const auto alike = [](const std::optional<lower::View>& a, const std::optional<lower::View>& b) {
    return a && b ? a->type == b->type && a->shape == b->shape : !a && !b;
  };
  const auto same = [&](const std::optional<lower::View>& a, const std::optional<lower::View>& b) {
    return alike(a, b) && (!a || (a->buffer == b->buffer && a->offset == b->offset && a->strides == b->strides));
  };
  const lower::Store& handed = form.region->stores[0];
  return own.op.coding == other.op.coding && own.op.block == other.op.block && same(own.x, other.x) &&
         same(own.choices, other.choices) && alike(own.weights, other.weights) && alike(own.scales, other.scales) &&
         alike(own.zeros, other.zeros) && std::ranges::all_of(region.exprs, [&](const Expr& expr) {
           return !loads(expr, handed.buffer) || (expr.index == handed.offset && expr.guard == lower::kNoExpr);
         });
}

// ---- Followers

// Sorts the axes into those of rows, of columns and of neither, by how they move `offset` in the product's result.
std::optional<Follower> follower_by(const Region& region, const Dim& offset, const PackedProduct& product) {
  Follower follower{.region = region};
  std::vector<std::pair<int, Dim>> row_strides;
  Dim start = offset;
  int64_t free_points = 1;
  for (int axis = 0; axis < std::ssize(region.axes); ++axis) {
    const std::optional<Dim> stride = ir::stride_of(offset, axis);
    if (!stride) return {};
    start = start.with_variable(axis, 0);
    if (!stride->is(0) && stride->known_multiple() % product.columns == 0) {
      row_strides.emplace_back(axis, ir::floor_div(*stride, product.columns));
    } else if (!region.axes[axis].is_constant() || !stride->is_constant() || stride->value() < 0) {
      return {};
    } else if (stride->is(0)) {
      follower.free_axes.push_back(axis);
      free_points *= region.axes[axis].value();
    } else {
      follower.column_axes.push_back({axis, stride->value()});
    }
  }
  Dim rows = 1;
  while (follower.row_axes.size() < row_strides.size()) {
    const auto next = std::ranges::find(row_strides, rows, &std::pair<int, Dim>::second);
    if (next == row_strides.end()) return {};
    follower.row_axes.insert(follower.row_axes.begin(), next->first);
    rows = rows * region.axes[next->first];
  }
  if (rows != product.rows || !start.is_constant() || start.value() < 0 || free_points > kMostFreePoints) return {};
  follower.first_column = start.value();
  std::ranges::sort(follower.column_axes, {}, &Follower::Axis::stride);
  int64_t reach = 0;
  for (const Follower::Axis& each : follower.column_axes) {
    if (each.stride <= reach) return {};
    reach += each.stride * (region.axes[each.axis].value() - 1);
  }
  std::ranges::reverse(follower.column_axes);
  return follower.first_column + reach < product.columns ? std::optional(follower) : std::nullopt;
}

bool is_fixed(const Dim& dim, const Follower& follower) {
  Dim rest = dim;
  for (const Follower::Axis& each : follower.column_axes) rest = rest.with_variable(each.axis, 0);
  for (const int axis : follower.free_axes) rest = rest.with_variable(axis, 0);
  return rest.is_constant() &&
         std::ranges::none_of(follower.row_axes, [&](int axis) { return dim.uses_variable(axis); });
}

// The guard as pairs of which the first must be the less. Conditions of other kinds are taken to hold.
void add_bounds(const Follower& follower, ExprId guard, std::vector<std::pair<Dim, Dim>>& bounds) {
  if (guard == lower::kNoExpr) return;
  const std::vector<Expr>& exprs = follower.region.exprs;
  const Expr& expr = exprs[guard];
  if (expr.kind != Expr::Kind::kScalar) return;
  if (expr.scalar == ir::Scalar::kAnd) {
    for (const ExprId part : expr.arguments) add_bounds(follower, part, bounds);
  }
  if (expr.scalar != ir::Scalar::kLess) return;
  Shape sides;
  for (const ExprId side : expr.arguments) {
    if (exprs[side].kind == Expr::Kind::kIndex && is_fixed(exprs[side].index, follower))
      sides.push_back(exprs[side].index);
    if (exprs[side].kind == Expr::Kind::kLiteral && is_integer(exprs[side].type))
      sides.emplace_back(exprs[side].integer);
  }
  if (sides.size() == 2) bounds.emplace_back(sides[0], sides[1]);
}

bool advance(Sizes& place, const Sizes& sizes) {
  for (size_t axis = sizes.size(); axis-- > 0;) {
    if (++place[axis] < sizes[axis]) return true;
    place[axis] = 0;
  }
  return false;
}

using ColumnPairs = std::vector<std::pair<int64_t, int64_t>>;

// Adds (the column whose thread does a point, another that the point reads). False if one may be of another row.
bool add_pairs(const Follower& follower, const Dim& primary, BufferId handed, ColumnPairs& pairs) {
  const Region& region = follower.region;
  Dim own = primary;
  Sizes sizes(region.axes.size(), 1);
  for (const int axis : follower.row_axes) own = own.with_variable(axis, 0);
  for (const Follower::Axis& each : follower.column_axes) sizes[each.axis] = region.axes[each.axis].value();
  for (const int axis : follower.free_axes) sizes[axis] = region.axes[axis].value();
  for (const Expr& expr : region.exprs) {
    if (!loads(expr, handed) || expr.index == primary) continue;
    const Dim distance = expr.index - primary;
    if (!is_fixed(distance, follower)) return false;
    std::vector<std::pair<Dim, Dim>> bounds;
    add_bounds(follower, expr.guard, bounds);
    Sizes place(sizes.size(), 0);
    const auto holds = [&](const auto& bound) {
      return bound.first.evaluate({}, place) < bound.second.evaluate({}, place);
    };
    do {
      const int64_t column = own.evaluate({}, place);
      if (std::ranges::all_of(bounds, holds)) pairs.emplace_back(column, column + distance.evaluate({}, place));
    } while (advance(place, sizes));
  }
  return true;
}

// The distance between the halves of tiles that keep each pair together, or 0.
int64_t pairing_for(const ColumnPairs& pairs, int64_t columns) {
  std::set<int64_t> distances{8};
  for (const auto& [own, other] : pairs) distances.insert(std::abs(other - own));
  for (const int64_t half : distances) {
    if (half == 0 || half % 8 != 0 || (half > 8 && columns % (2 * half) != 0)) continue;
    const auto tile = [&](int64_t column) { return column / (2 * half) * half + column % half / 8; };
    if (std::ranges::all_of(pairs, [&](const auto& pair) {
          return pair.second >= 0 && pair.second < columns && tile(pair.first) == tile(pair.second);
        })) {
      return half;
    }
  }
  return 0;
}

// Tries each of its loads of the product's result as the one that places its points.
bool add_follower(const Region& region, StreamedForm& form, ColumnPairs& pairs) {
  const BufferId handed = form.region->stores[0].buffer;
  for (const Expr& expr : region.exprs) {
    const std::optional<Follower> follower =
        loads(expr, handed) ? follower_by(region, expr.index, form.product) : std::nullopt;
    ColumnPairs more = pairs;
    if (!follower || !add_pairs(*follower, expr.index, handed, more)) continue;
    if (const int64_t pairing = pairing_for(more, form.product.columns); pairing > 0) {
      form.followers.push_back(*follower);
      form.pairing = pairing;
      pairs = std::move(more);
      return true;
    }
  }
  return false;
}

// Each store is a follower of its own, since a loop may have merged ones that read far apart.
bool add_followers(const Region& region, StreamedForm& form, ColumnPairs& pairs) {
  if (region.anchor || region.inner_axes > 0 || !region.stages.empty() || region.exprs.size() > kMostExprs)
    return false;
  return std::ranges::all_of(region.stores, [&](const lower::Store& store) {
    Region part = region;
    part.stores = {store};
    lower::remove_unused_exprs(part);
    return add_follower(part, form, pairs);
  });
}

// Stages may pass each other nothing but x and the product's result, and x only as a factor.
bool shares_only_operands(const Region& chain, const StreamedForm& form) {
  std::vector<BufferId> passed;
  if (form.norm) passed.push_back(form.product.x.buffer);
  if (form.hands_over()) passed.push_back(form.region->stores[0].buffer);
  if (passed != chain.private_buffers) return false;
  for (const Region& writer : chain.stages) {
    for (const BufferId id : lower::buffers_written(writer)) {
      if (form.hands_over() && id == passed.back()) continue;
      for (const Region& reader : chain.stages) {
        if (std::ranges::any_of(reader.exprs, [&](const Expr& expr) { return loads(expr, id); })) return false;
      }
    }
  }
  return true;
}

bool is_cache(const lower::Buffer& buffer) { return buffer.starts_as >= 0; }

}  // namespace

std::optional<StreamedForm> as_streamed(const Region& region, const std::vector<lower::Buffer>& buffers) {
  const std::span<const Region> stages = region.stages.empty() ? std::span(&region, 1) : std::span(region.stages);
  const size_t place = stages[0].anchor || stages.size() == 1 ? 0 : 1;
  const std::optional<PackedProduct> product = as_ring_product(stages[place], buffers);
  if (!product) return {};
  StreamedForm form{*product, &stages[place]};
  if (place > 0 && !(form.norm = as_norm(stages[0], *product))) return {};
  const std::span<const Region> after = stages.subspan(place + 1);
  if (!after.empty() &&
      (!stores_only_densely(*form.region) || compute_type(form.region->stores[0].type) != DataType::kF32))
    return {};
  if (after.size() == 1 && (form.twin = as_ring_product(after[0], buffers))) {
    form.twin_region = after.data();
    if (!is_twin(form, *form.twin, after[0])) return {};
  } else {
    ColumnPairs pairs;
    if (!std::ranges::all_of(after, [&](const Region& stage) { return add_followers(stage, form, pairs); })) return {};
  }
  return shares_only_operands(region, form) ? std::optional(std::move(form)) : std::nullopt;
}

bool has_caches(const std::vector<lower::Buffer>& buffers) { return std::ranges::any_of(buffers, is_cache); }

bool waits_for_memory(const Problem& problem) {
  int64_t bytes = 0;
  for (const lower::Buffer& buffer : problem.buffers) bytes += buffer.is_constant() ? lower::buffer_bytes(buffer) : 0;
  const int64_t caches = std::ranges::count_if(problem.buffers, is_cache), l2_bytes = problem.target.l2_bytes;
  return caches > 0 && bytes > l2_bytes && bytes / caches > l2_bytes / 8;
}

bool is_best_streamed(const Problem& problem) {
  constexpr int64_t kMostRows = 8;
  constexpr int64_t kLeastWeights = 1 << 21;
  if (!problem.target.has_dependent_launch() || !has_caches(problem.buffers)) return false;
  const std::optional<StreamedForm> form = as_streamed(problem.region, problem.buffers);
  return form && !form->product.op.routed && runs_on_tensor_cores(form->product, problem.target) &&
         problem.at(form->product.rows) <= kMostRows && form->product.columns * form->product.depth >= kLeastWeights;
}

}  // namespace cam::cuda
