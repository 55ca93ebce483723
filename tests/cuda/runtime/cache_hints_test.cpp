#include "cuda/runtime/cache_hints.h"

#include <gtest/gtest.h>

namespace cam::cuda {
namespace {

using enum Argument::Kind;

constexpr int64_t kL2Bytes = 1 << 16;

// Kernel k reads constant k, and the constants lie in that order. A negative size is a kernel that takes no hints.
class Layers {
 public:
  explicit Layers(const std::vector<int64_t>& sizes, bool are_inputs = false) : memory_(8 * kL2Bytes) {
    program_.segments.resize(2);
    program_.flow.setup = 1;
    for (const int64_t size : sizes) {
      Launch launch{.arguments = {{.kind = kPointer, .buffer = static_cast<BufferId>(addresses_.size())}}};
      if (size > 0) launch.arguments.insert(launch.arguments.end(), {{.kind = kPrefetch}, {.kind = kBackwards}});
      program_.segments[0].emplace_back().variants.emplace_back().launches = {launch};
      program_.flow.buffers.push_back({.kind = are_inputs ? lower::Buffer::Kind::kInput : lower::Buffer::Kind::kWeight,
                                       .type = DataType::kF16,
                                       .count = std::abs(size) / 2});
      addresses_.push_back(are_inputs ? nullptr : &memory_[program_.weight_bytes]);
      program_.weight_bytes += are_inputs ? 0 : std::abs(size);
    }
    Target target;
    target.l2_bytes = kL2Bytes;
    give_cache_hints(program_, addresses_, target);
  }

  std::pair<BufferId, int64_t> prefetch(int kernel) const {
    return {argument(kernel, 1).buffer, argument(kernel, 1).value.value()};
  }
  bool is_backwards(int kernel) const { return argument(kernel, 2).value.is(1); }

 private:
  const Argument& argument(int kernel, int k) const {
    return program_.segments[0][kernel].variants[0].launches[0].arguments[k];
  }

  std::vector<std::byte> memory_;
  std::vector<void*> addresses_;
  CompiledProgram program_;
};

TEST(CacheHints, PrefetchTheNextLayerButOneWithTheSmallKernelsBeforeIt) {
  const Layers layers({1024, 2048, -512, 4096, 65536, -32768, 1024});
  EXPECT_EQ(layers.prefetch(0), std::pair(2, int64_t{512 + 4096}));
  EXPECT_EQ(layers.prefetch(1).second, 0);
  EXPECT_EQ(layers.prefetch(3), std::pair(6, int64_t{1024}));
  EXPECT_EQ(layers.prefetch(4).second, 0);
}

TEST(CacheHints, PrefetchTheNextLayerWhereMostWeightsAreLarge) {
  const Layers layers({12288, 4096, 16384, 16384, 32768});
  EXPECT_EQ(layers.prefetch(0), std::pair(1, int64_t{4096}));
  EXPECT_EQ(layers.prefetch(1), std::pair(2, int64_t{16384}));
  EXPECT_EQ(layers.prefetch(3).second, 0);
}

TEST(CacheHints, PrefetchOneInputAtATimeIfTheWeightsAreInputs) {
  const Layers layers({8192, 8192, -512, 6000, 8192, 65536, 8192, 8192}, /*are_inputs=*/true);
  EXPECT_EQ(layers.prefetch(0), std::pair(3, int64_t{6000}));
  EXPECT_EQ(layers.prefetch(1), std::pair(4, int64_t{8192}));
  EXPECT_EQ(layers.prefetch(3).second, 0);
  EXPECT_EQ(Layers({8192, 8192, 8192, 65536}, /*are_inputs=*/true).prefetch(0).second, 0);
}

TEST(CacheHints, PrefetchNothingIfAllTheWeightsStayInL2) {
  EXPECT_EQ(Layers({1024, 2048, 4096}).prefetch(0).second, 0);
}

TEST(CacheHints, TurnBackAfterEachKernelThatWentForwards) {
  const Layers layers({1024, 1024, 1024, -1024, 1024});
  EXPECT_TRUE(layers.is_backwards(0));
  EXPECT_FALSE(layers.is_backwards(1));
  EXPECT_TRUE(layers.is_backwards(2));
  EXPECT_TRUE(layers.is_backwards(4));
}

}  // namespace
}  // namespace cam::cuda
