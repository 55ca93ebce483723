// Attention on wgmma, in blocks that share an SM.
#include <algorithm>
#include <cmath>

#include "cuda/tactics/families.h"
#include "cuda/tactics/flash_attention.h"

namespace cam::cuda {
namespace {

struct Config {
  int keys = 64, groups = 1, passes = 1, stages = 2;
  bool resident = false, one_block = false, lazy = false;
  int blocks_per_sm = 1;
  double estimate_us = 0;
};

int shared_bytes(const FlashAttention& a, const Config& c) {
  const int queries = c.groups * c.passes * panels(a.head_size) * 64 * 128;
  const int stage = (panels(a.head_size) + panels(a.value_size)) * c.keys * 128;
  return queries + c.stages * stage + 256 + a.whole_table_bytes(c.keys);
}

bool is_windowed(const FlashAttention& a) { return a.spans && a.op.typical_span > 0 && !a.has_full_bias(); }

// A narrow window's tile ends soon after its first keys have come, so one more block on an SM is worth a tight fit.
bool is_mostly_waiting(const FlashAttention& a, const Config& c) {
  return is_windowed(a) && a.op.typical_span <= 192 && !a.keep && a.op.cap == 0 && !packs_keys(a) && c.keys == 64 &&
         !c.resident;
}

// False if not even one block fits an SM.
bool fit(const FlashAttention& a, const Target& target, Config& c) {
  const int live = c.keys / 2 + (c.one_block ? 0 : std::max(a.value_columns() / 2, 32)) + c.keys / (c.lazy ? 4 : 8);
  const int others = is_mostly_waiting(a, c) ? 24 : 32 + a.bias_registers(c.keys) + (a.has_full_bias() ? 8 : 0);
  const int registers = std::max(live, c.keys / 4 + std::max(a.value_columns() / 2, 32)) + others;
  if (registers > 255 || shared_bytes(a, c) > target.shared_bytes_per_block) return false;
  c.blocks_per_sm = std::min({static_cast<int>(512 / round_up(registers, 8)) / c.groups,
                              target.shared_bytes_per_sm / (shared_bytes(a, c) + 1024), 6});
  return c.blocks_per_sm >= 1;
}

double estimate_us(const Problem& problem, const FlashAttention& a, const Config& c) {
  const Target& target = problem.target;
  const int64_t queries = std::max<int64_t>(problem.at(a.queries), 1);
  const int64_t query_blocks = ceil_div(queries, int64_t{64} * c.groups * c.passes);
  const auto blocks = static_cast<double>(problem.at(a.batch * a.heads) * query_blocks);
  const double passes =
      static_cast<double>(ceil_div(queries, int64_t{64} * c.groups)) / static_cast<double>(query_blocks);
  const double key_blocks = mean_key_blocks(problem, a, c.keys, 64 * c.groups);
  // Cycles for one warpgroup and one block of keys.
  const double tensor = c.keys * (ceil_div(a.head_size, 16) / 2.0 + a.value_columns() / 32.0);
  const double softmax =
      c.keys * ((a.bias ? 4.5 : 4.0) - (c.lazy ? 0.4 : 0) + (a.op.cap > 0 ? 4 : 0)) + (c.one_block ? 30 : 90);
  const double alone = passes * (key_blocks * (tensor + softmax + 350) + 300);
  const double per_sm = std::ceil(blocks / target.sm_count);
  const double loading = tma_key_cycles(a) * (mean_key_blocks(problem, a, c.keys, 64 * c.groups * c.passes) * c.keys +
                                              64.0 * c.groups * passes);
  const double busy = per_sm * std::max(c.groups * passes * key_blocks * 0.8 * (tensor + softmax), loading);
  const double waiting = std::ceil(per_sm / c.blocks_per_sm) * (alone + 1200 + loading / 4);
  // A block that has an SM to itself hides none of its waits.
  const double unhidden = c.blocks_per_sm == 1 && per_sm > 2 ? 0.9 : 0.6;
  // Measured on an H200: two groups hold each other up, the longest blocks start late, and a ring waits for its
  // refills.
  const double slowness = (c.groups > 1 ? 1.06 : 1) * (c.keys > 224 ? 1.06 : 1) * (c.resident ? 1 : 1.005);
  return 1.2 + slowness * (std::max(busy, waiting) + unhidden * std::min(busy, waiting)) / (target.clock_ghz * 1000);
}

// It keeps the scores beside the weights, for which only short blocks leave registers.
std::optional<Config> lazy_form(const Problem& problem, const FlashAttention& a, const Config& plain) {
  if (plain.resident || plain.groups > 1 || plain.keys > 64 || a.has_full_bias()) return {};
  Config c = plain;
  c.lazy = true;
  if (mean_key_blocks(problem, a, c.keys, 64) < 3 || !fit(a, problem.target, c)) return {};
  // Spans may end anywhere, and then less of a short block is wasted.
  c.estimate_us = estimate_us(problem, a, c) * (a.spans && !is_windowed(a) ? 0.94 : 1);
  return c.blocks_per_sm == plain.blocks_per_sm ? std::optional(c) : std::nullopt;
}

std::vector<Config> configs_of(const Problem& problem, const FlashAttention& a) {
  const int64_t most_keys = std::max<int64_t>(a.keys.range().max, 1);
  std::vector<int> sizes = {64, 128};
  for (const int64_t blocks : {1, 2}) {
    if (most_keys > 256 * blocks) continue;
    const auto keys = static_cast<int>(round_up(ceil_div(most_keys, blocks), 16));
    if (std::ranges::count(sizes, keys) == 0 && (blocks == 1 || keys > 64)) sizes.push_back(keys);
  }
  std::vector<Config> configs;
  for (const int keys : sizes) {
    const int64_t blocks = most_keys > 8 * int64_t{keys} ? 9 : ceil_div(most_keys, keys);
    for (const int groups : {1, 2}) {
      for (const int passes : {0, 1, 2, 3, 4}) {  // 0: one pass, with the keys streamed.
        Config c{.keys = keys,
                 .groups = groups,
                 .passes = std::max(passes, 1),
                 .resident = passes > 0,
                 .one_block = blocks == 1};
        c.stages = c.resident ? static_cast<int>(blocks) : 2;
        const bool has_idle_work = int64_t{64} * (groups * c.passes - 1) >= std::max<int64_t>(problem.at(a.queries), 1);
        if ((c.resident ? blocks > 8 : blocks <= 2) || has_idle_work || !fit(a, problem.target, c)) continue;
        c.estimate_us = estimate_us(problem, a, c);
        configs.push_back(c);
        if (const std::optional<Config> lazy = lazy_form(problem, a, c)) configs.push_back(*lazy);
      }
    }
  }
  std::ranges::stable_sort(configs, {}, &Config::estimate_us);
  return configs;
}

Launch emit(const FlashAttention& a, const Config& c) {
  KernelSource source;
  write_wgmma_operands(source, a, c.keys, a.value_columns());
  const Dim grid = write_query_tiles(source, a, 64 * c.groups * c.passes);
  source.constants({{"kGroups", c.groups}, {"kPasses", c.passes}, {"kStages", c.stages}});
  source.flag("kResident", c.resident);
  source.flag("kWindowed", is_windowed(a));
  source.flag("kLazy", c.lazy);
  source.flag("kOneBlock", c.one_block);
  source.include("wgmma_attention.cuh");
  source.line("CAM_KERNEL({}, {}) wgmma_attention(CAM_PARAMS Params p) {{ run_attention(p); }}", 128 * c.groups,
              c.blocks_per_sm);
  Launch launch = source.finish("wgmma_attention");
  launch.grid[0] = grid;
  launch.threads = 128 * c.groups;
  launch.shared_bytes = shared_bytes(a, c);
  return launch;
}

}  // namespace

Offers offer_wgmma_attention(const Problem& problem) {
  const std::optional<FlashAttention> a = as_flash_attention(problem);
  if (!a || !suits_wgmma(*a, problem.target)) return {};
  Offers offers;
  for (const Config& c : configs_of(problem, *a)) {
    const std::string name = str("wgmma_attention {}x{} g{} {}", 64 * c.groups * c.passes, c.keys, c.groups,
                                 c.resident ? "resident"
                                 : c.lazy   ? "streamed lazy"
                                            : "streamed");
    offers.push_back(
        flash_offer(*a, name, at_least_streaming(problem, *a, c.estimate_us), [a, c] { return emit(*a, c); }));
  }
  return offers;
}

}  // namespace cam::cuda
