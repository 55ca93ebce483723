"""A module or an exported program as a network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree

from .._network import Graph, Network
from ..errors import UnsupportedError
from ._guards import Guards, noting_branches
from ._losses import OwnForms
from ._operators import decompositions
from ._partition import is_check
from ._translate import Translator, UntranslatableError
from ._values import axes_of, dtype_of, example_of, is_scalar, range_of, value_of

_SHAPE_OPTIONS = ("min_shapes", "opt_shapes", "max_shapes", "profiles")


def _varying(example: Any, options: Mapping[str, Any]) -> Any:
    """Options that give ranges need a trace that holds for other sizes than the example's."""
    has_ranges = any(options.get(key) is not None for key in _SHAPE_OPTIONS)
    if not has_ranges and options.get("max_batch") is None:
        return None
    shapes = torch.export.ShapesCollection()
    for leaf in _pytree.tree_leaves(example):
        if isinstance(leaf, torch.Tensor) and leaf.ndim > 0:
            shapes[leaf] = dict.fromkeys(range(leaf.ndim if has_ranges else 1), Dim.AUTO)
    return shapes


def _program_of(model: Any, example: Any, dynamic_shapes: Any) -> tuple[ExportedProgram, list[Any]]:
    """With the branches that the module took. An example's size of 1 does not stop that axis from varying."""
    branches: list[Any] = []
    with torch.fx.experimental._config.patch(backed_size_oblivious=True), torch.no_grad():
        if not isinstance(model, ExportedProgram):
            if example is None:
                raise TypeError("a module needs example inputs: camshaft.build(module, (x,))")
            keywords = dict(example) if isinstance(example, Mapping) else {}
            arguments = () if keywords else tuple(example) if isinstance(example, tuple | list) else (example,)
            with noting_branches() as branches, OwnForms():
                model = torch.export.export(model, arguments, keywords, dynamic_shapes=dynamic_shapes)
        return model.run_decompositions(dict(decompositions(for_export=True))), branches


def _output_names(program: ExportedProgram) -> list[str]:
    """By their keys in what the module returns, or else by their places."""
    spec = program.call_spec.out_spec
    leaves, _ = _pytree.tree_flatten_with_path(spec.unflatten(range(spec.num_leaves)))
    names = []
    for path, _ in leaves:
        words = [str(getattr(key, "key", getattr(key, "name", getattr(key, "idx", "")))) for key in path]
        names.append("_".join(words if words and not words[0].isdigit() else ["output", *words]))
    return names


def _add_inputs(network: Network, program: ExportedProgram) -> dict[fx.Node, Any]:
    """A buffer that the module changes is an input, as state is in any ONNX model."""
    written = {spec.target for spec in program.graph_signature.output_specs if spec.kind != OutputKind.USER_OUTPUT}
    stored = {**program.state_dict, **program.constants}
    tensors: dict[fx.Node, Any] = {}
    for node, spec in zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True):
        value, name = value_of(node), spec.target or node.name
        if spec.kind != InputKind.USER_INPUT and name not in written:
            tensors[node] = network.add_constant(stored[name], name, copy=False) if node.users else None
        elif isinstance(value, torch.Tensor | torch.SymInt):
            tensors[node] = network.add_input(name, dtype_of(value), axes_of(value))
        elif is_scalar(value):
            tensors[node] = network.add_constant(torch.tensor(value, dtype=dtype_of(value)))
    return tensors


