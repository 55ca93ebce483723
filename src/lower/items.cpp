#include "lower/items.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "ir/attributes.h"

namespace cam::lower {
namespace {

using ir::Reduction;
using ir::Scalar;
using Kind = Item::Kind;

constexpr int kEpilogueDepth = 10;

View reshaped(View dense, const Shape& shape) {
  dense.shape = shape;
  dense.strides = ir::dense_strides(shape);
  return dense;
}

bool is_fixed_at_load(const Item& item) {
  bool is_static = ir::is_static(item.shape) && !item.op.is<ir::Custom>();
  ir::for_each_dim(item.op, [&](const Dim& dim) { is_static = is_static && dim.is_constant(); });
  return is_static;
}

// The steps of one block. The last is always the segment that is being filled.
using Steps = std::vector<Step>;

class Lister {
 public:
  explicit Lister(const ir::Graph& graph) : graph_(graph) { note_uses(graph.body); }

  ItemList run() && {
    list_.segment_count = kSetupSegment + 1;
    list_.flow.setup = kSetupSegment;
    Steps steps;
    open_segment(steps);
    const ir::Block& body = graph_.body;
    for (int32_t k = 0; k < std::ssize(body.parameters); ++k) {
      const ir::Value input = body.parameters[k];
      ids_[input] = given(add_buffer(list_.flow, Buffer::Kind::kInput, input.type(), input.shape(), k));
    }
    std::vector<View> outputs;
    for (int32_t k = 0; k < std::ssize(body.results); ++k) {
      const ir::Value output = body.results[k];
      outputs.push_back(add_buffer(list_.flow, Buffer::Kind::kOutput, output.type(), output.shape(), k));
    }
    add_nodes(body, steps);
    for (size_t k = 0; k < outputs.size(); ++k) sink(ids_.at(body.results[k]), outputs[k]);
    list_.flow.steps = std::move(steps);
    link_users();
    return std::move(list_);
  }

 private:
  struct Uses {
    int count = 0;
    bool are_pointwise = true;
  };

  const Item& item(ItemId id) const { return list_.items[id]; }

  void note_uses(const ir::Block& block) {
    const auto note = [&](ir::Value value, bool is_pointwise) {
      Uses& uses = uses_[value];
      uses = {uses.count + 1, uses.are_pointwise && is_pointwise};
    };
    for (const auto& node : block.nodes) {
      for (const ir::Value& input : node->inputs) note(input, node->op.is<ir::Pointwise>());
      for (const ir::Block& nested : node->blocks) note_uses(nested);
    }
    for (const ir::Value& result : block.results) note(result, false);
  }

  ItemId append(Item item) {
    list_.items.push_back(std::move(item));
    return static_cast<ItemId>(list_.items.size()) - 1;
  }

  ItemId add(Kind kind, ir::Op op, std::vector<ItemId> inputs, DataType type, Shape shape) {
    Item added{kind, std::move(op), std::move(inputs), type, std::move(shape), origin_, segment_};
    const auto is_in_setup = [&](ItemId id) { return item(id).segment == kSetupSegment; };
    if (std::ranges::all_of(added.inputs, is_in_setup) && is_fixed_at_load(added)) added.segment = kSetupSegment;
    if (added.op.is<ir::Gather>() || added.op.is<ir::Scatter>()) {
      added.fault = std::ssize(list_.flow.faults);
      list_.flow.faults.push_back(origin_);
    }
    return append(std::move(added));
  }

  ItemId given(const View& view) {
    return append({.kind = Kind::kGiven, .type = view.type, .shape = view.shape, .segment = segment_, .given = view});
  }

  // The same elements, as an item of `segment` with one user.
  ItemId alias(ItemId id, int32_t segment) {
    const Item& of = item(id);
    return append({Kind::kView, ir::Reshape{of.shape}, {id}, of.type, of.shape, of.origin, segment});
  }

  void sink(ItemId id, const View& buffer, bool is_overwritten = false) {
    const ItemId copy = alias(id, segment_);
    list_.sinks.push_back({copy, reshaped(buffer, item(id).shape), is_overwritten});
  }

  ItemId convert(ItemId id, DataType type) {
    return item(id).type == type ? id : add(Kind::kConvert, {}, {id}, type, item(id).shape);
  }

