// A transposed convolution of stride s meets an input pixel with only one tap in s. The output pixels at one phase,
// or place modulo s, are an ordinary convolution of those taps. So all the phases become the output channels of one
// convolution, whose epilogue interleaves them.
#include "cuda/rewrites/products.h"
#include "passes/rewrite.h"

namespace cam::cuda {
namespace {

using ir::Shape;
using ir::Value;

// Each phase has the same taps, so weights are padded with zeros. A window far shorter than its stride is mostly those.
constexpr double kMostGrowth = 8;

// [O, window..., C] to [phases... * O, taps..., C]. Tap u of phase r is tap r + (taps - 1 - u) * stride - lead.
Value weights_by_phase(ir::Builder& b, Value weights, const Sizes& strides, const Sizes& taps, const Sizes& leads) {
  const int spatial = static_cast<int>(taps.size());
  ir::Pad borders{.before = Shape(weights.rank(), 0), .after = Shape(weights.rank(), 0)};
  Shape split = {weights.dim(0)};
  Shape shape = {weights.dim(0) * element_count(strides)};
  ir::Axes order;
  for (int k = 0; k < spatial; ++k) {
    borders.before[k + 1] = leads[k];
    borders.after[k + 1] = taps[k] * strides[k] - leads[k] - weights.dim(k + 1);
    split.insert(split.end(), {taps[k], strides[k]});
    shape.emplace_back(taps[k]);
    order.push_back(2 * k + 2);
  }
  split.push_back(weights.dim(-1));
  shape.push_back(weights.dim(-1));
  Value arranged = b.reshape(b.add(borders, {weights, b.scalar(weights.type(), 0)}), split);
  order.push_back(0);
  for (int k = 0; k < spatial; ++k) {
    arranged = b.slice(arranged, 2 * k + 1, taps[k] - 1, taps[k], -1);
    order.push_back(2 * k + 1);
  }
  order.push_back(2 * spatial + 1);
  return b.reshape(b.transpose(arranged, order), shape);
}

// [N, places..., phases... * O] to the first `shape` of [N, places * phases..., O].
Value interleave(ir::Builder& b, Value x, const Sizes& strides, const Shape& shape) {
  const int spatial = static_cast<int>(strides.size());
  Shape split(x.shape().begin(), x.shape().end() - 1);
  Shape whole = {x.dim(0)};
  ir::Axes order = {0};
  for (int k = 0; k < spatial; ++k) {
    split.emplace_back(strides[k]);
    whole.push_back(x.dim(k + 1) * strides[k]);
    order.insert(order.end(), {k + 1, k + 1 + spatial});
  }
  split.push_back(shape.back());
  whole.push_back(shape.back());
  order.push_back(2 * spatial + 1);
  x = b.reshape(b.transpose(b.reshape(x, split), order), whole);
  for (int k = 1; k <= spatial; ++k) x = b.slice(x, k, 0, shape[k]);
  return x;
}

Value as_phases(passes::Rewriter& b, const ir::Node& node) {
  const auto* conv = node.op.get_if<ir::Conv>();
  if (conv == nullptr || !conv->transposed || conv->groups != 1 || node.inputs[1].constant() == nullptr) return {};
  const ir::Window& window = conv->window;
  const Sizes ones(window.size.size(), 1);
  if (window.dilations != ones) return {};

  ir::Window plain{.strides = ones, .dilations = ones};
  Sizes leads;
  double growth = 1;
  for (size_t k = 0; k < ones.size(); ++k) {
    if (!window.before[k].is_constant()) return {};
    const int64_t stride = window.strides[k];
    const int64_t before = window.before[k].value();
    if (before < 0 || before >= window.size[k]) return {};
    // How far behind and ahead of its own place any phase reads.
    const int64_t behind = (window.size[k] - 1 - before) / stride;
    const int64_t ahead = ceil_div(before, stride);
    plain.size.push_back(behind + ahead + 1);
    plain.before.emplace_back(behind);
    plain.output.push_back(ir::ceil_div(window.output[k], stride));
    leads.push_back(ahead * stride - before);
    growth *= static_cast<double>(plain.size[k] * stride) / static_cast<double>(window.size[k]);
  }
  if (growth > kMostGrowth) return {};
  const Value weights = weights_by_phase(b, node.inputs[1], window.strides, plain.size, leads);
  const Value phases = b.add(ir::Conv{plain}, {node.inputs[0], weights}, node.output().type());
  return interleave(b, phases, window.strides, node.output().shape());
}

}  // namespace

void split_into_phases(ir::Graph& graph) { passes::rewrite(graph, {as_phases}); }

}  // namespace cam::cuda
