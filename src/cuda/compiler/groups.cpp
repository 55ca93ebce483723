#include "cuda/compiler/groups.h"

#include <algorithm>

namespace cam::cuda {

std::optional<BufferId> lengths_of(const lower::Region& region) {
  if (!region.anchor || !region.anchor->op.is<ir::Recurrent>()) return {};
  return region.anchor->inputs[3].buffer;
}

Candidate adapted(Candidate candidate, const Member& member) {
  const std::vector<BufferId>& originals = member.group->leader().buffers;
  for (Launch& launch : candidate.launches) {
    for (Argument& argument : launch.arguments) {
      if (!argument.names_buffer() || argument.buffer < 0) continue;
      argument.buffer = member.buffers.at(std::ranges::find(originals, argument.buffer) - originals.begin());
    }
  }
  return candidate;
}

void hand_out(const Group& group) {
  const std::vector<Option*> winners = distinct_winners(group);
  Choice choice;
  for (const Option* option : winners) choice.variants.push_back(option->candidate);
  for (const Contest& contest : winners.size() > 1 ? std::span(group.contests) : std::span<const Contest>()) {
    const auto variant = static_cast<int32_t>(std::ranges::find(winners, contest.winner) - winners.begin());
    choice.tuned.push_back({contest.sample.size, variant});
  }
  for (const Member* member : group.members) {
    for (Candidate& variant : (*member->choice = choice).variants) variant = adapted(std::move(variant), *member);
  }
}

}  // namespace cam::cuda
