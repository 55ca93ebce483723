// The online softmax of flash attention, shared by the wgmma and mma.sync kernels. In both, a warp holds 16 queries,
// and element 4b + 2r + e of a thread's array is row lane / 4 + 8r, column 8b + 2 (lane % 4) + e.
//
// The including source defines:
//   In, kKeys           the operands' type, and the keys in one block
//   kValueColumns       the value head size, padded; kValueSize is the true one
//   kScale              the scale, times log2(e)
//   kCausal, kKeyBias (the bias is the same for all queries), kFullBias
//   query_count(p), key_count(p), bias_at(p, batch, head, query, key), output_row(p, batch, head, query)
#pragma once

#include "prelude.cuh"
#include "scalar.cuh"

struct Head {
  int batch, head;
};

// A huge finite mask stays finite, so that a row that it covers wholly gives equal weights, as it does in FP32.
CAM_DEVICE float in_base_two(float bias) {
  return bias == -infinity() ? bias : max_or_nan(bias * 1.44269504f, -3.4e38f);
}

// Fills `table` for whole blocks of keys. The block must synchronise before using it.
CAM_DEVICE void stage_key_bias(const Params& p, Head head, float* table, int threads) {
  const int padded = (key_count(p) + kKeys - 1) / kKeys * kKeys;
  for (int key = thread_index(); key < padded; key += threads) {
    table[key] = key < key_count(p) ? in_base_two(bias_at(p, head.batch, head.head, 0, key)) : -infinity();
  }
}

// The blocks of keys that the queries before `end_query` can see.
CAM_DEVICE int key_blocks(const Params& p, int end_query) {
  int keys = key_count(p);
  if (kCausal && end_query < query_count(p)) keys -= query_count(p) - end_query;
  return keys > 0 ? (keys + kKeys - 1) / kKeys : 0;
}

// A bias that varies by query, laid out as the scores. Loading it before they are computed hides the loads' latency.
struct FullBias {
  float at[kFullBias ? kKeys / 2 : 1];

  CAM_DEVICE FullBias(const Params& p, Head head, int query, int first_key) {
    if constexpr (kFullBias) {
      CAM_UNROLL
      for (int i = 0; i < kKeys / 2; ++i) {
        const int row = query + i / 2 % 2 * 8, key = first_key + thread_index() % 4 * 2 + i / 4 * 8 + i % 2;
        at[i] =
            bias_at(p, head.batch, head.head, scalar::min(row, query_count(p) - 1), scalar::min(key, key_count(p) - 1));
      }
    }
  }
};

struct Softmax {
  float largest[2] = {-infinity(), -infinity()};
  float total[2] = {0, 0};  // This thread's share.

  // Without a bias the scale is applied with the subtraction, in one multiply-add.
  static constexpr bool kScaledEarly = kKeyBias || kFullBias || kScale <= 0;

  static CAM_DEVICE void mask(const Params& p, int query, int first_key, const float* key_bias,
                              const FullBias& full_bias, float (&scores)[kKeys / 2]) {
    const int own_key = first_key + thread_index() % 4 * 2;
    if constexpr (kScaledEarly) {
      CAM_UNROLL
      for (int b = 0; b < kKeys / 8; ++b) {
        Vector<float, 2> shared_bias = {};
        if constexpr (kKeyBias) shared_bias = *reinterpret_cast<const Vector<float, 2>*>(key_bias + own_key + 8 * b);
        CAM_UNROLL
        for (int i = 0; i < 4; ++i) {
          float bias = shared_bias.at[i % 2];
          if constexpr (kFullBias) bias = in_base_two(full_bias.at[4 * b + i]);
          scores[4 * b + i] = fmaf(scores[4 * b + i], kScale, bias);
        }
      }
    }
    if constexpr (kCausal || !kKeyBias) {
      // The warp's first query sees the fewest keys.
      const int shift = key_count(p) - query_count(p) + 1;
      const int seen_by_all = kCausal ? (query & ~15) + shift : key_count(p);
      if (first_key + kKeys <= seen_by_all) return;
      CAM_UNROLL
      for (int i = 0; i < kKeys / 2; ++i) {
        if (first_key + i / 4 * 8 + 8 <= seen_by_all) continue;
        const int end = kCausal ? query + i / 2 % 2 * 8 + shift : key_count(p);
        if (own_key + i / 4 * 8 + i % 2 >= end) scores[i] = -infinity();
      }
    }
  }

