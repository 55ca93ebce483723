// The safety API of version 10, which runs on the ordinary runtime.
#include <NvInferConsistency.h>
#include <NvInferSafeRuntime.h>

#include <map>

#include "compat/session.h"

#if NV_TENSORRT_MAJOR >= 10
namespace compat_test {
namespace {

using namespace nvinfer2::safe;
using namespace tiny_onnx;

constexpr ErrorCode kOk = ErrorCode::kSUCCESS;

class Recorder final : public ISafeRecorder {
 public:
  bool reportError(ErrorCode /*code*/, ErrorDesc text) noexcept override { return reportWarn(text); }
  bool reportWarn(ErrorDesc text) noexcept override { return log.log(Logger::Severity::kWARNING, text), true; }
  int32_t getNbErrors() const noexcept override { return 0; }
  ErrorCode getErrorCode(int32_t) const noexcept override { return kOk; }
  ErrorDesc getErrorDesc(int32_t) const noexcept override { return ""; }
  bool hasOverflowed() const noexcept override { return false; }
  void clear() noexcept override {}
  RefCount incRefCount() noexcept override { return 1; }
  RefCount decRefCount() noexcept override { return 1; }

  Logger log;
};

class Allocator final : public ISafeMemAllocator {
 public:
  void* allocate(uint64_t size, uint64_t alignment, MemoryPlacement, MemoryUsage, ISafeRecorder&) noexcept override {
    Memory block(static_cast<int64_t>(size + alignment));
    const auto address = (reinterpret_cast<uintptr_t>(block.get()) + alignment - 1) / alignment * alignment;
    return blocks.emplace(reinterpret_cast<void*>(address), std::move(block)).first->first;
  }
  bool deallocate(void* memory, MemoryPlacement, ISafeRecorder&) noexcept override { return blocks.erase(memory) == 1; }

