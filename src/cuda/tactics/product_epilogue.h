// Generates a product's epilogue, in the form that kernels/product_epilogue.cuh describes.
#pragma once

#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/product.h"
#include "cuda/tactics/tactic.h"

namespace cam::cuda {

// For each element of the result.
struct EpilogueCost {
  int instructions = 0;
  int column_bytes = 0;  // Of constants that depend on the column alone.
  int loaded_bytes = 0;
  int stored_bytes = 0;
  int point_period = 0;  // If not 0, the loaded bytes are the same again after so many columns.
};

EpilogueCost epilogue_cost(const Problem& problem);
// That a thread needs for one row's summaries, at most.
int summary_registers(const lower::FoldedNorm& norm);

// The most consecutive columns, from 2 to `limit`, that a thread should hold.
int widest_lane(const Product& product, int limit);

// Also defines In, Sum, kLane, kProducts and Chunk.
void write_epilogue(KernelSource& source, const Problem& problem, const Product& product, int lane);

}  // namespace cam::cuda
