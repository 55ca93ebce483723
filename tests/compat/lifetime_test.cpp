#include <malloc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <random>
#include <thread>

#include "compat/session.h"

namespace compat_test {
namespace {

using namespace nvinfer1;
using namespace tiny_onnx;

// The threads never touch CUDA themselves, so on a GPU they have no current context.
TEST(Lifetime, EightThreadsShareAnEngine) {
  Session session(dense_model());
  session.add_profile(1, 64);
  const auto engine = session.build();
  std::array<std::jthread, 8> threads;
  for (int64_t id = 0; id < std::ssize(threads); ++id) {
    threads[id] = std::jthread([&, id] {
      const auto context = own(engine->createExecutionContext());
      const camshaft::Resource stream = device().create_stream();
      const Memory y(64 * 12);
      for (int64_t run = 0; run < 50; ++run) {
        const int64_t batch = 1 + (id * 7 + run % 5 * 11) % 64;
        const Memory x(sample(batch * 2, id + run));
        ASSERT_TRUE(context->setInputShape("x", Dims2(batch, 2)) && context->setTensorAddress("x", x.get()) &&
                    context->setTensorAddress("y", y.get()) &&
                    context->enqueueV3(static_cast<cudaStream_t>(stream.get())));
        ASSERT_EQ(y.read(batch * 3, stream.get()), dense_answer(sample(batch * 2, id + run)));
      }
    });
  }
}

TEST(Lifetime, MemoryIsFlatOverAHundredThousandRuns) {
  if (std::getenv("CAMSHAFT_CUDA_DRIVER") != nullptr)
    GTEST_SKIP() << "the emulator is too slow";  // NOLINT(concurrency-mt-unsafe)
  Session session(dense_model());
  session.add_profile(1, 64);
  const auto engine = session.build();
  const auto context = own(engine->createExecutionContext());
  const Memory x(sample(4096));
  const Memory y(4096 * 4);
  const auto bytes_after = [&](int runs) {
    for (int run = 0; run < runs; ++run) {
      const std::array<void*, 2> bindings = {static_cast<float*>(x.get()) + static_cast<ptrdiff_t>(run % 13) * 64,
                                             y.get()};
      EXPECT_TRUE(context->setInputShape("x", Dims2(1 + run % 7, 2)) && context->executeV2(bindings.data()));
    }
    const struct mallinfo2 heap = mallinfo2();
    return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
  };
  const int64_t warm = bytes_after(2000);
  EXPECT_LT(bytes_after(100'000) - warm, 64 * 1024);
}

TEST(Lifetime, ObjectsGoInAnyOrder) {
  std::mt19937 random(6);  // NOLINT(cert-msc32-c, cert-msc51-cpp): the orders must repeat.
  for (int trial = 0; trial < 24; ++trial) {
    Session session(dense_model());
    session.add_profile(1, 4);
    ITimingCache* cache = session.config->createTimingCache(nullptr, 0);
    session.config->setTimingCache(*cache, false);
    IHostMemory* plan = session.builder->buildSerializedNetwork(*session.network, *session.config);
    IRuntime* runtime = createInferRuntime(session.logger);
    ICudaEngine* engine = runtime->deserializeCudaEngine(plan->data(), plan->size());
    IExecutionContext* context = engine->createExecutionContext();
    std::vector<INoCopy*> objects = {session.builder.release(),
                                     session.network.release(),
                                     session.parser.release(),
                                     session.config.release(),
                                     cache,
                                     plan,
                                     runtime,
                                     engine,
                                     context,
                                     engine->createEngineInspector()};
    std::ranges::shuffle(objects, random);

    const Memory x(sample(4));
    const Memory y(6 * 4);
    const std::array<void*, 2> bindings = {x.get(), y.get()};
    for (INoCopy* object : objects) {
      if (object == context) context = nullptr;
      object->destroy();
      if (context == nullptr) continue;
      ASSERT_TRUE(context->setBindingDimensions(0, Dims2(2, 2)) && context->executeV2(bindings.data()));
      ASSERT_EQ(y.read(6), dense_answer(sample(4)));
      ASSERT_EQ(context->getEngine().getNbIOTensors(), 2);
    }
  }
}

}  // namespace
}  // namespace compat_test
