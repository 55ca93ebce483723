#include "cuda/tactics/generated.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <optional>
#include <utility>

#include "cuda/codegen/loop_nest.h"

namespace cam::cuda {
namespace {

using lower::Region;
using Family = Offers (*)(const Problem&);

constexpr Family kLoopFamilies[] = {offer_pointwise, offer_transpose, offer_reduction};
constexpr Family kAnchorFamilies[] = {offer_tiled_product,   offer_matrix_vector, offer_window,
                                      offer_plain_attention, offer_scan,          offer_sort,
                                      offer_scatter,         offer_recurrent,     offer_suppress};

constexpr double kLaunchUs = 0.4;  // In a graph, with dependent launch.
constexpr double kSerialLaunchUs = 1.1;
constexpr double kAnchorAsLoopsFactor = 1.3;  // Both operands stream through L1, which the model takes to be free.
constexpr double kClusterUs = 0.4;
constexpr double kRoundTripUs = 0.2;
constexpr double kCacheBytesPerCycle = 40;  // What one SM draws from L2 in practice.
constexpr double kBlockStartCycles = 80;
constexpr int kLanesPerSm = 128;
constexpr int kThreadsPerSm = 2048;
constexpr int kRegistersPerSm = 65536;

bool has_loop_form(const Region& region) {
  if (!region.anchor) return true;
  if (region.anchor->summary_store >= 0) return false;
  const ir::Op& op = region.anchor->op;
  return op.is<ir::MatMul>() || op.is<ir::Conv>() || op.is<ir::Pool>();
}

std::string precision_of(const Region& region) {
  std::vector<DataType> types;
  for (const lower::Expr& expr : region.exprs) types.push_back(compute_type(expr.type));
  if (region.anchor) types.push_back(compute_type(region.anchor->inputs[0].type));
  const DataType widest = types.empty() ? DataType::kF32 : std::ranges::max(types);
  return is_float(widest) ? str("fp{}", 8 * byte_size(widest)) : std::string(to_string(widest));
}

}  // namespace

std::vector<Candidate> propose_generated(const Problem& problem) {
  const Region& region = problem.region;
  const bool has_loops = has_loop_form(region);
  const Region nest =
      has_loops ? coalesced(region.anchor ? lower::as_loops(region) : region, problem.symbols) : Region{};
  const Problem loops{nest, problem.buffers, problem.target, problem.symbols, problem.allow_tf32, problem.wanted};

  Offers offers;
  const auto gather = [&](const auto& families, const Problem& posed) {
    for (const Family family : families) std::ranges::move(family(posed), std::back_inserter(offers));
  };
  if (has_loops) gather(kLoopFamilies, loops);
  if (region.anchor) {
    // Plain loops seldom win here, and must not crowd the anchor's own kernels out of the tuner's list.
    keep_cheapest(offers, 1);
    for (Offer& offer : offers) offer.estimate_us *= kAnchorAsLoopsFactor;
    gather(kAnchorFamilies, problem);
  }

  keep_cheapest(offers, problem.wanted);
  std::vector<Candidate> candidates;
  for (const Offer& offer : offers) {
    candidates.push_back({.tactic = offer.tactic, .precision = precision_of(region), .estimate_us = offer.estimate_us});
    offer.describe(candidates.back());
  }
  return candidates;
}

double launch_us(const Target& target, const Workload& work) {
  const double blocks = std::max(work.blocks, 1.0);
  const double cycles_per_us = 1000 * target.clock_ghz;
  const int resident = std::clamp(std::min(kThreadsPerSm, kRegistersPerSm / work.registers) / work.threads, 1, 32);
  // A cluster stays within one group of SMs, so blocks that each fill an SM leave some idle.
  const double blocks_per_sm = std::ceil(blocks / (target.sm_count * (work.is_clustered && resident == 1 ? 0.88 : 1)));

  const double cache_bytes = std::max(work.cache_bytes, work.memory_bytes) / blocks * blocks_per_sm;
  // Small tensors are still in L2, from the kernel that wrote them.
  const double cached_share = work.memory_bytes < static_cast<double>(target.l2_bytes) / 2 ? 0.5 : 0;
  const double memory_us = std::max(work.memory_bytes * (1 - cached_share) / target.memory_bytes_per_us,
                                    cache_bytes / kCacheBytesPerCycle / cycles_per_us);
  // A warp on its own issues about every fourth cycle.
  const double lanes = std::min<double>(kLanesPerSm, work.threads * std::min<double>(blocks_per_sm, resident) / 4);
  const double issue_us =
      blocks_per_sm * (work.threads * work.instructions / lanes + kBlockStartCycles) / cycles_per_us;
  const double latency_us = std::ceil(blocks_per_sm / resident) * work.round_trips * kRoundTripUs;

  // The three overlap, but never perfectly.
  const double longest = std::max({memory_us, issue_us, latency_us});
  // A cluster starts only when all its blocks can, which leaves SMs idle between waves.
  const double clustering_us = work.is_clustered ? kClusterUs + (blocks > target.sm_count ? 0.2 * longest : 0) : 0;
  return (target.has_dependent_launch() ? kLaunchUs : kSerialLaunchUs) + clustering_us + longest +
         0.5 * (memory_us + issue_us + latency_us - longest);
}

void keep_cheapest(Offers& offers, int count) {
  std::ranges::stable_sort(offers, {}, &Offer::estimate_us);
  if (std::ssize(offers) > count) offers.resize(count);
}

}  // namespace cam::cuda
