"""How a call gets its weights out of their modules, and a guard on their types, shapes, strides and devices.

Dynamo looks at a weight only if its module's dictionary has changed, which `model.half()` does not do. It also fetches
each weight by bytecode, which for a small model takes half as long as the GPU does. So one guard fetches and checks
them all natively, and the call that follows fetches them again only if it needs them.
"""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo import source as sources
from torch._dynamo.symbolic_convert import tls as tracing
from torch._guards import Source
from torch.autograd import forward_ad
from torch.fx._lazy_graph_module import _LazyGraphModule

from .. import _native
from ._own_guards import add_guard, can_be_guarded
from ._shortcut import Shortcut
from ._structure import guard_whole_trees
from ._weights import Arguments, has_fixed_layout, locate

_Step = tuple[bool, Any]  # Whether it is to an attribute or to an item, and which.
_ATTRIBUTES = (sources.AttrSource, sources.UnspecializedParamBufferSource)
_ITEMS = (sources.DictGetItemSource, sources.GetItemSource)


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


def _has_a_form(node: fx.Node) -> bool:
    """One that a guard can check, by DLPack."""
    value = node.meta["example_value"]
    is_plain = value.layout is torch.strided and not (value.is_nested or value.is_quantized or value.is_complex())
    is_ours = is_plain and value.device.type in ("cpu", "cuda") and not value._has_symbolic_sizes_strides
    return is_ours and not str(value.dtype).startswith("torch.bits") and can_be_guarded(node.meta["grapharg"].source)


def _can_be_fetched(node: fx.Node) -> bool:
    return _has_a_form(node) and has_fixed_layout(node.meta["example_value"])


def _is_kept_by_a_module(node: fx.Node, example: Any) -> bool:
    if type(example) not in (torch.Tensor, torch.nn.Parameter) or "grapharg" not in node.meta:
        return False
    argument = node.meta["grapharg"]
    if argument.source is None or argument.pass_arg_as_tensor or not _path_of(argument.source)[1]:
        return False
    return bool(sources.is_from_unspecialized_nn_module_source(argument.source))


class _Latest(threading.local):
    stamp = 0
    """From the guard, for the call that follows. It stays 0 if the caller has the guard skipped."""


class _Fetcher:
    def __init__(self, origins: Sequence[Source], examples: Arguments) -> None:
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
        self.latest = _Latest()

    def fetch(self, roots: Arguments) -> Arguments:
        return _native.paths_follow(self._paths, roots)

    def fit(self, *roots: Any) -> bool:
        stamp = self.latest.stamp = _native.weights_find_along(self._forms, self._paths, roots)
        return stamp != 0


def _guard(inputs: Sequence[fx.Node], examples: Sequence[Any], places: Sequence[int]) -> _Fetcher:
    origins = [inputs[place].meta["grapharg"].source for place in places]
    fetcher = _Fetcher(origins, tuple(examples[place] for place in places))
    add_guard(fetcher.fit, fetcher.roots, "the type, shape, strides or device of a weight changed")
    return fetcher


def _is_called_directly(output: Any, backend: Callable[..., Any]) -> bool:
    """A back end that wraps ours expects the graph's own arguments, as does Dynamo if it compiles the graph again."""
    compiler = getattr(output.compiler_fn, "_torchdynamo_orig_backend", output.compiler_fn)
    return getattr(compiler, "compiler_fn", compiler) is backend and not output.shape_env.specializations


def fetching_weights(
    compiled: Callable[..., Any],
    shortcut: Shortcut | None,
    module: fx.GraphModule,
    examples: Sequence[Any],
    weights: Collection[int],
    backend: Callable[..., Any],
) -> Callable[..., Any]:
    """What Dynamo is to call. It passes what the graph's inputs are by then, so the weights give way to roots."""
    output = getattr(getattr(tracing, "current_tx", None), "output", None)
    if output is None or output.package is not None:  # Dynamo saves a package's guards, and cannot save ours.
        return compiled
    guard_whole_trees(output)
    inputs = list(module.graph.find_nodes(op="placeholder"))
    places = [place for place in sorted(weights) if _can_be_fetched(inputs[place])]
    # Plain attributes and weights with gaps stay arguments, but Dynamo would miss a change of their forms too.
    owned = {place for place, node in enumerate(inputs) if _is_kept_by_a_module(node, examples[place])}
    if passed := [place for place in sorted(owned.difference(places)) if _has_a_form(inputs[place])]:
        _guard(inputs, examples, passed)
    if not places:
        return compiled
    fetcher = _guard(inputs, examples, places)
    if output.graph is not module.graph or not _is_called_directly(output, backend) or len(inputs) < 2:
        return compiled

    _LazyGraphModule.force_recompile(module)  # Its code stays as it is, for the calls that need gradients.
    for root, weight in fetcher.roots.items():
        inputs[places[weight]].meta["grapharg"].source = root
    carriers = [places[weight] for weight in fetcher.roots.values()]
    dropped = set(places).difference(carriers)
    for place in dropped:
        inputs[place].replace_all_uses_with(inputs[carriers[0]])
        module.graph.erase_node(inputs[place])
        del inputs[place].meta["grapharg"]  # Its weak reference to the weight would forbid torch.utils.swap_tensors.
    kept = [place for place in range(len(inputs)) if place not in dropped]
    positions = {place: position for position, place in enumerate(kept + places)}
    in_order = operator.itemgetter(*(positions[place] for place in range(len(inputs))))
    root_positions = [kept.index(place) for place in carriers]
    other_positions = [position for position, place in enumerate(kept) if place not in carriers]
    shortcut = shortcut if len(places) == len(weights) else None

    def all_inputs(given: Arguments) -> Any:
        return in_order(given + fetcher.fetch(tuple(given[position] for position in root_positions)))

    def call(*given: Any) -> Any:
        if shortcut is None or forward_ad._current_level >= 0:
            return compiled(*all_inputs(given))
        others = [given[position] for position in other_positions]
        stamp, fetcher.latest.stamp = fetcher.latest.stamp, 0
        return shortcut(others, stamp, lambda: all_inputs(given))

    return call
