// Another second launch for scatter_buckets.cuh, for sums where a place gets a few updates. Each row of places has a
// list in shared memory, and a thread adds a list up. That takes one atomic for each item, not three for each update.
//
// A list is in no particular order. Its sum is the same in any, since it is made of FP64 additions that are all exact.
// The generated source also defines Update, kLists, kLongest, which is what a list holds, kListsBytes and kEntriesEach.
#pragma once

#include "scatter_buckets.cuh"

struct Lists : Piles {
  static constexpr int kWords = kCarries ? kRow : 1;
  static constexpr int kCountBits = 7;
  static_assert(kLongest <= 1 << kCountBits);
  // [rank][list][word]. The cells take its place afterwards, for the lists that were too long.
  u32* words = reinterpret_cast<u32*>(shared_memory());
  Entry* held = reinterpret_cast<Entry*>(shared_memory() + kListsBytes);  // The entries of those lists.
  u32* lengths = reinterpret_cast<u32*>(held + kHeld);
  u32 *held_count = lengths + kLists, *has_long_pile = held_count + 1;

  CAM_DEVICE bool has_lists() const { return slots() <= kLists * kRow; }
  CAM_DEVICE bool is_wanted(u32 slot) const { return !has_lists() || lengths[slot / kRow] > kLongest; }
  CAM_DEVICE u32* words_at(u32 list, u32 rank) const { return words + (rank * kLists + list) * kWords; }

  template <class Visit>
  CAM_DEVICE void for_each(Visit visit) const {
    for_each_update(
        held, has_lists() ? *held_count : ~0u, [&](u32 slot) { return is_wanted(slot); }, visit);
  }

  CAM_DEVICE void hold(const Entry& entry) const {
    if (*held_count > kHeld) return;
    if (const u32 k = atomic_add(held_count, 1); k < kHeld) held[k] = entry;
  }

  // Of `length` entries from one chunk, one of kMembers threads takes N. With kIsCrowded, most go to lists that are
  // full already.
  template <int kMembers, int N, bool kIsCrowded>
  CAM_DEVICE void append(const Dealt* from, int length, u32 chunk) const {
    const int member = static_cast<u32>(thread_index()) % kMembers;
    const auto is_there = [&](int i) { return i * kMembers < length - member; };
    Dealt dealt[N];
    u32 ranks[N], last = 0;
    CAM_UNROLL
    for (int i = 0; i < N; ++i) dealt[i] = is_there(i) ? from[member + i * kMembers] : Dealt{};
    CAM_UNROLL
    for (int i = 0; i < N; ++i) {
      // Adding nothing to some other list is cheaper than a branch.
      u32* const count = lengths + (is_there(i) ? unpack_entry(dealt[i], chunk).row : lane % kLists);
      ranks[i] = kIsCrowded && *count > kLongest ? kLongest : atomic_add(count, is_there(i));
    }
    CAM_UNROLL
    for (int i = 0; i < N; ++i) {
      const Entry entry = unpack_entry(dealt[i], chunk);
      last = scalar::max<u32>(last, ranks[i]);
      CAM_UNROLL
      for (int c = 0; c < kWords; ++c) {
        if (is_there(i) && ranks[i] < kLongest) words_at(entry.row, ranks[i])[c] = entry.words[c];
      }
    }
    if (last < kLongest) return;
    CAM_UNROLL
    for (int i = 0; i < N; ++i) {
      if (is_there(i) && ranks[i] >= kLongest) hold(unpack_entry(dealt[i], chunk));
    }
  }

  // A team of kTeam threads takes the start of each pile, which is mostly all of it.
  CAM_DEVICE void make_lists() const {
    constexpr int kTeams = kThreads / kTeam, kStep = kTeam * kEntriesEach, kStart = 4 * kStep;
    const u32 team = thread_index() / kTeam, first = team < kTeams ? team : chunks();
    Pile next = pile_of(first);
    for (int k = thread_index(); k < kLists + 2; k += kThreads) lengths[k] = 0;
    sync_block();
    for (u32 chunk = first; chunk < chunks(); chunk += kTeams) {
      const Pile pile = next;
      next = pile_of(chunk + kTeams);
      if (pile.count > kStart) *has_long_pile = 1;
      CAM_NO_UNROLL
      for (int k = 0; k < scalar::min<int>(pile.count, kStart); k += kStep)
        append<kTeam, kEntriesEach, false>(entries_of(chunk, pile) + k, pile.count - k, chunk);
    }
    sync_block();
    if (*has_long_pile == 0) return;
    for_each_stretch(kStart,
                     [&](const Dealt* from, u32 length, u32 chunk) { append<32, 4, true>(from, length, chunk); });
    sync_block();
  }

