#include "cuda/tactics/wgmma_config.h"

#include <algorithm>

#include "cuda/tactics/wgmma_costs.h"

namespace cam::cuda {
namespace {

constexpr int kMostStages = 24;
constexpr int kLongestBox = 256;
constexpr int kSwizzlePeriodBytes = 1024;

int chunk_count(const WgmmaWork& work, const WgmmaConfig& c) { return 2 * c.row_blocks * column_groups(work, c); }
int64_t column_tiles(const WgmmaWork& work, const WgmmaConfig& c) {
  return ceil_div(work.n, int64_t{c.tile_n} * c.pair_n);
}
int64_t row_tiles(const WgmmaWork& work, const WgmmaConfig& c) {
  if (!work.patch) return ceil_div(work.m, int64_t{c.tile_m()} * c.pair_m);
  return ceil_div(work.m, work.width * work.height) * ceil_div(work.width, work.patch->output_width(c.tile_m())) *
         ceil_div(work.height, work.patch->output_height(c.tile_m()));
}
// The tiles after which a block meets the same part of B again.
int64_t b_period(const WgmmaWork& work, const WgmmaConfig& c) {
  return column_tiles(work, c) * (work.is_grouped ? work.batch : 1);
}

// Registers are handed out by warp, from one file for each of an SM's four schedulers.
int register_limit(const WgmmaConfig& c) {
  if (c.moves_registers()) return c.consumer_registers();
  const int64_t warps_per_scheduler = ceil_div(int64_t{c.threads() / 32} * c.blocks_per_sm, 4);
  return std::min(255, static_cast<int>(512 / warps_per_scheduler / 8 * 8));
}

// Chooses how much of the epilogue's input to load early. False if the registers do not suffice for any.
bool fit_registers(const WgmmaWork& work, WgmmaConfig& c) {
  constexpr int kOtherRegisters = 32;
  const int rows = 2 * c.row_blocks;
  const int per_column_group = c.lane * work.epilogue.column_bytes / 4;
  const int per_point_group = c.lane * rows * work.epilogue.loaded_bytes / 4;
  const int moments = moment_bytes(work, c) > 0 ? 0 : 2 * rows * work.folded_norms;
  int spare = register_limit(c) - c.accumulators() - kOtherRegisters - moments - (work.patch ? 4 : 0);
  if (work.a_in_registers) spare -= 16 * c.row_blocks + 8;
  if (c.split > 1) {
    return ceil_div(chunk_count(work, c), c.split) * (per_column_group + per_point_group / rows) <= spare;
  }
  // A chunk of twins frees twice the registers, so one is enough to start with.
  const int chunks_at_once = work.products > 1 ? 1 : rows;
  const int per_point_load = per_point_group / rows * chunks_at_once;
  spare -= per_column_group + per_point_load;
  if (spare < 0) return false;
  c.rows_late = work.folded_norms > 0 && c.moves_registers() && !c.ping_pong && rows * work.summary_registers <= spare;
  if (c.rows_late) spare -= rows * work.summary_registers;
  // Point inputs come first: they are read from memory once, while column inputs soon sit in L1.
  const auto take = [&](int loads, int registers_each) {
    const int further = registers_each == 0 ? loads - 1 : std::min(loads - 1, spare / registers_each);
    spare -= further * registers_each;
    return 1 + further;
  };
  c.points_ahead = chunks_at_once * take(rows * point_groups(work, c) / chunks_at_once, per_point_load);
  c.columns_ahead = take(column_groups(work, c), per_column_group);
  return true;
}

bool fit_stages(const WgmmaWork& work, const Target& target, WgmmaConfig& c) {
  const int budget =
      std::min(target.shared_bytes_per_block, target.shared_bytes_per_sm / c.blocks_per_sm - kReservedSharedBytes);
  const int steps = steps_per_block(work, c);
  const bool one_wave = c.split > 1 || cluster_tiles(work, c) <= persistent_clusters(work, c, target);
  c.stages = one_wave     ? std::clamp(steps, 2, kMostStages)
             : work.patch ? std::max(6, 3 * steps)
                          : 8 * 128 / work.step_bytes;
  while (c.stages > 0 && shared_bytes(work, c) > budget) --c.stages;
  return c.stages >= std::clamp(steps, 2, 3);
}

bool is_sensible(const WgmmaWork& work, const WgmmaConfig& c, const Target& target) {
  const int64_t tiles = cluster_tiles(work, c);
  const int64_t blocks = tiles * c.cluster();
  if (c.accumulators() > 192 || (work.needs_summaries && c.lane != 8)) return false;
  if (c.tile_n > (work.transposes.b ? kTransposedRows : 16) && c.tile_n >= 2 * work.n) return false;
  if (work.transposes.a && c.tile_m() % (kTransposedRows * c.pair_n) != 0) return false;
  if (work.transposes.b && c.tile_n % (kTransposedRows * c.pair_m) != 0) return false;
  if (work.columns_in_order && c.lane == 4) return false;
  if (c.ping_pong && (blocks <= target.sm_count || c.split > 1)) return false;
  const bool has_matrix_batch = (work.batch > 1 || work.batched_b) && !work.is_grouped;
  if (c.resident_b &&
      (!work.constant_b || has_matrix_batch || c.pair_m > 1 || b_period(work, c) > target.sm_count / c.cluster())) {
    return false;
  }
  if (work.patch &&
      (!c.resident_b || c.pair_n > 1 ||
       std::max(work.patch->input_width(c.tile_m()), work.patch->input_height(c.tile_m())) > kLongestBox)) {
    return false;
  }
  // The second block of a pair could start past the last image, which im2col allows only on its outer axis.
  if (work.is_grouped && c.pair_m * c.pair_n > 1) return false;
  if (c.pair_m * c.pair_n > 1 && (c.split > 1 || c.blocks_per_sm > 1 || c.tile_n < 64 || 2 * blocks < target.sm_count))
    return false;
  if (c.pair_n > 1 && work.n <= c.tile_n) return false;
  if (work.few_rows > 0 && c.pair_m * c.pair_n > 1) return false;
  if (c.split == 1) return true;
  const int steps = steps_per_block(work, c);
  return c.lane >= 4 && c.row_blocks == 1 && steps * work.taps() >= 2 && (c.split - 1) * steps < work.steps &&
         c.split <= chunk_count(work, c) && blocks <= 2 * int64_t{target.sm_count};
}

void add_variants(const WgmmaWork& work, const Target& target, WgmmaConfig c, std::vector<WgmmaConfig>& configs) {
  const int lane = c.lane;
  for (const bool resident_b : {false, true}) {
    int roomy_stages = 0;
    for (const int blocks_per_sm : {2, 1}) {
      c.resident_b = resident_b;
      c.blocks_per_sm = blocks_per_sm;
      c.lane = lane;
      // Wide chunks need many registers for their inputs.
      if (c.lane > 8 && !fit_registers(work, c)) c.lane = 8;
      if (!is_sensible(work, c, target) || !fit_registers(work, c) || !fit_stages(work, target, c)) continue;
      // With one tile an SM, a whole SM is worth taking only for more stages.
      if (c.stages == roomy_stages && cluster_tiles(work, c) * c.cluster() <= target.sm_count) continue;
      // With one tile a block and every step in the ring, B is as good as resident.
      const bool one_wave = c.split > 1 || cluster_tiles(work, c) <= persistent_clusters(work, c, target);
      if (resident_b && !work.patch && one_wave && c.stages >= steps_per_block(work, c)) continue;
      roomy_stages = c.stages;
      c.estimate_us = estimate_us(work, c, target);
      configs.push_back(c);
    }
  }
}

}  // namespace

int steps_per_block(const WgmmaWork& work, const WgmmaConfig& c) {
  return static_cast<int>(ceil_div(work.steps, c.split));
}

int64_t cluster_tiles(const WgmmaWork& work, const WgmmaConfig& c) {
  return work.batch * row_tiles(work, c) * column_tiles(work, c);
}

int column_groups(const WgmmaWork& work, const WgmmaConfig& c) { return c.tile_n / work.products / (4 * c.lane); }

int point_groups(const WgmmaWork& work, const WgmmaConfig& c) {
  // Inputs that serve again are held as floats, for which four rows leave no room.
  const int period = c.row_blocks == 1 ? work.epilogue.point_period : 0;
  return period == 0 ? column_groups(work, c) : std::clamp(period / (4 * c.lane), 1, column_groups(work, c));
}

int a_rows(const WgmmaWork& work, const WgmmaConfig& c) {
  if (work.patch) return work.patch->input_pixels(c.tile_m());
  return work.few_rows > 0 ? work.few_rows : c.tile_m();
}

int a_stage_bytes(const WgmmaWork& work, const WgmmaConfig& c) {
  const int64_t rows = work.patch ? a_rows(work, c) : c.tile_m();
  return static_cast<int>(round_up(rows * work.step_bytes, kSwizzlePeriodBytes));
}

int moment_bytes(const WgmmaWork& work, const WgmmaConfig& c) {
  return c.ping_pong ? c.groups * c.tile_m() * work.folded_norms * 2 * static_cast<int>(sizeof(float)) : 0;
}

int shared_bytes(const WgmmaWork& work, const WgmmaConfig& c) {
  const int64_t b_slots = c.resident_b ? steps_per_block(work, c) * work.taps() : c.stages;
  const int64_t operands = int64_t{c.stages} * a_stage_bytes(work, c) + b_slots * c.tile_n * work.step_bytes;
  const int64_t partials =
      c.split > 1 ? round_up(chunk_count(work, c), c.split) * work.products * c.lane * 4 * 128 * c.groups : 0;
  const int64_t barriers = 16 * int64_t{c.stages} + 16;
  return static_cast<int>(std::min<int64_t>(operands + partials + moment_bytes(work, c) + barriers, INT32_MAX));
}

int64_t persistent_clusters(const WgmmaWork& work, const WgmmaConfig& c, const Target& target) {
  const int64_t clusters = std::max(1, target.sm_count * c.blocks_per_sm / c.cluster());
  // A block whose B is resident must meet the same columns in every round.
  const int64_t multiple = c.resident_b ? b_period(work, c) : 1;
  return std::max(multiple, clusters / multiple * multiple);
}

std::string name_of(const WgmmaWork& work, const WgmmaConfig& c) {
  std::string text =
      str("{}x{} {} s{}", c.tile_m(), c.tile_n, c.ping_pong ? "pingpong" : str("g{}", c.groups), c.stages);
  if (c.split > 1) text += str(" split{}", c.split);
  if (c.pair_m * c.pair_n > 1) text += str(" pair{}x{}", c.pair_m, c.pair_n);
  if (c.resident_b) text += " resident";
  if (c.blocks_per_sm > 1) text += " half";
  text += str(" lane{}", c.lane);
  if (work.patch) text += " patch";
  if (work.products > 1) text += " twin";
  if (work.transposes.a || work.transposes.b)
    text += str(" transposed_{}{}", work.transposes.a ? "a" : "", work.transposes.b ? "b" : "");
  return work.step_bytes < 128 ? str("{} k{}", text, work.step_bytes) : text;
}

std::vector<WgmmaConfig> wgmma_configs(const WgmmaWork& work, const Target& target) {
  constexpr WgmmaConfig kShapes[] = {
      {.groups = 1, .row_blocks = 1},
      {.groups = 2, .row_blocks = 1},
      {.groups = 2, .row_blocks = 2},
      {.groups = 2, .row_blocks = 1, .ping_pong = true},
      {.groups = 2, .row_blocks = 2, .ping_pong = true},
  };
  std::vector<WgmmaConfig> configs;
  for (WgmmaConfig c : kShapes) {
    for (const int tile_n : {16, 32, 48, 64, 96, 128, 160, 192, 224, 256}) {
      c.tile_n = tile_n;
      for (const int split : {1, 2, 3, 4, 6, 8}) {
        c.split = split;
        c.lane = work.widest_lane;
        // Narrower chunks let more blocks share the finishing of a small tile.
        while (c.lane > 2 &&
               (tile_n / work.products % (4 * c.lane) != 0 || (c.lane > 4 && chunk_count(work, c) < split)))
          c.lane /= 2;
        for (const auto& [pair_m, pair_n] : {std::pair{1, 1}, {2, 1}, {1, 2}}) {
          c.pair_m = pair_m;
          c.pair_n = pair_n;
          add_variants(work, target, c, configs);
        }
      }
    }
  }
  return configs;
}

}  // namespace cam::cuda
