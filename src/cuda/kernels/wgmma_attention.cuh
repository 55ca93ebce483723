// Flash attention on Hopper. A warpgroup takes 64 queries at a time; several blocks share an SM, so that one's
// softmax overlaps another's products. Heads are cut into panels of 64 columns.
//
// Besides what attention.cuh needs, the including source defines:
//   kGroups, kPasses   warpgroups, and the query tiles that each takes in turn
//   kStages            blocks of keys in shared memory. With several passes, or kResident, all of them fit.
//   kOneBlock          there is at most one block of keys
//   kJoinedKeys, kJoinedValues   the map's rows run through all heads, so a last panel ends with unused columns of
//                      the next head. Otherwise TMA pads it with zeros, which takes about twice as long.
//   kHeadSize, kHeadsPerKeyHead, score_wgmma(), value_wgmma(), and last_value_wgmma() for the last panel
#pragma once

#include "attention.cuh"
#include "wgmma.cuh"

constexpr int kKeyPanels = (kHeadSize + 63) / 64;
constexpr int kValuePanels = (kValueColumns + 63) / 64;
constexpr int kQueryPanelBytes = 64 * 128;
constexpr int kPanelBytes = kKeys * 128;
constexpr int kOffsetKeys = kGroups * kPasses * kKeyPanels * kQueryPanelBytes;
constexpr int kStageBytes = (kKeyPanels + kValuePanels) * kPanelBytes;
constexpr int kOffsetBarriers = kOffsetKeys + kStages * kStageBytes;
constexpr int kOffsetBias = kOffsetBarriers + 256;

struct Shared {
  u32 base;

  CAM_DEVICE u32 queries(int tile) const { return base + tile * kKeyPanels * kQueryPanelBytes; }
  CAM_DEVICE u32 keys(int stage) const { return base + kOffsetKeys + stage * kStageBytes; }
  CAM_DEVICE u32 values(int stage) const { return keys(stage) + kKeyPanels * kPanelBytes; }
  CAM_DEVICE u32 keys_full(int stage) const { return base + kOffsetBarriers + 8 * stage; }
  CAM_DEVICE u32 values_full(int stage) const { return keys_full(kStages + stage); }
  CAM_DEVICE u32 queries_full(int pass) const { return keys_full(2 * kStages + pass); }
};

template <int kSize, bool kJoined = false>
CAM_DEVICE void load_panels(u32 to, int panel_bytes, const TensorMap& map, u32 barrier, int row, Head head) {
  for (int column = 0; column < kSize; column += 64) {
    tma_load(to + column / 64 * panel_bytes, map, barrier,
             {column + (kJoined ? head.head * kSize : 0), row, kJoined ? 0 : head.head, head.batch});
  }
}

CAM_DEVICE void load_block(const Params& p, Shared shared, Head head, int block) {
  const int stage = block % kStages;
  head.head /= kHeadsPerKeyHead;
  barrier_expect(shared.keys_full(stage), kKeyPanels * kPanelBytes);
  load_panels<kHeadSize, kJoinedKeys>(shared.keys(stage), kPanelBytes, p.k, shared.keys_full(stage), block * kKeys,
                                      head);
  barrier_expect(shared.values_full(stage), kValuePanels * kPanelBytes);
  load_panels<kValueSize, kJoinedValues>(shared.values(stage), kPanelBytes, p.v, shared.values_full(stage),
                                         block * kKeys, head);
}

CAM_DEVICE void load_queries(const Params& p, Shared shared, Head head, int first_query, int pass) {
  barrier_expect(shared.queries_full(pass), kGroups * kKeyPanels * kQueryPanelBytes);
  for (int tile = pass * kGroups; tile < (pass + 1) * kGroups; ++tile) {
    load_panels<kHeadSize>(shared.queries(tile), kQueryPanelBytes, p.q, shared.queries_full(pass),
                           first_query + 64 * tile, head);
  }
}

CAM_DEVICE void score(float (&scores)[kKeys / 2], u32 queries, u32 keys) {
  const u64 q = tile_descriptor<128>(queries), k = tile_descriptor<128>(keys);
  wgmma_fence();
  CAM_UNROLL
  for (int i = 0; i < (kHeadSize + 15) / 16; ++i) {
    score_wgmma(scores, q + i / 4 * (kQueryPanelBytes / 16) + i % 4 * 2, k + i / 4 * (kPanelBytes / 16) + i % 4 * 2,
                i > 0);
  }
  wgmma_commit();
  wgmma_wait<0>();
  pin_all(scores);
}

