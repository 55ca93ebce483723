"""The runtime, the engine and its inspector."""

from __future__ import annotations

import functools
import json
from typing import Any

from .. import _native
from .._constants import BOUND_ANY, BOUND_MAX, BOUND_MIN, BOUND_OPT
from .._engine import shape_across_profiles
from ..errors import Error, UnsupportedError
from . import _version
from ._context import IExecutionContext, layer_names
from ._enums import (
    DataType,
    EngineCapability,
    ExecutionContextAllocationStrategy,
    HardwareCompatibilityLevel,
    LayerInformationFormat,
    ProfilingVerbosity,
    Severity,
    TensorFormat,
    TensorIOMode,
    TensorLocation,
)
from ._interfaces import IStreamReader, IStreamReaderV2
from ._logger import ILogger, options_for, tell
from ._types import DTYPES, Dims, IHostMemory, InvalidDims, Scoped

MAX_BATCH_KEY = "tensorrt.max_batch_size"
"""In the metadata of a plan whose batch comes from max_batch_size. The C++ front end and trtexec use it too."""

_CORNERS = (BOUND_MIN, BOUND_OPT, BOUND_MAX)
_READ_BYTES = 1 << 24


class Runtime(Scoped):
    num_DLA_cores = 0

    def __init__(self, logger: ILogger) -> None:
        self.logger = logger
        self.DLA_core = -1
        self.max_threads = 0
        self.engine_host_code_allowed = False

    def deserialize_cuda_engine(self, serialized_engine: Any, plugin_factory: None = None) -> ICudaEngine | None:
        source = serialized_engine
        if isinstance(source, IStreamReader | IStreamReaderV2):
            arguments = (_READ_BYTES,) if isinstance(source, IStreamReader) else (_READ_BYTES, 0)
            source = b"".join(iter(functools.partial(source.read, *arguments), b""))
        try:
            return ICudaEngine(_native.plan_from_bytes(source), self.logger)
        except Error as error:
            tell(self.logger, Severity.ERROR, error)
            return None


