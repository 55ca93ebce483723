"""Times camshaft beside ONNX Runtime on the CPU, in FP32, with the same threads and in one run."""

from __future__ import annotations

import argparse
import importlib
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

import camshaft

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "cpu"))
pretrained = importlib.import_module("pretrained")

MODELS = {"resnet50": (pretrained.resnet50, pretrained.pictures), "minilm": (pretrained.minilm, pretrained.sentences)}
RUNS_IN_A_TURN = 3
# Each side's idle threads spin for a while, and must not do so during the other's turn.
PAUSE_SECONDS = 0.2


def median_ms(
    runs: list[Callable[[], object]], turns: int, pause_seconds: float, clock: Callable[[], float]
) -> list[float]:
    """The sides take turns, so that a change in the machine's speed reaches both."""
    samples: list[list[float]] = [[] for _ in runs]
    for _ in range(turns):
        for run, times in zip(runs, samples, strict=True):
            time.sleep(pause_seconds)
            for _ in range(RUNS_IN_A_TURN):
                start = clock()
                run()
                times.append(1000 * (clock() - start))
    return [statistics.median(times) for times in samples]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time: steadier on a busy machine")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.threads

    processor = camshaft.device_info(device="cpu")["name"]
    print(f"{processor}, {arguments.threads} threads, ONNX Runtime {onnxruntime.__version__}\n")
    print("| Workload | camshaft, ms | ONNX Runtime, ms | Speed ratio |\n|---|---|---|---|")
    for name in arguments.models:
        fetch, make_inputs = MODELS[name]
        engine = camshaft.build(fetch(), device="cpu", threads=arguments.threads)
        session = onnxruntime.InferenceSession(str(fetch()), options, providers=["CPUExecutionProvider"])
        for batch in arguments.batches:
            inputs = make_inputs(batch)
            got = next(iter(engine.run(inputs).values()))
            np.testing.assert_allclose(got, session.run(None, inputs)[0], rtol=0, atol=1e-3)
            runs: list[Callable[[], object]] = [partial(engine.run, inputs), partial(session.run, None, inputs)]
            ours, theirs = median_ms(runs, arguments.turns, PAUSE_SECONDS if arguments.threads > 1 else 0, clock)
            print(f"| {name}, batch {batch} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
