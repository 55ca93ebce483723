// Products and implicit-GEMM convolutions on Hopper. One warp issues TMA loads into a ring of stages; one or two
// warpgroups multiply them and run the epilogue straight from their registers.
//
// B's tensor map permutes its rows so that a thread's accumulators are kLane consecutive columns. The epilogue
// then reads and writes global memory 16 bytes at a time, and needs no shared memory. Where B is transposed or has an
// odd number of rows, it leaves kColumnsInOrder, and each quad of threads trades its sums instead.
//
// The next kernel is released only after this one's own wait. Released sooner, several would queue up on the SMs and
// crowd each other's blocks onto a few of them.
//
// The including source defines:
//   Sum, wgmma()          the accumulator's type, and one instruction 64 x kTileN
//   kGroups, kRowBlocks   consumer warpgroups, and the 64-row blocks that each computes
//   kPingPong             the groups take whole tiles in turn, so that one's epilogue hides behind the other's product
//   kStepBytes, kAllSteps one stage's length along K, and their number
//   kSplit                blocks of a cluster that share a tile along K; their sums are added in rank order
//   kPairM, kPairN        2 if two blocks of a cluster take neighbouring tiles and share loads of B, or of A
//   kResidentB            all of this block's B stays in shared memory; its tiles then have one column range
//   kConvolutionGroups    if not 1, the batch; it then varies faster than the rows, since groups share pixels
//   kTapsX, kTapsY        more than 1 if a stage of A is a patch of pixels, in which each tap's rows are found; B is
//                         then resident. kTapRowsX and kTapRowsY are the rows between taps, and kRunRows those between
//                         runs of eight
//   kTransposedA, kTransposedB    the factor lies with K outermost
//   CAM_A_IN_REGISTERS    if defined, A is transposed TF32, which wgmma() takes only from registers
//   kProducts             2 if the second half of B's tile is of twin weights, for the same columns as the first
//   kRowsA, kBytesA       the rows of A that one stage holds, and its size
//   kEarlyB               B is constant, so it is loaded before the dependency wait
//   kConsumerRegisters    if not 0, what each consumer thread grows to, at the cost of a whole producer warpgroup
//   kColumnsAhead, kPointsAhead   column groups, and chunks, whose epilogue inputs are loaded before the product
//   kPointGroups          after so many column groups, a row's point inputs repeat
//   kRowsLate             folded norms' summaries arrive during the product, and are combined under its last step
//   kMomentBytes          if not 0, the groups take turns, and keep their rows' moments in shared memory
//   kSkipsRows            only the first used_rows(p) matter
//   locate(), result_row(), load_a(), load_b(), prefetch_maps(), and the epilogue as product_epilogue.cuh describes it
#pragma once

#include "gaps.cuh"
#include "wgmma.cuh"

constexpr int kTileM = 64 * kRowBlocks * (kPingPong ? 1 : kGroups);
constexpr int kPair = kPairM * kPairN;
constexpr int kSteps = (kAllSteps + kSplit - 1) / kSplit;
constexpr int kTaps = kTapsX * kTapsY;
constexpr int kBytesB = kTileN * kStepBytes;
constexpr int kStageBytes = kRowsA * kStepBytes + (kResidentB ? 0 : kBytesB);
constexpr int kConsumers = 128 * kGroups;
constexpr bool kIsLargeTile = kTileM * kTileN >= 128 * 128 && kStepBytes == 128 && !kResidentB;

// A thread's share of a tile is kColumnGroups x kRows chunks of kLane columns.
constexpr int kTileColumns = kTileN / kProducts;
constexpr int kColumnGroups = kTileColumns / (4 * kLane);
constexpr int kRows = 2 * kRowBlocks;
constexpr int kChunks = kColumnGroups * kRows;
constexpr int kPointChunks = kPointGroups * kRows;
constexpr int kOwnedChunks = (kChunks + kSplit - 1) / kSplit;

