// Networks, and saving models.
#include <algorithm>

#include "api/custom_ops.h"
#include "api/handles.h"
#include "build/used_files.h"
#include "camshaft/network.h"
#include "network/from_model.h"
#include "network/inference.h"
#include "network/save.h"
#include "network/to_model.h"
#include "onnx/element_types.h"
#include "onnx/weights.h"

using namespace cam;
using namespace cam::api;
using network::Id;
using network::Ids;
using Kind = network::Attribute::Kind;

namespace {

// What the C view of a node's attributes points into.
struct AttributeViews {
  std::vector<camshaft_attribute_value> values;
  std::vector<std::shared_ptr<const void>> held;

  template <class T>
  const T& keep(T value) {
    const auto copy = std::make_shared<const T>(std::move(value));
    held.push_back(copy);
    return *copy;
  }
};

}  // namespace

struct camshaft_network {  // NOLINT(readability-identifier-naming): the C interface's name.
  network::Network contents;
  network::Inference inference{contents, resolve_custom_op};
  AttributeViews attributes;
  std::string axis_name;
  std::vector<UsedFile> files;  // Of the models that it was read from.
};

namespace {

camshaft_network& handle_of(camshaft_network* handle) { return required(handle, "the network"); }
network::Network& edit(camshaft_network* handle) { return handle_of(handle).contents; }
std::string text_or_empty(const char* text) { return text != nullptr ? text : ""; }

// For the functions that cannot fail.
template <class T, class Read>
T read_or(T fallback, const camshaft_network* handle, const Read& read) {
  try {
    return handle != nullptr ? read(handle->contents) : fallback;
  } catch (const std::exception&) {
    return fallback;
  }
}

int32_t show(const Ids& ids, const Id** first) {
  if (first != nullptr) *first = ids.data();
  return static_cast<int32_t>(ids.size());
}

// Says whose argument was wrong.
template <class Make>
auto naming(const std::string& owner, const Make& make) {
  try {
    return make();
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", owner, error.what());
  }
}

template <class T>
std::span<const T> array_of(const void* data, int64_t count, const char* what) {
  if (count < 0) fail(ErrorKind::kInvalidArgument, "{} has {} elements", what, count);
  return {count == 0 ? nullptr : &required(static_cast<const T*>(data), what), static_cast<size_t>(count)};
}

// Without an owner, the data is copied.
network::Weights weights_of(const camshaft_weights* pointer, const std::optional<std::shared_ptr<void>>& owner = {}) {
  const camshaft_weights& given = required(pointer, "the description of the weights");
  const std::span<const int64_t> sizes = sizes_of(&given.shape);
  const onnx::TensorProto proto{.type = given.onnx_type != 0 ? onnx::element_type(given.onnx_type, "it").code
                                                             : onnx::element_type(type_of(given.dtype)).code,
                                .sizes = {sizes.begin(), sizes.end()}};
  const int64_t byte_count = stored_bytes(proto);
  if (byte_count == 0 && element_count(proto.sizes) > 0) {
    fail(ErrorKind::kInvalidArgument, "its sizes [{}] are past the limit", join(proto.sizes, ","));
  }
  const std::string_view bytes = bytes_of(given.data, byte_count);
  return network::make_weights(
      proto.type, proto.sizes,
      owner ? Bytes{std::as_bytes(std::span(bytes)), *owner} : owned_bytes(std::string(bytes)));
}

camshaft_weights view_of(const Tensor& tensor) {
  return {static_cast<camshaft_dtype>(tensor.type()), 0, to_c_shape(tensor.sizes()),
          tensor.count() > 0 ? static_cast<const void*>(tensor.data()) : ""};
}

network::Attribute attribute_of(const camshaft_attribute_value& given) {
  network::Attribute attribute{.name = required_text(given.name, "an attribute's name")};
  const std::string what = str("its attribute '{}'", attribute.name);
  const auto list = [&]<class T>(Kind kind, bool is_list, const T*) {
    attribute.kind = kind;
    attribute.is_list = is_list;
    return array_of<T>(given.data, is_list ? given.count : 1, what.c_str());
  };
  if (given.kind == CAMSHAFT_ATTRIBUTE_INT || given.kind == CAMSHAFT_ATTRIBUTE_INTS) {
    const auto values = list(Kind::kIntegers, given.kind == CAMSHAFT_ATTRIBUTE_INTS, static_cast<int64_t*>(nullptr));
    attribute.integers.assign(values.begin(), values.end());
  } else if (given.kind == CAMSHAFT_ATTRIBUTE_FLOAT || given.kind == CAMSHAFT_ATTRIBUTE_FLOATS) {
    const auto values = list(Kind::kNumbers, given.kind == CAMSHAFT_ATTRIBUTE_FLOATS, static_cast<float*>(nullptr));
    attribute.numbers.assign(values.begin(), values.end());
  } else if (given.kind == CAMSHAFT_ATTRIBUTE_STRING) {
    const auto letters = array_of<char>(given.data, given.count, what.c_str());
    attribute.kind = Kind::kTexts;
    attribute.texts.emplace_back(letters.begin(), letters.end());
  } else if (given.kind == CAMSHAFT_ATTRIBUTE_STRINGS) {
    for (const char* text : list(Kind::kTexts, true, static_cast<const char**>(nullptr))) {
      attribute.texts.emplace_back(required_text(text, what.c_str()));
    }
  } else if (given.kind == CAMSHAFT_ATTRIBUTE_TENSOR) {
    attribute.tensor = weights_of(list(Kind::kTensor, false, static_cast<camshaft_weights*>(nullptr)).data());
  } else if (given.kind == CAMSHAFT_ATTRIBUTE_GRAPH) {
    attribute.graph = list(Kind::kGraph, false, static_cast<Id*>(nullptr))[0];
  } else {
    fail(ErrorKind::kInvalidArgument, "{} is of kind {}, which does not exist", what, static_cast<int>(given.kind));
  }
  return attribute;
}

network::Node node_of(const camshaft_node_spec* pointer) {
  const camshaft_node_spec& spec = required(pointer, "the node");
  network::Node node{.name = text_or_empty(spec.name),
                     .op_type = text_or_empty(spec.op_type),
                     .domain = text_or_empty(spec.domain),
                     .opset = spec.opset,
                     .graph = spec.graph};
  naming(str("node '{}' ({})", node.name, node.op_type), [&] {
    std::ranges::copy(array_of<Id>(spec.inputs, spec.input_count, "its list of inputs"), back_inserter(node.inputs));
    std::ranges::copy(array_of<Id>(spec.outputs, spec.output_count, "its list of outputs"),
                      back_inserter(node.outputs));
    for (const auto& attribute :
         array_of<camshaft_attribute_value>(spec.attributes, spec.attribute_count, "its list of attributes")) {
      node.attributes.push_back(attribute_of(attribute));
    }
  });
  return node;
}

camshaft_weights view_of(const network::Weights& weights, AttributeViews& views) {
  const onnx::ElementType& type = onnx::element_type(weights->type, "an attribute");
  camshaft_weights view = view_of(views.keep(network::decode(weights)));
  if (type.is_widened() && weights->raw) view = {view.dtype, type.code, view.shape, weights->raw->data()};
  return view;
}

camshaft_attribute_value view_of(const network::Attribute& attribute, AttributeViews& views) {
  const char* name = attribute.name.c_str();
  const bool is_list = attribute.is_list;
  if (attribute.kind == Kind::kIntegers) {
    return {name, is_list || attribute.integers.empty() ? CAMSHAFT_ATTRIBUTE_INTS : CAMSHAFT_ATTRIBUTE_INT,
            std::ssize(attribute.integers), attribute.integers.data()};
  }
  if (attribute.kind == Kind::kNumbers) {
    const auto& numbers = views.keep(std::vector<float>(attribute.numbers.begin(), attribute.numbers.end()));
    return {name, is_list || numbers.empty() ? CAMSHAFT_ATTRIBUTE_FLOATS : CAMSHAFT_ATTRIBUTE_FLOAT,
            std::ssize(numbers), numbers.data()};
  }
  if (attribute.kind == Kind::kTensor) {
    return {name, CAMSHAFT_ATTRIBUTE_TENSOR, 1, &views.keep(view_of(attribute.tensor, views))};
  }
  if (attribute.kind == Kind::kGraph) return {name, CAMSHAFT_ATTRIBUTE_GRAPH, 1, &attribute.graph};
  if (!is_list && attribute.texts.size() == 1) {
    return {name, CAMSHAFT_ATTRIBUTE_STRING, std::ssize(attribute.texts[0]), attribute.texts[0].c_str()};
  }
  std::vector<const char*> texts;
  for (const std::string& text : attribute.texts) texts.push_back(text.c_str());
  return {name, CAMSHAFT_ATTRIBUTE_STRINGS, std::ssize(texts), views.keep(texts).data()};
}

network::Declaration declaration_of(camshaft_dtype dtype, const camshaft_shape* shape, const char* const* names) {
  network::Declaration declared{.type = onnx::element_type(type_of(dtype)).code, .axes = std::vector<network::Axis>()};
  for (const int64_t size : sizes_of(shape)) {
    const size_t axis = declared.axes->size();
    if (size < -1) fail(ErrorKind::kInvalidArgument, "axis {} has the size {}; use -1 for one that varies", axis, size);
    declared.axes->push_back({size, size < 0 && names != nullptr ? text_or_empty(names[axis]) : ""});
  }
  return declared;
}

std::string label(camshaft_network* handle, Id tensor) { return str("tensor '{}'", edit(handle).tensor(tensor).name); }

template <class Change>
void change_node(camshaft_network* handle, Id id, const Change& change) {
  network::Node node = edit(handle).node(id);
  change(node);
  edit(handle).replace_node(id, std::move(node));
}

const onnx::ModelHandle& parsed(const camshaft_model* model) { return required(model, "the model").model.parsed; }

}  // namespace

