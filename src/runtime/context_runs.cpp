// A context's runs, and the faults that kernels report after the call that queued them has returned.
#include <algorithm>
#include <utility>

#include "runtime/context.h"

namespace cam::runtime {

// Nobody can be told of a fault after this, so it is logged.
Context::~Context() {
  try {
    order_.wait();
    take_faults();
    warn_of_fault();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a GPU that has failed runs nothing that needs the memory.
  }
}

lower::Executor& Context::executor() {
  std::shared_ptr<lower::Executor>& executor = executors_[binder_.profile()];
  const std::shared_ptr<const lower::Program>& program = engine_->runnable(binder_.profile());
  if (!executor || programs_[binder_.profile()] != program) {
    executor = program->create_executor();
    programs_[binder_.profile()] = program;
  }
  return *executor;
}

template <class Launch>
void Context::submit(lower::Stream stream, bool repeats, const Launch& launch) {
  const compile::OpenDevice& device = engine_->device();
  take_faults();
  warn_of_fault();
  if (seeding_process_ != 0) draw_own_seed();
  const bool is_captured = device->capture_of(stream) != 0;
  is_in_graph_ |= is_captured;
  order_.take_turn(stream, is_captured, [&](lower::Arena& arena) {
    bind(stream);
    binder_.require_complete();
    latest_symbols_.clear();
    place_inputs(stream);
    place_outputs();
    part_overlaps(repeats);
    if (is_captured) retire(arena.memory);  // It may be about to grow, with no way to wait for what uses it.
    unsettled_.add();
    launch({.symbols = binder_.symbols(),
            .inputs = inputs_,
            .outputs = outputs_,
            .allocate_output = &allocate_output_,
            .stream = stream,
            .arena = &arena,
            .random_state = random_state_.get(),
            .before_trip = &before_trip_});
    latest_symbols_.assign(binder_.symbols().begin(), binder_.symbols().end());
    if (keeps_inputs()) unsettled_.note_inputs(inputs_, latest_symbols_, is_captured);
    if (!device.is_gpu()) settle_faults(stream);  // The inputs may be overwritten or freed from now on.
    deliver_outputs(stream);
    if (is_captured) keep_for_graph(arena);
  });
  if (!retired_.empty()) order_.hold(stream, std::make_shared<decltype(retired_)>(std::exchange(retired_, {})));
}

void Context::enqueue(lower::Stream stream) {
  submit(stream, /*repeats=*/false, [&](const lower::Run& run) { executor().run(run); });
}

std::vector<lower::KernelTime> Context::time_kernels(lower::Stream stream, int repeats) {
  if (repeats < 1) fail(ErrorKind::kInvalidArgument, "a profile needs at least 1 repeat, not {}", repeats);
  std::vector<lower::KernelTime> times;
  submit(stream, /*repeats=*/true, [&](const lower::Run& run) {
    // These runs are no part of the series of random numbers.
    auto* state = static_cast<uint64_t*>(run.random_state);
    const auto copy_state = [&](int to, int from) {
      if (state != nullptr) engine_->device()->copy(state + to, state + from, 2 * sizeof(uint64_t), stream);
    };
    copy_state(2, 0);
    try {
      times = executor().profile(run, repeats);
    } catch (...) {
      copy_state(0, 2);
      throw;
    }
    copy_state(0, 2);
  });
  return times;
}

// ---- Faults

// On the CPU, a run is examined before the outputs that overlap its inputs are copied there.
bool Context::keeps_inputs() const {
  const auto is_in_place = [](const Extent& extent) {
    return extent.is_output && extent.is_shared && !extent.needs_room;
  };
  return !overwrites_inputs_ || (!engine_->device().is_gpu() && std::ranges::none_of(extents_, is_in_place));
}

// Whatever kernels have reported so far. A sure fault takes the place of a suspicion.
void Context::take_faults() {
  for (const auto& executor : executors_) {
    try {
      if (executor) executor->report_faults();
    } catch (const Error& error) {
      const bool is_suspicion = error.kind() == ErrorKind::kOverflow;
      is_suspect_ |= is_suspicion;
      if (!fault_.error || (fault_.is_suspicion && !is_suspicion)) fault_ = {std::current_exception(), is_suspicion};
    }
  }
}

// Every run has finished.
void Context::settle_faults(lower::Stream stream) {
  take_faults();
  if (std::exchange(is_suspect_, false) && fault_.is_suspicion)
    unsettled_.add_evidence(fault_.evidence, *engine_, stream);
  unsettled_.clear();
}

void Context::settle_queued(lower::Stream stream) {
  if (is_in_graph_) unsettled_.add_replays();
  settle_faults(stream);
}

// For a caller who never asks. One warning is enough to make them.
void Context::warn_of_fault() {
  if (!fault_.error || std::exchange(has_warned_, true)) return;
  try {
    std::rethrow_exception(fault_.error);
  } catch (const Error& error) {
    engine_->log().write(Severity::kWarning, "a run that was queued {}: {}",
                         fault_.is_suspicion ? "may have gone wrong" : "went wrong", error.what());
  }
}

void Context::raise(const Fault& fault) {
  if (fault.is_suspicion) return examiner_.examine(*engine_, fault.evidence);
  if (fault.error) std::rethrow_exception(fault.error);
}

void Context::finish(lower::Stream stream) {
  engine_->device()->synchronize(stream);
  order_.note_finished(stream);
  order_.wait();
}

void Context::synchronize(lower::Stream stream) {
  finish(stream);
  settle_queued(stream);
  raise(std::exchange(fault_, {}));
}

bool Context::poll() {
  if (!order_.has_finished()) return false;
  settle_queued(nullptr);
  raise(std::exchange(fault_, {}));
  return true;
}

void Context::run(lower::Stream stream) {
  if (is_in_graph_) engine_->device()->synchronize(stream);
  order_.wait();
  settle_queued(stream);
  warn_of_fault();
  Fault of_queued_runs = std::exchange(fault_, {});
  std::exception_ptr failure;
  try {
    enqueue(stream);
  } catch (...) {
    failure = std::current_exception();
  }
  // What a failed run has queued still reads the caller's memory, and a bad index may be why it failed.
  try {
    finish(stream);
    settle_faults(stream);
    raise(std::exchange(fault_, {}));
  } catch (const Error& error) {
    if (!failure || error.kind() == ErrorKind::kIndexOutOfRange) failure = std::current_exception();
  }
  fault_ = std::move(of_queued_runs);
  if (failure) std::rethrow_exception(failure);
}

std::vector<Tensor> run_on_host(Context& context, const std::vector<Tensor>& inputs) {
  const Signature& signature = context.engine().signature();
  ensure(std::ssize(inputs) == signature.input_count(), "a run is given one tensor for each input");
  for (int tensor = 0; tensor < signature.tensor_count(); ++tensor) {
    const bool is_input = tensor < signature.input_count();
    ensure(!is_input || inputs[tensor].type() == signature.tensor(tensor).type, "an input has the model's type");
    if (is_input) context.set_shape(tensor, inputs[tensor].sizes());
    context.set_address(tensor, is_input ? const_cast<std::byte*>(inputs[tensor].data()) : nullptr, Memory::kHost);
  }
  context.set_seed(0);
  context.run(nullptr);
  std::vector<Tensor> outputs;
  for (int tensor = signature.input_count(); tensor < signature.tensor_count(); ++tensor) {
    Tensor& output = outputs.emplace_back(signature.tensor(tensor).type, context.shape(tensor));
    std::copy_n(static_cast<const std::byte*>(context.address(tensor)), output.byte_count(), output.mutable_data());
  }
  return outputs;
}

}  // namespace cam::runtime
