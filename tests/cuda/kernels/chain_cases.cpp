// Several regions that the back end merges into one kernel.
#include "base/format.h"
#include "cuda/kernels/cases.h"

namespace cam::test {
namespace {

// `ending` follows the gated value s, and defines y.
std::string gate(std::string_view type, std::string_view pixels, int channels, int hidden,
                 std::string_view ending = "y = relu s") {
  return str(
      "symbol n 1:1:8; input x: {0}[n,{1},{2}]; t = reduce x axes=[1,2]; m = mul t, 0.05;"
      "w = random {0}[{3},1,1,{2}] low=-0.2 high=0.2; b = random {0}[{3}]; c = conv m, w; d = add c, b; e = silu d;"
      "v = random {0}[{2},1,1,{3}] low=-0.2 high=0.2; a = random {0}[{2}]; f = conv e, v; g = add f, a; k = sigmoid g;"
      "s = mul x, k; {4}; output y",
      type, pixels, channels, hidden, ending);
}

std::string expansion(std::string_view type, std::string_view pixels, int depth, int channels, int size, int stride) {
  return str(
      "symbol n 1:1:8; input x: {0}[n,{1},{2}]; w = random {0}[{3},1,1,{2}]; b = random {0}[{3}]; c = conv x, w;"
      "d = add c, b; e = hard_swish d; v = random {0}[{3},{4},{4},1]; a = random {0}[{3}];"
      "f = conv e, v groups={3} before=[{5},{5}] strides=[{6},{6}]; g = add f, a; y = relu g; output y",
      type, pixels, depth, channels, size, size / 2, stride);
}

std::string depthwise_then_norm(std::string_view pixels, int channels) {
  return str(
      "symbol n 1:2:8; input x: f16[n,{0},{1}]; v = random f16[{1},7,7,1]; a = random f16[{1}] low=2 high=3;"
      "c = conv x, v groups={1} before=[3,3]; d = add c, a; z = normalize d axes=[3]; g = random f16[1,1,1,{1}]; e = "
      "mul z, g;"
      "w = random f16[64,{1}]; y = mat_mul e, w transpose_b=true; output y",
      pixels, channels);
}

}  // namespace

KernelCases chain_cases() {
  return {
      {.name = "gate_small",
       .graph = gate("f16", "9,5", 72, 6),
       .tactic = "gate",
       .shapes = {{{"n", 3}}},
       .quick = true},
      {.name = "gate_wide", .graph = gate("f16", "7,7", 968, 232), .tactic = "channels", .shapes = {{{"n", 2}}}},
      {.name = "gate_large_image", .graph = gate("bf16", "50,41", 40, 5), .tactic = "pixels"},
      {.name = "gate_any_image",
       .graph = gate("f16", "h,w", 320, 20, "r = add s, x; y = relu r"),
       .tactic = "gate",
       .shapes = {{{"h", 1}, {"w", 1}}, {{"n", 2}, {"h", 16}, {"w", 15}}}},
      {.name = "expand_3x3",
       .graph = expansion("f16", "11,9", 24, 72, 3, 1),
       .tactic = "expand_depthwise",
       .shapes = {{{"n", 2}}},
       .quick = true},
      {.name = "expand_3x3_stride_2", .graph = expansion("f16", "61,70", 16, 64, 3, 2), .tactic = "expand_depthwise"},
      {.name = "expand_5x5", .graph = expansion("bf16", "7,7", 160, 200, 5, 1), .tactic = "expand_depthwise"},
      {.name = "expand_any_image",
       .graph = expansion("f16", "h,w", 40, 48, 5, 2),
       .tactic = "expand_depthwise",
       .shapes = {{{"h", 1}, {"w", 1}}, {{"n", 2}, {"h", 16}, {"w", 15}}}},
      {.name = "norm_of_reordered_rows",
       .graph = "input x: f16[n,6,5,64], r: f16[n,5,6,96]; v = random f16[96,64]; m = mat_mul x, v transpose_b=true;"
                "t = transpose m order=[0,2,1,3]; s = add t, r; z = normalize s axes=[3]; w = random f16[32,96]; y = "
                "mat_mul z, w transpose_b=true; output y, s",
       .tactic = "wgmma_gemm"},
      {.name = "depthwise_then_norm",
       .graph = depthwise_then_norm("9,7", 96),
       .tactic = "summaries",
       .shapes = {{{"n", 1}}}},
      {.name = "depthwise_then_norm_wide", .graph = depthwise_then_norm("14,13", 128), .tactic = "summaries"},
  };
}

}  // namespace cam::test
