// The sums of one row with 16 lines of 4-bit codes, which are never turned into weights: that would take most of the
// time. One row leaves seven of an mma's eight columns idle, so each of a step's eight vectors gets a column of its
// own, in which x is zero outside that vector. The lane that has the vector's scale and zero then also gets its sum of
// x times code, and applies them to that.
#pragma once

#include "weight_ring.cuh"

template <class Element>
struct LoneRowSums {
  using Octet = Packed<Element, 8>;

  float at[2] = {};

  // Codes are masked out of a word in the pairs 0 4, 2 6, 1 5 and 3 7.
  static CAM_DEVICE Octet arranged(const Octet& x) {
    const auto* w = x.words;
    return {{permute_bytes(w[0], w[2], 0x5410), permute_bytes(w[1], w[3], 0x5410), permute_bytes(w[0], w[2], 0x7632),
             permute_bytes(w[1], w[3], 0x7632)}};
  }

  static CAM_DEVICE float sum_of(const Octet& x) { return x[0] + x[1] + (x[2] + x[3]) + (x[4] + x[5] + (x[6] + x[7])); }

  // In FP16 a code is read as a subnormal number where it lies. BF16 has too few digits, so it is added to 128.
  static constexpr bool kIsHalf = kSameType<Element, f16>;
  static constexpr float kEvenUnit = kIsHalf ? 0x1p24f : 1, kOddUnit = kIsHalf ? 0x1p20f : 1, kBase = kIsHalf ? 0 : 128;

  static CAM_DEVICE u32 pair(u32 word, int odd) {
    return kIsHalf ? word & 0x000f000fu << 4 * odd : and_or(word >> 4 * odd, 0x000f000f, 0x43004300);
  }

  // x(vector, octet, inside) gives an arranged octet, and x_sum(vector) the sum of a vector's elements.
  template <class ReadX, class SumOfX>
  CAM_DEVICE void add(const StepCodes& codes, const ReadX& x, const SumOfX& x_sum) {
    const u32 lane = own_lane();
    float sums[2][2][4] = {};  // By vector, and for even and odd codes.
    CAM_UNROLL
    for (int octet = 0; octet < 4; ++octet) {
      const Octet b = x(lane / 4 % 2 * 4 + lane % 4, octet, lane / 8 == lane % 4);
      CAM_UNROLL
      for (int i = 0; i < 4; ++i) {
        const u32 upper = codes.at[i / 2][0].words[octet], lower = codes.at[i / 2][1].words[octet];
        const int odd = i % 2;
        const u32 a[4] = {pair(upper, odd), pair(lower, odd), pair(upper >> 8, odd), pair(lower >> 8, odd)};
        mma(Element{}, sums[i / 2][odd], a, b.words[2 * odd], b.words[2 * odd + 1]);
      }
    }
    CAM_UNROLL
    for (int vector = 0; vector < 2; ++vector) {
      const float total = x_sum(4 * vector + lane % 4);
      CAM_UNROLL
      for (int half = 0; half < 2; ++half) {
        const Codes& own = codes.at[vector][half];
        const float even = sums[vector][0][2 * half + vector], odd = sums[vector][1][2 * half + vector];
        const float sum = fmaf(even, kEvenUnit, fmaf(odd, kOddUnit, -(kBase + own.zeros[0]) * total));
        at[half] = fmaf(sum, own.scales[0], at[half]);
      }
    }
  }

  template <class Take>
  CAM_DEVICE void hand_over(const Take& take) {
    CAM_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float sum = at[half] + shuffle_xor(at[half], 1);
      const float total = sum + shuffle_xor(sum, 2);
      if (own_lane() % 4 == 0) take(0, half * 8 + own_lane() / 4, total);
    }
  }
};
