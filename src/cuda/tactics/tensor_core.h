// The tactics that use the tensor cores.
#pragma once

#include <vector>

#include "cuda/tactics/tactic.h"

namespace cam::cuda {

std::vector<Candidate> propose_wgmma_gemm(const Problem& problem);
std::vector<Candidate> propose_mma_gemm(const Problem& problem);
std::vector<Candidate> propose_wgmma_attention(const Problem& problem);
std::vector<Candidate> propose_mma_attention(const Problem& problem);

}  // namespace cam::cuda
