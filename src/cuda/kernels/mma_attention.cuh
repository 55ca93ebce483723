// Flash attention on mma.sync, for every GPU from sm_80 on. A block is four warps and 64 queries.
//
// Besides what attention.cuh needs, the including source defines kHeadSize, kHeadsPerKeyHead, and
// query_row(), key_row() and value_row(), all as output_row().
#pragma once

#include "attention.cuh"

constexpr int kKeyColumns = (kHeadSize + 15) / 16 * 16;
// Sixteen spare bytes a row put the eight rows of an ldmatrix in different banks.
constexpr int kKeyRowBytes = 2 * kKeyColumns + 16;
constexpr int kValueRowBytes = 2 * kValueColumns + 16;
constexpr int kOffsetKeys = 64 * kKeyRowBytes;
constexpr int kOffsetValues = kOffsetKeys + kKeys * kKeyRowBytes;
constexpr int kOffsetBias = kOffsetValues + kKeys * kValueRowBytes;

// Rows from `end` on, and columns from kSize on, become zeros.
template <int kRows, int kSize, int kRowBytes, class Row>
CAM_DEVICE void load_rows(u32 to, int first, int end, Row row_at) {
  constexpr int kAcross = kRowBytes / 16 - 1;
  for (u32 copy = thread_index(); copy < kRows * kAcross; copy += 128) {
    const int row = copy / kAcross, column = copy % kAcross * 8;
    const bool inside = first + row < end && column < kSize;
    copy_async<16>(to + row * kRowBytes + 2 * column, inside ? row_at(first + row) + column : row_at(0), inside);
  }
  commit_copies();
}

CAM_DEVICE void score(float (&scores)[kKeys / 2], u32 queries, u32 keys) {
  const int lane = thread_index() % 32;
  CAM_UNROLL
  for (int byte = 0; byte < 2 * kKeyColumns; byte += 32) {
    u32 q[4];
    load_matrices(q, queries + lane % 16 * kKeyRowBytes + byte + lane / 16 * 16);
    CAM_UNROLL
    for (int key = 0; key < kKeys; key += 16) {
      u32 k[4];
      load_matrices(k, keys + (key + lane % 8 + lane / 16 * 8) * kKeyRowBytes + byte + lane / 8 % 2 * 16);
      mma(In{}, scores + key / 2, q, k[0], k[1]);
      mma(In{}, scores + key / 2 + 4, q, k[2], k[3]);
    }
  }
}

CAM_DEVICE void add_values(float (&output)[kValueColumns / 2], const u32 (&weights)[kKeys / 4], u32 values) {
  const int lane = thread_index() % 32;
  CAM_UNROLL
  for (int key = 0; key < kKeys; key += 16) {
    const u32* own = weights + key / 4;
    const u32 a[4] = {own[0], own[1], own[2], own[3]};
    CAM_UNROLL
    for (int column = 0; column < kValueColumns; column += 16) {
      u32 v[4];
      load_matrices_transposed(v, values + (key + lane % 16) * kValueRowBytes + 2 * column + lane / 16 * 16);
      mma(In{}, output + column / 2, a, v[0], v[1]);
      mma(In{}, output + column / 2 + 4, a, v[2], v[3]);
    }
  }
}

CAM_DEVICE void run_attention(const Params& p) {
  release_dependents();
  const u32 shared = shared_address(shared_memory());
  float* key_bias = reinterpret_cast<float*>(shared_memory() + kOffsetBias);
  const int warp = thread_index() / 32;
  const u32 flat_head = divide(block_x(), p.query_blocks);
  const int batch = divide(flat_head, p.heads);
  const Head head{batch, static_cast<int>(flat_head - batch * p.heads.value)};
  const int key_head = head.head / kHeadsPerKeyHead;
  const int first_query = (block_x() - flat_head * p.query_blocks.value) * 64;
  const int query = first_query + 16 * warp + thread_index() % 32 / 4;
  const int blocks = key_blocks(p, first_query + 64);
  auto load_keys = [&](int block) {
    load_rows<kKeys, kHeadSize, kKeyRowBytes>(shared + kOffsetKeys, block * kKeys, key_count(p),
                                              [&](int key) { return key_row(p, batch, key_head, key); });
  };

  wait_for_dependencies();
  if (blocks > 0) {
    load_rows<64, kHeadSize, kKeyRowBytes>(shared, first_query, query_count(p),
                                           [&](int row) { return query_row(p, batch, head.head, row); });
    load_keys(0);
  }
  if constexpr (kKeyBias) stage_key_bias(p, head, key_bias, 128);

  // Values load during the scores, and the next keys during the softmax and the second product.
  float output[kValueColumns / 2] = {};
  Softmax softmax;
  CAM_NO_UNROLL
  for (int block = 0; block < blocks; ++block) {
    wait_for_copies<0>();
    sync_block();
    load_rows<kKeys, kValueSize, kValueRowBytes>(shared + kOffsetValues, block * kKeys, key_count(p),
                                                 [&](int key) { return value_row(p, batch, key_head, key); });
    float scores[kKeys / 2] = {};
    u32 weights[kKeys / 4];
    const FullBias full_bias(p, head, query, block * kKeys);
    score(scores, shared + 16 * warp * kKeyRowBytes, shared + kOffsetKeys);
    wait_for_copies<0>();
    sync_block();
    if (block + 1 < blocks) load_keys(block + 1);
    Softmax::mask(p, query, block * kKeys, key_bias, full_bias, scores);
    softmax.add_block(scores, weights, output, false);
    add_values(output, weights, shared + kOffsetValues);
  }
  softmax.store(p, head, query, output);
}
