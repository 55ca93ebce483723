// What tests of graphs share: inputs to run them on, and a comparison of the results. Write graphs with ir::parse().
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/tensor.h"
#include "ir/graph.h"
#include "ir/text.h"

namespace cam::test {

using SymbolValues = std::map<std::string, int64_t>;

// Every symbol at its typical value, except those named.
ir::Bindings bindings(const ir::Graph& graph, const SymbolValues& symbols = {});

// Uniform from low to high, both included for an integer type.
Tensor random_tensor(DataType type, Sizes sizes, uint64_t seed, double low = -1, double high = 1);

struct InputOptions {
  SymbolValues symbols;
  uint64_t seed = 1;
  // By input name. Otherwise floats are in [-1, 1], 8-bit integers fill their type, and other integers are 0 or 1.
  std::map<std::string, std::pair<double, double>> ranges;
};

std::vector<Tensor> random_inputs(const ir::Graph& graph, const InputOptions& options = {});

// Empty if they agree, else what differs: EXPECT_EQ(difference(got, want), "").
// Types and sizes must be equal, and so must integers. A float may be off by tolerance * (|want| + the root mean square
// of all of want); NaN matches NaN. A negative tolerance means one that suits the type.
std::string difference(const Tensor& got, const Tensor& want, double tolerance = -1);
std::string difference(const std::vector<Tensor>& got, const std::vector<Tensor>& want, double tolerance = -1);

// |got - want| / |want| in the L2 norm, for tensors of any types.
double relative_error(const Tensor& got, const Tensor& want);

// The names of its operators in order, with spaces between: "conv add relu". Parameters and constants are left out.
std::string operators(const ir::Graph& graph);

}  // namespace cam::test
