#include "onnx/importer.h"

#include <algorithm>

#include "base/advice.h"
#include "onnx/call.h"
#include "onnx/squeezed_axes.h"
#include "onnx/strict_floats.h"

namespace cam::onnx {
namespace {

// Importing the rest of a graph inside a branch adds levels that the file does not have.
constexpr int kDeepest = 4 * kMaxNesting;

int64_t opset_of(const NodeProto& node, const Scope& scope, const Model& model) {
  if (node.opset > 0) return node.opset;
  for (const Opsets* opsets : {scope.opsets, &model.opsets}) {
    if (const auto found = opsets->find(node.domain); found != opsets->end()) return found->second;
  }
  return 1;
}

const Function* find_function(const Model& model, const NodeProto& node) {
  if (model.functions.empty()) return nullptr;
  const auto found = model.functions.find(function_key(node.domain, node.op_type, node.overload));
  return found == model.functions.end() ? nullptr : &found->second;
}

// ONNX no longer defines such a name, so a user's own operator may have it.
bool is_retired(const Operator* row) {
  return std::ranges::any_of(retired_operators(), [&](const Operator& retired) { return &retired == row; });
}

[[noreturn]] void refuse_operator(const NodeProto& node, int64_t opset) {
  if (const Operator* newest = find_operator(node.domain, node.op_type, INT64_MAX)) {
    if (newest->lower == nullptr) fail(ErrorKind::kUnsupported, "{}", newest->note);
    fail(ErrorKind::kUnsupported,
         "the operator is not supported at opset {}. Convert the model to a later one with onnx.version_converter",
         opset);
  }
  if (node.domain == "com.microsoft.nchwc") {
    fail(ErrorKind::kUnsupported,
         "ONNX Runtime has laid this model out for one processor. Use the original, or save it at ORT_ENABLE_EXTENDED");
  }
  if (node.domain == "ai.onnx.ml" || node.domain.ends_with(".training")) {
    fail(ErrorKind::kUnsupported, "the domain '{}' is not supported. Export a model for inference on tensors alone",
         node.domain);
  }
  fail(ErrorKind::kUnsupported,
       "{} has no supported operator '{}'. Export it as standard operators, or register a custom operator of that name",
       node.domain.empty() ? std::string("the default domain") : str("the domain '{}'", node.domain), node.op_type);
}

void check_input_count(const Operator& row, const NodeProto& node) {
  const size_t most = std::max(row.inputs, row.most_inputs);
  if (node.inputs.size() > most) {
    fail(ErrorKind::kInvalidModel, "it has {} inputs, but takes at most {}", node.inputs.size(), most);
  }
  for (size_t place = 0; place < row.inputs; ++place) {
    if (place >= node.inputs.size() || node.inputs[place].empty()) {
      fail(ErrorKind::kInvalidModel, "it needs {} inputs, and input {} is missing", row.inputs, place);
    }
  }
}

void check_limits(std::string_view name, const ir::TensorType& type) {
  if (type.shape.size() > kMaxRank) {
    fail(ErrorKind::kUnsupported, "tensor '{}' has {} axes; the limit is {}", name, type.shape.size(), kMaxRank);
  }
  double bytes = byte_size(type.element);
  for (const Dim& dim : type.shape) bytes *= static_cast<double>(std::max<int64_t>(dim.range().min, 1));
  if (bytes > static_cast<double>(kMaxTensorBytes)) {
    fail(ErrorKind::kUnsupported, "tensor '{}' is {}, which takes {:.0f} GiB; the limit for one tensor is {} GiB", name,
         type, bytes / (1 << 30), kMaxTensorBytes >> 30);
  }
}

void name_tensor(ir::Value value, std::string_view name) {
  // The graph is the importer's own until it is returned.
  auto& names = const_cast<ir::Node*>(value.node)->tensor_names;
  names.resize(value.node->outputs.size());
  if (names[value.index].empty()) names[value.index] = name;
}

ir::Value add_initializer(ir::Builder builder, const TensorProto& proto, const Tensor& tensor) {
  if (!proto.is_refittable) return builder.constant(tensor);
  std::vector<ir::Recipe>& recipes = builder.graph().recipes;
  const ir::Value value = builder.add(ir::Constant{tensor, std::ssize(recipes)}, {});
  recipes.push_back({.op = ir::Constant{tensor}, .type = value.tensor_type(), .name = std::string(proto.name)});
  return value;
}

CustomAttribute custom_attribute(Call& call, const Attribute& given) {
  CustomAttribute attribute{.name = std::string(given.name)};
  const auto sizes = [&](size_t count) {
    return given.is_list || count != 1 ? Sizes{static_cast<int64_t>(count)} : Sizes{};
  };
  if (given.kind == Attribute::Kind::kNumbers) {
    attribute.numbers = Tensor::of_doubles(DataType::kF32, sizes(given.numbers.size()), given.numbers);
  } else if (given.kind == Attribute::Kind::kIntegers) {
    attribute.numbers = Tensor::of_integers(DataType::kI64, sizes(given.integers.size()), given.integers);
  } else if (given.kind == Attribute::Kind::kTensor) {
    attribute.numbers = call.importer().weights().get(*given.tensor);
  } else {
    attribute.texts.assign(given.texts.begin(), given.texts.end());
    attribute.is_text = true;
  }
  return attribute;
}

Items lower_custom(Call& call) {
  const NodeProto& node = call.node();
  const CustomResolver& resolve =
      node.own_operator ? node.own_operator->resolve : call.importer().options().resolve_custom;
  if (!resolve) refuse_operator(node, call.opset());
  CustomCall custom{.node_name = node.name,
                    .op_type = std::string(node.op_type),
                    .domain = std::string(node.domain),
                    .opset = call.opset(),
                    .output_count = call.output_count()};
  for (const Attribute& written : node.attributes) {
    if (const Attribute* given = call.find(written.name)) {
      custom.attributes.push_back(custom_attribute(call, *given));
      custom.attributes.back().name = written.name;
    }
  }
  ir::Values inputs;
  for (int place = 0; place < call.input_count(); ++place) {
    if (!call.has_input(place)) continue;
    inputs.push_back(call.input(place));
    custom.inputs.push_back(inputs.back().tensor_type());
  }
  custom.values = [&](int input) { return call.dims(call.wrap(inputs.at(input)).flatten(), kAnySign); };
  std::optional<CustomResult> result = resolve(custom);
  if (!result) refuse_operator(node, call.opset());
  if (result->adapt_inputs) result->adapt_inputs(call, inputs);
  const ir::Node& added = call.builder().add_node(std::move(result->op), inputs, std::move(result->outputs));
  ir::Values values;
  for (int place = 0; place < added.outputs.size(); ++place) values.push_back(added.output(place));
  if (result->adapt_outputs) result->adapt_outputs(call, values);
  Items outputs;
  for (const ir::Value value : values) outputs.emplace_back(call.wrap(value));
  return outputs;
}

// Operators that only move elements keep the ONNX type of their first operand.
void keep_narrow_type(const Call& call, Items& outputs) {
  constexpr std::string_view kMoves[] = {"Concat", "Expand",  "Flatten", "Gather",    "Pad",      "Reshape",
                                         "Slice",  "Squeeze", "Tile",    "Transpose", "Unsqueeze"};
  if (call.input_count() == 0 || call.item(0).narrow == nullptr || outputs.empty()) return;
  if (std::ranges::count(kMoves, call.node().op_type) > 0) outputs[0].narrow = call.item(0).narrow;
}

}  // namespace

Importer::Importer(const Model& model, const ImportOptions& options, const Signature& signature, Weights& weights)
    : model_(&model), options_(&options), signature_(&signature), weights_(&weights), broadcasts_(signature) {
  builder_.set_broadcaster(&broadcasts_);
}

Importer::Inside::Inside(Importer& importer, ir::Block& block)
    : importer_(&importer),
      outer_(importer.builder_),
      reads_(importer.reads_.size()),
      assumptions_(importer.assumptions.size()),
      loop_counts_(importer.loop_counts.size()) {
  importer.builder_ = ir::Builder(importer.graph_, block);
  importer.builder_.set_origin(outer_.origin());
  importer.builder_.set_broadcaster(outer_.broadcaster());
}

Importer::Inside::~Inside() {
  importer_->builder_ = std::move(outer_);
  importer_->reads_.resize(reads_);
  importer_->assumptions.resize(assumptions_);
  importer_->loop_counts.resize(loop_counts_);
}

ir::Block& Importer::new_block() { return *blocks_.emplace_back(std::make_unique<ir::Block>()); }

const Shape* Importer::find_read(ir::Value value) const {
  const auto found = std::ranges::find(reads_, value, &std::pair<ir::Value, Shape>::first);
  return found == reads_.end() ? nullptr : &found->second;
}

void Importer::report(const NodeProto& node, const Scope& scope, ErrorKind kind, std::string_view problem) {
  const std::string within =
      scope.caller == nullptr ? "" : str(" in the function that node '{}' calls", scope.caller->name);
  obstacles_.push_back({kind, str("node '{}' ({}){}: {}", node.name, node.op_type, within, problem)});
}

void Importer::blame_node(size_t place, size_t known) {
  for (size_t index = known; index < obstacles_.size(); ++index) {
    if (obstacles_[index].node < 0) obstacles_[index].node = static_cast<int64_t>(place);
  }
}

Item Importer::find(std::string_view name, const Scope& scope) {
  if (name.empty()) return {};
  for (const Scope* level = &scope; level != nullptr; level = level->parent) {
    if (const auto found = level->items.find(name); found != level->items.end()) {
      return with_decided_axes(*this, found->second);
    }
    const auto initializer = level->graph->initializers.find(name);
    if (initializer == level->graph->initializers.end()) continue;
    const TensorProto& proto = initializer->second;
    ir::Value& value = initializer_values_[&proto];
    if (!value) value = add_initializer({graph_, initializers_}, proto, weights_->get(proto));
    name_tensor(value, name);
    return typed_item({builder_, value}, element_type(proto.type, name));
  }
  fail(ErrorKind::kInvalidModel, "tensor '{}' is not an input, an initializer or the output of any node", name);
}

std::optional<bool> Importer::decide(const Dim& condition) const {
  if (condition.is_constant()) return !condition.is(0);
  for (const auto& [assumed, holds] : assumptions) {
    if (assumed == condition) return holds;
    if (assumed == 1 - condition) return !holds;
  }
  return {};
}

std::vector<std::optional<Dim>> Importer::whole_elements(ir::Value value) {
  std::vector<std::optional<Dim>> elements;
  for (const Known& element : facts_.elements(value)) {
    elements.emplace_back();
    if (!element || !element->is_whole()) continue;
    elements.back() = element->numerator;
    for (const Dim& proviso : element->provisos) {
      builder_.require_equal(
          proviso, 0,
          str("it computes with a size that is too large for float32 or int32 to hold. Build with {} "
              "that allow for these inputs",
              advice::kMaxShapes));
    }
  }
  return elements;
}

// The value as a constant or as expressions of sizes, if it is known; else itself.
Expr Importer::settled(Expr value) {
  const ir::Op& op = value.value().node->op;
  if (op.is<ir::Constant>()) return value;
  if (const Tensor* constant = facts_.constant(value)) return value.with(builder_.constant(*constant));
  if (op.is<ir::DimValues>()) return value;
  const std::vector<Known> elements = facts_.elements(value);
  if (elements.empty()) return value;
  if (!std::ranges::all_of(elements, &Known::has_value)) return with_strict_floats(value, facts_);
  if (is_float(value.type())) return value;
  ir::DimValues known;
  for (const std::optional<Dim>& element : whole_elements(value)) known.values.push_back(element.value_or(0));
  known.sizes = ir::evaluate(value.shape(), {});
  if (!ir::is_static(known.values)) return value.with(builder_.add(std::move(known), {})).cast(value.type());
  return value.with(builder_.constant(Tensor::of_integers(value.type(), known.sizes, ir::evaluate(known.values, {}))));
}

void Importer::bind_outputs(const NodeProto& node, Items outputs, Scope& scope) {
  for (size_t place = 0; place < node.outputs.size(); ++place) {
    const std::string_view name = node.outputs[place];
    if (name.empty()) continue;
    if (place >= outputs.size()) {
      fail(ErrorKind::kUnsupported, "its output {} ('{}') is not supported", place, name);
    }
    Item& item = outputs[place];
    if (item.kind == Item::Kind::kTensor) {
      check_limits(name, item.tensor.value().tensor_type());
      item.tensor = settled(item.tensor);
      if (scope.caller == nullptr) name_tensor(item.tensor, name);
    }
    scope.items[name] = std::move(item);
  }
}

void Importer::check_support(const NodeProto& node, const Scope& scope) {
  for (const Attribute& attribute : node.attributes) {
    if (!attribute.graph) continue;
    for (const NodeProto& inner : attribute.graph->nodes) check_support(inner, scope);
  }
  const int64_t opset = opset_of(node, scope, *model_);
  const Operator* row = find_operator(node.domain, node.op_type, opset);
  if ((row != nullptr && row->lower != nullptr) || node.own_operator || find_function(*model_, node) != nullptr) return;
  try {
    if (options_->knows_custom && options_->knows_custom(std::string(node.op_type))) return;
    refuse_operator(node, opset);
  } catch (const Error& error) {
    report(node, scope, error.kind(), error.what());
  }
}

Items Importer::run_function(const Function& function, Call& call, const Scope& scope) {
  std::vector<Attribute> given;
  for (const Attribute& written : call.node().attributes) {
    const Attribute* attribute = call.find(written.name);
    if (attribute == nullptr) continue;
    given.push_back(*attribute);
    given.back().name = written.name;
  }
  given.insert(given.end(), function.defaults.begin(), function.defaults.end());
  Scope inner{.graph = &function.body,
              .opsets = &function.opsets,
              .arguments = &given,
              .caller = scope.caller != nullptr ? scope.caller : &call.node(),
              .call_depth = scope.call_depth + 1};
  if (inner.call_depth > kMaxNesting) {
    throw PastLimit{str("node '{}': the functions that it calls nest more than {} deep, or call themselves",
                        inner.caller->name, kMaxNesting)};
  }
  for (int place = 0; place < function.body.inputs.size(); ++place) {
    inner.items[function.body.inputs[place].name] = call.item(place);
  }
  return run_nodes(inner);
}

// Returns the graph's outputs if this node has imported the rest of the graph itself.
std::optional<Items> Importer::lower(const NodeProto& node, size_t place, Scope& scope, Items inputs) {
  Call call(*this, scope, place, std::move(inputs), opset_of(node, scope, *model_));
  const Operator* row = find_operator(node.domain, node.op_type, call.opset());
  const Function* function = find_function(*model_, node);
  const auto& knows_custom = options_->knows_custom;
  if (is_retired(row) && (function != nullptr || (knows_custom && knows_custom(std::string(node.op_type))))) {
    row = nullptr;
  }
  // An exporter's own definition stands, unless it only restates an operator of the standard.
  const bool calls_function = function != nullptr && (row == nullptr || !node.domain.empty());
  if (const std::optional<Dim> size = calls_function ? std::nullopt : size_that_matters(call)) {
    return fork_on_squeeze(call, *size);
  }
  Items outputs;
  if (calls_function) {
    outputs = run_function(*function, call, scope);
  } else if (row != nullptr && row->lower != nullptr && !node.own_operator) {
    check_input_count(*row, node);
    try {
      outputs = row->lower(call);
    } catch (const RankDependsOn& rank) {
      return fork_on_squeeze(call, rank.size);
    }
    keep_narrow_type(call, outputs);
    pass_on_squeezed_axes(call, outputs);
  } else {
    outputs = lower_custom(call);
  }
  if (call.has_ended_graph()) return outputs;
  bind_outputs(node, std::move(outputs), scope);
  return {};
}

std::optional<Items> Importer::run_node(const NodeProto& node, size_t place, Scope& scope) {
  if (++nodes_visited_ > kMaxNodes) {
    throw PastLimit{str("with its functions inlined, the model has more than {} nodes, the limit", kMaxNodes)};
  }
  builder_.set_origin({scope.caller != nullptr ? scope.caller->source : node.source});
  try {
    Items inputs;
    for (const std::string_view name : node.inputs) inputs.push_back(find(name, scope));
    if (std::ranges::count(inputs, Item::Kind::kFailed, &Item::kind) == 0) {
      return lower(node, place, scope, std::move(inputs));
    }
    check_support(node, scope);
  } catch (const Error& error) {
    report(node, scope, error.kind(), error.what());
  } catch (const AlreadyReported& reported) {
    if (reported.ends_graph) throw AlreadyReported();
  }
  for (const std::string_view name : node.outputs) scope.items[name] = Item::failed();
  return {};
}

Items Importer::find_outputs(const Scope& scope) {
  Names names;
  for (const ValueInfo& output : scope.graph->outputs) names.push_back(output.name);
  Items outputs;
  for (const std::string_view name : names) {
    try {
      outputs.push_back(find(name, scope));
    } catch (const Error& error) {
      obstacles_.push_back({error.kind(), str("output '{}': {}", name, error.what())});
    }
  }
  return outputs;
}

Items Importer::run_nodes(Scope& scope, size_t first) {
  if (depth_ >= kDeepest) throw PastLimit{str("subgraphs and functions nest more than {} deep in all", kDeepest)};
  struct Level {
    Importer& importer;
    ir::Origin origin;
    ~Level() {
      --importer.depth_;
      importer.builder_.set_origin(std::move(origin));
    }
  };
  ++depth_;
  const Level level{*this, builder_.origin()};
  const size_t known_obstacles = obstacles_.size();
  std::optional<Items> outputs;
  for (size_t place = first; place < scope.graph->nodes.size() && !outputs; ++place) {
    const size_t known = obstacles_.size();
    outputs = run_node(scope.graph->nodes[place], place, scope);
    if (scope.graph == &model_->graph) blame_node(place, known);
  }
  if (!outputs) outputs = find_outputs(scope);
  if (obstacles_.size() > known_obstacles || std::ranges::count(*outputs, Item::Kind::kFailed, &Item::kind) > 0) {
    throw AlreadyReported();
  }
  return std::move(*outputs);
}

Items Importer::run_subgraph(const GraphProto& graph, const Scope& parent, const Items& inputs) {
  const std::vector<const ValueInfo*> declared = true_inputs(graph);
  if (declared.size() != inputs.size()) {
    fail(ErrorKind::kInvalidModel, "its subgraph has {} inputs, but is given {}", declared.size(), inputs.size());
  }
  Scope scope = parent.nested(graph);
  for (size_t place = 0; place < inputs.size(); ++place) scope.items[declared[place]->name] = inputs[place];
  Items outputs = run_nodes(scope);
  for (Item& output : outputs) output = with_one_rank(*this, output);
  return outputs;
}

void Importer::set_results(const Items& outputs) {
  for (const ValueInfo& output : model_->graph.outputs) graph_.output_names.emplace_back(output.name);
  if (outputs.empty()) obstacles_.push_back({ErrorKind::kInvalidModel, "the graph has no outputs"});
  for (size_t place = 0; place < outputs.size(); ++place) {
    if (outputs[place].kind == Item::Kind::kTensor) {
      graph_.body.results.push_back(outputs[place].tensor);
      // A batch axis that the build has added is in every output, however many samples there are.
      const auto marks = squeezed.find(outputs[place].tensor);
      if (marks == squeezed.end() || signature_->frees_batch) continue;
      for (const int axis : marks->second) graph_.squeezed_axes.push_back({static_cast<int32_t>(place), axis});
    } else {
      obstacles_.push_back({ErrorKind::kUnsupported,
                            str("output '{}' is a sequence or is empty; a model's outputs must be tensors. Join a "
                                "sequence with ConcatFromSequence",
                                graph_.output_names[place])});
    }
  }
}

ir::Graph Importer::run() {
  graph_.sources.resize(model_->node_count);
  for_each_graph(*model_, [&](const GraphProto& graph) {
    for (const NodeProto& node : graph.nodes) graph_.sources[node.source] = {node.name, std::string(node.op_type)};
  });
  Scope scope{.graph = &model_->graph, .opsets = &model_->opsets};
  const ir::Values inputs = declare_inputs(*signature_, builder_);
  try {
    for (size_t place = 0; place < inputs.size(); ++place) {
      const Input& input = signature_->inputs[place];
      if (inputs[place]) check_limits(input.name, inputs[place].tensor_type());
      scope.items[input.name] = inputs[place] ? typed_item({builder_, inputs[place]}, *input.type) : Item::failed();
    }
    set_results(run_nodes(scope));
  } catch (const Error& error) {
    obstacles_.push_back({error.kind(), error.what()});
  } catch (const PastLimit& limit) {
    obstacles_.push_back({ErrorKind::kUnsupported, limit.text});
  } catch (const AlreadyReported&) {
    graph_.body.results.clear();
  }
  auto& nodes = graph_.body.nodes;
  nodes.insert(nodes.begin() + std::ssize(graph_.body.parameters), std::make_move_iterator(initializers_.nodes.begin()),
               std::make_move_iterator(initializers_.nodes.end()));
  return std::move(graph_);
}

}  // namespace cam::onnx
