// Products and implicit-GEMM convolutions on mma.sync and cp.async, for every GPU from sm_80 on, and for the
// geometries and alignments that TMA cannot describe.
//
// The including source defines:
//   In, Sum                      the factors' and the accumulator's types
//   kTileM, kTileN, kWarpsM, kWarpsN, kStages, kLane
//   kCopyA, kCopyB               bytes in one copy from global memory
//   kAlongKA, kAlongKB           whether neighbouring lanes should read along K, or else along the rows
//   CAM_SPLITS                   if defined, p.splits blocks share each tile along K, through p.partials
//                                and counters(p)
//   Source a_source(p, batch, m, k), b_source(p, batch, n, k), int depth(p)
// and the epilogue as product_epilogue.cuh describes it.
#pragma once

#include "product_epilogue.cuh"

constexpr int kThreads = 32 * kWarpsM * kWarpsN;
constexpr int kStepBytes = 64;
constexpr int kStepElements = kStepBytes / sizeof(In);
constexpr int kStageBytes = (kTileM + kTileN) * kStepBytes;
constexpr int kRowBlocks = kTileM / kWarpsM / 16;
constexpr int kColumnBlocks = kTileN / kWarpsN / 8;
constexpr int kColumnGroups = kColumnBlocks / (kLane / 2);

// Two rows fill the 32 banks; the XOR spreads the eight rows of an ldmatrix over all of them.
CAM_DEVICE int swizzled(int row, int byte) { return row * kStepBytes + (byte ^ (row / 2 % 4 * 16)); }

// The column that goes in each row of B's tile, so that a thread's accumulators are kLane consecutive columns.
CAM_DEVICE int column_in_row(int row) {
  const int within = row % (4 * kLane);
  return row - within + within % 8 / 2 * kLane + within / 8 * 2 + within % 2;
}

template <int kRows, int kBytes, bool kAlongK, class Locate>
CAM_DEVICE void load_tile(int offset, int first_k, Locate locate) {
  constexpr int kAcross = kStepBytes / kBytes;
  constexpr int kCopies = (kRows * kAcross + kThreads - 1) / kThreads;
  constexpr int kAtOnce = kCopies < 8 ? kCopies : 8;
  CAM_NO_UNROLL
  for (int first = 0; first < kCopies; first += kAtOnce) {
    Vector<u8, kBytes> held[kAtOnce];
    int places[kAtOnce];
    CAM_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      const u32 copy = ((first + i) * kThreads + thread_index()) % static_cast<u32>(kRows * kAcross);
      const int row = kAlongK ? copy / kAcross : copy % kRows;
      const int byte = (kAlongK ? copy % kAcross : copy / kRows) * kBytes;
      const Source source = locate(row, first_k + byte / static_cast<int>(sizeof(In)));
      places[i] = offset + swizzled(row, byte);
      if constexpr (kBytes >= 4) {
        copy_async<kBytes>(shared_address(shared_memory()) + places[i], source.address, source.inside);
      } else {
        held[i] = {};
        if (source.inside) held[i] = *static_cast<const Vector<u8, kBytes>*>(source.address);
      }
    }
    if constexpr (kBytes < 4) {
      CAM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) *reinterpret_cast<Vector<u8, kBytes>*>(shared_memory() + places[i]) = held[i];
    }
  }
}

CAM_DEVICE void load_fragment(u32 (&fragment)[4], u32 shared) {
  load_matrices(fragment, shared);
  if constexpr (kSameType<In, tf32>) {
    CAM_UNROLL
    for (u32& word : fragment) word = round_to_tf32(word);
  }
}

CAM_DEVICE void multiply_stage(Sum (&sums)[kRowBlocks][kColumnBlocks][4], u32 stage, int first_row, int first_column) {
  const int lane = thread_index() % 32;
  CAM_UNROLL
  for (int byte = 0; byte < kStepBytes; byte += 32) {
    u32 a[kRowBlocks][4];
    CAM_UNROLL
    for (int i = 0; i < kRowBlocks; ++i) {
      load_fragment(a[i], stage + swizzled(first_row + 16 * i + lane % 16, byte + lane / 16 * 16));
    }
    CAM_UNROLL
    for (int j = 0; j < kColumnBlocks; j += 2) {
      u32 b[4];
      const int row = first_column + 8 * j + lane % 8 + lane / 16 * 8;
      load_fragment(b, stage + kTileM * kStepBytes + swizzled(row, byte + lane / 8 % 2 * 16));
      CAM_UNROLL
      for (int i = 0; i < kRowBlocks; ++i) {
        mma(In{}, sums[i][j], a[i], b[0], b[1]);
        mma(In{}, sums[i][j + 1], a[i], b[2], b[3]);
      }
    }
  }
}

