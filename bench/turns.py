"""Jobs that prepare at once, each in a process of its own, and then have the GPU in turn."""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import traceback
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection
from typing import Any

Row = dict[str, Any]
Job = Callable[[], Callable[[], Row]]  # It prepares, and returns what to do in its turn.


def serve(job: Job, parent: Connection, *, stays: bool = False) -> None:
    """One that stays takes turns until its parent ends. A process that ends disturbs the next one's turn."""
    try:
        import torch

        torch.set_num_threads(2)
        with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
            turn = job()
            torch.cuda.synchronize()
            parent.send(None)
            with contextlib.suppress(EOFError):
                for _ in itertools.count() if stays else range(1):
                    parent.recv()
                    parent.send(turn())
    except Exception:
        parent.send({"failure": traceback.format_exc()})


def receive(child: Connection) -> Row | None:
    try:
        row: Row | None = child.recv()
    except EOFError:
        return {"failure": "its process died"}
    return row


def take_turn(child: Connection) -> Row:
    child.send(None)
    row = receive(child)
    assert row is not None
    return row


def prepare_all(jobs: Iterable[Job]) -> Iterable[Row]:
    """Returns when all are ready. Each takes its turn when its row is asked for."""
    spawner = multiprocessing.get_context("spawn")
    children = []
    for job in jobs:
        child, parent = spawner.Pipe()
        spawner.Process(target=serve, args=(job, parent)).start()
        parent.close()
        children.append(child)
    failures = [receive(child) for child in children]
    return (failure or take_turn(child) for child, failure in zip(children, failures, strict=True))
