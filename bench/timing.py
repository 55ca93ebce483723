"""The one timing method, for camshaft and its peers alike."""

from __future__ import annotations

import statistics
from collections.abc import Callable

import torch

ROUNDS = 9
ROUND_MS = 40.0


def time_calls(call: Callable[[], object], count: int) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(count):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / count


def milliseconds_each(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Medians over rounds of back-to-back calls. The contestants take turns, so they meet the same clocks."""
    counts = {}
    for name, call in calls.items():
        time_calls(call, 10)
        counts[name] = max(5, round(ROUND_MS / time_calls(call, 5)))
    rounds = [{name: time_calls(call, counts[name]) for name, call in calls.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(times[name] for times in rounds) for name in calls}


def as_graph(call: Callable[[], object]) -> Callable[[], object]:
    """Records `call` in a CUDA graph, on the current stream, and returns its replay."""
    for _ in range(3):
        call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        call()
    return graph.replay
