#include "cuda/runtime/executor.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "cuda/runtime/graph_cache.h"
#include "cuda/runtime/profiler.h"
#include "cuda/settled.h"
#include "lower/custom_op.h"
#include "lower/flow_runner.h"

namespace cam::cuda {
namespace {

using lower::Buffer;
using lower::SegmentCall;

struct Memory {
  std::shared_ptr<void> address;
  int64_t bytes = 0;
};

struct CustomState {
  std::unique_ptr<lower::CustomKernel> kernel;
  std::vector<lower::CustomTensor> inputs, outputs;
  bool is_configured = false;
  Memory workspace;
};

struct KernelState {
  std::vector<std::vector<BoundLaunch>> variants;
  int32_t chosen = 0;
  CustomState custom;
};

struct Profiling {
  int repeats = 1;
  std::map<int32_t, lower::KernelTime> times;
};

bool is_capturing(cu::Stream stream) {
  int status = cu::kNotCapturing;
  check(driver().cuStreamIsCapturing(stream, &status), "use the stream");
  return status != cu::kNotCapturing;
}

// Gives whether a size changes.
bool bind_tensors(const std::vector<lower::View>& views, const LaunchInputs& inputs,
                  std::vector<lower::CustomTensor>& tensors) {
  bool resized = false;
  tensors.resize(views.size());
  for (size_t k = 0; k < views.size(); ++k) {
    const lower::View& view = views[k];
    lower::CustomTensor& tensor = tensors[k];
    tensor.type = view.type;
    tensor.sizes.resize(view.shape.size());
    for (size_t axis = 0; axis < view.shape.size(); ++axis) {
      const int64_t size = view.shape[axis].evaluate(inputs.symbols);
      resized |= std::exchange(tensor.sizes[axis], size) != size;
    }
    auto* start = static_cast<std::byte*>(inputs.addresses[view.buffer]);
    tensor.data = start != nullptr ? start + view.offset.evaluate(inputs.symbols) * byte_size(view.type) : nullptr;
  }
  return resized;
}

class GpuExecutor final : public lower::Executor, private lower::Machine {
 public:
  GpuExecutor(const LoadedProgram& program, bool for_setup)
      : program_(program),
        flow_(program.compiled.flow),
        gpu_(*program.gpu),
        switches_(read_switches()),
        // Setup kernels write the constants that other kernels may read before their wait.
        dependent_(switches_.dependent_launch && gpu_.target().has_dependent_launch() && !for_setup),
        is_given_weights_(is_given_weights(flow_.buffers)),
        status_(gpu_, !flow_.faults.empty()),
        runner_(flow_, *program.graph, program.constants, *this),
        graphs_(gpu_, switches_.graphs, dependent_, program.log) {
    const ContextScope scope(gpu_.context());
    segments_.resize(program.compiled.segments.size());
    size_t most_launches = 0;
    for (int32_t segment = 0; segment < std::ssize(segments_); ++segment) {
      if ((segment == flow_.setup) != for_setup) continue;
      for (const CompiledKernel& kernel : program.compiled.segments[segment]) {
        segments_[segment].push_back(prepare(kernel));
        for (const Variant& variant : kernel.variants) most_launches += variant.launches.size();
      }
    }
    launched_.reserve(most_launches);
    for (const SegmentFacts& facts : program.facts) key_.reserve(facts.sizes.size() + 1);
  }

  void run_setup() { runner_.run_setup(gpu_.own_stream()); }

  void run(const lower::Run& run) override {
    const ContextScope scope(gpu_.context());
    capturing_ = is_capturing(run.stream);
    must_start_alone_ = is_given_weights_;
    runner_.run(run);
  }

  std::vector<lower::KernelTime> profile(const lower::Run& run, int repeats) override {
    profiling_ = {.repeats = std::max(repeats, 1)};
    try {
      this->run(run);
      gpu_.synchronize(run.stream);
    } catch (...) {
      profiling_.reset();
      throw;
    }
    std::vector<lower::KernelTime> times;
    for (auto& [kernel, time] : profiling_->times) times.push_back(std::move(time));
    profiling_.reset();
    return times;
  }

  void report_faults() override {
    if (const uint32_t fault = status_.take_fault(); fault != 0) lower::report_fault(flow_, *program_.graph, fault - 1);
  }

  void reserve(std::span<const int64_t> symbols, lower::Arena* arena) override {
    capturing_ = false;
    runner_.reserve(symbols, arena);
  }

