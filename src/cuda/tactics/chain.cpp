// A chain competes with itself: as one fused kernel, and as its stages in turn.
#include <algorithm>
#include <iterator>
#include <utility>

#include "base/format.h"
#include "cuda/tactics/families.h"

namespace cam::cuda {
namespace {

constexpr int kMostUnfused = 2;

// The chain's private buffers become the first of the candidate's scratch buffers.
void append_stage(const lower::Region& chain, const Candidate& stage, Candidate& whole) {
  const auto earlier_scratch = static_cast<BufferId>(whole.scratch_bytes.size());
  for (Launch launch : stage.launches) {
    for (Argument& argument : launch.arguments) {
      if (argument.kind != Argument::Kind::kPointer && argument.kind != Argument::Kind::kTensorMap) continue;
      const auto found = std::ranges::find(chain.private_buffers, argument.buffer);
      if (found != chain.private_buffers.end()) {
        argument.buffer = scratch_buffer(static_cast<int>(found - chain.private_buffers.begin()));
      } else if (argument.buffer < 0) {
        argument.buffer -= earlier_scratch;
      }
    }
    whole.launches.push_back(std::move(launch));
  }
  whole.scratch_bytes.insert(whole.scratch_bytes.end(), stage.scratch_bytes.begin(), stage.scratch_bytes.end());
  whole.tactic += (whole.tactic.empty() ? "" : " + ") + stage.tactic;
  if (whole.precision.empty()) whole.precision = stage.precision;
  whole.estimate_us += stage.estimate_us;
}

// A scatter's ways differ far more than those of the copy before it.
int wanted_of_stage(const Problem& problem, const lower::Region& stage) {
  const lower::Region& last = problem.region.stages.back();
  if (!last.anchor || !last.anchor->op.is<ir::Scatter>()) return std::min(problem.wanted, kMostUnfused);
  return &stage == &last ? problem.wanted : 1;
}

// The nth has each stage's nth candidate.
std::vector<Candidate> unfused(const Problem& problem) {
  std::vector<std::vector<Candidate>> by_stage;
  size_t count = 0;
  for (const lower::Region& stage : problem.region.stages) {
    const int wanted = wanted_of_stage(problem, stage);
    by_stage.push_back(propose({stage, problem.buffers, problem.target, problem.symbols, problem.allow_tf32, wanted}));
    count = std::max(count, by_stage.back().size());
  }
  std::vector<Candidate> candidates(count);
  for (size_t n = 0; n < count; ++n) {
    for (const BufferId id : problem.region.private_buffers) {
      candidates[n].scratch_bytes.push_back(problem.buffers[id].count * byte_size(problem.buffers[id].type));
    }
    for (const std::vector<Candidate>& of_stage : by_stage)
      append_stage(problem.region, of_stage[n % of_stage.size()], candidates[n]);
  }
  return candidates;
}

}  // namespace

Offers offer_fused(const Problem& problem) {
  Offers offers = offer_gate(problem);
  std::ranges::move(offer_expanded_window(problem), std::back_inserter(offers));
  std::ranges::move(offer_filling_scatter(problem), std::back_inserter(offers));
  keep_cheapest(offers, problem.wanted);
  return offers;
}

Offers offer_stages(const Problem& problem) {
  Offers offers;
  for (const Candidate& whole : unfused(problem))
    offers.push_back({whole.tactic, whole.estimate_us, [whole](Candidate& candidate) { candidate = whole; }});
  offers.front().is_yardstick = true;  // The cost model is least sure between the two forms.
  return offers;
}

}  // namespace cam::cuda
