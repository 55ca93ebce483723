"""A piece of a graph as an engine, and how a call's arguments reach it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from .. import _native
from .._build import build
from .._constants import MEMORY_DEVICE, MEMORY_HOST
from .._engine import Context, Engine
from .._network import Network, Tensor
from ._report import GraphReport
from ._translate import Translator
from ._values import axes_of, axis_of, dtype_of, inverse, is_scalar, memory_order, value_of
from ._weights import Arguments, few_rows_first, locate


@dataclass
class Piece:
    """Some nodes of a graph, in order, and what crosses their edge."""

    nodes: list[fx.Node]
    inputs: list[fx.Node]
    outputs: list[fx.Node]
    overwrites: dict[fx.Node, fx.Node]
    """For some outputs, the input that they are written into."""


@dataclass
class Setting:
    """What the parts of one graph share."""

    module: fx.GraphModule
    weights: set[fx.Node]
    device: torch.device
    options: dict[str, Any]
    holds_weights: bool
    translator: Translator
    report: GraphReport
    tf32: dict[fx.Node, bool]
    """For each FP32 product, whether it may be rounded."""


class _Context(Context):
    """Its runs are given only the first inputs. The others are weights, whose addresses are set beforehand."""

    def __init__(self, engine: Engine, count: int) -> None:
        super().__init__(engine)
        self._inputs = self._inputs[:count]
        self._data_inputs = [index for index in self._data_inputs if index < count]


def _holds_integers(node: fx.Node) -> bool:
    return isinstance(value_of(node), torch.Tensor) and not value_of(node).is_floating_point()


class Built:
    """Its engine has copies of the weights at the places `held`, and reads those at `fed` where PyTorch keeps them."""

    def __init__(
        self, piece: Piece, setting: Setting, arguments: Arguments, held: Collection[int], fed: Sequence[int]
    ) -> None:
        self._piece, self._on_gpu = piece, setting.device.type == "cuda"
        self._feeds: list[tuple[int, tuple[int, ...] | None]] = []  # An argument's place, and its order in memory.
        self._typical: dict[str, list[int]] = {}  # The shapes of the inputs that vary.
        network = Network()
        tensors = self._add_inputs(network, arguments, {*held, *fed})
        tensors |= {piece.inputs[place]: self._add_input(network, place, arguments[place]) for place in fed}
        for place in held:
            tensors[piece.inputs[place]] = network.add_constant(arguments[place], piece.inputs[place].name, copy=False)
        for node in few_rows_first(piece.nodes):
            if node.op == "get_attr":
                tensors[node] = network.add_constant(operator.attrgetter(str(node.target))(setting.module), node.name)
            else:
                setting.translator.emit(network, node, tensors)
        self._results = [self._add_output(network, node, tensors[node]) for node in piece.outputs]
        self._overwritten = {f"{node.name}.out": piece.inputs.index(place) for node, place in piece.overwrites.items()}
        self.engine = self._build(network, setting, [piece.inputs[place].name for place in held])
        self.fed = locate(arguments, fed)
        self._may_fault = self._on_gpu and any(map(_holds_integers, (*piece.inputs, *piece.nodes)))
        self._library = self.engine._libraries[torch.Tensor]
        self._create_context = functools.partial(_Context, count=len(self._feeds))

    def _build(self, network: Network, setting: Setting, refittable: list[str]) -> Engine:
        tf32 = {setting.tf32[node] for node in self._piece.nodes if node in setting.tf32} == {True}
        options: dict[str, Any] = {"device": str(setting.device), "reuse_plan": True, "tf32": tf32}
        if self._typical:  # PyTorch's guards keep out the sizes that the graph does not hold for.
            unlimited = {name: [-1] * len(shape) for name, shape in self._typical.items()}
            options |= {"opt_shapes": self._typical, "max_shapes": unlimited}
        return build(network, **options | setting.options, refit_weights=refittable)

    def _add_inputs(self, network: Network, arguments: Arguments, weights: set[int]) -> dict[fx.Node, Any]:
        tensors: dict[fx.Node, Any] = {}
        axes: dict[int | str, tuple[Tensor, int]] = {}
        for place, node in sorted(enumerate(self._piece.inputs), key=lambda entry: is_scalar(value_of(entry[1]))):
            value = value_of(node)
            if isinstance(value, torch.SymInt) and isinstance(axis_of(value), int):
                tensors[node] = network.add_constant(axis_of(value))
            elif isinstance(value, torch.SymInt) and axis_of(value) in axes:
                tensor, axis = axes[axis_of(value)]
                tensors[node] = network.add("Gather", network.add("Shape", tensor), axis)
            elif place not in weights:
                tensors[node] = self._add_input(network, place, arguments[place])
                self._feeds.append((place, memory_order(value)))
                axes |= {name: (tensors[node], axis) for axis, name in enumerate(axes_of(value))}
        return tensors

    def _add_input(self, network: Network, place: int, argument: Any) -> Tensor:
        node = self._piece.inputs[place]
        value, order = value_of(node), memory_order(value_of(node))
        axes = order or range(len(axes_of(value)))
        tensor = network.add_input(node.name, dtype_of(value), [axes_of(value)[axis] for axis in axes])
        if not all(isinstance(axis, int) for axis in axes_of(value)):
            self._typical[node.name] = [argument.shape[axis] for axis in axes]
        return network.add("Transpose", tensor, perm=inverse(order)) if order else tensor

    def _add_output(self, network: Network, node: fx.Node, tensor: Tensor) -> tuple[str, list[int] | None]:
        """It gets the strides that it was traced with, on which later views rely."""
        order = None if node in self._piece.overwrites else memory_order(value_of(node))
        stored = network.add("Transpose", tensor, perm=order) if order else network.add("Identity", tensor)
        network.mark_output(stored, f"{node.name}.out")
        return stored.name, inverse(order) if order else None

    def refit(self, arguments: Arguments, places: Collection[int]) -> None:
        weights = {self._piece.inputs[place].name: arguments[place] for place in places}
        if kept := {info.name: weights[info.name] for info in self.engine.weights if info.name in weights}:
            self.engine.refit(kept)

    def run(self, arguments: Arguments | Mapping[int, Any], stream: int, capture: int) -> list[torch.Tensor]:
        """The fed weights are where they were last found, so `arguments` need not have them."""
        inputs = []
        for place, order in self._feeds:
            argument = arguments[place]
            if not isinstance(argument, torch.Tensor):
                argument = torch.tensor(argument, dtype=dtype_of(argument), device="cpu")
            inputs.append(argument.permute(order) if order else argument)
        context = self.engine._context_for(stream, capture, self._create_context)
        if self._may_fault and not capture:  # As in PyTorch, a later call raises for a bad index.
            _native.context_poll(context._handle)
        _native.weights_feed(self.fed, context._handle, len(inputs), MEMORY_DEVICE if self._on_gpu else MEMORY_HOST)
        given = {name: arguments[place] for name, place in self._overwritten.items()} if self._overwritten else None
        outputs = context._run(inputs, given, self._library, self._on_gpu, stream, False)
        return [outputs[name].permute(order) if order else outputs[name] for name, order in self._results]
