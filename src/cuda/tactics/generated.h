// The tactics that need no tensor cores. Between them they run every region but a Custom anchor.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cuda/tactics/tactic.h"

namespace cam::cuda {

// The `wanted` cheapest candidates of the families below, cheapest first.
std::vector<Candidate> propose_generated(const Problem& problem);

// For a chain: its fused kernels, and its stages in turn.
std::vector<Candidate> propose_chain(const Problem& problem);

// A candidate that has been priced, and whose source is written only if it is wanted.
struct Offer {
  std::string tactic;
  double estimate_us = 0;
  std::function<void(Candidate&)> describe;  // Adds the launches and the scratch buffers.
};

using Offers = std::vector<Offer>;

// These take a coalesced() region with no anchor. The problem must outlive the offers.
Offers offer_pointwise(const Problem& problem);
Offers offer_transpose(const Problem& problem);
Offers offer_reduction(const Problem& problem);

// These take a region with an anchor, and offer nothing unless it is of their kind.
Offers offer_tiled_product(const Problem& problem);
Offers offer_matrix_vector(const Problem& problem);
Offers offer_window(const Problem& problem);
Offers offer_plain_attention(const Problem& problem);
Offers offer_scan(const Problem& problem);
Offers offer_sort(const Problem& problem);
Offers offer_scatter(const Problem& problem);
Offers offer_recurrent(const Problem& problem);
Offers offer_suppress(const Problem& problem);

// These take a chain, and offer one kernel for all of it.
Offers offer_fused(const Problem& problem);  // The `wanted` cheapest of those below.
Offers offer_gate(const Problem& problem);
Offers offer_expanded_window(const Problem& problem);

// What one launch does, for pricing.
struct Workload {
  double blocks = 1;
  int threads = 256;
  int registers = 32;       // Of one thread.
  double memory_bytes = 0;  // Counting each byte once.
  double cache_bytes = 0;   // Between L2 and the SMs, in whole sectors. It is at least memory_bytes.
  double instructions = 0;  // Of one thread.
  double round_trips = 1;   // The longest chain of dependent accesses to L2 in one thread.
  bool is_clustered = false;
};

double launch_us(const Target& target, const Workload& work);

// Keeps the `count` cheapest, cheapest first.
void keep_cheapest(Offers& offers, int count);

}  // namespace cam::cuda
