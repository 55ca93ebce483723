// Flash attention's two products on mma.sync, and the copies that feed them. A warp has kTiles tiles of 16 rows.
//
// Besides what attention.cuh needs, the including source defines kTiles, kHeadSize, kHeadsPerKeyHead, and
//   kKeyRowBytes, kValueRowBytes          between rows in shared memory
//   query_row(), key_row(), value_row()   all as output_row()
//   kQueryRun, kKeyRun, kValueRun         the elements that one copy can take
#pragma once

#include "attention.cuh"

using Factor = Choose<kIsTf32, tf32, In>;
constexpr int kBytes = sizeof(In);
constexpr int kDepthBytes = (kHeadSize * kBytes + 31) / 32 * 32;

// Rows in shared memory. The eight of an ldmatrix must lie in different banks, so they are swizzled where they are
// whole runs of 128 bytes, and have 16 spare bytes otherwise.
template <int kUsedBytes, int kPitch>
struct SharedRows {
  static constexpr int kColumns = kUsedBytes / kBytes;

  // Of byte `own + byte`. The compiler knows `byte`, so a thread needs at most four addresses for a row.
  static CAM_DEVICE u32 place(u32 row, u32 own, int byte) {
    if constexpr (kPitch > kUsedBytes) return row * kPitch + own + byte;
    return row * kPitch + ((own + byte % 128) ^ row % 8 * 16) + byte / 128 * 128;
  }
};
using KeyRows = SharedRows<kDepthBytes, kKeyRowBytes>;
using ValueRows = SharedRows<kBytes * kValueColumns, kValueRowBytes>;

// Rows before 0 or from `end` on, and columns from kSize on, become zeros. A thread keeps to its columns, so its
// addresses differ by constants.
template <int kThreads, int kRows, int kSize, int kRun, class Layout, bool kIsOnce = false, class Row>
CAM_DEVICE void load_rows(int offset, int first, int end, Row row_at) {
  constexpr int kColumns = Layout::kColumns, kAcross = kColumns / kRun;
  constexpr int kLanes = kAcross <= 4 && kRows >= kThreads / 4 ? 4 : kAcross <= 8 ? 8 : kAcross <= 16 ? 16 : 32;
  const int own_row = static_cast<u32>(thread_index()) % kThreads / kLanes;
  const int own_column = static_cast<u32>(thread_index()) % kLanes * kRun;
  const auto copy_row = [&](int row, bool is_inside) {
    const In* from = row_at(is_inside ? first + row : 0);
    CAM_UNROLL
    for (int start = 0; start < kColumns; start += kLanes * kRun) {
      const int column = start + own_column, to = offset + Layout::place(row, own_column * kBytes, start * kBytes);
      if (column >= kColumns) break;
      const bool inside = is_inside && column < kSize;
      if constexpr (kIsOnce && kRun * kBytes == 16) {
        copy_once(shared_address(shared_memory()) + to, from + (column < kSize ? column : 0), inside);
      } else if constexpr (kRun * kBytes >= 4) {
        copy_async<kRun * kBytes>(shared_address(shared_memory()) + to, from + (column < kSize ? column : 0), inside);
      } else {
        store_packed(reinterpret_cast<In*>(shared_memory() + to), load_packed<1>(from + column, inside));
      }
    }
  };
  if (kRun * kBytes >= 8 && (!kSpans || first >= 0) && first + kRows <= end) {
    CAM_UNROLL
    for (int row = 0; row < kRows; row += kThreads / kLanes) copy_row(row + own_row, true);
  } else {
    CAM_NO_UNROLL
    for (int row = own_row; row < kRows; row += kThreads / kLanes) copy_row(row, first + row >= 0 && first + row < end);
  }
}

// To nearest, as round_to_tf32(), once the tensor cores drop the low bits. It needs no predicate and can write any
// register, which saves a move for each value.
CAM_DEVICE u32 rounded(u32 word) {
  if constexpr (!kIsTf32) return word;
  return bit_cast<u32>(fmaf(bit_cast<float>(word & 0xff800000), 0x1p-11f, bit_cast<float>(word)));
}

// For queries that have arrived. Each of the first kThreads threads of some warps calls it.
template <int kRows, int kThreads>
CAM_DEVICE void round_queries(int offset) {
  auto* words = reinterpret_cast<Vector<u32, 4>*>(shared_memory() + offset);
  for (int i = thread_index() % kThreads; i < kRows * kKeyRowBytes / 16; i += kThreads) {
    Vector<u32, 4> held = words[i];
    CAM_UNROLL
    for (u32& word : held.at) word = rounded(word);
    words[i] = held;
  }
}

