"""Calls of a graph with one part that leave its weights out. Passing hundreds takes longer than launching the part."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from torch import fx

from ._part import Part

# It takes the inputs that are not weights, the weights' stamp, and a function that gives all the inputs.
Shortcut = Callable[[Sequence[Any], int, Callable[[], Sequence[Any]]], Any]


def _after(call: fx.Node, others: Sequence[fx.Node], module: fx.GraphModule) -> Callable[..., Any]:
    """What PyTorch does with the part's results and the other inputs."""
    graph = fx.Graph()
    copies = {node: graph.placeholder(node.name) for node in (call, *others)}
    for node in module.graph.nodes:
        if node.op != "placeholder" and node is not call:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    forward: Callable[..., Any] = fx.GraphModule(module, graph).forward
    return forward


def shortcut_of(module: fx.GraphModule, weight_places: Collection[int]) -> Shortcut | None:
    """For a divided graph that writes to no input. None unless its one part takes only inputs, and all the weights."""
    calls = [node for node in module.graph.nodes if node.op == "call_module"]
    inputs = {node: place for place, node in enumerate(module.graph.find_nodes(op="placeholder"))}
    if len(calls) != 1 or not all(node in inputs for node in calls[0].args):
        return None
    call, part = calls[0], module.get_submodule(calls[0].target)
    weights = {node for node, place in inputs.items() if place in weight_places}
    own_weights = {call.args[place] for place in part.weight_places} if isinstance(part, Part) else set()
    if any(node.users and (node not in own_weights or len(node.users) > 1) for node in weights) or not own_weights:
        return None
    others = [node for node in inputs if node not in weights]
    finish = _after(call, others, module)
    positions = [(place, others.index(node)) for place, node in enumerate(call.args) if node not in weights]
    all_places = [inputs[node] for node in call.args]

    def shortcut(given: Sequence[Any], stamp: int, all_inputs: Callable[[], Sequence[Any]]) -> Any:
        taken = {place: given[position] for place, position in positions}
        return finish(part.run_stamped(taken, stamp, lambda: [*map(all_inputs().__getitem__, all_places)]), *given)

    return shortcut
