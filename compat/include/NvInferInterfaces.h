// What is the same in every version: the enumerations, and the interfaces that a program implements without using Dims.
// What a program overrides is mostly not noexcept, so that overrides from version 7 compile too. It must not throw.
#pragma once

#include <cstddef>
#include <cstdint>

#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#else
using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
#endif

#define TENSORRTAPI __attribute__((visibility("default")))
#define TRT_DEPRECATED
#define TRT_DEPRECATED_API
#define TRT_DEPRECATED_ENUM
#define TRT_DEPRECATED_BECAUSE(reason)
#define TRT_NODISCARD
#define TRT_NODISCARD_BECAUSE(reason)
#define TRTNOEXCEPT noexcept

// NOLINTBEGIN(readability-identifier-naming, performance-enum-size): the names and sizes are TensorRT's.
namespace nvinfer1 {

using char_t = char;
using AsciiChar = char;

// The number of an enumeration's values.
template <class Enumeration>
constexpr int32_t EnumMax() noexcept;

#define CAMSHAFT_ENUM(Name, ...)                            \
  enum class Name : int32_t { __VA_ARGS__ };                \
  namespace impl {                                          \
  enum class Name##Count{__VA_ARGS__, kCount};              \
  }                                                         \
  template <>                                               \
  constexpr int32_t EnumMax<Name>() noexcept {              \
    return static_cast<int32_t>(impl::Name##Count::kCount); \
  }
#include "NvInferEnumTable.inc"

namespace impl {

template <class Flag>
constexpr uint32_t bit(Flag flag) noexcept {
  return 1U << static_cast<uint32_t>(flag);
}

// What camshaft lacks, and refuses when it is called for.
enum class Feature : int32_t {
  kAlgorithmSelector,
  kCaffe,
  kDebugTensors,
  kEditingTimingCaches,
  kRefittingRanges,
  kSerializedPlugins,
  kSeveralDevices,
  kUff,
  kBuildRoutes,
  kDeprecatedIn7,
  kOnnxConfig,
  kSafety,
  kWeightUtilities,
  kParserWeightsIn7
};

// Logs an error that says what to do instead, and returns false.
TENSORRTAPI bool lacks(Feature feature) noexcept;

}  // namespace impl

using ResizeMode = InterpolationMode;
using SliceMode = SampleMode;
using PluginFormat = TensorFormat;
using AllocatorFlags = uint32_t;
using BuilderFlags = uint32_t;
using NetworkDefinitionCreationFlags = uint32_t;
using QuantizationFlags = uint32_t;
using SerializationFlags = uint32_t;
using TacticSources = uint32_t;
using TempfileControlFlags = uint32_t;
using TensorFormats = uint32_t;

class Weights {
 public:
  DataType type;
  const void* values;
  int64_t count;
};

using InterfaceKind = const char*;

class InterfaceInfo {
 public:
  InterfaceKind kind;
  int32_t major;
  int32_t minor;
};

class TENSORRTAPI IVersionedInterface {
 public:
  virtual ~IVersionedInterface() = default;
  virtual APILanguage getAPILanguage() const noexcept { return APILanguage::kCPP; }
  virtual InterfaceInfo getInterfaceInfo() const noexcept = 0;
};

// The functions of IVersionedInterface, for the classes that had no such base in earlier versions. It comes last.
#define CAMSHAFT_VERSIONED(kind)                                                    \
  virtual APILanguage getAPILanguage() const noexcept { return APILanguage::kCPP; } \
  virtual InterfaceInfo getInterfaceInfo() const noexcept { return {kind, 1, 0}; }

// It must outlive everything that is made with it, and may be called from any thread.
class TENSORRTAPI ILogger {
 public:
  enum class Severity : int32_t { kINTERNAL_ERROR, kERROR, kWARNING, kINFO, kVERBOSE };

  virtual ~ILogger() = default;
  virtual void log(Severity severity, const char* msg) = 0;
  CAMSHAFT_VERSIONED("ILogger")
};

// A plugin library that defines setLoggerFinder is given one when the registry loads it.
class TENSORRTAPI ILoggerFinder {
 public:
  virtual ~ILoggerFinder() = default;
  virtual ILogger* findLogger() = 0;
  CAMSHAFT_VERSIONED("ILoggerFinder")
};

// It gets each error as well as the logger. An object hands its recorder on to those that it makes.
class TENSORRTAPI IErrorRecorder {
 public:
  using ErrorDesc = const char*;
  using RefCount = int32_t;
  static constexpr size_t kMAX_DESC_LENGTH = 127;

  virtual ~IErrorRecorder() = default;
  virtual bool reportError(ErrorCode code, ErrorDesc description) noexcept = 0;
  virtual int32_t getNbErrors() const noexcept = 0;
  virtual ErrorCode getErrorCode(int32_t index) const noexcept = 0;
  virtual ErrorDesc getErrorDesc(int32_t index) const noexcept = 0;
  virtual bool hasOverflowed() const noexcept = 0;
  virtual void clear() noexcept = 0;
  virtual RefCount incRefCount() noexcept = 0;
  virtual RefCount decRefCount() noexcept = 0;
  CAMSHAFT_VERSIONED("IErrorRecorder")
};

// A subclass defines allocate, and either free or deallocate. It must outlive the engines that use it.
class TENSORRTAPI IGpuAllocator {
 public:
  virtual ~IGpuAllocator() = default;
  virtual void* allocate(uint64_t size, uint64_t alignment, AllocatorFlags flags) = 0;
  virtual void* reallocate(void*, uint64_t, uint64_t) { return nullptr; }
  virtual void free(void*) {}
  virtual bool deallocate(void* memory) {
    this->free(memory);
    return true;
  }
  virtual void* allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags, cudaStream_t) {
    return allocate(size, alignment, flags);
  }
  virtual bool deallocateAsync(void* memory, cudaStream_t) { return deallocate(memory); }
  CAMSHAFT_VERSIONED("IGpuAllocator")
};

class TENSORRTAPI IGpuAsyncAllocator : public IGpuAllocator {
 public:
  void* allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags, cudaStream_t stream) override = 0;
  bool deallocateAsync(void* memory, cudaStream_t stream) override = 0;
  void* allocate(uint64_t size, uint64_t alignment, AllocatorFlags flags) override {
    return allocateAsync(size, alignment, flags, nullptr);
  }
  bool deallocate(void* memory) override { return deallocateAsync(memory, nullptr); }
};

