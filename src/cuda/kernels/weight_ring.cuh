// How a warp brings 16 lines of weights, 128 bytes of each at a step, through a ring in shared memory to its registers,
// and decodes them there. A line is one column's weights.
//
// Lane 4g + t takes vector t of every four, in lines g and g + 8. A sum does not care in which order it meets its
// terms, so the lane's codes serve as an mma fragment just as they lie, provided that it reads the matching part of x.
//
// The generated source defines Element, Scale, Zero, kCoding, kBits, kBlock, kBlocks, kHasZeros, kDepth, kLineBytes,
// kLines, kScaleWords, kZeroWords and kOnTensorCores.
#pragma once

#include "scalar.cuh"

enum Coding { kPlain, kUint2, kUint4, kUint8, kFloat4, kFloat8 };

constexpr int kStepBytes = 128;
constexpr int kStepCodes = kStepBytes * 8 / kBits;
constexpr int kVectorBytes = kBits < 16 ? 16 : kBits;
constexpr int kVectorCodes = kVectorBytes * 8 / kBits;
constexpr int kVectors = kStepBytes / kVectorBytes / 4;  // Of one lane in one line at one step.
constexpr int kOctets = kVectorCodes / 8;
constexpr int kVectorBlocks = kBlock < kVectorCodes ? kVectorCodes / kBlock : 1;
constexpr int kSlotBytes = 16 * (kStepBytes + 4 * (kScaleWords + kZeroWords));
constexpr float kOwnZero = kCoding >= kFloat4 ? 0 : 1 << (kBits - 1) % 8;
// Two codes are decoded at once, as a pair of 16-bit floats. They come out in the order 0 4 1 5 2 6 3 7.
constexpr bool kDecodesPairs =
    kOnTensorCores && kCoding == kUint4 && (!kHasZeros || sizeof(Zero) == 1) && (kSameType<Element, f16> || !kHasZeros);

using Octet = Packed<Element, 8>;

// Unsigned, so that dividing it is a shift.
CAM_DEVICE u32 own_lane() { return static_cast<u32>(thread_index()) % 32; }

// Eight elements of x, in the order of the decoded weights.
CAM_DEVICE Octet arranged(const Octet& x) {
  if constexpr (kDecodesPairs) {
    const auto* w = x.words;
    return {{(w[0] & 0xffff) | w[2] << 16, w[0] >> 16 | (w[2] & 0xffff0000), (w[1] & 0xffff) | w[3] << 16,
             w[1] >> 16 | (w[3] & 0xffff0000)}};
  } else {
    return x;
  }
}

// The other way round: decoded pairs in the order of x.
CAM_DEVICE void put_in_order(u32 (&pairs)[4]) {
  const u32 a = pairs[0], b = pairs[1], c = pairs[2], d = pairs[3];
  pairs[0] = (a & 0xffff) | b << 16;
  pairs[1] = (c & 0xffff) | d << 16;
  pairs[2] = a >> 16 | (b & 0xffff0000);
  pairs[3] = c >> 16 | (d & 0xffff0000);
}

// In a row of x in shared memory, the octets that four lanes read together lie side by side.
CAM_DEVICE Octet* staged_octet(u8* row, u32 vector, u32 octet) {
  return reinterpret_cast<Octet*>(row) + (vector / 4 * kOctets + octet) * 4 + vector % 4;
}

struct Weights {
  const u8* codes;
  const Scale* scales;
  const Zero* zeros;
};

// Eight consecutive lines of one matrix. Those past `last` repeat it.
struct Lines {
  Weights weights;
  int first, last;

  CAM_DEVICE int at(int k) const { return scalar::min<int>(first + k, last); }
};

// Scales and zeros are copied as whole words, from the one that holds the step's first. This is how far into a word a
// line's begin.
template <class T>
CAM_DEVICE u32 parameter_skew(u32 line) {
  return line * (kBlocks * u32{sizeof(T)} % 4) % 4;
}

