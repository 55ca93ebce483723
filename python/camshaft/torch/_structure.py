"""Lets Dynamo check a model's structure at once, where it would walk through hundreds of modules at each call.

It watches the dictionaries of a tree of modules, and checks nothing in the tree until one changes. A loop over an
nn.Sequential or nn.ModuleList cuts the tree there, only by asking whether the container has an `__iter__`, which its
class already says. So that guard goes. What no watcher sees, a new `__class__` or `__dict__`, gets a guard of our own.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from torch import nn
from torch._dynamo.guards import GuardBuilder
from torch._dynamo.source import AttrSource
from torch._guards import ChainedSource, Guard, Source

from .. import _native
from ._own_guards import add_guard, can_be_guarded

_Path = tuple[str, ...]


def _children(module: nn.Module) -> Mapping[str, Any]:
    children: Mapping[str, Any] = module.__dict__.get("_modules", {})
    return children


def _paths_below(top: nn.Module, used: Collection[int]) -> dict[int, _Path]:
    """By id, for the modules that the graph uses. The class of any other is no reason to trace again."""
    paths: dict[int, _Path] = {id(top): ()}
    pending = [top]
    while pending:
        parent = pending.pop()
        for name, child in _children(parent).items():
            if id(child) in used and id(child) not in paths:
                paths[id(child)] = (*paths[id(parent)], name)
                pending.append(child)
    return paths


class _Trees:
    """Each as it was when first seen. One graph may serve many, such as all the layers of one kind."""

    def __init__(self, paths: Collection[_Path]) -> None:
        self._paths = paths
        self._known: dict[int, tuple[_native.Identities, weakref.ref[nn.Module]]] = {}

    def is_unchanged(self, top: nn.Module) -> bool:
        return _native.identities_hold((self._known.get(id(top)) or self._note(top))[0])

    def _note(self, top: nn.Module) -> tuple[_native.Identities, weakref.ref[nn.Module]]:
        modules = [functools.reduce(lambda parent, name: _children(parent)[name], path, top) for path in self._paths]
        # A leaf's dictionary does not count, since its weights are fetched from whichever it has.
        identities = _native.identities_create([(each, bool(_children(each))) for each in modules])
        forget = functools.partial(self._known.pop, id(top))
        return self._known.setdefault(id(top), (identities, weakref.ref(top, forget)))


def _modules_of_known_class(output: Any) -> dict[str, tuple[Source, nn.Module]]:
    """By their sources' names."""
    names = {guard.name for guard in output.guards if guard.create_fn is GuardBuilder.TYPE_MATCH}
    variables = [entry for entry in output.variable_tracker_cache.items() if entry[0].name in names]
    values = ((source, getattr(variable, "value", None)) for source, variable in variables if can_be_guarded(source))
    return {source.name: (source, value) for source, value in values if issubclass(type(value), nn.Module)}


def _names_above(source: Source) -> Iterator[str]:
    own = source.name
    while isinstance(source, ChainedSource):
        source = source.base
        if source.name != own:
            yield source.name


def _asks_a_container(guard: Guard, modules: Mapping[str, nn.Module]) -> bool:
    source = guard.originating_source
    if guard.create_fn is not GuardBuilder.HASATTR or type(source) is not AttrSource or source.member != "__iter__":
        return False
    return isinstance(modules.get(source.base.name), nn.Sequential | nn.ModuleList)


def guard_whole_trees(output: Any) -> None:
    """For Dynamo's output graph."""
    modules = _modules_of_known_class(output)
    used = {id(module) for _, module in modules.values()}
    covered: set[int] = set()
    for source, module in modules.values():
        if modules.keys().isdisjoint(_names_above(source)):
            paths = _paths_below(module, used)
            add_guard(_Trees(paths.values()).is_unchanged, [source], "a module was given another class or dictionary")
            covered.update(paths)
    by_name = {name: module for name, (_, module) in modules.items() if id(module) in covered}
    for guard in [each for each in output.guards if _asks_a_container(each, by_name)]:
        output.guards.inner.remove(guard)
