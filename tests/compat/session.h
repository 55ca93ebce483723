// The objects that a TensorRT program makes on the way to an engine, and memory that suits any device.
#pragma once

#include <NvInfer.h>
#include <NvOnnxParser.h>
#include <gtest/gtest.h>

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "camshaft/camshaft.hpp"
#include "compat/tiny_onnx.h"

namespace compat_test {

template <class T>
std::unique_ptr<T> own(T* object) {
  return std::unique_ptr<T>(object);
}

class Logger : public nvinfer1::ILogger {
 public:
  void log(Severity severity, const char* message) noexcept override {
    const std::lock_guard lock(mutex_);
    if (severity <= Severity::kWARNING) text_.append(message).append("\n");
  }
  // Whether the warnings and errors since the last call hold `words`.
  testing::AssertionResult said(const std::string& words) {
    const std::string text = std::exchange(text_, "");
    return testing::AssertionResult(text.find(words) != std::string::npos) << "the log holds: " << text;
  }

 private:
  std::mutex mutex_;
  std::string text_;
};

struct Session {
  explicit Session(const std::string& model) : is_parsed(parser->parse(model.data(), model.size())) {}

  void add_profile(int least, int most) const {
    nvinfer1::IOptimizationProfile* profile = builder->createOptimizationProfile();
    profile->setDimensions("x", nvinfer1::OptProfileSelector::kMIN, nvinfer1::Dims2(least, 2));
    profile->setDimensions("x", nvinfer1::OptProfileSelector::kOPT, nvinfer1::Dims2(most, 2));
    profile->setDimensions("x", nvinfer1::OptProfileSelector::kMAX, nvinfer1::Dims2(most, 2));
    config->addOptimizationProfile(profile);
  }

  // By way of a serialised plan. Null if either step fails.
  std::unique_ptr<nvinfer1::ICudaEngine> build() {
    const auto plan = own(builder->buildSerializedNetwork(*network, *config));
    return plan ? own(own(nvinfer1::createInferRuntime(logger))->deserializeCudaEngine(plan->data(), plan->size()))
                : nullptr;
  }

  Logger logger;
  std::unique_ptr<nvinfer1::IBuilder> builder{nvinfer1::createInferBuilder(logger)};
  std::unique_ptr<nvinfer1::INetworkDefinition> network{builder->createNetworkV2(1)};
  std::unique_ptr<nvonnxparser::IParser> parser{nvonnxparser::createParser(*network, logger)};
  std::unique_ptr<nvinfer1::IBuilderConfig> config{builder->createBuilderConfig()};
  bool is_parsed;
};

inline const camshaft::Device& device() {
  static const camshaft::Device kDevice;
  return kDevice;
}

class Memory {
 public:
  explicit Memory(int64_t bytes) : memory_(device().allocate(bytes)) {}
  explicit Memory(const std::vector<float>& values) : Memory(std::ssize(values) * 4) {
    device().copy(get(), values.data(), std::ssize(values) * 4);
    device().synchronize();
  }
  void* get() const { return memory_.get(); }

  template <class T = float>
  std::vector<T> read(int64_t count, camshaft::Stream stream = nullptr) const {
    std::vector<T> values(count);
    device().copy(values.data(), get(), count * static_cast<int64_t>(sizeof(T)), stream);
    device().synchronize(stream);
    return values;
  }

 private:
  camshaft::Resource memory_;
};

inline camshaft::Shape sizes(const nvinfer1::Dims& dims) { return {dims.d, dims.d + std::max(dims.nbDims, 0)}; }

}  // namespace compat_test
