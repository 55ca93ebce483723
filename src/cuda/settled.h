// The buffers that a kernel may load before its wait, and that an earlier one may prefetch: weights, however they come.
#pragma once

#include <algorithm>
#include <span>

#include "lower/flow.h"

namespace cam::cuda {

inline bool is_fixed_input(const lower::Buffer& buffer) {
  return buffer.kind == lower::Buffer::Kind::kInput && is_float(buffer.type) && buffer.count.is_constant();
}

// A model with this many inputs of fixed sizes is given weights among them, as by PyTorch. Its runs then start with a
// launch that overlaps nothing, since the stream's earlier work may write them. Smaller models keep that overlap.
inline bool is_given_weights(std::span<const lower::Buffer> buffers) {
  constexpr int kFewestInputs = 8;
  return std::ranges::count_if(buffers, is_fixed_input) >= kFewestInputs;
}

inline bool is_settled(std::span<const lower::Buffer> buffers, lower::BufferId id) {
  return buffers[id].is_constant() || (is_fixed_input(buffers[id]) && is_given_weights(buffers));
}

}  // namespace cam::cuda
