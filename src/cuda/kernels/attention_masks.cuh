// What flash attention does to a block of products before its softmax: the cap, the scale, the bias and the spans.
// A warp holds 16 rows, and element 4b + 2r + e of a thread's array is row lane / 4 + 8r, column 8b + 2 (lane % 4) + e.
//
// Besides what attention_spans.cuh needs, the including source defines:
//   kKeys               the keys in one block
//   kCapped, kCapScale  whether a product x first becomes tanh(kCapScale x)
//   kScale              what it is then multiplied by, times log2(e)
//   kKeyBias (the bias is the same for all rows), kFullBias, and kKeep, which is read in the bias's way
#pragma once

#include "attention_spans.cuh"

using Blocks = KeyBlocks<kKeys>;

// Without a bias the scale is applied with the softmax's subtraction, in one multiply-add.
constexpr bool kScaledEarly = kKeyBias || kFullBias || kScale <= 0;
// Scores with a full bias stay in base e until the largest is subtracted, so that a huge mask cannot overflow.
constexpr float kToBaseTwo = kFullBias ? scalar::kLog2E : 1.0f;

struct Head {
  int batch, head;
};

// A thread's two rows.
struct Rows {
  int batch, head[2], query[2];

  static CAM_DEVICE Rows of(Head head, int first_of_warp) {
    const int query = first_of_warp + thread_index() % 32 / 4;
    return {head.batch, {head.head, head.head}, {query, query + 8}};
  }
};

// What all the rows of a warp have in common.
struct Sight {
  int first, end;  // Each sees these keys, and scores them in the usual way.
  bool is_biased;

  // `least_query` is the warp's.
  static CAM_DEVICE Sight of(const Params& p, const Rows& rows, int least_query) {
    if constexpr (!kSpans) return {0, span_of(p, rows.batch, least_query).end, true};
    if constexpr (kSeesSequence) return {0, key_count(p), true};  // Its blocks end with its keys.
    const Span upper = span_of(p, rows.batch, rows.query[0]), lower = span_of(p, rows.batch, rows.query[1]);
    int first = scalar::max(upper.first, lower.first);
    int end = upper.scoring == kEven || lower.scoring == kEven ? 0 : scalar::min(upper.end, lower.end);
    intersect_in_warp<4>(first, end);
    if (kKeyBias && !kPacksKeys && first == 0) first = -kKeys;  // The bias's table hides what comes before key 0.
    return {first, end, warp_ballot(upper.scoring != kUnbiased || lower.scoring != kUnbiased) != 0};
  }
};

// ---- A bias that is the same for all rows. For each block, a table in shared memory holds it, and then `keep`.

constexpr int kTableFloats = kKeep ? 2 * kKeys : kKeys;

// A huge finite mask stays finite, so that a row that it covers wholly gives equal weights, as it does in FP32.
CAM_DEVICE float in_base_two(float bias) {
  return bias == -infinity() ? bias : max_or_nan(bias * scalar::kLog2E, -3.4e38f);
}

// One key's entry in its block's table.
struct KeyEntry {
  float bias, keep;

  static CAM_DEVICE KeyEntry of(const Params& p, Head head, int key) {
    const bool exists = is_key(p, key);
    KeyEntry entry{static_cast<float>(view_at<BiasView>(p, head.batch, head.head, 0, key, exists))};
    entry.bias = exists ? in_base_two(entry.bias) : -infinity();
    if constexpr (kKeep) entry.keep = view_at<KeepView>(p, head.batch, head.head, 0, key, exists);
    return entry;
  }

  CAM_DEVICE void store(float* tables, int place) const {
    float* entry = tables + place + (kKeep ? place / kKeys * kKeys : 0);
    *entry = bias;
    if constexpr (kKeep) entry[kKeys] = keep;
  }
};

// Each of the first `threads` threads of some warps calls it. They must synchronise before the tables are used.
CAM_DEVICE void stage_key_bias(const Params& p, Head head, float* tables, int first_key, int blocks, int threads) {
  constexpr int kAtOnce = 4;
  CAM_NO_UNROLL
  for (int first = thread_index() % threads; first < blocks * kKeys; first += kAtOnce * threads) {
    KeyEntry entries[kAtOnce];
    CAM_UNROLL
    for (int i = 0; i < kAtOnce; ++i) entries[i] = KeyEntry::of(p, head, first_key + first + i * threads);
    CAM_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i * threads < blocks * kKeys) entries[i].store(tables, first + i * threads);
    }
  }
}

CAM_DEVICE void add_key_bias(const float* table, float (&scores)[kKeys / 2]) {
  const auto* pairs = reinterpret_cast<const Vector<float, 2>*>(table) + thread_index() % 4;
  CAM_UNROLL
  for (int b = 0; b < kKeys / 8; ++b) {
    const Vector<float, 2> bias = pairs[4 * b];
    const Vector<float, 2> keep = kKeep ? pairs[4 * b + kKeys / 2] : Vector<float, 2>{1, 1};
    CAM_UNROLL
    for (int i = 0; i < 4; ++i) {
      scores[4 * b + i] = fmaf(keep.at[i % 2] != 0 ? scores[4 * b + i] : 0.0f, kScale, bias.at[i % 2]);
    }
  }
}

