#include "support/random_graph.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "ir/builder.h"
#include "support/graphs.h"

namespace cam::test {
namespace {

using ir::Dim;
using ir::Scalar;
using ir::Shape;
using ir::Value;

constexpr int64_t kMostElements = 3000;

class Generator {
 public:
  explicit Generator(uint64_t seed) : random_(seed), b_(graph_) {}

  ir::Graph generate(int steps) {
    const Dim n = b_.new_symbol("n", 1, 2, 4);
    const Dim t = b_.new_symbol("t", 3, 5, 9);
    graph_.profiles = {graph_.symbols};
    const Shape shapes[] = {{n, 4, t, 6}, {n, t, 8}, {1, 8, 4, 4}, {2, 6, 8}, {n, 16}, {n, 2, t, 8}};
    for (int k = 0; k < 2; ++k) {
      pool_.push_back(b_.parameter({DataType::kF32, shapes[below(k == 0 ? std::size(shapes) : 2)]}));
      graph_.inputs.push_back({str("x{}", k)});
    }
    if (!chance(3)) std::swap(pool_[0], pool_[1]);
    for (int k = 0; k < steps; ++k) step();
    for (const Value output : {pool_.back(), pool_[pool_.size() - 1 - below(pool_.size() / 2)]}) {
      graph_.output_names.push_back(str("y{}", graph_.output_names.size()));
      graph_.body.results.push_back(output);
    }
    return std::move(graph_);
  }

 private:
  using Layer = Value (Generator::*)(Value);

  int below(size_t count) { return static_cast<int>(random_() % count); }
  bool chance(int in) { return below(in) == 0; }
  Value number(double value) { return b_.scalar(DataType::kF32, value); }
  Value weights(Sizes sizes, double low = -1, double high = 1) {
    return b_.constant(random_tensor(DataType::kF32, std::move(sizes), random_(), low, high));
  }
  Value apply(Scalar scalar, Value a, Value b) { return b_.pointwise(scalar, {a, b}); }
  Value commuted(Scalar scalar, Value a, Value b) { return chance(2) ? apply(scalar, a, b) : apply(scalar, b, a); }
  static int64_t fixed(const Dim& dim) { return dim.is_constant() ? dim.value() : 0; }

  void step() {
    constexpr Layer kLayers[] = {
        &Generator::unary,     &Generator::affine,    &Generator::affine,  &Generator::combine,    &Generator::combine,
        &Generator::transpose, &Generator::transpose, &Generator::reshape, &Generator::reshape,    &Generator::slice,
        &Generator::concat,    &Generator::pad,       &Generator::expand,  &Generator::take,       &Generator::assign,
        &Generator::reduce,    &Generator::softmax,   &Generator::norm,    &Generator::group_norm, &Generator::gated,
        &Generator::dense,     &Generator::dense,     &Generator::conv,    &Generator::conv,       &Generator::pool,
        &Generator::attention, &Generator::branch,    &Generator::loop};
    b_.set_origin({static_cast<int32_t>(graph_.sources.size())});
    graph_.sources.push_back({str("layer{}", graph_.sources.size()), "Random"});
    for (Value y; !y;) {
      const Value x = chance(4) ? pool_[below(pool_.size())] : pool_.back();
      y = (this->*kLayers[below(std::size(kLayers))])(x);
      if (y && y.rank() >= 1 && y.rank() <= 5 && element_count(y.shape()).typical() <= kMostElements) {
        pool_.push_back(y);
      } else {
        y = {};
      }
    }
  }

  Value unary(Value x) {
    constexpr Scalar kUnary[] = {Scalar::kRelu, Scalar::kTanh, Scalar::kSigmoid,
                                 Scalar::kNeg,  Scalar::kAbs,  Scalar::kGelu};
    return b_.pointwise(kUnary[below(std::size(kUnary))], {x});
  }

  Value affine(Value x) {
    constexpr Scalar kBinary[] = {Scalar::kAdd, Scalar::kSub, Scalar::kMul, Scalar::kDiv};
    Sizes sizes(x.rank(), 1);
    const int axis = chance(2) ? x.rank() - 1 : below(x.rank());
    sizes[axis] = std::max<int64_t>(1, fixed(x.dim(axis)));
    const Scalar scalar = kBinary[below(std::size(kBinary))];
    const Value constant = chance(4) ? number(0.5 * (1 + below(3))) : weights(sizes, 0.5, 1.5);
    return scalar != Scalar::kDiv ? commuted(scalar, x, constant) : apply(scalar, x, constant);
  }

