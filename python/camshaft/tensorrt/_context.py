"""The execution context."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, SupportsInt

import numpy as np
import numpy.typing as npt

from .. import _native
from .._constants import BOUND_ANY, MEMORY_AUTO
from .._engine import stream_handle as to_handle
from .._wording import for_tensorrt
from ..errors import Error, InvalidArgumentError
from ._enums import DataType, Severity
from ._interfaces import IOutputAllocator, IProfiler
from ._logger import tell
from ._types import Dims, InvalidDims, Scoped, nptype, volume

if TYPE_CHECKING:
    from ._engine import ICudaEngine

Address = SupportsInt | None

_ALIGNMENT_BYTES = 256


def layer_names(kernels: Sequence[Mapping[str, Any]]) -> list[str]:
    """A layer is named after its ONNX nodes, with a number where they have become several kernels."""
    names: list[str] = []
    seen: Counter[str] = Counter()
    for kernel in kernels:
        name = " + ".join(kernel["nodes"]) or kernel["name"]
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return names


class IExecutionContext(Scoped):
    def __init__(self, engine: ICudaEngine) -> None:
        self.engine = engine
        self.name = ""
        self.profiler: IProfiler | None = None
        self.enqueue_emits_profile = True
        self.debug_sync = False
        self.persistent_cache_limit = 0
        self.nvtx_verbosity = engine.profiling_verbosity
        self.device_memory: Address = None  # Not used: a context allocates what its shapes need.
        self._handle = _native.context_create(engine._handle)
        self.active_optimization_profile = 0
        self._addresses = [0] * engine.num_io_tensors
        self._allocators: dict[int, IOutputAllocator] = {}
        self._shape_values: dict[int, npt.NDArray[Any]] = {}
        self._shapes_are_the_callers = False
        self._stream = 0  # Of the latest run.
        self._input_consumed: Any = None
        self._warnings: set[str] = set()
        if engine.max_batch_size > 1:
            self._set_batch(1)

    def _fail(self, reason: object) -> bool:
        tell(self.engine._logger, Severity.ERROR, reason)
        return False

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            tell(self.engine._logger, Severity.WARNING, message)

    # ---- Profiles and shapes

    @property
    def active_optimization_profile(self) -> int:
        return self._profile

    @active_optimization_profile.setter
    def active_optimization_profile(self, profile_index: int) -> None:
        if profile_index < 0:
            raise InvalidArgumentError(f"profiles count from 0, so there is no profile {profile_index}")
        _native.context_set_profile(self._handle, profile_index)
        self._profile = profile_index

    def set_optimization_profile_async(self, profile_index: int, stream_handle: Any) -> bool:
        try:
            self.active_optimization_profile = profile_index
        except Error as error:
            return self._fail(error)
        return True

    def _set_shape(self, tensor: int, shape: Iterable[int]) -> bool:
        try:
            _native.context_set_shape(self._handle, tensor, tuple(shape))
        except Error as error:
            return self._fail(error)
        self._shapes_are_the_callers = True
        return True

    def _shape(self, tensor: int) -> Dims:
        try:
            return Dims(_native.context_shape(self._handle, tensor))
        except Error as error:
            self._fail(error)
            return InvalidDims()

    def set_input_shape(self, name: str, shape: Iterable[int]) -> bool:
        return (tensor := self.engine._find(name)) >= 0 and self._set_shape(tensor, shape)

    def set_binding_shape(self, binding: int, shape: Iterable[int]) -> bool:
        self._warn_of_int64()
        return self._set_shape(self.engine._locate(binding)[1], shape)

    def get_tensor_shape(self, name: str) -> Dims:
        return self._shape(tensor) if (tensor := self.engine._find(name)) >= 0 else InvalidDims()

    def get_binding_shape(self, binding: int) -> Dims:
        return self._shape(self.engine._locate(binding)[1])

    def get_tensor_strides(self, name: str) -> Dims:
        shape = self.get_tensor_shape(name)
        return Dims(volume(shape[axis + 1 :]) for axis in range(len(shape)))

    def get_strides(self, binding: int) -> Dims:
        return self.get_tensor_strides(self.engine._names[self.engine._locate(binding)[1]])

    def set_shape_input(self, binding: int, shape: Sequence[int]) -> bool:
        tensor = self.engine._locate(binding)[1]
        if not self.engine._is_shape[tensor] or len(shape) != volume(self._shape(tensor)):
            return self._fail(f"'{self.engine._names[tensor]}' is not a shape input of {len(shape)} values")
        self._shape_values[tensor] = np.array(shape, nptype(self.engine._dtypes[tensor]))
        self._set_address(tensor, _native.buffer_address(self._shape_values[tensor]))
        return True

    def get_shape(self, binding: int) -> list[int]:
        return [int(value) for value in self._shape_values.get(self.engine._locate(binding)[1], ())]

    @property
    def all_binding_shapes_specified(self) -> bool:
        return all(-1 not in self._shape(tensor) for tensor in range(self.engine._input_count))

    @property
    def all_shape_inputs_specified(self) -> bool:
        return all(
            address for address, is_shape in zip(self._addresses, self.engine._is_shape, strict=True) if is_shape
        )

    def infer_shapes(self) -> list[str]:
        """The inputs that are not set yet. Raises if those that are set disagree."""
        try:
            shapes = [_native.context_shape(self._handle, tensor) for tensor in range(self.engine.num_io_tensors)]
        except Error as error:
            raise type(error)(for_tensorrt(error)) from None
        return [
            self.engine._names[tensor]
            for tensor in range(self.engine._input_count)
            if -1 in shapes[tensor] or (self.engine._is_shape[tensor] and not self._addresses[tensor])
        ]

    def get_max_output_size(self, name: str) -> int:
        try:
            return _native.context_max_bytes(self._handle, tensor) if (tensor := self.engine._find(name)) >= 0 else -1
        except Error as error:
            self._fail(error)
            return -1

    # ---- Memory

    def update_device_memory_size_for_shapes(self) -> int:
        return self.engine.get_device_memory_size_for_profile(self._profile)

    def set_device_memory(self, memory: Address, size: int) -> None:
        self.device_memory = memory

    def _set_address(self, tensor: int, address: int) -> None:
        # An output with an allocator must look unset, so that the run asks for it.
        _native.context_set_address(self._handle, tensor, 0 if tensor in self._allocators else address, MEMORY_AUTO)
        self._addresses[tensor] = address

    def set_tensor_address(self, name: str, memory: Address) -> bool:
        if (tensor := self.engine._find(name)) < 0:
            return False
        try:
            self._set_address(tensor, int(memory or 0))
        except Error as error:
            return self._fail(error)
        return True

    def get_tensor_address(self, name: str) -> int:
        return self._addresses[tensor] if (tensor := self.engine._find(name)) >= 0 else 0

    def set_output_allocator(self, name: str, output_allocator: IOutputAllocator | None) -> bool:
        tensor = self.engine._find(name)
        if tensor < self.engine._input_count:
            return tensor >= 0 and self._fail(f"'{name}' is an input, so it takes no allocator")
        self._allocators.pop(tensor, None)
        if output_allocator is not None:
            self._allocators[tensor] = output_allocator
        self._set_address(tensor, self._addresses[tensor])
        return True

    def get_output_allocator(self, name: str) -> IOutputAllocator | None:
        return self._allocators.get(self.engine._find(name))

    # ---- Running

    def set_aux_streams(self, aux_streams: Sequence[Any]) -> None:
        """A run uses only the caller's stream."""

    def set_input_consumed_event(self, event: Any) -> bool:
        """It is recorded when the whole run is."""
        self._input_consumed = event
        return True

    def get_input_consumed_event(self) -> int:
        return to_handle(self._input_consumed)

    def report_to_profiler(self) -> bool:
        """It times another run on the same addresses."""
        if self.profiler is None:
            return self._fail("the context has no profiler")
        try:
            self._time_layers(self.profiler)
        except Error as error:
            return self._fail(error)
        return True

    def execute_async_v3(self, stream_handle: Any) -> bool:
        return self._execute(None, None, to_handle(stream_handle), wait=False, event=self._input_consumed)

    def execute_v2(self, bindings: Sequence[Address]) -> bool:
        """It runs on the default stream, and so after the work that the caller has queued there."""
        return self._execute(None, bindings, 0, wait=True)

    def execute_async_v2(self, bindings: Sequence[Address], stream_handle: Any, input_consumed: Any = None) -> bool:
        self._warn_of_int64()
        return self._execute(None, bindings, to_handle(stream_handle), wait=False, event=input_consumed)

    def execute(self, batch_size: int = 1, bindings: Sequence[Address] = ()) -> bool:
        self._warn_of_int64()
        return self._execute(batch_size, bindings, 0, wait=True)

    def execute_async(
        self, batch_size: int = 1, bindings: Sequence[Address] = (), stream_handle: Any = 0, input_consumed: Any = None
    ) -> bool:
        self._warn_of_int64()
        return self._execute(batch_size, bindings, to_handle(stream_handle), wait=False, event=input_consumed)

    def _warn_of_int64(self) -> None:
        """Versions 7 and 8 had no such type, so a program that calls their functions may assume 32 bits."""
        if DataType.INT64 in self.engine._dtypes:
            self._warn_once(
                f"'{self.engine._names[self.engine._dtypes.index(DataType.INT64)]}' is int64, where TensorRT 8 had "
                "int32. If this program assumes 32 bits, build the engine with CAMSHAFT_TENSORRT_VERSION=8.6.1 set"
            )

    def _execute(
        self, batch: int | None, bindings: Sequence[Address] | None, stream: int, wait: bool, event: object = None
    ) -> bool:
        try:
            if batch is not None:
                self._apply_batch_size(batch)
            if bindings is not None:
                self._bind(bindings if type(bindings) is list else list(bindings))
            if 0 in self._addresses:
                self._require_outputs()
            if self._allocators:
                self._launch_with_allocators(stream, wait)
            else:
                self._launch(stream, wait)
            if event is not None:
                self._record(to_handle(event))
        except Error as error:
            return self._fail(error)
        return True

    def _apply_batch_size(self, batch: int) -> None:
        """TensorRT ignores the argument when shapes were set, and programs leave it at 1 there."""
        if not self._shapes_are_the_callers or (self.engine.max_batch_size > 1 and batch != 1):
            self._set_batch(batch)
            self._shapes_are_the_callers = False

    def _set_batch(self, batch: int) -> None:
        engine = self.engine
        if 1 < engine.max_batch_size < batch:
            raise InvalidArgumentError(
                f"the batch size is {batch}, but the engine was built with max_batch_size {engine.max_batch_size}: "
                f"build it again with max_batch_size = {batch}"
            )
        for tensor in range(engine._input_count):
            declared = _native.engine_tensor_shape(engine._handle, tensor, BOUND_ANY, self._profile)
            if not declared or engine._is_shape[tensor]:
                continue
            rest = _native.context_shape(self._handle, tensor)[1:]
            if declared[0] == -1 and -1 not in rest:
                _native.context_set_shape(self._handle, tensor, (batch, *rest))
            elif tensor == 0 and 0 < declared[0] < batch:
                self._warn_once(f"the batch size {batch} is ignored: '{engine._names[0]}' is fixed at {declared}")

    def _bind(self, bindings: Sequence[Address]) -> None:
        count = self.engine.num_io_tensors
        if len(bindings) < count:
            raise InvalidArgumentError(f"{len(bindings)} bindings were given for the tensors {self.engine._names}")
        first = self._profile * count if len(bindings) >= (self._profile + 1) * count else 0
        for tensor in range(count):
            address = int(bindings[first + tensor] or 0)
            if address != self._addresses[tensor] and tensor not in self._shape_values:
                self._set_address(tensor, address)

    def _require_outputs(self) -> None:
        for tensor in range(self.engine._input_count, self.engine.num_io_tensors):
            is_set = self._addresses[tensor] or tensor in self._allocators
            if not is_set and 0 not in _native.context_shape(self._handle, tensor):
                raise InvalidArgumentError(
                    f"the output '{self.engine._names[tensor]}' needs an address or an allocator"
                )

    def _launch(self, stream: int, wait: bool) -> None:
        self._stream = stream
        if self.profiler is None or not self.enqueue_emits_profile:
            return (_native.context_run if wait else _native.context_enqueue)(self._handle, stream)
        self._time_layers(self.profiler)

    def _time_layers(self, profiler: IProfiler) -> None:
        kernels = json.loads(_native.context_time_kernels(self._handle, 1, self._stream))["kernels"]
        for name, kernel in zip(layer_names(kernels), kernels, strict=True):
            profiler.report_layer_time(name, kernel["microseconds"] / 1000)

    def _record(self, event: int) -> None:
        device = _native.engine_device(self.engine._handle)
        if event and _native.device_ordinal(device) >= 0:
            _native.event_record(device, event, self._stream)

    def _launch_with_allocators(self, stream: int, wait: bool) -> None:
        names = self.engine._names

        def allocate(tensor: int, size: int) -> Address:
            if tensor not in self._allocators:  # An empty output, which needs no memory.
                return None
            return self._allocators[tensor].reallocate_output_async(
                names[tensor], self._addresses[tensor], max(size, 1), _ALIGNMENT_BYTES, stream
            )

        # Left in place, the callback would tie this object to itself where the garbage collector cannot see.
        _native.context_set_output_allocator(self._handle, allocate)
        try:
            self._launch(stream, wait)
        finally:
            _native.context_set_output_allocator(self._handle, None)
        for tensor, allocator in self._allocators.items():
            allocator.notify_shape(names[tensor], self._shape(tensor))
