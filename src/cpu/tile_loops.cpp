// Chooses the two axes that a region's tiles span, so that loads and stores touch whole cache lines.
#include <algorithm>

#include "cpu/tile_program.h"

namespace cam::cpu {
namespace {

using lower::Expr;

bool can_merge(const std::vector<Dim>& offsets, const TileLoop& slow, const TileLoop& fast) {
  return std::all_of(offsets.begin(), offsets.end(), [&](const Dim& offset) {
    if (!offset.uses_variable(slow.variable) && !offset.uses_variable(fast.variable)) return true;
    const auto slow_stride = ir::stride_of(offset, slow.variable);
    const auto fast_stride = ir::stride_of(offset, fast.variable);
    return slow_stride && fast_stride && *slow_stride == *fast_stride * fast.extent;
  });
}

// A merged loop runs the faster axis's variable past its extent, and leaves the slower one at zero.
std::vector<TileLoop> merged_loops(const Region& region, const std::vector<Dim>& offsets, int begin, int end) {
  std::vector<TileLoop> loops;
  for (int k = begin; k < end; ++k) {
    if (region.axes[k].is(1)) continue;
    const TileLoop loop{k, region.axes[k]};
    if (!loops.empty() && !region.axis(k).is_constant() && can_merge(offsets, loops.back(), loop)) {
      loops.back() = {k, loops.back().extent * loop.extent};
    } else {
      loops.push_back(loop);
    }
  }
  return loops;
}

int64_t dense_count(const std::vector<Dim>& accesses, const TileLoop& loop) {
  return std::count_if(accesses.begin(), accesses.end(), [&](const Dim& offset) {
    const auto stride = ir::stride_of(offset, loop.variable);
    return stride && stride->is(1);
  });
}

// The loop along which most accesses are dense; the last among equals.
TileLoop& densest(std::span<TileLoop> loops, const std::vector<Dim>& accesses) {
  return *std::max_element(loops.rbegin(), loops.rend(), [&](const TileLoop& a, const TileLoop& b) {
    return dense_count(accesses, a) < dense_count(accesses, b);
  });
}

void choose_for_map(std::vector<Dim> accesses, TileProgram& program) {
  TileLoop& columns = program.outer.back();
  std::erase_if(accesses, [&](const Dim& offset) { return !offset.uses_variable(columns.variable); });
  TileLoop& rows = densest(std::span(program.outer).first(program.outer.size() - 1), accesses);
  columns.role = kByColumn;
  rows.role = kByRow;
  program.shape = dense_count(accesses, rows) > 0 ? TileShape::kSquare : TileShape::kFlat;
}

void choose_for_reduction(std::vector<Dim> accesses, TileProgram& program) {
  TileLoop& inner = program.inner.back();
  std::erase_if(accesses, [&](const Dim& offset) { return !offset.uses_variable(inner.variable); });
  TileLoop& outer = densest(program.outer, accesses);
  const bool across = dense_count(accesses, outer) > dense_count(accesses, inner);
  inner.role = across ? kByRow : kByColumn;
  outer.role = across ? kByColumn : kByRow;
  program.shape = across ? TileShape::kReducesAcrossRows : TileShape::kReducesAlongRows;
}

}  // namespace

void choose_loops(const Region& region, TileProgram& program) {
  std::vector<Dim> accesses;
  std::vector<Dim> offsets;
  bool reduces = region.inner_axes > 0;
  const int rank = static_cast<int>(region.axes.size());
  program.variable_count = rank;
  for (const Expr& expr : region.exprs) {
    if (expr.kind == Expr::Kind::kLoad) accesses.push_back(expr.index);
    if (expr.kind == Expr::Kind::kIndex) offsets.push_back(expr.index);
    if (expr.kind == Expr::Kind::kReduce) reduces = true;
    if (expr.kind == Expr::Kind::kBindIndex) {
      program.variable_count = std::max(program.variable_count, expr.variable + 1);
    }
  }
  for (const lower::Store& store : region.stores) accesses.push_back(store.offset);
  offsets.insert(offsets.end(), accesses.begin(), accesses.end());
  program.outer = merged_loops(region, offsets, 0, region.outer_axes());
  program.inner = merged_loops(region, offsets, region.outer_axes(), rank);

  const auto pad = [&](std::vector<TileLoop>& loops, size_t count) {
    while (loops.size() < count) loops.insert(loops.begin(), {program.variable_count++, 1});
  };
  pad(program.outer, reduces ? 1 : 2);
  pad(program.inner, reduces ? 1 : 0);
  if (reduces) {
    choose_for_reduction(accesses, program);
  } else {
    choose_for_map(accesses, program);
  }
}

}  // namespace cam::cpu