CAM_DEVICE void add_values(float (&output)[kValueColumns / 2], u32 (&weights)[kKeys / 4], u32 values) {
  const u64 v = tile_descriptor<128>(values);
  pin_all(output);
  pin_all(weights);
  wgmma_fence();
  CAM_UNROLL
  for (int i = 0; i < kKeys / 16; ++i) {
    CAM_UNROLL
    for (int panel = 0; panel < kValuePanels; ++panel) {
      const u64 rows = v + panel * (kPanelBytes / 16) + i * 128;
      if (panel + 1 < kValuePanels) {
        value_wgmma(output + 32 * panel, weights + 4 * i, rows, true);
      } else {
        last_value_wgmma(output + 32 * panel, weights + 4 * i, rows, true);
      }
    }
  }
  wgmma_commit();
  wgmma_wait<0>();
  pin_all(output);
}

CAM_DEVICE void run_attention(const Params& p) {
  release_dependents();
  const Shared shared{shared_address(shared_memory())};
  float* key_bias = reinterpret_cast<float*>(shared_memory() + kOffsetBias);
  const int warp = shuffle(thread_index() / 32, 0);
  const u32 flat_head = divide(block_x(), p.query_blocks);
  const int batch = divide(flat_head, p.heads);
  const Head head{batch, static_cast<int>(flat_head - batch * p.heads.value)};
  const int first_query = (block_x() - flat_head * p.query_blocks.value) * (64 * kGroups * kPasses);
  const int blocks = key_blocks(p, first_query + 64 * kGroups * kPasses);
  auto has_pass = [&](int pass) { return pass < kPasses && first_query + 64 * kGroups * pass < query_count(p); };

  if (warp == 0 && elect_one()) {
    prefetch_tensor_map(p.q);
    prefetch_tensor_map(p.k);
    prefetch_tensor_map(p.v);
    for (int i = 0; i < 2 * kStages + kPasses; ++i) barrier_init(shared.keys_full(i), 1);
    fence_barrier_init();
  }
  wait_for_dependencies();
  if (warp == 0 && elect_one()) {
    load_queries(p, shared, head, first_query, 0);
    for (int block = 0; block < kStages && block < blocks; ++block) load_block(p, shared, head, block);
    for (int pass = 1; has_pass(pass); ++pass) load_queries(p, shared, head, first_query, pass);
  }
  if constexpr (kKeyBias) stage_key_bias(p, head, key_bias, 128 * kGroups);
  sync_block();

  CAM_NO_UNROLL
  for (int pass = 0; has_pass(pass); ++pass) {
    const int tile = pass * kGroups + warp / 4;
    const int query = first_query + 64 * tile + warp % 4 * 16 + thread_index() % 32 / 4;
    // Streamed keys are replaced behind a barrier, so there all warpgroups go on to the end.
    const int own_blocks = kResident ? key_blocks(p, first_query + 64 * (tile + 1)) : blocks;
    float output[kValueColumns / 2] = {};
    Softmax softmax;
    barrier_wait(shared.queries_full(pass), 0);
    CAM_NO_UNROLL
    for (int block = 0; block < own_blocks && !(kOneBlock && block > 0); ++block) {
      const int stage = kResident ? block : block % kStages, parity = kResident ? 0 : block / kStages % 2;
      float scores[kKeys / 2];
      u32 weights[kKeys / 4];
      FullBias full_bias;
      full_bias.load(p, head, query, block * kKeys);
      barrier_wait(shared.keys_full(stage), parity);
      score(scores, shared.queries(tile), shared.keys(stage));
      Softmax::mask(p, query, block * kKeys, key_bias, full_bias, scores);
      softmax.add_block(scores, weights, output, kOneBlock);
      barrier_wait(shared.values_full(stage), parity);
      add_values(output, weights, shared.values(stage));
      if (!kResident && block + kStages < blocks) {
        sync_block();
        if (warp == 0 && elect_one()) load_block(p, shared, head, block + kStages);
      }
    }
    softmax.store(p, head, query, output);
  }
}