camshaft_status camshaft_network_create(camshaft_network** network) {
  return produce(network, [] { return new camshaft_network; });
}

void camshaft_network_destroy(camshaft_network* network) { delete network; }

camshaft_status camshaft_network_add_model(camshaft_network* network, const camshaft_model* model) {
  return guard([&] {
    network::add_model(edit(network), parsed(model));
    std::ranges::move(build::files_of(model->model), std::back_inserter(network->files));
  });
}

camshaft_status camshaft_network_to_model(const camshaft_network* network, camshaft_model** model) {
  return produce(model, [&] {
    return new camshaft_model{{to_model(required(network, "the network").contents), network->files}};
  });
}

camshaft_status camshaft_model_save(const camshaft_model* model, const char* path) {
  return guard([&] {
    const build::Model& own = required(model, "the model").model;
    network::save(own.parsed, resolve_custom_op, required_text(path, "the path"), build::files_of(own));
  });
}

camshaft_status camshaft_model_serialize(const camshaft_model* model, camshaft_buffer** bytes) {
  return produce_text(bytes, [&] { return network::serialise(parsed(model), resolve_custom_op); });
}

camshaft_status camshaft_network_add_tensor(camshaft_network* network, const char* name, camshaft_tensor_id* tensor) {
  return produce(tensor, [&] { return edit(network).add_tensor(text_or_empty(name)); });
}

