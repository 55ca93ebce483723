// Products that stream their weights, with what they take in before and after, and experts.
#include "base/format.h"
#include "cuda/kernels/cases.h"

namespace cam::test {
namespace {

constexpr double kHalfTolerance = 4e-3;

struct Weights {
  std::string_view coding;
  int bits = 4, block = 32;
  std::string_view scale_type = "f16", zero_type;
};

// Defines `name`, the product of x with `columns` of such weights. `experts` is empty, or their number and a comma.
std::string product(std::string_view name, std::string_view x, const Weights& w, int columns, int depth,
                    std::string_view experts = "") {
  const std::string blocks = str("[{}{},{}]", experts, columns, ceil_div(depth, w.block));
  const int highest = w.coding == "float8e4m3" ? 70 : 255;
  std::string text = str("{0}w = random u8[{1}{2},{3}] low=0 high={4}; {0}s = random {5}{6} low=0.004 high=0.02;", name,
                         experts, columns, depth * w.bits / 8, highest, w.scale_type, blocks);
  if (!w.zero_type.empty())
    text += str("{}z = random {}{} low=0 high={};", name, w.zero_type, blocks, (1 << w.bits) - 1);
  return text + str("{0} = packed_mat_mul {1}, {0}w, {0}s{2}{3} coding={4} block={5} routed={6};", name, x,
                    w.zero_type.empty() ? "" : str(", {}z", name), experts.empty() ? "" : ", chosen", w.coding, w.block,
                    experts.empty() ? 0 : 1);
}

KernelCase narrow(std::string name, std::string_view type, int rows, const Weights& w, int columns, int depth,
                  bool quick = false) {
  return {.name = "streamed_" + name,
          .graph = str("symbol n 1:{}:40; input x: {}[n,{}]; {} y = neg p; output y", rows, type, depth,
                       product("p", "x", w, columns, depth)),
          .tactic = "streamed_product",
          .shapes = {{{"n", 19}}},
          .tolerance = type == "f32"   ? 1e-4
                       : type == "f16" ? kHalfTolerance
                                       : 3e-2,
          .quick = quick};
}

// One element of the row is infinite, and some of its weights are zero.
KernelCase infinite_lone_row(std::string_view type) {
  return {.name = str("streamed_lone_row_infinite_{}", type),
          .graph = str("input u: {0}[1,608], w: {0}[1,1], i: i32[1,1]; r = relu w; e = div w, r;"
                       "x = scatter u, e, i sources=[0,-1]; {1} output p",
                       type, product("p", "x", {"uint4", 4, 32, type, "u8"}, 72, 608)),
          .tactic = "streamed_product",
          .ranges = {{"w", {-1, -0.5}}, {"i", {0, 607}}},
          .quick = true};
}

// With a bias and a residual, and with more tiles than one block's share.
KernelCase prompt(std::string name, std::string_view type, int rows, const Weights& w, int columns, int depth,
                  std::string tactic = "packed_gemm") {
  return {.name = "prompt_" + name,
          .graph = str("symbol n 1:{0}:2000; input x: {1}[n,{2}], r: {1}[n,{3}]; {4} bias = random {1}[1,{3}];"
                       "q = add p, bias; y = add q, r; output y",
                       rows, type, depth, columns, product("p", "x", w, columns, depth)),
          .tactic = std::move(tactic),
          .shapes = {{{"n", 1}}, {{"n", 301}}},
          .tolerance = type == "f16" ? kHalfTolerance : 3e-2};
}

std::string normed(int rows, int depth, bool centred) {
  return str(
      "symbol n 1:{0}:40; input x: f16[n,{1}]; z = normalize x axes=[1] centred={2};"
      "gain = random f16[1,{1}] low=0.5 high=1.5; h = mul z, gain;",
      rows, depth, centred ? 1 : 0);
}

// Two heads of queries are rotated, and a third head goes to a cache.
constexpr std::string_view kRotation = R"(
  input at: i64[n,1,1], cache: f16[n,8,32], angles: f32[n,1,16]
  w = random f16[96,128] low=-0.2 high=0.2; p = mat_mul h, w transpose_b=true; heads = reshape p shape=[n,3,32]
  a = slice heads shape=[n,2,16]; b = slice heads starts=[0,0,16] shape=[n,2,16]; c = cos angles; s = sin angles
  ac = mul a, c; bs = mul b, s; as = mul a, s; bc = mul b, c; first = sub ac, bs; second = add as, bc
  q: f16 = concat first, second axis=2
  v = slice heads starts=[0,2,0] shape=[n,1,32]; written = scatter cache, v, at sources=[0,-1,2]
  output q, written)";

KernelCase experts(std::string name, int tokens, std::string_view type, const std::string& multiply,
                   std::string tactic) {
  return {.name = "experts_" + name,
          .graph = str("symbol n 1:{0}:300; input x: {1}[n,1,288], chosen: i32[n,2]; {2} bias = random {1}[5,136];"
                       "at = reshape chosen shape=[n,2,1]; own = gather bias, at sources=[-1,2] shape=[n,2,136];"
                       "y = add p, own; output y",
                       tokens, type, multiply),
          .tactic = std::move(tactic),
          .shapes = {{{"n", 90}}},
          .ranges = {{"chosen", {0, 3}}},
          .tolerance = type == "f32" ? 1e-4 : kHalfTolerance};
}

std::string plain_experts(std::string_view type) {
  return str("w = random {}[5,136,288] low=-0.1 high=0.1; p = packed_mat_mul x, w, chosen routed=1;", type);
}

}  // namespace

