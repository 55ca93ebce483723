// Sequences and optional values. They exist only during the import, as lists of values or as stacked tensors.
#include <algorithm>

#include "onnx/call.h"
#include "onnx/facts.h"
#include "onnx/operators/blocks.h"
#include "onnx/operators/shared.h"

namespace cam::onnx {
namespace {

using Kind = Item::Kind;

constexpr int64_t kLongestList = 4096;

const Item& sequence_input(const Call& call) {
  if (!call.item(0).is_sequence()) call.refuse("input '{}' is not a sequence", call.node().inputs[0]);
  return call.item(0);
}

Dim length_of(const Item& sequence) {
  return sequence.kind == Kind::kStack ? sequence.tensor.dim(0) : Dim(std::ssize(sequence.elements));
}

// The position operand, from the front. `slack` is 1 where it may be just past the end.
Dim position_in(const Call& call, int place, const Item& sequence, int slack) {
  const Dim length = length_of(sequence);
  const Dim given = call.has_input(place) ? call.dim(call.input(place), kAnySign) : length + slack - 1;
  const Dim position = given + length * is_less(given, 0);
  call.require_at_most(0, position, "its position is before the start of the sequence");
  call.require_at_most(position + 1 - slack, length, "its position is past the end of the sequence of {1}");
  return position;
}

Items sequence_construct(Call& call) { return {Item::sequence(call.inputs())}; }

Items sequence_length(Call& call) { return {call.value_of(length_of(sequence_input(call)))}; }

Items sequence_at(Call& call) {
  const Item& sequence = sequence_input(call);
  if (sequence.kind == Kind::kSequence && call.constant(call.input(1)) != nullptr) {
    return {sequence.elements[position_in(call, 1, sequence, 0).value()]};
  }
  return {as_stack(sequence).take(call.input(1).scalar(), 0)};
}

Items sequence_insert(Call& call) {
  Item sequence = sequence_input(call);
  const Expr element = call.input(1);
  if (sequence.kind == Kind::kStack && !call.has_input(2))
    return {Item::stacked(appended(call, sequence.tensor, element.unsqueeze(0)))};
  const Dim position = position_in(call, 2, sequence, 1);
  if (sequence.kind == Kind::kSequence && position.is_constant()) {
    sequence.elements.insert(sequence.elements.begin() + position.value(), element);
    return {sequence};
  }
  const Expr rows = as_stack(sequence);
  return {Item::stacked(
      concat({rows.slice(0, 0, position), element.unsqueeze(0), rows.slice(0, position, rows.dim(0) - position)}, 0))};
}

Items sequence_erase(Call& call) {
  Item sequence = sequence_input(call);
  const Dim position = position_in(call, 1, sequence, 0);
  if (sequence.kind == Kind::kSequence && position.is_constant()) {
    sequence.elements.erase(sequence.elements.begin() + position.value());
    return {sequence};
  }
  const Expr rows = as_stack(sequence);
  return {
      Item::stacked(concat({rows.slice(0, 0, position), rows.slice(0, position + 1, rows.dim(0) - position - 1)}, 0))};
}

Items concat_from_sequence(Call& call) {
  const Item& sequence = sequence_input(call);
  const int64_t axis = call.integer("axis");
  if (sequence.kind == Kind::kSequence) {
    return {call.flag("new_axis") ? stack(sequence.elements, axis) : concat(sequence.elements, axis)};
  }
  const Expr rows = sequence.tensor;
  if (call.flag("new_axis")) return {rows.move_axis(0, axis)};
  const int joined_axis = checked_axes({axis}, rows.rank() - 1)[0];
  return {rows.move_axis(0, joined_axis).merge_axes(joined_axis, joined_axis + 1)};
}

Items split_to_sequence(Call& call) {
  const Expr x = call.input(0);
  const int axis = x.axis(call.integer("axis", 0));
  const Dim size = x.dim(axis);
  // PyTorch's unbind gives a size of 1 and still expects the axis to go, as it does in ONNX Runtime.
  const bool has_unit_parts =
      !call.has_input(1) || (call.input(1).rank() == 0 && call.known_dims(call.input(1)) == Shape{1});
  const bool drops_axis = has_unit_parts && !call.flag("keepdims", true);
  Shape sizes;
  if (call.has_input(1) && call.input(1).rank() > 0) {
    sizes = call.dims(call.input(1));
  } else {
    const Dim chunk = call.has_input(1) ? call.dim(call.input(1), {.min = 1}) : 1;
    call.require_at_most(1, chunk, "its parts have size {1}");
    const Dim count = ir::ceil_div(size, chunk);
    if (!count.is_constant() || count.value() > kLongestList) {
      call.require_equal(count * chunk, size,
                         "a dynamic number of parts must all have one size, but {1} does not divide");
      const Expr rows = x.split_axis(axis, {count, chunk}).move_axis(axis, 0);
      return {Item::stacked(drops_axis ? rows.squeeze(axis + 1) : rows)};
    }
    for (int64_t part = 0; part < count.value(); ++part) sizes.push_back(ir::min(chunk, size - chunk * part));
  }
  Exprs parts;
  Dim start = 0;
  for (const Dim& length : sizes) {
    const Expr part = x.slice(axis, start, length);
    parts.push_back(drops_axis ? part.squeeze(axis) : part);
    start = start + length;
  }
  call.require_equal(start, size, "its parts add up to {0}, but the axis has size {1}");
  return {Item::sequence(parts)};
}

Items sequence_map(Call& call) {
  const Dim length = length_of(sequence_input(call));
  const auto apply = [&](const std::function<Expr(const Item&)>& element_of) {
    Items inputs;
    for (int place = 0; place < call.input_count(); ++place) {
      const Item& item = call.item(place);
      if (item.is_sequence()) call.require_equal(length, length_of(item), "its sequences have lengths {0} and {1}");
      inputs.push_back(item.is_sequence() ? element_of(item) : item);
    }
    Exprs results;
    for (const Item& result : call.run(call.graph("body"), inputs)) {
      if (result.kind != Kind::kTensor) call.refuse("its body must give tensors");
      results.push_back(result.tensor);
    }
    return results;
  };
  if (!length.is_constant() || length.value() > kLongestList) {
    Items outputs;
    const auto step = [&](Expr count, const Exprs&) {
      return apply([&](const Item& item) { return as_stack(item).take(count, 0); });
    };
    for (const Expr& rows : repeat(call, length, {}, step)) outputs.push_back(Item::stacked(rows));
    return outputs;
  }
  Items outputs(call.graph("body").outputs.size(), Item::sequence({}));
  for (int64_t index = 0; index < length.value(); ++index) {
    const Exprs results =
        apply([&](const Item& item) { return item.tensor ? item.tensor.at(0, index) : item.elements[index]; });
    for (size_t place = 0; place < outputs.size(); ++place) outputs[place].elements.push_back(results[place]);
  }
  return outputs;
}

Items optional(Call& call) { return {call.item(0)}; }

Items optional_has_element(Call& call) { return {call.scalar(DataType::kBool, call.has_input(0) ? 1 : 0)}; }

Items optional_get_element(Call& call) {
  if (!call.has_input(0)) call.refuse("its optional value is empty");
  return {call.item(0)};
}

constexpr std::string_view kAlike = "If only a run knows the length or the position, the tensors must have one shape.";

constexpr Operator kOperators[] = {
    {.op = "ConcatFromSequence", .since = 11, .lower = concat_from_sequence},
    {.op = "Optional", .since = 15, .inputs = 0, .most_inputs = 1, .lower = optional},
    {.op = "OptionalGetElement", .since = 15, .lower = optional_get_element},
    {.op = "OptionalHasElement", .since = 15, .inputs = 0, .most_inputs = 1, .lower = optional_has_element},
    {.op = "SequenceAt", .since = 11, .inputs = 2, .lower = sequence_at, .note = kAlike},
    {.op = "SequenceConstruct", .since = 11, .most_inputs = kAny, .lower = sequence_construct},
    {.op = "SequenceEmpty", .since = 11, .inputs = 0, .lower = sequence_construct},
    {.op = "SequenceErase", .since = 11, .most_inputs = 2, .lower = sequence_erase, .note = kAlike},
    {.op = "SequenceInsert", .since = 11, .inputs = 2, .most_inputs = 3, .lower = sequence_insert, .note = kAlike},
    {.op = "SequenceLength", .since = 11, .lower = sequence_length},
    {.op = "SequenceMap", .since = 17, .most_inputs = kAny, .lower = sequence_map},
    {.op = "SplitToSequence",
     .since = 11,
     .most_inputs = 2,
     .lower = split_to_sequence,
     .sizes = operands(1),
     .note = kAlike},
};

}  // namespace

Expr as_stack(const Item& sequence) { return sequence.tensor ? sequence.tensor : stack(sequence.elements, 0); }

Expr appended(const Call& call, Expr stack, Expr rows) {
  const Dim& count = stack.dim(0);
  if (stack.rank() != rows.rank()) call.decline("the tensors of a sequence that grows in a loop must have one rank");
  Shape shape = rows.shape();
  shape[0] = count;
  for (int axis = 1; axis < rows.rank(); ++axis) {
    call.require_equal(count * stack.dim(axis), count * rows.dim(axis),
                       "the tensors that a loop collects must all have one shape");
  }
  return concat({stack.with(call.builder().reshape(stack, shape)), rows}, 0);
}

Operators sequence_operators() { return kOperators; }

}  // namespace cam::onnx