constexpr int kOffsetB = kStages * kBytesA;
constexpr int kOffsetPartials = kOffsetB + (kResidentB ? kSteps * kTaps : kStages) * kBytesB;
constexpr int kOffsetMoments = kOffsetPartials + (kSplit > 1 ? kSplit * kOwnedChunks * sizeof(Chunk) * kConsumers : 0);
constexpr int kOffsetBarriers = kOffsetMoments + kMomentBytes;
static_assert(kOffsetBarriers + 16 * kStages + 16 == kSharedBytes);

// Asked for all at once, the epilogue's inputs would hold up a large tile's first steps, so they are spread over these.
constexpr bool kSharesLargeTile = kIsLargeTile && !kPingPong && kSplit == 1;
constexpr bool kLoadsInputs = sizeof(PointInputs) > 1 || kRowsLate;
constexpr int kLoadingSteps = kSharesLargeTile && kLoadsInputs && kSteps >= 8 ? (kSteps < 12 ? 4 : 6) : 0;

using Accumulators = Sum[kRowBlocks][kTileN / 2];

struct Shared {
  u32 base;

  CAM_DEVICE u32 a(int stage) const { return base + stage * kBytesA; }
  CAM_DEVICE u32 b(int slot) const { return base + kOffsetB + slot * kBytesB; }
  CAM_DEVICE u32 full(int stage) const { return base + kOffsetBarriers + 8 * stage; }
  CAM_DEVICE u32 empty(int stage) const { return full(kStages + stage); }
  CAM_DEVICE u32 resident_full() const { return full(2 * kStages); }
  CAM_DEVICE u32 partials_full() const { return full(2 * kStages + 1); }
};

struct Tile {
  int batch, m, n;
};

// This block's share of the work.
struct Share {
  int rank, first_tile, tile_stride, first_step, steps;
  u32 used_row_tiles = 0;

  CAM_DEVICE Share() {
    constexpr int kCluster = kSplit * kPair;
    rank = kCluster > 1 ? cluster_rank() : 0;
    first_tile = block_x() / kCluster;
    tile_stride = grid_x() / kCluster;
    first_step = kSplit > 1 ? rank * kSteps : 0;
    steps = kAllSteps % kSplit == 0 || rank < kSplit - 1 ? kSteps : kAllSteps - (kSplit - 1) * kSteps;
  }

  CAM_DEVICE int tiles(const Params& p) const { return kSkipsRows ? used_row_tiles * kBands * kBandTiles : p.tiles; }

  // Columns vary fastest, within bands whose part of B fits in L2.
  CAM_DEVICE Tile tile(const Params& p, u32 index) const {
    if (p.backwards) index = tiles(p) - 1 - index;
    u32 row = index / kBandTiles, column = index % kBandTiles, batch = 0;
    if constexpr (kConvolutionGroups > 1) {
      batch = row % kConvolutionGroups;
      row /= kConvolutionGroups;
    } else if constexpr (kBands > 1 || kBatched) {
      const u32 band = kSkipsRows ? row / used_row_tiles : divide(row, p.row_tiles);
      row -= band * (kSkipsRows ? used_row_tiles : p.row_tiles.value);
      column += band % kBands * kBandTiles;
      batch = band / kBands;
    }
    return {static_cast<int>(batch), static_cast<int>(row * kPairM + (kPairM > 1 ? rank : 0)) * kTileM,
            static_cast<int>(column * kPairN + (kPairN > 1 ? rank : 0)) * kTileColumns};
  }
};

// ---- The producer

CAM_DEVICE void prefetch_share(const Prefetch& all) {
  const u32 lines = all.bytes / 128, each = (lines + grid_x() - 1) / grid_x(), first = each * block_x();
  if (first < lines) prefetch_l2_bulk(all.start + 128 * first, 128 * scalar::min<u32>(each, lines - first));
}

