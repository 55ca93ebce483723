// Arguments that make the most of L2, and depend on a kernel's neighbours. None changes a result.
#pragma once

#include <span>

#include "cuda/compiled.h"
#include "cuda/target.h"

namespace cam::cuda {

// Fills in every Argument::Kind::kPrefetch and kBackwards. `addresses` holds those of the constants, by buffer.
void give_cache_hints(CompiledProgram& program, std::span<void* const> addresses, const Target& target);

}  // namespace cam::cuda
