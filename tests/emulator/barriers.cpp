// How threads wait for each other: in a warp, in a block, in a cluster, and on barriers in shared memory.
#include "emulator/barriers.h"

#include <cstring>
#include <utility>

#include "emulator/memory.h"
#include "emulator/primitives.h"

namespace cam::emulator {
namespace {

constexpr int kLargestBarrierCount = (1 << 20) - 1;

struct Exchange {
  uint32_t value = 0;
  int lane = 0;
  uint32_t result = 0;
};

Exchange* exchange_of(const Thread& thread) { return static_cast<Exchange*>(thread.operands); }

void shuffle(std::span<Thread> warp) {
  for (const Thread& thread : warp) {
    Exchange* own = exchange_of(thread);
    if (own == nullptr) continue;
    const Exchange* source = own->lane < warp.size() ? exchange_of(warp[own->lane]) : nullptr;
    own->result = source != nullptr ? source->value : ~0U;
  }
}

void ballot(std::span<Thread> warp) {
  uint32_t votes = 0;
  for (const Thread& thread : warp) {
    if (const Exchange* own = exchange_of(thread)) votes |= own->value << thread.index % kWarpThreads;
  }
  for (const Thread& thread : warp) {
    if (Exchange* own = exchange_of(thread)) own->result = votes;
  }
}

void release_if_full(NamedBarrier& barrier, const Block& block) {
  if (barrier.arrived < (barrier.threads != 0 ? barrier.threads : block.alive)) return;
  barrier.arrived = 0;
  wake_all(barrier.waiters);
}

void release_cluster_if_full() {
  if (cluster.barrier_arrivals == 0 || cluster.barrier_arrivals < cluster.alive) return;
  cluster.barrier_arrivals = 0;
  ++cluster.barrier_phase;
  wake_all(cluster.barrier_waiters);
}

MemoryBarrier& barrier_at(Block& block, uint32_t address) {
  const auto found = block.barriers.find(shared_offset(address));
  if (found == block.barriers.end()) {
    trap("the barrier at offset {} of block {} of the cluster is not initialised", shared_offset(address), block.rank);
  }
  return found->second;
}

void end_phase_if_complete(MemoryBarrier& barrier) {
  if (barrier.pending != 0 || barrier.pending_bytes != 0) return;
  barrier.pending = barrier.arrivals;
  ++barrier.phase;
  wake_all(barrier.waiters);
}

bool finish_transfers(bool only_awaited) {
  for (Block& block : cluster.blocks) {
    for (auto& [offset, barrier] : block.barriers) {
      if (barrier.transfers.empty() || (only_awaited && barrier.waiters.empty())) continue;
      // One at a time, so that a phase that expects too few bytes ends while some are still missing.
      const std::function<void()> transfer = std::move(barrier.transfers.back());
      barrier.transfers.pop_back();
      transfer();
      return true;
    }
  }
  return false;
}

}  // namespace

void release_barriers(Block& block) {
  if (block.named_barriers[0].arrived > 0) release_if_full(block.named_barriers[0], block);
  release_cluster_if_full();
}

bool finish_some_transfers() { return finish_transfers(true) || finish_transfers(false); }

void start_transfer(Block& block, uint32_t barrier, int64_t bytes, std::function<void()> land) {
  MemoryBarrier& counted = barrier_at(block, barrier);
  counted.transfers.emplace_back([&counted, bytes, land = std::move(land)] {
    land();
    counted.pending_bytes -= bytes;
    end_phase_if_complete(counted);
  });
}

}  // namespace cam::emulator

using namespace cam::emulator;

void emu_sync_warp() {
  Exchange unused;
  join_warp(
      "the rest of its warp", [](std::span<Thread>) {}, &unused);
}

unsigned emu_shuffle(unsigned value, int lane) {
  Exchange exchange{value, lane};
  join_warp("a shuffle", shuffle, &exchange);
  return exchange.result;
}