  // So far only what did not fit them is held.
  CAM_DEVICE void hold_long_lists() const {
    for (u32 list = thread_index() / 32; list < kLists; list += kThreads / 32) {
      for (u32 rank = lane; lengths[list] > kLongest && rank < kLongest; rank += 32) {
        Entry entry{list};
        CAM_UNROLL
        for (int c = 0; c < kWords; ++c) entry.words[c] = words_at(list, rank)[c];
        hold(entry);
      }
    }
  }

  // Shows visit(column, update) each of a list's updates to one vector of its row.
  template <class Visit>
  CAM_DEVICE void walk(u32 list, u32 vector, Visit visit) const {
    constexpr int kAtOnce = kCarries || kWidth > 2 ? 4 : 8;
    const u32 length = lengths[list];
    CAM_NO_UNROLL
    for (u32 first = 0; first < length; first += kAtOnce) {
      Choose<kCarries, Packed<float, kWidth>, Packed<Update, kWidth>> loaded[kAtOnce] = {};
      CAM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i >= length) continue;
        loaded[i] = updates_of<kCarries>(words_at(list, first + i)[kCarries ? vector : 0], vector);
      }
      CAM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        CAM_UNROLL
        for (int c = 0; c < kWidth; ++c) visit(c, loaded[i][c]);  // Zeros past the end change nothing.
      }
    }
  }

  template <bool kIsValue>
  CAM_DEVICE auto updates_of(u32 word, u32 vector) const {
    if constexpr (kIsValue) {
      return Packed<float, kWidth>{{word}};
    } else {
      return update_of_item(p, word, vector);
    }
  }

  // FP64 has 29 more digits than a float. FP16 always fits them, and other floats do unless their exponents are far
  // apart. Then each is first rounded to a multiple of 2^-44 of the largest.
  CAM_DEVICE void add_up(u32 list, u32 vector, double (&sums)[kWidth]) const {
    float largest[kWidth] = {};
    u32 least[kWidth];  // Twice the bits of the least size but zero, less one.
    for (u32& bits : least) bits = ~0u;
    walk(list, vector, [&](int c, float x) {
      sums[c] += x;
      largest[c] = fmaxf(largest[c], fabsf(x));
      least[c] = scalar::min<u32>(least[c], 2 * bit_cast<u32>(x) - 1);
    });
    const int spare_digits = 29 - count_bits(lengths[list] - 1);
    bool is_exact = true;
    CAM_UNROLL
    for (int c = 0; c < kWidth; ++c)
      is_exact &= static_cast<int>(bit_cast<u32>(largest[c]) >> 23) - static_cast<int>(least[c] >> 24) <= spare_digits;
    if (kSameType<Update, f16> || is_exact) return;
    CAM_UNROLL
    for (double& sum : sums) sum = 0;
    walk(list, vector, [&](int c, float x) {
      const u64 exponent = (bit_cast<u32>(largest[c]) >> 23) + (1023 - 127 + kCountBits + 1);
      const double shift = bit_cast<double>(exponent << 52 | u64{1} << 51);
      sums[c] += (x + shift) - shift;
    });
  }

  static CAM_DEVICE int count_bits(u32 n) { return static_cast<int>(bit_cast<u32>(2.0f * n + 1) >> 23) - 127; }

  CAM_DEVICE void apply_lists() const {
    constexpr u32 kVectors = kRow / kWidth;
    for (u32 task = thread_index(); task < slots() / kWidth; task += kThreads) {
      const u32 list = task / kVectors, length = lengths[list], place = place_at(task * kWidth);
      if (place >= places(p) || length > kLongest || (length == 0 && !kFills)) continue;
      const auto start = start_at(p, place);
      double sums[kWidth] = {};
      if (length > 0) add_up(list, task % kVectors, sums);
      float values[kWidth];
      CAM_UNROLL
      for (int c = 0; c < kWidth; ++c) values[c] = length > 0 ? start[c] + static_cast<float>(sums[c]) : start[c];
      store_packed(element_at(p, place), packed_from<Element>(values));
    }
  }

  CAM_DEVICE void run() const {
    if (has_lists()) {
      make_lists();
      apply_lists();
      if (*held_count == 0) return;
      hold_long_lists();
    }
    combine_densely(p, *this);
  }
};
