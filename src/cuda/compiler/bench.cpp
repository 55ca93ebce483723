#include "cuda/compiler/bench.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <random>

#include "base/error.h"
#include "cuda/compiled.h"
#include "cuda/runtime/kernel_chain.h"
#include "cuda/settled.h"
#include "lower/flow_runner.h"

namespace cam::cuda {
namespace {

constexpr int64_t kPatternElements = 65521;  // A prime, so that the rows of a matrix differ.
// Outputs are compared in this many windows, spread from their start to their end.
constexpr int64_t kWindows = 4;
constexpr int64_t kWindowElements = 4096;

constexpr double kChainUs = 250;  // Long enough to dwarf the cost of launching a graph.
constexpr int kShortestChain = 2;
constexpr int kLongestChain = 32;
constexpr int kRounds = 4;
// Other work on the GPU only ever adds time. So the least counts, once another round has come this close to it.
constexpr double kAgreement = 1.03;
constexpr int kMostTries = 4;
constexpr double kSlowUs = 1000;       // A slower kernel is timed by single launches,
constexpr double kVerySlowUs = 50000;  // and this one by its first alone.

int64_t padded(int64_t bytes) { return round_up(bytes, lower::kBufferAlignment); }

bool is_settled(const std::vector<double>& times) {
  const double limit = kAgreement * std::ranges::min(times);
  return std::ranges::count_if(times, [&](double time) { return time <= limit; }) > 1;
}

Tensor random_pattern(DataType type) {
  std::minstd_rand random(1);
  Tensor pattern(type, {kPatternElements});
  for (int64_t k = 0; k < kPatternElements; ++k) {
    const auto draw = static_cast<int64_t>(random() % 1000);
    if (is_float(type)) {
      pattern.set_double(k, (static_cast<double>(draw) - 499.5) / 1000);
    } else {
      // Wider integers are indices and masks, and small ones fit any table.
      pattern.set_integer(k, byte_size(type) == 1 && type != DataType::kBool ? draw % 15 - 7 : draw % 8 != 0);
    }
  }
  return pattern;
}

Tensor read_windows(Gpu& gpu, const void* address, DataType type, int64_t count) {
  const bool whole = count <= kWindows * kWindowElements;
  const int64_t window_bytes = (whole ? count : kWindowElements) * byte_size(type);
  Tensor windows(type, {whole ? count : kWindows * kWindowElements});
  for (int64_t k = 0; k < (whole ? 1 : kWindows); ++k) {
    const int64_t start = k * (count - kWindowElements) / (kWindows - 1) * byte_size(type);
    gpu.copy(windows.mutable_data() + k * window_bytes, static_cast<const std::byte*>(address) + start, window_bytes,
             gpu.own_stream());
  }
  gpu.finish_own_work();
  return windows;
}

}  // namespace

bool results_agree(const Tensor& a, const Tensor& b) {
  const double tolerance = byte_size(a.type()) == 1 ? 0.15 : 0.03;
  double error = 0;
  double norm = 0;
  int64_t unlike = 0;
  for (int64_t k = 0; k < a.count(); ++k) {
    const double x = a.get_double(k);
    const double y = b.get_double(k);
    if (!is_float(a.type())) {
      unlike += std::abs(x - y) > (a.type() == DataType::kBool ? 0 : 1) ? 1 : 0;
    } else if (std::isfinite(x) && std::isfinite(y)) {
      error += (x - y) * (x - y);
      norm += (x * x + y * y) / 2;
    } else {
      unlike += std::isfinite(x) != std::isfinite(y) ? 1 : 0;
    }
  }
  return error <= tolerance * tolerance * norm && unlike <= a.count() / 50;
}

// Addresses by BufferId, with a candidate's scratch buffers after the flow's own.
struct Bench::Layout {
  std::vector<std::vector<void*>> addresses;  // For each copy of the constants.
  int chain_length = 0;
  bool needs_scrubbing = false;  // The copies together are too small to push each other out of L2.
};

struct Bench::Entrant {
  const Candidate* candidate = nullptr;
  std::vector<Launch> launches;
  std::vector<BoundLaunch> bound;
  std::vector<Tensor> results;
  std::optional<KernelChain> chain;
  std::vector<double> times;  // Of one link of the chain, in each round.
  Measurement measurement;
};

Bench::Bench(Gpu& gpu, const ModuleSet& compiled, bool dependent)
    : gpu_(gpu),
      compiled_(compiled),
      dependent_(dependent && gpu.target().has_dependent_launch()),
      modules_(gpu),
      status_(gpu, /*has_faults=*/true),
      events_{gpu.create_event(), gpu.create_event()} {}

std::byte* Bench::reserve(Pool& pool, int64_t bytes) {
  if (bytes > pool.bytes) {
    pool = {};
    pool = {gpu_.allocate(bytes), bytes};
  }
  return static_cast<std::byte*>(pool.memory.get());
}

void Bench::fill_randomly(std::byte* to, DataType type, int64_t bytes) {
  const int64_t pattern_bytes = kPatternElements * byte_size(type);
  std::shared_ptr<void>& pattern = patterns_[type];
  if (!pattern) {
    pattern = gpu_.allocate(pattern_bytes);
    const Tensor values = random_pattern(type);
    gpu_.copy(pattern.get(), values.data(), pattern_bytes, gpu_.own_stream());
    gpu_.finish_own_work();
  }
  gpu_.copy(to, pattern.get(), std::min(bytes, pattern_bytes), gpu_.own_stream());
  for (int64_t done = pattern_bytes; done < bytes; done *= 2) {
    gpu_.copy(to + done, to, std::min(done, bytes - done), gpu_.own_stream());
  }
}

Bench::Layout Bench::lay_out(const Trial& trial) {
  std::map<BufferId, int64_t> activations;
  std::map<BufferId, int64_t> constants;
  const auto flow_buffers = static_cast<BufferId>(trial.buffers.size());
  for (const Candidate* candidate : trial.candidates) {
    for (const BufferId id : buffers_of(candidate->launches)) {
      if (id < 0) continue;
      const int64_t bytes = padded(lower::buffer_bytes(trial.buffers[id], trial.symbols));
      (cuda::is_settled(trial.buffers, id) ? constants : activations)[id] = bytes;
    }
    for (BufferId k = 0; k < std::ssize(candidate->scratch_bytes); ++k) {
      int64_t& bytes = activations[flow_buffers + k];
      bytes = std::max(bytes, padded(candidate->scratch_bytes[k].evaluate(trial.symbols)));
    }
  }
  int64_t activation_bytes = 0;
  int64_t constant_bytes = 0;
  for (const auto& [id, bytes] : activations) activation_bytes += bytes;
  for (const auto& [id, bytes] : constants) constant_bytes += bytes;

  Layout layout;
  const double launches = kChainUs / std::max(trial.candidates[0]->estimate_us, 1.0);
  layout.chain_length = std::clamp(static_cast<int>(launches), kShortestChain, kLongestChain);
  int64_t copies = 1;
  if (trial.cold_weights && constant_bytes > 0) {
    const int64_t enough = ceil_div(2 * gpu_.target().l2_bytes, constant_bytes);
    copies = std::min<int64_t>(enough, layout.chain_length);
    layout.needs_scrubbing = copies < enough && activation_bytes < gpu_.target().l2_bytes;
    if (layout.needs_scrubbing) reserve(scrubber_, 2 * gpu_.target().l2_bytes);
  }

  std::vector<void*> addresses(flow_buffers + activations.size());
  const auto place = [&](const std::map<BufferId, int64_t>& buffers, std::byte*& next) {
    for (const auto& [id, bytes] : buffers) {
      if (id < flow_buffers) fill_randomly(next, trial.buffers[id].type, bytes);
      if (trial.preset && trial.preset->buffer == id) {
        gpu_.copy(next, trial.preset->elements.data(), trial.preset->elements.byte_count(), gpu_.own_stream());
      }
      addresses[id] = std::exchange(next, next + bytes);
    }
  };
  std::byte* next_activation = reserve(activations_, activation_bytes);
  std::byte* next_constant = reserve(constants_, copies * constant_bytes);
  place(activations, next_activation);
  while (std::ssize(layout.addresses) < copies) {
    place(constants, next_constant);
    layout.addresses.push_back(addresses);
  }
  return layout;
}

double Bench::run_once(const Entrant& entrant) {
  const cu::Stream stream = gpu_.own_stream();
  gpu_.record(events_[0].get(), stream);
  for (const BoundLaunch& launch : entrant.bound) launch.launch(stream, dependent_);
  gpu_.record(events_[1].get(), stream);
  gpu_.finish_own_work();
  return 1e3 * gpu_.elapsed_ms(events_[0].get(), events_[1].get());
}

// A quick kernel seems slow if another process takes the GPU meanwhile.
double Bench::run_undisturbed(const Entrant& entrant) {
  std::vector<double> times{run_once(entrant)};
  while (times.back() > kSlowUs && times.back() < kVerySlowUs && std::ssize(times) < kMostTries && !is_settled(times))
    times.push_back(run_once(entrant));
  return std::ranges::min(times);
}

// Loads and runs a candidate, and keeps a sample of what it writes.
void Bench::enter(Entrant& entrant, const Trial& trial, const Layout& layout) {
  const std::vector<void*>& addresses = layout.addresses[0];
  entrant.launches = entrant.candidate->launches;
  for (Launch& launch : entrant.launches) {
    for (Argument& argument : launch.arguments) {
      if (argument.buffer < 0) argument.buffer = static_cast<BufferId>(trial.buffers.size()) - 1 - argument.buffer;
    }
    modules_.prepare(launch, compiled_[launch.module].cubin);
    entrant.bound.emplace_back(launch, modules_.function(launch)).bind({trial.symbols, addresses, status_});
  }
  // Each starts from the same contents, so that what it fails to write differs from what the others do write.
  for (const BufferId id : trial.written) {
    if (addresses[id] == nullptr) continue;
    gpu_.fill(addresses[id], 0, lower::buffer_bytes(trial.buffers[id], trial.symbols), gpu_.own_stream());
  }
  entrant.measurement.microseconds = run_once(entrant);
  for (const BufferId id : trial.written) {
    const lower::Buffer& buffer = trial.buffers[id];
    if (addresses[id] == nullptr) continue;
    entrant.results.push_back(read_windows(gpu_, addresses[id], buffer.type, buffer.count.evaluate(trial.symbols)));
  }
  if (entrant.measurement.microseconds < kVerySlowUs) entrant.measurement.microseconds = run_undisturbed(entrant);
}

// Outputs are compared after one step, since random weights amplify rounding at each. The timing takes every step.
void Bench::lengthen_rows(std::vector<Entrant>& entrants, const Trial& trial, const Layout& layout) {
  if (!trial.lengths) return;
  const BufferId id = *trial.lengths;
  for (const std::vector<void*>& addresses : layout.addresses) {
    gpu_.fill(addresses[id], 0x7f, lower::buffer_bytes(trial.buffers[id], trial.symbols), gpu_.own_stream());
  }
  for (Entrant& entrant : entrants) {
    if (entrant.measurement.failure.empty()) entrant.measurement.microseconds = run_undisturbed(entrant);
  }
}

void Bench::time_in_graphs(std::vector<Entrant>& entrants, const Trial& trial, const Layout& layout) {
  const cu::Stream stream = gpu_.own_stream();
  std::vector<Entrant*> quick;
  for (Entrant& entrant : entrants) {
    if (!entrant.measurement.failure.empty() || entrant.measurement.microseconds > kSlowUs) continue;
    KernelChain& chain = entrant.chain.emplace(gpu_.context(), dependent_);
    for (int link = 0; link < layout.chain_length; ++link) {
      for (BoundLaunch& launch : entrant.bound) {
        launch.bind({trial.symbols, layout.addresses[link % layout.addresses.size()], status_});
        chain.add(launch);
      }
    }
    chain.instantiate(stream);
    quick.push_back(&entrant);
  }
  const auto is_timed = [](const Entrant* entrant) { return is_settled(entrant->times); };
  for (int tries = 0; tries < kMostTries && (tries == 0 || !std::ranges::all_of(quick, is_timed)); ++tries)
    run_rounds(quick, layout);
  for (Entrant* entrant : quick) entrant->measurement.microseconds = std::ranges::min(entrant->times);
}

// Candidates take turns, so that a drifting clock favours none. Nothing waits, so the host stays ahead of the GPU.
void Bench::run_rounds(const std::vector<Entrant*>& quick, const Layout& layout) {
  const cu::Stream stream = gpu_.own_stream();
  while (events_.size() < size_t{2} * kRounds * quick.size()) events_.push_back(gpu_.create_event());
  for (const Entrant* entrant : quick) entrant->chain->launch(stream);
  for (size_t turn = 0; turn < kRounds * quick.size(); ++turn) {
    if (layout.needs_scrubbing) gpu_.fill(scrubber_.memory.get(), 0, scrubber_.bytes, stream);
    gpu_.record(events_[2 * turn].get(), stream);
    quick[turn % quick.size()]->chain->launch(stream);
    gpu_.record(events_[2 * turn + 1].get(), stream);
  }
  gpu_.finish_own_work();
  for (size_t turn = 0; turn < kRounds * quick.size(); ++turn) {
    const double milliseconds = gpu_.elapsed_ms(events_[2 * turn].get(), events_[2 * turn + 1].get());
    quick[turn % quick.size()]->times.push_back(1e3 * milliseconds / layout.chain_length);
  }
}

std::vector<Measurement> Bench::measure(const Trial& trial) {
  const ContextScope scope(gpu_.context());
  Layout layout;
  try {
    layout = lay_out(trial);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kOutOfMemory) throw;
    return {};
  }

