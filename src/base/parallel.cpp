#include "base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <fstream>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace cam {
namespace {

// A container may show every core of its host and yet be allowed the time of a few.
int cores_in_quota() {
  std::ifstream file("/sys/fs/cgroup/cpu.max");
  int64_t quota_us = 0;
  int64_t period_us = 0;
  if (!(file >> quota_us >> period_us) || quota_us <= 0 || period_us <= 0) return INT32_MAX;
  return static_cast<int>((quota_us + period_us - 1) / period_us);
}

}  // namespace

int available_cores() {
  static const int quota = cores_in_quota();
  cpu_set_t allowed;
  const int visible = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                          ? CPU_COUNT(&allowed)
                          : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(1, std::min(visible, quota));
}

void parallel_for(int64_t count, int threads, const std::function<void(int64_t)>& work) {
  const int64_t workers = count <= 1 ? count : std::min<int64_t>(count, threads > 0 ? threads : available_cores());
  std::atomic<int64_t> next = 0;
  std::mutex failure_mutex;
  std::exception_ptr failure;
  int64_t failed_index = count;
  const auto drain = [&] {
    for (int64_t index = next++; index < count; index = next++) {
      try {
        work(index);
      } catch (...) {
        next = count;
        // Keeping the lowest index makes the error the same however the threads were scheduled.
        const std::lock_guard lock(failure_mutex);
        if (index < failed_index) failure = std::current_exception();
        failed_index = std::min(failed_index, index);
      }
    }
  };
  std::vector<std::thread> helpers;
  for (int64_t i = 1; i < workers; ++i) {
    try {
      helpers.emplace_back(drain);
    } catch (const std::system_error&) {
      break;  // The threads that did start share the work.
    }
  }
  drain();
  for (std::thread& helper : helpers) helper.join();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace cam
