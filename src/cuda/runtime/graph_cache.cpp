#include "cuda/runtime/graph_cache.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "base/hash.h"

namespace cam::cuda {
namespace {

// Below this, launching the kernels is as quick as launching a graph.
constexpr size_t kFewestLaunches = 3;
// With more recurring shapes than room, graphs would be rebuilt all the time, and building delays other calls.
constexpr int64_t kMissesPerEviction = 256;

bool touches(const Launch& launch, std::span<const BufferId> buffers) {
  return std::ranges::any_of(launch.arguments, [&](const Argument& argument) {
    const bool prefetches = argument.kind == Argument::Kind::kPrefetch && !argument.value.is(0);
    return (argument.names_buffer() || prefetches) && std::ranges::find(buffers, argument.buffer) != buffers.end();
  });
}

bool is_running(const std::future<void>& work) {
  return work.valid() && work.wait_for(std::chrono::seconds(0)) == std::future_status::timeout;
}

}  // namespace

bool GraphCache::launch(Key key, std::span<const BufferId> movable, const LaunchInputs& inputs, cu::Stream stream) {
  const auto entry = std::ranges::find_if(entries_, [&](const Entry& e) { return std::ranges::equal(e.key, key); });
  if (entry == entries_.end() || !is_ready(*entry) || !entry->chain) return false;
  entries_.splice(entries_.begin(), entries_, entry);

  const auto address = [&](BufferId id) { return inputs.addresses[id]; };
  if (!std::ranges::equal(entry->addresses, movable, {}, {}, address)) {
    entry->addresses.clear();
    for (Patch& patch : entry->patches) {
      if (patch.launch.bind(inputs)) entry->chain->update(patch.node, patch.launch);
    }
    for (const BufferId id : movable) entry->addresses.push_back(address(id));
  }
  entry->chain->launch(stream);
  return true;
}

void GraphCache::note(Key key, std::span<const BufferId> movable, std::span<const BoundLaunch* const> launches) {
  if (mode_ == GraphMode::kOff || launches.size() < kFewestLaunches) return;
  const uint64_t hash = hash64({reinterpret_cast<const char*>(key.data()), key.size_bytes()});
  const auto seen = std::ranges::find(seen_, hash);
  ++misses_since_build_;
  if (seen == seen_.end()) {
    seen_[next_seen_++ % seen_.size()] = hash;
    return;
  }
  if (entries_.size() == kCapacity && misses_since_build_ < kMissesPerEviction) return;
  // One is built at a time, so that building never takes more than one core from the caller.
  const auto blocks = [&](const Entry& entry) {
    return is_running(entry.building) || std::ranges::equal(entry.key, key);
  };
  if (std::ranges::any_of(entries_, blocks)) return;
  *seen = 0;
  misses_since_build_ = 0;

  std::vector<BoundLaunch> copies;
  copies.reserve(launches.size());
  for (const BoundLaunch* launch : launches) copies.push_back(*launch);
  // Destroying a graph takes as long as building one, so the builder does that too.
  std::list<Entry> evicted;
  if (entries_.size() == kCapacity) evicted.splice(evicted.end(), entries_, std::prev(entries_.end()));
  Entry& entry = entries_.emplace_front();
  entry.key.assign(key.begin(), key.end());
  entry.addresses.reserve(movable.size());
  entry.building =
      std::async(mode_ == GraphMode::kInline ? std::launch::deferred : std::launch::async,
                 [this, &entry, movable, copies = std::move(copies), evicted = std::move(evicted)]() mutable {
                   evicted.clear();
                   build(entry, movable, std::move(copies));
                 });
  if (mode_ == GraphMode::kInline) is_ready(entry);
}

void GraphCache::build(Entry& entry, std::span<const BufferId> movable, std::vector<BoundLaunch> launches) const {
  const ContextScope scope(gpu_.context());
  const OutsideCapture outside;
  KernelChain chain(gpu_.context(), dependent_);
  for (BoundLaunch& launch : launches) {
    const cu::GraphNode node = chain.add(launch);
    if (node != nullptr && touches(launch.description(), movable)) entry.patches.push_back({node, std::move(launch)});
  }
  chain.instantiate(gpu_.own_stream());
  gpu_.finish_own_work();
  entry.chain = std::move(chain);
}

bool GraphCache::is_ready(Entry& entry) {
  if (is_running(entry.building)) return false;
  try {
    if (entry.building.valid()) entry.building.get();
  } catch (const Error& error) {
    log_.write(Severity::kWarning, "kernels are launched one by one from now on, since {}", error.what());
    mode_ = GraphMode::kOff;
  }
  return true;
}

}  // namespace cam::cuda
