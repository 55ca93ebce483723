#include "support/tangled_graph.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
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

constexpr int64_t kMostElements = 2500;
constexpr int kMostAxes = 5;

class Tangler {
 public:
  Tangler(ir::Graph& graph, uint64_t seed, bool wide) : graph_(graph), b_(graph), random_(seed), wide_(wide) {}

  void run(int steps) {
    const Dim n = b_.new_symbol("n", 0, 2, 3);
    const Dim t = b_.new_symbol("t", 2, 4, 7);
    graph_.profiles.push_back(graph_.symbols);
    const std::vector<Shape> shapes{{n, t, 8}, {n, 4, 3, 8}, {2, 6, 4}, {t, 16}, {n, t, 2, 3}, {1, 4, 4, 8}, {5, 3}};
    const std::vector<Shape> wide_shapes{{n, t, 5, 64},  {n, 9, t, 32},   {70, 96},
                                         {n, 2, 37, 16}, {1, 12, 11, 24}, {n, 50, 64}};
    for (const char* name : {"x", "y"}) {
      pool_.push_back(b_.parameter({DataType::kF32, pick(wide_ ? wide_shapes : shapes)}));
      graph_.inputs.push_back({name});
    }
    // A run binds its symbols from the inputs, so each has to appear in one.
    b_.parameter({DataType::kF32, {n, t}});
    graph_.inputs.push_back({"sizes"});
    const int64_t most = wide_ ? 10 * kMostElements : kMostElements;
    for (int step = 0; step < steps; ++step) {
      const Value x = chance(3) ? pick(pool_) : pool_.back();
      const Value y = grow(x);
      if (y && y.rank() <= kMostAxes && ir::element_count(y.shape()).range().max <= most) pool_.push_back(y);
    }
    graph_.body.results = {pool_.back()};
    for (int64_t extra = below(4); extra > 0; --extra) graph_.body.results.push_back(pick(pool_));
    for (size_t k = 0; k < graph_.body.results.size(); ++k) graph_.output_names.push_back(str("out{}", k));
  }

 private:
  int64_t below(int64_t end) { return static_cast<int64_t>(random_() % end); }
  bool chance(int64_t one_in) { return below(one_in) == 0; }
  int axis_of(Value x) { return static_cast<int>(below(x.rank())); }
  template <class T>
  T pick(const std::vector<T>& items) {
    return items[below(std::ssize(items))];
  }

  Value weights(const Sizes& sizes, double bound = 0.5) {
    return b_.constant(random_tensor(DataType::kF32, sizes, random_(), -bound, bound));
  }

  template <class Test>
  Value partner(Value x, const Test& fits) {
    ir::Values found{x};
    std::ranges::copy_if(pool_, std::back_inserter(found), [&](Value y) { return y.rank() == x.rank() && fits(y); });
    return pick(found);
  }

  Value broadcasting(Value x) {
    if (!chance(3)) {
      return partner(x, [&](Value y) {
        return std::ranges::equal(x.shape(), y.shape(), [](auto& a, auto& b) { return a == b || a.is(1) || b.is(1); });
      });
    }
    Sizes sizes;
    for (const Dim& size : x.shape()) sizes.push_back(size.is_constant() && chance(2) ? size.value() : 1);
    return weights(sizes);
  }

  Value regrouped(Value x) {
    Shape factors;
    for (Dim size : x.shape()) {
      for (const int64_t prime : {2, 3, 2}) {
        const std::optional<Dim> rest = ir::exact_div(size, prime);
        if (!rest || chance(2)) continue;
        factors.emplace_back(prime);
        size = *rest;
      }
      factors.push_back(size);
    }
    if (chance(3)) std::ranges::shuffle(factors, random_);
    Shape shape{1};
    for (const Dim& factor : factors) {
      if (chance(2) && !shape.back().is(1) && shape.size() < 4) shape.emplace_back(1);
      shape.back() = shape.back() * factor;
    }
    return b_.reshape(x, shape);
  }

