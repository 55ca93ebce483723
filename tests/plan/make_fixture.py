"""Writes a small model, its plan, an input and ONNX Runtime's outputs into data/, for the current plan format.

    .venv/bin/python tests/plan/make_fixture.py

Run it once when a format is introduced. The files of earlier formats stay, and are never written again.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

HERE = Path(__file__).resolve().parent
CAMSHAFT = HERE.parents[1] / "build/bin/camshaft"
MODEL = """
<ir_version: 8, opset_import: ["": 17], metadata_props: ["purpose": "a plan that later releases must load"]>
fixture (float[batch,8,6,6] x) => (float[batch,4] scores, int64[batch,2] best, float[?] positive) {
    c = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, filters)
    r = Relu(c)
    rows = Constant<value_ints = [0, 8, 9]>()
    flat = Reshape(r, rows)
    tokens = Transpose<perm = [2, 0, 1]>(flat)
    normal = LayerNormalization(tokens, gain)
    states, last = GRU<hidden_size = 8>(normal, entering, recurring)
    zero = Constant<value_ints = [0]>()
    summary = Squeeze(last, zero)
    logits = MatMul(summary, head)
    scores = Softmax(logits)
    two = Constant<value_ints = [2]>()
    top, best = TopK(scores, two)
    nothing = Constant<value_float = 0.0>()
    is_positive = Greater(logits, nothing)
    all_axes = Constant<value_ints = [-1]>()
    chosen = Reshape(is_positive, all_axes)
    positive = Compress(logits, chosen)
}"""
WEIGHTS = {"filters": (8, 8, 3, 3), "gain": (8,), "entering": (1, 24, 8), "recurring": (1, 24, 8), "head": (8, 4)}


def main():
    random = np.random.default_rng(1)
    model = onnx.parser.parse_model(MODEL)
    for name, shape in WEIGHTS.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.normal(0, 0.5, shape).astype("f"), name))
    with tempfile.TemporaryDirectory() as scratch:
        source, plan = Path(scratch, "model.onnx"), Path(scratch, "model.plan")
        onnx.save(model, source)
        flags = ["--device", "cpu", "--max-batch", "4", "--no-tf32", "--metadata", "owner=tests"]
        subprocess.run([CAMSHAFT, "build", source, "-o", plan, *flags], check=True)
        folder = (
            HERE / f"data/format_{json.loads(subprocess.check_output([CAMSHAFT, 'inspect', plan, '--json']))['format']}"
        )
        if folder.exists():
            sys.exit(f"{folder} exists, and must stay as it is")
        folder.mkdir(parents=True)
        for file in (source, plan):
            (folder / file.name).write_bytes(file.read_bytes())

    x = random.normal(size=(3, 8, 6, 6)).astype("f")
    np.save(folder / "input_0.npy", x)
    for k, output in enumerate(onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})):
        np.save(folder / f"output_{k}.npy", output)


if __name__ == "__main__":
    main()
