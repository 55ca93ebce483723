#include "cuda/tactics/wgmma_config.h"

#include <algorithm>
#include <cmath>

namespace cam::cuda {
namespace {

constexpr int kReservedSharedBytes = 1024;  // The driver's share of each block's shared memory.
constexpr int kMostStages = 24;

int steps_per_block(const WgmmaWork& work, const WgmmaConfig& c) {
  return static_cast<int>(ceil_div(work.steps, c.split));
}
int chunk_count(const WgmmaConfig& c) { return 2 * c.row_blocks * c.tile_n / (4 * c.lane); }
int64_t column_tiles(const WgmmaWork& work, const WgmmaConfig& c) {
  return ceil_div(work.n, int64_t{c.tile_n} * c.pair_n);
}
int64_t cluster_tiles(const WgmmaWork& work, const WgmmaConfig& c) {
  return work.batch * ceil_div(work.m, int64_t{c.tile_m()} * c.pair_m) * column_tiles(work, c);
}

// Registers are handed out by warp, from one file for each of an SM's four schedulers.
int register_limit(const WgmmaConfig& c) {
  if (c.moves_registers()) return 240;
  const int64_t warps_per_scheduler = ceil_div(int64_t{c.threads() / 32} * c.blocks_per_sm, 4);
  return std::min(255, static_cast<int>(512 / warps_per_scheduler / 8 * 8));
}

// Chooses how much of the epilogue's input to load early. False if the registers do not suffice for any.
bool fit_registers(const WgmmaWork& work, WgmmaConfig& c) {
  constexpr int kOtherRegisters = 36;
  const int rows = 2 * c.row_blocks;
  const int per_group = c.lane * (work.epilogue.column_bytes + rows * work.epilogue.loaded_bytes) / 4;
  const int spare = register_limit(c) - c.accumulators() - kOtherRegisters - 2 * rows * work.folded_norms;
  const int column_groups = c.tile_n / (4 * c.lane);
  c.ahead = per_group == 0 ? column_groups : std::min(column_groups, spare / per_group);
  if (c.split > 1) {
    const auto owned = static_cast<int>(ceil_div(chunk_count(c), c.split));
    return owned * c.lane * (work.epilogue.column_bytes + work.epilogue.loaded_bytes) / 4 <= spare;
  }
  return spare >= 0 && c.ahead >= 1;
}

bool fit_stages(const WgmmaWork& work, const Target& target, WgmmaConfig& c) {
  const int budget =
      std::min(target.shared_bytes_per_block, target.shared_bytes_per_sm / c.blocks_per_sm - kReservedSharedBytes);
  const int steps = steps_per_block(work, c);
  const bool one_wave = c.split > 1 || cluster_tiles(work, c) <= persistent_clusters(work, c, target);
  c.stages = one_wave ? std::clamp(steps, 2, kMostStages) : 8 * 128 / work.step_bytes;
  while (c.stages > 0 && shared_bytes(work, c) > budget) --c.stages;
  return c.stages >= std::clamp(steps, 2, 3);
}

// In cycles. The constants are fitted to an H100.
double estimate_cycles(const WgmmaWork& work, const WgmmaConfig& c, const Target& target) {
  const double steps = steps_per_block(work, c);
  const double blocks = static_cast<double>(cluster_tiles(work, c)) * c.cluster();
  const double slots = c.split > 1 ? target.sm_count / c.split * c.split * c.blocks_per_sm
                                   : static_cast<double>(persistent_clusters(work, c, target)) * c.cluster();
  const double active_sms = std::min<double>(blocks, target.sm_count);
  const double rounds = std::ceil(blocks / slots);
  const double sharers = std::ceil(std::min(blocks, slots) / target.sm_count);
  const double tiles_per_sm = c.blocks_per_sm > 1 ? std::ceil(blocks / target.sm_count) : rounds;

  const double a_bytes = c.tile_m() * work.step_bytes;
  const double b_bytes = c.tile_n * work.step_bytes;
  const double streamed = a_bytes + (c.resident_b ? 0 : b_bytes);
  const double from_l2 = a_bytes / c.pair_n + (c.resident_b ? 0 : b_bytes / c.pair_m);
  const double instructions = c.tile_m() / 64.0 * work.step_bytes / 32;
  const double tensor = instructions * std::max(c.tile_n / 2.0, 16 + c.tile_n / 4.0) + streamed / 1024;
  const double load = std::max(streamed / 64, from_l2 * active_sms / 4600);
  const double in_flight = 900.0 / c.stages / sharers;
  const double product = steps * std::max({tensor, load, in_flight});

  const EpilogueCost& e = work.epilogue;
  const double elements = 1.0 * c.tile_m() * c.tile_n / c.split;
  const double narrow = c.lane < 8 ? 1.5 : 1;
  const double epilogue =
      150 + elements * std::max((e.instructions + 1.5) / 100, narrow * (e.stored_bytes + e.loaded_bytes) / 40);
  const double reduction = c.split > 1 ? 500 + elements * (c.split - 1) * 4 / 24 : 0;

  const bool overlaps = c.ping_pong || sharers > 1;
  const double per_tile =
      overlaps ? std::max(product, (product + epilogue + reduction) / 2) : product + epilogue + reduction;
  double cycles = tiles_per_sm * per_tile + (overlaps ? epilogue + reduction : 0);

  const double memory_bytes =
      static_cast<double>(work.a_bytes + work.batch * work.m * work.n * (e.stored_bytes + e.loaded_bytes));
  if (memory_bytes > static_cast<double>(target.l2_bytes) / 2) {
    const double memory = memory_bytes / target.memory_bytes_per_us * target.clock_ghz * 1000;
    cycles = std::max(cycles, memory) + 0.25 * std::min(cycles, memory);
  }
  // A block that fills its SM starts only when the kernel before it has left, and then waits for its weights.
  const bool starts_late = shared_bytes(work, c) * sharers > target.shared_bytes_per_sm / 2.0 || c.moves_registers();
  const double early_steps = c.resident_b ? steps : std::min<double>(steps, c.stages);
  if (starts_late) cycles += 700 + (c.resident_b ? steps * b_bytes / 48 : 0);
  if (!starts_late && early_steps < steps) cycles += 400;
  return cycles + 2600 + (c.cluster() > 1 ? 150 : 0);
}

bool is_sensible(const WgmmaWork& work, const WgmmaConfig& c, const Target& target) {
  const int64_t tiles = cluster_tiles(work, c);
  const int64_t blocks = tiles * c.cluster();
  if (c.accumulators() > 192 || (work.needs_summaries && c.lane != 8)) return false;
  if (c.tile_n > 16 && c.tile_n >= 2 * work.n) return false;
  if (c.ping_pong && (blocks <= target.sm_count || c.split > 1)) return false;
  if (c.resident_b &&
      (!work.constant_b || work.batch > 1 || c.pair_m > 1 || column_tiles(work, c) > target.sm_count / c.cluster())) {
    return false;
  }
  if (c.pair_m * c.pair_n > 1 && (c.split > 1 || c.blocks_per_sm > 1 || c.tile_n < 64 || 2 * blocks < target.sm_count))
    return false;
  if (c.pair_n > 1 && work.n <= c.tile_n) return false;
  if (c.split == 1) return true;
  const int steps = steps_per_block(work, c);
  return c.lane >= 4 && c.row_blocks == 1 && steps >= 2 && (c.split - 1) * steps < work.steps &&
         c.split <= chunk_count(c) && blocks <= 2 * int64_t{target.sm_count};
}

void add_variants(const WgmmaWork& work, const Target& target, WgmmaConfig c, std::vector<WgmmaConfig>& configs) {
  for (const bool resident_b : {false, true}) {
    int roomy_stages = 0;
    for (const int blocks_per_sm : {2, 1}) {
      c.resident_b = resident_b;
      c.blocks_per_sm = blocks_per_sm;
      if (!is_sensible(work, c, target) || !fit_registers(work, c) || !fit_stages(work, target, c)) continue;
      // With one tile an SM, a whole SM is worth taking only for more stages.
      if (c.stages == roomy_stages && cluster_tiles(work, c) * c.cluster() <= target.sm_count) continue;
      // With one tile a block and every step in the ring, B is as good as resident.
      const bool one_wave = c.split > 1 || cluster_tiles(work, c) <= persistent_clusters(work, c, target);
      if (resident_b && one_wave && c.stages >= steps_per_block(work, c)) continue;
      roomy_stages = c.stages;
      c.estimate_us = estimate_cycles(work, c, target) / (target.clock_ghz * 1000);
      configs.push_back(c);
    }
  }
}

}  // namespace

int shared_bytes(const WgmmaWork& work, const WgmmaConfig& c) {
  const int64_t b_slots = c.resident_b ? steps_per_block(work, c) : c.stages;
  const int64_t operands = (int64_t{c.stages} * c.tile_m() + b_slots * c.tile_n) * work.step_bytes;
  const int64_t partials = c.split > 1 ? round_up(chunk_count(c), c.split) * c.lane * 4 * 128 * c.groups : 0;
  return static_cast<int>(std::min<int64_t>(operands + partials + 16 * int64_t{c.stages} + 16, INT32_MAX));
}

int64_t persistent_clusters(const WgmmaWork& work, const WgmmaConfig& c, const Target& target) {
  const int64_t clusters = std::max(1, target.sm_count * c.blocks_per_sm / c.cluster());
  // A block whose B is resident must meet the same columns in every round.
  const int64_t multiple = c.resident_b ? column_tiles(work, c) : 1;
  return std::max(multiple, clusters / multiple * multiple);
}

std::string to_string(const WgmmaConfig& c) {
  std::string text =
      str("{}x{} {} s{}", c.tile_m(), c.tile_n, c.ping_pong ? "pingpong" : str("g{}", c.groups), c.stages);
  if (c.split > 1) text += str(" split{}", c.split);
  if (c.pair_m * c.pair_n > 1) text += str(" pair{}x{}", c.pair_m, c.pair_n);
  if (c.resident_b) text += " resident";
  if (c.blocks_per_sm > 1) text += " half";
  return text + str(" lane{}", c.lane);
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
    for (const int tile_n : {16, 32, 48, 64, 96, 128, 160, 192, 256}) {
      c.tile_n = tile_n;
      for (const int split : {1, 2, 3, 4, 6, 8}) {
        c.split = split;
        c.lane = work.widest_lane;
        // Narrower chunks let more blocks share the finishing of a small tile.
        while (c.lane > 2 && (tile_n % (4 * c.lane) != 0 || (c.lane > 4 && chunk_count(c) < split))) c.lane /= 2;
        for (const auto& [pair_m, pair_n] : {std::pair{1, 1}, {2, 1}, {1, 2}}) {
          c.pair_m = pair_m;
          c.pair_n = pair_n;
          add_variants(work, target, c, configs);
        }
      }
    }
  }
  std::ranges::stable_sort(configs, {}, &WgmmaConfig::estimate_us);
  return configs;
}

}  // namespace cam::cuda