// A warp's queries, which give the A operand for each tile and each 32 bytes: from shared memory, or from registers.
struct SharedQueries {
  u32 rows;

  CAM_DEVICE explicit SharedQueries(u32 rows) : rows(rows) {}
  CAM_DEVICE void get(u32 (&q)[4], int tile, int byte) const {
    const u32 lane = static_cast<u32>(thread_index()) % 32;
    load_matrices(q, rows + KeyRows::place(lane % 16, lane / 16 * 16, byte) + 16 * tile * kKeyRowBytes);
  }
};

struct HeldQueries {
  u32 words[kDepthBytes / 32][kTiles][4];

  CAM_DEVICE explicit HeldQueries(u32 rows) {
    CAM_UNROLL
    for (int i = 0; i < kDepthBytes / 32 * kTiles; ++i)
      SharedQueries(rows).get(words[i / kTiles][i % kTiles], i % kTiles, i / kTiles * 32);
  }
  CAM_DEVICE void get(u32 (&q)[4], int tile, int byte) const {
    CAM_UNROLL
    for (int i = 0; i < 4; ++i) q[i] = words[byte / 32][tile][i];
  }
};

template <class Queries>
CAM_DEVICE void score(float (&scores)[kTiles][kKeys / 2], const Queries& queries, u32 keys) {
  const u32 lane = static_cast<u32>(thread_index()) % 32;
  CAM_UNROLL
  for (int byte = 0; byte < kDepthBytes; byte += 32) {
    u32 q[kTiles][4];
    CAM_UNROLL
    for (int tile = 0; tile < kTiles; ++tile) queries.get(q[tile], tile, byte);
    CAM_UNROLL
    for (int key = 0; key < kKeys; key += 16) {
      u32 k[4];
      load_matrices(k, keys + KeyRows::place(lane % 8 + lane / 16 * 8, lane / 8 % 2 * 16, byte) + key * kKeyRowBytes);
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
CAM_DEVICE void load_values(u32 (&v)[2 * kBytes], int offset, int step, int column) {
  const u32 lane = static_cast<u32>(thread_index()) % 32;
  if constexpr (kIsTf32) {
    // ldmatrix cannot transpose words. A lane reads four neighbouring columns instead, one for each product.
    CAM_UNROLL
    for (int e = 0; e < 2; ++e) {
      const u8* row = shared_memory() + offset + (8 * step + lane % 4 * 2 + e) * kValueRowBytes;
      const auto words = load_packed<4>(reinterpret_cast<const u32*>(row) + column + lane / 4 * 4);
      CAM_UNROLL
      for (int b = 0; b < kStepColumns / 8; ++b) v[2 * b + e] = rounded(words[b]);
    }
  } else {
    const u32 rows = shared_address(shared_memory()) + offset + 16 * step * kValueRowBytes;
    u32 words[4];
    load_matrices_transposed(words, rows + ValueRows::place(lane % 16, lane / 16 * 16, 2 * column));
    CAM_UNROLL
    for (int i = 0; i < 4; ++i) v[i] = words[i];
  }
}

CAM_DEVICE void add_values(float (&output)[kTiles][kValueColumns / 2], const u32 (&weights)[kTiles][kWeightWords],
                           int offset) {
  CAM_UNROLL
  for (int step = 0; step < kWeightWords / 4; ++step) {
    CAM_UNROLL
    for (int column = 0; column < kValueColumns; column += kStepColumns) {
      u32 v[2 * kBytes];
      load_values(v, offset, step, column);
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

template <int kThreads, bool kIsOnce = false>
CAM_DEVICE void load_key_block(const Params& p, int offset, Head key_head, int first_key) {
  load_rows<kThreads, kKeys, kHeadSize, kKeyRun, KeyRows, kIsOnce>(
      offset, first_key, key_count(p), [&](int key) { return key_row(p, key_head.batch, key_head.head, key); });
}

template <int kThreads, bool kIsOnce = false>
CAM_DEVICE void load_value_block(const Params& p, int offset, Head key_head, int first_key) {
  load_rows<kThreads, kKeys, kValueSize, kValueRun, ValueRows, kIsOnce>(
      offset, first_key, key_count(p), [&](int key) { return value_row(p, key_head.batch, key_head.head, key); });
}
