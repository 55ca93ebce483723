// Between camshaft's types and exceptions, and TensorRT's types and logged failures.
#pragma once

#include <string>

#include "NvInferRuntimeBase.h"
#include "camshaft/camshaft.hpp"

namespace camshaft::tensorrt {

using Logger = nvinfer1::ILogger;

inline constexpr nvinfer1::Dims kInvalidDims{-1, {}};

[[noreturn]] inline void refuse(const std::string& reason) { throw Error(CAMSHAFT_INVALID_ARGUMENT, reason); }
inline std::string text_of(const char* text) { return text == nullptr ? "" : text; }

std::string in_tensorrt_terms(std::string_view message);

// What `body` returns; or, if it throws, `failure` and an error in the log.
template <class Result, class Body>
Result attempt(Logger& logger, Result failure, const Body& body) noexcept {
  try {
    return body();
  } catch (const std::exception& error) {
    logger.log(Logger::Severity::kERROR, in_tensorrt_terms(error.what()).c_str());
    return failure;
  }
}

// Whether `body` returns without throwing.
template <class Body>
bool succeeds(Logger& logger, const Body& body) noexcept {
  return attempt(logger, false, [&] {
    body();
    return true;
  });
}

// Each throws for what the other side cannot express.
nvinfer1::Dims to_dims(const Shape& shape);
Shape to_shape(const nvinfer1::Dims& dims);
nvinfer1::DataType to_tensorrt(DataType dtype, const std::string& tensor_name);
DataType to_camshaft(nvinfer1::DataType type, const std::string& tensor_name);

Options options_for(Logger& logger);
// Throws if the headers' Dims is not the library's. The logger becomes that of nvinfer1::getLogger.
void start(Logger& logger, int32_t header_version);
nvinfer1::IHostMemory* host_memory(std::string_view bytes);

}  // namespace camshaft::tensorrt
