// Reads an ONNX model into a network.
#pragma once

#include "NvInfer.h"

// NOLINTBEGIN(readability-identifier-naming, performance-enum-size): the names and sizes are TensorRT's.
namespace nvonnxparser {

enum class ErrorCode : int32_t {
  kSUCCESS,
  kINTERNAL_ERROR,
  kMEM_ALLOC_FAILED,
  kMODEL_DESERIALIZE_FAILED,
  kINVALID_VALUE,
  kINVALID_GRAPH,
  kINVALID_NODE,
  kUNSUPPORTED_GRAPH,
  kUNSUPPORTED_NODE
};
enum class OnnxParserFlag : int32_t { kNATIVE_INSTANCENORM };
using OnnxParserFlags = uint32_t;

// A plan cannot be refitted, so there is never a refitter to make one from.
class IParserRefitter;
inline IParserRefitter* createParserRefitter(nvinfer1::IRefitter&, nvinfer1::ILogger&) noexcept { return nullptr; }

// The description names the node.
class TENSORRTAPI IParserError {
 public:
  virtual ~IParserError() = default;
  virtual ErrorCode code() const noexcept = 0;
  virtual const char* desc() const noexcept = 0;
  static const char* file() noexcept { return ""; }
  static int line() noexcept { return 0; }
  static const char* func() noexcept { return "parse"; }
  static const char* nodeName() noexcept { return ""; }
  static const char* nodeOperator() noexcept { return ""; }
  static int node() noexcept { return -1; }
};

class TENSORRTAPI IParser : public nvinfer1::INoCopy {
 public:
  // External weights are sought beside `modelPath`, or without it in the working directory.
  virtual bool parse(const void* model, size_t size, const char* modelPath = nullptr) noexcept = 0;
  virtual bool parseFromFile(const char* onnxModelFile, int verbosity) noexcept = 0;
  virtual int getNbErrors() const noexcept = 0;
  virtual const IParserError* getError(int index) const noexcept = 0;
  virtual void clearErrors() noexcept = 0;
  static void setFlag(OnnxParserFlag) noexcept {}
  static void clearFlag(OnnxParserFlag) noexcept {}
  static void setFlags(OnnxParserFlags) noexcept {}
  static OnnxParserFlags getFlags() noexcept { return 1; }
};

TENSORRTAPI IParser* createParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger) noexcept;

}  // namespace nvonnxparser
// NOLINTEND(readability-identifier-naming, performance-enum-size)