CAM_DEVICE void produce(const Params& p, Shared shared, const Share& share) {
  // In a pair, each block loads half of the shared operand for both.
  const int half_a = kPairN > 1 ? share.rank : 0, half_b = kPairM > 1 ? share.rank : 0;
  auto fetch_b = [&](const Tile& tile, int step, int slot, u32 barrier) {
    load_b(p, tile.batch, tile.n, half_b, share.first_step + step, shared.b(slot) + half_b * (kBytesB / 2), barrier);
  };
  Tile tile = share.tile(p, share.first_tile);
  Origin origin = locate(p, tile.batch, tile.m + half_a * (kTileM / 2));
  auto fetch_a = [&](int step, int stage) {
    load_a(p, origin, share.first_step + step, shared.a(stage) + half_a * (kTileM / 2 * kStepBytes),
           shared.full(stage));
  };

  // The first lap needs no free stage, and its weights need not wait for the kernel before. A block that starts late
  // would find its first A queued behind them all, so where loading outruns multiplying only a few go ahead.
  constexpr int kEarlySteps = kIsLargeTile && kStages > 3 ? 3 : kStages;
  const int first_lap = share.steps < kEarlySteps ? share.steps : kEarlySteps;
  if constexpr (!kEarlyB) wait_for_dependencies();
  if constexpr (kResidentB) {
    barrier_expect(shared.resident_full(), share.steps * kTaps * kBytesB);
    CAM_NO_UNROLL
    for (int tap = 0; tap < kTaps; ++tap) {
      CAM_NO_UNROLL
      for (int step = 0; step < share.steps; ++step) {
        fetch_b(tile, tap * kAllSteps + step, tap * kSteps + step, shared.resident_full());
      }
    }
  }
  CAM_NO_UNROLL
  for (int step = 0; step < first_lap; ++step) {
    barrier_expect(shared.full(step), kStageBytes);
    if constexpr (!kResidentB) fetch_b(tile, step, step, shared.full(step));
  }
  if constexpr (kEarlyB) wait_for_dependencies();
  CAM_UNROLL
  for (int step = 0; step < (kSteps < kEarlySteps ? kSteps : kEarlySteps); ++step) {
    if (step < first_lap) fetch_a(step, step);
  }

  RingPlace<kStages> place;
  place.skip(first_lap);
  int step = first_lap;
  for (int index = share.first_tile;;) {
    CAM_NO_UNROLL
    for (; step < share.steps; ++step, place.next()) {
      barrier_wait(shared.empty(place.stage), place.parity ^ 1);
      barrier_expect(shared.full(place.stage), kStageBytes);
      fetch_a(step, place.stage);
      if constexpr (!kResidentB) fetch_b(tile, step, place.stage, shared.full(place.stage));
    }
    index += share.tile_stride;
    if (kSplit > 1 || index >= share.tiles(p)) break;
    tile = share.tile(p, index);
    origin = locate(p, tile.batch, tile.m + half_a * (kTileM / 2));
    step = 0;
  }
  prefetch_share(p.later_weights);
  if constexpr (kPair > 1) {
    // The other block's consumers arrive on these barriers, so this block must outlive their last arrival.
    for (int i = 0; i < kStages; ++i, place.next()) barrier_wait(shared.empty(place.stage), place.parity ^ 1);
  }
}

// ---- The consumers

CAM_DEVICE void free_stage(Shared shared, int stage) {
  const int lane = thread_index() % 32;
  if constexpr (kPair > 1) {
    if (lane < kPair) barrier_arrive_remote(remote_address(shared.empty(stage), lane));
  } else {
    if (lane == 0) barrier_arrive(shared.empty(stage));
  }
}

#ifdef CAM_A_IN_REGISTERS

