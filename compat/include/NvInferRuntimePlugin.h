// TensorRT's plugins. An IPluginV2DynamicExt whose creator is registered runs each ONNX node of its name.
#pragma once

#include "NvInferRuntimeBase.h"

struct cudnnContext;
struct cublasContext;

// NOLINTBEGIN(readability-identifier-naming, performance-enum-size): the names and sizes are TensorRT's.
namespace nvinfer1 {

class IGpuAllocator;
using PluginFormat = TensorFormat;

struct PluginTensorDesc {
  Dims dims;
  DataType type;
  TensorFormat format;
  float scale;
};

struct DynamicPluginTensorDesc {
  PluginTensorDesc desc;
  Dims min;
  Dims max;
  Dims opt;
};

enum class DimensionOperation : int32_t { kSUM, kPROD, kMAX, kMIN, kSUB, kEQUAL, kLESS, kFLOOR_DIV, kCEIL_DIV };

class TENSORRTAPI IDimensionExpr {
 public:
  virtual ~IDimensionExpr() = default;
  virtual bool isConstant() const noexcept = 0;
  virtual Dims::Size getConstantValue() const noexcept = 0;
};

class TENSORRTAPI IExprBuilder {
 public:
  virtual ~IExprBuilder() = default;
  virtual const IDimensionExpr* constant(Dims::Size value) noexcept = 0;
  virtual const IDimensionExpr* operation(DimensionOperation op, const IDimensionExpr& first,
                                          const IDimensionExpr& second) noexcept = 0;
};

class DimsExprs {
 public:
  int32_t nbDims;
  const IDimensionExpr* d[Dims::MAX_DIMS];
};

class TENSORRTAPI IPluginV2 {
 public:
  virtual ~IPluginV2() = default;
  virtual int32_t getTensorRTVersion() const { return NV_TENSORRT_VERSION; }
  virtual const char* getPluginType() const = 0;
  virtual const char* getPluginVersion() const = 0;
  virtual int32_t getNbOutputs() const = 0;
  virtual Dims getOutputDimensions(int32_t index, const Dims* inputs, int32_t nbInputDims) = 0;
  virtual bool supportsFormat(DataType type, PluginFormat format) const = 0;
  virtual void configureWithFormat(const Dims* inputDims, int32_t nbInputs, const Dims* outputDims, int32_t nbOutputs,
                                   DataType type, PluginFormat format, int32_t maxBatchSize) = 0;
  virtual int32_t initialize() = 0;
  virtual void terminate() = 0;
  virtual size_t getWorkspaceSize(int32_t maxBatchSize) const = 0;
  virtual int32_t enqueue(int32_t batchSize, const void* const* inputs, void* const* outputs, void* workspace,
                          cudaStream_t stream) = 0;
  virtual size_t getSerializationSize() const = 0;
  virtual void serialize(void* buffer) const = 0;
  virtual void destroy() = 0;
  virtual IPluginV2* clone() const = 0;
  virtual void setPluginNamespace(const char* pluginNamespace) = 0;
  virtual const char* getPluginNamespace() const = 0;

  // How the library tells the one kind that it can run, in programs compiled without run-time type information too.
  virtual bool isDynamicExt() const { return false; }
};

// Each later interface closes the functions that it replaces. They stay in view for `using` declarations.
class TENSORRTAPI IPluginV2Ext : public IPluginV2 {
 public:
  virtual DataType getOutputDataType(int32_t index, const DataType* inputTypes, int32_t nbInputs) const = 0;
  virtual bool isOutputBroadcastAcrossBatch(int32_t, const bool*, int32_t) const { return false; }
  virtual bool canBroadcastInputAcrossBatch(int32_t) const { return false; }
  virtual void configurePlugin(const Dims*, int32_t, const Dims*, int32_t, const DataType*, const DataType*,
                               const bool*, const bool*, PluginFormat, int32_t) {}
  // All three are null: a plugin that needs cuDNN or cuBLAS makes its own handles.
  virtual void attachToContext(cudnnContext*, cublasContext*, IGpuAllocator*) {}
  virtual void detachFromContext() {}
  IPluginV2Ext* clone() const override = 0;
  void configureWithFormat(const Dims*, int32_t, const Dims*, int32_t, DataType, PluginFormat, int32_t) override {}
};

class TENSORRTAPI IPluginV2IOExt : public IPluginV2Ext {
 public:
  using IPluginV2Ext::configurePlugin;
  virtual void configurePlugin(const PluginTensorDesc* in, int32_t nbInput, const PluginTensorDesc* out,
                               int32_t nbOutput) = 0;
  virtual bool supportsFormatCombination(int32_t pos, const PluginTensorDesc* inOut, int32_t nbInputs,
                                         int32_t nbOutputs) const = 0;
  bool supportsFormat(DataType, PluginFormat) const override { return false; }
};

class TENSORRTAPI IPluginV2DynamicExt : public IPluginV2Ext {
 public:
  IPluginV2DynamicExt* clone() const override = 0;
  virtual DimsExprs getOutputDimensions(int32_t outputIndex, const DimsExprs* inputs, int32_t nbInputs,
                                        IExprBuilder& exprBuilder) = 0;
  virtual bool supportsFormatCombination(int32_t pos, const PluginTensorDesc* inOut, int32_t nbInputs,
                                         int32_t nbOutputs) = 0;
  virtual void configurePlugin(const DynamicPluginTensorDesc* in, int32_t nbInputs, const DynamicPluginTensorDesc* out,
                               int32_t nbOutputs) = 0;
  virtual size_t getWorkspaceSize(const PluginTensorDesc* inputs, int32_t nbInputs, const PluginTensorDesc* outputs,
                                  int32_t nbOutputs) const = 0;
  virtual int32_t enqueue(const PluginTensorDesc* inputDesc, const PluginTensorDesc* outputDesc,
                          const void* const* inputs, void* const* outputs, void* workspace, cudaStream_t stream) = 0;

