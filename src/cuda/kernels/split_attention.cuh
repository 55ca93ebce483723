// Attention for few queries over many keys. The queries of the heads that share a key head are the rows of one tile.
// The keys that a tile sees are split among blocks, and then among warps, each of which streams its own through
// shared memory. The parts are added in a fixed order, by the block that finishes last.
//
// Besides what attention_mma.cuh needs, the including source defines kWarps, kStages, kReadsOnce, kGuesses,
// kBlocksAhead, split_count(p), tile_count(p), counters(p), locate(p, block, split, batch, key_head, tile), and the
// scratch memory p.parts.
#pragma once

#include "attention_mma.cuh"

constexpr int kThreads = 32 * kWarps;
constexpr int kQueryBytes = 16 * kKeyRowBytes;
constexpr int kStageBytes = kKeys * (kKeyRowBytes + kValueRowBytes);
constexpr int kWarpBytes = kQueryBytes + kStages * kStageBytes;
// A part has a row of sums for each query, then the largest score and the total weight. Rows are written as whole
// sectors, since L2 would complete any other from memory.
constexpr int kPartPitch = kValueColumns + 8;
constexpr int kPartFloats = 16 * kPartPitch;
static_assert(4 * kPartFloats <= kWarpBytes);

struct Tile {
  Head key_head;
  int first_row;

  CAM_DEVICE int query(int row) const { return (first_row + row) / kHeadsPerKeyHead; }
  CAM_DEVICE int head(int row) const { return key_head.head * kHeadsPerKeyHead + (first_row + row) % kHeadsPerKeyHead; }
  CAM_DEVICE int rows(const Params& p) const { return scalar::min(query_count(p) * kHeadsPerKeyHead - first_row, 16); }
};

// Four columns of one row of a part.
struct Piece {
  Packed<float, 4> sums;
  Packed<float, 2> weighing;

  static CAM_DEVICE Piece at(const float* row, int column, bool inside) {
    return {load_packed<4>(row + column, inside), load_packed<2>(row + kValueColumns, inside)};
  }
};

struct Merged {
  float sums[4] = {}, largest = -infinity(), total = 0;

  // The `count` rows that are `stride` apart. It reads kBatch at a time, so that their latencies overlap.
  template <int kBatch>
  CAM_DEVICE void add(const float* row, int column, int stride, int count) {
    CAM_NO_UNROLL
    for (int first = 0; first < count; first += kBatch) {
      Piece pieces[kBatch];
      float peak = largest;
      CAM_UNROLL
      for (int i = 0; i < kBatch; ++i) pieces[i] = Piece::at(row + (first + i) * stride, column, first + i < count);
      CAM_UNROLL
      for (int i = 0; i < kBatch; ++i) peak = first + i < count ? fmaxf(peak, pieces[i].weighing[0]) : peak;
      total *= weight_of(largest, peak);
      CAM_UNROLL
      for (float& sum : sums) sum *= weight_of(largest, peak);
      largest = peak;
      CAM_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const float share = first + i < count ? weight_of(pieces[i].weighing[0], peak) : 0.0f;
        total = fmaf(share, pieces[i].weighing[1], total);
        CAM_UNROLL
        for (int c = 0; c < 4; ++c) sums[c] = fmaf(share, pieces[i].sums[c], sums[c]);
      }
    }
  }

  CAM_DEVICE void keep(float* row, int column) const {
    store_packed(row + column, packed_from<float>(sums));
    if (column < 8) store_packed(row + kValueColumns + column, packed<float>(largest, total, 0, 0));
  }

  CAM_DEVICE void store(const Params& p, const Tile& tile, int row, int column) const {
    if (kPacksQueries && tile.query(row) >= queries_in(p, tile.key_head.batch)) return;
    const float scale = final_scale(p, tile.head(row), largest, total);
    In* to = output_row(p, tile.key_head.batch, tile.head(row), tile.query(row)) + column;
    CAM_UNROLL
    for (int c = 0; c < 4; ++c) {
      if (column + c < kValueSize) store_value(to + c, sums[c] * scale);
    }
    if (!has_lost_weights(total)) return;
    CAM_NO_UNROLL
    for (int c = 0; c < 4 && column + c < kValueSize; ++c)
      store_value(to + c, unweighted_sum(p, tile.key_head.batch, tile.head(row), tile.query(row), column + c));
  }
};

