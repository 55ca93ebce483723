// Long rows, sorted one byte of the key at a time.
#include <algorithm>

#include "cuda/tactics/sort.h"
#include "cuda/tactics/tile_order.h"

namespace cam::cuda {
namespace {

// Each block reads the counts of all its row's parts, unless they are added up in groups.
constexpr int kMostLoneParts = 128;
constexpr int kGroupParts = 32;
constexpr int kBlocksPerSm = 4;

int pass_count(const SortJob& job) { return static_cast<int>(ceil_div(job.key_bits, 8)); }

int64_t wanted_parts(const Problem& problem, const SortJob& job) {
  return ceil_div(kBlocksPerSm * int64_t{problem.target.sm_count}, std::max<int64_t>(problem.at(job.rows()), 1));
}

// A further launch is worth it where blocks would otherwise take several tiles in turn on a half-empty GPU.
bool has_groups(const Problem& problem, const SortJob& job) {
  return wanted_parts(problem, job) > kMostLoneParts && problem.at(job.length()) > kMostLoneParts * kTile;
}

Dim part_count(const Problem& problem, const SortJob& job) {
  const int64_t wanted = wanted_parts(problem, job);
  return ir::min(ir::ceil_div(job.length(), kTile),
                 has_groups(problem, job) ? wanted : std::min<int64_t>(wanted, kMostLoneParts));
}

Dim part_span(const Problem& problem, const SortJob& job) {
  return ir::ceil_div(ir::ceil_div(job.length(), kTile), ir::max(part_count(problem, job), 1)) * kTile;
}

void describe(const Problem& problem, const SortJob& job, Candidate& candidate) {
  const Dim blocks = job.rows() * part_count(problem, job);
  const BufferId counts = add_scratch(candidate, blocks * kDigits * 4);
  const bool grouped = has_groups(problem, job);
  const Dim groups = job.rows() * ir::ceil_div(part_count(problem, job), kGroupParts);
  const BufferId group_counts = grouped ? add_scratch(candidate, groups * kDigits * 4) : counts;
  std::vector<BufferId> entries;
  while (std::ssize(entries) < std::min(pass_count(job) - 1, 2))
    entries.push_back(add_scratch(candidate, job.rows() * job.length() * job.entry_bytes()));
  for (int pass = 0; pass < pass_count(job); ++pass) {
    const bool is_last = pass + 1 == pass_count(job);
    for (const std::string_view step : {"count_digits", "count_groups", "move_entries"}) {
      if (step == "count_groups" && !grouped) continue;
      KernelSource source =
          sort_source(job, pass == 0 ? counts : entries[(pass - 1) % 2], is_last ? counts : entries[pass % 2]);
      source.add_pointer("counts", counts, DataType::kU32);
      source.add_pointer("group_counts", group_counts, DataType::kU32);
      source.flag("kHasGroups", grouped);
      source.add_int32("parts", part_count(problem, job));
      source.add_int32("span", part_span(problem, job));
      source.add_int32("shift", 8 * pass);
      source.flag("kReadsInput", pass == 0);
      source.flag("kWritesResults", step == "move_entries" && is_last);
      source.include("radix_sort.cuh");
      // Before sm_75 it would spill within the registers of so many blocks.
      const bool needs_room = job.entry_bytes() > 8 || problem.target.instruction_set < 75;
      source.open_kernel("radix_sort", kDigits, needs_room ? 2 : kBlocksPerSm);
      source.line("wait_for_dependencies();");
      source.line("{}(p);", step);
      source.line("}}");
      Launch& launch = candidate.launches.emplace_back(source.finish("radix_sort"));
      launch.grid[0] = step == "count_groups" ? groups : blocks;
      launch.threads = kDigits;
      launch.shared_bytes = tile_order_bytes(job.entry_bytes()) + 4 * kDigits;
    }
  }
}

double price(const Problem& problem, const SortJob& job) {
  const auto tiles = static_cast<double>(problem.at(part_span(problem, job))) / kTile;
  const auto parts = static_cast<double>(problem.at(part_count(problem, job)));
  const auto entries = static_cast<double>(problem.at(job.rows() * job.length()));
  Workload work{.blocks = static_cast<double>(problem.at(job.rows())) * parts,
                .threads = kDigits,
                .registers = 64,
                .memory_bytes = entries * job.entry_bytes(),
                .instructions = 40 + 150 * tiles,
                .round_trips = 3 + 2 * tiles};
  const bool grouped = has_groups(problem, job);
  const double counting =
      launch_us(problem.target, work) + (grouped ? launch_us(problem.target, {.round_trips = 3}) : 0);
  const double tallied = grouped ? kGroupParts : parts;
  work.memory_bytes *= 2;
  work.cache_bytes = entries * (job.entry_bytes() + 32);
  work.instructions = 100 + 4 * tallied + 600 * tiles;
  work.round_trips = 4 + tallied / 32 + 6 * tiles;
  return pass_count(job) * (counting + launch_us(problem.target, work));
}

}  // namespace

Offers offer_radix_sort(const Problem& problem, const SortJob& job) {
  if (job.length().range().max <= kTile / 2) return {};
  return {{"radix_sort", price(problem, job),
           [&problem, job](Candidate& candidate) { describe(problem, job, candidate); }}};
}

}  // namespace cam::cuda
