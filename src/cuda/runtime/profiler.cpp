#include "cuda/runtime/profiler.h"

#include <algorithm>
#include <deque>
#include <map>

#include "cuda/runtime/kernel_chain.h"

namespace cam::cuda {
namespace {

// Stretches start at multiples of a stride, and are up to one kernel longer. Short kernels overlap several others,
// while a long stretch of long kernels varies by more than a short kernel takes.
constexpr size_t kStrideOfShortKernels = 4;
constexpr size_t kStrideOfLongKernels = 1;
constexpr double kLongKernelUs = 10;
// Noise can make a difference negative, though no kernel is free.
constexpr double kShortestUs = 0.1;

// The whole chain as one graph, with events around the stretches of `length` kernels that begin at `starts`.
class Pass {
 public:
  Pass(Gpu& gpu, std::span<const KernelLaunches> kernels, const std::vector<size_t>& starts, size_t length,
       bool dependent, cu::Stream stream)
      : gpu_(gpu), stream_(stream), length_(length), chain_(gpu.context(), dependent) {
    for (const size_t start : starts) stretches_[start] = {gpu.create_event(), gpu.create_event(), {}};
    for (size_t k = 0; k <= kernels.size(); ++k) {
      if (length > 0 && stretches_.contains(k - length)) chain_.add_event(stretches_[k - length].end.get());
      if (stretches_.contains(k)) chain_.add_event(stretches_[k].start.get());
      if (length == 0 && stretches_.contains(k)) chain_.add_event(stretches_[k].end.get());
      for (const BoundLaunch& launch : k < kernels.size() ? kernels[k] : KernelLaunches()) chain_.add(launch);
    }
    chain_.instantiate(stream);
  }

  void launch() const { chain_.launch(stream_); }
  // Once the launch has finished.
  void collect() {
    for (auto& [start, stretch] : stretches_) {
      stretch.times_us.push_back(1e3 * gpu_.elapsed_ms(stretch.start.get(), stretch.end.get()));
    }
  }

  // Stores what the last kernel of each stretch adds to the same stretch of `shorter`.
  void subtract(const Pass& shorter, std::vector<double>& times_us) const {
    for (const auto& [start, stretch] : stretches_) {
      const auto other = shorter.stretches_.find(start);
      if (other == shorter.stretches_.end()) continue;
      std::vector<double> differences(stretch.times_us.size());
      std::ranges::transform(stretch.times_us, other->second.times_us, differences.begin(), std::minus());
      times_us[start + length_ - 1] = std::max(median(differences), kShortestUs);
    }
  }

  double latest_us(size_t start) const { return stretches_.at(start).times_us.back(); }

 private:
  struct Stretch {
    std::shared_ptr<void> start, end;
    std::vector<double> times_us;
  };

  Gpu& gpu_;
  cu::Stream stream_;
  size_t length_;
  std::map<size_t, Stretch> stretches_;
  KernelChain chain_;
};

size_t choose_stride(Gpu& gpu, std::span<const KernelLaunches> kernels, bool dependent, cu::Stream stream) {
  Pass whole(gpu, kernels, {0}, kernels.size(), dependent, stream);
  whole.launch();
  gpu.synchronize(stream);
  whole.collect();
  const bool are_long = whole.latest_us(0) > kLongKernelUs * static_cast<double>(kernels.size());
  return are_long ? kStrideOfLongKernels : kStrideOfShortKernels;
}

}  // namespace

double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

std::vector<double> time_in_chain(Gpu& gpu, std::span<const KernelLaunches> kernels, bool dependent, int repeats,
                                  cu::Stream stream) {
  const size_t stride = choose_stride(gpu, kernels, dependent, stream);
  // Each pass is subtracted from the next. The first kernel has only an empty stretch to be compared with.
  std::deque<Pass> passes;
  passes.emplace_back(gpu, kernels, std::vector<size_t>{0}, 0, dependent, stream);
  for (const size_t first : {size_t{0}, stride}) {
    for (size_t length = 1; length <= stride + 1 && first + length <= kernels.size(); ++length) {
      std::vector<size_t> starts;
      for (size_t start = first; start + length <= kernels.size(); start += 2 * stride) starts.push_back(start);
      passes.emplace_back(gpu, kernels, starts, length, dependent, stream);
    }
  }
  // The passes take turns, so that a clock that drifts with the load moves both sides of each difference.
  for (int repeat = 0; repeat < repeats; ++repeat) {
    for (const Pass& pass : passes) pass.launch();
    gpu.synchronize(stream);
    for (Pass& pass : passes) pass.collect();
  }
  std::vector<double> times_us(kernels.size());
  for (size_t k = 1; k < passes.size(); ++k) passes[k].subtract(passes[k - 1], times_us);
  return times_us;
}

}  // namespace cam::cuda
