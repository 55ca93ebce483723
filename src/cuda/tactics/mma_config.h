// The settings of the mma.sync product, and what each is expected to cost.
#pragma once

#include <string>
#include <vector>

#include "cuda/tactics/product_epilogue.h"
#include "cuda/tactics/tma_terms.h"

namespace cam::cuda {

// How one factor is copied. kernels/mma_operand.cuh describes the readings.
struct Copying {
  enum class Reading { kAlongK, kTransposed, kScattered };
  Reading reading = Reading::kAlongK;
  int bytes = 16;  // In one copy.
};

Copying a_copying(const Factors& factors);
Copying b_copying(const lower::Anchor& anchor, const Factors& factors);

struct MmaConfig {
  int tile_m = 0, tile_n = 0, warps_m = 0, warps_n = 0;
  int step_bytes = 64, stages = 2;
  int split = 1;  // The most blocks that share a tile along K.
  int lane = 8;
  int blocks_per_sm = 1;
  bool by_tma = false;
  bool persistent = false;  // Each block takes many tiles, through kernels/persistent_gemm.cuh.
  bool inputs_ahead = false;
  double estimate_us = 0;

  int threads() const { return 32 * warps_m * warps_n; }
  int columns(const Product& product) const { return tile_n / product.products(); }  // Of the result.
  int stage_bytes() const { return (tile_m + tile_n) * step_bytes; }
  int barrier_bytes() const { return persistent ? 128 : by_tma ? 64 : 0; }
};

std::string name_of(const MmaConfig& config);

Dim tile_count(const Product& product, const MmaConfig& config);
// At a shape with many tiles they are split less, or not at all, which bounds the partial sums' memory.
Dim split_count(const Product& product, const MmaConfig& config);
Dim partial_sum_bytes(const Product& product, const MmaConfig& config);

// What TMA reads, where the target has it and lacks wgmma. Empty if the threads must copy.
std::vector<TmaTerm> terms_for_mma(const Problem& problem, const Product& product);

// All that fit the target, priced.
std::vector<MmaConfig> mma_configs(const Problem& problem, const Product& product);

}  // namespace cam::cuda