  std::vector<Entrant> entrants(trial.candidates.size());
  for (size_t k = 0; k < entrants.size(); ++k) {
    entrants[k].candidate = trial.candidates[k];
    try {
      enter(entrants[k], trial, layout);
    } catch (const Error& error) {
      if (driver().cuStreamSynchronize(gpu_.own_stream()) != cu::kSuccess) {
        fail(error.kind(), "{} crashed: {}", trial.candidates[k]->tactic, error.what());
      }
      entrants[k].measurement.failure = error.what();
    }
  }

  // The right answer is the one that most give, and in a tie the cost model's choice.
  const auto agree = [](const Entrant& a, const Entrant& b) {
    return a.measurement.failure.empty() && b.measurement.failure.empty() &&
           (&a == &b || a.results == b.results || std::ranges::equal(a.results, b.results, results_agree));
  };
  const auto support = [&](const Entrant& a) {
    return std::ranges::count_if(entrants, [&](const Entrant& b) { return agree(a, b); });
  };
  if (support(entrants[0]) < std::ssize(entrants)) {
    const Entrant& trusted = *std::ranges::max_element(entrants, {}, support);
    for (Entrant& entrant : entrants) {
      if (!entrant.measurement.failure.empty() || agree(trusted, entrant)) continue;
      entrant.measurement.failure = str("its output differs from that of {}", trusted.candidate->tactic);
    }
  }
  lengthen_rows(entrants, trial, layout);
  time_in_graphs(entrants, trial, layout);

  std::vector<Measurement> measurements(entrants.size());
  std::ranges::transform(entrants, measurements.begin(), &Entrant::measurement);
  return measurements;
}

}  // namespace cam::cuda
