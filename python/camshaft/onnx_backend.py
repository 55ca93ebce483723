"""camshaft as an `onnx.backend.base.Backend`. The module itself can stand for the class.

The device is "CPU", "CUDA" or "CUDA:N". Where a caller names none, the variable CAMSHAFT_DEVICE does, or else the CPU.
Further keywords are those of `camshaft.build`, except that TF32 is off unless it is asked for.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx.backend import base

import onnx

from . import BuildOptions, Engine, Error, build, check, device_info


def _device_name(device: str | None) -> str:
    return (device or os.environ.get("CAMSHAFT_DEVICE", "cpu")).lower()


def _build_options(device: str | None, keywords: Mapping[str, Any]) -> Any:
    # ONNX's test runner passes its own keywords, such as tolerances, to every back end.
    known = {key: value for key, value in keywords.items() if key in BuildOptions.__annotations__}
    return {"tf32": False, **known, "device": _device_name(device)}


def _array(value: Any) -> Any:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


class CamshaftRep(base.BackendRep):
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs in the model's order; they can also be indexed by name."""
        if isinstance(inputs, list | tuple):
            inputs = [_array(value) for value in inputs]
        results = self.engine.run(inputs)
        names = [info.name for info in self.engine.outputs]
        outputs: tuple[Any, ...] = base.namedtupledict("Outputs", names)(*(results[name] for name in names))
        return outputs


class CamshaftBackend(base.Backend):
    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str | None = None, **kwargs: Any) -> bool:
        return bool(check(model, **_build_options(device, kwargs))["verdict"] != "refused")

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str | None = None, **kwargs: Any) -> CamshaftRep:
        return CamshaftRep(build(model, **_build_options(device, kwargs)))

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
