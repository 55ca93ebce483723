"""Runs ONNX's own node tests through camshaft.onnx_backend.

    python tests/onnx/node_suite.py [--device cuda] [--workers 16] [PATTERN]

It exits 1 if a test gives a wrong answer, or if fewer than 95% of those in scope pass.
"""

import argparse
import collections
import functools
import multiprocessing
import os
import re
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import camshaft
import camshaft.onnx_backend

REQUIRED_SHARE = 0.95

# The expected outputs of these are one draw from NumPy's generator.
RANDOM = re.compile(r"test_bernoulli")

# ONNX leaves a float that does not fit undefined, and what these expect there varies with the release of ml_dtypes.
NARROWING = re.compile(r"test_cast(?:like)?_FLOAT(?:16)?_to_(U?)INT([24])")

# (rtol, atol) for tests whose own tolerance is finer than the rounding error in their expected outputs.
TOLERANCES = {
    r"test_dft_inverse": (1e-3, 1e-6),  # Bins that are exactly 0 are expected to be 1.9e-7.
    r"test_attention_.*fp16": (4e-3, 1e-7),  # Several steps, each rounded to float16, whose spacing is 1e-3.
}


@functools.cache
def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in load_model_tests(kind="node")}


def is_in_scope(case):
    graph = case.model.graph
    has_strings = any(v.type.tensor_type.elem_type == onnx.TensorProto.STRING for v in [*graph.input, *graph.output])
    other_domain = any(node.domain == "ai.onnx.ml" or node.domain.endswith(".training") for node in graph.node)
    return not has_strings and not other_domain and not RANDOM.match(case.name)


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def defined_part(name, inputs, output):
    match = NARROWING.match(name)
    if not match:
        return output
    count = 2 ** int(match[2])
    lowest = 0 if match[1] else -count // 2
    given = as_array(inputs[0])
    return output[(given > lowest - 1) & (given < lowest + count)]


def difference(actual, expected, rtol, atol):
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    if expected.dtype.kind in "iub":
        wrong = actual != expected
    else:
        # As in ONNX's own runner.
        rtol = max(rtol, 2**-6) if expected.dtype.name == "bfloat16" else rtol
        wrong = ~np.isclose(actual.astype(np.float64), expected.astype(np.float64), rtol, atol, equal_nan=True)
    if wrong.any():
        return f"differs in {wrong.sum()} of {wrong.size}: {actual[wrong][:3]} for {expected[wrong][:3]}"
    return None


def run_case(name, device):
    """Returns "passed", "refused" or "wrong", and why."""
    case = all_cases()[name]
    rtol, atol = next((pair for key, pair in TOLERANCES.items() if re.match(key, name)), (case.rtol, case.atol))
    try:
        prepared = camshaft.onnx_backend.prepare(case.model, device, threads=1, reuse_plan=False)
        for inputs, outputs in case.data_sets:
            for place, (actual, expected) in enumerate(zip(prepared.run(inputs), outputs, strict=True)):
                got, wanted = (defined_part(name, inputs, array) for array in (actual, as_array(expected)))
                if problem := difference(got, wanted, rtol, atol):
                    return "wrong", f"output {place} {problem}"
    except (
        camshaft.errors.UnsupportedError,
        camshaft.errors.InvalidModelError,
        camshaft.errors.InvalidArgumentError,
    ) as error:
        return "refused", str(error)
    except camshaft.Error as error:
        return "wrong", f"{type(error).__name__}: {error}"
    return "passed", ""


def run_suite(device, workers, pattern=""):
    """The verdict of each test in scope, by name."""
    names = [name for name, case in all_cases().items() if is_in_scope(case) and re.search(pattern, name)]
    run = functools.partial(run_case, device=device)
    if workers == 1:
        return dict(zip(names, map(run, names), strict=True))
    # A forked worker inherits the cases, which take seconds to make.
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
        return dict(zip(names, pool.map(run, names, chunksize=8), strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--device", default=os.environ.get("CAMSHAFT_DEVICE", "cpu"))
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()

    verdicts = run_suite(args.device, args.workers, args.pattern)
    for name, (verdict, why) in sorted(verdicts.items(), key=lambda item: item[1][0]):
        if verdict != "passed":
            print(verdict, name, " ".join(why.split())[:200])
    counts = collections.Counter(verdict for verdict, _ in verdicts.values())
    print(f"{args.device}: of {len(verdicts)} in scope, {dict(counts)}")
    return int(counts["wrong"] > 0 or counts["passed"] < REQUIRED_SHARE * max(len(verdicts), 1))


if __name__ == "__main__":
    sys.exit(main())
