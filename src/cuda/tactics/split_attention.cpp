// Attention for few queries, with the keys split over the card.
#include <algorithm>
#include <cmath>

#include "cuda/codegen/loop_nest.h"
#include "cuda/tactics/families.h"
#include "cuda/tactics/flash_attention.h"
#include "cuda/tactics/streamed_form.h"

namespace cam::cuda {
namespace {

constexpr int kTileRows = 16;
constexpr int kMostSplits = 64;

struct Config {
  int warps = 4, keys = 32, stages = 2;
  int blocks_per_sm = 1;  // That the keys are split to fill.
};

int stage_bytes(const FlashAttention& a, const Config& c) { return c.keys * (key_row_bytes(a) + value_row_bytes(a)); }

int shared_bytes(const FlashAttention& a, const Config& c) {
  return c.warps * (kTileRows * key_row_bytes(a) + c.stages * stage_bytes(a, c));
}

// The batch, the key heads, and each one's tiles.
Shape tile_counts(const FlashAttention& a) {
  return {a.batch, a.k.shape[1], ir::ceil_div(a.queries * a.heads_per_key_head, kTileRows)};
}

// It is 1 unless the tiles are fewer than the blocks wanted, so scratch memory and counters are needed for only so
// many.
Dim split_count(const FlashAttention& a, const Config& c, const Target& target) {
  const Dim filling =
      ir::floor_div(int64_t{c.blocks_per_sm} * target.sm_count, ir::max(ir::element_count(tile_counts(a)), 1));
  return ir::max(ir::min(ir::min(filling, kMostSplits), ir::ceil_div(a.keys, int64_t{c.warps} * c.keys)), 1);
}

double estimate_us(const Problem& problem, const FlashAttention& a, const Config& c) {
  constexpr double kLaunchUs = 1.6, kMergeUs = 1.8, kLatencyUs = 0.8;
  const Target& target = problem.target;
  const double key_blocks = mean_key_blocks(problem, a, c.keys, kTileRows);
  const bool is_short = key_blocks <= 1.5 * c.warps * c.stages;
  const auto splits = static_cast<double>(is_short ? 1 : problem.at(split_count(a, c, target)));
  const double blocks = splits * static_cast<double>(problem.at(ir::element_count(tile_counts(a))));
  const double per_sm = std::ceil(blocks / target.sm_count);
  const double waves =
      std::ceil(per_sm / std::clamp(target.shared_bytes_per_sm / (shared_bytes(a, c) + 1024), 1, 16 / c.warps));
  const double steps = std::ceil(key_blocks / splits / c.warps);
  const double step_us = mma_block_cycles(a, c.keys, 1) / (target.clock_ghz * 1000);
  const double waiting = waves * (steps * (step_us + kLatencyUs) / c.stages + kLatencyUs);
  const double busy = per_sm * steps * step_us * c.warps / 4;
  // Two SMs in three can draw all that the memory gives.
  const double memory =
      streaming_us(problem, a) * std::max(per_sm * target.sm_count / std::max(blocks, 1.0) / 1.5, 1.0);
  return kLaunchUs + std::max({waiting, busy, memory}) + 0.1 * (waiting + busy) +
         (splits > 1 ? kMergeUs + splits / 50 : 0);
}

// Whether a decoder's step has one tile for each key head, which reads its keys from memory.
bool reads_once(const Problem& problem, const FlashAttention& a) {
  return problem.at(a.queries) * a.heads_per_key_head <= kTileRows && waits_for_memory(problem);
}

// Whether a block of keys or values is one aligned stretch.
bool has_adjoining_rows(const lower::View& view) {
  std::vector<Dim> starts = row_starts(view);
  starts.push_back(view.shape[3]);
  const int run = 16 / byte_size(view.type);
  return view.strides[2] == view.shape[3] && common_width(run, starts) == run;
}

// How many of its blocks a warp brings to L2 before the dependency wait. They must stay there until they are read.
int64_t blocks_ahead(const FlashAttention& a, const Config& c, const Target& target) {
  constexpr int64_t kMost = 3;
  if (!has_adjoining_rows(a.k) || !has_adjoining_rows(a.v)) return 0;
  return std::min(kMost,
                  target.l2_bytes / 2 / (int64_t{c.blocks_per_sm} * target.sm_count * c.warps * stage_bytes(a, c)));
}

Launch emit(const Problem& problem, const FlashAttention& a, const Config& c) {
  const Target& target = problem.target;
  KernelSource source;
  write_flash_constants(source, a, c.keys, a.value_columns());
  write_mma_operands(source, a, 1);
  source.constants({{"kWarps", c.warps}, {"kStages", c.stages}, {"kBlocksAhead", blocks_ahead(a, c, target)}});
  source.flag("kReadsOnce", reads_once(problem, a));
  source.flag("kGuesses", target.has_dependent_launch() && !packs_keys(a));
  Shape grid = tile_counts(a);
  define_size(source, "tile_count", ir::element_count(grid));
  grid.insert(grid.begin(), split_count(a, c, target));
  source.line("CAM_DEVICE int split_count(const Params& p) {{ return {}; }}", source.index(grid[0]));
  define_locate(source, grid);
  source.line("CAM_DEVICE u32* counters(const Params& p) {{ return {}; }}", source.counters());
  source.add_pointer("parts", scratch_buffer(0), DataType::kF32);
  source.include("split_attention.cuh");
  source.line("CAM_KERNEL({}, 1) split_attention(CAM_PARAMS Params p) {{ run_attention(p); }}", 32 * c.warps);
  Launch launch = source.finish("split_attention");
  launch.grid[0] = ir::element_count(grid);
  launch.threads = 32 * c.warps;
  launch.shared_bytes = shared_bytes(a, c);
  return launch;
}

std::vector<Config> configs_of(const Problem& problem, const FlashAttention& a) {
  constexpr int kLargestStage = 20 << 10;
  std::vector<Config> configs;
  for (const Config c : {Config{4, 32, 3}, Config{4, 32, 2}, Config{8, 32, 2}, Config{4, 16, 3}, Config{2, 16, 2}}) {
    if (c.warps == 2 && !configs.empty()) break;  // It is for the widest heads.
    if (shared_bytes(a, c) > problem.target.shared_bytes_per_block ||
        (c.keys > 16 && stage_bytes(a, c) > kLargestStage))
      continue;
    configs.push_back(c);
    Config doubled = c;
    doubled.blocks_per_sm = 2;
    if (problem.at(split_count(a, doubled, problem.target)) > problem.at(split_count(a, c, problem.target)))
      configs.push_back(doubled);
  }
  return configs;
}

}  // namespace

bool is_best_split(const Problem& problem) {
  if (!problem.region.anchor || !problem.target.has_dependent_launch()) return false;
  const std::optional<FlashAttention> a = as_flash_attention(problem);
  return a && reads_once(problem, *a);
}

Offers offer_split_attention(const Problem& problem) {
  // A tile's rows belong to several heads, so they cannot share a table of biases.
  const std::optional<FlashAttention> a = as_flash_attention(problem, {.tabled_keys = -1});
  if (!a || problem.at(a->queries) > std::max<int64_t>(kTileRows, problem.at(a->keys) / 8)) return {};
  Offers offers;
  for (const Config& c : configs_of(problem, *a)) {
    Offer offer = flash_offer(*a, str("split_attention {}x{} s{} b{}", c.warps, c.keys, c.stages, c.blocks_per_sm),
                              estimate_us(problem, *a, c), [&problem, a, c] { return emit(problem, *a, c); });
    const int64_t parts = int64_t{c.blocks_per_sm} * problem.target.sm_count;
    offer.describe = [bytes = parts * kTileRows * (a->value_columns() + 8) * 4,
                      describe = offer.describe](Candidate& candidate) {
      describe(candidate);
      candidate.scratch_bytes = {bytes};
    };
    offers.push_back(std::move(offer));
  }
  return offers;
}

}  // namespace cam::cuda
