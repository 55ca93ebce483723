// Sums and extremes of the floats that go to one block's part of a scatter's result. They are combined in shared memory
// as integers, whose atomics give the same in any order.
//
// An element's place is its row-major number in the result, and its slot is its number in the block's part. The
// generated source defines Element, places(p), element_at(p, place), start_at(p, place) for kVector elements,
// single_start_at(p, place), combined(old, update), the constants, and kFractionBits: how many a sum keeps below the
// largest exponent at its place. With kFills the result holds nothing yet, so that every element must be written.
#pragma once

#include "prefix_sums.cuh"

// Each cell has a mark, which is 0 until it gets an update, and a sum in two halves. All updates are noted, then added.
struct Cells {
  static constexpr u32 kNotFinite = 255;
  u32* marks = reinterpret_cast<u32*>(shared_memory());
  u32 *lows = marks + kCells, *highs = lows + kCells;

  CAM_DEVICE void clear(u32 count) const {
    for (u32 cell = thread_index(); cell < count; cell += kThreads) {
      marks[cell] = 0;
      if constexpr (kIsSum) lows[cell] = highs[cell] = 0;
    }
  }

  // For a sum, the exponent. Otherwise the value, as an integer that is larger the more extreme it is, and most for
  // NaN.
  static CAM_DEVICE u32 mark_of(float x) {
    const u32 bits = bit_cast<u32>(kIsMinimum ? -x : x);
    if constexpr (kIsSum) return scalar::max<u32>(bits >> 23 & 255, 1);
    return x != x ? ~0u : bits >> 31 != 0 ? ~bits : bits | 1u << 31;
  }

  // Looking first spares a crowded cell most of its atomics.
  CAM_DEVICE void note(u32 cell, float x) const {
    if (mark_of(x) > marks[cell]) atomic_max(marks + cell, mark_of(x));
  }

  // Where some update is not finite, the halves count the infinities of each sign. A NaN is one of each.
  CAM_DEVICE u64 term(u32 cell, float x) const {
    const u32 largest = marks[cell];
    if (largest == kNotFinite) return u64{!(x < infinity())} << 32 | u64{!(x > -infinity())};
    return static_cast<i64>(x * bit_cast<float>((kNotFinite - largest) << 23) * (i64{1} << (kFractionBits - 1)));
  }

  CAM_DEVICE void add(u32 cell, u64 term) const {
    const u32 low = term, carry = atomic_add(lows + cell, low) + low < low;
    atomic_add(highs + cell, (term >> 32) + carry);
  }

  // for_each(visit) shows visit(cell, update, column) each update, where the column is a constant below kColumns.
  template <int kColumns, class ForEach>
  CAM_DEVICE void take(ForEach for_each) const {
    sync_block();
    for_each([&](u32 cell, float x, int) { note(cell, x); });
    sync_block();
    if constexpr (kIsSum) {
      // A thread's terms wait here for as long as they go to one cell.
      u32 waiting[kColumns] = {};
      u64 terms[kColumns] = {};
      for_each([&](u32 cell, float x, int column) {
        if (cell != waiting[column] && terms[column] != 0) add(waiting[column], terms[column]);
        terms[column] = (cell == waiting[column] ? terms[column] : 0) + term(cell, x);
        waiting[column] = cell;
      });
      CAM_UNROLL
      for (int column = 0; column < kColumns; ++column) {
        if (terms[column] != 0) add(waiting[column], terms[column]);
      }
      sync_block();
    }
  }

  CAM_DEVICE float total(u32 cell) const {
    const u32 mark = marks[cell];
    if constexpr (!kIsSum) return (kIsMinimum ? -1 : 1) * bit_cast<float>(mark >> 31 != 0 ? mark ^ 1u << 31 : ~mark);
    if (mark == kNotFinite) return (highs[cell] != 0 ? infinity() : 0) - (lows[cell] != 0 ? infinity() : 0);
    const double unit = bit_cast<double>((u64{mark} - 127 - kFractionBits + 1023) << 52);
    return static_cast<double>(static_cast<i64>(u64{highs[cell]} << 32 | lows[cell])) * unit;
  }
};

// Of 32 neighbouring slots, which get an update, and how many earlier slots do.
struct alignas(8) Census {
  u32 bits, before;

  CAM_DEVICE u32 rank_of(u32 slot) const { return before + count_ones(bits & ((1u << slot % 32) - 1)); }
};

// Shared memory holds the cells, then the census with a word for each warp and one more, and then what is left.
constexpr int kCensuses = kCensusesEach * kThreads;
CAM_DEVICE u8* spare_shared_memory() { return shared_memory() + 12 * kCells + 8 * kCensuses + 144; }

// A Part has slots(), place_at(slot), is_wanted(slot), kColumns, and for_each(visit), which shows each update of a
// wanted slot to one thread, as visit(slot, update, column). Here each slot has a cell, and they take turns if there
// are too few.
template <class Part>
CAM_DEVICE void combine_densely(const Params& p, const Part& part) {
  const Cells cells;
  // Vectors of four slots would all start in a quarter of the banks.
  const auto cell_of = [](u32 number) { return number ^ (number >> 5 & 3); };
  for (u32 first = 0; first < part.slots(); first += kCells) {
    const u32 count = scalar::min<u32>(part.slots() - first, kCells);
    sync_block();
    cells.clear((count + 3) / 4 * 4);
    cells.take<Part::kColumns>([&](auto visit) {
      part.for_each([&](u32 slot, float x, int column) {
        if (slot - first < kCells) visit(cell_of(slot - first), x, column);
      });
    });
    for (u32 number = thread_index(); number < count; number += kThreads) {
      const u32 place = part.place_at(first + number), cell = cell_of(number);
      const bool is_updated = cells.marks[cell] != 0;
      if (place >= places(p) || !(is_updated || (kFills && part.is_wanted(first + number)))) continue;
      const float start = single_start_at(p, place)[0];
      store_value(element_at(p, place), is_updated ? combined(start, cells.total(cell)) : start);
    }
  }
}

