// Flash attention on Hopper, for short sequences. A warpgroup takes 64 queries at a time; several blocks share an SM,
// so that one's softmax overlaps another's products.
//
// Besides what attention_wgmma.cuh needs, the including source defines:
//   kGroups, kPasses   warpgroups, and the query tiles that each takes in turn
//   kStages            blocks of keys in shared memory. With several passes, or kResident, all of them fit.
//   kWindowed          each query sees only some neighbouring keys, and there is no kFullBias
//   kLazy              later blocks first try the origins that the rows have
//   kOneBlock          there is at most one block of keys
#pragma once

#include "attention_wgmma.cuh"

constexpr int kQueries = 64 * kGroups * kPasses;
constexpr int kOffsetKeys = kGroups * kPasses * kQueryTileBytes;
constexpr int kStageBytes = kKeyBlockBytes + kValueBlockBytes;
constexpr int kOffsetBarriers = kOffsetKeys + kStages * kStageBytes;
constexpr int kOffsetBias = kOffsetBarriers + 256;

struct Shared {
  u32 base;

  CAM_DEVICE u32 queries(int tile) const { return base + tile * kQueryTileBytes; }
  CAM_DEVICE u32 keys(int stage) const { return base + kOffsetKeys + stage * kStageBytes; }
  CAM_DEVICE u32 values(int stage) const { return keys(stage) + kKeyBlockBytes; }
  CAM_DEVICE u32 keys_full(int stage) const { return base + kOffsetBarriers + 8 * stage; }
  CAM_DEVICE u32 values_full(int stage) const { return keys_full(kStages + stage); }
  CAM_DEVICE u32 queries_full(int pass) const { return keys_full(2 * kStages + pass); }
};

CAM_DEVICE void load_block(const Params& p, Shared shared, Head head, const Blocks& blocks, int block) {
  const int stage = block % kStages;
  load_key_block(p, shared.keys(stage), shared.keys_full(stage), head, blocks.first_key(block));
  load_value_block(p, shared.values(stage), shared.values_full(stage), head, blocks.first_key(block));
}

CAM_DEVICE void load_queries(const Params& p, Shared shared, Head head, int first_query, int pass) {
  load_query_tiles(p, shared.queries(pass * kGroups), shared.queries_full(pass), head,
                   first_query + 64 * kGroups * pass, kGroups);
}

struct Tile {
  Head head;
  int first_query;
};

// Tiles that take longest start first. Under causality later queries see more keys. With windows, the padding at the
// end of each sequence may see none, and then averages them all; so a band of heads, which stays in L2, starts there.
CAM_DEVICE Tile own_tile(const Params& p) {
  constexpr u32 kBandHeads = 128;
  const u32 each = p.query_blocks.value;
  u32 flat_head = divide(block_x(), p.query_blocks), turn = block_x() - flat_head * each;
  if constexpr (kWindowed) {
    const u32 first_head = flat_head / kBandHeads * kBandHeads, place = block_x() - first_head * each;
    const u32 heads = scalar::min<u32>(divide(grid_x(), p.query_blocks) - first_head, kBandHeads);
    flat_head = first_head + place % heads;
    turn = place / heads;
  }
  const int batch = divide(flat_head, p.heads);
  return {{batch, static_cast<int>(flat_head - batch * p.heads.value)},
          static_cast<int>(kCausal || kWindowed ? each - 1 - turn : turn) * kQueries};
}

