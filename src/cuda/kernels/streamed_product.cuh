// A product of a few rows, at the speed at which its weights arrive. A team of kSplit warps takes tiles of 16 lines in
// turn, with each warp summing its own steps along the depth. The rings are full before the dependency wait, so memory
// stays busy while the kernel before this one ends.
//
// The generated source defines what weight_ring.cuh needs, the constants, rows(p), weights_of(p, twin), x_row(p, row),
// expert_of(p, row), make_finish(p, row, column, slot, live), whose result takes (sum, the row's 16 handed values), and
// if kStagedRows is not 0, make_stager(p), whose result takes (first row, add_up, put) and computes that many rows of
// x.
#pragma once

#include "lone_row.cuh"

constexpr int kWarps = kThreads / 32;
constexpr int kTeams = kWarps / kSplit;
constexpr int kSteps = (kDepth + kSplit * kStepCodes - 1) / (kSplit * kStepCodes);
constexpr bool kOneTile = kTiles <= kTeams * kGridBlocks;  // For each team.
constexpr bool kRingHoldsAll = kOneTile && kSteps <= kRing;
// The next kernel fills its rings as it starts. That should not delay this one's last weights, but follow them.
constexpr bool kReleasesLate = kReadsOnce && kOneTile && !kRingHoldsAll && kRows <= 4;

CAM_DEVICE u32 own_thread() { return thread_index(); }
CAM_DEVICE u32 own_warp() { return own_thread() / 32; }

// ---- Shared memory

CAM_DEVICE u8* ring_slot(int slot) { return shared_memory() + (own_warp() * kRing + slot) * kSlotBytes; }

// For each row, the sums of one warp. Tiles use two sets in turn, so that one barrier for each is enough.
CAM_DEVICE float* partial_sums(int set, int warp) {
  return reinterpret_cast<float*>(shared_memory() + kWarps * kRing * kSlotBytes) + (set * kWarps + warp) * kRows * 16;
}

CAM_DEVICE float* handed_values() { return partial_sums(2, 0) + own_thread() / 16 * 16; }

CAM_DEVICE u8* staged_row(u32 row) {
  return reinterpret_cast<u8*>(partial_sums(2, 0) + kThreads) + row * kStagedRowBytes;
}

// Of each octet of a lone row.
CAM_DEVICE float* octet_sums() { return reinterpret_cast<float*>(staged_row(1)); }

// ---- Tiles. The two halves of one lie kPairing columns apart, or are the same columns of twin matrices.

CAM_DEVICE int column_of(u32 tile, u32 slot) {
  if (kTwin) return tile * 8 + slot % 8;
  return tile * 8 / kPairing * 2 * kPairing + tile * 8 % kPairing + slot / 8 * kPairing + slot % 8;
}

struct Cursor {
  Lines lines[2];
  int tile, expert;

  CAM_DEVICE Cursor(const Params& p, int first_tile, int chosen) : expert(chosen) {
    lines[0].weights = weights_of(p, false);
    lines[1].weights = weights_of(p, kTwin);
    move_to(first_tile);
  }

  CAM_DEVICE void move_to(int next) {
    tile = next;
    CAM_UNROLL
    for (int half = 0; half < 2; ++half) {
      lines[half].first = expert * kColumns + column_of(tile, 8 * half);
      lines[half].last = expert * kColumns + kColumns - 1;
    }
  }
};

CAM_DEVICE u32 first_code(u32 step) { return (step * kSplit + own_warp() % kSplit) * kStepCodes; }

// Runs kRing steps ahead of the sums.
struct Fetcher {
  Cursor cursor;
  StepSource source{cursor.lines};
  int step = 0;

  CAM_DEVICE bool is_done() const { return cursor.tile >= kTiles || (kOneTile && step >= kSteps); }

  CAM_DEVICE void fetch(int slot) {
    if (!is_done()) source.fetch<kReadsOnce>(ring_slot(slot), first_code(step));
    commit_copies();
    if (++step < kSteps || kOneTile) return;
    step = 0;
    cursor.move_to(cursor.tile + kTeams * kGridBlocks);
    source = StepSource(cursor.lines);
  }
};

// ---- The rows of x

template <class Sums = LoneRowSums<Element>>
CAM_DEVICE void put_octet(u32 row, u32 octet, const Octet& x) {
  Octet* const place = staged_octet(staged_row(row), octet / kOctets, octet % kOctets);
  if constexpr (kLoneRow) {
    *place = Sums::arranged(x);
    octet_sums()[octet] = Sums::sum_of(x);
  } else {
    *place = arranged(x);
  }
}

