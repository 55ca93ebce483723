// Loading and running engines: by binding index, as in TensorRT 7 and 8, and by tensor name, as from 8.5 on.
// Without a GPU, every address is one in host memory.
#pragma once

#include "NvInferRuntimeCommon.h"

// NOLINTBEGIN(readability-identifier-naming, performance-enum-size): the names and sizes are TensorRT's.
namespace nvinfer1 {

class ICudaEngine;
class IRefitter;

enum class OptProfileSelector : int32_t { kMIN, kOPT, kMAX };
enum class ProfilingVerbosity : int32_t { kLAYER_NAMES_ONLY = 0, kNONE = 1, kDETAILED = 2, kDEFAULT = 0, kVERBOSE = 2 };
enum class LayerInformationFormat : int32_t { kONELINE, kJSON };
enum class ExecutionContextAllocationStrategy : int32_t { kSTATIC, kON_PROFILE_CHANGE, kUSER_MANAGED };
enum class EngineCapability : int32_t { kSTANDARD = 0, kSAFETY = 1, kDLA_STANDALONE = 2, kDEFAULT = 0 };
enum class TempfileControlFlag : int32_t { kALLOW_IN_MEMORY_FILES, kALLOW_TEMPORARY_FILES };
using TempfileControlFlags = uint32_t;

template <>
constexpr int32_t EnumMax<OptProfileSelector>() noexcept {
  return static_cast<int32_t>(OptProfileSelector::kMAX) + 1;
}

class TENSORRTAPI IProfiler {
 public:
  virtual ~IProfiler() = default;
  virtual void reportLayerTime(const char* layerName, float ms) = 0;
};

// A subclass defines either of the first two.
class TENSORRTAPI IOutputAllocator {
 public:
  virtual ~IOutputAllocator() = default;
  virtual void* reallocateOutput(const char*, void*, uint64_t, uint64_t) noexcept { return nullptr; }
  virtual void* reallocateOutputAsync(const char* tensorName, void* currentMemory, uint64_t size, uint64_t alignment,
                                      cudaStream_t /*stream*/) {
    return reallocateOutput(tensorName, currentMemory, size, alignment);
  }
  virtual void notifyShape(const char* tensorName, const Dims& dims) noexcept = 0;
};

class TENSORRTAPI IStreamReader {
 public:
  virtual ~IStreamReader() = default;
  virtual int64_t read(void* destination, int64_t nbBytes) = 0;
};

enum class SeekPosition : int32_t { kSET, kCUR, kEND };

// It is read once from start to end, into host memory.
class TENSORRTAPI IStreamReaderV2 {
 public:
  virtual ~IStreamReaderV2() = default;
  virtual int64_t read(void* destination, int64_t nbBytes, cudaStream_t stream) noexcept = 0;
  virtual bool seek(int64_t offset, SeekPosition where) noexcept = 0;
};

class TENSORRTAPI IExecutionContext : public INoCopy {
 public:
  virtual const ICudaEngine& getEngine() const noexcept = 0;
  virtual void setName(const char* name) noexcept = 0;
  virtual const char* getName() const noexcept = 0;
  virtual void setProfiler(IProfiler* profiler) noexcept = 0;
  virtual IProfiler* getProfiler() const noexcept = 0;
  // With false, only reportToProfiler reports, by timing another run on the same addresses.
  virtual void setEnqueueEmitsProfile(bool enqueueEmitsProfile) noexcept = 0;
  virtual bool getEnqueueEmitsProfile() const noexcept = 0;
  virtual bool reportToProfiler() noexcept = 0;
  // enqueueV3 records it after the whole run.
  virtual bool setInputConsumedEvent(cudaEvent_t event) noexcept = 0;
  virtual cudaEvent_t getInputConsumedEvent() const noexcept = 0;
  // These steer parts of TensorRT that camshaft has no need of.
  static void setAuxStreams(cudaStream_t*, int32_t) noexcept {}
  static void setPersistentCacheLimit(size_t) noexcept {}
  static void setDebugSync(bool) noexcept {}
  static bool setNvtxVerbosity(ProfilingVerbosity) noexcept { return true; }
  virtual bool setOptimizationProfile(int32_t profileIndex) noexcept = 0;
  bool setOptimizationProfileAsync(int32_t profileIndex, cudaStream_t) noexcept {
    return setOptimizationProfile(profileIndex);
  }
  virtual int32_t getOptimizationProfile() const noexcept = 0;
  virtual bool allInputDimensionsSpecified() const noexcept = 0;
  virtual bool allInputShapesSpecified() const noexcept = 0;
  // A context allocates what its shapes need, and leaves the caller's memory unused.
  static void setDeviceMemory(void*) noexcept {}
  static void setDeviceMemoryV2(void*, int64_t) noexcept {}
  virtual size_t updateDeviceMemorySizeForShapes() noexcept = 0;

