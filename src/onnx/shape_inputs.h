// Which tensors' values decide sizes, found from the file alone.
#pragma once

#include <string_view>
#include <unordered_map>

#include "onnx/model.h"

namespace cam::onnx {

struct ShapeUse {
  int64_t lowest = 0;  // The least value that makes sense where it is used: -1 for a Reshape, less for a Slice.
};

using ShapeUses = std::unordered_map<std::string_view, ShapeUse>;

// The tensors of `graph`, and of the graphs around it, that reach an operand that is a size or an axis through
// nothing but shape arithmetic.
ShapeUses find_shape_uses(const Model& model, const GraphProto& graph);

// A short list of integers that is so used.
bool is_shape_input(const ValueInfo& input, const ShapeUses& uses);

}  // namespace cam::onnx
