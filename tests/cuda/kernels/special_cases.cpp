// Scan, Sort, Scatter, Recurrent and Suppress.
#include <random>

#include "base/format.h"
#include "cuda/kernels/cases.h"

namespace cam::test {
namespace {

constexpr double kFedBack = 5e-4;  // Long rows of these weights amplify each rounding.
constexpr double kInTf32 = 4e-3;

// Two directions, with rows of different lengths.
std::string recurrent(std::string_view cell, int hidden, std::string_view attributes) {
  const bool is_lstm = cell == "lstm";
  const int gates = is_lstm ? 4 : cell == "gru" ? 3 : 1;
  return str(
      "input x: f32[6,n,2,{0}], lengths: i32[n], h: f32[2,n,{1}], c: f32[2,n,{1}];"
      "r = random f32[2,{0},{1}] low=-0.2 high=0.2; e = random f32[2,{2}];"
      "y, last{3} = recurrent x, r, e, lengths, h{4} cell={5} reversed=[0,1] activations=\"{7} {7}\" {6}; output y, "
      "last{3}",
      gates * hidden, hidden, (is_lstm ? 3 : 1) * hidden, is_lstm ? ", cell" : "", is_lstm ? ", c" : "", cell,
      attributes,
      is_lstm      ? "sigmoid tanh tanh"
      : gates == 3 ? "sigmoid tanh"
                   : "tanh");
}

// A batch that is typically large enough for several rows to share a cluster.
std::string batched(std::string_view graph) { return str("symbol n 1:9:20; {}", graph); }

std::string suppress(int boxes, std::string_view attributes) {
  return str(
      "input low: f32[2,{0},2], size: f32[2,{0},2], classes: i32[2,{0}]; high = add low, size; boxes = concat low, "
      "high axis=2;"
      "y = suppress boxes, classes, f32(0.3) {1}; output y",
      boxes, attributes);
}

// Three axes, any one of them indexed. The updates may cover part of the others, and the indices may vary along them.
KernelCase random_scatter(unsigned seed) {
  constexpr const char* kWays[] = {"by tiles", "by buckets", "by owners"};
  constexpr const char* kTypes[] = {"f32", "f16", "f32", "bf16"};
  std::mt19937 random(seed);
  const auto between = [&](int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); };
  const int indexed = between(0, 2);
  std::vector<int> data, updates, indices, sources;
  for (int axis = 0; axis < 3; ++axis) {
    data.push_back(axis != indexed ? between(1, 4) : between(0, 1) == 0 ? between(30, 200) : between(2000, 9000));
    updates.push_back(axis == indexed ? between(1, 400) : std::min(data.back(), between(1, 12)));
    indices.push_back(axis == indexed || between(0, 2) == 0 ? updates.back() : 1);
    sources.push_back(axis == indexed ? -1 : axis);
  }
  const std::string starts[] = {"neg x", str("expand w shape=[{}]", join(data)), "add x, w"};
  const std::string& start = starts[between(0, 2)];
  return {.name = str("scatter_random_{}", seed),
          .graph = str("input x: {0}[{1}], w: {0}[1,1,1], u: {0}[{2}], i: i64[{3}]; z = {4};"
                       "y = scatter z, u, i sources=[{5}] combine={6}; output y",
                       kTypes[seed % 4], join(data), join(updates), join(indices), start, join(sources),
                       between(0, 3) == 0 ? "max" : "sum"),
          .tactic = kWays[seed % 3],
          .ranges = {{"i", {-data[indexed], data[indexed] - 1}}}};
}

}  // namespace

