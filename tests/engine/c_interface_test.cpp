#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <optional>

#include "camshaft/batcher.hpp"

namespace {

constexpr const char* kModel = "plan/data/format_1/model.onnx";

camshaft::Options on_the_cpu() { return std::move(camshaft::Options().set("device", "cpu").set("threads", "1")); }

TEST(CInterface, ObjectsMayBeDestroyedInAnyOrder) {
  std::array order{0, 1, 2, 3};
  do {
    std::optional options = on_the_cpu();
    std::optional model = camshaft::Model::open(kModel);
    std::optional plan = camshaft::build(*model, *options);
    std::optional engine = camshaft::Engine(*plan, *options);
    camshaft::Context context(*engine);
    const camshaft::Tensor input = camshaft::Tensor::generate(*engine, 0, {2, 8, 6, 6});
    context.set_input(0, input.shape(), input.data());
    for (const int object : order) {
      if (object == 0) options.reset();
      if (object == 1) model.reset();
      if (object == 2) plan.reset();
      if (object == 3) engine.reset();
      context.run();
      const auto* scores = static_cast<const float*>(context.address(1));
      ASSERT_NEAR(scores[4] + scores[5] + scores[6] + scores[7], 1, 1e-5);
    }
  } while (std::ranges::next_permutation(order).found);
}

TEST(CInterface, NullAndOutOfRangeArgumentsAreErrors) {
  camshaft_plan* plan = nullptr;
  EXPECT_EQ(camshaft_build(nullptr, nullptr, &plan), CAMSHAFT_INVALID_ARGUMENT);
  EXPECT_STREQ(camshaft_last_error(), "the model is null");
  EXPECT_EQ(camshaft_plan_open("plan/data/missing", &plan), CAMSHAFT_FILE_ERROR);
  EXPECT_EQ(camshaft_plan_open(kModel, &plan), CAMSHAFT_INVALID_PLAN);
  EXPECT_EQ(camshaft_plan_open(kModel, nullptr), CAMSHAFT_INVALID_ARGUMENT);
  EXPECT_EQ(plan, nullptr);
  EXPECT_EQ(camshaft_context_run(nullptr, nullptr), CAMSHAFT_INVALID_ARGUMENT);

  const camshaft::Engine engine(camshaft::build(camshaft::Model::open(kModel), on_the_cpu()), on_the_cpu());
  const camshaft::Context context(engine);
  const camshaft_shape too_deep{.rank = CAMSHAFT_MAX_RANK + 1};
  EXPECT_EQ(engine.name(4), nullptr);
  EXPECT_EQ(camshaft_context_set_shape(context.get(), 0, &too_deep), CAMSHAFT_INVALID_ARGUMENT);
  EXPECT_EQ(camshaft_context_set_address(context.get(), -1, nullptr, CAMSHAFT_MEMORY_HOST), CAMSHAFT_INVALID_ARGUMENT);
}

TEST(CInterface, ReservedSettingsMustBeZero) {
  const camshaft::Engine engine(camshaft::build(camshaft::Model::open(kModel), on_the_cpu()), on_the_cpu());
  camshaft_batcher_settings settings = camshaft_batcher_default_settings();
  settings.reserved[7] = 1;
  camshaft_batcher* batcher = nullptr;
  EXPECT_EQ(camshaft_batcher_create(engine.get(), &settings, &batcher), CAMSHAFT_INVALID_ARGUMENT);
}

TEST(CInterface, ProgressCancelsABuildAndItsStateIsReleasedOnce) {
  int releases = 0;
  {
    const camshaft::Options options = on_the_cpu();
    camshaft_options_set_progress(
        options.get(), [](void*, const char*, int64_t, int64_t) { return 1; }, &releases,
        [](void* user) { ++*static_cast<int*>(user); });
    camshaft_plan* plan = nullptr;
    EXPECT_EQ(camshaft_build(camshaft::Model::open(kModel).get(), options.get(), &plan), CAMSHAFT_CANCELLED);
    EXPECT_EQ(releases, 0);
  }
  EXPECT_EQ(releases, 1);
}

TEST(CInterface, ShapesAreGivenAtEachBound) {
  camshaft::Options options = on_the_cpu();
  options.set_range(0, "x", {1, 8, 6, 6}, {3, 8, 6, 6}, {5, 8, 6, 6}).set_entry("io-name", "scores", "odds");
  const camshaft::Engine engine(camshaft::build(camshaft::Model::open(kModel), options), options);
  const int scores = engine.find("odds");
  EXPECT_EQ(engine.shape(scores), (camshaft::Shape{-1, 4}));
  EXPECT_EQ(engine.shape(scores, CAMSHAFT_BOUND_OPT), (camshaft::Shape{3, 4}));
  EXPECT_EQ(engine.shape(engine.find("positive"), CAMSHAFT_BOUND_MAX), camshaft::Shape{20});
  EXPECT_LT(engine.working_bytes(CAMSHAFT_BOUND_MIN), engine.working_bytes(CAMSHAFT_BOUND_MAX));
}

}  // namespace
