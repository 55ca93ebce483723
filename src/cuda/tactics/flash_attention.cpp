// Both flash-attention tactics. They share the generated half of kernels/attention.cuh.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "cuda/codegen/expression.h"
#include "cuda/codegen/wgmma_text.h"
#include "cuda/tactics/product.h"
#include "cuda/tactics/tensor_core.h"

namespace cam::cuda {
namespace {

using lower::View;

constexpr int64_t kMostStagedKeys = 4096;

struct Attention {
  ir::Attention op;
  View q, k, v, output;
  std::optional<View> bias;
  Dim batch, heads, queries, keys;
  int head_size = 0, value_size = 0;
  int64_t heads_per_key_head = 1;

  bool has_key_bias() const {
    return bias && (bias->shape[2].is(1) || bias->strides[2].is(0)) && keys.range().max <= kMostStagedKeys;
  }
  int bias_bytes(int block_keys) const {
    return has_key_bias() ? 4 * static_cast<int>(round_up(keys.range().max, block_keys)) : 0;
  }
};

bool has_aligned_rows(const View& view) {
  if (!view.shape[3].is_constant() || view.shape[3].is(0) || view.shape[3].value() > 256) return false;
  bool aligned = view.shape[3].value() % 8 == 0 && view.offset.known_multiple() % 8 == 0;
  for (int axis = 0; axis < 3; ++axis) {
    aligned = aligned && (view.shape[axis].is(1) || view.strides[axis].known_multiple() % 8 == 0);
  }
  return aligned;
}

std::optional<Attention> as_attention(const lower::Region& region) {
  if (!region.anchor || !region.anchor->op.is<ir::Attention>()) return {};
  const lower::Anchor& anchor = *region.anchor;
  Attention a{anchor.op.get<ir::Attention>(), anchor.inputs[0], anchor.inputs[1], anchor.inputs[2], anchor.outputs[0]};
  if (!is_float(a.q.type) || byte_size(a.q.type) != 2 || a.output.type != a.q.type) return {};
  if (!std::ranges::all_of(std::array{&a.q, &a.k, &a.v, &a.output},
                           [](const View* view) { return has_aligned_rows(*view); })) {
    return {};
  }
  const std::optional<Dim> sharing = ir::exact_div(a.q.shape[1], a.k.shape[1]);
  if (!sharing || !sharing->is_constant() || sharing->is(0)) return {};
  if (anchor.inputs.size() > 3) {
    a.bias = anchor.inputs[3];
    a.bias->shape.resize(4, 1);  // Of rank 0.
    a.bias->strides.resize(4, 0);
  }
  a.batch = a.q.shape[0];
  a.heads = a.q.shape[1];
  a.queries = a.q.shape[2];
  a.keys = a.k.shape[2];
  a.head_size = static_cast<int>(a.q.shape[3].value());
  a.value_size = static_cast<int>(a.v.shape[3].value());
  a.heads_per_key_head = sharing->value();
  return a;
}

std::string address_text(KernelSource& source, const View& view, std::initializer_list<const char*> names) {
  Dim offset = view.offset;
  size_t axis = 0;
  for (const char* name : names) {
    offset = offset + source.variable(name, view.shape[axis]) * view.strides[axis];
    ++axis;
  }
  return str("{} + {}", source.pointer(view.buffer, view.type), source.index(offset));
}

void write_row_function(KernelSource& source, std::string_view name, const View& view) {
  source.line("CAM_DEVICE In* {}_row(const Params& p, int batch, int head, int row) {{", name);
  source.line("return {};", address_text(source, view, {"batch", "head", "row"}));
  source.line("}}");
}

// Returns the grid.
Dim write_common(KernelSource& source, const Attention& a, int block_keys, int block_queries, int value_columns) {
  const Dim query_blocks = ir::ceil_div(a.queries, block_queries);
  source.add_divisor("query_blocks", query_blocks);
  source.add_divisor("heads", a.heads);
  source.alias("In", a.q.type);
  source.constant("kKeys", block_keys);
  source.constant("kHeadSize", a.head_size);
  source.constant("kValueSize", a.value_size);
  source.constant("kValueColumns", value_columns);
  source.constant("kHeadsPerKeyHead", a.heads_per_key_head);
  source.line("constexpr float kScale = {};", real_literal(DataType::kF32, a.op.scale * std::numbers::log2e));
  source.flag("kCausal", a.op.causal);
  source.flag("kKeyBias", a.has_key_bias());
  source.flag("kFullBias", a.bias && !a.has_key_bias());
  source.line("CAM_DEVICE int query_count(const Params& p) {{ return {}; }}", source.index(a.queries));
  source.line("CAM_DEVICE int key_count(const Params& p) {{ return {}; }}", source.index(a.keys));
  source.line("CAM_DEVICE float bias_at(const Params& p, int batch, int head, int query, int key) {{");
  source.line("return {};",
              a.bias ? str("load_value({})", address_text(source, *a.bias, {"batch", "head", "query", "key"})) : "0");
  source.line("}}");
  write_row_function(source, "output", a.output);
  return a.batch * a.heads * query_blocks;
}

// ---- wgmma

struct Config {
  int keys = 64, groups = 1, passes = 1, stages = 2;
  bool resident = false, one_block = false;
  int blocks_per_sm = 1;
  double estimate_us = 0;
};

int panels(int size) { return static_cast<int>(ceil_div(size, 64)); }

int shared_bytes(const Attention& a, const Config& c) {
  const int queries = c.groups * c.passes * panels(a.head_size) * 64 * 128;
  const int stage = (panels(a.head_size) + panels(a.value_size)) * c.keys * 128;
  return queries + c.stages * stage + 256 + a.bias_bytes(c.keys);
}

// False if not even one block fits an SM.
bool fit(const Attention& a, const Target& target, Config& c) {
  const int live = c.keys / 2 + (c.one_block ? 0 : 32 * panels(a.value_size)) + c.keys / 8;
  const int registers =
      std::max(live, c.keys / 4 + 32 * panels(a.value_size)) + 32 + (a.bias && !a.has_key_bias() ? c.keys / 2 : 0);
  if (registers > 255 || shared_bytes(a, c) > target.shared_bytes_per_block) return false;
  c.blocks_per_sm = std::min({static_cast<int>(512 / round_up(registers, 8)) / c.groups,
                              target.shared_bytes_per_sm / (shared_bytes(a, c) + 1024), 6});
  return c.blocks_per_sm >= 1;
}

double estimate_us(const Problem& problem, const Attention& a, const Config& c) {
  const Target& target = problem.target;
  const int64_t queries = std::max<int64_t>(problem.at(a.queries), 1);
  const int64_t query_blocks = ceil_div(queries, int64_t{64} * c.groups * c.passes);
  const auto blocks = static_cast<double>(problem.at(a.batch * a.heads) * query_blocks);
  const double passes =
      static_cast<double>(ceil_div(queries, int64_t{64} * c.groups)) / static_cast<double>(query_blocks);
  const auto key_blocks = static_cast<double>(ceil_div(problem.at(a.keys), c.keys));
  // Cycles for one warpgroup and one block of keys.
  const double tensor = c.keys * (ceil_div(a.head_size, 16) / 2.0 + 2.0 * panels(a.value_size));
  const double softmax = c.keys * (a.bias ? 4.5 : 4.0) + (c.one_block ? 30 : 90);
  const double alone = passes * (key_blocks * (tensor + softmax + 350) + 300);
  const double per_sm = std::ceil(blocks / target.sm_count);
  const double bytes = 2.0 * (a.head_size + a.value_size) * (key_blocks * c.keys + 64.0 * c.groups * passes);
  const double busy = per_sm * std::max(c.groups * passes * key_blocks * 0.8 * (tensor + softmax), bytes / 32);
  const double waiting = std::ceil(per_sm / c.blocks_per_sm) * (alone + 1200 + bytes / 128);
  return 1.2 + (std::max(busy, waiting) + 0.6 * std::min(busy, waiting)) / (target.clock_ghz * 1000);
}

std::vector<Config> wgmma_configs(const Problem& problem, const Attention& a) {
  const int64_t most_keys = std::max<int64_t>(a.keys.range().max, 1);
  std::vector<int> sizes = {64, 128};
  for (const int64_t blocks : {1, 2}) {
    if (most_keys > 256 * blocks) continue;
    const auto keys = static_cast<int>(round_up(ceil_div(most_keys, blocks), 16));
    if (std::ranges::count(sizes, keys) == 0 && (blocks == 1 || keys > 64)) sizes.push_back(keys);
  }
  std::vector<Config> configs;
  for (const int keys : sizes) {
    const int64_t blocks = most_keys > 8 * int64_t{keys} ? 9 : ceil_div(most_keys, keys);
    for (const int groups : {1, 2}) {
      for (const int passes : {0, 1, 2, 3, 4}) {  // 0: one pass, with the keys streamed.
        Config c{.keys = keys,
                 .groups = groups,
                 .passes = std::max(passes, 1),
                 .resident = passes > 0,
                 .one_block = blocks == 1};
        c.stages = c.resident ? static_cast<int>(blocks) : 2;
        const bool has_idle_work = int64_t{64} * (groups * c.passes - 1) >= std::max<int64_t>(problem.at(a.queries), 1);
        if ((c.resident ? blocks > 8 : blocks <= 2) || has_idle_work || !fit(a, problem.target, c)) continue;
        c.estimate_us = estimate_us(problem, a, c);
        configs.push_back(c);
      }
    }
  }
  std::ranges::stable_sort(configs, {}, &Config::estimate_us);
  return configs;
}

void add_head_map(KernelSource& source, std::string name, const View& view, int rows) {
  TensorMap map{.type = view.type, .sizes = {view.shape[3]}, .box = {64, rows, 1, 1}, .swizzle_bytes = 128};
  for (const int axis : {2, 1, 0}) {
    map.sizes.push_back(view.shape[axis]);
    map.stride_bytes.push_back(2 * (view.shape[axis].is(1) ? view.shape[3] : view.strides[axis]));
  }
  source.add_tensor_map(std::move(name), view.buffer, 2 * view.offset, std::move(map));
}

bool has_forward_strides(const View& view) {
  for (int axis = 0; axis < 3; ++axis) {
    if (!view.shape[axis].is(1) && view.strides[axis].typical() <= 0) return false;
  }
  return true;
}

Launch emit_wgmma(const Attention& a, const Config& c) {
  KernelSource source;
  add_head_map(source, "q", a.q, 64);
  add_head_map(source, "k", a.k, c.keys);
  add_head_map(source, "v", a.v, c.keys);
  const Dim grid = write_common(source, a, c.keys, 64 * c.groups * c.passes, 64 * panels(a.value_size));
  source.constant("kGroups", c.groups);
  source.constant("kPasses", c.passes);
  source.constant("kStages", c.stages);
  source.flag("kResident", c.resident);
  source.flag("kOneBlock", c.one_block);
  write_wgmma(source, "score_wgmma", a.q.type, c.keys, WgmmaForm::kSharedA);
  write_wgmma(source, "value_wgmma", a.q.type, 64, WgmmaForm::kRegisterATransposedB);
  source.include("wgmma_attention.cuh");
  source.line("CAM_KERNEL({}, {}) wgmma_attention(CAM_PARAMS Params p) {{ run_attention(p); }}", 128 * c.groups,
              c.blocks_per_sm);
  Launch launch = source.finish("wgmma_attention");
  launch.grid[0] = grid;
  launch.threads = 128 * c.groups;
  launch.shared_bytes = shared_bytes(a, c);
  return launch;
}

}  // namespace

std::vector<Candidate> propose_wgmma_attention(const Problem& problem) {
  const std::optional<Attention> a = as_attention(problem.region);
  if (!problem.target.is_hopper() || !a) return {};
  if (!has_forward_strides(a->q) || !has_forward_strides(a->k) || !has_forward_strides(a->v)) return {};
  std::vector<Candidate> candidates;
  for (const Config& c : wgmma_configs(problem, *a)) {
    if (static_cast<int>(candidates.size()) == problem.wanted) break;
    candidates.push_back({.tactic = str("wgmma_attention {}x{} g{} {}", 64 * c.groups * c.passes, c.keys, c.groups,
                                        c.resident ? "resident" : "streamed"),
                          .precision = precision_name(a->q.type),
                          .estimate_us = c.estimate_us,
                          .launches = {emit_wgmma(*a, c)}});
  }
  return candidates;
}

std::vector<Candidate> propose_mma_attention(const Problem& problem) {
  const std::optional<Attention> a = as_attention(problem.region);
  if (!a) return {};
  const int value_columns = static_cast<int>(round_up(a->value_size, 32));
  const int keys = value_columns > 128 || a->keys.range().max <= 32 ? 32 : 64;
  const int key_row_bytes = 2 * static_cast<int>(round_up(a->head_size, 16)) + 16;

  KernelSource source;
  const Dim grid = write_common(source, *a, keys, 64, value_columns);
  write_row_function(source, "query", a->q);
  write_row_function(source, "key", a->k);
  write_row_function(source, "value", a->v);
  source.include("mma_attention.cuh");
  source.line("CAM_KERNEL(128, 1) mma_attention(CAM_PARAMS Params p) {{ run_attention(p); }}");
  Launch launch = source.finish("mma_attention");
  launch.grid[0] = grid;
  launch.shared_bytes = (64 + keys) * key_row_bytes + keys * (2 * value_columns + 16) + a->bias_bytes(keys);
  if (launch.shared_bytes > problem.target.shared_bytes_per_block) return {};

  const double per_sm = std::ceil(static_cast<double>(problem.at(grid)) / problem.target.sm_count);
  const auto key_blocks = static_cast<double>(ceil_div(problem.at(a->keys), keys));
  const double block_cycles = keys * (5 + (a->head_size + value_columns) / 16.0);
  const double cycles = 800 + key_blocks * std::max(block_cycles + 900, per_sm * block_cycles);
  return {{.tactic = str("mma_attention 64x{}", keys),
           .precision = precision_name(a->q.type),
           .estimate_us = 1.5 + cycles / (problem.target.clock_ghz * 1000),
           .launches = {std::move(launch)}}};
}

}  // namespace cam::cuda
