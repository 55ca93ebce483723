// Tensor cores load rows in 16-byte words. Where a product's K is no whole number of them, a kernel that pads the rows
// costs less than loading them piecemeal.
#include "cuda/rewrites/products.h"
#include "passes/rewrite.h"

namespace cam::cuda {
namespace {

using ir::Value;

constexpr int64_t kLeastUses = 32;           // Of each padded element.
constexpr int64_t kLeastProducts = 1 << 24;  // Fewer take no longer than the padding kernel's launch.

Value padded(ir::Builder& b, Value x, int64_t count) {
  ir::Pad words{.before = ir::Shape(x.rank(), 0), .after = ir::Shape(x.rank(), 0)};
  words.after.back() = count;
  return b.add(words, {x, b.scalar(x.type(), 0)});
}

Value align(passes::Rewriter& b, const ir::Node& node) {
  const auto* conv = node.op.get_if<ir::Conv>();
  const auto* matmul = node.op.get_if<ir::MatMul>();
  if (conv != nullptr ? conv->groups != 1 : matmul == nullptr || !matmul->transpose_b) return {};
  const Value x = node.inputs[0];
  const Value weights = node.inputs[1];
  if (!is_float(x.type()) || x.type() == DataType::kF64 || !weights.dim(-1).is_constant()) return {};
  if (matmul != nullptr && weights.rank() != 2) return {};
  const int64_t depth = weights.dim(-1).value();
  const int64_t missing = round_up(depth, 16 / byte_size(x.type())) - depth;
  if (missing == 0 || missing > depth) return {};
  const int64_t uses = ir::element_count(weights.shape()).typical() / depth;
  if (uses < kLeastUses || ir::element_count(x.shape()).typical() < kLeastProducts / uses) return {};
  return b.add(node.op, {padded(b, x, missing), padded(b, weights, missing)}, node.output().type());
}

}  // namespace

void align_depth(ir::Graph& graph) { passes::rewrite(graph, {align}); }

}  // namespace cam::cuda
