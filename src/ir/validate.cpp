#include <algorithm>
#include <unordered_set>

#include "ir/attributes.h"
#include "ir/builder.h"
#include "ir/graph.h"

namespace cam::ir {
namespace {

void need(bool holds, std::string_view problem) {
  if (!holds) fail(ErrorKind::kInvalidModel, "{}", problem);
}

bool may_be_stored_as(const Node& node, DataType inferred, DataType declared) {
  if (inferred == declared) return true;
  if (const auto* pointwise = node.op.get_if<Pointwise>()) {
    if (pointwise->scalar == Scalar::kCast) return true;
    if (pointwise->scalar == Scalar::kBitcast) return byte_size(inferred) == byte_size(declared);
    if (pointwise->scalar == Scalar::kQuantize) return false;
  }
  return is_float(inferred) && is_float(declared) && !node.op.is<Constant>() && !node.op.is<Recurrent>();
}

bool alike(const Values& values, const std::vector<TensorType>& types) {
  return std::ranges::equal(values, types, [](const Value& value, const TensorType& type) {
    return value.type() == type.element && value.shape().size() == type.shape.size();
  });
}

bool is_condition(const Value& value) { return value.type() == DataType::kBool && element_count(value.shape()).is(1); }

class Validator {
 public:
  explicit Validator(const Graph& graph) : graph_(graph), bound_(graph.symbols.size()) {}

  void check_graph() {
    try {
      check_interface();
      check(graph_.body);
    } catch (const Error& error) {
      if (current_ == nullptr) fail(ErrorKind::kInvalidModel, "the graph is malformed: {}", error.what());
      fail(ErrorKind::kInvalidModel, "the {} from {} is malformed: {}", current_->op.kind(),
           describe(graph_, current_->origin), error.what());
    }
  }

 private:
  void check_interface() {
    need(graph_.inputs.size() == graph_.body.parameters.size(), "it does not name each input");
    need(graph_.output_names.size() == graph_.body.results.size(), "it does not name each output");
    need(!graph_.profiles.empty(), "it has no profile");
    for (size_t k = 0; k < graph_.symbols.size(); ++k) {
      need(graph_.symbols[k].id == k && graph_.symbols[k].min <= graph_.symbols[k].max, "a symbol is out of place");
    }
    for (const Profile& profile : graph_.profiles) {
      for (const Symbol& symbol : profile) {
        need(symbol.id >= 0 && symbol.id < std::ssize(bound_) && symbol.min <= symbol.max,
             "a profile has a bad symbol");
      }
    }
    for (size_t k = 0; k < graph_.inputs.size(); ++k) {
      bind(graph_.inputs[k].value_symbols);
      const Value input = graph_.body.parameters[k];
      need(input && input.index == 0 && input.node->outputs.size() == 1, "an input is not a parameter");
      for (const Dim& dim : input.shape()) {
        const std::optional<SymbolId> symbol = dim.as_symbol();
        need(symbol || (dim.is_constant() && dim.value() >= 0), "an input's axis is neither a size nor one symbol");
        if (symbol) bind({*symbol});
      }
    }
  }

  void bind(const std::vector<SymbolId>& symbols) {
    for (const SymbolId id : symbols) {
      need(id >= 0 && id < std::ssize(bound_), "it binds a symbol that does not exist");
      bound_[id] = true;
    }
  }

  void check(const Dim& dim) const {
    for (const Term& term : dim.terms()) {
      for (const auto& atom : term.factors) {
        need(atom->kind != Atom::Kind::kVariable, "a size holds a region's variable");
        if (atom->kind != Atom::Kind::kSymbol) {
          check(atom->left);
          check(atom->right);
        } else if (const SymbolId id = atom->symbol.id; id < 0 || id >= std::ssize(bound_) || !bound_[id]) {
          fail(ErrorKind::kInvalidModel, "it uses the size '{}' before that is known", atom->symbol.name);
        }
      }
    }
  }

