#include "emulator/memory.h"

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <map>

#include "emulator/primitives.h"

namespace cam::emulator {
namespace {

constexpr size_t kAlignment = 256;

std::map<const std::byte*, Allocation>& allocations() {
  static auto* const all = new std::map<const std::byte*, Allocation>;
  return *all;
}

int64_t live_bytes = 0;
int64_t chain = 0;
std::array<Allocation*, 4> recent{};

bool holds(std::span<const std::byte> range, const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(range.data()) < range.size();
}

// A kernel's tables and literals are in its own library.
bool is_in_a_library(const void* pointer) {
  static uintptr_t last_page = UINTPTR_MAX;
  const uintptr_t page = reinterpret_cast<uintptr_t>(pointer) >> 12;
  Dl_info library{};
  if (page != last_page && dladdr(pointer, &library) == 0) return false;
  last_page = page;
  return true;
}

std::string describe_stray(const std::byte* pointer) {
  auto after = allocations().upper_bound(pointer);
  const Allocation* below = after == allocations().begin() ? nullptr : &std::prev(after)->second;
  if (after != allocations().end() &&
      (below == nullptr || after->first - pointer < pointer - (below->start + below->bytes))) {
    return str("{} bytes before an allocation of {} bytes", after->first - pointer, after->second.bytes);
  }
  if (below == nullptr) return "an address in no allocation";
  return str("offset {} of an allocation of {} bytes", pointer - below->start, below->bytes);
}

void check_shared(const std::byte* pointer, size_t bytes, Access access) {
  Block& block = *cluster.running->block;
  const ptrdiff_t offset = pointer - block.shared.data();
  if (offset < 0 || offset + bytes > block.shared.size()) {
    trap("out of bounds: {} bytes at offset {} of {} bytes of shared memory", bytes, offset, block.shared.size());
  }
  if (access == Access::kWrite) mark_ordinary_write(block, offset, bytes);
}

void check_any(const void* pointer, size_t bytes, Access access) {
  if (holds(cluster.stacks, pointer) || holds(cluster.parameters, pointer)) return;
  if (holds(std::as_bytes(std::span(&emu_place, 1)), pointer)) return;
  if (holds(cluster.all_shared, pointer)) return check_shared(static_cast<const std::byte*>(pointer), bytes, access);
  if (allocation_at(pointer) == nullptr && is_in_a_library(pointer)) return;
  check_global(pointer, bytes, access);
}

}  // namespace

void* allocate(size_t bytes, int device) {
  // The gap keeps a small overrun out of the next allocation.
  auto* start = static_cast<std::byte*>(std::aligned_alloc(kAlignment, (bytes / kAlignment + 4) * kAlignment));
  if (start == nullptr) return nullptr;
  std::memset(start, kPoison, bytes);
  allocations()[start] = {.start = start, .bytes = bytes, .device = device};
  live_bytes += static_cast<int64_t>(bytes);
  return start;
}

bool release(void* start) {
  const auto found = allocations().find(static_cast<std::byte*>(start));
  if (found == allocations().end()) return false;
  live_bytes -= static_cast<int64_t>(found->second.bytes);
  allocations().erase(found);
  recent = {};
  std::free(start);
  return true;
}

Allocation* allocation_at(const void* pointer) {
  for (Allocation* allocation : recent) {
    if (allocation != nullptr && holds({allocation->start, allocation->bytes}, pointer)) return allocation;
  }
  const auto after = allocations().upper_bound(static_cast<const std::byte*>(pointer));
  if (after == allocations().begin()) return nullptr;
  Allocation& below = std::prev(after)->second;
  if (!holds({below.start, below.bytes}, pointer)) return nullptr;
  static size_t turn = 0;
  return recent[turn++ % recent.size()] = &below;
}

int64_t allocated_bytes() { return live_bytes; }

void mark_all_writes_finished() { ++chain; }

void check_global(const void* pointer, size_t bytes, Access access) {
  const auto* start = static_cast<const std::byte*>(pointer);
  Allocation* allocation = allocation_at(pointer);
  if (allocation == nullptr || start + bytes > allocation->start + allocation->bytes) {
    trap("out of bounds: it {} {} bytes at {}", access == Access::kRead ? "reads" : "writes", bytes,
         describe_stray(start));
  }
  if (access == Access::kWrite) {
    if (!cluster.dependencies_done) trap("it writes global memory before wait_for_dependencies()");
    allocation->written_in = chain;
  } else if (!cluster.dependencies_done && allocation->written_in == chain) {
    trap("before wait_for_dependencies(), it reads an allocation that kernels are writing");
  }
}

Block& block_of(uint32_t address) {
  const uint32_t rank = address >> kRankShift;
  if (rank >= cluster.blocks.size()) trap("the shared address {:#x} is in no block of the cluster", address);
  if (cluster.blocks[rank].alive == 0) trap("it reaches into block {} of the cluster, which has exited", rank);
  return cluster.blocks[rank];
}

Block& own_block(uint32_t address) {
  Block& block = *cluster.running->block;
  if (address >> kRankShift != block.rank) trap("the shared address {:#x} is not in its own block", address);
  return block;
}

std::byte* shared_at(Block& block, uint32_t address, size_t bytes, size_t alignment) {
  const uint32_t offset = shared_offset(address);
  if (offset + bytes > block.shared.size()) {
    trap("out of bounds: {} bytes at offset {} of {} bytes of shared memory", bytes, static_cast<int32_t>(offset),
         block.shared.size());
  }
  if (offset % alignment != 0) trap("misaligned: offset {} of shared memory is no multiple of {}", offset, alignment);
  return block.shared.data() + offset;
}

void mark_ordinary_write(Block& block, uint32_t offset, size_t bytes) {
  for (size_t chunk = offset / 16; chunk * 16 < offset + bytes; ++chunk) block.written_at[chunk] = block.proxy_fences;
}

std::byte* swizzled_chunk(Block& block, uint32_t address, int swizzle_bytes, Access access) {
  if (swizzle_bytes != 0) address ^= (address >> 3) & (swizzle_bytes - 16);
  std::byte* chunk = shared_at(block, address, 16, 16);
  uint32_t& written_at = block.written_at[shared_offset(address) / 16];
  if (access == Access::kWrite) written_at = 0;
  if (written_at == block.proxy_fences) {
    trap("TMA or wgmma reads offset {} of shared memory, written with no fence_async_proxy() since",
         shared_offset(address));
  }
  return chunk;
}

}  // namespace cam::emulator

