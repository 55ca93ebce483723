// One thread's part of a depthwise convolution or a pool over channels-last pixels: kTileY x kTileX outputs of
// kWidth channels, so that each input it loads serves several. A block covers a slab of kLanes * kWidth channels.
//
// The generated source defines Element, Sum, kThreads, the geometry's constants and sizes, and
// make_epilogue(p, channel), whose result takes (image, y, x, sums).
#pragma once

#include "scalar.cuh"

constexpr int kTaps = kSizeY * kSizeX;
constexpr int kSlab = kLanes * kWidth;
constexpr int kSlabs = (kChannels + kSlab - 1) / kSlab;
constexpr int kSpanY = (kTileY - 1) * kStrideY + (kSizeY - 1) * kDilationY + 1;
constexpr int kSpanX = (kTileX - 1) * kStrideX + (kSizeX - 1) * kDilationX + 1;

using Pixel = Packed<Element, kWidth>;

// Whether any of a tile's outputs meets the input at this distance from its corner.
template <int kOutputs, int kStride, int kSize, int kDilation>
CAM_DEVICE bool is_met(int distance) {
  bool met = false;
  CAM_UNROLL
  for (int output = 0; output < kOutputs; ++output) {
    const int reach = distance - output * kStride;
    met |= reach >= 0 && reach % kDilation == 0 && reach / kDilation < kSize;
  }
  return met;
}
CAM_DEVICE bool is_row_met(int y) { return is_met<kTileY, kStrideY, kSizeY, kDilationY>(y); }
CAM_DEVICE bool is_column_met(int x) { return is_met<kTileX, kStrideX, kSizeX, kDilationX>(x); }

CAM_DEVICE ValueOf<Element> neutral_value() { return kIsMax ? lowest<ValueOf<Element>>() : ValueOf<Element>{}; }

// One thread's weights, from [tap][kPitch]: in registers if kHoldsWeights, else loaded at each use.
template <int kPitch>
struct Weights {
  const Sum* first;
  Packed<Sum, kWidth> held[kHoldsWeights ? kTaps : 1];

  CAM_DEVICE explicit Weights(const Sum* from) : first(from) {
    CAM_UNROLL
    for (int tap = 0; tap < (kHoldsWeights ? kTaps : 0); ++tap) held[tap] = load_packed<kWidth>(first + tap * kPitch);
  }
  CAM_DEVICE Packed<Sum, kWidth> operator[](int tap) const {
    return kHoldsWeights ? held[kHoldsWeights ? tap : 0] : load_packed<kWidth>(first + tap * kPitch, kHasWeights);
  }
};

struct InputRow {
  Pixel at[kSpanX];
};

struct Sums {
  Sum at[kTileY * kTileX][kWidth];

  CAM_DEVICE Sums() {
    CAM_UNROLL
    for (int i = 0; i < kTileY * kTileX * kWidth; ++i) at[i / kWidth][i % kWidth] = neutral_value();
  }

  template <int kPitch>
  CAM_DEVICE void add(const InputRow& input, int row, const Weights<kPitch>& weights) {
    Sum values[kSpanX][kWidth];
    CAM_UNROLL
    for (int x = 0; x < kSpanX; ++x) {
      if (!is_column_met(x)) continue;
      CAM_UNROLL
      for (int i = 0; i < kWidth; ++i) values[x][i] = input.at[x][i];
    }
    CAM_UNROLL
    for (int y = 0; y < kTileY; ++y) {
      const int reach = row - y * kStrideY;
      if (reach < 0 || reach % kDilationY != 0 || reach / kDilationY >= kSizeY) continue;
      CAM_UNROLL
      for (int tap = 0; tap < kSizeX; ++tap) {
        const Packed<Sum, kWidth> weight = weights[reach / kDilationY * kSizeX + tap];
        CAM_UNROLL
        for (int i = 0; i < kTileX * kWidth; ++i) {
          Sum& sum = at[y * kTileX + i / kWidth][i % kWidth];
          const Sum value = values[i / kWidth * kStrideX + tap * kDilationX][i % kWidth];
          if constexpr (kIsMax) {
            sum = scalar::max(sum, value);
          } else {
            sum = scalar::add(sum, kHasWeights ? scalar::mul(value, weight[i % kWidth]) : value);
          }
        }
      }
    }
  }

  template <class Epilogue>
  CAM_DEVICE void finish(const Params& p, const Epilogue& epilogue, int image, int first_y, int first_x) const {
    CAM_UNROLL
    for (int i = 0; i < kTileY * kTileX; ++i) {
      const int y = first_y + i / kTileX, x = first_x + i % kTileX;
      if (y < output_height(p) && x < output_width(p)) epilogue(image, y, x, at[i]);
    }
  }
};
