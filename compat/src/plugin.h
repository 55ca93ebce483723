// An IPluginV2DynamicExt as one of camshaft's custom operators.
#pragma once

#include "NvInferRuntimePlugin.h"
#include "camshaft/custom_op.h"

namespace camshaft::tensorrt {

// It points into the creator.
camshaft_custom_op custom_op_for(nvinfer1::IPluginCreator& creator);

}  // namespace camshaft::tensorrt