// Of a tile that lies in blocks of 32 rows, with a swizzled line for each place along K. Odd lanes take their two
// places in the other order, which spreads each load over all the banks.
CAM_DEVICE void load_transposed(u32 (&fragment)[4], int stage, u32 first_row, int k) {
  const u32 thread = thread_index();
  const bool is_odd = thread % 2 == 1;
  CAM_UNROLL
  for (int half = 0; half < 2; ++half) {
    const u32 row = first_row + thread % 128 / 32 * 16 + 8 * half + thread % 32 / 4;
    const u8* const lines = shared_memory() + stage * kBytesA + row / 32 * 32 * kStepBytes + 1024 * k;
    auto at = [&](u32 line) { return *reinterpret_cast<const u32*>(lines + 128 * line + (row % 32 * 4 ^ 16 * line)); };
    const u32 line = thread % 4 + (is_odd ? 4 : 0), first = at(line), second = at(line ^ 4);
    fragment[half] = is_odd ? second : first;
    fragment[half + 2] = is_odd ? first : second;
  }
}

// Each half of a step is loaded while the half before it is multiplied. The last step is outside the loop: where a loop
// with two commits ends in a partial wait, the assembler may read the sums ahead of the full wait that follows it.
template <class Load>
CAM_DEVICE int multiply(Accumulators& sums, Shared shared, int first_row, int steps, RingPlace<kStages>& place,
                        Load load) {
  CAM_UNROLL
  for (int part = 0; part < kLoadingSteps; ++part) load(part);
  constexpr int kHalf = kStepBytes / 64;
  const u64 first_b = tile_descriptor<kStepBytes>(shared.b(0));
  u32 a[2][kHalf * kRowBlocks][4];
  int previous = 0;
  auto issue = [&](int step) __attribute__((always_inline)) {
    const u64 b = first_b + (kResidentB ? step : place.stage) * (kBytesB / 16);
    barrier_wait(shared.full(place.stage), place.parity);
    CAM_UNROLL
    for (int half = 0; half < 2; ++half) {
      CAM_UNROLL
      for (int i = 0; i < kHalf * kRowBlocks; ++i) {
        load_transposed(a[half][i], place.stage, first_row + i % kRowBlocks * 64, half * kHalf + i / kRowBlocks);
        pin_all(a[half][i]);
      }
      wgmma_fence();
      CAM_UNROLL
      for (int i = 0; i < kHalf * kRowBlocks; ++i) {
        const int k = half * kHalf + i / kRowBlocks;
        wgmma(sums[i % kRowBlocks], a[half][i], b + 2 * k, k > 0 || step > 0);
      }
      wgmma_commit();
      if (half == 0) wgmma_wait<1>();
      if (half == 0 && step > 0) free_stage(shared, previous);
    }
    previous = place.stage;
    place.next();
  };
  CAM_NO_UNROLL
  for (int step = 0; step < steps - 1; ++step) {
    issue(step);
    wgmma_wait<1>();
  }
  issue(steps - 1);
  return previous;
}

#else

