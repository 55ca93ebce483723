#include "cuda/tactics/tactic.h"

#include <algorithm>
#include <iterator>

#include "cuda/tactics/generated.h"
#include "cuda/tactics/tensor_core.h"
#include "cuda/tactics/window_tile.h"

namespace cam::cuda {
namespace {

constexpr Tactic kTactics[] = {propose_wgmma_gemm, propose_mma_gemm, propose_wgmma_attention, propose_mma_attention,
                               propose_generated};

// refine() merges products only where the wgmma kernel, which alone can run the result, applies.
bool is_merged_product(const lower::Region& region) {
  if (!region.anchor || !(region.anchor->op.is<ir::MatMul>() || region.anchor->op.is<ir::Conv>())) return false;
  return region.anchor->inputs.size() > 2 || !region.anchor->norms.empty() || region.anchor->summary_store >= 0;
}

}  // namespace

std::vector<Candidate> propose(const Problem& problem) {
  if (!problem.region.stages.empty()) return propose_chain(problem);
  if (geometry_of(problem.region)) return propose_generated(problem);
  if (is_merged_product(problem.region)) return propose_wgmma_gemm(problem);
  std::vector<Candidate> candidates;
  for (const Tactic tactic : kTactics) std::ranges::move(tactic(problem), std::back_inserter(candidates));
  std::ranges::stable_sort(candidates, {}, &Candidate::estimate_us);
  candidates.resize(std::min<size_t>(candidates.size(), problem.wanted));
  return candidates;
}

}  // namespace cam::cuda
