"""Engines and their contexts."""

from __future__ import annotations

import json
import math
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from . import _native
from ._arrays import Libraries, Library, Shape, TensorInfo, View
from ._constants import BOUND_ANY, BOUND_MAX, BOUND_MIN, BOUND_OPT, MEMORY_DEVICE, MEMORY_HOST
from ._options import Inputs, Path
from .errors import InvalidArgumentError

# Each context has working memory of its own, so a thread that hops between many streams keeps only a few.
_CONTEXTS_PER_THREAD = 4


def in_order(inputs: Inputs, infos: Sequence[TensorInfo]) -> Sequence[Any]:
    """Inputs come by name, in a list or tuple in the model's order, or alone."""
    if type(inputs) is dict or isinstance(inputs, Mapping):
        try:
            if len(inputs) == len(infos):
                return [inputs[info.name] for info in infos]
        except KeyError:
            pass
        given = f"was given {list(inputs)}"
    else:
        values = inputs if isinstance(inputs, list | tuple) else (inputs,)
        if len(values) == len(infos):
            return values
        given = f"was given {len(values)}"
    raise InvalidArgumentError(f"the model takes the inputs {[info.name for info in infos]}, but {given}")


def stream_handle(stream: Any) -> int:
    """The driver's handle, from an integer or from a stream of PyTorch, CuPy or cuda-python."""
    if stream is None or isinstance(stream, int):
        return stream or 0
    for attribute in ("cuda_stream", "ptr", "handle"):
        if hasattr(stream, attribute):
            return int(getattr(stream, attribute))
    return int(stream)


def shape_across_profiles(engine: _native.Engine, tensor: int) -> Shape:
    profiles = range(_native.engine_profile_count(engine))
    shapes = [_native.engine_tensor_shape(engine, tensor, BOUND_ANY, profile) for profile in profiles]
    return tuple(sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*shapes, strict=True))


class Engine:
    """A plan that is loaded on a device. Any number of threads may share it."""

    def __init__(self, plan: _native.Plan, options: _native.Options) -> None:
        self._plan = plan
        self._handle = _native.engine_create(plan, options)
        self._device = _native.engine_device(self._handle)
        self._libraries = Libraries(self._device)
        self._per_thread = threading.local()
        first_output = _native.engine_input_count(self._handle)
        infos = tuple(map(self._describe, range(first_output + _native.engine_output_count(self._handle))))
        self.inputs: tuple[TensorInfo, ...] = infos[:first_output]
        self.outputs: tuple[TensorInfo, ...] = infos[first_output:]
        self.profiles: tuple[dict[str, tuple[Shape, Shape, Shape]], ...] = tuple(
            {info.name: self._range(tensor, profile) for tensor, info in enumerate(self.inputs)}
            for profile in range(_native.engine_profile_count(self._handle))
        )
        """For each profile, each input's least, typical and greatest shape (or values). -1 is no limit."""

    def _describe(self, tensor: int) -> TensorInfo:
        return TensorInfo(
            _native.engine_tensor_name(self._handle, tensor),
            _native.dtype_name(_native.engine_tensor_dtype(self._handle, tensor)),
            shape_across_profiles(self._handle, tensor),
            _native.engine_tensor_is_shape(self._handle, tensor),
        )

    def _range(self, tensor: int, profile: int) -> tuple[Shape, Shape, Shape]:
        read = _native.engine_tensor_values if self.inputs[tensor].is_shape else _native.engine_tensor_shape
        low, typical, high = (read(self._handle, tensor, bound, profile) for bound in (BOUND_MIN, BOUND_OPT, BOUND_MAX))
        return low, typical, high

    def __repr__(self) -> str:
        def listed(infos: Sequence[TensorInfo]) -> str:
            return ", ".join(f"{info.name}: {info.dtype}{list(info.shape)}" for info in infos)

        return f"<camshaft.Engine ({listed(self.inputs)}) -> ({listed(self.outputs)}) on {self.device}>"

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda:N"."""
        ordinal = _native.device_ordinal(self._device)
        return "cpu" if ordinal < 0 else f"cuda:{ordinal}"

    @property
    def timing_cache(self) -> bytes:
        """What the build measured, to pass to a later one. Empty for an engine that was loaded."""
        return _native.plan_artifact(self._plan, "timing-cache")

    @property
    def calibration_cache(self) -> bytes:
        """The scales that the build calibrated, in TensorRT's format. Empty if it calibrated none."""
        return _native.plan_artifact(self._plan, "calibration-cache")

    def save(self, path: Path) -> None:
        _native.plan_save(self._plan, os.fspath(path))

    def serialize(self) -> bytes:
        return _native.plan_serialize(self._plan)

    def inspect(self) -> dict[str, Any]:
        """What `camshaft inspect --json` prints, with the kernels that this engine runs."""
        report: dict[str, Any] = json.loads(_native.engine_inspect(self._handle))
        return report

    def create_context(self) -> Context:
        return Context(self)

    def run(self, inputs: Inputs, outputs: Mapping[str, Any] | None = None, *, stream: Any = None) -> dict[str, Any]:
        """As `Context.run`, on a context that the engine keeps for this thread and stream."""
        values = in_order(inputs, self.inputs)
        library, on_gpu, handle = _place(self._libraries, values, stream)
        contexts: dict[int, Context] = self._per_thread.__dict__  # type: ignore[assignment]
        context = contexts.get(handle)
        if context is None:
            if len(contexts) == _CONTEXTS_PER_THREAD:
                del contexts[next(iter(contexts))]
            context = contexts[handle] = Context(self)
        return context._run(values, outputs, library, on_gpu, handle)


