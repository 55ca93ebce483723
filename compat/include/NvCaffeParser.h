// Many programs include this and never use it. One that does is told by the compiler that Caffe models are not read.
#pragma once

#include "NvInfer.h"

// NOLINTBEGIN(readability-identifier-naming): the names are TensorRT's.
namespace nvcaffeparser1 {

class ICaffeParser;

template <class Unused = void>
ICaffeParser* createCaffeParser() {
  static_assert(sizeof(Unused*) == 0, "camshaft does not read Caffe models: convert the model to ONNX");
  return nullptr;
}

}  // namespace nvcaffeparser1
// NOLINTEND(readability-identifier-naming)
