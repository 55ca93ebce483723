// tensorrt_style MODEL.onnx PLAN: a TensorRT program, in C++11, that builds a plan and lists its tensors.
#include <NvInfer.h>
#include <NvOnnxParser.h>

#include <fstream>
#include <iostream>
#include <memory>

class Logger : public nvinfer1::ILogger {
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kWARNING) std::cerr << message << '\n';
  }
};

int main(int argc, char** argv) {
  if (argc != 3) return std::cerr << "usage: tensorrt_style MODEL.onnx PLAN\n", 2;
  Logger logger;
  const std::unique_ptr<nvinfer1::IBuilder> builder(nvinfer1::createInferBuilder(logger));
  const std::unique_ptr<nvinfer1::INetworkDefinition> network(builder->createNetworkV2(0));
  const std::unique_ptr<nvonnxparser::IParser> parser(nvonnxparser::createParser(*network, logger));
  if (!parser->parseFromFile(argv[1], 0)) return 1;

  const std::unique_ptr<nvinfer1::IBuilderConfig> config(builder->createBuilderConfig());
  config->setFlag(nvinfer1::BuilderFlag::kFP16);
  const std::unique_ptr<nvinfer1::IHostMemory> plan(builder->buildSerializedNetwork(*network, *config));
  if (!plan) return 1;
  std::ofstream(argv[2], std::ios::binary)
      .write(static_cast<const char*>(plan->data()), static_cast<std::streamsize>(plan->size()));

  const std::unique_ptr<nvinfer1::IRuntime> runtime(nvinfer1::createInferRuntime(logger));
  const std::unique_ptr<nvinfer1::ICudaEngine> engine(runtime->deserializeCudaEngine(plan->data(), plan->size()));
  if (!engine) return 1;
  for (int i = 0; i < engine->getNbIOTensors(); ++i) {
    const nvinfer1::Dims dims = engine->getTensorShape(engine->getIOTensorName(i));
    std::cout << engine->getIOTensorName(i);
    for (int axis = 0; axis < dims.nbDims; ++axis) std::cout << ' ' << dims.d[axis];
    std::cout << '\n';
  }
}
