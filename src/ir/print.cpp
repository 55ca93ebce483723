#include <algorithm>
#include <cctype>
#include <unordered_map>
#include <unordered_set>

#include "ir/attributes.h"
#include "ir/text.h"

namespace cam::ir {
namespace {

std::string in_quotes(std::string_view text) {
  std::string result = "\"";
  for (const unsigned char c : text) {
    const bool plain = c >= ' ' && c < 0x7F && c != '"' && c != '\\';
    result += plain ? std::string(1, static_cast<char>(c)) : str("\\{:02x}", static_cast<int>(c));
  }
  return result + '"';
}

bool is_word(std::string_view text) {
  constexpr std::string_view kReserved[] = {"symbol", "input", "profile", "output", "yield", "as",
                                            "min",    "max",   "inf",     "nan",    "true",  "false"};
  return !text.empty() && std::isdigit(static_cast<unsigned char>(text[0])) == 0 && !parse_data_type(text) &&
         std::ranges::find(kReserved, text) == std::end(kReserved) &&
         std::ranges::all_of(text, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; });
}

std::string element_text(const Tensor& tensor, int64_t place) {
  if (!is_float(tensor.type())) return str("{}", tensor.get_integer(place));
  const double value = tensor.get_double(place);
  return tensor.type() == DataType::kF64 ? str("{}", value) : str("{}", static_cast<float>(value));
}

std::string range_text(const Symbol& symbol) {
  return str("{}:{}:{}", symbol.min, symbol.typical, symbol.max == kUnbounded ? "inf" : str("{}", symbol.max));
}

class Printer {
 public:
  Printer(const Graph& graph, const PrintOptions& options) : graph_(graph), options_(options) {}

  std::string print_graph() {
    for (const Symbol& symbol : graph_.symbols) {
      symbol_names_.push_back(fresh(symbol.name, "s"));
      text_ += str("symbol {} {}\n", symbol_names_.back(), range_text(symbol));
    }
    for (size_t k = 0; k < graph_.inputs.size(); ++k) print_input(graph_.inputs[k], graph_.body.parameters[k]);
    for (const Profile& profile : graph_.profiles) print_profile(profile);
    print_nodes(graph_.body, "");
    for (size_t k = 0; k < graph_.output_names.size(); ++k) {
      text_ += str("output {} as {}\n", names_.at(graph_.body.results[k]), in_quotes(graph_.output_names[k]));
    }
    return std::move(text_);
  }

 private:
  std::string fresh(std::string name, std::string_view prefix) {
    while (!is_word(name) || !taken_.insert(name).second) name = str("{}{}", prefix, counter_++);
    return name;
  }

  std::string text_of(const Atom& atom) const {
    switch (atom.kind) {
      case Atom::Kind::kSymbol: return symbol_names_.at(atom.symbol.id);
      case Atom::Kind::kFloorDiv: return str("({}/{})", grouped(atom.left), grouped(atom.right));
      case Atom::Kind::kMin: return str("min({},{})", text_of(atom.left), text_of(atom.right));
      case Atom::Kind::kMax: return str("max({},{})", text_of(atom.left), text_of(atom.right));
      case Atom::Kind::kVariable: break;
    }
    return str("i{}", atom.variable);
  }

  std::string grouped(const Dim& dim) const {
    return dim.is_constant() || dim.as_symbol() ? text_of(dim) : "(" + text_of(dim) + ")";
  }

  std::string text_of(const Dim& dim) const {
    std::string text;
    for (const Term& term : dim.terms()) {
      std::vector<std::string> factors;
      if (term.coefficient != 1) factors.push_back(str("{}", term.coefficient));
      for (const auto& atom : term.factors) factors.push_back(text_of(*atom));
      text += (text.empty() || term.coefficient < 0 ? "" : "+") + join(factors, "*");
    }
    if (text.empty()) return str("{}", dim.constant_term());
    return dim.constant_term() == 0 ? text : str("{}{:+}", text, dim.constant_term());
  }

  std::string text_of(const Shape& shape) const {
    std::vector<std::string> dims;
    for (const Dim& dim : shape) dims.push_back(text_of(dim));
    return "[" + join(dims, ",") + "]";
  }

  std::string text_of(const TensorType& type) const {
    return str("{}{}", short_name(type.element), text_of(type.shape));
  }

  std::string text_of(const Tensor& tensor) const {
    std::vector<std::string> elements;
    for (int64_t k = 0; k < tensor.count(); ++k) elements.push_back(element_text(tensor, k));
    return str("{}[{}] {{{}}}", short_name(tensor.type()), join(tensor.sizes(), ","), join(elements));
  }

