// Scatter with no floating-point atomics. Updates are [row][position][slice], and only those of one row and slice can
// meet. Each has a key, which numbers the place that its indices name, or is -1. The thread of the first update with a
// key applies all that have it, in order. A slice here is kWidth neighbouring elements.
//
// The generated source defines Element, Value, count(p), positions(p), slices(p), locate(p, item, row, position,
// slice), unreported_key(p, row, position), report_bad_index(p), update_at(p, row, position, slice), target_at(p, row,
// slice, key) and combined(old, update).
#pragma once

#include "prefix_sums.cuh"

CAM_DEVICE i64 key_of(const Params& p, int row, int position) {
  const i64 key = unreported_key(p, row, position);
  if (key < 0) report_bad_index(p);
  return key;
}

struct Values {
  Value at[kWidth];

  template <class T>
  static CAM_DEVICE Values of(const Packed<T, kWidth>& loaded) {
    Values values;
    CAM_UNROLL
    for (int i = 0; i < kWidth; ++i) values.at[i] = loaded[i];
    return values;
  }
  CAM_DEVICE void take(const Values& update) {
    CAM_UNROLL
    for (int i = 0; i < kWidth; ++i) at[i] = combined(at[i], update.at[i]);
  }
  CAM_DEVICE void store(Element* to) const { store_packed(to, packed_from<Element>(at)); }
};

// Each is one more than its key, so that it needs no sign.
template <class Key>
CAM_DEVICE void write_keys(const Params& p, Key* keys, i64 rows) {
  const i64 item = i64{block_x()} * kThreads + thread_index();
  if (item < rows * positions(p)) keys[item] = key_of(p, item / positions(p), item % positions(p)) + 1;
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
  Element* const target = target_at(p, row, slice, key);
  Values values = Values::of(load_packed<kWidth>(target));
  for (int other = position; other < positions(p); ++other) {
    if (key_of(p, row, other) == key) values.take(Values::of(update_at(p, row, other, slice)));
  }
  values.store(target);
}

// The same, where a block lies within one row and keeps its keys in shared memory. For each hash they are counted and
// their positions added up, which shows most to be alone or names the only other. The warp searches for the rest.
template <class Key, int kHashBits>
CAM_DEVICE void scatter_by_shared_search(const Params& p) {
  constexpr u32 kPosition = 1 << 16;  // Its unit in a word whose low half is the count.
  const u32 blocks = (positions(p) * slices(p) + kThreads - 1) / kThreads, lane = static_cast<u32>(thread_index()) % 32;
  const int row = block_x() / blocks, item = block_x() % blocks * kThreads + thread_index();
  const int position = item / slices(p), slice = item % slices(p);
  u32* const counts = reinterpret_cast<u32*>(shared_memory());
  Key* const keys = reinterpret_cast<Key*>(counts + (1 << kHashBits));
  const auto count_of = [&](Key key) { return counts + (static_cast<u32>(key) * 2654435761u >> (32 - kHashBits)); };
  const auto update = update_at(p, row, scalar::min<int>(position, positions(p) - 1), slice);
  for (int k = thread_index(); k < 1 << kHashBits; k += kThreads) counts[k] = 0;
  for (int other = thread_index(); other < positions(p); other += kThreads) keys[other] = unreported_key(p, row, other);
  sync_block();
  const Key key = position < positions(p) ? keys[position] : -1;
  Element* const target = target_at(p, row, slice, scalar::max<Key>(key, 0));
  const auto old = load_packed<kWidth>(target, key >= 0);
  if (position < positions(p) && key < 0) report_bad_index(p);
  for (int other = thread_index(); other < positions(p); other += kThreads)
    atomic_add(count_of(keys[other]), other * kPosition + 1);
  sync_block();

  bool is_first = key >= 0;
  Values values = Values::of(update);
  const u32 tally = is_first ? *count_of(key) : 0;
  if (const int other = tally / kPosition - position; tally % kPosition == 2 && keys[other] == key) {
    is_first = position < other;
    values.take(Values::of(update_at(p, row, other, slice)));
  }
  for (u32 lanes = warp_ballot(tally % kPosition > 2); lanes != 0;) {
    const Key wanted = shuffle(key, lowest_one(lanes));
    lanes &= ~warp_ballot(key == wanted);
    for (int first = 0; first < positions(p); first += 32) {
      u32 matches = warp_ballot(first + lane < positions(p) && keys[first + lane] == wanted);
      for (; key == wanted && is_first && matches != 0; matches &= matches - 1) {
        const int other = first + lowest_one(matches);
        is_first = other >= position;
        if (other > position) values.take(Values::of(update_at(p, row, other, slice)));
      }
    }
  }
  if (!is_first) return;
  Values total = Values::of(old);
  total.take(values);
  total.store(target);
}

// Replacing needs no order, only the last update at each place. `lasts` has a word for each of a row's `keys`, and only
// those that some update names are touched. Each of these three is a launch.
struct Lasts {
  u32* lasts;
  i64 rows, keys;