camshaft_status camshaft_network_rename_tensor(camshaft_network* network, camshaft_tensor_id tensor, const char* name) {
  return guard([&] { edit(network).rename(tensor, text_or_empty(name)); });
}

camshaft_status camshaft_network_clear_tensor(camshaft_network* network, camshaft_tensor_id tensor) {
  return guard([&] { edit(network).clear(tensor); });
}

camshaft_status camshaft_network_set_input(camshaft_network* network, camshaft_graph_id graph,
                                           camshaft_tensor_id tensor, camshaft_dtype dtype, const camshaft_shape* shape,
                                           const char* const* axis_names) {
  return guard([&] {
    const auto declare = [&] { return declaration_of(dtype, shape, axis_names); };
    edit(network).set_input(graph, tensor, naming(label(network, tensor), declare));
  });
}

camshaft_status camshaft_network_set_constant(camshaft_network* network, camshaft_tensor_id tensor,
                                              const camshaft_weights* weights) {
  return guard(
      [&] { edit(network).set_constant(tensor, naming(label(network, tensor), [&] { return weights_of(weights); })); });
}

camshaft_status camshaft_network_borrow_constant(camshaft_network* network, camshaft_tensor_id tensor,
                                                 const camshaft_weights* weights, void* user,
                                                 camshaft_release_fn release) {
  return guard([&] {
    const std::shared_ptr<void> owner = hold(user, release);
    edit(network).set_constant(tensor, naming(label(network, tensor), [&] { return weights_of(weights, owner); }));
  });
}

