// Products and convolutions on wgmma and mma.sync, with the rewrites that serve them.
#include "cuda/kernels/cases.h"
#include "cuda/kernels/product_graphs.h"

namespace cam::test {
namespace {

constexpr double kRounded = 4e-3;  // Two FP16 or TF32 roundings in a row.

std::string shortcut(std::string_view window, std::string_view attributes) {
  return str(
      "input x: f16[n,9,11,24], h: f16[n,5,6,32]; u = random f16[48,{},32]; v = random f16[48,1,1,24];"
      "a = random f16[48]; b = random f16[48]; c = conv h, u {}; d = conv x, v strides=[2,2]; e = add c, a;"
      "f = add d, b; s = add e, f; y = relu s; output y",
      window, attributes);
}

// Two products around a norm whose result is also the second's residual. `mean` is added to every row.
std::string norm_between(int columns, double mean, bool centred, int rows = 37) {
  return str(
      "symbol n 1:{3}:20000; input x: f16[n,32]; u = random f16[{0},32]; m = mat_mul x, u transpose_b=true;"
      "s = add m, {1}; z = normalize s axes=[1] centred={2}; g = random f16[1,{0}]; h = random f16[1,{0}];"
      "e = mul z, g; f = add e, h; w = random f16[{0},{0}] low=-0.1 high=0.1; o = mat_mul f, w transpose_b=true;"
      "b = random f16[1,{0}]; t = add o, b; y = add t, f; output y",
      columns, mean, centred, rows);
}

KernelCases matrix_cases() {
  const std::string many_rows = "symbol n 1:20000:20000;" + linear("f16", "n", 72, 136);
  const std::string unsigned_conv =
      "input a: u8[2,7,6,32], b: i8[48,3,3,32]; m = conv a, b before=[1,1]; f: f32 = cast m; g = mul f, 0.001953125;"
      "y = quantize g, 1.0, u8(0); output y";
  const decltype(KernelCase::ranges) bytes = {{"a", {0, 255}}, {"b", {-128, 127}}};
  return {
      {.name = "wgmma_ragged",
       .graph = "symbol n 1:70:200;" + linear("f16", "n", 136, 72),
       .tactic = "wgmma_gemm",
       .shapes = {{{"n", 1}}, {{"n", 193}}},
       .quick = true},
      {.name = "wgmma_odd_columns", .graph = linear("bf16", "67", 40, 101), .tactic = "lane8", .quick = true},
      {.name = "wgmma_few_odd_columns", .graph = linear("f16", "67", 40, 21), .tactic = "lane2"},
      {.name = "wgmma_odd_columns_split", .graph = linear("f16", "33", 712, 63), .tactic = "split2"},
      {.name = "wgmma_odd_columns_behind_norm",
       .graph =
           "input x: f16[37,32]; u = random f16[64,32]; m = mat_mul x, u transpose_b=true; z = normalize m axes=[1];"
           "w = random f16[77,64]; y = mat_mul z, w transpose_b=true; output y",
       .tactic = "wgmma_gemm",
       .tolerance = kRounded},
      {.name = "wgmma_tf32", .graph = linear("f32", "70", 52, 36), .tactic = "wgmma_gemm", .tolerance = 2e-3},
      {.name = "wgmma_split", .graph = linear("f16", "33", 712, 64), .tactic = "split3", .quick = true},
      {.name = "wgmma_split_eight", .graph = linear("f16", "49", 2048, 128), .tactic = "split8"},
      {.name = "wgmma_ping_pong", .graph = many_rows, .tactic = "pingpong", .shapes = {{{"n", 65}}}},
      {.name = "wgmma_shared_b", .graph = many_rows, .tactic = "pair2x1", .shapes = {{{"n", 129}}}},
      {.name = "wgmma_shared_a", .graph = many_rows, .tactic = "pair1x2 resident", .shapes = {{{"n", 3}}}},
      {.name = "wgmma_batched",
       .graph = "input a: f16[n,3,50,24], b: f16[n,3,40,24]; y = mat_mul a, b transpose_b=true; output y",
       .tactic = "wgmma_gemm"},
      {.name = "wgmma_int8",
       .graph = "input a: i8[90,80], b: i8[48,80], r: i8[90,48]; m = mat_mul a, b transpose_b=true; f: f32 = cast m;"
                "g = mul f, 0.0009765625; h: f32 = cast r; s = add g, h; y = quantize s, 1.0, i8(0); output y",
       .tactic = "lane16",
       .ranges = {{"a", {-128, 127}}, {"b", {-128, 127}}, {"r", {-128, 127}}},
       .quick = true},
      // The factors are small integers, so that no sum is rounded.
      {.name = "mma_fp8",
       .graph = "input i: i8[90,80], j: i8[48,80]; a: f8e4m3 = cast i; b: f8e4m3 = cast j;"
                "y: f32 = mat_mul a, b transpose_b=true; output y",
       .tactic = "mma_gemm",
       .ranges = {{"i", {-8, 8}}, {"j", {-8, 8}}}},
      {.name = "wgmma_unsigned", .graph = unsigned_conv, .tactic = "wgmma_gemm", .ranges = bytes, .quick = true},
      {.name = "mma_unsigned", .graph = unsigned_conv, .tactic = "mma_gemm", .ranges = bytes, .quick = true},
      {.name = "mma_unaligned", .graph = linear("f16", "45", 37, 23), .tactic = "mma_gemm", .quick = true},
      {.name = "mma_split",
       .graph = "symbol n 1:33:3000; symbol k 0:1000:1100; input a: f16[n,k], b: f16[k,40]; y = mat_mul a, b; output y",
       .tactic = "mma_gemm 32x32 split6",
       .shapes = {{{"k", 0}}, {{"k", 70}, {"n", 1}}, {{"k", 40}, {"n", 2900}}},
       .quick = true},
      // As sm_120, each persistent block takes several tiles of the first: of fewer steps than it has stages.
      {.name = "mma_many_tiles",
       .graph = "symbol n 1:70000:70000;" + linear("f16", "n", 40, 8),
       .tactic = "mma_gemm",
       .shapes = {{{"n", 1}}}},
      {.name = "mma_many_steps", .graph = "symbol n 1:70:200;" + linear("f16", "n", 328, 200), .tactic = "mma_gemm"},
      {.name = "mma_dynamic_depth",
       .graph = "symbol k 0:20:90; input a: f16[2,33,k], b: f16[2,k,n]; y = mat_mul a, b; output y",
       .tactic = "mma_gemm",
       .shapes = {{{"k", 0}}, {{"k", 77}, {"n", 15}}}},
      {.name = "folded_norm",
       .graph = norm_between(96, 0, true),
       .tactic = "wgmma_gemm",
       .shapes = {{{"n", 131}}},
       .tolerance = kRounded,
       .quick = true},
      {.name = "folded_rms_norm", .graph = norm_between(64, 0.5, false), .tactic = "wgmma_gemm", .tolerance = kRounded},
      // The last tile of a row has fewer summaries than the others.
      {.name = "folded_norm_in_turns",
       .graph = norm_between(160, 3, true, 9000),
       .tactic = "x96 pingpong",
       .shapes = {{{"n", 1}}, {{"n", 131}}},
       .tolerance = 4 * kRounded},
      {.name = "folded_norm_loaded_late",
       .graph = norm_between(544, 0.5, true, 300),
       .tactic = "128x192 g2",
       .shapes = {{{"n", 1}}},
       .tolerance = 2 * kRounded},
      // The input's own rounding, of 1/32 here, sets the tolerance. A sum of squares would lose the variance.
      {.name = "folded_norm_large_mean",
       .graph = norm_between(128, 40, true),
       .tactic = "wgmma_gemm",
       .tolerance = 5e-2},
  };
}

// A convolution whose input has a few infinities and NaNs.
KernelCase spoilt(std::string name, std::string_view type, std::string_view input, std::string_view filter,
                  std::string_view attributes, std::string tactic) {
  return {.name = std::move(name),
          .graph = str("input a: {0}[{1}], u: f32[{1}]; i = less u, -0.996; j = less 0.997, u; big = div a, {0}(0);"
                       "nan = sub big, big; f = select i, big, a; x = select j, nan, f; w = random {0}[{2}];"
                       "y = conv x, w {3}; output y",
                       type, input, filter, attributes),
          .tactic = std::move(tactic),
          .tolerance = type == "f32" ? -1 : kRounded,
          .quick = true};
}

KernelCases gap_cases() {
  const std::string stem = "strides=[2,2] before=[1,1]";
  const std::string transposed = "transposed=true strides=[2,2] before=[1,1] output=[12,14]";
  return {
      spoilt("gaps_in_stem", "f16", "2,21,18,3", "16,3,3,3", stem, "wgmma_gemm"),
      spoilt("gaps_in_fp32", "f32", "2,21,18,3", "16,3,3,3", stem, "tiled_product"),
      spoilt("gaps_between_groups", "bf16", "1,9,8,64", "64,3,3,4", "groups=16 before=[1,1]", "wgmma_gemm"),
      spoilt("gaps_in_one_pixel", "f16", "40,1,1,32", "32,1,1,8", "groups=4", "wgmma_gemm"),
      spoilt("gaps_in_phases", "f16", "1,6,7,64", "16,4,4,64", transposed, "split"),
      spoilt("gaps_in_grouped_phases", "f16", "1,6,7,64", "32,4,4,8", transposed + " groups=8", "wgmma_gemm"),
  };
}

KernelCases activation_products() {
  const auto both_transposed = [](std::string_view type, std::string_view a, std::string_view b) {
    return str("input a: {0}[{1}], b: {0}[{2}]; t = transpose a order=[0,2,1]; y = mat_mul t, b; output y", type, a, b);
  };
  const std::string many_rows = "input a: f16[9000,40], b: f16[40,256]; y = mat_mul a, b; output y";
  return {
      {.name = "activations_batched",
       .graph = "input a: f16[n,70,136], b: f16[n,136,72]; m = mat_mul a, b; y = relu m; output y",
       .tactic = "lane8 transposed_b",
       .quick = true},
      {.name = "activations_both_transposed",
       .graph = both_transposed("bf16", "2,75,136", "2,75,200"),
       .tactic = "128x128 g2 s2 half lane8 transposed_ab",
       .quick = true},
      {.name = "activations_odd_columns",
       .graph =
           "input a: f16[50,24], c: f16[24,48]; b = slice c starts=[0,0] shape=[24,44]; y = mat_mul a, b; output y",
       .tactic = "wgmma_gemm"},
      {.name = "activations_split", .graph = both_transposed("f16", "1,700,64", "1,700,64"), .tactic = "split"},
      {.name = "activations_shared_b", .graph = many_rows, .tactic = "pair2x1"},
      {.name = "activations_shared_a", .graph = both_transposed("f16", "1,24,9000", "1,24,256"), .tactic = "pair1x2"},
      {.name = "activations_gram",
       .graph = "input a: f16[8300,24]; t = transpose a order=[1,0]; y = mat_mul t, a; output y",
       .tactic = "transposed_ab"},
      {.name = "gathers_leave_the_epilogue",
       .graph = "input x: f16[8192,8], t: f16[9,256], i: i32[8192,1], j: i32[8192,1]; w = random f16[256,8];"
                "p = gather t, i sources=[-1,1] shape=[8192,256]; q = gather t, j sources=[-1,1] shape=[8192,256];"
                "s = add p, q; m = mat_mul x, w transpose_b=true; y = add m, s; output y",
       .tactic = "pointwise",
       .ranges = {{"i", {0, 8}}, {"j", {0, 8}}},
       .tolerance = kRounded},
      {.name = "activations_copied",
       .graph = both_transposed("f32", "2,260,256", "2,260,256"),
       .tactic = "swapped",
       .tolerance = 2e-3},
      {.name = "tf32_second_transposed",
       .graph = "input a: f32[2,70,100], b: f32[2,100,204], r: f32[1,1,204]; m = mat_mul a, b; y = add m, r; output y",
       .tactic = "transposed_a swapped",
       .tolerance = 2e-3,
       .quick = true},
      {.name = "tf32_first_transposed",
       .graph = "input a: f32[2,300,132], b: f32[2,48,300]; t = transpose a order=[0,2,1];"
                "y = mat_mul t, b transpose_b=true; output y",
       .tactic = "lane4 transposed_a",
       .tolerance = 2e-3},
      {.name = "tf32_transposed_in_many_tiles",
       .graph = "input a: f32[3,136,40], b: f32[3,40,6000]; y = mat_mul a, b; output y",
       .tactic = "pingpong",
       .tolerance = 2e-3},
      {.name = "tf32_both_transposed",
       .graph = both_transposed("f32", "2,75,68", "2,75,100"),
       .tactic = "mma_gemm",
       .tolerance = 2e-3},
      {.name = "odd_depth_of_two_activations",
       .graph = "input a: f16[2,256,259], b: f16[2,259,257]; y = mat_mul a, b; output y",
       .tactic = "wgmma_gemm"},
      {.name = "few_rows_loaded",
       .graph = "symbol n 1:9:20;" + linear("f16", "n", 520, 72),
       .tactic = "wgmma_gemm",
       .shapes = {{{"n", 20}}}},
      {.name = "pixels_folded",
       .graph = convolution("f16", "1,130,128,1", 1, "2,5,1", "before=[1,2]"),
       .tactic = "wgmma_gemm",
       .quick = true},
      {.name = "pixels_folded_for_a_long_window",
       .graph = convolution("f16", "2,8200,8", 3, "9,8", "before=[3]"),
       .tactic = "wgmma_gemm"},
      {.name = "one_channel",
       .graph = convolution("f16", "2,13,21,1", 1, "3,5,1", "before=[1,2]"),
       .tactic = "depthwise"},
      {.name = "scaled_factor",
       .graph =
           "input a: f16[2,40,48], b: f16[2,56,48]; s = mul b, f16(0.25); y = mat_mul a, s transpose_b=true; output y",
       .tactic = "wgmma_gemm"},
      {.name = "small_products_odd",
       .graph = "symbol n 1:901:1000; input a: f16[n,19,7], b: f16[n,7,13], r: f16[1,1,13]; m = mat_mul a, b;"
                "y = add m, r; output y",
       .tactic = "small_products",
       .shapes = {{{"n", 1}}},
       .quick = true},
      {.name = "small_products_in_several_tiles",
       .graph = "input a: bf16[3,2,49,40], b: bf16[3,2,49,40]; y = mat_mul a, b transpose_b=true; output y",
       .tactic = "small_products"},
      {.name = "small_products_shared_factor",
       .graph = "input a: f32[1,18,21], b: f32[5,18,10]; t = transpose a order=[0,2,1]; y = mat_mul t, b; output y",
       .tactic = "small_products",
       .tolerance = 2e-3},
  };
}

KernelCases gated_cases() {
  const auto swiglu = [](int rows, int depth, int columns) {
    return str(
        "input x: f16[{0},{1}]; u = random f16[{2},{1}] low=-0.2 high=0.2; v = random f16[{2},{1}];"
        "g = mat_mul x, u transpose_b=true; h = mat_mul x, v transpose_b=true; s = silu g; y = mul s, h; output y",
        rows, depth, columns);
  };
  return {
      {.name = "gated_twins", .graph = swiglu(70, 72, 104), .tactic = "twin", .tolerance = kRounded, .quick = true},
      {.name = "gated_odd", .graph = swiglu(33, 40, 37), .tactic = "lane2 twin", .tolerance = kRounded},
      {.name = "gated_split", .graph = swiglu(33, 712, 64), .tactic = "split2", .tolerance = kRounded},
      {.name = "gated_shared", .graph = swiglu(9000, 24, 128), .tactic = "pair2x1", .tolerance = kRounded},
      {.name = "gated_halves_behind_norm",
       .graph = "input x: f16[2,20,32]; u = random f16[64,32]; m = mat_mul x, u transpose_b=true;"
                "z = normalize m axes=[2]; w = random f16[96,64] low=-0.2 high=0.2; o = mat_mul z, w transpose_b=true;"
                "b = random f16[1,1,96]; t = add o, b; l = slice t starts=[0,0,0] shape=[2,20,48];"
                "r = slice t starts=[0,0,48] shape=[2,20,48]; g = gelu r; y = mul l, g; output y",
       .tactic = "twin",
       .tolerance = 2 * kRounded,
       .quick = true},
  };
}

// Queries and keys are rotated as transformers spells it, and the values pass.
std::string rotary(const std::string& rows, int head, int rotated, const std::string& tables) {
  std::string text =
      str("input x: f16[2,{0},40]; {3}; w = random f16[{1},40] low=-0.3 high=0.3; b = random f16[{1}];"
          "m = mat_mul x, w transpose_b=true; a = add m, b; p = reshape a shape=[2,{0},5,{2}];"
          "v = slice p starts=[0,0,4,0] shape=[2,{0},1,{2}]",
          rows, 5 * head, head, tables);
  for (const auto& [name, first, heads] : {std::tuple{"q", 0, 3}, std::tuple{"k", 3, 1}}) {
    const auto part = [&, first = first, heads = heads](int start, int count) {
      return str("slice p starts=[0,0,{},{}] shape=[2,{},{},{}]", first, start, rows, heads, count);
    };
    text +=
        str("; {0}0 = {1}; {0}1 = {2}; {0}2 = {3}; {0}3 = neg {0}2; {0}4 = concat {0}3, {0}1 axis=3;"
            "{0}5 = mul {0}0, c; {0}6 = mul {0}4, s; {0}7 = add {0}5, {0}6",
            name, part(0, rotated), part(0, rotated / 2), part(rotated / 2, rotated / 2));
    text += rotated == head ? str("; {0}8 = relu {0}7", name)
                            : str("; {0}9 = {1}; {0}8 = concat {0}7, {0}9 axis=3", name, part(rotated, head - rotated));
    text += str("; {0} = transpose {0}8 order=[0,2,1,3]", name);
  }
  return text + "; output q, k, v";
}

KernelCases rotary_cases() {
  return {
      {.name = "rotary_constant",
       .graph = rotary("37", 64, 64, "h = random f16[1,37,1,32]; c = concat h, h axis=3; s = random f16[1,37,1,64]"),
       .tactic = "twin",
       .tolerance = 2 * kRounded,
       .quick = true},
      {.name = "rotary_dynamic",
       .graph = "symbol n 9:20:300;" +
                rotary("n", 48, 48, "input h: f16[2,n,1,24], s: f16[1,n,1,48]; c = concat h, h axis=3"),
       .tactic = "twin",
       .shapes = {{{"n", 9}}, {{"n", 131}}},
       .tolerance = 2 * kRounded},
      {.name = "rotary_partial",
       .graph = rotary("20", 64, 16, "c = random f16[1,20,1,16]; s = random f16[1,20,1,16]"),
       .tactic = "twin",
       .tolerance = 2 * kRounded},
      {.name = "rotary_by_scalar",
       .graph = rotary("20", 16, 16, "input c: f16[1,20,1,16]; s = random f16[1,1,1,1]"),
       .tactic = "twin",
       .tolerance = 2 * kRounded},
      {.name = "rotary_stacked",
       .graph = "input x: f16[20,40], c: f16[20,1,1,8]; w = random f16[48,40] low=-0.3 high=0.3;"
                "m = mat_mul x, w transpose_b=true; p = reshape m shape=[20,3,2,8]; t = transpose p order=[0,2,1,3];"
                "l = slice t starts=[0,0,0,0] shape=[20,1,3,8]; h = slice t starts=[0,1,0,0] shape=[20,1,3,8];"
                "e = mul h, c; f = sub l, e; g = add l, h; y = concat f, g axis=1; output y",
       .tactic = "twin",
       .tolerance = 2 * kRounded},
      {.name = "rotary_unaligned",
       .graph = rotary("20", 24, 24, "c = random f16[1,20,1,24]; s = random f16[1,20,1,24]"),
       .tolerance = 2 * kRounded},
  };
}

// A group norm of `a`, which is [2,height,width,channels] and lies far from zero.
std::string normed_groups(const std::string& producer, int height, int width, int groups, int each) {
  return str(
      "{0}; b = random f16[{4}] low=7 high=9; a = add c, b; g = reshape a shape=[2,{1},{2},{3}];"
      "z = normalize g axes=[1,3]; y = silu z; output y",
      producer, height * width, groups, each, groups * each);
}

KernelCases summarised_group_cases() {
  const auto convolved = [](int height, int width, int channels) {
    return str("input x: f16[2,{},{},16]; w = random f16[{},3,3,16] low=-0.2 high=0.2; c = conv x, w before=[1,1]",
               height, width, channels);
  };
  return {
      {.name = "summarised_fours",
       .graph = normed_groups(convolved(93, 104, 56), 93, 104, 14, 4),
       .tactic = "patch",
       .tolerance = 8 * kRounded},
      {.name = "summarised_product",
       .graph = normed_groups("input x: f16[2,2056,8]; w = random f16[256,8]; c = mat_mul x, w transpose_b=true", 1,
                              2056, 16, 16),
       .tactic = "lane8",
       .tolerance = 8 * kRounded,
       .quick = true},
      {.name = "summarised_one_group",
       .graph = normed_groups(convolved(128, 128, 32), 128, 128, 1, 32),
       .tolerance = 8 * kRounded},
      {.name = "summarised_interleaved",
       .graph = normed_groups(
           "input x: f16[2,4104,1,8]; u = random f16[64,8]; v = random f16[64,8]; l = mat_mul x, u transpose_b=true;"
           "r = mat_mul x, v transpose_b=true; c = concat l, r axis=2",
           4104, 2, 8, 8),
       .tolerance = 8 * kRounded},
  };
}

KernelCases window_products() {
  return {
      {.name = "im2col_strided",
       .graph = "symbol h 3:9:20; symbol v 3:12:20;" +
                convolution("f16", "n,h,v,24", 40, "3,3,24", "strides=[2,1] before=[1,1]"),
       .tactic = "wgmma_gemm",
       .shapes = {{{"n", 1}, {"h", 4}, {"v", 17}}},
       .quick = true},
      {.name = "im2col_empty_picture",
       .graph = "symbol h 0:9:40; symbol v 0:9:40;" +
                convolution("f16", "2,h,v,16", 16, "2,2,16", "strides=[2,2] before=[1,1]"),
       .tactic = "wgmma_gemm",
       .shapes = {{{"h", 0}}, {{"v", 0}}}},
      {.name = "im2col_dilated",
       .graph = convolution("f16", "2,13,10,72", 24, "3,2,72", "dilations=[2,3] before=[2,0] after=[0,1]"),
       .tactic = "wgmma_gemm"},
      {.name = "im2col_one_axis",
       .graph = convolution("f16", "3,50,16", 32, "5,16", "strides=[3] before=[2]"),
       .tactic = "wgmma_gemm"},
      {.name = "im2col_paired",
       .graph = convolution("f16", "9,47,45,16", 128, "3,3,16", "before=[1,1]"),
       .tactic = "pair1x2"},
      {.name = "thin_stem",
       .graph = "symbol h 7:21:40;" + convolution("f16", "2,h,18,3", 16, "7,7,3", "strides=[2,2] before=[3,3]"),
       .tactic = "wgmma_gemm",
       .shapes = {{{"h", 8}}},
       .quick = true},
      {.name = "patches",
       .graph = convolution("f16", "2,35,32,3", 24, "16,16,3", "strides=[16,16]"),
       .tactic = "wgmma_gemm"},
      {.name = "shortcut_pointwise",
       .graph = shortcut("1,1", ""),
       .tactic = "wgmma_gemm",
       .tolerance = kRounded,
       .quick = true},
      {.name = "shortcut_window",
       .graph = shortcut("3,3", "before=[1,1]"),
       .tactic = "wgmma_gemm",
       .tolerance = kRounded},
      {.name = "im2col_3d",
       .graph = convolution("f16", "n,5,6,7,8", 16, "2,3,3,8", "before=[1,1,0] strides=[1,2,2]"),
       .tactic = "wgmma_gemm",
       .quick = true},
      {.name = "thin_stem_3d",
       .graph = convolution("f16", "2,4,13,12,3", 16, "3,7,7,3", "before=[1,3,3] strides=[1,2,2]"),
       .tactic = "wgmma_gemm"},
      {.name = "shortcut_3d",
       .graph = "input x: f16[2,5,6,7,8], h: f16[2,3,3,4,16]; u = random f16[24,3,3,3,16]; v = random f16[24,1,1,1,8];"
                "c = conv h, u before=[1,1,1]; d = conv x, v strides=[2,2,2]; y = add c, d; output y",
       .tactic = "wgmma_gemm",
       .tolerance = kRounded},
      {.name = "padded_depth",
       .graph = convolution("f16", "2,23,21,58", 36, "3,3,58", "before=[1,1]"),
       .tactic = "wgmma_gemm"},
      {.name = "padded_by_its_producer",
       .graph = "input x: f16[2,23,21,16]; u = random f16[58,1,1,16]; b = random f16[58]; v = random f16[36,3,3,58];"
                "c = conv x, u; d = div c, b; e = sigmoid d; y = conv e, v before=[1,1]; output y",
       .tactic = "wgmma_gemm",
       .tolerance = kRounded},
      {.name = "padded_rows", .graph = linear("f16", "1300", 197, 72), .tactic = "wgmma_gemm"},
  };
}

KernelCases patch_cases() {
  return {
      {.name = "patch_ragged",
       .graph = "symbol h 1:19:40; symbol v 1:12:40;" + convolution("f16", "n,h,v,64", 40, "3,3,64", "before=[1,1]"),
       .tactic = "patch",
       .shapes = {{{"n", 1}, {"h", 1}, {"v", 17}}, {{"h", 33}, {"v", 3}}},
       .quick = true},
      {.name = "patch_ping_pong",
       .graph = convolution("f16", "9,61,45,32", 32, "3,3,32", "before=[1,1]"),
       .tactic = "pingpong s6 resident lane8 patch"},
      {.name = "patch_dilated",
       .graph = convolution("bf16", "2,21,18,16", 3, "3,5,16", "dilations=[2,3] before=[2,4] after=[0,1]"),
       .tactic = "patch"},
      {.name = "patch_several_steps",
       .graph = convolution("f32", "2,17,10,72", 24, "2,3,72", "before=[1,1]"),
       .tactic = "patch",
       .tolerance = 2e-3},
      {.name = "patch_split",
       .graph = convolution("f16", "1,7,9,320", 32, "3,3,320", "before=[1,1]"),
       .tactic = "split3 resident half lane4 patch"},
      {.name = "patch_line",
       .graph = "symbol s 1:300:900;" + convolution("f16", "2,s,32", 32, "7,32", "dilations=[3] before=[9]"),
       .tactic = "patch",
       .shapes = {{{"s", 1}}}},
      {.name = "patch_empty_picture",
       .graph = "symbol h 0:9:40; symbol v 0:9:40;" + convolution("f16", "2,h,v,16", 16, "2,2,16", "before=[1,1]"),
       .tactic = "patch",
       .shapes = {{{"h", 0}}, {{"v", 0}}},
       .quick = true},
      {.name = "patch_int8",
       .graph = "input a: i8[2,11,13,64]; b = random i8[48,3,3,64] low=-100 high=100;"
                "y = conv a, b before=[1,1]; output y",
       .tactic = "patch",
       .ranges = {{"a", {-128, 127}}}},
  };
}

KernelCases grouped_and_transposed_cases() {
  return {
      {.name = "thin_groups",
       .graph = convolution("f16", "n,9,10,96", 96, "3,3,4", "groups=24 before=[1,1]"),
       .tactic = "patch",
       .quick = true},
      {.name = "groups_strided",
       .graph = convolution("f16", "n,9,10,72", 120, "3,3,24", "groups=3 before=[1,1] strides=[2,2]"),
       .tactic = "wgmma_gemm"},
      {.name = "groups_pointwise",
       .graph = convolution("f16", "2,9,10,120", 72, "1,1,40", "groups=3"),
       .tactic = "wgmma_gemm"},
      {.name = "groups_one_axis",
       .graph = convolution("f16", "2,90,96", 96, "70,48", "groups=2 before=[12] after=[9]"),
       .tactic = "wgmma_gemm"},
      {.name = "channel_multiplier",
       .graph = convolution("f16", "2,9,10,64", 128, "3,3,1", "groups=64 before=[1,1]"),
       .tactic = "wgmma_gemm"},
      {.name = "groups_3d",
       .graph = convolution("f16", "2,4,5,6,64", 64, "2,3,3,32", "groups=2 before=[1,1,0]"),
       .tactic = "mma_gemm"},
      {.name = "phases_cropped",
       .graph =
           convolution("f16", "2,5,6,16", 16, "4,3,16", "transposed=true strides=[2,3] before=[1,0] output=[10,19]"),
       .tactic = "wgmma_gemm",
       .tolerance = kRounded,
       .quick = true},
      {.name = "phases_one_axis",
       .graph =
           "symbol s 1:40:90;" + convolution("f16", "2,s,32", 8, "16,32", "transposed=true strides=[8] before=[4]"),
       .tactic = "wgmma_gemm",
       .shapes = {{{"s", 1}}}},
      {.name = "phases_with_gaps",
       .graph = convolution("f16", "1,3,4,5,8", 8, "1,3,2,8", "transposed=true strides=[2,1,3] before=[0,2,1]"),
       .tactic = "wgmma_gemm",
       .tolerance = kRounded},
      {.name = "transposed_dilated",
       .graph = convolution("f16", "2,5,6,16", 16, "3,3,16", "transposed=true strides=[2,3] dilations=[2,1]"),
       .tactic = "mma_gemm"},
  };
}

}  // namespace

KernelCases tensor_core_cases() {
  KernelCases cases = matrix_cases();
  for (const KernelCases& more : {window_products(), patch_cases(), grouped_and_transposed_cases(), gap_cases(),
                                  activation_products(), gated_cases(), rotary_cases(), summarised_group_cases()})
    cases.insert(cases.end(), more.begin(), more.end());
  return cases;
}

}  // namespace cam::test
