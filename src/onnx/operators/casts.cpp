// Changes of type, including to the types that the IR holds widened.
#include <cmath>

#include "onnx/call.h"
#include "onnx/operators/shared.h"

namespace cam::onnx {
namespace {

constexpr double kExponentMask = 0x7f800000;

// The largest power of two that is at most |x|, after `carry` is added to its float32 bits.
Expr leading_power(Expr x, double carry = 0) {
  return bitcast((bitcast(abs(x), DataType::kU32) + carry) & kExponentMask, DataType::kF32);
}

Expr round_to_small_float(Expr x, const SmallFloat& format, bool saturates) {
  const Expr bounded = clamp(x, -2 * format.largest, 2 * format.largest);
  const Expr step = maximum(leading_power(bounded), std::ldexp(1, 1 - format.bias)) / (1 << format.mantissa_bits);
  const Expr rounded = map(Scalar::kRound, bounded / step) * step;
  if (format.nan == SmallFloat::Nan::kNone) {
    return where(map(Scalar::kIsNan, x), 0, clamp(rounded, -format.largest, format.largest));
  }
  const Expr fitted =
      saturates ? clamp(rounded, -format.largest, format.largest) : where(abs(rounded) > format.largest, NAN, rounded);
  return where(equal(fitted, 0), 0, fitted);
}

Expr round_to_power_of_two(const Call& call, Expr x, const SmallFloat& format, bool saturates) {
  const std::string_view mode = call.choice("round_mode", {"up", "down", "nearest"});
  const double half = mode == "nearest" ? 0x400000 : 0;
  const Expr rounded = maximum(leading_power(x, mode == "up" ? 0x7fffff : half), std::ldexp(1, -format.bias));
  const Expr fitted = saturates ? minimum(rounded, format.largest) : where(rounded > format.largest, NAN, rounded);
  return where(map(Scalar::kIsNan, x), NAN, fitted);
}

// The IR's cast to an 8-bit float saturates. Here what would round past the largest value becomes NaN or infinity.
Expr overflow_to_float8(Expr x, DataType type) {
  const bool has_infinity = type == DataType::kF8E5M2;
  const Expr overflows = has_infinity ? abs(x) >= 61440 : abs(x) > 464;
  const Expr bits = bitcast(x.cast(type), DataType::kU8);
  // In both formats that code follows the code of the largest value.
  return bitcast(where(overflows, bits + 1, bits), type);
}

Items cast(Call& call) { return {convert(call, call.input(0), element_type(call.integer("to"), "its result"))}; }

Items cast_like(Call& call) {
  const ElementType* narrow = call.item(1).narrow;
  return {convert(call, call.input(0), narrow != nullptr ? *narrow : element_type(call.input(1).type()))};
}

Items bit_cast(Call& call) {
  const ElementType& type = element_type(call.integer("to"), "its result");
  if (type.is_widened() || call.item(0).narrow != nullptr) call.decline("it works only on types of whole bytes");
  const Expr x = call.input(0);
  if (type.held_as == DataType::kBool) return {bitcast(x, DataType::kU8).cast(DataType::kBool)};
  return {bitcast(x.type() == DataType::kBool ? x.cast(DataType::kU8) : x, type.held_as)};
}

constexpr Operator kOperators[] = {
    {.op = "BitCast", .since = 26, .lower = bit_cast},
    {.op = "Cast", .since = 6, .lower = cast, .note = "Not to or from strings."},
    {.op = "CastLike", .since = 15, .inputs = 2, .lower = cast_like},
};

}  // namespace

Item convert(const Call& call, Expr x, const ElementType& type) {
  const bool saturates = call.flag("saturate", true);
  if (!type.is_widened()) {
    const bool is_float8 = is_float(type.held_as) && type.bits == 8;
    return is_float8 && !saturates ? overflow_to_float8(x.as_float(), type.held_as) : x.cast(type.held_as);
  }
  if (!is_float(type.held_as)) {
    const auto lowest = static_cast<double>(type.lowest());
    // ONNX leaves a float that does not fit undefined. Here it becomes 0.
    if (is_float(x.type())) x = where((x.widened() > lowest - 1) & (x.widened() < lowest + (1 << type.bits)), x, 0);
    return typed_item(((x.cast(DataType::kI32) - lowest) % (1 << type.bits) + lowest).cast(type.held_as), type);
  }
  x = x.cast(DataType::kF32);
  return typed_item(type.is_exponent_only() ? round_to_power_of_two(call, x, type.small_float, saturates)
                                            : round_to_small_float(x, type.small_float, saturates),
                    type);
}

Operators cast_operators() { return kOperators; }

}  // namespace cam::onnx