  ItemId scalar(DataType type, double value) {
    return add(Kind::kConstant, ir::Constant{Tensor::of_doubles(type, {}, {value})}, {}, type, {});
  }

  // The first operand has the result's shape.
  ItemId pointwise(Scalar scalar, std::vector<ItemId> inputs, DataType type) {
    Shape shape = item(inputs[0]).shape;
    return add(Kind::kComputed, ir::Pointwise{scalar}, std::move(inputs), type, std::move(shape));
  }

  ItemId reduce(Reduction reduction, ItemId x, const ir::Axes& axes, DataType type) {
    Shape shape = item(x).shape;
    for (const int axis : axes) shape[axis] = 1;
    if (shape != item(x).shape) return add(Kind::kReduce, ir::Reduce{reduction, axes}, {x}, type, std::move(shape));
    if (reduction < Reduction::kArgMin) return convert(x, type);
    const ItemId zero =
        add(Kind::kView, ir::Reshape{Shape(shape.size(), 1)}, {scalar(type, 0)}, type, Shape(shape.size(), 1));
    return add(Kind::kView, ir::Expand{shape}, {zero}, type, shape);
  }

  ItemId mean(ItemId x, const ir::Axes& axes, DataType type) {
    Dim count = 1;
    for (const int axis : axes) count = count * item(x).shape[axis];
    const ItemId sum = reduce(Reduction::kSum, x, axes, type);
    if (count.is_constant()) {
      return pointwise(Scalar::kDiv, {sum, scalar(type, static_cast<double>(count.value()))}, type);
    }
    const ItemId size = add(Kind::kComputed, ir::DimValues{{}, {count}}, {}, DataType::kI64, {});
    return pointwise(Scalar::kDiv, {sum, pointwise(Scalar::kCast, {size}, type)}, type);
  }

  ItemId softmax(const ir::Softmax& op, ItemId x, DataType type) {
    const DataType wide = std::max(compute_type(type), item(x).type);
    const ItemId shifted = pointwise(Scalar::kSub, {x, reduce(Reduction::kMax, x, {op.axis}, wide)}, wide);
    const ItemId powers = pointwise(Scalar::kExp, {shifted}, wide);
    const ItemId sum = reduce(Reduction::kSum, powers, {op.axis}, wide);
    if (op.logarithm) return pointwise(Scalar::kSub, {shifted, pointwise(Scalar::kLog, {sum}, wide)}, type);
    const ItemId inverse =
        add(Kind::kComputed, ir::Pointwise{Scalar::kDiv}, {scalar(wide, 1), sum}, wide, item(sum).shape);
    return pointwise(Scalar::kMul, {powers, inverse}, type);
  }

  // The variance is of the deviations themselves: a difference of two means would cancel when the mean is large.
  ItemId normalize(const ir::Normalize& op, ItemId x, DataType type) {
    const DataType wide = std::max(compute_type(type), item(x).type);
    const ItemId centred = op.centred ? pointwise(Scalar::kSub, {x, mean(x, op.axes, wide)}, wide) : x;
    const ItemId variance = mean(pointwise(Scalar::kMul, {centred, centred}, wide), op.axes, wide);
    const ItemId padded = pointwise(Scalar::kAdd, {variance, scalar(wide, op.epsilon)}, wide);
    return pointwise(Scalar::kMul, {centred, pointwise(Scalar::kRsqrt, {padded}, wide)}, type);
  }

  // Converts on the side that has fewer elements.
  ItemId view(const ir::Op& op, ItemId x, const ir::TensorType& result) {
    if (op.is<ir::Expand>()) x = convert(x, result.element);
    return convert(add(Kind::kView, op, {x}, item(x).type, result.shape), result.element);
  }

