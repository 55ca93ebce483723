// The CUDA graphs of one executor, by segment and shape. No caller's pointer is in a key: the nodes that hold one are
// updated when it changes.
#pragma once

#include <array>
#include <cstdint>
#include <future>
#include <list>
#include <optional>
#include <span>
#include <vector>

#include "cuda/runtime/kernel_chain.h"
#include "cuda/runtime/switches.h"

namespace cam::cuda {

class GraphCache {
 public:
  static constexpr size_t kCapacity = 64;

  GraphCache(Gpu& gpu, GraphMode mode, bool dependent, Log log)
      : gpu_(gpu), mode_(mode), dependent_(dependent), log_(std::move(log)) {}

  // A key fixes everything in the launches but the addresses of `movable` buffers.
  using Key = std::span<const int64_t>;

  // False if there is no graph for the key yet.
  bool launch(Key key, std::span<const BufferId> movable, const LaunchInputs& inputs, cu::Stream stream);
  // Notes that these launches have just been made one by one, and starts on their graph if the key recurs.
  void note(Key key, std::span<const BufferId> movable, std::span<const BoundLaunch* const> launches);
  void clear() { entries_.clear(); }

 private:
  struct Patch {
    cu::GraphNode node;
    BoundLaunch launch;
  };

  struct Entry {
    std::vector<int64_t> key;
    std::vector<void*> addresses;  // Of the movable buffers, as the graph has them. Empty before its first launch.
    // The builder owns these two until `building` is ready.
    std::optional<KernelChain> chain;
    std::vector<Patch> patches;
    std::future<void> building;  // Last, so that destroying an entry first waits for it.
  };

  void build(Entry& entry, std::span<const BufferId> movable, std::vector<BoundLaunch> launches) const;
  bool is_ready(Entry& entry);

  Gpu& gpu_;
  GraphMode mode_;
  bool dependent_;
  Log log_;
  std::array<uint64_t, kCapacity> seen_{};  // Hashes of the latest keys that had no graph.
  size_t next_seen_ = 0;
  int64_t misses_since_build_ = 0;
  std::list<Entry> entries_;  // The most recently used first.
};

}  // namespace cam::cuda
