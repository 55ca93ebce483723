// A 1x1 convolution and the depthwise one that follows it. A block computes a slab of the expanded channels for the
// pixels under kBlockY x kBlockX outputs, into shared memory, and slides the window over that.
//
// Beside what window_tile.cuh needs, the generated source defines locate(p, block, image, block_y, block_x),
// input_stride(p), and make_expansion(p, channel), whose result takes (pixel, sums) and gives kSlab / 4 elements.
#pragma once

#include "fragments.cuh"
#include "window_tile.cuh"

constexpr int kWarps = kThreads / 32;
constexpr int kChunks = (kDepth + 31) / 32;
constexpr int kOwn = kSlab / 4;  // The consecutive channels whose sums a lane gets.
constexpr int kPatchY = (kBlockY - kTileY) * kStrideY + kSpanY;
constexpr int kPatchX = (kBlockX - kTileX) * kStrideX + kSpanX;

// The part of the patch that is inside the image.
struct Patch {
  int top, left;  // Of the whole patch, in the image.
  int first_y, first_x, width, count;
  u32 reciprocal;

  CAM_DEVICE Patch(const Params& p, int output_y, int output_x)
      : top(output_y * kStrideY - before_y(p)), left(output_x * kStrideX - before_x(p)) {
    first_y = scalar::max(top, 0);
    first_x = scalar::max(left, 0);
    width = scalar::max(scalar::min<int>(left + kPatchX, input_width(p)) - first_x, 0);
    count = width * scalar::max(scalar::min<int>(top + kPatchY, input_height(p)) - first_y, 0);
    reciprocal = (1u << 20) / scalar::max(width, 1) + 1;
  }

  // Gives pixel number `index` its row in the product, and its place in the whole patch.
  CAM_DEVICE void find(const Params& p, int image, int index, int& row, int& place) const {
    const int down = index * reciprocal >> 20;
    const int y = first_y + down, x = first_x + index - down * width;
    row = (image * input_height(p) + y) * input_width(p) + x;
    place = (y - top) * kPatchX + x - left;
  }
};

struct Expansion {
  Packed<Element, 8> weights[kSlab / 8][kChunks];

  // Columns are dealt to the 8-wide products so that each lane's results are consecutive channels.
  CAM_DEVICE Expansion(const Params& p, int first_channel) {
    CAM_UNROLL
    for (int i = 0; i < kSlab / 8 * kChunks; ++i) {
      const int channel = first_channel + fragment_row() / 2 * kOwn + i / kChunks * 2 + fragment_row() % 2;
      weights[i / kChunks][i % kChunks] =
          load_fragment<8>(p.expansion + channel * kDepth, i % kChunks, kDepth, channel < kChannels);
    }
  }

  // A warp takes kBatch groups of 16 pixels, from number `first` on, and loads them all before it multiplies any.
  template <class Epilogue>
  CAM_DEVICE void fill(const Params& p, const Patch& patch, int image, int first, const Epilogue& epilogue,
                       Element* expanded) const {
    Packed<Element, 8> pixels[2 * kBatch][kChunks];
    int rows[2 * kBatch], places[2 * kBatch];
    const auto index_of = [&](int half) { return first + half / 2 * 16 * kWarps + half % 2 * 8 + fragment_row(); };
    CAM_UNROLL
    for (int half = 0; half < 2 * kBatch; ++half) patch.find(p, image, index_of(half), rows[half], places[half]);
    wait_for_dependencies();
    CAM_UNROLL
    for (int half = 0; half < 2 * kBatch; ++half) {
      CAM_UNROLL
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        pixels[half][chunk] =
            load_fragment<8>(p.input + i64{rows[half]} * input_stride(p), chunk, kDepth, index_of(half) < patch.count);
      }
    }
    CAM_UNROLL
    for (int group = 0; group < kBatch; ++group) {
      if (group > 0 && first + group * 16 * kWarps >= patch.count) break;
      float sums[kSlab / 8][4] = {};
      CAM_UNROLL
      for (int i = 0; i < kChunks * (kSlab / 8); ++i) {
        const int chunk = i / (kSlab / 8), column = i % (kSlab / 8);
        multiply_fragments(sums[column], pixels[2 * group][chunk], pixels[2 * group + 1][chunk],
                           weights[column][chunk]);
      }
      CAM_UNROLL
      for (int half = 2 * group; half < 2 * group + 2; ++half) {
        float own[kOwn];
        CAM_UNROLL
        for (int i = 0; i < kOwn; ++i) own[i] = sums[i / 2][half % 2 * 2 + i % 2];
        if (index_of(half) >= patch.count) continue;
        store_packed(expanded + places[half] * kPixelPitch + fragment_quarter() * kOwn, epilogue(rows[half], own));
      }
    }
  }
};

