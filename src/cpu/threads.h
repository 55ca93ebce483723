// The one thread pool, which is OpenMP's, so that oneDNN's kernels and ours never compete for cores.
#pragma once

#include <cstdint>

namespace cam::cpu {

using TaskFunction = void (*)(const void* closure, int64_t task, int thread);
void run_tasks(int threads, int64_t tasks, TaskFunction function, const void* closure);

// Calls work(task, thread) for each task, with thread < threads. `work` must not throw. Nothing is allocated.
template <class Work>
void for_each_task(int threads, int64_t tasks, const Work& work) {
  const TaskFunction call = [](const void* closure, int64_t task, int thread) {
    (*static_cast<const Work*>(closure))(task, thread);
  };
  run_tasks(threads, tasks, call, &work);
}

// Calls work(begin, end, thread) on ranges that together cover 0 to count.
template <class Work>
void for_each_range(int threads, int64_t count, const Work& work) {
  const int64_t wanted = threads == 1 ? 1 : int64_t{2} * threads;
  const int64_t tasks = count < wanted ? count : wanted;
  for_each_task(threads, tasks,
                [&](int64_t task, int thread) { work(count * task / tasks, count * (task + 1) / tasks, thread); });
}

// While it lives, OpenMP teams that this thread starts have `threads` members unless they ask for another number.
class DefaultTeamSize {
 public:
  explicit DefaultTeamSize(int threads);
  ~DefaultTeamSize();
  DefaultTeamSize(const DefaultTeamSize&) = delete;
  DefaultTeamSize& operator=(const DefaultTeamSize&) = delete;

 private:
  int previous_;
};

}  // namespace cam::cpu
