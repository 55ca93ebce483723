#!/usr/bin/env python3
"""Checks on a real GPU that plans move between machines, repeat and load quickly. It needs only NumPy.

    tests/gpu/plans.py [LARGE_MODEL.onnx]

The load time is measured on an FP16 plan of LARGE_MODEL, such as ResNet-50. If $OUT is set, a plan built on the GPU is
left there, to be run on a machine without one.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests/plan/data/format_1"
NO_COMPILER = {"CAMSHAFT_NVRTC": "/nonexistent/libnvrtc.so"}
LOAD_SECONDS = 0.2


def camshaft(*words, status=0, **environment):
    command = [ROOT / "build/bin/camshaft", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == status, f"{words}: {done.stderr}"
    return done


def build(name, *flags):
    camshaft("build", DATA / "model.onnx", "-o", name, "--max-batch", 4, "--no-tf32", *flags)
    return Path(name)


def run(plan, *flags, **environment):
    """Compares the outputs with the reference, and returns the messages."""
    done = camshaft("run", plan, DATA / "input_0.npy", "-o", "out", "--device", "cuda", *flags, **environment)
    for expected in DATA.glob("output_*.npy"):
        np.testing.assert_allclose(np.load(f"out/{expected.name}"), np.load(expected), rtol=1e-3, atol=1e-4)
    return done.stderr


def this_target():
    return json.loads(camshaft("inspect", build("here.plan", "--device", "cuda"), "--json").stdout)["targets"][0]


def cross_built_plan_needs_no_compiler():
    assert "specialised" not in run(build("cross.plan", "--target", this_target(), "--device", "cpu"), **NO_COMPILER)


def other_plans_are_specialised_again_and_cached():
    other = "sm_80" if this_target() != "sm_80" else "sm_90"
    for target in (other, "cpu"):
        plan = build("other.plan", "--target", target)
        cache = {"CAMSHAFT_CACHE_DIR": f"cache-{target}"}
        assert "refused" in camshaft("check", plan, status=1, **cache, **NO_COMPILER).stdout
        assert "specialised again" in run(plan, **cache)
        assert "from the cache" in run(plan, **cache, **NO_COMPILER)
        assert "--strict" in camshaft("run", plan, DATA / "input_0.npy", "--strict", status=1, **cache).stderr


def plan_of_the_first_format_runs():
    run(DATA / "model.plan")


def every_operator_of_the_first_format_means_the_same():
    np.save("x.npy", np.float32([[0.5, -1.25, 2.5, -0.25], [-2.75, 1.5, 0, 3], [1.25, -0.75, 2, -1.5]]))
    np.save("size.npy", np.int64([2]))
    camshaft("run", DATA / "operators.plan", "x.npy", "size.npy", "-o", "operators", "--device", "cuda")
    for k, line in enumerate((DATA / "operators_outputs.txt").read_text().splitlines()):
        name, _, *values = line.split()
        found = np.load(f"operators/output_{k}.npy").ravel().astype(float)
        np.testing.assert_allclose(found, list(map(float, values)), rtol=1e-4, atol=1e-4, err_msg=name)


def an_input_that_broadcasts_is_repeated_on_the_device():
    camshaft("build", DATA.parent / "broadcast.onnx", "-o", "broadcast.plan", "--device", "cuda")
    a, b = np.random.default_rng(0).random((2, 5, 7), np.float32)
    for left, right in ((a, b), (a, b[:1]), (a[:, :1], b), (a[:1], b[:, :1])):
        np.save("a.npy", left)
        np.save("b.npy", right)
        camshaft("run", "broadcast.plan", "a.npy", "b.npy", "-o", "sum", "--device", "cuda")
        np.testing.assert_array_equal(np.load("sum/output_0.npy"), left + right)


def plan_built_here_runs_on_the_cpu():
    plan = build("gpu.plan", "--device", "cuda")
    assert "specialised again for cpu" in run(plan, "--device", "cpu")
    if "OUT" in os.environ:
        shutil.copy(plan, os.environ["OUT"])


def builds_and_runs_repeat():
    for flags in ([], ["--timing-cache", "timings"]):
        assert len({build("again.plan", "--device", "cuda", *flags).read_bytes() for _ in range(5)}) == 1
    results = set()
    for _ in range(2):
        run("again.plan")
        results.add(Path("out/output_0.npy").read_bytes())
    assert len(results) == 1


def bench_and_page_have_times():
    plan = build("timed.plan", "--device", "cuda")
    result = json.loads(camshaft("bench", plan, "--profile", "--iterations", 10, "--warmup", 0, "--json").stdout)
    assert result["latency_ms"]["min"] > 0 and all(kernel["roofline"] is not None for kernel in result["kernels"])
    assert "no times" not in camshaft("inspect", plan, "--html", "page.html").stderr


def large_plan_loads_quickly():
    if not LARGE_MODEL:
        return "skipped: give a large model"
    camshaft("build", LARGE_MODEL, "-o", "large.plan", "--precision", "fp16", "--optimization-level", 0)
    log = camshaft("bench", "large.plan", "--iterations", 1, "--warmup", 0, "--verbose").stderr
    seconds = sum(map(float, re.findall(r"(?:checking the plan|loading onto .*) took ([\d.]+) s", log)))
    assert 0 < seconds <= LOAD_SECONDS, f"{seconds:.3f} s:\n{log}"
    return f"{seconds:.3f} s beyond CUDA's start-up"


def main():
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["CAMSHAFT_CACHE_DIR"] = f"{scratch}/cache"
        for check in (
            cross_built_plan_needs_no_compiler,
            other_plans_are_specialised_again_and_cached,
            plan_of_the_first_format_runs,
            every_operator_of_the_first_format_means_the_same,
            an_input_that_broadcasts_is_repeated_on_the_device,
            plan_built_here_runs_on_the_cpu,
            builds_and_runs_repeat,
            bench_and_page_have_times,
            large_plan_loads_quickly,
        ):
            try:
                print("ok  ", check.__name__, check() or "", flush=True)
            except AssertionError as failure:
                print("FAIL", check.__name__, failure, flush=True)
                failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    LARGE_MODEL = Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else None
    sys.exit(main())
