// Products, convolutions and attention, without the tensor cores.
#include "cuda/kernels/cases.h"
#include "cuda/kernels/product_graphs.h"

namespace cam::test {

KernelCases product_cases() {
  return {
      {.name = "linear_f32", .graph = linear("f32", "70", 52, 36), .tactic = "tiled_product", .quick = true},
      {.name = "linear_f32_large", .graph = linear("f32", "1500", 100, 1030), .tactic = "tiled_product 128x64"},
      {.name = "linear_64_bit",
       .graph = "symbol n 1:20:900000000;" + linear("f32", "n", 52, 36),
       .tactic = "tiled_product"},
      {.name = "linear_f64", .graph = linear("f64", "n", 19, 7), .tactic = "tiled_product", .shapes = {{{"n", 13}}}},
      {.name = "classifier",
       .graph = "symbol n 1:1:20;" + linear("f16", "n", 1288, 101),
       .tactic = "matrix_vector",
       .shapes = {{{"n", 3}}}},
      {.name = "classifier_batch",
       .graph = "symbol n 1:6:20;" + linear("f16", "n", 200, 30),
       .tactic = "matrix_vector",
       .shapes = {{{"n", 19}}}},
      {.name = "batched_integers",
       .graph = "input a: i32[n,1,9,k], b: i32[1,3,k,10]; y = mat_mul a, b; output y",
       .tactic = "tiled_product",
       .shapes = {{{"n", 2}, {"k", 15}}},
       .ranges = {{"a", {-1e6, 1e6}}, {"b", {-1e6, 1e6}}}},
      {.name = "transposed_operands",
       .graph = "input a: f32[2,24,33], b: f32[2,18,24]; t = transpose a order=[0,2,1]; y = mat_mul t, b "
                "transpose_b=true; output y"},
      {.name = "empty_depth",
       .graph = "symbol k 0:3:8; input a: u8[5,k], b: u8[k,6]; y = mat_mul a, b; output y",
       .shapes = {{{"k", 0}}}},
      {.name = "conv_grouped",
       .graph = convolution("f32", "n,9,10,12", 18, "3,3,4", "groups=3 before=[1,2] dilations=[1,2]"),
       .tactic = "tiled_product"},
      {.name = "conv_multiplier", .graph = convolution("f16", "2,9,10,6", 12, "3,3,1", "groups=6 strides=[2,1]")},
      {.name = "conv_3d",
       .graph = convolution("f32", "2,5,6,7,3", 8, "2,3,3,3", "before=[1,1,0] strides=[1,2,2]"),
       .tactic = "tiled_product"},
      {.name = "conv_transposed",
       .graph = convolution("f32", "n,5,6,8", 6, "4,3,4",
                            "transposed=true groups=2 strides=[2,3] before=[1,0] output=[10,19]"),
       .tactic = "tiled_product",
       .shapes = {{{"n", 1}}}},
      {.name = "attention_f32",
       .graph = attention("f32", "n,4,21,40", "n,2,45,40", "n,2,45,24", "f32[n,1,1,45]"),
       .tactic = "plain_attention",
       .quick = true},
      {.name = "attention_wide_heads",
       .graph = attention("f16", "1,2,s,7", "1,2,t,7", "1,2,t,150", "", "causal=true"),
       .tactic = "plain_attention",
       .shapes = {{{"s", 9}, {"t", 3}}, {{"s", 3}, {"t", 16}}}},
      {.name = "attention_f64",
       .graph = attention("f64", "1,1,40,8", "1,1,70,8", "1,1,70,8", "f64[]", "causal=true"),
       .tactic = "plain_attention"},
  };
}

}  // namespace cam::test