  int64_t allocated_bytes() const override {
    int64_t bytes = runner_.allocated_bytes();
    for (const auto& [id, memory] : staging_) bytes += memory.bytes;
    for (const std::vector<KernelState>& segment : segments_) {
      for (const KernelState& kernel : segment) bytes += kernel.custom.workspace.bytes;
    }
    return bytes;
  }

 private:
  KernelState prepare(const CompiledKernel& kernel) const {
    KernelState state;
    for (const Variant& variant : kernel.variants) {
      std::vector<BoundLaunch>& launches = state.variants.emplace_back();
      for (const Launch& launch : variant.launches)
        launches.emplace_back(launch, program_.modules->function(launch), sizes_);
    }
    if (kernel.custom) state.custom.kernel = lower::create_custom_kernel(kernel.custom->op, /*on_gpu=*/true);
    return state;
  }

  // ---- Memory

  std::shared_ptr<void> allocate(int64_t bytes) override {
    std::shared_ptr<void> memory = gpu_.allocate(bytes);
    std::erase_if(allocations_, [](const std::weak_ptr<void>& allocation) { return allocation.expired(); });
    allocations_.push_back(memory);
    return memory;
  }

  void wait(cu::Stream stream) override { capturing_ ? keep_for_capture() : gpu_.synchronize(stream); }

  // The caller's graph may be launched at any time while this executor lives, so its memory must never be freed.
  void keep_for_capture() {
    for (const std::weak_ptr<void>& allocation : allocations_) captured_.push_back(allocation.lock());
    allocations_.clear();
  }

  void grow(Memory& memory, int64_t bytes, cu::Stream stream) {
    if (bytes <= memory.bytes) return;
    if (memory.address) wait(stream);
    bytes = std::max(bytes, memory.bytes + memory.bytes / 2);
    memory = {};
    memory = {allocate(bytes), bytes};
  }

  void copy(void* to, const void* from, int64_t bytes, cu::Stream stream) override {
    // During a capture nothing has run yet, so there is nothing to keep, and the copy must not become part of it.
    if (!capturing_) gpu_.copy(to, from, bytes, stream);
  }

  void read_back(void* to, const void* from, int64_t bytes, cu::Stream stream) override {
    if (capturing_) {
      fail(ErrorKind::kUnsupported,
           "this model branches on its data or has sizes that depend on it, so a run cannot be recorded into a CUDA "
           "graph; run it on a stream that is not capturing");
    }
    const OutsideCapture outside;
    gpu_.copy(to, from, bytes, stream);
    gpu_.synchronize(stream);
  }

  // Gives the addresses for the kernels, with an aligned copy in place of each of the caller's buffers that is not.
  std::span<void* const> stage(const SegmentCall& call) {
    std::span<void* const> addresses = call.addresses;
    for (const BufferId id : program_.facts[call.segment].caller_buffers) {
      if (reinterpret_cast<uintptr_t>(call.addresses[id]) % lower::kBufferAlignment == 0) continue;
      if (addresses.data() == call.addresses.data()) staged_.assign(addresses.begin(), addresses.end());
      addresses = staged_;
      const int64_t bytes = lower::buffer_bytes(flow_.buffers[id], call.symbols);
      grow(staging_[id], bytes, call.stream);
      staged_[id] = staging_[id].address.get();
      // An output is copied too, if an earlier segment may have written part of it.
      if (flow_.buffers[id].kind == Buffer::Kind::kInput || segments_.size() > 2) {
        gpu_.copy(staged_[id], call.addresses[id], bytes, call.stream);
      }
    }
    return addresses;
  }

  void unstage(const SegmentCall& call, std::span<void* const> addresses) {
    for (const BufferId id : program_.facts[call.segment].caller_buffers) {
      if (addresses[id] == call.addresses[id] || flow_.buffers[id].kind != Buffer::Kind::kOutput) continue;
      gpu_.copy(call.addresses[id], addresses[id], lower::buffer_bytes(flow_.buffers[id], call.symbols), call.stream);
    }
  }

  void check_sizes(const SegmentCall& call) const {
    for (const BufferId id : program_.facts[call.segment].unbounded) {
      const Dim& count = flow_.buffers[id].count;
      if (count.evaluate(call.symbols) <= INT32_MAX) continue;
      fail(ErrorKind::kInvalidArgument,
           "a tensor of {} = {} elements is too large for kernels that were built with no maximum shape; use smaller "
           "shapes, or build the plan with these as its maximum",
           count, count.evaluate(call.symbols));
    }
  }

