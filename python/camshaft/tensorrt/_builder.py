"""The builder."""

from __future__ import annotations

import json

from .. import _native
from ..errors import Error, InvalidArgumentError
from . import _translate, _version
from ._config import IBuilderConfig, IOptimizationProfile
from ._engine import MAX_BATCH_KEY, ICudaEngine
from ._enums import BuilderFlag, NetworkDefinitionCreationFlag, Severity
from ._interfaces import IInt8Calibrator, IProgressMonitor
from ._logger import ILogger, log_to, options_for, tell
from ._network import INetworkDefinition
from ._types import IHostMemory, Scoped


class _Phases:
    """Turns reports of progress into a monitor's calls."""

    def __init__(self, monitor: IProgressMonitor) -> None:
        self._monitor = monitor
        self._phase: str | None = None

    def report(self, phase: str, done: int, total: int) -> bool:
        if phase != self._phase:
            self.finish()
            self._phase = phase
            self._monitor.phase_start(phase, None, total)
        return done == 0 or self._monitor.step_complete(phase, done - 1) is not False

    def finish(self) -> None:
        if self._phase is not None:
            self._monitor.phase_finish(self._phase)
        self._phase = None


class Builder(Scoped):
    platform_has_tf32 = True
    platform_has_fast_fp16 = True
    platform_has_fast_int8 = True
    num_DLA_cores = 0

    def __init__(self, logger: ILogger) -> None:
        self.logger = logger
        self.max_batch_size = 1
        self.max_threads = 0
        # Version 7 kept these on the builder, for build_cuda_engine.
        self.max_workspace_size = 0
        self.fp16_mode = self.int8_mode = self.strict_type_constraints = False
        self.int8_calibrator: IInt8Calibrator | None = None

    def create_network(self, flags: int = 0) -> INetworkDefinition:
        flags = int(flags)
        if _version.major() >= 11:
            flags |= 1 << int(NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        elif _version.major() < 9:  # That bit meant explicit precision then.
            flags &= ~(1 << int(NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        return INetworkDefinition(self.logger, flags)

    def create_builder_config(self) -> IBuilderConfig:
        device = json.loads(_native.device_describe(_native.device_open(options_for(self.logger))))
        return IBuilderConfig(device["memory_bytes"])

    def create_optimization_profile(self) -> IOptimizationProfile:
        return IOptimizationProfile()

    def is_network_supported(self, network: INetworkDefinition, config: IBuilderConfig) -> bool:
        try:
            verdict = json.loads(_native.model_check(_model_of(network), self._options(network, config)))["verdict"]
        except Error as error:
            tell(self.logger, Severity.ERROR, error)
            return False
        return bool(verdict != "refused")

    def build_serialized_network(self, network: INetworkDefinition, config: IBuilderConfig) -> IHostMemory | None:
        try:
            return IHostMemory(_native.plan_serialize(self._build(network, config)))
        except Error as error:
            tell(self.logger, Severity.ERROR, error)
            return None

    def build_engine_with_config(self, network: INetworkDefinition, config: IBuilderConfig) -> ICudaEngine | None:
        try:
            return ICudaEngine(self._build(network, config), self.logger)
        except Error as error:
            tell(self.logger, Severity.ERROR, error)
            return None

    build_engine = build_engine_with_config

    def build_cuda_engine(self, network: INetworkDefinition) -> ICudaEngine | None:
        config = self.create_builder_config()
        config.flags |= self.fp16_mode << int(BuilderFlag.FP16) | self.int8_mode << int(BuilderFlag.INT8)
        config.int8_calibrator = self.int8_calibrator
        return self.build_engine(network, config)

    def _options(self, network: INetworkDefinition, config: IBuilderConfig) -> _native.Options:
        options = options_for(self.logger)
        _translate.refuse_what_is_missing(config, self.logger)
        _translate.set_tensors(options, network)
        _translate.set_precision(options, network, config)
        _translate.set_profiles(options, network, config)
        _native.options_set(options, "threads", str(self.max_threads))
        _native.options_set(options, "optimization-level", str(min(config.builder_optimization_level, 5)))
        if config._timing_cache is not None and not config.get_flag(BuilderFlag.DISABLE_TIMING_CACHE):
            _native.options_set_bytes(options, "timing-cache", config._timing_cache._data)
        return options

    def _batched_options(self, network: INetworkDefinition, config: IBuilderConfig) -> _native.Options:
        """With max_batch_size where the model can take it. TensorRT builds regardless, so the rest only warn."""
        options = self._options(network, config)
        if self.max_batch_size <= 1 or not _translate.takes_max_batch(network, config):
            return options
        _native.options_set(options, "max-batch", str(self.max_batch_size))
        _native.options_set_entry(options, "metadata", MAX_BATCH_KEY, str(self.max_batch_size))
        _native.options_set_log(options, lambda severity, message: None)
        report = json.loads(_native.model_check(_model_of(network), options))
        if report["verdict"] == "refused":
            tell(self.logger, Severity.WARNING, f"max_batch_size is ignored: {' '.join(report['reasons'])}")
            return self._options(network, config)
        log_to(options, self.logger)
        return options

    def _build(self, network: INetworkDefinition, config: IBuilderConfig) -> _native.Plan:
        options = self._batched_options(network, config)
        calibrates = _translate.set_calibration(options, network, config)
        phases = _Phases(config.progress_monitor or IProgressMonitor())
        _native.options_set_progress(options, phases.report)
        try:
            plan = _native.build(_model_of(network), options)
        finally:
            phases.finish()
        if config._timing_cache is not None:
            measured = _native.plan_artifact(plan, "timing-cache")
            config._timing_cache._data = _native.timing_cache_merge(measured, config._timing_cache._data)
        if calibrates and config.int8_calibrator is not None:
            config.int8_calibrator.write_calibration_cache(memoryview(_native.plan_artifact(plan, "calibration-cache")))
        self._explain_pinned_axes(network, config)
        return plan

    def _explain_pinned_axes(self, network: INetworkDefinition, config: IBuilderConfig) -> None:
        for tensor in network._inputs:
            ranges = [profile._shapes[tensor.name] for profile in config._profiles if tensor.name in profile._shapes]
            for axis, declared in enumerate(tensor.shape):
                sizes = {shape[axis] for corners in ranges for shape in corners}
                if declared == -1 and len(sizes) == 1:
                    tell(
                        self.logger,
                        Severity.WARNING,
                        f"the profile pins axis {axis} of '{tensor.name}' to {sizes.pop()}, so the engine reports that "
                        "size rather than -1 and takes no other. To free it, give set_shape a min below its max",
                    )


def _model_of(network: INetworkDefinition) -> _native.Model:
    if network._model is None:
        raise InvalidArgumentError("the network is empty: parse an ONNX model into it with OnnxParser first")
    return network._model