class ICudaEngine(Scoped):
    name = "Unnamed Network 0"
    has_implicit_batch_dimension = False
    refittable = False
    num_aux_streams = 0
    tactic_sources = 0
    streamable_weights_size = 0
    engine_capability = EngineCapability.STANDARD
    profiling_verbosity = ProfilingVerbosity.DETAILED
    hardware_compatibility_level = HardwareCompatibilityLevel.NONE

    def __init__(self, plan: _native.Plan, logger: ILogger) -> None:
        self._plan, self._logger = plan, logger
        self._handle = _native.engine_create(plan, options_for(logger))
        self._input_count = _native.engine_input_count(self._handle)
        self.num_io_tensors = self._input_count + _native.engine_output_count(self._handle)
        self.num_optimization_profiles = _native.engine_profile_count(self._handle)
        self.num_bindings = self.num_io_tensors * self.num_optimization_profiles
        tensors = range(self.num_io_tensors)
        self._names = [_native.engine_tensor_name(self._handle, tensor) for tensor in tensors]
        self._tensors = {self._names[tensor]: tensor for tensor in reversed(tensors)}
        self._dtypes = [self._dtype(tensor) for tensor in tensors]
        self._is_shape = [_native.engine_tensor_is_shape(self._handle, tensor) for tensor in tensors]
        self._report = json.loads(_native.engine_inspect(self._handle))
        self.num_layers = len(self._report["kernels"])
        self.max_batch_size = int(self._report["metadata"].get(MAX_BATCH_KEY, 1))

    def _dtype(self, tensor: int) -> DataType:
        name = _native.dtype_name(_native.engine_tensor_dtype(self._handle, tensor))
        if name not in DTYPES:
            raise UnsupportedError(
                f"'{self._names[tensor]}' is {name}, which TensorRT's interface cannot express: build the plan with "
                "trtexec or tensorrt.Builder, which convert it"
            )
        return DTYPES[name]

    def _find(self, name: str) -> int:
        """-1, and an error in the log, for a name that is not there."""
        if name not in self._tensors:
            tell(self._logger, Severity.ERROR, f"no input or output is named '{name}': the names are {self._names}")
        return self._tensors.get(name, -1)

    def serialize(self) -> IHostMemory:
        return IHostMemory(_native.plan_serialize(self._plan))

    def create_execution_context(
        self, strategy: ExecutionContextAllocationStrategy | None = None
    ) -> IExecutionContext | None:
        try:
            return IExecutionContext(self)
        except Error as error:
            tell(self._logger, Severity.ERROR, error)
            return None

    create_execution_context_without_device_memory = create_execution_context

    def create_engine_inspector(self) -> EngineInspector:
        return EngineInspector(self)

    def get_device_memory_size_for_profile(self, profile_index: int) -> int:
        most = _native.engine_working_bytes(self._handle, BOUND_MAX, profile_index)
        return most if most >= 0 else _native.engine_working_bytes(self._handle, BOUND_OPT, profile_index)

    get_device_memory_size_for_profile_v2 = get_device_memory_size_for_profile

    @property
    def device_memory_size(self) -> int:
        return max(map(self.get_device_memory_size_for_profile, range(self.num_optimization_profiles)))

    device_memory_size_v2 = device_memory_size

    # ---- By name: versions 8.5 and later

    def get_tensor_name(self, index: int) -> str | None:
        return self._names[index] if 0 <= index < self.num_io_tensors else None

    def get_tensor_mode(self, name: str) -> TensorIOMode:
        if name not in self._tensors:
            return TensorIOMode.NONE
        return TensorIOMode.INPUT if self._tensors[name] < self._input_count else TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name: str) -> DataType:
        return self._dtypes[tensor] if (tensor := self._find(name)) >= 0 else DataType.FLOAT

    def get_tensor_shape(self, name: str) -> Dims:
        return Dims(shape_across_profiles(self._handle, tensor)) if (tensor := self._find(name)) >= 0 else InvalidDims()

    def is_shape_inference_io(self, name: str) -> bool:
        return (tensor := self._find(name)) >= 0 and self._is_shape[tensor]

    def get_tensor_location(self, name: str) -> TensorLocation:
        return TensorLocation.HOST if self.is_shape_inference_io(name) else TensorLocation.DEVICE

    def get_tensor_profile_shape(self, name: str, profile_index: int) -> list[Dims]:
        if (tensor := self._find(name)) < 0:
            return []
        return [Dims(_native.engine_tensor_shape(self._handle, tensor, bound, profile_index)) for bound in _CORNERS]

    def get_tensor_profile_values(self, profile_index: int, name: str) -> list[list[int]]:
        tensor = self._find(name)
        return [list(_native.engine_tensor_values(self._handle, tensor, bound, profile_index)) for bound in _CORNERS]

    def get_tensor_format(self, name: str, profile_index: int = 0) -> TensorFormat:
        return TensorFormat.LINEAR

    def get_tensor_format_desc(self, name: str, profile_index: int = 0) -> str:
        return f"Row major linear {self.get_tensor_dtype(name).name} format"

    def get_tensor_vectorized_dim(self, name: str, profile_index: int = 0) -> int:
        return -1

    def get_tensor_components_per_element(self, name: str, profile_index: int = 0) -> int:
        return 1

    def get_tensor_bytes_per_component(self, name: str, profile_index: int = 0) -> int:
        return int(self.get_tensor_dtype(name).itemsize)

    # ---- By binding: versions 7 and 8. Each profile has a binding of its own for every tensor.

    def __len__(self) -> int:
        """Programs of both styles iterate over the engine, and the newer ones expect each name once."""
        return self.num_io_tensors if _version.major() >= 10 else self.num_bindings

    def __getitem__(self, key: int | str) -> str | int:
        return self.get_binding_index(key) if isinstance(key, str) else self._binding_name(range(len(self))[key])

    def _binding_name(self, binding: int) -> str:
        profile, tensor = divmod(binding, self.num_io_tensors)
        return self._names[tensor] + (f" [profile {profile}]" if profile else "")

    def _locate(self, binding: int | str) -> tuple[int, int]:
        """Its profile and its tensor."""
        index = self.get_binding_index(binding) if isinstance(binding, str) else binding
        if not 0 <= index < self.num_bindings:
            raise IndexError(f"there is no binding {binding!r}: the {self.num_bindings} bindings are for {self._names}")
        return divmod(index, self.num_io_tensors)

    def get_binding_name(self, index: int) -> str | None:
        return self._binding_name(index) if 0 <= index < self.num_bindings else None

    def get_binding_index(self, name: str) -> int:
        if name in self._tensors:
            return self._tensors[name]
        return next((index for index in range(self.num_bindings) if self._binding_name(index) == name), -1)

    def binding_is_input(self, binding: int | str) -> bool:
        return self._locate(binding)[1] < self._input_count

    def get_binding_dtype(self, binding: int | str) -> DataType:
        return self._dtypes[self._locate(binding)[1]]

    def get_binding_shape(self, binding: int | str) -> Dims:
        """Under max_batch_size the batch reads as 1, since programs multiply the volume by max_batch_size."""
        profile, tensor = self._locate(binding)
        shape = Dims(_native.engine_tensor_shape(self._handle, tensor, BOUND_ANY, profile))
        if self.max_batch_size > 1 and len(shape) > 0:
            shape[0] = _native.engine_tensor_shape(self._handle, tensor, BOUND_MIN, profile)[0]
        return shape

    def get_profile_shape(self, profile_index: int, binding: int | str) -> list[Dims]:
        return self.get_tensor_profile_shape(self._names[self._locate(binding)[1]], profile_index)

    def get_profile_shape_input(self, profile_index: int, binding: int | str) -> list[list[int]]:
        return self.get_tensor_profile_values(profile_index, self._names[self._locate(binding)[1]])

    def is_shape_binding(self, binding: int | str) -> bool:
        return self._is_shape[self._locate(binding)[1]]

    def is_execution_binding(self, binding: int | str) -> bool:
        return not self.is_shape_binding(binding)

    def get_location(self, binding: int | str) -> TensorLocation:
        return TensorLocation.HOST if self.is_shape_binding(binding) else TensorLocation.DEVICE

    def get_binding_format(self, binding: int | str) -> TensorFormat:
        return TensorFormat.LINEAR

    def get_binding_vectorized_dim(self, binding: int | str) -> int:
        return -1

    def get_binding_components_per_element(self, binding: int | str) -> int:
        return 1

    def get_binding_bytes_per_component(self, binding: int | str) -> int:
        return int(self.get_binding_dtype(binding).itemsize)

    def get_binding_format_desc(self, binding: int | str) -> str:
        return self.get_tensor_format_desc(self._names[self._locate(binding)[1]])


