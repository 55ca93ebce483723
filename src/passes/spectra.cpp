#include "passes/spectra.h"

#include <algorithm>
#include <unordered_map>

#include "passes/node_kinds.h"
#include "passes/rewrite.h"

namespace cam::passes {
namespace {

using ir::Node;
using ir::Value;
using enum ir::Scalar;

struct Traits {
  bool varies = false;       // With the graph's inputs.
  bool is_filtered = false;  // It comes from a product.
  bool has_bands = false;    // That has several results for each place, so this is no longer a waveform.
  bool is_deep = false;      // It comes from a function, such as an activation, of such a product.
  bool is_power = false;     // It is made of squares or magnitudes alone.
  bool is_spectrum = false;  // Those are the squares of a linear transform of the inputs.
};

bool is_filter(const Node& node) { return factor_count(node) == 2; }

bool squares(const Node& node) {
  return (is_any(node, {kMul}) && node.inputs[0] == node.inputs[1]) ||
         (is_any(node, {kPow}) && splat(node.inputs[1]) == 2.0);
}

bool is_linear(const Node& node) {
  return is_filter(node) || moves_elements(node) || node.op.is<ir::Reduce>() || node.op.is<ir::Pool>() ||
         (is_any(node, {kAdd, kSub, kMul, kDiv, kNeg, kCast}) && !squares(node));
}

bool keeps_power(const Node& node) {
  return is_linear(node) || is_any(node, {kSqrt, kPow, kMax, kMin, kClamp, kRelu, kSelect});
}

class Finder {
 public:
  void look_forward(const Node& node) {
    Traits own{.varies = node.op.is<ir::Parameter>() || !node.blocks.empty(), .is_deep = !node.blocks.empty()};
    int powers = 0;
    int others = 0;
    for (const Value& input : node.inputs) {
      const Traits source = traits_[input.node];
      own.varies |= source.varies;
      own.is_filtered |= source.is_filtered;
      own.has_bands |= source.has_bands;
      own.is_deep |= source.is_deep || (source.has_bands && !is_linear(node));
      own.is_spectrum |= source.is_spectrum || (squares(node) && source.is_filtered && !source.is_deep);
      if (source.varies && is_float(input.type())) ++(source.is_power ? powers : others);
    }
    const bool filters = own.varies && factor_count(node) > 0;
    own.is_filtered |= filters;
    own.has_bands |= filters && !node.output().dim(-1).is(1);
    own.is_power = squares(node) || is_any(node, {kAbs}) || (keeps_power(node) && powers > 0 && others == 0);
    own.is_spectrum &= own.is_power;
    traits_[&node] = own;
  }

  void look_back(const Node& node) {
    const Traits own = traits_[&node];
    if (own.is_spectrum) wide.insert(&node);
    if (is_any(node, {kLog}) && traits_[node.inputs[0].node].is_power) wide.insert(node.inputs[0].node);
    if (!wide.contains(&node)) return;
    for (const Value& input : node.inputs) {
      const Traits source = traits_[input.node];
      // Of a network whose last features are squared, only the last product counts.
      const bool is_in_transform = is_linear(*input.node) && !(is_filter(node) && source.is_deep);
      const bool is_waveform = !source.has_bands && !source.is_deep;
      if (!source.varies || is_waveform || (own.is_power && source.is_power) || is_in_transform)
        wide.insert(input.node);
    }
  }

  std::unordered_set<const Node*> wide;

 private:
  std::unordered_map<const Node*, Traits> traits_;
};

}  // namespace

std::unordered_set<const Node*> find_spectra(const ir::Graph& graph) {
  Finder finder;
  std::vector<const Node*> nodes;
  for_each_node(graph.body, [&](const Node& node) {
    nodes.push_back(&node);
    finder.look_forward(node);
  });
  std::for_each(nodes.rbegin(), nodes.rend(), [&](const Node* node) { finder.look_back(*node); });
  return std::move(finder.wide);
}

void mark_wide_spectrum(ir::Graph& graph) {
  if (!has_wide_spectrum(graph)) graph.metadata.emplace_back(kWideSpectrumKey, "1");
}

bool has_wide_spectrum(const ir::Graph& graph) {
  return std::ranges::any_of(graph.metadata, [](const auto& note) { return note.first == kWideSpectrumKey; });
}

}  // namespace cam::passes
