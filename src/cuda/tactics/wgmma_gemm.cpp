#include <algorithm>
#include <array>
#include <memory>
#include <set>

#include "cuda/codegen/used_rows.h"
#include "cuda/codegen/wgmma_text.h"
#include "cuda/settled.h"
#include "cuda/tactics/product_sources.h"
#include "cuda/tactics/swapped_product.h"
#include "cuda/tactics/tactic.h"
#include "cuda/tactics/tma_operands.h"
#include "cuda/tactics/wgmma_config.h"

namespace cam::cuda {
namespace {

// What a step costs beyond its bytes, in bytes: to the tensor cores, and to TMA, whose limit is the number of rows.
constexpr int kStepCost = 24;
constexpr int kGatheringStepCost = 256;
constexpr int kMostFewRows = 48;
constexpr int kLeastTradedColumns = 32;
constexpr int kTradingInstructions = 6;  // For each sum that a quad of threads trades.

// One way to bring the factors into shared memory, and the settings that it allows.
struct Loading {
  std::vector<TmaTerm> terms;
  WgmmaWork work;
  std::vector<WgmmaConfig> configs;
};

// The longest step that wastes little on padding, given each step's fixed cost in bytes.
int choose_step_bytes(const Product& product, const std::vector<TmaTerm>& terms, int fixed_cost) {
  if (terms[0].transposes.a && product.type == DataType::kF32) return 128;  // Registers take a step in halves.
  constexpr std::array kLengths = {128, 64, 32};
  return *std::ranges::min_element(
      kLengths, {}, [&](int bytes) { return step_count(terms, product.type, bytes) * (bytes + fixed_cost); });
}

// The columns of one 16-byte store. A thread that made two would write half of each sector at a time.
int lane_limit(const lower::Region& region, const WgmmaTransposes& transposes) {
  int bytes = 1;
  for (const lower::Store& store : region.stores) bytes = std::max(bytes, byte_size(store.type));
  return region.anchor->summary_store >= 0 || transposes.b ? 8 : std::max(16 / bytes, 4);
}

WgmmaWork work_of(const Problem& problem, const Product& product, const std::vector<TmaTerm>& terms, int step_bytes,
                  const std::optional<Patch>& patch) {
  const lower::Anchor& anchor = *problem.region.anchor;
  WgmmaWork work{.batch = std::max<int64_t>(problem.at(product.batch), 1),
                 .m = std::max<int64_t>(problem.at(product.m), 1),
                 .n = product.n.value() * product.products(),
                 .products = product.products(),
                 .transposes = terms[0].transposes,
                 .a_in_registers = terms[0].transposes.a && product.type == DataType::kF32,
                 .step_bytes = step_bytes,
                 .widest_lane = widest_lane(product, lane_limit(problem.region, terms[0].transposes)),
                 .needs_summaries = anchor.summary_store >= 0,
                 .folded_norms = static_cast<int>(anchor.norms.size()),
                 .batched_b = !terms[0].b_batch_stride.is(0),
                 .epilogue = epilogue_cost(problem),
                 .is_grouped = terms[0].is_grouped,
                 .patch = patch};
  work.steps = step_count(terms, product.type, work.step_bytes) / work.taps();
  const bool is_odd = work.n % 2 == 1 && work.n > kLeastTradedColumns;
  work.columns_in_order = work.transposes.b || is_odd;
  if (work.columns_in_order) work.widest_lane = is_odd || work.widest_lane == 8 ? 8 : 2;
  if (work.columns_in_order && work.widest_lane == 8)
    work.epilogue.instructions += (is_odd ? 3 : 1) * kTradingInstructions;
  // The other rows keep whatever shared memory held, and a NaN there would start the mending of gaps.
  if (const int64_t most = product.m.range().max; most <= kMostFewRows && !work.transposes.a &&
                                                  !has_gaps(problem.region) &&
                                                  std::ranges::none_of(terms, &TmaTerm::has_pixels))
    work.few_rows = static_cast<int>(round_up(std::max<int64_t>(most, 1), 8));
  if (anchor.twin) work.constant_b = is_settled(problem.buffers, anchor.twin->buffer);
  for (const lower::FoldedNorm& norm : anchor.norms) work.summary_registers += summary_registers(norm);
  if (patch) {
    work.width = std::max<int64_t>(problem.at(terms[0].axes[0].output), 1);
    work.height = std::max<int64_t>(problem.at(terms[0].axes[1].output), 1);
  }
  for (const Factors& factors : product.terms) {
    work.constant_b = work.constant_b && is_settled(problem.buffers, factors.b.buffer);
    work.a_bytes += problem.at(ir::element_count(factors.a.shape)) * byte_size(product.type);
  }
  return work;
}

// The most column tiles, dividing their number, whose part of B stays in L2 while all the rows pass.
int64_t band_tiles(const WgmmaWork& work, const WgmmaConfig& c, int64_t column_tiles, const Target& target) {
  const int64_t tile_bytes = int64_t{c.tile_n} * c.pair_n * work.steps * work.step_bytes;
  if (c.resident_b || work.is_grouped) return column_tiles;
  const int64_t fewest = work.a_bytes <= target.l2_bytes / 3 ? 1 : 4;  // Each band reads all of A.
  for (int64_t tiles = column_tiles; tiles >= fewest; --tiles) {
    if (column_tiles % tiles == 0 && tiles * tile_bytes <= target.l2_bytes / 3) return tiles;
  }
  return column_tiles;
}

Launch emit(const Problem& problem, const Product& product, const Loading& loading, const WgmmaConfig& c) {
  const WgmmaWork& work = loading.work;
  const TmaTiling tiling{c.tile_m(), c.tile_n, work.step_bytes, work.columns_in_order ? 2 : c.lane,
                         c.pair_m,   c.pair_n, work.patch,      work.few_rows};
  const Patch patch = work.patch.value_or(Patch{.is_line = true});
  const int64_t column_tiles = ceil_div(work.n, int64_t{c.tile_n} * c.pair_n);
  const int64_t band = band_tiles(work, c, column_tiles, problem.target);
  const Dim row_tiles = row_tile_count(product, loading.terms, tiling);
  const Dim tiles = product.batch * row_tiles * column_tiles;

  KernelSource source;
  write_tma_loads(source, product, loading.terms, tiling);
  source.add_prefetch("later_weights");
  source.add_backwards("backwards");
  source.add_int32("tiles", tiles);
  source.add_divisor("row_tiles", row_tiles);
  // Patches of a narrow picture cover far more rows than it has. Unread, this refuses a run that would overflow them.
  if (work.patch && row_tiles.range().max == ir::kUnbounded) source.add_int32("covered_rows", row_tiles * c.tile_m());
  for (const auto& [name, value] : {std::pair<std::string_view, int64_t>{"kTileN", c.tile_n},
                                    {"kGroups", c.groups},
                                    {"kRowBlocks", c.row_blocks},
                                    {"kStages", c.stages},
                                    {"kStepBytes", work.step_bytes},
                                    {"kAllSteps", work.steps},
                                    {"kRowsA", a_rows(work, c)},
                                    {"kBytesA", a_stage_bytes(work, c)},
                                    {"kTapsX", patch.taps_x},
                                    {"kTapsY", patch.taps_y},
                                    {"kTapRowsX", patch.dilation_x},
                                    {"kTapRowsY", patch.dilation_y * patch.input_width(c.tile_m())},
                                    {"kRunRows", patch.pixels_between_runs(c.tile_m())},
                                    {"kConvolutionGroups", work.is_grouped ? work.batch : 1},
                                    {"kSplit", c.split},
                                    {"kPairM", c.pair_m},
                                    {"kPairN", c.pair_n},
                                    {"kColumnsAhead", c.columns_ahead},
                                    {"kPointsAhead", c.points_ahead},
                                    {"kPointGroups", point_groups(work, c)},
                                    {"kMomentBytes", moment_bytes(work, c)},
                                    {"kBandTiles", band},
                                    {"kBands", column_tiles / band},
                                    {"kSharedBytes", shared_bytes(work, c)}}) {
    source.constant(name, value);
  }
  source.flag("kBatched", !product.batch.is(1));
  source.flag("kTransposedA", work.transposes.a);
  source.flag("kTransposedB", work.transposes.b);
  source.flag("kColumnsInOrder", work.columns_in_order);
  source.flag("kPingPong", c.ping_pong);
  source.flag("kResidentB", c.resident_b);
  source.flag("kRowsLate", c.rows_late);
  source.flag("kEarlyB", work.constant_b);
  source.constant("kConsumerRegisters", c.consumer_registers());
  if (work.a_in_registers) source.line("#define CAM_A_IN_REGISTERS");
  write_wgmma(source, "wgmma", product.type, c.tile_n,
              work.a_in_registers ? WgmmaForm::kRegisterA : WgmmaForm::kSharedA, work.transposes);
  write_epilogue(source, problem, product, c.lane);
  define_used_rows(source, problem.region, problem.buffers);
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

std::vector<Loading> loadings_of(const Problem& problem, const Product& product) {
  std::vector<TmaTerm> terms = tma_terms(product).value_or(std::vector<TmaTerm>());
  if (terms.empty() || !problem.target.has_wgmma()) return {};
  std::vector<Loading> loadings;
  const auto add = [&](const std::optional<Patch>& patch) {
    const int shorter = choose_step_bytes(product, terms, kStepCost / (patch ? patch->taps() : 1));
    const int longer = choose_step_bytes(product, terms, kGatheringStepCost);
    for (const int step_bytes : std::set{shorter, longer}) {
      const WgmmaWork work = work_of(problem, product, terms, step_bytes, patch);
      loadings.push_back({terms, work, wgmma_configs(work, problem.target)});
    }
  };
  // The rows that patches cover, past the edges too, are counted in 32 bits.
  const std::optional<Patch> patch = patch_of(terms);
  if (patch && !needs_64_bits(row_tile_count(product, terms, {.tile_m = 256, .patch = patch}) * 256)) add(patch);
  for (TmaTerm& term : terms) merge_taps_along_x(term, product.type);
  add(std::nullopt);
  return loadings;
}

Offers offers_as_posed(const Problem& problem) {
  const std::optional<Product> product = as_product(problem.region, problem.target, problem.allow_tf32);
  if (!product) return {};
  const auto loadings = std::make_shared<const std::vector<Loading>>(loadings_of(problem, *product));
  std::vector<std::pair<const Loading*, const WgmmaConfig*>> choices;
  for (const Loading& loading : *loadings) {
    for (const WgmmaConfig& config : loading.configs) choices.emplace_back(&loading, &config);
  }
  std::ranges::stable_sort(choices, {}, [](const auto& choice) { return choice.second->estimate_us; });
  choices.resize(std::min<size_t>(choices.size(), problem.wanted));

  Offers offers;
  for (const auto& choice : choices) {
    offers.push_back({"wgmma_gemm " + name_of(choice.first->work, *choice.second), choice.second->estimate_us,
                      [&problem, product, loadings, choice](Candidate& candidate) {
                        candidate.precision = precision_name(product->type);
                        candidate.launches = {emit(problem, *product, *choice.first, *choice.second)};
                      }});
  }
  return offers;
}

}  // namespace

std::vector<WgmmaChoice> wgmma_choices(const Problem& problem) {
  std::vector<WgmmaChoice> choices;
  const std::optional<Product> product = as_product(problem.region, problem.target, problem.allow_tf32);
  if (!product) return choices;
  for (const Loading& loading : loadings_of(problem, *product)) {
    for (const WgmmaConfig& config : loading.configs) choices.push_back({loading.work, config});
  }
  return choices;
}

Offers offer_wgmma_gemm(const Problem& problem) {
  if (!needs_swapping(problem.region)) return offers_as_posed(problem);
  Offers offers;
  const auto swapped = std::make_shared<const SwappedProblem>(problem);
  for (Offer& offer : offers_as_posed(swapped->problem)) {
    offers.push_back({offer.tactic + " swapped", offer.estimate_us,
                      [swapped, describe = std::move(offer.describe)](Candidate& candidate) { describe(candidate); }});
  }
  return offers;
}

}  // namespace cam::cuda
