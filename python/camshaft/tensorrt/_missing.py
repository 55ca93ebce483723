"""The names of TensorRT's that are absent, and what to do instead."""

from typing import NoReturn

_CURES = {
    "camshaft does not build networks layer by layer. Put the layer in the ONNX model, and parse that": (
        "ActivationType ElementWiseOperation GatherMode InterpolationMode MatrixOperation PaddingMode PluginField "
        "PluginFieldCollection PluginFieldType PoolingType ReduceOperation ResizeMode ScaleMode SliceMode "
        "TopKOperation UnaryOperation"
    ),
    "camshaft does not read Caffe or UFF. Convert the model to ONNX": "CaffeParser UffParser UffInputOrder",
    "camshaft cannot refit a plan: build again when the weights change": "Refitter OnnxParserRefitter WeightsRole",
    "camshaft has no plugins in Python: write it in C++ as an IPluginV2DynamicExt": (
        "IPluginV2DynamicExt IPluginV3 IPluginCreatorV3One"
    ),
}


def refuse(name: str) -> NoReturn:
    """It is an AttributeError, since programs tell versions apart with hasattr."""
    cure = "".join(f": {cure}" for cure, names in _CURES.items() if name in names.split())
    raise AttributeError(f"module 'camshaft.tensorrt' has no attribute '{name}'{cure}")