// Issues every step of one tile. The last is still running on return; its stage is the result. Each of the
// kLoadingSteps calls `load` with its number.
template <class Load>
CAM_DEVICE int multiply(Accumulators& sums, Shared shared, int first_row, int steps, RingPlace<kStages>& place,
                        Load load) {
  constexpr int kAlongA = kTransposedA ? kTransposedStep : 2, kAlongB = kTransposedB ? kTransposedStep : 2;
  const u32 own_a = shared.a(0) + first_row / 8 * kRunRows * kStepBytes;
  const u64 first_a =
      kTransposedA ? transposed_descriptor<kStepBytes>(own_a) : tile_descriptor<kStepBytes, kRunRows>(own_a);
  const u64 first_b =
      kTransposedB ? transposed_descriptor<kStepBytes>(shared.b(0)) : tile_descriptor<kStepBytes>(shared.b(0));
  // The second group holds back its last steps, so that they overlap the first group's epilogue.
  constexpr int kHeldSteps = 3;
  constexpr bool kStaggers = kIsLargeTile && kGroups == 2 && !kPingPong && kStages > kHeldSteps && kSteps > kStages + 1;
  const int first_held = scalar::max<int>(steps - kHeldSteps, 0);
  int previous = 0;
  auto issue = [&](int step) __attribute__((always_inline)) {
    const u64 a = first_a + place.stage * (kBytesA / 16);
    const u64 b = first_b + (kResidentB ? step : place.stage) * (kBytesB / 16);
    barrier_wait(shared.full(place.stage), place.parity);
    wgmma_fence();
    CAM_UNROLL
    for (int tap = 0; tap < kTaps; ++tap) {
      const int row = tap / kTapsX * kTapRowsY + tap % kTapsX * kTapRowsX;
      CAM_UNROLL
      for (int k = 0; k < kStepBytes / 32; ++k) {
        CAM_UNROLL
        for (int block = 0; block < kRowBlocks; ++block) {
          wgmma(sums[block], a + (row + block * 8 * kRunRows) * (kStepBytes / 16) + kAlongA * k,
                b + tap * kSteps * (kBytesB / 16) + kAlongB * k, tap > 0 || k > 0 || step > 0);
        }
      }
    }
    wgmma_commit();
    // A split tile that fits the ring never reuses a stage.
    if constexpr (kSplit == 1 || kSteps > kStages) {
      wgmma_wait<1>();
      if (step > 0) free_stage(shared, previous);
    }
    previous = place.stage;
    place.next();
  };
  CAM_UNROLL
  for (int step = 0; step < kLoadingSteps; ++step) {
    issue(step);
    load(step);
  }
  CAM_NO_UNROLL
  for (int step = kLoadingSteps; step < steps; ++step) {
    if (kStaggers && first_row > 0 && step == first_held) named_barrier_sync(1, kConsumers);
    issue(step);
  }
  if (kStaggers && first_row == 0) named_barrier_arrive(1, kConsumers);
  return previous;
}

#endif  // CAM_A_IN_REGISTERS

CAM_DEVICE void finish_multiplying(Accumulators& sums) {
  wgmma_wait<0>();
  CAM_UNROLL
  for (int block = 0; block < kRowBlocks; ++block) pin_all(sums[block]);
}

CAM_DEVICE Chunk chunk_of(const Accumulators& sums, int column_group, int row) {
  Chunk chunk;
  CAM_UNROLL
  for (int i = 0; i < kProducts * kLane; ++i) {
    const int pair = i % kLane / 2;
    const int eighth = kColumnsInOrder ? column_group * (kLane / 2) + pair : pair * kColumnGroups + column_group;
    chunk.at[i] = sums[row / 2][i / kLane * (kTileColumns / 2) + 4 * eighth + 2 * (row % 2) + i % 2];
  }
  if constexpr (kColumnsInOrder && kLane == 8) transpose_among_lanes<4, 1>(chunk);
  return chunk;
}

// Where this thread's chunks lie in the result.
struct Corner {
  const Params& p;
  Origin origin;
  int batch, own_row, first_n;

  CAM_DEVICE Corner(const Params& p, const Tile& tile, int first_row)
      : p(p),
        origin(locate(p, tile.batch, tile.m)),
        batch(tile.batch),
        own_row(first_row + thread_index() % 128 / 32 * 16 + thread_index() % 32 / 4),
        first_n(tile.n + thread_index() % 4 * kLane) {}
  CAM_DEVICE int in_tile(int row) const { return own_row + row / 2 * 64 + row % 2 * 8; }
  CAM_DEVICE int m(int row) const { return result_row(p, origin, in_tile(row)); }
  CAM_DEVICE int n(int column_group) const { return first_n + column_group * 4 * kLane; }
};

// The moments of folded norms, for some of a thread's rows.
template <int kCount>
struct RowMoments {
  RowLoads loads[kCount];
  RowInputs at[kCount];

