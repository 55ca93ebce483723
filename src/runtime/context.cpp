#include "runtime/context.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <random>

#include "cuda/backend.h"

namespace cam::runtime {
namespace {

template <class T>
void widen_in_place(Sizes& values) {
  for (size_t i = values.size(); i-- > 0;) {
    T narrow;
    std::memcpy(&narrow, reinterpret_cast<const std::byte*>(values.data()) + i * sizeof(T), sizeof(T));
    values[i] = narrow;
  }
}

bool draws_random_numbers(const ir::Block& block) {
  return std::ranges::any_of(block.nodes, [](const auto& node) {
    return node->op.template get_if<ir::Random>() != nullptr || std::ranges::any_of(node->blocks, draws_random_numbers);
  });
}

}  // namespace

Context::Context(std::shared_ptr<const Engine> engine)
    : engine_(std::move(engine)),
      signature_(engine_->signature()),
      binder_(signature_, engine_->plan().stretches),
      order_(engine_->device()),
      slots_(signature_.tensor_count()),
      inputs_(signature_.input_count()),
      outputs_(signature_.output_count()),
      programs_(signature_.profile_count()),
      executors_(signature_.profile_count()),
      allocate_output_(
          [this](int output, int64_t bytes) { return device_memory(signature_.input_count() + output, bytes); }),
      unsettled_(signature_.input_count(), binder_.symbols().size()) {
  extents_.reserve(signature_.tensor_count());
  if (!draws_random_numbers(engine_->plan().graph->body)) return;
  random_state_ = engine_->device()->allocate(4 * sizeof(uint64_t));  // The state, and room to set it aside.
  if (const std::optional<uint64_t> seed = engine_->seed()) {
    set_seed(*seed);
  } else {
    draw_own_seed();
  }
}

// ---- Settings

void Context::set_profile(int profile) { binder_.set_profile(profile); }

int Context::profile() {
  bind();
  return binder_.profile();
}

void Context::set_shape(int tensor, std::span<const int64_t> sizes) {
  const TensorInfo& info = signature_.tensor(tensor);
  if (tensor >= signature_.input_count()) {
    fail(ErrorKind::kInvalidArgument, "'{}' is an output; its shape follows from those of the inputs", info.name);
  }
  binder_.set_shape(tensor, sizes);
  latest_symbols_.clear();  // New inputs are on their way, so sizes that depend on data are unknown again.
  unsettled_.doubt_inputs();
}

void Context::set_address(int tensor, void* address, Memory memory) {
  const TensorInfo& info = signature_.tensor(tensor);
  const compile::OpenDevice& device = engine_->device();
  const bool is_host = memory == Memory::kHost ||
                       (memory == Memory::kAuto && address != nullptr && device.is_gpu() && !device->owns(address));
  const bool is_staged = device.is_gpu() && is_host;
  if (!is_staged && reinterpret_cast<uintptr_t>(address) % byte_size(info.type) != 0) {
    fail(ErrorKind::kInvalidArgument, "the address of '{}' must be a multiple of {}, the size of its {} elements",
         info.name, byte_size(info.type), info.type);
  }
  slots_[tensor].given = address;
  slots_[tensor].is_staged = is_staged;
}

// On a stream of its own, so that no graph of the caller's records it.
void Context::set_seed(uint64_t seed) {
  if (!random_state_) return;
  seeding_process_ = 0;
  order_.wait();
  const std::array<uint64_t, 2> seed_and_runs = {seed, 0};
  const std::shared_ptr<void> stream = engine_->device()->create_stream();
  engine_->device()->copy(random_state_.get(), seed_and_runs.data(), sizeof(seed_and_runs), stream.get());
  engine_->device()->synchronize(stream.get());
}

// Once in each process, so that forked workers do not repeat each other.
void Context::draw_own_seed() {
  if (seeding_process_ == getpid()) return;
  std::random_device source;
  set_seed(uint64_t{source()} << 32 | source());
  seeding_process_ = getpid();
}

// ---- Shapes

void Context::read_values(int input, lower::Stream stream) {
  const TensorInfo& info = signature_.tensors()[input];
  const compile::OpenDevice& device = engine_->device();
  const void* address = slots_[input].given;
  scratch_.resize(info.value_symbols.size());
  const int64_t bytes = std::ssize(scratch_) * byte_size(info.type);
  if (device.is_gpu() && !slots_[input].is_staged && device->owns(address) &&
      !cuda::is_pinned(*device.device, address)) {
    device->copy(scratch_.data(), address, bytes, stream);
    device->synchronize(stream);
  } else {
    std::memcpy(scratch_.data(), address, bytes);
  }
  if (info.type == DataType::kI32) {
    widen_in_place<int32_t>(scratch_);
  } else if (info.type != DataType::kI64) {
    const Tensor wide = Tensor(info.type, {std::ssize(scratch_)}, scratch_.data(), nullptr).converted(DataType::kI64);
    std::ranges::copy(wide.elements<int64_t>(), scratch_.begin());
  }
  binder_.set_values(input, scratch_);
}

void Context::bind(lower::Stream stream) {
  for (int input = 0; input < signature_.input_count(); ++input) {
    const bool is_shape = !signature_.tensors()[input].value_symbols.empty();
    if (is_shape && slots_[input].given != nullptr) read_values(input, stream);
  }
  binder_.bind();
}

const Sizes& Context::shape(int tensor) {
  const TensorInfo& info = signature_.tensor(tensor);
  if (tensor < signature_.input_count() && binder_.given_shape(tensor) != nullptr) return *binder_.given_shape(tensor);
  bind();
  const std::span<const int64_t> symbols = binder_.symbols();
  bool has_run = !latest_symbols_.empty();
  for (ir::SymbolId id = 0; has_run && id < std::ssize(symbols); ++id) {
    has_run = !signature_.is_input_symbol(id) || latest_symbols_[id] == symbols[id];
  }
  scratch_.clear();
  for (const ir::Dim& dim : info.shape) {
    if (binder_.is_complete() && (has_run || !info.depends_on_data)) {
      scratch_.push_back(std::max<int64_t>(dim.evaluate(has_run ? latest_symbols_ : symbols), 0));
    } else {
      const ir::Dim known = binder_.known_part(dim);
      scratch_.push_back(known.is_constant() ? known.value() : -1);
    }
  }
  return scratch_;
}

int64_t Context::max_bytes(int tensor) {
  const TensorInfo& info = signature_.tensor(tensor);
  bind();
  if (tensor < signature_.input_count() && binder_.is_stretched(tensor)) {
    return element_count(*binder_.given_shape(tensor)) * byte_size(info.type);
  }
  if (binder_.is_complete() && !info.depends_on_data) return byte_count(tensor);
  int64_t bytes = byte_size(info.type);
  for (const ir::Dim& dim : info.shape) {
    const int64_t largest = std::max<int64_t>(binder_.known_part(dim).range().max, 0);
    if (largest == ir::kUnbounded || __builtin_mul_overflow(bytes, largest, &bytes)) return -1;
  }
  return bytes;
}

int64_t Context::byte_count(int tensor) {
  const TensorInfo& info = signature_.tensors()[tensor];
  int64_t bytes = byte_size(info.type);
  for (const ir::Dim& dim : info.shape) {
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(dim.evaluate(binder_.symbols()), 0), &bytes)) {
      fail(ErrorKind::kOutOfMemory, "with these inputs, '{}' is too large for any memory", info.name);
    }
  }
  return bytes;
}

}  // namespace cam::runtime
