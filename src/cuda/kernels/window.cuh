// Depthwise convolution and pooling over channels-last pixels. A thread computes kTileY x kTileX outputs of kWidth
// channels, and so uses each input that it loads for several of them. A block covers a slab of kLanes * kWidth
// channels, whose weights it puts in shared memory before the wait.
//
// The generated source defines Element, Sum, the geometry's constants and sizes,
// locate(p, tile, image, tile_y, tile_x), and make_epilogue(p, channel), whose result takes (image, y, x, sums).
#pragma once

#include "scalar.cuh"

constexpr int kTaps = kSizeY * kSizeX;
constexpr int kSlab = kLanes * kWidth;
constexpr int kSpanY = (kTileY - 1) * kStrideY + (kSizeY - 1) * kDilationY + 1;
constexpr int kSpanX = (kTileX - 1) * kStrideX + (kSizeX - 1) * kDilationX + 1;

using Pixel = Packed<Element, kWidth>;
using Sums = Sum[kTileY][kTileX][kWidth];

// Whether any of a tile's outputs meets the input at this distance from its corner.
constexpr CAM_DEVICE bool is_met(int distance, int outputs, int stride, int taps, int dilation) {
  for (int output = 0; output < outputs; ++output) {
    const int reach = distance - output * stride;
    if (reach >= 0 && reach % dilation == 0 && reach / dilation < taps) return true;
  }
  return false;
}

CAM_DEVICE ValueOf<Element> neutral_value() { return kIsMax ? lowest<ValueOf<Element>>() : ValueOf<Element>{}; }

struct InputRow {
  Pixel at[kSpanX];

  // `corner` is the input's element for the tile's first tap, which may be outside.
  CAM_DEVICE void load(const Params& p, const Element* corner, int top, int left, int row, bool wanted) {
    ValueOf<Element> neutral[kWidth];
    for (auto& value : neutral) value = neutral_value();
    const Pixel outside = kIsMax ? packed_from<Element>(neutral) : Pixel{};
    const bool has_row = wanted && static_cast<u32>(top + row) < static_cast<u32>(input_height(p));
    const Element* const start = corner + row * row_stride(p);
    CAM_UNROLL
    for (int x = 0; x < kSpanX; ++x) {
      if (!is_met(x, kTileX, kStrideX, kSizeX, kDilationX)) continue;
      at[x] = outside;
      if (has_row && static_cast<u32>(left + x) < static_cast<u32>(input_width(p))) {
        at[x] = load_packed<kWidth>(start + x * pixel_stride(p));
      }
    }
  }

  CAM_DEVICE void add_to(Sums& sums, int row, const Sum* weights) const {
    Sum values[kSpanX][kWidth];
    CAM_UNROLL
    for (int i = 0; i < kSpanX * kWidth; ++i) {
      if (is_met(i / kWidth, kTileX, kStrideX, kSizeX, kDilationX))
        values[i / kWidth][i % kWidth] = at[i / kWidth][i % kWidth];
    }
    CAM_UNROLL
    for (int y = 0; y < kTileY; ++y) {
      const int reach = row - y * kStrideY;
      if (reach < 0 || reach % kDilationY != 0 || reach / kDilationY >= kSizeY) continue;
      CAM_UNROLL
      for (int tap = 0; tap < kSizeX; ++tap) {
        Packed<Sum, kWidth> weight{};
        if constexpr (kHasWeights) weight = load_packed<kWidth>(weights + (reach / kDilationY * kSizeX + tap) * kPitch);
        CAM_UNROLL
        for (int i = 0; i < kTileX * kWidth; ++i) {
          Sum& sum = sums[y][i / kWidth][i % kWidth];
          const Sum value = values[i / kWidth * kStrideX + tap * kDilationX][i % kWidth];
          sum = kIsMax ? scalar::max(sum, value)
                       : scalar::add(sum, kHasWeights ? scalar::mul(value, weight[i % kWidth]) : value);
        }
      }
    }
  }
};