CAM_DEVICE void copy_rows(const Params& p, int first_row) {
  constexpr u32 kRowOctets = kDepth / 8;
  constexpr int kRounds = (kRows * kRowOctets + kThreads - 1) / kThreads, kAtOnce = kRounds < 8 ? kRounds : 8;
  for (int round = 0; round < kRounds; round += kAtOnce) {
    const u32 first = round * kThreads + own_thread() % kThreads;
    Octet x[kAtOnce];
    CAM_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      const u32 place = first + i * kThreads;
      const int row = first_row + place / kRowOctets;
      const bool is_inside = place < kRows * kRowOctets && row < rows(p);
      x[i] = load_packed<8>(x_row(p, is_inside ? row : 0) + place % kRowOctets * 8, is_inside);
    }
    CAM_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      const u32 place = first + i * kThreads;
      if (place < kRows * kRowOctets) put_octet(place / kRowOctets, place % kRowOctets, x[i]);
    }
  }
}

template <class Stager>
CAM_DEVICE void compute_rows(const Stager& stager, int first_row) {
  int set = 0;
  const auto add_up = [&](float* sums) {
    CAM_UNROLL
    for (int row = 0; row < kStagedRows; ++row) {
      CAM_UNROLL
      for (int mask = 1; mask < 32; mask *= 2) sums[row] += shuffle_xor(sums[row], mask);
      if (own_lane() == 0) partial_sums(set, 0)[row * kWarps + own_warp()] = sums[row];
    }
    sync_block();
    CAM_UNROLL
    for (int row = 0; row < kStagedRows; ++row) {
      sums[row] = 0;
      CAM_UNROLL
      for (int warp = 0; warp < kWarps; ++warp) sums[row] += partial_sums(set, 0)[row * kWarps + warp];
    }
    set ^= 1;
  };
  CAM_NO_UNROLL
  for (int row = 0; row < kRows; row += kStagedRows) {
    stager(first_row + row, add_up, [&](int own, int octet, const Octet& x) { put_octet(row + own, octet, x); });
  }
}

// `vector` counts from the start of the row.
CAM_DEVICE bool is_in_row(u32 vector) { return kDepth % (kSplit * kStepCodes) == 0 || vector < kDepth / kVectorCodes; }

CAM_DEVICE Octet read_staged(u32 row, u32 vector, u32 octet, bool is_wanted = true) {
  const auto* const from = reinterpret_cast<const Element*>(staged_octet(staged_row(row), vector, octet));
  return load_packed<8>(from, is_wanted && is_in_row(vector));
}

CAM_DEVICE Octet read_x(const Params& p, int first_row, int row, u32 vector, u32 octet) {
  if (kStagedRowBytes > 0) return read_staged(row, vector, octet);
  const Element* const x = x_row(p, scalar::min<int>(first_row + row, rows(p) - 1));
  return arranged(load_packed<8>(x + (vector * kOctets + octet) * 8, is_in_row(vector)));
}

// Where x is not staged, each step would wait for L2. So a lane loads its part for several steps at once, if that is
// small.
constexpr int kStepOctets = kVectors * kOctets;
constexpr int kStepsAtOnce = kStagedRowBytes == 0 && kOnTensorCores && kRows <= 8 && kStepOctets <= 2 ? 4 : 1;

struct EarlyX {
  Octet at[kStepsAtOnce][kStepOctets];

  CAM_DEVICE EarlyX(const Params& p, int first_row, int first_step) {
    const u32 lane = own_lane();
    CAM_UNROLL
    for (int i = 0; kStepsAtOnce > 1 && i < kStepsAtOnce * kStepOctets; ++i) {
      const int step = scalar::min<int>(first_step + i / kStepOctets, kSteps - 1), own = i % kStepOctets;
      const u32 vector = first_code(step) / kVectorCodes + own / kOctets * 4 + lane % 4;
      at[i / kStepOctets][own] = read_x(p, first_row, lane / 4 % kRows, vector, own % kOctets);
    }
  }
};

// ---- The sums

template <class Sums, class ReadX>
CAM_DEVICE void add_step(Sums& sums, const StepCodes& codes, u32 first_vector, const ReadX& x) {
  if constexpr (kLoneRow) {
    sums.add(
        codes,
        [&](u32 vector, int octet, bool is_wanted) { return read_staged(0, first_vector + vector, octet, is_wanted); },
        [&](u32 vector) {
          const auto four =
              load_packed<4>(octet_sums() + 4 * (first_vector + vector), is_in_row(first_vector + vector));
          return four[0] + four[1] + (four[2] + four[3]);
        });
  } else {
    sums.template add<true>(codes, kRows, x);
  }
}

template <int kPending>
CAM_DEVICE void wait_for_ring() {
  wait_for_copies<kPending>();
  sync_warp();
}

