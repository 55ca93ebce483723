// Activation functions and softmax.
#include "onnx/call.h"
#include "onnx/operators/shared.h"

namespace cam::onnx {
namespace {

Expr float_input(const Call& call) {
  const Expr x = call.input(0);
  if (!is_float(x.type())) call.refuse("it takes floating-point numbers, not {}", x.type());
  return x;
}

template <Scalar scalar>
Items plain(Call& call) {
  return {map(scalar, float_input(call))};
}

Items relu(Call& call) { return {map(Scalar::kRelu, call.input(0))}; }

Expr gelu_of(const Call& call, Expr x) {
  return map(call.choice("approximate", {"none", "tanh"}) == "none" ? Scalar::kGelu : Scalar::kGeluTanh, x);
}

Expr swish_of(const Call& call, Expr x) {
  const double alpha = call.number("alpha", 1);
  return alpha == 1 ? map(Scalar::kSilu, x) : x * map(Scalar::kSigmoid, x * alpha);
}

Items gelu(Call& call) { return {gelu_of(call, float_input(call))}; }

Items swish(Call& call) { return {swish_of(call, float_input(call))}; }

template <Expr (*gate)(const Call&, Expr)>
Items gated(Call& call) {
  return {(gate(call, float_input(call).widened()) * call.input(1)).cast(call.input(0).type())};
}

Items leaky_relu(Call& call) {
  const Expr x = float_input(call);
  return {where(x < 0, x * call.number("alpha", 0.01F), x)};
}

Items prelu(Call& call) {
  const Expr x = call.input(0);
  return {where(x < 0, x * call.input(1), x)};
}

Expr elu_of(Expr x, double alpha) { return where(x < 0, (exp(x.widened()) - 1) * alpha, x).cast(x.type()); }

Items elu(Call& call) { return {elu_of(float_input(call), call.number("alpha", 1))}; }

Items selu(Call& call) {
  return {elu_of(float_input(call), call.number("alpha", 1.67326319217681884765625)) *
          call.number("gamma", 1.05070102214813232421875)};
}

Items celu(Call& call) {
  const Expr x = float_input(call);
  const double alpha = call.number("alpha", 1);
  return {where(x < 0, (exp(x.widened() / alpha) - 1) * alpha, x).cast(x.type())};
}

Items hard_sigmoid(Call& call) {
  return {clamp(float_input(call) * call.number("alpha", 0.2F) + call.number("beta", 0.5), 0, 1)};
}

Items thresholded_relu(Call& call) {
  const Expr x = float_input(call);
  return {where(x > call.number("alpha", 1), x, 0)};
}

Items softsign(Call& call) {
  const Expr x = float_input(call);
  return {x / (abs(x) + 1)};
}

Items mish(Call& call) {
  const Expr x = float_input(call);
  return {x * map(Scalar::kTanh, map(Scalar::kSoftplus, x))};
}

Items shrink(Call& call) {
  const Expr x = call.input(0).as_float();
  const double bias = call.number("bias", 0);
  const double lambda = call.number("lambd", 0.5);
  return {where(x < -lambda, x + bias, where(x > lambda, x - bias, 0)).cast(call.input(0).type())};
}

Items clip_between(Expr x, Expr low, Expr high) {
  if (low && high) return {clamp(x, low, high)};
  if (low) return {maximum(x, low)};
  return {high ? minimum(x, high) : x};
}

Items clip(Call& call) {
  const Expr x = call.input(0);
  const auto bound = [&](int place) { return call.has_input(place) ? call.input(place).scalar() : Expr(); };
  return clip_between(x, bound(1), bound(2));
}

Items clip_by_attributes(Call& call) {
  const Expr x = call.input(0);
  const auto bound = [&](std::string_view name) { return call.has(name) ? x.filled({}, call.number(name)) : Expr(); };
  return clip_between(x, bound("min"), bound("max"));
}

Expr softmax_along(Expr x, int axis) { return x.apply(ir::Softmax{axis, false}); }

Expr hardmax_along(Expr x, int axis) {
  const Expr places = x.with(x.builder().iota(x.dim(axis), axis, x.rank()));
  return equal(places, x.reduce(Reduction::kArgMax, {axis})).cast(x.type());
}

template <Expr (*along)(Expr, int)>
Items over_axis(Call& call) {
  const Expr x = call.input(0);
  return {along(x, x.axis(call.integer("axis", -1)))};
}

// Before opset 13, every axis from `axis` onward was normalised together.
template <Expr (*along)(Expr, int)>
Items over_trailing_axes(Call& call) {
  const Expr x = call.input(0);
  const int axis = x.axis(call.integer("axis", x.rank() > 1 ? 1 : 0));
  return {along(x.merge_axes(axis, -1), axis).reshape(x.shape())};
}

Items dropout(Call& call) {
  const Expr x = call.input(0);
  if (call.has_input(2)) {
    const Expr ratio = call.has_input(1) ? call.input(1) : call.scalar(DataType::kF32, 0.5);
    const Expr drops = call.input(2).cast(DataType::kBool) & (ratio > 0);
    call.require_equal(call.dim(drops, {0, 0, 1}), 0,
                       "in training mode it drops elements at random. Export the model in evaluation mode");
  }
  return {x, call.scalar(call.opset() < 10 ? x.type() : DataType::kBool, 1).expand(x.shape())};
}

constexpr Operator kOperators[] = {
    {.op = "Celu", .since = 12, .lower = celu},
    {.op = "Clip", .lower = clip_by_attributes},
    {.op = "Clip", .since = 11, .most_inputs = 3, .lower = clip},
    {.op = "Dropout", .since = 7, .most_inputs = 3, .lower = dropout, .note = "Not in training mode."},
    {.op = "Elu", .lower = elu},
    {.op = "GeGLU", .since = 29, .inputs = 2, .lower = gated<gelu_of>},
    {.op = "Gelu", .since = 20, .lower = gelu},
    {.op = "HardSigmoid", .lower = hard_sigmoid},
    {.op = "HardSwish", .since = 14, .lower = plain<Scalar::kHardSwish>},
    {.op = "Hardmax", .lower = over_trailing_axes<hardmax_along>},
    {.op = "Hardmax", .since = 13, .lower = over_axis<hardmax_along>},
    {.op = "LeakyRelu", .lower = leaky_relu},
    {.op = "LogSoftmax", .lower = over_trailing_axes<log_softmax>},
    {.op = "LogSoftmax", .since = 13, .lower = over_axis<log_softmax>},
    {.op = "Mish", .since = 18, .lower = mish},
    {.op = "PRelu", .since = 7, .inputs = 2, .lower = prelu},
    {.op = "Relu", .lower = relu},
    {.op = "Selu", .since = 6, .lower = selu},
    {.op = "Shrink", .since = 9, .lower = shrink},
    {.op = "Sigmoid", .lower = plain<Scalar::kSigmoid>},
    {.op = "Softmax", .lower = over_trailing_axes<softmax_along>},
    {.op = "Softmax", .since = 13, .lower = over_axis<softmax_along>},
    {.op = "Softplus", .lower = plain<Scalar::kSoftplus>},
    {.op = "Softsign", .lower = softsign},
    {.op = "SwiGLU", .since = 28, .inputs = 2, .lower = gated<swish_of>},
    {.op = "Swish", .since = 24, .lower = swish},
    {.op = "ThresholdedRelu", .lower = thresholded_relu},
};

}  // namespace

// ONNX asks that a log-probability near 0 be exact to its own digits, which ir::Softmax's logarithm is not.
Expr log_softmax(Expr x, int axis) {
  const Expr shifted = x.widened() - x.reduce(Reduction::kMax, {axis});
  return (shifted - log_sum_exp_of_shifted(shifted, {axis})).cast(x.type());
}

Operators activation_operators() { return kOperators; }

}  // namespace cam::onnx
