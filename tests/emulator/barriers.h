// Barriers in shared memory, as asynchronous copies use them.
#pragma once

#include <cstdint>
#include <functional>

#include "emulator/machine.h"

namespace cam::emulator {

// When some thread can go no further without it, calls `land` and counts `bytes` on the block's barrier.
void start_transfer(Block& block, uint32_t barrier, int64_t bytes, std::function<void()> land);

}  // namespace cam::emulator
