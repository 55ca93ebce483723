// The fused operators that ONNX Runtime's optimiser leaves in convolutional networks and diffusion models.
#include "onnx/operators/restate.h"
#include "onnx/operators/shared.h"

namespace cam::onnx {
namespace {

Expr activated(const Call& call, Expr x, std::vector<double> parameters) {
  const std::string_view name = call.text("activation", "");
  parameters.resize(2);
  const double alpha = parameters[0];
  const double beta = parameters[1];
  if (name.empty()) return x;
  if (name == "Relu") return map(Scalar::kRelu, x);
  if (name == "Sigmoid") return map(Scalar::kSigmoid, x);
  if (name == "Tanh") return map(Scalar::kTanh, x);
  if (name == "Softplus") return map(Scalar::kSoftplus, x);
  if (name == "HardSwish") return map(Scalar::kHardSwish, x);
  if (name == "Softsign") return x / (abs(x) + 1);
  if (name == "LeakyRelu") return where(x < 0, x * alpha, x);
  if (name == "ThresholdedRelu") return where(x > alpha, x, 0);
  if (name == "Elu") return where(x < 0, (exp(x) - 1) * alpha, x);
  if (name == "HardSigmoid") return clamp(x * alpha + beta, 0, 1);
  if (name == "Clip") return clamp(x, alpha, beta);
  if (name == "Selu") return where(x < 0, (exp(x) - 1) * alpha, x) * call.number("activation_gamma");
  call.decline("the activation '{}' is not supported. Use the model as it was before ONNX Runtime optimised it", name);
}

Items fused_conv(Call& call) {
  const Expr y = restate(call, "Conv", {call.item(0), call.item(1), call.item(2)})[0].tensor;
  return {activated(call, call.has_input(3) ? y + call.input(3) : y, call.numbers("activation_params"))};
}

Items fused_gemm(Call& call) {
  const Expr y = restate(call, "Gemm", {call.item(0), call.item(1), call.item(2)})[0].tensor;
  return {activated(call, y, {call.number("activation_alpha", 0), call.number("activation_beta", 0)})};
}

Items channels_last_conv(Call& call) {
  const Items inputs{channels_first(call.input(0)), channels_first(call.input(1)), call.item(2)};
  return {channels_last(restate(call, "Conv", inputs)[0].tensor)};
}

Expr group_norm_of(const Call& call, Expr given) {
  const bool is_last = call.flag("channels_last", true);
  const Expr x = is_last ? channels_first(given) : given;
  const int64_t groups = call.positive("groups");
  const Expr grouped = x.split_axis(1, {groups, ir::floor_div(x.dim(1), groups)});
  const Expr normal = layer_norm(grouped, 2, call.number("epsilon", 1e-5F), true, {}, {}).reshape(x.shape());
  Expr y = normal * call.input(1).along(1, x.rank()) + call.input(2).along(1, x.rank());
  if (call.flag("activation")) y = map(Scalar::kSilu, y);
  return (is_last ? channels_last(y) : y).cast(given.type());
}

Items group_norm(Call& call) { return {group_norm_of(call, call.input_of_rank(0, 4))}; }

Items skip_group_norm(Call& call) {
  if (!call.flag("channels_last", true)) call.decline("it takes only tensors whose channels are last");
  const Expr skip = call.input(3);
  Expr sum = call.input_of_rank(0, 4) + (skip.rank() == 2 ? skip.unsqueeze(1).unsqueeze(1) : skip);
  if (call.has_input(4)) sum = sum + call.input(4);
  return {group_norm_of(call, sum), sum};
}

Items bias_add(Call& call) { return {call.input(0) + call.input(1) + call.input(2)}; }

Items bias_split_gelu(Call& call) {
  const Expr x = call.input(0) + call.input(1);
  const Dim half = ir::floor_div(x.dim(-1), 2);
  return {x.slice(-1, 0, half) * map(Scalar::kGelu, x.slice(-1, half, half))};
}

constexpr Operator kOperators[] = {
    {.op = "BiasAdd", .inputs = 3, .lower = bias_add, .domain = kMicrosoft},
    {.op = "BiasSplitGelu", .inputs = 2, .lower = bias_split_gelu, .domain = kMicrosoft},
    {.op = "FusedConv", .inputs = 2, .most_inputs = 4, .lower = fused_conv, .domain = kMicrosoft},
    {.op = "FusedGemm", .inputs = 2, .most_inputs = 3, .lower = fused_gemm, .domain = kMicrosoft},
    {.op = "GroupNorm", .inputs = 3, .lower = group_norm, .domain = kMicrosoft},
    {.op = "NhwcConv", .inputs = 2, .most_inputs = 3, .lower = channels_last_conv, .domain = kMicrosoft},
    {.op = "SkipGroupNorm", .inputs = 4, .most_inputs = 5, .lower = skip_group_norm, .domain = kMicrosoft},
};

}  // namespace

Operators fused_operators() { return kOperators; }

}  // namespace cam::onnx
