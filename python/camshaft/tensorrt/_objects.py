"""What TensorRT's objects have alike. Each has slots, so that setting an attribute that does not exist raises."""

from __future__ import annotations

from typing import Any, TypeVar

from . import _core, _version

_Self = TypeVar("_Self")


class Listed:
    """Programs print, copy and save an object by what `dir` lists, so that leaves out camshaft's own members."""

    __slots__ = ()

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name.startswith("__") or not name.startswith("_")]


class Scoped(Listed):
    """Allows `with`. Leaving the block frees nothing, since programs go on using what they made inside it."""

    __slots__ = ()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


class Reporting(Scoped):
    """Over an object of the core. It keeps the logger alive, of which the core holds only a weak reference."""

    __slots__ = ("__weakref__", "_logger", "_native", "_recorder")

    def __init__(self, native: Any, logger: Any, maker: Reporting | None = None) -> None:
        self._native, self._logger = native, logger
        self._recorder: Any = maker._recorder if maker is not None else None

    @property
    def error_recorder(self) -> Any:
        return self._recorder

    @error_recorder.setter
    def error_recorder(self, recorder: Any) -> None:
        self._native.client.set_recorder(recorder)
        self._recorder = recorder

    def _lacks(self, feature: _core.Feature) -> bool:
        """Logs why, and returns False."""
        return bool(self._native.client.lacks(feature))


class Allocating(Reporting):
    """The builder or the runtime, whose engines take their memory from `gpu_allocator`."""

    __slots__ = ("_allocator",)
    num_DLA_cores = 0

    def __init__(self, native: Any, logger: Any) -> None:
        super().__init__(native, logger)
        self._allocator: Any = None

    @property
    def logger(self) -> Any:
        return self._logger

    @property
    def gpu_allocator(self) -> Any:
        return self._allocator

    @gpu_allocator.setter
    def gpu_allocator(self, allocator: Any) -> None:
        self._native.client.set_allocator(allocator)
        self._allocator = allocator


def client_for(logger: Any) -> _core.Client:
    if not callable(getattr(logger, "log", None)):
        raise TypeError(f"a logger is needed, such as Logger(), not {logger!r}")
    return _core.Client(_version.current, logger)


def forwarded(name: str) -> Any:
    """A property that is the core object's of that name."""
    return property(lambda self: getattr(self._native, name), lambda self, value: setattr(self._native, name, value))


def asked(method: str) -> Any:
    """A read-only property that is the answer of the core object's method."""
    return property(lambda self: getattr(self._native, method)())
