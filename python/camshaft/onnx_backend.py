"""camshaft as an `onnx.backend.base.Backend`. The module itself can stand for the class.

The device is "CPU", "CUDA" or "CUDA:N". Where a caller names none, the variable CAMSHAFT_DEVICE does, or else the CPU.
Further keywords are those of `camshaft.build`, except that TF32 is off unless it is asked for.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from . import BuildOptions, Engine, Error, TensorInfo, build, check, device_info, inspect
from ._engine import in_order

__all__ = ["CamshaftBackend", "CamshaftRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_ENGINES_KEPT = 8


def _device_name(device: str | None) -> str:
    return (device or os.environ.get("CAMSHAFT_DEVICE", "cpu")).lower()


def _build_options(device: str | None, keywords: Mapping[str, Any]) -> Any:
    # ONNX's test runner passes its own keywords, such as tolerances, to every back end.
    known = {key: value for key, value in keywords.items() if key in BuildOptions.__annotations__}
    return {"tf32": False, **known, "device": _device_name(device)}


def _array(value: Any) -> Any:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


class CamshaftRep(base.BackendRep):
    """Inputs that are sizes or axes may decide even the outputs' ranks, so each set of their values gets an engine."""

    def __init__(self, model: onnx.ModelProto, options: Any) -> None:
        self._declared_types = {output.name: output.type.tensor_type.elem_type for output in model.graph.output}
        self._inputs = [
            TensorInfo(i["name"], i["dtype"], (), i["is_shape"]) for i in inspect(model, **options)["inputs"]
        ]

        @functools.lru_cache(maxsize=_ENGINES_KEPT)
        def engine_for(*pinned: tuple[str, tuple[int, ...]]) -> Engine:
            profiles = [{name: (values, values, values) for name, values in pinned}] if pinned else None
            return build(model, **{"profiles": profiles, **options})

        self._engine_for = engine_for
        if not any(info.is_shape for info in self._inputs):
            engine_for()

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs in the model's order; they can also be indexed by name."""
        arrays = [_array(value) for value in in_order(inputs, self._inputs)]
        pairs = zip(self._inputs, arrays, strict=True)
        engine = self._engine_for(*((info.name, tuple(map(int, array.flat))) for info, array in pairs if info.is_shape))
        results = engine.run(arrays)
        names = [info.name for info in engine.outputs]
        outputs: tuple[Any, ...] = base.namedtupledict("Outputs", names)(
            *(self._as_declared(name, results[name]) for name in names)
        )
        return outputs

    def _as_declared(self, name: str, array: Any) -> Any:
        """camshaft widens the types that are narrower than a byte, and the rarer 8-bit floats."""
        declared = self._declared_types.get(name, onnx.TensorProto.UNDEFINED)
        is_widened = declared >= onnx.TensorProto.FLOAT8E4M3FN
        return array.astype(onnx.helper.tensor_dtype_to_np_dtype(declared), copy=False) if is_widened else array


class CamshaftBackend(base.Backend):
    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str | None = None, **kwargs: Any) -> bool:
        return bool(check(model, **_build_options(device, kwargs))["verdict"] != "refused")

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str | None = None, **kwargs: Any) -> CamshaftRep:
        return CamshaftRep(model, _build_options(device, kwargs))

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str | None = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str | None = None,
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`opset_version` picks the operator's version; the default is the newest."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: _array(value) for name, value in inputs.items()}
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [
                onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
                for name, array in arrays.items()
            ],
            [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opset = onnx.helper.make_opsetid(node.domain, kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        return cls.run_model(onnx.helper.make_model(graph, opset_imports=[opset]), arrays, device, **kwargs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            device_info(_device_name(device))
        except Error:
            return False
        return True


is_compatible = CamshaftBackend.is_compatible
prepare = CamshaftBackend.prepare
run_model = CamshaftBackend.run_model
run_node = CamshaftBackend.run_node
supports_device = CamshaftBackend.supports_device