  // concat(x[s:], x[:s]) moves elements one to one, so that a producer can store through it.
  std::optional<ItemId> as_roll(int axis, const std::vector<ItemId>& parts, const ir::TensorType& result) {
    if (parts.size() != 2) return {};
    const Item& tail = item(parts[0]);
    const Item& head = item(parts[1]);
    const auto is_plain_slice = [&](const Item& part) {
      const auto* slice = part.op.get_if<ir::Slice>();
      return part.kind == Kind::kView && slice != nullptr && slice->steps == Sizes(slice->steps.size(), 1) &&
             item(part.inputs[0]).shape == result.shape;
    };
    if (!is_plain_slice(tail) || !is_plain_slice(head) || tail.inputs != head.inputs) return {};
    ir::Slice roll = head.op.get<ir::Slice>();
    if (roll.starts != Shape(roll.starts.size(), 0)) return {};
    roll.starts[axis] = head.shape[axis];
    if (roll.starts != tail.op.get<ir::Slice>().starts) return {};
    roll.shape = result.shape;
    return convert(add(Kind::kRoll, roll, tail.inputs, tail.type, result.shape), result.element);
  }

  bool follows_product(ItemId id, int depth = kEpilogueDepth) const {
    const Item& it = item(id);
    if (it.kind == Kind::kProduct) return it.segment == segment_;
    const bool is_in_epilogue = it.kind == Kind::kConvert || it.op.is<ir::Pointwise>() || it.op.is<ir::Reshape>();
    return depth > 0 && is_in_epilogue && std::ranges::any_of(it.inputs, [&](ItemId input) {
             return (it.is_view() || item(input).shape == it.shape) && follows_product(input, depth - 1);
           });
  }

  ItemId concat(const ir::Node& node, const std::vector<ItemId>& parts) {
    const ir::TensorType& result = node.outputs[0];
    if (const auto roll = as_roll(node.op.get<ir::Concat>().axis, parts, result)) return *roll;
    const ItemId id = add(Kind::kComputed, node.op, parts, result.element, result.shape);
    if (std::ranges::all_of(node.inputs, [&](ir::Value part) { return uses_[part].count == 1; }) &&
        std::ranges::all_of(parts, [&](ItemId part) { return follows_product(part); })) {
      joined_products_.insert(id);
    }
    return id;
  }

  // The part of `id` that meets part `k` of `joined`, if that costs nothing.
  std::optional<ItemId> matching_part(ItemId id, ItemId joined, size_t k, const Dim& start) {
    const int axis = item(joined).op.get<ir::Concat>().axis;
    const Dim size = item(item(joined).inputs[k]).shape[axis];
    const Item it = item(id);
    if (joined_products_.contains(id) && it.op.get<ir::Concat>().axis == axis &&
        it.inputs.size() == item(joined).inputs.size() && item(it.inputs[k]).shape[axis] == size) {
      return convert(it.inputs[k], it.type);
    }
    if (it.segment != kSetupSegment) return {};
    if (it.shape.empty() || it.shape[axis].is(1)) return id;
    ir::Slice slice{Shape(it.shape.size(), 0), Sizes(it.shape.size(), 1), it.shape};
    slice.starts[axis] = start;
    slice.shape[axis] = size;
    return add(Kind::kView, slice, {id}, it.type, slice.shape);
  }

  // f(concat(a, b)) becomes concat(f(a), f(b)) where a and b come from products, whose epilogues then do all of it.
  std::optional<ItemId> in_epilogues(const ir::Node& node, const std::vector<ItemId>& inputs) {
    const ir::TensorType& result = node.outputs[0];
    const auto found = std::ranges::find_if(node.inputs, [&](ir::Value x) {
      return joined_products_.contains(ids_.at(x)) && x.shape() == result.shape && uses_[x].are_pointwise;
    });
    if (found == node.inputs.end()) return {};
    const ItemId joined = ids_.at(*found);
    const int axis = item(joined).op.get<ir::Concat>().axis;
    std::vector<ItemId> parts;
    Dim start;
    for (size_t k = 0; k < item(joined).inputs.size(); ++k) {
      std::vector<ItemId> operands;
      for (const ItemId input : inputs) {
        const std::optional<ItemId> operand = matching_part(input, joined, k, start);
        if (!operand) return {};
        operands.push_back(*operand);
      }
      const Shape shape = item(item(joined).inputs[k]).shape;
      parts.push_back(add(Kind::kComputed, node.op, std::move(operands), result.element, shape));
      start = start + shape[axis];
    }
    const bool is_shallow = std::ranges::all_of(parts, [&](ItemId part) { return follows_product(part); });
    const ItemId id = add(Kind::kComputed, ir::Concat{axis}, std::move(parts), result.element, result.shape);
    if (is_shallow) joined_products_.insert(id);
    return id;
  }

