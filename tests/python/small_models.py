"""The models that the front ends' tests share, as bytes, and where the build and the shared cases are."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CAMSHAFT_BUILD_DIR", ROOT / "build"))
SHARED = Path(os.environ.get("CAMSHAFT_SHARED", ROOT.parent / "shared"))

WEIGHTS = np.random.default_rng(0).normal(size=(32, 16)).astype(np.float32) / 4


def parse(graph, **weights):
    """From ONNX's text form. Each node is named after its operator."""
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]>' + graph)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    for node in model.graph.node:
        node.name = "/" + node.op_type
    return model.SerializeToString()


def dense_model(batch="n"):
    return parse(f"g (float[{batch},32] x) => (float[{batch},16] y) {{ h = MatMul(x, w) y = Sigmoid(h) }}", w=WEIGHTS)


def dense_input(batch, seed=0):
    return np.random.default_rng(seed).normal(size=(batch, 32)).astype(np.float32)


def dense_answer(x):
    return 1 / (1 + np.exp(-x @ WEIGHTS))


def pair_model():
    return parse(
        "g (float[n,3] a, float[n,3] b) => (float[n,3] sum, bool[n,3] less) { sum = Add(a, b) less = Less(a, b) }"
    )


def lookup_model():
    return parse("g (int64[n] ids) => (float[n,16] rows) { rows = Gather(w, ids) }", w=WEIGHTS)


def nonzero_model():
    return parse("g (float[5] x) => (int64[1,k] places) { places = NonZero(x) }")


def expand_model():
    return parse("g (float[1] x, int64[2] size) => (float[a,b] y) { y = Expand(x, size) }")


class SharedCase:
    """One of the cases beside the checkout. The test is skipped without them."""

    def __init__(self, name):
        self.folder = SHARED / "cases" / name
        if not self.folder.is_dir():
            pytest.skip(f"{self.folder} is not there")
        self.model = self.folder / "model.onnx"
        self.facts = json.loads((self.folder / "case.json").read_text())
        self.sets = sorted(self.folder.glob("set_*"))

    def shapes(self, corner):
        return ",".join(f"{name}:{'x'.join(map(str, r[corner]))}" for name, r in self.facts["profile"].items())

    def shape_flags(self):
        return [f"--{corner}Shapes={self.shapes(corner)}" for corner in ("min", "opt", "max")]

    def check(self, folder, outputs):
        assert len(outputs) == len(self.facts["outputs"])
        for index, output in enumerate(outputs):
            wanted = np.load(folder / f"output_{index}.npy")
            np.testing.assert_allclose(output, wanted, self.facts["rtol"], self.facts["atol"])