KernelCases decoder_cases() {
  KernelCases cases{
      narrow("uint4", "f16", 1, {"uint4"}, 72, 608, true),
      narrow("uint4_zeros", "f16", 8, {"uint4", 4, 16, "f32", "u8"}, 40, 288),
      narrow("uint4_real_zeros", "f16", 16, {"uint4", 4, 96, "f16", "f16"}, 23, 2080),
      narrow("uint4_bf16", "bf16", 2, {"uint4", 4, 128, "bf16"}, 48, 512),
      narrow("uint4_fp32", "f32", 2, {"uint4", 4, 32, "f32"}, 48, 576),
      narrow("lone_row_zeros", "f16", 1, {"uint4", 4, 64, "f32", "u8"}, 41, 9152),
      narrow("lone_row_real_zeros", "f16", 1, {"uint4", 4, 96, "f16", "f16"}, 23, 2080),
      narrow("lone_row_bf16", "bf16", 1, {"uint4", 4, 128, "bf16", "u8"}, 48, 640),
      narrow("lone_row_by_column", "f16", 1, {"uint4", 4, 352}, 33, 352),
      infinite_lone_row("f16"),
      infinite_lone_row("bf16"),
      narrow("lone_row_small_blocks", "f16", 1, {"uint4", 4, 16}, 32, 288),
      {.name = "streamed_many_tiles",
       .graph = "input x: f16[1,96];" + product("y", "x", {"uint4"}, 34001, 96) + "output y",
       .tactic = "streamed_product",
       .tolerance = kHalfTolerance},
      narrow("uint2", "f16", 1, {"uint2", 2}, 32, 640),
      narrow("uint8_by_column", "f16", 4, {"uint8", 8, 272, "f32", "u8"}, 33, 272),
      narrow("float4", "f16", 1, {"float4e2m1", 4, 16, "f8e4m3"}, 32, 352),
      narrow("float8", "f16", 1, {"float8e4m3", 8, 128}, 32, 384),
      narrow("unstaged", "f16", 16, {"uint4"}, 32, 4096),
      {.name = "streamed_long_rows",
       .graph = "symbol n 1:8:40; input x: f16[n,3104]; w = random f16[48,3104] low=-0.05 high=0.05;"
                "y = mat_mul x, w transpose_b=true; output y",
       .tactic = "streamed_product 8x",
       .shapes = {{{"n", 11}}},
       .tolerance = kHalfTolerance},
      prompt("uint4", "f16", 70, {"uint4"}, 76, 608),
      prompt("uint4_zeros", "f16", 150, {"uint4", 4, 16, "f32", "u8"}, 262, 288),
      prompt("uint4_bf16", "bf16", 40, {"uint4", 4, 128, "bf16"}, 48, 512),
      prompt("uint4_bf16_zeros", "bf16", 40, {"uint4", 4, 96, "bf16", "u8"}, 48, 96),
      prompt("uint8", "f16", 40, {"uint8", 8, 64}, 40, 1152, "split4"),
      prompt("uint8_by_column", "f16", 40, {"uint8", 8, 272, "f16", "u8"}, 36, 272),
      prompt("wide", "f16", 500, {"uint4"}, 4100, 160, "packed_gemm 128x256"),
      {.name = "prompt_alone",
       .graph = "input x: f16[1100,512];" + product("y", "x", {"uint4"}, 512, 512) + "output y",
       .tactic = "packed_gemm 128x256",
       .tolerance = kHalfTolerance},
      prompt("float4", "f16", 70, {"float4e2m1", 4, 16, "f8e4m3"}, 32, 352, "+ wgmma_gemm"),
      {.name = "streamed_gate",
       .graph = normed(8, 2304, false) + product("g", "h", {"uint4"}, 36, 2304) +
                product("u", "h", {"uint4"}, 36, 2304) + "a = silu g; y = mul a, u; output y",
       .tactic = "streamed_product",
       .shapes = {{{"n", 11}}},
       .tolerance = kHalfTolerance},
      {.name = "streamed_lone_gate",
       .graph = normed(1, 2304, false) + product("g", "h", {"uint4"}, 36, 2304) +
                product("u", "h", {"uint4"}, 36, 2304) + "a = silu g; y = mul a, u; output y",
       .tactic = "streamed_product",
       .tolerance = kHalfTolerance},
      {.name = "streamed_halves",
       .graph = normed(2, 128, true) +
                "w = random f16[96,128] low=-0.2 high=0.2; p = mat_mul h, w transpose_b=true; g = slice p shape=[n,48];"
                "u = slice p starts=[0,48] shape=[n,48]; a = silu g; y = mul a, u; output y",
       .tactic = "streamed_product",
       .shapes = {{{"n", 5}}},
       .tolerance = kHalfTolerance},
      {.name = "streamed_rotation",
       .graph = normed(2, 128, false) + std::string(kRotation),
       .tactic = "streamed_product",
       .shapes = {{{"n", 5}}},
       .ranges = {{"at", {0, 7}}},
       .tolerance = kHalfTolerance,
       .quick = true},
      experts("few", 1, "f16", plain_experts("f16"), "streamed_product"),
      experts("fp32", 40, "f32", plain_experts("f32"), "grouped_product"),
      experts("narrow", 40, "f16", product("p", "x", {"uint4"}, 136, 288, "5,"), "grouped_product"),
      experts("many", 40, "f16", plain_experts("f16"), "grouped_product"),
  };
  cases.back().quick = true;
  return cases;
}

}  // namespace cam::test
