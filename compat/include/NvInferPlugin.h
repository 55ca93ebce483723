// The plugins that exporters emit, such as EfficientNMS_TRT, are built into camshaft and need no registration.
#pragma once

#include "NvInfer.h"

// Plugin authors put their own classes here, and open it with `using namespace`.
namespace nvinfer1 {  // NOLINT(modernize-concat-nested-namespaces): these headers are C++11.
namespace plugin {}
}  // namespace nvinfer1

// NOLINTNEXTLINE(readability-identifier-naming): the name is TensorRT's.
extern "C" TENSORRTAPI bool initLibNvInferPlugins(void* logger, const char* libNamespace);
