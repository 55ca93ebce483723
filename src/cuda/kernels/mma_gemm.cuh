// Products and implicit-GEMM convolutions on mma.sync, for every GPU from sm_75 on, and for the geometries and
// alignments that TMA cannot describe. A block has one tile, or a part of one.
//
// Copies run kStages - 1 steps ahead of the product, and fragments one slice of 32 bytes ahead, across the barrier too.
// Where two blocks fit an SM, one's epilogue hides behind the other's product.
//
// Besides what mma_tile.cuh needs, the including source defines:
//   CAM_SPLITS                   if defined, p.splits blocks share each tile along K, through p.partials
//                                and counters(p)
//   CAM_TMA_STEPS                if defined, TMA brings this many steps, through locate(), load_a(), load_b() and
//                                prefetch_maps(). Otherwise the threads copy, and need:
//   for_each_term(f)             calls f with each product that is summed: a struct with the Operands A and B,
//                                depth(p), and Source a(p, batch, m, lower, k) and b(p, batch, n, lower, k, is_twin)
#pragma once

#include "mma_tile.cuh"

// This block's tile, and its part of K.
struct Piece {
  u32 tile;
  int part = 0;

  CAM_DEVICE explicit Piece(const Params& p) : tile(block_x()) {
#ifdef CAM_SPLITS
    tile = divide(block_x(), p.splits);
    part = block_x() - tile * p.splits.value;
#endif
  }
};

template <class Term>
struct Fragments {
  u32 a[kRowBlocks][4], b[kColumnBlocks / 2][4];

  CAM_DEVICE void load(const Share& share, int stage, int slice) {
    const u32 tile = shared_address(shared_memory()) + stage;
    CAM_UNROLL
    for (int i = 0; i < kRowBlocks; ++i) Term::A::load_fragment(a[i], tile, share.first_row + 16 * i, slice);
    CAM_UNROLL
    for (int j = 0; j < kColumnBlocks / 2; ++j)
      Term::B::load_fragment(b[j], tile + kBytesA, share.first_column + 16 * j, slice);
  }

  CAM_DEVICE void multiply(Accumulators& sums) const {
    CAM_UNROLL
    for (int j = 0; j < kColumnBlocks / 2; ++j) multiply_pair(sums, j, a, b[j]);
  }
};

// This block's part of `all` steps.
struct Steps {
  int first = 0, count;

  CAM_DEVICE Steps(const Params& p, int all) : count(all) {
#ifdef CAM_SPLITS
    const int each = divide(all + p.splits.value - 1, p.splits);
    first = Piece(p).part * each;
    count = scalar::min<int>(each, all - first);
#endif
  }
};

#ifdef CAM_TMA_STEPS

struct TmaFactors {
  using A = Operand<kTileM, 16, Reading::kAlongK, false>;
  struct B {
    static CAM_DEVICE void load_fragment(u32 (&fragment)[4], u32 tile, u32 first_row, int slice) {
      const u32 upper = static_cast<u32>(thread_index()) % 32 / 16 * (row_of_block(1) - 8);
      Operand<kTileN, 16, Reading::kAlongK, true>::load_fragment(fragment, tile, row_of_block(first_row / 8) + upper,
                                                                 slice);
    }
  };
};

CAM_DEVICE u32 full_barrier(int stage) { return shared_address(shared_memory()) + kStages * kStageBytes + 8 * stage; }

CAM_DEVICE void prepare_loads(const Params& p) {
  if (thread_index() == 0) {
    prefetch_maps(p);
    for (int stage = 0; stage < kStages; ++stage) barrier_init(full_barrier(stage), 1);
    fence_barrier_init();
  }
  sync_block();
}

// One thread refills each stage as soon as the block has read it.
CAM_DEVICE void add_products(const Params& p, const Share& share, Accumulators& sums) {
  const Steps steps(p, CAM_TMA_STEPS);
  if (steps.count <= 0) return;
  const Origin origin = locate(p, share.batch, share.m);
  const bool is_first_warp = shuffle(thread_index() / 32, 0) == 0;
  auto fetch = [&](int step, int stage) {
    if (!is_first_warp || step >= steps.count || !elect_one()) return;
    const u32 tile = shared_address(shared_memory()) + stage * kStageBytes;
    if (step >= kStages) fence_async_proxy();
    barrier_expect(full_barrier(stage), kStageBytes);
    load_a(p, origin, steps.first + step, tile, full_barrier(stage));
    load_b(p, share.batch, share.n, 0, steps.first + step, tile + kBytesA, full_barrier(stage));
  };
  CAM_NO_UNROLL
  for (int step = 0; step < kStages; ++step) fetch(step, step);

  Fragments<TmaFactors> fragments[2];
  int stage = 0, parity = 0;
  barrier_wait(full_barrier(0), 0);
  fragments[0].load(share, 0, 0);
  CAM_NO_UNROLL
  for (int step = 0; step < steps.count; ++step) {
    CAM_UNROLL
    for (int slice = 0; slice < kSlices; ++slice) {
      if (slice == kSlices - 1) {
        sync_block();
        fetch(step + kStages, stage);
        stage = stage + 1 == kStages ? 0 : stage + 1;
        parity ^= stage == 0;
        if (step + 1 < steps.count) barrier_wait(full_barrier(stage), parity);
      }
      fragments[(slice + 1) % 2].load(share, stage * kStageBytes, (slice + 1) % kSlices);
      fragments[slice % 2].multiply(sums);
    }
  }
}

