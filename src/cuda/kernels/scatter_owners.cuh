// Scatter of a few thousand long slices in one launch. Every block reads all the keys, and lists the updates to the
// places that it owns. A warp applies a place's updates in order, with a slice for each lane.
//
// The generated source defines what scatter.cuh asks for, and keys(p), which is how many there are, places(p) and
// items(p), which are the keys and the positions of all rows, kEach, of which a block's threads hold them all, kOwners,
// and start_of(p, target). With kFills the result holds nothing yet, so that every place must be written.
#pragma once

#include "prefix_sums.cuh"
#include "scatter.cuh"

struct Owner {
  static constexpr u32 kNowhere = ~0u, kWarps = kThreads / 32;
  static constexpr u32 kLongRun = 64;  // All the warps share a longer one.
  const Params& p;
  Values* partial = reinterpret_cast<Values*>(shared_memory());  // [warp][lane]
  u32* listed_places = reinterpret_cast<u32*>(partial + kThreads);
  u32* warp_totals = listed_places + kEach * kThreads;
  u32 *crowded_count = warp_totals + kWarps, *crowded_places = crowded_count + 1;
  u16* listed_items = reinterpret_cast<u16*>(crowded_places + kEach * kThreads / kLongRun);
  u32 lane = static_cast<u32>(thread_index()) % 32, warp = static_cast<u32>(thread_index()) / 32;
  u16* picked = listed_items + kEach * kThreads + warp * kLongRun;

  // In their order. Gives how many there are.
  CAM_DEVICE u32 list_updates() const {
    const u32 first = warp * kEach * 32 + lane;
    u32 found[kEach], lanes[kEach], count = 0;
    bool is_bad = false;
    CAM_UNROLL
    for (int i = 0; i < kEach; ++i) {
      const u32 item = scalar::min<u32>(first + 32 * i, items(p) - 1);
      const i64 key = items(p) > 0 ? unreported_key(p, item / positions(p), item % positions(p)) : 0;
      is_bad |= key < 0;
      found[i] = key >= 0 ? item / positions(p) * keys(p) + static_cast<u32>(key) : kNowhere;
    }
    if (is_bad) report_bad_index(p);
    CAM_UNROLL
    for (int i = 0; i < kEach; ++i) {
      lanes[i] = warp_ballot(first + 32 * i < items(p) && found[i] != kNowhere && found[i] % kOwners == block_x());
      count += count_ones(lanes[i]);
    }
    if (lane == 0) warp_totals[warp] = count;
    if (thread_index() == 0) *crowded_count = 0;
    sync_block();
    const u32 total = lane < kWarps ? warp_totals[lane] : 0;
    u32 next = warp_sum(lane < warp ? total : 0);
    CAM_UNROLL
    for (int i = 0; i < kEach; ++i) {
      if (lanes[i] == 0) continue;
      const u32 rank = next + count_ones(lanes[i] & ((1u << lane) - 1));
      next += count_ones(lanes[i]);
      if ((lanes[i] >> lane & 1) == 0) continue;
      listed_places[rank] = found[i];
      listed_items[rank] = first + 32 * i;
    }
    sync_block();
    return warp_sum(total);
  }

  // Puts into `picked` the items of this place's updates from `first` up to `end` in the list, and gives their count.
  // It stops once they are more than fit.
  CAM_DEVICE u32 pick(u32 place, u32 first, u32 end) const {
    u32 count = 0;
    sync_warp();
    for (; first < end && count <= kLongRun; first += 32) {
      const bool matches = first + lane < end && listed_places[first + lane] == place;
      const u32 lanes = warp_ballot(matches), rank = count + count_ones(lanes & ((1u << lane) - 1));
      if (matches && rank < kLongRun) picked[rank] = listed_items[first + lane];
      count += count_ones(lanes);
    }
    sync_warp();
    return count;
  }

