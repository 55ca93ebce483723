// Windows, Fourier transforms and the mel filter bank.
#include <numbers>

#include "onnx/call.h"
#include "onnx/operators/shared.h"

namespace cam::onnx {
namespace {

constexpr int64_t kLongestInFloat64 = 64;
constexpr double kTurn = 2 * std::numbers::pi;

Expr precise(const Call& call, const Dim& dim) { return call.value_of(dim, DataType::kF64); }

Items cosine_window(const Call& call, double constant, double first, double second) {
  const Dim size = call.dim(call.input(0));
  const Dim period = call.flag("periodic", true) ? size : size - 1;
  const Expr angle = call.iota(size, 0, 1, DataType::kF64) * kTurn / precise(call, period);
  const Expr window = constant - first * map(Scalar::kCos, angle) + second * map(Scalar::kCos, angle * 2);
  return {convert(call, window, call.type_attribute("output_datatype", DataType::kF32))};
}

Items hann_window(Call& call) { return cosine_window(call, 0.5, 0.5, 0); }

Items blackman_window(Call& call) { return cosine_window(call, 0.42, 0.5, 0.08); }

Items hamming_window(Call& call) {
  if (call.opset() < 29) return cosine_window(call, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(call, call.number("alpha", 0.54), call.number("beta", 0.46), 0);
}

// The transform of length `length` of [..., n, 1 or 2], as one matrix product. Gives [..., bins, 2].
Expr fourier(const Call& call, Expr x, const Dim& length, const Dim& bins, bool is_inverse) {
  const int64_t parts = call.fixed(x.dim(-1), "the size of the last axis");
  if (parts != 1 && parts != 2) call.refuse("the last axis of {} must have size 1 or 2", x.shape());
  const Dim used = ir::min(x.dim(-2), length);
  const Expr turns = (call.iota(used, 0, 2) * call.iota(bins, 1, 2) % call.value_of(length)).cast(DataType::kF64);
  const Expr angle = turns * (is_inverse ? kTurn : -kTurn) / precise(call, length);
  const Expr cosine = map(Scalar::kCos, angle);
  const Expr sine = map(Scalar::kSin, angle);
  Exprs rows{stack({cosine, sine}, 2)};
  if (parts == 2) rows.push_back(stack({-sine, cosine}, 2));
  // A short transform costs little in float64, and its bins that should cancel then do.
  const DataType type = length.range().max <= kLongestInFloat64 ? DataType::kF64 : compute_type(x.type());
  const Expr signal = x.slice(-2, 0, used).merge_axes(-2, -1).cast(type);
  const Expr y = matmul(signal, stack(rows, 1).reshape({used * parts, bins * 2}).cast(signal.type()));
  return (is_inverse ? y / call.value_of(length, y.type()) : y).split_axis(-1, {bins, 2}).cast(x.type());
}

// The bins that are left out mirror the others, so each bin but the first and the middle one counts twice.
Expr inverse_of_half_spectrum(const Call& call, Expr x, const Dim& length) {
  const Dim bins = ir::min(x.dim(-2), ir::floor_div(length, 2) + 1);
  const Expr bin = call.iota(bins, 0, 2);
  const Expr half = x.slice(-2, 0, bins);
  const Expr weighted = where(equal(bin, 0) | equal(bin * 2, call.value_of(length)), half, half * 2);
  return fourier(call, weighted, length, length, true).slice(-1, 0, 1);
}

Items dft(Call& call) {
  const int64_t given =
      call.has_input(2) ? call.constant_integer(2, "axis") : call.integer("axis", call.opset() < 20 ? 1 : -2);
  const int axis = call.input(0).axis(given);
  const Expr x = call.input(0).move_axis(axis, -2);
  const bool is_inverse = call.flag("inverse");
  const bool is_half = call.flag("onesided");
  Dim length = is_inverse && is_half ? (x.dim(-2) - 1) * 2 : x.dim(-2);
  if (call.has_input(1)) length = call.dim(call.input(1), {.min = 1});
  const Expr y = is_inverse && is_half
                     ? inverse_of_half_spectrum(call, x, length)
                     : fourier(call, x, length, is_half ? ir::floor_div(length, 2) + 1 : length, is_inverse);
  return {y.move_axis(-2, axis)};
}

Items stft(Call& call) {
  const Expr signal = call.input(0).rank() == 2 ? call.input(0).unsqueeze(2) : call.input_of_rank(0, 3);
  const Dim step = call.dim(call.input(1), {.min = 1});
  Dim length = call.has_input(2) ? call.input(2).count() : signal.dim(1);
  if (call.has_input(3)) length = call.dim(call.input(3), {.min = 1});
  call.require_at_most(length, signal.dim(1), "a frame of {0} samples does not fit a signal of {1}");
  const Dim count = ir::floor_div(signal.dim(1) - length, step) + 1;
  Expr frames = signal.take(call.iota(count, 0, 2) * call.value_of(step) + call.iota(length, 1, 2), 1);
  if (call.has_input(2)) frames = frames * call.input(2).reshape({length, 1});
  return {fourier(call, frames, length, call.flag("onesided", true) ? ir::floor_div(length, 2) + 1 : length, false)};
}

Items mel_weight_matrix(Call& call) {
  const Dim bands = call.dim(call.input(0));
  const Dim length = call.dim(call.input(1));
  const auto number = [&](int place) { return call.input(place).scalar().cast(DataType::kF64); };
  const auto mels = [&](int place) { return log(number(place) / 700 + 1); };
  const Expr step = (mels(4) - mels(3)) / precise(call, bands + 2);
  const auto edge = [&](int offset) {
    const Expr hertz = (exp((call.iota(bands, 1, 2, DataType::kF64) + offset) * step + mels(3)) - 1) * 700;
    return floor(hertz * precise(call, length + 1) / number(2));
  };
  const Expr bin = call.iota(ir::floor_div(length, 2) + 1, 0, 2, DataType::kF64);
  const Expr peak = edge(1);
  const Expr foot = where(bin < peak, edge(0), edge(2));
  const Expr weights =
      where(equal(bin, peak), 1, where(equal(foot, peak), 0, maximum((bin - foot) / (peak - foot), 0)));
  return {convert(call, weights, call.type_attribute("output_datatype", DataType::kF32))};
}

constexpr std::string_view kProduct = "A matrix product, so the work grows with the square of the length.";

constexpr Operator kOperators[] = {
    {.op = "BlackmanWindow", .since = 17, .lower = blackman_window, .sizes = operands(0)},
    {.op = "DFT", .since = 17, .most_inputs = 3, .lower = dft, .sizes = operands(1, 2), .note = kProduct},
    {.op = "HammingWindow", .since = 17, .lower = hamming_window, .sizes = operands(0)},
    {.op = "HannWindow", .since = 17, .lower = hann_window, .sizes = operands(0)},
    {.op = "MelWeightMatrix", .since = 17, .inputs = 5, .lower = mel_weight_matrix, .sizes = operands(0, 1)},
    {.op = "STFT",
     .since = 17,
     .inputs = 2,
     .most_inputs = 4,
     .lower = stft,
     .sizes = operands(1, 3),
     .note = kProduct},
};

}  // namespace

Operators signal_operators() { return kOperators; }

}  // namespace cam::onnx
