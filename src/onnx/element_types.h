// ONNX's element types, and the types that hold them in the IR.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/data_type.h"

namespace cam::onnx {

// A float format that the IR lacks. Its values are held exactly in float32.
struct SmallFloat {
  enum class Nan : uint8_t { kNone, kNegativeZero, kAllOnes };
  int mantissa_bits = 0;
  int bias = 0;
  double largest = 0;
  Nan nan = Nan::kNone;
};

struct ElementType {
  int code = 0;  // TensorProto.DataType.
  std::string_view name;
  DataType held_as = DataType::kF32;
  int bits = 32;
  SmallFloat small_float;

  bool is_widened() const { return bits != 8 * byte_size(held_as); }
  bool is_exponent_only() const { return small_float.nan == SmallFloat::Nan::kAllOnes; }
  // Of a widened integer.
  int64_t lowest() const { return is_unsigned(held_as) ? 0 : -(int64_t{1} << (bits - 1)); }
  int64_t highest() const { return lowest() + (int64_t{1} << bits) - 1; }
};

// Null for strings, complex numbers and unknown codes.
const ElementType* find_element_type(int64_t code);
// Throws for those. `owner` starts the message: "tensor 'x'".
const ElementType& element_type(int64_t code, std::string_view owner);
const ElementType& element_type(DataType type);

// The value that the low bits of `pattern` stand for, in a widened type.
double decode(const ElementType& type, unsigned pattern);

}  // namespace cam::onnx
