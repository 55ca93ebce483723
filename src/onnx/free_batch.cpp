#include "onnx/free_batch.h"

#include <algorithm>

namespace cam::onnx {
namespace {

using ir::Node;
using ir::OpKind;

bool has_batch(const Dim& dim) { return dim.uses_symbol(0); }

bool any_has_batch(ir::Value x, const Axes& axes) {
  return std::ranges::any_of(axes, [&](int axis) { return has_batch(x.dim(axis)); });
}

bool changes_batch_axis(const Node& node) {
  const Shape& from = node.inputs[0].shape();
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (has_batch(from[axis]) && from[axis] != node.outputs[0].shape[axis]) return true;
  }
  return false;
}

bool indexes_batch(ir::Value data, const Axes& sources, const Shape& visited) {
  for (int axis = 0; axis < data.rank(); ++axis) {
    const bool is_whole = sources[axis] != ir::kIndexed && visited[sources[axis]] == data.dim(axis);
    if (!is_whole && has_batch(data.dim(axis))) return true;
  }
  return false;
}

// Widening a Reshape assumes that the batch is the slowest-moving part of its axis.
bool buries_batch(const Node& node) {
  const auto before_batch = [](const Shape& shape) {
    return ir::element_count({shape.begin(), std::ranges::find_if(shape, has_batch)});
  };
  return before_batch(node.inputs[0].shape()) != before_batch(node.outputs[0].shape);
}

bool mixes_samples(const Node& node) {
  switch (node.op.kind()) {
    case OpKind::kReshape: return buries_batch(node);
    case OpKind::kSlice:
    case OpKind::kPad:
    case OpKind::kReduce: return changes_batch_axis(node);
    case OpKind::kConcat: return has_batch(node.outputs[0].shape[node.op.get<ir::Concat>().axis]);
    case OpKind::kGather:
      return indexes_batch(node.inputs[0], node.op.get<ir::Gather>().sources, node.outputs[0].shape);
    case OpKind::kScatter:
      return indexes_batch(node.inputs[0], node.op.get<ir::Scatter>().sources, node.inputs[1].shape());
    case OpKind::kSoftmax: return has_batch(node.inputs[0].dim(node.op.get<ir::Softmax>().axis));
    case OpKind::kNormalize: return any_has_batch(node.inputs[0], node.op.get<ir::Normalize>().axes);
    case OpKind::kScan:
    case OpKind::kSort:
    case OpKind::kMatMul: return has_batch(node.inputs[0].dim(-1));
    case OpKind::kConv:
    case OpKind::kPool: return any_has_batch(node.inputs[0], axis_range(1, node.inputs[0].rank()));
    case OpKind::kAttention: return has_batch(node.inputs[1].dim(2));
    case OpKind::kRecurrent: return has_batch(node.inputs[0].dim(0));
    case OpKind::kDimValues: return std::ranges::any_of(node.op.get<ir::DimValues>().values, has_batch);
    case OpKind::kRequire: {
      const auto& require = node.op.get<ir::Require>();
      const Dim excess = require.left - require.right;
      const int64_t typical = excess.typical();
      return has_batch(excess) && (require.at_most ? typical > 0 : typical != 0);
    }
    default: return false;
  }
}

// Any axis gives each sample the right elements; this is the one that the following nodes most likely expect.
// In the operand, `before` elements precede the batch's axis, and a sample has `beside` along it.
int batch_axis_in(const Shape& target, const Dim& before, const Dim& beside) {
  const auto rank = static_cast<int>(target.size());
  const auto axis_after = [&](const Dim& count) {
    int axis = 0;
    while (axis < rank && ir::element_count(sub_shape(target, 0, axis)) != count) ++axis;
    return axis;
  };
  const int same = axis_after(before);
  if (same < rank && target[same].is(1)) return same;
  // The last axis usually holds features.
  if (const int next = axis_after(before * beside); next < rank - 1 && target[next].is(1)) return next;
  return same < rank - 1 ? same : 0;
}

const Node* find_mixer(const ir::Block& block) {
  for (const auto& node : block.nodes) {
    const auto has_two_batches = [](const ir::TensorType& type) {
      return std::ranges::count_if(type.shape, has_batch) > 1;
    };
    if (mixes_samples(*node) || std::ranges::any_of(node->outputs, has_two_batches)) return node.get();
    for (const ir::Block& inner : node->blocks) {
      if (const Node* found = find_mixer(inner)) return found;
    }
  }
  return nullptr;
}

}  // namespace

Shape at_batch_one(const Shape& shape) {
  Shape single;
  for (const Dim& dim : shape) {
    single.push_back(dim.substitute([](const ir::Atom& atom) {
      return atom.kind == ir::Atom::Kind::kSymbol && atom.symbol.id == 0 ? std::optional<Dim>(1) : std::nullopt;
    }));
  }
  return single;
}

Expr reshape_samples(Expr x, const Shape& target) {
  if (target.empty()) return x.reshape(target);
  const Dim batch = Dim::symbol(x.builder().graph().symbols[0]);
  const Shape single = at_batch_one(x.shape());
  const auto from = static_cast<int>(std::ranges::find_if(x.shape(), has_batch) - x.shape().begin());
  const Dim before = ir::element_count(sub_shape(single, 0, from));
  const int to = batch_axis_in(target, before, single[from]);
  Shape widened = target;
  widened[to] = widened[to] * batch;
  if (ir::element_count(sub_shape(target, 0, to)) == before) return x.reshape(widened);
  const Expr samples = x.split_axis(from, {batch, single[from]}).move_axis(from, 0).reshape(joined({batch}, target));
  return samples.move_axis(0, to).reshape(widened);
}

Obstacles check_free_batch(const ir::Graph& graph) {
  const Node* pin = find_mixer(graph.body);
  for (const ir::Value result : graph.body.results) {
    const auto axis = std::ranges::find_if(result.shape(), has_batch);
    if (pin == nullptr && axis != result.shape().end() && !axis->as_symbol()) pin = result.node;
  }
  if (pin == nullptr) return {};
  return {{ErrorKind::kInvalidArgument,
           str("{} pins the batch: only batch = 1 fits it, so --max-batch cannot apply. Export the model with a "
               "dynamic batch axis",
               ir::describe(graph, pin->origin))}};
}

}  // namespace cam::onnx
