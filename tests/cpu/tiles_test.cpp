#include <cmath>

#include "cpu/harness.h"
#include "passes/pipeline.h"
#include "support/random_graph.h"

namespace cam::test {
namespace {

const std::vector<std::string> kIntegers = {"i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"};

// Random bytes reach every corner of an integer type.
Tensor random_bits(DataType type, int64_t count, uint64_t seed) {
  Tensor tensor(type, {count});
  std::mt19937_64 engine(seed);
  for (int64_t i = 0; i < count; ++i) {
    const auto bits = static_cast<int64_t>(engine());
    tensor.set_integer(i, i % 2 == 0 ? bits : bits % 4);
  }
  if (is_integer(type)) tensor.set_integer(1, static_cast<int64_t>(uint64_t{1} << (8 * byte_size(type) - 1)));
  return tensor;
}

TEST(CpuTiles, FloatFunctionsAreCloseAtEveryMagnitude) {
  std::vector<double> values = {0, 1, -1, 0.5, 1.5, 2.5, -2.5, 88.5, -87, 100, -120, NAN, INFINITY};
  for (double x = 1e-6; x < 80; x *= 1.07) values.insert(values.end(), {x, -x});
  const Tensor x = Tensor::of_doubles(DataType::kF32, {std::ssize(values)}, values);
  for (auto f = ir::Scalar::kNeg; f <= ir::Scalar::kSoftplus; f = static_cast<ir::Scalar>(static_cast<int>(f) + 1)) {
    const Loaded loaded(ir::parse(str("input x: f32[{}]\ny = {} x\noutput y", x.count(), f)));
    const Tensor got = loaded.run({x})[0];
    const Tensor want = ir::interpret(*loaded.graph, {x})[0];
    const double floor =
        f == ir::Scalar::kGelu || f == ir::Scalar::kGeluTanh || f == ir::Scalar::kHardSwish ? 4e-7 : 1e-35;
    for (int64_t i = 0; i < x.count(); ++i) {
      const double a = got.get_double(i);
      const double b = want.get_double(i);
      if (a == b || (std::isnan(a) && std::isnan(b))) continue;
      EXPECT_NEAR(a, b, 2e-6 * std::fabs(b) + floor) << to_string(f) << " of " << values[i];
    }
  }
}

TEST(CpuTiles, IntegerArithmeticIsExact) {
  for (const std::string& type : kIntegers) {
    std::string text = str("input a: {0}[300], b: {0}[300]\n", type);
    std::string outputs = "output a";
    for (const char* op : {"add", "sub", "mul", "div", "mod", "rem", "pow", "min", "max", "and", "or", "xor",
                           "shift_left", "shift_right", "equal", "less", "less_equal"}) {
      text += str("y_{0} = {0} a, b\n", op);
      outputs += str(", y_{}", op);
    }
    for (const char* op : {"neg", "abs", "sign", "not", "relu"}) {
      text += str("y_{0} = {0} a\n", op);
      outputs += str(", y_{}", op);
    }
    const DataType element = *parse_data_type(type);
    Tensor b = random_bits(element, 300, 2);
    b.set_integer(1, -1);
    expect_matches(Loaded(ir::parse(text + outputs)), {random_bits(element, 300, 1), b});
  }
}

TEST(CpuTiles, CastsBetweenEveryPairOfTypes) {
  const Tensor floats = Tensor::of_doubles(
      DataType::kF64, {14}, {0, 0.7, -0.7, 3e-6, 127.6, -129, 255.5, 300, 7e4, 3e9, -1e19, 2e19, NAN, INFINITY});
  for (int from = 0; from <= static_cast<int>(DataType::kF64); ++from) {
    const auto type = static_cast<DataType>(from);
    std::string text = str("input x: {}[14]\n", short_name(type));
    std::string outputs = "output x";
    for (int to = 0; to <= static_cast<int>(DataType::kF64); ++to) {
      text += str("y{}: {} = cast x\n", to, short_name(static_cast<DataType>(to)));
      outputs += str(", y{}", to);
    }
    const Tensor x = is_float(type) ? floats.converted(type) : random_bits(type, 14, from);
    expect_matches(Loaded(ir::parse(text + outputs)), {x}, 0);
  }
}

TEST(CpuTiles, QuantizesAndDequantizes) {
  expect_matches(R"(input x: f32[5,40]
                    q = quantize x, f32(0.005), i8(3)
                    y = dequantize q, f32(0.005), i8(3)
                    output q, y)");
}

TEST(CpuTiles, ReducesAnyAxesOfRandomShapes) {
  for (int seed = 0; seed < 80; ++seed) {
    Dice dice(seed);
    const auto size = [&] { return dice(0, 3) == 0 ? dice(17, 70) : dice(1, 5); };
    const std::string type = dice.pick({"f32", "f32", "f16", "f64", "i32", "i64", "u8"});
    const std::string reduction = dice.pick({"sum", "min", "max", "arg_min", "arg_max"});
    expect_matches(str("input x: {}[{},{},{}]\ny = reduce x reduction={} axes=[{}]\noutput y", type, size(), size(),
                       size(), reduction, dice.pick({"0", "1", "2", "0,1", "0,2", "1,2", "0,1,2"})));
  }
}

TEST(CpuTiles, NormalisesRowsLongerThanATile) {
  for (const int length : {1, 7, 768, 5000}) {
    expect_matches(str("input x: f32[3,{}]\ny = softmax x axis=1\nz = normalize x axes=[1]\noutput y, z", length));
    expect_matches(str("input x: f32[{},3]\ny = softmax x axis=0\nz = normalize x axes=[0]\noutput y, z", length));
  }
}

TEST(CpuTiles, ReducesNothingToTheIdentity) {
  for (const char* range : {"0:1:1", "0:4:9"}) {
    expect_matches(str("symbol n {}\ninput x: f32[3,n]\ns = reduce x reduction=sum axes=[1]\n"
                       "m = reduce x reduction=max axes=[1]\noutput s, m",
                       range),
                   {{{"n", 0}}});
  }
}

TEST(CpuTiles, FollowsIndexMaps) {
  for (const char* mode : {"constant", "edge", "reflect", "wrap"}) {
    expect_matches(str(R"(input x: f16[n,37,45]
                          t = transpose x order=[2,0,1]
                          s = slice t starts=[44,0,1] steps=[-2,1,3] shape=[20,n,12]
                          p = pad s, f16(0.5) before=[2,0,3] after=[1,0,4] mode={}
                          r = reshape p shape=[19,n*23]
                          c = concat r, r axis=1
                          output t, c)",
                       mode));
  }
}

TEST(CpuTiles, GathersRowsAndElements) {
  expect_matches(R"(input table: f32[50,33], ids: i64[n,1], each: i32[50,9]
                    rows = gather table, ids sources=[-1,1] shape=[n,33]
                    picks = gather table, each sources=[0,-1] shape=[50,9]
                    output rows, picks)",
                 {.ranges = {{"ids", {-50, 49}}, {"each", {-33, 32}}}});
}

