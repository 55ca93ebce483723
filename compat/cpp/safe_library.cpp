// libnvinfer_safe: the graphs of version 10's safety API, over an ordinary engine and context.
#include <algorithm>
#include <atomic>

#include "NvInferSafeRuntime.h"
#include "core/context.h"
#include "cpp/plugins.h"

namespace camshaft::tensorrt {
namespace {

namespace safe = nvinfer2::safe;
using nv::ErrorCode;
using safe::ISafeRecorder;
using safe::TensorDescriptor;
using safe::TypedArray;

constexpr ErrorCode kSuccess = ErrorCode::kSUCCESS;

ErrorCode fail(ISafeRecorder& recorder, ErrorCode code, const std::string& reason) {
  recorder.reportError(code, reason.substr(0, ISafeRecorder::kMAX_SAFE_DESC_LENGTH).c_str());
  return code;
}

class RecordersLogger final : public nv::ILogger {
 public:
  RecordersLogger(ISafeRecorder& recorder, ErrorCode code) : recorder_(recorder), code_(code) {}
  void log(Severity severity, const char* message) override {
    const std::string text = text_of(message).substr(0, ISafeRecorder::kMAX_SAFE_DESC_LENGTH);
    if (severity <= Severity::kERROR) recorder_.reportError(code_, text.c_str());
    if (severity == Severity::kWARNING) recorder_.reportWarn(text.c_str());
    if (severity == Severity::kINFO) recorder_.reportInfo(text.c_str());
    if (severity == Severity::kVERBOSE) recorder_.reportVerbose(text.c_str());
  }

 private:
  ISafeRecorder& recorder_;
  ErrorCode code_;
};

// Its errors reach the recorder with `code`.
Client client_of(ISafeRecorder& recorder, ErrorCode code) {
  return {{NV_TENSORRT_MAJOR, NV_TENSORRT_MINOR, NV_TENSORRT_PATCH},
          wording::Reader::kTensorRtCpp,
          std::make_shared<RecordersLogger>(recorder, code)};
}

class SafeAllocator final : public nv::IGpuAllocator {
 public:
  SafeAllocator(safe::ISafeMemAllocator& callers, ISafeRecorder& recorder) : callers_(callers), recorder_(recorder) {}
  void* allocate(uint64_t size, uint64_t alignment, nv::AllocatorFlags /*flags*/) override {
    return callers_.allocate(size, alignment, safe::MemoryPlacement::kGPU, safe::MemoryUsage::kGENERIC, recorder_);
  }
  bool deallocate(void* memory) override { return callers_.deallocate(memory, safe::MemoryPlacement::kGPU, recorder_); }

 private:
  safe::ISafeMemAllocator& callers_;
  ISafeRecorder& recorder_;
};

TensorDescriptor describe_tensor(const CudaEngine& owner, int tensor, const Shape& shape) {
  const char* name = owner.engine.name(tensor);
  if (element_count(shape) < 0 || shape.size() > nv::Dims::MAX_DIMS) {
    decline("a safety graph needs fixed shapes of at most 8 axes, but " + in_quotes(name) + " is " + shape_text(shape) +
            ": give each profile equal minimum and maximum shapes, or use the standard runtime");
  }
  TensorDescriptor found;
  found.tensorName = name;
  found.dataType = owner.type(tensor);
  found.bytesPerComponent = dtype_bytes(owner.engine.dtype(tensor));
  found.sizeInBytes = found.bytesPerComponent * element_count(shape);
  found.ioMode = owner.mode(name);
  found.memPlacement = owner.is_shape(tensor) ? safe::MemoryPlacement::kCPU : safe::MemoryPlacement::kGPU;
  const auto rank = static_cast<int32_t>(shape.size());
  found.shape.nbDims = found.stride.nbDims = found.strideOrder.nbDims = found.userShape.nbDims = rank;
  for (int64_t axis = rank - 1, stride = 1; axis >= 0; stride *= shape[axis--]) {
    found.shape.d[axis] = found.userShape.d[axis] = shape[axis];
    found.stride.d[axis] = stride;
    found.strideOrder.d[axis] = rank - 1 - axis;
  }
  return found;
}

class Graph final : public safe::ITRTGraph {
 public:
  static ErrorCode create(ITRTGraph*& graph, const std::shared_ptr<CudaEngine>& engine, ISafeRecorder& recorder,
                          bool manages_scratch) {
    graph = client_of(recorder, ErrorCode::kFAILED_INITIALIZATION).attempt<Graph*>(nullptr, [&] {
      return new Graph(engine, recorder, manages_scratch);
    });
    return graph != nullptr ? kSuccess : ErrorCode::kFAILED_INITIALIZATION;
  }
  ErrorCode clone(ITRTGraph*& graph, ISafeRecorder& recorder) noexcept override {
    return create(graph, engine_, recorder, manages_scratch_);
  }
  ErrorCode getSafeRecorder(ISafeRecorder*& recorder) const noexcept override { return give(recorder, &recorder_); }

