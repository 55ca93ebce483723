// Large products and convolutions on mma.sync, fed by TMA. One block on each SM takes tile after tile, and its loads
// run on into the next during an epilogue.
//
// A warp of its own for the loads would leave the others too few registers. So they take turns: at the start of a step,
// one refills the stage of the step before. No other warp waits for that, and they drift apart by up to a step.
//
// Besides what mma_tile.cuh needs, the including source defines p.tiles, and CAM_TMA_STEPS with locate(), load_a(),
// load_b() and prefetch_maps(). Under kSkipsRows there is one band.
#pragma once

#include "mma_tile.cuh"
#include "ring_place.cuh"

constexpr int kWarps = kWarpsM * kWarpsN;
// A step is a run of units, each a pair of column blocks in one slice. B's fragments are loaded this many units ahead.
constexpr int kPairs = kColumnBlocks / 2;
constexpr int kUnits = kSlices * kPairs;
constexpr int kUnitsAhead = kRowBlocks * kColumnBlocks >= 48 ? 1 : 3;
static_assert(kUnitsAhead <= kPairs && kStages >= 3);

CAM_DEVICE u32 stage_start(int stage) { return shared_address(shared_memory()) + stage * kStageBytes; }
CAM_DEVICE u32 full_barrier(int stage) { return stage_start(kStages) + 8 * stage; }
CAM_DEVICE u32 empty_barrier(int stage) { return full_barrier(kStages + stage); }

// The next step to load. Every warp keeps it.
struct Feed {
  int tile, step, batch, n;
  Origin origin;

  CAM_DEVICE void start(const Params& p, int index) {
    const Share share(p, index, 0);
    *this = {index, 0, share.batch, share.n, locate(p, share.batch, share.m)};
  }

  CAM_DEVICE void next(const Params& p) {
    if (++step == CAM_TMA_STEPS) start(p, tile + grid_x());
  }

  CAM_DEVICE void load(const Params& p, int stage) const {
    barrier_expect(full_barrier(stage), kStageBytes);
    load_a(p, origin, step, stage_start(stage), full_barrier(stage));
    load_b(p, batch, n, 0, step, stage_start(stage) + kBytesA, full_barrier(stage));
  }
};

// The stages, as one warp sees them.
struct Ring {
  int tiles;
  u32 turn;  // The warp refills when this is a multiple of kWarps.
  Feed feed;
  RingPlace<kStages> place;
  u32 own_a, own_b;  // This lane's rows of the first fragments, in the present stage.

  CAM_DEVICE Ring(const Params& p, int tiles, u32 warp) : tiles(tiles), turn(warp) {
    const Share share(p, block_x(), warp);
    const u32 lane = static_cast<u32>(thread_index()) % 32;
    const u32 first_b = row_of_block(share.first_column / 8) + lane / 16 * row_of_block(1);
    own_a = stage_start(0) + share.first_row * kStepBytes + swizzled<kStepBytes>(lane % 16, lane / 16 * 16);
    own_b = stage_start(0) + kBytesA + first_b * kStepBytes + swizzled<kStepBytes>(lane % 8, lane / 8 % 2 * 16);
    feed.start(p, block_x());
    CAM_NO_UNROLL
    for (int stage = 0; stage < kStages - 1; ++stage, feed.next(p)) {
      if (warp == 0 && feed.tile < tiles && elect_one()) feed.load(p, stage);
    }
  }

  CAM_DEVICE void refill(const Params& p) {
    const int last = place.stage == 0 ? kStages - 1 : place.stage - 1;
    if (turn++ % kWarps == 0 && feed.tile < tiles) {
      barrier_wait(empty_barrier(last), place.parity ^ (place.stage == 0));
      if (elect_one()) {
        fence_async_proxy();
        feed.load(p, last);
      }
    }
    feed.next(p);
  }

  CAM_DEVICE void wait() const { barrier_wait(full_barrier(place.stage), place.parity); }

  CAM_DEVICE void move_on() {
    sync_warp();
    if (elect_one()) barrier_arrive(empty_barrier(place.stage));
    place.next();
    const int distance = place.stage == 0 ? (1 - kStages) * kStageBytes : kStageBytes;
    own_a += distance;
    own_b += distance;
  }

  // The swizzle is an XOR, so another slice is one too.
  static CAM_DEVICE void load_fragment(u32 (&fragment)[4], u32 own, int slice, int row) {
    load_matrices(fragment, (own ^ 32 * slice) + row * kStepBytes);
    round_fragment(fragment);
  }

  CAM_DEVICE void load_slice_of_a(u32 (&a)[kRowBlocks][4], int slice) const {
    CAM_UNROLL
    for (int i = 0; i < kRowBlocks; ++i) load_fragment(a[i], own_a, slice, 16 * i);
  }

  CAM_DEVICE void load_unit_of_b(u32 (&b)[4], int unit) const {
    load_fragment(b, own_b, unit / kPairs, row_of_block(unit % kPairs * 2));
  }
};

// The last step loads fragments that nothing uses, which keeps the loop whole. The epilogue needs their registers.
CAM_DEVICE void add_products(const Params& p, Ring& ring, bool is_last_tile, Accumulators& sums) {
  u32 a[kSlices][kRowBlocks][4], b[kUnits][4];
  ring.wait();
  ring.load_slice_of_a(a[0], 0);
  CAM_UNROLL
  for (int unit = 0; unit < kUnitsAhead; ++unit) ring.load_unit_of_b(b[unit], unit);
  CAM_NO_UNROLL
  for (int step = 0; step < CAM_TMA_STEPS; ++step) {
    ring.refill(p);
    CAM_UNROLL
    for (int unit = 0; unit < kUnits; ++unit) {
      const int later = (unit + kUnitsAhead) % kUnits;
      if (later == 0) {
        ring.move_on();
        if (step < CAM_TMA_STEPS - is_last_tile) ring.wait();
      }
      if (later % kPairs == 0) ring.load_slice_of_a(a[later / kPairs], later / kPairs);
      ring.load_unit_of_b(b[later], later);
      multiply_pair(sums, unit % kPairs, a[unit / kPairs], b[unit]);
    }
  }
}

CAM_DEVICE void run_product(const Params& p) {
  const u32 warp = shuffle(thread_index() / 32, 0);  // What follows from it can then stay in uniform registers.
  const int tiles = kSkipsRows ? (shuffle(used_rows(p), 0) + kTileM - 1) / kTileM * p.band_tiles.value : p.tiles;
  if (warp == 0 && elect_one()) {
    prefetch_maps(p);
    for (int stage = 0; stage < kStages; ++stage) {
      barrier_init(full_barrier(stage), 1);
      barrier_init(empty_barrier(stage), kWarps);
    }
    fence_barrier_init();
  }
  sync_block();
  wait_for_dependencies();
  release_dependents();
  Ring ring(p, tiles, warp);
  CAM_NO_UNROLL
  for (int tile = block_x(); tile < tiles; tile += grid_x()) {
    Accumulators sums = {};
    add_products(p, ring, tile + grid_x() >= tiles, sums);
    EpilogueInputs inputs;
    finish_tile(p, Share(p, tile, warp), sums, inputs);
  }
}
