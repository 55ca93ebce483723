"""How a call gets its weights out of their modules, and a guard on their types, shapes, strides and devices.

Dynamo looks at a weight only if its module's dictionary has changed, which `model.half()` does not do. It also fetches
each weight by bytecode, which for a small model takes half as long as the GPU does. So one guard fetches and checks
them all natively, and leaves them for the call that follows.
"""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo import source as sources
from torch._dynamo.guards import _get_closure_vars, install_guard
from torch._dynamo.symbolic_convert import tls as tracing
from torch._guards import ChainedSource, Guard, Source
from torch.fx._lazy_graph_module import _LazyGraphModule

from .. import _native
from ._weights import Arguments, Stamp, has_fixed_layout, locate

_Step = tuple[bool, Any]  # Whether it is to an attribute or to an item, and which.
_ATTRIBUTES = (sources.AttrSource, sources.UnspecializedParamBufferSource)
_ITEMS = (sources.DictGetItemSource, sources.GetItemSource)


class _Latest(threading.local):
    fetched: tuple[_Fetcher, Arguments, int] | None = None


_LATEST = _Latest()


def _path_of(source: Source) -> tuple[Source, tuple[_Step, ...]]:
    """Where the plain look-ups that end in the source begin, and those look-ups."""
    steps: list[_Step] = []
    while True:
        if type(source) in _ATTRIBUTES:
            steps.append((True, source.member))
        elif type(source) in _ITEMS and type(source.index) in (str, int):
            steps.append((False, source.index))
        elif not isinstance(source, sources.NNModuleSource):
            return source, tuple(reversed(steps))
        source = source.base


def _can_be_guarded(source: Source | None) -> bool:
    while isinstance(source, ChainedSource):
        source = source.base
    return type(source) in (sources.LocalSource, sources.GlobalSource)


def _can_be_fetched(node: fx.Node) -> bool:
    value = node.meta["example_value"]
    is_plain = value.layout is torch.strided and not (value.is_nested or value.is_quantized or value.is_complex())
    is_ours = is_plain and value.device.type in ("cpu", "cuda") and has_fixed_layout(value)
    return is_ours and _can_be_guarded(node.meta["grapharg"].source)


class _Fetcher:
    def __init__(self, origins: Sequence[Source], examples: Arguments, is_taken_from: bool) -> None:
        self._is_taken_from = is_taken_from
        paths = list(map(_path_of, origins))
        self.roots: dict[Source, int] = {}
        """Each with the first weight that it leads to."""
        for weight, (root, _) in enumerate(paths):
            self.roots.setdefault(root, weight)
        numbers = {root: number for number, root in enumerate(self.roots)}
        steps: dict[tuple[int, bool, Any], int] = {}
        ends = []
        for root, path in paths:
            reached = numbers[root]
            for step in path:
                reached = steps.setdefault((reached, *step), len(numbers) + len(steps))
            ends.append(reached)
        self._paths = _native.paths_create(len(numbers), list(steps), ends)
        self._forms = locate(examples, range(len(examples)))

    def add_guard(self, builder: Any, _guard: Guard) -> None:
        code = f"___weights_fit({', '.join(root.name for root in self.roots)})"
        reason = "the type, shape, strides or device of a weight changed"
        builder.add_python_lambda_leaf_guard_to_root(
            [code], [reason], _get_closure_vars() | {"___weights_fit": self._fit}
        )

    def _fit(self, *roots: Any) -> bool:
        weights = _native.paths_follow(self._paths, roots)
        stamp = _native.weights_stamp(self._forms, weights)
        _LATEST.fetched = (self, weights, stamp) if stamp and self._is_taken_from else None
        return stamp != 0

    def take(self, given: Arguments, root_places: Sequence[int]) -> tuple[Arguments, int]:
        """The weights and their stamp. The guard has just found them, unless the caller has filtered it out."""
        latest, _LATEST.fetched = _LATEST.fetched, None
        if latest is not None and latest[0] is self:
            return latest[1:]
        return _native.paths_follow(self._paths, tuple(given[place] for place in root_places)), 0


def _is_called_directly(output: Any, backend: Callable[..., Any]) -> bool:
    """A back end that wraps ours expects the graph's own arguments, as does Dynamo if it compiles the graph again."""
    compiler = getattr(output.compiler_fn, "_torchdynamo_orig_backend", output.compiler_fn)
    return getattr(compiler, "compiler_fn", compiler) is backend and not output.shape_env.specializations


def fetching_weights(
    compiled: Callable[..., Any],
    module: fx.GraphModule,
    examples: Sequence[Any],
    weights: Collection[int],
    stamp: Stamp,
    backend: Callable[..., Any],
) -> Callable[..., Any]:
    """What Dynamo is to call. It passes what the graph's inputs are by then, so the weights give way to roots."""
    output = getattr(getattr(tracing, "current_tx", None), "output", None)
    inputs = list(module.graph.find_nodes(op="placeholder"))
    places = [place for place in sorted(weights) if output and _can_be_fetched(inputs[place])]
    if output is None or not places:
        return compiled
    arguments = [inputs[place].meta["grapharg"] for place in places]
    is_direct = output.graph is module.graph and _is_called_directly(output, backend) and len(inputs) > 1
    fetcher = _Fetcher([each.source for each in arguments], tuple(examples[place] for place in places), is_direct)
    install_guard(Guard(sources.ShapeEnvSource(), fetcher.add_guard))
    if not is_direct:
        return compiled

    _LazyGraphModule.force_recompile(module)  # Its code stays as it is, for the calls that need gradients.
    for root, weight in fetcher.roots.items():
        arguments[weight].source = root
    carriers = [places[weight] for weight in fetcher.roots.values()]
    dropped = set(places).difference(carriers)
    for place in dropped:
        inputs[place].replace_all_uses_with(inputs[carriers[0]])
        module.graph.erase_node(inputs[place])
    kept = [place for place in range(len(inputs)) if place not in dropped]
    positions = {place: position for position, place in enumerate(kept + places)}
    in_order = operator.itemgetter(*(positions[place] for place in range(len(inputs))))
    root_places, covers_all = [kept.index(place) for place in carriers], len(places) == len(weights)

    def call(*given: Any) -> Any:
        fetched, value = fetcher.take(given, root_places)
        stamp.value = value if covers_all else 0
        return compiled(*in_order(given + fetched))

    return call
