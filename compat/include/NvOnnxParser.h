// Reads an ONNX model into a network.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "NvInfer.h"
#include "NvOnnxParserEnums.h"

#define NV_ONNX_PARSER_MAJOR 0
#define NV_ONNX_PARSER_MINOR 1
#define NV_ONNX_PARSER_PATCH 0

// NOLINTBEGIN(readability-identifier-naming, performance-enum-size): the names and sizes are TensorRT's.
// A run of nodes, by their places in the model, and whether it is supported.
using SubGraph_t = std::pair<std::vector<size_t>, bool>;
using SubGraphCollection_t = std::vector<SubGraph_t>;

#if NV_TENSORRT_MAJOR < 8
class onnxTensorDescriptorV1;
#endif

constexpr int32_t NV_ONNX_PARSER_VERSION = 100;
inline int getNvOnnxParserVersion() noexcept { return NV_ONNX_PARSER_VERSION; }

namespace nvonnxparser {

using OnnxParserFlags = uint32_t;

class TENSORRTAPI IParserError {
 public:
  virtual ~IParserError() = default;
  virtual ErrorCode code() const noexcept = 0;
  virtual const char* desc() const noexcept = 0;
  static const char* file() noexcept { return ""; }
  static int line() noexcept { return 0; }
  static const char* func() noexcept { return "parse"; }
  static const char* const* localFunctionStack() noexcept { return nullptr; }
  static int32_t localFunctionStackSize() noexcept { return 0; }
  // -1 and empty names if the fault is not one node's.
  virtual int node() const noexcept = 0;
  virtual const char* nodeName() const noexcept = 0;
  virtual const char* nodeOperator() const noexcept = 0;
};

class TENSORRTAPI IParser : public nvinfer1::INoCopy {
 public:
  // External weights are sought beside `modelPath`, or without it in the working directory.
  virtual bool parse(const void* model, size_t size, const char* modelPath = nullptr) noexcept = 0;
  virtual bool parseFromFile(const char* onnxModelFile, int verbosity) noexcept = 0;
  virtual int getNbErrors() const noexcept = 0;
  virtual const IParserError* getError(int index) const noexcept = 0;
  virtual void clearErrors() noexcept = 0;

  // These parse the model too. The subgraphs are the runs of nodes between those that are refused.
  virtual bool supportsModelV2(const void* model, size_t size, const char* modelPath = nullptr) noexcept = 0;
  bool supportsModel(const void* model, size_t size, SubGraphCollection_t& subgraphs, const char* modelPath = nullptr) {
    const bool isSupported = supportsModelV2(model, size, modelPath);
    subgraphs.clear();
    for (int64_t index = 0, length = 0; index < getNbSubgraphs(); ++index) {
      const int64_t* nodes = getSubgraphNodes(index, length);
      subgraphs.emplace_back(std::vector<size_t>(nodes, nodes + length), isSubgraphSupported(index));
    }
    return isSupported;
  }
  virtual int64_t getNbSubgraphs() noexcept = 0;
  virtual bool isSubgraphSupported(int64_t index) noexcept = 0;
  virtual int64_t* getSubgraphNodes(int64_t index, int64_t& subgraphLength) noexcept = 0;
  virtual bool supportsOperator(const char* name) const noexcept = 0;
  virtual const nvinfer1::ITensor* getLayerOutputTensor(const char* name, int64_t index) noexcept = 0;

  // Parsing in steps, with initializers that the caller gives.
  virtual bool loadModelProto(const void* model, size_t size, const char* modelPath = nullptr) noexcept = 0;
  virtual bool loadInitializer(const char* name, const void* data, size_t size) noexcept = 0;
  virtual bool parseModelProto() noexcept = 0;
  bool parseWithWeightDescriptors(const void* model, size_t size) noexcept { return parse(model, size); }
#if NV_TENSORRT_MAJOR < 8
  bool parseWithWeightDescriptors(const void* model, size_t size, uint32_t count,
                                  const onnxTensorDescriptorV1*) noexcept {
    return count == 0 ? parse(model, size) : lacks(nvinfer1::impl::Feature::kParserWeightsIn7);
  }
  int getRefitMap(const char**, const char**, nvinfer1::WeightsRole*) noexcept {
    return lacks(nvinfer1::impl::Feature::kParserWeightsIn7), 0;
  }
#endif

  // The flags only read back as they were set.
  virtual void setFlags(OnnxParserFlags flags) noexcept = 0;
  virtual OnnxParserFlags getFlags() const noexcept = 0;
  void setFlag(OnnxParserFlag flag) noexcept { setFlags(getFlags() | nvinfer1::impl::bit(flag)); }
  void clearFlag(OnnxParserFlag flag) noexcept { setFlags(getFlags() & ~nvinfer1::impl::bit(flag)); }
  bool getFlag(OnnxParserFlag flag) const noexcept { return (getFlags() & nvinfer1::impl::bit(flag)) != 0; }
  static bool setBuilderConfig(const nvinfer1::IBuilderConfig*) noexcept { return true; }
  static const char* const* getUsedVCPluginLibraries(int64_t& nbPluginLibs) noexcept {
    return nbPluginLibs = 0, nullptr;
  }
};

// Sets each of the refitter's weights from the model. Then call refitCudaEngine.
class TENSORRTAPI IParserRefitter : public nvinfer1::INoCopy {
 public:
  virtual bool refitFromBytes(const void* model, size_t size, const char* modelPath = nullptr) noexcept = 0;
  virtual bool refitFromFile(const char* onnxModelFile) noexcept = 0;
  virtual int32_t getNbErrors() const noexcept = 0;
  virtual const IParserError* getError(int32_t index) const noexcept = 0;
  virtual void clearErrors() noexcept = 0;
  virtual bool loadModelProto(const void* model, size_t size, const char* modelPath = nullptr) noexcept = 0;
  virtual bool loadInitializer(const char* name, const void* data, size_t size) noexcept = 0;
  virtual bool refitModelProto() noexcept = 0;
};

TENSORRTAPI IParserRefitter* createParserRefitter(nvinfer1::IRefitter& refitter, nvinfer1::ILogger& logger) noexcept;
TENSORRTAPI IParser* createParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger) noexcept;

}  // namespace nvonnxparser

extern "C" inline void* createNvOnnxParser_INTERNAL(void* network, void* logger, int) noexcept {
  return nvonnxparser::createParser(*static_cast<nvinfer1::INetworkDefinition*>(network),
                                    *static_cast<nvinfer1::ILogger*>(logger));
}
extern "C" inline void* createNvOnnxParserRefitter_INTERNAL(void* refitter, void* logger, int32_t) noexcept {
  return nvonnxparser::createParserRefitter(*static_cast<nvinfer1::IRefitter*>(refitter),
                                            *static_cast<nvinfer1::ILogger*>(logger));
}
// NOLINTEND(readability-identifier-naming, performance-enum-size)