using namespace cam::emulator;

unsigned emu_shared_address(const void* pointer) {
  if (!holds(cluster.all_shared, pointer)) trap("shared_address() is given a pointer that is not to shared memory");
  const Block& block = *cluster.running->block;
  return (block.rank << kRankShift) + kSharedStart + (static_cast<const std::byte*>(pointer) - block.shared.data());
}

void emu_fence_async_proxy() { ++cluster.running->block->proxy_fences; }

void emu_prefetch_bulk(const void* global, int bytes) {
  if ((reinterpret_cast<uintptr_t>(global) | bytes) % 16 != 0) trap("misaligned: a bulk prefetch of {} bytes", bytes);
  const Allocation* allocation = allocation_at(global);
  const auto* start = static_cast<const std::byte*>(global);
  if (bytes != 0 && (allocation == nullptr || start + bytes > allocation->start + allocation->bytes)) {
    trap("out of bounds: it prefetches {} bytes at {}", bytes, describe_stray(start));
  }
}

// A copy may land at any time before its wait. So its destination is spoilt at once, and filled only by the wait.
void emu_copy_async(unsigned shared, const void* global, int bytes, bool inside) {
  std::memset(shared_at(own_block(shared), shared, bytes, bytes), kPoison, bytes);
  if (inside) {
    if (reinterpret_cast<uintptr_t>(global) % bytes != 0) trap("misaligned: the source of a copy of {} bytes", bytes);
    check_global(global, bytes, Access::kRead);
  }
  cluster.running->copies.work.push_back({shared, inside ? global : nullptr, bytes});
}

void emu_commit_copies() { cluster.running->copies.commit(); }

void emu_wait_for_copies(int pending_groups) {
  Groups<AsyncCopy>& copies = cluster.running->copies;
  Block& block = *cluster.running->block;
  static constexpr std::array<std::byte, 16> kZeros{};
  for (const AsyncCopy& copy : std::span(copies.work).first(copies.due(pending_groups))) {
    std::memcpy(&block.shared[shared_offset(copy.shared)], copy.global != nullptr ? copy.global : kZeros.data(),
                copy.bytes);
    mark_ordinary_write(block, shared_offset(copy.shared), copy.bytes);
  }
  copies.retire(pending_groups);
}

// Kernels are compiled with the sanitizers' instrumentation but not their libraries, so these get every access. The
// compiler's names for them are changed when a kernel is linked, in case a real sanitizer is in the process.
#pragma GCC visibility push(default)
extern "C" {

#define CAM_ACCESS_HOOKS(bytes)                                                           \
  void emu_load##bytes(const void* pointer) { check_any(pointer, bytes, Access::kRead); } \
  void emu_store##bytes(const void* pointer) { check_any(pointer, bytes, Access::kWrite); }
CAM_ACCESS_HOOKS(1)
CAM_ACCESS_HOOKS(2)
CAM_ACCESS_HOOKS(4)
CAM_ACCESS_HOOKS(8)
CAM_ACCESS_HOOKS(16)
#undef CAM_ACCESS_HOOKS
void emu_load_bytes(const void* pointer, size_t bytes) { check_any(pointer, bytes, Access::kRead); }
void emu_store_bytes(const void* pointer, size_t bytes) { check_any(pointer, bytes, Access::kWrite); }

struct EmuMismatch {
  const char* file;
  uint32_t line, column;
  const void* type;
  uint8_t log_alignment;
};

void emu_misaligned(const EmuMismatch* site, const void* pointer) {
  trap("misaligned: {} is no multiple of {}, at {}:{}", pointer, 1 << site->log_alignment, site->file, site->line);
}
}
#pragma GCC visibility pop
