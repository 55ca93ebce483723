// Another second launch for scatter_buckets.cuh, for sums where a place gets a few updates. Each row of places has a
// list in shared memory, and a thread adds a list up. That takes one atomic for each item, not three for each update.
//
// A list is in no particular order. Its sum is the same in any, since it is made of FP64 additions that are all exact.
// The generated source also defines Update, kLists, kLongest, which is what a list holds, and kListsBytes.
#pragma once

#include "scatter_buckets.cuh"

struct Lists : Piles {
  static constexpr int kWords = kCarries ? kRow : 1;
  static constexpr int kCountBits = 7;
  static_assert(kLongest <= 1 << kCountBits);
  // [rank][list][word]. The cells take its place afterwards, for the lists that were too long.
  u32* words = reinterpret_cast<u32*>(shared_memory());
  u32* lengths = reinterpret_cast<u32*>(shared_memory() + kListsBytes);
  u32 *has_long_pile = lengths + kLists, *has_long_list = has_long_pile + 1;

  CAM_DEVICE bool has_lists() const { return slots() <= kLists * kRow; }
  CAM_DEVICE bool is_wanted(u32 slot) const { return !has_lists() || lengths[slot / kRow] > kLongest; }

  template <class Visit>
  CAM_DEVICE void for_each(Visit visit) const {
    stream_updates([&](u32 slot) { return is_wanted(slot); }, visit);
  }

  // One of kMembers threads' share of `length` entries.
  template <int kMembers, int kAtOnce>
  CAM_DEVICE void append(const Entry* from, u32 length) const {
    CAM_NO_UNROLL
    for (u32 first = static_cast<u32>(thread_index()) % kMembers; first < length; first += kAtOnce * kMembers) {
      Entry loaded[kAtOnce] = {};
      u32 ranks[kAtOnce];
      CAM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i * kMembers < length) loaded[i] = from[first + i * kMembers];
      }
      CAM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        u32* const count = lengths + loaded[i].slot / kRow;
        // In a long pile, most entries go to lists that are full already.
        const bool is_due = first + i * kMembers < length && (kMembers == kTeam || *count <= kLongest);
        ranks[i] = is_due ? atomic_add(count, 1) : kNowhere;
      }
      CAM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if (ranks[i] == kLongest) *has_long_list = 1;
        if (ranks[i] >= kLongest) continue;
        CAM_UNROLL
        for (int c = 0; c < kWords; ++c)
          words[(ranks[i] * kLists + loaded[i].slot / kRow) * kWords + c] = loaded[i].words[c];
      }
    }
  }

  // A team of kTeam threads takes the start of each pile, which is mostly all of it.
  CAM_DEVICE void make_lists() const {
    constexpr u32 kAtOnce = kWords == 1 ? 10 : 6, kTeams = kThreads / kTeam, kStart = 4 * kAtOnce * kTeam;
    const u32 team = thread_index() / kTeam;
    Pile next = team < kTeams ? pile_of(team) : Pile{};
    for (int k = thread_index(); k < kLists + 2; k += kThreads) lengths[k] = 0;
    sync_block();
    for (u32 chunk = team; team < kTeams && chunk < chunks(); chunk += kTeams) {
      const Pile pile = next;
      next = pile_of(chunk + kTeams);
      if (pile.count > kStart) *has_long_pile = 1;
      append<kTeam, kAtOnce>(entries_of(chunk, pile), scalar::min<u32>(pile.count, kStart));
    }
    sync_block();
    if (*has_long_pile == 0) return;
    for_each_stretch(kStart, [&](const Entry* from, u32 length) { append<32, 4>(from, length); });
    sync_block();
  }

  // Shows visit(column, update) each of a list's updates to one vector of its row.
  template <class Visit>
  CAM_DEVICE void walk(u32 list, u32 vector, Visit visit) const {
    constexpr int kAtOnce = kCarries ? 4 : kWidth > 2 ? 6 : 12;
    const u32 length = lengths[list];
    const u32* const own = words + list * kWords + (kCarries ? vector : 0);
    CAM_NO_UNROLL
    for (u32 first = 0; first < length; first += kAtOnce) {
      Choose<kCarries, Packed<float, kWidth>, Packed<Update, kWidth>> loaded[kAtOnce] = {};
      CAM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i >= length) continue;
        const u32 word = own[(first + i) * kLists * kWords];
        loaded[i] = updates_of<kCarries>(word, vector);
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
    }
    if (!has_lists() || *has_long_list != 0) combine_densely(p, *this);
  }
};
