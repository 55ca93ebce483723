#include "cuda/tactics/mma_config.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cuda/tactics/product_sources.h"
#include "cuda/tactics/tma_operands.h"

namespace cam::cuda {
namespace {

using Reading = Copying::Reading;

constexpr int kMostSplitBlocks = 512;
constexpr int kLeastSplitBytes = 256;  // Of K, in each part.
constexpr int kMostStages = 8;
constexpr int kMostRegisters = 255;
constexpr int kMostRegistersAhead = 24;
constexpr int kRegistersPerSm = 65536;
constexpr int kBlockOverheadBytes = 1024;

constexpr MmaConfig kTiles[] = {
    {256, 128, 4, 2}, {128, 256, 2, 4}, {192, 128, 4, 2}, {128, 192, 4, 2}, {128, 128, 2, 2}, {256, 64, 4, 1},
    {128, 128, 2, 4}, {96, 128, 2, 2},  {128, 96, 4, 1},  {128, 64, 2, 2},  {64, 128, 2, 2},  {64, 64, 2, 2},
    {128, 32, 4, 1},  {64, 32, 4, 1},   {32, 64, 2, 2},   {32, 32, 2, 2},   {32, 32, 2, 1},   {64, 16, 4, 1}};

// With no copies to address, a thread has registers for half as many sums again.
constexpr MmaConfig kPersistentTiles[] = {{256, 192, 4, 2}, {192, 256, 2, 4}, {192, 192, 4, 2},
                                          {256, 128, 4, 2}, {128, 256, 2, 4}, {192, 128, 4, 2}};

// Times are in an SM's cycles.
struct Fit {
  double launch_us = 1.2;
  double hopper_tensor_share = 0.64;  // Of the peak, which there only wgmma reaches.
  double tensor_share = 0.9;
  double shared_bytes_per_cycle = 128;
  double cache_bytes_per_cycle = 40;
  double matrix_copy_cycles = 0.04, window_copy_cycles = 0.1;
  double unhidden_share = 0.2;  // Of a step's lesser costs.
  double load_latency = 600, blocking_latency = 900;
  double step_cycles = 70, barrier_cycles = 8;  // The first can hide behind another block's work.
  double two_stage_factor = 1.12;               // The threads' copies then have less than a step to arrive,
  double ample_step_cycles = 1800;              // which is enough if a step of all the SM's blocks takes this long.
  double crowding = 0.3;  // The share of a last, partial wave that lands on SMs that have a block already.
  double block_cycles = 1200;
  double epilogue_lanes = 100;
  double single_store_instructions = 24;  // What a sum costs more where rows of odd length allow no vectors.
  double gather_cycles = 2800, gather_part_cycles = 150, gather_sums_per_cycle = 10;
  double memory_factor = 1.15;
};
constexpr Fit kFit;

// The elements in the widest copy along `axis` that every place allows.
int64_t run_along(const lower::View& view, size_t axis, const Dim& length) {
  if (!view.strides[axis].is(1)) return 0;
  int64_t elements =
      std::gcd(std::gcd<int64_t>(16 / byte_size(view.type), length.known_multiple()), view.offset.known_multiple());
  for (size_t other = 0; other < view.shape.size(); ++other) {
    if (other != axis && !view.shape[other].is(1)) elements = std::gcd(elements, view.strides[other].known_multiple());
  }
  return elements;
}

Copying copying(const lower::View& view, bool k_is_last, const Dim& run) {
  const size_t k_axis = view.shape.size() - (k_is_last ? 1 : 2);
  const size_t row_axis = view.shape.size() - (k_is_last ? 2 : 1);
  const int bytes = byte_size(view.type);
  if (const int64_t elements = run_along(view, k_axis, run); elements > 0)
    return {Reading::kAlongK, static_cast<int>(elements) * bytes};
  if (bytes > 1 && run_along(view, row_axis, view.shape[row_axis]) * bytes == 16) return {Reading::kTransposed, 16};
  return {Reading::kScattered, bytes};
}

// What the price of a setting depends on, at the problem's shape.
struct Work {
  const Problem& problem;
  const Product& product;
  std::vector<TmaTerm> tma = terms_for_mma(problem, product);
  EpilogueCost epilogue = epilogue_cost(problem);
  Copying a = a_copying(product.terms[0]), b = b_copying(*problem.region.anchor, product.terms[0]);
  double memory_bytes = static_cast<double>(problem.at(lower::bytes_moved(problem.region)));