// Adds `count` parts, and hands each piece of the sum to `use`.
template <int kBatch, class Use>
CAM_DEVICE void merge(const float* parts, int stride, int count, int rows, Use use) {
  CAM_NO_UNROLL
  for (int piece = thread_index(); piece < rows * (kValueColumns / 4); piece += kThreads) {
    const int row = piece / (kValueColumns / 4), column = piece % (kValueColumns / 4) * 4;
    Merged merged;
    merged.add<kBatch>(parts + row * kPartPitch, column, stride, count);
    use(merged, row, column);
  }
}

CAM_DEVICE void write_part(float* part, const Softmax<false>& softmax, const float (&output)[kValueColumns / 2]) {
  const int lane = thread_index() % 32;
  CAM_UNROLL
  for (int r = 0; r < 2; ++r) {
    float* row = part + (lane / 4 + 8 * r) * kPartPitch;
    CAM_UNROLL
    for (int i = 0; i < kValueColumns / 4; ++i) {
      const int b = i / 2, e = i % 2;
      row[kIsTf32 ? b / 4 * 32 + lane % 4 * 8 + 4 * e + b % 4 : 8 * b + lane % 4 * 2 + e] = output[4 * b + 2 * r + e];
    }
    const float total = softmax.row_total(r);
    if (lane % 4 == 0) store_packed(row + kValueColumns, packed<float>(softmax.largest[r], total));
  }
}

// The keys that a block takes. Each warp takes every kWarps-th block of them, from `first` to before `end`.
struct Share {
  Blocks blocks;
  int splits, first, end;

  static CAM_DEVICE Share of(const Params& p, const Blocks& blocks, int split) {
    // Going through global memory costs about as much as this many blocks do.
    constexpr int kMostUnsplit = kWarps * kStages * 3 / 2;
    const int even_share = scalar::max((blocks.count + split_count(p) - 1) / split_count(p), kWarps);
    const int share = blocks.count <= kMostUnsplit ? kMostUnsplit : even_share;
    return {blocks, scalar::max((blocks.count + share - 1) / share, 1), split * share + thread_index() / 32,
            scalar::min((split + 1) * share, blocks.count)};
  }

  // Starts the copy of one block to the warp's own shared memory, at `offset`.
  CAM_DEVICE void load(const Params& p, const Tile& tile, int block, int offset, int stage) const {
    const int to = offset + kQueryBytes + stage * kStageBytes;
    if (block < end) {
      load_key_block<32, kReadsOnce>(p, to, tile.key_head, blocks.first_key(block));
      load_value_block<32, kReadsOnce>(p, to + kKeys * kKeyRowBytes, tile.key_head, blocks.first_key(block));
    }
    commit_copies();
  }

  CAM_DEVICE void load_first(const Params& p, const Tile& tile, int offset) const {
    CAM_NO_UNROLL
    for (int stage = 0; stage < kStages; ++stage) load(p, tile, first + stage * kWarps, offset, stage);
  }

  // Brings the warp's first kBlocksAhead to L2. That is 0 unless a head's rows adjoin.
  CAM_DEVICE void prefetch(const Params& p, const Tile& tile) const {
#if CAM_ARCH >= 900
    if (kBlocksAhead == 0 || thread_index() % 32 != 0) return;
    const Head head = tile.key_head;
    CAM_NO_UNROLL
    for (int block = first; block < scalar::min(end, first + kBlocksAhead * kWarps); block += kWarps) {
      const int key = scalar::max(blocks.first_key(block), 0);
      const int count = scalar::min(blocks.first_key(block) + kKeys, key_count(p)) - key;
      prefetch_l2_bulk(key_row(p, head.batch, head.head, key), count * kHeadSize * kBytes);
      prefetch_l2_bulk(value_row(p, head.batch, head.head, key), count * kValueSize * kBytes);
    }
#endif
  }
};

// The blocks that a tile will probably see, for use before the dependency wait. The spans may not be written yet, so
// these can be any of the keys.
CAM_DEVICE Blocks guess_blocks(const Params& p, int batch, int first_query, int last_query) {
  if constexpr (kSpans) {
    const auto number = [&](int query, int column) {
      return load_settled(reinterpret_cast<const int*>(SpanView::row(p, batch, 0, query) + column * SpanView::step(p)));
    };
    const int given_first = number(first_query, 0), given_end = number(last_query, 1);
    const int end = shuffle(scalar::max(scalar::min(given_end, causal_end(p, last_query)), 0), 0);
    const int count = Blocks::whole(end - shuffle(scalar::max(given_first, 0), 0));
    return {end - count * kKeys, count};
  } else {
    return Blocks::of(p, batch, first_query, last_query + 1 - first_query);
  }
}