// Two lanes copy the kWords of one line.
template <int kWords, class T>
struct ParameterSource {
  const u8* words;
  u32 skew;

  CAM_DEVICE ParameterSource(const Lines (&lines)[2], const T* upper, const T* lower) {
    const bool is_lower = own_lane() >= 16;
    const int line = is_lower ? lines[1].at(own_lane() / 2 % 8) : lines[0].at(own_lane() / 2 % 8);
    skew = parameter_skew<T>(line);
    words = kWords > 0 ? reinterpret_cast<const u8*>((is_lower ? lower : upper) + i64{line} * kBlocks) - skew : nullptr;
  }

  CAM_DEVICE void fetch(u8* to, u32 k) const {
    constexpr u32 kSize = sizeof(T);
    const u32 start = (skew + k / kBlock * kSize) & ~3u;
    CAM_UNROLL
    for (int first = 0; first < kWords; first += 2) {
      const u32 word = first + own_lane() % 2;
      if (first + 1 == kWords && own_lane() % 2 == 1) break;
      copy_async<4>(shared_address(to + 4 * (own_lane() / 2 * kWords + word)), words + start + 4 * word,
                    start + 4 * word < skew + kBlocks * kSize);
    }
  }
};

CAM_DEVICE u32 chunk_place(u32 line, u32 chunk) { return line * kStepBytes + (chunk ^ line % 2 * 4) * 16; }

// Where a lane copies its part of 16 lines from. It is the same at every step.
struct StepSource {
  const u8* codes[4];
  ParameterSource<kScaleWords, Scale> scales;
  ParameterSource<kZeroWords, Zero> zeros;

  CAM_DEVICE explicit StepSource(const Lines (&lines)[2])
      : scales(lines, lines[0].weights.scales, lines[1].weights.scales),
        zeros(lines, lines[0].weights.zeros, lines[1].weights.zeros) {
    CAM_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Lines& half = lines[i / 2];
      codes[i] = half.weights.codes + i64{half.at(i % 2 * 4 + own_lane() / 8)} * kLineBytes + own_lane() % 8 * 16;
    }
  }

  // Starts the copy of the codes from `k` on. Those past the depth become zeros.
  template <bool kIsOnce = false>
  CAM_DEVICE void fetch(u8* slot, u32 k) const {
    const u32 byte = k / 8 * kBits;
    const bool inside = byte + own_lane() % 8 * 16 < kDepth / 8 * kBits;
    const u32 first = shared_address(slot + chunk_place(own_lane() / 8, own_lane() % 8));
    CAM_UNROLL
    for (int i = 0; i < 4; ++i) {
      const u32 to = first + 4 * i * kStepBytes;
      kIsOnce ? copy_once(to, codes[i] + byte, inside) : copy_async<16>(to, codes[i] + byte, inside);
    }
    scales.fetch(slot + 16 * kStepBytes, k);
    zeros.fetch(slot + 16 * kStepBytes + 64 * kScaleWords, k);
  }
};

// One lane's vector of one line.
struct Codes {
  u32 words[kVectorBytes / 4];
  float scales[kVectorBlocks], zeros[kVectorBlocks];

  // Of the code that is `offset` after the step's first.
  template <class T>
  static CAM_DEVICE float parameter(const u8* words, int line, u32 step_k, u32 offset) {
    constexpr u32 kSize = sizeof(T);
    const u32 byte =
        (parameter_skew<T>(line) + step_k / kBlock * kSize) % 4 + (step_k % kBlock + offset) / kBlock * kSize;
    return scalar::cast<float>(load_value(reinterpret_cast<const T*>(words + byte), step_k + offset < kDepth));
  }

