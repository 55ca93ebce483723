#include "cuda/tactics/wgmma_costs.h"

#include <algorithm>
#include <cmath>

namespace cam::cuda {
namespace {

constexpr int kSmallBurstBytes = 16 << 10;

// The larger of several overlapping costs, or somewhat more where they are close.
double soft_maximum(double a, double b, double c) {
  return std::pow(std::pow(a, 4) + std::pow(b, 4) + std::pow(c, 4), 0.25);
}

// How the tiles fall on the SMs.
struct Occupancy {
  double active_sms, rounds, blocks_sharing, tiles_per_sm;
};

Occupancy occupancy(const WgmmaWork& work, const WgmmaConfig& c, const Target& target) {
  const double blocks = static_cast<double>(cluster_tiles(work, c)) * c.cluster();
  // A cluster lies within one GPC, so large ones leave some SMs over.
  const int usable = c.cluster() > 2 ? std::max(target.sm_count * 10 / 11, c.cluster()) : target.sm_count;
  const int64_t clusters = c.split > 1 ? usable * c.blocks_per_sm / c.split : persistent_clusters(work, c, target);
  const auto slots = static_cast<double>(clusters * c.cluster());
  const double rounds = std::ceil(blocks / slots);
  const double sharing = std::ceil(std::min(blocks, slots) / usable);
  return {std::min<double>(blocks, target.sm_count), rounds, sharing,
          c.blocks_per_sm > 1 ? std::max(std::ceil(blocks / usable), rounds * sharing - 1) : rounds};
}

struct Pricing {
  const WgmmaWork& work;
  const WgmmaConfig& c;
  const Target& target;
  const WgmmaCosts& fit;
  Occupancy o = occupancy(work, c, target);
  int steps = steps_per_block(work, c);

  double cycles_per_us() const { return 1000 * fit.clock_share * target.clock_ghz; }
  double short_row_cycles_per_byte() const {
    return work.step_bytes < 128 ? fit.short_row_cycles / work.step_bytes : 0;
  }

  double product_cycles() const {
    const double a_bytes = a_rows(work, c) * work.step_bytes;
    const double b_bytes = c.resident_b ? 0 : c.tile_n * work.step_bytes;
    const double fetched_bytes = a_bytes / c.pair_n + b_bytes / c.pair_m;
    // A narrow wgmma is bound by reading its operands, which competes with TMA for shared memory.
    const double instructions = work.taps() * c.tile_m() / 64.0 * work.step_bytes / 32;
    const double tensor = fit.tensor_share * instructions * std::max(c.tile_n / 2.0, 16 + c.tile_n / 4.0) +
                          (a_bytes + b_bytes) / fit.operand_bytes_per_cycle +
                          (c.groups == 1 || c.ping_pong ? fit.lone_group_cycles / o.blocks_sharing : 0);
    const double loading = std::max(
        {(a_bytes + b_bytes) / fit.sm_load_bytes_per_cycle, fetched_bytes * o.active_sms / fit.l2_bytes_per_cycle,
         fit.least_step_cycles / o.blocks_sharing, fetched_bytes * short_row_cycles_per_byte()});
    const double refilling =
        c.stages >= steps * o.rounds ? 0 : fit.refill_cycles / std::max(c.stages - 2, 1) / o.blocks_sharing;
    return steps * soft_maximum(tensor, loading, refilling);
  }

  double epilogue_cycles() const {
    const EpilogueCost& e = work.epilogue;
    const double elements = 1.0 * c.tile_m() * c.tile_n / work.products / c.split;
    const double issuing = (e.instructions + fit.overhead_instructions) / fit.instructions_per_cycle;
    const bool is_narrow = c.lane < 8 && c.lane * e.stored_bytes < 16;
    const double loaded = c.split > 1 ? 1 : 1.0 * point_groups(work, c) / column_groups(work, c);
    const double accesses = (is_narrow ? fit.narrow_access_factor : 1) * (e.stored_bytes + loaded * e.loaded_bytes) /
                            fit.epilogue_bytes_per_cycle;
    const double reduction =
        c.split > 1 ? fit.split_start_cycles + elements * work.products * (c.split - 1) / fit.split_sums_per_cycle : 0;
    return fit.epilogue_start_cycles + fit.folded_norm_cycles * work.folded_norms +
           elements * std::max(issuing, accesses) + reduction;
  }

  double tile_cycles() const {
    const double product = product_cycles();
    const double epilogue = epilogue_cycles();
    if (!c.ping_pong && o.blocks_sharing <= 1) return o.tiles_per_sm * (product + epilogue);
    const double each =
        std::max(product, (product + epilogue) / 2) + fit.unhidden_epilogue_share * std::min(product, epilogue);
    return o.tiles_per_sm * each + epilogue;
  }

  double with_memory(double cycles) const {
    const int64_t elements = work.batch * work.m * work.n / work.products;
    int64_t bytes = work.a_bytes + elements * (work.epilogue.stored_bytes + work.epilogue.loaded_bytes);
    // The other costs were fitted with cold weights, but with none larger than L2.
    const int64_t b_bytes = work.n * work.steps * work.taps() * work.step_bytes;
    if (b_bytes > target.l2_bytes) bytes += b_bytes;
    if (bytes <= target.l2_bytes / 2) return cycles;
    const double memory =
        static_cast<double>(bytes) / (fit.memory_rate_factor * target.memory_bytes_per_us) * cycles_per_us();
    const bool bursts = c.tile_m() * c.tile_n / work.products / c.split * work.epilogue.loaded_bytes > kSmallBurstBytes;
    return std::max(cycles, memory * (bursts ? fit.large_burst_factor : 1)) +
           fit.unhidden_memory_share * std::min(cycles, memory);
  }

  double start_cycles() const {
    const double resident_bytes = c.resident_b ? steps * work.taps() * c.tile_n * work.step_bytes : 0;
    double cycles = fit.launch_cycles;
    cycles += fit.unhidden_gathering_share * resident_bytes * o.blocks_sharing * short_row_cycles_per_byte();
    if (shared_bytes(work, c) * o.blocks_sharing > target.shared_bytes_per_sm / 2.0 || c.moves_registers()) {
      cycles += fit.whole_sm_cycles;
      cycles += work.patch ? resident_bytes * (c.split > 1 ? o.rounds : 1) / fit.patch_resident_bytes_per_cycle
                           : resident_bytes / fit.resident_bytes_per_cycle;
    } else if (!c.resident_b && c.stages < steps) {
      cycles += fit.short_ring_cycles;
    }
    if (c.cluster() > 1) cycles += fit.cluster_start_cycles;
    if (o.blocks_sharing > 1) cycles += fit.shared_sm_cycles;
    return cycles;
  }
};

}  // namespace

double estimate_us(const WgmmaWork& work, const WgmmaConfig& config, const Target& target, const WgmmaCosts& fit) {
  const Pricing pricing{work, config, target, fit};
  return (pricing.with_memory(pricing.tile_cycles()) + pricing.start_cycles()) / pricing.cycles_per_us();
}

}  // namespace cam::cuda
