// A MatMul or a 1x1 Conv as one product of two matrices.
#pragma once

#include <optional>

#include "cuda/codegen/loop_nest.h"

namespace cam::cuda {

// a is [M, K] and b is [N, K], both with unit stride along K.
struct PlainProduct {
  lower::View a, b;
  int width = 1;  // Of the accesses that both allow.
};

std::optional<PlainProduct> as_plain_product(const lower::Region& region);

// An epilogue whose one parameter is the row of that product.
EpilogueForm by_rows(KernelSource& source, const lower::Region& region);

}  // namespace cam::cuda