camshaft_status camshaft_network_mark_output(camshaft_network* network, camshaft_graph_id graph,
                                             camshaft_tensor_id tensor) {
  return guard([&] {
    if (graph != network::kMainGraph || !edit(network).is_output(graph, tensor))
      edit(network).mark_output(graph, tensor);
  });
}

camshaft_status camshaft_network_unmark_output(camshaft_network* network, camshaft_graph_id graph,
                                               camshaft_tensor_id tensor) {
  return guard([&] { edit(network).unmark_output(graph, tensor); });
}

camshaft_status camshaft_network_add_node(camshaft_network* network, const camshaft_node_spec* spec,
                                          camshaft_node_id* node) {
  return guard([&] {
    const Id added = edit(network).add_node(node_of(spec));
    if (node != nullptr) *node = added;
  });
}

camshaft_status camshaft_network_replace_node(camshaft_network* network, camshaft_node_id node,
                                              const camshaft_node_spec* spec) {
  return guard([&] {
    network::Node fresh = node_of(spec);
    if (const network::Node& old = edit(network).node(node); old.op_type == fresh.op_type) {
      fresh.overload = old.overload;
      fresh.own_operator = old.own_operator;
    }
    edit(network).replace_node(node, std::move(fresh));
  });
}

camshaft_status camshaft_network_remove_node(camshaft_network* network, camshaft_node_id node) {
  return guard([&] { edit(network).remove_node(node); });
}

camshaft_status camshaft_network_move_node(camshaft_network* network, camshaft_node_id node, camshaft_graph_id graph) {
  return guard([&] { change_node(network, node, [&](network::Node& moved) { moved.graph = graph; }); });
}

camshaft_status camshaft_network_set_custom_op(camshaft_network* network, camshaft_node_id node,
                                               const camshaft_custom_op* op) {
  return guard([&] {
    const auto own = std::make_shared<onnx::OwnOperator>(onnx::OwnOperator{resolver_of(op)});
    change_node(network, node, [&](network::Node& changed) { changed.own_operator = own; });
  });
}

camshaft_status camshaft_network_add_graph(camshaft_network* network, camshaft_graph_id* graph) {
  return produce(graph, [&] { return edit(network).add_graph(); });
}

int32_t camshaft_network_tensor_count(const camshaft_network* network) {
  return network != nullptr ? network->contents.tensor_count() : 0;
}

int32_t camshaft_network_node_count(const camshaft_network* network) {
  return network != nullptr ? network->contents.node_count() : 0;
}

int32_t camshaft_network_has_node(const camshaft_network* network, camshaft_node_id node) {
  return network != nullptr && network->contents.has_node(node) ? 1 : 0;
}

camshaft_status camshaft_network_node(camshaft_network* network, camshaft_node_id node, camshaft_node_spec* spec) {
  return produce(spec, [&] {
    const network::Node& read = edit(network).node(node);
    AttributeViews& views = network->attributes = {};
    for (const network::Attribute& attribute : read.attributes) {
      if (attribute.kind == Kind::kOther || !attribute.reference.empty()) continue;
      views.values.push_back(view_of(attribute, views));
    }
    const auto count = [](const auto& list) { return static_cast<int32_t>(list.size()); };
    return camshaft_node_spec{.op_type = read.op_type.c_str(),
                              .domain = read.domain.c_str(),
                              .name = read.name.c_str(),
                              .opset = static_cast<int32_t>(std::min<int64_t>(read.opset, INT32_MAX)),
                              .graph = read.graph,
                              .input_count = count(read.inputs),
                              .output_count = count(read.outputs),
                              .attribute_count = count(views.values),
                              .inputs = read.inputs.data(),
                              .outputs = read.outputs.data(),
                              .attributes = views.values.data()};
  });
}

