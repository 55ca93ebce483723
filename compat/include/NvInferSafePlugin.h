// The plugins of version 10's safety API. They compile, and are refused when they are registered or added to a network.
// A graph runs the ordinary kinds of plugin.
#pragma once

#include "NvInferSafeMemAllocator.h"

// NOLINTBEGIN(readability-identifier-naming, modernize-concat-nested-namespaces): the names are TensorRT's.
namespace nvinfer2 {
namespace safe {

struct TensorDescriptor;

class TENSORRTAPI ISafePluginResourceContext {
 public:
  virtual ~ISafePluginResourceContext() = default;
  virtual ISafeMemAllocator* getSafeMemAllocator() const noexcept = 0;
  virtual ISafeRecorder* getSafeRecorder() const noexcept = 0;
  virtual RuntimeErrorInformation* getRuntimeErrorInformation() const noexcept = 0;
};

class TENSORRTAPI IPluginV3OneSafeCore : public nvinfer1::IPluginV3OneCore {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"PLUGIN_V3ONE_SAFE_CORE", 1, 0}; }
};

class TENSORRTAPI IPluginV3OneSafeBuild : public IPluginCapability {
 public:
  static constexpr int32_t kDEFAULT_FORMAT_COMBINATION_LIMIT = 100;

  InterfaceInfo getInterfaceInfo() const noexcept override { return {"PLUGIN_V3ONE_SAFE_BUILD", 1, 0}; }
  virtual int32_t getNbOutputs() const noexcept = 0;
  virtual int32_t getOutputDataTypes(DataType* outputTypes, int32_t nbOutputs, const DataType* inputTypes,
                                     int32_t nbInputs) const noexcept = 0;
  virtual int32_t getOutputShapes(const Dims* inputs, int32_t nbInputs, Dims* outputs,
                                  int32_t nbOutputs) const noexcept = 0;
  virtual bool supportsFormatCombination(int32_t pos, const TensorDescriptor* inOut, int32_t nbInputs,
                                         int32_t nbOutputs) noexcept = 0;
  virtual int32_t configurePlugin(const TensorDescriptor* in, int32_t nbInputs, const TensorDescriptor* out,
                                  int32_t nbOutputs) noexcept = 0;
  virtual size_t getWorkspaceSize(const TensorDescriptor*, int32_t, const TensorDescriptor*, int32_t) const noexcept {
    return 0;
  }
  virtual int32_t getNbTactics() noexcept { return 0; }
  virtual int32_t getValidTactics(int32_t*, int32_t) noexcept { return 0; }
  virtual const char* getTimingCacheID() noexcept { return nullptr; }
  virtual int32_t getFormatCombinationLimit() noexcept { return kDEFAULT_FORMAT_COMBINATION_LIMIT; }
  virtual const char* getMetadataString() noexcept { return nullptr; }
};

class TENSORRTAPI IPluginV3OneSafeBuildMSS : public IPluginV3OneSafeBuild {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"PLUGIN_V3ONE_SAFE_BUILDMSS", 1, 0}; }
  int32_t getOutputShapes(const Dims*, int32_t, Dims*, int32_t) const noexcept override { return 0; }
  virtual int32_t getSymbolicOutputShapes(const nvinfer1::DimsExprs* inputs, int32_t nbInputs,
                                          nvinfer1::DimsExprs* outputs, int32_t nbOutputs,
                                          nvinfer1::IExprBuilder& exprBuilder) const noexcept = 0;
};

class TENSORRTAPI IPluginV3OneSafeRuntime : public IPluginCapability {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"PLUGIN_V3ONE_SAFE_RUNTIME", 1, 0}; }
  virtual int32_t setTactic(int32_t) noexcept { return 0; }
  virtual int32_t initResource(const ISafePluginResourceContext* context) noexcept = 0;
  virtual int32_t enqueue(const TensorDescriptor* inputDesc, const TensorDescriptor* outputDesc,
                          const void* const* inputs, void* const* outputs, void* workspace,
                          cudaStream_t stream) noexcept = 0;
  virtual IPluginV3* clone() noexcept = 0;
  virtual const PluginFieldCollection* getFieldsToSerialize() noexcept = 0;
};

class TENSORRTAPI ISafePluginCreatorV3One : public nvinfer1::IPluginCreatorV3One {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"PLUGIN SAFE CREATOR_V3ONE", 1, 0}; }
  virtual ISafeRecorder* getSafeRecorder() const noexcept = 0;
  virtual void setSafeRecorder(ISafeRecorder& recorder) noexcept = 0;
};

// It stays empty.
class TENSORRTAPI ISafePluginRegistry {
 public:
  static ErrorCode registerCreator(IPluginCreatorInterface& creator, const char* pluginNamespace,
                                   ISafeRecorder& recorder) noexcept;
  static ErrorCode deregisterCreator(const IPluginCreatorInterface&) noexcept { return ErrorCode::kINVALID_CONFIG; }
  static ErrorCode getCreator(IPluginCreatorInterface*& creator, const char*, const char*, const char* = "") noexcept {
    return creator = nullptr, ErrorCode::kINVALID_CONFIG;
  }
  static ErrorCode getAllCreators(IPluginCreatorInterface* const*& creators, int32_t& numCreators) noexcept {
    return creators = nullptr, numCreators = 0, ErrorCode::kSUCCESS;
  }
  ErrorCode setSafeRecorder(ISafeRecorder& recorder) noexcept;
  ErrorCode getSafeRecorder(ISafeRecorder*& recorder) const noexcept;
};

extern "C" TENSORRTAPI ISafePluginRegistry* getSafePluginRegistry(ISafeRecorder& recorder) noexcept;

}  // namespace safe
}  // namespace nvinfer2
// NOLINTEND(readability-identifier-naming, modernize-concat-nested-namespaces)
