// Flash attention on mma.sync, for every GPU from sm_80 on. A block is four warps, each with kTiles tiles of 16
// queries.
//
// Besides what attention.cuh needs, the including source defines kTiles, kHeadSize, kHeadsPerKeyHead, and
//   query_row(), key_row(), value_row()   all as output_row()
//   kQueryRun, kKeyRun, kValueRun         the elements that one copy can take
#pragma once

#include "attention.cuh"

using Factor = Choose<kIsTf32, tf32, In>;
constexpr int kBytes = sizeof(In);
constexpr int kQueries = 64 * kTiles;
constexpr int kDepthBytes = (kHeadSize * kBytes + 31) / 32 * 32;
// Sixteen spare bytes a row put the eight rows of an ldmatrix in different banks.
constexpr int kKeyRowBytes = kDepthBytes + 16;
constexpr int kValueRowBytes = kBytes * kValueColumns + 16;
constexpr int kOffsetKeys = kQueries * kKeyRowBytes;
constexpr int kOffsetValues = kOffsetKeys + kKeys * kKeyRowBytes;
constexpr int kOffsetBias = kOffsetValues + kKeys * kValueRowBytes;

// Rows from `end` on, and columns from kSize on, become zeros. A thread keeps to its columns, so its addresses differ
// by constants.
template <int kRows, int kSize, int kRun, int kRowBytes, class Row>
CAM_DEVICE void load_rows(int offset, int first, int end, Row row_at) {
  constexpr int kColumns = (kRowBytes - 16) / kBytes, kAcross = kColumns / kRun;
  constexpr int kLanes = kAcross <= 4 && kRows >= 32 ? 4 : kAcross <= 8 ? 8 : kAcross <= 16 ? 16 : 32;
  const int own_row = static_cast<u32>(thread_index()) / kLanes;
  const int own_column = static_cast<u32>(thread_index()) % kLanes * kRun;
  const auto copy_row = [&](int row) {
    const In* from = row_at(scalar::min(first + row, end - 1));
    CAM_UNROLL
    for (int start = 0; start < kColumns; start += kLanes * kRun) {
      const int column = start + own_column, to = offset + row * kRowBytes + column * kBytes;
      if (column >= kColumns) break;
      const bool inside = first + row < end && column < kSize;
      if constexpr (kRun * kBytes >= 4) {
        copy_async<kRun * kBytes>(shared_address(shared_memory()) + to, from + (column < kSize ? column : 0), inside);
      } else {
        store_packed(reinterpret_cast<In*>(shared_memory() + to), load_packed<1>(from + column, inside));
      }
    }
  };
  if constexpr (kRun * kBytes >= 8) {
    CAM_UNROLL
    for (int row = 0; row < kRows; row += 128 / kLanes) copy_row(row + own_row);
  } else {
    CAM_NO_UNROLL
    for (int row = 0; row < kRows; row += 128 / kLanes) copy_row(row + own_row);
  }
  commit_copies();
}

// To nearest, as round_to_tf32(), once the tensor cores drop the low bits. It needs no predicate and can write any
// register, which saves a move for each value.
CAM_DEVICE u32 rounded(u32 word) {
  if constexpr (!kIsTf32) return word;
  return bit_cast<u32>(fmaf(bit_cast<float>(word & 0xff800000), 0x1p-11f, bit_cast<float>(word)));
}

CAM_DEVICE void round_queries() {
  wait_for_copies<1>();
  sync_block();
  auto* words = reinterpret_cast<Vector<u32, 4>*>(shared_memory());
  for (int i = thread_index(); i < kOffsetKeys / 16; i += 128) {
    Vector<u32, 4> held = words[i];
    CAM_UNROLL
    for (u32& word : held.at) word = rounded(word);
    words[i] = held;
  }
}

CAM_DEVICE void score(float (&scores)[kTiles][kKeys / 2], u32 queries, u32 keys) {
  const int lane = thread_index() % 32;
  CAM_UNROLL
  for (int byte = 0; byte < kDepthBytes; byte += 32) {
    u32 q[kTiles][4];
    CAM_UNROLL
    for (int tile = 0; tile < kTiles; ++tile) {
      load_matrices(q[tile], queries + (16 * tile + lane % 16) * kKeyRowBytes + byte + lane / 16 * 16);
    }
    CAM_UNROLL
    for (int key = 0; key < kKeys; key += 16) {
      u32 k[4];
      load_matrices(k, keys + (key + lane % 8 + lane / 16 * 8) * kKeyRowBytes + byte + lane / 8 % 2 * 16);
      CAM_UNROLL
      for (int tile = 0; tile < kTiles; ++tile) {
        mma(Factor{}, scores[tile] + key / 2, q[tile], rounded(k[0]), rounded(k[1]));
        mma(Factor{}, scores[tile] + key / 2 + 4, q[tile], rounded(k[2]), rounded(k[3]));
      }
    }
  }
}