  // `place` is the line's among the slot's 16, and `step_k` the first code of the step.
  CAM_DEVICE void read(const u8* slot, u32 place, int line, u32 step_k, u32 vector) {
    CAM_UNROLL
    for (int part = 0; part < kVectorBytes / 16; ++part) {
      const auto four =
          *reinterpret_cast<const Vector<u32, 4>*>(slot + chunk_place(place, vector * (kVectorBytes / 16) + part));
      CAM_UNROLL
      for (int i = 0; i < 4; ++i) words[4 * part + i] = four.at[i];
    }
    const u8* const parameters = slot + 16 * kStepBytes;
    CAM_UNROLL
    for (int i = 0; i < (kCoding == kPlain ? 0 : kVectorBlocks); ++i) {
      const u32 offset = vector * kVectorCodes + i * kBlock;
      scales[i] = parameter<Scale>(parameters + 4 * place * kScaleWords, line, step_k, offset);
      zeros[i] = kHasZeros
                     ? parameter<Zero>(parameters + 64 * kScaleWords + 4 * place * kZeroWords, line, step_k, offset)
                     : kOwnZero;
    }
  }

  CAM_DEVICE float value(int i) const {
    const u32 word = words[i * kBits / 32] >> i * kBits % 32;
    if constexpr (kCoding == kPlain) {
      return from_bits<Element>(word);
    } else {
      const u32 code = word & ((1 << kBits % 32) - 1);
      const int block = i / (kVectorCodes / kVectorBlocks);
      // With its sign and its digits moved into place, a float code is the FP16 of its value over a power of two.
      if constexpr (kCoding == kFloat4) {
        return (to_float(f16{static_cast<u16>((code & 8) << 12 | (code & 7) << 9)}) * 16384 - zeros[block]) *
               scales[block];
      } else if constexpr (kCoding == kFloat8) {
        return (from_bits<e4m3>(code) - zeros[block]) * scales[block];
      } else {
        return (scalar::small_to_float(code) - zeros[block]) * scales[block];
      }
    }
  }

  // Eight weights as four pairs.
  template <class Half>
  CAM_DEVICE void decode(Half, int octet, u32 (&pairs)[4]) const {
    if constexpr (kDecodesPairs) {
      const int block = octet / (kOctets / kVectorBlocks);
      decode_pairs(Half{}, words[octet], zeros[block], pack(Half{}, scales[block], scales[block]), pairs);
    } else {
      CAM_UNROLL
      for (int i = 0; i < 4; ++i) {
        pairs[i] = kCoding == kPlain ? words[i] : pack(Half{}, value(8 * octet + 2 * i), value(8 * octet + 2 * i + 1));
      }
    }
  }

  // A code in the last digits of 1024 adds itself to that, and four digits further up, 16 times itself.
  static CAM_DEVICE void decode_pairs(f16, u32 word, float zero, u32 scale, u32 (&pairs)[4]) {
    constexpr u32 k1024 = 0x64006400, kOne = 0x3c003c00, kSixteenth = 0x2c002c00;
    const u32 low_shift = kHasZeros ? pack_f16(-1024 - zero, -1024 - zero) : 0xe408e408;
    const u32 high_shift = kHasZeros ? pack_f16(-64 - zero, -64 - zero) : 0xd480d480;
    CAM_UNROLL
    for (int i = 0; i < 4; ++i) {
      const u32 biased = and_or(word >> i / 2 * 8, i % 2 == 0 ? 0x000f000f : 0x00f000f0, k1024);
      const u32 centred = fma_pairs(f16{}, biased, i % 2 == 0 ? kOne : kSixteenth, i % 2 == 0 ? low_shift : high_shift);
      pairs[i] = fma_pairs(f16{}, centred, scale, 0);
    }
  }

  template <class Half>
  static CAM_DEVICE void decode_pairs(Half, u32 word, float, u32 scale, u32 (&pairs)[4]) {
    constexpr u32 k128 = 0x43004300, kOne = 0x3f803f80, kMinus136 = 0xc308c308;
    CAM_UNROLL
    for (int i = 0; i < 4; ++i) {
      pairs[i] =
          fma_pairs(Half{}, fma_pairs(Half{}, and_or(word >> 4 * i, 0x000f000f, k128), kOne, kMinus136), scale, 0);
    }
  }
};

