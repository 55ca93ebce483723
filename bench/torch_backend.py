"""Checks torch.compile(backend="camshaft") on one GPU: its calls against a plan that was built from ONNX, and its first
call against that of PyTorch's default back end.

    python bench/torch_backend.py [headline | modern | resnet50-8 ...] [--first-calls NAME ...] [--jobs N]

A workload's two first calls start together, in processes of their own with empty caches. When all the workloads are
ready, they take the GPU in turn, three times over, and the median counts. Three columns, each timed once, explain a
call's time: the engine alone, the check of the weights that it holds, and Dynamo alone, which is a call through a back
end that does nothing. The first two add up on the GPU, and the third overlaps them on the host.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import math
import multiprocessing
import operator
import os
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from timing import milliseconds_each, relative_error, sustained_milliseconds
from turns import Job, Row, receive, serve, take_turn
from workloads import Workload, build_options, export, in_fp32, make_inputs, make_model, named_workloads

LARGEST_ERROR = 1e-2
MOST_SLOWDOWN, MOST_ADDED_MS = 1.05, 0.030
MOST_SHARE_OF_FIRST_CALL = 0.5
PASSES = 3
CACHES = ("CAMSHAFT_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
# Both kinds of process start with these imported. What a back end imports for itself counts towards its first call.
LIBRARIES = ["torch_backend", "torchvision", "timm", "transformers.modeling_utils", "transformers.modeling_layers"]
COLUMNS = {
    "ms": ("Back end, ms", ".3f"),
    "onnx_ms": ("ONNX, ms", ".3f"),
    "engine_ms": ("Engine alone, ms", ".3f"),
    "held_mb": ("Held, MB", ".0f"),
    "check_ms": ("Their check alone, ms", ".3f"),
    "dynamo_ms": ("Dynamo alone, ms", ".3f"),
    "first_s": ("First call, s", ".1f"),
    "peer_first_s": ("Default back end's, s", ".1f"),
    "error": ("Error", ".1e"),
}
PIECE_ROUND_MS = {"engine_ms": 16, "check_ms": 2, "dynamo_ms": 2}
CORES = os.sched_getaffinity(0)
PROCESSES = multiprocessing.get_context("forkserver")


def first_call(workload: Workload, folder: Path, start: Barrier, **keywords: Any) -> tuple[Any, Any, Any, float]:
    """The model, its inputs, the compiled model, and the seconds that it took to compile and call it."""
    os.environ.update({name: str(folder / name) for name in CACHES}, CUDA_CACHE_DISABLE="1")
    model = make_model(workload.model, "cuda")
    inputs = {name: tensor.cuda() for name, tensor in make_inputs(workload).items()}
    model(*inputs.values())
    torch.cuda.synchronize()
    start.wait(600)
    began = time.perf_counter()
    compiled = torch.compile(model, **keywords)
    compiled(*inputs.values())
    torch.cuda.synchronize()
    return model, inputs, compiled, time.perf_counter() - began


def prepare_peer(workload: Workload, folder: Path, start: Barrier) -> Callable[[], Row]:
    seconds = first_call(workload, folder, start)[-1]
    return lambda: {"peer_first_s": seconds}


def move_to_quietest_core() -> None:
    """On a shared host, a core can take more than twice as long as the others for seconds at a time."""

    def seconds_on(core: int) -> float:
        os.sched_setaffinity(0, {core})
        return statistics.median(timeit.repeat(lambda: sorted(map(str, range(2000))), number=2, repeat=5))

    os.sched_setaffinity(0, {min(CORES, key=seconds_on)})


def idle_backend(module: torch.fx.GraphModule, examples: list[Any]) -> Callable[..., Any]:
    results = module(*examples)
    return lambda *_: results


def pieces_of(call: Callable[[], object]) -> tuple[dict[str, Callable[[], object]], int]:
    """What a call does on the GPU, in two pieces that can be timed, and the bytes of weights that it checks."""
    from camshaft import _native
    from camshaft.torch._part import _Runner

    spying = mock.patch.object(_Runner, "__call__", autospec=True, side_effect=_Runner.__call__)
    with spying as spy, mock.patch.object(_Runner, "again", return_value=None):
        call()
    runs = [each.args for each in spy.call_args_list]
    stream = torch.cuda.current_stream().cuda_stream

    def run() -> None:
        for runner, arguments in runs:
            (runner._holding[0] if runner._holding else runner._feeding).run(arguments, stream, 0)

    def check() -> None:
        for runner in (runner for runner, _ in runs if runner._holding):
            _native.weights_start_look(runner._holding[1], runner._device, stream)
            _native.weights_finish_look(runner._holding[1])

    held = sum(arguments[place].nbytes for runner, arguments in runs for place in runner._held)
    return {"engine_ms": run, "check_ms": check}, held


def onnx_call(model: Any, inputs: Any, workload: Workload, folder: Path, level: int | None) -> Callable[[], object]:
    import camshaft

    export(model, workload, folder / "model.onnx", "cuda")
    torch.cuda.empty_cache()
    options = build_options(workload) | {"optimization_level": level}
    context = camshaft.build(folder / "model.onnx", device="cuda", **options).create_context()
    for file in folder.glob("model.onnx*"):
        file.unlink()
    outputs = context.run(inputs)
    return lambda: context.run(inputs, outputs)


def given_times(workload: Workload, path: Path | None) -> Row:
    lines = [line.split() for line in path.read_text().splitlines()] if path and path.exists() else []
    return next(({"onnx_ms": float(words[2])} for words in lines if words[:2] == ["onnx_ms", workload.name]), {})


def prepare(workload: Workload, folder: Path, start: Barrier, args: argparse.Namespace) -> Callable[[], Row]:
    model, inputs, compiled, seconds = first_call(workload, folder, start, backend="camshaft", mode=args.mode)
    import camshaft.torch

    wide_model, wide_inputs = in_fp32(model, inputs)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected = wide_model(*wide_inputs)
    del wide_model
    arguments = tuple(inputs.values())
    calls = {} if args.onnx_times else {"onnx_ms": onnx_call(model, inputs, workload, folder, args.onnx_level)}
    calls["ms"] = lambda: compiled(*arguments)
    torch.cuda.empty_cache()
    pieces, held_bytes = pieces_of(calls["ms"])
    pieces["dynamo_ms"] = functools.partial(torch.compile(model, backend=idle_backend), *arguments)
    pieces["dynamo_ms"]()

    def turn() -> Row:
        left = [name for report in camshaft.torch.reports() for name in report.left_to_pytorch]
        move_to_quietest_core()
        times = milliseconds_each(calls)
        times |= {name: sustained_milliseconds(call, PIECE_ROUND_MS[name]) for name, call in pieces.items()}
        pieces.clear()  # They only explain, so one pass is enough.
        error = relative_error(compiled(*arguments), expected)
        return times | {"held_mb": held_bytes / 1e6, "first_s": seconds, "error": error, "left": left}

    return turn


def spawn(job: Job, *, stays: bool) -> Connection:
    child, parent = PROCESSES.Pipe()
    PROCESSES.Process(target=serve, args=(job, parent), kwargs={"stays": stays}, daemon=stays).start()
    parent.close()
    return child


def prepare_pair(workload: Workload, folder: Path, args: argparse.Namespace, deadline: float) -> Callable[[], Row]:
    if time.monotonic() > deadline:
        return lambda: {"failure": "there was no time left to begin it"}
    has_peer = args.first_calls is None or workload in args.first_calls
    start = PROCESSES.Barrier(1 + has_peer)
    own_folder, peer_folder = (Path(tempfile.mkdtemp(dir=folder)) for _ in range(2))
    own = spawn(functools.partial(prepare, workload, own_folder, start, args), stays=True)
    peer = spawn(functools.partial(prepare_peer, workload, peer_folder, start), stays=False) if has_peer else None
    peer_row, failure = (receive(peer) or take_turn(peer)) if peer else {}, receive(own)
    if "failure" in peer_row:
        print(f"{workload.name}: the default back end failed: {peer_row.pop('failure')}", file=sys.stderr)
        peer_row["peer_failed"] = True
    print(f"{workload.name} is ready", file=sys.stderr, flush=True)
    latest = failure or {}

    def turn() -> Row:
        nonlocal latest
        latest = latest if "failure" in latest else take_turn(own)
        return peer_row | given_times(workload, args.onnx_times) | latest

    return turn


def combined(passes: Sequence[Row]) -> Row:
    if failed := [row for row in passes if "failure" in row]:
        return failed[0]
    row = functools.reduce(operator.or_, passes)
    timed = {key: [each[key] for each in passes if key in each] for key in row if key.endswith("ms")}
    error = torch.tensor([each["error"] for each in passes]).max().item()  # Or NaN, if one is.
    return row | {key: statistics.median(times) for key, times in timed.items()} | {"error": error}


def misses(row: Row) -> list[str]:
    checks = {
        "wrong": row["error"] <= LARGEST_ERROR,
        "no time from ONNX": "onnx_ms" in row,
        "slow call": row["ms"] <= row.get("onnx_ms", math.inf) * MOST_SLOWDOWN + MOST_ADDED_MS,
        "the default back end did not finish": "peer_failed" not in row,
        "first call not compared": "peer_first_s" in row or "peer_failed" in row,
        "slow first call": row["first_s"] <= row.get("peer_first_s", math.inf) * MOST_SHARE_OF_FIRST_CALL,
    }
    return [name for name, holds in checks.items() if not holds]


def report(workload: Workload, row: Row) -> bool:
    if "failure" in row:
        print(f"| {workload.name} | failed: {row['failure']} |", flush=True)
        return False
    figures = [format(row[key], form) if key in row else "not run" for key, (_, form) in COLUMNS.items()]
    cells = [workload.name, *figures, ", ".join(row["left"]) or "none"]
    print(f"| {' | '.join(cells)} | {', '.join(misses(row)) or 'holds'} |", flush=True)
    return not misses(row)


def main(timing: Callable[[], Any] = contextlib.nullcontext) -> int:
    """`timing` gives a context manager, within which nothing else should use the GPU."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=["headline", "modern"])
    parser.add_argument("--first-calls", nargs="*", metavar="NAME", help="run the default back end only for these")
    parser.add_argument("--jobs", type=int, default=1, help="how many workloads compile at once")
    parser.add_argument("--mode", help="torch.compile's, for camshaft")
    parser.add_argument("--onnx-level", type=int, help="the optimisation level of the plan from ONNX")
    parser.add_argument("--onnx-times", type=Path, help="lines of 'onnx_ms NAME MS' from this GPU, in place of plans")
    parser.add_argument("--begin-within", type=float, default=math.inf, metavar="SECONDS", help="skip the rest")
    args = parser.parse_args()
    deadline = time.monotonic() + args.begin_within
    try:
        workloads = named_workloads(args.workloads)
        args.first_calls = args.first_calls and named_workloads(args.first_calls)
    except ValueError as error:
        parser.error(str(error))
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # The libraries ask for a GPU, and must not start CUDA by that.
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    PROCESSES.set_forkserver_preload(LIBRARIES)

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(args.jobs) as pool:
        turns = list(pool.map(lambda workload: prepare_pair(workload, Path(folder), args, deadline), workloads))
        titles = ["Workload", *(title for title, _ in COLUMNS.values()), "Left to PyTorch", "Verdict"]
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {args.jobs} at once\n")
        print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|", flush=True)
        passes = []
        for _ in range(PASSES):
            with timing():
                passes.append([turn() for turn in turns])
        held = sum(report(workload, combined(rows)) for workload, *rows in zip(workloads, *passes, strict=True))
    print(f"\n{held} of {len(workloads)} hold.")
    return 0 if held == len(workloads) else 1


if __name__ == "__main__":
    sys.exit(main())