// ---- A bias that varies by row. Loading it before the products are computed hides the loads' latency.

// Word b of lane q becomes word q of lane b. So two columns in each of four eights become eight in a row, or back.
CAM_DEVICE void transpose_in_quad(u32 (&words)[4]) {
  CAM_UNROLL
  for (int bit = 1; bit <= 2; ++bit) {
    const bool upper = thread_index() & bit;
    CAM_UNROLL
    for (int low = 0; low < 4; ++low) {
      if (low & bit) continue;
      const u32 received = shuffle_xor_bits(upper ? words[low] : words[low | bit], bit);
      words[low] = upper ? received : words[low];
      words[low | bit] = upper ? words[low | bit] : received;
    }
  }
}

// A block of a view, laid out as the scores.
template <class View, bool kIsUsed>
struct Fragment {
  using Element = typename View::Element;
  using Pair = Packed<Element, 2>;
  // L1's time goes by the rows that a load touches, so a lane takes 16 bytes where it can, and trades them later.
  static constexpr bool kMayTrade = sizeof(Pair) == 4 && kKeys % 32 == 0;
  Pair pairs[kIsUsed ? kKeys / 4 : 1];
  bool must_trade;

  CAM_DEVICE void load(const Params& p, const Rows& rows, int first_key) {
    const int own_key = first_key + thread_index() % 4 * 2;
    const Element* starts[2];
    CAM_UNROLL
    for (int r = 0; r < 2; ++r) {
      const int query = scalar::min(rows.query[r], query_count(p) - 1);
      starts[r] = View::row(p, rows.batch, rows.head[r], query) + own_key * View::step(p);
    }
    const bool is_inside = kSpans ? first_key >= 0 : first_key + kKeys <= key_count(p);
    const auto has_runs = [&](int run) {
      return is_inside && View::misalignment(p) % run == 0 && (!kSpans || first_key % run == 0);
    };
    must_trade = kMayTrade && has_runs(8);
    if (must_trade) {
      CAM_UNROLL
      for (int i = 0; i < kKeys / 16; ++i) {
        const auto runs = load_packed<8>(starts[i % 2] + i / 2 * 32 + thread_index() % 4 * 6);
        CAM_UNROLL
        for (int b = 0; b < 4 && kMayTrade; ++b) pairs[i / 2 * 8 + 2 * b + i % 2].words[0] = runs.words[b];
      }
    } else if (has_runs(2)) {
      CAM_UNROLL
      for (int i = 0; i < kKeys / 4; ++i) pairs[i] = load_packed<2>(starts[i % 2] + i / 2 * 8);
    } else {
      CAM_UNROLL
      for (int i = 0; i < kKeys / 4; ++i) pairs[i] = load_apart(p, starts[i % 2], i / 2 * 8, own_key);
    }
  }

  CAM_DEVICE void trade() {
    if (!must_trade) return;
    CAM_UNROLL
    for (int i = 0; i < kKeys / 16 && kMayTrade; ++i) {
      Pair* first = pairs + i / 2 * 8 + i % 2;
      u32 words[4];
      CAM_UNROLL
      for (int b = 0; b < 4; ++b) words[b] = first[2 * b].words[0];
      transpose_in_quad(words);
      CAM_UNROLL
      for (int b = 0; b < 4; ++b) first[2 * b].words[0] = words[b];
    }
  }

  static CAM_DEVICE Pair load_apart(const Params& p, const Element* start, int column, int own_key) {
    Pair pair{};
    CAM_UNROLL
    for (int e = 0; e < 2; ++e) {
      const bool inside = kSpans ? column + e >= -own_key : column + e < key_count(p) - own_key;
      const typename Pair::Word bits = load_packed<1>(start + (column + e) * View::step(p), inside).words[0];
      pair.words[e / Pair::kPerWord] |= bits << e % Pair::kPerWord * 8 * sizeof(Element);
    }
    return pair;
  }

  CAM_DEVICE auto operator[](int i) const { return pairs[i / 2][i % 2]; }
};

struct FullBias {
  Fragment<BiasView, kFullBias> bias;
  Fragment<KeepView, kFullBias && kKeep> keep;

  CAM_DEVICE void load(const Params& p, const Rows& rows, const Sight& sight, int first_key) {
    if (!kFullBias || !sight.is_biased) return;
    if constexpr (kFullBias) bias.load(p, rows, first_key);
    if constexpr (kFullBias && kKeep) keep.load(p, rows, first_key);
  }

  CAM_DEVICE void add_to(float (&scores)[kKeys / 2]) {
    bias.trade();
    CAM_UNROLL
    for (int i = 0; i < kKeys / 2; ++i) {
      scores[i] = fmaf(!kKeep || keep[i] ? scores[i] : 0.0f, kScale / kToBaseTwo, static_cast<float>(bias[i]));
    }
  }
};

