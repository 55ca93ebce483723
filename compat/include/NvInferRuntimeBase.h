// TensorRT's basic types, over camshaft. These headers are compatible in source only: recompile against them.
// No function throws: a failure gives null, false or -1, and a message to the logger.
// What a program overrides is not noexcept, so that overrides from version 7 compile too; it must still not throw.
#pragma once

#include <cstddef>
#include <cstdint>

#include "NvInferVersion.h"

#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#else
using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
#endif

#define TENSORRTAPI __attribute__((visibility("default")))
#define TRT_DEPRECATED
#define TRTNOEXCEPT noexcept

// NOLINTBEGIN(readability-identifier-naming, performance-enum-size): the names and sizes are TensorRT's.
extern "C" TENSORRTAPI int32_t getInferLibVersion() noexcept;

namespace nvinfer1 {

using char_t = char;
using AsciiChar = char;

enum class DataType : int32_t { kFLOAT, kHALF, kINT8, kINT32, kBOOL, kUINT8, kFP8, kBF16, kINT64, kINT4, kFP4, kE8M0 };
enum class TensorIOMode : int32_t { kNONE, kINPUT, kOUTPUT };
enum class TensorLocation : int32_t { kDEVICE, kHOST };
enum class TensorFormat : int32_t {
  kLINEAR,
  kCHW2,
  kHWC8,
  kCHW4,
  kCHW16,
  kCHW32,
  kDHWC8,
  kCDHW32,
  kHWC,
  kDLA_LINEAR,
  kDLA_HWC4,
  kHWC16,
  kDHWC
};
using TensorFormats = uint32_t;
enum class WeightsRole : int32_t { kKERNEL, kBIAS, kSHIFT, kSCALE, kCONSTANT, kANY };
enum class ErrorCode : int32_t {
  kSUCCESS,
  kUNSPECIFIED_ERROR,
  kINTERNAL_ERROR,
  kINVALID_ARGUMENT,
  kINVALID_CONFIG,
  kFAILED_ALLOCATION,
  kFAILED_INITIALIZATION,
  kFAILED_EXECUTION,
  kFAILED_COMPUTATION,
  kINVALID_STATE,
  kUNSUPPORTED_STATE
};

// The number of an enumeration's values, for those that programs make arrays of.
template <class Enumeration>
constexpr int32_t EnumMax() noexcept;
template <>
constexpr int32_t EnumMax<DataType>() noexcept {
  return static_cast<int32_t>(DataType::kE8M0) + 1;
}
template <>
constexpr int32_t EnumMax<TensorFormat>() noexcept {
  return static_cast<int32_t>(TensorFormat::kDHWC) + 1;
}

// A rank of -1 marks the answer about a tensor that does not exist.
class Dims {
 public:
#if NV_TENSORRT_MAJOR >= 10
  using Size = int64_t;
#else
  using Size = int32_t;
#endif
  static constexpr int32_t MAX_DIMS = 8;

  int32_t nbDims;
  Size d[MAX_DIMS];
};

#if NV_TENSORRT_MAJOR >= 10
using Dims64 = Dims;
#else
using Dims32 = Dims;
#endif

class Dims2 : public Dims {
 public:
  Dims2() : Dims2(0, 0) {}
  Dims2(Size d0, Size d1) : Dims{2, {d0, d1}} {}
};

class DimsHW : public Dims2 {
 public:
  using Dims2::Dims2;
  Size& h() { return d[0]; }
  Size h() const { return d[0]; }
  Size& w() { return d[1]; }
  Size w() const { return d[1]; }
};

class Dims3 : public Dims {
 public:
  Dims3() : Dims3(0, 0, 0) {}
  Dims3(Size d0, Size d1, Size d2) : Dims{3, {d0, d1, d2}} {}
};

class Dims4 : public Dims {
 public:
  Dims4() : Dims4(0, 0, 0, 0) {}
  Dims4(Size d0, Size d1, Size d2, Size d3) : Dims{4, {d0, d1, d2, d3}} {}
};

struct Permutation {
  int32_t order[Dims::MAX_DIMS];
};

class Weights {
 public:
  DataType type;
  const void* values;
  int64_t count;
};

// It must outlive everything that is made with it, and may be called from any thread.
class TENSORRTAPI ILogger {
 public:
  enum class Severity : int32_t { kINTERNAL_ERROR, kERROR, kWARNING, kINFO, kVERBOSE };

  virtual ~ILogger() = default;
  virtual void log(Severity severity, const char* msg) = 0;
};

// Plugin libraries keep one of these. camshaft never gives them any, so they find their logger through getLogger().
class TENSORRTAPI ILoggerFinder {
 public:
  virtual ~ILoggerFinder() = default;
  virtual ILogger* findLogger() = 0;
};

// A program may define and set one, but every error goes to the logger.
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
};

// What the caller owns. It is freed by delete or by destroy(), in any order with the others.
class TENSORRTAPI INoCopy {
 public:
  INoCopy(const INoCopy&) = delete;
  INoCopy& operator=(const INoCopy&) = delete;
  virtual ~INoCopy() = default;
  void destroy() noexcept { delete this; }
  static void setErrorRecorder(IErrorRecorder*) noexcept {}
  static IErrorRecorder* getErrorRecorder() noexcept { return nullptr; }

 protected:
  INoCopy() = default;
};

class TENSORRTAPI IHostMemory : public INoCopy {
 public:
  virtual void* data() const noexcept = 0;
  virtual size_t size() const noexcept = 0;
  virtual DataType type() const noexcept { return DataType::kINT8; }
};

// The logger of the latest builder or runtime.
TENSORRTAPI ILogger* getLogger() noexcept;

}  // namespace nvinfer1
// NOLINTEND(readability-identifier-naming, performance-enum-size)
