// Operators that make a tensor from attributes or sizes.
#include <algorithm>
#include <bit>
#include <numbers>

#include "onnx/call.h"
#include "onnx/importer.h"
#include "onnx/operators/shared.h"

namespace cam::onnx {
namespace {

Items constant(Call& call) {
  for (const std::string_view name : {"value", "sparse_value"}) {
    if (call.has(name)) return {call.tensor(name)};
  }
  if (call.has("value_int")) return {call.value_of(call.integer("value_int"))};
  if (call.has("value_ints")) return {call.list_of(ir::to_shape(call.integers("value_ints")))};
  if (call.has("value_float")) return {call.scalar(DataType::kF32, call.number("value_float"))};
  if (call.has("value_floats")) {
    const std::vector<double> values = call.numbers("value_floats");
    return {call.wrap(call.builder().constant(Tensor::of_doubles(DataType::kF32, {std::ssize(values)}, values)))};
  }
  if (call.has("value_string") || call.has("value_strings")) call.decline("it holds strings, which are not supported");
  call.refuse("it has no value");
}

Items constant_of_shape(Call& call) {
  Item filled = call.has("value") ? call.tensor("value") : call.scalar(DataType::kF32, 0);
  filled.tensor = filled.tensor.scalar().expand(call.dims(call.input(0)));
  return {filled};
}

Dim range_count(const Call& call, Expr start, Expr limit, Expr delta) {
  const std::optional<Shape> known = call.known_dims(stack({start, limit, delta}, 0));
  if (known && (*known)[2].is(0)) call.refuse("its step is 0");
  if (known && (*known)[2].is_constant()) {
    const int64_t step = std::max((*known)[2].value(), -INT64_MAX);
    const Dim span = (*known)[1] - (*known)[0];
    return ir::ceil_div(ir::max(step > 0 ? span : -span, 0), std::abs(step));
  }
  const auto wide = [](Expr x) { return x.cast(DataType::kF64); };
  return call.dim(maximum(map(Scalar::kCeil, (wide(limit) - wide(start)) / wide(delta)), 0));
}

Items range(Call& call) {
  const Expr start = call.input(0).scalar().widened();
  const Expr delta = call.input(2).scalar().widened();
  Expr values = call.iota(range_count(call, start, call.input(1).scalar().widened(), delta), 0, 1, start.type());
  const auto is = [&](Expr x, double number) {
    return call.constant(x) != nullptr && call.constant(x)->get_double(0) == number;
  };
  if (!is(delta, 1)) values = values * delta;
  if (!is(start, 0)) values = values + start;
  return {values.cast(call.input(0).type())};
}

Items eye_like(Call& call) {
  const Expr x = call.input_of_rank(0, 2);
  const Expr offset = call.iota(x.dim(1), 1, 2) - call.iota(x.dim(0), 0, 2);
  return {convert(call, equal(offset, call.value_of(call.integer("k", 0))), call.type_attribute("dtype", x.type()))};
}

// In (0, 1). Each element is SplitMix64 of its place, so every run and every device draws the same numbers.
Expr uniform(const Call& call, const Shape& shape, uint64_t stream) {
  if (stream == 0) {
    call.importer().warnings.push_back(
        str("node '{}' ({}) draws the same random numbers in every run. For new ones "
            "each time, make them an input of the model",
            call.node().name, call.node().op_type));
  }
  const auto word = [&](uint64_t value) { return bitcast(call.value_of(static_cast<int64_t>(value)), DataType::kU64); };
  const auto shifted = [](Expr x, double bits) { return pointwise(Scalar::kShiftRight, {x, bits}); };
  const auto mixed = [&](Expr x, int bits) { return pointwise(Scalar::kXor, {x, shifted(x, bits)}); };
  const uint64_t seed = std::bit_cast<uint64_t>(call.number("seed", call.node().source + 1.0)) + (stream << 40);
  Expr state = (call.iota(ir::element_count(shape), 0, 1, DataType::kU64) + word(seed)) * word(0x9e3779b97f4a7c15);
  state = mixed(state, 30) * word(0xbf58476d1ce4e5b9);
  state = mixed(state, 27) * word(0x94d049bb133111eb);
  return ((shifted(mixed(state, 31), 41).cast(DataType::kF32) + 0.5) * 0x1p-23).reshape(shape);
}

Shape random_shape(const Call& call) {
  return call.has_input(0) ? call.input(0).shape() : ir::to_shape(call.integers("shape"));
}

Items as_random_type(const Call& call, Expr values) {
  return {
      convert(call, values, call.type_attribute("dtype", call.has_input(0) ? call.input(0).type() : DataType::kF32))};
}

Items random_uniform(Call& call) {
  const double low = call.number("low", 0);
  return as_random_type(call, uniform(call, random_shape(call), 0) * (call.number("high", 1) - low) + low);
}

// The Box-Muller transform.
Items random_normal(Call& call) {
  const Expr radius = sqrt(-2 * log(uniform(call, random_shape(call), 0)));
  const Expr normal = radius * map(Scalar::kCos, uniform(call, random_shape(call), 1) * (2 * std::numbers::pi));
  return as_random_type(call, normal * call.number("scale", 1) + call.number("mean", 0));
}

Items bernoulli(Call& call) {
  return as_random_type(call, uniform(call, random_shape(call), 0) < call.input(0).as_float());
}

// The largest of the logits plus Gumbel noise is distributed as their softmax.
Items multinomial(Call& call) {
  const Expr logits = call.input_of_rank(0, 2).as_float().unsqueeze(1);
  const Expr noise = log(-log(uniform(call, {logits.dim(0), call.positive("sample_size", 1), logits.dim(2)}, 0)));
  const Expr drawn = (logits - noise).reduce(Reduction::kArgMax, {2}).squeeze(2);
  return {convert(call, drawn, call.type_attribute("dtype", DataType::kI32))};
}

constexpr std::string_view kRepeats = "Every run draws the same numbers.";

constexpr Operator kOperators[] = {
    {.op = "Bernoulli", .since = 15, .lower = bernoulli, .note = kRepeats},
    {.op = "Constant", .inputs = 0, .lower = constant},
    {.op = "ConstantOfShape", .since = 9, .lower = constant_of_shape, .sizes = operands(0)},
    {.op = "EyeLike", .since = 9, .lower = eye_like},
    {.op = "Multinomial", .since = 7, .lower = multinomial, .note = kRepeats},
    {.op = "RandomNormal", .inputs = 0, .lower = random_normal, .note = kRepeats},
    {.op = "RandomNormalLike", .lower = random_normal, .note = kRepeats},
    {.op = "RandomUniform", .inputs = 0, .lower = random_uniform, .note = kRepeats},
    {.op = "RandomUniformLike", .lower = random_uniform, .note = kRepeats},
    {.op = "Range", .since = 11, .inputs = 3, .lower = range, .sizes = operands(0, 1, 2)},
};

}  // namespace

Operators generator_operators() { return kOperators; }

}  // namespace cam::onnx
