// Sums and extremes in two launches, with no sort and no atomics in global memory. The first deals each chunk of the
// items into buckets by their places. In the second a block takes a bucket, and combines its updates.
//
// An item is kRow neighbouring updates, which go to neighbouring places. The generated source defines what
// scatter_totals.cuh asks for, and items(p), place_of_item(p, item), which counts in rows and is kNowhere for a bad
// index, update_of_item(p, item, vector), which gives kWidth of its updates, report_bad_index(p), and the constants.
#pragma once

#include "scatter_totals.cuh"

constexpr int kChunk = kEach * kThreads;
constexpr int kEntryBytes = 4 + 4 * (kCarries ? kRow : 1);

struct alignas(kEntryBytes % 16 == 0 ? 16 : kEntryBytes % 8 == 0 ? 8 : 4) Entry {
  u32 row;                         // Among those of its bucket.
  u32 words[kCarries ? kRow : 1];  // Its updates as floats, or else its item.
};

// With kPacks, an entry that names its item goes from one launch to the next in a single word.
using Dealt = Choose<kPacks, u32, Entry>;

template <class To>
CAM_DEVICE To pack_entry(const Entry& entry) {
  if constexpr (kSameType<To, Entry>) {
    return entry;
  } else {
    return entry.row * kChunk + (entry.words[0] - u32{kChunk} * block_x());
  }
}
CAM_DEVICE Entry unpack_entry(const Entry& entry, u32) { return entry; }
CAM_DEVICE Entry unpack_entry(u32 word, u32 chunk) { return {word / kChunk, {chunk * kChunk + word % kChunk}}; }

// Runs of kRun neighbouring rows go to the buckets in turn.
CAM_DEVICE u32 bucket_of(u32 row) { return row / kRun % kBuckets; }
CAM_DEVICE u32 row_in_bucket(u32 row) { return row / (kRun * kBuckets) * kRun + row % kRun; }

// `piles` is [chunk][bucket].
CAM_DEVICE void deal(const Params& p, Dealt* entries, Pile* piles) {
  Dealt* const dealt = reinterpret_cast<Dealt*>(shared_memory());
  u32* const counts = reinterpret_cast<u32*>(dealt + kChunk);  // And then their total.
  for (int bucket = thread_index(); bucket <= kBuckets; bucket += kThreads) counts[bucket] = 0;
  Entry own[kEach];
  u32 ranks[kEach];
  bool is_bad = false;  // Reported after the loads, since a store would keep them from overlapping.
  CAM_UNROLL
  for (int i = 0; i < kEach; ++i) {
    const u32 wanted = u32{kChunk} * block_x() + i * kThreads + thread_index();
    const u32 item = scalar::min<u32>(wanted, items(p) - 1), row = place_of_item(p, item);
    is_bad |= row == kNowhere;
    own[i] = {item == wanted ? row : kNowhere, {item}};
    CAM_UNROLL
    for (int c = 0; c < kRow && kCarries; ++c) own[i].words[c] = bit_cast<u32>(update_of_item(p, item, c)[0]);
  }
  if (is_bad) report_bad_index(p);
  sync_block();
  CAM_UNROLL
  for (int i = 0; i < kEach; ++i) ranks[i] = own[i].row != kNowhere ? atomic_add(counts + bucket_of(own[i].row), 1) : 0;
  sync_block();
  for (int bucket = thread_index(); bucket / 32 * 32 < kBuckets; bucket += kThreads) {
    const u32 count = bucket < kBuckets ? counts[bucket] : 0, below = sum_below_in_warp(count);
    const u32 start = below + shuffle(bucket % 32 == 31 ? atomic_add(counts + kBuckets, below + count) : 0, 31);
    if (bucket >= kBuckets) continue;
    counts[bucket] = start;
    piles[i64{block_x()} * kBuckets + bucket] = {static_cast<u16>(start), static_cast<u16>(count)};
  }
  sync_block();
  CAM_UNROLL
  for (int i = 0; i < kEach; ++i) {
    const u32 row = own[i].row;
    own[i].row = row_in_bucket(row);
    if (row != kNowhere) dealt[counts[bucket_of(row)] + ranks[i]] = pack_entry<Dealt>(own[i]);
  }
  sync_block();
  using Piece = Vector<u32, 4>;
  constexpr int kPieces = kChunk * sizeof(Dealt) / sizeof(Piece);
  for (int k = thread_index(); k < kPieces; k += kThreads)
    reinterpret_cast<Piece*>(entries)[i64{block_x()} * kPieces + k] = reinterpret_cast<const Piece*>(dealt)[k];
}

// What one block gets from all the chunks.
struct Piles {
  static constexpr int kColumns = kCarries ? kRow : kWidth;  // The updates that a thread takes from an entry.
  static constexpr u32 kRunSlots = kRun * kRow;
  const Params& p;
  const Dealt* entries;
  const Pile* piles;
  u32 lane = static_cast<u32>(thread_index()) % 32;

  CAM_DEVICE u32 slots() const { return (places(p) + (kRunSlots * kBuckets - 1)) / (kRunSlots * kBuckets) * kRunSlots; }
  CAM_DEVICE u32 place_at(u32 slot) const {
    return (slot / kRunSlots * kBuckets + block_x()) * kRunSlots + slot % kRunSlots;
  }

