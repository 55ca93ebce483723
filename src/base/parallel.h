// Coarse parallelism for build-time work, such as compiling kernels or converting weights.
#pragma once

#include <cstdint>
#include <functional>

namespace cam {

// The number of cores that this process may use.
int available_cores();

// Calls work(0) to work(count - 1) on up to `threads` threads (0: all cores), and rethrows the first exception.
void parallel_for(int64_t count, int threads, const std::function<void(int64_t)>& work);

}  // namespace cam
