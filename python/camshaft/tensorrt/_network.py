"""A network: one parsed ONNX model, with a layer for each of its nodes, and the changes that the program asks for."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

from .. import _native
from .._wording import for_tensorrt
from ..errors import Error, InvalidArgumentError, UnsupportedError
from . import _version
from ._enums import (
    DataType,
    ErrorCode,
    LayerType,
    NetworkDefinitionCreationFlag,
    OnnxParserFlag,
    Severity,
    TensorFormat,
    TensorLocation,
)
from ._layer_types import layer_type
from ._logger import ILogger
from ._types import DTYPES, STAND_INS, Dims, InvalidDims, Scoped

_LAYER_METHODS = """activation assertion attention cast concatenation constant convolution convolution_nd cumulative
deconvolution deconvolution_nd dequantize dynamic_quantize einsum elementwise fill fully_connected gather gather_v2
grid_sample identity if_conditional input loop lrn matrix_multiply nms non_zero normalization one_hot padding padding_nd
parametric_relu plugin_v2 plugin_v3 pooling pooling_nd quantize ragged_softmax reduce resize reverse_sequence rnn_v2
scale scale_nd scatter select shape shuffle slice softmax squeeze topk unary unsqueeze"""


class ITensor:
    def __init__(self, network: INetworkDefinition, name: str) -> None:
        self.name = name
        self.is_shape_tensor = False
        self.is_execution_tensor = True
        self.location = TensorLocation.DEVICE
        self.allowed_formats = 1 << int(TensorFormat.LINEAR)
        self.dynamic_range: tuple[float, float] | None = None
        self._network = network
        self._onnx_name = name
        self._onnx_dtype = ""  # Empty until the tensor has been described.
        self._onnx_shape: Sequence[int | str] | None = None
        self._dtype: DataType | None = None
        self._shape: tuple[int, ...] | None = None

    def _describe(self, entry: Mapping[str, Any]) -> None:
        self._onnx_dtype, self._onnx_shape = entry["dtype"], entry["shape"]
        self.is_shape_tensor = bool(entry.get("is_shape"))

    @property
    def dtype(self) -> DataType:
        if self._dtype is not None:
            return self._dtype
        self._network._infer(self)
        if self._onnx_dtype == "int64" and _version.major() < 9:
            return DataType.INT32  # Programs of that age pass 32-bit token ids.
        return DTYPES.get(self._onnx_dtype) or STAND_INS.get(self._onnx_dtype, DataType.FLOAT)

    @dtype.setter
    def dtype(self, dtype: DataType) -> None:
        self._dtype = dtype

    @property
    def shape(self) -> Dims:
        if self._shape is not None:
            return Dims(self._shape)
        self._network._infer(self)
        if self._onnx_shape is None:
            return InvalidDims()
        return Dims(size if isinstance(size, int) else -1 for size in self._onnx_shape)

    @shape.setter
    def shape(self, shape: Iterable[int]) -> None:
        if not self.is_network_input:
            raise InvalidArgumentError(f"'{self.name}' is not an input, so its shape cannot be set")
        self._shape = tuple(Dims(shape))

    @property
    def is_network_input(self) -> bool:
        return self in self._network._inputs

    @property
    def is_network_output(self) -> bool:
        return self in self._network._outputs

    def get_dimension_name(self, index: int) -> str:
        size = (self._onnx_shape or ())[index]
        return size if isinstance(size, str) else ""

    def set_dynamic_range(self, min: float, max: float) -> bool:
        if min <= max:
            self.dynamic_range = (min, max)
        return min <= max

    def reset_dynamic_range(self) -> None:
        self.dynamic_range = None


class ILayer:
    name = ""
    metadata = ""
    type = LayerType.IDENTITY

    def __init__(self, node: Mapping[str, Any], network: INetworkDefinition) -> None:
        self.name = self._onnx_name = node["name"]
        self.type = layer_type(node["op_type"])
        self.metadata = f"[ONNX Layer: {self.name}]"
        self._inputs = [network._tensor(name) if name else None for name in node["inputs"]]
        self._outputs = [network._tensor(name) for name in node["outputs"] if name]
        self._precision: DataType | None = None
        self._output_types: dict[int, DataType] = {}

    def __dir__(self) -> list[str]:
        """Polygraphy lists whatever else it finds here as the layer's attributes."""
        return dir(ILayer)

    @property
    def num_inputs(self) -> int:
        return len(self._inputs)

    @property
    def num_outputs(self) -> int:
        return len(self._outputs)

    def get_input(self, index: int) -> ITensor | None:
        return self._inputs[index] if 0 <= index < len(self._inputs) else None

    def get_output(self, index: int) -> ITensor | None:
        return self._outputs[index] if 0 <= index < len(self._outputs) else None

    @property
    def precision(self) -> DataType:
        return self._precision or DataType.FLOAT

    @precision.setter
    def precision(self, precision: DataType) -> None:
        self._precision = precision

    @property
    def precision_is_set(self) -> bool:
        return self._precision is not None

    def reset_precision(self) -> None:
        self._precision = None

    def set_output_type(self, index: int, dtype: DataType) -> None:
        self._output_types[index] = dtype

    def get_output_type(self, index: int) -> DataType:
        return self._output_types.get(index) or self._outputs[index].dtype

    def output_type_is_set(self, index: int) -> bool:
        return index in self._output_types

    def reset_output_type(self, index: int) -> None:
        self._output_types.pop(index, None)


