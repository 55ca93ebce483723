"""A network and a builder configuration, as camshaft's options."""

from __future__ import annotations

import struct
import traceback
from collections.abc import Sequence

from .. import _native
from .._constants import MEMORY_AUTO
from ..errors import InvalidArgumentError, UnsupportedError
from . import _version
from ._config import IBuilderConfig, IOptimizationProfile, Range
from ._enums import (
    BuilderFlag,
    CalibrationAlgoType,
    DataType,
    DeviceType,
    EngineCapability,
    LayerType,
    NetworkDefinitionCreationFlag,
    Severity,
    TensorFormat,
)
from ._interfaces import IInt8Calibrator
from ._logger import ILogger
from ._network import INetworkDefinition, ITensor
from ._types import DTYPE_NAMES

_PRECISIONS = {
    DataType.FLOAT: "fp32",
    DataType.HALF: "fp16",
    DataType.BF16: "bf16",
    DataType.INT8: "int8",
    DataType.FP8: "fp8",
}
_NO_REFIT = "camshaft cannot refit a plan: clear the flag, and build again when the weights change"
_REFUSED_FLAGS = {
    BuilderFlag.REFIT: _NO_REFIT,
    BuilderFlag.REFIT_IDENTICAL: _NO_REFIT,
    BuilderFlag.REFIT_INDIVIDUAL: _NO_REFIT,
    BuilderFlag.STRIP_PLAN: "a plan always holds its weights: clear the flag",
    BuilderFlag.WEIGHT_STREAMING: "camshaft keeps all weights on the device: clear the flag",
    BuilderFlag.SAFETY_SCOPE: "camshaft has no safety runtime: clear the flag",
}
_CALIBRATION_METHODS = {
    CalibrationAlgoType.LEGACY_CALIBRATION: "percentile",
    CalibrationAlgoType.ENTROPY_CALIBRATION: "entropy",
    CalibrationAlgoType.ENTROPY_CALIBRATION_2: "entropy",
    CalibrationAlgoType.MINMAX_CALIBRATION: "minmax",
}


def refuse_what_is_missing(config: IBuilderConfig, logger: ILogger) -> None:
    for flag, reason in _REFUSED_FLAGS.items():
        if config.get_flag(flag):
            raise UnsupportedError(f"{flag}: {reason}")
    if config.engine_capability != EngineCapability.STANDARD:
        raise UnsupportedError(f"{config.engine_capability}: camshaft builds only STANDARD engines")
    if config.default_device_type == DeviceType.DLA:
        if not config.get_flag(BuilderFlag.GPU_FALLBACK):
            raise UnsupportedError("camshaft has no DLA back end: set BuilderFlag.GPU_FALLBACK to run on the GPU")
        logger.log(Severity.WARNING, "camshaft has no DLA back end, so every layer falls back to the GPU")


def set_tensors(options: _native.Options, network: INetworkDefinition) -> None:
    for tensor in network._outputs:
        if tensor not in network._onnx_outputs:
            _native.options_set(options, "extra-output", tensor._onnx_name)
    for tensor in network._onnx_outputs:
        if tensor not in network._outputs:
            _native.options_set(options, "drop-output", tensor._onnx_name)
    for tensor in network._inputs + network._outputs:
        if not tensor.allowed_formats >> int(TensorFormat.LINEAR) & 1:
            raise UnsupportedError(f"'{tensor.name}' must allow TensorFormat.LINEAR, the only format camshaft has")
        if tensor.dtype not in DTYPE_NAMES:
            raise UnsupportedError(f"'{tensor.name}' cannot be {tensor.dtype}: an element must be whole bytes")
        if DTYPE_NAMES[tensor.dtype] != tensor._onnx_dtype:
            _refuse_scaled_io(tensor)
            _native.options_set_entry(options, "io-type", tensor._onnx_name, DTYPE_NAMES[tensor.dtype])
        if tensor.name != tensor._onnx_name:
            _native.options_set_entry(options, "io-name", tensor._onnx_name, tensor.name)


def _refuse_scaled_io(tensor: ITensor) -> None:
    """TensorRT would scale the values by the tensor's range; a plain cast would be silently different."""
    if tensor.dtype == DataType.INT8 and "float" in tensor._onnx_dtype:
        raise UnsupportedError(f"'{tensor.name}' cannot be made INT8: put a Q or DQ node at that end of the model")


def _is_quantised(network: INetworkDefinition) -> bool:
    return any(layer.type in (LayerType.QUANTIZE, LayerType.DEQUANTIZE) for layer in network._layers)


def _precision(network: INetworkDefinition, config: IBuilderConfig) -> str | None:
    if network.get_flag(NetworkDefinitionCreationFlag.STRONGLY_TYPED):
        return None
    if config.get_flag(BuilderFlag.INT8):
        return "int8"
    if config.get_flag(BuilderFlag.FP8) and _is_quantised(network):
        return "fp8"
    if config.get_flag(BuilderFlag.FP16):
        return "fp16"
    return "bf16" if config.get_flag(BuilderFlag.BF16) else None


def set_precision(options: _native.Options, network: INetworkDefinition, config: IBuilderConfig) -> None:
    _native.options_set(options, "tf32", "true" if config.get_flag(BuilderFlag.TF32) else "false")
    precision = _precision(network, config)
    if precision is None:
        return
    _native.options_set(options, "precision", precision)
    for layer in network._layers:
        pinned = layer._precision or next(iter(layer._output_types.values()), None)
        if pinned in _PRECISIONS:
            _native.options_set_entry(options, "node-precision", layer._onnx_name, _PRECISIONS[pinned])


