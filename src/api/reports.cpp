#include "api/reports.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "base/hash.h"
#include "passes/pipeline.h"
#include "passes/spectra.h"

namespace cam::api {
namespace {

using runtime::Bound;
using Json = nlohmann::ordered_json;

constexpr size_t kListedWeights = 10;
constexpr std::pair<const char*, Bound> kCorners[] = {{"min", Bound::kMin}, {"opt", Bound::kOpt}, {"max", Bound::kMax}};

// Names in a model need not be UTF-8, but JSON must be.
std::string text_of(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json object_of(const plan::Pairs& pairs) {
  Json object = Json::object();
  for (const auto& [key, value] : pairs) object[key] = value;
  return object;
}

template <class Items, class Convert>
Json array_of(const Items& items, const Convert& convert) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(convert(item));
  return array;
}

Json text_or_null(const std::optional<std::string>& text) { return text ? Json(*text) : Json(); }

Json tensor_json(const std::string& name, std::optional<DataType> type, Json shape, bool is_shape) {
  Json tensor;
  tensor["name"] = name;
  tensor["dtype"] = type ? Json(to_string(*type)) : Json();
  tensor["shape"] = std::move(shape);
  tensor["is_shape"] = is_shape;
  return tensor;
}

Json declared_json(const onnx::TensorDescription& tensor) {
  Json shape = tensor.sizes ? Json::array() : Json();
  for (size_t axis = 0; tensor.sizes && axis < tensor.sizes->size(); ++axis) {
    shape.push_back((*tensor.sizes)[axis] < 0 ? Json(tensor.axis_names[axis]) : Json((*tensor.sizes)[axis]));
  }
  return tensor_json(tensor.name, tensor.type, std::move(shape), tensor.is_shape);
}

// An axis that every profile pins to one size reads as that size.
Json inferred_json(const runtime::TensorInfo& info) {
  const auto axis_json = [](const ir::Dim& dim) {
    return dim.range().min == dim.range().max ? Json(dim.range().min) : Json(to_string(dim));
  };
  return tensor_json(info.name, info.type, array_of(info.shape, axis_json), !info.value_symbols.empty());
}

void add_tensors(Json& json, const ir::Graph& graph, const runtime::Signature& signature) {
  const runtime::Interface interface(graph);
  json["inputs"] = Json::array();
  json["outputs"] = Json::array();
  for (int number = 0; number < signature.tensor_count(); ++number) {
    const int place = interface.place_of(number);
    const bool is_input = place < signature.input_count();
    const bool is_kept = number >= interface.input_count() + interface.output_count();
    if (is_kept && !is_input) continue;
    json[is_kept ? "state" : is_input ? "inputs" : "outputs"].push_back(inferred_json(signature.tensor(place)));
  }
}

Json profiles_json(const runtime::Signature& signature) {
  Json profiles = Json::array();
  for (int profile = 0; profile < signature.profile_count(); ++profile) {
    Json ranges = Json::object();
    for (int input = 0; input < signature.input_count(); ++input) {
      const runtime::TensorInfo& info = signature.tensor(input);
      for (const auto& [corner, bound] : kCorners) {
        ranges[info.name][corner] = info.value_symbols.empty() ? signature.sizes_at(info.shape, profile, bound)
                                                               : signature.values_at(input, profile, bound);
      }
    }
    profiles.push_back(std::move(ranges));
  }
  return profiles;
}

class KernelDescriber {
 public:
  explicit KernelDescriber(const ir::Graph& graph) : graph_(graph) {
    for (const auto& [key, why] : graph.metadata) {
      if (key.starts_with(passes::kKeptWidePrefix)) kept_wide_[key.substr(passes::kKeptWidePrefix.size())] = why;
    }
  }

  Json describe(const lower::KernelInfo& kernel) const {
    Json json;
    json["name"] = kernel.name;
    json["nodes"] = Json::array();
    json["op_types"] = Json::array();
    json["precision"] = kernel.precision;
    json["tactic"] = kernel.tactic;
    json["after"] = kernel.after;
    for (const int32_t place : kernel.origin) {
      if (place < 0 || place >= std::ssize(graph_.sources)) continue;
      const ir::SourceNode& source = graph_.sources[place];
      json["nodes"].push_back(source.name);
      json["op_types"].push_back(source.op_type);
      if (const auto why = kept_wide_.find(source.name); why != kept_wide_.end()) json["kept_wide"] = why->second;
    }
    return json;
  }

