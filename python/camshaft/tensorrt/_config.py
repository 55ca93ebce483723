"""What a program sets before it builds: profiles, the timing cache and the builder's configuration."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .. import _native
from ..errors import InvalidArgumentError
from ._enums import (
    BuilderFlag,
    DeviceType,
    EngineCapability,
    HardwareCompatibilityLevel,
    MemoryPoolType,
    PreviewFeature,
    ProfilingVerbosity,
    QuantizationFlag,
    TilingOptimizationLevel,
)
from ._interfaces import IInt8Calibrator, IProgressMonitor
from ._types import Dims, IHostMemory, Scoped

Range = tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]


class IOptimizationProfile:
    def __init__(self) -> None:
        self.extra_memory_target = 0.0
        self._shapes: dict[str, Range] = {}
        self._values: dict[str, Range] = {}

    def set_shape(self, input: str, min: Iterable[int], opt: Iterable[int], max: Iterable[int]) -> None:
        self._shapes[input] = _ordered(input, min, opt, max)
        if any(size < 0 for size in self._shapes[input][0]):
            raise InvalidArgumentError(f"the min shape of '{input}' is {self._shapes.pop(input)[0]}: give real sizes")

    def set_shape_input(self, input: str, min: Iterable[int], opt: Iterable[int], max: Iterable[int]) -> None:
        self._values[input] = _ordered(input, min, opt, max)

    def get_shape(self, input: str) -> list[Dims]:
        return [Dims(shape) for shape in self._shapes.get(input, ())]

    def get_shape_input(self, input: str) -> list[list[int]]:
        return [list(values) for values in self._values.get(input, ())]


def _ordered(name: str, *corners: Iterable[int]) -> Range:
    low, typical, high = (tuple(Dims(corner)) for corner in corners)
    same_rank = len(low) == len(typical) == len(high)
    if not same_rank or not all(a <= b <= c for a, b, c in zip(low, typical, high, strict=True)):
        raise InvalidArgumentError(
            f"'{name}' was given min {low}, opt {typical} and max {high}: they must have the same rank, with "
            "min <= opt <= max on every axis"
        )
    return low, typical, high


class ITimingCache:
    """Entries are kept for each GPU apart, so there is never a mismatch to ignore."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def serialize(self) -> IHostMemory:
        return IHostMemory(_native.timing_cache_merge(self._data, b""))

    def combine(self, input_cache: ITimingCache, ignore_mismatch: bool = False) -> bool:
        self._data = _native.timing_cache_merge(self._data, input_cache._data)
        return True

    def reset(self) -> bool:
        self._data = b""
        return True


class IBuilderConfig(Scoped):
    def __init__(self, workspace_bytes: int) -> None:
        self.flags = 1 << int(BuilderFlag.TF32)
        self.builder_optimization_level = 3
        self.int8_calibrator: IInt8Calibrator | None = None
        self.progress_monitor: IProgressMonitor | None = None
        self.default_device_type = DeviceType.GPU
        self.DLA_core = -1
        self.engine_capability = EngineCapability.STANDARD
        self._profiles: list[IOptimizationProfile] = []
        self._calibration_profile: IOptimizationProfile | None = None
        self._timing_cache: ITimingCache | None = None

        # These steer parts of TensorRT that camshaft has no need of. They only read back as they were set.
        self.profiling_verbosity = ProfilingVerbosity.LAYER_NAMES_ONLY
        self.hardware_compatibility_level = HardwareCompatibilityLevel.NONE
        self.tiling_optimization_level = TilingOptimizationLevel.NONE
        self.avg_timing_iterations = self.min_timing_iterations = 1
        self.max_aux_streams = self.max_num_tactics = -1
        self.profile_stream = self.quantization_flags = 0
        self._pools = dict.fromkeys(MemoryPoolType, workspace_bytes)
        self._previews: dict[PreviewFeature, bool] = {}
        self._tactic_sources = 0

    def set_flag(self, flag: BuilderFlag) -> None:
        self.flags |= 1 << int(flag)

    def clear_flag(self, flag: BuilderFlag) -> None:
        self.flags &= ~(1 << int(flag))

    def get_flag(self, flag: BuilderFlag) -> bool:
        return bool(self.flags >> int(flag) & 1)

    def add_optimization_profile(self, profile: IOptimizationProfile) -> int:
        self._profiles.append(profile)
        return len(self._profiles) - 1

    @property
    def num_optimization_profiles(self) -> int:
        return len(self._profiles)

    def set_calibration_profile(self, profile: IOptimizationProfile) -> bool:
        self._calibration_profile = profile
        return True

    def get_calibration_profile(self) -> IOptimizationProfile | None:
        return self._calibration_profile

    def create_timing_cache(self, serialized_timing_cache: Any) -> ITimingCache:
        return ITimingCache(bytes(serialized_timing_cache))

    def set_timing_cache(self, cache: ITimingCache, ignore_mismatch: bool = False) -> bool:
        self._timing_cache = cache
        return True

    def get_timing_cache(self) -> ITimingCache | None:
        return self._timing_cache

    @property
    def max_workspace_size(self) -> int:
        return self._pools[MemoryPoolType.WORKSPACE]

    @max_workspace_size.setter
    def max_workspace_size(self, size: int) -> None:
        self._pools[MemoryPoolType.WORKSPACE] = size

    def set_memory_pool_limit(self, pool: MemoryPoolType, pool_size: int) -> None:
        self._pools[pool] = pool_size

    def get_memory_pool_limit(self, pool: MemoryPoolType) -> int:
        return self._pools[pool]

    def can_run_on_DLA(self, layer: object) -> bool:
        return False

    def set_device_type(self, layer: object, device_type: DeviceType) -> None:
        """Every layer runs on the GPU, as can_run_on_DLA says."""

    def set_preview_feature(self, feature: PreviewFeature, enable: bool) -> None:
        self._previews[feature] = enable

    def get_preview_feature(self, feature: PreviewFeature) -> bool:
        return self._previews.get(feature, False)

    def set_tactic_sources(self, tactic_sources: int) -> bool:
        self._tactic_sources = tactic_sources
        return True

    def get_tactic_sources(self) -> int:
        return self._tactic_sources

    def set_quantization_flag(self, flag: QuantizationFlag) -> None:
        self.quantization_flags |= 1 << int(flag)

    def clear_quantization_flag(self, flag: QuantizationFlag) -> None:
        self.quantization_flags &= ~(1 << int(flag))

    def get_quantization_flag(self, flag: QuantizationFlag) -> bool:
        return bool(self.quantization_flags >> int(flag) & 1)
