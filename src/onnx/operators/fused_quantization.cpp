// What ONNX Runtime's quantisers and its optimiser make of the standard's quantised operators.
#include "onnx/operators/restate.h"
#include "onnx/operators/shared.h"

namespace cam::onnx {
namespace {

// ---- One scale and one zero point for a whole tensor

// The operand at `place`, which its scale and zero point follow.
Expr dequantized(const Call& call, int place) {
  const Expr q = call.input(place);
  const Expr zero = call.has_input(place + 2) ? call.input(place + 2).scalar() : q.filled({}, 0);
  return pointwise(Scalar::kDequantize, {q, call.input(place + 1).scalar(), zero});
}

// With the scale at `place` and the zero point after it, which defaults to a zero of the type of `like`.
Expr quantized(const Call& call, Expr x, int place, Expr like) {
  const Expr zero = call.has_input(place + 1) ? call.input(place + 1).scalar() : like.filled({}, 0);
  return pointwise(Scalar::kQuantize, {x, call.input(place).scalar(), zero});
}

Items linear_leaky_relu(Call& call) {
  return {quantized(call, restate(call, "LeakyRelu", {dequantized(call, 0)})[0].tensor, 3, call.input(0))};
}

Items linear_softmax(Call& call) {
  const Expr y = restate(call, "Softmax", {dequantized(call, 0)}, call.positive("opset"))[0].tensor;
  return {quantized(call, y, 3, call.input(0))};
}

Items linear_average_pool(Call& call) {
  const bool is_last = call.flag("channels_last");
  const Expr x = dequantized(call, 0);
  const Expr y = restate(call, "AveragePool", {is_last ? channels_first(x) : x})[0].tensor;
  return {quantized(call, is_last ? channels_last(y) : y, 3, call.input(0))};
}

Items linear_concat(Call& call) {
  Exprs parts;
  for (int place = 2; place < call.input_count(); place += 3) parts.push_back(dequantized(call, place));
  return {quantized(call, concat(parts, call.integer("axis")), 0, call.input(2))};
}

Items linear_where(Call& call) {
  return {quantized(call, where(call.input(0), dequantized(call, 1), dequantized(call, 4)), 7, call.input(1))};
}

// ---- Products of 8-bit integers that give floats

struct Factor {
  Item values, scale, zero;
};

Expr float_product(const Call& call, const Factor& a, const Factor& b, const Item& bias) {
  const Expr sums = restate(call, "MatMulInteger", {a.values, b.values, a.zero, b.zero})[0].tensor;
  const Expr y = sums.cast(DataType::kF32) * (a.scale.tensor.widened() * b.scale.tensor);
  return (bias.tensor ? y + bias.tensor : y).cast(b.scale.tensor.type());
}

Items integer_mat_mul_to_float(Call& call) {
  return {float_product(call, {call.item(0), call.input(2), call.item(4)}, {call.item(1), call.input(3), call.item(5)},
                        call.item(6))};
}

Items dynamic_mat_mul(Call& call) {
  const Items a = restate(call, "DynamicQuantizeLinear", {call.item(0)});
  return {float_product(call, {a[0], a[1], a[2]}, {call.item(1), call.input(2), call.item(3)}, call.item(4))};
}

// The weights are [directions, inputs, gates], with a scale for each direction and perhaps for each gate.
Expr recurrent_weights(const Call& call, int place, int scale_place) {
  const Expr q = call.input_of_rank(place, 3);
  const auto parameter = [&](int k) {
    return call.input(k).reshape({q.dim(0), 1, ir::floor_div(call.input(k).count(), q.dim(0))}).as_float();
  };
  return ((q.as_float() - parameter(scale_place + 1)) * parameter(scale_place)).transpose({0, 2, 1});
}

Items dynamic_lstm(Call& call) {
  Items inputs{call.item(0), recurrent_weights(call, 1, 8), recurrent_weights(call, 2, 10)};
  for (int place = 3; place < 8; ++place) inputs.push_back(call.item(place));
  return restate(call, "LSTM", inputs);
}

Items quantized_attention(Call& call) {
  const auto real = [&](int place, int scale_place, int zero_place) {
    const Expr x = call.input(place).as_float();
    return (call.has_input(zero_place) ? x - call.input(zero_place).as_float() : x) * call.input(scale_place);
  };
  const DataType type = call.input(2).type();
  const Items inputs{real(0, 3, 6).cast(type), real(1, 4, 7).cast(type), call.item(2), call.item(5), call.item(8)};
  return restate(call, "Attention", inputs, 1, kMicrosoft);
}

// Operands 2 to 6 are the three tables, the gain and the shift. Their scales start at 8, and their zero points at 13.
Items quantized_embeddings(Call& call) {
  Items inputs{call.item(0), call.item(1)};
  for (int place = 2; place <= 6; ++place) {
    inputs.emplace_back();
    if (!call.has_input(place)) continue;
    inputs.back() = (call.input(place).as_float() - call.input(place + 11).as_float()) * call.input(place + 6);
  }
  inputs.push_back(call.item(7));
  return restate(call, "EmbedLayerNormalization", inputs, 1, kMicrosoft);
}

// ---- Weights of a few bits, with a scale for each block

int64_t bits_of(const Call& call) {
  const int64_t bits = call.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) call.decline("'bits' is {}; it must be 2, 4 or 8", bits);
  return bits;
}

// The first `count` numbers along the last axis, where each byte holds several, the lowest first.
Expr unpacked(const Call& call, Expr bytes, int64_t bits, const Dim& count) {
  if (bytes.type() != DataType::kU8) call.refuse("packed numbers must be uint8, not {}", bytes.type());
  if (bits == 8) return bytes.slice(-1, 0, count);
  Shape shifts;
  for (int64_t shift = 0; shift < 8; shift += bits) shifts.emplace_back(shift);
  const Expr shifted = pointwise(Scalar::kShiftRight, {bytes.unsqueeze(-1), call.list_of(shifts).cast(DataType::kU8)});
  return (shifted & static_cast<double>((1 << bits) - 1)).merge_axes(-2, -1).slice(-1, 0, count);
}

// A parameter of each block, for each of the `count` elements along `axis`.
Expr for_each_element(Expr blocks, int axis, int64_t block_size, const Dim& count) {
  Shape shape = blocks.unsqueeze(axis + 1).shape();
  shape[axis + 1] = block_size;
  return blocks.unsqueeze(axis + 1).expand(shape).merge_axes(axis, axis + 1).slice(axis, 0, count);
}

Items block_mat_mul(Call& call) {
  if (call.flag("weight_prepacked"))
    call.decline("weights that are packed for one of ONNX Runtime's kernels are not supported");
  const int64_t bits = bits_of(call);
  const Dim depth = call.positive("K");
  const Dim columns = call.positive("N");
  const int64_t block_size = call.positive("block_size");
  const Dim blocks = ir::ceil_div(depth, block_size);
  const auto rows = [&](int place) {
    return call.input(place).reshape({columns, ir::floor_div(call.input(place).count(), columns)});
  };
  const auto spread = [&](Expr x) {
    return call.has_input(4) ? x.take(call.input(4).slice(0, 0, depth), 1) : for_each_element(x, 1, block_size, depth);
  };
  Operand zero = static_cast<double>(1 << (bits - 1));
  if (call.has_input(3)) {
    zero = spread((is_float(call.input(3).type()) ? rows(3) : unpacked(call, rows(3), bits, blocks)).as_float());
  }
  const Expr weights = (unpacked(call, rows(1), bits, depth).as_float() - zero) * spread(rows(2));
  const Expr y = matmul_transposed(call.input(0), weights.cast(call.input(0).type()));
  return {call.has_input(5) ? y + call.input(5) : y};
}

// Only the rows that are asked for are expanded, so a table stays as small as it is in the file.
Items block_gather(Call& call) {
  const Expr data = call.input(0);
  const int gathered = data.axis(call.integer("gather_axis", 0));
  const int blocked = data.axis(call.integer("quantize_axis", 1));
  const int64_t block_size = call.integer("block_size", 128);
  if (!is_integer(data.type()) || block_size < 1) call.decline("only blocks of integers are supported");
  const bool is_packed = data.type() == DataType::kU8 && call.item(0).narrow == nullptr;
  const int64_t bits = is_packed ? bits_of(call) : 8;
  const auto widen = [&](Expr x, const Dim& count) { return is_packed ? unpacked(call, x, bits, count) : x; };
  const Expr indices = call.input(1);
  const Expr values = widen(data.take(indices, gathered), is_packed ? data.dim(-1) * (8 / bits) : Dim());
  const auto parameter = [&](Expr x) {
    if (gathered == blocked) return for_each_element(x, blocked, block_size, data.dim(blocked)).take(indices, gathered);
    const int axis = blocked < gathered ? blocked : blocked + indices.rank() - 1;
    return for_each_element(x.take(indices, gathered), axis, block_size, values.dim(axis));
  };
  Operand zero = is_packed ? static_cast<double>(1 << (bits - 1)) : 0.0;
  if (call.has_input(3)) zero = parameter(widen(call.input(3), call.input(2).dim(-1))).as_float();
  return {((values.as_float() - zero) * parameter(call.input(2))).cast(call.input(2).type())};
}

constexpr std::string_view kInFloats = "Computed in floating point.";

constexpr Operator kOperators[] = {
    {.op = "DynamicQuantizeLSTM",
     .inputs = 3,
     .most_inputs = 12,
     .lower = dynamic_lstm,
     .domain = kMicrosoft,
     .note = kInFloats},
    {.op = "DynamicQuantizeMatMul", .inputs = 3, .most_inputs = 5, .lower = dynamic_mat_mul, .domain = kMicrosoft},
    {.op = "GatherBlockQuantized",
     .inputs = 3,
     .most_inputs = 4,
     .lower = block_gather,
     .domain = kMicrosoft,
     .note = "Of integers. An index out of range fails the run."},
    {.op = "MatMulIntegerToFloat",
     .inputs = 4,
     .most_inputs = 7,
     .lower = integer_mat_mul_to_float,
     .domain = kMicrosoft},
    {.op = "MatMulNBits",
     .inputs = 3,
     .most_inputs = 6,
     .lower = block_mat_mul,
     .domain = kMicrosoft,
     .note = "The weights are expanded to floats."},
    {.op = "QAttention",
     .inputs = 5,
     .most_inputs = 9,
     .lower = quantized_attention,
     .domain = kMicrosoft,
     .note = kInFloats},
    {.op = "QEmbedLayerNormalization",
     .most_inputs = 18,
     .lower = quantized_embeddings,
     .domain = kMicrosoft,
     .note = kInFloats},
    {.op = "QLinearAveragePool", .inputs = 2, .most_inputs = 5, .lower = linear_average_pool, .domain = kMicrosoft},
    {.op = "QLinearConcat", .inputs = 5, .most_inputs = kAny, .lower = linear_concat, .domain = kMicrosoft},
    {.op = "QLinearLeakyRelu", .inputs = 2, .most_inputs = 5, .lower = linear_leaky_relu, .domain = kMicrosoft},
    {.op = "QLinearSoftmax", .inputs = 2, .most_inputs = 5, .lower = linear_softmax, .domain = kMicrosoft},
    {.op = "QLinearWhere", .inputs = 9, .lower = linear_where, .domain = kMicrosoft},
};

}  // namespace

Operators fused_quantization_operators() { return kOperators; }

}  // namespace cam::onnx