  std::map<void*, Memory> blocks;
};

std::unique_ptr<ITRTGraph> graph_of(Session& session, Recorder& recorder, Allocator* allocator = nullptr) {
  session.config->setEngineCapability(nvinfer1::EngineCapability::kSAFETY);
  const auto plan = own(session.builder->buildSerializedNetwork(*session.network, *session.config));
  EXPECT_TRUE(session.logger.said("not certified"));
  ITRTGraph* graph = nullptr;
  const ErrorCode code =
      createTRTGraph(graph, plan->data(), static_cast<int64_t>(plan->size()), recorder, !allocator, allocator);
  EXPECT_EQ(code == kOk, graph != nullptr);
  return own(graph);
}

TypedArray floats(const Memory& memory, uint64_t count) { return {static_cast<float*>(memory.get()), count * 4}; }

TEST(Safety, AGraphAndItsCloneRunEachProfile) {
  Session session(dense_model());
  session.add_profile(1, 1);
  session.add_profile(5, 5);
  Recorder first, second;
  Allocator allocator;
  std::unique_ptr<ITRTGraph> original = graph_of(session, first, &allocator);
  EXPECT_TRUE(first.log.said("not certified"));
  ITRTGraph* graph = nullptr;
  ASSERT_EQ(original->clone(graph, second), kOk);
  original.reset();

  size_t scratch_bytes = 0;
  EXPECT_EQ(graph->getScratchMemorySize(scratch_bytes), kOk);
  const Memory scratch(static_cast<int64_t>(scratch_bytes) + 1), x(sample(10)), y(60);
  EXPECT_EQ(graph->setScratchMemory(scratch.get()), kOk);
  for (const int rows : {1, 5}) {
    ASSERT_EQ(graph->setIOProfile(rows / 5), kOk);
    EXPECT_EQ(graph->executeAsync(nullptr), ErrorCode::kFAILED_EXECUTION);
    EXPECT_TRUE(second.log.said("'x' needs " + std::to_string(8 * rows) + " bytes"));
    TensorDescriptor described;
    ASSERT_EQ(graph->getIOTensorDescriptor(described, "y"), kOk);
    EXPECT_TRUE((described.shape == PhysicalDims{2, {rows, 3}} && described.stride == PhysicalDims{2, {3, 1}}));
    EXPECT_EQ(described.sizeInBytes, 12 * rows);
    EXPECT_EQ(graph->setIOTensorAddress("x", floats(x, 2 * rows)), kOk);
    EXPECT_EQ(graph->setIOTensorAddress(1, floats(y, 3 * rows)), kOk);
    EXPECT_EQ(graph->executeAsync(nullptr), kOk);
    EXPECT_EQ(graph->sync(), kOk);
    EXPECT_EQ(y.read(3 * rows), dense_answer(sample(2 * rows)));
  }
  EXPECT_EQ(graph->setIOProfile(2), ErrorCode::kINVALID_ARGUMENT);
  EXPECT_EQ(graph->setIOTensorAddress(2, floats(x, 10)), ErrorCode::kINVALID_ARGUMENT);
  EXPECT_EQ(graph->setIOTensorAddress("z", floats(x, 10)), ErrorCode::kINVALID_ARGUMENT);
  EXPECT_EQ(graph->setIOTensorAddress("x", {static_cast<int32_t*>(x.get()), 40}), ErrorCode::kINVALID_ARGUMENT);
  EXPECT_EQ(allocator.blocks.empty(), !device().is_gpu());
  EXPECT_EQ(destroyTRTGraph(graph), kOk);
  EXPECT_TRUE(graph == nullptr && allocator.blocks.empty());
}

TEST(Safety, AnIndexOutsideItsTableFailsTheRun) {
  Session session(
      model(input("i", kInt64, {1}) + weights("w", 2, {1, 2}) + node("Gather", {"w", "i"}, "y") + output("y")));
  Recorder recorder;
  const std::unique_ptr<ITRTGraph> graph = graph_of(session, recorder);
  const Memory index(std::vector<float>{1, 0}), y(4);  // The bits of 1.0 are a large integer.
  EXPECT_EQ(graph->setIOTensorAddress("i", {static_cast<int64_t*>(index.get()), 8}), kOk);
  EXPECT_EQ(graph->setIOTensorAddress("y", floats(y, 1)), kOk);
  EXPECT_TRUE(graph->executeAsync(nullptr) != kOk || graph->sync() != kOk);
  EXPECT_TRUE(recorder.log.said("out of range"));
}

class SafePlugin final : public IPluginV3, public IPluginV3OneSafeCore {
 public:
  IPluginCapability* getCapabilityInterface(PluginCapabilityType) noexcept override { return this; }
  IPluginV3* clone() noexcept override { return new SafePlugin; }
  const char* getPluginName() const noexcept override { return "Safe"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  const char* getPluginNamespace() const noexcept override { return ""; }
};

TEST(Safety, WhatIsMissingIsRefused) {
  Session session(dense_model());
  session.add_profile(1, 5);
  Recorder recorder;
  EXPECT_FALSE(graph_of(session, recorder));
  EXPECT_TRUE(recorder.log.said("needs fixed shapes"));

  consistency::IConsistencyChecker* checker = nullptr;
  EXPECT_NE(consistency::createConsistencyChecker(checker, recorder, "plan", 4), kOk);
  IPluginCreatorInterface creator;
  EXPECT_NE(getSafePluginRegistry(recorder)->registerCreator(creator, "", recorder), kOk);
  EXPECT_TRUE(recorder.log.said("no safety plugins"));
  SafePlugin plugin;
  nvinfer1::ITensor* x = session.network->getInput(0);
  EXPECT_EQ(session.network->addPluginV3(&x, 1, nullptr, 0, plugin), nullptr);
  EXPECT_TRUE(session.logger.said("no safety plugins"));
}

}  // namespace
}  // namespace compat_test
#endif
