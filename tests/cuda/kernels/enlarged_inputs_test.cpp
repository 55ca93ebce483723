// The rewrites of convolutions of enlarged pictures. They apply only to large ones, so each graph is typically large
// and is run small.
#include "cuda/rewrites/enlarged_inputs.h"

#include <gtest/gtest.h>

#include "base/format.h"
#include "ir/interpreter.h"
#include "passes/rewrite.h"
#include "support/graphs.h"

namespace cam::test {
namespace {

// Checks that the results stay, and gives the multiplications that are left at the typical shape, as a share.
double work_after(void (*rewrite)(ir::Graph&), const std::string& text) {
  const auto work_of = [](const ir::Graph& graph) {
    double work = 0;
    passes::for_each_node(graph.body, [&](const ir::Node& node) {
      if (!node.op.is<ir::Conv>() && !node.op.is<ir::MatMul>()) return;
      const ir::Shape& weights = node.inputs[1].shape();
      work += static_cast<double>(ir::element_count(node.output().shape()).typical() *
                                  ir::element_count({weights.begin() + 1, weights.end()}).typical());
    });
    return work;
  };
  const ir::Graph before = ir::parse("symbol n 1:10000000:inf; " + text);
  ir::Graph after = ir::clone(before);
  rewrite(after);
  const std::vector<Tensor> inputs = random_inputs(before, {.symbols = {{"n", 2}}});
  EXPECT_EQ(difference(ir::interpret(after, inputs), ir::interpret(before, inputs)), "") << text;
  return work_of(after) / work_of(before);
}

std::string repeated(int down, int across, int size, int before) {
  return str(
      "input x: f32[n,3,4,5]; r = reshape x shape=[n,3,1,4,1,5]; e = expand r shape=[n,3,{0},4,{1},5];"
      "u = reshape e shape=[n,{2},{3},5]; w = random f32[6,{4},{4},5]; b = random f32[1,1,1,6];"
      "c = conv u, w before=[{5},{5}] after=[{6},{6}]; s = add c, b; y = relu s; output y",
      down, across, 3 * down, 4 * across, size, before, size - 1 - before);
}

TEST(RepeatedPixels, AreConvolvedOnce) {
  EXPECT_DOUBLE_EQ(work_after(cuda::convolve_before_repeating, repeated(2, 2, 3, 1)), 4.0 / 9);
  EXPECT_EQ(work_after(cuda::convolve_before_repeating, repeated(1, 1, 3, 1)), 1);
  for (const int size : {2, 4, 5}) {
    for (int before = 0; before < size; ++before) {
      EXPECT_LT(work_after(cuda::convolve_before_repeating, repeated(3, 2, size, before)), 1);
      EXPECT_LT(work_after(cuda::convolve_before_repeating, repeated(1, 4, size, before)), 1);
    }
  }
}

TEST(RepeatedPixels, AreToldFromTiledPictures) {
  EXPECT_EQ(work_after(cuda::convolve_before_repeating,
                       "input x: f32[n,1,4,5]; e = expand x shape=[n,2,4,5]; u = reshape e shape=[n,8,5];"
                       "w = random f32[6,3,5]; y = conv u, w before=[1]; output y"),
            1);
}

std::string resized(std::string_view shares) {
  return str(
      "input x: f32[n,8,2], z: f32[n,6,8]; i = constant i32[1,1,6] {{0,0,0,1,1,1}}; j = constant i32[1,1,6] "
      "{{0,1,1,0,0,1}};"
      "f = random f32[{}]; p = gather x, i sources=[0,1,-1] shape=[n,8,6]; q = gather x, j sources=[0,1,-1] "
      "shape=[n,8,6];"
      "m = mul p, f; s = add m, q; t = transpose s order=[0,2,1]; k = concat z, t axis=2; w = random f32[16,1,16];"
      "y = conv k, w; output y",
      shares);
}

TEST(ResizedPictures, AreStoredAsNarrowAsTheirResult) {
  for (const DataType result : {DataType::kF16, DataType::kF32}) {
    ir::Graph graph = ir::parse(
        str("input x: f16[4,512,1024], i: i32[1,2048,1]; p = gather x, i sources=[0,-1,2] shape=[4,2048,1024];"
            "w = random f16[1024,1,1024]; b = random f32[1024]; s: f32 = conv p, w; y: {} = add s, b; output y",
            short_name(result)));
    cuda::project_before_resizing(graph);
    std::vector<DataType> projected;
    passes::for_each_node(graph.body, [&](const ir::Node& node) {
      if (node.op.is<ir::MatMul>()) projected.push_back(node.output().type());
    });
    EXPECT_EQ(projected, std::vector{result});
  }
}

TEST(ResizedPictures, AreProjectedFirstIfAllChannelsAreTreatedAlike) {
  EXPECT_DOUBLE_EQ(work_after(cuda::project_before_resizing, resized("1,1,6")), 2.0 / 3);
  EXPECT_EQ(work_after(cuda::project_before_resizing, resized("1,8,6")), 1);
}

}  // namespace
}  // namespace cam::test