// Those that do not fit in registers wait in shared memory, since a miss in L1 would be on the critical path.
using OwnWeights = Weights<kHoldsWeights ? kChannels : kSlab>;

CAM_DEVICE Sums sum_tile(const Element* corner, const OwnWeights& weights) {
  Sums sums;
  const auto add_row = [&](int row) {
    InputRow input;
    CAM_UNROLL
    for (int x = 0; x < kSpanX; ++x) {
      if (is_column_met(x)) input.at[x] = load_packed<kWidth>(corner + (row * kPatchX + x) * kPixelPitch);
    }
    sums.add(input, row, weights);
  };
  if constexpr (kUnrollsRows) {
    CAM_UNROLL
    for (int row = 0; row < kSpanY; ++row) add_row(row);
  } else {
    CAM_NO_UNROLL
    for (int row = 0; row < kSpanY; ++row) add_row(row);
  }
  return sums;
}

CAM_KERNEL(kThreads, kBlocksPerSm) expanded_window(CAM_PARAMS Params p) {
  release_dependents();
  const u32 block = block_x(), thread = thread_index();
  const int first_channel = block % kSlabs * kSlab, own_channel = thread % kLanes * kWidth;
  int image, block_y, block_x;
  locate(p, block / kSlabs, image, block_y, block_x);
  const Patch patch(p, block_y * kBlockY, block_x * kBlockX);
  const Expansion expansion(p, first_channel);
  const auto expansion_epilogue =
      make_expansion(p, scalar::min(first_channel + fragment_quarter() * kOwn, kChannels - kOwn));
  const int channel = scalar::min(first_channel + own_channel, kChannels - kWidth);
  const auto epilogue = make_epilogue(p, channel);

  Sum* const staged = reinterpret_cast<Sum*>(shared_memory());
  Element* const expanded = reinterpret_cast<Element*>(staged + kTaps * kSlab);
  const OwnWeights weights(kHoldsWeights ? p.weights + channel : staged + own_channel);
  for (int tap = thread / kLanes; !kHoldsWeights && tap < kTaps; tap += kThreads / kLanes) {
    store_packed(staged + tap * kSlab + own_channel, load_packed<kWidth>(p.weights + tap * kChannels + channel));
  }
  if (patch.count < kPatchY * kPatchX) {
    CAM_NO_UNROLL
    for (int i = 8 * thread; i < kPatchY * kPatchX * kPixelPitch; i += 8 * kThreads)
      store_packed(expanded + i, Packed<Element, 8>{});
    sync_block();
  }

  constexpr int kAcross = kBlockX / kTileX, kTiles = kBlockY / kTileY * kAcross;
  u32 tile = thread / kLanes;
  int y = tile / kAcross * kTileY, x = tile % kAcross * kTileX;
  CAM_NO_UNROLL
  for (int first = thread / 32 * 16; first < patch.count; first += 16 * kWarps * kBatch) {
    expansion.fill(p, patch, image, first, expansion_epilogue, expanded);
  }
  wait_for_dependencies();
  sync_block();

  if (first_channel + own_channel >= kChannels) return;
  CAM_NO_UNROLL
  while (tile < kTiles) {
    const Element* const corner = expanded + (y * kStrideY * kPatchX + x * kStrideX) * kPixelPitch + own_channel;
    sum_tile(corner, weights).finish(p, epilogue, image, block_y * kBlockY + y, block_x * kBlockX + x);
    if (kTiles <= kThreads / kLanes) break;
    tile += kThreads / kLanes;
    y = tile / kAcross * kTileY;
    x = tile % kAcross * kTileX;
  }
}
