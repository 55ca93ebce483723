#include <algorithm>
#include <optional>

#include "engine.h"

namespace camshaft::tensorrt {
namespace {

using nvinfer1::Dims;

constexpr uint64_t kAlignmentBytes = 256;

// How one of the five ways to run differs from the others.
struct Call {
  std::optional<int> batch;
  std::optional<void* const*> bindings;
  cudaStream_t stream = nullptr;
  cudaEvent_t* input_consumed = nullptr;
  bool waits = false;
};

class ExecutionContext final : public nvinfer1::IExecutionContext {
 public:
  explicit ExecutionContext(std::shared_ptr<EngineState> state)
      : state_(std::move(state)),
        engine_(state_->engine),
        own_handle_(another_handle(state_)),
        context_(engine_),
        slots_(engine_.tensor_count()) {
    context_.set_profile(0);
    context_.set_output_allocator([this](int tensor, int64_t bytes) { return allocate(tensor, bytes); });
    if (state_->report.max_batch_size > 1) set_batch(1);
  }

  const nvinfer1::ICudaEngine& getEngine() const noexcept override {
    const nvinfer1::ICudaEngine* callers = state_->callers_handle;
    return callers != nullptr ? *callers : *own_handle_;
  }
  void setName(const char* name) noexcept override { name_ = text_of(name); }
  const char* getName() const noexcept override { return name_.c_str(); }
  void setProfiler(nvinfer1::IProfiler* profiler) noexcept override { profiler_ = profiler; }
  nvinfer1::IProfiler* getProfiler() const noexcept override { return profiler_; }
  void setEnqueueEmitsProfile(bool emits) noexcept override { enqueue_emits_profile_ = emits; }
  bool getEnqueueEmitsProfile() const noexcept override { return enqueue_emits_profile_; }
  bool reportToProfiler() noexcept override {
    return succeeds(state_->logger, [&] { time_layers(); });
  }
  bool setInputConsumedEvent(cudaEvent_t event) noexcept override {
    input_consumed_ = event;
    return true;
  }
  cudaEvent_t getInputConsumedEvent() const noexcept override { return input_consumed_; }
  bool setOptimizationProfile(int32_t profile) noexcept override {
    return succeeds(state_->logger, [&] {
      if (profile < 0) refuse("profiles count from 0, so there is no profile " + std::to_string(profile));
      context_.set_profile(profile);
      profile_ = profile;
    });
  }
  int32_t getOptimizationProfile() const noexcept override { return profile_; }
  bool allInputDimensionsSpecified() const noexcept override {
    return attempt(state_->logger, false, [&] {
      return std::ranges::none_of(unset_inputs(),
                                  [&](int tensor) { return element_count(context_.shape(tensor)) < 0; });
    });
  }
  bool allInputShapesSpecified() const noexcept override {
    return attempt(state_->logger, false, [&] {
      return std::ranges::none_of(unset_inputs(), [&](int tensor) { return engine_.is_shape(tensor); });
    });
  }
  size_t updateDeviceMemorySizeForShapes() noexcept override {
    return attempt<size_t>(state_->logger, 0, [&] { return state_->working_bytes(profile_); });
  }

  bool setInputShape(const char* name, const Dims& dims) noexcept override { return set_shape(name, dims); }
  Dims getTensorShape(const char* name) const noexcept override { return shape(name); }
  Dims getTensorStrides(const char* name) const noexcept override { return strides(shape(name)); }
  bool setTensorAddress(const char* name, void* data) noexcept override {
    return succeeds(state_->logger, [&] { set_address(state_->tensor_of(name), data); });
  }
  const void* getTensorAddress(const char* name) const noexcept override {
    return attempt<void*>(state_->logger, nullptr, [&] { return slots_[state_->tensor_of(name)].address; });
  }
  bool setOutputAllocator(const char* name, nvinfer1::IOutputAllocator* allocator) noexcept override {
    return succeeds(state_->logger, [&] {
      const int tensor = state_->tensor_of(name);
      if (tensor < engine_.input_count()) refuse("'" + text_of(name) + "' is an input, so it takes no allocator");
      slots_[tensor].allocator = allocator;
      set_address(tensor, slots_[tensor].address);
    });
  }
  nvinfer1::IOutputAllocator* getOutputAllocator(const char* name) const noexcept override {
    return attempt<nvinfer1::IOutputAllocator*>(state_->logger, nullptr,
                                                [&] { return slots_[state_->tensor_of(name)].allocator; });
  }
  int64_t getMaxOutputSize(const char* name) const noexcept override {
    return attempt<int64_t>(state_->logger, -1, [&] { return context_.max_bytes(state_->tensor_of(name)); });
  }
  int32_t inferShapes(int32_t most_names, const char** names) noexcept override {
    return attempt(state_->logger, -1, [&] {
      for (int tensor = engine_.input_count(); tensor < engine_.tensor_count(); ++tensor) context_.shape(tensor);
      const std::vector<int> unset = unset_inputs();
      for (int i = 0; i < std::min<int64_t>(most_names, std::ssize(unset)) && names != nullptr; ++i)
        names[i] = engine_.name(unset[i]);
      return static_cast<int32_t>(unset.size());
    });
  }
  bool enqueueV3(cudaStream_t stream) noexcept override {
    return run({.stream = stream, .input_consumed = input_consumed_ != nullptr ? &input_consumed_ : nullptr});
  }

