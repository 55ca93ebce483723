// Layers that work on each element alone, and those that make tensors.
#include <algorithm>
#include <cmath>

#include "core/rules.h"
#include "layers/expansion.h"
#include "layers/kinds/operators.h"

namespace camshaft::tensorrt {
namespace {

using nv::LayerType;
using nv::WeightsRole;

Exprs activation(Expansion& e) {
  using enum nv::ActivationType;
  const Expr x = e.input(0);
  const double alpha = e.real("alpha");
  const double beta = e.real("beta");
  const auto type = e.choice<nv::ActivationType>("type");
  const char* op_type = kActivationOperators[static_cast<int>(type)];
  switch (type) {
    case kLEAKY_RELU:
    case kELU:
    case kTHRESHOLDED_RELU: return {e.op(op_type, {x}, {{"alpha", alpha}})};
    case kSELU: return {e.op(op_type, {x}, {{"alpha", alpha}, {"gamma", beta}})};
    case kHARD_SIGMOID: return {e.op(op_type, {x}, {{"alpha", alpha}, {"beta", beta}})};
    case kCLIP:
      return {e.op(op_type, {x, std::isinf(alpha) && alpha < 0 ? Expr() : x.literal(alpha),
                             std::isinf(beta) && beta > 0 ? Expr() : x.literal(beta)})};
    case kGELU_TANH: return {e.op(op_type, {x}, {{"approximate", "tanh"}})};
    case kSOFTPLUS:
    case kSCALED_TANH: {
      const Expr y = (beta == 1 ? x : x * beta).map(op_type);
      return {alpha == 1 ? y : y * alpha};
    }
    default: return {x.map(op_type)};
  }
}

Exprs element_wise(Expansion& e) {
  const Expr a = e.input(0);
  const Expr b = e.input(1);
  e.require_equal_ranks({a, b});
  const auto op = e.choice<nv::ElementWiseOperation>("op");
  if (op != nv::ElementWiseOperation::kFLOOR_DIV) return {binary(kElementWiseOperators[static_cast<int>(op)], a, b)};
  return {is_float(common_type({a, b})) ? (a / b).map("Floor") : (a - a % b) / b};
}

// TensorRT has no layer for a log-softmax. It fuses a SoftMax with its logarithm, which then stays finite where the
// probability underflows. Nothing for any other layer.
Expr log_softmax(Expansion& e) {
  const NetworkTensor& given = *e.layer.input(0);
  Layer* softmax = given.producer;
  const bool is_copy = e.input(0).id() != given.id;
  if (softmax == nullptr || softmax->is_parsed || softmax->type() != nv::LayerType::kSOFTMAX || is_copy) return {};
  Expansion earlier(*softmax, {softmax->input(0)->id}, e.emitted, e.graph);
  const Expr x = e.wrap(earlier.input(0).id());
  return e.op("LogSoftmax", {x}, {{"axis", earlier.axis_of_mask("axes", x)}}).cast(e.input(0).dtype());
}

Exprs unary(Expansion& e) {
  const Expr x = e.input(0);
  const Expr fused = e.choice<nv::UnaryOperation>("op") == nv::UnaryOperation::kLOG ? log_softmax(e) : Expr();
  return {fused ? fused : x.map(kUnaryOperators[e.number("op")])};
}

bool are_all_ones(nv::Weights weights) {
  if (weights.values == nullptr || weights.count <= 0 || weights.type >= nv::DataType::kINT4) return false;
  std::vector<float> values(weights.count);
  convert(values.data(), CAMSHAFT_FLOAT32, weights.values, to_camshaft(weights.type, "weights"), weights.count);
  return std::ranges::all_of(values, [](float value) { return value == 1; });
}

// The shape of a Scale layer's weights.
Shape scale_shape(Expansion& e, Expr x) {
  const auto mode = e.choice<nv::ScaleMode>("mode");
  if (mode == nv::ScaleMode::kUNIFORM) return {1};
  const Shape whole = x.shape();
  Shape shape(whole.begin() + e.axis(e.number("channel_axis"), x), whole.end());
  if (mode == nv::ScaleMode::kCHANNEL) std::fill(shape.begin() + 1, shape.end(), 1);
  if (element_count(shape) < 0)
    e.refuse("its input is " + e.shown_shape(x) + ", but the axes that its weights span must be fixed");
  return shape;
}

Exprs scale(Expansion& e) {
  Expr y = e.input(0);
  const Shape shape = scale_shape(e, y);
  const auto apply = [&](const char* field, WeightsRole role, const char* op_type) {
    const Expr weights = e.weights(field, role, shape);
    if (weights) y = binary(op_type, y, (y.rank() == 0 ? weights.scalar() : weights).cast(y.dtype()));
  };
  apply("scale", WeightsRole::kSCALE, "Mul");
  apply("shift", WeightsRole::kSHIFT, "Add");
  // Programs write a batch norm with a power of ones, which would keep it from folding into its convolution.
  if (!are_all_ones(e.raw_weights("power"))) apply("power", WeightsRole::kANY, "Pow");
  return {y};
}

Exprs parametric_relu(Expansion& e) {
  e.require_equal_ranks(e.inputs());
  return {e.op("PRelu", {e.input(0), e.input(1).cast(e.input(0).dtype())})};
}

Exprs select(Expansion& e) {
  e.require_equal_ranks(e.inputs());
  if (e.input(0).dtype() != CAMSHAFT_BOOL)
    e.refuse(std::string("its condition is ") + dtype_name(e.input(0).dtype()) + ", not bool");
  return {where(e.input(0), e.input(1), e.input(2))};
}

Expr converted(Expansion& e, nv::DataType type) {
  const Expr x = e.input(0);
  if (type == nv::DataType::kINT8 && is_float(x.dtype()) && !e.network.is_strongly_typed() &&
      (e.layer.type() == LayerType::kIDENTITY || e.layer.outputs[0]->range)) {
    return x;  // There it asks for the precision INT8, with the tensor's range as its scale.
  }
  return e.op("Cast", {x}, {{"to", onnx_code(type)}});
}

Exprs identity(Expansion& e) {
  const std::optional<nv::DataType> type =
      e.layer.output_type(0) ? e.layer.output_type(0) : e.layer.outputs[0]->given_type;
  return {type ? converted(e, *type) : e.input(0)};
}

Exprs cast(Expansion& e) { return {converted(e, e.choice<nv::DataType>("to_type"))}; }

Exprs constant(Expansion& e) {
  Shape shape = e.dims("shape");
  if (element_count(shape) < 0) e.refuse("its shape is " + shape_text(shape) + ", and must be fixed");
  shape.insert(shape.begin(), e.hidden(), 1);
  const Expr values = e.weights("weights", WeightsRole::kCONSTANT, shape);
  if (!values) e.refuse("its weights are empty, but its shape is " + shape_text(e.dims("shape")));
  return {values};
}

Expr fill_parameter(Expansion& e, const char* field, int input, DataType dtype) {
  if (e.has_input(input)) return e.input_of_rank(input, 0, 1).cast(dtype);
  const FieldValue value = e.layer.value(field);
  return std::holds_alternative<int64_t>(value) ? e.integer(std::get<int64_t>(value)).cast(dtype)
                                                : e.scalar(dtype, e.real(field));
}

Exprs fill(Expansion& e) {
  const Expr sizes = e.has_input(0) ? e.list_input(0) : e.integers(e.dims("shape"));
  const DataType type = e.type("to_type");
  const DataType wide = is_float(type) ? CAMSHAFT_FLOAT32 : type;
  Expr y = fill_parameter(e, "alpha", 1, wide).scalar();
  const Expr beta = fill_parameter(e, "beta", 2, wide);
  const auto op = e.choice<nv::FillOperation>("operation");
  if (op != nv::FillOperation::kLINSPACE) {
    const bool is_uniform = op == nv::FillOperation::kRANDOM_UNIFORM;
    const Expr random = e.filled(CAMSHAFT_FLOAT32, sizes, 0).map(is_uniform ? "RandomUniformLike" : "RandomNormalLike");
    return {(y + random * (is_uniform ? beta.scalar() - y : beta.scalar())).cast(type)};
  }
  const int rank = static_cast<int>(sizes.dim(0));
  const bool has_steps = element_count(beta.shape()) == rank;
  if (!has_steps && rank > 0)
    e.refuse_at_build("it has " + std::to_string(rank) + " axes, so its input 2 must hold a step for each");
  for (int axis = 0; axis < rank; ++axis) {
    const Expr step = beta.reshape(Shape{-1}).take(e.integer(has_steps ? axis : 0), 0);
    y = y + (e.range(sizes.take(e.integer(axis), 0)).cast(wide) * step).along(axis, rank);
  }
  return {y.cast(type)};
}

constexpr Expander kExpanders[] = {
    {LayerType::kACTIVATION, activation, true},
    {LayerType::kCAST, cast, true},
    {LayerType::kCONSTANT, constant, true},
    {LayerType::kELEMENTWISE, element_wise, true},
    {LayerType::kFILL, fill},
    {LayerType::kIDENTITY, identity, true},
    {LayerType::kPARAMETRIC_RELU, parametric_relu, true},
    {LayerType::kSCALE, scale, true},
    {LayerType::kSELECT, select, true},
    {LayerType::kUNARY, unary, true},
};

}  // namespace

Expanders arithmetic_expanders() { return kExpanders; }

}  // namespace camshaft::tensorrt
