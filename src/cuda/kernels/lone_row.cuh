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
  static constexpr float kLargestTotal = 0x1p100f;

  static CAM_DEVICE u32 pair(u32 word, int odd) {
    return kIsHalf ? word & 0x000f000fu << 4 * odd : and_or(word >> 4 * odd, 0x000f000f, 0x43004300);
  }

  // For a vector with an infinity, which taking the zero away from its sum afterwards would turn into NaN.
  template <class ReadOctet>
  static CAM_DEVICE float plain_sum(const Codes& own, const ReadOctet& x) {
    constexpr u32 kPlaces = 0x73516240;  // Of an arranged octet's elements, a digit each.
    float sum = 0;
    CAM_NO_UNROLL
    for (int octet = 0; octet < 4; ++octet) {
      const Octet values = x(octet);
      const u32 word = octet == 0 ? own.words[0] : octet == 1 ? own.words[1] : octet == 2 ? own.words[2] : own.words[3];
      CAM_UNROLL
      for (int i = 0; i < 8; ++i) {
        const u32 code = word >> 4 * (kPlaces >> 4 * i & 15) & 15;
        sum = fmaf(values[i], static_cast<float>(code) - own.zeros[0], sum);
      }
    }
    return sum;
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
    const float totals[2] = {x_sum(lane % 4), x_sum(4 + lane % 4)};
    float unscaled[2][2];  // By vector and half.
    CAM_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int vector = i / 2, half = i % 2;
      const float even = sums[vector][0][2 * half + vector], odd = sums[vector][1][2 * half + vector];
      const float offset = -(kBase + codes.at[vector][half].zeros[0]) * totals[vector];
      unscaled[vector][half] = fmaf(even, kEvenUnit, fmaf(odd, kOddUnit, offset));
    }
    if (!(fabsf(totals[0] + totals[1]) <= kLargestTotal)) {
      CAM_UNROLL
      for (int i = 0; i < 4; ++i) {
        unscaled[i / 2][i % 2] =
            plain_sum(codes.at[i / 2][i % 2], [&](int octet) { return x(i / 2 * 4 + lane % 4, octet, true); });
      }
    }
    CAM_UNROLL
    for (int i = 0; i < 4; ++i) at[i % 2] = fmaf(unscaled[i / 2][i % 2], codes.at[i / 2][i % 2].scales[0], at[i % 2]);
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
