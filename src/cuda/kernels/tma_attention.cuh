// Flash attention on mma.sync, fed by TMA, for rows of 128 bytes. A block takes tile after tile, and its loads run on
// into the next, so a short sequence does not start by waiting for memory. The queries are held in registers, which
// frees their place at once.
//
// Besides what attention_strips.cuh and attention_shares.cuh need, the including source defines kWarps, kStages and the
// tensor maps q, k and v. There are no spans, no full bias and no shares.
#pragma once

#include "attention_shares.cuh"
#include "attention_strips.cuh"
#include "ring_place.cuh"

constexpr int kThreads = 32 * kWarps;
constexpr int kQueryBytes = kQueries * kKeyRowBytes;
constexpr int kKeyBytes = kKeys * kKeyRowBytes;
constexpr int kStageBytes = kKeyBytes + kKeys * kValueRowBytes;
constexpr int kOffsetBarriers = kQueryBytes + kStages * kStageBytes;
constexpr int kOffsetBias = kOffsetBarriers + 64;

CAM_DEVICE int keys_offset(int stage) { return kQueryBytes + stage * kStageBytes; }
CAM_DEVICE u32 full_barrier(int stage) { return shared_address(shared_memory()) + kOffsetBarriers + 8 * stage; }
CAM_DEVICE u32 queries_barrier() { return full_barrier(kStages); }

CAM_DEVICE void load_queries(const Params& p, int item) {
  if (item >= whole_tiles(p) || !elect_one()) return;
  const Tile tile = Tile::whole(p, item);
  fence_async_proxy();
  barrier_expect(queries_barrier(), kQueryBytes);
  tma_load(shared_address(shared_memory()), p.q, queries_barrier(),
           {0, tile.first_query, tile.head.head, tile.head.batch});
}

// The next block of keys to load. One warp keeps it.
struct Feed {
  int item = block_x() - grid_x();
  int first_key = 0, end_key = 0;
  Head head = {};

  CAM_DEVICE void load(const Params& p, int stage) {
    while (first_key == end_key) {  // A tile may see no keys.
      if (item + grid_x() >= whole_tiles(p)) return;
      item += grid_x();
      const Tile tile = Tile::whole(p, item);
      head = tile.key_head();
      first_key = 0;
      end_key = tile.blocks.count * kKeys;
    }
    if (elect_one()) {
      const u32 keys = shared_address(shared_memory()) + keys_offset(stage);
      fence_async_proxy();
      barrier_expect(full_barrier(stage), kStageBytes);
      tma_load(keys, p.k, full_barrier(stage), {0, first_key, head.head, head.batch});
      tma_load(keys + kKeyBytes, p.v, full_barrier(stage), {0, first_key, head.head, head.batch});
    }
    first_key += kKeys;
  }
};

CAM_DEVICE void run_attention(const Params& p) {
  const u32 shared = shared_address(shared_memory());
  float* const tables = reinterpret_cast<float*>(shared_memory() + kOffsetBias);
  const int warp = shuffle(thread_index() / 32, 0);
  const bool loads = warp == kWarps - 1;  // If any warp has no rows, this one has none.
  if (loads && elect_one()) {
    prefetch_tensor_map(p.q);
    prefetch_tensor_map(p.k);
    prefetch_tensor_map(p.v);
    for (int i = 0; i <= kStages; ++i) barrier_init(full_barrier(i), 1);
    fence_barrier_init();
  }
  sync_block();
  wait_for_dependencies();
  release_dependents();
  Feed feed;
  if (loads) {
    load_queries(p, block_x());
    CAM_NO_UNROLL
    for (int stage = 0; stage < kStages; ++stage) feed.load(p, stage);
  }

  RingPlace<kStages> place;
  CAM_NO_UNROLL
  for (int item = block_x(), parity = 0; item < whole_tiles(p); item += grid_x(), parity ^= 1) {
    const Tile tile = Tile::whole(p, item);
    const int first_query = tile.first_query + 16 * kTiles * warp;
    const bool has_rows = first_query < query_count(p);
    if constexpr (kKeyBias) stage_key_bias(p, tile.head, tables, 0, tile.blocks.count, kThreads);
    barrier_wait(queries_barrier(), parity);
    const HeldQueries queries(shared + warp * 16 * kTiles * kKeyRowBytes);
    sync_block();
    if (loads) load_queries(p, item + grid_x());

    Strips own(p, tile.head, first_query);
    CAM_NO_UNROLL
    for (int block = 0; block < tile.blocks.count; ++block, place.next()) {
      if (has_rows) {
        float scores[kTiles][kKeys / 2] = {};
        u32 weights[kTiles][kWeightWords];
        FullBias none[kTiles];
        barrier_wait(full_barrier(place.stage), place.parity);
        score(scores, queries, shared + keys_offset(place.stage));
        own.weigh(p, block, block * kKeys, tables, none, scores, weights);
        add_values(own.output, weights, keys_offset(place.stage) + kKeyBytes);
      }
      sync_block();
      if (loads) feed.load(p, place.stage);
    }
    if (has_rows) own.store(p);
  }
}