class EngineInspector:
    """A layer here is one of the engine's kernels."""

    def __init__(self, engine: ICudaEngine) -> None:
        self.execution_context: IExecutionContext | None = None
        self._engine = engine
        self._names = layer_names(engine._report["kernels"])

    def _layer(self, index: int) -> dict[str, Any]:
        kernel = self._engine._report["kernels"][index]
        return {
            "Name": self._names[index],
            "LayerType": kernel["name"],
            "Inputs": [],
            "Outputs": [],
            "TacticName": kernel["tactic"],
            "Precision": kernel["precision"],
            "StreamId": 0,
            "Metadata": "\x1f".join(f"[ONNX Layer: {node}]" for node in kernel["nodes"]),
        }

    def get_layer_information(self, layer_index: int, format: LayerInformationFormat) -> str:
        layer = self._layer(layer_index)
        if format == LayerInformationFormat.JSON:
            return json.dumps(layer)
        return (
            ", ".join(
                f"{key}: {_native.printable(layer[key])}" for key in ("Name", "LayerType", "TacticName", "Precision")
            )
            + "\n"
        )

    def get_engine_information(self, format: LayerInformationFormat) -> str:
        layers, bindings = range(self._engine.num_layers), self._engine._names
        if format == LayerInformationFormat.JSON:
            return json.dumps({"Layers": [self._layer(index) for index in layers], "Bindings": bindings})
        lines = "".join(self.get_layer_information(index, format) for index in layers)
        return f"Layers:\n{lines}\nBindings:\n" + "".join(f"{_native.printable(name)}\n" for name in bindings)
