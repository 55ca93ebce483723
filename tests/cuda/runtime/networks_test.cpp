// Whole models through the CUDA back end on the emulator, against the reference interpreter.
#include "cuda/networks.h"

#include "cuda/runtime/emulated.h"
#include "passes/pipeline.h"
#include "support/random_graph.h"

namespace cam::cuda {
namespace {

class Networks : public testing::TestWithParam<int> {
 protected:
  static Model in_fp16(std::string_view text) {
    return Model(passes::optimise(ir::parse(text), {.precision = passes::Precision::kFp16}), emulated_gpu(GetParam()));
  }
  static std::string family(std::string_view kernel) {
    return str("{}_{}", GetParam() == 90 ? "wgmma" : "mma", kernel);
  }
};

TEST_P(Networks, AConvolutionalNetMatchesAtEachBatch) {
  const Model model = in_fp16(kConvolutionalNet);
  EXPECT_NE(model.tactics().find(family("gemm")), std::string::npos) << model.tactics();
  for (const int64_t batch : {2, 3}) {
    EXPECT_EQ(Call(model, {.symbols = {{"n", batch}}}).run_and_compare(*model.executor, 0.01), "") << model.tactics();
  }
}

TEST_P(Networks, ATransformerMatchesAtEachLength) {
  const Model model = in_fp16(kTransformer);
  EXPECT_NE(model.tactics().find(family("attention")), std::string::npos) << model.tactics();
  for (const int64_t length : {24, 5, 77}) {
    const test::InputOptions options{.symbols = {{"n", 2}, {"t", length}}, .ranges = {{"ids", {0, 49}}}};
    Call call(model, options);
    for (int run = 0; run < 2; ++run) EXPECT_EQ(call.run_and_compare(*model.executor, 0.01), "") << model.tactics();
    // This one is a graph launch, with other pointers.
    EXPECT_EQ(Call(model, options).run_and_compare(*model.executor, 0.01), "") << model.tactics();
  }
}

TEST_P(Networks, RandomGraphsMatch) {
  for (uint64_t seed = GetParam(); seed < GetParam() + 2; ++seed) {
    const Model model(passes::optimise(test::random_graph(seed, 8)), emulated_gpu(GetParam()));
    EXPECT_EQ(Call(model, {.seed = seed}).run_and_compare(*model.executor, 0.01), "") << "seed " << seed;
  }
}

INSTANTIATE_TEST_SUITE_P(Architectures, Networks, testing::Values(80, 90), testing::PrintToStringParamName());

}  // namespace
}  // namespace cam::cuda
