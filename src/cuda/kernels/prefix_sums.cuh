// Sums of counts, for kernels that lay out piles of entries one after another.
#pragma once

#include "scalar.cuh"

struct alignas(4) Pile {
  u16 start, count;
};

CAM_DEVICE int lowest_one(u32 bits) { return count_ones((bits - 1) & ~bits); }

// The sum over the lanes below this one.
CAM_DEVICE u32 sum_below_in_warp(u32 own) {
  const int lane = thread_index() % 32;
  u32 sum = own;
  CAM_UNROLL
  for (int distance = 1; distance < 32; distance *= 2) {
    const u32 other = shuffle_bits(sum, (lane - distance) & 31);
    if (lane >= distance) sum += other;
  }
  return sum - own;
}

// The same over a block, with a word of `shared` for each warp.
CAM_DEVICE u32 sum_below_in_block(u32 own, u32* shared) {
  const int warp = thread_index() / 32, lane = thread_index() % 32;
  const u32 below = sum_below_in_warp(own);
  if (lane == 31) shared[warp] = below + own;
  sync_block();
  return below + warp_sum(lane < warp ? shared[lane] : 0);
}
