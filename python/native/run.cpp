// Devices, engines and contexts.
#include "binding.h"

namespace camshaft::python {
namespace {

Device open_device(const Options& options) { return Device(options); }

void copy(const Device& device, void* to, void* from, int64_t bytes, Stream stream) {
  device.copy(to, from, bytes, stream);
}

void* buffer_address(const BytesView& bytes) { return bytes.data(); }

Engine create_engine(const Plan& plan, const Options& options) { return Engine(plan, options); }

Context create_context(const Engine& engine) { return Context(engine); }

void set_address(Context& context, int tensor, void* address, Memory memory) {
  context.set_address(tensor, address, memory);
}

void set_output_allocator(Context& context, const Shared& allocate) {
  if (allocate.get() == Py_None) return context.set_output_allocator({});
  context.set_output_allocator([allocate](int tensor, int64_t bytes) {
    const HoldGil gil;
    return Convert<void*>::from(call(allocate, tensor, bytes).get());
  });
}

// A whole run takes two calls, since each call from Python costs a good part of a microsecond.
using Binding = std::tuple<void*, Memory, Shape, PyObject*>;  // The last owns the memory.

std::vector<Shape> set_inputs(Context& context, const std::vector<Binding>& inputs, int output_count) {
  int tensor = 0;
  for (const auto& [address, memory, shape, owner] : inputs) context.set_input(tensor++, shape, address, memory);
  std::vector<Shape> output_shapes(output_count);
  for (Shape& shape : output_shapes) shape = context.shape(tensor++);
  return output_shapes;
}

void launch(Context& context, int first_output, const std::vector<void*>& outputs, Memory memory, Stream stream,
            bool wait) {
  for (void* address : outputs) context.set_address(first_output++, address, memory);
  if (wait) return context.run(stream);
  context.enqueue(stream);
}

}  // namespace

std::vector<PyMethodDef> run_functions() {
  return {
      define<buffer_address>("buffer_address"),
      define<open_device, Gil::kRelease>("device_open"),
      define<&Device::ordinal>("device_ordinal"),
      define<&Device::record>("event_record"),
      define<&Device::describe_json>("device_describe"),
      define<&Device::allocate, Gil::kRelease>("device_allocate"),
      define<&Device::synchronize, Gil::kRelease>("device_synchronize"),
      define<copy, Gil::kRelease>("device_copy"),
      define<&Resource::get>("resource_get"),
      define<create_engine, Gil::kRelease>("engine_create"),
      define<&Engine::device>("engine_device"),
      define<&Engine::inspect_json, Gil::kRelease>("engine_inspect"),
      define<&Engine::input_count>("engine_input_count"),
      define<&Engine::output_count>("engine_output_count"),
      define<&Engine::profile_count>("engine_profile_count"),
      define<&Engine::name>("engine_tensor_name"),
      define<&Engine::dtype>("engine_tensor_dtype"),
      define<&Engine::is_shape>("engine_tensor_is_shape"),
      define<&Engine::shape>("engine_tensor_shape"),
      define<&Engine::values>("engine_tensor_values"),
      define<&Engine::working_bytes, Gil::kRelease>("engine_working_bytes"),
      define<create_context, Gil::kRelease>("context_create"),
      define<&Context::set_profile, Gil::kRelease>("context_set_profile"),
      define<&Context::set_shape>("context_set_shape"),
      define<&Context::shape>("context_shape"),
      define<&Context::max_bytes>("context_max_bytes"),
      define<set_address>("context_set_address"),
      define<&Context::address>("context_address"),
      define<set_output_allocator>("context_set_output_allocator"),
      define<set_inputs>("context_set_inputs"),
      define<launch, Gil::kRelease>("context_launch"),
      define<&Context::enqueue, Gil::kRelease>("context_enqueue"),
      define<&Context::synchronize, Gil::kRelease>("context_synchronize"),
      define<&Context::run, Gil::kRelease>("context_run"),
      define<&Context::time_kernels_json, Gil::kRelease>("context_time_kernels"),
      define<&Context::reserve, Gil::kRelease>("context_reserve"),
      define<&Context::allocated_bytes>("context_allocated_bytes"),
  };
}

}  // namespace camshaft::python
