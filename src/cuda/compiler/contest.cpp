#include "cuda/compiler/contest.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace cam::cuda {
namespace {

// Noise must not change the plan from one build to the next.
constexpr double kMarginToOverrule = 1.03;
constexpr size_t kMostVariants = 8;
// A candidate is not timed this far from every shape where it won, since it may take very long there. Where its time
// is unknown, it is taken to lose this much with each octave.
constexpr double kFarthestOctaves = 5;
constexpr double kLossPerOctave = 0.3;

double octaves_from_a_win(const Tournament& tournament, const Contest& contest, const Option* option) {
  double nearest = HUGE_VAL;
  for (const Contest& other : tournament.contests) {
    if (other.winner == option) nearest = std::min(nearest, octaves_between(other.sample.size, contest.sample.size));
  }
  return nearest;
}

// An option's time as a multiple of the winner's.
double relative_time(const Tournament& tournament, const Contest& contest, const Option* option) {
  const auto own = std::ranges::find(contest.entries, option, &Entry::option);
  const auto best = std::ranges::find(contest.entries, contest.winner, &Entry::option);
  if (own != contest.entries.end() && best != contest.entries.end()) {
    if (own->measured_us > 0 && best->measured_us > 0) return own->measured_us / best->measured_us;
    if (own->estimate_us > 0 && best->estimate_us > 0) return std::max(own->estimate_us / best->estimate_us, 1.0);
  }
  return std::pow(1 + kLossPerOctave, octaves_from_a_win(tournament, contest, option));
}

}  // namespace

std::vector<Option*> distinct_winners(const Tournament& tournament) {
  std::vector<Option*> winners;
  for (const Contest& contest : tournament.contests) {
    if (std::ranges::find(winners, contest.winner) == winners.end()) winners.push_back(contest.winner);
  }
  return winners;
}

Option* best_of(const Contest& contest) {
  if (contest.best_in_company != nullptr && !contest.best_in_company->is_dropped) return contest.best_in_company;
  const Entry* first = nullptr;
  const Entry* fastest = nullptr;
  for (const Entry& entry : contest.entries) {
    if (entry.option->is_dropped || entry.role == Role::kGuest) continue;
    if (first == nullptr) first = &entry;
    if (entry.measured_us > 0 && (fastest == nullptr || entry.measured_us < fastest->measured_us)) fastest = &entry;
  }
  if (first == nullptr) return nullptr;
  const bool overruled = fastest != nullptr && first->measured_us > kMarginToOverrule * fastest->measured_us;
  return (overruled ? fastest : first)->option;
}

void keep_best_winners(Tournament& tournament) {
  const std::vector<Option*> winners = distinct_winners(tournament);
  if (winners.size() <= kMostVariants) return;
  std::vector<std::vector<double>> times;
  for (const Contest& contest : tournament.contests) {
    std::vector<double>& row = times.emplace_back();
    for (const Option* option : winners) row.push_back(relative_time(tournament, contest, option));
  }
  const std::vector<size_t> kept = best_subset(times, kMostVariants);
  for (size_t k = 0; k < times.size(); ++k) {
    tournament.contests[k].winner = winners[*std::ranges::min_element(kept, {}, [&](size_t i) { return times[k][i]; })];
  }
}

void invite_guests(Tournament& tournament) {
  const std::vector<Option*> winners = distinct_winners(tournament);
  if (winners.size() <= kMostVariants) return;
  for (Contest& contest : tournament.contests) {
    for (Option* option : winners) {
      if (octaves_from_a_win(tournament, contest, option) > kFarthestOctaves) continue;
      const auto entry = std::ranges::find(contest.entries, option, &Entry::option);
      if (entry == contest.entries.end()) {
        contest.entries.push_back({.option = option, .role = Role::kGuest});
      } else if (entry->role == Role::kReserve) {
        entry->role = option == contest.winner ? Role::kEntrant : Role::kGuest;
      }
    }
  }
}

std::vector<size_t> best_subset(const std::vector<std::vector<double>>& times, size_t limit) {
  constexpr double kTypicalWeight = 4;
  const size_t count = times[0].size();
  std::vector<size_t> best;
  double least_loss = HUGE_VAL;
  for (uint32_t mask = 1; mask < 1U << count; ++mask) {
    if (std::popcount(mask) != std::min(limit, count)) continue;
    std::vector<size_t> subset;
    for (size_t k = 0; k < count; ++k) {
      if ((mask >> k & 1) != 0) subset.push_back(k);
    }
    double loss = 0;
    for (const std::vector<double>& row : times) {
      const size_t fastest = *std::ranges::min_element(subset, {}, [&](size_t k) { return row[k]; });
      // Squared, since one shape that loses much is worse than several that lose a little.
      loss += (&row == times.data() ? kTypicalWeight : 1) * (std::pow(row[fastest] / std::ranges::min(row), 2) - 1);
    }
    if (best.empty() || loss < least_loss) {
      least_loss = loss;
      best = std::move(subset);
    }
  }
  return best;
}

}  // namespace cam::cuda
