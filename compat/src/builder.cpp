#include "engine.h"
#include "translate.h"

namespace camshaft::tensorrt {
namespace {

// Turns reports of progress into a monitor's calls.
class Phases {
 public:
  explicit Phases(nvinfer1::IProgressMonitor* monitor) : monitor_(monitor) {}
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

  nvinfer1::IProgressMonitor* monitor_;
  std::string phase_;
};

class Builder final : public nvinfer1::IBuilder {
 public:
  explicit Builder(Logger& logger) : logger_(logger) {}

  nvinfer1::INetworkDefinition* createNetworkV2(uint32_t flags) noexcept override {
    return create_network(logger_, flags);
  }
  nvinfer1::IBuilderConfig* createBuilderConfig() noexcept override { return new (std::nothrow) Config; }
  nvinfer1::IOptimizationProfile* createOptimizationProfile() noexcept override {
    return profiles_.emplace_back(std::make_shared<Profile>(logger_)).get();
  }
  nvinfer1::IHostMemory* buildSerializedNetwork(nvinfer1::INetworkDefinition& network,
                                                nvinfer1::IBuilderConfig& config) noexcept override {
    return attempt<nvinfer1::IHostMemory*>(logger_, nullptr, [&] {
      return host_memory(build_plan(*state_of(network), static_cast<Config&>(config)).serialize().view());
    });
  }
  nvinfer1::ICudaEngine* buildEngineWithConfig(nvinfer1::INetworkDefinition& network,
                                               nvinfer1::IBuilderConfig& config) noexcept override {
    return attempt<nvinfer1::ICudaEngine*>(logger_, nullptr, [&] {
      return create_engine(build_plan(*state_of(network), static_cast<Config&>(config)), logger_);
    });
  }
  bool isNetworkSupported(const nvinfer1::INetworkDefinition& network,
                          const nvinfer1::IBuilderConfig& config) const noexcept override {
    return attempt(logger_, false,
                   [&] { return first_obstacle(*state_of(network), static_cast<const Config&>(config), 1).empty(); });
  }
  void setMaxBatchSize(int32_t size) noexcept override { max_batch_ = size; }
  int32_t getMaxBatchSize() const noexcept override { return max_batch_; }
  bool setMaxThreads(int32_t threads) noexcept override {
    if (threads > 0) threads_ = threads;
    return threads > 0;
  }
  Logger* getLogger() const noexcept override { return &logger_; }

  nvinfer1::ICudaEngine* buildCudaEngine(nvinfer1::INetworkDefinition& network) noexcept override {
    return buildEngineWithConfig(network, own_config_);
  }
  void setFp16Mode(bool mode) noexcept override { set_own_flag(nvinfer1::BuilderFlag::kFP16, mode); }
  void setInt8Mode(bool mode) noexcept override { set_own_flag(nvinfer1::BuilderFlag::kINT8, mode); }
  bool getFp16Mode() const noexcept override { return own_config_.getFlag(nvinfer1::BuilderFlag::kFP16); }
  bool getInt8Mode() const noexcept override { return own_config_.getFlag(nvinfer1::BuilderFlag::kINT8); }
  void setInt8Calibrator(nvinfer1::IInt8Calibrator* calibrator) noexcept override {
    own_config_.calibrator = calibrator;
  }

 private:
  void set_own_flag(nvinfer1::BuilderFlag flag, bool is_set) {
    is_set ? own_config_.setFlag(flag) : own_config_.clearFlag(flag);
  }
  void warn(const std::string& message) const {
    logger_.log(Logger::Severity::kWARNING, in_tensorrt_terms(message).c_str());
  }

  static std::string first_obstacle(const NetworkState& network, const Config& config, int max_batch) {
    Options options;
    translate(options, network, config);
    if (max_batch > 1) options.set("max-batch", std::to_string(max_batch));
    const std::vector<std::string> reasons = obstacles(network.model(), options);
    return reasons.empty() ? "" : reasons[0];
  }

  // TensorRT builds whether or not the model can take a batch, so one that cannot gets only a warning.
  void apply_max_batch(Options& options, const NetworkState& network, const Config& config) const {
    if (max_batch_ <= 1 || !takes_max_batch(network, config)) return;
    const std::string reason = first_obstacle(network, config, max_batch_);
    if (!reason.empty()) return warn("setMaxBatchSize is ignored: " + reason);
    options.set("max-batch", std::to_string(max_batch_))
        .set_entry("metadata", kMaxBatchKey, std::to_string(max_batch_));
  }

  Plan build_plan(const NetworkState& network, const Config& config) const {
    Options options = options_for(logger_);
    translate(options.set("threads", std::to_string(threads_)), network, config);
    if (config.device_type == nvinfer1::DeviceType::kDLA)
      warn("camshaft has no DLA back end, so every layer falls back to the GPU");
    apply_max_batch(options, network, config);
    const bool calibrates = set_calibration(options, network, config);
    Phases phases(config.monitor);
    options.set_progress(
        [&](const char* phase, int64_t done, int64_t total) { return phases.report(phase, done, total); });

    Plan plan = build(network.model(), options);
    if (config.timing_cache) {
      std::string& timings = *config.timing_cache->bytes;
      timings = merge_timing_caches(plan.artifact("timing-cache"), timings);
    }
    if (calibrates) {
      const std::string scales = plan.artifact("calibration-cache");
      config.calibrator->writeCalibrationCache(scales.data(), scales.size());
    }
    explain_pinned_axes(network, config);
    return plan;
  }

  Logger& logger_;
  std::vector<std::shared_ptr<Profile>> profiles_;
  Config own_config_;
  int max_batch_ = 1;
  int threads_ = 0;
};

}  // namespace
}  // namespace camshaft::tensorrt

nvinfer1::IBuilder* nvinfer1::createInferBuilder(ILogger& logger, int32_t headerVersion) noexcept {
  return camshaft::tensorrt::attempt<IBuilder*>(logger, nullptr, [&] {
    camshaft::tensorrt::start(logger, headerVersion);
    return new camshaft::tensorrt::Builder(logger);
  });
}
