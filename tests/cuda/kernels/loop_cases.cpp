// Regions with no anchor: pointwise work, index maps and reductions.
#include "base/format.h"
#include "cuda/kernels/cases.h"

namespace cam::test {
namespace {

// One graph that applies each of `scalars` to the same operands.
std::string each_scalar(std::string_view inputs, std::string_view operands, const std::vector<std::string>& scalars) {
  std::string text = str("input {}", inputs);
  std::vector<std::string> outputs;
  for (const std::string& scalar : scalars) {
    outputs.push_back("of_" + scalar);
    text += str("; {} = {} {}", outputs.back(), scalar, operands);
  }
  return str("{}; output {}", text, join(outputs));
}

std::string each_cast(std::string_view start, const std::vector<std::string>& types) {
  std::string text(start);
  std::vector<std::string> outputs;
  for (const std::string& type : types) {
    outputs.push_back("as_" + type);
    text += str("; {}: {} = cast x", outputs.back(), type);
  }
  return str("{}; output {}", text, join(outputs));
}

std::string layer_norm(std::string_view type, std::string_view rows, int columns) {
  return str(
      "input x: {0}[{1},{2}], r: {0}[{1},{2}]; g = random {0}[{2}]; b = random {0}[{2}]; s = add x, r;"
      "z = normalize s axes=[1]; m = mul z, g; y = add m, b; output y, s",
      type, rows, columns);
}

// Of [images, pixels, channels].
std::string instance_norm(std::string_view shape) {
  return str("input x: f16[{}]; z = normalize x axes=[1]; y = relu z; output y", shape);
}

std::string group_norm(int pixels, int groups, int each) {
  return str(
      "symbol n 1:2:4; input x: f16[n,{0},{3}]; g = random f16[{3}]; v = reshape x shape=[n,{0},{1},{2}];"
      "z = normalize v axes=[1,3]; w = reshape z shape=[n,{0},{3}]; m = mul w, g; y = silu m; output y",
      pixels, groups, each, groups * each);
}

KernelCases scalar_cases() {
  const std::vector<std::string> unary = {
      "neg", "abs",  "sign",    "floor", "ceil", "round",     "sqrt",       "rsqrt",    "exp",   "log",   "sin",
      "cos", "tan",  "asin",    "acos",  "atan", "sinh",      "cosh",       "tanh",     "asinh", "acosh", "atanh",
      "erf", "relu", "sigmoid", "silu",  "gelu", "gelu_tanh", "hard_swish", "softplus", "is_nan"};
  const std::vector<std::string> binary = {"add", "sub", "mul", "div",   "mod",  "rem",
                                           "pow", "min", "max", "equal", "less", "less_equal"};
  std::vector<std::string> bitwise = binary;
  bitwise.insert(bitwise.end(), {"and", "or", "xor", "shift_left", "shift_right"});
  const std::vector<std::string> types = {"bool", "i8",  "u8",     "i16",    "u16", "i32",  "u32",
                                          "i64",  "u64", "f8e4m3", "f8e5m2", "f16", "bf16", "f64"};
  const std::string edges = "e = constant f32[12] {nan, inf, -inf, 0, -0.0, 2.5, -3.5, 3e9, -3e19, 460, 0.002, 1e-5};";
  return {
      {.name = "unary_f32", .graph = each_scalar("x: f32[301]", "x", unary), .ranges = {{"x", {-4, 4}}}},
      {.name = "unary_f64", .graph = each_scalar("x: f64[33]", "x", unary), .ranges = {{"x", {-4, 4}}}},
      {.name = "approximations",
       .graph = each_scalar("x: f16[4096]", "x", {"exp", "tanh", "sigmoid", "silu", "gelu", "gelu_tanh", "rsqrt"}),
       .ranges = {{"x", {-10, 10}}},
       .tolerance = 1.5e-3,
       .quick = true},
      {.name = "binary_f32",
       .graph = each_scalar("a: f32[7,12], b: f32[12]", "a, b", binary),
       .ranges = {{"a", {-9, 9}}}},
      {.name = "binary_i8",
       .graph = each_scalar("a: i8[640], b: i8[640]", "a, b", bitwise),
       .ranges = {{"b", {-3, 9}}},
       .quick = true},
      {.name = "binary_u16",
       .graph = each_scalar("a: u16[99], b: u16[99]", "a, b", bitwise),
       .ranges = {{"a", {0, 65535}}, {"b", {0, 17}}}},
      {.name = "binary_i64",
       .graph = each_scalar("a: i64[99], b: i64[99]", "a, b", bitwise),
       .ranges = {{"a", {-4e18, 4e18}}, {"b", {-3, 66}}}},
      {.name = "unary_i32",
       .graph = each_scalar("x: i32[50]", "x", {"neg", "abs", "sign", "relu", "not"}),
       .ranges = {{"x", {-5, 5}}}},
      {.name = "logic", .graph = each_scalar("a: bool[37], b: bool[37]", "a, b", {"and", "or", "xor", "equal"})},
      {.name = "casts_from_float",
       .graph = each_cast("input r: f32[200];" + edges + "x = concat r, e axis=0", types),
       .ranges = {{"r", {-300, 300}}},
       .tolerance = 0,
       .quick = true},
      {.name = "casts_from_integer",
       .graph = each_cast("input x: i64[100]", types),
       .ranges = {{"x", {-70000, 70000}}},
       .tolerance = 0},
      {.name = "bitcasts",
       .graph = "input x: u8[256]; a: f8e4m3 = bitcast x; b: f8e5m2 = bitcast x; c: f32 = cast a; d: f32 = cast b; "
                "output c, d",
       .tolerance = 0},
      {.name = "quantize",
       .graph = "input x: f32[5,32]; q = quantize x, f32(0.005), u8(120); y = dequantize q, f32(0.005), u8(120); "
                "output q, y"},
      {.name = "quantize_packed",
       .graph = "input r: f32[5,32];" + edges +
                "v = reshape r shape=[160]; x = concat v, e axis=0; s = mul x, 200;"
                "a = quantize s, f32(1), i8(0); b = quantize s, f32(0.5), i8(-128); z: f8e4m3 = cast f32(0); c = "
                "quantize s, f32(0.25), z; d: f32 = cast a; output a, b, c, d",
       .tolerance = 0},
      {.name = "exact_before_floor",
       .graph =
           "input a: i32[512]; x: f32 = cast a; m = mul x, 49; d = div m, 49; f = floor d; y: f16 = cast f; output y",
       .ranges = {{"a", {0, 999}}},
       .tolerance = 0},
  };
}

KernelCases index_cases() {
  return {
      {.name = "tail",
       .graph = "symbol n 0:1000:inf; input x: f16[n]; y = gelu x; output y",
       .tactic = "pointwise x8",
       .shapes = {{{"n", 0}}, {{"n", 5}}, {{"n", 2049}}},
       .quick = true},
      {.name = "scalar", .graph = "input a: f32[], b: f32[]; y = mul a, b; output y"},
      {.name = "broadcast",
       .graph = "input x: f16[n,m,40], s: f32[n,1,40], t: f16[m,1]; a = mul x, s; y: f16 = add a, t; output y",
       .shapes = {{{"n", 1}, {"m", 1}}, {{"n", 3}, {"m", 13}}}},
      {.name = "odd_rows",
       .graph = "input x: f32[n,5,49]; b = random f32[5,1]; y = add x, b; output y",
       .tactic = "flat",
       .shapes = {{{"n", 1}}, {{"n", 7}}}},
      {.name = "to_channels_last",
       .graph = "input x: f32[n,40,h,9]; t = transpose x order=[0,2,3,1]; y: f16 = cast t; output y",
       .tactic = "transpose",
       .shapes = {{{"n", 1}, {"h", 11}}},
       .quick = true},
      {.name = "to_channels_first",
       .graph = "input x: f16[2,96,72], r: f16[2,72,96]; t = transpose x order=[0,2,1]; y = add t, r; output y",
       .tactic = "transpose"},
      {.name = "transpose_bytes",
       .graph = "input x: u8[67,35]; y = transpose x order=[1,0]; output y",
       .tactic = "transpose"},
      {.name = "picture_to_words",
       .graph =
           "input x: f32[n,3,12,20]; t = transpose x order=[0,2,3,1]; p = pad t, 0 before=[0,2,2,0] after=[0,2,2,1];"
           "v = reshape p shape=[n,8,2,12,2,4]; s = transpose v order=[0,1,3,2,4,5]; y: f16 = cast s; output y",
       .shapes = {{{"n", 1}}}},
      {.name = "pads",
       .graph = "input x: f32[n,6,8]; a = pad x, 1.5 before=[1,0,4] after=[0,2,4]; b = pad x, 0 before=[0,3,1] "
                "after=[0,2,2] mode=reflect;"
                "c = pad x, 0 before=[2,1,0] after=[1,0,3] mode=wrap; d = pad x, 0 before=[0,2,3] after=[0,0,1] "
                "mode=edge; output a, b, c, d",
       .shapes = {{{"n", 2}}}},
      {.name = "slices",
       .graph = "input x: f16[n,9,24]; a = slice x starts=[0,8,1] steps=[1,-2,3] shape=[n,4,8]; b = slice x "
                "starts=[0,2,4] shape=[n,4,16];"
                "c = concat a, b axis=2; y = exp c; output y"},
      {.name = "upsample",
       .graph = "input x: f16[n,h,1,w,1,16]; y = expand x shape=[n,h,2,w,2,16]; output y",
       .shapes = {{{"n", 2}, {"h", 3}, {"w", 7}}}},
      {.name = "gather_rows",
       .graph = "input i: i64[n,7,1]; t = random f16[50,24]; y = gather t, i sources=[-1,2] shape=[n,7,24]; output y",
       .ranges = {{"i", {-50, 49}}},
       .quick = true},
      {.name = "gather_from_the_end_of_seven",
       .graph = "input x: f32[7,4], i: i64[n,1]; y = gather x, i sources=[-1,1] shape=[n,4]; output y",
       .ranges = {{"i", {-7, 6}}},
       .quick = true},
      {.name = "gather_elements",
       .graph = "input x: f32[n,9], i: i32[n,12]; y = gather x, i sources=[0,-1] shape=[n,12]; output y",
       .ranges = {{"i", {-9, 8}}}},
      {.name = "transpose_64_bit",
       .graph = "symbol n 1:3:9000000; input x: f32[n,36,m]; t = transpose x order=[0,2,1]; y = neg t; output y",
       .tactic = "transpose"},
      {.name = "iota",
       .graph = "input x: i64[n,6]; i = iota shape=[n,6] axis=0; m = mul i, 5000000000; y = add m, x; output y"},
  };
}

KernelCases reduction_cases() {
  return {
      {.name = "layer_norm_768",
       .graph = "symbol n 1:128:4096;" + layer_norm("f16", "n", 768),
       .tactic = "reduce_warp",
       .shapes = {{{"n", 1}}, {{"n", 197}}}},
      {.name = "layer_norm_96", .graph = layer_norm("f16", "37", 96), .tactic = "reduce_warp", .quick = true},
      {.name = "layer_norm_odd", .graph = layer_norm("f32", "9", 1001), .tactic = "reduce_block"},
      {.name = "layer_norm_large_mean",
       .graph = "input x: f32[8,40000]; y = normalize x axes=[1]; output y",
       .ranges = {{"x", {999, 1001}}},
       .tolerance = 2e-3},
      {.name = "layer_norm_outlier",
       .graph = "input r: f32[2,50000]; x = pad r, 3000 before=[0,1]; y = normalize x axes=[1]; output y"},
      {.name = "rms_norm", .graph = "input x: bf16[n,4096]; y = normalize x axes=[1] centred=false; output y"},
      {.name = "peeled_softmax",
       .graph =
           "symbol t 0:1001:1100; input x: f16[n,3,t], g: f16[1,1,t]; s = softmax x axis=2; y = mul s, g; output y",
       .tactic = "peeled",
       .shapes = {{{"t", 0}}, {{"t", 3}}, {{"t", 14}}, {{"t", 15}}, {{"t", 1098}}},
       .quick = true},
      {.name = "peeled_long_norm",
       .graph = "symbol t 1:70001:inf; input x: f32[3,t]; y = normalize x axes=[1]; output y",
       .tactic = "peeled",
       .shapes = {{{"t", 2}}, {{"t", 1030}}}},
      {.name = "softmax_bounded",
       .graph = "symbol t 1:77:200; input x: f16[n,3,t]; y = softmax x axis=2; output y",
       .shapes = {{{"t", 1}}, {{"t", 200}}},
       .ranges = {{"x", {-9, 9}}}},
      {.name = "softmax_unbounded",
       .graph = "symbol t 0:300:inf; input x: f32[5,t]; y = softmax x axis=1 logarithm=true; output y",
       .shapes = {{{"t", 0}}, {{"t", 3}}, {{"t", 5001}}}},
      {.name = "softmax_of_masked_rows",
       .graph =
           "symbol t 0:900:inf; input x: f32[40,t], m: f32[40,1], e: f32[40,t]; k = add m, e; r = relu k; l = log r;"
           "s = add x, l; y = softmax s axis=1; output y",
       .shapes = {{{"t", 5}}},
       .ranges = {{"x", {-60, 60}}, {"m", {-1.5, 1}}},
       .quick = true},
      {.name = "pointwise_repeated",
       .graph = "symbol n 0:9000000:inf; input x: u8[n]; y = add x, u8(1); output y",
       .tactic = " r2",
       .shapes = {{{"n", 3}}, {{"n", 4099}}, {{"n", 8195}}}},
      {.name = "sums_about_the_peak",
       .graph = "symbol t 1:900:inf; input x: f32[40,t], m: f32[40,1]; k = add m, x; r = relu k; l = log r;"
                "g = floor l; f: f16 = cast g;"
                "top = reduce f axes=[1] reduction=max; w: f32 = cast f; d = sub w, top; e = exp d; is = equal d, 0.0;"
                "o = select is, 0.0, e; c: f32 = cast is; y = reduce o axes=[1]; z = reduce c axes=[1]; output y, z",
       .shapes = {{{"t", 5}}},
       .ranges = {{"x", {-9, 9}}, {"m", {-15, 9}}},
       .quick = true},
      {.name = "gathers_across_planes",
       .graph =
           "input x: f16[2,12,9,11], u: f32[2,1,44000], v: f32[2,1,44000]; a = floor u; b = floor v; i: i32 = cast a;"
           "j: i32 = cast b; g = gather x, i, j sources=[0,1,-1,-1] shape=[2,12,44000]; w = sub u, a; f: f32 = cast g;"
           "y = mul f, w; output y",
       .tactic = "x4 across",
       .ranges = {{"u", {0, 8.9}}, {"v", {0, 10.9}}}},
      {.name = "concat_of_equal_parts",
       .graph = "input a: f16[n,5,16], b: f16[n,5,16]; c = neg a; d = mul a, b;"
                "y = concat a, b, c, d, b, a, d, c, a, b axis=2; output y"},
      {.name = "softmax_columns", .graph = "input x: f32[n,21,52]; y = softmax x axis=1; output y"},
      {.name = "global_pool",
       .graph = "input x: f16[n,14,14,72]; s = reduce x axes=[1,2]; y = mul s, 0.01; output y",
       .tactic = "reduce_column",
       .shapes = {{{"n", 1}}},
       .quick = true},
      {.name = "global_pool_large",
       .graph = "input x: f16[1,3136,32]; y = reduce x axes=[1]; output y",
       .tactic = "_cluster"},
      {.name = "group_norm", .graph = group_norm(1024, 8, 4), .tactic = "_cluster", .shapes = {{{"n", 3}}}},
      {.name = "group_norm_pairs", .graph = group_norm(8000, 28, 2), .tactic = "grouped"},
      {.name = "group_norm_ragged", .graph = group_norm(90, 6, 10), .shapes = {{{"n", 1}}}},
      {.name = "group_norm_large", .graph = group_norm(16384, 2, 16), .tactic = "_split"},
      {.name = "instance_norm", .graph = instance_norm("12,1000,200"), .tactic = "trading"},
      {.name = "softmax_down_an_image",
       .graph = "input x: f16[12,700,200]; y = softmax x axis=1; output y",
       .tactic = "trading"},
      {.name = "places_down_an_image",
       .graph = "input x: f16[12,1000,200]; y = reduce x axes=[1] reduction=arg_max; output y",
       .tactic = "trading"},
      {.name = "instance_norm_large",
       .graph = "symbol n 1:2:2; symbol h 1:60001:70000;" + instance_norm("n,h,64"),
       .tactic = "s8 across trading",
       .shapes = {{{"n", 1}, {"h", 5}}},
       .ranges = {{"x", {30, 32}}}},
      {.name = "sum_of_everything",
       .graph = "symbol n 0:300000:inf; input x: f32[n]; y = reduce x axes=[0]; output y",
       .tactic = "_split",
       .shapes = {{{"n", 0}}, {{"n", 77}}},
       .ranges = {{"x", {0, 1}}}},
      {.name = "reduce_64_bit",
       .graph = "symbol n 1:3:3000000000; symbol t 1:700:3000000000; input x: f16[n,96], z: f32[2,t]; a = normalize x "
                "axes=[1]; b = reduce z axes=[1] reduction=arg_max; output a, b"},
      {.name = "places",
       .graph = "input x: i8[n,7,300]; a = reduce x axes=[1,2] reduction=arg_max; b = reduce x axes=[1] "
                "reduction=arg_min; output a, b"},
      {.name = "places_with_nan",
       .graph = "input x: f64[40,37]; r = sqrt x; y = reduce r axes=[1] reduction=arg_min; output y",
       .ranges = {{"x", {-0.02, 1}}}},
      {.name = "extremes",
       .graph = "symbol t 0:40:inf; input x: u8[6,t], b: bool[6,t]; lo = reduce x axes=[1] reduction=min; p = reduce x "
                "axes=[1] reduction=product;"
                "any = reduce b axes=[1] reduction=max; output lo, p, any",
       .shapes = {{{"t", 0}}, {{"t", 2}}}},
      {.name = "sum_of_gathered",
       .graph = "input i: i32[n,30,1]; t = random f32[64,20]; g = gather t, i sources=[-1,2] shape=[n,30,20]; y = "
                "reduce g axes=[1]; output y",
       .ranges = {{"i", {0, 63}}}},
  };
}

}  // namespace

KernelCases loop_cases() {
  KernelCases cases = scalar_cases();
  for (const KernelCases& more : {index_cases(), reduction_cases()})
    cases.insert(cases.end(), more.begin(), more.end());
  return cases;
}

}  // namespace cam::test
