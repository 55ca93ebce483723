#include "layers/control.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "layers/expansion.h"

namespace camshaft::tensorrt {
namespace {

using nv::LayerType;
using Layers = std::vector<Layer*>;
using LayerSet = std::unordered_set<Layer*>;
using Graphs = std::unordered_map<const Layer*, camshaft_graph_id>;  // Those that are left out are in the main graph.

bool is_entrance(const Layer& layer) {
  return layer.type() == LayerType::kRECURRENCE || layer.type() == LayerType::kITERATOR ||
         layer.type() == LayerType::kCONDITIONAL_INPUT;
}

// A scope is entered whole: reaching one layer of its boundary reaches all. `around` is never entered.
LayerSet reach(Layers pending, bool goes_forward, const Scope* around) {
  LayerSet found;
  while (!pending.empty()) {
    Layer* layer = pending.back();
    pending.pop_back();
    if (layer == nullptr || (around != nullptr && layer->scope == around) || !found.insert(layer).second) continue;
    if (layer->scope != nullptr)
      pending.insert(pending.end(), layer->scope->boundary.begin(), layer->scope->boundary.end());
    for (int index = 0; !goes_forward && index < layer->input_count(); ++index) {
      if (layer->input(index) != nullptr) pending.push_back(layer->input(index)->producer);
    }
    for (size_t index = 0; goes_forward && index < layer->outputs.size(); ++index) {
      pending.insert(pending.end(), layer->outputs[index]->users.begin(), layer->outputs[index]->users.end());
    }
  }
  return found;
}

// The layers that depend on its entrances, and that its boundary needs.
LayerSet inside_of(const Scope& scope) {
  Layers after, before;
  for (const Layer* layer : scope.boundary) {
    if (is_entrance(*layer))
      after.insert(after.end(), layer->outputs[0]->users.begin(), layer->outputs[0]->users.end());
    for (int index = 0; index < layer->input_count(); ++index) {
      if (layer->input(index) != nullptr) before.push_back(layer->input(index)->producer);
    }
  }
  LayerSet inside = reach(after, true, &scope);
  const LayerSet needed = reach(before, false, &scope);
  std::erase_if(inside, [&](Layer* layer) { return !needed.contains(layer); });
  return inside;
}

class Assembler {
 public:
  Assembler(Scope& scope, LayerSet inside, Graphs& graphs)
      : scope_(scope),
        network_(scope.network),
        inside_(std::move(inside)),
        graphs_(graphs),
        outer_(network_, scope.name, scope.emitted, graphs[scope.boundary[0]]) {}

  void assemble_conditional() {
    const Layers conditions = of_type(LayerType::kCONDITION);
    const Layers outputs = of_type(LayerType::kCONDITIONAL_OUTPUT);
    if (conditions.size() != 1) fail("it must have one condition");
    const std::array<LayerSet, 2> needs = {needed_by(outputs, 0), needed_by(outputs, 1)};
    Attributes branches;
    for (const int side : {0, 1}) {
      Emitter branch(network_, scope_.name, scope_.emitted, new_graph());
      for (const Layer* output : outputs)
        mark(branch, branch.wrap(output->input(side)->id).cast(output->outputs[0]->native_type()));
      for (Layer* layer : inside_) {
        if (needs[side].contains(layer) && !needs[1 - side].contains(layer)) place(*layer, branch.graph);
      }
      branches.emplace_back(side == 0 ? "then_branch" : "else_branch", Subgraph{branch.graph});
    }
    const Expr condition = outer_.wrap(conditions[0]->input(0)->id);
    const Exprs results = outer_.node("If", {condition}, static_cast<int>(outputs.size()), branches);
    for (size_t index = 0; index < outputs.size(); ++index) give(*outputs[index], results[index]);
  }

  void assemble_loop() {
    recurrences_ = of_type(LayerType::kRECURRENCE);
    const NetworkTensor* count = limit(nv::TripLimit::kCOUNT);
    const NetworkTensor* condition = limit(nv::TripLimit::kWHILE);
    if (count == nullptr && condition == nullptr) fail("it has no trip limit");
    Exprs initial, inputs = {count != nullptr ? outer_.wrap(count->id).cast(CAMSHAFT_INT64).scalar() : Expr(), Expr()};
    for (const Layer* layer : recurrences_) initial.push_back(outer_.wrap(layer->input(0)->id));
    if (condition != nullptr) inputs[1] = condition_at(outer_, *condition, outer_.integer(0), initial);
    // ONNX's Loop needs two inputs, and those left out at the end do not count.
    if (condition == nullptr && initial.empty()) inputs[1] = outer_.scalar(CAMSHAFT_BOOL, 1);
    inputs.insert(inputs.end(), initial.begin(), initial.end());

    Emitter body(network_, scope_.name, scope_.emitted, new_graph());
    const Layers stacked = write_body(body, condition);
    const int carried = static_cast<int>(recurrences_.size());
    const Exprs results =
        outer_.node("Loop", inputs, carried + static_cast<int>(stacked.size()), {{"body", Subgraph{body.graph}}});
    for (Layer* output : of_type(LayerType::kLOOP_OUTPUT)) {
      const auto place = std::ranges::find(stacked, output);
      give(*output, place == stacked.end() ? last_value(*output, results)
                                           : concatenation(*output, results[carried + (place - stacked.begin())]));
    }
  }

