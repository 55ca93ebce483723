#include "support/graphs.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace cam::test {
namespace {

double default_tolerance(DataType type) {
  switch (type) {
    case DataType::kF64: return 1e-9;
    case DataType::kF32: return 1e-4;
    case DataType::kF16: return 5e-3;
    case DataType::kBF16: return 4e-2;
    default: return 0.13;
  }
}

std::pair<double, double> default_range(DataType type) {
  if (type == DataType::kI8) return {-128, 127};
  if (type == DataType::kU8) return {0, 255};
  return {is_float(type) ? -1 : 0, 1};
}

double root_mean_square(const Tensor& tensor) {
  double sum = 0;
  for (int64_t k = 0; k < tensor.count(); ++k) {
    const double value = tensor.get_double(k);
    if (std::isfinite(value)) sum += value * value;
  }
  return std::sqrt(sum / static_cast<double>(std::max<int64_t>(tensor.count(), 1)));
}

bool close(double got, double want, double tolerance, double scale) {
  if (!std::isfinite(want)) return std::isnan(want) ? std::isnan(got) : got == want;
  return std::abs(got - want) <= tolerance * (std::abs(want) + scale);
}

void list_operators(const ir::Block& block, std::vector<std::string>& names) {
  for (const auto& node : block.nodes) {
    if (node->op.is<ir::Parameter>() || node->op.is<ir::Constant>()) continue;
    const auto* pointwise = node->op.get_if<ir::Pointwise>();
    names.emplace_back(pointwise != nullptr ? to_string(pointwise->scalar) : to_string(node->op.kind()));
    for (const ir::Block& inner : node->blocks) {
      names.emplace_back("{");
      list_operators(inner, names);
      names.emplace_back("}");
    }
  }
}

}  // namespace

ir::Bindings bindings(const ir::Graph& graph, const SymbolValues& symbols) {
  ir::Bindings values;
  for (const ir::Symbol& symbol : graph.symbols) {
    const auto given = symbols.find(symbol.name);
    values.push_back(given != symbols.end() ? given->second : symbol.typical);
  }
  return values;
}

Tensor random_tensor(DataType type, Sizes sizes, uint64_t seed, double low, double high) {
  Tensor tensor(type, std::move(sizes));
  std::mt19937_64 random(seed);
  for (int64_t k = 0; k < tensor.count(); ++k) {
    const double unit = std::ldexp(static_cast<double>(random() >> 11), -53);
    tensor.set_double(k, is_float(type) ? low + unit * (high - low) : std::floor(low + unit * (high - low + 1)));
  }
  return tensor;
}

std::vector<Tensor> random_inputs(const ir::Graph& graph, const InputOptions& options) {
  const ir::Bindings symbols = bindings(graph, options.symbols);
  std::vector<Tensor> inputs;
  for (size_t k = 0; k < graph.inputs.size(); ++k) {
    const ir::Value input = graph.body.parameters[k];
    const auto given = options.ranges.find(graph.inputs[k].name);
    const auto [low, high] = given != options.ranges.end() ? given->second : default_range(input.type());
    Tensor tensor =
        random_tensor(input.type(), ir::evaluate(input.shape(), symbols), options.seed * 1000 + k, low, high);
    int64_t place = 0;
    for (const ir::SymbolId id : graph.inputs[k].value_symbols) tensor.set_integer(place++, symbols[id]);
    inputs.push_back(std::move(tensor));
  }
  return inputs;
}

std::string difference(const Tensor& got, const Tensor& want, double tolerance) {
  if (got.type() != want.type() || got.sizes() != want.sizes()) {
    return str("got {}[{}], want {}[{}]", got.type(), join(got.sizes()), want.type(), join(want.sizes()));
  }
  if (tolerance < 0) tolerance = default_tolerance(want.type());
  const double scale = root_mean_square(want);
  int64_t first = -1;
  int64_t count = 0;
  for (int64_t k = 0; k < want.count(); ++k) {
    const bool agrees = is_float(want.type()) ? close(got.get_double(k), want.get_double(k), tolerance, scale)
                                              : got.get_integer(k) == want.get_integer(k);
    if (!agrees && count++ == 0) first = k;
  }
  if (count == 0) return "";
  return str("{} of {} elements of [{}] differ; element {} is {}, want {}", count, want.count(), join(want.sizes()),
             first, got.get_double(first), want.get_double(first));
}

std::string difference(const std::vector<Tensor>& got, const std::vector<Tensor>& want, double tolerance) {
  if (got.size() != want.size()) return str("got {} outputs, want {}", got.size(), want.size());
  for (size_t k = 0; k < want.size(); ++k) {
    const std::string problem = difference(got[k], want[k], tolerance);
    if (!problem.empty()) return str("output {}: {}", k, problem);
  }
  return "";
}

double relative_error(const Tensor& got, const Tensor& want) {
  if (got.sizes() != want.sizes()) return INFINITY;
  double error = 0;
  double norm = 0;
  for (int64_t k = 0; k < want.count(); ++k) {
    error += std::pow(got.get_double(k) - want.get_double(k), 2);
    norm += std::pow(want.get_double(k), 2);
  }
  return error == 0 ? 0 : std::sqrt(error / norm);
}

std::string operators(const ir::Graph& graph) {
  std::vector<std::string> names;
  list_operators(graph.body, names);
  return join(names, " ");
}

}  // namespace cam::test
