// Packs each segment's scratch buffers into slots by lifetime.
#include <algorithm>
#include <map>

#include "base/error.h"
#include "lower/flow.h"

namespace cam::lower {
namespace {

struct Lifetime {
  int first = 0, last = 0;
};

// In the order of first use, which is how slots are handed out.
std::vector<std::pair<BufferId, Lifetime>> scratch_lifetimes(const Flow& flow, const std::vector<KernelUse>& kernels) {
  std::map<BufferId, Lifetime> lifetimes;
  for (int k = 0; k < std::ssize(kernels); ++k) {
    for (const std::vector<BufferId>* ids : {&kernels[k].reads, &kernels[k].writes}) {
      for (const BufferId id : *ids) {
        if (flow.buffers[id].kind != Buffer::Kind::kScratch) continue;
        lifetimes.try_emplace(id, Lifetime{k, k}).first->second.last = k;
      }
    }
  }
  std::vector<std::pair<BufferId, Lifetime>> ordered(lifetimes.begin(), lifetimes.end());
  std::ranges::stable_sort(ordered, {}, [](const auto& entry) { return entry.second.first; });
  return ordered;
}

// Best fit at the typical sizes, else the largest free slot grows. Among equals, the one freed last is still in cache.
std::vector<std::vector<BufferId>> pack(const Flow& flow, const std::vector<KernelUse>& kernels) {
  std::vector<std::vector<BufferId>> slots;
  std::multimap<double, size_t> free_by_bytes;
  std::multimap<int, std::pair<double, size_t>> busy_by_last_use;
  for (const auto& [id, lifetime] : scratch_lifetimes(flow, kernels)) {
    while (!busy_by_last_use.empty() && busy_by_last_use.begin()->first < lifetime.first) {
      const auto freed = busy_by_last_use.extract(busy_by_last_use.begin()).mapped();
      free_by_bytes.emplace_hint(free_by_bytes.lower_bound(freed.first), freed);
    }
    double bytes = static_cast<double>(flow.buffers[id].count.typical()) * byte_size(flow.buffers[id].type);
    size_t slot = slots.size();
    if (free_by_bytes.empty()) {
      slots.emplace_back();
    } else {
      const auto fit = free_by_bytes.lower_bound(std::min(bytes, free_by_bytes.rbegin()->first));
      bytes = std::max(bytes, fit->first);
      slot = fit->second;
      free_by_bytes.erase(fit);
    }
    slots[slot].push_back(id);
    busy_by_last_use.emplace(lifetime.last, std::pair(bytes, slot));
  }
  return slots;
}

}  // namespace

void plan_memory(Flow& flow, const std::vector<std::vector<KernelUse>>& kernels_by_segment) {
  flow.memory.clear();
  for (const std::vector<KernelUse>& kernels : kernels_by_segment) {
    SegmentMemory& memory = flow.memory.emplace_back();
    memory.slots = pack(flow, kernels);
    for (const KernelUse& kernel : kernels) {
      std::ranges::copy_if(kernel.writes, std::back_inserter(memory.defined), [&](BufferId id) {
        return flow.buffers[id].kind == Buffer::Kind::kCarried || flow.buffers[id].kind == Buffer::Kind::kOutput;
      });
    }
    std::ranges::sort(memory.defined);
    memory.defined.erase(std::unique(memory.defined.begin(), memory.defined.end()), memory.defined.end());
  }
}

}  // namespace cam::lower
