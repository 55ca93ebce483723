// Scatter with no atomics. Updates are [row][position][slice], and only those of one row and slice can meet. Each has
// a key, which numbers the place that its indices name, or is -1. The thread of the first update with a key applies
// all that have it, in order.
//
// The generated source defines Value, count(p), positions(p), locate(p, item, row, position, slice), key_of(p, row,
// position), update_at(p, row, position, slice), target_at(p, row, slice, key) and combined(old, update).
#pragma once

#include "scalar.cuh"

template <class Key>
CAM_DEVICE void write_keys(const Params& p, Key* keys, i64 rows) {
  const i64 item = i64{block_x()} * kThreads + thread_index();
  if (item < rows * positions(p)) keys[item] = key_of(p, item / positions(p), item % positions(p));
}

// Each thread looks through the whole row, which is quickest if it is short.
CAM_DEVICE void scatter_by_search(const Params& p) {
  const i64 item = i64{block_x()} * kThreads + thread_index();
  if (item >= count(p)) return;
  int row, position, slice;
  locate(p, item, row, position, slice);
  const i64 key = key_of(p, row, position);
  bool is_first = key >= 0;
  for (int other = 0; other < position; ++other) is_first &= key_of(p, row, other) != key;
  if (!is_first) return;
  auto* const target = target_at(p, row, slice, key);
  Value value = load_value(target);
  for (int other = position; other < positions(p); ++other) {
    if (key_of(p, row, other) == key) value = combined(value, update_at(p, row, other, slice));
  }
  store_value(target, value);
}

// `keys` is sorted within each row, and `order` gives the position that each came from.
template <class Key>
CAM_DEVICE void scatter_in_order(const Params& p, const Key* keys, const i64* order) {
  const i64 item = i64{block_x()} * kThreads + thread_index();
  if (item >= count(p)) return;
  int row, rank, slice;
  locate(p, item, row, rank, slice);
  keys += i64{row} * positions(p);
  order += i64{row} * positions(p);
  const Key key = keys[rank];
  if (key < 0 || (rank > 0 && keys[rank - 1] == key)) return;
  auto* const target = target_at(p, row, slice, key);
  Value value = load_value(target);
  for (; rank < positions(p) && keys[rank] == key; ++rank)
    value = combined(value, update_at(p, row, order[rank], slice));
  store_value(target, value);
}