def _place(libraries: Libraries, values: Sequence[Any], stream: Any) -> tuple[Library, bool, int]:
    """Outputs follow the first input that is on a GPU, or else the first input."""
    for value in values:
        library = libraries[type(value)]
        if library.on_gpu(value):
            return library, True, library.current_stream() if stream is None else stream_handle(stream)
    return libraries[type(values[0]) if values else list], False, stream_handle(stream)


class Context:
    """The working memory of one run at a time, on one stream at a time."""

    def __init__(self, engine: Engine) -> None:
        # It holds the engine's parts rather than the engine, which keeps contexts: a cycle would delay freeing both.
        self._handle = _native.context_create(engine._handle)
        self._device, self._libraries = engine._device, engine._libraries
        self._inputs, self._outputs = engine.inputs, engine.outputs
        self._lock = threading.Lock()
        self._stream = 0

    @property
    def allocated_bytes(self) -> int:
        return _native.context_allocated_bytes(self._handle)

    def reserve(self) -> None:
        """Allocates now for the largest shapes. Otherwise memory follows the shapes that run."""
        with self._lock:
            _native.context_reserve(self._handle)

    def run(self, inputs: Inputs, outputs: Mapping[str, Any] | None = None, *, stream: Any = None) -> dict[str, Any]:
        """Runs the model, and returns its outputs by name, in the inputs' library and on their device.

        With NumPy arrays the call waits for the result. With tensors on the GPU nothing is copied, and the work is
        queued on `stream`, by default the library's current one. Arrays in `outputs` are filled in place of new ones.
        """
        values = in_order(inputs, self._inputs)
        with self._lock:
            return self._run(values, outputs, *_place(self._libraries, values, stream))

    def synchronize(self) -> None:
        """Waits for the latest run, and raises if a queued run met an index outside its table."""
        with self._lock:
            _native.context_synchronize(self._handle, self._stream)

    def profile(self, inputs: Inputs, repeats: int = 20) -> list[dict[str, Any]]:
        """Each kernel's name, ONNX nodes, tactic and median time in microseconds."""
        values = in_order(inputs, self._inputs)
        _, _, stream = _place(self._libraries, values, None)
        with self._lock:
            held, _, _ = self._set_inputs(values, stream)
            for tensor in range(len(held), len(held) + len(self._outputs)):
                _native.context_set_address(self._handle, tensor, None, MEMORY_DEVICE)
            kernels: list[dict[str, Any]] = json.loads(_native.context_profile(self._handle, repeats, stream))[
                "kernels"
            ]
        return kernels

    def _set_inputs(self, values: Sequence[Any], stream: int) -> tuple[list[Any], bool, Sequence[Shape]]:
        """Returns what must stay alive, whether the run reads host memory, and the outputs' shapes."""
        held: list[Any] = []
        views: list[View] = []
        reads_host = False
        for index, info in enumerate(self._inputs):
            library = self._libraries[type(values[index])]
            value = library.conform(values[index], info)
            view = library.view(value, stream)
            if view[1] == MEMORY_HOST and not info.is_shape:
                reads_host = True
            held.append(value)
            views.append(view)
        return held, reads_host, _native.context_set_inputs(self._handle, views, len(self._outputs))

    def _run(
        self, values: Sequence[Any], outputs: Mapping[str, Any] | None, library: Library, on_gpu: bool, stream: int
    ) -> dict[str, Any]:
        held, reads_host, shapes = self._set_inputs(values, stream)
        if outputs and (unknown := outputs.keys() - [info.name for info in self._outputs]):
            raise InvalidArgumentError(
                f"no output is named {unknown.pop()!r}: they are {[o.name for o in self._outputs]}"
            )
        results: dict[str, Any] = {}
        addresses: list[int] = []
        for index, info in enumerate(self._outputs):
            shape = shapes[index]
            if outputs and info.name in outputs:
                results[info.name] = outputs[info.name]
                addresses.append(self._given_address(outputs[info.name], info, shape, on_gpu, stream))
            elif -1 in shape:
                results[info.name] = None
                addresses.append(0)
            else:
                results[info.name] = array = library.empty(shape, info.dtype, on_gpu)
                addresses.append(self._libraries[type(array)].view(array, stream)[0])
        self._stream = stream
        memory = MEMORY_DEVICE if on_gpu else MEMORY_HOST
        _native.context_launch(self._handle, len(held), addresses, memory, stream, reads_host or not on_gpu)
        if 0 in addresses:
            for tensor, info in enumerate(self._outputs, len(held)):
                if results[info.name] is None:
                    results[info.name] = self._copy_out(tensor, info, library, on_gpu)
        return results

    def _given_address(self, array: Any, info: TensorInfo, shape: Shape, on_gpu: bool, stream: int) -> int:
        if -1 in shape:
            raise InvalidArgumentError(f"the size of '{info.name}' depends on data, so leave it out of `outputs`")
        library = self._libraries[type(array)]
        if library.on_gpu(array) == on_gpu and library.conform(array, info) is array and library.is_writable(array):
            address, _, found = library.view(array, stream)
            if found == shape:
                return address
        raise InvalidArgumentError(
            f"the array for '{info.name}' must be a writable, contiguous {info.dtype}{list(shape)}, "
            f"{'on the GPU' if on_gpu else 'in host memory'} as the inputs are"
        )

    def _copy_out(self, tensor: int, info: TensorInfo, library: Library, on_gpu: bool) -> Any:
        """An output whose size depends on data lies in the context's own memory, which the next run reuses."""
        shape = _native.context_shape(self._handle, tensor)
        array = library.empty(shape, info.dtype, on_gpu)
        if size := math.prod(shape) * _native.dtype_bytes(_native.dtype_parse(info.dtype)):
            address = self._libraries[type(array)].view(array, self._stream)[0]
            _native.device_copy(
                self._device, address, _native.context_address(self._handle, tensor), size, self._stream
            )
            if not on_gpu:
                _native.device_synchronize(self._device, self._stream)
        return array