// The warp's first blocks are on their way. It leaves its part at its own `offset`.
CAM_DEVICE void attend(const Params& p, const Tile& tile, const Share& share, int offset) {
  const Blocks& blocks = share.blocks;
  const int row = thread_index() % 32 / 4;
  const Rows rows{tile.key_head.batch, {tile.head(row), tile.head(row + 8)}, {tile.query(row), tile.query(row + 8)}};
  const Sight sight = Sight::of(p, rows, tile.query(0));
  float output[1][kValueColumns / 2] = {};
  Softmax<false> softmax;
  if constexpr (kIsTf32) {
    wait_for_copies<kStages>();
    sync_warp();
    round_queries<16, 32>(offset);
  }
  CAM_NO_UNROLL
  for (int block = share.first, stage = 0; block < share.end;
       block += kWarps, stage = stage + 1 == kStages ? 0 : stage + 1) {
    const int keys = offset + kQueryBytes + stage * kStageBytes;
    float scores[1][kKeys / 2] = {};
    u32 weights[1][kWeightWords];
    FullBias full_bias;
    full_bias.load(p, rows, sight, blocks.first_key(block));
    wait_for_copies<kStages - 1>();
    sync_warp();
    score(scores, SharedQueries(shared_address(shared_memory()) + offset), shared_address(shared_memory()) + keys);
    mask(p, rows, sight, blocks.first_key(block), nullptr, full_bias, scores[0]);
    softmax.add_block(scores[0], weights[0], output[0], false);
    add_values(output, weights, keys + kKeys * kKeyRowBytes);
    sync_warp();
    share.load(p, tile, block + kStages * kWarps, offset, stage);
  }
  wait_for_copies<0>();
  sync_warp();
  write_part(reinterpret_cast<float*>(shared_memory() + offset), softmax, output[0]);
}

// Whether this block is the last of `count` to have stored its part.
CAM_DEVICE bool arrives_last(u32* counter, int count) {
  bool* is_last = reinterpret_cast<bool*>(shared_memory());
  sync_block();
  if (thread_index() == 0) {
    *is_last = static_cast<int>(count_arrival(counter)) == count - 1;
    if (*is_last) *counter = 0;
  }
  sync_block();
  return *is_last;
}

CAM_DEVICE void run_attention(const Params& p) {
  if (!kReadsOnce) release_dependents();
  Tile tile;
  int split;
  locate(p, block_x(), split, tile.key_head.batch, tile.key_head.head, tile.first_row);
  tile.first_row *= 16;
  const int warp = thread_index() / 32, rows = tile.rows(p), batch = tile.key_head.batch;

  const int offset = warp * kWarpBytes, first_query = tile.query(0), last_query = tile.query(rows - 1);
  const auto seen_blocks = [&] { return Blocks::of(p, batch, first_query, last_query + 1 - first_query); };
  Share share{};
  if (kGuesses) {
    share = Share::of(p, guess_blocks(p, batch, first_query, last_query), split);
    share.prefetch(p, tile);
  }
  wait_for_dependencies();
  // The next kernel's weights would otherwise get ahead of the keys, and of the weights of the one before.
  if (kReadsOnce) release_dependents();
  load_rows<32, 16, kHeadSize, kQueryRun, KeyRows>(
      offset, 0, rows, [&](int row) { return query_row(p, batch, tile.head(row), tile.query(row)); });
  commit_copies();
  if (!kGuesses) share = Share::of(p, seen_blocks(), split);
  // The copies start from the guess, and start again if that proves wrong.
  CAM_NO_UNROLL
  while (true) {
    share.load_first(p, tile, offset);
    if (!kGuesses) break;
    const Blocks blocks = seen_blocks();
    if (blocks.start == share.blocks.start && blocks.count == share.blocks.count) break;
    wait_for_copies<0>();
    sync_warp();
    share = Share::of(p, blocks, split);
  }
  const int splits = share.splits;
  if (split >= splits) return wait_for_copies<0>();

  attend(p, tile, share, offset);
  sync_block();
  const int flat_tile = block_x() - split * tile_count(p);
  float* parts = p.parts + (splits > 1 ? flat_tile * split_count(p) * kPartFloats : 0);
  const auto store = [&](const Merged& merged, int row, int column) { merged.store(p, tile, row, column); };
  merge<kWarps>(reinterpret_cast<const float*>(shared_memory()), kWarpBytes / 4, kWarps, rows,
                [&](const Merged& merged, int row, int column) {
                  if (splits == 1) return store(merged, row, column);
                  merged.keep(parts + split * kPartFloats + row * kPartPitch, column);
                });
  if (splits > 1 && arrives_last(counters(p) + flat_tile, splits)) merge<16>(parts, kPartFloats, splits, rows, store);
}
