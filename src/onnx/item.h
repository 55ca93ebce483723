// What a name in an ONNX graph stands for.
#pragma once

#include <vector>

#include "onnx/element_types.h"
#include "onnx/expr.h"

namespace cam::onnx {

struct Item {
  enum class Kind : uint8_t {
    kAbsent,  // An operand that is left out, or an empty optional value.
    kTensor,
    kSequence,  // Of a length that is known now: `elements`.
    kStack,     // A sequence whose length only a run knows: the slices of `tensor` along its first axis.
    kFailed,    // Its node was refused. Whatever uses it is skipped, so that one fault is reported once.
  };

  Item() = default;
  Item(Expr tensor) : kind(Kind::kTensor), tensor(tensor) {}  // NOLINT(google-explicit-constructor)
  Item(Kind kind, Expr tensor, Exprs elements = {}) : kind(kind), tensor(tensor), elements(std::move(elements)) {}

  static Item sequence(Exprs elements) { return {Kind::kSequence, {}, std::move(elements)}; }
  static Item stacked(Expr tensor) { return {Kind::kStack, tensor}; }
  static Item failed() { return {Kind::kFailed, {}}; }

  bool is_sequence() const { return kind == Kind::kSequence || kind == Kind::kStack; }

  Kind kind = Kind::kAbsent;
  Expr tensor;
  Exprs elements;
  const ElementType* narrow = nullptr;  // The ONNX type, if the tensor holds it widened.
};

using Items = std::vector<Item>;

inline Item typed_item(Expr tensor, const ElementType& type) {
  Item item = tensor;
  if (type.is_widened()) item.narrow = &type;
  return item;
}

}  // namespace cam::onnx