// The block's part of one pass over the weights.
struct Pass {
  const Params& p;
  const int first_row;
  Cursor cursor;
  Fetcher fetcher{cursor};
  int slot = 0;

  CAM_DEVICE void fill_ring() {
    CAM_NO_UNROLL
    for (int i = 0; i < (kRingHoldsAll ? kSteps : kRing); ++i) fetcher.fetch(i);
  }

  // Takes the next step's codes from the ring, and refills their slot.
  CAM_DEVICE StepCodes take(int step) {
    if (!kRingHoldsAll) wait_for_ring<kRing - 1>();
    StepCodes codes;
    codes.read(ring_slot(kRingHoldsAll ? step : slot), cursor.lines, first_code(step));
    if (kRingHoldsAll) return codes;
    sync_warp();
    if (kReleasesLate && fetcher.is_done()) release_dependents();
    fetcher.fetch(slot);
    slot = slot + 1 < kRing ? slot + 1 : 0;
    return codes;
  }

  // Code that runs once is slow to fetch, so only short steps are unrolled.
  static constexpr int kUnrolled =
      kRingHoldsAll && kCoding == kPlain && kOnTensorCores && kStepsAtOnce == 1 ? kSteps : kStepsAtOnce;

  CAM_DEVICE void sum_tile(float* partial) {
    Choose<kLoneRow, LoneRowSums<Element>, WarpSums<kRows>> sums;
    if (kRingHoldsAll) wait_for_ring<0>();
    CAM_NO_UNROLL
    for (int first = 0; first < kSteps; first += kUnrolled) {
      const EarlyX early(p, first_row, first);
      CAM_UNROLL
      for (int i = 0; i < kUnrolled; ++i) {
        if (kSteps % kUnrolled != 0 && first + i >= kSteps) break;
        const u32 first_vector = first_code(first + i) / kVectorCodes;
        const Octet* next = early.at[i % kStepsAtOnce];  // They are asked for in order.
        add_step(sums, take(first + i), first_vector, [&](int row, u32 vector, int octet) {
          if constexpr (kStepsAtOnce > 1) return *next++;
          return read_x(p, first_row, row, first_vector + vector, octet);
        });
      }
    }
    sums.hand_over([&](int row, int line, float sum) { partial[row * 16 + line] = sum; });
  }

  // Each of the team's first threads finishes one sum of a tile.
  static CAM_DEVICE int own_row() { return own_thread() % (32 * kSplit) / 16; }

  CAM_DEVICE auto prepare_finish() const {
    const int row = first_row + own_row(), column = column_of(cursor.tile, own_thread() % 16);
    const bool is_live = cursor.tile < kTiles && own_row() < kRows && row < rows(p) && column < kColumns;
    return make_finish(p, is_live ? row : 0, is_live ? column : 0, own_thread() % 16, is_live);
  }

  template <class Finish>
  CAM_DEVICE void run_tile(const Finish& finish, int set) {
    const int team = own_warp() / kSplit;
    sum_tile(partial_sums(set, own_warp()));
    kSplit > 1 ? named_barrier_sync(1 + team, 32 * kSplit) : sync_warp();
    if (own_warp() % kSplit * 2 >= kRows) return;
    float total = 0;
    CAM_UNROLL
    for (int part = 0; part < kSplit; ++part)
      total += partial_sums(set, team * kSplit + part)[own_thread() % (16 * kRows)];
    finish(total, handed_values());
  }
};

CAM_KERNEL(kThreads, kResident) streamed_product(CAM_PARAMS Params p) {
  if (!kReleasesLate) release_dependents();
  const u32 block = block_x();
  const int first_row = block / kGridBlocks * kRows;
  if (kRouted) wait_for_dependencies();
  Pass pass{p, first_row, Cursor(p, own_warp() / kSplit * kGridBlocks + block % kGridBlocks, expert_of(p, first_row))};
  pass.fill_ring();
  const auto stager = make_stager(p);
  if (!kRouted) wait_for_dependencies();
  const auto stage = [&] {
    if (kStagedRows > 0) compute_rows(stager, first_row);
    if (kStagedRows == 0 && kStagedRowBytes > 0) copy_rows(p, first_row);
    if (kStagedRowBytes > 0) sync_block();
  };
  if constexpr (kOneTile) {
    const auto finish = pass.prepare_finish();  // Its loads travel with those of x.
    stage();
    if (pass.cursor.tile < kTiles) pass.run_tile(finish, 0);
  } else {
    stage();
    for (int set = 0; pass.cursor.tile < kTiles; set ^= 1) {
      pass.run_tile(pass.prepare_finish(), set);
      pass.cursor.move_to(pass.cursor.tile + kTeams * kGridBlocks);
    }
  }
}
