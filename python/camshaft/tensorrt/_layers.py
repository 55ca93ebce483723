"""Tensors and layers. The layers' classes are made from the table that the C++ headers use."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from ..errors import UnsupportedError
from . import _core
from ._core import DataType, LayerType, RNNGateType, TensorLocation
from ._enums import ENUMS
from ._objects import Listed, asked, forwarded
from ._plugins import shown_plugin
from ._types import Dims, DimsHW, InvalidDims, Permutation, Weights, dims_of, sizes_of, weights_of

if TYPE_CHECKING:
    from ._network import INetworkDefinition


class Part(Listed):
    """Something that a network owns. It keeps the network alive."""

    __slots__ = ("__weakref__", "_native", "_network")
    name = forwarded("name")

    def __init__(self, network: INetworkDefinition, native: Any) -> None:
        self._network, self._native = network, native

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Part) and self._native is other._native

    def __hash__(self) -> int:
        return hash(self._native)


class ITensor(Part):
    __slots__ = ()
    dtype = forwarded("type")
    allowed_formats = forwarded("formats")
    broadcast_across_batch = forwarded("is_broadcast")
    is_shape_tensor = asked("is_shape")

    @property
    def shape(self) -> Dims:
        return dims_of(self._native.shape())

    @shape.setter
    def shape(self, shape: Iterable[int]) -> None:
        self._native.set_shape(sizes_of(shape))

    @property
    def is_network_input(self) -> bool:
        return bool(self._native.is_input)

    @property
    def is_network_output(self) -> bool:
        return bool(self._native.is_output)

    @property
    def is_execution_tensor(self) -> bool:
        return not self.is_shape_tensor

    @property
    def location(self) -> TensorLocation:
        return TensorLocation.HOST if self.is_network_input and self.is_shape_tensor else TensorLocation.DEVICE

    @location.setter
    def location(self, location: TensorLocation) -> None:
        """Any address may be the host's."""

    @property
    def dynamic_range(self) -> Any:
        return self._native.range()

    @dynamic_range.setter
    def dynamic_range(self, limits: tuple[float, float]) -> None:
        if not self.set_dynamic_range(*limits):
            raise ValueError(f"the range of '{self.name}' cannot be {limits}: its minimum comes first")

    def set_dynamic_range(self, min: float, max: float) -> bool:
        return bool(self._native.set_range(float(min), float(max)))

    def reset_dynamic_range(self) -> None:
        self._native.reset_range()

    def get_dimension_name(self, index: int) -> str:
        return str(self._native.axis_name(index))

    def set_dimension_name(self, index: int, name: str) -> None:
        self._native.set_axis_name(index, name)


class ILayer(Part):
    """It may be changed at any time before the build, and its outputs' shapes follow at once."""

    __slots__ = ()
    metadata = forwarded("metadata")
    type = asked("type")
    num_inputs = asked("input_count")
    num_outputs = asked("output_count")

    def get_input(self, index: int) -> ITensor | None:
        return self._network._tensor(self._native.input(index))

    def get_output(self, index: int) -> ITensor | None:
        return self._network._tensor(self._native.output(index))

    def set_input(self, index: int, tensor: ITensor) -> bool:
        return bool(self._native.set_input(index, native_tensor(tensor)))

    @property
    def num_ranks(self) -> int:
        return 1

    @num_ranks.setter
    def num_ranks(self, count: int) -> None:
        if count != 1:
            raise UnsupportedError(_core.reason_for(_core.Feature.SEVERAL_DEVICES))

    @property
    def precision(self) -> DataType:
        return self._native.precision or DataType.FLOAT

    @precision.setter
    def precision(self, precision: DataType) -> None:
        self._native.precision = precision

    @property
    def precision_is_set(self) -> bool:
        return self._native.precision is not None

    def reset_precision(self) -> None:
        self._native.precision = None

    def set_output_type(self, index: int, dtype: DataType) -> None:
        self._native.set_output_type(index, dtype)

    def get_output_type(self, index: int) -> DataType:
        return DataType(self._native.shown_output_type(index))

    def output_type_is_set(self, index: int) -> bool:
        return self._native.output_type(index) is not None

    def reset_output_type(self, index: int) -> None:
        self._native.set_output_type(index, None)


class ILoopBoundaryLayer(ILayer):
    __slots__ = ()
    loop = property(lambda self: self._network._scopes.get(self._native.scope()))


class IIfConditionalBoundaryLayer(ILayer):
    __slots__ = ()
    conditional = property(lambda self: self._network._scopes.get(self._native.scope()))


class IAttentionBoundaryLayer(ILayer):
    """An attention is one layer here, which is its own output layer. There are no input layers."""

    __slots__ = ()
    attention = property(lambda self: self._network._layer(self._native))


class IAttentionInputLayer(IAttentionBoundaryLayer):
    __slots__ = ()


class IAttentionOutputLayer(IAttentionBoundaryLayer):
    __slots__ = ()


class IDistCollectiveLayer(ILayer):
    """A network refuses to add one."""

    __slots__ = ()


# ---- Values, by the table's types


def native_tensor(tensor: Any) -> Any:
    if not isinstance(tensor, ITensor):
        raise TypeError(f"an ITensor is needed, not {tensor!r}")
    return tensor._native


def _real(value: Any) -> int | float:
    """An integer stays one, since a Fill layer's may need all of 64 bits."""
    return int(value) if type(value) is int and abs(value) < 2**63 else float(value)


def _dims(value: Any) -> tuple[int, ...] | None:
    return None if isinstance(value, InvalidDims) else sizes_of(value)


