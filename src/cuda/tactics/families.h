// Every tactic. Each is a row of the table in tactic.cpp, which says what forms of region it is shown. It offers
// nothing where it does not apply. The problem must outlive the offers.
#pragma once

#include "cuda/tactics/tactic.h"

namespace cam::cuda {

// Generated loops. They run any region with no anchor, and any product or window.
Offers offer_loops(const Problem& problem);
// Its three kinds of kernel, which take a coalesced() region with no anchor.
Offers offer_pointwise(const Problem& problem);
Offers offer_transpose(const Problem& problem);
Offers offer_reduction(const Problem& problem);

// On the tensor cores.
Offers offer_wgmma_gemm(const Problem& problem);
Offers offer_mma_gemm(const Problem& problem);
Offers offer_packed_gemm(const Problem& problem);
Offers offer_small_products(const Problem& problem);
Offers offer_wgmma_attention(const Problem& problem);
Offers offer_pipelined_attention(const Problem& problem);
Offers offer_mma_attention(const Problem& problem);
Offers offer_tma_attention(const Problem& problem);
Offers offer_split_attention(const Problem& problem);

// The other anchors' own kernels.
Offers offer_tiled_product(const Problem& problem);
Offers offer_matrix_vector(const Problem& problem);
Offers offer_streamed_product(const Problem& problem);  // Also of a chain.
Offers offer_grouped_product(const Problem& problem);
Offers offer_expanded_weights(const Problem& problem);
Offers offer_window(const Problem& problem);
Offers offer_plain_attention(const Problem& problem);
Offers offer_scan(const Problem& problem);
Offers offer_sort(const Problem& problem);
Offers offer_scatter(const Problem& problem);
Offers offer_recurrent(const Problem& problem);
Offers offer_wide_recurrent(const Problem& problem);
Offers offer_suppress(const Problem& problem);
Offers offer_token_order(const Problem& problem);

// A chain, as its stages in turn and as one kernel.
Offers offer_stages(const Problem& problem);
Offers offer_fused(const Problem& problem);
// The kinds of fused kernel.
Offers offer_gate(const Problem& problem);
Offers offer_expanded_window(const Problem& problem);
Offers offer_filling_scatter(const Problem& problem);

}  // namespace cam::cuda
