#include "lower/index_map.h"

#include <algorithm>

namespace cam::lower {
namespace {

// Writes the coordinates of axes [first, end). The first is not wrapped, so flattening them again gives `flat`.
void unflatten(const Dim& flat, const Shape& shape, int first, int end, Index& index) {
  while (first < end && shape[first].is(1)) ++first;
  Dim rest = flat;
  for (int k = end - 1; k > first; --k) {
    const Dim outer = ir::floor_div(rest, shape[k]);
    index[k] = rest - outer * shape[k];
    rest = outer;
  }
  if (first < end) index[first] = rest;
}

Index rolled(const Item& roll, Index index, int direction) {
  const Shape& starts = roll.op.get<ir::Slice>().starts;
  for (size_t k = 0; k < index.size(); ++k) {
    if (starts[k].is(0)) continue;
    index[k] = ir::mod(index[k] + (direction > 0 ? starts[k] : roll.shape[k] - starts[k]), roll.shape[k]);
  }
  return index;
}

}  // namespace

Index variables_of(const Shape& shape) {
  Index index;
  for (int k = 0; k < std::ssize(shape); ++k) index.push_back(Dim::variable(k, shape[k]));
  return index;
}

Dim flatten(const Index& index, const Shape& shape) {
  Dim flat;
  for (size_t k = 0; k < shape.size(); ++k) flat = flat * shape[k] + index[k];
  return flat;
}

// Runs of axes with equal products are mapped apart, from the innermost, so that most axes need no division at all.
Index reshape_index(const Index& index, const Shape& from, const Shape& to) {
  if (from == to) return index;
  Index result(to.size(), 0);
  int source = static_cast<int>(from.size());
  int target = static_cast<int>(to.size());
  while (source > 0 && target > 0) {
    const int target_end = target;
    Dim flat;
    Dim taken = 1;
    Dim given = 1;
    do {
      if (source > 0 && (target == 0 || ir::exact_div(given, taken))) {
        --source;
        flat = flat + index[source] * taken;
        taken = taken * from[source];
      } else {
        given = given * to[--target];
      }
    } while (taken != given && (source > 0 || target > 0));
    unflatten(flat, to, target, target_end, result);
  }
  return result;
}

Index broadcast_index(const Index& index, const Shape& shape) {
  Index result;
  for (size_t k = 0; k < shape.size(); ++k) result.push_back(shape[k].is(1) ? 0 : index[k]);
  return result;
}

Index operand_index(const Item& view, const Shape& operand, const Index& index) {
  if (view.kind == Item::Kind::kRoll) return rolled(view, index, 1);
  if (view.op.is<ir::Reshape>()) return reshape_index(index, view.shape, operand);
  Index result(index.size());
  for (size_t k = 0; k < index.size(); ++k) {
    if (const auto* transpose = view.op.get_if<ir::Transpose>()) {
      result[transpose->order[k]] = index[k];
    } else if (const auto* slice = view.op.get_if<ir::Slice>()) {
      result[k] = slice->starts[k] + index[k] * slice->steps[k];
    } else {
      // An operand that has size 1 only at run time gets a stride that is 0 just then.
      result[k] = operand[k] == view.shape[k] ? index[k] : index[k] * ir::max(ir::min(operand[k] - 1, 1), 0);
    }
  }
  return result;
}

bool is_one_to_one(const Item& view, const Shape& operand) {
  if (view.kind == Item::Kind::kRoll || view.op.is<ir::Reshape>() || view.op.is<ir::Transpose>()) return true;
  const auto* slice = view.op.get_if<ir::Slice>();
  return view.shape == operand &&
         (slice == nullptr || (slice->steps == Sizes(operand.size(), 1) && slice->starts == Shape(operand.size(), 0)));
}

Index result_index(const Item& view, const Shape& operand, const Index& index) {
  if (view.kind == Item::Kind::kRoll) return rolled(view, index, -1);
  const auto* transpose = view.op.get_if<ir::Transpose>();
  if (transpose == nullptr) return reshape_index(index, operand, view.shape);
  Index result;
  for (const int axis : transpose->order) result.push_back(index[axis]);
  return result;
}

Dim offset_at(const View& view, const Index& index) {
  Dim offset = view.offset;
  for (size_t k = 0; k < index.size(); ++k) offset = offset + index[k] * view.strides[k];
  return offset;
}

std::optional<View> as_view(const View& source, const Index& index, const Shape& shape) {
  const Dim offset = offset_at(source, index);
  View view{source.buffer, source.type, offset, shape, Shape(shape.size())};
  Dim dense = 1;
  for (int k = static_cast<int>(shape.size()) - 1; k >= 0; --k) {
    const std::optional<Dim> stride = is_unit(shape[k]) ? dense : ir::stride_of(offset, k);
    if (!stride) return {};
    view.strides[k] = *stride;
    view.offset = view.offset - *stride * Dim::variable(k, shape[k]);
    dense = *stride * shape[k];
  }
  if (view.offset.has_variables()) return {};
  return view;
}

uint64_t hash_of(const Index& index, uint64_t seed) {
  for (const Dim& coordinate : index) seed = (seed ^ (seed >> 29) ^ coordinate.hash()) * 0x9e3779b97f4a7c15;
  return seed;
}

double typical_count(const Shape& shape) {
  double count = 1;
  for (const Dim& size : shape) count *= static_cast<double>(std::max<int64_t>(size.typical(), 0));
  return count;
}

}  // namespace cam::lower