def _range(tensor: ITensor, profile: IOptimizationProfile) -> Range | None:
    if tensor.is_shape_tensor:
        return profile._values.get(tensor.name)
    if tensor.name not in profile._shapes and tensor._shape is not None and -1 not in tensor._shape:
        return tensor._shape, tensor._shape, tensor._shape
    return profile._shapes.get(tensor.name)


def set_profiles(options: _native.Options, network: INetworkDefinition, config: IBuilderConfig) -> None:
    names = [tensor.name for tensor in network._inputs]
    freed_batch = 0
    for index, profile in enumerate(config._profiles or [IOptimizationProfile()]):
        for name in (*profile._shapes, *profile._values):
            if name not in names:
                raise InvalidArgumentError(f"profile {index} names '{name}', but the inputs are {names}")
        for tensor in network._inputs:
            corners = _range(tensor, profile)
            if corners is None:
                continue
            _native.options_set_range(options, index, tensor._onnx_name, *corners)
            # Programs overwrite an input's shape to change the batch of a model that was exported at batch 1.
            if tensor._shape and tensor._onnx_shape and tensor._onnx_shape[0] == 1 != tensor._shape[0]:
                freed_batch = max(freed_batch, corners[2][0])
    if freed_batch:
        _native.options_set(options, "max-batch", str(freed_batch))


def takes_max_batch(network: INetworkDefinition, config: IBuilderConfig) -> bool:
    """Programs also set max_batch_size beside a profile or a fixed batch, where TensorRT ignores it."""
    shapes = [tensor.shape for tensor in network._inputs if not tensor.is_shape_tensor]
    return not config._profiles and all(len(shape) == 0 or shape[0] in (-1, 1) for shape in shapes)


def set_calibration(options: _native.Options, network: INetworkDefinition, config: IBuilderConfig) -> bool:
    """Returns whether the build will calibrate, and so have a cache to hand back."""
    if _precision(network, config) != "int8" or _is_quantised(network):
        return False
    calibrator = config.int8_calibrator
    cache = bytes(calibrator.read_calibration_cache() or b"") if calibrator else b""
    if not cache and calibrator is not None:
        _native.options_set(options, "calibration-method", _CALIBRATION_METHODS[calibrator.get_algorithm()])
        _set_batches(options, network, config, calibrator)
        return True
    if not (cache := _with_ranges(cache, network)):
        raise InvalidArgumentError(
            "BuilderFlag.INT8 needs scales: set config.int8_calibrator or the tensors' dynamic_range, or export the "
            "model with Q/DQ nodes"
        )
    _native.options_set_bytes(options, "calibration-cache", cache)
    return False


def _with_ranges(cache: bytes, network: INetworkDefinition) -> bytes:
    """Ranges that were set by hand, as further lines of a calibration cache."""
    lines = [
        f"{tensor._onnx_name}: {struct.pack('>f', max(map(abs, tensor.dynamic_range)) / 127).hex()}".encode()
        for tensor in network._tensors.values()
        if tensor.dynamic_range is not None
    ]
    if not lines:
        return cache
    return b"\n".join([cache.rstrip() or f"TRT-{_version.major()}0000-MinMaxCalibration".encode(), *lines, b""])


def _get_batch(calibrator: IInt8Calibrator, names: list[str]) -> list[int]:
    """Empty at the end of the data."""
    try:
        addresses = calibrator.get_batch(names)
    except StopIteration:
        return []
    except Exception:  # Calibrators rely on TensorRT printing this, and taking it for the end of the data.
        traceback.print_exc()
        return []
    return [] if addresses is None or isinstance(addresses, bool) else [int(address or 0) for address in addresses]


def _set_batches(
    options: _native.Options, network: INetworkDefinition, config: IBuilderConfig, calibrator: IInt8Calibrator
) -> None:
    profile = config._calibration_profile or next(iter(config._profiles), IOptimizationProfile())

    def shape_of(tensor: ITensor) -> Sequence[int]:
        if not tensor.is_shape_tensor and (corners := _range(tensor, profile)):
            return corners[1]
        shape = list(tensor.shape)
        if -1 in shape[1:]:
            raise InvalidArgumentError(f"calibration needs the shape of '{tensor.name}': set a calibration profile")
        return [calibrator.get_batch_size() if size == -1 else size for size in shape]

    # Calibrators supply FP32 even where the input is FP16.
    types = [DataType.FLOAT if tensor.dtype == DataType.HALF else tensor.dtype for tensor in network._inputs]
    inputs = [
        (tensor._onnx_name, _native.dtype_parse(DTYPE_NAMES[dtype]), shape_of(tensor))
        for tensor, dtype in zip(network._inputs, types, strict=True)
    ]

    def next_batch(index: int) -> list[tuple[str, int, Sequence[int], int, int]] | None:
        names = [tensor.name for tensor in network._inputs]
        addresses = _get_batch(calibrator, names)
        if not addresses and index == 0:
            raise InvalidArgumentError(
                "the calibrator has no cache and get_batch gave no batch: check that it finds its data"
            )
        if not addresses:
            return None
        if len(addresses) != len(inputs) or not all(addresses):
            raise InvalidArgumentError(f"get_batch must return an address for each of {names}, not {addresses}")
        return [(*entry, address, MEMORY_AUTO) for entry, address in zip(inputs, addresses, strict=True)]

    _native.options_set_samples(options, next_batch)
