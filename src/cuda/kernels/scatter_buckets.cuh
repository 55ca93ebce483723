// Sums and extremes in two launches, with no sort and no atomics in global memory. The first deals each chunk of the
// items into buckets by their places. In the second a block takes a bucket, and combines its updates.
//
// An item is kRow neighbouring updates, which go to neighbouring places. The generated source defines what
// scatter_totals.cuh asks for, and items(p), place_of_item(p, item), which counts in rows and is kNowhere for a bad
// index, update_of_item(p, item, column), report_bad_index(p), and the constants.
#pragma once

#include "scatter_totals.cuh"

constexpr int kChunk = kEach * kThreads;
constexpr int kEntryBytes = 4 + 4 * (kCarries ? kRow : 1);

struct alignas(kEntryBytes % 16 == 0 ? 16 : kEntryBytes % 8 == 0 ? 8 : 4) Entry {
  u32 slot;                        // Of its first update.
  u32 words[kCarries ? kRow : 1];  // Its updates as floats, or else its item.
};

// Runs of kRun neighbouring rows go to the buckets in turn.
CAM_DEVICE u32 bucket_of(u32 row) { return row / kRun % kBuckets; }
CAM_DEVICE u32 slot_of(u32 row) { return (row / (kRun * kBuckets) * kRun + row % kRun) * kRow; }

// `piles` is [chunk][bucket].
CAM_DEVICE void deal(const Params& p, Entry* entries, Pile* piles) {
  Entry* const dealt = reinterpret_cast<Entry*>(shared_memory());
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
  for (int i = 0; i < kEach; ++i)
    ranks[i] = own[i].slot != kNowhere ? atomic_add(counts + bucket_of(own[i].slot), 1) : 0;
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
    const u32 row = own[i].slot;
    own[i].slot = slot_of(row);
    if (row != kNowhere) dealt[counts[bucket_of(row)] + ranks[i]] = own[i];
  }
  sync_block();
  using Piece = Vector<u32, 4>;
  constexpr int kPieces = kChunk * sizeof(Entry) / sizeof(Piece);
  for (int k = thread_index(); k < kPieces; k += kThreads)
    reinterpret_cast<Piece*>(entries)[i64{block_x()} * kPieces + k] = reinterpret_cast<const Piece*>(dealt)[k];
}

struct Bucket {
  const Params& p;
  const Entry* entries;
  const Pile* piles;
  Entry* held = reinterpret_cast<Entry*>(spare_shared_memory());
  u32* count = reinterpret_cast<u32*>(held + kHeld);
  u32 lane = static_cast<u32>(thread_index()) % 32;

  static constexpr u32 kRunSlots = kRun * kRow;
  CAM_DEVICE u32 slots() const { return (places(p) + (kRunSlots * kBuckets - 1)) / (kRunSlots * kBuckets) * kRunSlots; }
  CAM_DEVICE u32 place_at(u32 slot) const {
    return (slot / kRunSlots * kBuckets + block_x()) * kRunSlots + slot % kRunSlots;
  }

  CAM_DEVICE u32 chunks() const { return (items(p) + (kChunk - 1u)) / kChunk; }
  CAM_DEVICE Pile pile_of(u32 chunk) const {
    return chunk < chunks() ? piles[i64{chunk} * kBuckets + block_x()] : Pile{};
  }

  // Brings the piles together in shared memory, as far as there is room. A team of kTeam lanes copies each.
  CAM_DEVICE void hold() const {
    constexpr u32 kBytes = alignof(Entry), kPieces = sizeof(Entry) / kBytes;
    if (thread_index() == 0) *count = 0;
    sync_block();
    for (u32 chunk = thread_index() / kTeam; chunk - lane / kTeam < chunks(); chunk += kThreads / kTeam) {
      const Pile pile = pile_of(chunk);
      const u32 first = shuffle(lane % kTeam == 0 ? atomic_add(count, pile.count) : 0, lane / kTeam * kTeam);
      if (first + pile.count > kHeld) continue;
      const u8* const from = reinterpret_cast<const u8*>(entries + i64{chunk} * kChunk + pile.start);
      for (u32 k = lane % kTeam; k < pile.count * kPieces; k += kTeam)
        copy_async<kBytes>(shared_address(held + first) + k * kBytes, from + k * kBytes, true);
    }
    commit_copies();
    wait_for_copies<0>();
  }

  // One of kMembers threads' share of `length` entries.
  template <int kMembers, int kAtOnce, class Visit>
  CAM_DEVICE void visit_entries(const Entry* list, u32 length, u32 member, Visit visit) const {
    constexpr int kTasks = kCarries ? 1 : kRow;  // For each entry.
    CAM_NO_UNROLL
    for (u32 first = member; first < length * kTasks; first += kAtOnce * kMembers) {
      Entry loaded[kAtOnce];
      CAM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const u32 task = scalar::min<u32>(first + i * kMembers, length * kTasks - 1);
        loaded[i] = list[task / kTasks];
        if constexpr (!kCarries) {
          loaded[i].slot += task % kTasks;
          loaded[i].words[0] = bit_cast<u32>(update_of_item(p, loaded[i].words[0], task % kTasks)[0]);
        }
      }
      CAM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i * kMembers >= length * kTasks) break;
        CAM_UNROLL
        for (int c = 0; c < kRow / kTasks; ++c) visit(loaded[i].slot + c, bit_cast<float>(loaded[i].words[c]));
      }
    }
  }

  template <class Visit>
  CAM_DEVICE void for_each(Visit visit) const {
    constexpr int kWarps = kThreads / 32;
    if (*count <= kHeld) return visit_entries < kThreads, kCarries ? 2 : 8 > (held, *count, thread_index(), visit);
    for (u32 first = thread_index() / 32; first < chunks(); first += kThreads) {
      const Pile own = pile_of(first + lane * kWarps);
      CAM_NO_UNROLL
      for (u32 k = 0; k < 32 && first + k * kWarps < chunks(); ++k) {
        const Pile pile = shuffle(own, k);
        visit_entries<32, 4>(entries + i64{first + k * kWarps} * kChunk + pile.start, pile.count, lane, visit);
      }
    }
  }

  CAM_DEVICE void run() const {
    hold();
    combine(p, *this);
  }
};