  // With one term in each sum, a product of floats is pointwise.
  ItemId outer_product(ItemId a, ItemId b, const ir::TensorType& result) {
    Shape row = item(b).shape;
    row.insert(row.begin(), result.shape.size() - row.size(), 1);
    row[row.size() - 2] = 1;
    row.back() = result.shape.back();
    const ItemId right = add(Kind::kView, ir::Reshape{row}, {b}, item(b).type, row);
    return add(Kind::kComputed, ir::Pointwise{Scalar::kMul}, {a, right}, result.element, result.shape);
  }

  ItemId special(const ir::Node& node, std::vector<ItemId> inputs) {
    if (node.op.is<ir::Scatter>()) inputs[0] = alias(inputs[0], item(inputs[0]).segment);
    const ItemId first = add(Kind::kSpecial, node.op, inputs, node.outputs[0].element, node.outputs[0].shape);
    const int32_t segment = item(first).segment;
    if (node.op.is<ir::Scatter>()) list_.items[inputs[0]].segment = segment;
    for (int k = 1; k < std::ssize(node.outputs); ++k) {
      const ir::TensorType& type = node.outputs[k];
      ids_[node.output(k)] = append({Kind::kFurtherResult, {}, {first}, type.element, type.shape, origin_, segment});
    }
    return first;
  }

  ItemId value_of(const ir::Node& node) {
    std::vector<ItemId> inputs;
    for (const ir::Value& input : node.inputs) inputs.push_back(ids_.at(input));
    const ir::TensorType& result = node.outputs[0];
    const auto plain = [&](Kind kind) { return add(kind, node.op, inputs, result.element, result.shape); };
    switch (node.op.kind()) {
      case ir::OpKind::kConstant: return plain(Kind::kConstant);
      case ir::OpKind::kReshape:
      case ir::OpKind::kTranspose:
      case ir::OpKind::kExpand:
      case ir::OpKind::kSlice: return view(node.op, inputs[0], result);
      case ir::OpKind::kConcat: return concat(node, inputs);
      case ir::OpKind::kPointwise:
        if (const std::optional<ItemId> joined = in_epilogues(node, inputs)) return *joined;
        return plain(Kind::kComputed);
      case ir::OpKind::kDimValues:
      case ir::OpKind::kIota:
      case ir::OpKind::kPad:
      case ir::OpKind::kGather: return plain(Kind::kComputed);
      case ir::OpKind::kReduce:
        return reduce(node.op.get<ir::Reduce>().reduction, inputs[0], node.op.get<ir::Reduce>().axes, result.element);
      case ir::OpKind::kSoftmax: return softmax(node.op.get<ir::Softmax>(), inputs[0], result.element);
      case ir::OpKind::kNormalize: return normalize(node.op.get<ir::Normalize>(), inputs[0], result.element);
      case ir::OpKind::kMatMul:
        if (node.inputs[0].dim(-1).is(1) && is_float(result.element))
          return outer_product(inputs[0], inputs[1], result);
        return plain(Kind::kProduct);
      case ir::OpKind::kConv:
      case ir::OpKind::kPool: return plain(Kind::kProduct);
      default: return special(node, std::move(inputs));
    }
  }

  void add_nodes(const ir::Block& block, Steps& steps) {
    for (const auto& node : block.nodes) {
      origin_ = node->origin;
      switch (node->op.kind()) {
        case ir::OpKind::kParameter: break;
        case ir::OpKind::kRequire: before_segment(steps, requirement(node->op.get<ir::Require>())); break;
        case ir::OpKind::kReadDims: add_read(*node, steps); break;
        case ir::OpKind::kIf: add_if(*node, steps); break;
        case ir::OpKind::kLoop: add_loop(*node, steps); break;
        default:
          if (!node->outputs.empty()) ids_[node->output()] = value_of(*node);
      }
    }
  }

  void open_segment(Steps& steps) {
    segment_ = list_.segment_count++;
    steps.push_back({.segment = segment_});
  }

  // Sizes do not depend on a segment's results, so checking or binding them never has to split one.
  static void before_segment(Steps& steps, Step step) { steps.insert(steps.end() - 1, std::move(step)); }

