"""Running build/bin/camshaft on small models."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CAMSHAFT_BUILD_DIR", ROOT / "build"))
CAMSHAFT = BUILD / "bin/camshaft"
WEIGHTS = np.random.default_rng(0).normal(size=(64, 256)).astype("f")


def camshaft(*words, status=0, **keywords):
    done = subprocess.run([CAMSHAFT, *map(str, words)], capture_output=True, text=True, timeout=300, **keywords)
    assert done.returncode == status, done.stderr
    return done


def report(*words, status=0):
    return json.loads(camshaft(*words, "--json", status=status).stdout)


def parse_model(graph, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> graph {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def save_model(graph, path="model.onnx", **weights):
    onnx.save(parse_model(graph, **weights), path)
    return path


def dense_model(weights=WEIGHTS):
    model = parse_model("(float[N,64] x) => (float[N,256] y) { h = MatMul(x, w) y = Relu(h) }", w=weights)
    model.graph.node[0].name = "dense"
    model.graph.node[1].name = "activation"
    model.metadata_props.add(key="author", value="someone")
    return model


def build(plan="model.plan", *flags, model="dense.onnx"):
    camshaft("build", model, "-o", plan, *flags)
    return Path(plan)


def run_dense(plan, *flags, weights=WEIGHTS):
    """Checks the answer, and returns the messages."""
    x = np.random.default_rng(1).normal(size=(3, 64)).astype("f")
    np.save("x.npy", x)
    done = camshaft("run", plan, "x.npy", "-o", "out", *flags)
    np.testing.assert_allclose(np.load("out/output_0.npy"), np.maximum(x @ weights, 0), atol=0.05)
    return done.stderr
