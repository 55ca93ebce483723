#include "cuda/tactics/flash_attention.h"

#include <algorithm>
#include <numbers>

#include "cuda/codegen/expression.h"
#include "cuda/codegen/loop_nest.h"
#include "cuda/codegen/wgmma_text.h"
#include "cuda/tactics/product.h"

namespace cam::cuda {
namespace {

using lower::View;

// The elements in the widest access that every row allows.
int run_of(const View& view) {
  std::vector<Dim> multiples = row_starts(view);
  multiples.push_back(view.shape[3]);
  return common_width(16 / byte_size(view.type), multiples);
}

bool is_same_for_queries(const std::optional<View>& view) {
  return !view || view->shape[2].is(1) || view->strides[2].is(0);
}

// The keys that a tile of queries sees, at most.
int64_t tile_keys(const Problem& problem, const FlashAttention& a, int tile_queries) {
  const int64_t span = a.op.typical_span + std::min<int64_t>(tile_queries, problem.at(a.queries)) - 1;
  return a.op.typical_span > 0 ? std::min(span, problem.at(a.keys)) : problem.at(a.keys);
}

// Whether a panel can run on into the next head.
bool joins_heads(const View& view) {
  return view.shape[3].value() % 64 != 0 && !view.shape[1].is(1) && view.strides[1] == view.shape[3];
}
// The scores' last step would multiply the next head's keys, which may be NaN, by zeros.
bool joins_keys(const FlashAttention& a) { return a.head_size % 16 == 0 && joins_heads(a.k); }

// TMA's time for one row of a head.
double row_cycles(int size, bool is_joined) {
  const int whole_panels = size / 64;
  return is_joined ? 3.5 * panels(size) : 4.0 * whole_panels + (size % 64 == 0 ? 0 : 7.5);
}

void add_head_map(KernelSource& source, std::string name, View view, int rows, bool is_joined, bool is_packed) {
  view.shape[0] = entry_count(view, is_packed);
  if (is_joined) view.shape = {view.shape[0], 1, view.shape[2], view.shape[1] * view.shape[3]};
  TensorMap map{.type = view.type, .sizes = {view.shape[3]}, .box = {64, rows, 1, 1}, .swizzle_bytes = 128};
  for (const int axis : {2, 1, 0}) {
    map.sizes.push_back(view.shape[axis]);
    map.stride_bytes.push_back(2 * (view.shape[axis].is(1) ? view.shape[3] : view.strides[axis]));
  }
  source.add_tensor_map(std::move(name), view.buffer, 2 * view.offset, std::move(map));
}

int depth_bytes(const FlashAttention& a) {
  return static_cast<int>(round_up(int64_t{a.head_size} * byte_size(a.q.type), 32));
}

// As SharedRows in kernels/attention_mma.cuh describes.
int shared_row_bytes(int bytes, bool may_swizzle) { return may_swizzle && bytes % 128 == 0 ? bytes : bytes + 16; }

bool has_forward_strides(const View& view) {
  for (int axis = 0; axis < 3; ++axis) {
    if (!view.shape[axis].is(1) && view.strides[axis].typical() <= 0) return false;
  }
  return true;
}

}  // namespace

FlashAttention::FlashAttention(const lower::Anchor& anchor, int64_t sharing)
    : AttentionViews(attention_views(anchor)),
      op(anchor.op.get<ir::Attention>()),
      output(anchor.outputs[0]),
      batch(q.shape[0]),
      heads(q.shape[1]),
      queries(q.shape[2]),
      keys(k.shape[2]),
      head_size(static_cast<int>(q.shape[3].value())),
      value_size(static_cast<int>(v.shape[3].value())),
      heads_per_key_head(sharing),
      has_key_bias(bias && is_same_for_queries(bias) && is_same_for_queries(keep)) {}

int FlashAttention::bias_registers(int block_keys) const {
  return (has_full_bias() ? block_keys * (byte_size(bias->type) + (keep ? 2 : 0)) / 8 : 0) +
         (spans && !sees_sequence(op, *this) ? 8 : 0);
}

int FlashAttention::table_bytes(int64_t table_keys) const {
  return has_key_bias ? static_cast<int>(table_keys) * (keep ? 8 : 4) : 0;
}

int FlashAttention::whole_table_bytes(int block_keys) const {
  return has_key_bias ? table_bytes(round_up(keys.range().max, block_keys)) : 0;
}

int FlashAttention::value_columns() const {
  return static_cast<int>(round_up(value_size, int64_t{8} * byte_size(q.type)));
}

std::optional<FlashAttention> as_flash_attention(const Problem& problem, FlashLimits limits) {
  const lower::Anchor& anchor = *problem.region.anchor;
  if (!anchor.op.is<ir::Attention>()) return {};
  const AttentionViews in = attention_views(anchor);
  const DataType type = in.q.type;
  const bool has_tensor_cores = type == DataType::kF32 ? problem.allow_tf32 : byte_size(type) == 2;
  if (!problem.target.has_mma_for(type) || !has_tensor_cores || anchor.outputs[0].type != type) return {};
  const auto fits = [&](const Dim& size) {
    return size.is_constant() && size.value() > 0 && size.value() <= limits.head;
  };
  if (!fits(in.q.shape[3]) || !fits(in.v.shape[3]) || (in.keep && !in.bias)) return {};
  const std::optional<Dim> sharing = ir::exact_div(in.q.shape[1], in.k.shape[1]);
  if (!sharing || !sharing->is_constant() || sharing->is(0)) return {};
  FlashAttention a(anchor, sharing->value());
  a.has_key_bias = a.has_key_bias && a.keys.range().max <= limits.tabled_keys;
  return a;
}

double mean_key_blocks(const Problem& problem, const FlashAttention& a, int block_keys, int tile_queries) {
  const auto all = static_cast<double>(ceil_div(tile_keys(problem, a, tile_queries), block_keys));
  if (!a.op.causal) return all;
  const int64_t seen = problem.at(a.keys) - problem.at(a.queries) / 2 + std::max(block_keys, tile_queries) / 2;
  return std::min(all, std::max(static_cast<double>(seen) / block_keys, 1.0));
}

double streaming_us(const Problem& problem, const FlashAttention& a) {
  const int64_t rows = problem.at(a.batch * a.k.shape[1]) * tile_keys(problem, a, INT32_MAX);
  return static_cast<double>(rows * (a.head_size + a.value_size) * byte_size(a.q.type)) /
         problem.target.memory_bytes_per_us;
}

double at_least_streaming(const Problem& problem, const FlashAttention& a, double estimate_us) {
  return problem.at(a.queries) > 16 ? estimate_us : std::max(estimate_us, 2.5 + 1.2 * streaming_us(problem, a));
}

void write_flash_constants(KernelSource& source, const FlashAttention& a, int block_keys, int value_columns) {
  const bool is_capped = a.op.cap > 0;
  source.alias("In", a.q.type);
  source.constants({{"kKeys", block_keys},
                    {"kHeadSize", a.head_size},
                    {"kValueSize", a.value_size},
                    {"kValueColumns", value_columns},
                    {"kOutputRun", run_of(a.output)},
                    {"kHeadsPerKeyHead", a.heads_per_key_head}});
  source.line("constexpr float kScale = {}, kCapScale = {};",
              real_literal(DataType::kF32, (is_capped ? a.op.cap : a.op.scale) * std::numbers::log2e),
              real_literal(DataType::kF32, is_capped ? a.op.scale / a.op.cap : 1));
  source.flag("kCapped", is_capped);
  source.flag("kKeyBias", a.has_key_bias);
  source.flag("kFullBias", a.has_full_bias());
  write_attention_views(source, a.op, a);
  write_row_function(source, "CAM_DEVICE auto* output_row", a.output, packs_queries(a));
}

Dim write_query_tiles(KernelSource& source, const FlashAttention& a, int tile_queries) {
  const Dim query_blocks = ir::ceil_div(a.queries, tile_queries);
  source.add_divisor("query_blocks", query_blocks);
  source.add_divisor("heads", a.heads);
  return a.batch * a.heads * query_blocks;
}

Offer flash_offer(const FlashAttention& a, std::string tactic, double estimate_us, std::function<Launch()> emit) {
  return {std::move(tactic), estimate_us, [type = a.q.type, emit = std::move(emit)](Candidate& candidate) {
            candidate.precision = precision_name(type);
            candidate.launches = {emit()};
          }};
}

bool suits_tma(const FlashAttention& a) {
  const auto suits = [](const View& view) { return run_of(view) == 8 && has_forward_strides(view); };
  return suits(a.q) && suits(a.k) && suits(a.v);
}

void add_head_maps(KernelSource& source, const FlashAttention& a, int queries, int keys) {
  add_head_map(source, "q", a.q, queries, false, packs_queries(a));
  add_head_map(source, "k", a.k, keys, joins_keys(a), packs_keys(a));
  add_head_map(source, "v", a.v, keys, joins_heads(a.v), packs_keys(a));
}

int key_row_bytes(const FlashAttention& a) { return shared_row_bytes(depth_bytes(a), true); }

// TF32 values are read without ldmatrix, in a way that needs the spare bytes.
int value_row_bytes(const FlashAttention& a) {
  return shared_row_bytes(a.value_columns() * byte_size(a.q.type), byte_size(a.q.type) == 2);
}

double mma_block_cycles(const FlashAttention& a, int block_keys, int tiles) {
  // A warp's tiles share their reads of the keys and values.
  const double products = (depth_bytes(a) + a.value_columns() * byte_size(a.q.type)) / 64.0 * (1 + tiles);
  return block_keys * (5.0 * tiles + 1.8 * products) + 128 * tiles;
}

void write_mma_operands(KernelSource& source, const FlashAttention& a, int tiles) {
  source.constants({{"kTiles", tiles},
                    {"kKeyRowBytes", key_row_bytes(a)},
                    {"kValueRowBytes", value_row_bytes(a)},
                    {"kQueryRun", run_of(a.q)},
                    {"kKeyRun", run_of(a.k)},
                    {"kValueRun", run_of(a.v)}});
  write_row_function(source, "CAM_DEVICE auto* query_row", a.q, packs_queries(a));
  write_row_function(source, "CAM_DEVICE auto* key_row", a.k, packs_keys(a));
  write_row_function(source, "CAM_DEVICE auto* value_row", a.v, packs_keys(a));
}

bool suits_wgmma(const FlashAttention& a, const Target& target) { return target.has_wgmma() && suits_tma(a); }

double tma_key_cycles(const FlashAttention& a) {
  return row_cycles(a.head_size, joins_keys(a)) + row_cycles(a.value_size, joins_heads(a.v));
}

void write_wgmma_operands(KernelSource& source, const FlashAttention& a, int block_keys, int value_columns,
                          int column_groups, bool holds_queries) {
  add_head_maps(source, a, 64, block_keys);
  write_flash_constants(source, a, block_keys, value_columns);
  source.constant("kValuePanels", int64_t{column_groups} * panels(value_columns));
  source.flag("kJoinedKeys", joins_keys(a));
  source.flag("kJoinedValues", joins_heads(a.v));
  write_wgmma(source, "score_wgmma", a.q.type, block_keys, holds_queries ? WgmmaForm::kRegisterA : WgmmaForm::kSharedA);
  write_wgmma(source, "value_wgmma", a.q.type, value_columns, WgmmaForm::kRegisterA, {.b = true});
}

}  // namespace cam::cuda