#else

CAM_DEVICE void prepare_loads(const Params&) {}

CAM_DEVICE int next_stage(int stage) { return stage == (kStages - 1) * kStageBytes ? 0 : stage + kStageBytes; }

// Copies past the last step write zeros, which keeps the loop free of branches.
template <class Term>
CAM_DEVICE void add_term(const Params& p, const Share& share, Accumulators& sums) {
  const Steps steps(p, (Term::depth(p) + kStepElements - 1) / kStepElements);
  typename Term::A a;
  typename Term::B b;
  auto start_a = [&](int step, int stage) {
    a.start_copying(stage, step < steps.count, [&](int row, int lower, int k) {
      return Term::a(p, share.batch, share.m + row, lower, (steps.first + step) * kStepElements + k);
    });
  };
  auto start_b = [&](int step, int stage) {
    b.start_copying(stage + kBytesA, step < steps.count, [&](int row, int lower, int k) {
      constexpr u32 kGroup = 4 * kLane;
      const auto column = [](u32 x) -> int { return kProducts == 1 ? x : x / (2 * kGroup) * kGroup + x % kGroup; };
      return Term::b(p, share.batch, share.n + column(row), column(lower), (steps.first + step) * kStepElements + k,
                     ((row | lower) & kGroup) != 0);
    });
  };
  auto finish_copying = [&](int stage) {
    a.finish_copying(stage);
    b.finish_copying(stage + kBytesA);
    commit_copies();
  };

  CAM_NO_UNROLL
  for (int step = 0; step < kStages - 1; ++step) {
    start_a(step, step * kStageBytes);
    start_b(step, step * kStageBytes);
    finish_copying(step * kStageBytes);
  }
  wait_for_copies<kStages - 2>();
  sync_block();

  Fragments<Term> fragments[2];
  int reading = 0, writing = (kStages - 1) * kStageBytes;
  fragments[0].load(share, reading, 0);
  start_a(kStages - 1, writing);
  CAM_NO_UNROLL
  for (int step = 0; step < steps.count; ++step) {
    CAM_UNROLL
    for (int slice = 0; slice < kSlices; ++slice) {
      if (slice == kSlices - 1) {
        finish_copying(writing);
        wait_for_copies<kStages - 2>();
        sync_block();
        writing = reading;
        reading = next_stage(reading);
      }
      fragments[(slice + 1) % 2].load(share, reading, (slice + 1) % kSlices);
      if (slice == kSlices - 1) start_a(step + kStages, writing);
      if (slice == 0) start_b(step + kStages - 1, writing);
      fragments[slice % 2].multiply(sums);
    }
  }
}

CAM_DEVICE void add_products(const Params& p, const Share& share, Accumulators& sums) {
  for_each_term([&](auto term) {
    if (!decltype(term)::kIsFirst) sync_block();
    add_term<decltype(term)>(p, share, sums);
    commit_copies();
    wait_for_copies<0>();
  });
}

#endif  // CAM_TMA_STEPS

#ifdef CAM_SPLITS
// The block that finishes a tile last adds up all the parts, in their own order. Gives whether this is that block.
CAM_DEVICE bool gather_parts(const Params& p, Accumulators& sums, u32 tile, int part) {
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
  sync_block();
  int& arrivals = *reinterpret_cast<int*>(shared_memory());
  if (thread_index() == 0) arrivals = count_arrival(counters(p) + tile) + 1;
  sync_block();
  if (arrivals < parts) return false;
  if (thread_index() == 0) counters(p)[tile] = 0;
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
  const Piece piece(p);
  const Share share(p, piece.tile, static_cast<u32>(thread_index()) / 32);
  EpilogueInputs inputs;
  Accumulators sums = {};
  const int rows = used_rows(p);
  prepare_loads(p);
  wait_for_dependencies();
  release_dependents();
  if (kSkipsRows && share.m >= rows) return;
  if constexpr (kInputsAhead) {
    CAM_UNROLL
    for (int g = 0; g < kColumnGroups; ++g) inputs.load_group(p, share, g);
  }
  add_products(p, share, sums);
#ifdef CAM_SPLITS
  if (!gather_parts(p, sums, piece.tile, piece.part)) return;
#endif

  finish_tile(p, share, sums, inputs);
}