KernelCases special_cases() {
  const decltype(KernelCase::ranges) lengths = {{"lengths", {0, 7}}};
  const decltype(KernelCase::ranges) boxes = {{"low", {0, 6}}, {"size", {0.5, 1.5}}, {"classes", {-1, 2}}};
  KernelCases cases = {
      {.name = "scan_short", .graph = "input x: f16[n,50,7]; y = scan x reduction=product; output y", .tactic = "scan"},
      {.name = "scan_long",
       .graph = "symbol t 0:5000:inf; input x: i64[3,t]; y = scan x; output y",
       .tactic = "scan",
       .shapes = {{{"t", 0}}, {{"t", 3}}, {{"t", 9001}}},
       .quick = true},
      {.name = "scan_widened",
       .graph = "input x: f16[2,9004]; w: f32 = cast x; y = scan w; output y",
       .tactic = "scan 256/9",
       .ranges = {{"x", {0, 1}}}},
      {.name = "sort_short", .graph = "input x: i8[70,5]; v, i = sort x count=5; output v, i", .tactic = "sort"},
      {.name = "sort_with_nan",
       .graph = "input x: f64[3,300]; r = log x; v, i = sort r count=290 descending=true; output v, i",
       .tactic = "sort",
       .ranges = {{"x", {-0.1, 1}}}},
      {.name = "sort_keeps_signs_of_zeros",
       .graph = "input x: f32[2,1500]; r = round x; v, i = sort r count=1500; y = div 1.0, v; output y, i",
       .tactic = "radix_sort",
       .ranges = {{"x", {-2, 2}}}},
      {.name = "sort_any_length",
       .graph = "symbol t 0:100:inf; input x: f16[2,t]; v, i = sort x count=t; output v, i",
       .tactic = "sort",
       .shapes = {{{"t", 0}}, {{"t", 129}}, {{"t", 2500}}}},
      {.name = "top_k",
       .graph = "input x: f32[n,1000]; v, i = sort x count=5 descending=true; output v, i",
       .tactic = "pick",
       .quick = true},
      {.name = "top_k_long",
       .graph = "input x: u32[1,40000]; v, i = sort x count=30; output v, i",
       .tactic = "top_k",
       .ranges = {{"x", {0, 5000}}}},
      {.name = "top_k_in_a_warp",
       .graph = "input x: f16[n,500]; r = log x; v, i = sort r count=40 descending=true; output v, i",
       .tactic = "top_k 32x16",
       .ranges = {{"x", {-0.03, 1}}},
       .quick = true},
      {.name = "top_k_of_ties",
       .graph =
           "symbol t 300:9000:inf; symbol k 0:200:300; input x: i8[2,t], n: f32[k]; v, i = sort x count=k; output v, i",
       .tactic = "top_k",
       .shapes = {{{"t", 300}, {"k", 300}}, {{"t", 4100}, {"k", 0}}, {{"t", 40001}, {"k", 7}}},
       .ranges = {{"x", {120, 127}}}},
      {.name = "top_k_wide_keys",
       .graph = "input x: f64[1,5001]; v, i = sort x count=700; output v, i",
       .tactic = "top_k"},
      {.name = "sort_by_digits",
       .graph = "symbol t 0:5000:inf; input x: f16[2,t]; r = log x; v, i = sort r count=t descending=true; output v, i",
       .tactic = "radix_sort",
       .shapes = {{{"t", 0}}, {{"t", 33}}},
       .ranges = {{"x", {-0.1, 2}}},
       .quick = true},
      {.name = "sort_many_rows_by_digits",
       .graph = "input x: i32[13,4500]; v, i = sort x count=4000; output v, i",
       .tactic = "radix_sort",
       .ranges = {{"x", {-70000, 70000}}}},
      {.name = "sort_in_groups_of_parts",
       .graph = "symbol t 0:270000:inf; input x: i8[1,t]; v, i = sort x count=t; output v, i",
       .tactic = "radix_sort",
       .shapes = {{{"t", 0}}, {{"t", 5}}},
       .ranges = {{"x", {-128, 127}}}},
      {.name = "scatter_replacing_many",
       .graph = "symbol n 0:3000:inf; input x: f16[2,900,8], u: f16[2,n,8], i: i64[2,n,1];"
                "y = scatter x, u, i sources=[0,-1,2]; output y",
       .tactic = "last places",
       .shapes = {{{"n", 0}}},
       .ranges = {{"i", {-900, 899}}},
       .quick = true},
      {.name = "scatter_long_runs",
       .graph = "input x: i32[7,8], u: i32[2500,8], i: i64[2500,1]; y = scatter x, u, i sources=[-1,1] combine=sum; "
                "output y",
       .tactic = "scatter by radix_sort",
       .ranges = {{"i", {-2, 3}}, {"u", {-99, 99}}},
       .quick = true},
      {.name = "scatter_sums_of_every_size",
       .graph = "symbol n 0:3000:inf; input x: f32[400,2], e: f32[400,2], u: f32[n,2], i: i64[n,1]; f = exp e;"
                "size = gather f, i sources=[-1,1] shape=[n,2]; v = mul u, size; z = mul x, f;"
                "s = scatter z, v, i sources=[-1,1] combine=sum; y = div s, f; output y",
       .tactic = "buckets",
       .shapes = {{{"n", 0}}, {{"n", 5}}},
       .ranges = {{"i", {-400, 399}}, {"e", {-70, 70}}},
       .quick = true},
      {.name = "scatter_sums_that_are_not_finite",
       .graph = "input x: f16[3,50], u: f16[3,200], w: f16[3,200], i: i32[3,200]; r = relu w; q = div u, r; l = log w;"
                "k = less u, -0.97; v = select k, l, q; y = scatter x, v, i sources=[0,-1] combine=sum; output y",
       .tactic = "buckets",
       .ranges = {{"i", {0, 49}}, {"w", {-0.3, 1}}},
       .tolerance = 1e-2},
      {.name = "scatter_sums_past_one_window",
       .graph = "symbol n 1:300:200000; input x: f16[n], u: f16[5000], i: i32[5000];"
                "y = scatter x, u, i sources=[-1] combine=sum; output y",
       .tactic = "buckets",
       .shapes = {{{"n", 140000}}},
       .ranges = {{"i", {-300, 299}}}},
      {.name = "scatter_sums_in_one_crowded_bucket",
       .graph = "input x: f32[40], u: f32[12000], i: i64[12000]; r = round u;"
                "y = scatter x, r, i sources=[-1] combine=sum; output y",
       .tactic = "buckets",
       .ranges = {{"i", {0, 17}}, {"u", {-3, 3}}},
       .tolerance = 1e-4},
      {.name = "scatter_piles",
       .graph = "symbol n 0:3000:9000; input x: f16[700,72], u: f16[n,72], i: i64[n,1];"
                "y = scatter x, u, i sources=[-1,1] combine=sum; output y",
       .tactic = "piles",
       .shapes = {{{"n", 0}}, {{"n", 3}}},
       .ranges = {{"i", {-700, 699}}}},
      // Rounded between batches, these sums would be off by a few last places.
      {.name = "scatter_piles_in_batches",
       .graph = "input x: bf16[300,4], u: bf16[9000,4], i: i64[9000,1]; r = round u; w = round x;"
                "y = scatter w, r, i sources=[-1,1] combine=sum; output y",
       .tactic = "piles",
       .ranges = {{"i", {7, 8}}, {"u", {0, 3}}},
       .tolerance = 0},
      {.name = "scatter_piles_of_many_places",
       .graph =
           "input x: i32[2,40000], u: i32[2,6000], i: i64[2,6000]; j = mul i, 255; y = scatter x, u, j sources=[0,-1];"
           "output y",
       .tactic = "piles",
       .ranges = {{"i", {0, 150}}}},
      {.name = "scatter_owners",
       .graph = "symbol n 0:700:1200; input x: f32[2,90,140], u: f32[2,n,140], i: i64[2,n,1];"
                "y = scatter x, u, i sources=[0,-1,2] combine=sum; z = scatter x, u, i sources=[0,-1,2]; output y, z",
       .tactic = "owners",
       .shapes = {{{"n", 0}}, {{"n", 3}}},
       .ranges = {{"i", {-90, 89}}}},
      {.name = "scatter_owners_of_crowded_places",
       .graph =
           "symbol n 0:1500:2000; input x: f16[40,160], u: f16[n,160], i: i64[n,1]; j = max i, 2; r = round u;"
           "z = scatter x, r, j sources=[-1,1] combine=max; y = scatter z, r, j sources=[-1,1] combine=sum; output y",
       .tactic = "+ scatter by owners",
       .shapes = {{{"n", 0}}, {{"n", 100}}},
       .ranges = {{"i", {-90, 9}}, {"u", {-2, 2}}}},
      {.name = "scatter_sums_at_few_of_many_places",
       .graph = "symbol n 0:5000:inf; input x: f32[600003], u: f32[n], i: i64[n]; k = mul i, i; j = mod k, 600003;"
                "m = sub -1, j; y = scatter x, u, m sources=[-1] combine=sum; output y",
       .tactic = "filling scatter by buckets",
       .shapes = {{{"n", 0}}},
       .ranges = {{"i", {0, 6000}}}},
      {.name = "scatter_tiles",
       .graph = "symbol n 0:700:30000; input x: f32[7,40001], u: f16[6,n], i: i32[6,n]; z: f16 = cast x;"
                "y = scatter z, u, i sources=[0,-1] combine=sum; output y",
       .tactic = "filling scatter by tiles",
       .shapes = {{{"n", 0}}},
       .ranges = {{"i", {-900, 899}}},
       .quick = true},
      // Far more places get an update than the tile has cells for.
      {.name = "scatter_tiles_in_turns",
       .graph = "input x: f32[300000], u: f32[6000], i: i64[6000]; y = scatter x, u, i sources=[-1] combine=sum;"
                "z = scatter y, u, i sources=[-1] combine=min; output z",
       .tactic = "tiles",
       .ranges = {{"i", {0, 3000}}}},
      {.name = "scatter_into_part_of_a_concat",
       .graph = "input x: f16[3,60000], w: f16[3,8], u: f16[3,500], i: i64[3,500];"
                "s = scatter x, u, i sources=[0,-1] combine=sum; y = concat w, s axis=1; output y",
       .tactic = "tiles",
       .ranges = {{"i", {-400, 399}}}},
      {.name = "scatter_short_rows",
       .graph = "symbol n 0:2500:inf; input x: f16[2,700,16], u: f16[2,n,16], i: i64[2,n,1];"
                "y = scatter x, u, i sources=[0,-1,2] combine=sum; output y",
       .tactic = "filling scatter by buckets of named 16",
       .shapes = {{{"n", 0}}, {{"n", 3}}},
       .ranges = {{"i", {-700, 699}}}},
      {.name = "scatter_short_rows_to_one_place",
       .graph = "symbol n 0:3000:inf; input x: f32[900,3], u: f32[n,3], i: i64[n,1]; j = max i, 0; r = round u;"
                "y = scatter x, r, j sources=[-1,1] combine=sum; output y",
       .tactic = "filling scatter by buckets of carried 3",
       .shapes = {{{"n", 20000}}},
       .ranges = {{"i", {-900, 899}}, {"u", {-3, 3}}},
       .tolerance = 1e-4},
      {.name = "scatter_lists",
       .graph = "symbol n 0:1500:inf; symbol m 1:400:inf; input x: f16[m,8], u: f16[n,8], i: i64[n,1];"
                "y = scatter x, u, i sources=[-1,1] combine=sum; output y",
       .tactic = "filling scatter by lists of named 8",
       .shapes = {{{"n", 0}}, {{"n", 9000}}, {{"m", 900}}},
       .ranges = {{"i", {-400, 399}}},
       .quick = true},
      // One place gets half the updates, and their sizes are too far apart for FP64.
      {.name = "scatter_lists_of_every_length_and_size",
       .graph = "symbol n 0:3000:inf; input x: f32[500,3], e: f32[500,3], d: f32[n,3], i: i64[n,1]; j = max i, 0;"
                "f = exp e; size = gather f, j sources=[-1,1] shape=[n,3]; u = exp d; v = mul u, size; z = mul x, f;"
                "s = scatter z, v, j sources=[-1,1] combine=sum; y = div s, f; output y",
       .tactic = "lists of carried 3",
       .ranges = {{"i", {-500, 499}}, {"e", {-40, 40}}, {"d", {-30, 0}}},
       .tolerance = 2e-5},
      // A few lists are a little too long.
      {.name = "scatter_lists_that_overflow",
       .graph = "input x: bf16[600,4], u: bf16[2000,4], i: i64[2000,1]; k = mul i, i; c = mul k, i; j = div c, 360000;"
                "y = scatter x, u, j sources=[-1,1] combine=sum; output y",
       .tactic = "filling scatter by lists of named 4",
       .ranges = {{"i", {0, 599}}}},
      {.name = "scatter_lists_that_are_not_finite",
       .graph = "input x: f32[90,4], u: f32[300,4], w: f32[300,4], i: i32[300,1]; r = relu w; q = div u, r; l = log w;"
                "k = less u, -0.97; v = select k, l, q; y = scatter x, v, i sources=[-1,1] combine=sum; output y",
       .tactic = "lists of named 4",
       .ranges = {{"i", {0, 89}}, {"w", {-0.3, 1}}},
       .tolerance = 1e-4},
      {.name = "scatter_extremes",
       .graph = "input x: f32[300,3], u: f32[1100,3], i: i64[1100,1]; r = log u;"
                "y = scatter x, r, i sources=[-1,1] combine=max; z = scatter x, r, i sources=[-1,1] combine=min; "
                "output y, z",
       .tactic = "buckets",
       .ranges = {{"i", {0, 299}}, {"u", {-0.05, 3}}}},
      {.name = "scatter_within_rows",
       .graph = "input x: f32[3,700], u: f32[3,301], i: i64[3,301]; y = scatter x, u, i sources=[0,-1] combine=sum;"
                "z = scatter x, u, i sources=[0,-1]; output y, z",
       .tactic = "shared search",
       .ranges = {{"i", {-700, 699}}}},
      {.name = "scatter_rows",
       .graph =
           "input x: f32[9,12], u: f32[n,12], i: i64[n,1]; z = neg x; y = scatter z, u, i sources=[-1,1]; output y",
       .tactic = "search",
       .shapes = {{{"n", 16}}},
       .ranges = {{"i", {-9, 8}}},
       .quick = true},
      {.name = "scatter_elements",
       .graph =
           "input x: i32[5,7], u: i32[4,20], i: i32[4,20]; y = scatter x, u, i sources=[0,-1] combine=max; output y",
       .tactic = "scatter",
       .ranges = {{"i", {-7, 6}}, {"u", {-99, 99}}}},
      {.name = "scatter_many",
       .graph = "symbol n 0:3000:inf; input x: f32[6,17,11], u: f32[n,17], i: i64[n,1], j: i64[n,1];"
                "y = scatter x, u, i, j sources=[-1,1,-1] combine=sum; output y",
       .tactic = "scatter by sort",
       .shapes = {{{"n", 0}}, {{"n", 5}}},
       .ranges = {{"i", {0, 5}}, {"j", {0, 10}}}},
      {.name = "lstm",
       .graph = recurrent("lstm", 20, "clip=1.5"),
       .tactic = "recurrent",
       .ranges = lengths,
       .quick = true},
      {.name = "lstm_large", .graph = recurrent("lstm", 160, ""), .tactic = "recurrent", .ranges = lengths},
      {.name = "lstm_in_one_block",
       .graph = batched(recurrent("lstm", 37, "")),
       .tactic = "held 4/1",
       .ranges = lengths},
      {.name = "lstm_in_a_cluster",
       .graph = batched(recurrent("lstm", 256, "")),
       .tactic = "held 4/8",
       .shapes = {{{"n", 1}}},
       .ranges = lengths,
       .tolerance = kFedBack},
      {.name = "lstm_beyond_a_cluster",
       .graph = "symbol n 1:1:4;" + recurrent("lstm", 650, ""),
       .tactic = "held 1/8",
       .ranges = lengths,
       .tolerance = kFedBack},
      {.name = "lstm_in_every_memory",
       .graph = "symbol n 1:2:4;" + recurrent("lstm", 512, ""),
       .tactic = "held 2/8",
       .ranges = lengths,
       .tolerance = kFedBack},
      {.name = "lstm_of_whole_blocks",
       .graph = "symbol n 1:1:4;" + recurrent("lstm", 1000, ""),
       .tactic = "held 1/8",
       .ranges = {{"lengths", {1, 3}}},
       .tolerance = kFedBack},
      {.name = "gru_in_a_cluster",
       .graph = batched(recurrent("gru", 74, "")),
       .tactic = "held 8/8",
       .ranges = lengths,
       .quick = true},
      {.name = "gru_linear_in_a_cluster",
       .graph = batched(recurrent("gru", 100, "linear_before_reset=true")),
       .tactic = "held 2/2",
       .ranges = lengths},
      {.name = "wide_lstm",
       .graph = batched(recurrent("lstm", 140, "clip=1.5")),
       .tactic = "recurrent_wide",
       .shapes = {{{"n", 19}}},
       .ranges = lengths,
       .tolerance = kInTf32,
       .quick = true},
      {.name = "wide_gru",
       .graph = "symbol n 1:20:40;" + recurrent("gru", 128, ""),
       .tactic = "recurrent_wide 32x16",
       .shapes = {{{"n", 1}}},
       .ranges = lengths,
       .tolerance = kInTf32},
      {.name = "wide_gru_linear",
       .graph = batched(recurrent("gru", 300, "linear_before_reset=true")),
       .tactic = "recurrent_wide",
       .ranges = lengths,
       .tolerance = 2 * kInTf32},
      {.name = "wide_rnn_beyond_fp16",
       .graph = "input x: f32[2,3,1,128], h: f32[1,3,128], lengths: i32[3]; e = random f32[1,128];"
                "r = random f32[1,128,128] low=-1e-10 high=1e-10;"
                "y, last = recurrent x, r, e, lengths, h cell=rnn reversed=[0] activations=\"tanh\"; output y, last",
       .tactic = "recurrent_wide",
       .ranges = {{"lengths", {1, 2}}, {"h", {-1e9, 1e9}}},
       .tolerance = kInTf32},
      {.name = "gru", .graph = recurrent("gru", 13, ""), .tactic = "recurrent", .ranges = lengths},
      {.name = "gru_linear",
       .graph = recurrent("gru", 32, "linear_before_reset=true"),
       .tactic = "recurrent",
       .ranges = lengths},
      {.name = "rnn", .graph = recurrent("rnn", 5, ""), .tactic = "recurrent", .ranges = lengths},
      {.name = "suppress", .graph = suppress(1300, "limit=1300"), .tactic = "suppress", .ranges = boxes, .quick = true},
      {.name = "suppress_with_a_margin",
       .graph = suppress(300, ", f32(0.2) limit=300"),
       .tactic = "suppress",
       .ranges = boxes},
      {.name = "suppress_to_a_limit",
       .graph = suppress(600, "limit=37 inclusive=true"),
       .tactic = "suppress",
       .ranges = boxes},
  };
  for (unsigned seed = 0; seed < 18; ++seed) cases.push_back(random_scatter(seed));
  return cases;
}

}  // namespace cam::test