  ErrorCode getNbIOProfiles(int64_t& count) const noexcept override { return give(count, profiles_.size()); }
  ErrorCode getIOProfile(int64_t& profile) const noexcept override { return give(profile, context_.profile()); }
  ErrorCode setIOProfile(int64_t profile) noexcept override {
    return checked([&] {
      if (profile < 0 || profile >= std::ssize(profiles_))
        refuse("there is no profile " + std::to_string(profile) + "; the graph has " +
               std::to_string(profiles_.size()));
      enter(static_cast<int>(profile));
    });
  }

  ErrorCode getNbIOTensors(int64_t& count) const noexcept override { return give(count, arrays_.size()); }
  ErrorCode getIOTensorName(const char*& name, size_t index) const noexcept override {
    return checked([&] { name = tensors()[find(static_cast<int>(std::min<size_t>(index, INT32_MAX)))].tensorName; });
  }
  ErrorCode getIOTensorDescriptor(TensorDescriptor& found, const char* name) const noexcept override {
    return checked([&] { found = tensors()[find(name)]; });
  }
  ErrorCode getIOTensorDescriptor(TensorDescriptor& found, int32_t index) const noexcept override {
    return checked([&] { found = tensors()[find(index)]; });
  }
  ErrorCode setIOTensorAddress(const char* name, const TypedArray& array) noexcept override {
    return bind(name, array);
  }
  ErrorCode setIOTensorAddress(int32_t index, const TypedArray& array) noexcept override { return bind(index, array); }
  ErrorCode getIOTensorAddress(const char* name, TypedArray& array) noexcept override {
    return checked([&] { array = arrays_[find(name)]; });
  }
  ErrorCode getIOTensorAddress(int32_t index, TypedArray& array) noexcept override {
    return checked([&] { array = arrays_[find(index)]; });
  }

  ErrorCode getTRTManagedScratch(bool& flag) const noexcept override { return give(flag, manages_scratch_); }
  ErrorCode getScratchMemorySize(size_t& size) const noexcept override { return give(size, scratch_bytes_); }
  ErrorCode setScratchMemory(void* memory) noexcept override {
    return checked([&] {
      require_callers_scratch();
      context_.set_working_memory(scratch_ = memory, scratch_bytes_);
    });
  }
  ErrorCode getScratchMemory(void*& memory) noexcept override {
    memory = scratch_;
    return checked([&] { require_callers_scratch(); });
  }

  ErrorCode setInputConsumedEvent(cudaEvent_t event) noexcept override { return give(context_.input_consumed, event); }
  ErrorCode getInputConsumedEvent(cudaEvent_t& event) const noexcept override {
    return give(event, context_.input_consumed);
  }
  ErrorCode setAuxStreams(cudaStream_t* /*streams*/, int32_t count) noexcept override {
    return count == 0 ? kSuccess : fail(recorder_, ErrorCode::kINVALID_ARGUMENT, "a graph takes no auxiliary streams");
  }

  ErrorCode executeAsync(cudaStream_t stream) noexcept override {
    const bool is_ready = context_.client.succeeds([&] {
      if (!manages_scratch_ && scratch_ == nullptr && scratch_bytes_ > 0) refuse("call setScratchMemory first");
      for (size_t tensor = 0; tensor < arrays_.size(); ++tensor) require_room(tensors()[tensor], arrays_[tensor]);
    });
    return outcome(is_ready && context_.run({.stream = stream, .input_consumed = context_.input_consumed}));
  }
  ErrorCode sync() noexcept override { return outcome(context_.synchronize()); }
  ErrorCode getErrorBuffer(safe::RuntimeErrorInformation*& buffer) const noexcept override {
    buffer = nullptr;
    return fail(recorder_, ErrorCode::kUNSUPPORTED_STATE, "camshaft has no error buffer: sync reports a run's faults");
  }

 private:
  Graph(const std::shared_ptr<CudaEngine>& engine, ISafeRecorder& recorder, bool manages_scratch)
      : engine_(engine),
        recorder_(recorder),
        arguments_(client_of(recorder, ErrorCode::kINVALID_ARGUMENT)),
        context_(engine),
        arrays_(engine->tensor_count()),
        scratch_bytes_(engine->working_bytes()),
        manages_scratch_(manages_scratch) {
    context_.client.logger = client_of(recorder, ErrorCode::kFAILED_EXECUTION).logger;
    const Engine& core = engine->engine;
    for (int profile = 0; profile < core.profile_count(); ++profile) {
      std::vector<TensorDescriptor>& described = profiles_.emplace_back();
      for (int tensor = 0; tensor < core.input_count(); ++tensor)
        described.push_back(describe_tensor(*engine, tensor, core.shape(tensor, CAMSHAFT_BOUND_ANY, profile)));
      enter(profile);
      for (int tensor = core.input_count(); tensor < core.tensor_count(); ++tensor)
        described.push_back(describe_tensor(*engine, tensor, context_.shape(tensor).value_or(Shape{-1})));
    }
    enter(0);
  }