  CAM_DEVICE auto picked_update(u32 number, int slice) const {
    const u32 item = picked[number];
    return update_at(p, item / positions(p), item % positions(p), slice);
  }

  CAM_DEVICE void take_picked(Values& values, u32 first, u32 end, int slice) const {
    using Update = decltype(picked_update(0, 0));
    constexpr int kMost = sizeof(Values) > 16 ? 4 : 8;
    constexpr int kAtOnce = CAM_ARCH >= 800 ? kMost : kMost / 4;  // Older GPUs need more registers for addresses.
    CAM_NO_UNROLL
    for (; first < end; first += kAtOnce) {
      Update loaded[kAtOnce] = {};
      CAM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i < end) loaded[i] = picked_update(first + i, slice);
      }
      CAM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i < end) values.take(Values::of(loaded[i]));
      }
    }
  }

  // A warp's lanes take a group of 32 slices.
  CAM_DEVICE u32 groups() const { return (slices(p) + 31u) / 32; }
  CAM_DEVICE int slice_in(u32 group) const { return scalar::min<int>(32 * group + lane, slices(p) - 1); }
  CAM_DEVICE Element* target(u32 place, int slice) const {
    return target_at(p, place / keys(p), slice, place % keys(p));
  }

  CAM_DEVICE void apply(u32 place, u32 group, u32 length) const {
    const u32 count = pick(place, 0, length);
    if (count > kLongRun && group == 0 && lane == 0) crowded_places[atomic_add(crowded_count, 1)] = place;
    if (count > kLongRun || 32 * group + lane >= slices(p)) return;
    Element* const to = target(place, 32 * group + lane);
    Values values = Values::of(start_of(p, to));
    take_picked(values, 0, count, 32 * group + lane);
    values.store(to);
  }

  // Each warp totals a stretch of the list, and the first takes those totals in order.
  CAM_DEVICE void apply_together(u32 place, u32 group, u32 length) const {
    const u32 stretch = (length + kWarps - 1) / kWarps, end = scalar::min<u32>((warp + 1) * stretch, length);
    const int slice = slice_in(group);
    Values values{};
    bool has_total = false;
    for (u32 first = warp * stretch; first < end; first += kLongRun) {
      const u32 count = pick(place, first, scalar::min<u32>(first + kLongRun, end));
      if (count == 0) continue;
      if (!has_total) values = Values::of(picked_update(0, slice));
      take_picked(values, has_total ? 0 : 1, count, slice);
      has_total = true;
    }
    partial[thread_index()] = values;
    if (lane == 0) warp_totals[warp] = has_total;
    sync_block();
    if (warp == 0 && 32 * group + lane < slices(p)) {
      values = Values::of(start_of(p, target(place, slice)));
      CAM_NO_UNROLL
      for (u32 other = 0; other < kWarps; ++other) {
        if (warp_totals[other] != 0) values.take(partial[32 * other + lane]);
      }
      values.store(target(place, slice));
    }
    sync_block();
  }

  CAM_DEVICE bool is_first_to_its_place(u32 number) const {
    for (u32 first = 0; first < number; first += 32) {
      if (warp_ballot(first + lane < number && listed_places[first + lane] == listed_places[number]) != 0) return false;
    }
    return true;
  }

  CAM_DEVICE void run() const {
    const u32 length = list_updates();
    const u32 tasks = (kFills ? (places(p) + (kOwners - 1u) - block_x()) / kOwners : length) * groups();
    for (u32 task = warp; task < tasks; task += kWarps) {
      const u32 number = task / groups();
      if (kFills || is_first_to_its_place(number))
        apply(kFills ? number * kOwners + block_x() : listed_places[number], task % groups(), length);
    }
    if (length <= kLongRun) return;
    sync_block();
    for (u32 task = 0; task < *crowded_count * groups(); ++task)
      apply_together(crowded_places[task / groups()], task % groups(), length);
  }
};