  Value transposed(Value x) {
    ir::Axes order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end() - below(2), random_);
    return b_.transpose(x, order);
  }

  Value sliced(Value x, int axis) {
    const Dim& size = x.dim(axis);
    if (size.range().min < 2) return {};
    switch (below(5)) {
      case 0: return b_.slice(x, axis, size - 1, size, -1);
      case 1: return b_.slice(x, axis, 0, ir::ceil_div(size, 2), 2);
      case 2: return b_.slice(x, axis, ir::ceil_div(size, 2), ir::floor_div(size, 2));
      case 3: return b_.concat({b_.slice(x, axis, 1, size - 1), b_.slice(x, axis, 0, 1)}, axis);
      default: return b_.slice(x, axis, size - 1, 1);
    }
  }

  Value joined(Value x, int axis) {
    ir::Values parts{x};
    for (int64_t extra = 1 + below(2); extra > 0; --extra) {
      parts.push_back(partner(x, [&](Value y) {
        Shape shape = y.shape();
        shape[axis] = x.dim(axis);
        return shape == x.shape();
      }));
    }
    std::ranges::shuffle(parts, random_);
    return b_.concat(parts, axis);
  }

  Value padded(Value x) {
    ir::Pad pad{Shape(x.rank(), 0), Shape(x.rank(), 0), static_cast<ir::PadMode>(below(4))};
    pad.before[axis_of(x)] = below(4);
    pad.after[axis_of(x)] = below(3);
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x.dim(axis).range().min == 0 && !(pad.before[axis] + pad.after[axis]).is(0))
        pad.mode = ir::PadMode::kConstant;
    }
    return b_.add(pad, {x, b_.scalar(x.type(), chance(2) ? 0 : 0.5)});
  }

  Value places_in(const Dim& size, int64_t count) {
    const auto least = static_cast<double>(size.range().min);
    return b_.constant(random_tensor(DataType::kI64, {count}, random_(), -least, least - 1));
  }

  Value scattered(Value x, int axis) {
    Shape shape(x.rank(), 1);
    shape[axis] = 3;
    const Value places = places_in(x.dim(axis), 3);
    ir::Axes sources(x.rank());
    std::iota(sources.begin(), sources.end(), 0);
    sources[axis] = ir::kIndexed;
    const Value updates = b_.take(b_.pointwise(Scalar::kTanh, {x}), places, axis);
    return b_.add(ir::Scatter{sources, ir::Combine::kSum}, {x, updates, b_.reshape(places, shape)});
  }

  Value along_axes(Value x) {
    ir::Axes axes{axis_of(x)};
    if (const int other = axis_of(x); other > axes[0]) axes.push_back(other);
    if (std::ranges::any_of(axes, [&](int axis) { return x.dim(axis).range().min == 0; })) {
      return b_.reduce(ir::Reduction::kSum, x, axes);
    }
    switch (below(5)) {
      case 0: return b_.mean(x, axes);
      case 1: return b_.reduce(ir::Reduction::kMax, x, axes);
      case 2: return b_.add(ir::Softmax{axes[0], chance(3)}, {x});
      case 3: return b_.pointwise(Scalar::kSub, {x, b_.mean(x, axes)});
      default: return b_.add(ir::Normalize{axes, 0.1, chance(2)}, {x});
    }
  }

  Value product(Value x) {
    if (x.rank() < 2) return {};
    if (x.dim(-1).is_constant() && !chance(3)) {
      const int64_t depth = x.dim(-1).value();
      const int64_t width = chance(2) ? depth : pick(wide_ ? Sizes{5, 32, 72, 128} : Sizes{1, 3, 8, 16});
      const bool transposes = chance(2);
      const Sizes sizes = transposes ? Sizes{width, depth} : Sizes{depth, width};
      return b_.add(ir::MatMul{transposes}, {x, weights(sizes, 1 / std::sqrt(static_cast<double>(depth)))});
    }
    const Value y = partner(x, [&](Value other) { return other.shape() == x.shape(); });
    const Value z = chance(2) ? b_.add(ir::MatMul{true}, {x, y}) : b_.matmul(b_.move_axis(x, -1, -2), y);
    return b_.pointwise(Scalar::kTanh, {b_.pointwise(Scalar::kMul, {z, b_.scalar(z.type(), 0.1)})});
  }

  Value windowed(Value x) {
    if (x.rank() < 3 || !x.dim(-1).is_constant()) return {};
    const int64_t channels = x.dim(-1).value();
    const bool is_pool = chance(3);
    const bool transposes = !is_pool && chance(5);
    const int64_t groups = chance(3) ? channels : 1;
    ir::Window window;
    Sizes sizes{groups > 1 || chance(2) ? channels : (wide_ ? 40 : 8)};
    for (int axis = 1; axis + 1 < x.rank(); ++axis) {
      const int64_t size = pick(Sizes{1, 3});
      const int64_t stride = chance(3) ? 2 : 1;
      window.size.push_back(size);
      window.strides.push_back(stride);
      window.dilations.push_back(1);
      window.before.emplace_back(size / 2);
      window.output.push_back(transposes ? x.dim(axis) * stride : ir::ceil_div(x.dim(axis), stride));
      sizes.push_back(size);
    }
    if (is_pool) return b_.add(ir::Pool{window, chance(2) ? ir::Reduction::kMax : ir::Reduction::kSum}, {x});
    sizes.push_back(channels / groups);
    const double bound = 1 / std::sqrt(static_cast<double>(element_count(sizes)) / static_cast<double>(sizes[0]));
    return b_.add(ir::Conv{window, groups, transposes}, {x, weights(sizes, bound)});
  }

  Value attended(Value x) {
    if (x.rank() > 4 || !x.dim(-1).is_constant()) return {};
    const auto like_x = [&] { return b_.with_rank(partner(x, [&](Value y) { return y.shape() == x.shape(); }), 4); };
    ir::Values operands{b_.with_rank(x, 4), like_x(), like_x()};
    if (chance(2))
      operands.push_back(
          b_.move_axis(b_.pointwise(Scalar::kTanh, {b_.reduce(ir::Reduction::kSum, operands[1], {1, 3})}), 2, 3));
    return b_.add(ir::Attention{0.2, chance(3)}, operands);
  }

  Value grow(Value x) {
    const int axis = axis_of(x);
    // Wide graphs are there for the anchors.
    switch (wide_ && chance(3) ? 18 + below(6) : below(26)) {
      case 0:
      case 1: return b_.pointwise(pick<Scalar>({Scalar::kRelu, Scalar::kTanh, Scalar::kSilu, Scalar::kNeg}), {x});
      case 2:
      case 3:
      case 4:
      case 5: return b_.pointwise(pick<Scalar>({Scalar::kAdd, Scalar::kSub, Scalar::kMax}), {x, broadcasting(x)});
      case 6: return b_.pointwise(Scalar::kMul, {b_.pointwise(Scalar::kSigmoid, {x}), broadcasting(x)});
      case 7:
      case 8:
      case 9: return regrouped(x);
      case 10:
      case 11: return transposed(x);
      case 12:
      case 13: return sliced(x, axis);
      case 14:
      case 15: return joined(x, axis);
      case 16: return padded(x);
      case 17:
        if (x.dim(axis).range().min == 0) return {};
        return chance(3) ? scattered(x, axis) : b_.take(x, places_in(x.dim(axis), 1 + below(5)), axis);
      case 18:
      case 19: return along_axes(x);
      case 20:
      case 21: return product(x);
      case 22: return windowed(x);
      case 23: return chance(2) ? attended(x) : windowed(x);
      case 24: return chance(2) ? b_.add(ir::Scan{}, {x}) : b_.add_all(ir::Sort{x.dim(-1), chance(2)}, {x})[0];
      default: {
        const Value spread = b_.unsqueeze(x, axis);
        Shape shape = spread.shape();
        shape[axis] = 2;
        return b_.expand(spread, shape);
      }
    }
  }

  ir::Graph& graph_;
  ir::Builder b_;
  std::mt19937_64 random_;
  bool wide_;
  ir::Values pool_;
};

}  // namespace