  template <class Place, class Value>
  static ErrorCode give(Place& place, Value value) {
    return place = static_cast<Place>(value), kSuccess;
  }
  static ErrorCode outcome(bool has_run) { return has_run ? kSuccess : ErrorCode::kFAILED_EXECUTION; }
  template <class Body>
  ErrorCode checked(const Body& body) const {
    return arguments_.succeeds(body) ? kSuccess : ErrorCode::kINVALID_ARGUMENT;
  }

  const std::vector<TensorDescriptor>& tensors() const { return profiles_[context_.profile()]; }
  int find(Key key) const {
    if (key.binding >= std::ssize(arrays_))
      refuse("there is no tensor " + std::to_string(key.binding) + "; the graph has " + std::to_string(arrays_.size()));
    return engine_->tensor_of(key);
  }
  void enter(int profile) {
    const Engine& core = engine_->engine;
    bool is_set = context_.set_profile(profile);
    for (int tensor = 0; tensor < core.input_count(); ++tensor)
      is_set = is_set && context_.set_shape(core.name(tensor), core.shape(tensor, CAMSHAFT_BOUND_ANY, profile));
    if (!is_set) refuse("profile " + std::to_string(profile) + " cannot be used");
  }
  ErrorCode bind(Key key, const TypedArray& array) {
    return checked([&] {
      const int tensor = find(key);
      const TensorDescriptor& wanted = tensors()[tensor];
      if (array.getType() != wanted.dataType)
        refuse("the array for " + in_quotes(wanted.tensorName) + " must have the type that its descriptor gives");
      require_room(wanted, array);
      if (context_.set_address(tensor, array.getData())) arrays_[tensor] = array;
    });
  }
  static void require_room(const TensorDescriptor& wanted, const TypedArray& array) {
    const uint64_t bytes = array.getData() == nullptr ? 0 : array.getSize();
    if (bytes >= wanted.sizeInBytes) return;
    refuse(in_quotes(wanted.tensorName) + " needs " + std::to_string(wanted.sizeInBytes) +
           " bytes, but setIOTensorAddress gave it " + std::to_string(bytes));
  }
  void require_callers_scratch() const {
    if (manages_scratch_) refuse("the graph manages its scratch memory: create it with trtManagedScratch false");
  }

  std::shared_ptr<CudaEngine> engine_;
  ISafeRecorder& recorder_;
  Client arguments_;
  ExecutionContext context_;
  std::vector<std::vector<TensorDescriptor>> profiles_;
  std::vector<TypedArray> arrays_;
  void* scratch_ = nullptr;
  int64_t scratch_bytes_;
  bool manages_scratch_;
};

std::atomic<ISafeRecorder*> registrys_recorder;

}  // namespace
}  // namespace camshaft::tensorrt

namespace nvinfer2::safe {

namespace core = camshaft::tensorrt;

ErrorCode createTRTGraph(ITRTGraph*& graph, const void* buffer, int64_t bufferSize, ISafeRecorder& recorder,
                         bool trtManagedScratch, ISafeMemAllocator* allocator) noexcept {
  graph = nullptr;
  if (buffer == nullptr || bufferSize <= 0)
    return core::fail(recorder, ErrorCode::kINVALID_ARGUMENT, "createTRTGraph was given no plan");
  core::Client client = core::client_of(recorder, ErrorCode::kFAILED_INITIALIZATION);
  client.warn("camshaft is not certified for any safety use: this graph runs on the ordinary runtime");
  if (allocator != nullptr) client.allocator = std::make_shared<core::SafeAllocator>(*allocator, recorder);
  const auto engine = core::CudaEngine::load(client, std::string_view(static_cast<const char*>(buffer), bufferSize));
  return engine ? core::Graph::create(graph, engine, recorder, trtManagedScratch) : ErrorCode::kFAILED_INITIALIZATION;
}

ErrorCode destroyTRTGraph(ITRTGraph*& graph) noexcept {
  delete std::exchange(graph, nullptr);
  return ErrorCode::kSUCCESS;
}

ISafePluginRegistry* getSafePluginRegistry(ISafeRecorder& recorder) noexcept {
  static ISafePluginRegistry registry;
  registry.setSafeRecorder(recorder);
  return &registry;
}

ErrorCode ISafePluginRegistry::registerCreator(IPluginCreatorInterface& /*creator*/, const char* /*pluginNamespace*/,
                                               ISafeRecorder& recorder) noexcept {
  return core::fail(recorder, ErrorCode::kUNSUPPORTED_STATE, core::kNoSafePlugins);
}

ErrorCode ISafePluginRegistry::setSafeRecorder(ISafeRecorder& recorder) noexcept {
  return core::registrys_recorder = &recorder, ErrorCode::kSUCCESS;
}

ErrorCode ISafePluginRegistry::getSafeRecorder(ISafeRecorder*& recorder) const noexcept {
  return recorder = core::registrys_recorder, ErrorCode::kSUCCESS;
}

}  // namespace nvinfer2::safe
