// Sums and extremes in one launch, where few updates can reach each part of the result. A block takes a tile of kTile
// places, and looks through the updates of the rows that it overlaps.
//
// The generated source defines what scatter_totals.cuh asks for, and items(p), which counts the updates, row_places(p)
// and row_items(p), place_of_item(p, item), which is kNowhere for a bad index, update_of_item(p, item, 0),
// report_bad_index(p), and kHeld: how many of its own updates a block keeps in shared memory.
#pragma once

#include "scatter_totals.cuh"

struct Tile {
  struct alignas(8) Entry {
    u32 slot;
    float update;
  };

  static constexpr int kColumns = 1;
  const Params& p;
  u32 start = block_x() * kTile;
  Entry* held = reinterpret_cast<Entry*>(spare_shared_memory());
  u32* count = reinterpret_cast<u32*>(held + kHeld);

  CAM_DEVICE u32 slots() const { return kTile; }
  CAM_DEVICE u32 place_at(u32 slot) const { return start + slot; }
  CAM_DEVICE bool is_wanted(u32) const { return true; }
  CAM_DEVICE u32 first_item_of(u32 row) const { return scalar::min<u64>(u64{row} * row_items(p), items(p)); }

  template <class Visit>
  CAM_DEVICE void search(Visit visit) const {
    constexpr int kAtOnce = 4;
    const u32 end = first_item_of((start + kTile - 1) / row_places(p) + 1);
    bool is_bad = false;
    for (u32 first = first_item_of(start / row_places(p)) + thread_index(); first < end; first += kAtOnce * kThreads) {
      Entry found[kAtOnce];
      CAM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const u32 item = scalar::min<u32>(first + i * kThreads, end - 1), place = place_of_item(p, item);
        is_bad |= place == kNowhere;
        found[i] = {place - start, update_of_item(p, item, 0)[0]};
      }
      CAM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i * kThreads < end && found[i].slot < kTile) visit(found[i].slot, found[i].update, 0);
      }
    }
    if (is_bad) report_bad_index(p);
  }

  template <class Visit>
  CAM_DEVICE void for_each(Visit visit) const {
    const u32 end = *count;
    if (end > kHeld) return search(visit);
    for (u32 k = thread_index(); k < end; k += kThreads) {
      const Entry entry = held[k];
      visit(entry.slot, entry.update, 0);
    }
  }

  CAM_DEVICE void run() const {
    if (thread_index() == 0) *count = 0;
    sync_block();
    search([&](u32 slot, float update, int) {
      if (const u32 k = atomic_add(count, 1); k < kHeld) held[k] = {slot, update};
    });
    combine(p, *this);
  }
};