  // Turns one block's scores into weights, laid out as the A operand of the next product, and rescales `output`.
  CAM_DEVICE void add_block(const float (&scores)[kKeys / 2], u32 (&weights)[kKeys / 4],
                            float (&output)[kValueColumns / 2], bool first) {
    constexpr float kFactor = kScaledEarly ? 1.0f : kScale;
    CAM_UNROLL
    for (int r = 0; r < 2; ++r) {
      float even = scores[2 * r], odd = scores[2 * r + 1];
      CAM_UNROLL
      for (int b = 1; b < kKeys / 8; ++b) {
        even = fmaxf(even, scores[4 * b + 2 * r]);
        odd = fmaxf(odd, scores[4 * b + 2 * r + 1]);
      }
      float peak = fmaxf(even, odd);
      peak = fmaxf(peak, shuffle_xor(peak, 1));
      peak = fmaxf(fmaxf(peak, shuffle_xor(peak, 2)) * kFactor, largest[r]);
      const float origin = peak == -infinity() ? 0.0f : peak;
      if (!first) {
        const float shrink = fast_exp2(largest[r] - origin);
        total[r] *= shrink;
        CAM_UNROLL
        for (int b = 0; b < kValueColumns / 8; ++b) {
          output[4 * b + 2 * r] *= shrink;
          output[4 * b + 2 * r + 1] *= shrink;
        }
      }
      largest[r] = peak;
      even = odd = 0;
      CAM_UNROLL
      for (int b = 0; b < kKeys / 8; ++b) {
        const float left = fast_exp2(fmaf(scores[4 * b + 2 * r], kFactor, -origin));
        const float right = fast_exp2(fmaf(scores[4 * b + 2 * r + 1], kFactor, -origin));
        even += left;
        odd += right;
        weights[2 * b + r] = pack(In{}, left, right);
      }
      total[r] += even + odd;
    }
  }

  CAM_DEVICE void store(const Params& p, Head head, int query, const float (&output)[kValueColumns / 2]) const {
    const int quad_lane = thread_index() % 4;
    CAM_UNROLL
    for (int r = 0; r < 2; ++r) {
      float sum = total[r] + shuffle_xor(total[r], 1);
      sum += shuffle_xor(sum, 2);
      const float scale = sum == 0 ? 0.0f : fast_reciprocal(sum);
      const bool inside = query + 8 * r < query_count(p);
      In* row = output_row(p, head.batch, head.head, inside ? query + 8 * r : 0);
      CAM_UNROLL
      for (int first = 0; first < kValueSize; first += 32) {
        Vector<u32, 4> words;
        CAM_UNROLL
        for (int b = 0; b < 4; ++b) {
          const int at = first / 2 + 4 * b + 2 * r;
          words.at[b] = pack(In{}, output[at] * scale, output[at + 1] * scale);
        }
        transpose_in_quad(words.at);
        const int column = first + 8 * quad_lane;
        if (inside && column < kValueSize) *reinterpret_cast<Vector<u32, 4>*>(row + column) = words;
      }
    }
  }

  // Word b of lane q becomes word q of lane b, which leaves each lane 16 consecutive bytes.
  static CAM_DEVICE void transpose_in_quad(u32 (&words)[4]) {
    CAM_UNROLL
    for (int bit = 1; bit <= 2; ++bit) {
      const bool upper = thread_index() & bit;
      CAM_UNROLL
      for (int low = 0; low < 4; ++low) {
        if (low & bit) continue;
        const u32 received = shuffle_xor_bits(upper ? words[low] : words[low | bit], bit);
        words[low] = upper ? received : words[low];
        words[low | bit] = upper ? words[low | bit] : received;
      }
    }
  }
};
