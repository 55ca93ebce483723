// Puts nodes in an order that can be run. ONNX demands one, but edited graphs often lack it.
#include <algorithm>
#include <functional>
#include <queue>

#include "base/format.h"
#include "onnx/model.h"

namespace cam::onnx {
namespace {

using Writers = std::unordered_map<std::string_view, int>;
using Edges = std::vector<std::vector<int>>;

constexpr int kGiven = -1;  // The writer of an input or an initializer.

Writers find_writers(const GraphProto& graph, std::vector<std::string>& flaws) {
  Writers writers;
  for (const auto& [name, tensor] : graph.initializers) writers[name] = kGiven;
  for (const ValueInfo& input : graph.inputs) writers[input.name] = kGiven;
  for (int place = 0; place < graph.nodes.size(); ++place) {
    for (const std::string_view name : graph.nodes[place].outputs) {
      if (name.empty()) continue;
      const auto [entry, is_new] = writers.emplace(name, place);
      if (is_new) continue;
      const std::string other =
          entry->second == kGiven ? "an input or initializer" : str("node '{}'", graph.nodes[entry->second].name);
      flaws.push_back(str("tensor '{}' is written twice, by {} and by node '{}'. Rename one of the two", name, other,
                          graph.nodes[place].name));
    }
  }
  return writers;
}

// Keeps the file's order wherever it can. Nodes on or after a cycle are left out.
std::vector<int> sorted(const Edges& needs) {
  Edges users(needs.size());
  std::vector<size_t> waiting(needs.size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int place = 0; place < needs.size(); ++place) {
    for (const int needed : needs[place]) users[needed].push_back(place);
    waiting[place] = needs[place].size();
    if (waiting[place] == 0) ready.push(place);
  }
  std::vector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const int user : users[order.back()]) {
      if (--waiting[user] == 0) ready.push(user);
    }
  }
  return order;
}

std::string describe_cycle(const GraphProto& graph, const Edges& needs, const std::vector<int>& order) {
  constexpr size_t kMostNamed = 6;
  std::vector<bool> placed(needs.size());
  for (const int place : order) placed[place] = true;
  const auto next = [&](int place) { return *std::ranges::find_if(needs[place], [&](int p) { return !placed[p]; }); };
  int start = static_cast<int>(std::find(placed.begin(), placed.end(), false) - placed.begin());
  for (std::vector<bool> seen(needs.size()); !seen[start]; start = next(start)) seen[start] = true;
  std::vector<std::string> names{str("'{}'", graph.nodes[start].name)};
  for (int place = next(start); place != start && names.size() < kMostNamed; place = next(place)) {
    names.push_back(str("'{}'", graph.nodes[place].name));
  }
  return str("the graph has a cycle, through nodes {}. Feed such state in as an input, or use a Loop", join(names));
}

// Returns the names that the graph takes from those around it.
NameSet order_graph(GraphProto& graph, std::vector<std::string>& flaws) {
  const Writers writers = find_writers(graph, flaws);
  NameSet outer;
  Edges needs(graph.nodes.size());
  for (size_t place = 0; place < graph.nodes.size(); ++place) {
    const auto need = [&](std::string_view name) {
      const auto writer = writers.find(name);
      if (writer == writers.end()) {
        outer.insert(name);
      } else if (writer->second != kGiven) {
        needs[place].push_back(writer->second);
      }
    };
    std::ranges::for_each(graph.nodes[place].inputs, need);
    for (Attribute& attribute : graph.nodes[place].attributes) {
      if (attribute.graph) std::ranges::for_each(order_graph(*attribute.graph, flaws), need);
    }
  }
  for (const ValueInfo& output : graph.outputs) {
    if (!writers.contains(output.name)) outer.insert(output.name);
  }

  const std::vector<int> order = sorted(needs);
  if (order.size() < needs.size()) {
    flaws.push_back(describe_cycle(graph, needs, order));
    return outer;
  }
  std::vector<NodeProto> nodes;
  nodes.reserve(order.size());
  for (const int place : order) nodes.push_back(std::move(graph.nodes[place]));
  graph.nodes = std::move(nodes);
  return outer;
}

}  // namespace

void order_nodes(Model& model) {
  order_graph(model.graph, model.flaws);
  for (auto& [key, function] : model.functions) order_graph(function.body, model.flaws);
}

std::vector<const ValueInfo*> true_inputs(const GraphProto& graph) {
  std::vector<const ValueInfo*> inputs;
  for (const ValueInfo& input : graph.inputs) {
    if (!graph.initializers.contains(input.name)) inputs.push_back(&input);
  }
  return inputs;
}

}  // namespace cam::onnx