// From [channel][tap] to [tap][kPitch]. Every load is issued before the first store.
CAM_DEVICE void stage_weights(const Element* weights, int first_channel, int channels, Sum* staged) {
  constexpr int kSteps = (kSlab * kTaps / kWeightRun + kThreads - 1) / kThreads;
  const int count = scalar::min(kSlab, channels - first_channel) * kTaps;
  Packed<Element, kWeightRun> runs[kSteps];
  CAM_UNROLL
  for (int step = 0; step < kSteps; ++step) {
    const int first = (step * kThreads + thread_index()) * kWeightRun;
    runs[step] = load_packed<kWeightRun>(weights + first_channel * kTaps + first, first < count);
  }
  CAM_UNROLL
  for (int i = 0; i < kSteps * kWeightRun; ++i) {
    const u32 place = (i / kWeightRun * kThreads + thread_index()) * kWeightRun + i % kWeightRun;
    if (place < kSlab * kTaps) staged[place % kTaps * kPitch + place / kTaps] = runs[i / kWeightRun][i % kWeightRun];
  }
}

CAM_DEVICE void sum_tile(const Params& p, int image, int first_y, int first_x, int channel, const Sum* weights,
                         Sums& sums) {
  const int top = first_y * kStrideY - before_y(p), left = first_x * kStrideX - before_x(p);
  const Element* const corner =
      p.input + i64{image} * image_stride(p) + (top * row_stride(p) + left * pixel_stride(p) + channel);
  CAM_UNROLL
  for (int i = 0; i < kTileY * kTileX * kWidth; ++i)
    sums[i / kWidth / kTileX][i / kWidth % kTileX][i % kWidth] = neutral_value();

  if constexpr (kLoadsAtOnce) {
    InputRow rows[kSpanY];
    CAM_UNROLL
    for (int row = 0; row < kSpanY; ++row) {
      if (is_met(row, kTileY, kStrideY, kSizeY, kDilationY)) rows[row].load(p, corner, top, left, row, true);
    }
    CAM_UNROLL
    for (int row = 0; row < kSpanY; ++row) {
      if (is_met(row, kTileY, kStrideY, kSizeY, kDilationY)) rows[row].add_to(sums, row, weights);
    }
  } else {
    constexpr int kStep = kTileY == 1 ? kDilationY : 1;
    InputRow next;
    next.load(p, corner, top, left, 0, true);
    CAM_NO_UNROLL
    for (int row = 0; row < kSpanY; row += kStep) {
      const InputRow current = next;
      next.load(p, corner, top, left, row + kStep, row + kStep < kSpanY);
      current.add_to(sums, row, weights);
    }
  }
}

CAM_KERNEL(kThreads, kBlocksPerSm) window(CAM_PARAMS Params p) {
  release_dependents();
  constexpr int kSlabs = (kChannels + kSlab - 1) / kSlab;
  constexpr int kTilesAtOnce = kThreads / kLanes;
  const u32 block = block_x(), thread = thread_index();
  const int first_channel = block % kSlabs * kSlab;
  const int channel = first_channel + thread % kLanes * kWidth;
  const bool has_work = thread < kTilesAtOnce * kLanes && channel < kChannels;
  const auto finish = make_epilogue(p, has_work ? channel : 0);
  Sum* const weights = reinterpret_cast<Sum*>(shared_memory());
  if constexpr (kHasWeights) {
    if (!kConstantWeights) wait_for_dependencies();
    stage_weights(p.weights, first_channel, kChannels, weights);
    sync_block();
  }
  wait_for_dependencies();

  CAM_NO_UNROLL
  for (int round = 0; round < kRounds; ++round) {
    const int tile = (block / kSlabs * kRounds + round) * kTilesAtOnce + thread / kLanes;
    if (!has_work || tile >= tile_count(p)) return;
    int image, tile_y, tile_x;
    locate(p, tile, image, tile_y, tile_x);
    Sums sums;
    sum_tile(p, image, tile_y * kTileY, tile_x * kTileX, channel, weights + thread % kLanes * kWidth, sums);
    CAM_UNROLL
    for (int i = 0; i < kTileY * kTileX; ++i) {
      const int y = tile_y * kTileY + i / kTileX, x = tile_x * kTileX + i % kTileX;
      if (y < output_height(p) && x < output_width(p)) finish(image, y, x, sums[i / kTileX][i % kTileX]);
    }
  }
}