int32_t camshaft_network_inputs(const camshaft_network* network, camshaft_graph_id graph,
                                const camshaft_tensor_id** tensors) {
  return read_or(0, network, [&](const network::Network& read) { return show(read.graph(graph).inputs, tensors); });
}

int32_t camshaft_network_outputs(const camshaft_network* network, camshaft_graph_id graph,
                                 const camshaft_tensor_id** tensors) {
  return read_or(0, network, [&](const network::Network& read) { return show(read.graph(graph).outputs, tensors); });
}

const char* camshaft_network_tensor_name(const camshaft_network* network, camshaft_tensor_id tensor) {
  return read_or<const char*>(nullptr, network,
                              [&](const network::Network& read) { return read.tensor(tensor).name.c_str(); });
}

camshaft_tensor_id camshaft_network_find_tensor(const camshaft_network* network, const char* name) {
  return read_or(network::kNone, network,
                 [&](const network::Network& read) { return read.find_tensor(text_or_empty(name)); });
}

camshaft_source camshaft_network_tensor_source(const camshaft_network* network, camshaft_tensor_id tensor) {
  return read_or(CAMSHAFT_SOURCE_NONE, network, [&](const network::Network& read) {
    return static_cast<camshaft_source>(read.tensor(tensor).source);
  });
}

camshaft_node_id camshaft_network_tensor_node(const camshaft_network* network, camshaft_tensor_id tensor) {
  return read_or(network::kNone, network, [&](const network::Network& read) { return read.tensor(tensor).node; });
}

int32_t camshaft_network_tensor_users(const camshaft_network* network, camshaft_tensor_id tensor,
                                      const camshaft_node_id** nodes) {
  return read_or(0, network, [&](const network::Network& read) { return show(read.tensor(tensor).users, nodes); });
}

camshaft_status camshaft_network_tensor_type(camshaft_network* network, camshaft_tensor_id tensor,
                                             camshaft_dtype* dtype, camshaft_shape* shape) {
  return guard([&] {
    const network::Declaration declared = handle_of(network).inference.declaration(tensor);
    Sizes sizes;
    for (const network::Axis& axis : *declared.axes) sizes.push_back(axis.size);
    if (shape != nullptr) *shape = to_c_shape(sizes);
    if (dtype != nullptr) *dtype = static_cast<camshaft_dtype>(onnx::find_element_type(declared.type)->held_as);
  });
}

camshaft_status camshaft_network_axis_name(camshaft_network* network, camshaft_tensor_id tensor, int32_t axis,
                                           const char** name) {
  return produce(name, [&] {
    const std::vector<network::Axis> axes = *handle_of(network).inference.declaration(tensor).axes;
    if (axis < 0 || axis >= std::ssize(axes)) {
      fail(ErrorKind::kInvalidArgument, "{} has {} axes, and so no axis {}", label(network, tensor), axes.size(), axis);
    }
    return (network->axis_name = axes[axis].name).c_str();
  });
}

camshaft_status camshaft_network_tensor_value(camshaft_network* network, camshaft_tensor_id tensor,
                                              camshaft_weights* value) {
  return produce(value, [&] {
    const Tensor* known = handle_of(network).inference.value(tensor);
    return known != nullptr ? view_of(*known) : camshaft_weights{};
  });
}

int32_t camshaft_network_tensor_is_shape(camshaft_network* network, camshaft_tensor_id tensor) {
  return read_or(0, network, [&](const network::Network&) { return network->inference.is_shape(tensor) ? 1 : 0; });
}