  // ---- Running

  void run_segment(const SegmentCall& call) override {
    const LaunchInputs inputs{call.symbols, stage(call), status_};
    if (profiling_) {
      profile_segment(call, inputs, *profiling_);
    } else if (capturing_) {
      launch_directly(call, inputs);
    } else {
      launch_through_cache(call, inputs);
    }
    unstage(call, inputs.addresses);
    if (capturing_) keep_for_capture();
  }

  // A custom operator must be called in every run, so each stretch between two of them has a graph of its own.
  void launch_through_cache(const SegmentCall& call, const LaunchInputs& inputs) {
    const SegmentFacts& facts = program_.facts[call.segment];
    if (std::exchange(generation_, call.generation) != call.generation) graphs_.clear();
    key_.assign(2, call.segment);
    for (const Dim& size : facts.sizes) key_.push_back(size.evaluate(call.symbols));
    const auto& kernels = program_.compiled.segments[call.segment];
    size_t first = 0;
    for (size_t k = 0; facts.has_custom_call && k < kernels.size(); ++k) {
      if (!kernels[k].custom) continue;
      launch_stretch(call, inputs, first, k);
      launch_kernel(call, k, inputs);
      first = k + 1;
    }
    launch_stretch(call, inputs, first, kernels.size());
  }

  void launch_stretch(const SegmentCall& call, const LaunchInputs& inputs, size_t first, size_t end) {
    const auto& movable = program_.facts[call.segment].caller_buffers;
    key_[1] = static_cast<int64_t>(first);
    if (graphs_.launch(key_, movable, inputs, call.stream)) return;
    if (first == 0) check_sizes(call);
    launched_.clear();
    for (size_t k = first; k < end; ++k) launch_kernel(call, k, inputs);
    graphs_.note(key_, movable, launched_);
  }

  void launch_directly(const SegmentCall& call, const LaunchInputs& inputs) {
    check_sizes(call);
    launched_.clear();
    for (size_t k = 0; k < segments_[call.segment].size(); ++k) launch_kernel(call, k, inputs);
  }

  // Each launch is bound just before it is made, so that the GPU works while the host encodes the next.
  // A segment's kernels come in order.
  void launch_kernel(const SegmentCall& call, size_t k, const LaunchInputs& inputs) {
    const CompiledKernel& kernel = program_.compiled.segments[call.segment][k];
    KernelState& state = segments_[call.segment][k];
    try {
      if (kernel.custom) {
        call_custom(*kernel.custom, state.custom, inputs, call.stream);
      } else {
        const SegmentFacts& facts = program_.facts[call.segment];
        const size_t leader = facts.leaders[k];
        // A leader in an earlier stretch may have run from its graph, and so chosen nothing.
        state.chosen = leader == k || facts.has_custom_call
                           ? program_.compiled.segments[call.segment][leader].variant_for(call.symbols)
                           : segments_[call.segment][leader].chosen;
        for (BoundLaunch& launch : state.variants[state.chosen]) {
          launch.bind(inputs);
          launch.launch(call.stream, dependent_ && !must_start_alone_);
          must_start_alone_ = must_start_alone_ && launch.is_empty();
          launched_.push_back(&launch);
        }
      }
      if (switches_.synchronize && !capturing_) gpu_.synchronize(call.stream);
    } catch (const Error& error) {
      fail(error.kind(), "{}: {}", describe_kernel(call.segment, k), error.what());
    }
  }

  void call_custom(const CustomCall& call, CustomState& state, const LaunchInputs& inputs, cu::Stream stream) {
    if (bind_tensors(call.inputs, inputs, state.inputs)) state.is_configured = false;
    if (bind_tensors(call.outputs, inputs, state.outputs)) state.is_configured = false;
    if (!state.is_configured) grow(state.workspace, state.kernel->configure(state.inputs, state.outputs), stream);
    state.is_configured = true;
    state.kernel->run(state.inputs, state.outputs, state.workspace.address.get(), stream);
  }

  std::string tactic_of(int32_t segment, size_t k) const {
    const CompiledKernel& kernel = program_.compiled.segments[segment][k];
    return kernel.custom ? "custom" : kernel.variants[segments_[segment][k].chosen].tactic;
  }

