#include "lower/strides.h"

#include <algorithm>

#include "lower/index_map.h"

namespace cam::lower {
namespace {

// The widest load, and what a tensor map needs of its address and its strides.
constexpr int64_t kVectorBytes = 16;

bool is_aligned(const View& view) {
  const auto is_whole = [&](const Dim& elements) {
    return elements.known_multiple() % (kVectorBytes / byte_size(view.type)) == 0;
  };
  for (size_t k = 0; k < view.shape.size(); ++k) {
    if (!is_unit(view.shape[k]) && !view.strides[k].is(1) && !is_whole(view.strides[k])) return false;
  }
  return is_whole(view.offset);
}

bool runs_forward(const View& view, bool may_broadcast) {
  return std::ranges::all_of(view.strides, [&](const Dim& stride) {
    return ir::provably_less_equal(0, stride) && (may_broadcast || stride.typical() > 0);
  });
}

// A stride that has an empty size as a factor belongs to an empty tensor, whose layout does not matter.
Dim if_not_empty(const Dim& dim) {
  return dim.substitute([](const ir::Atom& atom) -> std::optional<Dim> {
    if (atom.kind != ir::Atom::Kind::kSymbol || atom.symbol.min != 0 || atom.symbol.max == 0) return {};
    ir::Symbol symbol = atom.symbol;
    symbol.min = 1;
    return Dim::symbol(symbol);
  });
}

// Lines along `axis` are contiguous, and those that follow each other along `across` do not overlap.
bool has_lines(const View& view, size_t axis, size_t across) {
  return view.strides[axis].is(1) &&
         ir::provably_less_equal(if_not_empty(view.shape[axis]), if_not_empty(view.strides[across]));
}

bool space_pixels_evenly(View& view) {
  const int channels = static_cast<int>(view.shape.size()) - 1;
  int innermost = channels - 1;
  while (innermost > 0 && is_unit(view.shape[innermost])) --innermost;
  Dim stride = view.strides[innermost];
  for (int k = channels - 1; k >= 0; --k) {
    if (!is_unit(view.shape[k]) && view.strides[k] != stride) return false;
    view.strides[k] = stride;
    stride = stride * view.shape[k];
  }
  return has_lines(view, channels, channels - 1);
}

bool meets(View& view, Strides rule) {
  const size_t last = view.shape.size() - 1;
  switch (rule) {
    case Strides::kAny: return true;
    case Strides::kMatrices:
      return runs_forward(view, true) && (has_lines(view, last, last - 1) || has_lines(view, last - 1, last));
    case Strides::kRows: return runs_forward(view, false) && has_lines(view, last, last - 1);
    case Strides::kPixels: return space_pixels_evenly(view);
    case Strides::kDense: break;
  }
  return false;
}

}  // namespace

std::optional<View> conforming(View view, Strides rule) {
  const View dense{view.buffer, view.type, 0, view.shape, ir::dense_strides(view.shape)};
  if (view.strides != dense.strides && !meets(view, rule)) return {};
  if (rule != Strides::kAny && !is_aligned(view) && is_aligned(dense)) return {};
  return view;
}

bool has_contiguous_rows(const View& view) {
  for (size_t k = view.shape.size(); k-- > 0;) {
    if (!is_unit(view.shape[k])) return view.strides[k].is(1);
  }
  return true;
}

}  // namespace cam::lower
