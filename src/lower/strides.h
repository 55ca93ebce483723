// The layouts that anchors accept, as Anchor states them.
#pragma once

#include <cstdint>
#include <optional>

#include "lower/region.h"

namespace cam::lower {

enum class Strides : uint8_t {
  kAny,
  kMatrices,  // Unit stride on one of the last two axes; the batch axes may broadcast.
  kRows,      // Unit stride on the last axis.
  kPixels,    // Dense, except that pixels may be further apart than their channels need.
  kDense,
};

// `view`, if it meets the rule and is as well aligned as a dense copy would be. Unit axes may get other strides.
std::optional<View> conforming(View view, Strides rule);

// Whether neighbours along the innermost axis that has any are neighbours in memory.
bool has_contiguous_rows(const View& view);

}  // namespace cam::lower
