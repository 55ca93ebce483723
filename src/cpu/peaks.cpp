#include "cpu/peaks.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "cpu/threads.h"
#include "cpu/vectorise.h"

namespace cam::cpu {
namespace {

constexpr int kTries = 5;
constexpr int kChains = 12;  // Enough to hide the latency of two multiply-add units, and few enough for registers.
constexpr int64_t kSteps = 400'000;
constexpr int64_t kStreamBytes = 64 << 20;

using Floats4 = float __attribute__((vector_size(16)));
using Floats8 = float __attribute__((vector_size(32)));
using Floats16 = float __attribute__((vector_size(64)));

// The result only keeps the loop alive.
template <class Floats>
CAM_VECTORISED float multiply_and_add(float factor) {
  Floats sums[kChains];
#pragma GCC unroll 12
  for (int k = 0; k < kChains; ++k) sums[k] = Floats{} + static_cast<float>(k);
  for (int64_t step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
    for (Floats& sum : sums) sum = sum * factor + factor;
  }
  Floats total{};
#pragma GCC unroll 12
  for (const Floats& sum : sums) total += sum;
  float result = 0;
  for (size_t lane = 0; lane < sizeof(Floats) / sizeof(float); ++lane) result += total[lane];
  return result;
}

template <class Work>
double shortest_seconds(const Work& work) {
  double shortest = HUGE_VAL;
  for (int k = 0; k < kTries; ++k) {
    const auto start = std::chrono::steady_clock::now();
    work();
    shortest = std::min(shortest, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return shortest;
}

template <class Floats>
double flops_per_s(int threads) {
  constexpr int kLanes = sizeof(Floats) / sizeof(float);
  std::vector<float> results(threads, 0.5F);
  const double seconds = shortest_seconds([&] {
    for_each_task(threads, threads, [&](int64_t task, int /*thread*/) {
      results[task] = multiply_and_add<Floats>(results[task]) * 0 + 0.5F;
    });
  });
  return 2.0 * kLanes * kChains * kSteps * threads / seconds;
}

double widest_flops_per_s(int threads) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return std::max(flops_per_s<Floats16>(threads), flops_per_s<Floats8>(threads));
  if (__builtin_cpu_supports("avx2")) return flops_per_s<Floats8>(threads);
#endif
  return flops_per_s<Floats4>(threads);
}

double bytes_per_s(int threads) {
  constexpr int64_t kHalf = kStreamBytes / 2;
  std::vector<char> memory(kStreamBytes, 1);
  return kStreamBytes / shortest_seconds([&] {
           for_each_range(threads, kHalf, [&](int64_t begin, int64_t end, int /*thread*/) {
             std::memcpy(memory.data() + kHalf + begin, memory.data() + begin, end - begin);
           });
         });
}

}  // namespace

Peaks measured_peaks(int threads) {
  static std::mutex lock;
  static std::map<int, Peaks> known;
  const std::lock_guard guard(lock);
  if (!known.contains(threads)) known[threads] = {widest_flops_per_s(threads), bytes_per_s(threads)};
  return known[threads];
}

}  // namespace cam::cpu
