#include "build/builder.h"

#include <algorithm>
#include <chrono>
#include <mutex>

#include "base/hash.h"
#include "build/plan_cache.h"
#include "build/precision_plan.h"
#include "build/used_files.h"
#include "calibrate/gather.h"
#include "compile/release.h"
#include "onnx/write.h"
#include "passes/watches.h"
#include "plan/refit.h"

namespace cam::build {
namespace {

// Announces a phase of the build, and logs how long it took.
template <class Work>
auto phase(const Log& log, const std::string& name, const Work& work) {
  log.progress(name, 0, 1);
  const auto start = std::chrono::steady_clock::now();
  auto result = work();
  log.progress(name, 1, 1);
  log.write(Severity::kVerbose, "{} took {:.3f} s", name,
            std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  return result;
}

// For the on-disk cache. Empty if the build depends on more than a key can hold.
std::string key_of(const Model& model, const Options& options, const compile::OpenDevice& device) {
  if (calibrate::has_samples(options) || !options.calibration_cache_path.empty() || options.calibration_cache_bytes ||
      !options.timing_cache_path.empty() || !options.timing_cache_bytes.empty()) {
    return {};
  }
  std::vector<std::string> key = compile::targets_of(options, device);
  const std::string_view file = model.parsed->bytes.text();
  key.insert(key.end(), {compile::binary_identity(), file.empty() ? digest_of(*model.parsed) : digest(file)});
  for (const std::string& path : onnx::describe(*model.parsed).external_files)
    key.push_back(compile::file_identity(path));
  if (device.is_gpu())
    key.push_back(str("{} {} {}", device->info().name, device->info().units, device->info().driver_version));
  for (const plan::Pairs& pairs : {recorded_options(options), options.metadata}) {
    for (const auto& [name, value] : pairs) key.push_back(digest(name) + digest(value));
    key.emplace_back();
  }
  return join(key, "\n");
}

// Passes every message on, and collects the warnings.
Log recording(Log log, std::vector<std::string>& warnings) {
  log.on_message = [&warnings, given = log.on_message, mutex = std::make_shared<std::mutex>()](
                       Severity severity, const std::string& message) {
    const std::lock_guard lock(*mutex);
    if (severity == Severity::kWarning) warnings.push_back(message);
    if (given) given(severity, message);
  };
  return log;
}

// The model's keys, then the build's. TensorRT's interfaces act on keys of their own, which a model must not set.
plan::Pairs metadata_of(const Model& model, const Options& options) {
  plan::Pairs metadata = model.parsed->metadata;
  for (auto& [key, value] : metadata) {
    if (key.starts_with("tensorrt.")) key.insert(0, "model.");
  }
  metadata.insert(metadata.end(), options.metadata.begin(), options.metadata.end());
  return metadata;
}

compile::Built build_portable(const Model& model, const Options& options) {
  std::vector<plan::Stretch> stretches;
  ir::Graph graph = phase(options.log, "Importing", [&] { return import_graph(model, options, &stretches); });
  PrecisionPlan precision =
      phase(options.log, "Optimising", [&] { return plan_precision(model, std::move(graph), stretches, options); });
  const passes::TensorNames own_fp16 = passes::own_fp16_tensors(precision.simplified);
  graph = phase(options.log, "Converting weights",
                [&] { return passes::lower_precision(std::move(precision.simplified), precision.options); });
  passes::add_watches(graph, own_fp16);
  rename_interface(graph, options);
  compile::Built built{.plan = phase(options.log, "Packing weights",
                                     [&] { return compile::portable_plan(graph, recorded_options(options)); })};
  built.plan.metadata = metadata_of(model, options);
  built.plan.model_hash = digest_of(*model.parsed);
  built.plan.stretches = stretches;
  built.calibration_cache = std::move(precision.calibration_cache);
  return built;
}

}  // namespace

compile::Built build(const Model& model, const Options& given) {
  std::vector<UsedFile> sources = used_files(&model, given);
  const compile::OpenDevice device = compile::device_for_build(given);
  const std::string key = given.reuse_plan ? key_of(model, given, device) : "";
  if (std::optional<plan::Plan> plan = key.empty() ? std::nullopt : find_cached_plan(key, given.log)) {
    return {.plan = std::move(*plan), .sources = std::move(sources)};
  }
  std::vector<std::string> warnings;
  Options options = given;
  options.log = recording(given.log, warnings);
  compile::Built built = build_portable(model, options);
  compile::compile_into(built, options, device);
  if (options.strips_weights && !built.plan.graph->recipes.empty()) built.plan = stripped(built.plan);
  if (!key.empty()) cache_plan(key, built.plan, warnings, given.log);
  built.sources = std::move(sources);
  return built;
}

}  // namespace cam::build
