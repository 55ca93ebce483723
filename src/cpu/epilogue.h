// Splits an anchor's epilogue into the part that its own kernel does, and a region for the rest.
#pragma once

#include <optional>
#include <vector>

#include "cpu/gemm.h"
#include "cpu/kernel.h"

namespace cam::cpu {

// The anchor's result is a matrix, or one for each batch: its last axis gives the columns, and the axes after the
// batch axes give the rows. This is a place in memory for each of its elements, with dense rows.
struct RowMajor {
  BufferId buffer = 0;
  Dim offset;  // It uses only the batch axes' variables.
  Dim row_stride;
};

// activation(clamp(anchor + addends, low, high)), where the activation and the clamp exclude each other.
struct Epilogue {
  RowMajor destination;
  std::vector<RowMajor> addends;
  float low = -HUGE_VALF, high = HUGE_VALF;
  std::optional<ir::Scalar> activation;
  bool integers = false;

  Output bind(const Frame& frame, std::span<const int64_t> batch = {}) const;
};

struct SplitEpilogue {
  Epilogue fused;
  std::optional<Region> rest;  // It reads fused.destination, which is then a scratch buffer added to the flow.
};

SplitEpilogue split_epilogue(const Region& region, int batch_axes, lower::Flow& flow);

}  // namespace cam::cpu
