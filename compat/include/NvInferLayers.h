// camshaft does not build networks layer by layer. This header makes the compiler say so at the first such call.
#pragma once

// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses): the names are TensorRT's.
namespace nvinfer1 {

class ITensor;
class IActivationLayer;
class ICastLayer;
class IConcatenationLayer;
class IConstantLayer;
class IConvolutionLayer;
class IDeconvolutionLayer;
class IDequantizeLayer;
class IEinsumLayer;
class IElementWiseLayer;
class IFillLayer;
class IFullyConnectedLayer;
class IGatherLayer;
class IGridSampleLayer;
class IIdentityLayer;
class IIfConditional;
class ILRNLayer;
class ILoop;
class IMatrixMultiplyLayer;
class INMSLayer;
class INonZeroLayer;
class INormalizationLayer;
class IOneHotLayer;
class IPaddingLayer;
class IParametricReLULayer;
class IPluginV2Layer;
class IPluginV3Layer;
class IPoolingLayer;
class IQuantizeLayer;
class IRNNv2Layer;
class IReduceLayer;
class IResizeLayer;
class IScaleLayer;
class IScatterLayer;
class ISelectLayer;
class IShapeLayer;
class IShuffleLayer;
class ISliceLayer;
class ISoftMaxLayer;
class ISqueezeLayer;
class ITopKLayer;
class IUnaryLayer;
class IUnsqueezeLayer;

#define CAMSHAFT_REFUSE(method, Result)                                                                          \
  template <class Unused = void, class... Arguments>                                                             \
  Result* method(const Arguments&...) const {                                                                    \
    static_assert(sizeof(Unused*) == 0,                                                                          \
                  "camshaft does not build networks layer by layer: export the model to ONNX, and read it with " \
                  "nvonnxparser::createParser");                                                                 \
    return nullptr;                                                                                              \
  }

class __attribute__((visibility("default"))) LayerByLayer {
 public:
  CAMSHAFT_REFUSE(addActivation, IActivationLayer)
  CAMSHAFT_REFUSE(addCast, ICastLayer)
  CAMSHAFT_REFUSE(addConcatenation, IConcatenationLayer)
  CAMSHAFT_REFUSE(addConstant, IConstantLayer)
  CAMSHAFT_REFUSE(addConvolution, IConvolutionLayer)
  CAMSHAFT_REFUSE(addConvolutionNd, IConvolutionLayer)
  CAMSHAFT_REFUSE(addDeconvolution, IDeconvolutionLayer)
  CAMSHAFT_REFUSE(addDeconvolutionNd, IDeconvolutionLayer)
  CAMSHAFT_REFUSE(addDequantize, IDequantizeLayer)
  CAMSHAFT_REFUSE(addEinsum, IEinsumLayer)
  CAMSHAFT_REFUSE(addElementWise, IElementWiseLayer)
  CAMSHAFT_REFUSE(addFill, IFillLayer)
  CAMSHAFT_REFUSE(addFullyConnected, IFullyConnectedLayer)
  CAMSHAFT_REFUSE(addGather, IGatherLayer)
  CAMSHAFT_REFUSE(addGatherV2, IGatherLayer)
  CAMSHAFT_REFUSE(addGridSample, IGridSampleLayer)
  CAMSHAFT_REFUSE(addIdentity, IIdentityLayer)
  CAMSHAFT_REFUSE(addIfConditional, IIfConditional)
  CAMSHAFT_REFUSE(addInput, ITensor)
  CAMSHAFT_REFUSE(addLRN, ILRNLayer)
  CAMSHAFT_REFUSE(addLoop, ILoop)
  CAMSHAFT_REFUSE(addMatrixMultiply, IMatrixMultiplyLayer)
  CAMSHAFT_REFUSE(addNMS, INMSLayer)
  CAMSHAFT_REFUSE(addNonZero, INonZeroLayer)
  CAMSHAFT_REFUSE(addNormalization, INormalizationLayer)
  CAMSHAFT_REFUSE(addOneHot, IOneHotLayer)
  CAMSHAFT_REFUSE(addPadding, IPaddingLayer)
  CAMSHAFT_REFUSE(addPaddingNd, IPaddingLayer)
  CAMSHAFT_REFUSE(addParametricReLU, IParametricReLULayer)
  CAMSHAFT_REFUSE(addPluginV2, IPluginV2Layer)
  CAMSHAFT_REFUSE(addPluginV3, IPluginV3Layer)
  CAMSHAFT_REFUSE(addPooling, IPoolingLayer)
  CAMSHAFT_REFUSE(addPoolingNd, IPoolingLayer)
  CAMSHAFT_REFUSE(addQuantize, IQuantizeLayer)
  CAMSHAFT_REFUSE(addRNNv2, IRNNv2Layer)
  CAMSHAFT_REFUSE(addReduce, IReduceLayer)
  CAMSHAFT_REFUSE(addResize, IResizeLayer)
  CAMSHAFT_REFUSE(addScale, IScaleLayer)
  CAMSHAFT_REFUSE(addScaleNd, IScaleLayer)
  CAMSHAFT_REFUSE(addScatter, IScatterLayer)
  CAMSHAFT_REFUSE(addSelect, ISelectLayer)
  CAMSHAFT_REFUSE(addShape, IShapeLayer)
  CAMSHAFT_REFUSE(addShuffle, IShuffleLayer)
  CAMSHAFT_REFUSE(addSlice, ISliceLayer)
  CAMSHAFT_REFUSE(addSoftMax, ISoftMaxLayer)
  CAMSHAFT_REFUSE(addSqueeze, ISqueezeLayer)
  CAMSHAFT_REFUSE(addTopK, ITopKLayer)
  CAMSHAFT_REFUSE(addUnary, IUnaryLayer)
  CAMSHAFT_REFUSE(addUnsqueeze, IUnsqueezeLayer)
};

#undef CAMSHAFT_REFUSE

}  // namespace nvinfer1
// NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses)