CAM_DEVICE void run_attention(const Params& p) {
  release_dependents();
  const Shared shared{shared_address(shared_memory())};
  float* tables = reinterpret_cast<float*>(shared_memory() + kOffsetBias);
  const int warp = shuffle(thread_index() / 32, 0);
  const Tile own = own_tile(p);
  const Head head = own.head;
  const int batch = head.batch, first_query = own.first_query;

  if (warp == 0 && elect_one()) {
    prefetch_maps(p);
    for (int i = 0; i < 2 * kStages + kPasses; ++i) barrier_init(shared.keys_full(i), 1);
    fence_barrier_init();
  }
  wait_for_dependencies();
  const int queries = kPacksQueries ? shuffle(queries_in(p, batch), 0) : query_count(p);
  auto has_pass = [&](int pass) { return pass < kPasses && first_query + 64 * kGroups * pass < queries; };
  if (kPacksQueries && !has_pass(0)) return;
  if (warp == 0 && elect_one()) load_queries(p, shared, head, first_query, 0);
  const Blocks blocks = Blocks::of(p, batch, first_query, kQueries);
  // Where keys are streamed, these wait for the first. Sooner, they would only hold up the first keys of other blocks.
  auto load_rest = [&] {
    if (blocks.count > 0) load_value_block(p, shared.values(0), shared.values_full(0), head, blocks.first_key(0));
    for (int block = 1; block < kStages && block < blocks.count; ++block) load_block(p, shared, head, blocks, block);
    for (int pass = 1; has_pass(pass); ++pass) load_queries(p, shared, head, first_query, pass);
  };
  if (warp == 0 && elect_one()) {
    if (blocks.count > 0) load_key_block(p, shared.keys(0), shared.keys_full(0), head, blocks.first_key(0));
    if (kResident || blocks.count == 0) load_rest();
  }
  if constexpr (kKeyBias) stage_key_bias(p, head, tables, blocks.first_key(0), blocks.count, 128 * kGroups);
  sync_block();
  if (!kResident && warp == 0 && blocks.count > 0) {
    barrier_wait(shared.keys_full(0), 0);
    if (elect_one()) load_rest();
  }

  CAM_NO_UNROLL
  for (int pass = 0; has_pass(pass); ++pass) {
    const int tile = pass * kGroups + warp / 4;
    if (kPacksQueries && kResident && first_query + 64 * tile >= queries) return;
    const int least_query = first_query + 64 * tile + warp % 4 * 16;
    const Rows rows = Rows::of(head, least_query);
    // A window's edges cross most of its blocks, so there the rows' spans stay in registers.
    const Sight sight = kWindowed ? Sight{} : Sight::of(p, rows, least_query);
    const RowSpans spans = kWindowed ? RowSpans::of(p, rows) : RowSpans{};
    // Streamed keys are replaced behind a barrier, so there all warpgroups go on to the end.
    const int own_blocks = kResident ? blocks.count_before(p, first_query + 64 * (tile + 1)) : blocks.count;
    float output[kValueColumns / 2] = {};
    Softmax<false> softmax;
    barrier_wait(shared.queries_full(pass), 0);
    CAM_NO_UNROLL
    for (int block = 0; block < own_blocks && !(kOneBlock && block > 0); ++block) {
      const int stage = kResident ? block : block % kStages, parity = kResident ? 0 : block / kStages % 2;
      const int first_key = blocks.first_key(block);
      const float* table = tables + block * kTableFloats;
      float scores[kKeys / 2];
      u32 weights[kWeightWords];
      FullBias full_bias;
      full_bias.load(p, rows, sight, first_key);
      barrier_wait(shared.keys_full(stage), parity);
      start_scores(scores, SharedQueries(shared.queries(tile)), shared.keys(stage));
      finish<0>(scores);
      if (kWindowed && spans.ignores_scores(first_key)) {
        softmax.add_even_block(spans, weights);
      } else {
        if constexpr (kWindowed) {
          scale_and_bias(sight, table, full_bias, scores);
          if (!spans.is_plain(first_key)) spans.hide_unseen(first_key, scores);
        } else {
          mask(p, rows, sight, first_key, table, full_bias, scores);
        }
        if (!kLazy || block == 0 || !softmax.try_block(scores, weights))
          softmax.add_block(scores, weights, output, kOneBlock);
      }
      barrier_wait(shared.values_full(stage), parity);
      pin_all(output);
      pin_all(weights);
      start_values(output, weights, shared.values(stage));
      finish<0>(output);
      if (!kResident && block + kStages < blocks.count) {
        sync_block();
        if (warp == 0 && elect_one()) load_block(p, shared, head, blocks, block + kStages);
      }
    }
    softmax.store(p, rows, output);
  }
}