class INetworkDefinition(Scoped):
    has_implicit_batch_dimension = False
    has_explicit_precision = False

    def __init__(self, logger: ILogger, flags: int) -> None:
        self.name = "Unnamed Network 0"
        self.flags = flags
        self._logger = logger
        self._model: _native.Model | None = None
        self._tensors: dict[str, ITensor] = {}
        self._inputs: list[ITensor] = []
        self._outputs: list[ITensor] = []
        self._onnx_outputs: list[ITensor] = []
        self._layers: list[ILayer] = []
        self._inferred_all = False

    def _adopt(self, model: _native.Model, description: Mapping[str, Any]) -> None:
        self._model = model
        for key, tensors in (("inputs", self._inputs), ("outputs", self._outputs)):
            for entry in description[key]:
                tensors.append(self._tensor(entry["name"]))
                if not tensors[-1]._onnx_dtype:
                    tensors[-1]._describe(entry)
        self._onnx_outputs = list(self._outputs)
        self._layers = [ILayer(node, self) for node in description["nodes"]]

    def _tensor(self, name: str) -> ITensor:
        if name not in self._tensors:
            self._tensors[name] = ITensor(self, name)
        return self._tensors[name]

    def _infer(self, tensor: ITensor) -> None:
        """Inner tensors are described on demand, as extra outputs: all at once if the model allows, else singly."""
        if not tensor._onnx_dtype and not self._inferred_all:
            self._inferred_all = True
            self._describe_as_outputs([other for other in self._tensors.values() if not other._onnx_dtype])
        if not tensor._onnx_dtype and not self._describe_as_outputs([tensor]):
            tensor._onnx_dtype = "unknown"

    def _describe_as_outputs(self, tensors: Sequence[ITensor]) -> bool:
        assert self._model is not None
        options = _native.options_create()
        for tensor in tensors:
            _native.options_set(options, "extra-output", tensor._onnx_name)
        description = json.loads(_native.model_inspect(self._model, options))
        if "obstacles" in description:
            return False
        for entry in description["outputs"]:
            if self._tensors[entry["name"]] not in self._inputs:
                self._tensors[entry["name"]]._describe(entry)
        return True

    def get_flag(self, flag: NetworkDefinitionCreationFlag) -> bool:
        return bool(self.flags >> int(flag) & 1)

    @property
    def num_inputs(self) -> int:
        return len(self._inputs)

    @property
    def num_outputs(self) -> int:
        return len(self._outputs)

    @property
    def num_layers(self) -> int:
        return len(self._layers)

    def __len__(self) -> int:
        return len(self._layers)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int) -> ILayer:
        return self._layers[index]

    def get_input(self, index: int) -> ITensor | None:
        return self._inputs[index] if 0 <= index < len(self._inputs) else None

    def get_output(self, index: int) -> ITensor | None:
        return self._outputs[index] if 0 <= index < len(self._outputs) else None

    def get_layer(self, index: int) -> ILayer | None:
        return self._layers[index] if 0 <= index < len(self._layers) else None

    def mark_output(self, tensor: ITensor) -> None:
        if tensor not in self._outputs:
            self._outputs.append(tensor)

    def unmark_output(self, tensor: ITensor) -> None:
        if tensor in self._outputs:
            self._outputs.remove(tensor)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("add_") or name[4:] not in _LAYER_METHODS.split():
            raise AttributeError(f"'INetworkDefinition' object has no attribute '{name}'")

        def refuse(*arguments: object, **keywords: object) -> NoReturn:
            raise UnsupportedError(
                f"{name}: camshaft does not build networks layer by layer. Put the layer in the ONNX model, and parse "
                "that with OnnxParser"
            )

        return refuse


