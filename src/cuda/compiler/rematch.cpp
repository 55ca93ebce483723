#include "cuda/compiler/rematch.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "base/error.h"
#include "lower/kernel_info.h"

namespace cam::cuda {
namespace {

constexpr double kQuickUs = 12;
constexpr double kCloseRival = 1.2;
constexpr double kMarginToOverrule = 1.007;  // Of the whole row's time.

Option* winner_of(const Member& member) { return member.group->contests[0].winner; }

// Whether it has one shape, and random data will do for all that it reads from other kernels.
bool can_keep_company(const Member* member, const std::vector<lower::Buffer>& buffers) {
  if (member == nullptr || !member->group->symbols.empty()) return false;
  const auto steers = [&](BufferId id) {
    const lower::Buffer& buffer = buffers[id];
    return buffer.kind == lower::Buffer::Kind::kScratch && !is_float(buffer.type) && byte_size(buffer.type) > 1;
  };
  const Candidate& winner = winner_of(*member)->candidate;
  return member->group->contests[0].sample.is_runnable && winner.scratch_bytes.empty() &&
         winner.estimate_us < 2 * kQuickUs && !lengths_of(*member->region) &&
         std::ranges::none_of(member->buffers, steers);
}

// With its tensor cores this busy, a long run is as fast as the card's power allows, which a burst does not show.
bool is_bound_by_power(const Member& member, const Target& target) {
  const int64_t flops = lower::flop_count(*member.region).evaluate(member.group->contests[0].sample.symbols);
  return static_cast<double>(flops) / target.fp16_flops_per_us > member.first.estimate_us / 2;
}

std::vector<Option*> close_options(const Contest& contest) {
  const auto won = std::ranges::find(contest.entries, contest.winner, &Entry::option);
  std::vector<Option*> options{contest.winner};
  if (won->measured_us >= kQuickUs) return options;
  for (const Entry& entry : contest.entries) {
    const bool is_close = entry.measured_us > 0 && entry.measured_us < kCloseRival * won->measured_us;
    if (is_close && is_live(entry) && entry.option != contest.winner && entry.option->candidate.scratch_bytes.empty())
      options.push_back(entry.option);
  }
  return options;
}

}  // namespace

std::string Rematch::description() const {
  std::string text;
  for (const Member* member : row) text += str("\n{} {}", member->key, winner_of(*member)->name);
  for (const Option* option : options) text += "\n" + option->name;
  return text;
}

std::vector<Candidate> Rematch::rows() const {
  std::vector<Candidate> all;
  for (const Option* option : options) {
    Candidate& joined = all.emplace_back(Candidate{.tactic = option->candidate.tactic});
    for (const Member* member : row) {
      const Candidate part = adapted((member == own ? option : winner_of(*member))->candidate, *member);
      joined.estimate_us += part.estimate_us;
      std::ranges::copy(part.launches, std::back_inserter(joined.launches));
    }
  }
  return all;
}

Option* Rematch::winner(const Contest& contest, const std::vector<Timing>& timings) const {
  return *std::ranges::min_element(options, {}, [&](const Option* option) {
    const auto timing = std::ranges::find(timings, option->name, &Timing::tactic);
    if (timing == timings.end() || timing->microseconds <= 0) return HUGE_VAL;
    const double alone_us = std::ranges::find(contest.entries, option, &Entry::option)->measured_us;
    return alone_us + timing->microseconds * (option == options[0] ? 1 : kMarginToOverrule);
  });
}

std::optional<Rematch> rematch_for(const Group& group, const std::vector<lower::Buffer>& buffers,
                                   const Target& target) {
  const Member* own = group.members[group.members.size() / 2];
  if (!can_keep_company(own, buffers) || is_bound_by_power(*own, target)) return {};
  Rematch rematch{own, {own->before, own, own->after}, close_options(group.contests[0])};
  std::erase_if(rematch.row, [&](const Member* member) { return !can_keep_company(member, buffers); });
  if (rematch.options.size() < 2 || rematch.row.size() < 2) return {};
  return rematch;
}

}  // namespace cam::cuda
