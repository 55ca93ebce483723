#include "cpu/epilogue.h"

#include <algorithm>

namespace cam::cpu {
namespace {

using ir::Scalar;
using lower::Expr;
using lower::ExprId;

Dim dense_index(const Region& region, int begin, int end) {
  Dim index = 0;
  for (int k = begin; k < end; ++k) index = index * region.axes[k] + region.axis(k);
  return index;
}

std::optional<RowMajor> as_row_major(const Region& region, int batch_axes, BufferId buffer, const Dim& offset) {
  const int last = static_cast<int>(region.axes.size()) - 1;
  std::optional<Dim> stride = region.axes[last];
  for (int k = batch_axes; k < last; ++k) {
    if (!region.axis(k).is_constant()) stride = ir::stride_of(offset, k);
  }
  if (!stride) return {};
  const Dim start = offset - *stride * dense_index(region, batch_axes, last) - region.axis(last);
  Dim corner = start;
  for (int k = 0; k < batch_axes; ++k) corner = corner.with_variable(k, 0);
  if (corner.has_variables()) return {};
  for (int k = batch_axes; k <= last; ++k) {
    if (start.uses_variable(k)) return {};
  }
  return RowMajor{buffer, start, *stride};
}

// The one expression that uses `id`, if nothing else does.
std::optional<ExprId> only_user(const Region& region, ExprId id) {
  if (std::ranges::any_of(region.stores, [&](const lower::Store& store) { return store.value == id; })) return {};
  std::optional<ExprId> user;
  for (ExprId k = id + 1; k < std::ssize(region.exprs); ++k) {
    const auto uses = std::ranges::count(region.exprs[k].arguments, id);
    if (uses > 1 || (uses == 1 && user)) return {};
    if (uses == 1) user = k;
  }
  return user;
}

bool absorb_addend(const Region& region, int batch_axes, const Expr& addend, Epilogue& fused) {
  if (addend.kind != Expr::Kind::kLoad || addend.type != DataType::kF32 || addend.guard != lower::kNoExpr) return false;
  const std::optional<RowMajor> place = as_row_major(region, batch_axes, addend.buffer, addend.index);
  if (!place || fused.addends.size() == Output().addends.size()) return false;
  fused.addends.push_back(*place);
  return true;
}

bool absorb_activation(const Region& region, const Expr& expr, Epilogue& fused) {
  if (expr.scalar == Scalar::kRelu) {
    fused.low = 0;
  } else if (expr.scalar == Scalar::kClamp) {
    const Expr& low = region.exprs[expr.arguments[1]];
    const Expr& high = region.exprs[expr.arguments[2]];
    if (low.kind != Expr::Kind::kLiteral || high.kind != Expr::Kind::kLiteral || !(low.real <= high.real)) return false;
    fused.low = static_cast<float>(low.real);
    fused.high = static_cast<float>(high.real);
  } else if (expr.arguments.size() == 1 && map_function(expr.scalar, DataType::kF32) != nullptr) {
    fused.activation = expr.scalar;
  } else {
    return false;
  }
  return true;
}

// Follows the chain from the anchor as far as an Epilogue can express it, and gives its last link.
ExprId absorb_chain(const Region& region, int batch_axes, ExprId last, Epilogue& fused) {
  while (const std::optional<ExprId> next = only_user(region, last)) {
    const Expr& expr = region.exprs[*next];
    if (expr.kind != Expr::Kind::kScalar || compute_type(expr.type) != DataType::kF32) break;
    if (expr.scalar != Scalar::kAdd) return absorb_activation(region, expr, fused) ? *next : last;
    if (!absorb_addend(region, batch_axes, region.exprs[expr.arguments[expr.arguments[0] == last ? 1 : 0]], fused))
      break;
    last = *next;
  }
  return last;
}

}  // namespace

Output Epilogue::bind(const Frame& frame, std::span<const int64_t> batch) const {
  const auto address = [&](const RowMajor& place) {
    return static_cast<float*>(frame.addresses[place.buffer]) + place.offset.evaluate(frame.symbols, batch);
  };
  Output output{address(destination), frame(destination.row_stride), {}, low, high};
  for (size_t k = 0; k < addends.size(); ++k) output.addends[k] = {address(addends[k]), frame(addends[k].row_stride)};
  if (activation) output.activation = map_function(*activation, DataType::kF32);
  output.integers = integers;
  return output;
}

SplitEpilogue split_epilogue(const Region& region, int batch_axes, lower::Flow& flow) {
  const auto is_anchor = [](const Expr& expr) { return expr.kind == Expr::Kind::kAnchor; };
  const auto first = std::ranges::find_if(region.exprs, is_anchor);
  SplitEpilogue split;
  split.fused.integers = !is_float(region.anchor->inputs[0].type);
  const DataType type = split.fused.integers ? DataType::kI32 : DataType::kF32;
  auto last = static_cast<ExprId>(first - region.exprs.begin());
  if (!split.fused.integers && std::ranges::count_if(region.exprs, is_anchor) == 1) {
    last = absorb_chain(region, batch_axes, last, split.fused);
  }

  if (region.stores.size() == 1 && region.stores[0].value == last && region.stores[0].type == type) {
    if (const auto place = as_row_major(region, batch_axes, region.stores[0].buffer, region.stores[0].offset)) {
      split.fused.destination = *place;
      return split;
    }
  }
  const auto scratch = static_cast<BufferId>(flow.buffers.size());
  flow.buffers.push_back({.type = type, .count = ir::element_count(region.axes)});
  const Dim offset = dense_index(region, 0, static_cast<int>(region.axes.size()));
  const ir::Shape matrix(region.axes.begin() + batch_axes, region.axes.end());
  split.fused.destination = {scratch, dense_index(region, 0, batch_axes) * ir::element_count(matrix), matrix.back()};
  Region rest = region;
  rest.anchor.reset();
  for (ExprId id = 0; id < std::ssize(rest.exprs); ++id) {
    if (id != last && !is_anchor(rest.exprs[id])) continue;
    rest.exprs[id] = {.kind = Expr::Kind::kLoad, .type = type, .buffer = scratch, .index = offset};
  }
  split.rest = std::move(rest);
  return split;
}

}  // namespace cam::cpu
