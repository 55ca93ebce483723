// Coordinates, and how views move them.
#pragma once

#include <optional>
#include <vector>

#include "lower/items.h"

namespace cam::lower {

using Index = std::vector<Dim>;  // A coordinate for each axis, as an expression of a region's variables.

// An axis that has no variable.
inline bool is_unit(const Dim& size) { return Dim::variable(0, size).is(0); }

// Variable k for axis k.
Index variables_of(const Shape& shape);
Dim flatten(const Index& index, const Shape& shape);
Index reshape_index(const Index& index, const Shape& from, const Shape& to);
// The element of an operand of shape `shape` that broadcasts to `index`.
Index broadcast_index(const Index& index, const Shape& shape);

// The operand's element that a view shows at `index`.
Index operand_index(const Item& view, const Shape& operand, const Index& index);
// Whether the view shows each element of its operand exactly once.
bool is_one_to_one(const Item& view, const Shape& operand);
// The inverse of operand_index, for a one-to-one view.
Index result_index(const Item& view, const Shape& operand, const Index& index);

Dim offset_at(const View& view, const Index& index);
// The elements of `source` at `index`, which is over variables_of(shape), as a view of that shape, if they are evenly
// spaced. A unit axis is given the stride that it would have in a dense layout.
std::optional<View> as_view(const View& source, const Index& index, const Shape& shape);

uint64_t hash_of(const Index& index, uint64_t seed);
// The typical number of elements, for estimates.
double typical_count(const Shape& shape);

}  // namespace cam::lower