  virtual bool setInputShape(const char* tensorName, const Dims& dims) noexcept = 0;
  virtual Dims getTensorShape(const char* tensorName) const noexcept = 0;
  virtual Dims getTensorStrides(const char* tensorName) const noexcept = 0;
  virtual bool setTensorAddress(const char* tensorName, void* data) noexcept = 0;
  bool setInputTensorAddress(const char* tensorName, const void* data) noexcept {
    return setTensorAddress(tensorName, const_cast<void*>(data));
  }
  bool setOutputTensorAddress(const char* tensorName, void* data) noexcept {
    return setTensorAddress(tensorName, data);
  }
  virtual const void* getTensorAddress(const char* tensorName) const noexcept = 0;
  void* getOutputTensorAddress(const char* tensorName) const noexcept {
    return const_cast<void*>(getTensorAddress(tensorName));
  }
  virtual bool setOutputAllocator(const char* tensorName, IOutputAllocator* outputAllocator) noexcept = 0;
  virtual IOutputAllocator* getOutputAllocator(const char* tensorName) const noexcept = 0;
  virtual int64_t getMaxOutputSize(const char* tensorName) const noexcept = 0;
  // The number of inputs that are not set yet, or -1 if those that are set disagree.
  virtual int32_t inferShapes(int32_t nbMaxNames, const char** tensorNames) noexcept = 0;
  virtual bool enqueueV3(cudaStream_t stream) noexcept = 0;

  virtual bool setBindingDimensions(int32_t bindingIndex, const Dims& dimensions) noexcept = 0;
  virtual Dims getBindingDimensions(int32_t bindingIndex) const noexcept = 0;
  virtual Dims getStrides(int32_t bindingIndex) const noexcept = 0;
  virtual bool setInputShapeBinding(int32_t bindingIndex, const int32_t* data) noexcept = 0;
  virtual bool executeV2(void* const* bindings) noexcept = 0;
  virtual bool enqueueV2(void* const* bindings, cudaStream_t stream, cudaEvent_t* inputConsumed) noexcept = 0;
  // The batch size becomes the leading size of every input where that varies.
  virtual bool execute(int32_t batchSize, void* const* bindings) noexcept = 0;
  virtual bool enqueue(int32_t batchSize, void* const* bindings, cudaStream_t stream,
                       cudaEvent_t* inputConsumed) noexcept = 0;
};

// A layer here is one of the engine's kernels. The text lasts until the next call.
class TENSORRTAPI IEngineInspector : public INoCopy {
 public:
  static bool setExecutionContext(const IExecutionContext*) noexcept { return true; }
  virtual const char* getLayerInformation(int32_t layerIndex, LayerInformationFormat format) const noexcept = 0;
  virtual const char* getEngineInformation(LayerInformationFormat format) const noexcept = 0;
};

class TENSORRTAPI ICudaEngine : public INoCopy {
 public:
  virtual IExecutionContext* createExecutionContext(
      ExecutionContextAllocationStrategy strategy = ExecutionContextAllocationStrategy::kSTATIC) noexcept = 0;
  IExecutionContext* createExecutionContextWithoutDeviceMemory() noexcept { return createExecutionContext(); }
  virtual IEngineInspector* createEngineInspector() const noexcept = 0;
  virtual IHostMemory* serialize() const noexcept = 0;
  virtual int32_t getNbLayers() const noexcept = 0;
  virtual int32_t getNbOptimizationProfiles() const noexcept = 0;
  virtual size_t getDeviceMemorySize() const noexcept = 0;
  int64_t getDeviceMemorySizeV2() const noexcept { return static_cast<int64_t>(getDeviceMemorySize()); }
  virtual size_t getDeviceMemorySizeForProfile(int32_t profileIndex) const noexcept = 0;
  int64_t getDeviceMemorySizeForProfileV2(int32_t profileIndex) const noexcept {
    return static_cast<int64_t>(getDeviceMemorySizeForProfile(profileIndex));
  }
  static ProfilingVerbosity getProfilingVerbosity() noexcept { return ProfilingVerbosity::kDETAILED; }
  static EngineCapability getEngineCapability() noexcept { return EngineCapability::kSTANDARD; }
  static int64_t getStreamableWeightsSize() noexcept { return 0; }
  static const char* getName() noexcept { return "Unnamed Network 0"; }
  static bool isRefittable() noexcept { return false; }
  static bool hasImplicitBatchDimension() noexcept { return false; }
  static int32_t getNbAuxStreams() noexcept { return 0; }

