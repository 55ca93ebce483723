// Two small networks with every common kind of layer, as text for ir::parse().
#pragma once

#include <string_view>

namespace cam::cuda {

// A strided stem, pooling, a bottleneck with a projected shortcut, a depthwise layer and a classifier.
constexpr std::string_view kConvolutionalNet = R"(
  symbol n 1:2:4
  input image: f32[n,3,36,28]
  pixels = transpose image order=[0,2,3,1]
  w0 = random f32[32,7,7,3] low=-0.2 high=0.2
  b0 = random f32[1,1,1,32]
  c0 = conv pixels, w0 strides=[2,2] before=[3,3]
  a0 = add c0, b0
  r0 = relu a0
  p0 = pool r0 size=[3,3] strides=[2,2] before=[1,1] reduction=max
  w1 = random f32[64,1,1,32] low=-0.2 high=0.2
  c1 = conv p0, w1
  r1 = relu c1
  w2 = random f32[64,3,3,64] low=-0.1 high=0.1
  c2 = conv r1, w2 strides=[2,2] before=[1,1]
  r2 = relu c2
  w3 = random f32[128,1,1,64] low=-0.2 high=0.2
  c3 = conv r2, w3
  w4 = random f32[128,1,1,32] low=-0.2 high=0.2
  c4 = conv p0, w4 strides=[2,2]
  a4 = add c3, c4
  r4 = relu a4
  w5 = random f32[128,3,3,1] low=-0.4 high=0.4
  c5 = conv r4, w5 before=[1,1] groups=128
  r5 = hard_swish c5
  total = reduce r5 reduction=sum axes=[1,2]
  mean = mul total, 0.05
  features = reshape mean shape=[n,128]
  w6 = random f32[128,10] low=-0.2 high=0.2
  logits = mat_mul features, w6
  output logits
)";

// An embedding and one encoder layer with a padding mask.
constexpr std::string_view kTransformer = R"(
  symbol n 1:2:4
  symbol t 4:24:80
  input ids: i64[n,t], mask: f32[n,1,1,t]
  table = random f32[50,128]
  places = reshape ids shape=[n,t,1]
  embedded = gather table, places sources=[-1,2] shape=[n,t,128]
  x = normalize embedded axes=[2]
  wq = random f32[128,128] low=-0.2 high=0.2
  wk = random f32[128,128] low=-0.2 high=0.2
  wv = random f32[128,128] low=-0.2 high=0.2
  q0 = mat_mul x, wq
  k0 = mat_mul x, wk
  v0 = mat_mul x, wv
  q1 = reshape q0 shape=[n,t,2,64]
  k1 = reshape k0 shape=[n,t,2,64]
  v1 = reshape v0 shape=[n,t,2,64]
  q = transpose q1 order=[0,2,1,3]
  k = transpose k1 order=[0,2,1,3]
  v = transpose v1 order=[0,2,1,3]
  heads = attention q, k, v, mask scale=0.125
  joined = transpose heads order=[0,2,1,3]
  context = reshape joined shape=[n,t,128]
  wo = random f32[128,128] low=-0.2 high=0.2
  projected = mat_mul context, wo
  sum = add projected, x
  normal = normalize sum axes=[2]
  gamma = random f32[1,1,128] low=0.5 high=1.5
  y = mul normal, gamma
  w1 = random f32[128,256] low=-0.2 high=0.2
  b1 = random f32[1,1,256]
  wide = mat_mul y, w1
  biased = add wide, b1
  active = gelu biased
  w2 = random f32[256,128] low=-0.1 high=0.1
  narrow = mat_mul active, w2
  sum2 = add narrow, y
  z = normalize sum2 axes=[2]
  output z
)";

}  // namespace cam::cuda
