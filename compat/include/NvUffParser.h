// Many programs include this and never use it. One that does is told by the compiler that UFF models are not read.
#pragma once

#include "NvInfer.h"

// NOLINTBEGIN(readability-identifier-naming): the names are TensorRT's.
namespace nvuffparser {

class IUffParser;

template <class Unused = void>
IUffParser* createUffParser() {
  static_assert(sizeof(Unused*) == 0, "camshaft does not read UFF models: convert the model to ONNX");
  return nullptr;
}

}  // namespace nvuffparser
// NOLINTEND(readability-identifier-naming)
