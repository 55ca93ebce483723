#include "base/tensor.h"

#include <bit>
#include <cmath>
#include <random>

#include "support/failure.h"

namespace cam::test {
namespace {

// Each code survives a round trip, and a value halfway between two neighbours goes to the even one.
template <class Bits>
void expect_rounds_to_even(Bits (*narrow)(float), float (*widen)(Bits), unsigned largest_code) {
  for (unsigned code = 0; code < largest_code; ++code) {
    const float middle = widen(code) + (widen(code + 1) - widen(code)) / 2;
    ASSERT_EQ(narrow(widen(code)), code);
    ASSERT_EQ(narrow(middle), code + code % 2);
    ASSERT_EQ(narrow(std::nextafter(middle, 0.0F)), code);
    ASSERT_EQ(widen(narrow(-widen(code))), -widen(code));
  }
  EXPECT_TRUE(std::isnan(widen(narrow(NAN))));
}

TEST(NarrowFloats, RoundToNearestEven) {
  expect_rounds_to_even(to_f16_bits, from_f16_bits, 0x7BFF);
  expect_rounds_to_even(to_bf16_bits, from_bf16_bits, 0x7F7F);
  expect_rounds_to_even(to_f8e4m3_bits, from_f8e4m3_bits, 0x7E);
  expect_rounds_to_even(to_f8e5m2_bits, from_f8e5m2_bits, 0x7B);
}

TEST(NarrowFloats, SixteenBitsOverflowAndEightSaturate) {
  EXPECT_EQ(from_f16_bits(to_f16_bits(65519)), 65504);
  EXPECT_EQ(from_f16_bits(to_f16_bits(65520)), INFINITY);
  EXPECT_EQ(from_f16_bits(1), 0x1p-24F);
  EXPECT_EQ(from_f8e4m3_bits(to_f8e4m3_bits(INFINITY)), 448);
  EXPECT_EQ(from_f8e5m2_bits(to_f8e5m2_bits(-1e9)), -57344);
}

TEST(Tensor, BulkConversionAgreesWithSingleElements) {
  Tensor floats(DataType::kF32, {(1 << 20) + 13});
  std::mt19937 random(1);
  for (float& value : floats.mutable_elements<float>()) value = std::bit_cast<float>(uint32_t(random()) & ~(1U << 23));
  for (const DataType type : {DataType::kF16, DataType::kBF16}) {
    const Tensor narrow = floats.converted(type);
    const Tensor wide = narrow.converted(DataType::kF32);
    Tensor one(type, {});
    for (int64_t i = floats.count() - 1; i >= 0; i -= i > (1 << 20) - 20 ? 1 : 97) {
      one.set_double(0, floats.get_double(i));
      ASSERT_EQ(wide.get_double(i), one.get_double(0)) << i;
    }
  }
}

TEST(Tensor, CastsSaturateFromFloatsAndWrapFromIntegers) {
  const Tensor floats = Tensor::of_doubles(DataType::kF32, {4}, {-300.5, -1.9, NAN, 1e30});
  EXPECT_TRUE(floats.converted(DataType::kI8) == Tensor::of_integers(DataType::kI8, {4}, {-128, -1, 0, 127}));
  EXPECT_EQ(floats.get_integer(3), INT64_MAX);
  const Tensor integers = Tensor::of_integers(DataType::kI64, {2}, {256, (int64_t{1} << 60) + 1});
  EXPECT_TRUE(integers.converted(DataType::kU8) == Tensor::of_integers(DataType::kU8, {2}, {0, 1}));
  EXPECT_EQ(integers.converted(DataType::kBool).get_integer(0), 1);
  EXPECT_EQ(integers.converted(DataType::kU64).get_integer(1), (int64_t{1} << 60) + 1);
}

TEST(Tensor, ADoubleIsRoundedOnlyOnce) {
  EXPECT_EQ(Tensor::of_doubles(DataType::kF16, {}, {2049 + 1e-9}).get_double(0), 2050);
}

TEST(Tensor, RefusesImpossibleShapes) {
  EXPECT_TRUE(fails_with([] { element_count({2, -3}); }, {"[2,-3]", "negative"}));
  EXPECT_TRUE(fails_with([] { element_count({INT64_MAX, 2}); }, {"too large"}));
  EXPECT_EQ(element_count({INT64_MAX, 2, 0}), 0);
}

}  // namespace
}  // namespace cam::test
