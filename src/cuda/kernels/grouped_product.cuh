// A product in which each of many rows has chosen an expert. A block takes 128 columns of one expert, finds the rows
// that chose it, and multiplies them kRows at a time. So an expert that no row chose is never read.
//
// The generated source defines what weight_ring.cuh needs, the constants, rows(p), parts(p), weights_of(p, twin),
// x_row(p, row), expert_of(p, row), and make_epilogue(p, column), whose result takes (row, kWidth sums).
#pragma once

#include "prefix_sums.cuh"
#include "weight_ring.cuh"

constexpr int kWarps = kThreads / 32;
constexpr int kTileColumns = 16 * kWarps;
constexpr int kColumnTiles = (kColumns + kTileColumns - 1) / kTileColumns;
constexpr int kSteps = (kDepth + kStepCodes - 1) / kStepCodes;
constexpr int kSumStride = kTileColumns + 4;

// ---- Shared memory. The sums take the place of the stages once those are done with.

CAM_DEVICE int* listed_rows() { return reinterpret_cast<int*>(shared_memory()); }
CAM_DEVICE int* warp_counts() { return listed_rows() + kRows; }
CAM_DEVICE u8* stage_at(int stage) {
  return shared_memory() + kListBytes + stage * (kWarps * kSlotBytes + kRows * kStagedRowBytes);
}
CAM_DEVICE u8* own_weights(int stage) { return stage_at(stage) + thread_index() / 32 * kSlotBytes; }
CAM_DEVICE Octet* staged(int stage, int row, int vector, int octet) {
  return staged_octet(stage_at(stage) + kWarps * kSlotBytes + row * kStagedRowBytes, vector, octet);
}

// ---- An expert's rows. Each thread looks after one run of the choices.

struct ExpertRows {
  int first, end;  // Of the run.
  int rank = 0;    // Of its first row that chose the expert, among all that did.
  int total = 0;

  CAM_DEVICE ExpertRows(const Params& p, int expert) {
    const int length = (rows(p) + kThreads - 1) / kThreads;
    first = scalar::min<int>(thread_index() * length, rows(p));
    end = scalar::min<int>(first + length, rows(p));
    int own = 0;
    for (int row = first; row < end; ++row) own += expert_of(p, row) == expert;
    rank = static_cast<int>(sum_below_in_warp(own));
    if (thread_index() % 32 == 31) warp_counts()[thread_index() / 32] = rank + own;
    sync_block();
    CAM_UNROLL
    for (int warp = 0; warp < kWarps; ++warp) {
      total += warp_counts()[warp];
      if (warp < thread_index() / 32) rank += warp_counts()[warp];
    }
  }

  CAM_DEVICE void list(const Params& p, int expert, int first_rank) const {
    for (int row = first, place = rank - first_rank; row < end && place < kRows; ++row) {
      if (expert_of(p, row) != expert) continue;
      if (place >= 0) listed_rows()[place] = row;
      ++place;
    }
    sync_block();
  }
};

// Rows of x are fetched in whole eights, as the tensor cores take them.
CAM_DEVICE void fetch_stage(const Params& p, const Lines (&lines)[2], int count, int step) {
  constexpr int kChunkElements = 16 / sizeof(Element), kRowChunks = kStepCodes / kChunkElements;
  if (step < kSteps) {
    StepSource(lines).fetch(own_weights(step % kStages), step * kStepCodes);
    for (int chunk = thread_index(); chunk < (count + 7) / 8 * 8 * kRowChunks; chunk += kThreads) {
      const int row = chunk / kRowChunks, k = chunk % kRowChunks * kChunkElements;
      const Element* const to =
          reinterpret_cast<const Element*>(staged(step % kStages, row, k / kVectorCodes, k / 8 % kOctets)) + k % 8;
      copy_async<16>(shared_address(to), x_row(p, listed_rows()[row < count ? row : 0]) + step * kStepCodes + k,
                     row < count && step * kStepCodes + k < kDepth);
    }
  }
  commit_copies();
}

CAM_DEVICE void multiply_listed(const Params& p, const Lines (&lines)[2], int count) {
  CAM_NO_UNROLL
  for (int step = 0; step < kStages - 1; ++step) fetch_stage(p, lines, count, step);
  WarpSums<kRows> sums;
  CAM_NO_UNROLL
  for (int step = 0; step < kSteps; ++step) {
    wait_for_copies<kStages - 2>();
    sync_block();
    fetch_stage(p, lines, count, step + kStages - 1);
    StepCodes codes;
    codes.read(own_weights(step % kStages), lines, step * kStepCodes);
    sums.template add<false>(
        codes, count, [&](int row, int vector, int octet) { return *staged(step % kStages, row, vector, octet); });
  }
  sync_block();
  float* const all = reinterpret_cast<float*>(stage_at(0)) + thread_index() / 32 * 16;
  sums.hand_over([&](int row, int line, float sum) { all[row * kSumStride + line] = sum; });
  sync_block();
}

CAM_KERNEL(kThreads, 2) grouped_product(CAM_PARAMS Params p) {
  release_dependents();
  const int part = block_x() % parts(p), tile = block_x() / parts(p);
  const int expert = tile / kColumnTiles, first_column = tile % kColumnTiles * kTileColumns;
  const int first_line = expert * kColumns + first_column + thread_index() / 32 * 16;
  const int last_line = expert * kColumns + kColumns - 1;
  const Lines lines[2] = {{weights_of(p, false), first_line, last_line},
                          {weights_of(p, false), first_line + 8, last_line}};
  constexpr int kRowThreads = kTileColumns / kWidth;
  const int own_column = thread_index() % kRowThreads * kWidth;
  const bool has_column = first_column + own_column < kColumns;
  wait_for_dependencies();

  const ExpertRows chosen(p, expert);
  for (int first_rank = part * kRows; first_rank < chosen.total; first_rank += parts(p) * kRows) {
    const int count = scalar::min<int>(kRows, chosen.total - first_rank);
    chosen.list(p, expert, first_rank);
    multiply_listed(p, lines, count);
    const auto finish = make_epilogue(p, has_column ? first_column + own_column : 0);
    for (int row = thread_index() / kRowThreads; row < count && has_column; row += kThreads / kRowThreads) {
      finish(listed_rows()[row], reinterpret_cast<const float*>(stage_at(0)) + row * kSumStride + own_column);
    }
    sync_block();
  }
}