class TENSORRTAPI IProfiler {
 public:
  virtual ~IProfiler() = default;
  virtual void reportLayerTime(const char* layerName, float ms) = 0;
  CAMSHAFT_VERSIONED("IProfiler")
};

class TENSORRTAPI IStreamReader {
 public:
  virtual ~IStreamReader() = default;
  virtual int64_t read(void* destination, int64_t nbBytes) = 0;
  CAMSHAFT_VERSIONED("IStreamReader")
};

// It is read once from start to end, into host memory.
class TENSORRTAPI IStreamReaderV2 {
 public:
  virtual ~IStreamReaderV2() = default;
  virtual int64_t read(void* destination, int64_t nbBytes, cudaStream_t stream) noexcept = 0;
  virtual bool seek(int64_t offset, SeekPosition where) noexcept = 0;
  CAMSHAFT_VERSIONED("IStreamReaderV2")
};

class TENSORRTAPI IStreamWriter {
 public:
  virtual ~IStreamWriter() = default;
  virtual int64_t write(const void* data, int64_t nbBytes) = 0;
  CAMSHAFT_VERSIONED("IStreamWriter")
};

class TENSORRTAPI IInt8Calibrator {
 public:
  virtual ~IInt8Calibrator() = default;
  virtual int32_t getBatchSize() const = 0;
  // Sets the address of each named input; false when there are no more batches.
  virtual bool getBatch(void* bindings[], const char* names[], int32_t nbBindings) = 0;
  virtual const void* readCalibrationCache(size_t& length) = 0;
  virtual void writeCalibrationCache(const void* ptr, size_t length) = 0;
  virtual CalibrationAlgoType getAlgorithm() = 0;
  CAMSHAFT_VERSIONED("IInt8Calibrator")
};

class TENSORRTAPI IInt8EntropyCalibrator : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kENTROPY_CALIBRATION; }
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"IInt8EntropyCalibrator", 1, 0}; }
};

class TENSORRTAPI IInt8EntropyCalibrator2 : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kENTROPY_CALIBRATION_2; }
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"IInt8EntropyCalibrator2", 1, 0}; }
};

class TENSORRTAPI IInt8MinMaxCalibrator : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kMINMAX_CALIBRATION; }
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"IInt8MinMaxCalibrator", 1, 0}; }
};

// It calibrates by percentile, and the four functions of its own are not called.
class TENSORRTAPI IInt8LegacyCalibrator : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kLEGACY_CALIBRATION; }
  virtual double getQuantile() const = 0;
  virtual double getRegressionCutoff() const = 0;
  virtual const void* readHistogramCache(size_t& length) = 0;
  virtual void writeHistogramCache(const void* ptr, size_t length) = 0;
};

class TENSORRTAPI IProgressMonitor {
 public:
  virtual ~IProgressMonitor() = default;
  virtual void phaseStart(const char* phaseName, const char* parentPhase, int32_t nbSteps) noexcept = 0;
  // False cancels the build.
  virtual bool stepComplete(const char* phaseName, int32_t step) noexcept = 0;
  virtual void phaseFinish(const char* phaseName) noexcept = 0;
  CAMSHAFT_VERSIONED("IProgressMonitor")
};

class PluginField {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): programs list fields in braces.
  PluginField(const char* fieldName = nullptr, const void* fieldData = nullptr,
              PluginFieldType fieldType = PluginFieldType::kUNKNOWN, int32_t fieldLength = 0) noexcept
      : name(fieldName), data(fieldData), type(fieldType), length(fieldLength) {}

  const char* name;
  const void* data;
  PluginFieldType type;
  int32_t length;
};

struct PluginFieldCollection {
  int32_t nbFields;
  const PluginField* fields;
};

// What plugins share through the registry.
class TENSORRTAPI IPluginResource : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"IPluginResource", 1, 0}; }
  virtual int32_t release() noexcept = 0;
  virtual IPluginResource* clone() noexcept = 0;
};

// The logger of the latest builder or runtime, of either language.
TENSORRTAPI ILogger* getLogger() noexcept;

}  // namespace nvinfer1

using nvinfer1::getLogger;  // NOLINT(misc-unused-using-decls, google-global-names-in-headers): TensorRT's is global.
// NOLINTEND(readability-identifier-naming, performance-enum-size)
