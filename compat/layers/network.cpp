#include "layers/network.h"

#include <algorithm>

#include "core/rules.h"
#include "layers/control.h"
#include "layers/expansion.h"
#include "layers/parsed.h"
#include "plugins/plugin.h"

namespace camshaft::tensorrt {
namespace {

using nv::LayerType;
using nv::NetworkDefinitionCreationFlag;

// "Convolution" for IConvolutionLayer.
std::string short_name(const LayerKind& kind) {
  std::string_view name = kind.class_name.substr(1);
  return std::string(name.substr(0, name.rfind("Layer")));
}

std::vector<NetworkTensor*> tensors_among(const Adder& adder, const std::vector<FieldValue>& arguments) {
  std::vector<NetworkTensor*> tensors;
  for (size_t place = 0; place < arguments.size(); ++place) {
    if (const auto* one = std::get_if<NetworkTensor*>(&arguments[place])) tensors.push_back(*one);
    if (const auto* list = std::get_if<std::vector<NetworkTensor*>>(&arguments[place])) {
      if (list->empty()) refuse(short_name(*adder.kind) + " needs at least one input");
      tensors.insert(tensors.end(), list->begin(), list->end());
    }
  }
  return tensors;
}

// A recurrence's second input is its value in the next trip, so its own output does not wait for it.
int leading_input_count(const Layer& layer) {
  return layer.type() == LayerType::kRECURRENCE ? std::min(layer.input_count(), 1) : layer.input_count();
}

// The first layer that `layer` needs and that is not expanded.
Layer* first_unexpanded(const Layer& layer) {
  for (int index = 0; index < leading_input_count(layer); ++index) {
    Layer* producer = layer.input(index) == nullptr ? nullptr : layer.input(index)->producer;
    if (producer != nullptr && producer->state != Layer::State::kExpanded) return producer;
  }
  return nullptr;
}

void expand_now(Layer& layer) {
  layer.network.remove(layer.emitted);
  layer.failure.reset();
  layer.state = Layer::State::kExpanded;
  for (int index = 0; index < leading_input_count(layer) && !layer.failure; ++index) {
    const NetworkTensor* tensor = layer.input(index);
    if (tensor != nullptr && tensor->producer != nullptr) layer.failure = tensor->producer->failure;
  }
  if (layer.failure || layer.parsed_node != CAMSHAFT_NONE) return;
  try {
    expand(layer);
  } catch (const Error& error) {
    layer.failure = error;
    layer.network.remove(layer.emitted);
  }
}

}  // namespace

Layer* Scope::add(std::string_view call, const std::vector<FieldValue>& arguments) {
  return network.client.attempt<Layer*>(nullptr, [&] {
    const Adder& adder = find_adder(call);
    Layer& layer = network.new_layer(*adder.kind, tensors_among(adder, arguments), adder.kind->output_count);
    for (size_t place = 0; place < arguments.size(); ++place) {
      const Field* field = adder.field_of(adder.parameters.at(place));
      if (field != nullptr && !std::holds_alternative<std::monostate>(arguments[place]))
        layer.set(field->name, arguments[place]);
    }
    if (call == "add_normalization_v2") layer.store("is_v2", int64_t{1});
    if (this != &network.top) {
      layer.scope = this;
      boundary.push_back(&layer);
    }
    return &layer;
  });
}

NetworkDefinition::NetworkDefinition(Client owner, nv::NetworkDefinitionCreationFlags creation_flags)
    : client(std::move(owner)),
      flags(creation_flags),
      top(*this, NetworkNotes().name),
      native_(detail::result_of<camshaft_network*>(camshaft_network_create), camshaft_network_destroy) {
  const uint32_t strongly_typed = nv::impl::bit(NetworkDefinitionCreationFlag::kSTRONGLY_TYPED);
  if (client.version.major >= 11) flags |= strongly_typed;
  if (client.version.major < 9) flags &= ~strongly_typed;  // That bit meant explicit precision then.
}

bool NetworkDefinition::is_strongly_typed() const { return has_flag(NetworkDefinitionCreationFlag::kSTRONGLY_TYPED); }

bool NetworkDefinition::has_implicit_batch() const {
  return client.version.major < 10 && !has_flag(NetworkDefinitionCreationFlag::kEXPLICIT_BATCH) && !is_parsed;
}

NetworkTensor& NetworkDefinition::new_tensor(const std::string& name) {
  const auto id = detail::result_of<camshaft_tensor_id>(camshaft_network_add_tensor, native(), name.c_str());
  return tensors.emplace_back(*this, id, name);
}

void NetworkDefinition::require_own(const NetworkTensor* tensor) const {
  if (tensor == nullptr) refuse("a layer was given a null tensor");
  if (&tensor->network != this) refuse("the tensor " + in_quotes(tensor->name()) + " belongs to another network");
}

Layer& NetworkDefinition::new_layer(const LayerKind& kind, const std::vector<NetworkTensor*>& given, int output_count) {
  for (const NetworkTensor* tensor : given) require_own(tensor);
  Layer& layer = layers.emplace_back(
      *this, kind, "(Unnamed Layer* " + std::to_string(layers.size()) + ") [" + short_name(kind) + "]");
  for (int index = 0; index < std::ssize(given); ++index) layer.connect(index, given[index]);
  for (int index = 0; index < output_count; ++index) {
    const std::string suffix = output_count == 1 ? "_output" : "_output_" + std::to_string(index);
    layer.outputs.emplace_back(&new_tensor(layer.name() + suffix))->producer = &layer;
  }
  return layer;
}

NetworkTensor* NetworkDefinition::add_input(const std::string& name, nv::DataType type, const Shape& shape) {
  return client.attempt<NetworkTensor*>(nullptr, [&] {
    if (name.empty()) refuse("an input needs a name");
    if (std::ranges::count(inputs, name, &NetworkTensor::name) > 0)
      refuse("the network has an input named " + in_quotes(name) + " already");
    NetworkTensor& tensor = new_tensor(name);
    tensor.given_type = type;
    tensor.given_shape = shape;
    tensor.declare();
    tensor.is_input = true;
    return inputs.emplace_back(&tensor);
  });
}

Scope* NetworkDefinition::add_scope(bool is_loop) {
  const std::string name =
      std::string(is_loop ? "(Unnamed Loop* " : "(Unnamed Conditional* ") + std::to_string(scopes.size()) + ")";
  scopes.emplace_back(*this, name).is_loop = is_loop;
  return &scopes.back();
}

Layer* NetworkDefinition::add_plugin(LayerType type, std::vector<NetworkTensor*> given,
                                     const std::vector<NetworkTensor*>& shape_inputs,
                                     const std::function<std::shared_ptr<Plugin>()>& make) {
  return client.attempt<Layer*>(nullptr, [&] {
    std::shared_ptr<Plugin> plugin = make();
    given.insert(given.end(), shape_inputs.begin(), shape_inputs.end());
    Layer& layer = new_layer(kind_of(type), given, checked_output_count(*plugin));
    layer.plugin = std::move(plugin);
    layer.shape_input_count = static_cast<int>(shape_inputs.size());
    return &layer;
  });
}

bool NetworkDefinition::mark_output(NetworkTensor& tensor) {
  return client.succeeds([&] {
    require_own(&tensor);
    check(camshaft_network_mark_output(native(), CAMSHAFT_MAIN_GRAPH, tensor.id));
    if (!std::exchange(tensor.is_output, true)) outputs.push_back(&tensor);
  });
}

bool NetworkDefinition::unmark_output(NetworkTensor& tensor) {
  return client.succeeds([&] {
    require_own(&tensor);
    if (!std::exchange(tensor.is_output, false)) return;
    check(camshaft_network_unmark_output(native(), CAMSHAFT_MAIN_GRAPH, tensor.id));
    std::erase(outputs, &tensor);
  });
}

bool NetworkDefinition::remove_tensor(NetworkTensor& tensor) {
  return client.succeeds([&] {
    require_own(&tensor);
    if (!tensor.users.empty() || tensor.producer != nullptr) {
      refuse(in_quotes(tensor.name()) + " cannot be removed: it is a layer's input or output");
    }
    unmark_output(tensor);
    check(camshaft_network_clear_tensor(native(), tensor.id));
    tensor.is_input = false;
    std::erase(inputs, &tensor);
  });
}

bool NetworkDefinition::set_weights_name(nv::Weights weights, const std::string& name) {
  return client.succeeds([&] {
    if (weights.values == nullptr || name.empty()) refuse("only weights that have values can be given a name");
    for (const auto& [values, taken] : weights_names) {
      if (taken == name && values != weights.values) refuse("other weights are named " + in_quotes(name) + " already");
    }
    weights_names[weights.values] = name;
  });
}

bool NetworkDefinition::mark_refittable(const std::string& name) {
  return client.succeeds([&] {
    const bool is_named = std::ranges::any_of(weights_names, [&](const auto& entry) { return entry.second == name; });
    if (!is_named && camshaft_network_find_tensor(native(), name.c_str()) == CAMSHAFT_NONE)
      refuse("no weights are named " + in_quotes(name));
    refittable_weights.insert(name);
  });
}

void NetworkDefinition::adopt(const Model& model) {
  if (is_parsed) refuse("this network already holds a model: create another network");
  if (has_implicit_batch() && !tensors.empty()) refuse("an ONNX model cannot join layers that have an implicit batch");
  add_parsed_layers(*this, model);
  is_parsed = true;
}

bool NetworkDefinition::has_quantize_layers() const {
  return std::ranges::any_of(layers, [](const Layer& layer) {
    return layer.type() == LayerType::kQUANTIZE || layer.type() == LayerType::kDEQUANTIZE;
  });
}

// ---- Expansion

void NetworkDefinition::remove(Emitted& emitted) {
  const Emitted gone = std::exchange(emitted, {});
  for (const camshaft_node_id node : gone.nodes) check(camshaft_network_remove_node(native(), node));
  for (const camshaft_tensor_id tensor : gone.sources) check(camshaft_network_clear_tensor(native(), tensor));
}

void NetworkDefinition::update(Layer& wanted) {
  // A stack of its own, since a network may be thousands of layers deep.
  std::vector<Layer*> path;
  if (wanted.state != Layer::State::kExpanded) path.push_back(&wanted);
  while (!path.empty()) {
    Layer& layer = *path.back();
    layer.state = Layer::State::kWaiting;
    Layer* next = first_unexpanded(layer);
    if (next == nullptr) {
      path.pop_back();
      expand_now(layer);
    } else if (next->state == Layer::State::kWaiting && std::ranges::count(path, next) > 0) {
      for (Layer* waiting : path) waiting->state = Layer::State::kStale;
      next->refuse_because("its input depends on its own output. Only a loop's recurrence may feed back");
    } else {
      path.push_back(next);
    }
  }
  if (wanted.failure) throw Error(*wanted.failure);
}

void NetworkDefinition::update_all() {
  for (const NetworkTensor* tensor : outputs) {
    if (tensor->producer != nullptr) update(*tensor->producer);
  }
}

std::vector<Layer*> NetworkDefinition::needed_layers() {
  std::vector<Layer*> last;
  for (const NetworkTensor* tensor : outputs) last.push_back(tensor->producer);
  for (Layer& layer : layers) {
    // A parsed If or Loop may use any of the model's tensors, beside its inputs.
    if (layer.type() == LayerType::kASSERTION || layer.is_parsed) last.push_back(&layer);
  }
  return layers_before(last);
}

namespace {

// Only what an output needs is built, so the last output is made to need the tensors of the assertions.
Model checked_model(NetworkDefinition& network) {
  camshaft_network* native = network.native();
  const auto to_model = [&] { return Model(detail::result_of<camshaft_model*>(camshaft_network_to_model, native)); };
  if (network.assembly->checks.empty()) return to_model();
  const camshaft_tensor_id last = network.outputs.back()->id;
  const std::string name = camshaft_network_tensor_name(native, last);
  Emitted emitted;
  Emitter e(network, "(Assertions)", emitted);
  Expr checked = e.wrap(last);
  for (const camshaft_tensor_id tensor : network.assembly->checks) {
    const Expr one = binary("Min", e.op("Shape", {e.wrap(tensor)}) + 1, e.integers({1}));
    checked = checked.reshape(binary("Mul", checked.sizes(), one));
  }
  const auto exchange = [&](camshaft_tensor_id from, camshaft_tensor_id to) {
    check(camshaft_network_unmark_output(native, CAMSHAFT_MAIN_GRAPH, from));
    check(camshaft_network_rename_tensor(native, from, (name + " (" + std::to_string(from) + ")").c_str()));
    check(camshaft_network_rename_tensor(native, to, name.c_str()));
    check(camshaft_network_mark_output(native, CAMSHAFT_MAIN_GRAPH, to));
  };
  exchange(last, checked.id());
  camshaft_model* made = nullptr;
  const camshaft_status status = camshaft_network_to_model(native, &made);
  const Error error(status, camshaft_last_error());
  exchange(checked.id(), last);
  network.remove(emitted);
  if (status != CAMSHAFT_OK) throw Error(error);
  return Model(made);
}

}  // namespace

Assembled NetworkDefinition::finish_assembly(const std::vector<Layer*>& needed) {
  for (Layer* layer : needed) update(*layer);
  assemble_scopes(*this, needed);
  NetworkNotes notes{top.name, has_implicit_batch(), assembly->weights};
  for (Layer* layer : needed) {
    add_parsed_weights(notes.weights, *layer);
    if (layer->type() == LayerType::kKVCACHE_UPDATE && layer->input(0)->is_input && layer->outputs[0]->is_output) {
      notes.aliases[layer->outputs[0]->name()] = layer->input(0)->name();
    }
  }
  Assembled assembled{checked_model(*this), notes};
  for (NetworkTensor* input : inputs) {
    if (!is_float(input->native_type()) && camshaft_network_tensor_is_shape(native(), input->id) != 0)
      assembled.shape_inputs.insert(input);
  }
  std::vector<Layer*> last;
  for (const NetworkTensor* tensor : outputs) last.push_back(tensor->producer);
  for (const Layer* layer : layers_before(last)) {
    if (layer->scope == nullptr) assembled.layers.push_back(layer);
  }
  return assembled;
}

// Everything is expanded afresh, since weights may have changed in place, and again after it, since the loops are open.
Assembled NetworkDefinition::assemble() {
  if (layers.empty() && inputs.empty())
    refuse("the network is empty: parse an ONNX model into it, or add inputs and layers");
  if (outputs.empty()) refuse("the network has no outputs: call " + client.spell("markOutput", "mark_output"));
  const auto reset = [&] {
    assembly.reset();
    for (Scope& scope : scopes) remove(scope.emitted);
    for (Layer& layer : layers) {
      remove(layer.emitted);
      layer.state = Layer::State::kStale;
      if (layer.parsed_node != CAMSHAFT_NONE && !scopes.empty()) move_to(layer, CAMSHAFT_MAIN_GRAPH);
    }
  };
  reset();
  assembly.emplace();
  try {
    Assembled assembled = finish_assembly(needed_layers());
    reset();
    return assembled;
  } catch (...) {
    reset();
    throw;
  }
}

bool NetworkDefinition::save(const std::string& path) {
  return client.insist([&] { check(camshaft_model_save(assemble().model.get(), path.c_str())); });
}

}  // namespace camshaft::tensorrt
