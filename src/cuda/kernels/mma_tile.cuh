// What the products on mma.sync share: the order of their tiles, a warp's share of one, and its epilogue.
//
// The including source defines:
//   In, Sum                      the factors' and the accumulator's types
//   kTileM, kTileN, kWarpsM, kWarpsN, kThreads, kStepBytes, kStages, kLane
//   kProducts                    2 if every second group of a warp's columns is of twin weights, for the same
//                                columns of the result as the group before
//   kBands                       columns vary fastest, within this many bands whose part of B fits in L2
//   kInputsAhead                 whether the epilogue's inputs are loaded before the product
//   kSkipsRows                   only the first used_rows(p) matter
// and the epilogue as product_epilogue.cuh describes it.
#pragma once

#include "gaps.cuh"
#include "mma_operand.cuh"

constexpr int kSlices = kStepBytes / 32;
constexpr int kBytesA = kTileM * kStepBytes;
constexpr int kStageBytes = (kTileM + kTileN) * kStepBytes;
constexpr int kRowBlocks = kTileM / kWarpsM / 16;
constexpr int kColumnBlocks = kTileN / kWarpsN / 8;
// A thread's share of a tile is kColumnGroups x kRows chunks of kLane columns.
constexpr int kColumnGroups = kColumnBlocks / (kLane / 2) / kProducts;
constexpr int kRows = 2 * kRowBlocks;

using Accumulators = Sum[kRowBlocks][kColumnBlocks][4];

// A tile, and where this warp's share starts in it.
struct Share {
  int batch, m, n;
  int first_row, first_column;

  CAM_DEVICE Share(const Params& p, u32 tile, u32 warp) {
    const u32 row_tile = divide(tile, p.band_tiles);
    const u32 band = divide(row_tile, p.row_tiles);
    batch = band / kBands;
    m = (row_tile - band * p.row_tiles.value) * kTileM;
    n = (tile - (row_tile - band % kBands) * p.band_tiles.value) * (kTileN / kProducts);
    first_row = warp / kWarpsN * kRowBlocks * 16;
    first_column = warp % kWarpsN * kColumnBlocks * 8;
  }

  CAM_DEVICE int m_of(int row) const { return m + first_row + 8 * row + thread_index() % 32 / 4; }
  CAM_DEVICE int n_of(int group) const {
    return n + first_column / kProducts + (4 * group + thread_index() % 4) * kLane;
  }
};

// To and fro, so that each instruction shares an operand with the one before.
CAM_DEVICE void multiply_pair(Accumulators& sums, int pair, const u32 (&a)[kRowBlocks][4], const u32 (&b)[4]) {
  CAM_UNROLL
  for (int half = 0; half < 2; ++half) {
    CAM_UNROLL
    for (int turn = 0; turn < kRowBlocks; ++turn) {
      const int i = half == 0 ? turn : kRowBlocks - 1 - turn;
      mma(In{}, sums[i][2 * pair + half], a[i], b[2 * half], b[2 * half + 1]);
    }
  }
}

// Where TMA puts a block of eight columns in B's tile. The tensor map puts the first pair of columns of every chunk
// first, then the second pairs, and so on. Twin weights fill the second half of the tile.
CAM_DEVICE u32 row_of_block(u32 block) {
  constexpr u32 kColumns = kTileN / kProducts;
  const u32 group = block / (kLane / 2);
  return group % kProducts * kColumns + 8 * (block % (kLane / 2) * (kColumns / (4 * kLane)) + group / kProducts);
}

// What the epilogue reads besides the sums.
struct EpilogueInputs {
  ColumnInputs columns[kColumnGroups];
  RowInputs rows[kRows];
  PointInputs points[kColumnGroups][kRows];

  CAM_DEVICE void load_rows(const Params& p, const Share& share) {
    RowLoads loads[kRows];
    CAM_UNROLL
    for (int r = 0; r < kRows; ++r) {
      loads[r] = row_loads(p, share.m_of(r));
      if (r % 2 == 0) continue;
      rows[r - 1] = row_inputs(loads[r - 1]);
      rows[r] = row_inputs(loads[r]);
    }
  }

  CAM_DEVICE void load_group(const Params& p, const Share& share, int g) {
    columns[g] = column_inputs(p, share.batch, share.n_of(g));
    CAM_UNROLL
    for (int r = 0; r < kRows; ++r) points[g][r] = point_inputs(p, share.batch, share.m_of(r), share.n_of(g));
  }
};

CAM_DEVICE void finish_tile(const Params& p, const Share& share, const Accumulators& sums, EpilogueInputs& inputs) {
  if constexpr (!kInputsAhead) inputs.load_group(p, share, 0);
  inputs.load_rows(p, share);
  SpoiltChunks spoilt;
  CAM_UNROLL
  for (int g = 0; g < kColumnGroups; ++g) {
    CAM_UNROLL
    for (int r = 0; r < kRows; ++r) {
      // By now the finished rows have freed registers for the next group's inputs.
      if (!kInputsAhead && r == kRows / 2 && g + 1 < kColumnGroups) inputs.load_group(p, share, g + 1);
      Chunk chunk;
      CAM_UNROLL
      for (int i = 0; i < kProducts * kLane; ++i)
        chunk.at[i] = sums[r / 2][g * kProducts * (kLane / 2) + i / 2][2 * (r % 2) + i % 2];
      finish_chunk(p, share.batch, share.m_of(r), share.n_of(g), chunk, inputs.columns[g], inputs.rows[r],
                   inputs.points[g][r]);
      spoilt.note(g * kRows + r, chunk);
    }
  }
  spoilt.mend(p, share.batch, kColumnGroups * kRows, [&](int c) {
    return ChunkPlace{share.m_of(c % kRows), share.n_of(c / kRows)};
  });
}
