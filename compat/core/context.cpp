#include "core/context.h"

#include <algorithm>

namespace camshaft::tensorrt {
namespace {

constexpr uint64_t kAlignmentBytes = 256;

}  // namespace

ExecutionContext::ExecutionContext(std::shared_ptr<CudaEngine> engine)
    : client(engine->client),
      owner_(std::move(engine)),
      engine_(owner_->engine),
      context_(engine_),
      slots_(engine_.tensor_count()),
      has_slice_for_each_profile_(client.version.major < 10) {
  context_.set_profile(0);
  attach_outputs();
  if (owner_->report.max_batch_size > 1) set_batch(1);
}

bool ExecutionContext::set_profile(int profile) {
  return client.insist([&] {
    if (profile < 0) refuse("profiles count from 0, so there is no profile " + std::to_string(profile));
    context_.set_profile(profile);
    profile_ = profile;
  });
}

// ---- Shapes

bool ExecutionContext::set_shape(Key key, const Shape& shape) {
  return client.succeeds([&] {
    const int tensor = owner_->tensor_of(key);
    if (key.name == nullptr) warn_of_int64();
    if (owner_->report.notes.has_implicit_batch) {
      if (shape == owner_->shown(context_.shape(tensor))) return;
      refuse("the engine has an implicit batch, so the shape of " + in_quotes(engine_.name(tensor)) + " is fixed");
    }
    has_slice_for_each_profile_ |= key.binding >= engine_.tensor_count();
    context_.set_shape(tensor, shape);
    shapes_are_the_callers_ = true;
  });
}

Answer ExecutionContext::shape(Key key) const {
  return client.attempt(Answer(), [&] {
    const int tensor = owner_->tensor_of(key);
    Shape sizes = context_.shape(tensor);
    // Programs tell by a -1, also after the run, that the allocator has the output.
    const Slot& slot = slots_[tensor];
    for (size_t axis = 0; slot.allocator && axis < std::min(sizes.size(), slot.open_shape.size()); ++axis) {
      if (slot.open_shape[axis] < 0) sizes[axis] = -1;
    }
    return owner_->shown(sizes);
  });
}

Answer ExecutionContext::strides(Key key) const {
  Answer sizes = shape(key);
  if (!sizes || element_count(*sizes) < 0) return {};
  int64_t stride = 1;
  for (auto size = sizes->rbegin(); size != sizes->rend(); ++size) stride *= std::exchange(*size, stride);
  return sizes;
}

bool ExecutionContext::set_shape_values(Key key, const Shape& values) {
  return client.succeeds([&] {
    const int tensor = owner_->tensor_of(key);
    if (!engine_.is_shape(tensor) || element_count(context_.shape(tensor)) != std::ssize(values)) {
      refuse(in_quotes(engine_.name(tensor)) + " is not a shape input of " + std::to_string(values.size()) + " values");
    }
    Slot& slot = slots_[tensor];
    slot.values = slot.converted = values;
    convert(slot.converted.data(), engine_.dtype(tensor), values.data(), CAMSHAFT_INT64, std::ssize(values));
    bind_address(tensor, slot.converted.data());
  });
}

Answer ExecutionContext::shape_values(Key key) const {
  return client.attempt(Answer(), [&] { return slots_[owner_->tensor_of(key)].values; });
}

std::vector<int> ExecutionContext::unset_inputs() const {
  std::vector<int> unset;
  for (int tensor = 0; tensor < engine_.input_count(); ++tensor) {
    const bool lacks_values = engine_.is_shape(tensor) && slots_[tensor].address == nullptr;
    if (lacks_values || element_count(context_.shape(tensor)) < 0) unset.push_back(tensor);
  }
  return unset;
}

bool ExecutionContext::has_all_shapes() const {
  return client.attempt(false, [&] {
    return std::ranges::none_of(unset_inputs(), [&](int tensor) { return element_count(context_.shape(tensor)) < 0; });
  });
}

bool ExecutionContext::has_all_shape_values() const {
  return client.attempt(false, [&] {
    return std::ranges::none_of(unset_inputs(), [&](int tensor) { return engine_.is_shape(tensor); });
  });
}

std::optional<std::vector<const char*>> ExecutionContext::infer_shapes() {
  return client.insist(std::optional<std::vector<const char*>>(), [&] {
    for (int tensor = engine_.input_count(); tensor < engine_.tensor_count(); ++tensor) context_.shape(tensor);
    std::vector<const char*> names;
    for (const int tensor : unset_inputs()) names.push_back(engine_.name(tensor));
    return std::optional(names);
  });
}

int64_t ExecutionContext::max_output_bytes(Key key) const {
  return client.attempt<int64_t>(-1, [&] {
    const int tensor = owner_->tensor_of(key);
    return unset_inputs().empty() ? context_.max_bytes(tensor) : -1;
  });
}

// ---- Memory

// An output with an allocator must look unset, so that the run asks for it.
void ExecutionContext::bind_address(int tensor, void* address) {
  context_.set_address(tensor, slots_[tensor].allocator ? nullptr : address);
  slots_[tensor].address = address;
}

void ExecutionContext::attach_outputs() {
  context_.set_output_allocator([this](int tensor, int64_t bytes) { return allocate(tensor, bytes); });
  for (int tensor = engine_.input_count(); tensor < engine_.tensor_count(); ++tensor)
    bind_address(tensor, slots_[tensor].address);
}

// They then go to memory of the context.
void ExecutionContext::detach_outputs() {
  context_.set_output_allocator({});
  for (int tensor = engine_.input_count(); tensor < engine_.tensor_count(); ++tensor)
    context_.set_address(tensor, nullptr);
}

bool ExecutionContext::set_address(Key key, void* address) {
  return client.succeeds([&] { bind_address(owner_->tensor_of(key), address); });
}

void* ExecutionContext::address(Key key) const {
  return client.attempt<void*>(nullptr, [&] { return slots_[owner_->tensor_of(key)].address; });
}

bool ExecutionContext::set_output_allocator(Key key, std::shared_ptr<OutputAllocator> allocator) {
  return client.succeeds([&] {
    const int tensor = owner_->tensor_of(key);
    if (tensor < engine_.input_count())
      refuse(in_quotes(engine_.name(tensor)) + " is an input, so it takes no allocator");
    slots_[tensor].allocator = std::move(allocator);
    bind_address(tensor, slots_[tensor].address);
  });
}

OutputAllocator* ExecutionContext::output_allocator(Key key) const {
  return client.attempt<OutputAllocator*>(nullptr, [&] { return slots_[owner_->tensor_of(key)].allocator.get(); });
}

void* ExecutionContext::allocate(int tensor, int64_t bytes) const {
  const Slot& slot = slots_[tensor];
  if (slot.allocator) {
    return slot.allocator->reallocate(engine_.name(tensor), slot.address, std::max<int64_t>(bytes, 1), kAlignmentBytes,
                                      stream_);
  }
  if (bytes > 0) refuse("the output " + in_quotes(engine_.name(tensor)) + " needs an address or an allocator");
  return nullptr;
}

int64_t ExecutionContext::working_bytes() const {
  return client.attempt<int64_t>(0, [&] {
    const int64_t bytes = unset_inputs().empty() ? context_.working_bytes() : -1;
    return bytes >= 0 ? bytes : owner_->working_bytes(profile_);
  });
}

void ExecutionContext::set_working_memory(void* address, int64_t bytes) {
  client.succeeds([&] {
    if (bytes < 0) {
      // Version 10 also takes this call after updateDeviceMemorySizeForShapes, so the larger size is only a bound.
      bytes = std::max(owner_->working_bytes(), working_bytes());
    }
    // Without a GPU it comes from an allocator that need not align it so, and is then left unused.
    const bool is_usable = engine_.device().is_gpu() || reinterpret_cast<uintptr_t>(address) % kAlignmentBytes == 0;
    context_.set_working_memory(is_usable ? address : nullptr, is_usable && address != nullptr ? bytes : 0);
    memory_is_the_callers_ = address != nullptr;
    temporary_bytes_ = 0;
  });
}

void ExecutionContext::grow_temporary_memory() {
  const int64_t bytes = context_.working_bytes();
  if (bytes <= temporary_bytes_) return;
  context_.release_memory();
  void* address = temporary_allocator->allocate(bytes, kAlignmentBytes, 0);
  if (address == nullptr) {
    throw Error(CAMSHAFT_OUT_OF_MEMORY,
                "the temporary allocator gave no memory for " + std::to_string(bytes) + " bytes");
  }
  std::shared_ptr<void> memory(address, [from = temporary_allocator](void* held) { from->deallocate(held); });
  context_.set_working_memory(address, bytes);
  temporary_memory_ = std::move(memory);
  temporary_bytes_ = bytes;
}

// ---- Running

void ExecutionContext::warn_once(const std::string& message) {
  if (warnings_.insert(message).second) client.warn(message);
}

// Versions 7 and 8 had no such type, so a program that calls their functions may assume 32 bits.
void ExecutionContext::warn_of_int64() {
  if (!owner_->has_int64()) return;
  warn_once(
      "this engine has an int64 input or output, where TensorRT 8 had int32. If this program assumes 32 bits, "
      "build the engine " +
      client.spell("with the version 8 headers, or in trtexec ", "") + "with CAMSHAFT_TENSORRT_VERSION=8.6.1 set");
}

void ExecutionContext::set_batch(int batch) {
  const int most = owner_->report.max_batch_size;
  const auto setting = [&](int size) {
    return client.spell("setMaxBatchSize(", "max_batch_size = ") + std::to_string(size) + client.spell(")", "");
  };
  if ((most > 1 || owner_->report.notes.has_implicit_batch) && batch > most) {
    refuse("the batch size is " + std::to_string(batch) + ", but the engine was built with " + setting(most) +
           ": build it again with " + setting(batch));
  }
  for (int tensor = 0; tensor < engine_.input_count(); ++tensor) {
    const Shape declared = engine_.shape(tensor, CAMSHAFT_BOUND_ANY, profile_);
    if (declared.empty() || engine_.is_shape(tensor)) continue;
    Shape shape = context_.shape(tensor);
    shape[0] = 1;
    const bool rest_is_known = element_count(shape) >= 0;
    shape[0] = batch;
    if (declared[0] < 0 && rest_is_known) context_.set_shape(tensor, shape);
    if (tensor == 0 && most == 1 && declared[0] > 0 && declared[0] < batch) {
      warn_once("the batch size " + std::to_string(batch) + " is ignored: " + in_quotes(engine_.name(0)) +
                " is fixed at " + shape_text(declared));
    }
  }
  shapes_are_the_callers_ = false;
}

void ExecutionContext::choose_batch(const RunCall& call) {
  const int most = owner_->report.max_batch_size;
  // TensorRT ignores the batch size when shapes were set, and programs leave it at 1 there.
  const int batch = call.batch.value_or(1);
  if (call.way <= Call::kEnqueue && (!shapes_are_the_callers_ || (most > 1 && batch != 1))) set_batch(batch);
  if (most == 1 || shapes_are_the_callers_ || std::exchange(has_run_a_batch_, true) || call.batch) return;
  const std::string count = std::to_string(most);
  client.warn("this call computes one sample, though the engine takes up to " + count + ". To run them all, call " +
              client.spell("enqueue(" + count + ", ...) or execute(", "execute_async or execute with batch_size=") +
              count + client.spell(", ...)", "") +
              (owner_->report.notes.has_implicit_batch ? "" : ", or set the inputs' shapes"));
}

void ExecutionContext::bind(const RunCall& call) {
  const int count = engine_.tensor_count();
  if (call.binding_count.value_or(count) < count) {
    refuse(std::to_string(*call.binding_count) + " bindings were given, but the engine has " + std::to_string(count));
  }
  if (*call.bindings == nullptr) refuse("the list of bindings is null");
  const bool is_sliced =
      call.binding_count ? *call.binding_count >= (profile_ + 1) * count : has_slice_for_each_profile_;
  void* const* bindings = *call.bindings + (is_sliced ? profile_ * count : 0);
  for (int tensor = 0; tensor < count; ++tensor) {
    if (bindings[tensor] != slots_[tensor].address && slots_[tensor].values.empty())
      bind_address(tensor, bindings[tensor]);
  }
}

void ExecutionContext::note_open_shapes() {
  for (int tensor = engine_.input_count(); tensor < engine_.tensor_count(); ++tensor) {
    Slot& slot = slots_[tensor];
    if (slot.allocator && slot.open_shape.empty() && unset_inputs().empty()) slot.open_shape = context_.shape(tensor);
  }
}

void ExecutionContext::launch(const RunCall& call) {
  stream_ = call.stream;
  if (temporary_allocator && !memory_is_the_callers_) grow_temporary_memory();
  const bool blocks = call.way == Call::kExecute || call.way == Call::kExecuteV2;
  if (profiler && enqueue_emits_profile) time_layers();
  return blocks ? context_.run(call.stream) : context_.enqueue(call.stream);
}

// This is an extra run, which must not replace the real one's outputs, nor the inputs that share their memory.
void ExecutionContext::time_layers() {
  client.succeeds([&] { context_.synchronize(stream_); });  // The faults of queued runs are only logged.
  std::vector<KernelReport> kernels;
  detach_outputs();
  try {
    kernels = tensorrt::profile(context_, 1, stream_);
  } catch (...) {
    attach_outputs();
    throw;
  }
  try {
    context_.synchronize(stream_);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the real run has the same fault, and reports it.
  }
  attach_outputs();
  for (const KernelReport& kernel : kernels)
    profiler->reportLayerTime(kernel.layer_name.c_str(), static_cast<float>(kernel.microseconds / 1000));
}

bool ExecutionContext::synchronize() {
  return client.succeeds([&] { context_.synchronize(stream_); });
}

bool ExecutionContext::report_to_profiler() {
  return client.succeeds([&] {
    if (!profiler)
      refuse("the context has no profiler: " + client.spell("call setProfiler", "set its profiler") + " first");
    if (!enqueue_emits_profile) time_layers();
  });
}

bool ExecutionContext::run(const RunCall& call) {
  return client.succeeds([&] {
    if (call.way <= Call::kEnqueueV2) warn_of_int64();
    choose_batch(call);
    if (call.bindings) bind(call);
    note_open_shapes();
    launch(call);
    if (call.input_consumed != nullptr && engine_.device().is_gpu())
      engine_.device().record(call.input_consumed, call.stream);
    for (int tensor = engine_.input_count(); tensor < engine_.tensor_count(); ++tensor) {
      if (slots_[tensor].allocator)
        slots_[tensor].allocator->notify(engine_.name(tensor), owner_->shown(context_.shape(tensor)));
    }
  });
}

}  // namespace camshaft::tensorrt