 private:
  const ir::Graph& graph_;
  std::map<std::string, std::string> kept_wide_;
};

Json kernels_json(const ir::Graph& graph, const std::vector<runtime::TargetSummary>& summaries) {
  if (summaries.empty() || summaries[0].compiled.programs.empty()) return Json::array();
  const KernelDescriber describer(graph);
  return array_of(summaries[0].compiled.programs[0].kernels, [&](const lower::KernelInfo& kernel) {
    Json json = describer.describe(kernel);
    json["flops"] = kernel.flops.typical();
    json["bytes"] = kernel.bytes.typical();
    return json;
  });
}

int64_t interface_bytes(const runtime::Signature& signature, const ir::Bindings& symbols) {
  int64_t bytes = 0;
  for (const runtime::TensorInfo& info : signature.tensors()) {
    bytes += element_count(info.shape).evaluate(symbols) * byte_size(info.type);
  }
  return bytes;
}

Json memory_json(const runtime::Signature& signature, int profile, const cuda::ProgramSummary& program) {
  Json memory;
  memory["weights"] = program.weight_bytes;
  for (const auto& [corner, bound] : kCorners) {
    const std::optional<ir::Bindings> symbols = signature.symbols_at(profile, bound);
    memory["working"][corner] = symbols ? Json(program.working_bytes(*symbols)) : Json();
    memory["inputs_and_outputs"][corner] = symbols ? Json(interface_bytes(signature, *symbols)) : Json();
  }
  return memory;
}

Json program_json(const runtime::Signature& signature, const runtime::TargetSummary& summary) {
  const cuda::CompiledSummary& compiled = summary.compiled;
  Json json;
  json["target"] = summary.target;
  if (!compiled.why_unloadable.empty()) json["unloadable"] = compiled.why_unloadable;
  if (compiled.architecture != 0) {
    json["nvrtc"] = plan::cuda_version_text(compiled.compiler_version);
    json["minimum_driver"] = plan::cuda_version_text(compiled.minimum_driver);
    json["cubin_count"] = compiled.cubin_count;
    json["cubin_bytes"] = compiled.cubin_bytes;
  }
  json["kernel_count"] = compiled.programs.empty() ? 0 : compiled.programs[0].kernels.size();
  json["memory"] = Json::array();
  for (int profile = 0; profile < std::min<int64_t>(signature.profile_count(), std::ssize(compiled.programs));
       ++profile) {
    json["memory"].push_back(memory_json(signature, profile, compiled.programs[profile]));
  }
  return json;
}

void add_weights(Json& json, const ir::Graph& graph) {
  const std::vector<runtime::WeightSummary> weights = runtime::summarise_weights(graph);
  std::map<std::string, int64_t> by_type;
  for (const auto& [name, tensor] : weights) by_type[std::string(to_string(tensor.type()))] += tensor.byte_count();
  json["weight_bytes_by_dtype"] = by_type;
  json["largest_weights"] =
      array_of(std::span(weights).first(std::min(weights.size(), kListedWeights)), [](const auto& weight) {
        Json entry;
        entry["name"] = weight.name;
        entry["dtype"] = to_string(weight.tensor.type());
        entry["shape"] = weight.tensor.sizes();
        entry["bytes"] = weight.tensor.byte_count();
        return entry;
      });
}

// A later key overrides an earlier one. A graph of format 1 has the model's keys among the passes' notes.
void add_metadata(Json& json, const plan::Plan& plan) {
  const plan::Pairs& notes = plan.graph->metadata;
  json["uncalibrated"] = std::ranges::count(notes, passes::kUncalibratedKey, &plan::Pairs::value_type::first) > 0;
  plan::Pairs metadata = notes;
  std::erase_if(metadata, [](const auto& pair) {
    return pair.first == passes::kUncalibratedKey || pair.first == passes::kWideSpectrumKey ||
           pair.first.starts_with(passes::kKeptWidePrefix);
  });
  metadata.insert(metadata.end(), plan.metadata.begin(), plan.metadata.end());
  json["metadata"] = object_of(metadata);
  if (!plan.wrapper.empty()) json["wrapper"] = plan.wrapper;
}

}  // namespace

std::string report(const std::vector<io::NamedShape>& shapes) {
  return text_of(array_of(shapes, [](const io::NamedShape& shape) {
    return Json{{"name", shape.name}, {"shape", shape.sizes}};
  }));
}

std::string report(const lower::DeviceInfo& device) {
  return text_of({{"name", device.name},
                  {"target", device.target},
                  {"units", device.units},
                  {"memory_bytes", device.memory_bytes},
                  {"driver_version", device.driver_version},
                  {"peak_fp16_flops", device.peak_fp16_flops},
                  {"peak_bytes_per_s", device.peak_bytes_per_s}});
}

std::string report(const plan::Verdict& verdict) {
  return text_of({{"verdict", to_string(verdict.outcome)}, {"reasons", verdict.reasons}});
}

std::string report(const onnx::Obstacles& obstacles) {
  if (obstacles.empty()) return report(plan::Verdict{plan::Outcome::kRuns, {}});
  Json json = {{"verdict", to_string(plan::Outcome::kRefused)}};
  for (const onnx::Obstacle& obstacle : obstacles) {
    json["reasons"].push_back(obstacle.text);
    json["nodes"].push_back(obstacle.node < 0 ? Json() : Json(obstacle.node));
  }
  return text_of(json);
}

std::string report(const build::Verification& verification) {
  Json json;
  json["ok"] = verification.ok;
  json["inconclusive"] = verification.is_inconclusive;
  json["first_divergence"] = text_or_null(verification.first_divergence);
  json["cure"] = text_or_null(verification.cure);
  json["outputs"] = array_of(verification.outputs, [](const build::OutputError& output) {
    return Json{{"name", output.name}, {"error", output.error}, {"compared", output.compared}};
  });
  return text_of(json);
}

std::string report(const build::Model& model, const build::Options& options) {
  const onnx::Description description = onnx::describe(*model.parsed);
  Json json;
  json["inputs"] = array_of(description.inputs, declared_json);
  json["outputs"] = array_of(description.outputs, declared_json);
  try {
    build::Options quiet = options;
    quiet.log = {};
    ir::Graph graph = import_graph(model, quiet);
    rename_interface(graph, options);
    const runtime::Signature signature(graph);
    add_tensors(json, graph, signature);
  } catch (const Error& error) {
    json["obstacles"] = error.what();  // What the file declares is still worth showing.
  }
  json["nodes"] = array_of(description.nodes, [](const onnx::NodeDescription& node) {
    return Json{{"name", node.name},
                {"op_type", node.op_type},
                {"domain", node.domain},
                {"inputs", node.inputs},
                {"outputs", node.outputs}};
  });
  json["metadata"] = object_of(description.metadata);
  json["producer"] = description.producer;
  json["graph_name"] = description.graph_name;
  json["ir_version"] = description.ir_version;
  json["opsets"] = Json::object();
  for (const auto& [domain, version] : description.opsets) json["opsets"][domain] = version;
  json["weight_bytes"] = description.weight_bytes;
  return text_of(json);
}

std::string report(const plan::Plan& plan, const std::vector<runtime::TargetSummary>& summaries) {
  const runtime::Signature signature(*plan.graph);
  Json json;
  json["format"] = plan.format;
  json["release"] = plan.release;
  json["model_hash"] = plan.model_hash;
  json["options"] = object_of(plan.options);
  add_metadata(json, plan);
  add_tensors(json, *plan.graph, signature);
  json["profiles"] = profiles_json(signature);
  for (const auto& [part, bytes] : size_by_part(plan)) json["size"][part] = bytes;
  json["checksums"] = {{"graph", digest(plan.portable.structure.text())},
                       {"weights", digest(plan.portable.weights.text())}};
  for (const auto& [target, bytes] : plan.programs) json["checksums"]["program_" + target] = digest(bytes.text());
  add_weights(json, *plan.graph);
  json["targets"] = array_of(plan.programs, [](const plan::CompiledProgram& program) { return program.target; });
  json["programs"] = array_of(summaries, [&](const auto& summary) { return program_json(signature, summary); });
  json["kernels"] = kernels_json(*plan.graph, summaries);
  return text_of(json);
}

std::string report(const ir::Graph& graph, const std::vector<lower::KernelInfo>& kernels,
                   const std::vector<lower::KernelTime>& times) {
  const KernelDescriber describer(graph);
  Json json;
  json["kernels"] = array_of(times, [&](const lower::KernelTime& time) {
    Json kernel = describer.describe(kernels.at(time.kernel));
    kernel["index"] = time.kernel;
    if (!time.tactic.empty()) kernel["tactic"] = time.tactic;
    kernel["microseconds"] = time.microseconds;
    kernel["flops"] = time.flops;
    kernel["bytes"] = time.bytes;
    return kernel;
  });
  return text_of(json);
}

}  // namespace cam::api