 private:
  [[noreturn]] void fail(const std::string& reason) const {
    refuse((scope_.is_loop ? "loop " : "conditional ") + in_quotes(scope_.name) + ": " + reason);
  }

  static int64_t number(Layer& layer, const char* field) { return std::get<int64_t>(layer.value(field)); }

  Layers of_type(LayerType type) const {
    Layers found = scope_.boundary;
    std::erase_if(found, [&](const Layer* layer) { return layer->type() != type; });
    return found;
  }

  LayerSet needed_by(const Layers& outputs, int side) const {
    Layers last;
    for (const Layer* output : outputs) last.push_back(output->input(side)->producer);
    return reach(last, false, &scope_);
  }

  camshaft_graph_id new_graph() const {
    return detail::result_of<camshaft_graph_id>(camshaft_network_add_graph, network_.native());
  }

  void place(Layer& layer, camshaft_graph_id graph) {
    graphs_[&layer] = graph;
    move_to(layer, graph);
  }

  void mark(Emitter& in, Expr value) const {
    check(camshaft_network_mark_output(network_.native(), in.graph, in.op("Identity", {value}).id()));
  }

  // In place of its stand-in.
  void give(Layer& layer, Expr value) {
    network_.remove(layer.emitted);
    value.emitter().bind(layer.outputs[0]->id, value.map("Identity"));
  }

  const NetworkTensor* limit(nv::TripLimit kind) const {
    const NetworkTensor* found = nullptr;
    for (Layer* layer : of_type(LayerType::kTRIP_LIMIT)) {
      if (number(*layer, "kind") != static_cast<int64_t>(kind)) continue;
      if (std::exchange(found, layer->input(0)) != nullptr) fail("it has two trip limits of one kind");
    }
    return found;
  }

  // The trip after the last has no element, and only its condition is worked out.
  static Expr element(Emitter& in, Layer& iterator, Expr trip, bool may_be_past_the_end) {
    const Expr x = in.wrap(iterator.input(0)->id);
    const int axis = static_cast<int>(number(iterator, "axis"));
    const Expr last = x.size(axis).scalar() + -1;
    if (may_be_past_the_end) trip = binary("Min", trip, last);
    return x.take(number(iterator, "reverse") != 0 ? last - trip : trip, axis);
  }

  // TensorRT tests it before each trip and ONNX after, so its layers are written once more, for other values.
  Expr condition_at(Emitter& in, const NetworkTensor& condition, Expr trip, const Exprs& carried) {
    std::unordered_map<const NetworkTensor*, camshaft_tensor_id> copies;
    for (size_t place = 0; place < carried.size(); ++place)
      copies[recurrences_[place]->outputs[0]] = carried[place].id();
    for (Layer* layer : of_type(LayerType::kITERATOR)) copies[layer->outputs[0]] = element(in, *layer, trip, true).id();
    const std::function<camshaft_tensor_id(const NetworkTensor*)> copy_of = [&](const NetworkTensor* tensor) {
      if (tensor == nullptr) return CAMSHAFT_NONE;
      Layer* layer = tensor->producer;
      if (!copies.contains(tensor) && inside_.contains(layer)) {
        if (layer->scope != nullptr || layer->parsed_node != CAMSHAFT_NONE) {
          fail("its condition cannot come from another loop, a conditional or a parsed node: carry it in a recurrence");
        }
        std::vector<camshaft_tensor_id> inputs;
        for (int index = 0; index < layer->input_count(); ++index) inputs.push_back(copy_of(layer->input(index)));
        const std::vector<camshaft_tensor_id> outputs = expand_copy(*layer, inputs, in);
        for (size_t index = 0; index < outputs.size(); ++index) copies[layer->outputs[index]] = outputs[index];
      }
      return copies.contains(tensor) ? copies[tensor] : tensor->id;
    };
    return in.wrap(copy_of(&condition)).scalar();
  }