  Value combine(Value x) {
    const auto fits = [&](Value other) {
      return other != x &&
             std::ranges::equal(other.shape(), x.shape(), [](const Dim& a, const Dim& b) { return a.is(1) || a == b; });
    };
    const auto other = std::find_if(pool_.rbegin(), pool_.rend(), fits);
    if (other == pool_.rend()) return {};
    if (chance(3)) return commuted(Scalar::kMul, x, b_.pointwise(Scalar::kTanh, {*other}));
    return commuted(chance(3) ? Scalar::kMax : Scalar::kAdd, x, *other);
  }

  Value transpose(Value x) {
    ir::Axes order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    for (int k = x.rank() - 1; k > 0; --k) std::swap(order[k], order[below(k + 1)]);
    return b_.transpose(x, order);
  }

  Value reshape(Value x) {
    Shape shape = x.shape();
    const int axis = below(x.rank());
    if (chance(4)) return b_.unsqueeze(x, axis);
    if (const std::optional<Dim> half = exact_div(shape[axis], 2); half && chance(2)) {
      shape[axis] = *half;
      shape.insert(shape.begin() + axis + below(2), 2);
    } else if (axis > 0) {
      shape[axis - 1] = shape[axis - 1] * shape[axis];
      shape.erase(shape.begin() + axis);
    }
    return b_.reshape(x, shape);
  }

  Value slice(Value x) {
    const int axis = below(x.rank());
    const Dim& size = x.dim(axis);
    if (size.range().min < 2) return {};
    if (chance(3)) return b_.slice(x, axis, size - 1, size, -1);
    if (chance(2)) return b_.slice(x, axis, 0, ceil_div(size, 2), 2);
    return b_.slice(x, axis, 1, chance(2) ? Dim(1) : size - 1);
  }

  Value concat(Value x) {
    const Value other = unary(x);
    return b_.concat({other, x}, below(x.rank()));
  }

  Value pad(Value x) {
    ir::Pad op{Shape(x.rank(), 0), Shape(x.rank(), 0), static_cast<ir::PadMode>(chance(2) ? 0 : below(4))};
    const int axis = below(x.rank());
    if (x.dim(axis).range().min < 2) return {};
    op.before[axis] = below(2);
    op.after[axis] = below(2);
    return b_.add(op, {x, number(chance(3) ? 0.5 : 0)});
  }

  Value expand(Value x) {
    const int axis = below(x.rank() + 1);
    x = b_.unsqueeze(x, axis);
    Shape shape = x.shape();
    shape[axis] = 2;
    return b_.expand(x, shape);
  }

  Value take(Value x) {
    const int axis = below(x.rank());
    const auto size = static_cast<double>(x.dim(axis).range().min);
    if (chance(4)) return b_.take(x, b_.iota(x.dim(axis)), axis);
    const Sizes shapes[] = {{}, {2}, {3}, {2, 2}};
    const Sizes& sizes = shapes[below(std::size(shapes))];
    return b_.take(x, b_.constant(random_tensor(DataType::kI64, sizes, random_(), -size, size - 1)), axis);
  }

  Value assign(Value x) {
    const int axis = below(x.rank());
    if (x.dim(axis).range().min < 3) return {};
    ir::Scatter op{ir::Axes(x.rank())};
    std::iota(op.sources.begin(), op.sources.end(), 0);
    op.sources[axis] = ir::kIndexed;
    const Value places = apply(Scalar::kAdd, b_.iota(2, axis, x.rank()), b_.integer(DataType::kI64, below(2)));
    return b_.add(op, {x, unary(b_.slice(x, axis, 1, 2)), places});
  }

  Value reduce(Value x) {
    const ir::Axes axes{below(x.rank()), below(x.rank())};
    return chance(2) ? b_.mean(x, axes) : b_.reduce(ir::Reduction::kMax, x, axes);
  }

  Value softmax(Value x) {
    const int axis = below(x.rank());
    if (chance(2)) return b_.add(ir::Softmax{axis, chance(2)}, {x});
    const Value e = b_.pointwise(Scalar::kExp, {apply(Scalar::kSub, x, b_.reduce(ir::Reduction::kMax, x, {axis}))});
    return apply(Scalar::kDiv, e, b_.reduce(ir::Reduction::kSum, e, {axis}));
  }

