"""Pretrained models against ONNX Runtime, each from one plan for all its shapes."""

import numpy as np
import pretrained
import pytest

import camshaft

CASES = {
    "resnet50": (pretrained.resnet50, lambda: map(pretrained.pictures, (1, 3))),
    "minilm": (pretrained.minilm, lambda: (pretrained.sentences(*size) for size in ((1, 7), (3, 128), (2, 301)))),
}


@pytest.mark.parametrize("kernels", ["own", "onednn"])
@pytest.mark.parametrize("name", CASES)
def test_matches_onnx_runtime(name, kernels, monkeypatch):
    onnxruntime = pytest.importorskip("onnxruntime")
    fetch, samples = CASES[name]
    try:
        path = fetch()
    except Exception as error:
        pytest.skip(f"cannot get {name}: {error!r}")
    monkeypatch.setenv("CAMSHAFT_CPU_KERNELS", kernels)
    engine = camshaft.build(path, device="cpu")
    if kernels == "onednn" and not any("onednn" in kernel["tactic"] for kernel in engine.inspect()["kernels"]):
        pytest.skip("oneDNN is not installed")
    reference = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    for inputs in samples():
        got, want = next(iter(engine.run(inputs).values())), reference.run(None, inputs)[0]
        print(name, kernels, want.shape, "largest difference", np.abs(got - want).max())
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-3)
    with camshaft.Batcher(engine) as batcher:
        assert batcher.obstacle is None
