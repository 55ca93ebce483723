// TensorRT's two safety APIs. camshaft is not certified for any safety use. Version 10's graphs run on the ordinary
// runtime, from libnvinfer_safe. Code for version 8's API compiles, and no runtime of that kind can be made.
#pragma once

#include "NvInferRuntime.h"
#include "NvInferSafePlugin.h"

#if __has_include(<cuda_fp16.h>)
#include <cuda_fp16.h>
#else
struct __half;
#endif

// NOLINTBEGIN(readability-identifier-naming, modernize-concat-nested-namespaces): the names are TensorRT's.
namespace nvinfer1 {
namespace safe {

struct FloatingPointErrorInformation {
  int32_t nbNanErrors, nbInfErrors;
};

class IExecutionContext;

class TENSORRTAPI ICudaEngine : public nvinfer1::ICudaEngine {
 public:
  static IExecutionContext* createExecutionContext() noexcept { return nullptr; }
  static IExecutionContext* createExecutionContextWithoutDeviceMemory() noexcept { return nullptr; }

 private:
  nvinfer1::IExecutionContext* createExecutionContext(ExecutionContextAllocationStrategy) noexcept override = 0;
};

class TENSORRTAPI IExecutionContext : public nvinfer1::IExecutionContext {
 public:
  const ICudaEngine& getEngine() const noexcept override = 0;
  using nvinfer1::IExecutionContext::enqueueV2;
  template <class = void>
  bool enqueueV2(void* const*, cudaStream_t, const cudaEvent_t*) noexcept {
    return false;
  }
  virtual const void* getInputTensorAddress(const char* tensorName) const noexcept = 0;
  virtual void setErrorBuffer(FloatingPointErrorInformation* buffer) noexcept = 0;
  virtual FloatingPointErrorInformation* getErrorBuffer() const noexcept = 0;
};

class TENSORRTAPI IRuntime : public INoCopy {
 public:
  virtual ICudaEngine* deserializeCudaEngine(const void* blob, size_t size) noexcept = 0;
  virtual void setGpuAllocator(IGpuAllocator* allocator) noexcept = 0;
};

inline IRuntime* createInferRuntime(ILogger&) noexcept { return impl::lacks(impl::Feature::kSafety), nullptr; }
template <class Creator>
class PluginRegistrar {};
inline IPluginRegistry* getSafePluginRegistry() noexcept { return ::getPluginRegistry(); }

}  // namespace safe
}  // namespace nvinfer1

namespace nvinfer2 {
namespace safe {

using half_t = __half;

// An address, with the type and the bytes of what is there.
class TypedArray {
 public:
  TypedArray() = default;
#define CAMSHAFT_ELEMENT(Element, type, getter)                                                             \
  TypedArray(Element* data, uint64_t bytes) noexcept : type_(DataType::type), data_(data), bytes_(bytes) {} \
  Element* getter() const noexcept { return type_ == DataType::type ? static_cast<Element*>(data_) : nullptr; }
  CAMSHAFT_ELEMENT(float, kFLOAT, getFloat)
  CAMSHAFT_ELEMENT(half_t, kHALF, getHalf)
  CAMSHAFT_ELEMENT(int64_t, kINT64, getInt64)
  CAMSHAFT_ELEMENT(int32_t, kINT32, getInt32)
  CAMSHAFT_ELEMENT(int8_t, kINT8, getInt8)
  CAMSHAFT_ELEMENT(uint8_t, kUINT8, getUint8)
  CAMSHAFT_ELEMENT(bool, kBOOL, getBool)
#undef CAMSHAFT_ELEMENT
  DataType getType() const noexcept { return type_; }
  void* getData() const noexcept { return data_; }
  uint64_t getSize() const noexcept { return bytes_; }

 private:
  DataType type_ = DataType::kFLOAT;
  void* data_ = nullptr;
  uint64_t bytes_ = 0;
};

class PhysicalDims {
 public:
  static constexpr int32_t MAX_DIMS = 9;