  template <class RowOf>
  CAM_DEVICE void load(const Params& p, RowOf m_of) {
    CAM_UNROLL
    for (int i = 0; i < kCount; ++i) loads[i] = row_loads(p, m_of(i));
  }
  CAM_DEVICE void combine() {
    CAM_UNROLL
    for (int i = 0; i < kCount; ++i) at[i] = row_inputs(loads[i]);
  }
};

CAM_DEVICE RowInputs* kept_moments(int group) {
  return reinterpret_cast<RowInputs*>(shared_memory() + kOffsetMoments) + group * kTileM;
}

CAM_DEVICE void keep_moments(const Params& p, const Corner& corner, int group) {
  RowMoments<kRows> rows;
  rows.load(p, [&](int r) { return corner.m(r); });
  rows.combine();
  sync_warp();
  CAM_UNROLL
  for (int r = 0; r < kRows; ++r) {
    if (thread_index() % 4 == 0) kept_moments(group)[corner.in_tile(r)] = rows.at[r];
  }
  sync_warp();
}

// The chunks whose inputs have been asked for once `done` are finished. Only a pair of chunks frees registers that
// wide loads can use.
CAM_DEVICE int loaded_after(int done) {
  return kPointsAhead + (kPointsAhead < kRows ? kProducts * done : done / 2 * 4);
}

// The assembler would put all of an epilogue's stores after all of its arithmetic, and the two would not overlap. It
// moves nothing across a loop, such as this wait, which ends at once since only resident weights use the barrier.
CAM_DEVICE void send_stores(Shared shared) { barrier_wait(shared.resident_full(), 1); }

CAM_DEVICE void consume_whole_tiles(const Params& p, Shared shared, const Share& share, int group) {
  constexpr int kTurns = kPingPong ? kGroups : 1;
  const int first_row = kPingPong ? 0 : group * 64 * kRowBlocks;
  const int first_tile = share.first_tile + (kPingPong ? group * share.tile_stride : 0);
  RingPlace<kStages> place;
  if constexpr (kPingPong) place.skip(group * kSteps);
  // The first group starts to multiply at once, and the second, which is idle, finds that tile's moments.
  constexpr int kFirstMomentsKept = 3;
  if (kMomentBytes > 0 && group == 1) {
    wait_for_dependencies();
    release_dependents();
    keep_moments(p, Corner(p, share.tile(p, share.first_tile), first_row), 0);
    named_barrier_arrive(kFirstMomentsKept, kConsumers);
  }

  for (int index = first_tile; index < share.tiles(p); index += kTurns * share.tile_stride) {
    const Corner corner(p, share.tile(p, index), first_row);
    ColumnInputs columns[kColumnGroups];
    RowMoments<kRows> rows;
    PointInputs points[kPointChunks];
    auto load_points = [&](int c) {
      if (c < kPointChunks) points[c] = point_inputs(p, corner.batch, corner.m(c % kRows), corner.n(c / kRows));
    };
    CAM_UNROLL
    for (int g = 0; g < kColumnsAhead; ++g) columns[g] = column_inputs(p, corner.batch, corner.n(g));
    if (index == first_tile) {
      wait_for_dependencies();
      release_dependents();
    }
    auto load_part = [&](int part) {
      constexpr int kParts = kLoadingSteps > 0 ? kLoadingSteps : 1;
      CAM_UNROLL
      for (int c = kPointsAhead * part / kParts; c < kPointsAhead * (part + 1) / kParts; ++c) load_points(c);
      if (kRowsLate && part == 0) rows.load(p, [&](int r) { return corner.m(r); });
    };
    if constexpr (kLoadingSteps == 0) load_part(0);
    if constexpr (kMomentBytes > 0) {
      if (index != share.first_tile) keep_moments(p, corner, group);
    } else if constexpr (!kRowsLate) {
      rows.load(p, [&](int r) { return corner.m(r); });
      rows.combine();
    }

    // Left undefined, they would seem to the assembler to live on into the next tile, and would free no register.
    Accumulators sums = {};
    if constexpr (kResidentB) barrier_wait(shared.resident_full(), 0);
    if (kPingPong && index != share.first_tile) named_barrier_sync(1 + group, kConsumers);
    const int last_stage = multiply(sums, shared, first_row, kSteps, place, load_part);
    if (kPingPong && index + share.tile_stride < share.tiles(p)) named_barrier_arrive(2 - group, kConsumers);
    if constexpr (kRowsLate) rows.combine();
    if (kMomentBytes > 0 && index == share.first_tile) named_barrier_sync(kFirstMomentsKept, kConsumers);
    finish_multiplying(sums);
    free_stage(shared, last_stage);
    if constexpr (kPingPong) place.skip(kSteps);

    // Each finished column group frees the registers for further inputs.
    SpoiltChunks spoilt;
    RowSummariser<kColumnGroups> summarisers[kRows];
    CAM_UNROLL
    for (int g = 0; g < kColumnGroups; ++g) {
      CAM_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Chunk chunk = chunk_of(sums, g, r);
        const int c = g * kRows + r;
        const RowInputs row = kMomentBytes > 0 ? kept_moments(group)[corner.in_tile(r)] : rows.at[r];
        finish_chunk(p, corner.batch, corner.m(r), corner.n(g), chunk, columns[g], row, points[c % kPointChunks],
                     summarisers[r]);
        spoilt.note(c, chunk);
        CAM_UNROLL
        for (int later = loaded_after(c); later < loaded_after(c + 1); ++later) load_points(later);
        if (const int later = kColumnsAhead + c / 2; c % 2 == 1 && later < kColumnGroups)
          columns[later] = column_inputs(p, corner.batch, corner.n(later));
      }
      // With more rows, the assembler needs its freedom to fit the registers.
      if (kSharesLargeTile && kRowBlocks == 1 && g + 1 < kColumnGroups) send_stores(shared);
    }
    CAM_UNROLL
    for (int r = 0; r < kRows; ++r) summarisers[r].store();
    spoilt.mend(p, corner.batch, kChunks, [&](int c) { return ChunkPlace{corner.m(c % kRows), corner.n(c / kRows)}; });
  }
}

