// The interpreter against values worked out from the operators' definitions.
#include "ir/interpreter.h"

#include <gtest/gtest.h>

#include "support/graphs.h"

namespace cam::ir {
namespace {

// `statements` define y.
void expect_value(const std::string& statements, const std::string& constant) {
  const std::vector<Tensor> results =
      interpret(parse(statements + "\nwant = constant " + constant + "\noutput y, want"), {});
  EXPECT_EQ(test::difference(results[0], results[1]), "") << statements;
}

TEST(Interpreter, IntegersAreExactAndWrap) {
  expect_value("a = constant i64[] {9007199254740993}\ny = add a, 2", "i64[] {9007199254740995}");
  expect_value("a = constant i8[2] {127, -128}\ny = add a, a", "i8[2] {-2, 0}");
  const std::string pair = "a = constant i32[4] {7, -7, 7, 5}\nb = constant i32[4] {2, 2, -2, 0}\n";
  expect_value(pair + "y = div a, b", "i32[4] {3, -3, -3, 0}");
  expect_value(pair + "y = mod a, b", "i32[4] {1, 1, -1, 0}");
  expect_value(pair + "y = rem a, b", "i32[4] {1, -1, 1, 0}");
  expect_value(pair + "y = pow a, b", "i32[4] {49, 49, 0, 1}");
}

TEST(Interpreter, CastsSaturateAndHalvesRoundToEven) {
  expect_value("a = constant f32[4] {-1.9, 300, nan, -inf}\ny: i8 = cast a", "i8[4] {-1, 127, 0, -128}");
  expect_value("a = constant f32[4] {1, 3, 5, 900}\ny = quantize a, f32(2), u8(10)", "u8[4] {10, 12, 12, 255}");
}

TEST(Interpreter, IndexMaps) {
  const std::string a = "a = constant f32[2,3] {1, 2, 3, 4, 5, 6}\n";
  expect_value(a + "y = transpose a order=[1,0]", "f32[3,2] {1, 4, 2, 5, 3, 6}");
  expect_value(a + "y = slice a starts=[1,2] steps=[1,-2] shape=[1,2]", "f32[1,2] {6, 4}");
  expect_value(a + "i = constant i64[2,1] {-1, 0}\ny = gather a, i sources=[0,-1] shape=[2,1]", "f32[2,1] {3, 4}");
  const std::string pad = "a = constant f32[3] {1, 2, 3}\ny = pad a, 9.0 before=[3] after=[1] mode=";
  expect_value(pad + "constant", "f32[7] {9, 9, 9, 1, 2, 3, 9}");
  expect_value(pad + "edge", "f32[7] {1, 1, 1, 1, 2, 3, 3}");
  expect_value(pad + "reflect", "f32[7] {2, 3, 2, 1, 2, 3, 2}");
  expect_value(pad + "wrap", "f32[7] {1, 2, 3, 1, 2, 3, 1}");
}

TEST(Interpreter, NanIsTheLargestAndTiesKeepTheirOrder) {
  const std::string a = "a = constant f32[4] {2, nan, 2, -1}\n";
  expect_value(a + "v, y = sort a count=3 descending=true", "i64[3] {1, 0, 2}");
  expect_value(a + "y = reduce a reduction=arg_max axes=[0]", "i64[1] {1}");
}

TEST(Interpreter, Windows) {
  const std::string x = "x = constant f32[1,3,1] {1, 2, 3}\nw = constant f32[1,2,1] {10, 1}\n";
  expect_value(x + "y = conv x, w before=[1] after=[0]", "f32[1,3,1] {1, 12, 23}");
  expect_value(x + "y = conv x, w transposed=true strides=[2] output=[6]", "f32[1,6,1] {10, 1, 20, 2, 30, 3}");
  expect_value(x + "y = pool x reduction=sum size=[2] before=[1]", "f32[1,4,1] {1, 3, 5, 3}");
}

TEST(Interpreter, CausalAttentionSeesOnlyThePast) {
  expect_value(
      "q = constant f32[1,1,3,1] {0}\nk = constant f32[1,1,2,1] {1}\nv = constant f32[1,1,2,1] {2, 6}\n"
      "y = attention q, k, v causal=true",
      "f32[1,1,3,1] {0, 2, 4}");
}

TEST(Interpreter, AnIndexOutsideItsAxisNamesTheNode) {
  try {
    interpret(parse("a = constant f32[2] {0}\ni = constant i64[1] {2}\nlookup = gather a, i sources=[-1] "
                    "shape=[1]\noutput lookup"),
              {});
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::kIndexOutOfRange);
    EXPECT_NE(std::string(error.what()).find("'lookup'"), std::string::npos);
  }
}

}  // namespace
}  // namespace cam::ir
