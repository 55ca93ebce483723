#include "passes/shapes.h"

#include <algorithm>

#include "passes/rewrite.h"

namespace cam::passes {
namespace {

using ir::Dim;
using ir::Scalar;
using ir::Shape;
using ir::Value;

ir::Axes long_axes(const Shape& shape) {
  ir::Axes axes;
  for (size_t k = 0; k < shape.size(); ++k) {
    if (!shape[k].is(1)) axes.push_back(static_cast<int>(k));
  }
  return axes;
}

// Small enough that no product of two overflows.
bool is_modest(int64_t value) { return value > INT32_MIN && value < INT32_MAX; }

bool is_modest(const Dim& dim) {
  return is_modest(dim.constant_term()) &&
         std::ranges::all_of(dim.terms(), [](const ir::Term& term) { return is_modest(term.coefficient); });
}

Dim offset_of(const Shape& place, const Shape& shape) {
  Dim offset;
  for (size_t k = 0; k < shape.size(); ++k) offset = offset * shape[k] + place[k];
  return offset;
}

std::optional<Dim> progression(const Tensor& tensor, const Shape& place) {
  if (tensor.count() == 0 || !is_modest(tensor.get_integer(0))) return {};
  Dim result = tensor.get_integer(0);
  // The step along each axis, from the last, must hold over everything inside that axis.
  int64_t stride = 1;
  for (int k = tensor.rank() - 1; k >= 0; stride *= tensor.sizes()[k--]) {
    if (tensor.sizes()[k] == 1) continue;
    if (!is_modest(tensor.get_integer(stride))) return {};
    const int64_t step = tensor.get_integer(stride) - tensor.get_integer(0);
    for (int64_t i = stride; i < stride * tensor.sizes()[k]; ++i) {
      if (tensor.get_integer(i) != tensor.get_integer(i - stride) + step) return {};
    }
    result = result + place[k] * step;
  }
  return result;
}

// Follows a value back through index maps and integer arithmetic, visiting a bounded number of nodes.
class Tracer {
 public:
  std::optional<Dim> integer(Value value, Shape place) {
    if (!is_integer(value.type()) || is_unsigned(value.type()) || !through_views(value, place)) return {};
    if (const Tensor* tensor = value.constant()) return progression(*tensor, place);
    if (const auto* iota = op_of<ir::Iota>(value)) return place[iota->axis];
    if (const auto* dims = op_of<ir::DimValues>(value); dims != nullptr && dims->values.size() == 1)
      return dims->values[0];
    if (op_of<ir::Pointwise>(value) == nullptr) return {};
    std::optional<Dim> result = arithmetic(value, place);
    if (!result || !is_modest(*result)) return {};
    const ir::Range range = result->range();
    const double reach = std::max(-static_cast<double>(range.min), static_cast<double>(range.max));
    return reach <= largest_finite(value.type()) ? result : std::nullopt;
  }

  std::optional<Dim> margin(Value value, Shape place) {
    if (value.type() != DataType::kBool || !through_views(value, place)) return {};
    if (is_scalar(value, Scalar::kNot)) {
      const std::optional<Dim> inner = margin(operand(value, 0), place);
      return inner ? std::optional(-*inner - 1) : std::nullopt;
    }
    if (!is_scalar(value, Scalar::kLess) && !is_scalar(value, Scalar::kLessEqual)) return {};
    const std::optional<Dim> left = integer(operand(value, 0), place);
    const std::optional<Dim> right = left ? integer(operand(value, 1), place) : std::nullopt;
    if (!left || !right) return {};
    return *right - *left - (is_scalar(value, Scalar::kLess) ? 1 : 0);
  }

 private:
  std::optional<Dim> arithmetic(Value value, const Shape& place) {
    const Scalar scalar = op_of<ir::Pointwise>(value)->scalar;
    if (scalar == Scalar::kCast) return integer(operand(value, 0), place);
    if (scalar != Scalar::kAdd && scalar != Scalar::kSub && scalar != Scalar::kMul) return {};
    const std::optional<Dim> a = integer(operand(value, 0), place);
    const std::optional<Dim> b = a ? integer(operand(value, 1), place) : std::nullopt;
    if (!a || !b) return {};
    if (scalar == Scalar::kMul) return *a * *b;
    return scalar == Scalar::kAdd ? *a + *b : *a - *b;
  }

