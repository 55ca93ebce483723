// A row of the table on its way through the back end: scheduled, given all its candidates, and run.
#pragma once

#include <string>
#include <vector>

#include "cuda/compiler/module_set.h"
#include "cuda/kernels/cases.h"
#include "cuda/runtime/gpu.h"

namespace cam::test {

struct Subject {
  ir::Graph graph;
  std::vector<Tensor> weights;
  lower::Schedule schedule;
  std::vector<std::vector<cuda::Candidate>> candidates;  // For each region, in the order in which they run.

  // Round r runs each region's candidate number r, or its first if it has fewer.
  size_t rounds() const;
  const cuda::Candidate& candidate(size_t region, size_t round) const;
  std::string describe(size_t round) const;
};

// Keeps the cheapest `per_family` candidates of each family, and the cheapest that the row names.
Subject make_subject(const KernelCase& row, const cuda::Target& target, int per_family);

// The outputs of one round. Every buffer starts poisoned and lies between guards; throws if a guard changes or a
// kernel reports a fault.
std::vector<Tensor> run_round(cuda::Gpu& gpu, const cuda::ModuleSet& compiled, const Subject& subject, size_t round,
                              const std::vector<Tensor>& inputs, const ir::Bindings& symbols);

}  // namespace cam::test