  virtual int32_t getNbIOTensors() const noexcept = 0;
  virtual const char* getIOTensorName(int32_t index) const noexcept = 0;
  virtual TensorIOMode getTensorIOMode(const char* tensorName) const noexcept = 0;
  virtual DataType getTensorDataType(const char* tensorName) const noexcept = 0;
  virtual Dims getTensorShape(const char* tensorName) const noexcept = 0;
  virtual bool isShapeInferenceIO(const char* tensorName) const noexcept = 0;
  virtual Dims getProfileShape(const char* tensorName, int32_t profileIndex,
                               OptProfileSelector select) const noexcept = 0;
  virtual const int32_t* getProfileTensorValues(const char* tensorName, int32_t profileIndex,
                                                OptProfileSelector select) const noexcept = 0;
  virtual int32_t getTensorBytesPerComponent(const char* tensorName, int32_t profileIndex = 0) const noexcept = 0;
  TensorLocation getTensorLocation(const char* tensorName) const noexcept {
    return isShapeInferenceIO(tensorName) ? TensorLocation::kHOST : TensorLocation::kDEVICE;
  }
  static TensorFormat getTensorFormat(const char*, int32_t = 0) noexcept { return TensorFormat::kLINEAR; }
  static const char* getTensorFormatDesc(const char*, int32_t = 0) noexcept { return "Row major linear format"; }
  static int32_t getTensorVectorizedDim(const char*, int32_t = 0) noexcept { return -1; }
  static int32_t getTensorComponentsPerElement(const char*, int32_t = 0) noexcept { return 1; }

  // Each profile has a binding of its own for every tensor.
  int32_t getNbBindings() const noexcept { return getNbIOTensors() * getNbOptimizationProfiles(); }
  virtual int32_t getMaxBatchSize() const noexcept = 0;
  virtual int32_t getBindingIndex(const char* name) const noexcept = 0;
  virtual const char* getBindingName(int32_t bindingIndex) const noexcept = 0;
  virtual bool bindingIsInput(int32_t bindingIndex) const noexcept = 0;
  virtual DataType getBindingDataType(int32_t bindingIndex) const noexcept = 0;
  // After setMaxBatchSize the batch reads as 1, since programs multiply the volume by their batch size.
  virtual Dims getBindingDimensions(int32_t bindingIndex) const noexcept = 0;
  virtual Dims getProfileDimensions(int32_t bindingIndex, int32_t profileIndex,
                                    OptProfileSelector select) const noexcept = 0;
  virtual bool isShapeBinding(int32_t bindingIndex) const noexcept = 0;
  bool isExecutionBinding(int32_t bindingIndex) const noexcept { return !isShapeBinding(bindingIndex); }
  TensorLocation getLocation(int32_t bindingIndex) const noexcept {
    return isShapeBinding(bindingIndex) ? TensorLocation::kHOST : TensorLocation::kDEVICE;
  }
  static TensorFormat getBindingFormat(int32_t) noexcept { return TensorFormat::kLINEAR; }
  static const char* getBindingFormatDesc(int32_t) noexcept { return getTensorFormatDesc(nullptr); }
  int32_t getBindingBytesPerComponent(int32_t bindingIndex) const noexcept {
    return getTensorBytesPerComponent(getIOTensorName(bindingIndex % getNbIOTensors()));
  }
  const int32_t* getProfileShapeValues(int32_t profileIndex, int32_t inputIndex,
                                       OptProfileSelector select) const noexcept {
    return getProfileTensorValues(getIOTensorName(inputIndex % getNbIOTensors()), profileIndex, select);
  }
  static int32_t getBindingVectorizedDim(int32_t) noexcept { return -1; }
  static int32_t getBindingComponentsPerElement(int32_t) noexcept { return 1; }
};

class TENSORRTAPI IRuntime : public INoCopy {
 public:
  virtual ICudaEngine* deserializeCudaEngine(const void* blob, size_t size, void* pluginFactory = nullptr) noexcept = 0;
  virtual ICudaEngine* deserializeCudaEngine(IStreamReader& streamReader) noexcept = 0;
  virtual ICudaEngine* deserializeCudaEngine(IStreamReaderV2& streamReader) noexcept = 0;
  virtual ILogger* getLogger() const noexcept = 0;
  static bool setMaxThreads(int32_t maxThreads) noexcept { return maxThreads > 0; }
  virtual void setDLACore(int32_t dlaCore) noexcept = 0;
  static int32_t getDLACore() noexcept { return -1; }
  static int32_t getNbDLACores() noexcept { return 0; }
  static void setEngineHostCodeAllowed(bool) noexcept {}
  static void setTempfileControlFlags(TempfileControlFlags) noexcept {}
  static void setTemporaryDirectory(const char*) noexcept {}
  static IPluginRegistry& getPluginRegistry() noexcept { return *::getPluginRegistry(); }
};

inline IRefitter* createInferRefitter(ICudaEngine&, ILogger& logger) noexcept {
  logger.log(ILogger::Severity::kERROR, "camshaft cannot refit a plan: build it again when the weights change");
  return nullptr;
}

// Null if the library is for another version than the headers.
TENSORRTAPI IRuntime* createInferRuntime(ILogger& logger, int32_t headerVersion = NV_TENSORRT_VERSION) noexcept;

}  // namespace nvinfer1
// NOLINTEND(readability-identifier-naming, performance-enum-size)