  Step requirement(ir::Require require) const {
    return {.kind = Step::Kind::kRequire, .require = std::move(require), .origin = origin_};
  }

  // Offsets were simplified on the strength of each symbol's range.
  void require_in_range(Steps& steps, ir::SymbolId id) const {
    const ir::Symbol& symbol = graph_.symbols[id];
    const Dim size = Dim::symbol(symbol);
    before_segment(steps, requirement({symbol.min, size, true, "a computed size is {1}; it must be at least {0}"}));
    if (symbol.max == ir::kUnbounded) return;
    before_segment(steps, requirement({size, symbol.max, true, "a computed size is {0}; it must be at most {1}"}));
  }

  // Binds each symbol to the size that `values` have on the axis where `types` have the symbol.
  void bind(Steps& steps, const std::vector<ir::SymbolId>& symbols, const std::vector<ir::TensorType>& types,
            const ir::Values& values) const {
    if (symbols.empty()) return;
    Step step{.kind = Step::Kind::kBind, .origin = origin_};
    for (size_t k = 0; k < types.size(); ++k) {
      for (int axis = 0; axis < values[k].rank(); ++axis) {
        const std::optional<ir::SymbolId> id = types[k].shape[axis].as_symbol();
        if (!id || std::ranges::count(symbols, *id) == 0 || std::ranges::count(step.symbols, *id) > 0) continue;
        step.symbols.push_back(*id);
        step.values.push_back(values[k].dim(axis));
      }
    }
    before_segment(steps, step);
    for (const ir::SymbolId id : step.symbols) require_in_range(steps, id);
  }

  View carried(const ir::TensorType& type) {
    return add_buffer(list_.flow, Buffer::Kind::kCarried, type.element, type.shape);
  }

  BufferId readable_by_host(ir::Value value) {
    const Item& source = item(ids_.at(value));
    if (source.kind == Kind::kGiven) return source.given.buffer;
    return staged(value, value.type()).buffer;
  }

  void add_read(const ir::Node& node, Steps& steps) {
    const std::vector<ir::SymbolId>& symbols = node.op.get<ir::ReadDims>().symbols;
    steps.push_back(
        {.kind = Step::Kind::kRead, .buffer = readable_by_host(node.inputs[0]), .symbols = symbols, .origin = origin_});
    open_segment(steps);
    for (const ir::SymbolId id : symbols) require_in_range(steps, id);
  }

  void add_if(const ir::Node& node, Steps& steps) {
    Step step{.kind = Step::Kind::kIf, .buffer = readable_by_host(node.inputs[0]), .origin = origin_};
    std::vector<View> results;
    for (const ir::TensorType& type : node.outputs) results.push_back(carried(type));
    for (size_t branch = 0; branch < 2; ++branch) {
      const ir::Block& block = node.blocks[branch];
      Steps& inner = branch == 0 ? step.body : step.otherwise;
      open_segment(inner);
      add_nodes(block, inner);
      origin_ = node.origin;
      bind(inner, node.op.get<ir::If>().symbols, node.outputs, block.results);
      for (size_t k = 0; k < results.size(); ++k) sink(ids_.at(block.results[k]), results[k]);
    }
    steps.push_back(std::move(step));
    open_segment(steps);
    for (int k = 0; k < std::ssize(results); ++k) ids_[node.output(k)] = given(results[k]);
  }

  bool scatters_in_place(ir::Value result, ir::Value parameter) {
    return result.node->op.is<ir::Scatter>() && result.node->inputs[0] == parameter && uses_[parameter].count == 1;
  }

  // Whether the result is the parameter followed in memory by more, of a size that the loop does not change.
  static bool appends(ir::Value result, ir::Value parameter, const std::vector<ir::SymbolId>& symbols) {
    const auto* concat = result.node->op.get_if<ir::Concat>();
    if (concat == nullptr || result.node->inputs[0] != parameter) return false;
    const auto is_steady = [&](ir::Value part) {
      return std::ranges::none_of(symbols, [&](ir::SymbolId id) {
        return std::ranges::any_of(part.shape(), [&](const Dim& size) { return size.uses_symbol(id); });
      });
    };
    return ir::element_count({result.shape().begin(), result.shape().begin() + concat->axis}).is(1) &&
           std::all_of(result.node->inputs.begin() + 1, result.node->inputs.end(), is_steady);
  }

