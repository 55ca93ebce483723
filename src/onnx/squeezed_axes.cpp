#include "onnx/squeezed_axes.h"

#include <algorithm>

#include "onnx/importer.h"
#include "onnx/operators/blocks.h"

namespace cam::onnx {
namespace {

constexpr std::string_view kElementwise[] = {
    "Abs",         "Add",       "And",      "Cast",      "Ceil",     "Clip",        "Cos",        "Div",
    "Elu",         "Equal",     "Erf",      "Exp",       "Floor",    "Gelu",        "Greater",    "GreaterOrEqual",
    "HardSigmoid", "HardSwish", "Identity", "LeakyRelu", "Less",     "LessOrEqual", "Log",        "Max",
    "Min",         "Mul",       "Neg",      "Not",       "Or",       "Pow",         "Reciprocal", "Relu",
    "Round",       "Sigmoid",   "Sign",     "Sin",       "Softplus", "Sqrt",        "Sub",        "Sum",
    "Tanh",        "Where",
};

const Axes* marks_of(const Importer& importer, const Item& item) {
  if (item.kind != Item::Kind::kTensor) return nullptr;
  const auto found = importer.squeezed.find(item.tensor);
  return found == importer.squeezed.end() ? nullptr : &found->second;
}

// The first operand that has marks, or -1.
int marked_operand(const Call& call, int from = 0) {
  for (int place = from; place < call.input_count(); ++place) {
    if (marks_of(call.importer(), call.item(place)) != nullptr) return place;
  }
  return -1;
}

// Whether every other operand has the same marks, or lines up only with the last `count` axes.
bool others_line_up(const Call& call, Expr x, const Axes& marks, int count) {
  for (int place = 0; place < call.input_count(); ++place) {
    if (!call.has_input(place)) continue;
    if (call.item(place).kind != Item::Kind::kTensor) return false;
    const Expr other = call.input(place);
    const Axes* own = marks_of(call.importer(), call.item(place));
    if (own != nullptr ? *own != marks || other.shape() != x.shape() : other.rank() > count) return false;
  }
  return true;
}

bool is_indifferent(const Call& call, int place, const Axes& marks) {
  const std::string_view op = call.node().op_type;
  const Expr x = call.input(place);
  const int trailing = x.rank() - 1 - marks.back();
  if (!call.node().domain.empty() || call.node().own_operator) return false;
  if (std::ranges::count(kElementwise, op) > 0) return others_line_up(call, x, marks, trailing);
  if (place != 0) return false;
  if (op == "MatMul")
    return trailing > 0 && call.input(1).rank() == 2 && marks_of(call.importer(), call.item(1)) == nullptr;
  // It is not valid without the axis.
  if (op == "Gemm") return x.rank() == 2 && marked_operand(call, 1) < 0;
  if (op == "Softmax" || op == "LogSoftmax") {
    const int64_t axis = call.integer("axis", call.opset() < 13 ? 1 : -1);
    return axis < 0 && axis >= -trailing;
  }
  if (op != "Reshape" || !call.has_input(1)) return false;
  // A 0 copies the size at its place.
  const std::optional<Shape> target = call.known_dims(call.input(1));
  return target && std::ranges::none_of(*target, [](const Dim& size) { return size.is(0); });
}

// What an axis of a result needs.
enum class Mark : uint8_t { kYes, kNo, kEither };

// `other` is a size that is known not to be 1.
std::vector<Mark> needs_of(const Importer& importer, Expr x, const std::optional<Dim>& other) {
  const Axes marks = marks_on(importer, x);
  std::vector<Mark> needs;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool is_never_one = x.dim(axis) == other || importer.decide(is_equal(x.dim(axis), 1)) == false;
    needs.push_back(is_never_one ? Mark::kEither : std::ranges::count(marks, axis) > 0 ? Mark::kYes : Mark::kNo);
  }
  return needs;
}

struct Matcher {
  std::vector<Mark> single, general;
  std::vector<bool> is_added_first;  // For each axis of the general result.