  // A large epsilon keeps a flat row from magnifying rounding errors.
  Value norm(Value x) {
    const ir::Axes axes{chance(2) ? x.rank() - 1 : below(x.rank())};
    if (chance(2)) x = apply(Scalar::kSub, x, b_.mean(x, axes));
    const Value square = chance(2) ? apply(Scalar::kMul, x, x) : apply(Scalar::kPow, x, number(2));
    const Value root = b_.pointwise(Scalar::kSqrt, {commuted(Scalar::kAdd, b_.mean(square, axes), number(0.1))});
    return chance(2) ? apply(Scalar::kDiv, x, root) : commuted(Scalar::kMul, x, apply(Scalar::kDiv, number(1), root));
  }

  Value group_norm(Value x) {
    if (x.rank() < 3 || fixed(x.dim(1)) == 0 || fixed(x.dim(1)) % 2 != 0) return {};
    const Dim rest = element_count(Shape(x.shape().begin() + 2, x.shape().end())) * (fixed(x.dim(1)) / 2);
    return b_.reshape(b_.add(ir::Normalize{{2}, 0.1}, {b_.reshape(x, {x.dim(0), 2, rest})}), x.shape());
  }

  Value gated(Value x) {
    if (chance(3)) return commuted(Scalar::kMul, x, b_.pointwise(Scalar::kSigmoid, {x}));
    const bool is_gelu = chance(2);
    const Value gate =
        is_gelu ? commuted(Scalar::kAdd, b_.pointwise(Scalar::kErf, {apply(Scalar::kDiv, x, number(std::sqrt(2)))}),
                           number(1))
                : b_.pointwise(Scalar::kClamp, {apply(Scalar::kAdd, x, number(3)), number(0), number(6)});
    const Value scale = number(is_gelu ? 0.5 : 1.0 / 6);
    if (chance(3)) return commuted(Scalar::kMul, apply(Scalar::kMul, x, scale), gate);
    return chance(2) ? apply(Scalar::kMul, commuted(Scalar::kMul, x, gate), scale)
                     : apply(Scalar::kMul, x, apply(Scalar::kMul, gate, scale));
  }

  Value project(Value x, int64_t width) {
    const double bound = 1.5 / std::sqrt(static_cast<double>(fixed(x.dim(-1))));
    const Value y = b_.matmul(x, weights({fixed(x.dim(-1)), width}, -bound, bound));
    return chance(4) ? y : commuted(Scalar::kAdd, y, weights({width}));
  }

  Value dense(Value x) { return fixed(x.dim(-1)) > 0 ? project(x, chance(2) ? 8 : 1 + below(9)) : Value{}; }

  ir::Window window_over(Value x, bool transposed) {
    ir::Window window;
    for (int k = 2; k < x.rank(); ++k) {
      const int64_t size = 1 + below(std::min<int64_t>(3, x.dim(k).range().min));
      const int64_t stride = transposed && chance(2) ? size : 1 + below(2);
      const int64_t border = size == 3 ? below(2) : 0;
      window.size.push_back(size);
      window.strides.push_back(stride);
      window.dilations.push_back(1);
      window.before.emplace_back(border);
      window.output.push_back(transposed ? (x.dim(k) - 1) * stride + size - 2 * border
                                         : floor_div(x.dim(k) + 2 * border - size, stride) + 1);
    }
    return window;
  }

  Value conv(Value x) {
    const int64_t channels = x.rank() >= 3 ? fixed(x.dim(1)) : 0;
    if (channels == 0) return {};
    const bool transposed = chance(5);
    const ir::Conv op{window_over(x, transposed), chance(4) ? channels : 1, transposed};
    Sizes sizes{op.groups > 1 || chance(2) ? channels : 4};
    sizes.insert(sizes.end(), op.window.size.begin(), op.window.size.end());
    sizes.push_back(channels / op.groups);
    const double bound =
        1.5 / std::sqrt(static_cast<double>(cam::element_count(sizes)) / static_cast<double>(sizes[0]));
    const Value kernel = weights(sizes, -bound, bound);
    Value y = b_.add(op, {b_.move_axis(x, 1, -1), kernel});
    if (chance(2)) y = apply(Scalar::kAdd, y, weights({sizes[0]}));
    return b_.move_axis(y, -1, 1);
  }

