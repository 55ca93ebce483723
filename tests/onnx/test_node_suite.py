"""ONNX's node tests, on the device that CAMSHAFT_DEVICE names."""

import os
import subprocess
import sys

import node_suite
import pytest

import camshaft


def test_most_pass_and_none_is_wrong():
    # In a process of its own, since workers cannot be forked from one that has used a GPU or OpenMP.
    done = subprocess.run([sys.executable, node_suite.__file__], capture_output=True, text=True, timeout=3000)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]


def test_those_out_of_scope_are_refused():
    for name, case in node_suite.all_cases().items():
        if not node_suite.is_in_scope(case) and not node_suite.RANDOM.match(name):
            with pytest.raises(camshaft.errors.UnsupportedError, match="string|domain"):
                camshaft.build(case.model, device=os.environ.get("CAMSHAFT_DEVICE", "cpu"))
