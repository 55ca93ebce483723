// The kind of layer that an ONNX node shows as. Programs pick layers by it to pin their precision.
#include "network.h"

namespace camshaft::tensorrt {
namespace {

using nvinfer1::LayerType;

constexpr std::pair<LayerType, std::string_view> kOperators[] = {
    {LayerType::kACTIVATION,
     " Celu Clip Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Relu Selu Sigmoid Softplus Softsign Swish Tanh "
     "ThresholdedRelu "},
    {LayerType::kCAST, " Cast CastLike "},
    {LayerType::kCONCATENATION, " Concat "},
    {LayerType::kCONDITIONAL_OUTPUT, " If "},
    {LayerType::kCONSTANT, " Constant "},
    {LayerType::kCONVOLUTION, " Conv ConvInteger QLinearConv "},
    {LayerType::kCUMULATIVE, " CumSum "},
    {LayerType::kDECONVOLUTION, " ConvTranspose "},
    {LayerType::kDEQUANTIZE, " DequantizeLinear "},
    {LayerType::kDYNAMIC_QUANTIZE, " DynamicQuantizeLinear "},
    {LayerType::kEINSUM, " Einsum "},
    {LayerType::kELEMENTWISE,
     " Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow Sub Sum Xor "},
    {LayerType::kFILL, " ConstantOfShape EyeLike RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range "},
    {LayerType::kGATHER, " Gather GatherElements GatherND "},
    {LayerType::kGRID_SAMPLE, " GridSample "},
    {LayerType::kIDENTITY, " Dropout Identity "},
    {LayerType::kLOOP_OUTPUT, " GRU Loop LSTM RNN Scan "},
    {LayerType::kLRN, " LRN "},
    {LayerType::kMATRIX_MULTIPLY, " Gemm MatMul MatMulInteger QLinearMatMul "},
    {LayerType::kNMS, " NonMaxSuppression "},
    {LayerType::kNON_ZERO, " NonZero "},
    {LayerType::kNORMALIZATION, " GroupNormalization InstanceNormalization LayerNormalization RMSNormalization "},
    {LayerType::kONE_HOT, " OneHot "},
    {LayerType::kPARAMETRIC_RELU, " PRelu "},
    {LayerType::kPOOLING, " AveragePool GlobalAveragePool GlobalMaxPool LpPool MaxPool "},
    {LayerType::kQUANTIZE, " QuantizeLinear "},
    {LayerType::kREDUCE,
     " ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum "
     "ReduceSumSquare "},
    {LayerType::kRESIZE, " Resize Upsample "},
    {LayerType::kREVERSE_SEQUENCE, " ReverseSequence "},
    {LayerType::kSCALE, " BatchNormalization "},
    {LayerType::kSCATTER, " Scatter ScatterElements ScatterND "},
    {LayerType::kSELECT, " Where "},
    {LayerType::kSHAPE, " Shape Size "},
    {LayerType::kSHUFFLE, " DepthToSpace Flatten Reshape SpaceToDepth Transpose "},
    {LayerType::kSLICE, " Expand Pad Slice Split Tile "},
    {LayerType::kSOFTMAX, " LogSoftmax Softmax "},
    {LayerType::kSQUEEZE, " Squeeze "},
    {LayerType::kTOPK, " ArgMax ArgMin TopK "},
    {LayerType::kUNARY,
     " Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor IsInf IsNaN Log Neg Not Reciprocal Round Sign "
     "Sin Sinh Sqrt Tan "},
    {LayerType::kUNSQUEEZE, " Unsqueeze "},
};

}  // namespace

LayerType layer_type(const std::string& op_type) {
  for (const auto& [type, operators] : kOperators) {
    if (operators.find(" " + op_type + " ") != std::string_view::npos) return type;
  }
  return LayerType::kPLUGIN_V2;
}

}  // namespace camshaft::tensorrt
