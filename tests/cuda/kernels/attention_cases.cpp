// Attention on the tensor cores, and its masks in every kernel.
#include "cuda/kernels/cases.h"
#include "cuda/kernels/product_graphs.h"

namespace cam::test {
namespace {

constexpr double kRounded = 4e-3;  // Two FP16 or TF32 roundings in a row.

// Heads side by side in each row, as a projection leaves them.
std::string joined_heads(int size, std::string_view attributes) {
  return str(
      "input a: f16[2,150,4,{0}], b: f16[2,150,2,{0}], c: f16[2,150,2,{0}]; q = transpose a order=[0,2,1,3];"
      "k = transpose b order=[0,2,1,3]; v = transpose c order=[0,2,1,3]; y = attention q, k, v scale=0.2 {1}; output y",
      size, attributes);
}

KernelCases short_cases() {
  return {
      {.name = "flash_padding_mask",
       .graph = "symbol s 1:70:200;" + attention("f16", "2,2,s,64", "2,2,s,64", "2,2,s,64", "f32[2,1,1,s]"),
       .tactic = "wgmma_attention",
       .shapes = {{{"s", 1}}, {{"s", 197}}},
       .quick = true},
      {.name = "flash_full_bias",
       .graph = attention("f16", "3,2,49,32", "3,2,49,32", "3,2,49,32", "f16[1,2,49,49]"),
       .tactic = "wgmma_attention"},
      {.name = "flash_passes",
       .graph = attention("bf16", "1,2,197,64", "1,2,197,64", "1,2,197,64", ""),
       .tactic = "256x208"},
      // As sm_120, each block of tma_attention takes several tiles of these two. Some of the second's see no keys.
      {.name = "flash_many_tiles",
       .graph = "symbol s 1:20:200; symbol t 0:70:200; symbol b 1:70:70;" +
                attention("f16", "b,4,s,64", "b,2,t,64", "b,2,t,64", "f32[b,1,1,t]"),
       .tactic = "wgmma_attention",
       .shapes = {{{"t", 0}, {"s", 1}}, {{"b", 1}, {"s", 197}, {"t", 197}}}},
      {.name = "flash_many_causal_tiles",
       .graph = attention("bf16", "9,16,130,64", "9,1,2,64", "9,1,2,64", "", "causal=true"),
       .tactic = "wgmma_attention"},
      {.name = "flash_causal_streamed",
       .graph = "symbol s 1:130:9000; symbol t 1:300:9000;" +
                attention("f16", "1,4,s,80", "1,2,t,80", "1,2,t,40", "", "causal=true"),
       .tactic = "streamed",
       .shapes = {{{"s", 1}, {"t", 65}}, {{"s", 70}, {"t", 5}}}},
      {.name = "flash_joined_values", .graph = joined_heads(40, ""), .tactic = "wgmma_attention"},
      {.name = "flash_joined_causal", .graph = joined_heads(80, "causal=true"), .tactic = "x64 g2 resident"},
      {.name = "flash_dynamic_mask",
       .graph = "symbol s 1:130:300;" + attention("f16", "2,2,s,64", "2,1,s,64", "2,1,s,64", "f16[2,1,s,s]"),
       .tactic = "wgmma_attention",
       .shapes = {{{"s", 1}}, {{"s", 131}}}},
      {.name = "flash_huge_mask",
       .graph = "input q: f16[1,2,70,32], k: f16[1,2,128,32], m: bool[1,1,70,128], rows: bool[1,1,70,1];"
                "seen = and m, rows; b = select seen, f32(0), f32(-3.4028234e38); y = attention q, k, k, b; output y",
       .tactic = "wgmma_attention"},
      {.name = "flash_huge_scores",
       .graph = attention("bf16", "1,1,20,64", "1,1,40,64", "1,1,40,64", "", "scale=1e10"),
       .tactic = "wgmma_attention",
       .quick = true},
      {.name = "flash_transposed_bias",
       .graph = "input q: f16[2,3,64,64], t: f32[1,64,64,3]; b = transpose t order=[0,3,1,2];"
                "y = attention q, q, q, b scale=0.1; output y",
       .tactic = "wgmma_attention"},
      {.name = "flash_wider_result",
       .graph = "input q: f16[1,2,70,32], k: f16[1,2,40,32]; y: f32 = attention q, k, k scale=0.3; output y",
       .tactic = "wgmma_attention",
       .tolerance = kRounded},
      {.name = "flash_narrower_result",
       .graph = "input q: f32[1,2,70,32], k: f32[1,2,40,32]; y: f16 = attention q, k, k scale=0.3; output y",
       .tactic = "mma_attention",
       .tolerance = kRounded},
      {.name = "flash_query_bias",
       .graph = attention("f16", "1,2,20,16", "1,2,64,16", "1,2,64,16", "f32[1,2,20,1]"),
       .tactic = "mma_attention"},
      {.name = "flash_eight_byte_rows",
       .graph = attention("f16", "2,2,130,36", "2,2,70,36", "2,2,70,36", ""),
       .tactic = "mma_attention 128x64"},
      {.name = "flash_four_byte_rows",
       .graph = attention("bf16", "1,2,33,26", "1,2,70,26", "1,2,70,42", "bf16[1,1,1,70]"),
       .tactic = "mma_attention"},
      {.name = "flash_odd_rows",
       .graph = attention("f16", "1,2,70,7", "1,1,20,7", "1,1,20,33", "", "causal=true"),
       .tactic = "mma_attention"},
      {.name = "flash_tf32",
       .graph = "symbol s 1:140:400;" + attention("f32", "2,2,s,64", "2,2,s,64", "2,2,s,64", "f32[2,1,1,s]"),
       .tactic = "mma_attention 128x64",
       .shapes = {{{"s", 1}}, {{"s", 65}}},
       .tolerance = kRounded,
       .quick = true},
      {.name = "flash_tf32_causal",
       .graph = "symbol s 1:130:9000; symbol t 0:150:9000;" +
                attention("f32", "1,4,s,40", "1,2,t,40", "1,2,t,20", "f32[1,1,s,t]", "causal=true"),
       .tactic = "mma_attention 128x32",
       .shapes = {{{"s", 1}, {"t", 65}}, {{"s", 70}, {"t", 5}}, {{"s", 3}, {"t", 0}}},
       .tolerance = kRounded},
      {.name = "flash_tf32_odd_rows",
       .graph = attention("f32", "1,2,30,13", "1,2,70,13", "1,2,70,6", ""),
       .tactic = "alone",
       .tolerance = kRounded},
      {.name = "flash_tf32_long_rows",
       .graph = attention("f32", "1,1,70,128", "1,1,70,128", "1,1,70,128", "", "causal=true"),
       .tactic = "mma_attention",
       .tolerance = kRounded},
      {.name = "flash_tf32_longest_rows",
       .graph = attention("f32", "1,1,20,256", "1,1,40,256", "1,1,40,256", ""),
       .tactic = "mma_attention",
       .tolerance = kRounded},
  };
}

// Four heads of `size` on two key heads, with s queries and t keys.
std::string operands(std::string_view type, int size, std::string_view queries, std::string_view keys) {
  return str("symbol s {2}; symbol t {3}; input q: {0}[2,4,s,{1}], k: {0}[2,2,t,{1}], v: {0}[2,2,t,{1}];", type, size,
             queries, keys);
}

// `spans`, from values named first, end and scoring.
constexpr std::string_view kSpans =
    "column = iota shape=[1,1,1,3] axis=3; is_first = less column, i64(1); is_end = less column, i64(2);"
    "rest = select is_end, end, scoring; all = select is_first, first, rest; spans: i32 = cast all;";

// Each entry of the batch has its own length, and NaN after that.
std::string in_cache(std::string_view type, int size, std::string_view queries, std::string_view keys, int window) {
  return operands(type, size, queries, keys) +
         str("input lengths: i64[2,1,1,1], sinks: f32[1,4,1,1]; key = iota shape=[1,1,t,1] axis=2;"
             "used = less key, lengths; ks = select used, k, {0}(nan); vs = select used, v, {0}(nan);"
             "row = iota shape=[1,1,s,1] axis=2; end = sub lengths, row; first = sub end, i64({1}); scoring = mul row, "
             "i64(0);"
             "{2} y = attention q, ks, vs, spans, sinks has_spans=true has_sinks=true scale=0.3 cap=3; output y",
             type, window, kSpans);
}

// Spans at random, some empty, some beyond the keys and some with even scores.
std::string at_random(std::string_view type, int size, std::string_view queries, std::string_view bias_rows,
                      int typical_span = 0) {
  return operands(type, size, queries, "1:304:900") +
         str("input first: i64[2,1,s,1], width: i64[2,1,s,1], even: i64[1,1,s,1], b: f32[2,1,{0},t], keep: "
             "bool[1,1,{0},t];"
             "end = add first, width; scoring = mul even, i64(2);"
             "{1} y = attention q, k, v, b, keep, spans has_keep=true has_spans=true scale=0.3 typical_span={2};"
             "output y",
             bias_rows, kSpans, typical_span);
}

// Windows of 129 keys in padded sequences. A row whose window is all padding weighs every key alike.
std::string in_windows(int heads, int size, int typical_span = 129) {
  return str(
      "symbol s 1:330:400; input q: f16[2,{0},s,{1}], k: f16[2,{0},s,{1}], v: f16[2,{0},s,{1}], b: f32[2,1,1,s];"
      "input lengths: i64[2,1,1,1]; row = iota shape=[1,1,s,1] axis=2; low = sub row, i64(64); high = add row, i64(65);"
      "last = min high, lengths; sees = less low, last; first = select sees, low, i64(0);"
      "end = select sees, last, i64(400); scoring = select sees, i64(0), i64(2);"
      "{2} y = attention q, k, v, b, spans has_spans=true scale=0.3 typical_span={3}; output y",
      heads, size, kSpans, typical_span);
}

KernelCases masked_cases() {
  const decltype(KernelCase::ranges) spread{{"first", {-20, 200}}, {"width", {-10, 160}}};
  return {
      {.name = "attention_cache_decode",
       .graph = in_cache("f16", 64, "1:1:40", "1:1500:9000", 9000),
       .tactic = "split_attention",
       .shapes = {{{"s", 11}, {"t", 700}}},
       .ranges = {{"lengths", {600, 1400}}},
       .tolerance = kRounded,
       .quick = true},
      {.name = "attention_cache_nearly_empty",
       .graph = in_cache("bf16", 128, "1:2:4", "1:600:9000", 9000),
       .tactic = "split_attention",
       .ranges = {{"lengths", {0, 3}}}},
      {.name = "attention_cache_tf32",
       .graph = in_cache("f32", 40, "1:3:4", "1:900:900", 700),
       .tactic = "split_attention",
       .ranges = {{"lengths", {500, 900}}},
       .tolerance = kRounded},
      {.name = "attention_cache_window",
       .graph = in_cache("f16", 64, "1:200:400", "1:400:400", 70),
       .tactic = "pipelined_attention",
       .ranges = {{"lengths", {150, 390}}},
       .tolerance = kRounded},
      {.name = "attention_spans_full_bias",
       .graph = at_random("f16", 32, "1:130:200", "s"),
       .tactic = "pipelined_attention",
       .shapes = {{{"s", 3}, {"t", 101}}},
       .ranges = spread},
      {.name = "attention_spans_key_bias",
       .graph = at_random("f16", 80, "1:20:200", "1"),
       .tactic = "split_attention",
       .shapes = {{{"s", 140}, {"t", 77}}},
       .ranges = spread},
      {.name = "attention_windows",
       .graph = in_windows(1, 16, 200),
       .tactic = "streamed lazy",
       .shapes = {{{"s", 60}}},
       .ranges = {{"lengths", {200, 260}}},
       .quick = true},
      {.name = "attention_windows_in_bands",
       .graph = in_windows(67, 8),
       .tactic = "64x64 g1 streamed",
       .ranges = {{"lengths", {100, 330}}}},
      {.name = "attention_windows_at_random",
       .graph = at_random("f16", 64, "1:200:200", "1", 100),
       .tactic = "64x64 g1 streamed",
       .ranges = spread},
      {.name = "attention_spans_f64", .graph = at_random("f64", 8, "1:20:200", "s"), .ranges = spread},
      {.name = "attention_replaced_scores",
       .graph = operands("f16", 64, "1:70:200", "1:130:200") +
                "input keep: bool[1,1,s,t], pad: bool[2,1,1,t]; a = select keep, f32(0), f32(-3); c = select pad, "
                "f32(0), f32(-2);"
                "b = add a, c; y = attention q, k, v, b, keep has_keep=true scale=0.3; output y"},
  };
}

// Scores that fall or climb, that leap beyond what a float's exponential holds, and that all lie far below zero.
std::string moving_scores(int size) {
  return str(
      "input a: f16[1,4,200,{0}], b: f32[1,4,1400,{0}], v: f16[1,4,1400,{0}], chance: f32[1,4,1400,1];"
      "key = iota shape=[1,1,1400,1] axis=2; place: f32 = cast key; head = iota shape=[1,4,1,1] axis=1;"
      "h: f32 = cast head; d = sub h, f32(1); climb = mul place, f32(0.001953125); slope = mul climb, d;"
      "leaps = less chance, f32(-0.99); leap = select leaps, h, f32(0); lift = add slope, leap; low = sub lift, f32(2);"
      "wide = add b, low; k: f16 = cast wide; q = add a, f16(1); y = attention q, k, v scale=2; output y",
      size);
}

KernelCases long_cases() {
  return {
      {.name = "attention_pipelined",
       .graph = operands("f16", 128, "1:200:9000", "0:400:9000") + "y = attention q, k, v scale=0.1; output y",
       .tactic = "pipelined_attention",
       .shapes = {{{"s", 1}, {"t", 1}}, {{"s", 3}, {"t", 0}}}},
      {.name = "attention_pipelined_causal",
       .graph =
           operands("bf16", 64, "1:400:9000", "1:450:9000") + "y = attention q, k, v scale=3 causal=true; output y",
       .tactic = "pipelined_attention 192",
       .shapes = {{{"s", 300}, {"t", 70}}}},
      {.name = "attention_pipelined_padding",
       .graph = operands("f16", 64, "1:70:9000", "1:1100:9000") +
                "input b: f16[2,1,1,t]; y = attention q, k, v, b; output y",
       .tactic = "pipelined_attention",
       .ranges = {{"b", {-30, 30}}},
       .quick = true},
      // On 132 SMs, 18 tiles are left over, and most shares have parts of one but some of two.
      {.name = "attention_shared_keys",
       .graph = "symbol h 1:150:150; symbol t 0:2100:9000; input q: f16[h,1,3,16], k: f16[h,1,t,16], v: f16[h,1,t,8];"
                "y = attention q, k, v scale=2; output y",
       .tactic = "pipelined_attention shares",
       .shapes = {{{"h", 132}, {"t", 600}}, {{"h", 2}, {"t", 0}}}},
      {.name = "attention_shared_spans",
       .graph = in_cache("f16", 64, "1:70:400", "1:2100:2100", 1500),
       .tactic = "pipelined_attention parts",
       .ranges = {{"lengths", {40, 2090}}},
       .tolerance = kRounded},
      {.name = "attention_moving_origins_mma",
       .graph = moving_scores(36),
       .tactic = "mma_attention parts",
       .tolerance = kRounded},
      {.name = "attention_moving_origins",
       .graph = moving_scores(32),
       .tactic = "pipelined_attention",
       .tolerance = kRounded},
      {.name = "attention_traded_bias",
       .graph =
           operands("f16", 64, "1:70:900", "1:320:900") + "input b: f16[1,4,s,t]; y = attention q, k, v, b; output y",
       .tactic = "pipelined_attention",
       .shapes = {{{"t", 130}}},
       .ranges = {{"b", {-4, 4}}}},
      {.name = "attention_head_of_512",
       .graph = attention("f16", "1,1,70,512", "1,1,150,512", "1,1,150,512", ""),
       .tactic = "pipelined_attention"},
      {.name = "attention_head_of_328",
       .graph = attention("f16", "1,2,70,328", "1,1,150,328", "1,1,150,328", "", "causal=true"),
       .tactic = "pipelined_attention"},
      // As sm_86 or sm_89, mma_attention has a block of eight warps for this.
      {.name = "attention_eight_warps",
       .graph = attention("f16", "1,1,1030,128", "1,1,1100,128", "1,1,1100,128", "", "causal=true"),
       .tactic = "mma_attention"},
      {.name = "attention_as_two_products",
       .graph = attention("f16", "1,4,20,520", "1,2,16,520", "1,2,16,264", "f32[1,1,20,16]", "causal=true cap=2"),
       .tactic = "_gemm",
       .tolerance = kRounded},
      {.name = "attention_split_widest",
       .graph = attention("f16", "1,8,2,256", "1,1,700,256", "1,1,700,256", "f16[1,8,2,700]", "causal=true"),
       .tactic = "split_attention"},
      {.name = "attention_split_odd_rows",
       .graph = attention("f16", "1,3,7,7", "1,1,900,7", "1,1,900,33", "f32[1,1,1,900]"),
       .tactic = "split_attention"},
  };
}

}  // namespace

KernelCases attention_cases() {
  KernelCases cases = short_cases();
  for (const KernelCases& more : {masked_cases(), long_cases()}) cases.insert(cases.end(), more.begin(), more.end());
  return cases;
}

}  // namespace cam::test
