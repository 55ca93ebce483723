"""Writes small models, their plans and a calibration cache into data/, for the current plan format.

    .venv/bin/python tests/plan/make_fixture.py

Run it once when a format is released. The files of earlier formats stay, and are never written again.
"""

import json
import shutil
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
DECODER = """
<ir_version: 8, opset_import: ["": 17]>
decoder (float[1,T,2] x, float[1,P,2] past, int64[1,S] attention_mask, int64[1,T] position_ids)
    => (float[1,Q,2] present, float[1,1,2] total, int64[1,1] seen, int64[1,T] places) {
    present = Concat<axis = 1>(past, x)
    rows = Constant<value_ints = [1]>()
    total = ReduceSum(present, rows)
    seen = ReduceSum(attention_mask, rows)
    places = Identity(position_ids)
}"""
DENSE = """
<ir_version: 8, opset_import: ["": 17]>
dense (float[N,16] x) => (float[N,3] y, float[] squeezed) {
    product = MatMul(x, first)
    scaled = Mul(product, gain)
    hidden = Relu(scaled)
    wide = MatMul(hidden, second)
    few = MatMul(wide, third)
    y = MatMul(few, last)
    squeezed = Squeeze(y)
}"""
DENSE_WEIGHTS = {"first": (16, 16), "gain": (16,), "second": (16, 16), "third": (16, 3), "last": (3, 3)}
WEIGHTS = {"filters": (8, 8, 3, 3), "gain": (8,), "entering": (1, 24, 8), "recurring": (1, 24, 8), "head": (8, 4)}


def save_model(text, weights, path, random):
    model = onnx.parser.parse_model(text)
    for name, shape in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.normal(0, 0.5, shape).astype("f"), name))
    onnx.save(model, path)
    return path


def build(model, plan, *flags):
    subprocess.run([CAMSHAFT, "build", model, "-o", plan, "--device", "cpu", *flags], check=True)
    return plan


def write_plain_plan(folder, random):
    """With an input, and ONNX Runtime's outputs."""
    model = save_model(MODEL, WEIGHTS, folder / "model.onnx", random)
    x = random.normal(size=(3, 8, 6, 6)).astype("f")
    np.save(folder / "input_0.npy", x)
    for k, output in enumerate(onnxruntime.InferenceSession(model).run(None, {"x": x})):
        np.save(folder / f"output_{k}.npy", output)
    return build(model, folder / "model.plan", "--max-batch", "4", "--no-tf32", "--metadata", "owner=tests")


def write_optional_fields(folder, scratch, random):
    """test_kept_files.py reads these."""
    decoder = save_model(DECODER, {}, scratch / "decoder.onnx", random)
    build(decoder, folder / "state.plan", "--state", "past=present", "--max-shapes", "past:1x6x2")
    dense = save_model(DENSE, DENSE_WEIGHTS, folder / "dense.onnx", random)
    build(dense, folder / "refittable.plan", "--refit", "--no-tf32")
    build(dense, folder / "stripped.plan", "--refit", "--no-tf32", "--strip-weights")
    build(dense, folder / "placeholder.plan", "--precision", "int8", "--calibration-method", "placeholder")
    samples = scratch / "samples"
    samples.mkdir()
    np.save(samples / "x.npy", random.normal(size=(64, 16)).astype("f"))
    flags = ["--precision", "int8", "--calibration", samples, "--calibration-cache", folder / "calibration.cache"]
    build(dense, scratch / "calibrated.plan", *flags)


def main():
    random = np.random.default_rng(1)
    with tempfile.TemporaryDirectory() as scratch:
        written = Path(scratch, "written")
        written.mkdir()
        plan = write_plain_plan(written, random)
        number = json.loads(subprocess.check_output([CAMSHAFT, "inspect", plan, "--json"]))["format"]
        folder = HERE / f"data/format_{number}"
        if (folder / plan.name).exists():
            sys.exit(f"{folder / plan.name} exists, and must stay as it is")
        write_optional_fields(written, Path(scratch), random)
        shutil.copytree(written, folder, dirs_exist_ok=True)


if __name__ == "__main__":
    main()
