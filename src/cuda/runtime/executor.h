// Runs a loaded program: launch by launch for a new shape, and as a CUDA graph for one that recurs.
#pragma once

#include <memory>

#include "cuda/runtime/program.h"

namespace cam::cuda {

std::unique_ptr<lower::Executor> create_executor(const LoadedProgram& program);

// Fills the derived buffers, and waits.
void run_setup(const LoadedProgram& program);

}  // namespace cam::cuda
