"""A run of operators as one engine, which is built at its first call and follows its weights from then on."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from .. import _native
from .._arrays import Libraries
from .._options import LoadOptions, to_native
from ..errors import InvalidArgumentError, InvalidModelError, UnsupportedError
from ._built import Built, Piece, Setting
from ._collector import collector_paused
from ._values import value_of
from ._weights import Arguments, as_traced, has_fixed_layout, locate, worth_holding

# A weight that has changed before this many calls in a row is fed to the engine from then on.
_MOST_REFITS_IN_A_ROW = 3


class _UnbuildableError(Exception):
    pass


class Part(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, piece: Piece, setting: Setting) -> None:
        super().__init__()
        self._piece, self._setting = piece, setting
        self._runner = _Runner(piece, setting)
        self._in_pytorch: fx.GraphModule | None = None
        self._lock = threading.RLock()  # Threads may call one graph with the weights of different modules.
        self._stamp = 0  # Of the weights that the runner last found, or 0 if that is not known.
        self.weight_places = self._runner.weights

    def __call__(self, *arguments: Any) -> Sequence[torch.Tensor]:
        with self._lock:
            self._stamp = 0
            if self._in_pytorch is None:
                try:
                    return self._runner(arguments)
                except _UnbuildableError as error:
                    self._setting.report.parts -= 1
                    self._setting.report.leave(f"the part that ends in '{self._piece.nodes[-1].name}'", str(error))
                    self._in_pytorch = _as_module(self._piece, self._setting.module)
            return list(self._in_pytorch(*arguments))

    def run_stamped(
        self, others: Mapping[int, Any], stamp: int, all_arguments: Callable[[], Sequence[Any]]
    ) -> Sequence[torch.Tensor]:
        """A call that needs its weights only if something has happened to them. Equal stamps mean equal addresses."""
        with self._lock:
            if stamp and stamp == self._stamp and (quick := self._runner.again(others)) is not None:
                return quick
            results = self(*all_arguments())
            self._stamp = stamp if self._runner.can_run_again else 0
            return results


class _Runner:
    def __init__(self, piece: Piece, setting: Setting) -> None:
        self._piece, self._setting = piece, setting
        self.weights = [place for place, node in enumerate(piece.inputs) if _is_weight(node, setting)]
        candidates = [piece.inputs[place] for place in self.weights if setting.holds_weights]
        in_place = setting.device.type == "cuda" and setting.options.keys().isdisjoint(("precision", "weights"))
        worth = worth_holding(candidates, reads_matrices_in_place=in_place)
        self._held = [place for place in self.weights if piece.inputs[place] in worth]
        self._device = _native.device_open(to_native({"device": str(setting.device)}, LoadOptions))
        self._current_stream = Libraries(self._device)[torch.Tensor].current_stream
        # The weights are looked at while the GPU works, unless the run cannot be repeated.
        self._runs_ahead = setting.device.type == "cuda" and not piece.overwrites
        self._holding: tuple[Built, _native.Weights] | None = None  # With the originals of what it holds.
        self._feeding: Built | None = None  # One that holds none.
        self._changed: set[int] = set()  # The places of the held weights that the engine has old copies of.
        self._streak = 0
        self.can_run_again = False

    def __call__(self, arguments: Arguments, *, are_originals: bool = True) -> list[torch.Tensor]:
        self.can_run_again = False
        stream = self._current_stream()
        capture = _native.stream_capture(self._device, stream)
        if capture or not self._held:  # Nothing could refit an engine between the launches of a CUDA graph.
            return self._run_fed(arguments, stream, capture, are_originals)
        if self._holding is None:
            self._holding = self._hold(self._as_traced(arguments), stream)
        built, originals = self._holding
        if not (_native.weights_find(originals, arguments) and _native.weights_find(built.fed, arguments)):
            return self(self._as_traced(arguments), are_originals=False)
        results = self._run_and_look(built, originals, arguments, stream)
        if self._changed and not self._refit(built, arguments):
            self._holding = None
            return self(arguments, are_originals=are_originals)
        self.can_run_again = are_originals
        return results or built.run(arguments, stream, 0)

    def again(self, others: Mapping[int, Any]) -> list[torch.Tensor] | None:
        """With the weights where the last call found them. None if the call needs them after all."""
        stream = self._current_stream()
        if _native.stream_capture(self._device, stream):
            return None
        if self._holding is None:
            return self._feeding.run(others, stream, 0) if self._feeding else None
        built, originals = self._holding
        results = self._run_and_look(built, originals, others, stream)
        return None if self._changed else results or built.run(others, stream, 0)

    def _run_and_look(
        self, built: Built, originals: _native.Weights, arguments: Arguments | Mapping[int, Any], stream: int
    ) -> list[torch.Tensor] | None:
        """The results, if the run could go ahead and no held weight has changed."""
        _native.weights_start_look(originals, self._device, stream)
        try:
            results = built.run(arguments, stream, 0) if self._runs_ahead else None
        finally:
            self._changed.update(_native.weights_finish_look(originals))
        if self._changed:
            return None
        self._streak = 0
        return results

    def _as_traced(self, arguments: Arguments) -> Arguments:
        return as_traced(arguments, self._piece.inputs, self.weights)

    def _run_fed(self, arguments: Arguments, stream: int, capture: int, are_originals: bool) -> list[torch.Tensor]:
        if self._feeding is None:
            untimed = {"optimization_level": 0} if capture else {}
            self._feeding = self._build(self._as_traced(arguments), [], untimed)
        if _native.weights_find(self._feeding.fed, arguments):
            self.can_run_again = are_originals and not self._held
        else:
            arguments = self._as_traced(arguments)
            _native.weights_find(self._feeding.fed, arguments)
        return self._feeding.run(arguments, stream, capture)

    def _hold(self, arguments: Arguments, stream: int) -> tuple[Built, _native.Weights]:
        """The first look comes before the copies are made, so that a write between them counts as a change."""
        originals = locate(arguments, self._held)
        _native.weights_start_look(originals, self._device, stream)
        _native.weights_finish_look(originals)
        self._changed.clear()
        return self._build(arguments, self._held, {}), originals

    def _refit(self, built: Built, arguments: Arguments) -> bool:
        """If not, the engine must be built again."""
        self._streak += 1
        if self._streak >= _MOST_REFITS_IN_A_ROW:
            self._held = [place for place in self._held if place not in self._changed]
            return False
        try:
            built.refit(arguments, self._changed)
        except InvalidArgumentError:  # The new weights need other precisions than were chosen for the old.
            return False
        self._changed.clear()
        self._setting.report.refits += 1
        return True

    @collector_paused()
    def _build(self, arguments: Arguments, held: list[int], options: dict[str, Any]) -> Built:
        setting = dataclasses.replace(self._setting, options=self._setting.options | options)
        try:
            built = Built(self._piece, setting, arguments, held, sorted(set(self.weights).difference(held)))
        except (InvalidArgumentError, InvalidModelError, UnsupportedError) as error:
            raise _UnbuildableError(error) from None
        setting.report.builds += 1
        return built


def _is_weight(node: fx.Node, setting: Setting) -> bool:
    return node in setting.weights and has_fixed_layout(value_of(node)) and value_of(node).device == setting.device


def _as_module(piece: Piece, owner: fx.GraphModule) -> fx.GraphModule:
    graph = fx.Graph()
    copies = {node: graph.placeholder(node.name) for node in piece.inputs}
    for node in piece.nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    for node, place in piece.overwrites.items():
        graph.call_function(torch.ops.aten.copy_.default, (copies[place], copies[node]))
    graph.output([copies[node] for node in piece.outputs])
    return fx.GraphModule(owner, graph)
