// Resizing mixes pixels and treats all channels alike. A 1x1 convolution does the opposite, so the two commute.
#include <algorithm>

#include "cuda/rewrites/enlarged_inputs.h"
#include "cuda/rewrites/projections.h"
#include "passes/rewrite.h"
#include "passes/shapes.h"

namespace cam::cuda {
namespace {

using ir::Scalar;
using ir::Shape;
using ir::Value;
using passes::is_scalar;
using passes::op_of;
using passes::operand;

constexpr int kDeepest = 16;
constexpr double kLeastSavedProducts = 4e9;  // Fewer do not repay the further launches.

double count_of(Value x) { return static_cast<double>(ir::element_count(x.shape()).typical()); }

// A value with its channels projected, and the value to which the product was applied.
struct Projected {
  Value result, source;
};

class Projector {
 public:
  Projector(ir::Builder& b, Value weights, DataType type) : b_(b), weights_(weights), type_(type) {}

  // `axis` is that of the channels.
  Projected project(Value x, int axis, int depth = kDeepest) {
    const Projected earlier = depth > 0 ? project_earlier(x, axis, depth - 1) : Projected{};
    if (earlier.result && count_of(earlier.source) < count_of(x)) return earlier;
    const Value rows = b_.cast(b_.move_axis(x, axis, -1), weights_.type());
    return {b_.move_axis(b_.add(ir::MatMul{.transpose_b = true}, {rows, weights_}, type_), -1, axis), x};
  }

 private:
  Shape projected_shape(Value x, int axis) const {
    Shape shape = x.shape();
    shape[axis] = weights_.dim(0);
    return shape;
  }

  // x's own operator, with operand `k` projected along `axis`.
  Projected through(Value x, const ir::Op& op, int k, int axis, int depth) {
    ir::Values inputs = x.node->inputs;
    const Projected inner = project(inputs[k], axis, depth);
    inputs[k] = inner.result;
    return {b_.add(op, inputs), inner.source};
  }

  Projected project_earlier(Value x, int axis, int depth) {
    const auto ignores_channels = [&](Value v) { return v.rank() == 0 || v.dim(axis).is(1); };
    if (const auto* transpose = op_of<ir::Transpose>(x))
      return through(x, *transpose, 0, transpose->order[axis], depth);
    if (const auto* gather = op_of<ir::Gather>(x)) {
      const auto from = static_cast<int>(std::ranges::find(gather->sources, axis) - gather->sources.begin());
      if (from == operand(x, 0).rank() || operand(x, 0).dim(from) != x.dim(axis) ||
          !std::all_of(x.node->inputs.begin() + 1, x.node->inputs.end(), ignores_channels))
        return {};
      return through(x, ir::Gather{gather->sources, projected_shape(x, axis)}, 0, from, depth);
    }
    if (op_of<ir::Expand>(x) != nullptr && operand(x, 0).dim(axis) == x.dim(axis))
      return through(x, ir::Expand{projected_shape(x, axis)}, 0, axis, depth);
    if (op_of<ir::Reshape>(x) != nullptr) return through_reshape(x, axis, depth);
    if (is_scalar(x, Scalar::kCast) && is_float(operand(x, 0).type()) && byte_size(x.type()) >= 2)
      return project(operand(x, 0), axis, depth);
    if (is_scalar(x, Scalar::kMul) && operand(x, 0).shape() == x.shape() && ignores_channels(operand(x, 1))) {
      const Projected inner = project(operand(x, 0), axis, depth);
      return {b_.add(x.node->op, {inner.result, operand(x, 1)}, type_), inner.source};
    }
    if (!is_scalar(x, Scalar::kAdd) || operand(x, 0).shape() != operand(x, 1).shape()) return {};
    const Projected left = project(operand(x, 0), axis, depth);
    if (left.source == operand(x, 0)) return {};
    const Projected right = project(operand(x, 1), axis, depth);
    return left.source == right.source ? Projected{b_.add(x.node->op, {left.result, right.result}), left.source}
                                       : Projected{};
  }