  template <class Visit>
  CAM_DEVICE void with_key(const Params& p, Visit visit) const {
    const i64 item = i64{block_x()} * kThreads + thread_index();
    if (item >= rows * positions(p)) return;
    const int row = item / positions(p), position = item % positions(p);
    if (const i64 key = key_of(p, row, position); key >= 0) visit(lasts + row * keys + key, position);
  }
  CAM_DEVICE void clear(const Params& p) const {
    with_key(p, [](u32* last, int) { *last = 0; });
  }
  CAM_DEVICE void find(const Params& p) const {
    with_key(p, [](u32* last, int position) { atomic_max(last, position); });
  }
  CAM_DEVICE void replace(const Params& p) const {
    const i64 item = i64{block_x()} * kThreads + thread_index();
    if (item >= count(p)) return;
    int row, position, slice;
    locate(p, item, row, position, slice);
    const Values values = Values::of(update_at(p, row, position, slice));
    const i64 key = key_of(p, row, position);
    if (key >= 0 && lasts[row * keys + key] == position) values.store(target_at(p, row, slice, key));
  }
};

// One slice of one row, in the order of its keys. So that no thread has to walk a very long run of one key, an earlier
// launch leaves the total of each kStretch of ranks that lies within a run.
template <class Key>
struct Ordered {
  static constexpr int kAtOnce = 4;
  const Params& p;
  const Key* keys;
  const i64* order;
  Values* totals;
  int row, slice;

  CAM_DEVICE Key key(int rank) const { return load_value(keys + i64{row} * positions(p) + rank, rank < positions(p)); }
  CAM_DEVICE int position(int rank) const {
    return order[i64{row} * positions(p) + scalar::min<int>(rank, positions(p) - 1)];
  }
  CAM_DEVICE Values& total(int stretch) const {
    return totals[(i64{row} * (positions(p) / kStretch) + stretch) * slices(p) + slice];
  }

  // Takes the updates that have this key, from `rank` up to `end`. Gives whether they reach it.
  CAM_DEVICE bool take_updates(Values& values, Key own, int rank, int end) const {
    for (; rank < end; rank += kAtOnce) {
      bool is_own[kAtOnce];
      int from[kAtOnce];
      CAM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        is_own[i] = rank + i < end && key(rank + i) == own;
        from[i] = position(rank + i);
      }
      decltype(update_at(p, 0, 0, 0)) updates[kAtOnce];
      CAM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) updates[i] = update_at(p, row, is_own[i] ? from[i] : from[0], slice);
      CAM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if (is_own[i]) values.take(Values::of(updates[i]));
        if (!is_own[i] && rank + i < end) return false;
      }
    }
    return true;
  }

  CAM_DEVICE void take_run(Values& values, Key own, int rank) const {
    int stretch = (rank + kStretch - 1) / kStretch;
    if (!take_updates(values, own, rank, stretch * kStretch)) return;
    for (bool goes_on = true; goes_on;) {
      Values ahead[kAtOnce];
      bool is_own[kAtOnce];
      CAM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) is_own[i] = key((stretch + i + 1) * kStretch - 1) == own;
      CAM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) ahead[i] = is_own[i] ? total(stretch + i) : Values{};
      CAM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if (is_own[i]) values.take(ahead[i]);
        stretch += is_own[i];
      }
      goes_on = is_own[kAtOnce - 1];
    }
    take_updates(values, own, stretch * kStretch, (stretch + 1) * kStretch);
  }
};

// `keys` is sorted within each row, and `order` gives the position that each came from.
template <class Key>
CAM_DEVICE void total_stretches(const Params& p, const Key* keys, const i64* order, u8* totals, i64 rows) {
  const i64 item = i64{block_x()} * kThreads + thread_index(), stretches = positions(p) / kStretch;
  if (item >= rows * stretches * slices(p)) return;
  const int row = item / slices(p) / stretches, stretch = item / slices(p) % stretches, slice = item % slices(p);
  const Ordered<Key> ordered{p, keys, order, reinterpret_cast<Values*>(totals), row, slice};
  const int first = stretch * kStretch;
  const Key key = ordered.key(first);
  if (key == 0 || key != ordered.key(first + kStretch - 1)) return;
  Values values = Values::of(update_at(p, row, ordered.position(first), slice));
  ordered.take_updates(values, key, first + 1, first + kStretch);
  ordered.total(stretch) = values;
}

template <class Key>
CAM_DEVICE void scatter_in_order(const Params& p, const Key* keys, const i64* order, u8* totals) {
  const i64 item = i64{block_x()} * kThreads + thread_index();
  if (item >= count(p)) return;
  int row, rank, slice;
  locate(p, item, row, rank, slice);
  const Ordered<Key> ordered{p, keys, order, reinterpret_cast<Values*>(totals), row, slice};
  const Key key = ordered.key(rank);
  if (key == (rank > 0 ? ordered.key(rank - 1) : 0)) return;
  Element* const target = target_at(p, row, slice, key - 1);
  Values values = Values::of(load_packed<kWidth>(target));
  ordered.take_run(values, key, rank);
  values.store(target);
}
