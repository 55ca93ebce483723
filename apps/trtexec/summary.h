// What trtexec prints and exports about time.
#pragma once

#include <cstdint>
#include <vector>

#include "benchmark.h"
#include "flags.h"

namespace camshaft::trtexec {

struct SummaryStyle {
  int64_t runs_per_line = 10;
  std::vector<double> percentiles;
  int64_t batch = 1;  // Only the old --batch multiplies the throughput.
  bool is_gpu = false;
};

SummaryStyle read_summary_style(const Flags& flags);
void print_summary(const Trace& trace, const Schedule& schedule, const SummaryStyle& style);
std::string trace_json(const Trace& trace);

// --dumpProfile and --exportProfile, from runs of their own on a context whose inputs are set.
void report_profile(const Flags& flags, Context& context, int64_t iterations);

}  // namespace camshaft::trtexec