class ParserError:
    def __init__(self, code: ErrorCode, description: str) -> None:
        self._code, self._description = code, description

    def code(self) -> ErrorCode:
        return self._code

    def desc(self) -> str:
        return self._description

    def node(self) -> int:
        """The description names the node."""
        return -1

    def node_name(self) -> str:
        return ""

    node_operator = node_name

    def file(self) -> str:
        return ""

    def line(self) -> int:
        return 0

    def func(self) -> str:
        return "parse"

    def __repr__(self) -> str:
        return f"{self._code.name}: {self._description}"


class OnnxParser(Scoped):
    def __init__(self, network: INetworkDefinition, logger: ILogger) -> None:
        self.flags = 1 << int(OnnxParserFlag.NATIVE_INSTANCENORM)
        self._network, self._logger = network, logger
        self._errors: list[ParserError] = []

    def parse(self, model: Any, path: str | None = None) -> bool:
        """External weights are sought beside `path`, or without it in the working directory."""
        folder = os.path.dirname(os.path.abspath(path)) if path else os.getcwd()
        try:
            return self._adopt(_native.model_from_bytes(model, folder))
        except Error as error:
            return self._fail(ErrorCode.MODEL_DESERIALIZE_FAILED, [error])

    def parse_from_file(self, model: str | os.PathLike[str]) -> bool:
        try:
            return self._adopt(_native.model_open(os.fspath(model)))
        except Error as error:
            return self._fail(ErrorCode.MODEL_DESERIALIZE_FAILED, [error])

    def _adopt(self, model: _native.Model) -> bool:
        if self._network._model is not None:
            return self._fail(ErrorCode.INVALID_GRAPH, ["this network already holds a model: create another network"])
        # The build repeats the importer's messages, and knows the profiles by then.
        quiet = _native.options_create()
        description = json.loads(_native.model_inspect(model, quiet))
        if "obstacles" in description:
            reasons = json.loads(_native.model_check(model, quiet))["reasons"]
            return self._fail(ErrorCode.UNSUPPORTED_NODE, reasons or [description["obstacles"]])
        self._network._adopt(model, description)
        return True

    def _fail(self, code: ErrorCode, reasons: Sequence[object]) -> bool:
        for reason in map(for_tensorrt, reasons):
            self._errors.append(ParserError(code, reason))
            self._logger.log(Severity.ERROR, reason)
        return False

    @property
    def num_errors(self) -> int:
        return len(self._errors)

    def get_error(self, index: int) -> ParserError | None:
        return self._errors[index] if 0 <= index < len(self._errors) else None

    def clear_errors(self) -> None:
        self._errors.clear()

    def set_flag(self, flag: OnnxParserFlag) -> None:
        self.flags |= 1 << int(flag)

    def clear_flag(self, flag: OnnxParserFlag) -> None:
        self.flags &= ~(1 << int(flag))

    def get_flag(self, flag: OnnxParserFlag) -> bool:
        return bool(self.flags >> int(flag) & 1)

    def get_used_vc_plugin_libraries(self) -> list[str]:
        return []