  std::string describe_kernel(int32_t segment, size_t k) const {
    if (segment == flow_.setup) return str("preparing the weights (kernel {}, {})", k, tactic_of(segment, k));
    const size_t index = program_.facts[segment].first_kernel + k;
    const lower::KernelInfo& info = program_.compiled.kernels[index];
    return str("{} (kernel {}, {}, {})", ir::describe(*program_.graph, info.origin), index, info.name,
               tactic_of(segment, k));
  }

  // ---- Profiling

  // A kernel in a loop gets the sum over its iterations.
  void profile_segment(const SegmentCall& call, const LaunchInputs& inputs, Profiling& profiling) {
    if (capturing_) fail(ErrorKind::kInvalidArgument, "a run cannot be profiled on a stream that is capturing");
    const SegmentFacts& facts = program_.facts[call.segment];
    std::vector<double> times;
    if (facts.is_in_loop || facts.has_custom_call || switches_.graphs == GraphMode::kOff) {
      // A loop's body changes what it reads, so it can run only once.
      times = time_between_events(call, inputs, facts.is_in_loop ? 1 : profiling.repeats);
    } else {
      launch_directly(call, inputs);
      std::vector<KernelLaunches> kernels;
      for (const KernelState& state : segments_[call.segment]) kernels.emplace_back(state.variants[state.chosen]);
      times = time_in_chain(gpu_, kernels, dependent_, profiling.repeats, call.stream);
    }
    for (size_t k = 0; k < times.size(); ++k) {
      const int32_t index = facts.first_kernel + static_cast<int32_t>(k);
      const lower::KernelInfo& info = program_.compiled.kernels[index];
      lower::KernelTime& time = profiling.times[index];
      time = {.kernel = index,
              .tactic = tactic_of(call.segment, k),
              .microseconds = time.microseconds + times[k],
              .flops = time.flops + info.flops.evaluate(call.symbols),
              .bytes = time.bytes + info.bytes.evaluate(call.symbols)};
    }
  }

  std::vector<double> time_between_events(const SegmentCall& call, const LaunchInputs& inputs, int repeats) {
    check_sizes(call);
    const size_t count = segments_[call.segment].size();
    std::vector<std::shared_ptr<void>> events(count + 1);
    for (std::shared_ptr<void>& event : events) event = gpu_.create_event();
    std::vector<std::vector<double>> samples(count);
    for (int repeat = 0; repeat < repeats; ++repeat) {
      launched_.clear();
      gpu_.record(events[0].get(), call.stream);
      for (size_t k = 0; k < count; ++k) {
        launch_kernel(call, k, inputs);
        gpu_.record(events[k + 1].get(), call.stream);
      }
      gpu_.synchronize(call.stream);
      for (size_t k = 0; k < count; ++k)
        samples[k].push_back(1e3 * gpu_.elapsed_ms(events[k].get(), events[k + 1].get()));
    }
    std::vector<double> times(count);
    std::ranges::transform(samples, times.begin(), median);
    return times;
  }

  const LoadedProgram& program_;
  const lower::Flow& flow_;
  Gpu& gpu_;
  const Switches switches_;
  const bool dependent_;
  const bool is_given_weights_;
  bool must_start_alone_ = false;  // Whether the next launch is the first of a run that is given weights.
  StatusWords status_;
  std::shared_ptr<SizeTable> sizes_ = std::make_shared<SizeTable>();
  std::vector<std::vector<KernelState>> segments_;
  std::vector<std::weak_ptr<void>> allocations_;  // Those that are not yet in `captured_`.
  std::vector<std::shared_ptr<void>> captured_;
  std::map<BufferId, Memory> staging_;
  std::vector<void*> staged_;
  lower::FlowRunner runner_;
  GraphCache graphs_;
  uint64_t generation_ = 0;  // Of the memory that the graphs use.
  std::vector<int64_t> key_;
  std::vector<const BoundLaunch*> launched_;
  bool capturing_ = false;
  std::optional<Profiling> profiling_;
};

}  // namespace

std::unique_ptr<lower::Executor> create_executor(const LoadedProgram& program) {
  return std::make_unique<GpuExecutor>(program, /*for_setup=*/false);
}

void run_setup(const LoadedProgram& program) {
  GpuExecutor executor(program, /*for_setup=*/true);
  executor.run_setup();
  executor.report_faults();
}

}  // namespace cam::cuda
