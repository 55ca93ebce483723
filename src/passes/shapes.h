// Reasoning about axes and coordinates that several rules share.
#pragma once

#include <optional>
#include <vector>

#include "ir/builder.h"

namespace cam::passes {

// Axes of size other than 1, on each side of a Reshape, that hold the same elements.
struct AxisGroup {
  ir::Axes from, to;
};

// The smallest such groups, in order. None if the sizes are not provably equal.
std::optional<std::vector<AxisGroup>> reshape_groups(const ir::Shape& from, const ir::Shape& to);

// The shape that broadcasts to `from` as `operand` does to `to`, its reshaped form. None if `operand` is broadcast
// along only a part of some group.
std::optional<ir::Shape> unreshaped(const ir::Shape& operand, const ir::Shape& from, const ir::Shape& to);

ir::Axes inverse(const ir::Axes& order);
int count_long_axes(const ir::Shape& shape);  // Those of size other than 1.

// Result axis k is items[order[k]].
template <class T>
std::vector<T> permuted(const std::vector<T>& items, const ir::Axes& order) {
  std::vector<T> result;
  result.reserve(order.size());
  for (const int axis : order) result.push_back(items[axis]);
  return result;
}

// The operand of an Expand that stretches only axes of the constant size 1; any other value itself.
ir::Value unexpanded(ir::Value value);

// Variable k for axis k.
ir::Shape coordinates_of(const ir::Shape& shape);
// An integer value's element at `place`, to which it broadcasts, if it is computed from coordinates and sizes alone.
std::optional<ir::Dim> index_expression(ir::Value value, const ir::Shape& place);
// For a bool that compares such integers: an expression that is at least 0 exactly where it is true.
std::optional<ir::Dim> truth_margin(ir::Value value, const ir::Shape& place);

}  // namespace cam::passes
