"""TensorRT's Python interface over camshaft, in the styles of versions 7 to 11.

    import camshaft.tensorrt as trt

To run a program that says `import tensorrt`, call `install()` first, or start it with `python -m camshaft.tensorrt`.
Without a GPU, every address is one in host memory.
"""

import sys
import typing

from . import _missing, _version
from ._builder import Builder
from ._config import IBuilderConfig, IOptimizationProfile, ITimingCache
from ._context import IExecutionContext
from ._engine import EngineInspector, ICudaEngine, Runtime
from ._enums import (
    BuilderFlag,
    CalibrationAlgoType,
    DataType,
    DeviceType,
    EngineCapability,
    ErrorCode,
    ExecutionContextAllocationStrategy,
    HardwareCompatibilityLevel,
    LayerInformationFormat,
    LayerType,
    MemoryPoolType,
    NetworkDefinitionCreationFlag,
    OnnxParserFlag,
    PreviewFeature,
    ProfilingVerbosity,
    QuantizationFlag,
    SeekPosition,
    TacticSource,
    TensorFormat,
    TensorIOMode,
    TensorLocation,
    TilingOptimizationLevel,
)
from ._interfaces import (
    IInt8Calibrator,
    IInt8EntropyCalibrator,
    IInt8EntropyCalibrator2,
    IInt8LegacyCalibrator,
    IInt8MinMaxCalibrator,
    IOutputAllocator,
    IProfiler,
    IProgressMonitor,
    IStreamReader,
    IStreamReaderV2,
    Profiler,
)
from ._logger import ILogger, Logger
from ._network import ILayer, INetworkDefinition, ITensor, OnnxParser, ParserError
from ._plugins import IPluginCreator, IPluginRegistry, get_plugin_registry, init_libnvinfer_plugins
from ._types import Dims, Dims2, Dims3, Dims4, DimsHW, IHostMemory, Permutation, Weights, nptype, volume

__version__ = _version.choose(None)

float32 = DataType.FLOAT
float16 = DataType.HALF
bfloat16 = DataType.BF16
fp8 = DataType.FP8
fp4 = DataType.FP4
int4 = DataType.INT4
int8 = DataType.INT8
uint8 = DataType.UINT8
int32 = DataType.INT32
int64 = DataType.INT64
bool = DataType.BOOL

# TensorRT keeps its classes in a module of this name, and programs' annotations reach them through it.
tensorrt = sys.modules[__name__]

if not typing.TYPE_CHECKING:  # A type checker would take every name to exist.
    __getattr__ = _missing.refuse


def install(version: str | None = None) -> None:
    """Makes `import tensorrt` give this module, in this process. `version` is the release that it then passes for."""
    global __version__
    this = sys.modules[__name__]
    if (sys.modules.get("tensorrt") or this) is not this:
        raise ImportError("another tensorrt has been imported already: call camshaft.tensorrt.install() before that")
    if version is not None:
        __version__ = _version.choose(version)
    sys.modules["tensorrt"] = sys.modules["tensorrt.tensorrt"] = this


__all__ = [
    "Builder",
    "BuilderFlag",
    "CalibrationAlgoType",
    "DataType",
    "DeviceType",
    "Dims",
    "Dims2",
    "Dims3",
    "Dims4",
    "DimsHW",
    "EngineCapability",
    "EngineInspector",
    "ErrorCode",
    "ExecutionContextAllocationStrategy",
    "HardwareCompatibilityLevel",
    "IBuilderConfig",
    "ICudaEngine",
    "IExecutionContext",
    "IHostMemory",
    "IInt8Calibrator",
    "IInt8EntropyCalibrator",
    "IInt8EntropyCalibrator2",
    "IInt8LegacyCalibrator",
    "IInt8MinMaxCalibrator",
    "ILayer",
    "ILogger",
    "INetworkDefinition",
    "IOptimizationProfile",
    "IOutputAllocator",
    "IPluginCreator",
    "IPluginRegistry",
    "IProfiler",
    "IProgressMonitor",
    "IStreamReader",
    "IStreamReaderV2",
    "ITensor",
    "ITimingCache",
    "LayerInformationFormat",
    "LayerType",
    "Logger",
    "MemoryPoolType",
    "NetworkDefinitionCreationFlag",
    "OnnxParser",
    "OnnxParserFlag",
    "ParserError",
    "Permutation",
    "PreviewFeature",
    "Profiler",
    "ProfilingVerbosity",
    "QuantizationFlag",
    "Runtime",
    "SeekPosition",
    "TacticSource",
    "TensorFormat",
    "TensorIOMode",
    "TensorLocation",
    "TilingOptimizationLevel",
    "Weights",
    "bfloat16",
    "float16",
    "float32",
    "fp4",
    "fp8",
    "get_plugin_registry",
    "init_libnvinfer_plugins",
    "install",
    "int32",
    "int4",
    "int64",
    "int8",
    "nptype",
    "tensorrt",
    "uint8",
    "volume",
]