unsigned emu_ballot(bool vote) {
  Exchange exchange{vote ? 1U : 0U};
  join_warp("a ballot", ballot, &exchange);
  return exchange.result;
}

void emu_barrier(int id, int threads, bool wait) {
  Block& block = *cluster.running->block;
  if (id < 0 || id > 15 || threads % kWarpThreads != 0) trap("there is no barrier {} of {} threads", id, threads);
  if (threads != 0) emu_sync_warp();  // The hardware counts whole warps.
  NamedBarrier& barrier = block.named_barriers[id];
  if (barrier.arrived > 0 && barrier.threads != threads) {
    trap("barrier {} is used with {} and with {} threads at once", id, barrier.threads, threads);
  }
  barrier.threads = threads;
  ++barrier.arrived;
  if (wait) barrier.waiters.push_back(cluster.running);
  release_if_full(barrier, block);
  if (wait) suspend("named barrier", id);
}

void emu_cluster_arrive() {
  if (cluster.running->cluster_phase >= 0) trap("it arrives at the cluster's barrier twice without waiting");
  cluster.running->cluster_phase = cluster.barrier_phase;
  ++cluster.barrier_arrivals;
  release_cluster_if_full();
}

void emu_cluster_wait() {
  Thread& thread = *cluster.running;
  if (thread.cluster_phase < 0) trap("it waits at the cluster's barrier without arriving");
  if (thread.cluster_phase == cluster.barrier_phase) {
    cluster.barrier_waiters.push_back(&thread);
    suspend("the cluster's barrier");
  }
  thread.cluster_phase = -1;
}

unsigned emu_remote_address(unsigned shared, int rank) {
  if (rank < 0 || rank >= cluster.blocks.size()) trap("there is no block {} in the cluster", rank);
  return (rank << kRankShift) + kSharedStart + shared_offset(shared);
}

void emu_store_remote(unsigned remote, const unsigned* words, unsigned remote_barrier) {
  Block& block = block_of(remote);
  if (&block != &block_of(remote_barrier)) trap("a remote store and its barrier are in different blocks");
  std::array<std::byte, 16> bytes{};
  std::memcpy(bytes.data(), words, bytes.size());
  std::byte* place = shared_at(block, remote, bytes.size(), bytes.size());
  std::memset(place, kPoison, bytes.size());
  start_transfer(block, remote_barrier, bytes.size(), [=] { std::memcpy(place, bytes.data(), bytes.size()); });
}

void emu_barrier_init(unsigned barrier, int arrivals) {
  Block& block = own_block(barrier);
  shared_at(block, barrier, 8, 8);
  if (arrivals < 1 || arrivals > kLargestBarrierCount) trap("a barrier cannot count {} arrivals", arrivals);
  MemoryBarrier& state = block.barriers[shared_offset(barrier)];
  if (!state.waiters.empty() || !state.transfers.empty()) trap("it initialises a barrier that is in use");
  state = {.arrivals = arrivals, .pending = arrivals};
}

void emu_barrier_arrive(unsigned barrier, int expected_bytes, bool may_be_remote) {
  MemoryBarrier& state = barrier_at(may_be_remote ? block_of(barrier) : own_block(barrier), barrier);
  if (state.pending == 0) trap("too many arrivals at the barrier at offset {}", shared_offset(barrier));
  state.pending_bytes += expected_bytes;
  if (state.pending_bytes > kLargestBarrierCount) trap("a barrier cannot expect {} bytes", state.pending_bytes);
  --state.pending;
  end_phase_if_complete(state);
}

void emu_barrier_wait(unsigned barrier, int parity) {
  if (parity != 0 && parity != 1) trap("{} is not a parity", parity);
  MemoryBarrier& state = barrier_at(own_block(barrier), barrier);
  while (state.phase % 2 == parity) {
    state.waiters.push_back(cluster.running);
    suspend("the barrier at offset", shared_offset(barrier));
  }
}
