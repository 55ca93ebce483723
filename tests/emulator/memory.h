// Global and shared memory, and the checks on every access to them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "emulator/machine.h"

namespace cam::emulator {

struct Allocation {
  std::byte* start = nullptr;
  size_t bytes = 0;
  int device = 0;           // Negative for pinned host memory.
  int64_t written_in = -1;  // The chain of overlapping kernels that last wrote to it.
};

// Poisoned, and aligned to 256 bytes.
void* allocate(size_t bytes, int device);
bool release(void* start);
Allocation* allocation_at(const void* pointer);
int64_t allocated_bytes();

// Nothing that has been launched is still running.
void mark_all_writes_finished();

enum class Access { kRead, kWrite };

// Traps outside an allocation, and on breaking the rules of dependent launch.
void check_global(const void* pointer, size_t bytes, Access access);

// As on Hopper, a shared address holds the block's rank, and dynamic shared memory starts after the driver's part.
constexpr int kRankShift = 24;
constexpr uint32_t kSharedStart = 1024;

constexpr uint32_t shared_offset(uint32_t address) { return (address & ((1U << kRankShift) - 1)) - kSharedStart; }
// Traps unless that block is in the cluster and still running.
Block& block_of(uint32_t address);
// The running thread's block. Traps if the address is in another.
Block& own_block(uint32_t address);
// Traps unless the bytes are inside the block's shared memory and aligned.
std::byte* shared_at(Block& block, uint32_t address, size_t bytes, size_t alignment);

// TMA and wgmma see an ordinary write to shared memory only after a proxy fence.
void mark_ordinary_write(Block& block, uint32_t offset, size_t bytes);
// 16 bytes as they see them. The pattern of a swizzle is on the bits of the address.
std::byte* swizzled_chunk(Block& block, uint32_t address, int swizzle_bytes, Access access);

}  // namespace cam::emulator
