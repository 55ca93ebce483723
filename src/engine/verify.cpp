#include "engine/verify.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "engine/builder.h"
#include "engine/precision_plan.h"
#include "engine/probe.h"
#include "ir/interpreter.h"
#include "passes/precision.h"
#include "passes/rewrite.h"
#include "passes/weights.h"

namespace cam::engine {
namespace {

using passes::Precision;

// The interpreter does about this many multiplications in two seconds.
constexpr double kInterpretedWork = 1e9;

double default_tolerance(Precision precision) {
  if (precision >= Precision::kInt8) return 0.15;
  return precision == Precision::kBf16 ? 5e-2 : 2e-2;
}

double typical_work(const ir::Graph& graph) {
  double work = 0;
  passes::for_each_node(graph.body, [&](const ir::Node& node) {
    if (node.outputs.empty()) return;
    ir::Dim each = 1;
    if (node.op.is<ir::MatMul>()) each = node.inputs[0].dim(-1);
    if (node.op.is<ir::Conv>())
      each = element_count(ir::Shape(node.inputs[1].shape().begin() + 1, node.inputs[1].shape().end()));
    work += static_cast<double>(each.typical()) * static_cast<double>(element_count(node.outputs[0].shape).typical());
  });
  return work;
}

bool has_custom_operator(const ir::Graph& graph) {
  bool found = false;
  passes::for_each_node(graph.body, [&](const ir::Node& node) { found = found || node.op.is<ir::Custom>(); });
  return found;
}

// What the model should give: from the interpreter on the graph as it was imported or, where that would take minutes,
// from the CPU back end on the simplified one.
std::vector<std::vector<Tensor>> expected_outputs(ir::Graph imported, const PrecisionPlan& plan,
                                                  const std::vector<Sample>& samples, const Options& options) {
  std::vector<std::vector<Tensor>> expected;
  if (has_custom_operator(imported) ||
      typical_work(imported) * static_cast<double>(samples.size()) > kInterpretedWork) {
    Probe reference(in_fp32(plan.simplified, plan.options),
                    has_custom_operator(imported) ? probing(options) : probing_on_cpu(options));
    for (const Sample& sample : samples) expected.push_back(reference.run(sample));
    return expected;
  }
  passes::assign_precision(imported, {.precision = Precision::kFp32, .input_types = plan.options.input_types});
  for (const Sample& sample : samples) expected.push_back(ir::interpret(imported, sample));
  return expected;
}

struct Divergence {
  std::string tensor;
  ir::Origin origin;
  double magnitude = 0;  // Of the right values.
};

// Makes every tensor that both graphs hold an output of both, and compares them in order.
std::optional<Divergence> find_divergence(const PrecisionPlan& plan, ir::Graph actual, const Sample& sample,
                                          double tolerance, const Options& options) {
  ir::Graph expected = in_fp32(plan.simplified, plan.options);
  std::map<std::string_view, ir::Value> by_name;
  for (const ir::Value& value : computed_floats(expected)) by_name.emplace(passes::name_of(value), value);
  std::vector<Divergence> places;
  ir::Values actual_values;
  ir::Values expected_values;
  for (const ir::Value& value : computed_floats(actual)) {
    const auto twin = by_name.find(passes::name_of(value));
    if (twin == by_name.end() || twin->second.shape() != value.shape() || value.node->op.is<ir::Parameter>()) continue;
    places.push_back({std::string(twin->first), value.node->origin});
    actual_values.push_back(value);
    expected_values.push_back(twin->second);
  }
  if (places.empty()) return {};
  set_outputs(actual, actual_values);
  set_outputs(expected, expected_values);
  const std::vector<Tensor> got = Probe(actual, probing(options)).run(sample);
  const std::vector<Tensor> wanted =
      Probe(expected, has_custom_operator(expected) ? probing(options) : probing_on_cpu(options)).run(sample);
  for (size_t k = 0; k < places.size(); ++k) {
    if (relative_error(got[k], wanted[k]) <= tolerance) continue;
    places[k].magnitude = passes::largest_magnitude(wanted[k]);
    return places[k];
  }
  return {};
}

std::optional<std::string> node_behind(const Model& model, const ir::Graph& graph, const Divergence& divergence) {
  for (const onnx::NodeDescription& node : onnx::describe(*model.parsed).nodes) {
    if (std::ranges::count(node.outputs, divergence.tensor) > 0) return node.name;
  }
  if (divergence.origin.empty()) return {};
  return graph.sources[divergence.origin.back()].name;
}

std::string cure_for(const Divergence& divergence, const std::string& node, double tolerance, const Options& options) {
  if (options.precision == Precision::kFp32) {
    return options.allow_tf32
               ? "on a GPU, build with --no-tf32; if that does not help, the model magnifies rounding errors here"
               : "no flag helps: either the model magnifies rounding errors here, or this is a fault of camshaft's";
  }
  if (divergence.magnitude > largest_finite(DataType::kF16) && options.precision != Precision::kBf16) {
    return str(
        "its result reaches {:.3g}, beyond FP16's 65504; build with --calibration DIR, a folder of inputs like these, "
        "which keeps every such tensor in FP32, or with --precision bf16",
        divergence.magnitude);
  }
  return str(
      "build with --node-precision '{}={}', or let --max-error {} and --calibration DIR choose the layers to widen",
      node, options.precision >= Precision::kInt8 ? "fp16" : "fp32", tolerance);
}

// The inputs to verify on must not teach the build, or it would not be the build that the user gets without them.
Options for_the_build(Options options) {
  if (!options.sample_paths.empty() || (options.precision < Precision::kInt8 && !options.max_error)) {
    options.sample_files.clear();
    options.next_sample = {};
  }
  return options;
}

// A callback may be asked for each sample only once.
Options with_remembered_samples(Options options) {
  if (!options.next_sample) return options;
  auto samples = std::make_shared<std::vector<NamedTensors>>();
  while (std::optional<NamedTensors> sample = options.next_sample(std::ssize(*samples)))
    samples->push_back(std::move(*sample));
  options.next_sample = [samples](int64_t k) {
    return k < std::ssize(*samples) ? std::optional((*samples)[k]) : std::nullopt;
  };
  return options;
}

std::vector<Sample> samples_to_verify_on(const ir::Graph& graph, Options options) {
  if (!options.sample_files.empty() || options.next_sample) options.sample_paths.clear();
  std::vector<Sample> samples = gather_samples(graph, options);
  if (samples.empty()) samples.push_back(generate_sample(graph, 0));
  return samples;
}

}  // namespace

Verification verify(const Model& model, const Options& given) {
  Options options = with_remembered_samples(given);
  options.targets.clear();
  const double tolerance = options.tolerance.value_or(options.max_error.value_or(default_tolerance(options.precision)));
  ir::Graph imported = import_graph(model, options);
  const PrecisionPlan plan = plan_precision(ir::clone(imported), for_the_build(options));
  const std::vector<Sample> samples = with_input_types(samples_to_verify_on(imported, options), imported, plan.options);
  const std::vector<std::vector<Tensor>> expected = expected_outputs(std::move(imported), plan, samples, options);
  ir::Graph portable = passes::lower_precision(ir::clone(plan.simplified), plan.options);

  Verification result;
  for (const std::string& name : portable.output_names) result.outputs.push_back({name});
  double worst = 0;
  size_t worst_sample = 0;
  size_t worst_output = 0;
  Probe probe(portable, options);
  for (size_t k = 0; k < samples.size(); ++k) {
    const std::vector<Tensor> actual = probe.run(samples[k]);
    for (size_t i = 0; i < actual.size(); ++i) {
      const double error = relative_error(actual[i], expected[k][i]);
      result.outputs[i].error = std::max(result.outputs[i].error, error);
      if (error > worst) std::tie(worst, worst_sample, worst_output) = std::tuple(error, k, i);
    }
  }
  result.ok = worst <= tolerance;
  if (result.ok) return result;

  const Divergence at_output{portable.output_names[worst_output], portable.body.results[worst_output].node->origin};
  const Divergence divergence =
      find_divergence(plan, std::move(portable), samples[worst_sample], tolerance, options).value_or(at_output);
  result.first_divergence = node_behind(model, plan.simplified, divergence);
  result.cure = cure_for(divergence, result.first_divergence.value_or("*"), tolerance, options);
  return result;
}

}  // namespace cam::engine
