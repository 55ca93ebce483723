// Attention on mma.sync, fed by TMA, where the target has that and lacks wgmma.
#include <algorithm>
#include <cmath>

#include "cuda/tactics/attention_shares.h"
#include "cuda/tactics/families.h"

namespace cam::cuda {
namespace {

constexpr int kHeadSize = 64;  // Of 16-bit elements: the rows that TMA swizzles as attention_mma.cuh reads them.
constexpr int kBlocksPerSm = 2;
constexpr int kMostStages = 4;
constexpr int kBarrierBytes = 64;

struct Config {
  int tiles = 2;  // Of 16 queries, in each warp.
  int keys = 64;
  int warps = 4;
  int stages = 0;

  int queries() const { return 16 * warps * tiles; }
};

int stage_bytes(const FlashAttention& a, const Config& c) { return c.keys * (key_row_bytes(a) + value_row_bytes(a)); }

int shared_bytes(const FlashAttention& a, const Config& c) {
  return c.queries() * key_row_bytes(a) + c.stages * stage_bytes(a, c) + kBarrierBytes + a.whole_table_bytes(c.keys);
}

double estimate_us(const Problem& problem, const FlashAttention& a, const Config& c) {
  constexpr double kFixedUs = 2.5, kBusyShare = 0.85, kWaitingCycles = 350;
  const int64_t tiles = problem.at(a.batch * a.heads * ir::ceil_div(a.queries, c.queries()));
  const auto per_sm = static_cast<double>(std::max<int64_t>(ceil_div(tiles, problem.target.sm_count), kBlocksPerSm));
  const double block_cycles = kBusyShare * mma_block_cycles(a, c.keys, c.tiles);
  const double each =
      std::max(std::ceil(per_sm / kBlocksPerSm) * (block_cycles + kWaitingCycles), per_sm * block_cycles * c.warps / 4);
  return kFixedUs + mean_key_blocks(problem, a, c.keys, c.queries()) * each / (problem.target.clock_ghz * 1000);
}

Launch emit(const FlashAttention& a, const Config& c, const Target& target) {
  const int64_t places = int64_t{kBlocksPerSm} * target.sm_count;
  const Shares shares(a, Sharing::kNone, places, c.queries(), c.warps * c.tiles, a.value_columns());
  KernelSource source;
  add_head_maps(source, a, c.queries(), c.keys);
  write_flash_constants(source, a, c.keys, a.value_columns());
  write_mma_operands(source, a, c.tiles);
  shares.write(source, a, target, 0);
  source.constants({{"kWarps", c.warps}, {"kStages", c.stages}});
  source.flag("kLazy", c.tiles > 1 && a.keys.range().max > c.keys);
  source.include("tma_attention.cuh");
  source.line("CAM_KERNEL({}, {}) tma_attention(CAM_PARAMS Params p) {{ run_attention(p); }}", 32 * c.warps,
              kBlocksPerSm);
  Launch launch = source.finish("tma_attention");
  launch.grid[0] = ir::min(shares.items(), places);
  launch.threads = 32 * c.warps;
  launch.shared_bytes = shared_bytes(a, c);
  return launch;
}

}  // namespace

Offers offer_tma_attention(const Problem& problem) {
  const Target& target = problem.target;
  if (!target.has_tma() || target.has_wgmma()) return {};
  const std::optional<FlashAttention> a = as_flash_attention(problem);
  if (!a || !suits_tma(*a) || a->head_size != kHeadSize || a->value_size != kHeadSize || a->spans || a->has_full_bias())
    return {};
  Offers offers;
  for (Config c : {Config{.keys = 64}, Config{.keys = 48}, Config{.keys = 32}, Config{1, 32, 8}}) {
    const int room = target.shared_bytes_per_sm / kBlocksPerSm - kReservedSharedBytes - shared_bytes(*a, c);
    c.stages = std::min(room / stage_bytes(*a, c), kMostStages);
    if (c.stages < 2) continue;
    offers.push_back(flash_offer(*a, str("tma_attention {}x{} w{} s{}", c.queries(), c.keys, c.warps, c.stages),
                                 at_least_streaming(problem, *a, estimate_us(problem, *a, c)),
                                 [&target, a, c] { return emit(*a, c, target); }));
  }
  return offers;
}

}  // namespace cam::cuda
