"""Conditions that Dynamo checks for us at each call, after its own. If one fails, it traces again."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from torch._dynamo.guards import _get_closure_vars, install_guard
from torch._dynamo.source import GlobalSource, LocalSource, ShapeEnvSource
from torch._guards import ChainedSource, Guard, Source


def can_be_guarded(source: Source | None) -> bool:
    while isinstance(source, ChainedSource):
        source = source.base
    return type(source) in (LocalSource, GlobalSource)


def add_guard(holds: Callable[..., bool], arguments: Iterable[Source], reason: str) -> None:
    code = f"___holds({', '.join(source.name for source in arguments)})"

    def add(builder: Any, _guard: Guard) -> None:
        builder.add_python_lambda_leaf_guard_to_root([code], [reason], _get_closure_vars() | {"___holds": holds})

    install_guard(Guard(ShapeEnvSource(), add))
