#include "engine.h"

#include <algorithm>

namespace camshaft::tensorrt {
namespace {

using nvinfer1::Dims;
using Selector = nvinfer1::OptProfileSelector;

constexpr std::array<Bound, 3> kBounds = {CAMSHAFT_BOUND_MIN, CAMSHAFT_BOUND_OPT, CAMSHAFT_BOUND_MAX};
constexpr int64_t kReadBytes = int64_t{1} << 22;

class Inspector final : public nvinfer1::IEngineInspector {
 public:
  using Format = nvinfer1::LayerInformationFormat;

  explicit Inspector(std::shared_ptr<const EngineState> state) : state_(std::move(state)) {}

  const char* getLayerInformation(int32_t index, Format format) const noexcept override {
    if (index < 0 || index >= std::ssize(state_->report.kernels)) return nullptr;
    text_ = layer_information(state_->report.kernels[index], format == Format::kJSON);
    return text_.c_str();
  }
  const char* getEngineInformation(Format format) const noexcept override {
    text_ = engine_information(state_->engine, state_->report, format == Format::kJSON);
    return text_.c_str();
  }

 private:
  std::shared_ptr<const EngineState> state_;
  mutable std::string text_;
};

class CudaEngine final : public nvinfer1::ICudaEngine {
 public:
  explicit CudaEngine(std::shared_ptr<EngineState> state) : state_(std::move(state)), engine_(state_->engine) {}
  ~CudaEngine() override {
    const ICudaEngine* self = this;
    state_->callers_handle.compare_exchange_strong(self, nullptr);
  }

  nvinfer1::IExecutionContext* createExecutionContext(
      nvinfer1::ExecutionContextAllocationStrategy /*strategy*/) noexcept override {
    return answer<nvinfer1::IExecutionContext*>(nullptr, [&] { return create_context(state_); });
  }
  nvinfer1::IEngineInspector* createEngineInspector() const noexcept override {
    return new (std::nothrow) Inspector(state_);
  }
  nvinfer1::IHostMemory* serialize() const noexcept override {
    return answer<nvinfer1::IHostMemory*>(nullptr, [&] { return host_memory(state_->plan.serialize().view()); });
  }
  int32_t getNbLayers() const noexcept override { return static_cast<int32_t>(state_->report.kernels.size()); }
  int32_t getNbOptimizationProfiles() const noexcept override { return engine_.profile_count(); }
  size_t getDeviceMemorySize() const noexcept override {
    return answer<size_t>(0, [&] {
      size_t most = 0;
      for (int profile = 0; profile < engine_.profile_count(); ++profile)
        most = std::max(most, state_->working_bytes(profile));
      return most;
    });
  }
  size_t getDeviceMemorySizeForProfile(int32_t profile) const noexcept override {
    return answer<size_t>(0, [&] { return state_->working_bytes(profile); });
  }