// The B operands for one step along the keys and kStepColumns columns: two words for each eight columns.
constexpr int kStepColumns = 8 * kBytes;
CAM_DEVICE void load_values(u32 (&v)[2 * kBytes], int step, int column) {
  const int lane = thread_index() % 32;
  if constexpr (kIsTf32) {
    // ldmatrix cannot transpose words. A lane reads four neighbouring columns instead, one for each product.
    CAM_UNROLL
    for (int e = 0; e < 2; ++e) {
      const u8* row = shared_memory() + kOffsetValues + (8 * step + lane % 4 * 2 + e) * kValueRowBytes;
      const auto words = load_packed<4>(reinterpret_cast<const u32*>(row) + column + lane / 4 * 4);
      CAM_UNROLL
      for (int b = 0; b < kStepColumns / 8; ++b) v[2 * b + e] = rounded(words[b]);
    }
  } else {
    const u32 row = shared_address(shared_memory()) + kOffsetValues + (16 * step + lane % 16) * kValueRowBytes;
    u32 words[4];
    load_matrices_transposed(words, row + 2 * column + lane / 16 * 16);
    CAM_UNROLL
    for (int i = 0; i < 4; ++i) v[i] = words[i];
  }
}

CAM_DEVICE void add_values(float (&output)[kTiles][kValueColumns / 2], const u32 (&weights)[kTiles][kWeightWords]) {
  CAM_UNROLL
  for (int step = 0; step < kWeightWords / 4; ++step) {
    CAM_UNROLL
    for (int column = 0; column < kValueColumns; column += kStepColumns) {
      u32 v[2 * kBytes];
      load_values(v, step, column);
      CAM_UNROLL
      for (int tile = 0; tile < kTiles; ++tile) {
        const u32* own = weights[tile] + 4 * step;
        const u32 a[4] = {own[0], own[1], own[2], own[3]};
        CAM_UNROLL
        for (int b = 0; b < kStepColumns / 8; ++b) {
          mma(Factor{}, output[tile] + column / 2 + 4 * b, a, v[2 * b], v[2 * b + 1]);
        }
      }
    }
  }
}

CAM_DEVICE void run_attention(const Params& p) {
  release_dependents();
  const u32 shared = shared_address(shared_memory());
  float* key_bias = reinterpret_cast<float*>(shared_memory() + kOffsetBias);
  const int first_row = thread_index() / 32 * 16 * kTiles;
  const u32 flat_head = divide(block_x(), p.query_blocks);
  const int batch = divide(flat_head, p.heads);
  const Head head{batch, static_cast<int>(flat_head - batch * p.heads.value)};
  const int key_head = head.head / kHeadsPerKeyHead;
  const int first_query = (block_x() - flat_head * p.query_blocks.value) * kQueries;
  const int query = first_query + first_row + thread_index() % 32 / 4;
  const int blocks = key_blocks(p, first_query + kQueries);
  auto load_keys = [&](int block) {
    load_rows<kKeys, kHeadSize, kKeyRun, kKeyRowBytes>(kOffsetKeys, block * kKeys, key_count(p),
                                                       [&](int key) { return key_row(p, batch, key_head, key); });
  };

  wait_for_dependencies();
  if (blocks > 0) {
    load_rows<kQueries, kHeadSize, kQueryRun, kKeyRowBytes>(
        0, first_query, query_count(p), [&](int row) { return query_row(p, batch, head.head, row); });
    load_keys(0);
  }
  if constexpr (kKeyBias) stage_key_bias(p, head, key_bias, 128);
  if constexpr (kIsTf32) round_queries();

  // Values load during the scores, and the next keys during the softmax and the second product.
  float output[kTiles][kValueColumns / 2] = {};
  Softmax softmax[kTiles];
  CAM_NO_UNROLL
  for (int block = 0; block < blocks; ++block) {
    wait_for_copies<0>();
    sync_block();
    load_rows<kKeys, kValueSize, kValueRun, kValueRowBytes>(
        kOffsetValues, block * kKeys, key_count(p), [&](int key) { return value_row(p, batch, key_head, key); });
    float scores[kTiles][kKeys / 2] = {};
    u32 weights[kTiles][kWeightWords];
    FullBias full_bias[kTiles];
    CAM_UNROLL
    for (int tile = 0; tile < kTiles; ++tile) full_bias[tile].load(p, head, query + 16 * tile, block * kKeys);
    score(scores, shared + first_row * kKeyRowBytes, shared + kOffsetKeys);
    wait_for_copies<0>();
    sync_block();
    if (block + 1 < blocks) load_keys(block + 1);
    CAM_UNROLL
    for (int tile = 0; tile < kTiles; ++tile) {
      Softmax::mask(p, query + 16 * tile, block * kKeys, key_bias, full_bias[tile], scores[tile]);
    }
    CAM_UNROLL
    for (int tile = 0; tile < kTiles; ++tile) softmax[tile].add_block(scores[tile], weights[tile], output[tile], false);
    add_values(output, weights);
  }
  CAM_UNROLL
  for (int tile = 0; tile < kTiles; ++tile) softmax[tile].store(p, head, query + 16 * tile, output[tile]);
}