  View staged(ir::Value value, DataType type) {
    View view = carried({type, value.shape()});
    sink(ids_.at(value), view);
    return view;
  }

  // The body's results go to buffers of their own, since any of them may read any parameter. A last segment, which
  // has the next iteration's sizes, copies them back. A value that is only added to is not copied whole, which would
  // take time quadratic in the number of iterations.

  void add_loop(const ir::Node& node, Steps& steps) {
    const ir::Block& block = node.blocks[0];
    const std::vector<ir::SymbolId>& symbols = node.op.get<ir::Loop>().symbols;
    bind(steps, symbols, node.outputs, node.inputs);
    std::vector<View> state;
    for (size_t k = 0; k < node.inputs.size(); ++k) {
      state.push_back(carried(block.parameters[k].tensor_type()));
      sink(ids_.at(node.inputs[k]), state[k], true);
    }
    Step step{.kind = Step::Kind::kWhile, .buffer = state[0].buffer, .origin = origin_};
    open_segment(step.body);
    for (size_t k = 0; k < state.size(); ++k) ids_[block.parameters[k]] = given(state[k]);
    add_nodes(block, step.body);
    origin_ = node.origin;
    std::vector<std::pair<View, View>> copies;
    for (size_t k = 0; k < state.size(); ++k) {
      const ir::Value result = block.results[k];
      if (result == block.parameters[k]) continue;
      if (scatters_in_place(result, block.parameters[k])) {
        sink(ids_.at(result), state[k]);
      } else if (appends(result, block.parameters[k], symbols)) {
        Dim end = ir::element_count(state[k].shape);
        for (size_t part = result.node->inputs.size() - 1; part > 0; --part) {
          const View tail = staged(result.node->inputs[part], state[k].type);
          end = end - ir::element_count(tail.shape);
          copies.emplace_back(tail, View{state[k].buffer, state[k].type, end});
        }
      } else {
        copies.emplace_back(reshaped(staged(result, state[k].type), state[k].shape), state[k]);
      }
    }
    open_segment(step.body);
    bind(step.body, symbols, node.outputs, block.results);
    for (const auto& [from, to] : copies) {
      sink(given(from), to, true);
      list_.items.back().origin = origin_;
    }
    steps.push_back(std::move(step));
    open_segment(steps);
    for (int k = 0; k < std::ssize(state); ++k) ids_[node.output(k)] = given(state[k]);
  }

  void link_users() {
    list_.is_live.resize(list_.items.size());
    for (const Sink& sink : list_.sinks) list_.is_live[sink.item] = true;
    for (auto id = static_cast<ItemId>(list_.items.size()) - 1; id >= 0; --id) {
      if (!list_.is_live[id]) continue;
      std::ranges::reverse(list_.items[id].users);
      for (const ItemId input : item(id).inputs) {
        list_.is_live[input] = true;
        std::vector<ItemId>& users = list_.items[input].users;
        if (users.empty() || users.back() != id) users.push_back(id);
      }
    }
  }

  const ir::Graph& graph_;
  ItemList list_;
  std::unordered_map<ir::Value, ItemId, ir::ValueHash> ids_;
  std::unordered_map<ir::Value, Uses, ir::ValueHash> uses_;
  std::unordered_set<ItemId> joined_products_;  // Concats whose parts all end an epilogue, and have no other use.
  ir::Origin origin_;
  int32_t segment_ = 0;
};

}  // namespace

bool Item::is_empty() const {
  return std::ranges::any_of(shape, [](const Dim& size) { return size.is(0); });
}

View add_buffer(Flow& flow, Buffer::Kind kind, DataType type, const Shape& shape, int32_t index) {
  flow.buffers.push_back({.kind = kind, .type = type, .count = ir::element_count(shape), .index = index});
  return reshaped({.buffer = static_cast<BufferId>(flow.buffers.size()) - 1, .type = type}, shape);
}

ItemList list_items(const ir::Graph& graph) { return Lister(graph).run(); }

}  // namespace cam::lower