  bool setBindingDimensions(int32_t binding, const Dims& dims) noexcept override {
    has_slice_for_each_profile_ |= binding >= engine_.tensor_count();
    return set_shape(binding, dims);
  }
  Dims getBindingDimensions(int32_t binding) const noexcept override { return shape(binding); }
  Dims getStrides(int32_t binding) const noexcept override { return strides(shape(binding)); }
  bool setInputShapeBinding(int32_t binding, const int32_t* data) noexcept override {
    return succeeds(state_->logger, [&] {
      const int tensor = state_->tensor_of(binding);
      if (!engine_.is_shape(tensor)) refuse("'" + std::string(engine_.name(tensor)) + "' is not a shape input");
      std::vector<int64_t>& values = slots_[tensor].values;
      values.resize(element_count(context_.shape(tensor)));
      convert(values.data(), engine_.dtype(tensor), data, CAMSHAFT_INT32, std::ssize(values));
      set_address(tensor, values.data());
    });
  }
  bool executeV2(void* const* bindings) noexcept override { return run({.bindings = bindings, .waits = true}); }
  bool enqueueV2(void* const* bindings, cudaStream_t stream, cudaEvent_t* input_consumed) noexcept override {
    warn_of_int64();
    return run({.bindings = bindings, .stream = stream, .input_consumed = input_consumed});
  }
  bool execute(int32_t batch, void* const* bindings) noexcept override {
    warn_of_int64();
    return run({.batch = batch, .bindings = bindings, .waits = true});
  }
  bool enqueue(int32_t batch, void* const* bindings, cudaStream_t stream,
               cudaEvent_t* input_consumed) noexcept override {
    warn_of_int64();
    return run({.batch = batch, .bindings = bindings, .stream = stream, .input_consumed = input_consumed});
  }

 private:
  struct Slot {
    void* address = nullptr;
    nvinfer1::IOutputAllocator* allocator = nullptr;
    std::vector<int64_t> values;  // Room for what setInputShapeBinding gave, in the input's own type.
  };

  // A key is a name or a binding.
  template <class Key>
  bool set_shape(Key key, const Dims& dims) noexcept {
    return succeeds(state_->logger, [&] {
      context_.set_shape(state_->tensor_of(key), to_shape(dims));
      shapes_are_the_callers_ = true;
    });
  }
  template <class Key>
  Dims shape(Key key) const noexcept {
    return attempt(state_->logger, kInvalidDims, [&] { return to_dims(context_.shape(state_->tensor_of(key))); });
  }

  static Dims strides(Dims dims) {
    Dims::Size stride = 1;
    for (int axis = dims.nbDims - 1; axis >= 0; --axis) stride *= std::exchange(dims.d[axis], stride);
    return dims;
  }

  std::vector<int> unset_inputs() const {
    std::vector<int> unset;
    for (int tensor = 0; tensor < engine_.input_count(); ++tensor) {
      const bool lacks_values = engine_.is_shape(tensor) && slots_[tensor].address == nullptr;
      if (lacks_values || element_count(context_.shape(tensor)) < 0) unset.push_back(tensor);
    }
    return unset;
  }

  // An output with an allocator must look unset, so that the run asks for it.
  void set_address(int tensor, void* address) {
    context_.set_address(tensor, slots_[tensor].allocator == nullptr ? address : nullptr);
    slots_[tensor].address = address;
  }

  void* allocate(int tensor, int64_t bytes) const {
    const Slot& slot = slots_[tensor];
    if (slot.allocator != nullptr) {
      return slot.allocator->reallocateOutputAsync(engine_.name(tensor), slot.address, std::max<int64_t>(bytes, 1),
                                                   kAlignmentBytes, stream_);
    }
    if (bytes > 0) refuse("the output '" + std::string(engine_.name(tensor)) + "' needs an address or an allocator");
    return nullptr;
  }

  void warn_once(bool& has_warned, const std::string& message) const {
    if (!std::exchange(has_warned, true))
      state_->logger.log(Logger::Severity::kWARNING, in_tensorrt_terms(message).c_str());
  }

