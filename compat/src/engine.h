// What an engine shares with its contexts and inspectors, so that any of them may go first.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "NvInferRuntime.h"
#include "common/reports.h"
#include "support.h"

namespace camshaft::tensorrt {

struct EngineState {
  EngineState(const Plan& loaded, Logger& log);

  int tensor_of(const char* name) const { return engine.find(text_of(name)); }
  // Each throws for a binding that does not exist.
  int tensor_of(int binding) const;
  int profile_of(int binding) const;
  size_t working_bytes(int profile) const;

  Logger& logger;
  Plan plan;
  Engine engine;
  EngineReport report;
  std::vector<nvinfer1::DataType> types;
  std::vector<std::string> binding_names;
  std::vector<std::array<std::vector<int32_t>, 3>> shape_values;       // By binding: min, opt and max.
  std::atomic<const nvinfer1::ICudaEngine*> callers_handle = nullptr;  // Until the caller deletes it.
};

nvinfer1::ICudaEngine* create_engine(const Plan& plan, Logger& logger);
std::unique_ptr<nvinfer1::ICudaEngine> another_handle(std::shared_ptr<EngineState> state);
nvinfer1::IExecutionContext* create_context(std::shared_ptr<EngineState> state);

}  // namespace camshaft::tensorrt