ir::Graph tangled_graph(uint64_t seed, int steps, bool wide) {
  ir::Graph graph;
  Tangler(graph, seed, wide).run(steps);
  ir::validate(graph);
  return graph;
}

std::string rough_difference(const std::vector<Tensor>& got, const std::vector<Tensor>& want, double tolerance) {
  const auto is_close = [&](const Tensor& a, const Tensor& b) {
    bool close = a.type() == b.type() && a.sizes() == b.sizes();
    for (int64_t k = 0; close && k < a.count(); ++k) close = std::abs(a.get_double(k) - b.get_double(k)) <= tolerance;
    return close || difference(a, b, tolerance).empty();
  };
  return std::ranges::equal(got, want, is_close) ? "" : difference(got, want, tolerance);
}

std::vector<uint64_t> seeds(uint64_t count) {
  uint64_t first = 0;
  if (const char* text = std::getenv("CAMSHAFT_TEST_SEEDS")) {  // NOLINT(concurrency-mt-unsafe)
    char* rest = nullptr;
    first = std::strtoull(text, &rest, 10);
    count = *rest == ':' ? std::strtoull(rest + 1, nullptr, 10) : 1;
  }
  std::vector<uint64_t> all(count);
  std::iota(all.begin(), all.end(), first);
  return all;
}

}  // namespace cam::test
