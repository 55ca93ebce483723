#include "cpu/threads.h"

#include <omp.h>

#include <atomic>

namespace cam::cpu {

void run_tasks(int threads, int64_t tasks, TaskFunction function, const void* closure) {
  if (threads <= 1 || tasks <= 1) {
    for (int64_t task = 0; task < tasks; ++task) function(closure, task, 0);
    return;
  }
  // The team keeps one size, because libgomp ends and restarts threads whenever that changes. Spare members idle.
  const int team = omp_get_max_threads() > threads ? omp_get_max_threads() : threads;
  std::atomic<int64_t> next = 0;
#pragma omp parallel num_threads(team)
  {
    const int thread = omp_get_thread_num();
    if (thread < threads) {
      for (int64_t task = next++; task < tasks; task = next++) function(closure, task, thread);
    }
  }
}

DefaultTeamSize::DefaultTeamSize(int threads) : previous_(omp_get_max_threads()) { omp_set_num_threads(threads); }

DefaultTeamSize::~DefaultTeamSize() { omp_set_num_threads(previous_); }

}  // namespace cam::cpu
