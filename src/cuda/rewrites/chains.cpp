#include "cuda/rewrites/chains.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "cuda/tactics/families.h"

namespace cam::cuda {
namespace {

using lower::Region;

// A chain's stages cannot be tuned one by one, so one that the model says will clearly lose is left alone.
constexpr double kBenefitOfDoubt = 1.15;

struct Uses {
  std::vector<size_t> writers, readers;
};

std::map<BufferId, Uses> uses_in(const std::vector<Region>& regions) {
  std::map<BufferId, Uses> uses;
  for (size_t place = 0; place < regions.size(); ++place) {
    for (const BufferId id : lower::buffers_read(regions[place])) uses[id].readers.push_back(place);
    for (const BufferId id : lower::buffers_written(regions[place])) uses[id].writers.push_back(place);
  }
  return uses;
}

class ChainFinder {
 public:
  ChainFinder(std::vector<Region>& regions, const std::vector<lower::Buffer>& buffers, const Target& target,
              const ir::Bindings& symbols)
      : regions_(regions),
        buffers_(buffers),
        target_(target),
        symbols_(symbols),
        uses_(uses_in(regions)),
        is_taken_(regions.size()) {}

  void run() {
    std::vector<bool> is_gone(regions_.size());
    for (size_t first = 0; first < regions_.size(); ++first) {
      for (const std::vector<size_t>& places : {follow(first, 4), follow(first, 2), fill_of_scatter(first)}) {
        std::optional<Region> chain = places.empty() ? std::nullopt : chain_of(places);
        if (!chain) continue;
        for (const size_t place : places) is_gone[place] = is_taken_[place] = true;
        is_gone[places.back()] = false;
        regions_[places.back()] = std::move(*chain);
        break;
      }
    }
    std::vector<Region> kept;
    for (size_t place = 0; place < regions_.size(); ++place) {
      if (!is_gone[place]) kept.push_back(std::move(regions_[place]));
    }
    regions_ = std::move(kept);
  }

 private:
  // `length` regions, each but the last with one result that only the next reads. Empty if there are no such.
  std::vector<size_t> follow(size_t first, int length) {
    std::vector<size_t> places{first};
    while (std::ssize(places) < length) {
      const Region& region = regions_[places.back()];
      if (is_taken_[places.back()] || region.stores.size() != 1 || (!region.anchor && region.inner_axes == 0))
        return {};
      const BufferId result = region.stores[0].buffer;
      const Uses& uses = uses_[result];
      if (buffers_[result].kind != lower::Buffer::Kind::kScratch || uses.writers.size() != 1 ||
          uses.readers.size() != 1)
        return {};
      places.push_back(uses.readers[0]);
    }
    return !is_taken_[places.back()] && can_wait(places) ? places : std::vector<size_t>{};
  }

  // The region, and a scatter that is the next to touch its one result. Empty if there is no such.
  std::vector<size_t> fill_of_scatter(size_t first) {
    if (is_taken_[first] || regions_[first].stores.size() != 1) return {};
    const Uses& uses = uses_[regions_[first].stores[0].buffer];
    const auto writer = std::ranges::upper_bound(uses.writers, first);
    const auto reader = std::ranges::upper_bound(uses.readers, first);
    if (writer == uses.writers.end() || reader == uses.readers.end() || *reader != *writer) return {};
    const std::optional<lower::Anchor>& anchor = regions_[*writer].anchor;
    if (!anchor || !anchor->op.is<ir::Scatter>() || is_taken_[*writer] || !can_wait({first, *writer})) return {};
    return {first, *writer};
  }

  // The chain runs in its last region's place, so nothing before that may overwrite what the others read.
  bool can_wait(const std::vector<size_t>& places) {
    for (const size_t place : places) {
      for (const BufferId id : lower::buffers_read(regions_[place])) {
        const auto intervenes = [&](size_t writer) { return writer > place && writer <= places.back(); };
        if (std::ranges::any_of(uses_[id].writers, intervenes)) return false;
      }
    }
    return true;
  }

  std::optional<Region> chain_of(const std::vector<size_t>& places) const {
    const std::optional<lower::Anchor>& last = regions_[places.back()].anchor;
    const bool is_in_place = last && last->op.is<ir::Scatter>();
    Region chain;
    for (const size_t place : places) {
      if (place != places.back() && !is_in_place) chain.private_buffers.push_back(regions_[place].stores[0].buffer);
      chain.stages.push_back(regions_[place]);
      chain.origin = ir::merged(chain.origin, regions_[place].origin);
    }
    const Problem problem{chain, buffers_, target_, symbols_};
    const Offers fused = offer_fused(problem);
    if (fused.empty()) return {};
    double apart_us = 0;
    for (const Region& stage : chain.stages)
      apart_us += propose({stage, buffers_, target_, symbols_}).front().estimate_us;
    return fused.front().estimate_us < kBenefitOfDoubt * apart_us ? std::optional(std::move(chain)) : std::nullopt;
  }

  std::vector<Region>& regions_;
  const std::vector<lower::Buffer>& buffers_;
  const Target& target_;
  const ir::Bindings& symbols_;
  std::map<BufferId, Uses> uses_;
  std::vector<bool> is_taken_;
};

}  // namespace

void form_chains(lower::Schedule& schedule, const Target& target, const ir::Bindings& symbols) {
  for (int32_t segment = 0; segment < std::ssize(schedule.segments); ++segment) {
    if (segment != schedule.flow.setup)
      ChainFinder(schedule.segments[segment], schedule.flow.buffers, target, symbols).run();
  }
}

}  // namespace cam::cuda