  Projected through_reshape(Value x, int axis, int depth) {
    const auto groups = passes::reshape_groups(operand(x, 0).shape(), x.shape());
    for (const passes::AxisGroup& group : groups.value_or(std::vector<passes::AxisGroup>())) {
      if (group.to == ir::Axes{axis} && group.from.size() == 1)
        return through(x, ir::Reshape{projected_shape(x, axis)}, 0, group.from[0], depth);
    }
    return {};
  }

  ir::Builder& b_;
  Value weights_;
  DataType type_;
};

bool is_projection(const ir::Node& node) {
  const auto* conv = node.op.get_if<ir::Conv>();
  if (conv == nullptr || conv->groups != 1 || node.inputs[1].weights() == nullptr) return false;
  const Value x = node.inputs[0];
  const Sizes ones(conv->window.size.size(), 1);
  return is_float(x.type()) && byte_size(x.type()) >= 2 && conv->window.size == ones && conv->window.strides == ones &&
         conv->window.before == Shape(ones.size(), 0) &&
         conv->window.output == Shape(x.shape().begin() + 1, x.shape().end() - 1);
}

// Sums that are wide only on their way to a narrow result, as before a folded norm's shift, may be stored narrow too.
DataType storage_of(const ir::Node& node, const Users& users) {
  const DataType narrow = node.inputs[0].type();
  for (const ir::Node* last = &node; last->output().type() != narrow;) {
    const auto found = users.find(last);
    last = found != users.end() && found->second.size() == 1 ? found->second[0] : nullptr;
    if (last == nullptr || !(is_scalar(last->output(), Scalar::kAdd) || is_scalar(last->output(), Scalar::kCast)))
      return node.output().type();
  }
  return narrow;
}

Value project_parts(passes::Rewriter& b, const ir::Node& node, const Users& users) {
  if (!is_projection(node) || !b.used_once(node.inputs[0])) return {};
  const Value x = node.inputs[0];
  const int last = x.rank() - 1;
  const auto* concat = op_of<ir::Concat>(x);
  const ir::Values parts = concat != nullptr && concat->axis == last ? x.node->inputs : ir::Values{x};
  const Value weights = b.reshape(node.inputs[1], {node.output().dim(-1), x.dim(-1)});
  const DataType type = node.output().type();
  const DataType stored = storage_of(node, users);

  ir::Values own_parts, own_weights;  // Of those that are not resized, which stay one product.
  Value sum;
  double saved = 0;
  ir::Dim start;
  for (const Value part : parts) {
    const Value share = b.slice(weights, 1, start, part.dim(-1));
    start = start + part.dim(-1);
    const Projected projected = Projector(b, share, stored).project(part, last);
    saved += (count_of(part) - count_of(projected.source)) * static_cast<double>(weights.dim(0).value());
    if (projected.source == part) {
      own_parts.push_back(b.cast(part, x.type()));
      own_weights.push_back(share);
    } else {
      sum = sum ? b.add(ir::Pointwise{Scalar::kAdd}, {sum, projected.result}, stored) : projected.result;
    }
  }
  // Each part is resized with as many channels as the result has, which must not be far more than its own.
  const double resized = static_cast<double>(parts.size() - own_parts.size()) * count_of(node.output());
  if (saved < kLeastSavedProducts || resized > 2 * count_of(x)) return {};
  if (own_parts.empty()) return sum;
  const Value own = b.add(ir::MatMul{.transpose_b = true}, {b.concat(own_parts, last), b.concat(own_weights, 1)}, type);
  return b.add(ir::Pointwise{Scalar::kAdd}, {own, sum}, type);
}

}  // namespace

void project_before_resizing(ir::Graph& graph) {
  const Users users = users_of(graph);
  passes::rewrite(graph, {[&](passes::Rewriter& b, const ir::Node& node) { return project_parts(b, node, users); }});
}

}  // namespace cam::cuda
