#include "cuda/tactics/tactic.h"

#include <algorithm>
#include <iterator>

#include "cuda/tactics/families.h"
#include "cuda/tactics/streamed_form.h"
#include "cuda/tactics/window_tile.h"

namespace cam::cuda {
namespace {

using lower::Region;

// Each region has one form.
enum Form : unsigned {
  kLoops = 1,          // No anchor.
  kWindow = 2,         // A depthwise convolution or a pool.
  kMergedProduct = 4,  // A product into which refine() has merged other products or norms.
  kAnchor = 8,         // Any other anchor.
  kChain = 16,
};

struct Tactic {
  Offers (*offer)(const Problem&);
  unsigned forms;
  // Where this holds, whatever the form, the tactic's offers are the only ones, if it has any.
  bool (*is_sole_choice)(const Problem&) = nullptr;
};

// Of two offers at one price, the earlier wins.
constexpr Tactic kTactics[] = {
    {offer_wgmma_gemm, kAnchor | kMergedProduct},
    {offer_mma_gemm, kAnchor | kMergedProduct},
    {offer_small_products, kAnchor},
    {offer_wgmma_attention, kAnchor},
    {offer_pipelined_attention, kAnchor},
    {offer_mma_attention, kAnchor},
    {offer_tma_attention, kAnchor},
    {offer_split_attention, kAnchor, is_best_split},
    {offer_loops, kLoops | kWindow | kAnchor},
    {offer_tiled_product, kAnchor},
    {offer_matrix_vector, kAnchor},
    {offer_streamed_product, kAnchor | kChain, is_best_streamed},
    {offer_grouped_product, kAnchor},
    {offer_packed_gemm, kAnchor},
    {offer_expanded_weights, kAnchor},
    {offer_window, kWindow},
    {offer_plain_attention, kAnchor},
    {offer_scan, kAnchor},
    {offer_sort, kAnchor},
    {offer_scatter, kAnchor},
    {offer_recurrent, kAnchor},
    {offer_wide_recurrent, kAnchor},
    {offer_suppress, kAnchor},
    {offer_token_order, kAnchor},
    {offer_stages, kChain},
    {offer_fused, kChain},
};

Form form_of(const Region& region) {
  if (!region.stages.empty()) return kChain;
  if (!region.anchor) return kLoops;
  if (geometry_of(region)) return kWindow;
  return region.anchor->is_merged() ? kMergedProduct : kAnchor;
}

Offers offers_for(const Problem& problem) {
  Offers offers;
  for (const Tactic& tactic : kTactics) {
    if (tactic.is_sole_choice != nullptr && tactic.is_sole_choice(problem)) offers = tactic.offer(problem);
    if (!offers.empty()) return offers;
  }
  const Form form = form_of(problem.region);
  for (const Tactic& tactic : kTactics) {
    if ((tactic.forms & form) != 0) std::ranges::move(tactic.offer(problem), std::back_inserter(offers));
  }
  return offers;
}

// Cheapest first, but for a yardstick, which is moved up to be the last that is wanted.
void rank(Offers& offers, int wanted) {
  std::ranges::stable_sort(offers, {}, &Offer::estimate_us);
  const auto yardstick = std::ranges::find_if(offers, &Offer::is_yardstick);
  if (wanted > 2 && yardstick != offers.end() && yardstick - offers.begin() >= wanted)
    std::rotate(offers.begin() + wanted - 1, yardstick, yardstick + 1);
}

// Some kernels learn how much shared memory they take only as they are written.
bool fits(const Candidate& candidate, const Target& target) {
  return std::ranges::all_of(
      candidate.launches, [&](const Launch& launch) { return launch.shared_bytes <= target.shared_bytes_per_block; });
}

}  // namespace

void keep_cheapest(Offers& offers, int count) {
  std::ranges::stable_sort(offers, {}, &Offer::estimate_us);
  if (std::ssize(offers) > count) offers.resize(count);
}

std::vector<Candidate> propose(const Problem& problem) {
  Offers offers = offers_for(problem);
  rank(offers, problem.wanted);
  std::vector<Candidate> candidates;
  for (const Offer& offer : offers) {
    candidates.push_back({.tactic = offer.tactic, .estimate_us = offer.estimate_us});
    offer.describe(candidates.back());
    if (!fits(candidates.back(), problem.target)) candidates.pop_back();
    if (std::ssize(candidates) == problem.wanted) break;
  }
  return candidates;
}

}  // namespace cam::cuda