  using IPluginV2Ext::configurePlugin;
  bool isDynamicExt() const final { return true; }
  Dims getOutputDimensions(int32_t, const Dims*, int32_t) override { return Dims{-1, {}}; }
  bool supportsFormat(DataType, PluginFormat) const override { return false; }
  size_t getWorkspaceSize(int32_t) const override { return 0; }
  int32_t enqueue(int32_t, const void* const*, void* const*, void*, cudaStream_t) override { return 1; }
};

enum class PluginFieldType : int32_t {
  kFLOAT16,
  kFLOAT32,
  kFLOAT64,
  kINT8,
  kINT16,
  kINT32,
  kCHAR,
  kDIMS,
  kUNKNOWN,
  kBF16,
  kINT64,
  kFP8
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

// Every one of these is an IPluginCreator.
class TENSORRTAPI IPluginCreatorInterface {
 public:
  virtual ~IPluginCreatorInterface() = default;
};

class TENSORRTAPI IPluginCreator : public IPluginCreatorInterface {
 public:
  virtual int32_t getTensorRTVersion() const { return NV_TENSORRT_VERSION; }
  virtual const char* getPluginName() const = 0;
  virtual const char* getPluginVersion() const = 0;
  virtual const PluginFieldCollection* getFieldNames() = 0;
  virtual IPluginV2* createPlugin(const char* name, const PluginFieldCollection* fc) = 0;
  virtual IPluginV2* deserializePlugin(const char* name, const void* serialData, size_t serialLength) = 0;
  virtual void setPluginNamespace(const char* pluginNamespace) = 0;
  virtual const char* getPluginNamespace() const = 0;
};

class TENSORRTAPI IPluginRegistry {
 public:
  using PluginLibraryHandle = void*;

  virtual ~IPluginRegistry() = default;
  // False if one of that name, version and namespace is there already.
  virtual bool registerCreator(IPluginCreator& creator, const char* pluginNamespace) noexcept = 0;
  virtual bool deregisterCreator(const IPluginCreator& creator) noexcept = 0;
  virtual IPluginCreator* const* getPluginCreatorList(int32_t* numCreators) const noexcept = 0;
  virtual IPluginCreator* getPluginCreator(const char* pluginName, const char* pluginVersion,
                                           const char* pluginNamespace = "") noexcept = 0;
  // It also registers the creators that the library lists through getCreators or getPluginCreators.
  virtual PluginLibraryHandle loadLibrary(const char* pluginPath) noexcept = 0;

  IPluginCreator* getCreator(const char* pluginName, const char* pluginVersion,
                             const char* pluginNamespace = "") noexcept {
    return getPluginCreator(pluginName, pluginVersion, pluginNamespace);
  }
};

}  // namespace nvinfer1

extern "C" TENSORRTAPI nvinfer1::IPluginRegistry* getPluginRegistry() noexcept;

namespace nvinfer1 {

template <class Creator>
class PluginRegistrar {
 public:
  PluginRegistrar() noexcept { getPluginRegistry()->registerCreator(creator_, ""); }
  PluginRegistrar(const PluginRegistrar&) = delete;
  PluginRegistrar& operator=(const PluginRegistrar&) = delete;
  ~PluginRegistrar() { getPluginRegistry()->deregisterCreator(creator_); }

 private:
  Creator creator_{};
};

}  // namespace nvinfer1
// NOLINTEND(readability-identifier-naming, performance-enum-size)

#define REGISTER_TENSORRT_PLUGIN(name) \
  static nvinfer1::PluginRegistrar<name> pluginRegistrar##name {}
