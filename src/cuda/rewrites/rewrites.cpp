#include "cuda/rewrites/rewrites.h"

#include "cuda/rewrites/chains.h"
#include "cuda/rewrites/depthwise_weights.h"
#include "cuda/rewrites/enlarged_inputs.h"
#include "cuda/rewrites/interleave_planes.h"
#include "cuda/rewrites/padding/padding.h"
#include "cuda/rewrites/products.h"
#include "cuda/rewrites/scans.h"
#include "cuda/rewrites/streamed_chains.h"
#include "cuda/tactics/tma_terms.h"

namespace cam::cuda {

bool can_be_merged(const lower::Region& region, const Target& target) {
  const std::optional<Product> product = as_product(region, target, false);
  return product && !(product->is_conv() && !product->batch.is(1)) && tma_terms(*product);
}

ir::Graph rewrite(ir::Graph graph, const Target& target, bool packs_tokens) {
  unfuse_wide_attention(graph, target);
  convolve_before_repeating(graph);
  project_before_resizing(graph);
  merge_thin_groups(graph);
  split_into_phases(graph);
  if (target.has_tensor_cores()) fold_pixels(graph);
  pack_thin_convolutions(graph, target.has_wgmma() ? 32 : 16);  // The shortest row of a TMA tile, or a cp.async.
  reshape_activation_products(graph, target);
  align_depth(graph);
  match_attention_types(graph);
  widen_within_scans(graph);
  if (packs_tokens) pack_tokens(graph);
  if (target.has_tensor_cores() && !streams_weights(graph)) fold_norms_into_weights(graph, target);
  if (target.has_tensor_cores()) separate_gated_halves(graph);
  if (target.has_wgmma()) pair_mixed_columns(graph);
  return graph;
}

void refine(lower::Schedule& schedule, const Target& target, const ir::Bindings& symbols) {
  lay_out_depthwise_weights(schedule);
  gather_before_products(schedule, symbols);
  interleave_planes(schedule, symbols);
  make_depth_adjacent(schedule, target, symbols);
  if (target.has_tensor_cores()) merge_twin_products(schedule, target);
  merge_summed_products(schedule, target);
  fold_moments_into_products(schedule, target);
  summarise_groups(schedule, target, symbols);
  form_streamed_chains(schedule);
  form_chains(schedule, target, symbols);
  limit_rows(schedule);
}

}  // namespace cam::cuda
