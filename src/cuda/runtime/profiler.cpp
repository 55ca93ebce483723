#include "cuda/runtime/profiler.h"

#include <algorithm>
#include <map>

#include "cuda/runtime/kernel_chain.h"

namespace cam::cuda {
namespace {

// Stretches start at multiples of this, and are up to one kernel longer.
constexpr size_t kStride = 4;
// Noise can make a difference negative, though no kernel is free.
constexpr double kShortestUs = 0.1;

// Times the stretches of `length` kernels that start at `first` and every two strides after it, in one graph.
std::map<size_t, double> time_stretches(Gpu& gpu, std::span<const KernelLaunches> kernels, size_t first, size_t length,
                                        bool dependent, int repeats, cu::Stream stream) {
  std::map<size_t, std::shared_ptr<void>> events;  // By the kernel that they come before.
  std::map<size_t, std::vector<double>> samples;
  for (size_t start = first; start + length <= kernels.size(); start += 2 * kStride) {
    samples[start] = {};
    events[start] = gpu.create_event();
    events[start + length] = gpu.create_event();
  }
  if (samples.empty()) return {};

  KernelChain chain(gpu.context(), dependent);
  for (size_t k = 0; k <= kernels.size(); ++k) {
    if (events.contains(k)) chain.add_event(events[k].get());
    for (const BoundLaunch& launch : k < kernels.size() ? kernels[k] : KernelLaunches()) chain.add(launch);
  }
  chain.instantiate(stream);
  for (int repeat = 0; repeat < repeats; ++repeat) {
    chain.launch(stream);
    gpu.synchronize(stream);
    for (auto& [start, times] : samples) {
      times.push_back(1e3 * gpu.elapsed_ms(events[start].get(), events[start + length].get()));
    }
  }
  std::map<size_t, double> medians;
  for (const auto& [start, times] : samples) medians[start] = median(times);
  return medians;
}

double event_overhead_us(Gpu& gpu, int repeats, cu::Stream stream) {
  const std::shared_ptr<void> start = gpu.create_event();
  const std::shared_ptr<void> end = gpu.create_event();
  KernelChain chain(gpu.context(), false);
  chain.add_event(start.get());
  chain.add_event(end.get());
  chain.instantiate(stream);
  std::vector<double> times(repeats);
  for (double& time : times) {
    chain.launch(stream);
    gpu.synchronize(stream);
    time = 1e3 * gpu.elapsed_ms(start.get(), end.get());
  }
  return median(times);
}

}  // namespace

double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

std::vector<double> time_in_chain(Gpu& gpu, std::span<const KernelLaunches> kernels, bool dependent, int repeats,
                                  cu::Stream stream) {
  std::vector<double> times(kernels.size());
  for (const size_t first : {size_t{0}, kStride}) {
    std::map<size_t, double> shorter;
    for (size_t length = 1; length <= kStride + 1; ++length) {
      std::map<size_t, double> longer = time_stretches(gpu, kernels, first, length, dependent, repeats, stream);
      for (const auto& [start, time] : longer) {
        if (length > 1) times[start + length - 1] = time - shorter[start];
        if (length == 1 && start == 0) times[0] = time - event_overhead_us(gpu, repeats, stream);
      }
      shorter = std::move(longer);
    }
  }
  for (double& time : times) time = std::max(time, kShortestUs);
  return times;
}

}  // namespace cam::cuda