  // Of the axes from these on.
  std::optional<CommonForm> match(size_t own, size_t axis) const {
    if (single.size() - own > general.size() - axis) return {};
    if (axis == general.size()) return CommonForm{};
    for (const bool adds : {is_added_first[axis], !is_added_first[axis]}) {
      if (!adds && own == single.size()) continue;
      const Mark need = adds ? Mark::kYes : single[own];
      if (need != general[axis] && need != Mark::kEither && general[axis] != Mark::kEither) continue;
      std::optional<CommonForm> form = match(adds ? own : own + 1, axis + 1);
      if (!form) continue;
      if (adds) form->added.insert(form->added.begin(), static_cast<int>(axis));
      if (need == Mark::kYes || general[axis] == Mark::kYes)
        form->marks.insert(form->marks.begin(), static_cast<int>(axis));
      return form;
    }
    return {};
  }
};

}  // namespace

Axes marks_on(const Importer& importer, Expr x) {
  const auto found = importer.squeezed.find(x);
  return found == importer.squeezed.end() ? Axes() : found->second;
}

std::optional<CommonForm> common_form(const Importer& importer, Expr single, Expr general, const Dim& size) {
  Matcher matcher{needs_of(importer, single, {}), needs_of(importer, general, size)};
  // Adding the axes that leave the others their sizes spares a run from reading those back.
  const bool lacks_others = general.rank() - single.rank() > std::ranges::count(general.shape(), size);
  for (int axis = 0, own = 0; axis < general.rank(); ++axis) {
    const bool is_same = own < single.rank() && single.dim(own) == general.dim(axis);
    matcher.is_added_first.push_back(general.dim(axis) == size || (lacks_others && !is_same));
    own += matcher.is_added_first.back() ? 0 : 1;
  }
  return matcher.match(0, 0);
}

Expr with_squeezed_axes(Importer& importer, Expr x, Axes axes) {
  const Expr fresh = x.apply(ir::Reshape{x.shape()});
  if (!axes.empty()) importer.squeezed[fresh] = std::move(axes);
  return fresh;
}

Item with_decided_axes(Importer& importer, Item item) {
  const Axes* marks = marks_of(importer, item);
  if (marks == nullptr) return item;
  Shape shape;
  Axes open;
  for (int axis = 0; axis < item.tensor.rank(); ++axis) {
    const Dim& size = item.tensor.dim(axis);
    const std::optional<bool> is_gone =
        std::ranges::count(*marks, axis) > 0 ? importer.decide(is_equal(size, 1)) : false;
    if (!is_gone) open.push_back(static_cast<int>(shape.size()));
    if (is_gone != true) shape.push_back(size);
  }
  if (open != *marks) item.tensor = with_squeezed_axes(importer, item.tensor.apply(ir::Reshape{shape}), open);
  return item;
}

std::optional<Dim> size_that_matters(const Call& call) {
  const int place = marked_operand(call);
  if (place < 0) return {};
  const Axes& marks = *marks_of(call.importer(), call.item(place));
  return is_indifferent(call, place, marks) ? std::nullopt : std::optional(call.input(place).dim(marks[0]));
}

void pass_on_squeezed_axes(const Call& call, Items& outputs) {
  const int place = marked_operand(call);
  if (place < 0) return;
  const bool sets_rank = call.node().op_type == "Reshape" || call.node().op_type == "Gemm";
  Axes marks = sets_rank ? Axes() : *marks_of(call.importer(), call.item(place));
  outputs[0].tensor = with_squeezed_axes(call.importer(), outputs[0].tensor, std::move(marks));
}

Item with_one_rank(Importer& importer, Item item) {
  const Axes* marks = marks_of(importer, item);
  if (marks == nullptr) return item;
  for (const int axis : *marks) {
    const Dim& size = item.tensor.dim(axis);
    if (!uses_symbols_from(size, importer.signature().sizes.size())) throw RankDependsOn{size};
    importer.builder().require_equal(is_equal(size, 1), 0,
                                     "with these inputs a Squeeze that has no axes would change the rank of what its "
                                     "subgraph returns. Give that Squeeze its axes");
  }
  item.tensor = with_squeezed_axes(importer, item.tensor, {});
  return item;
}

}  // namespace cam::onnx
