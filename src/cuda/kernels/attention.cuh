// The online softmax of flash attention, shared by the wgmma and mma.sync kernels. In both, a warp holds 16 queries,
// and element 4b + 2r + e of a thread's array is row lane / 4 + 8r, column 8b + 2 (lane % 4) + e.
//
// The including source defines:
//   In, Bias, kKeys     the operands' types, and the keys in one block. Floats are multiplied as TF32.
//   kValueColumns       the value head size, padded; kValueSize is the true one
//   kOutputRun          the elements that one store can take
//   kScale              the scale, times log2(e)
//   kCausal, kKeyBias (the bias is the same for all queries), kFullBias
//   query_count(p), key_count(p), output_row(p, batch, head, query), and bias_row() likewise
//   bias_step(p)        the bias's stride along the keys
//   has_bias_pairs(p)   whether that is 1, and every row starts at an even element
#pragma once

#include "prelude.cuh"
#include "scalar.cuh"

constexpr bool kIsTf32 = kSameType<In, float>;
constexpr int kWeightWords = kKeys * sizeof(In) / 8;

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
  const Bias* row = bias_row(p, head.batch, head.head, 0);
  for (int key = thread_index(); key < padded; key += threads) {
    table[key] = key < key_count(p) ? in_base_two(load_value(row + key * bias_step(p))) : -infinity();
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
  using Pair = Packed<Bias, 2>;
  Pair pairs[kFullBias ? kKeys / 4 : 1];

  CAM_DEVICE void load(const Params& p, Head head, int query, int first_key) {
    if constexpr (kFullBias) {
      const int own_key = first_key + thread_index() % 4 * 2;
      const Bias* rows[2];
      CAM_UNROLL
      for (int r = 0; r < 2; ++r) {
        rows[r] =
            bias_row(p, head.batch, head.head, scalar::min(query + 8 * r, query_count(p) - 1)) + own_key * bias_step(p);
      }
      if (has_bias_pairs(p) && first_key + kKeys <= key_count(p)) {
        CAM_UNROLL
        for (int i = 0; i < kKeys / 4; ++i) pairs[i] = load_packed<2>(rows[i % 2] + i / 2 * 8);
      } else {
        CAM_UNROLL
        for (int i = 0; i < kKeys / 4; ++i) pairs[i] = load_apart(p, rows[i % 2], i / 2 * 8, key_count(p) - own_key);
      }
    }
  }

  static CAM_DEVICE Pair load_apart(const Params& p, const Bias* row, int key, int end) {
    Pair pair{};
    CAM_UNROLL
    for (int e = 0; e < 2; ++e) {
      const Pair::Word bits = load_packed<1>(row + (key + e) * bias_step(p), key + e < end).words[0];
      pair.words[e / Pair::kPerWord] |= bits << e % Pair::kPerWord * 8 * sizeof(Bias);
    }
    return pair;
  }
};

struct Softmax {
  float largest[2] = {-infinity(), -infinity()};
  float total[2] = {0, 0};  // This thread's share.

  // Without a bias the scale is applied with the subtraction, in one multiply-add.
  static constexpr bool kScaledEarly = kKeyBias || kFullBias || kScale <= 0;
  // Scores with a full bias stay in base e until the largest is subtracted, so that a huge mask cannot overflow.
  static constexpr float kToBaseTwo = kFullBias ? scalar::kLog2E : 1.0f;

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
          if constexpr (kFullBias) bias = full_bias.pairs[2 * b + i / 2][i % 2];
          scores[4 * b + i] = fmaf(scores[4 * b + i], kScale / kToBaseTwo, bias);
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
  CAM_DEVICE void add_block(const float (&scores)[kKeys / 2], u32 (&weights)[kWeightWords],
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
        const float shrink = fast_exp2((largest[r] - origin) * kToBaseTwo);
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
        const float left = fast_exp2(fmaf(scores[4 * b + 2 * r], kFactor, -origin) * kToBaseTwo);
        const float right = fast_exp2(fmaf(scores[4 * b + 2 * r + 1], kFactor, -origin) * kToBaseTwo);
        even += left;
        odd += right;
        set_weights<In>(weights, b, r, left, right);
      }
      total[r] += even + odd;
    }
  }

  // A TF32 operand has columns q and q + 4 in lane q. These stand for keys 2q and 2q + 1, and the values follow suit.
  template <class T>
  static CAM_DEVICE void set_weights(u32* weights, int b, int r, float left, float right) {
    if constexpr (kIsTf32) {
      // Half of the last place that is read. A NaN that this spoils is still in the total.
      weights[4 * b + r] = bit_cast<u32>(left) + 0x1000;
      weights[4 * b + 2 + r] = bit_cast<u32>(right) + 0x1000;
    } else {
      weights[2 * b + r] = pack(T{}, left, right);
    }
  }

  CAM_DEVICE void store(const Params& p, Head head, int query, const float (&output)[kValueColumns / 2]) const {
    using Run = Packed<In, kOutputRun>;
    CAM_UNROLL
    for (int r = 0; r < 2; ++r) {
      float sum = total[r] + shuffle_xor(total[r], 1);
      sum += shuffle_xor(sum, 2);
      const float scale = sum == 0 ? 0.0f : fast_reciprocal(sum);
      const bool inside = query + 8 * r < query_count(p);
      In* row = output_row(p, head.batch, head.head, inside ? query + 8 * r : 0);
      CAM_UNROLL
      for (int first = 0; first < kValueSize; first += 32) {
        const auto runs = bit_cast<Vector<Run, 8 / kOutputRun>>(own_columns<In>(output, first, r, scale));
        CAM_UNROLL
        for (int i = 0; i < 8; i += kOutputRun) {
          const int column = first + thread_index() % 4 * 8 + i;
          if (inside && column < kValueSize) store_packed(row + column, runs.at[i / kOutputRun]);
        }
      }
    }
  }

  // Of the 32 columns from `first`, the eight from 8 (lane % 4).
  template <class T>
  static CAM_DEVICE Packed<T, 8> own_columns(const float* output, int first, int r, float scale) {
    Packed<T, 8> columns{};
    CAM_UNROLL
    for (int b = 0; b < 4 && first + 8 * b < kValueColumns; ++b) {
      const float* pair = output + first / 2 + 4 * b + 2 * r;
      if constexpr (kIsTf32) {  // Its values are read in the order that makes this so.
        columns.words[b] = bit_cast<u32>(pair[0] * scale);
        columns.words[4 + b] = bit_cast<u32>(pair[1] * scale);
      } else {
        columns.words[b] = pack(T{}, pair[0] * scale, pair[1] * scale);
      }
    }
    if constexpr (!kIsTf32) transpose_in_quad(columns.words);
    return columns;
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
