// Where the safety API of version 10 sends its messages. camshaft is not certified for any safety use.
#pragma once

#include "NvInferRuntimePlugin.h"

// NOLINTBEGIN(readability-identifier-naming, modernize-concat-nested-namespaces): the names are TensorRT's.
namespace nvinfer2 {
namespace safe {

using nvinfer1::AsciiChar;
using nvinfer1::DataType;
using nvinfer1::Dims;
using nvinfer1::ErrorCode;
using nvinfer1::IErrorRecorder;
using nvinfer1::InterfaceInfo;
using nvinfer1::IPluginCapability;
using nvinfer1::IPluginCreatorInterface;
using nvinfer1::IPluginV3;
using nvinfer1::PluginCapabilityType;
using nvinfer1::PluginField;
using nvinfer1::PluginFieldCollection;
using nvinfer1::TensorFormat;
using nvinfer1::TensorIOMode;
using nvinfer1::TensorRTPhase;
using ErrorDesc = IErrorRecorder::ErrorDesc;
using RefCount = IErrorRecorder::RefCount;

enum class Severity : uint32_t { kINTERNAL_ERROR, kERROR, kWARNING, kINFO, kVERBOSE, kDEBUG };

// It must outlive the graphs that it is given to, and their clones. It gets every message, and chooses which to show.
class TENSORRTAPI ISafeRecorder : public IErrorRecorder {
 public:
  static constexpr size_t kMAX_SAFE_DESC_LENGTH = 4095;

  // NOLINTNEXTLINE(google-explicit-constructor)
  ISafeRecorder(Severity severity = Severity::kERROR, int32_t id = -1) : mSeverity(severity), mId(id) {}
  virtual void setSeverity(Severity severity) noexcept { mSeverity = severity; }
  virtual Severity getSeverity() const noexcept { return mSeverity; }
  virtual int32_t getId() const noexcept { return mId; }
  virtual bool reportWarn(ErrorDesc) noexcept { return false; }
  virtual bool reportInfo(ErrorDesc) noexcept { return false; }
  virtual bool reportVerbose(ErrorDesc) noexcept { return false; }
  virtual bool reportDebug(ErrorDesc) noexcept { return false; }

 protected:
  Severity mSeverity;
  const int32_t mId;
};

// camshaft fills no such buffer: ITRTGraph::sync reports what went wrong in a run.
struct RuntimeErrorInformation {
  uint64_t bitMask = 0;
};
enum class RuntimeErrorType : uint64_t {
  kNAN_CONSUMED = 1,
  kINF_CONSUMED = 2,
  kGATHER_OOB = 4,
  kSCATTER_OOB = 8,
  kSCATTER_RACE = 16,
  kDIV_ZERO = 32
};

}  // namespace safe
}  // namespace nvinfer2
// NOLINTEND(readability-identifier-naming, modernize-concat-nested-namespaces)
