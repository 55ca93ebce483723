// If, and the choice between two ranks that a Squeeze may leave to the run.
#include <algorithm>
#include <array>

#include "onnx/call.h"
#include "onnx/importer.h"
#include "onnx/operators/blocks.h"
#include "onnx/squeezed_axes.h"

namespace cam::onnx {
namespace {

struct Condition {
  Expr value;
  std::optional<Dim> known;  // 0 or 1, if it follows from sizes.
  std::string_view if_true = "take its 'then' branch", if_false = "take its 'else' branch";
};

// One way through an If, imported into a block of its own.
struct Branch {
  bool is_then = true;
  ir::Block* block = nullptr;
  std::optional<Items> outputs;  // None if it was refused, or not tried.
  Obstacles obstacles;
};

using Branches = std::array<Branch, 2>;

const GraphProto& graph_of(const Call& call, bool is_then) {
  return call.graph(is_then ? "then_branch" : "else_branch");
}

Branch try_block(const Call& call, const Condition& condition, bool is_then, const std::function<Items()>& body) {
  Importer& importer = call.importer();
  Branch branch{.is_then = is_then, .block = &importer.new_block()};
  const auto known_obstacles = std::ssize(importer.obstacles());
  const Importer::Inside inside(importer, *branch.block);
  if (condition.known) importer.assumptions.emplace_back(*condition.known, is_then);
  try {
    branch.outputs = body();
  } catch (const AlreadyReported&) {
    branch.obstacles.assign(importer.obstacles().begin() + known_obstacles, importer.obstacles().end());
    importer.obstacles().resize(known_obstacles);
  }
  return branch;
}

Branch try_branch(const Call& call, const Condition& condition, bool is_then, bool with_rest) {
  return try_block(call, condition, is_then, [&] {
    Items outputs = call.run(graph_of(call, is_then), {});
    return with_rest ? call.run_rest(std::move(outputs)) : outputs;
  });
}

[[noreturn]] void report(const Call& call, const Branches& branches, bool ends_graph) {
  Obstacles& all = call.importer().obstacles();
  const size_t before = all.size();
  for (const Branch& branch : branches) {
    // Past the first, a branch's misfits may only come of its not being the one that the model is meant to take.
    const bool is_first = all.size() == before;
    std::ranges::copy_if(branch.obstacles, std::back_inserter(all), [&](const Obstacle& obstacle) {
      return is_first || obstacle.kind != ErrorKind::kInvalidModel;
    });
  }
  throw AlreadyReported{ends_graph};
}

bool is_beyond_us(const Branch& branch) {
  return std::ranges::any_of(branch.obstacles, [](const Obstacle& one) { return one.kind == ErrorKind::kUnsupported; });
}

// Keeps one branch, and makes a run fail if it would take the other.
Items commit(const Call& call, const Condition& condition, const Branch& kept, const Branch& dropped) {
  const std::string reason =
      dropped.obstacles.empty() ? "it gives a result of another rank" : dropped.obstacles.front().text;
  const std::string branch = kept.is_then ? "else" : "then";
  call.require_equal(
      condition.known ? *condition.known : call.dim(condition.value, {0, kept.is_then ? 1 : 0, 1}),
      kept.is_then ? 1 : 0,
      str("these inputs {}, which cannot run: {}", kept.is_then ? condition.if_false : condition.if_true, reason));
  if (!condition.known) {
    call.importer().warnings.push_back(
        str("a run that takes the '{}' branch of node '{}' will fail: {}", branch, call.node().name, reason));
  }
  if (dropped.obstacles.empty() || is_beyond_us(dropped)) call.importer().has_dropped_branch = true;
  splice(call, *kept.block);
  return kept.outputs.value_or(Items());
}

Exprs tensors_of(const Items& items) {
  Exprs tensors;
  for (const Item& item : items) {
    if (item.tensor) tensors.push_back(item.tensor);
    tensors.insert(tensors.end(), item.elements.begin(), item.elements.end());
  }
  return tensors;
}

bool are_alike(const Call& call, const Items& a, const Items& b) {
  const auto same_kind = [](const Item& x, const Item& y) {
    return x.kind == y.kind && x.elements.size() == y.elements.size();
  };
  const auto same_type = [&](Expr x, Expr y) {
    return x.type() == y.type() && x.rank() == y.rank() && marks_on(call.importer(), x) == marks_on(call.importer(), y);
  };
  return std::ranges::equal(a, b, same_kind) && std::ranges::equal(tensors_of(a), tensors_of(b), same_type);
}

ir::TensorType common_type(const Call& call, Expr a, Expr b, size_t outer_symbols, ir::If& op) {
  ir::TensorType type = a.value().tensor_type();
  for (int axis = 0; axis < a.rank(); ++axis) {
    const Dim& size = a.dim(axis);
    if (size == b.dim(axis) && !uses_symbols_from(size, outer_symbols)) continue;
    const int64_t least = std::max<int64_t>(std::min(size.range().min, b.dim(axis).range().min), 0);
    const int64_t most = std::max({size.range().max, b.dim(axis).range().max, least + 1});
    type.shape[axis] = call.builder().new_symbol(str("{}_size{}", call.node().name, op.symbols.size()), least,
                                                 std::max(size.typical(), b.dim(axis).typical()), most);
    op.symbols.push_back(call.builder().graph().symbols.back().id);
  }
  return type;
}

Items join_branches(const Call& call, const Condition& condition, const Branches& given, size_t outer_symbols) {
  const Branches branches = given[0].is_then ? given : Branches{given[1], given[0]};
  Items outputs = branches[0].outputs.value_or(Items());
  const Exprs first = tensors_of(outputs);
  const Exprs second = tensors_of(branches[1].outputs.value_or(Items()));
  ir::If op;
  std::vector<ir::TensorType> types;
  for (size_t place = 0; place < first.size(); ++place) {
    types.push_back(common_type(call, first[place], second[place], outer_symbols, op));
  }
  branches[0].block->results.assign(first.begin(), first.end());
  branches[1].block->results.assign(second.begin(), second.end());
  std::vector<ir::Block> blocks;
  for (const Branch& branch : branches) blocks.push_back(std::move(*branch.block));
  const ir::Node& node = call.builder().add_node(op, {condition.value}, std::move(types), std::move(blocks));
  int next = 0;
  auto& squeezed = call.importer().squeezed;
  for (Item& item : outputs) {
    if (const auto marks = item.tensor ? squeezed.find(second[next]) : squeezed.end(); marks != squeezed.end()) {
      squeezed[node.output(next)] = Axes(marks->second);
    }
    if (item.tensor) item.tensor = call.wrap(node.output(next++));
    for (Expr& element : item.elements) element = call.wrap(node.output(next++));
  }
  return outputs;
}

Items settle(const Call& call, const Condition& condition, const Branches& branches, size_t outer_symbols) {
  const auto& [first, second] = branches;
  if (first.outputs && second.outputs && are_alike(call, *first.outputs, *second.outputs)) {
    return join_branches(call, condition, branches, outer_symbols);
  }
  return first.outputs ? commit(call, condition, first, second) : commit(call, condition, second, first);
}

bool is_given(const Call& call, ir::SymbolId id) {
  const std::vector<Size>& sizes = call.importer().signature().sizes;
  return id < sizes.size() && sizes[id].given[0];
}

// With sizes from the user, it is the branch that those take. Otherwise it is the one of lower rank, since these Ifs
// come from a squeeze that the model's author expects to happen.
bool prefers_then(const Call& call, const Condition& condition, const Items& then_outputs, const Items& else_outputs) {
  const auto is_users = [&](ir::SymbolId id) { return is_given(call, id); };
  if (condition.known && std::ranges::all_of(symbols_of(*condition.known), is_users)) {
    return condition.known->typical() != 0;
  }
  const auto total_rank = [](const Items& items) {
    int rank = 0;
    for (const Expr& tensor : tensors_of(items)) rank += tensor.rank();
    return rank;
  };
  return total_rank(then_outputs) <= total_rank(else_outputs);
}

Shape where_one(Shape shape, const Dim& size) {
  for (Dim& dim : shape) {
    dim = dim == size ? 1 : dim.substitute([&](const ir::Atom& atom) {
      const bool is_size = atom.kind == ir::Atom::Kind::kSymbol && atom.symbol.id == size.as_symbol();
      return is_size ? std::optional<Dim>(1) : std::nullopt;
    });
  }
  return shape;
}

// Gives a result for a `size` of 1 the rank and the marks of the `general` one. False if it cannot.
bool match_form(Importer& importer, Branch& single, Branch& general, size_t place, const Dim& size,
                size_t outer_symbols) {
  Expr& one = (*single.outputs)[place].tensor;
  Expr& many = (*general.outputs)[place].tensor;
  const std::optional<CommonForm> form = common_form(importer, one, many, size);
  if (!form) return false;
  {
    const Importer::Inside inside(importer, *general.block);
    many = with_squeezed_axes(importer, many, form->marks);
  }
  const Importer::Inside inside(importer, *single.block);
  for (const int axis : form->added) one = one.unsqueeze(axis);
  const auto is_inner = [&](const Dim& dim) { return uses_symbols_from(dim, outer_symbols); };
  if (where_one(one.shape(), size) == where_one(many.shape(), size) && std::ranges::none_of(many.shape(), is_inner))
    one = one.apply(ir::Reshape{many.shape()});
  one = with_squeezed_axes(importer, one, form->marks);
  return true;
}

// It leaves `single` with no outputs if some cannot be matched.
void match_forms(Importer& importer, Branch& single, Branch& general, const Dim& size, size_t outer_symbols) {
  for (size_t place = 0; general.outputs && single.outputs && place < general.outputs->size(); ++place) {
    const auto is_tensor = [&](const Branch& branch) { return (*branch.outputs)[place].kind == Item::Kind::kTensor; };
    if (is_tensor(single) && is_tensor(general) && !match_form(importer, single, general, place, size, outer_symbols))
      single.outputs.reset();
  }
}

// PyTorch exports the squeezing of a dynamic axis as an If. This is its size, if the user has given it a range.
std::optional<Dim> size_if_one(const Call& call, const Condition& condition) {
  const std::vector<ir::SymbolId> symbols = symbols_of(condition.known.value_or(0));
  if (symbols.size() != 1 || !is_given(call, symbols[0])) return {};
  const Dim size = Dim::symbol(call.builder().graph().symbols[symbols[0]]);
  return condition.known == is_equal(size, 1) ? std::optional(size) : std::nullopt;
}

// A value has one rank, so where the branches' differ, the rest of the graph is imported once inside each.
Items fork(Call& call, const Condition& condition, bool then_first, size_t outer_symbols) {
  Branches branches{try_branch(call, condition, then_first, true), Branch{.is_then = !then_first}};
  if (call.importer().spare_forks > 0) {
    --call.importer().spare_forks;
    branches[1] = try_branch(call, condition, !then_first, true);
  }
  if (!branches[0].outputs && !branches[1].outputs) report(call, branches, true);
  if (const std::optional<Dim> size = size_if_one(call, condition))
    match_forms(call.importer(), branches[then_first ? 0 : 1], branches[then_first ? 1 : 0], *size, outer_symbols);
  Items outputs = settle(call, condition, branches, outer_symbols);
  call.end_graph();
  return outputs;
}

Items if_else(Call& call) {
  Condition condition{call.input(0).cast(DataType::kBool).scalar()};
  if (const std::optional<Shape> known = call.known_dims(condition.value)) condition.known = known->front();
  const std::optional<bool> decided = condition.known ? call.importer().decide(*condition.known) : std::nullopt;
  if (decided) return call.run(graph_of(call, *decided), {});

  const size_t outer_symbols = call.builder().graph().symbols.size();
  const Branches branches{try_branch(call, condition, true, false), try_branch(call, condition, false, false)};
  const auto& [first, second] = branches;
  if ((!first.outputs && !second.outputs) || std::ranges::any_of(branches, is_beyond_us)) report(call, branches, false);
  if (first.outputs && second.outputs && !are_alike(call, *first.outputs, *second.outputs)) {
    return fork(call, condition, prefers_then(call, condition, *first.outputs, *second.outputs), outer_symbols);
  }
  return settle(call, condition, branches, outer_symbols);
}

constexpr Operator kOperators[] = {
    {.op = "If", .lower = if_else, .note = "The branches may differ in shape and in rank."},
};

}  // namespace

Items fork_on_squeeze(Call& call, const Dim& size) {
  Importer& importer = call.importer();
  const Condition condition{call.value_of(is_equal(size, 1), DataType::kBool), is_equal(size, 1),
                            "let a Squeeze remove a dynamic axis", "make a Squeeze keep a dynamic axis"};
  const size_t outer_symbols = call.builder().graph().symbols.size();
  const auto rest = [&] {
    Scope scope = call.scope().nested(*call.scope().graph);
    return importer.run_nodes(scope, &call.node() - scope.graph->nodes.data());
  };
  Branches branches{try_block(call, condition, false, rest), Branch{.is_then = true}};
  auto& [general, single] = branches;
  const bool tries_both = importer.spare_forks-- > 0;
  if (tries_both) single = try_block(call, condition, true, rest);
  if (!general.outputs && !single.outputs) report(call, branches, true);
  // Where the model is not valid without the axis, keeping it contradicts nothing.
  if (general.outputs && tries_both && !single.outputs && !is_beyond_us(single)) {
    splice(call, *general.block);
    return std::move(*general.outputs);
  }
  match_forms(importer, single, general, size, outer_symbols);
  return settle(call, condition, branches, outer_symbols);
}

void splice(const Call& call, ir::Block& block) {
  std::ranges::move(block.nodes, std::back_inserter(call.builder().block().nodes));
  block.nodes.clear();
}

bool uses_symbols_from(const Dim& dim, size_t symbol_count) {
  return std::ranges::any_of(symbols_of(dim), [&](ir::SymbolId id) { return id >= symbol_count; });
}

Operators control_operators() { return kOperators; }

}  // namespace cam::onnx
