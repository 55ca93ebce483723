#include "cuda/rewrites/rewrites.h"

namespace cam::cuda {

ir::Graph rewrite(ir::Graph graph, const Target&) { return graph; }

void refine(lower::Schedule&, const Target&, const ir::Bindings&) {}

}  // namespace cam::cuda
