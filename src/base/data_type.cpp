#include "base/data_type.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <iterator>
#include <limits>

namespace cam {
namespace {

struct TypeFacts {
  std::string_view name, short_name;
  double largest;
};

constexpr TypeFacts kFacts[] = {
    {"bool", "bool", 1},
    {"int8", "i8", 127},
    {"uint8", "u8", 255},
    {"int16", "i16", 32767},
    {"uint16", "u16", 65535},
    {"int32", "i32", 2147483647.0},
    {"uint32", "u32", 4294967295.0},
    {"int64", "i64", 0x1p63},
    {"uint64", "u64", 0x1p64},
    {"float8_e4m3fn", "f8e4m3", 448},
    {"float8_e5m2", "f8e5m2", 57344},
    {"float16", "f16", 65504},
    {"bfloat16", "bf16", 0x1.FEp127},
    {"float32", "f32", std::numeric_limits<float>::max()},
    {"float64", "f64", std::numeric_limits<double>::max()},
};

constexpr uint32_t kSignBit = 0x80000000;
constexpr uint32_t kInfinityBits = 0x7F800000;

// The exponent and mantissa fields of a narrow format for a float's magnitude. Too large a value gives too large a
// code.
template <int kMantissaBits, int kBias>
uint32_t narrow_magnitude(uint32_t magnitude) {
  constexpr int kDropped = 23 - kMantissaBits;
  constexpr uint32_t kSmallestNormal = uint32_t{127 - kBias + 1} << 23;
  if (magnitude < kSmallestNormal) {
    // Adding a float whose last place is the format's smallest step makes the hardware do the rounding.
    constexpr uint32_t kAligner = kSmallestNormal + (uint32_t{kDropped} << 23);
    return std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + std::bit_cast<float>(kAligner)) - kAligner;
  }
  const uint32_t rounding = (1U << (kDropped - 1)) - 1 + ((magnitude >> kDropped) & 1);
  return (magnitude - (uint32_t{127 - kBias} << 23) + rounding) >> kDropped;
}

template <int kMantissaBits, int kBias>
float widen_finite(uint32_t code) {
  constexpr float kSmallestStep = std::bit_cast<float>(uint32_t{127 - kBias + 1 - kMantissaBits} << 23);
  if (code < (1U << kMantissaBits)) return static_cast<float>(code) * kSmallestStep;
  return std::bit_cast<float>((code << (23 - kMantissaBits)) + (uint32_t{127 - kBias} << 23));
}

const TypeFacts& facts(DataType type) { return kFacts[static_cast<int>(type)]; }

}  // namespace

std::string_view to_string(DataType type) { return facts(type).name; }
std::string_view short_name(DataType type) { return facts(type).short_name; }
double largest_finite(DataType type) { return facts(type).largest; }

std::optional<DataType> parse_data_type(std::string_view either_name) {
  for (size_t i = 0; i < std::size(kFacts); ++i) {
    if (kFacts[i].name == either_name || kFacts[i].short_name == either_name) return static_cast<DataType>(i);
  }
  return {};
}

uint16_t to_f16_bits(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & ~kSignBit;
  const uint32_t code = magnitude > kInfinityBits ? 0x7E00 : std::min(narrow_magnitude<10, 15>(magnitude), 0x7C00U);
  return ((bits & kSignBit) >> 16) | code;
}

uint16_t to_bf16_bits(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & ~kSignBit) > kInfinityBits) return (bits >> 16) | 0x40;
  return (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

uint8_t to_f8e4m3_bits(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & ~kSignBit;
  const uint32_t code = magnitude > kInfinityBits ? 0x7F : std::min(narrow_magnitude<3, 7>(magnitude), 0x7EU);
  return ((bits & kSignBit) >> 24) | code;
}

uint8_t to_f8e5m2_bits(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & ~kSignBit;
  const uint32_t code = magnitude > kInfinityBits ? 0x7F : std::min(narrow_magnitude<2, 15>(magnitude), 0x7BU);
  return ((bits & kSignBit) >> 24) | code;
}

float from_f16_bits(uint16_t bits) {
  const uint32_t code = bits & 0x7FFF;
  const float magnitude =
      code >= 0x7C00 ? std::bit_cast<float>(kInfinityBits | (code << 13)) : widen_finite<10, 15>(code);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

float from_bf16_bits(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

float from_f8e4m3_bits(uint8_t bits) {
  const uint32_t code = bits & 0x7F;
  const float magnitude = code == 0x7F ? std::numeric_limits<float>::quiet_NaN() : widen_finite<3, 7>(code);
  return (bits & 0x80) != 0 ? -magnitude : magnitude;
}

float from_f8e5m2_bits(uint8_t bits) { return from_f16_bits(bits << 8); }

}  // namespace cam