// ---- All together

// A bit for each of a thread's columns in one row, from the `first`: set where its key comes before `key`. Keys count
// from the thread's own first.
CAM_DEVICE u32 columns_before(int key, int first) {
  const int count = 2 * (key >> 3) + scalar::min(key & 7, 2) - first;
  // A select in place of the wide shift would be repeated for each bit that is tested.
  return ~static_cast<u32>(~u64{0} << scalar::min(scalar::max(count, 0), 32));
}

// The spans of a thread's two rows.
struct RowSpans {
  Span at[2];

  static CAM_DEVICE RowSpans of(const Params& p, const Rows& rows) {
    return {{span_of(p, rows.batch, rows.query[0]), span_of(p, rows.batch, rows.query[1])}};
  }

  CAM_DEVICE bool is_even(int r) const { return at[r].scoring == kEven; }
  // These and the next two use no && or ||, which would become branches.
  CAM_DEVICE bool sees_all(int r, int first_key) const {
    return (at[r].first <= first_key) & (first_key + kKeys <= at[r].end);
  }
  CAM_DEVICE bool sees_none(int r, int first_key) const {
    return (at[r].end <= first_key) | (first_key + kKeys <= at[r].first);
  }

  // Whether a block leaves every score of the warp as it is.
  CAM_DEVICE bool is_plain(int first_key) const {
    const auto is_changed = [&](int r) -> bool { return is_even(r) | !sees_all(r, first_key); };
    return warp_ballot(is_changed(0) | is_changed(1)) == 0;
  }

  // Whether no score of the warp matters: each row weighs all of the block's keys alike, or sees none of them.
  CAM_DEVICE bool ignores_scores(int first_key) const {
    const auto needs_scores = [&](int r) -> bool {
      return (is_even(r) & !sees_all(r, first_key)) | (!is_even(r) & !sees_none(r, first_key));
    };
    return warp_ballot(needs_scores(0) | needs_scores(1)) == 0;
  }

  CAM_DEVICE void hide_unseen(int first_key, float (&scores)[kKeys / 2]) const {
    const int own_key = first_key + thread_index() % 4 * 2;
    // These keep the compiler from turning seldom taken branches into selects, which every block would run.
    sync_warp();
    if (kSpans && warp_ballot(is_even(0) || is_even(1)) != 0) {
      sync_warp();
      CAM_UNROLL
      for (int i = 0; i < kKeys / 2; ++i) scores[i] = is_even(i / 2 % 2) ? 0 : scores[i];
    }
    CAM_UNROLL
    for (int i = 0; i < kKeys / 2; ++i) {
      const Span& span = at[i / 2 % 2];
      const int column = i / 4 * 2 + i % 2, word = column / 32 * 32;
      const u32 seen =
          columns_before(span.end - own_key, word) & ~(kSpans ? columns_before(span.first - own_key, word) : 0);
      if ((seen & 1u << column % 32) == 0) scores[i] = -infinity();
    }
  }
};

// Where all rows see the keys before `end`. For a fixed length in one block, only the last few columns cost anything.
CAM_DEVICE void hide_last_keys(int first_key, int end, float (&scores)[kKeys / 2]) {
  const int own_end = end - first_key - static_cast<u32>(thread_index()) % 4 * 2;
  sync_warp();  // As in hide_unseen().
  CAM_UNROLL
  for (int i = 0; i < kKeys / 2; ++i) {
    const bool is_hidden = (first_key + i / 4 * 8 + 8 > end) & (i / 4 * 8 + i % 2 >= own_end);
    scores[i] = is_hidden ? -infinity() : scores[i];
  }
}

// Turns products into scores, but for the spans. `table` is the block's, if there is a kKeyBias.
CAM_DEVICE void scale_and_bias(const Sight& sight, const float* table, FullBias& full_bias,
                               float (&scores)[kKeys / 2]) {
  if constexpr (kCapped) {
    CAM_UNROLL
    for (float& score : scores) score = fast_tanh(score * kCapScale);
  }
  if constexpr (kKeyBias) {
    add_key_bias(table, scores);
  } else if (kFullBias && sight.is_biased) {
    if constexpr (kFullBias) full_bias.add_to(scores);
  } else if constexpr (kScaledEarly) {
    CAM_UNROLL
    for (float& score : scores) score *= kScale / kToBaseTwo;
  }
}

// Turns products into scores.
CAM_DEVICE void mask(const Params& p, const Rows& rows, const Sight& sight, int first_key, const float* table,
                     FullBias& full_bias, float (&scores)[kKeys / 2]) {
  scale_and_bias(sight, table, full_bias, scores);
  if constexpr (kCausal || (kSpans && !kSeesSequence) || !kKeyBias) {
    if ((!kSpans || first_key >= sight.first) && first_key + kKeys <= sight.end) return;
    if constexpr (!kSpans && !kCausal) return hide_last_keys(first_key, sight.end, scores);
    RowSpans::of(p, rows).hide_unseen(first_key, scores);
  }
}