// Here only the slots that get an update have a cell. A page is as many slots as the census covers. If the cells are
// too few for it, each turn takes the censuses whose first cell is among the next kTurn.
template <class Part>
struct SparsePage {
  static constexpr u32 kSlots = 32 * kCensuses, kTurn = kCells - 32;
  const Params& p;
  const Part& part;
  u32 first;
  Cells cells{};
  Census* censuses = reinterpret_cast<Census*>(cells.highs + kCells);

  template <class Visit>
  CAM_DEVICE void for_each(Visit visit) const {
    part.for_each([&](u32 slot, float x, int column) {
      if (slot - first < kSlots) visit(slot - first, x, column);
    });
  }

  // Gives how many slots get an update.
  CAM_DEVICE u32 take_census() const {
    Census* const own = censuses + thread_index() * kCensusesEach;
    u32* const warp_totals = reinterpret_cast<u32*>(censuses + kCensuses);  // And then their sum.
    for (int i = 0; i < kCensusesEach; ++i) own[i].bits = 0;
    sync_block();
    for_each([&](u32 slot, float, int) { atomic_or(&censuses[slot / 32].bits, 1u << slot % 32); });
    sync_block();
    u32 count = 0;
    for (int i = 0; i < kCensusesEach; ++i) count += count_ones(own[i].bits);
    u32 before = sum_below_in_block(count, warp_totals);
    for (int i = 0; i < kCensusesEach; before += count_ones(own[i++].bits)) own[i].before = before;
    if (thread_index() == kThreads - 1) warp_totals[kThreads / 32] = before;
    sync_block();
    return warp_totals[kThreads / 32];
  }

  // Leaves each cell's total in place of its mark.
  CAM_DEVICE void find_totals(u32 first_rank, u32 count) const {
    cells.clear(count);
    cells.take<Part::kColumns>([&](auto visit) {
      for_each([&](u32 slot, float x, int column) {
        const Census census = censuses[slot / 32];
        if (census.before - first_rank < kTurn) visit(census.rank_of(slot) - first_rank, x, column);
      });
    });
    for (u32 cell = thread_index(); cell < count; cell += kThreads)
      cells.marks[cell] = bit_cast<u32>(cells.total(cell));
    sync_block();
  }

  template <int N>
  CAM_DEVICE void finish(const Packed<Element, N>& start, u32 slot, u32 place, u32 first_rank) const {
    const Census census = censuses[slot / 32];
    const u32 updated = census.bits >> slot % 32;
    const u32* total = cells.marks + (census.rank_of(slot) - first_rank);
    float values[N];
    CAM_UNROLL
    for (int i = 0; i < N; ++i) {
      values[i] = start[i];
      if (updated >> i & 1) values[i] = combined(values[i], bit_cast<float>(*total++));
    }
    store_packed(element_at(p, place), packed_from<Element>(values));
  }

  CAM_DEVICE bool is_due(u32 slot, u32 first_rank) const {
    const Census census = censuses[slot / 32];
    return census.before - first_rank < kTurn && (kFills || (census.bits >> slot % 32) % (1u << kVector) != 0);
  }

  CAM_DEVICE void write(u32 first_rank) const {
    constexpr int kAtOnce = 4, kStep = kThreads * kVector;
    const u32 slots = scalar::min<u32>(part.slots() - first, kSlots), whole = places(p) / kVector * kVector;
    for (u32 from = thread_index() * kVector; from < slots; from += kAtOnce * kStep) {
      Packed<Element, kVector> starts[kAtOnce] = {};
      u32 due[kAtOnce];
      CAM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const u32 slot = from + i * kStep;
        due[i] = slot < slots && is_due(slot, first_rank) ? part.place_at(first + slot) : ~0u;
        if (due[i] < whole) starts[i] = start_at(p, due[i]);
      }
      CAM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if (due[i] < whole) finish(starts[i], from + i * kStep, due[i], first_rank);
        if (whole == places(p) || due[i] != whole) continue;
        CAM_NO_UNROLL
        for (u32 place = whole; place < places(p); ++place)
          finish(single_start_at(p, place), from + i * kStep + place - whole, place, first_rank);
      }
    }
  }

  CAM_DEVICE void run() const {
    const u32 count = take_census();
    for (u32 rank = 0; rank <= count; rank += kTurn) {
      find_totals(rank, scalar::min<u32>(count - rank, kCells));
      write(rank);
      sync_block();
    }
  }
};

template <class Part>
CAM_DEVICE void combine(const Params& p, const Part& part) {
  if constexpr (kCensuses == 0) {
    combine_densely(p, part);
  } else {
    for (u32 first = 0; first < part.slots(); first += SparsePage<Part>::kSlots) SparsePage<Part>{p, part, first}.run();
  }
}
