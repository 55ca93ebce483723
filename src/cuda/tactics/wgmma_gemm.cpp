#include <algorithm>
#include <array>

#include "cuda/codegen/wgmma_text.h"
#include "cuda/tactics/tensor_core.h"
#include "cuda/tactics/tma_operands.h"
#include "cuda/tactics/wgmma_config.h"

namespace cam::cuda {
namespace {

// The longest step that wastes little on padding. Each step also has a fixed cost, worth about 24 bytes.
int choose_step_bytes(const Product& product, const std::vector<TmaTerm>& terms) {
  constexpr std::array kLengths = {128, 64, 32};
  return *std::ranges::min_element(kLengths, {},
                                   [&](int bytes) { return step_count(terms, product.type, bytes) * (bytes + 24); });
}

WgmmaWork work_of(const Problem& problem, const Product& product, const std::vector<TmaTerm>& terms) {
  const lower::Anchor& anchor = *problem.region.anchor;
  const bool stores_bytes_only =
      std::ranges::all_of(problem.region.stores, [](const lower::Store& store) { return byte_size(store.type) == 1; });
  WgmmaWork work{.batch = std::max<int64_t>(problem.at(product.batch), 1),
                 .m = std::max<int64_t>(problem.at(product.m), 1),
                 .n = product.n.value(),
                 .step_bytes = choose_step_bytes(product, terms),
                 .widest_lane = widest_lane(product, stores_bytes_only ? 16 : 8),
                 .needs_summaries = anchor.summary_store >= 0,
                 .folded_norms = static_cast<int>(anchor.norms.size()),
                 .epilogue = epilogue_cost(problem, product)};
  work.steps = step_count(terms, product.type, work.step_bytes);
  for (const Factors& factors : product.terms) {
    work.constant_b = work.constant_b && problem.buffers[factors.b.buffer].is_constant();
    work.a_bytes += problem.at(ir::element_count(factors.a.shape)) * byte_size(product.type);
  }
  return work;
}

// The most column tiles, dividing their number, whose part of B stays in L2 while all the rows pass.
int64_t band_tiles(const WgmmaWork& work, const WgmmaConfig& c, int64_t column_tiles, const Target& target) {
  const int64_t tile_bytes = int64_t{c.tile_n} * c.pair_n * work.steps * work.step_bytes;
  if (c.resident_b) return column_tiles;
  for (int64_t tiles = column_tiles; tiles >= 4; --tiles) {
    if (column_tiles % tiles == 0 && tiles * tile_bytes <= target.l2_bytes / 3) return tiles;
  }
  return column_tiles;
}

Launch emit(const Problem& problem, const Product& product, const std::vector<TmaTerm>& terms, const WgmmaWork& work,
            const WgmmaConfig& c) {
  const int64_t column_tiles = ceil_div(work.n, int64_t{c.tile_n} * c.pair_n);
  const int64_t band = band_tiles(work, c, column_tiles, problem.target);
  const Dim row_tiles = ir::ceil_div(product.m, c.tile_m() * c.pair_m);
  const Dim tiles = product.batch * row_tiles * column_tiles;

  KernelSource source;
  write_tma_loads(source, product, terms, {c.tile_m(), c.tile_n, work.step_bytes, c.lane, c.pair_m, c.pair_n});
  source.add_int32("tiles", tiles);
  source.add_divisor("row_tiles", row_tiles);
  for (const auto& [name, value] : {std::pair<std::string_view, int64_t>{"kTileN", c.tile_n},
                                    {"kGroups", c.groups},
                                    {"kRowBlocks", c.row_blocks},
                                    {"kStages", c.stages},
                                    {"kStepBytes", work.step_bytes},
                                    {"kAllSteps", work.steps},
                                    {"kSplit", c.split},
                                    {"kPairM", c.pair_m},
                                    {"kPairN", c.pair_n},
                                    {"kColumnsAhead", c.columns_ahead},
                                    {"kPointsAhead", c.points_ahead},
                                    {"kBandTiles", band},
                                    {"kBands", column_tiles / band},
                                    {"kSharedBytes", shared_bytes(work, c)}}) {
    source.constant(name, value);
  }
  source.flag("kBatched", !product.batch.is(1));
  source.flag("kPingPong", c.ping_pong);
  source.flag("kResidentB", c.resident_b);
  source.flag("kEarlyB", work.constant_b);
  source.constant("kConsumerRegisters", c.consumer_registers());
  write_wgmma(source, "wgmma", product.type, c.tile_n, WgmmaForm::kSharedA);
  write_epilogue(source, problem, product, c.lane);
  source.include("wgmma_gemm.cuh");
  source.line("CAM_KERNEL({}, {}) wgmma_gemm(CAM_PARAMS Params p) {{ run_product(p); }}", c.threads(), c.blocks_per_sm);

  Launch launch = source.finish("wgmma_gemm");
  const Dim clusters = c.split > 1 ? tiles : ir::min(tiles, persistent_clusters(work, c, problem.target));
  launch.grid[0] = clusters * c.cluster();
  launch.cluster[0] = c.cluster();
  launch.threads = c.threads();
  launch.shared_bytes = shared_bytes(work, c);
  return launch;
}

}  // namespace

std::vector<Candidate> propose_wgmma_gemm(const Problem& problem) {
  if (!problem.target.is_hopper()) return {};
  const std::optional<Product> product = as_product(problem.region, problem.target.architecture, problem.allow_tf32);
  const std::optional<std::vector<TmaTerm>> terms = product ? tma_terms(*product) : std::nullopt;
  if (!terms) return {};
  const WgmmaWork work = work_of(problem, *product, *terms);
  std::vector<Candidate> candidates;
  for (const WgmmaConfig& config : wgmma_configs(work, problem.target)) {
    if (static_cast<int>(candidates.size()) == problem.wanted) break;
    candidates.push_back({.tactic = str("wgmma_gemm {}", config),
                          .precision = precision_name(product->type),
                          .estimate_us = config.estimate_us,
                          .launches = {emit(problem, *product, *terms, work, config)}});
  }
  return candidates;
}

}  // namespace cam::cuda