  CAM_DEVICE u32 chunks() const { return (items(p) + (kChunk - 1u)) / kChunk; }
  CAM_DEVICE Pile pile_of(u32 chunk) const { return chunk < chunks() ? piles[chunk * kBuckets + block_x()] : Pile{}; }
  CAM_DEVICE const Dealt* entries_of(u32 chunk, Pile pile) const { return entries + (chunk * kChunk + pile.start); }

  // Shows visit(entries, count, chunk) to one warp for each stretch of each pile, past its first `skipped` entries.
  // Each pile starts with another warp.
  template <class Visit>
  CAM_DEVICE void for_each_stretch(u32 skipped, Visit visit) const {
    constexpr u32 kStretch = 128, kWarps = kThreads / 32;
    const auto start_in = [&](u32 pile) { return skipped + (thread_index() / 32 - pile) % kWarps * kStretch; };
    Pile next = pile_of(lane);
    for (u32 first = 0; first < chunks(); first += 32) {
      const Pile own = next;
      next = pile_of(first + 32 + lane);
      for (u32 lanes = warp_ballot(start_in(lane) < own.count); lanes != 0; lanes &= lanes - 1) {
        const u32 number = lowest_one(lanes);
        const Pile pile = shuffle(own, number);
        for (u32 k = start_in(number); k < pile.count; k += kWarps * kStretch)
          visit(entries_of(first + number, pile) + k, scalar::min<u32>(pile.count - k, kStretch), first + number);
      }
    }
  }

  // One of kMembers threads' share of the updates of `length` entries.
  template <int kMembers, int kAtOnce, class Stored, class IsWanted, class Visit>
  CAM_DEVICE void visit_updates(const Stored* list, u32 length, u32 chunk, IsWanted is_wanted, Visit visit) const {
    constexpr int kTasks = kRow / kColumns;  // For each entry.
    CAM_NO_UNROLL
    for (u32 first = static_cast<u32>(thread_index()) % kMembers; first < length * kTasks;
         first += kAtOnce * kMembers) {
      Entry loaded[kAtOnce];
      u32 slots[kAtOnce];
      decltype(update_of_item(p, 0, 0)) named[kAtOnce] = {};
      CAM_UNROLL
      for (int i = 0; i < kAtOnce; ++i)
        loaded[i] = unpack_entry(list[scalar::min<u32>((first + i * kMembers) / kTasks, length - 1)], chunk);
      CAM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const u32 task = first + i * kMembers;
        const bool is_due = task < length * kTasks && is_wanted(loaded[i].row * kRow);
        if (!kCarries && is_due) named[i] = update_of_item(p, loaded[i].words[0], task % kTasks);
        slots[i] = is_due ? loaded[i].row * kRow + task % kTasks * kColumns : kNowhere;
      }
      CAM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if (slots[i] == kNowhere) continue;
        CAM_UNROLL
        for (int c = 0; c < kColumns; ++c)
          visit(slots[i] + c, kCarries ? bit_cast<float>(loaded[i].words[c * kCarries]) : named[i][c * !kCarries], c);
      }
    }
  }

  // The `count` entries at `held` are those that are wanted, if they fit there.
  template <class IsWanted, class Visit>
  CAM_DEVICE void for_each_update(const Entry* held, u32 count, IsWanted is_wanted, Visit visit) const {
    constexpr int kAtOnce = kCarries ? 2 : 4;
    const auto all = [](u32) { return true; };
    if (count <= kHeld) return visit_updates<kThreads, kAtOnce>(held, count, 0, all, visit);
    for_each_stretch(0, [&](const Dealt* list, u32 length, u32 chunk) {
      visit_updates<32, 4>(list, length, chunk, is_wanted, visit);
    });
  }
};

// It holds the entries in shared memory, if they fit.
struct Bucket : Piles {
  Entry* held = reinterpret_cast<Entry*>(spare_shared_memory());
  u32* count = reinterpret_cast<u32*>(held + kHeld);

  CAM_DEVICE bool is_wanted(u32) const { return true; }

  // A team of kTeam lanes copies each pile.
  CAM_DEVICE void hold() const {
    constexpr u32 kBytes = alignof(Entry), kPieces = sizeof(Entry) / kBytes;
    if (thread_index() == 0) *count = 0;
    sync_block();
    for (u32 chunk = thread_index() / kTeam; chunk - lane / kTeam < chunks(); chunk += kThreads / kTeam) {
      const Pile pile = pile_of(chunk);
      const u32 first = shuffle(lane % kTeam == 0 ? atomic_add(count, pile.count) : 0, lane / kTeam * kTeam);
      if (first + pile.count > kHeld) continue;
      const u8* const from = reinterpret_cast<const u8*>(entries_of(chunk, pile));
      for (u32 k = lane % kTeam; k < pile.count * kPieces; k += kTeam)
        copy_async<kBytes>(shared_address(held + first) + k * kBytes, from + k * kBytes, true);
    }
    commit_copies();
    wait_for_copies<0>();
  }

  template <class Visit>
  CAM_DEVICE void for_each(Visit visit) const {
    for_each_update(
        held, *count, [](u32) { return true; }, visit);
  }

  CAM_DEVICE void run() const {
    hold();
    combine(p, *this);
  }
};