  // Versions 7 and 8 had no such type, so a program that calls their functions may assume 32 bits.
  void warn_of_int64() {
    if (warned_of_int64_ || std::ranges::count(state_->types, nvinfer1::DataType::kINT64) == 0) return;
    warn_once(warned_of_int64_,
              "this engine has an int64 input or output, where TensorRT 8 had int32. If this program assumes 32 bits, "
              "build the engine with the version 8 headers, or with CAMSHAFT_TENSORRT_VERSION=8.6.1 set for trtexec");
  }

  void set_batch(int batch) {
    const int most = state_->report.max_batch_size;
    if (most > 1 && batch > most) {
      refuse("the batch size is " + std::to_string(batch) + ", but the engine was built with setMaxBatchSize(" +
             std::to_string(most) + "): build it again with setMaxBatchSize(" + std::to_string(batch) + ")");
    }
    for (int tensor = 0; tensor < engine_.input_count(); ++tensor) {
      const Shape declared = engine_.shape(tensor, CAMSHAFT_BOUND_ANY, profile_);
      if (declared.empty() || engine_.is_shape(tensor)) continue;
      Shape shape = context_.shape(tensor);
      shape[0] = 1;
      const bool rest_is_known = element_count(shape) >= 0;
      shape[0] = batch;
      if (declared[0] < 0 && rest_is_known) context_.set_shape(tensor, shape);
      if (tensor == 0 && declared[0] > 0 && declared[0] < batch) {
        warn_once(warned_of_batch_, "the batch size " + std::to_string(batch) + " is ignored: '" + engine_.name(0) +
                                        "' is fixed at " + shape_text(declared));
      }
    }
    shapes_are_the_callers_ = false;
  }

  void bind(void* const* bindings) {
    if (bindings == nullptr) refuse("the list of bindings is null");
    if (has_slice_for_each_profile_) bindings += static_cast<ptrdiff_t>(profile_) * engine_.tensor_count();
    for (int tensor = 0; tensor < engine_.tensor_count(); ++tensor) {
      if (bindings[tensor] != slots_[tensor].address && slots_[tensor].values.empty())
        set_address(tensor, bindings[tensor]);
    }
  }

  void launch(const Call& call) {
    stream_ = call.stream;
    if (profiler_ != nullptr && enqueue_emits_profile_) return time_layers();
    call.waits ? context_.run(call.stream) : context_.enqueue(call.stream);
  }

  void time_layers() {
    if (profiler_ == nullptr) refuse("the context has no profiler: call setProfiler first");
    for (const KernelReport& kernel : profile(context_, 1, stream_)) {
      profiler_->reportLayerTime(kernel.layer_name.c_str(), static_cast<float>(kernel.microseconds / 1000));
    }
  }

  bool run(const Call& call) noexcept {
    return succeeds(state_->logger, [&] {
      // TensorRT ignores the batch size when shapes were set, and programs leave it at 1 there.
      if (call.batch && (!shapes_are_the_callers_ || (state_->report.max_batch_size > 1 && *call.batch != 1)))
        set_batch(*call.batch);
      if (call.bindings) bind(*call.bindings);
      launch(call);
      if (call.input_consumed != nullptr && engine_.device().is_gpu())
        engine_.device().record(*call.input_consumed, call.stream);
      for (int tensor = engine_.input_count(); tensor < engine_.tensor_count(); ++tensor) {
        if (slots_[tensor].allocator != nullptr)
          slots_[tensor].allocator->notifyShape(engine_.name(tensor), to_dims(context_.shape(tensor)));
      }
    });
  }

  std::shared_ptr<EngineState> state_;
  const Engine& engine_;
  std::unique_ptr<nvinfer1::ICudaEngine> own_handle_;
  Context context_;
  std::vector<Slot> slots_;
  std::string name_;
  nvinfer1::IProfiler* profiler_ = nullptr;
  cudaStream_t stream_ = nullptr;  // Of the latest run.
  cudaEvent_t input_consumed_ = nullptr;
  bool enqueue_emits_profile_ = true;
  int profile_ = 0;
  // In the list of bindings. From version 10 on there is one slice, unless the program shows that it counts otherwise.
  bool has_slice_for_each_profile_ = NV_TENSORRT_MAJOR < 10;
  bool shapes_are_the_callers_ = false;
  bool warned_of_int64_ = false, warned_of_batch_ = false;
};

}  // namespace

nvinfer1::IExecutionContext* create_context(std::shared_ptr<EngineState> state) {
  return new ExecutionContext(std::move(state));
}

}  // namespace camshaft::tensorrt
