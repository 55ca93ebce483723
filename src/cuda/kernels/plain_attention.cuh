// Attention on ordinary cores, for any float type and any sizes. A warp takes four queries through the keys, 32 at
// a time, with a running softmax. A block writes 32 * kChunks columns of the result, so wider heads repeat the scores.
//
// The generated source defines Sum, kScale, kCausal, kChunks, queries(p), keys(p), depth(p), width(p),
// locate(p, block, batch, head, query_tile, column_tile), and accessors of (p, batch, head, row, column) that give
// zero outside: query_at, key_at, value_at and bias_at. result_at gives an address.
#pragma once

#include "reduce.cuh"

constexpr int kThreads = 128;
constexpr int kOwn = 4;  // Queries of one warp.
constexpr int kBlockQueries = kThreads / 32 * kOwn;
constexpr int kKeyPitch = 33;

using Warp = RowTeam<1, kThreads / 32, 32>;

struct Place {
  int batch, head, first_query, first_column;
};

// Each lane gets one key's scores against the warp's queries.
CAM_DEVICE void score(const Params& p, const Place& at, int first_key, Sum (&scores)[kOwn]) {
  Sum* const query_tile = reinterpret_cast<Sum*>(shared_memory());  // [32][kBlockQueries]
  Sum* const key_tile = query_tile + 32 * kBlockQueries;            // [32][kKeyPitch]
  const int lane = Warp::member(), warp = Warp::row();
  for (int first = 0; first < depth(p); first += 32) {
    sync_block();
    CAM_UNROLL
    for (int row = warp * kOwn; row < warp * kOwn + kOwn; ++row) {
      query_tile[lane * kBlockQueries + row] = query_at(p, at.batch, at.head, at.first_query + row, first + lane);
    }
    CAM_UNROLL
    for (int row = warp * 8; row < warp * 8 + 8; ++row) {
      key_tile[row * kKeyPitch + lane] = key_at(p, at.batch, at.head, first_key + row, first + lane);
    }
    sync_block();
    CAM_UNROLL
    for (int i = 0; i < 32; ++i) {
      const auto query = load_packed<kOwn>(query_tile + i * kBlockQueries + warp * kOwn);
      const Sum key = key_tile[lane * kKeyPitch + i];
      CAM_UNROLL
      for (int own = 0; own < kOwn; ++own) scores[own] += query[own] * key;
    }
  }
}

struct Running {
  Sum largest = -infinity();
  SumOf<Sum> weight;  // This lane's part.
  Sum result[kChunks] = {};

  // Takes in a score from each lane, and returns this lane's as a weight.
  CAM_DEVICE Sum admit(Sum score) {
    MaxOf<Sum> top{scalar::max(largest, score)};
    Warp::combine_in_warp(top);
    const Sum pivot = top.value == -infinity() ? 0 : top.value;
    const Sum shrink = scalar::exp(largest - pivot), own = scalar::exp(score - pivot);
    largest = top.value;
    weight.value = weight.value * shrink + own;
    for (Sum& sum : result) sum *= shrink;
    return own;
  }
};

CAM_KERNEL(kThreads, 16 / sizeof(Sum)) plain_attention(CAM_PARAMS Params p) {
  release_dependents();
  Place at;
  locate(p, block_x(), at.batch, at.head, at.first_query, at.first_column);
  at.first_query *= kBlockQueries;
  at.first_column *= 32 * kChunks;
  const int lane = Warp::member(), first_own = at.first_query + Warp::row() * kOwn;
  const int lead = keys(p) - queries(p);
  const int end = kCausal ? scalar::min<int>(keys(p), at.first_query + kBlockQueries + lead) : keys(p);
  wait_for_dependencies();

  Running rows[kOwn];
  CAM_NO_UNROLL
  for (int first_key = 0; first_key < end; first_key += 32) {
    Sum scores[kOwn] = {};
    score(p, at, first_key, scores);
    CAM_UNROLL
    for (int own = 0; own < kOwn; ++own) {
      const int query = first_own + own, key = first_key + lane;
      const Sum biased = scores[own] * kScale + bias_at(p, at.batch, at.head, query, key);
      scores[own] = rows[own].admit(key < keys(p) && (!kCausal || key <= query + lead) ? biased : -infinity());
    }
    for (int key = 0; key < 32; ++key) {
      Sum weights[kOwn];
      CAM_UNROLL
      for (int own = 0; own < kOwn; ++own) weights[own] = shuffle(scores[own], key);
      CAM_UNROLL
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        const Sum value = value_at(p, at.batch, at.head, first_key + key, at.first_column + chunk * 32 + lane);
        CAM_UNROLL
        for (int own = 0; own < kOwn; ++own) rows[own].result[chunk] += weights[own] * value;
      }
    }
  }

  CAM_UNROLL
  for (int own = 0; own < kOwn; ++own) {
    Warp::combine_in_warp(rows[own].weight);
    const Sum scale = rows[own].weight.value == 0 ? 0 : 1 / rows[own].weight.value;
    CAM_UNROLL
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const int query = first_own + own, column = at.first_column + chunk * 32 + lane;
      if (query >= queries(p) || column >= width(p)) continue;
      store_value(result_at(p, at.batch, at.head, query, column), rows[own].result[chunk] * scale);
    }
  }
}
