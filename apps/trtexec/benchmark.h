// The timed loop. Each query copies the inputs in, runs, and copies the outputs out, on three streams.
#pragma once

#include <vector>

#include "camshaft/camshaft.hpp"
#include "flags.h"
#include "tensors.h"

namespace camshaft::trtexec {

struct Schedule {
  double warm_up_ms = 0;
  double duration_ms = 0;  // Negative: for ever.
  int64_t iterations = 0;
  double sleep_ms = 0, idle_ms = 0;
  int profile = 0;
  int streams = 1;
  bool threads = false;
  bool transfers = true;
  bool overlap = true;
};

Schedule read_schedule(const Flags& flags);

struct Interval {
  double start_ms = 0;  // From the start of the benchmark.
  double length_ms = 0;

  double end_ms() const { return start_ms + length_ms; }
};

struct Query {
  Interval enqueue, copy_in, compute, copy_out;

  double latency_ms() const { return copy_in.length_ms + compute.length_ms + copy_out.length_ms; }
};

struct Trace {
  int64_t warm_up_count = 0;
  std::vector<Query> queries;  // Those after the warm-up, in the order that they began.
};

Trace run_benchmark(const Engine& engine, const std::vector<HostTensor>& inputs, const Schedule& schedule);

}  // namespace camshaft::trtexec