class _Exporter:
    def __init__(self, network: Network) -> None:
        self._network, self._translator = network, Translator()
        self.obstacles: dict[str, str] = {}

    def add_nodes(self, graph: Graph, module: fx.GraphModule, tensors: dict[fx.Node, Any]) -> list[Any]:
        """Returns the module's results."""
        for node in module.graph.nodes:
            if node.op != "call_function" or is_check(node):
                continue
            try:
                if node.target is torch.ops.higher_order.cond:
                    tensors[node] = self._add_branches(graph, module, node, tensors)
                else:
                    self._translator.emit(graph, node, tensors)
            except UntranslatableError as error:
                self.obstacles.setdefault(str(node.target), f"node '{node.name}' ({node.target}): {error}")
                tensors[node] = self._stand_ins(value_of(node))
        return [tensors[each] if isinstance(each, fx.Node) else each for each in module.graph.output_node().args[0]]

    def _stand_ins(self, value: Any) -> Any:
        return (
            [self._stand_ins(each) for each in value] if isinstance(value, list | tuple) else self._network.add_tensor()
        )

    def _add_branches(self, graph: Graph, module: fx.GraphModule, node: Any, tensors: dict[fx.Node, Any]) -> Any:
        condition, *bodies, operands = node.args
        branches = {"then_branch": self._network.add_graph(), "else_branch": self._network.add_graph()}
        for branch, source in zip(branches.values(), bodies, strict=True):
            body = getattr(module, source.target)
            inner = dict(zip(body.graph.find_nodes(op="placeholder"), map(tensors.get, operands), strict=True))
            for result in self.add_nodes(branch, body, inner):
                branch.mark_output(branch.add("Identity", result))
        return graph.add("If", tensors[condition], outputs=len(value_of(node)), name=node.name, **branches)


def _network_of(program: ExportedProgram, branches: Sequence[Any]) -> Network:
    network = Network()
    exporter = _Exporter(network)
    sources = _add_inputs(network, program)
    results = exporter.add_nodes(network, program.graph_module, dict(sources))
    if exporter.obstacles:
        reasons = "".join(f"\n  - {reason}" for reason in exporter.obstacles.values())
        raise UnsupportedError(f"cannot build the module. torch.compile would leave these to PyTorch:{reasons}")
    names, inputs = iter(_output_names(program)), {tensor.name for tensor in network.inputs}
    specs = zip(program.graph_signature.output_specs, results, strict=True)
    for spec, result in sorted(specs, key=lambda entry: entry[0].kind != OutputKind.USER_OUTPUT):
        name = next(names) if spec.kind == OutputKind.USER_OUTPUT else str(spec.target)
        if result is not None:
            result = result if network.outputs else Guards(network, program, sources).apply(result, branches)
            network.mark_output(network.add("Identity", result), f"{name}_out" if name in inputs else name)
    return network


def to_network(model: Any, example_inputs: Any = None, dynamic_shapes: Any = None) -> Network:
    """An `nn.Module`, traced by `torch.export`, or an `ExportedProgram`. Weights on the CPU are borrowed."""
    return _network_of(*_program_of(model, example_inputs, dynamic_shapes))


def _traced_shapes(program: ExportedProgram) -> dict[str, Any]:
    """Tracing takes any size that varies to be at least 2, so only a larger minimum was asked for."""
    shapes: dict[str, Any] = {"min_shapes": {}, "opt_shapes": {}, "max_shapes": {}}
    for node in program.graph.find_nodes(op="placeholder"):
        if all(isinstance(axis, int) for axis in axes_of(value_of(node))):
            continue
        ranges = [range_of(size) for size in value_of(node).shape]
        shapes["opt_shapes"][node.name] = [example_of(size) or 1 for size in value_of(node).shape]
        shapes["max_shapes"][node.name] = [high for _, high in ranges]
        shapes["min_shapes"][node.name] = [low if low > 2 or low == high else 1 for low, high in ranges]
        if all(low <= 2 or low == high for low, high in ranges):
            del shapes["min_shapes"][node.name]
    return {key: given for key, given in shapes.items() if given}


def prepare(model: Any, options: Mapping[str, Any]) -> tuple[Network, dict[str, Any]]:
    """The network, and the options with the ranges that were traced, unless they have ranges of their own."""
    example, varying = options.get("example_inputs"), _varying(options.get("example_inputs"), options)
    program, branches = _program_of(model, example, options.get("dynamic_shapes") or varying)
    traced = _traced_shapes(program) if varying is None else {}
    return _network_of(program, branches), {**options, **traced, "example_inputs": None, "dynamic_shapes": None}
