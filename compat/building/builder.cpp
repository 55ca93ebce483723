#include "building/builder.h"

#include "building/translate.h"
#include "core/rules.h"

namespace camshaft::tensorrt {
namespace {

// Turns reports of progress into a monitor's calls.
class Phases {
 public:
  explicit Phases(nv::IProgressMonitor* monitor) : monitor_(monitor) {}
  Phases(const Phases&) = delete;
  Phases& operator=(const Phases&) = delete;
  ~Phases() { finish(); }

  bool report(const char* phase, int64_t done, int64_t total) {
    if (monitor_ == nullptr) return true;
    if (phase != phase_) {
      finish();
      phase_ = phase;
      monitor_->phaseStart(phase, nullptr, static_cast<int32_t>(total));
    }
    return done == 0 || monitor_->stepComplete(phase, static_cast<int32_t>(done - 1));
  }

 private:
  void finish() {
    if (!phase_.empty()) monitor_->phaseFinish(phase_.c_str());
  }

  nv::IProgressMonitor* monitor_;
  std::string phase_;
};

// Empty if there is none.
std::string first_obstacle(const Translation& translation, int max_batch) {
  Options options;
  translation.write(options);
  if (max_batch > 1) set_max_batch(options, max_batch);
  const std::vector<Obstacle> found = obstacles(translation.model(), options);
  return found.empty() ? "" : found[0].reason;
}

// From version 10 on, TensorRT only warns of a profile whose minimum does not fit the network.
Plan build_with_any_minimums(const Client& client, Translation& translation, Options& options) {
  try {
    return camshaft::build(translation.model(), options);
  } catch (const Error& error) {
    if (client.version.major < 10 || error.status() != CAMSHAFT_INVALID_ARGUMENT) throw;
    const std::string reason = first_obstacle(translation, 1);
    translation.frees_minimums = true;
    if (reason.empty() || !first_obstacle(translation, 1).empty()) throw;
    client.warn("a profile's minimum does not fit, so the engine takes sizes as small as the network can: " + reason);
  }
  translation.write_profiles(options);
  return camshaft::build(translation.model(), options);
}

}  // namespace

Builder::Builder(Client owner) : client(std::move(owner)) { make_latest(client); }

Plan Builder::build(NetworkDefinition& network, const Config& config) const {
  Translation translation(network, config, max_batch);
  Options options = client.options();
  translation.write(options.set("threads", std::to_string(threads)));
  for (const std::string& warning : translation.warnings()) client.warn(warning);
  if (translation.may_take_max_batch()) {
    // TensorRT builds whether or not the model can take a batch, so one that cannot gets only a warning.
    const std::string reason = first_obstacle(translation, max_batch);
    reason.empty() ? set_max_batch(options, max_batch)
                   : client.warn(client.spell("setMaxBatchSize", "max_batch_size") + " is ignored: " + reason);
  }
  translation.write_calibration(options);
  Phases phases(config.monitor);
  options.set_progress(
      [&](const char* phase, int64_t done, int64_t total) { return phases.report(phase, done, total); });

  Plan plan = build_with_any_minimums(client, translation, options);
  if (translation.has_calibrated()) {
    const std::string scales = plan.artifact("calibration-cache");
    config.calibrator->writeCalibrationCache(scales.data(), scales.size());
    if (translation.write_ranges_over(scales, options)) plan = camshaft::build(translation.model(), options);
  }
  if (config.timing_cache)
    config.timing_cache->bytes = merge_timing_caches(plan.artifact("timing-cache"), config.timing_cache->bytes);
  translation.explain_pinned_axes();
  return plan;
}

bool Builder::is_supported(NetworkDefinition& network, const Config& config) const {
  return client.succeeds([&] {
    const std::string reason = first_obstacle(Translation(network, config, max_batch), 1);
    if (!reason.empty()) decline(reason);
  });
}

std::optional<Buffer> Builder::build_plan(NetworkDefinition& network, const Config& config) const {
  return client.attempt(std::optional<Buffer>(), [&] { return build(network, config).serialize(); });
}

std::shared_ptr<CudaEngine> Builder::build_engine(NetworkDefinition& network, const Config& config) const {
  return client.attempt(std::shared_ptr<CudaEngine>(),
                        [&] { return std::make_shared<CudaEngine>(client, build(network, config)); });
}

bool Builder::build_to_stream(NetworkDefinition& network, const Config& config,
                              const std::function<int64_t(std::string_view)>& write) const {
  return client.succeeds([&] {
    const Buffer plan = build(network, config).serialize();
    for (std::string_view rest = plan.view(); !rest.empty();) {
      const int64_t count = write(rest);
      if (count <= 0 || count > std::ssize(rest))
        throw Error(CAMSHAFT_FILE_ERROR, "the stream writer did not take the plan's bytes");
      rest.remove_prefix(count);
    }
  });
}

}  // namespace camshaft::tensorrt