  void check(const Values& values) const {
    for (const Value& value : values) {
      need(visible_.contains(value.node) && value.index >= 0 && value.index < std::ssize(value.node->outputs),
           "it uses a value that is not defined there");
    }
  }

  void check(const Block& block) {
    const Node* const owner = current_;
    size_t parameters = 0;
    for (const auto& node : block.nodes) {
      current_ = owner;
      need(std::ranges::all_of(node->origin, [&](int32_t k) { return k >= 0 && k < std::ssize(graph_.sources); }),
           "a node's origin does not exist");
      current_ = node.get();
      check(*node);
      visible_.insert(node.get());
      parameters += node->op.is<Parameter>() ? 1 : 0;
    }
    current_ = owner;
    check(block.results);
    for (const auto& node : block.nodes) visible_.erase(node.get());
    const std::unordered_set<Value, ValueHash> listed(block.parameters.begin(), block.parameters.end());
    need(block.parameters.size() == parameters && std::ranges::all_of(block.nodes,
                                                                      [&](const auto& node) {
                                                                        return !node->op.template is<Parameter>() ||
                                                                               listed.contains(node->output());
                                                                      }),
         "its list of parameters is not that of its Parameter nodes");
  }

  void check(const Node& node) {
    check(node.inputs);
    need(node.tensor_names.empty() || node.tensor_names.size() == node.outputs.size(), "it names only some results");
    need(node.blocks.empty() || node.op.is<If>() || node.op.is<Loop>(), "it has a block");
    for_each_dim(node.op, [&](const Dim& dim) { check(dim); });
    switch (node.op.kind()) {
      case OpKind::kParameter:
        need(node.inputs.empty() && node.outputs.size() == 1, "it needs one result and no operand");
        break;
      case OpKind::kCustom: break;
      case OpKind::kIf: check_if(node); break;
      case OpKind::kLoop: check_loop(node); break;
      default: check_inferred(node);
    }
    if (const auto* read = node.op.get_if<ReadDims>()) bind(read->symbols);
    for (const TensorType& type : node.outputs) {
      for (const Dim& dim : type.shape) check(dim);
    }
  }

  static void check_inferred(const Node& node) {
    const std::vector<TensorType> inferred = infer(node.op, node.inputs);
    need(inferred.size() == node.outputs.size(), "it has the wrong number of results");
    for (size_t k = 0; k < inferred.size(); ++k) {
      const TensorType& declared = node.outputs[k];
      if (inferred[k].shape != declared.shape || !may_be_stored_as(node, inferred[k].element, declared.element)) {
        fail(ErrorKind::kInvalidModel, "it gives {}, but is declared to give {}", inferred[k], declared);
      }
    }
  }

  void check_if(const Node& node) {
    need(node.inputs.size() == 1 && is_condition(node.inputs[0]) && node.blocks.size() == 2,
         "it needs one bool and two branches");
    for (const Block& branch : node.blocks) {
      check(branch);
      need(branch.parameters.empty() && alike(branch.results, node.outputs), "a branch's results are not of its types");
    }
    bind(node.op.get<If>().symbols);
  }

  void check_loop(const Node& node) {
    need(!node.inputs.empty() && is_condition(node.inputs[0]) && node.blocks.size() == 1,
         "it needs a leading bool and one block");
    bind(node.op.get<Loop>().symbols);
    const Block& body = node.blocks[0];
    check(body);
    need(alike(node.inputs, node.outputs) && alike(body.parameters, node.outputs) && alike(body.results, node.outputs),
         "what it carries changes in type or rank");
  }

  const Graph& graph_;
  std::vector<bool> bound_;
  std::unordered_set<const Node*> visible_;
  const Node* current_ = nullptr;
};

}  // namespace

void validate(const Graph& graph) { Validator(graph).check_graph(); }

}  // namespace cam::ir