// A lane's part of a step.
struct StepCodes {
  Codes at[kVectors][2];

  CAM_DEVICE void read(const u8* slot, const Lines (&lines)[2], u32 k) {
    const u32 lane = own_lane();
    CAM_UNROLL
    for (int i = 0; i < 2 * kVectors; ++i) {
      at[i / 2][i % 2].read(slot, i % 2 * 8 + lane / 4, lines[i % 2].at(lane / 4), k, i / 2 * 4 + lane % 4);
    }
  }
};

// The sums of a warp's 16 lines with kRows rows of x.
template <int kRows, bool kWithMma = kOnTensorCores>
struct WarpSums {
  static constexpr int kTiles = (kRows + 7) / 8;
  static constexpr int kChains = kTiles == 1 ? 2 : 1;  // An mma waits for the one before it in its chain.
  float at[kChains][kTiles][4] = {};

  // For the first `count` rows. x(row, vector, octet) counts vectors from the start of the step.
  template <bool kIsArranged, class ReadX>
  CAM_DEVICE void add(const StepCodes& codes, int count, const ReadX& x) {
    const u32 lane = own_lane();
    CAM_UNROLL
    for (int i = 0; i < kVectors * kOctets; ++i) {
      u32 upper[4], lower[4];
      codes.at[i / kOctets][0].decode(Element{}, i % kOctets, upper);
      codes.at[i / kOctets][1].decode(Element{}, i % kOctets, lower);
      if (kDecodesPairs && !kIsArranged) put_in_order(upper), put_in_order(lower);
      const u32 first[4] = {upper[0], lower[0], upper[1], lower[1]};
      const u32 second[4] = {upper[2], lower[2], upper[3], lower[3]};
      CAM_UNROLL
      for (int tile = 0; tile < kTiles; ++tile) {
        if (8 * tile >= count) break;
        const Octet b = x((8 * tile + lane / 4) % kRows, i / kOctets * 4 + lane % 4, i % kOctets);
        mma(Element{}, at[0][tile], first, b.words[0], b.words[1]);
        mma(Element{}, at[kChains - 1][tile], second, b.words[2], b.words[3]);
      }
    }
  }

  // Calls take(row, line, sum) in one lane for each sum.
  template <class Take>
  CAM_DEVICE void hand_over(const Take& take) {
    const u32 lane = own_lane();
    CAM_UNROLL
    for (int i = 0; i < 4 * kTiles; ++i) {
      const int row = i / 4 * 8 + lane % 4 * 2 + i % 2;
      const float sum = at[0][i / 4][i % 4] + (kChains > 1 ? at[kChains - 1][i / 4][i % 4] : 0);
      if (row < kRows) take(row, i % 4 / 2 * 8 + lane / 4, sum);
    }
  }
};

template <int kRows>
struct WarpSums<kRows, false> {
  float at[kRows][2] = {};

  template <bool kIsArranged, class ReadX>
  CAM_DEVICE void add(const StepCodes& codes, int count, const ReadX& x) {
    CAM_UNROLL
    for (int i = 0; i < kVectors * kOctets; ++i) {
      CAM_UNROLL
      for (int row = 0; row < kRows; ++row) {
        if (row >= count) break;
        const Octet b = x(row, i / kOctets * 4 + own_lane() % 4, i % kOctets);
        CAM_UNROLL
        for (int j = 0; j < 16; ++j) {
          at[row][j % 2] = fmaf(codes.at[i / kOctets][j % 2].value(i % kOctets * 8 + j / 2), b[j / 2], at[row][j % 2]);
        }
      }
    }
  }

  template <class Take>
  CAM_DEVICE void hand_over(const Take& take) {
    const u32 lane = own_lane();
    CAM_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) {
      float sum = at[i / 2][i % 2];
      sum += shuffle_xor(sum, 1);
      sum += shuffle_xor(sum, 2);
      if (lane % 4 == 0) take(i / 2, i % 2 * 8 + lane / 4, sum);
    }
  }
};
