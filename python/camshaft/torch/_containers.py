"""Lets Dynamo check a model's structure at once, where it would walk through hundreds of modules at each call.

It watches the dictionaries of a tree of modules, and checks nothing in the tree until one changes. A loop over an
nn.Sequential or nn.ModuleList cuts the tree there, only by asking whether the container has an `__iter__`.
"""

from __future__ import annotations

from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder
from torch._dynamo.source import AttrSource
from torch._guards import Guard

_CONTAINERS = (torch.nn.Sequential, torch.nn.ModuleList)


def drop_implied_guards(output: Any) -> None:
    """From Dynamo's output graph. The guard on a container's class already says that it can be iterated."""
    typed = {guard.name for guard in output.guards if guard.create_fn is GuardBuilder.TYPE_MATCH}
    variables = {source.name: each for source, each in output.variable_tracker_cache.items() if source.name in typed}

    def is_implied(guard: Guard) -> bool:
        source = guard.originating_source
        if guard.create_fn is not GuardBuilder.HASATTR or type(source) is not AttrSource or source.member != "__iter__":
            return False
        return isinstance(getattr(variables.get(source.base.name), "value", None), _CONTAINERS)

    for guard in list(filter(is_implied, output.guards)):
        output.guards.inner.remove(guard)
