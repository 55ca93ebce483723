#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "ir/dim_algebra.h"
#include "lower/index_map.h"
#include "lower/tidy.h"

namespace cam::lower {
namespace {

constexpr int kMaxAxes = 10;
// Splitting less than this off the last axis would leave no run for a vector.
constexpr int64_t kMinRun = 8;

std::vector<Dim> offsets_of(const Region& region) {
  std::vector<Dim> offsets;
  for (const Store& store : region.stores) offsets.push_back(store.offset);
  for (const Expr& expr : region.exprs) {
    if (expr.index.has_variables()) offsets.push_back(expr.index);
  }
  return offsets;
}

// New axis k is the product of the old axes runs[k]. All offsets step evenly through a run, so its last axis can stand
// for the whole.
Region regrouped(Region region, const std::vector<std::vector<int>>& runs) {
  Shape axes;
  int inner_axes = 0;
  std::vector<Dim> old_axes(region.axes.size(), 0);
  bool is_unchanged = runs.size() == region.axes.size();
  for (int k = 0; k < std::ssize(runs); ++k) {
    Dim size = 1;
    for (const int axis : runs[k]) size = size * region.axes[axis];
    axes.push_back(size);
    old_axes[runs[k].back()] = Dim::variable(k, size);
    inner_axes += runs[k].back() >= region.outer_axes() ? 1 : 0;
    is_unchanged = is_unchanged && runs[k].back() == k;
  }
  return is_unchanged ? std::move(region) : with_axes(region, std::move(axes), inner_axes, old_axes);
}

// Sorts axes by falling stride in the offset that has a stride on the most of them.
void sort_by_stride(std::vector<int>& axes, const std::vector<Dim>& offsets, size_t rank) {
  std::vector<int64_t> best;
  int64_t best_count = 0;
  for (const Dim& offset : offsets) {
    std::vector<int64_t> strides(rank, INT64_MAX);
    int64_t count = 0;
    for (const int axis : axes) {
      const std::optional<Dim> stride = ir::stride_of(offset, axis);
      if (!stride) count = INT32_MIN;
      if (!stride || stride->is(0)) continue;
      strides[axis] = std::abs(stride->typical());
      ++count;
    }
    if (count > best_count) std::tie(best, best_count) = std::pair(strides, count);
  }
  if (best_count > 0) std::ranges::stable_sort(axes, std::greater(), [&](int axis) { return best[axis]; });
}

Region in_memory_order(Region region) {
  std::vector<int> outer;
  std::vector<int> inner;
  for (int k = 0; k < std::ssize(region.axes); ++k) {
    if (!region.axes[k].is(1)) (k < region.outer_axes() ? outer : inner).push_back(k);
  }
  if (inner.empty() && region.inner_axes > 0) inner.push_back(region.outer_axes());
  std::vector<Dim> offsets = offsets_of(region);
  const bool counts_places = std::ranges::any_of(region.exprs, [](const Expr& expr) {
    return expr.kind == Expr::Kind::kReduce && expr.reduction >= ir::Reduction::kArgMin;
  });
  if (!counts_places) sort_by_stride(inner, offsets, region.axes.size());
  offsets.resize(region.stores.size());
  sort_by_stride(outer, offsets, region.axes.size());
  std::vector<std::vector<int>> runs;
  for (const std::vector<int>* axes : {&outer, &inner}) {
    for (const int axis : *axes) runs.push_back({axis});
  }
  return regrouped(std::move(region), runs);
}

struct Split {
  int axis = 0;
  Dim outer, inner;
};

std::optional<Split> split_for_quotient(const Region& region, const ir::Atom& quotient) {
  for (int axis = 0; axis < std::ssize(region.axes); ++axis) {
    const std::optional<Dim> stride = ir::stride_of(quotient.left, axis);
    const std::optional<Dim> inner = stride ? ir::exact_div(quotient.right, *stride) : std::nullopt;
    const std::optional<Dim> outer = inner ? ir::exact_div(region.axes[axis], *inner) : std::nullopt;
    if (!inner || !outer || inner->is(1) || outer->is(1) || inner->range().min < 0 || outer->range().min < 0) continue;
    if (axis + 1 == std::ssize(region.axes) && inner->typical() < kMinRun) continue;
    return Split{axis, *outer, *inner};
  }
  return {};
}

std::optional<Split> find_split(const Region& region, const Dim& dim) {
  for (const ir::Term& term : dim.terms()) {
    for (const auto& atom : term.factors) {
      if (atom->kind <= ir::Atom::Kind::kVariable || ir::summary_of(*atom).variables == 0) continue;
      if (std::optional<Split> split = find_split(region, atom->left)) return split;
      if (atom->kind != ir::Atom::Kind::kFloorDiv) continue;
      if (std::optional<Split> split = split_for_quotient(region, *atom)) return split;
    }
  }
  return {};
}

Region with_split(const Region& region, const Split& split) {
  Shape axes = region.axes;
  axes[split.axis] = split.inner;
  axes.insert(axes.begin() + split.axis, split.outer);
  Index old_axes = variables_of(axes);
  old_axes[split.axis + 1] = old_axes[split.axis] * split.inner + old_axes[split.axis + 1];
  old_axes.erase(old_axes.begin() + split.axis);
  return with_axes(region, axes, region.inner_axes + (split.axis >= region.outer_axes() ? 1 : 0), old_axes);
}

Region without_divisions(Region region) {
  while (std::ssize(region.axes) < kMaxAxes) {
    std::optional<Split> split;
    for (const Dim& offset : offsets_of(region)) {
      if (!split) split = find_split(region, offset);
    }
    if (!split) break;
    region = with_split(region, *split);
  }
  return region;
}

Region with_merged_axes(Region region) {
  const std::vector<Dim> offsets = offsets_of(region);
  const auto continues = [&](int axis) {
    if (axis == 0 || axis == region.outer_axes() || is_unit(region.axes[axis])) return false;
    return std::ranges::all_of(offsets, [&](const Dim& offset) {
      const std::optional<Dim> outer = ir::stride_of(offset, axis - 1);
      const std::optional<Dim> inner = ir::stride_of(offset, axis);
      return outer && inner && *outer == *inner * region.axes[axis];
    });
  };
  std::vector<std::vector<int>> runs;
  for (int axis = 0; axis < std::ssize(region.axes); ++axis) {
    if (!continues(axis)) runs.emplace_back();
    runs.back().push_back(axis);
  }
  return regrouped(std::move(region), runs);
}

}  // namespace

Region with_simplest_axes(Region region) {
  return with_merged_axes(in_memory_order(without_divisions(in_memory_order(std::move(region)))));
}

}  // namespace cam::lower
