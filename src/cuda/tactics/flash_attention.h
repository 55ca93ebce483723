// What the attention tactics for tensor cores share, and the generated half of kernels/attention.cuh.
#pragma once

#include <optional>

#include "cuda/tactics/attention_views.h"
#include "cuda/tactics/tactic.h"

namespace cam::cuda {

// The widest heads that a warp takes alone, and that the pipelined kernel takes.
constexpr int kWideHead = 256;
constexpr int kWidestHead = 512;

struct FlashAttention : AttentionViews {
  FlashAttention(const lower::Anchor& anchor, int64_t sharing);

  ir::Attention op;
  lower::View output;
  Dim batch, heads, queries, keys;
  int head_size, value_size;
  int64_t heads_per_key_head;
  bool has_key_bias;  // The bias is the same for all queries, and is read from a table in shared memory.

  bool has_full_bias() const { return bias && !has_key_bias; }
  int bias_registers(int block_keys) const;
  int table_bytes(int64_t table_keys) const;
  int whole_table_bytes(int block_keys) const;
  // The value head size, in whole steps of the second product.
  int value_columns() const;
};

struct FlashLimits {
  int64_t head = kWideHead;
  int64_t tabled_keys = 4096;  // With more, a bias is read in full.
};

std::optional<FlashAttention> as_flash_attention(const Problem& problem, FlashLimits limits = {});

// The blocks of keys that a tile of queries sees, on average.
double mean_key_blocks(const Problem& problem, const FlashAttention& a, int block_keys, int tile_queries);
// The time to read the keys and values once.
double streaming_us(const Problem& problem, const FlashAttention& a);
// For a kernel that gives each head its own tiles, which few queries leave nearly empty.
double at_least_streaming(const Problem& problem, const FlashAttention& a, double estimate_us);

void write_flash_constants(KernelSource& source, const FlashAttention& a, int block_keys, int value_columns);
// Adds p.heads and p.query_blocks, and returns the count of tiles.
Dim write_query_tiles(KernelSource& source, const FlashAttention& a, int tile_queries);
Offer flash_offer(const FlashAttention& a, std::string tactic, double estimate_us, std::function<Launch()> emit);

// ---- For kernels that TMA feeds

bool suits_tma(const FlashAttention& a);
// Adds p.q, p.k and p.v, of which one load brings 64 columns of so many rows.
void add_head_maps(KernelSource& source, const FlashAttention& a, int queries, int keys);

// ---- For attention_mma.cuh

int key_row_bytes(const FlashAttention& a);
int value_row_bytes(const FlashAttention& a);
// A warp's cycles for one block of keys.
double mma_block_cycles(const FlashAttention& a, int block_keys, int tiles);
void write_mma_operands(KernelSource& source, const FlashAttention& a, int tiles);

// ---- For attention_wgmma.cuh

inline int panels(int size) { return static_cast<int>(ceil_div(size, 64)); }
bool suits_wgmma(const FlashAttention& a, const Target& target);
// TMA's cycles for one key and its value.
double tma_key_cycles(const FlashAttention& a);
// A warpgroup computes `value_columns`, and `column_groups` of them share a head.
void write_wgmma_operands(KernelSource& source, const FlashAttention& a, int block_keys, int value_columns,
                          int column_groups = 1, bool holds_queries = false);

}  // namespace cam::cuda
