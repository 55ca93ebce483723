"""The files of make_fixture.py that hold a plan's optional fields, and its calibration cache. Format 1 has none."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import camshaft

X = np.random.default_rng(0).normal(size=(5, 16)).astype("f")
FOLDERS = sorted(folder for folder in (Path(__file__).parent / "data").glob("format_*") if folder.name != "format_1")
pytestmark = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def dense_output(folder, **replaced):
    tensors = onnx.load(folder / "dense.onnx").graph.initializer
    w = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors} | replaced
    return np.maximum(X @ w["first"] * w["gain"], 0) @ w["second"] @ w["third"] @ w["last"]


def test_state_is_kept_and_its_mask_and_positions_are_supplied(folder):
    context = camshaft.load(folder / "state.plan", device="cpu").create_context()
    for start, end in ((0, 3), (3, 5)):
        outputs = context.run({"x": X[None, start:end, :2]})
        assert_allclose(outputs["total"][0, 0], X[:end, :2].sum(0), atol=1e-5)
        assert outputs["seen"].item() == context.state_length == end
        assert_array_equal(outputs["places"], [range(start, end)])
    with pytest.raises(camshaft.Error, match="room"):
        context.run({"x": X[None, :2, :2]})


def test_a_folded_weight_is_replaced_alone(folder):
    engine = camshaft.load(folder / "refittable.plan", device="cpu")
    assert_allclose(engine.run(X)["y"], dense_output(folder), atol=1e-4)
    engine.refit({"gain": X[0]})
    assert_allclose(engine.run(X)["y"], dense_output(folder, gain=X[0]), atol=1e-4)


def test_a_stripped_plan_waits_for_its_weights(folder):
    engine = camshaft.load(folder / "stripped.plan", device="cpu")
    with pytest.raises(camshaft.Error, match="refit"):
        engine.run(X)
    engine.refit(folder / "dense.onnx")
    assert_allclose(engine.run(X)["y"], dense_output(folder), atol=1e-4)


def test_an_axis_of_one_is_squeezed(folder):
    engine = camshaft.load(folder / "refittable.plan", device="cpu")
    assert [engine.run(X[:rows])["squeezed"].shape for rows in (1, 2)] == [(3,), (2, 3)]


def test_invented_scales_and_wide_products_are_known(folder):
    with pytest.raises(camshaft.Error, match="placeholders"):
        camshaft.load(folder / "placeholder.plan", device="cpu")
    report = camshaft.inspect(folder / "placeholder.plan")
    assert report["uncalibrated"] and not report["metadata"]
    assert any("kept_wide" in kernel for kernel in report["kernels"])


def test_a_calibration_cache_knows_its_weights(folder):
    model = onnx.load(folder / "dense.onnx")
    options = {"precision": "int8", "calibration_cache": (folder / "calibration.cache").read_bytes(), "device": "cpu"}
    expected = dense_output(folder)
    error = np.linalg.norm(camshaft.build(model, **options).run(X)["y"] - expected) / np.linalg.norm(expected)
    assert 1e-3 < error < 0.1
    model.graph.initializer[0].raw_data = model.graph.initializer[2].raw_data
    with pytest.raises(camshaft.Error, match="weights"):
        camshaft.build(model, **options)
