#include "cuda/compiler/typical_places.h"

#include <random>

#include "lower/expr_builder.h"

namespace cam::cuda {
namespace {

using lower::Expr;

// A buffer of indices into an axis of this size.
struct Indices {
  lower::BufferId buffer = 0;
  ir::Dim size;
};

std::vector<Indices> indices_of(const lower::Region& region, const std::vector<lower::Buffer>& buffers) {
  if (!region.stages.empty()) return indices_of(region.stages.back(), buffers);
  std::vector<Indices> found;
  const auto* op = region.anchor ? region.anchor->op.get_if<ir::Scatter>() : nullptr;
  for (size_t axis = 0, operand = 2; op != nullptr && axis < op->sources.size(); ++axis) {
    if (op->sources[axis] == ir::kIndexed)
      found.push_back({region.anchor->inputs[operand++].buffer, region.anchor->outputs[0].shape[axis]});
  }
  // A gather in which each point has an index of its own.
  for (const Expr& expr : region.exprs) {
    if (expr.kind != Expr::Kind::kBindIndex || region.anchor || region.axes.empty() || lower::stores_by_index(region))
      continue;
    const Expr& index = region.exprs[expr.arguments[0]];
    // Constant ones, as in a Resize, are mostly in order.
    if (index.kind == Expr::Kind::kLoad && !buffers[index.buffer].is_constant() &&
        index.index.uses_variable(static_cast<int>(region.axes.size()) - 1))
      found.push_back({index.buffer, expr.index});
  }
  return found;
}

}  // namespace

std::optional<Preset> typical_places(const lower::Region& region, const std::vector<lower::Buffer>& buffers,
                                     const ir::Bindings& symbols) {
  std::optional<lower::BufferId> buffer;
  int64_t longest = 0;
  for (const Indices& indices : indices_of(region, buffers)) {
    const int64_t size = indices.size.evaluate(symbols);
    if (size <= longest) continue;
    buffer = indices.buffer;
    longest = size;
  }
  if (!buffer) return {};
  Tensor elements(buffers[*buffer].type, {buffers[*buffer].count.evaluate(symbols)});
  std::minstd_rand random(1);
  for (int64_t k = 0; k < elements.count(); ++k) elements.set_integer(k, static_cast<int64_t>(random()) % longest);
  return Preset{*buffer, std::move(elements)};
}

}  // namespace cam::cuda
