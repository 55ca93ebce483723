// The parser's enumerations. NvInfer.h leaves them out, since some programs bring an NvOnnxParser.h of their own.
#pragma once

#include <cstdint>

// NOLINTBEGIN(readability-identifier-naming, performance-enum-size): the names and sizes are TensorRT's.
namespace nvonnxparser {

#define CAMSHAFT_PARSER_ENUMS(ENUM)                                                                                 \
  ENUM(ErrorCode, kSUCCESS, kINTERNAL_ERROR, kMEM_ALLOC_FAILED, kMODEL_DESERIALIZE_FAILED, kINVALID_VALUE,          \
       kINVALID_GRAPH, kINVALID_NODE, kUNSUPPORTED_GRAPH, kUNSUPPORTED_NODE, kUNSUPPORTED_NODE_ATTR,                \
       kUNSUPPORTED_NODE_INPUT, kUNSUPPORTED_NODE_DATATYPE, kUNSUPPORTED_NODE_DYNAMIC, kUNSUPPORTED_NODE_SHAPE,     \
       kREFIT_FAILED)                                                                                               \
  ENUM(OnnxParserFlag, kNATIVE_INSTANCENORM, kENABLE_UINT8_AND_ASYMMETRIC_QUANTIZATION_DLA, kREPORT_CAPABILITY_DLA, \
       kENABLE_PLUGIN_OVERRIDE, kADJUST_FOR_DLA)
#define CAMSHAFT_ENUM(Name, ...) enum class Name : int32_t { __VA_ARGS__ };
CAMSHAFT_PARSER_ENUMS(CAMSHAFT_ENUM)
#undef CAMSHAFT_ENUM

}  // namespace nvonnxparser
// NOLINTEND(readability-identifier-naming, performance-enum-size)