#ifdef CAM_SPLITS
// The block that finishes a tile last adds up all the parts, in their own order. Gives whether this is that block.
CAM_DEVICE bool gather_parts(const Params& p, Sum (&sums)[kRowBlocks][kColumnBlocks][4], u32 tile, int part) {
  using Quad = Vector<Sum, 4>;
  constexpr int kQuads = kRowBlocks * kColumnBlocks;
  const int parts = p.splits.value;
  if (parts == 1) return true;
  Quad* const partials = reinterpret_cast<Quad*>(p.partials) + tile * parts * kQuads * kThreads + thread_index();
  CAM_UNROLL
  for (int q = 0; q < kQuads; ++q) {
    const Sum(&own)[4] = sums[q / kColumnBlocks][q % kColumnBlocks];
    partials[(part * kQuads + q) * kThreads] = {{own[0], own[1], own[2], own[3]}};
  }
  fence_device();
  sync_block();
  int& arrivals = *reinterpret_cast<int*>(shared_memory());
  if (thread_index() == 0) arrivals = atomic_add(counters(p) + tile, 1) + 1;
  sync_block();
  if (arrivals < parts) return false;
  if (thread_index() == 0) counters(p)[tile] = 0;
  fence_device();
  for (int other = 0; other < parts; ++other) {
    CAM_UNROLL
    for (int q = 0; q < kQuads; ++q) {
      const Quad quad = partials[(other * kQuads + q) * kThreads];
      Sum(&total)[4] = sums[q / kColumnBlocks][q % kColumnBlocks];
      CAM_UNROLL
      for (int i = 0; i < 4; ++i) total[i] = other == 0 ? quad.at[i] : total[i] + quad.at[i];
    }
  }
  return true;
}
#endif

CAM_DEVICE void run_product(const Params& p) {
  release_dependents();
  u32 tile = block_x();
  int first_step = 0, steps = (depth(p) + kStepElements - 1) / kStepElements;
#ifdef CAM_SPLITS
  tile = divide(block_x(), p.splits);
  const int part = block_x() - tile * p.splits.value;
  const int each = divide(steps + p.splits.value - 1, p.splits);
  first_step = part * each;
  steps = scalar::min<int>(each, steps - first_step);
#endif
  const u32 row_tile = divide(tile, p.column_tiles);
  const int batch = divide(row_tile, p.row_tiles);
  const int tile_m = (row_tile - batch * p.row_tiles.value) * kTileM;
  const int tile_n = (tile - row_tile * p.column_tiles.value) * kTileN;
  const int warp = thread_index() / 32, lane = thread_index() % 32;
  const int first_row = warp / kWarpsN * kRowBlocks * 16, first_column = warp % kWarpsN * kColumnBlocks * 8;

  Sum sums[kRowBlocks][kColumnBlocks][4] = {};
  wait_for_dependencies();
  // Loads run kStages - 1 steps ahead of the product.
  CAM_NO_UNROLL
  for (int loading = 0; loading < steps + kStages - 1; ++loading) {
    const int step = loading - (kStages - 1);
    if (step >= 0) {
      wait_for_copies<kStages - 2>();
      sync_block();
    }
    if (loading < steps) {
      const int offset = loading % kStages * kStageBytes, first_k = (first_step + loading) * kStepElements;
      load_tile<kTileM, kCopyA, kAlongKA>(offset, first_k,
                                          [&](int row, int k) { return a_source(p, batch, tile_m + row, k); });
      load_tile<kTileN, kCopyB, kAlongKB>(offset + kTileM * kStepBytes, first_k, [&](int row, int k) {
        return b_source(p, batch, tile_n + column_in_row(row), k);
      });
    }
    commit_copies();
    if (step >= 0) {
      multiply_stage(sums, shared_address(shared_memory()) + step % kStages * kStageBytes, first_row, first_column);
    }
  }

#ifdef CAM_SPLITS
  if (!gather_parts(p, sums, tile, part)) return;
#endif

  constexpr int kRows = 2 * kRowBlocks;
  auto m_of = [&](int r) { return tile_m + first_row + 8 * r + lane / 4; };
  CAM_UNROLL
  for (int g = 0; g < kColumnGroups; ++g) {
    const int n = tile_n + first_column + (4 * g + lane % 4) * kLane;
    const ColumnInputs column = column_inputs(p, batch, n);
    CAM_UNROLL
    for (int r = 0; r < kRows; r += 2) {
      const PointInputs points[2] = {point_inputs(p, batch, m_of(r), n), point_inputs(p, batch, m_of(r + 1), n)};
      CAM_UNROLL
      for (int half = 0; half < 2; ++half) {
        Chunk chunk;
        CAM_UNROLL
        for (int i = 0; i < kLane; ++i) chunk.at[i] = sums[r / 2][g * (kLane / 2) + i / 2][2 * half + i % 2];
        const int m = m_of(r + half);
        finish_chunk(p, batch, m, n, chunk, column, row_inputs(row_loads(p, m)), points[half]);
      }
    }
  }
}