// Chunk c of each thread is finished by the same thread of block c % kSplit, to which the others send their sums.
// It is a template so that a kernel whose lanes are too narrow to split does not compile it.
template <int kQuads = sizeof(Chunk) / 16>
CAM_DEVICE void consume_split_tile(const Params& p, Shared shared, const Share& share, int group) {
  using Quad = Vector<Sum, 4>;
  const int first_row = group * 64 * kRowBlocks;
  const Corner corner(p, share.tile(p, share.first_tile), first_row);
  auto slot = [&](int sender, int owned, int quad) {
    return kOffsetPartials + (((sender * kOwnedChunks + owned) * kQuads + quad) * kConsumers + thread_index()) * 16;
  };
  auto m_of = [&](int owned) { return corner.m((owned * kSplit + share.rank) % kRows); };
  auto n_of = [&](int owned) { return corner.n((owned * kSplit + share.rank) % kChunks / kRows); };

  ColumnInputs columns[kOwnedChunks];
  RowMoments<kOwnedChunks> rows;
  PointInputs points[kOwnedChunks];
  CAM_UNROLL
  for (int i = 0; i < kOwnedChunks; ++i) columns[i] = column_inputs(p, corner.batch, n_of(i));
  wait_for_dependencies();
  release_dependents();
  CAM_UNROLL
  for (int i = 0; i < kOwnedChunks; ++i) points[i] = point_inputs(p, corner.batch, m_of(i), n_of(i));
  rows.load(p, m_of);
  rows.combine();

  if constexpr (kResidentB) barrier_wait(shared.resident_full(), 0);
  Accumulators sums;
  RingPlace<kStages> place;
  multiply(sums, shared, first_row, share.steps, place, [](int) {});
  finish_multiplying(sums);

  CAM_UNROLL
  for (int c = 0; c < kChunks; ++c) {
    const auto quads = bit_cast<Vector<Quad, kQuads>>(chunk_of(sums, c / kRows, c % kRows));
    CAM_UNROLL
    for (int q = 0; q < kQuads; ++q) {
      const int offset = slot(share.rank, c / kSplit, q);
      if (c % kSplit == share.rank) {
        *reinterpret_cast<Quad*>(shared_memory() + offset) = quads.at[q];
      } else {
        const auto words = bit_cast<Vector<u32, 4>>(quads.at[q]);
        store_remote(remote_address(shared.base + offset, c % kSplit), words.at[0], words.at[1], words.at[2],
                     words.at[3], remote_address(shared.partials_full(), c % kSplit));
      }
    }
  }
  barrier_wait(shared.partials_full(), 0);
  SpoiltChunks spoilt;
  CAM_UNROLL
  for (int i = 0; i < kOwnedChunks; ++i) {
    if (kChunks % kSplit != 0 && i * kSplit + share.rank >= kChunks) break;
    Chunk total = {};
    CAM_UNROLL
    for (int sender = 0; sender < kSplit; ++sender) {
      CAM_UNROLL
      for (int q = 0; q < kQuads; ++q) {
        const Quad quad = *reinterpret_cast<const Quad*>(shared_memory() + slot(sender, i, q));
        CAM_UNROLL
        for (int e = 0; e < 4; ++e) total.at[4 * q + e] += quad.at[e];
      }
    }
    finish_chunk(p, corner.batch, m_of(i), n_of(i), total, columns[i], rows.at[i], points[i]);
    spoilt.note(i, total);
  }
  spoilt.mend(p, corner.batch, (kChunks - share.rank + kSplit - 1) / kSplit, [&](int i) {
    return ChunkPlace{m_of(i), n_of(i)};
  });
}