  bool through_views(Value& value, Shape& place) {
    for (; --budget_ > 0; value = operand(value, 0)) {
      place.resize(value.rank());
      for (int k = 0; k < value.rank(); ++k) {
        if (value.dim(k).is(1)) place[k] = 0;
      }
      if (const auto* transpose = op_of<ir::Transpose>(value)) {
        place = permuted(place, inverse(transpose->order));
      } else if (const auto* slice = op_of<ir::Slice>(value)) {
        for (int k = 0; k < value.rank(); ++k) place[k] = slice->starts[k] + place[k] * slice->steps[k];
      } else if (op_of<ir::Reshape>(value) != nullptr) {
        if (!through_reshape(value, place)) return false;
      } else if (unexpanded(value) == value) {
        return true;
      }
    }
    return false;
  }

  static bool through_reshape(Value value, Shape& place) {
    const Shape& from = operand(value, 0).shape();
    const auto groups = reshape_groups(from, value.shape());
    if (!groups) return false;
    Shape before(from.size());
    for (const AxisGroup& group : *groups) {
      Dim offset = offset_of(permuted(place, group.to), permuted(value.shape(), group.to));
      for (size_t k = group.from.size() - 1; k > 0; --k) {
        before[group.from[k]] = mod(offset, from[group.from[k]]);
        offset = floor_div(offset, from[group.from[k]]);
      }
      before[group.from[0]] = offset;
    }
    place = std::move(before);
    return true;
  }

  int budget_ = 48;
};

}  // namespace

std::optional<std::vector<AxisGroup>> reshape_groups(const Shape& from, const Shape& to) {
  const auto is_empty = [](const Dim& dim) { return dim.is(0); };
  if (std::ranges::any_of(from, is_empty) || std::ranges::any_of(to, is_empty)) return {};
  const ir::Axes left = long_axes(from);
  const ir::Axes right = long_axes(to);
  std::vector<AxisGroup> groups;
  size_t i = 0;
  size_t j = 0;
  while (i < left.size() && j < right.size()) {
    AxisGroup group{{left[i]}, {right[j]}};
    Dim a = from[left[i++]];
    Dim b = to[right[j++]];
    while (a != b) {
      if (i < left.size() && (j == right.size() || !exact_div(a, b))) {
        group.from.push_back(left[i]);
        a = a * from[left[i++]];
      } else if (j < right.size()) {
        group.to.push_back(right[j]);
        b = b * to[right[j++]];
      } else {
        return {};
      }
    }
    groups.push_back(std::move(group));
  }
  if (i < left.size() || j < right.size()) return {};
  return groups;
}

std::optional<Shape> unreshaped(const Shape& operand, const Shape& from, const Shape& to) {
  if (count_long_axes(operand) == 0) return Shape{};
  const auto groups = reshape_groups(from, to);
  if (!groups) return {};
  for (size_t k = 0; k < to.size(); ++k) {
    if (!operand[k].is(1) && operand[k] != to[k]) return {};
  }
  Shape result(from.size(), 1);
  for (const AxisGroup& group : *groups) {
    const int full = count_long_axes(permuted(operand, group.to));
    if (full == 0) continue;
    if (full < std::ssize(group.to)) return {};
    for (const int axis : group.from) result[axis] = from[axis];
  }
  return result;
}

ir::Axes inverse(const ir::Axes& order) {
  ir::Axes result(order.size());
  for (size_t k = 0; k < order.size(); ++k) result[order[k]] = static_cast<int>(k);
  return result;
}

int count_long_axes(const Shape& shape) {
  return static_cast<int>(std::ranges::count_if(shape, [](const Dim& dim) { return !dim.is(1); }));
}

Value unexpanded(Value value) {
  if (op_of<ir::Expand>(value) == nullptr) return value;
  const Value source = operand(value, 0);
  for (int k = 0; k < value.rank(); ++k) {
    if (!source.dim(k).is(1) && source.dim(k) != value.dim(k)) return value;
  }
  return source.type() == value.type() ? source : value;
}

Shape coordinates_of(const Shape& shape) {
  Shape place;
  for (size_t k = 0; k < shape.size(); ++k) place.push_back(Dim::variable(static_cast<int>(k), shape[k]));
  return place;
}

std::optional<Dim> index_expression(Value value, const Shape& place) { return Tracer().integer(value, place); }

std::optional<Dim> truth_margin(Value value, const Shape& place) { return Tracer().margin(value, place); }

}  // namespace cam::passes