  int32_t nbDims;
  int64_t d[MAX_DIMS];
};

inline bool operator==(const PhysicalDims& a, const PhysicalDims& b) noexcept {
  bool same = a.nbDims == b.nbDims;
  for (int32_t axis = 0; same && axis < a.nbDims; ++axis) same = a.d[axis] == b.d[axis];
  return same;
}
inline bool operator!=(const PhysicalDims& a, const PhysicalDims& b) noexcept { return !(a == b); }

// Every tensor is linear. Strides count elements, and strideOrder ranks the axes, with 0 for the innermost.
struct TensorDescriptor {
  const char* tensorName = nullptr;
  PhysicalDims shape{-1, {}};
  PhysicalDims stride{-1, {}};
  DataType dataType = DataType::kFLOAT;
  uint64_t bytesPerComponent = 0;
  uint64_t componentsPerVector = 1;
  int64_t vectorizedDim = -1;
  uint64_t sizeInBytes = 0;
  TensorIOMode ioMode = TensorIOMode::kNONE;
  MemoryPlacement memPlacement = MemoryPlacement::kNONE;
  PhysicalDims strideOrder{-1, {}};
  Dims userShape = nvinfer1::impl::noDims();
};

// An engine and one context of it. A call that fails also tells the recorder why.
class TENSORRTAPI ITRTGraph {
 public:
  virtual ~ITRTGraph() = default;
  // The clone shares the weights, and starts with profile 0 and no addresses.
  virtual ErrorCode clone(ITRTGraph*& graph, ISafeRecorder& recorder) noexcept = 0;
  virtual ErrorCode getSafeRecorder(ISafeRecorder*& recorder) const noexcept = 0;

  virtual ErrorCode getNbIOProfiles(int64_t& nb) const noexcept = 0;
  virtual ErrorCode setIOProfile(int64_t profileIndex) noexcept = 0;
  virtual ErrorCode getIOProfile(int64_t& profileIndex) const noexcept = 0;

  virtual ErrorCode getNbIOTensors(int64_t& nb) const noexcept = 0;
  virtual ErrorCode getIOTensorName(const char*& name, size_t index) const noexcept = 0;
  virtual ErrorCode getIOTensorDescriptor(TensorDescriptor& desc, const char* tensorName) const noexcept = 0;
  virtual ErrorCode getIOTensorDescriptor(TensorDescriptor& desc, int32_t index) const noexcept = 0;
  virtual ErrorCode setIOTensorAddress(const char* tensorName, const TypedArray& tensor) noexcept = 0;
  virtual ErrorCode setIOTensorAddress(int32_t index, const TypedArray& tensor) noexcept = 0;
  virtual ErrorCode getIOTensorAddress(const char* tensorName, TypedArray& tensor) noexcept = 0;
  virtual ErrorCode getIOTensorAddress(int32_t index, TypedArray& tensor) noexcept = 0;

  virtual ErrorCode getTRTManagedScratch(bool& flag) const noexcept = 0;
  virtual ErrorCode getScratchMemorySize(size_t& size) const noexcept = 0;
  // These two are for a graph that was made with trtManagedScratch false.
  virtual ErrorCode setScratchMemory(void* memory) noexcept = 0;
  virtual ErrorCode getScratchMemory(void*& memory) noexcept = 0;

  virtual ErrorCode setInputConsumedEvent(cudaEvent_t event) noexcept = 0;
  virtual ErrorCode getInputConsumedEvent(cudaEvent_t& event) const noexcept = 0;
  static ErrorCode getNbAuxStreams(int32_t& nbStreams) noexcept { return nbStreams = 0, ErrorCode::kSUCCESS; }
  virtual ErrorCode setAuxStreams(cudaStream_t* auxStreams, int32_t nbStreams) noexcept = 0;

  virtual ErrorCode executeAsync(cudaStream_t stream) noexcept = 0;
  // Waits for the runs, and fails if one went wrong.
  virtual ErrorCode sync() noexcept = 0;
  // It is refused.
  virtual ErrorCode getErrorBuffer(RuntimeErrorInformation*& buffer) const noexcept = 0;
};

// It takes any plan in which each profile fixes every shape.
extern "C" TENSORRTAPI ErrorCode createTRTGraph(ITRTGraph*& graph, const void* buffer, int64_t bufferSize,
                                                ISafeRecorder& recorder, bool trtManagedScratch = true,
                                                ISafeMemAllocator* allocator = nullptr) noexcept;
extern "C" TENSORRTAPI ErrorCode destroyTRTGraph(ITRTGraph*& graph) noexcept;

}  // namespace safe
}  // namespace nvinfer2
// NOLINTEND(readability-identifier-naming, modernize-concat-nested-namespaces)

// Only the safety runtime would look for such a plugin.
#define REGISTER_SAFE_TENSORRT_PLUGIN(name) \
  static nvinfer1::safe::PluginRegistrar<name> safePluginRegistrar##name __attribute__((unused))