  // Returns the outputs that take a value from each trip.
  Layers write_body(Emitter& body, const NetworkTensor* condition) {
    const Expr trip = body.declare(body.fresh(), body.graph, CAMSHAFT_INT64, {});
    const Expr goes_on = body.declare(body.fresh(), body.graph, CAMSHAFT_BOOL, {});
    for (Layer* layer : recurrences_) {
      if (layer->input(1) == nullptr) layer->refuse_because("its value for the next trip is not set: set its input 1");
      const Expr first = body.wrap(layer->input(0)->id);
      network_.remove(layer->emitted);
      body.declare(body.wrap(layer->outputs[0]->id), body.graph, first.dtype(), first.shape());
    }
    for (Layer* layer : of_type(LayerType::kITERATOR)) give(*layer, element(body, *layer, trip, false));
    Exprs next;
    for (const Layer* layer : recurrences_) {
      const Expr first = body.wrap(layer->input(0)->id);
      const Expr value = body.wrap(layer->input(1)->id).cast(layer->outputs[0]->native_type());
      // A recurrence keeps its shape. Saying so keeps the loop's outputs from having sizes that only a run can tell.
      next.push_back(element_count(first.shape()) < 0 ? value.reshape(first.sizes()) : value);
    }
    mark(body, condition != nullptr ? condition_at(body, *condition, trip + 1, next) : goes_on);
    for (const Expr& value : next) mark(body, value);
    Layers stacked = of_type(LayerType::kLOOP_OUTPUT);
    std::erase_if(stacked, [](Layer* layer) {
      return number(*layer, "kind") == static_cast<int64_t>(nv::LoopOutput::kLAST_VALUE);
    });
    for (const Layer* layer : stacked) mark(body, body.wrap(layer->input(0)->id));
    for (Layer* layer : inside_) place(*layer, body.graph);
    return stacked;
  }

  Expr last_value(const Layer& output, const Exprs& results) const {
    const auto found = std::ranges::find(recurrences_, output.input(0)->producer);
    if (found == recurrences_.end())
      output.refuse_because("its input must be the output of one of its loop's recurrences");
    return results[found - recurrences_.begin()];
  }

  // The types of the Loop's outputs are not asked for: a loop inside it may not be assembled yet.
  Expr concatenation(Layer& output, Expr trips) {
    const int rank = static_cast<int>(output.outputs[0]->native_shape().size());
    if (number(output, "kind") == static_cast<int64_t>(nv::LoopOutput::kREVERSE))
      trips = trips.slice(0, -1, INT64_MIN, -1);
    if (output.input(1) != nullptr) {
      const Expr length = outer_.wrap(output.input(1)->id).list();
      const Expr missing = outer_.op("Sub", {length, outer_.op("Shape", {trips}, {{"end", 1}})});
      trips = outer_.op("Pad", {trips, outer_.concat({outer_.integers({0}), missing}), Expr(), outer_.integers({0})});
      trips = trips.reshape(outer_.op("Concat", {length, outer_.op("Shape", {trips}, {{"start", 1}})}, {{"axis", 0}}));
    }
    const int64_t axis = number(output, "axis");
    Shape order = axis_range(1, rank);
    order.insert(order.begin() + (axis < 0 ? axis + rank : axis), 0);
    return trips.transpose(order);
  }

  Scope& scope_;
  NetworkDefinition& network_;
  LayerSet inside_;
  Graphs& graphs_;
  Emitter outer_;
  Layers recurrences_;
};

}  // namespace

Layers layers_before(const Layers& last) {
  const LayerSet found = reach(last, false, nullptr);
  Layers ordered;
  if (found.empty()) return ordered;
  for (Layer& layer : (*found.begin())->network.layers) {
    if (found.contains(&layer)) ordered.push_back(&layer);
  }
  return ordered;
}

void move_to(Layer& layer, camshaft_graph_id graph) {
  for (const camshaft_node_id node : layer.emitted.nodes)
    check(camshaft_network_move_node(layer.network.native(), node, graph));
  if (layer.parsed_node != CAMSHAFT_NONE)
    check(camshaft_network_move_node(layer.network.native(), layer.parsed_node, graph));
}

void assemble_scopes(NetworkDefinition& network, const Layers& needed) {
  std::vector<std::pair<Scope*, LayerSet>> scopes;
  for (Scope& scope : network.scopes) {
    if (!scope.boundary.empty() && std::ranges::count(needed, scope.boundary[0]) > 0)
      scopes.emplace_back(&scope, inside_of(scope));
  }
  // The outermost first, so that each knows the graph that it is in.
  std::ranges::stable_sort(scopes, std::greater(), [](const auto& entry) { return entry.second.size(); });
  Graphs graphs;
  for (auto& [scope, inside] : scopes) {
    Assembler assembler(*scope, std::move(inside), graphs);
    scope->is_loop ? assembler.assemble_loop() : assembler.assemble_conditional();
  }
}

}  // namespace camshaft::tensorrt