TEST(CpuTiles, ReportsAnIndexOutsideItsTableOnce) {
  const Loaded loaded(
      ir::parse("input t: f32[4,9], i: i64[1,1]\nlookup = gather t, i sources=[-1,1] shape=[1,9]\noutput lookup"));
  const Tensor table = random_tensor(DataType::kF32, {4, 9}, 1);
  for (const int64_t index : {int64_t{4}, int64_t{-5}, INT64_MAX, INT64_MIN}) {
    try {
      loaded.run({table, Tensor::of_integers(DataType::kI64, {1, 1}, {index})});
      ADD_FAILURE() << index;
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::kIndexOutOfRange);
      EXPECT_NE(std::string(error.what()).find("lookup"), std::string::npos);
    }
  }
  expect_matches(loaded, {table, Tensor::of_integers(DataType::kI64, {1, 1}, {3})});
}

TEST(CpuTiles, RandomGraphsMatchTheInterpreter) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    ir::Graph graph = random_graph(seed);
    if (seed % 2 == 0) graph = passes::simplify(std::move(graph));
    const Loaded loaded(std::move(graph));
    Dice dice(seed);
    for (int run = 0; run < 2; ++run) {
      expect_matches(loaded, random_inputs(*loaded.graph, {{{"n", dice(1, 4)}, {"t", dice(3, 9)}}, seed}), 1e-3);
    }
  }
}

}  // namespace
}  // namespace cam::test
