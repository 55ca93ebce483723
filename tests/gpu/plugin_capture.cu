// A TensorRT program with a plugin of its own, which records enqueueV3 into its own CUDA graph.
// plugin_capture MODEL: it also writes its model there.
#include <NvInfer.h>
#include <NvOnnxParser.h>

#include <cstdlib>
#include <fstream>
#include <iostream>

#include "compat/tiny_onnx.h"

#define REQUIRE(condition) \
  if (!(condition)) std::cout << "FAILED at line " << __LINE__ << ": " #condition "\n", std::exit(1)

using namespace nvinfer1;
using namespace tiny_onnx;

class Logger : public ILogger {
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kWARNING) std::cout << message << '\n';
  }
};

ICudaEngine* build(const std::string& model, ILogger& logger) {
  IBuilder* builder = createInferBuilder(logger);
  INetworkDefinition* network = builder->createNetworkV2(0);
  REQUIRE(nvonnxparser::createParser(*network, logger)->parse(model.data(), model.size()));
  IOptimizationProfile* profile = builder->createOptimizationProfile();
  profile->setDimensions("x", OptProfileSelector::kMIN, Dims2(1, 2));
  profile->setDimensions("x", OptProfileSelector::kOPT, Dims2(64, 2));
  profile->setDimensions("x", OptProfileSelector::kMAX, Dims2(512, 2));
  IBuilderConfig* config = builder->createBuilderConfig();
  config->addOptimizationProfile(profile);
  config->setFlag(BuilderFlag::kFP16);
  IHostMemory* plan = builder->buildSerializedNetwork(*network, *config);
  REQUIRE(plan != nullptr);
  return createInferRuntime(logger)->deserializeCudaEngine(plan->data(), plan->size());
}

void check_capture(ICudaEngine* engine, std::vector<float> (*answer)(const std::vector<float>&), int warm_runs) {
  constexpr int kBatch = 300;
  REQUIRE(engine != nullptr);
  IExecutionContext* context = engine->createExecutionContext();
  cudaStream_t stream = nullptr;
  void* x = nullptr;
  void* y = nullptr;
  REQUIRE(!cudaStreamCreate(&stream) && !cudaMalloc(&x, kBatch * 8) && !cudaMalloc(&y, kBatch * 16));
  REQUIRE(context->setInputShape("x", Dims2(kBatch, 2)) && context->setTensorAddress("x", x) &&
          context->setTensorAddress("y", y));
  for (int run = 0; run < warm_runs; ++run) REQUIRE(context->enqueueV3(stream));
  REQUIRE(!cudaStreamSynchronize(stream));

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  REQUIRE(!cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) && context->enqueueV3(stream));
  REQUIRE(!cudaStreamEndCapture(stream, &graph) && !cudaGraphInstantiate(&replay, graph, 0));
  for (int seed = 1; seed <= 3; ++seed) {
    const std::vector<float> input = sample(kBatch * 2, seed);
    std::vector<float> output(answer(input).size());
    REQUIRE(!cudaMemcpyAsync(x, input.data(), input.size() * 4, cudaMemcpyDefault, stream) &&
            !cudaGraphLaunch(replay, stream));
    REQUIRE(!cudaMemcpyAsync(output.data(), y, output.size() * 4, cudaMemcpyDefault, stream) &&
            !cudaStreamSynchronize(stream));
    REQUIRE(output == answer(input));
  }
}

int main(int argc, char** argv) {
  REQUIRE(argc == 2);
  std::ofstream(argv[1], std::ios::binary) << plugin_model();
  Logger logger;
  // After several runs, camshaft has a graph of its own for the shape.
  for (const int warm_runs : {1, 5}) {
    check_capture(build(plugin_model(), logger), plugin_answer, warm_runs);
    check_capture(build(dense_model(), logger), dense_answer, warm_runs);
  }
  std::cout << "plugin and stream capture: ok\n";
}
