// Which keys a query sees, for every attention kernel.
//
// The including source defines kCausal, kSpans, kSinks, query_count(p), key_count(p), and the views BiasView, KeepView,
// SpanView and SinkView. Each has row(p, batch, head, query), step(p) along that row, and misalignment(p): which 2
// or 8 divides only if the step is 1, and every row starts at a multiple of so many elements.
//
// With kPacksKeys, a sequence's keys and values start at row first_row_of(p, batch) of the first batch entry, and
// other sequences follow the end of its span. With kPacksQueries, so do its queries and results: a kernel may read
// query_count(p) of them, but must store only queries_in(p, batch). The generated row functions allow for the start.
// With kSeesSequence, every query sees all of its sequence's keys.
#pragma once

#include "prelude.cuh"
#include "scalar.cuh"

enum Scoring { kBiased, kUnbiased, kEven };

struct Span {
  int first, end, scoring;
};

template <class View>
CAM_DEVICE auto view_at(const Params& p, int batch, int head, int query, int column, bool inside = true) {
  return load_value(View::row(p, batch, head, query) + column * View::step(p), inside);
}

CAM_DEVICE int causal_end(const Params& p, int query) {
  return kCausal ? query + 1 + key_count(p) - query_count(p) : key_count(p);
}

// A query past the last is taken for the last.
CAM_DEVICE Span span_of(const Params& p, int batch, int query) {
  query = scalar::min(query, query_count(p) - 1);
  Span span{0, causal_end(p, query), kBiased};
  if constexpr (kSeesSequence) {
    span.end = view_at<SpanView>(p, batch, 0, 0, 1);
  } else if constexpr (kSpans) {
    span.end = scalar::max(scalar::min<int>(span.end, view_at<SpanView>(p, batch, 0, query, 1)), 0);
    span.first = scalar::min(scalar::max<int>(view_at<SpanView>(p, batch, 0, query, 0), 0), span.end);
    span.scoring = view_at<SpanView>(p, batch, 0, query, 2);
  }
  return span;
}

// The greatest `first` and the least `end` in the warp, among the lanes that differ by kLeastLane or more.
template <int kLeastLane>
CAM_DEVICE void intersect_in_warp(int& first, int& end) {
  CAM_UNROLL
  for (int lanes = kLeastLane; lanes < 32; lanes *= 2) {
    first = scalar::max(first, shuffle_xor(first, lanes));
    end = scalar::min(end, shuffle_xor(end, lanes));
  }
  // So that the compiler knows that the warp stays together at branches on them.
  first = shuffle(first, 0);
  end = shuffle(end, 0);
}

// The blocks of kSize keys that hold all that some queries see. With spans, the last block ends where they do and the
// first may start before key 0, so that no block holds a cache's unused room.
template <int kSize>
struct KeyBlocks {
  int start, count;

  // The whole warp takes part.
  static CAM_DEVICE KeyBlocks of(const Params& p, int batch, int first_query, int queries) {
    if constexpr (!kSpans) return {0, whole(span_of(p, batch, first_query + queries - 1).end)};
    if constexpr (kSeesSequence) {
      const int keys = shuffle(span_of(p, batch, 0).end, 0),
                count = kPacksQueries && first_query >= keys ? 0 : whole(keys);
      return {keys - count * kSize, count};
    }
    int first = key_count(p), end = 0;
    CAM_NO_UNROLL
    for (int row = thread_index() % 32; row < queries; row += 64) {
      // Every load of keys waits for these, so two are in flight at once.
      const int rows[2] = {first_query + row, first_query + (row + 32 < queries ? row + 32 : row)};
      const Span spans[2] = {span_of(p, batch, rows[0]), span_of(p, batch, rows[1])};
      CAM_UNROLL
      for (int i = 0; i < 2; ++i) {
        if (spans[i].first == spans[i].end || (kPacksQueries && rows[i] >= queries_in(p, batch))) continue;
        first = scalar::min(first, spans[i].first);
        end = scalar::max(end, spans[i].end);
      }
    }
    intersect_in_warp<1>(end, first);
    const int count = whole(end - first);
    return {end - count * kSize, count};
  }

  static CAM_DEVICE int whole(int keys) { return keys > 0 ? (keys + kSize - 1) / kSize : 0; }

  CAM_DEVICE int first_key(int block) const { return start + block * kSize; }

  // How many of them causality leaves to the queries before `end_query`.
  CAM_DEVICE int count_before(const Params& p, int end_query) const {
    return kCausal ? scalar::min(count, whole(end_query + key_count(p) - query_count(p) - first_key(0))) : count;
  }
};

CAM_DEVICE bool is_key(const Params& p, int key) { return (!kSpans || key >= 0) && key < key_count(p); }
