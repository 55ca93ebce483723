// The time of each kernel in a chain. An event between two kernels would cost as much as a short kernel and stop them
// from overlapping, so a kernel's time is instead what it adds to a stretch of the kernels before it.
#pragma once

#include <span>
#include <vector>

#include "cuda/runtime/bound_launch.h"

namespace cam::cuda {

using KernelLaunches = std::span<const BoundLaunch>;

// Runs the whole chain, in order, a small multiple of `repeats` times, and waits. Gives microseconds.
std::vector<double> time_in_chain(Gpu& gpu, std::span<const KernelLaunches> kernels, bool dependent, int repeats,
                                  cu::Stream stream);

double median(std::vector<double> values);

}  // namespace cam::cuda