  int32_t getNbIOTensors() const noexcept override { return engine_.tensor_count(); }
  const char* getIOTensorName(int32_t index) const noexcept override { return engine_.name(index); }
  nvinfer1::TensorIOMode getTensorIOMode(const char* name) const noexcept override {
    const int tensor = getBindingIndex(name);
    if (tensor < 0 || tensor >= engine_.tensor_count()) return nvinfer1::TensorIOMode::kNONE;
    return tensor < engine_.input_count() ? nvinfer1::TensorIOMode::kINPUT : nvinfer1::TensorIOMode::kOUTPUT;
  }
  nvinfer1::DataType getTensorDataType(const char* name) const noexcept override { return type_of(name); }
  Dims getTensorShape(const char* name) const noexcept override {
    return answer(kInvalidDims, [&] {
      const int tensor = state_->tensor_of(name);
      Shape shape = engine_.shape(tensor);
      for (int profile = 1; profile < engine_.profile_count(); ++profile) {
        std::ranges::transform(shape, engine_.shape(tensor, CAMSHAFT_BOUND_ANY, profile), shape.begin(),
                               [](int64_t a, int64_t b) { return a == b ? a : -1; });
      }
      return to_dims(shape);
    });
  }
  bool isShapeInferenceIO(const char* name) const noexcept override { return is_shape(name); }
  Dims getProfileShape(const char* name, int32_t profile, Selector select) const noexcept override {
    return corner(name, profile, select);
  }
  const int32_t* getProfileTensorValues(const char* name, int32_t profile, Selector select) const noexcept override {
    return answer<const int32_t*>(nullptr, [&] {
      const int binding = profile * engine_.tensor_count() + state_->tensor_of(name);
      if (!engine_.is_shape(state_->tensor_of(binding))) refuse("'" + text_of(name) + "' is not a shape input");
      return state_->shape_values[binding].at(static_cast<size_t>(select)).data();
    });
  }
  int32_t getTensorBytesPerComponent(const char* name, int32_t /*profile*/) const noexcept override {
    return answer(0, [&] { return dtype_bytes(engine_.dtype(state_->tensor_of(name))); });
  }

  int32_t getMaxBatchSize() const noexcept override { return state_->report.max_batch_size; }
  int32_t getBindingIndex(const char* name) const noexcept override {
    const auto found = std::ranges::find(state_->binding_names, text_of(name));
    return found == state_->binding_names.end() ? -1 : static_cast<int32_t>(found - state_->binding_names.begin());
  }
  const char* getBindingName(int32_t binding) const noexcept override {
    return binding >= 0 && binding < getNbBindings() ? state_->binding_names[binding].c_str() : nullptr;
  }
  bool bindingIsInput(int32_t binding) const noexcept override {
    return answer(false, [&] { return state_->tensor_of(binding) < engine_.input_count(); });
  }
  nvinfer1::DataType getBindingDataType(int32_t binding) const noexcept override { return type_of(binding); }
  Dims getBindingDimensions(int32_t binding) const noexcept override {
    return answer(kInvalidDims, [&] {
      const int tensor = state_->tensor_of(binding);
      Shape shape = engine_.shape(tensor, CAMSHAFT_BOUND_ANY, state_->profile_of(binding));
      if (getMaxBatchSize() > 1 && !shape.empty()) shape[0] = engine_.shape(tensor, CAMSHAFT_BOUND_MIN)[0];
      return to_dims(shape);
    });
  }
  Dims getProfileDimensions(int32_t binding, int32_t profile, Selector select) const noexcept override {
    return corner(binding, profile, select);
  }
  bool isShapeBinding(int32_t binding) const noexcept override { return is_shape(binding); }

 private:
  template <class Result, class Body>
  Result answer(Result failure, const Body& body) const noexcept {
    return attempt(state_->logger, failure, body);
  }

  // A key is a name or a binding.
  template <class Key>
  nvinfer1::DataType type_of(Key key) const noexcept {
    return answer(nvinfer1::DataType::kFLOAT, [&] { return state_->types[state_->tensor_of(key)]; });
  }
  template <class Key>
  bool is_shape(Key key) const noexcept {
    return answer(false, [&] { return engine_.is_shape(state_->tensor_of(key)); });
  }
  template <class Key>
  Dims corner(Key key, int profile, Selector select) const noexcept {
    return answer(kInvalidDims, [&] {
      return to_dims(engine_.shape(state_->tensor_of(key), kBounds.at(static_cast<size_t>(select)), profile));
    });
  }

  std::shared_ptr<EngineState> state_;
  const Engine& engine_;
};

class Runtime final : public nvinfer1::IRuntime {
 public:
  explicit Runtime(Logger& logger) : logger_(logger) {}

