#include "engine/verify.h"

#include <algorithm>
#include <cmath>

#include "engine/builder.h"
#include "engine/context.h"
#include "engine/samples.h"
#include "ir/interpreter.h"

namespace cam::engine {
namespace {

constexpr double kDefaultTolerance = 2e-2;

double relative_error(const Tensor& actual, const Tensor& expected) {
  if (actual.sizes() != expected.sizes()) return HUGE_VAL;
  double difference = 0;
  double norm = 1e-60;
  for (int64_t i = 0; i < actual.count(); ++i) {
    difference += std::pow(actual.get_double(i) - expected.get_double(i), 2);
    norm += std::pow(expected.get_double(i), 2);
  }
  return std::isnan(difference) ? HUGE_VAL : std::sqrt(difference / norm);
}

}  // namespace

Verification verify(const Model& model, const Options& options) {
  const ir::Graph reference = import_graph(model, options);
  const std::vector<Sample> samples =
      has_samples(options) ? gather_samples(reference, options) : std::vector<Sample>{generate_sample(reference, 0)};
  Context context(std::make_shared<const Engine>(build(model, options).plan, options));
  Verification result;
  for (const std::string& name : reference.output_names) result.outputs.push_back({name});
  for (const Sample& sample : samples) {
    const std::vector<Tensor> expected = ir::interpret(reference, sample);
    const std::vector<Tensor> actual = run_on_host(context, sample);
    for (size_t i = 0; i < expected.size(); ++i) {
      result.outputs[i].error = std::max(result.outputs[i].error, relative_error(actual[i], expected[i]));
      result.ok = result.ok && result.outputs[i].error <= options.tolerance.value_or(kDefaultTolerance);
    }
  }
  return result;
}

}  // namespace cam::engine
