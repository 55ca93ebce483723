// Devices, engines and contexts.

#include "binding.h"
#include "signals.h"

namespace camshaft::python {
namespace {

Device open_device(const Options& options) { return Device(options); }

void copy(const Device& device, Address to, Address from, int64_t bytes, Address stream) {
  device.copy(to, from, bytes, stream);
}

Address buffer_address(const BytesView& bytes) { return bytes.view.data(); }

Engine create_engine(const Plan& plan, const Options& options) { return Engine(plan, options); }

std::string tensor_name(const Engine& engine, int tensor) {
  const char* name = engine.name(tensor);
  return name != nullptr ? name : "";
}

Context create_context(const Engine& engine) {
  Context context(engine);
  context.set_interrupt(signal_check());
  return context;
}

void set_address(Context& context, int tensor, Address address, Memory memory) {
  context.set_address(tensor, address, memory);
}

void set_output_allocator(Context& context, std::optional<nb::handle> function) {
  if (!function) return context.set_output_allocator({});
  context.set_output_allocator([allocate = Shared(*function)](int tensor, int64_t bytes) {
    const HoldGil gil;
    return nb::cast<Address>(allocate.get()(tensor, bytes)).value;
  });
}

// A whole run takes two calls, since each call from Python costs a good part of a microsecond.
using Loan = std::tuple<Address, Memory, Shape, nb::handle>;  // The last owns the memory.

std::vector<Shape> set_inputs(Context& context, const std::vector<Loan>& inputs, int first_output, int output_count) {
  int tensor = 0;
  for (const auto& [address, memory, shape, owner] : inputs) context.set_input(tensor++, shape, address, memory);
  std::vector<Shape> output_shapes(output_count);
  for (Shape& shape : output_shapes) shape = context.shape(first_output++);
  return output_shapes;
}

void launch(Context& context, int first_output, const std::vector<Address>& outputs, Memory memory, Address stream,
            bool wait) {
  for (const Address address : outputs) context.set_address(first_output++, address, memory);
  if (wait) return context.run(stream);
  context.enqueue(stream);
}

}  // namespace

void bind_run(nb::module_& module) {
  const nb::class_<Device> device_class(module, "Device");
  const nb::class_<Resource> resource_class(module, "Resource");
  const nb::class_<Engine> engine_class(module, "Engine");
  const nb::class_<Context> context_class(module, "Context");
  module.def("buffer_address", buffer_address);
  module.def("device_open", open_device, kWithoutGil);
  module.def("device_ordinal", &Device::ordinal);
  module.def("event_record", [](const Device& device, Address event, Address stream) { device.record(event, stream); });
  module.def("device_check", &Device::check);
  module.def("stream_wait",
             [](const Device& device, Address stream, Address event) { device.wait_in_stream(event, stream); });
  module.def("stream_capture", [](const Device& device, uintptr_t stream) {
    return device.capture_of(reinterpret_cast<Stream>(stream));
  });
  module.def("device_create_event", &Device::create_event);
  module.def("device_describe", &Device::describe_json);
  module.def("device_allocate", &Device::allocate, kWithoutGil);
  module.def(
      "device_synchronize", [](const Device& device, Address stream) { device.synchronize(stream); }, kWithoutGil);
  module.def("device_copy", copy, kWithoutGil);
  module.def("resource_get", [](const Resource& resource) { return Address(resource.get()); });
  module.def("engine_create", create_engine, kWithoutGil);
  module.def("engine_device", &Engine::device);
  module.def("engine_inspect", &Engine::inspect_json, kWithoutGil);
  module.def("engine_input_count", &Engine::input_count);
  module.def("engine_output_count", &Engine::output_count);
  module.def("engine_profile_count", &Engine::profile_count);
  module.def("engine_state_count", &Engine::state_count);
  module.def("engine_find_tensor", &Engine::find);
  module.def("engine_tensor_name", tensor_name);
  module.def("engine_tensor_dtype", &Engine::dtype);
  module.def("engine_tensor_is_shape", &Engine::is_shape);
  module.def("engine_tensor_shape", &Engine::shape);
  module.def("engine_tensor_values", &Engine::values);
  module.def("engine_working_bytes", &Engine::working_bytes, kWithoutGil);
  module.def("context_create", create_context, kWithoutGil);
  module.def("context_set_profile", &Context::set_profile, kWithoutGil);
  module.def("context_set_shape", &Context::set_shape);
  module.def("context_shape", &Context::shape);
  module.def("context_poll", &Context::poll, kWithoutGil);
  module.def("context_max_bytes", &Context::max_bytes);
  module.def("context_set_address", set_address);
  module.def("context_address", [](const Context& context, int tensor) { return Address(context.address(tensor)); });
  module.def("context_set_output_allocator", set_output_allocator);
  module.def("context_set_inputs", set_inputs);
  module.def("context_launch", launch, kWithoutGil);
  module.def(
      "context_enqueue", [](Context& context, Address stream) { context.enqueue(stream); }, kWithoutGil);
  module.def(
      "context_synchronize", [](Context& context, Address stream) { context.synchronize(stream); }, kWithoutGil);
  module.def(
      "context_run", [](Context& context, Address stream) { context.run(stream); }, kWithoutGil);
  module.def(
      "context_time_kernels",
      [](Context& context, int repeats, Address stream) { return context.time_kernels_json(repeats, stream); },
      kWithoutGil);
  module.def("context_hold", [](Context& context, Address stream, nb::handle needed) {
    const Shared held(needed);
    const ReleaseGil released;
    context.hold(stream, held);
  });
  module.def("context_release_memory", &Context::release_memory, kWithoutGil);
  module.def("context_share_memory", &Context::share_memory, kWithoutGil);
  module.def("context_set_seed", &Context::set_seed, kWithoutGil);
  module.def("context_reset_state", &Context::reset_state);
  module.def("context_trim_state", &Context::trim_state);
  module.def("context_state_length", &Context::state_length);
  module.def("context_reserve", &Context::reserve, kWithoutGil);
  module.def("context_allocated_bytes", &Context::allocated_bytes, kWithoutGil);
}

}  // namespace camshaft::python