  template <class Ids>
  std::string symbol_list(const Ids& ids) const {
    std::vector<std::string> names;
    for (const auto id : ids) names.push_back(symbol_names_.at(id));
    return "[" + join(names, ",") + "]";
  }

  std::string text_of(const Attribute& attribute) const {
    switch (attribute.kind) {
      case Attribute::Kind::kInteger: return str("{}", attribute.integer);
      case Attribute::Kind::kReal: return str("{}", attribute.real);
      case Attribute::Kind::kText: return is_word(attribute.text) ? attribute.text : in_quotes(attribute.text);
      case Attribute::Kind::kIntegers:
        return attribute.name == "symbols" ? symbol_list(attribute.integers)
                                           : "[" + join(attribute.integers, ",") + "]";
      case Attribute::Kind::kDim: return text_of(attribute.dim);
      case Attribute::Kind::kDims: return text_of(attribute.dims);
      case Attribute::Kind::kTensor: return text_of(attribute.tensor);
    }
    return "";
  }

  std::string operands(const Values& values) const {
    std::vector<std::string> names;
    for (const Value& value : values) names.push_back(names_.at(value));
    return names.empty() ? "" : " " + join(names);
  }

  void print_input(const GraphInput& input, Value value) {
    const std::string& name = names_[value] = fresh(input.name, "in");
    text_ += str("input {}: {}", name, text_of(value.tensor_type()));
    if (name != input.name) text_ += " as " + in_quotes(input.name);
    if (!input.value_symbols.empty()) text_ += " values=" + symbol_list(input.value_symbols);
    text_ += '\n';
  }

  void print_profile(const Profile& profile) {
    const auto as_declared = [&](const Symbol& symbol) {
      return range_text(symbol) == range_text(graph_.symbols.at(symbol.id));
    };
    if (graph_.profiles.size() == 1 && std::ranges::all_of(profile, as_declared)) return;
    text_ += "profile";
    for (const Symbol& symbol : profile) text_ += str(" {} {}", symbol_names_.at(symbol.id), range_text(symbol));
    text_ += '\n';
  }

  std::string operation(const Node& node) const {
    if (const auto* pointwise = node.op.get_if<Pointwise>())
      return str("{}{}", pointwise->scalar, operands(node.inputs));
    std::string text = str("{}{}", node.op.kind(), operands(node.inputs));
    const Attributes defaults = attributes_of(make_op(node.op.kind(), {}));
    for (const Attribute& attribute : attributes_of(node.op)) {
      const bool always = attribute.name == "reduction" || attribute.name == "axis";
      if (always || std::ranges::find(defaults, attribute) == defaults.end())
        text += str(" {}={}", attribute.name, text_of(attribute));
    }
    return text;
  }

  void print_constant(const Node& node, const Tensor& tensor, const std::string& indent) {
    if (tensor.rank() == 0) {
      names_[node.output()] = str("{}({})", short_name(tensor.type()), element_text(tensor, 0));
      return;
    }
    const std::string& name = names_[node.output()] = fresh("", "c");
    const bool shown = tensor.count() <= options_.constant_elements;
    text_ +=
        str("{}{} = {}\n", indent, name, shown ? "constant " + text_of(tensor) : "random " + text_of(node.outputs[0]));
  }

  void print_node(const Node& node, const std::string& indent) {
    std::vector<std::string> results;
    for (size_t k = 0; k < node.outputs.size(); ++k) {
      const std::string& name = names_[node.output(static_cast<int>(k))] = fresh("", "v");
      results.push_back(name + ": " + text_of(node.outputs[k]));
    }
    text_ += indent + (results.empty() ? "" : join(results) + " = ") + operation(node);
    for (const Block& block : node.blocks) {
      text_ += " {\n";
      print_nodes(block, indent + "  ");
      text_ += str("{}  yield{}\n{}}}", indent, operands(block.results), indent);
    }
    if (options_.origins) text_ += "  # " + in_quotes(describe(graph_, node.origin));
    text_ += '\n';
  }

  void print_nodes(const Block& block, const std::string& indent) {
    for (const auto& node : block.nodes) {
      if (const auto* constant = node->op.get_if<Constant>()) {
        print_constant(*node, constant->tensor, indent);
      } else if (!names_.contains(node->output())) {
        print_node(*node, indent);
      }
    }
  }

  const Graph& graph_;
  const PrintOptions& options_;
  std::string text_;
  std::vector<std::string> symbol_names_;
  std::unordered_map<Value, std::string, ValueHash> names_;
  std::unordered_set<std::string> taken_;
  int counter_ = 0;
};

}  // namespace

std::string print(const Graph& graph, const PrintOptions& options) { return Printer(graph, options).print_graph(); }

}  // namespace cam::ir