  nvinfer1::ICudaEngine* deserializeCudaEngine(const void* blob, size_t size,
                                               void* /*plugin_factory*/) noexcept override {
    return attempt<nvinfer1::ICudaEngine*>(logger_, nullptr, [&] {
      return create_engine(Plan::from_bytes({static_cast<const char*>(blob), size}), logger_);
    });
  }
  nvinfer1::ICudaEngine* deserializeCudaEngine(nvinfer1::IStreamReader& reader) noexcept override {
    return read_engine([&](void* place) { return reader.read(place, kReadBytes); });
  }
  nvinfer1::ICudaEngine* deserializeCudaEngine(nvinfer1::IStreamReaderV2& reader) noexcept override {
    return read_engine([&](void* place) { return reader.read(place, kReadBytes, nullptr); });
  }
  Logger* getLogger() const noexcept override { return &logger_; }
  void setDLACore(int32_t core) noexcept override {
    if (core >= 0) logger_.log(Logger::Severity::kWARNING, "camshaft has no DLA back end, so engines run on the GPU");
  }

 private:
  template <class Read>
  nvinfer1::ICudaEngine* read_engine(const Read& read) noexcept {
    return attempt<nvinfer1::ICudaEngine*>(logger_, nullptr, [&] {
      std::string bytes;
      for (int64_t count = 1; count > 0;) {
        const size_t start = bytes.size();
        bytes.resize(start + kReadBytes);
        count = std::clamp<int64_t>(read(&bytes[start]), 0, kReadBytes);
        bytes.resize(start + count);
      }
      return create_engine(Plan::from_bytes(bytes), logger_);
    });
  }

  Logger& logger_;
};

}  // namespace

EngineState::EngineState(const Plan& loaded, Logger& log)
    : logger(log), plan(loaded), engine(loaded, options_for(log)), report(describe(engine)) {
  for (int tensor = 0; tensor < engine.tensor_count(); ++tensor)
    types.push_back(to_tensorrt(engine.dtype(tensor), engine.name(tensor)));
  for (int profile = 0; profile < engine.profile_count(); ++profile) {
    for (int tensor = 0; tensor < engine.tensor_count(); ++tensor) {
      binding_names.push_back(engine.name(tensor) + (profile == 0 ? "" : " [profile " + std::to_string(profile) + "]"));
      auto& corners = shape_values.emplace_back();
      for (size_t i = 0; i < kBounds.size() && engine.is_shape(tensor); ++i) {
        for (const int64_t value : engine.values(tensor, kBounds[i], profile))
          corners[i].push_back(static_cast<int32_t>(value));
      }
    }
  }
}

int EngineState::profile_of(int binding) const {
  if (binding < 0 || binding >= std::ssize(binding_names)) {
    refuse("there is no binding " + std::to_string(binding) + "; the engine has " +
           std::to_string(binding_names.size()));
  }
  return binding / engine.tensor_count();
}

int EngineState::tensor_of(int binding) const { return binding - profile_of(binding) * engine.tensor_count(); }

size_t EngineState::working_bytes(int profile) const {
  const int64_t most = engine.working_bytes(CAMSHAFT_BOUND_MAX, profile);
  return std::max<int64_t>(most >= 0 ? most : engine.working_bytes(CAMSHAFT_BOUND_OPT, profile), 0);
}

nvinfer1::ICudaEngine* create_engine(const Plan& plan, Logger& logger) {
  const auto state = std::make_shared<EngineState>(plan, logger);
  auto* engine = new CudaEngine(state);
  state->callers_handle = engine;
  return engine;
}

std::unique_ptr<nvinfer1::ICudaEngine> another_handle(std::shared_ptr<EngineState> state) {
  return std::make_unique<CudaEngine>(std::move(state));
}

}  // namespace camshaft::tensorrt

nvinfer1::IRuntime* nvinfer1::createInferRuntime(ILogger& logger, int32_t headerVersion) noexcept {
  return camshaft::tensorrt::attempt<IRuntime*>(logger, nullptr, [&] {
    camshaft::tensorrt::start(logger, headerVersion);
    return new camshaft::tensorrt::Runtime(logger);
  });
}
