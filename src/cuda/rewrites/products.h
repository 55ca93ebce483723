// The rewrites that serve the tensor-core kernels, one a file.
#pragma once

#include "cuda/target.h"
#include "ir/graph.h"
#include "lower/flow.h"

namespace cam::cuda {

// Turns transposed convolutions into ordinary ones that compute every phase of the stride.
void split_into_phases(ir::Graph& graph);

// Merges a convolution's groups until they fill a tile.
void merge_thin_groups(ir::Graph& graph);

// Lets a convolution with very few outputs take several neighbouring pixels as one.
void fold_pixels(ir::Graph& graph);

// Pads the rows of large products to whole 16-byte words.
void align_depth(ir::Graph& graph);

// Gives convolutions with few channels, or with very long strides, pixels of whole words.
void pack_thin_convolutions(ir::Graph& graph, int word_bytes);

// Spells out attention whose heads no flash kernel takes as two products around a softmax.
void unfuse_wide_attention(ir::Graph& graph, const Target& target);

// Gives attention's result the type of its operands, and casts it afterwards.
void match_attention_types(ir::Graph& graph);

// Moves a norm between two products into their epilogues. The first half leaves an ir::Moments for each,
// and the second half must follow to replace it.
void fold_norms_into_weights(ir::Graph& graph, const Target& target);
void fold_moments_into_products(lower::Schedule& schedule, const Target& target);

// Takes the moments of a large group norm from summaries that the products before it write.
void summarise_groups(lower::Schedule& schedule, const Target& target, const ir::Bindings& symbols);

// Runs two products whose results are only added, such as a residual block's last layer and its projection
// shortcut, as one with a longer K.
void merge_summed_products(lower::Schedule& schedule, const Target& target);

// Runs the two projections of a gated layer as one product. The first half takes apart a single projection whose
// halves gate each other, so that the second finds it too.
void separate_gated_halves(ir::Graph& graph);
void merge_twin_products(lower::Schedule& schedule, const Target& target);

// Computes the two halves of a projection's heads as twins where each is mixed with the other, as by a rotary
// embedding, so that the mixing needs no kernel.
void pair_mixed_columns(ir::Graph& graph);

// Splits a very long K into a batch of products whose results are summed, and lets a transposed or scaled factor stay
// in place.
void reshape_activation_products(ir::Graph& graph, const Target& target);

// Copies the factors of large products that lie with K outermost, where no kernel loads them well as they are.
void make_depth_adjacent(lower::Schedule& schedule, const Target& target, const ir::Bindings& symbols);

// Whether the tensor-core kernels, which alone run merged products, can run this region as part of one. Both take
// whatever TMA can describe.
bool can_be_merged(const lower::Region& region, const Target& target);

}  // namespace cam::cuda