_TO_CORE: dict[str, Callable[[Any], Any]] = {
    "": lambda value: [*map(native_tensor, value)] if isinstance(value, list | tuple) else native_tensor(value),
    "bool": lambda value: int(bool(value)),
    "float": _real,
    "double": _real,
    "Dims": _dims,
    "DimsHW": _dims,
    "Permutation": sizes_of,
    "Floats": lambda values: [float(value) for value in values] or None,
    "Text": str,
}
_FROM_CORE: dict[str, Callable[[Any], Any]] = {
    "bool": bool,
    "float": float,
    "double": lambda value: value,
    "Dims": dims_of,
    "DimsHW": lambda sizes: DimsHW(sizes) if sizes is not None and len(sizes) == 2 else dims_of(sizes),
    "Permutation": lambda order: Permutation([*order, *range(len(order), Dims.MAX_DIMS)]),
    "Floats": lambda values: values or [],
    "Text": str,
    "Weights": lambda weights: Weights._over(weights)._copy(),
    **ENUMS,
}


def to_core(network: INetworkDefinition, type_name: str, value: Any) -> Any:
    """A field's value or an argument. Sizes are copied, since programs alter and reuse one Dims."""
    if type_name == "Weights":
        network._weights.append(weights := weights_of(value))
        return weights._native
    return ENUMS[type_name](value).value if type_name in ENUMS else _TO_CORE.get(type_name, operator.index)(value)


def _field(name: str, type_name: str, input: int) -> property:
    if input >= 0:
        return property(
            lambda self: self.get_input(input),
            lambda self, tensor: self._native.set_input(input, None if tensor is None else native_tensor(tensor)),
        )
    shown = _FROM_CORE.get(type_name, int)

    def get(self: ILayer) -> Any:
        try:
            return shown(self._native.get(name))
        except UnsupportedError:
            if name != "type":
                raise
            # Programs read `type` from every layer, so a parsed node that has no such field gives the layer's.
            return vars(ILayer)["type"].fget(self)

    return property(get, lambda self, value: self._native.set(name, to_core(self._network, type_name, value)))


# ---- The methods that are more than a field


class _Fill(ILayer):
    __slots__ = ()

    def is_alpha_beta_int64(self) -> bool:
        return isinstance(self._native.get("alpha"), int)


class _Plugin(ILayer):
    __slots__ = ()
    plugin = property(lambda self: shown_plugin(self._native.plugin(), self.type == LayerType.PLUGIN_V3))


class _Experts(ILayer):
    __slots__ = ()

    def _set(self, first_input: int, *tensors: ITensor, **fields: Any) -> None:
        for index, tensor in enumerate(tensors, first_input):
            self.set_input(index, tensor)
        for name, value in fields.items():
            setattr(self, name, value)

    def set_gated_weights(
        self, fc_gate_weights: ITensor, fc_up_weights: ITensor, fc_down_weights: ITensor, activation_type: Any
    ) -> None:
        self._set(3, fc_gate_weights, fc_up_weights, fc_down_weights, activation_type=activation_type)

    def set_gated_biases(self, fc_gate_biases: ITensor, fc_up_biases: ITensor, fc_down_biases: ITensor) -> None:
        self._set(6, fc_gate_biases, fc_up_biases, fc_down_biases)

    def set_quantization_static(self, fc_down_activation_scale: ITensor, data_type: DataType) -> None:
        self._set(9, fc_down_activation_scale, quantization_to_type=data_type)

    def set_quantization_dynamic_dbl_q(
        self,
        fc_down_activation_dbl_q_scale: ITensor,
        data_type: DataType,
        block_shape: Iterable[int],
        dyn_q_output_scale_type: DataType,
    ) -> None:
        self.set_quantization_static(fc_down_activation_dbl_q_scale, data_type)
        self._set(0, quantization_block_shape=block_shape, dyn_q_output_scale_type=dyn_q_output_scale_type)

    def set_swiglu_params(self, limit: float, alpha: float, beta: float) -> None:
        self._set(0, swiglu_param_limit=limit, swiglu_param_alpha=alpha, swiglu_param_beta=beta)


class _Recurrent(ILayer):
    __slots__ = ()

    def set_weights_for_gate(self, layer_index: int, gate: RNNGateType, is_w: bool, weights: Any) -> None:
        self._native.set_gate((layer_index, gate, bool(is_w), False), to_core(self._network, "Weights", weights))

    def set_bias_for_gate(self, layer_index: int, gate: RNNGateType, is_w: bool, bias: Any) -> None:
        self._native.set_gate((layer_index, gate, bool(is_w), True), to_core(self._network, "Weights", bias))

    def get_weights_for_gate(self, layer_index: int, gate: RNNGateType, is_w: bool) -> Any:
        return _FROM_CORE["Weights"](self._native.gate((layer_index, gate, bool(is_w), False)))

    def get_bias_for_gate(self, layer_index: int, gate: RNNGateType, is_w: bool) -> Any:
        return _FROM_CORE["Weights"](self._native.gate((layer_index, gate, bool(is_w), True)))


_BASES: dict[str, type[ILayer]] = {
    "ILayer": ILayer,
    "ILoopBoundaryLayer": ILoopBoundaryLayer,
    "IIfConditionalBoundaryLayer": IIfConditionalBoundaryLayer,
    "IAttentionOutputLayer": IAttentionOutputLayer,
    "IFillLayer": _Fill,
    "IMoELayer": _Experts,
    "IPluginV2Layer": _Plugin,
    "IPluginV3Layer": _Plugin,
    "IRNNv2Layer": _Recurrent,
}

LAYER_CLASSES: dict[LayerType, type[ILayer]] = {
    layer_type: type(
        name,
        (_BASES.get(name, _BASES[base]),),
        {"__slots__": (), "__module__": __package__, **{field[0]: _field(*field) for field in fields}},
    )
    for name, base, layer_type, fields in _core.layer_kinds()
}
