"""TensorRT's Python interface over camshaft, in the styles of versions 7 to 11.

    import camshaft.tensorrt as trt

To run a program that says `import tensorrt`, call `install()` first, or start it with `python -m camshaft.tensorrt`.
Without a GPU, every address is one in host memory.
"""

# ruff: noqa: F401, F403
import sys
import typing

from . import _missing, _version
from ._builder import Builder
from ._config import IBuilderConfig, IOptimizationProfile, ITimingCache, TimingCacheKey, TimingCacheValue
from ._context import IExecutionContext
from ._core import DataType
from ._engine import EngineInspector, ICudaEngine, IRuntimeConfig, ISerializationConfig, Runtime
from ._enums import *
from ._interfaces import (
    IAlgorithm,
    IAlgorithmContext,
    IAlgorithmIOInfo,
    IAlgorithmSelector,
    IAlgorithmVariant,
    IDebugListener,
    IErrorRecorder,
    IGpuAllocator,
    IGpuAsyncAllocator,
    IInt8Calibrator,
    IInt8EntropyCalibrator,
    IInt8EntropyCalibrator2,
    IInt8LegacyCalibrator,
    IInt8MinMaxCalibrator,
    InterfaceInfo,
    IOutputAllocator,
    IProfiler,
    IProgressMonitor,
    IStreamReader,
    IStreamReaderV2,
    IStreamWriter,
    IVersionedInterface,
    Profiler,
)
from ._layers import LAYER_CLASSES as _LAYER_CLASSES
from ._layers import (
    IAttentionBoundaryLayer,
    IAttentionInputLayer,
    IAttentionOutputLayer,
    IDistCollectiveLayer,
    IIfConditionalBoundaryLayer,
    ILayer,
    ILoopBoundaryLayer,
    ITensor,
)
from ._logger import ILogger, Logger
from ._network import IIfConditional, ILoop, INetworkDefinition
from ._parser import OnnxParser, OnnxParserRefitter, ParserError, get_nv_onnx_parser_version
from ._plugin_types import (
    DimsExprs,
    DynamicPluginTensorDesc,
    IDimensionExpr,
    IExprBuilder,
    IPluginCapability,
    IPluginCreator,
    IPluginCreatorInterface,
    IPluginCreatorV3One,
    IPluginResource,
    IPluginResourceContext,
    IPluginV2,
    IPluginV2DynamicExt,
    IPluginV2Ext,
    IPluginV3,
    IPluginV3OneBuild,
    IPluginV3OneBuildV2,
    IPluginV3OneCore,
    IPluginV3OneRuntime,
    PluginCreatorVersion,
    PluginField,
    PluginFieldCollection,
    PluginTensorDesc,
)
from ._plugins import IPluginRegistry, get_builder_plugin_registry, get_plugin_registry, init_libnvinfer_plugins
from ._refitter import Refitter
from ._types import Dims, Dims2, Dims3, Dims4, DimsHW, IHostMemory, Permutation, Weights, nptype, volume

# The layers' classes come from the table that the C++ headers use.
globals().update({layer.__name__: layer for layer in _LAYER_CLASSES.values()})
PluginFieldCollection_ = PluginFieldCollection
IPluginV2DynamicExtBase = IPluginV2DynamicExt
NodeIndices = SubGraphCollection = list

__version__ = _version.choose(None)

float32 = DataType.FLOAT
float16 = DataType.HALF
bfloat16 = DataType.BF16
fp8 = DataType.FP8
fp4 = DataType.FP4
e8m0 = DataType.E8M0
int4 = DataType.INT4
int8 = DataType.INT8
uint8 = DataType.UINT8
int32 = DataType.INT32
int64 = DataType.INT64
bool = DataType.BOOL

# TensorRT keeps its classes in a module of this name, and programs' annotations reach them through it.
tensorrt = sys.modules[__name__]


def __getattr__(name: str) -> typing.Any:
    _missing.refuse(name)


def install(version: str | None = None) -> None:
    """Makes `import tensorrt` give this module, in this process. `version` is the release that it then passes for."""
    global __version__
    this = sys.modules[__name__]
    if (sys.modules.get("tensorrt") or this) is not this:
        raise ImportError("another tensorrt has been imported already: call camshaft.tensorrt.install() before that")
    if version is not None:
        __version__ = _version.choose(version)
    sys.modules["tensorrt"] = sys.modules["tensorrt.tensorrt"] = this


__all__ = [name for name in dir() if not name.startswith("_") and name not in ("bool", "sys", "typing")]
