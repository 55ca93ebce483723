// Element types, and conversions for those that C++ lacks.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace cam {

// The importer widens 4-bit and 2-bit integers to 8 bits, so every element has a whole number of bytes.
enum class DataType : uint8_t {
  kBool,  // One byte, 0 or 1.
  kI8,
  kU8,
  kI16,
  kU16,
  kI32,
  kU32,
  kI64,
  kU64,
  kF8E4M3,
  kF8E5M2,
  kF16,
  kBF16,
  kF32,
  kF64,
};

constexpr bool is_float(DataType type) { return type >= DataType::kF8E4M3; }
constexpr bool is_integer(DataType type) { return type != DataType::kBool && !is_float(type); }
constexpr bool is_unsigned(DataType type) {
  return type == DataType::kU8 || type == DataType::kU16 || type == DataType::kU32 || type == DataType::kU64;
}
constexpr int byte_size(DataType type) {
  constexpr int kSizes[] = {1, 1, 1, 2, 2, 4, 4, 8, 8, 1, 1, 2, 2, 4, 8};
  return kSizes[static_cast<int>(type)];
}

// The type in which arithmetic on `type` is done: floats narrower than 32 bits are only a storage format.
constexpr DataType compute_type(DataType type) { return is_float(type) && byte_size(type) < 4 ? DataType::kF32 : type; }

std::string_view to_string(DataType type);   // As NumPy spells it: "float32".
std::string_view short_name(DataType type);  // As the IR's text form spells it: "f32".
std::optional<DataType> parse_data_type(std::string_view either_name);
double largest_finite(DataType type);

// All round to nearest even. The 8-bit formats saturate; the 16-bit ones overflow to infinity.
uint16_t to_f16_bits(float value);
uint16_t to_bf16_bits(float value);
uint8_t to_f8e4m3_bits(float value);
uint8_t to_f8e5m2_bits(float value);
float from_f16_bits(uint16_t bits);
float from_bf16_bits(uint16_t bits);
float from_f8e4m3_bits(uint8_t bits);
float from_f8e5m2_bits(uint8_t bits);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace cam
