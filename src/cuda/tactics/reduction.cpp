// Chooses how the rows of a reduction are dealt out: to threads, warps, blocks, clusters or the whole grid.
#include "cuda/codegen/reduction.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "cuda/codegen/loop_nest.h"
#include "cuda/tactics/workload.h"

namespace cam::cuda {
namespace {

using lower::Region;
using Split = RowLayout::Split;

constexpr int kMostOffers = 6;
constexpr int kMostImageOffers = 16;
constexpr int64_t kLeastLongRow = 1 << 15;
constexpr int kLargestCluster = 8;
constexpr int kMostTotalsBytes = 40 << 10;  // Of shared memory.
constexpr int kStreamedBytes = 128;         // That a thread keeps in flight to main memory.
constexpr double kTripsToMemory = 5;        // Its latency under load, in round trips to L2.
constexpr int64_t kLeastPeeled = 128;
constexpr int kMostTradedBytes = 64 << 10;
constexpr double kMostInstructions = 1500;  // Of straight-line code, to bound the time to compile.

// What the pricing needs to know, at the shape being priced.
struct Rows {
  std::vector<Access> accesses;
  int last_outer = 0;
  int64_t count = 0, length = 0;
  int64_t longest = 0;  // At any shape.
  int64_t last_extent = 0;
  int passes = 0, fewest_passes = 0, reductions = 0;
  bool has_inner_stores = false;
  double instructions = 0;  // For each inner point.
  int index_axes = 0;
  int total_bytes = 0;  // Of one row's totals, for all passes.
  // Rows interleave and come from main memory. Few blocks then share much data, and latency bounds their rate.
  bool is_large_image = false;
  int loaded_bytes = 0;  // For each inner point, of what the rows do not share.
};

bool is_inner(const Rows& rows, const Access& access) {
  return std::any_of(access.steps.begin() + rows.last_outer + 1, access.steps.end(),
                     [](int64_t step) { return step != 0; });
}

// A load may move along the row only through an index that it is given, as in a sum of gathered vectors. They are taken
// to follow each other.
void follow_gathers(const Problem& problem, const std::vector<bool>& varies, Rows& rows) {
  const Region& region = problem.region;
  for (Access& access : rows.accesses) {
    if (access.is_store() || is_inner(rows, access)) continue;
    for (const ExprId id : operands_of(region, access.load)) {
      const lower::Expr& index = region.exprs[id];
      if (index.kind != lower::Expr::Kind::kBindIndex || !varies[id]) continue;
      const int64_t step = std::abs(problem.at(ir::stride_of(access.offset, index.variable).value_or(0)));
      if (step <= 1) continue;
      std::fill(access.steps.begin() + rows.last_outer + 1, access.steps.end(), step);
      const auto count = static_cast<double>(problem.at(problem.buffers[access.buffer].count));
      access.bytes = byte_size(access.type) * std::min(count, static_cast<double>(rows.count * rows.length));
    }
  }
}

void measure_traffic(const Target& target, Rows& rows) {
  double interleaved_bytes = 0;
  for (const Access& access : rows.accesses) {
    const int64_t outer_step = access.steps[rows.last_outer];
    if (!is_inner(rows, access) || outer_step == 0) continue;
    if (!access.is_store() && access.steps[rows.last_outer + 1] != 0) rows.loaded_bytes += byte_size(access.type);
    if (outer_step < access.steps[rows.last_outer + 1]) interleaved_bytes += access.bytes;
  }
  rows.is_large_image = interleaved_bytes > static_cast<double>(target.l2_bytes) / 2;
}

Rows measure(const Problem& problem) {
  const Region& region = problem.region;
  const auto middle = region.axes.begin() + region.outer_axes();
  const Dim length = ir::element_count(Shape(middle, region.axes.end()));
  Rows rows{.accesses = accesses_of(region, problem.symbols),
            .last_outer = region.outer_axes() - 1,
            .count = problem.at(ir::element_count(Shape(region.axes.begin(), middle))),
            .length = problem.at(length),
            .longest = length.range().max,
            .last_extent = problem.at(region.axes.back()),
            .index_axes = region.inner_axes};
  rows.passes = static_cast<int>(passes_of(region, false).size());
  rows.fewest_passes = static_cast<int>(passes_of(region, true).size());
  rows.reductions = static_cast<int>(std::ranges::count(region.exprs, lower::Expr::Kind::kReduce, &lower::Expr::kind));
  rows.has_inner_stores =
      std::ranges::any_of(region.stores, [&](const auto& store) { return is_stored_at_inner_points(region, store); });
  const std::vector<bool> varies = varies_along(region, region.outer_axes(), static_cast<int>(region.axes.size()));
  rows.instructions = rows.reductions + (rows.has_inner_stores ? 1 : 0);
  for (size_t id = 0; id < varies.size(); ++id)
    rows.instructions += varies[id] ? instruction_count(region.exprs[id]) : 0;
  for (const Pass& pass : passes_of(region, true)) rows.total_bytes += total_bytes(region, pass);
  follow_gathers(problem, varies, rows);
  measure_traffic(problem.target, rows);
  return rows;
}

// The contiguous bytes that neighbouring threads cover in one access.
double run_bytes(const Rows& rows, const RowLayout& layout, const Access& access) {
  const int64_t inner_step = access.steps.back();
  const int64_t outer_step = access.steps[rows.last_outer];
  const int64_t along =
      std::min<int64_t>(int64_t{layout.low} * (layout.across_rows ? 1 : layout.width), rows.last_extent);
  const int64_t across = int64_t{layout.rows} * (layout.across_rows ? layout.width : 1);
  if (layout.group > 1) return static_cast<double>((outer_step == layout.group ? across : 1) * byte_size(access.type));
  int64_t run = outer_step == 1 ? std::min<int64_t>(across, std::max(32 / layout.low, 1) * layout.totals()) : 1;
  // Where rows interleave, a warp covers several only if its neighbouring threads take them.
  const bool interleaves = layout.low <= std::max<int64_t>(rows.last_extent / layout.width, 1) || rows.index_axes == 1;
  if (inner_step == 1)
    run = outer_step == rows.last_extent && 2 * along > outer_step && interleaves ? outer_step * across : along;
  return static_cast<double>(std::max<int64_t>(run, 1) * byte_size(access.type));
}

// What an access that is swept `times` costs in main memory, in bytes at its full rate. Fitted to an H100.
double memory_bytes(const Target& target, const Rows& rows, const RowLayout& layout, const Access& access, int times) {
  if (!rows.is_large_image || !is_inner(rows, access)) return access.bytes * times;
  // The backward sweep starts in L2, and pieces of a line come more slowly than whole ones.
  const double cached = times > 1 ? std::min(access.bytes, static_cast<double>(target.l2_bytes) / 3) : 0;
  const double run = std::clamp(run_bytes(rows, layout, access), 16.0, 128.0);
  return (access.bytes * times - cached) * (1 + 28 * (1 / run - 1.0 / 128));
}

// Whether it sweeps along whole rows, too long to hold, that lie one after another.
bool streams_rows(const Rows& rows, const RowLayout& layout) {
  return !layout.in_registers && !layout.across_rows && !rows.is_large_image && rows.index_axes == 1;
}

int registers(const Rows& rows, const RowLayout& layout) {
  const int values = layout.steps * layout.width;
  // Streamed vectors stay packed until their turn.
  const int held = streams_rows(rows, layout) ? values * rows.loaded_bytes / 4 + 2 * layout.width : 2 * values;
  return std::min({24 + held + 2 * layout.totals(), 65536 / layout.threads(), layout.in_registers ? 255 : 128});
}

double price(const Problem& problem, const Rows& rows, const RowLayout& layout) {
  const int totals = layout.totals();
  const int64_t per_step = int64_t{layout.members()} * layout.parts * layout.width / totals;
  const auto batches = static_cast<double>(std::max<int64_t>(ceil_div(rows.length, per_step * layout.steps), 1));
  const int passes = layout.spares_passes() ? rows.fewest_passes : rows.passes;
  const int sweeps = layout.in_registers ? 1 : passes + (rows.has_inner_stores ? 1 : 0);

  Workload work{.blocks = static_cast<double>(ceil_div(rows.count, int64_t{layout.rows} * totals) * layout.parts),
                .threads = layout.threads(),
                .registers = registers(rows, layout),
                .is_clustered = layout.split == Split::kCluster};
  const double points = static_cast<double>(rows.count) * static_cast<double>(rows.length);
  // Within one launch, only the rows of the blocks that run together need to stay in L2 between sweeps.
  const double running = 65536.0 / work.registers / work.threads * problem.target.sm_count / std::max(work.blocks, 1.0);
  const double kept_share = rows.is_large_image && layout.split != Split::kLaunches ? std::min(1.5 * running, 1.0) : 1;
  const bool fits_cache = kept_share * points * 4 < static_cast<double>(problem.target.l2_bytes);
  double per_vector = layout.width * (rows.instructions + 2 * (rows.passes - passes)) + sweeps * 6.0 * rows.index_axes;
  for (const Access& access : rows.accesses) {
    const int times = access.is_store() ? 1 : sweeps;
    work.memory_bytes += memory_bytes(problem.target, rows, layout, access, fits_cache ? 1 : times);
    if (!is_inner(rows, access) || (layout.group > 1 && access.steps[access.steps.size() - 2] == 0)) continue;
    // What all rows share mostly comes from L1.
    const double bytes = access.bytes + (points * byte_size(access.type) - access.bytes) / std::max(layout.rows, 8);
    const double run = run_bytes(rows, layout, access);
    // Writing part of a sector costs L2 several times what reading it does.
    const double sectors = run >= 32 ? 1 : 32 / run * (access.is_store() ? 3 : 1);
    work.cache_bytes += times * bytes * (sectors + 16 / std::max(run, 32.0));
    const bool is_strided =
        (layout.peels && access.steps[rows.last_outer] == 0) ||
        (layout.across_rows && layout.group == 1 ? access.steps[rows.last_outer] : access.steps.back()) > 1;
    // L1 takes a cycle, which is four instructions' time, for each line that a warp touches.
    const double lines = std::min(32.0 * layout.width * byte_size(access.type) / std::min(run, 128.0), 32.0);
    per_vector += times * (is_strided ? layout.width : 1) * (2 + 2 * lines);
  }
  const int traded = layout.trades ? totals : 1;
  const int lanes =
      layout.trades ? std::max(32 / (layout.rows * totals), 1) : std::max(std::min(layout.low, 32), 32 / layout.rows);
  const int warps = std::max(layout.members() / traded / lanes, 1);
  const int exchanged = layout.split == Split::kCluster ? layout.parts : 0;
  const int from_warps = warps == 1 ? 0 : warps <= 8 ? warps : std::max(warps / lanes, 8);
  const double merges =
      (std::log2(lanes) * (warps > 8 ? 2 : 1) + from_warps + exchanged) / traded + (layout.trades ? 2 : 0);
  const double per_merge = 2 * rows.reductions + 10 * (rows.passes - passes);
  // Over a long row, the vectors past its end are skipped by whole warps.
  const double vectors = streams_rows(rows, layout) && batches > 1
                             ? static_cast<double>(rows.length) / static_cast<double>(per_step)
                             : batches * layout.steps;
  work.instructions = 30 + vectors * per_vector + totals * (merges + 4) * per_merge;
  if (layout.peels) work.instructions += 20 + rows.instructions + 10 * sweeps;
  const double combine_trips =
      0.05 * std::log2(lanes) + (warps > 1 ? 0.25 : 0) + (layout.trades ? 0.5 : 0) + (exchanged > 0 ? 1.2 : 0);
  work.round_trips = sweeps * batches + passes * combine_trips + (layout.loads_first ? 0.5 : 1);
  const bool streams_memory =
      streams_rows(rows, layout) && work.memory_bytes > static_cast<double>(problem.target.l2_bytes) / 2;
  if (rows.is_large_image || streams_memory)
    work.round_trips += (kTripsToMemory - 1) * batches * (fits_cache ? 1 : sweeps);
  if (layout.split != Split::kLaunches) return launch_us(problem.target, work);

  work.instructions += passes * totals * (merges + 4) * per_merge;
  const double gathered = std::ceil(1.0 * layout.parts / layout.members());
  work.instructions += passes * totals * gathered * (per_merge + 8);
  work.cache_bytes += passes * work.blocks * layout.rows * layout.parts * totals * 16;
  work.round_trips += passes * std::ceil(gathered / 4);
  return launch_us(problem.target, work) + passes * launch_us(problem.target, {});
}

int widest_vector(const Rows& rows, size_t axis) {
  int width = 1;
  for (const Access& access : rows.accesses) {
    if (access.steps[axis] == 1 && is_inner(rows, access)) width = std::max(width, 16 / byte_size(access.type));
  }
  width = std::min(width, 8);
  while (width > 1 && width * rows.instructions > kMostInstructions / 3) width /= 2;
  return width;
}

// Fills in how many vectors a thread holds. False if the layout has more threads than any shape can use.
bool settle_steps(const Problem& problem, const Rows& rows, RowLayout& layout) {
  const int64_t vectors = rows.longest / (layout.width / layout.totals());
  const int64_t sharers = int64_t{layout.members()} * layout.parts;
  if (sharers > 1 && sharers / 2 >= vectors) return false;
  const int64_t share = std::max<int64_t>((vectors - 1) / sharers + 1, 1);
  const auto most_steps = static_cast<int64_t>(kMostInstructions / (layout.width * rows.instructions + 10));
  const int most_values = layout.threads() > 512 ? 16 : layout.threads() > 256 ? 32 : 64;
  layout.in_registers = layout.split != Split::kLaunches &&
                        share <= std::min<int64_t>({most_values / layout.width, 16, std::max<int64_t>(most_steps, 1)});
  const bool streams_more = rows.is_large_image && layout.threads() <= 512;
  const int deepest = streams_more ? std::clamp(kStreamedBytes / std::max(layout.width * rows.loaded_bytes, 1), 4, 16)
                      : layout.threads() > 512 ? 2
                                               : 4;
  const auto affordable = static_cast<uint64_t>(std::max<int64_t>(most_steps / (rows.fewest_passes + 1), 1));
  const auto streamed =
      std::min<int64_t>(static_cast<int64_t>(streams_more ? std::bit_ceil(affordable) : affordable), deepest);
  layout.steps = static_cast<int>(layout.in_registers ? share : std::min(share, streamed));
  const double threads = static_cast<double>(rows.count) * static_cast<double>(sharers) / layout.totals();
  layout.loads_first = layout.in_registers && layout.steps * layout.width <= most_values / 2 &&
                       threads <= 512.0 * problem.target.sm_count;
  return true;
}

void add_splits(const Problem& problem, const Rows& rows, RowLayout layout, std::vector<RowLayout>& layouts) {
  const auto add = [&](Split split, int64_t parts) {
    layout.split = split;
    layout.parts = static_cast<int>(parts);
    if (settle_steps(problem, rows, layout)) layouts.push_back(layout);
  };
  const int64_t totals_bytes = int64_t{16} * rows.reductions * layout.totals();
  const int64_t slots = int64_t{layout.threads()} / 32 * std::clamp(32 / layout.low, 1, layout.rows);
  if (slots > layout.rows && slots * totals_bytes > kMostTotalsBytes) return;
  if (layout.threads() > 512 && layout.totals() * rows.total_bytes > 64) return;  // They would not fit the registers.
  // Plain sums are merged too quickly for it to pay.
  layout.trades = layout.totals() > 2 && layout.members() >= layout.totals() && rows.total_bytes > 4 &&
                  layout.threads() * layout.totals() * rows.total_bytes <= kMostTradedBytes;
  add(Split::kNone, 1);
  if (layout.members() < 8 || rows.passes == 0) return;
  for (int parts = 2; parts <= std::min(problem.target.max_cluster_blocks, kLargestCluster); parts *= 2) {
    if (int64_t{parts} * layout.rows * totals_bytes <= kMostTotalsBytes) add(Split::kCluster, parts);
  }
  for (int parts = 4; layout.threads() == 256 && parts <= 1024; parts *= 2) add(Split::kLaunches, parts);
}

// Whether all that differs between rows lies densely, from the start of a vector.
bool can_peel(const Region& region, const Rows& rows, int width) {
  if (region.inner_axes != 1 || rows.length < kLeastPeeled || std::ranges::any_of(region.exprs, gives_place))
    return false;
  const Dim flat = flat_index(region, static_cast<int>(region.axes.size()));
  return std::ranges::all_of(rows.accesses, [&](const Access& access) {
    const Dim start = access.offset - flat;
    return !is_inner(rows, access) || access.steps[rows.last_outer] == 0 ||
           (!start.has_variables() && start.known_multiple() % width == 0);
  });
}

// Layouts with only the direction and the width of their vectors filled in.
std::vector<RowLayout> directions_for(const Region& region, const Rows& rows) {
  const int inner_width = widest_vector(rows, region.axes.size() - 1);
  const Dim& last_outer = region.axes[rows.last_outer];
  const int along = common_width(inner_width, {region.axes.back()});
  const int across = common_width(widest_vector(rows, rows.last_outer), {last_outer});
  const int grouped = common_width(inner_width, {last_outer * along});
  std::vector<RowLayout> directions{{.width = along}};
  if (4 * along <= inner_width && can_peel(region, rows, inner_width))
    directions.push_back({.width = inner_width, .peels = true});
  if (across > 1) directions.push_back({.width = across, .across_rows = true});
  if (region.inner_axes > 1 && region.axes.back().is(along) && grouped > along &&
      std::ranges::none_of(region.exprs, gives_place)) {
    directions.push_back({.width = grouped, .across_rows = true, .group = along});
  }
  return directions;
}

std::vector<RowLayout> layouts_for(const Problem& problem, const Rows& rows) {
  std::vector<RowLayout> layouts;
  for (const RowLayout& direction : directions_for(problem.region, rows)) {
    const bool has_runs = !direction.across_rows && rows.index_axes > 1;
    const int64_t run = has_runs ? std::max<int64_t>(rows.last_extent / direction.width, 1) : 1;
    for (const int threads : {64, 128, 256, 512, 1024}) {
      for (int members = direction.peels ? 2 * direction.width : 1; members <= threads; members *= 2) {
        RowLayout layout = direction;
        layout.rows = threads / members;
        layout.low = members;
        if (!layout.across_rows || layout.rows == 1 || members == 1) add_splits(problem, rows, layout, layouts);
        // Where neighbouring rows interleave in memory, neighbouring threads take neighbouring rows.
        layout.low = static_cast<int>(std::bit_floor<uint64_t>(std::min<int64_t>(run, members)));
        layout.high = members / layout.low;
        if (layout.high > 1 && layout.rows > 1) add_splits(problem, rows, layout, layouts);
      }
    }
  }
  return layouts;
}

std::string family_of(const RowLayout& layout) {
  const std::string_view team = layout.high > 1          ? "column"
                                : layout.members() == 1  ? "thread"
                                : layout.members() <= 32 ? "warp"
                                                         : "block";
  constexpr std::string_view kSplits[] = {"", "_cluster", "_split"};
  return str("reduce_{}{}", team, kSplits[static_cast<int>(layout.split)]);
}

std::string name_of(const RowLayout& layout) {
  return str("{} {}x{}x{}/{} {}{}{}{}{}", family_of(layout), layout.rows, layout.members(), layout.width, layout.parts,
             layout.in_registers ? "r" : "s", layout.steps, layout.loads_first ? " early" : "",
             layout.group > 1     ? " grouped"
             : layout.across_rows ? " across"
             : layout.peels       ? " peeled"
                                  : "",
             layout.trades ? " trading" : "");
}

}  // namespace

Offers offer_reduction(const Problem& problem) {
  if (problem.region.inner_axes == 0) return {};
  const Rows rows = measure(problem);
  std::multimap<double, RowLayout> priced;
  for (const RowLayout& layout : layouts_for(problem, rows)) priced.emplace(price(problem, rows, layout), layout);

  // The model is least sure between families, so each gets a hearing before any gets a third.
  Offers offers;
  const auto offer = [&](double estimate_us, const RowLayout& layout) {
    offers.push_back({name_of(layout), estimate_us, [&problem, layout](Candidate& candidate) {
                        describe_reduction(problem.region, problem.buffers, layout, candidate);
                      }});
  };
  // The model flatters a second sweep over a long row, so the best way to hold it is always timed.
  const bool is_long = rows.has_inner_stores && rows.length >= kLeastLongRow && !rows.is_large_image;
  std::map<std::string, std::vector<int>> sharers_by_family;
  for (auto each = priced.begin(); each != priced.end() && offers.size() < kMostOffers;) {
    const RowLayout& layout = each->second;
    std::vector<int>& offered = sharers_by_family[str("{} {}", family_of(layout), layout.width)];
    const int sharers = layout.members() * layout.parts;
    if (offered.size() >= (offers.size() < 3 ? 2 : 1) || std::ranges::count(offered, sharers) > 0) {
      ++each;
      continue;
    }
    offered.push_back(sharers);
    offer(each->first, layout);
    offers.back().is_yardstick = is_long && layout.in_registers;
    each = priced.erase(each);
  }
  if (is_long && std::ranges::none_of(offers, &Offer::is_yardstick)) {
    const auto held = std::ranges::find_if(priced, [](const auto& each) { return each.second.in_registers; });
    if (held != priced.end()) {
      offer(held->first, held->second);
      offers.back().is_yardstick = true;
      priced.erase(held);
    }
  }
  // These take long enough to repay a wider search, at the levels that ask for one.
  const bool is_large = rows.is_large_image || rows.length >= kLeastLongRow;
  for (const auto& [estimate_us, layout] : priced) {
    if (!is_large || std::ssize(offers) >= std::min(problem.wanted, kMostImageOffers)) break;
    offer(estimate_us, layout);
  }
  return offers;
}

}  // namespace cam::cuda
