#include "onnx/element_types.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace cam::onnx {
namespace {

using Nan = SmallFloat::Nan;

constexpr ElementType kElementTypes[] = {
    {1, "float32", DataType::kF32, 32},
    {2, "uint8", DataType::kU8, 8},
    {3, "int8", DataType::kI8, 8},
    {4, "uint16", DataType::kU16, 16},
    {5, "int16", DataType::kI16, 16},
    {6, "int32", DataType::kI32, 32},
    {7, "int64", DataType::kI64, 64},
    {9, "bool", DataType::kBool, 8},
    {10, "float16", DataType::kF16, 16},
    {11, "float64", DataType::kF64, 64},
    {12, "uint32", DataType::kU32, 32},
    {13, "uint64", DataType::kU64, 64},
    {16, "bfloat16", DataType::kBF16, 16},
    {17, "float8e4m3fn", DataType::kF8E4M3, 8},
    {18, "float8e4m3fnuz", DataType::kF32, 8, {3, 8, 240, Nan::kNegativeZero}},
    {19, "float8e5m2", DataType::kF8E5M2, 8},
    {20, "float8e5m2fnuz", DataType::kF32, 8, {2, 16, 57344, Nan::kNegativeZero}},
    {21, "uint4", DataType::kU8, 4},
    {22, "int4", DataType::kI8, 4},
    {23, "float4e2m1", DataType::kF32, 4, {1, 1, 6}},
    {24, "float8e8m0", DataType::kF32, 8, {0, 127, 0x1p127, Nan::kAllOnes}},
    {25, "uint2", DataType::kU8, 2},
    {26, "int2", DataType::kI8, 2},
    {27, "float6e2m3", DataType::kF32, 6, {3, 1, 7.5}},
    {28, "float6e3m2", DataType::kF32, 6, {2, 3, 28}},
};

}  // namespace

const ElementType* find_element_type(int64_t code) {
  const auto* found = std::ranges::find(kElementTypes, code, &ElementType::code);
  return found == std::end(kElementTypes) ? nullptr : found;
}

const ElementType& element_type(int64_t code, std::string_view owner) {
  if (const ElementType* type = find_element_type(code)) return *type;
  enum Code : uint8_t { kString = 8, kComplex64 = 14, kComplex128 = 15 };
  if (code == kString) {
    fail(ErrorKind::kUnsupported, "{} holds strings, which are not supported. Turn text into numbers outside the model",
         owner);
  }
  if (code == kComplex64 || code == kComplex128) {
    fail(ErrorKind::kUnsupported, "{} holds complex numbers, which are not supported. Use a last axis of size 2",
         owner);
  }
  fail(ErrorKind::kInvalidModel, "{} has element type {}, which ONNX does not define", owner, code);
}

const ElementType& element_type(DataType type) {
  return *std::ranges::find(kElementTypes, type, &ElementType::held_as);
}

double decode(const ElementType& type, unsigned pattern) {
  const unsigned sign = 1U << (type.bits - 1);
  pattern &= 2 * sign - 1;
  if (!is_float(type.held_as)) return pattern > type.highest() ? pattern - 2.0 * sign : pattern;

  const SmallFloat& format = type.small_float;
  if (type.is_exponent_only()) {
    return pattern == 2 * sign - 1 ? NAN : std::ldexp(1.0, static_cast<int>(pattern) - format.bias);
  }
  if (format.nan == Nan::kNegativeZero && pattern == sign) return NAN;
  const int exponent = static_cast<int>((pattern & (sign - 1)) >> format.mantissa_bits);
  const unsigned one = 1U << format.mantissa_bits;
  const double magnitude = std::ldexp((pattern & (one - 1)) + (exponent > 0 ? one : 0),
                                      std::max(exponent, 1) - format.bias - format.mantissa_bits);
  return (pattern & sign) != 0 ? -magnitude : magnitude;
}

}  // namespace cam::onnx
