// Scatters that order their updates in two launches, as kernels/scatter_piles.cuh tells.
#include <algorithm>
#include <cmath>

#include "cuda/codegen/loop_nest.h"
#include "cuda/tactics/scatter_launch.h"
#include "cuda/tactics/sort.h"
#include "cuda/tactics/tile_order.h"

namespace cam::cuda::scatter {
namespace {

using lower::Anchor;

constexpr double kPilesSlowness = 2.4;  // Its few warps hide little latency.

// The settings of kernels/scatter_piles.cuh.
struct Piles {
  static constexpr int kBlockSlices = 8;
  int each;  // The positions that a thread deals.
  bool keeps_totals;
};

Dim pile_blocks(const Layout& layout) { return kDigits * ir::ceil_div(layout.count(kSlice), Piles::kBlockSlices); }

void describe_piles(const Anchor& anchor, const Layout& layout, const Piles& piles, Candidate& candidate) {
  const Dim keys = ir::element_count(layout.indexed);
  const Dim items = layout.count(kRow) * layout.count(kPosition);
  const Dim chunks = ir::ceil_div(items, piles.each * kThreads);
  const int values_bytes = layout.width * byte_size(compute_type(anchor.outputs[0].type));
  const BufferId updates = add_scratch(candidate, chunks * piles.each * kThreads * 8);
  const BufferId table = add_scratch(candidate, chunks * kDigits * 4);
  const BufferId kept = piles.keeps_totals ? add_scratch(candidate, place_count(layout) * values_bytes) : table;
  const auto define = [&](KernelSource& source) {
    source.constants({{"kDealtEach", piles.each}, {"kBlockSlices", Piles::kBlockSlices}});
    source.flag("kKeepsTotals", piles.keeps_totals);
    define_size(source, "keys", ir::max(keys, 1));
    define_size(source, "places", layout.count(kRow) * keys);
    define_size(source, "items", items);
    source.include("scatter_piles.cuh");
  };
  for (const bool deals : {true, false}) {
    const auto call = [&](KernelSource& source) {
      const std::string first = source.pointer(updates, DataType::kU8);
      const std::string both = str("p, (Update*){}, (Pile*){}", first, source.pointer(table, DataType::kU8));
      return deals ? str("deal_in_order({})", both)
                   : str("Collector{{{}, (Values*){}}}.run()", both, source.pointer(kept, DataType::kU8));
    };
    const Dim blocks = deals ? chunks : pile_blocks(layout);
    candidate.launches.push_back(describe(anchor, layout, blocks * kThreads, call, {kThreads, 4, define}));
    const int lists_bytes = 8 * kThreads + 2 * (kTile + 16) + kTile / kStretch * Piles::kBlockSlices * values_bytes;
    candidate.launches.back().shared_bytes = tile_order_bytes(8) + (deals ? 0 : lists_bytes);
  }
}

}  // namespace

std::optional<Offer> piles_offer(const Problem& problem, const Layout& layout, const Workload& applying) {
  const Anchor& anchor = *problem.region.anchor;
  const Dim all_items = layout.count(kRow) * layout.count(kPosition);
  const Dim all_places = layout.count(kRow) * ir::element_count(layout.indexed);
  if (needs_64_bits(all_items + kTile) || needs_64_bits(all_places + kDigits)) return {};
  const ir::Combine combine = anchor.op.get<ir::Scatter>().combine;
  const DataType type = anchor.outputs[0].type;
  const bool rounds = compute_type(type) != type && (combine == ir::Combine::kSum || combine == ir::Combine::kProduct);
  const int64_t items = problem.at(all_items);
  const int64_t places = problem.at(all_places);
  const Piles piles{static_cast<int>(std::clamp<int64_t>(ceil_div(items, kThreads * problem.target.sm_count), 1, 8)),
                    rounds && layout.count(kPosition).range().max > 1};
  // Totals for far more places than there are updates are not worth their memory.
  if (piles.keeps_totals && places > 4 * items) return {};

  const auto chunks = static_cast<double>(ceil_div(items, piles.each * kThreads));
  const double dealing = launch_us(problem.target, {.blocks = chunks,
                                                    .memory_bytes = 16.0 * static_cast<double>(items),
                                                    .instructions = 150.0 + 70 * piles.each,
                                                    .round_trips = 4});
  const double in_bucket = static_cast<double>(items) / static_cast<double>(std::clamp<int64_t>(places, 1, kDigits));
  const double batches = std::ceil(std::max(in_bucket / kTile, chunks / kThreads));
  const double passes = places > kDigits * kDigits ? 2 : 1;
  const auto slices = static_cast<double>(std::min<int64_t>(problem.at(layout.count(kSlice)), Piles::kBlockSlices));
  const double loads = in_bucket * slices / kThreads;
  const double collecting = launch_us(
      problem.target,
      {.blocks = static_cast<double>(problem.at(pile_blocks(layout))),
       .registers = 64,
       .memory_bytes = applying.memory_bytes / 2,
       .instructions = 350 * batches + in_bucket / kThreads * (50 + 70 * passes) + loads * (10 + 3 * layout.width),
       .round_trips = batches * (6 + 2 * passes) + loads / 2});
  return Offer{"scatter by piles", kPilesSlowness * (dealing + collecting),
               [&anchor, layout, piles](Candidate& candidate) { describe_piles(anchor, layout, piles, candidate); }};
}

}  // namespace cam::cuda::scatter
