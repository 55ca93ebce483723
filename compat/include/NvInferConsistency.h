// The checkers of engines for the safety runtime. Programs hold such code, so it compiles, and no checker can be made.
#pragma once

#include <string>
#include <vector>

#include "NvInferSafeRuntime.h"

// NOLINTBEGIN(readability-identifier-naming, modernize-concat-nested-namespaces): the names are TensorRT's.
namespace nvinfer1 {
namespace consistency {

class TENSORRTAPI IConsistencyChecker : public INoCopy {
 public:
  virtual bool validate() const noexcept = 0;
};

class TENSORRTAPI IPluginChecker : public IPluginCreator {
 public:
  virtual bool validate(const char* name, const void* serialData, size_t serialLength, const PluginTensorDesc* in,
                        size_t nbInputs, const PluginTensorDesc* out, size_t nbOutputs,
                        int64_t workspaceSize) const noexcept = 0;
};

inline IConsistencyChecker* createConsistencyChecker(ILogger&, const void*, size_t) noexcept {
  return impl::lacks(impl::Feature::kSafety), nullptr;
}

}  // namespace consistency
}  // namespace nvinfer1

namespace nvinfer2 {
namespace safe {
namespace consistency {

class TENSORRTAPI IConsistencyChecker {
 public:
  virtual ~IConsistencyChecker() = default;
  virtual bool validate() noexcept = 0;
};

class TENSORRTAPI IPluginChecker {
 public:
  virtual ~IPluginChecker() = default;
  virtual bool validate(const std::vector<TensorDescriptor>& inputs, const std::vector<TensorDescriptor>& outputs,
                        PluginFieldCollection* fields) noexcept = 0;
};

inline ErrorCode createConsistencyChecker(IConsistencyChecker*& checker, ISafeRecorder& recorder, const void*, size_t,
                                          const std::vector<std::string>& = {}) noexcept {
  recorder.reportError(ErrorCode::kUNSUPPORTED_STATE, "camshaft is not certified, so it has no consistency checker");
  return checker = nullptr, ErrorCode::kUNSUPPORTED_STATE;
}

}  // namespace consistency
}  // namespace safe
}  // namespace nvinfer2
// NOLINTEND(readability-identifier-naming, modernize-concat-nested-namespaces)
