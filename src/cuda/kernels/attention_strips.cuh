// A warp's rows in the flash kernels on mma.sync, and all that it has summed for them.
//
// Besides what attention_mma.cuh needs, the including source defines kLazy: the softmax's origins move only when they
// must.
#pragma once

#include "attention_mma.cuh"

struct Strips {
  Rows rows[kTiles];
  Sight sights[kTiles];
  Softmax<false> softmax[kTiles];
  float output[kTiles][kValueColumns / 2] = {};

  CAM_DEVICE Strips(const Params& p, Head head, int first_query) {
    CAM_UNROLL
    for (int i = 0; i < kTiles; ++i) {
      rows[i] = Rows::of(head, first_query + 16 * i);
      sights[i] = Sight::of(p, rows[i], first_query + 16 * i);
    }
  }

  // Turns the products of the tile's block number `block` into weights.
  CAM_DEVICE void weigh(const Params& p, int block, int first_key, const float* tables, FullBias (&full_bias)[kTiles],
                        float (&scores)[kTiles][kKeys / 2], u32 (&weights)[kTiles][kWeightWords]) {
    CAM_UNROLL
    for (int i = 0; i < kTiles; ++i)
      mask(p, rows[i], sights[i], first_key, tables + block * kTableFloats, full_bias[i], scores[i]);
    CAM_UNROLL
    for (int i = 0; i < kTiles; ++i) {
      if (!kLazy || block == 0 || !softmax[i].try_block(scores[i], weights[i]))
        softmax[i].add_block(scores[i], weights[i], output[i], false);
    }
  }

  CAM_DEVICE void store(const Params& p) const {
    CAM_UNROLL
    for (int i = 0; i < kTiles; ++i) softmax[i].store(p, rows[i], output[i]);
  }
};