CAM_DEVICE void initialise_barriers(Shared shared, const Share& share) {
  for (int stage = 0; stage < kStages; ++stage) {
    barrier_init(shared.full(stage), 1);
    barrier_init(shared.empty(stage), 4 * (kPingPong ? 1 : kGroups) * kPair);
  }
  barrier_init(shared.resident_full(), 1);
  if constexpr (kSplit > 1) {
    const int owned = (kChunks - share.rank + kSplit - 1) / kSplit;
    barrier_init(shared.partials_full(), 1);
    barrier_expect(shared.partials_full(), (kSplit - 1) * owned * sizeof(Chunk) * kConsumers);
  }
  fence_barrier_init();
}

CAM_DEVICE void run_product(const Params& p) {
  const Shared shared{shared_address(shared_memory())};
  Share share;
  const u32 rows = used_rows(p);
  const int warp = shuffle(thread_index() / 32, 0);  // The shuffle tells the compiler that it is uniform.
  if (warp == 4 * kGroups && elect_one()) {
    prefetch_maps(p);
    initialise_barriers(shared, share);
  }
  sync_block();
  if constexpr (kSplit * kPair > 1) {
    cluster_arrive();
    cluster_wait();
  }
  if constexpr (kSkipsRows) {
    share.used_row_tiles = (shuffle(rows, 0) + kPairM * kTileM - 1) / (kPairM * kTileM);
    if (share.first_tile >= share.tiles(p)) return wait_for_dependencies();
  }
  if (warp >= 4 * kGroups) {
    if constexpr (kConsumerRegisters > 0) shrink_registers<504 - 2 * kConsumerRegisters>();
    if (warp == 4 * kGroups && elect_one()) produce(p, shared, share);
  } else {
    if constexpr (kConsumerRegisters > 0) grow_registers<kConsumerRegisters>();
    if constexpr (kSplit > 1) {
      consume_split_tile(p, shared, share, warp / 4);
    } else {
      consume_whole_tiles(p, shared, share, warp / 4);
    }
  }
}
