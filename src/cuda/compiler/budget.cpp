// Compiling is what a build spends its time on, so each new source goes where the cost model expects it to gain most.
#include <algorithm>
#include <cmath>
#include <set>
#include <string_view>

#include "cuda/compiler/contest.h"

namespace cam::cuda {
namespace {

constexpr double kLaunchFloorUs = 0.8;  // No choice of kernel saves this part.
// A variant of its own is not worth a shape's while, if one that is already wanted comes this near.
constexpr double kNearEnough = 1.1;
constexpr double kNearEnoughUs = 0.2;

// Expected gains, as fractions of a region's time.
constexpr double kOtherShapeWeight = 0.4;
constexpr double kGainPerOctave = 0.25;  // From a variant for a shape this far from the typical one.
constexpr double kGainFromTiming = 0.1;  // From timing the cost model's second choice.

struct Bid {
  double gain_us = 0;
  Contest* contest = nullptr;
  size_t entry = 0;
};

// Makes the favourite of an earlier shape this one's too, wherever it is nearly the best.
void share_favourites(Tournament& tournament) {
  std::set<const Option*> favourites;
  for (Contest& contest : tournament.contests) {
    std::vector<Entry>& entries = contest.entries;
    const auto known =
        std::ranges::find_if(entries, [&](const Entry& entry) { return favourites.contains(entry.option); });
    if (known != entries.end() && known->estimate_us <= entries[0].estimate_us * kNearEnough + kNearEnoughUs) {
      std::rotate(entries.begin(), known, known + 1);
    }
    favourites.insert(entries[0].option);
  }
}

void add_bids(Tournament& tournament, std::vector<Bid>& bids) {
  const Contest& typical = tournament.contests[0];
  // Every shape bids with the region's time at the typical one, or the largest shapes would take the whole budget.
  const double each_us = typical.entries[0].estimate_us;
  const double stake_us = static_cast<double>(tournament.regions) * std::max(each_us - kLaunchFloorUs, each_us / 10);
  for (Contest& contest : tournament.contests) {
    const double weight_us = stake_us * (&contest == &typical ? 1 : kOtherShapeWeight);
    // Shapes were chosen farthest first, so each matters less than those before it.
    double octaves = HUGE_VAL;
    for (const Contest& earlier : std::span(&typical, &contest - &typical)) {
      octaves = std::min(octaves, octaves_between(earlier.sample.size, contest.sample.size));
    }
    bids.push_back({weight_us * kGainPerOctave * octaves, &contest, 0});
    if (!contest.sample.is_runnable) continue;
    for (size_t k = 1; k < std::min(contest.entries.size(), contest.most_entrants); ++k) {
      const double nearness = std::min(contest.entries[0].estimate_us / contest.entries[k].estimate_us, 1.0);
      bids.push_back({weight_us * kGainFromTiming * nearness * nearness / static_cast<double>(k), &contest, k});
    }
  }
}

}  // namespace

void spend_budget(std::span<Tournament* const> tournaments, int64_t modules) {
  std::set<std::string_view> sources;
  std::vector<Bid> bids;
  for (Tournament* tournament : tournaments) {
    share_favourites(*tournament);
    add_bids(*tournament, bids);
    for (const Launch& launch : tournament->contests[0].entries[0].option->candidate.launches) {
      sources.insert(launch.source);
    }
  }
  std::ranges::stable_sort(bids, std::greater(), &Bid::gain_us);
  for (const Bid& bid : bids) {
    std::vector<Entry>& entries = bid.contest->entries;
    if (bid.entry > 0 && entries[0].role != Role::kEntrant) continue;
    const std::vector<Launch>& launches = entries[bid.entry].option->candidate.launches;
    const auto cost =
        std::ranges::count_if(launches, [&](const Launch& launch) { return !sources.contains(launch.source); });
    if (cost > modules) continue;
    modules -= cost;
    for (const Launch& launch : launches) sources.insert(launch.source);
    entries[bid.entry].role = Role::kEntrant;
  }
  for (Tournament* tournament : tournaments) {
    std::erase_if(tournament->contests,
                  [](const Contest& contest) { return contest.entries[0].role != Role::kEntrant; });
  }
}

}  // namespace cam::cuda
