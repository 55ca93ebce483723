"""Lets Dynamo check a model's structure at once, where it would walk through hundreds of modules at each call.

It watches the dictionaries of a tree of modules, and checks nothing in the tree until one changes. A loop over an
nn.Sequential or nn.ModuleList cuts the tree there, only by asking whether the container has an `__iter__`, which its
class already says. So that guard goes. What no watcher sees, a new `__class__` or `__dict__`, gets a guard of our own.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from torch import nn
from torch._dynamo.guards import GuardBuilder
from torch._dynamo.source import AttrSource
from torch._guards import ChainedSource, Guard, Source

from .. import _native
from ._own_guards import add_guard, can_be_guarded


def _members(*tops: nn.Module) -> dict[int, nn.Module]:
    """By their ids. `modules()` would hash them, which a module that is a dataclass does not allow."""
    found, pending = {}, list(tops)
    while pending:
        if (module := pending.pop()) is not None and id(module) not in found:
            found[id(module)] = module
            pending += getattr(module, "_modules", {}).values()
    return found


class _Trees:
    """Each as it was when first seen. One graph may serve many, such as all the layers of one kind."""

    def __init__(self) -> None:
        self._known: dict[int, _native.Identities] = {}

    def are_unchanged(self, *tops: nn.Module) -> bool:
        return all(_native.identities_hold(self._known.get(id(top)) or self._note(top)) for top in tops)

    def _note(self, top: nn.Module) -> _native.Identities:
        weakref.finalize(top, self._known.pop, id(top), None)
        # A leaf may trade its dictionary for an equal one's: its weights are fetched from whichever it has.
        modules = [(each, bool(getattr(each, "_modules", None))) for each in _members(top).values()]
        return self._known.setdefault(id(top), _native.identities_create(modules))


def _modules_of_known_class(output: Any) -> dict[str, tuple[Source, nn.Module]]:
    """By their sources' names."""
    names = {guard.name for guard in output.guards if guard.create_fn is GuardBuilder.TYPE_MATCH}
    variables = [entry for entry in output.variable_tracker_cache.items() if entry[0].name in names]
    values = ((source, getattr(variable, "value", None)) for source, variable in variables if can_be_guarded(source))
    return {source.name: (source, value) for source, value in values if isinstance(value, nn.Module)}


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
    tops = {source: value for source, value in modules.values() if modules.keys().isdisjoint(_names_above(source))}
    if not tops:
        return
    add_guard(_Trees().are_unchanged, tops, "a module was given another class or dictionary")
    members = _members(*tops.values())
    covered = {name: value for name, (_, value) in modules.items() if id(value) in members}
    for guard in [each for each in output.guards if _asks_a_container(each, covered)]:
        output.guards.inner.remove(guard)
