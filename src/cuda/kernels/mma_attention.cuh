// Flash attention on mma.sync. A block is kWarps warps, which share each block of keys.
//
// Besides what attention_strips.cuh and attention_shares.cuh need, the including source defines:
//   kHoldsQueries   the queries are multiplied from registers
//   kStages         with 1, values load during the scores, and the next keys during the softmax and the second
//                   product. With 2, the next of both load during all of that, which saves a barrier.
#pragma once

#include "attention_shares.cuh"
#include "attention_strips.cuh"

constexpr int kThreads = 32 * kWarps;
// Eight warps with one stage would all be in their softmax at once, and leave the tensor cores idle. So four lead:
// their softmax overlaps the others' scores, and their second product the others' softmax.
constexpr bool kTakesTurns = kWarps == 8 && kStages == 1;
constexpr int kOffsetKeys = kQueries * kKeyRowBytes;
constexpr int kOffsetValues = kOffsetKeys + kKeys * kKeyRowBytes;
constexpr int kStageBytes = kKeys * (kKeyRowBytes + kValueRowBytes);
constexpr int kOffsetBias = kOffsetKeys + kStages * kStageBytes;

CAM_DEVICE float* bias_tables() { return reinterpret_cast<float*>(shared_memory() + kOffsetBias); }

CAM_DEVICE void start_loading(const Params& p, const Tile& tile) {
  const Blocks& blocks = tile.blocks;
  if (blocks.count > 0) {
    // Rows that are not the sequence's own would sway the rounding of a lazy softmax.
    load_rows<kThreads, kQueries, kHeadSize, kQueryRun, KeyRows>(
        0, tile.first_query, queries_in(p, tile.head.batch),
        [&](int row) { return query_row(p, tile.head.batch, tile.head.head, row); });
    commit_copies();
    load_key_block<kThreads>(p, kOffsetKeys, tile.key_head(), blocks.first_key(0));
    if constexpr (kStages == 2) load_value_block<kThreads>(p, kOffsetValues, tile.key_head(), blocks.first_key(0));
    commit_copies();
  }
  if constexpr (kKeyBias) stage_key_bias(p, tile.head, bias_tables(), blocks.first_key(0), blocks.count, kThreads);
  if constexpr (kIsTf32 || kHoldsQueries) {
    wait_for_copies<1>();
    sync_block();
  }
  if constexpr (kIsTf32) round_queries<kQueries, kThreads>(0);
  if constexpr (kIsTf32 && kHoldsQueries) sync_block();
}

CAM_DEVICE void attend(const Params& p, const Tile& tile, int warp, Strips& own) {
  const Blocks& blocks = tile.blocks;
  const u32 shared = shared_address(shared_memory());
  const Choose<kHoldsQueries, HeldQueries, SharedQueries> queries(shared + warp * 16 * kTiles * kKeyRowBytes);
  const bool leads = kTakesTurns && warp < 4;
  CAM_NO_UNROLL
  for (int block = 0; block < blocks.count; ++block) {
    const int first_key = blocks.first_key(block), stage = block % kStages * kStageBytes;
    const bool has_next = block + 1 < blocks.count;
    wait_for_copies<0>();
    sync_block();
    if constexpr (kStages == 1) {
      load_value_block<kThreads>(p, kOffsetValues, tile.key_head(), first_key);
    } else if (has_next) {
      load_key_block<kThreads>(p, kOffsetKeys + kStageBytes - stage, tile.key_head(), first_key + kKeys);
      load_value_block<kThreads>(p, kOffsetValues + kStageBytes - stage, tile.key_head(), first_key + kKeys);
    }
    commit_copies();
    float scores[kTiles][kKeys / 2] = {};
    u32 weights[kTiles][kWeightWords];
    FullBias full_bias[kTiles];
    CAM_UNROLL
    for (int i = 0; i < kTiles; ++i) full_bias[i].load(p, own.rows[i], own.sights[i], first_key);
    if (kTakesTurns && !leads) named_barrier_sync(2, kThreads);
    score(scores, queries, shared + kOffsetKeys + stage);
    const auto replace_keys = [&] {
      wait_for_copies<0>();
      named_barrier_sync(1, kThreads);
      if (has_next) load_key_block<kThreads>(p, kOffsetKeys, tile.key_head(), first_key + kKeys);
      commit_copies();
    };
    if (leads) named_barrier_arrive(2, kThreads);
    if (kStages == 1 && !leads) replace_keys();
    own.weigh(p, block, first_key, bias_tables(), full_bias, scores, weights);
    if (leads) replace_keys();
    add_values(own.output, weights, kOffsetValues + stage);
  }
}

CAM_DEVICE void run_attention(const Params& p) {
  release_dependents();
  const int warp = shuffle(thread_index() / 32, 0);  // What follows from it can then stay in uniform registers.
  wait_for_dependencies();
  const Tile tile = Tile::of(p, block_x(), false);
  start_loading(p, tile);
  Strips own(p, tile.head, tile.first_query + 16 * kTiles * warp);
  attend(p, tile, warp, own);
  if (!gather_parts<kWarps>(p, tile.part, warp, own.softmax, own.output)) return;
  own.store(p);
}