  int64_t steps(const MmaConfig& c) const {
    if (c.by_tma) return step_count(tma, product.type, c.step_bytes);
    int64_t steps = 0;
    for (const Factors& f : product.terms) steps += ceil_div(problem.at(f.k) * byte_size(product.type), c.step_bytes);
    return steps;
  }
  bool has_windows() const {
    const Factors& f = product.terms[0];
    return f.conv && f.k != f.b.shape.back();
  }
  // A thread's copies of each factor then share one address.
  bool has_plain_rows() const {
    const auto is_plain = [](const Copying& c) { return c.reading == Reading::kAlongK && c.bytes == 16; };
    return problem.target.has_async_copy() && product.terms.size() == 1 && !product.is_conv() && is_plain(a) &&
           is_plain(b);
  }
  bool is_blocking() const { return std::min(a.bytes, b.bytes) < (problem.target.has_async_copy() ? 4 : 8); }
};

int input_registers(const Work& work, const MmaConfig& c) {
  const int rows = c.tile_m / c.warps_m / 8;
  return c.tile_n / c.warps_n / 4 * (rows * work.epilogue.loaded_bytes + work.epilogue.column_bytes) / 4;
}

// Its epilogue needs more than its product does: the sums, and the inputs of one group of columns.
int persistent_registers(const Work& work, const MmaConfig& c) {
  constexpr int kSpare = 26, kForNorm = 44, kForRarities = 24;
  const lower::Anchor& anchor = *work.problem.region.anchor;
  const int groups = c.columns(work.product) / c.warps_n / (4 * c.lane);
  const bool has_rarities = anchor.summary_store >= 0 || has_gaps(work.problem.region);
  return c.tile_m * c.tile_n / c.threads() + input_registers(work, c) / work.product.products() / groups + kSpare +
         kForNorm * static_cast<int>(anchor.norms.size()) + (has_rarities ? kForRarities : 0);
}

int registers(const Work& work, const MmaConfig& c) {
  if (c.persistent) return persistent_registers(work, c);
  const int rows = c.tile_m / c.warps_m;
  const int columns = c.tile_n / c.warps_n;
  // Each copy's place is worked out once, unless the copies are made in a loop.
  const int a_copies = std::min(c.tile_m * c.step_bytes / work.a.bytes / c.threads(), work.is_blocking() ? 8 : 64);
  const int b_copies = std::min(c.tile_n * c.step_bytes / work.b.bytes / c.threads(), work.is_blocking() ? 8 : 64);
  const int each = work.has_plain_rows() ? 1 : 2;
  const int places = c.by_tma ? 0 : each * (a_copies + b_copies) + (work.has_windows() ? a_copies / 4 : 0);
  const int held = work.problem.target.has_async_copy() ? 0 : c.stage_bytes() / 4 / c.threads();
  const int narrow = work.is_blocking() ? 32 : 0;
  return rows * columns / 32 + (rows + columns) / 2 + places + held + narrow + (c.split > 1 ? 64 : 36) +
         (c.inputs_ahead ? input_registers(work, c) : 0);
}

// Chooses the stages and the blocks that share an SM. False if not even one block fits.
bool settle(const Work& work, MmaConfig& c) {
  const Target& target = work.problem.target;
  c.inputs_ahead = c.tile_m * c.tile_n <= 64 * 64 && input_registers(work, c) <= kMostRegistersAhead;
  const int needed = registers(work, c);
  if (needed > kMostRegisters) return false;
  const int64_t split = work.problem.at(split_count(work.product, c));
  const int64_t blocks = work.problem.at(tile_count(work.product, c)) * split;
  const int64_t useful =
      c.persistent ? kMostStages : std::clamp<int64_t>(ceil_div(work.steps(c), split) + 1, 2, kMostStages);
  const int most_stages = target.has_async_copy() && !work.is_blocking() ? static_cast<int>(useful) : 2;
  const auto stages_for = [&](int sharing) {
    const int bytes = std::min(target.shared_bytes_per_sm / sharing - (sharing > 1 ? kBlockOverheadBytes : 0),
                               target.shared_bytes_per_block);
    return std::min((bytes - c.barrier_bytes()) / c.stage_bytes(), most_stages);
  };
  const int64_t by_registers = kRegistersPerSm / (round_up(needed, 8) * c.threads());
  if (!c.persistent)
    c.blocks_per_sm = static_cast<int>(std::clamp<int64_t>(ceil_div(blocks, target.sm_count), 1, by_registers));
  const int least_stages = std::min(c.step_bytes == 128 ? 2 : 3, most_stages);
  while (c.blocks_per_sm > 1 && stages_for(c.blocks_per_sm) < least_stages) --c.blocks_per_sm;
  c.stages = stages_for(c.blocks_per_sm);
  return c.stages >= (c.persistent ? 3 : 2);  // It refills a stage a step late.
}

// One block's step, as a share of its SM's time.
double busy_step_cycles(const Work& work, const MmaConfig& c) {
  const Target& target = work.problem.target;
  const double peak = target.fp16_flops_per_us / target.sm_count / (target.clock_ghz * 1000);
  const double share = target.architecture == 90 ? kFit.hopper_tensor_share : kFit.tensor_share;
  const double tensor = 1.0 * c.tile_m * c.tile_n * c.step_bytes / (share * peak);
  const double shared =
      (c.tile_m * (c.warps_n + 1) + c.tile_n * (c.warps_m + 1)) * c.step_bytes / kFit.shared_bytes_per_cycle;
  const double cache = c.stage_bytes() / kFit.cache_bytes_per_cycle;
  const double copies = (work.has_windows() ? kFit.window_copy_cycles : kFit.matrix_copy_cycles) * c.step_bytes *
                        (1.0 * c.tile_m / work.a.bytes + 1.0 * c.tile_n / work.b.bytes);
  const double issuing = c.by_tma ? 0 : copies;
  const double longest = std::max({tensor, shared, cache, issuing});
  return kFit.barrier_cycles + longest + kFit.unhidden_share * (tensor + shared + cache + issuing - longest);
}

double estimate_us(const Work& work, const MmaConfig& c) {
  const Target& target = work.problem.target;
  const auto split = static_cast<double>(work.problem.at(split_count(work.product, c)));
  const double blocks = static_cast<double>(work.problem.at(tile_count(work.product, c))) * split;
  const double steps = std::ceil(static_cast<double>(work.steps(c)) / split);
  const double sums = 1.0 * c.tile_m * c.tile_n;
  const double fed = busy_step_cycles(work, c);
  const bool is_shallow = c.stages == 2 && !c.by_tma && steps > 2 && fed * c.blocks_per_sm < kFit.ample_step_cycles;
  const double busy = fed * (is_shallow ? kFit.two_stage_factor : 1);
  const double storing = work.product.n.known_multiple() % 2 == 0 ? 2 : kFit.single_store_instructions;
  const double epilogue = sums * (work.epilogue.instructions + storing) / kFit.epilogue_lanes;
  const double wait =
      work.is_blocking() ? kFit.blocking_latency : kFit.load_latency / (c.stages - (c.by_tma ? 0.5 : 1));
  const double alone =
      steps * (std::max(busy, wait) + (c.persistent ? 0 : kFit.step_cycles)) + epilogue + kFit.block_cycles;
  const double per_sm = std::ceil(blocks / target.sm_count);
  const double waves = std::ceil(per_sm / c.blocks_per_sm);
  const double busiest = per_sm + (waves > 1 ? kFit.crowding * (waves * c.blocks_per_sm - per_sm) : 0);
  const double shared = busiest * (steps * busy + epilogue) + kFit.block_cycles;
  const double gathering =
      split > 1 ? kFit.gather_cycles + split * (kFit.gather_part_cycles + sums / kFit.gather_sums_per_cycle) : 0;
  const double cycles = std::max(shared, waves * alone) + gathering;
  const double computing_us = cycles / (target.clock_ghz * 1000);
  const double memory_us = kFit.memory_factor * work.memory_bytes / target.memory_bytes_per_us;
  return kFit.launch_us + std::max(computing_us, memory_us) + kFit.unhidden_share * std::min(computing_us, memory_us);
}

// 0 if the tile cannot serve this product.
int lane_of(const Work& work, const MmaConfig& c) {
  const auto has_whole_lines = [](const Copying& copying, int rows) {
    return copying.reading != Reading::kTransposed || rows == 32 || rows % 64 == 0;
  };
  const int columns = c.columns(work.product) / c.warps_n;
  int lane = widest_lane(work.product, std::min(8, columns / 4));
  for (const Factors& f : work.product.terms) {
    const Copying b = b_copying(*work.problem.region.anchor, f);
    if (!has_whole_lines(a_copying(f), c.tile_m) || !has_whole_lines(b, c.tile_n)) return 0;
    if (b.reading == Reading::kTransposed) lane = 2;  // Its columns cannot be permuted.
  }
  const bool lacks_summaries = work.problem.region.anchor->summary_store >= 0 && lane != 8;
  return lacks_summaries || columns % (4 * lane) != 0 ? 0 : lane;
}

void add_feeds(const Work& work, MmaConfig c, std::vector<MmaConfig>& configs) {
  for (const bool by_tma : {true, false}) {
    c.by_tma = by_tma;
    if ((by_tma && work.tma.empty()) || !settle(work, c)) continue;
    c.estimate_us = estimate_us(work, c);
    configs.push_back(c);
  }
}

void add_persistent(const Work& work, std::vector<MmaConfig>& configs) {
  if (work.tma.empty()) return;
  for (MmaConfig c : kPersistentTiles) {
    c.by_tma = c.persistent = true;
    c.lane = lane_of(work, c);
    if (c.lane != 8) continue;
    for (const int step_bytes : {64, 128}) {
      c.step_bytes = step_bytes;
      if (!settle(work, c)) continue;
      c.estimate_us = estimate_us(work, c);
      configs.push_back(c);
    }
  }
}

}  // namespace

std::vector<TmaTerm> terms_for_mma(const Problem& problem, const Product& product) {
  if (!problem.target.has_tma() || problem.target.has_wgmma()) return {};
  std::vector<TmaTerm> terms = tma_terms(product).value_or(std::vector<TmaTerm>{});
  for (TmaTerm& term : terms) {
    if (term.transposes.a || term.transposes.b) return {};
    merge_taps_along_x(term, product.type);
  }
  return terms;
}

Copying a_copying(const Factors& f) {
  if (!f.conv) return copying(f.a, true, f.k);
  const auto elements = static_cast<int>(run_along(f.a, f.a.shape.size() - 1, f.b.shape.back()));
  return {elements > 0 ? Reading::kAlongK : Reading::kScattered, std::max(elements, 1) * byte_size(f.a.type)};
}

Copying b_copying(const lower::Anchor& anchor, const Factors& f) {
  if (f.conv) return copying({f.b.buffer, f.b.type, f.b.offset, {f.b.shape[0], f.k}, {f.k, 1}}, true, f.k);
  const Copying best = copying(f.b, f.transpose_b, f.k);
  // Summaries need eight columns in each thread.
  return best.reading == Reading::kTransposed && anchor.summary_store >= 0 ? Copying{Reading::kScattered, 2} : best;
}

std::string name_of(const MmaConfig& c) {
  return str("{}x{}{} w{} k{} s{}{}", c.tile_m, c.tile_n, c.split > 1 ? str(" split{}", c.split) : "",
             c.warps_m * c.warps_n, c.step_bytes, c.stages, c.by_tma ? " tma" : "");
}

Dim tile_count(const Product& product, const MmaConfig& c) {
  return product.batch * ir::ceil_div(product.m, c.tile_m) * ir::ceil_div(product.n, c.columns(product));
}

Dim split_count(const Product& product, const MmaConfig& c) {
  return ir::max(ir::min(c.split, ir::floor_div(kMostSplitBlocks, ir::max(tile_count(product, c), 1))), 1);
}

Dim partial_sum_bytes(const Product& product, const MmaConfig& c) {
  return ir::min(tile_count(product, c) * c.split, kMostSplitBlocks) * c.tile_m * c.tile_n * 4;
}

std::vector<MmaConfig> mma_configs(const Problem& problem, const Product& product) {
  const Work work{problem, product};
  const int64_t depth_bytes = problem.at(product.terms[0].k) * byte_size(product.type);
  std::vector<MmaConfig> configs;
  for (MmaConfig c : kTiles) {
    c.lane = lane_of(work, c);
    for (const int step_bytes : {64, 128}) {
      if (c.lane == 0 || (step_bytes > 64 && (depth_bytes <= 64 || work.is_blocking()))) break;
      c.step_bytes = step_bytes;
      for (const int split : {1, 2, 3, 4, 6, 8, 16, 32, 64}) {
        c.split = split;
        if (split > 1 && (product.terms.size() > 1 || depth_bytes < int64_t{split} * kLeastSplitBytes ||
                          problem.at(split_count(product, c)) < split))
          break;
        add_feeds(work, c, configs);
      }
    }
  }
  add_persistent(work, configs);
  return configs;
}

}  // namespace cam::cuda