  Value pool(Value x) {
    if (x.rank() < 3) return {};
    const ir::Pool op{window_over(x, false), chance(2) ? ir::Reduction::kMax : ir::Reduction::kSum};
    return apply(Scalar::kMul, b_.move_axis(b_.add(op, {b_.move_axis(x, 1, -1)}), -1, 1), number(0.5));
  }

  Value masked(Value scores) {
    const Value future = apply(Scalar::kLess, b_.iota(scores.dim(-2), 0, 2), b_.iota(scores.dim(-1), 1, 2));
    const Value fill = number(chance(2) ? -1e9 : -INFINITY);
    if (chance(2)) return b_.pointwise(Scalar::kSelect, {future, fill, scores});
    return commuted(Scalar::kAdd, scores, b_.pointwise(Scalar::kSelect, {future, fill, number(0)}));
  }

  Value attention(Value x) {
    if (x.rank() != 3 || fixed(x.dim(2)) == 0 || x.dim(1).range().max > 40) return {};
    const bool flat = chance(3);
    const auto heads = [&] {
      const Value split = b_.transpose(b_.reshape(project(x, 8), {x.dim(0), x.dim(1), 2, 4}), {0, 2, 1, 3});
      return flat ? b_.reshape(split, {x.dim(0) * 2, x.dim(1), 4}) : split;
    };
    const Value q = apply(Scalar::kMul, heads(), number(chance(2) ? 0.7 : 1));
    Value scores = b_.matmul(q, b_.move_axis(heads(), -1, -2));
    const Shape product = scores.shape();
    scores = b_.reshape(apply(Scalar::kDiv, scores, number(2)), {x.dim(0), 2, x.dim(1), x.dim(1)});
    if (chance(2)) scores = commuted(Scalar::kAdd, scores, b_.reshape(b_.mean(x, {2}), {x.dim(0), 1, 1, x.dim(1)}));
    if (chance(2)) scores = masked(scores);
    const Value mixed = b_.matmul(b_.reshape(b_.add(ir::Softmax{3}, {scores}), product), heads());
    return b_.reshape(b_.transpose(b_.reshape(mixed, {x.dim(0), 2, x.dim(1), 4}), {0, 2, 1, 3}),
                      {x.dim(0), x.dim(1), 8});
  }

  // A few layers that keep the shape, added to `block`.
  Value nested(ir::Block& block, Value x) {
    constexpr Layer kLayers[] = {&Generator::unary, &Generator::affine, &Generator::norm, &Generator::gated};
    const ir::Builder outer = std::exchange(b_, ir::Builder(graph_, block));
    b_.set_origin(outer.origin());
    for (int k = below(3); k > 0; --k) x = (this->*kLayers[below(std::size(kLayers))])(x);
    b_ = outer;
    return x;
  }

  Value branch(Value x) {
    const Value condition =
        apply(Scalar::kLess, b_.dim_value(Dim::symbol(graph_.symbols[0])), b_.integer(DataType::kI64, 3));
    std::vector<ir::Block> blocks(2);
    for (ir::Block& block : blocks) block.results = {nested(block, x)};
    return b_.add_node(ir::If{}, {condition}, {x.tensor_type()}, std::move(blocks)).output();
  }

  Value loop(Value x) {
    const ir::Values carried{b_.integer(DataType::kBool, 1), b_.integer(DataType::kI64, 0), x};
    std::vector<ir::Block> blocks(1);
    ir::Builder body(graph_, blocks[0]);
    std::vector<ir::TensorType> types;
    for (const Value& value : carried) types.push_back(body.parameter(value.tensor_type()).tensor_type());
    const Value count = body.pointwise(Scalar::kAdd, {blocks[0].parameters[1], body.integer(DataType::kI64, 1)});
    const Value go_on = body.pointwise(Scalar::kLess, {count, body.integer(DataType::kI64, 2)});
    blocks[0].results = {go_on, count, nested(blocks[0], blocks[0].parameters[2])};
    return b_.add_node(ir::Loop{}, carried, types, std::move(blocks)).output(2);
  }

  std::mt19937_64 random_;
  ir::Graph graph_;
  ir::Builder b_;
  ir::Values pool_;
};

}  // namespace

ir::Graph random_graph(uint64_t seed, int steps) { return Generator(seed).generate(steps); }

}  // namespace cam::test
