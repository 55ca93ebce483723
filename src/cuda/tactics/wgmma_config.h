// The settings of kernels/wgmma_gemm.cuh, and which of them are possible for a product.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cuda/tactics/patch.h"
#include "cuda/tactics/product_epilogue.h"
#include "cuda/tactics/tma_terms.h"
#include "cuda/target.h"

namespace cam::cuda {

// A product at one shape, in plain numbers.
struct WgmmaWork {
  int64_t batch = 1, m = 1, n = 1;  // With twin weights, n counts the rows of both.
  int products = 1;
  int few_rows = 0;  // If not 0, A never has more. A tile loads only these, since TMA fills in zeros no faster.
  WgmmaTransposes transposes;
  bool a_in_registers = false;    // The threads transpose it, since it is TF32.
  bool columns_in_order = false;  // B's rows are not permuted, so a lane is two columns, or eight by trading.
  int steps = 1;
  int step_bytes = 128;
  int widest_lane = 8;
  bool needs_summaries = false;
  int folded_norms = 0;
  int summary_registers = 0;  // That hold a thread's part of one row's summaries, for all those norms.
  bool constant_b = true;
  bool batched_b = false;  // B differs along the batch, which may be 1 at this shape and more at another.
  int64_t a_bytes = 0;     // Distinct ones.
  EpilogueCost epilogue;
  bool is_grouped = false;  // The batch is a convolution's groups.

  // With a patch, `steps` counts those of one tap, and the rows are images of this size.
  std::optional<Patch> patch;
  int64_t width = 1, height = 1;

  int taps() const { return patch ? patch->taps() : 1; }
};

struct WgmmaConfig {
  int groups = 1, row_blocks = 1;
  bool ping_pong = false;
  int tile_n = 64;
  int lane = 8;
  int split = 1;
  int pair_m = 1, pair_n = 1;
  bool resident_b = false;
  int blocks_per_sm = 1;
  int stages = 2;
  int columns_ahead = 1, points_ahead = 1;
  bool rows_late = false;
  double estimate_us = 0;

  int tile_m() const { return 64 * row_blocks * (ping_pong ? 1 : groups); }
  int cluster() const { return split * pair_m * pair_n; }
  int accumulators() const { return row_blocks * tile_n / 2; }
  // Large accumulators take their registers from a whole producer warpgroup.
  bool moves_registers() const { return groups == 2 && blocks_per_sm == 1 && accumulators() > 64; }
  int consumer_registers() const { return !moves_registers() ? 0 : accumulators() > 160 ? 240 : 232; }
  int threads() const { return 128 * groups + (moves_registers() ? 128 : 32); }
};

int steps_per_block(const WgmmaWork& work, const WgmmaConfig& config);
int64_t cluster_tiles(const WgmmaWork& work, const WgmmaConfig& config);
int column_groups(const WgmmaWork& work, const WgmmaConfig& config);  // A thread's chunks in one row of a tile.
int point_groups(const WgmmaWork& work, const WgmmaConfig& config);   // Those of them whose point inputs differ.
int a_rows(const WgmmaWork& work, const WgmmaConfig& config);         // In one stage.
int a_stage_bytes(const WgmmaWork& work, const WgmmaConfig& config);
int moment_bytes(const WgmmaWork& work, const WgmmaConfig& config);  // Kept in shared memory.
int shared_bytes(const WgmmaWork& work, const WgmmaConfig& config);
// The most blocks that a persistent grid should have, in whole clusters.
int64_t persistent_clusters(const WgmmaWork& work, const WgmmaConfig& config, const Target& target);
std::string name_of(const WgmmaWork& work, const WgmmaConfig& config);

std::vector<WgmmaConfig> wgmma_configs(const WgmmaWork& work, const Target& target);

struct WgmmaChoice {
  WgmmaWork work;
  WgmmaConfig config;
};

// All that offer_wgmma_gemm() chooses from.
std::vector<WgmmaChoice> wgmma_choices(const Problem& problem);

}  // namespace cam::cuda
