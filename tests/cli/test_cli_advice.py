"""Advice that works when it is followed, and names that cannot steer a terminal."""

import re

import numpy as np
import onnx
import pytest
from command import BUILD, build, camshaft, dense_model, report, run_dense, save_model

RELU = "(float[N,L] x) => (float[N,L] y) { y = Relu(x) }"
FIXED = "(float[1,4] x) => (float[1,4] y) { y = Relu(x) }"
BAKED = "(float[N,4] x) => (float[2,2] y) { s = Constant<value_ints=[2,2]>() y = Reshape(x, s) }"
WINDOW = "(float[1,1,L] x) => (float[1,1,M] y) { y = MaxPool<kernel_shape=[5]>(x) }"
POSITIONS = """(float[N,L] x) => (float[N,L] y) {
    zero = Constant<value_ints=[0]>() length = Shape<start=1>(x) p = Slice(table, zero, length) y = Add(x, p) }"""
EXPAND = "(int64[2] x) => (float[A,B] y) { one = Constant<value_floats=[1.0]>() y = Expand(one, x) }"


def refusal(graph, flags, value):
    save_model(graph, table=np.zeros(16, "f"))
    np.save("x.npy", np.array(value) if isinstance(value, list) else np.zeros(value, "f"))
    return camshaft("run", build("a.plan", *flags.split(), model="model.onnx"), "x.npy", status=1).stderr


@pytest.mark.parametrize(
    ("graph", "flags", "value", "cure"),
    [
        (RELU, "--max-shapes x:4x8", (5, 2), "--max-shapes x:5x8"),
        (RELU, "--min-shapes x:2x2 --max-shapes x:4x8", (1, 5), "--min-shapes x:1x2"),
        (RELU, "--max-shapes x:4x8", (2, 0), "--min-shapes x:1x0"),
        (RELU, "--max-batch 4", (5, 2), "--max-batch 5"),
        (RELU, "--max-batch 1", (5, 2), "--max-batch 5"),
        (RELU, "--max-batch 4 --max-shapes x:4x8", (5, 2), "--max-batch 5 and --max-shapes x:5x8"),
        (RELU, "--max-batch 4 --max-shapes x:4x4", (2, 5), "--max-shapes x:4x5"),
        (RELU, "--opt-shapes x:2x2", (2, 3), "--max-shapes x:2x3"),
        (FIXED, "", (3, 4), "--max-batch 3"),
        (FIXED, "--max-batch 2", (3, 4), "--max-batch 3"),
        (POSITIONS, "--max-shapes x:1x8", (1, 16), "--max-shapes x:1x16"),
        (EXPAND, "--max-shapes x:4x4", [2, 6], "--max-shapes x:4x6"),
    ],
)
def test_the_rebuild_that_is_advised_takes_the_input(graph, flags, value, cure):
    assert refusal(graph, flags, value).endswith(f"Rebuild with {cure}\n")
    settings = dict(re.findall(r"(--\S+) (\S+)", f"{flags} {cure}"))
    camshaft("run", "model.onnx", "x.npy", *(word for setting in settings.items() for word in setting))


@pytest.mark.parametrize(
    ("graph", "flags", "value", "cure"),
    [
        (POSITIONS, "", (1, 17), "at most 16, so no rebuild helps: cut or shrink"),
        (POSITIONS, "--max-shapes x:1x16", (1, 17), "at most 16, so no rebuild helps: cut or shrink"),
        (POSITIONS, "--max-shapes x:1x8", (2, 17), "at most 16, so no rebuild helps: cut or shrink"),
        (POSITIONS, "--max-batch 2", (2, 17), "at most 16, so no rebuild helps: cut or shrink"),
        (WINDOW, "", (1, 1, 2), "at least 5, so no rebuild helps: pad or enlarge"),
        (WINDOW, "--min-shapes x:1x1x8", (1, 1, 2), "at least 5, so no rebuild helps: pad or enlarge"),
        (WINDOW, "", (1, 1, 0), "empty, so skip the run"),
        (RELU, "--max-batch 4", (0, 2), "empty, so skip the run"),
        (FIXED, "", (0, 4), "empty, so skip the run"),
        (FIXED, "", (1, 5), "The model fixes that size"),
        (FIXED, "--max-batch 2", (3, 5), "The model fixes that size"),
        (BAKED, "", (2, 4), "The model fixes that size"),
        (EXPAND, "--max-shapes x:4x4", [2, -3], "no rebuild helps: give such a value"),
        (EXPAND, "", [2, -3], "no rebuild helps: give such a value"),
    ],
)
def test_no_rebuild_is_advised_where_none_helps(graph, flags, value, cure):
    message = refusal(graph, flags, value)
    assert cure in message and "--" not in message


def test_what_the_plan_records_for_that_is_not_shown_as_metadata():
    assert "model_limits" not in camshaft("inspect", build()).stdout


def test_a_models_metadata_is_never_taken_for_what_the_plan_records():
    keys = {"camshaft.uncalibrated": "1", "camshaft.kept_wide.dense": "forged", "camshaft.wide_spectrum": "1"}
    model = dense_model()
    onnx.helper.set_model_props(model, {**keys, "note": "the model's", "tensorrt.max_batch_size": "8"})
    onnx.save(model, "keys.onnx")
    plan = build("keys.plan", "--metadata", "note=mine", model="keys.onnx")
    run_dense(plan)
    described = report("inspect", plan)
    assert described["metadata"] == {**keys, "note": "mine", "model.tensorrt.max_batch_size": "8"}
    assert not described["uncalibrated"] and not any("kept_wide" in kernel for kernel in described["kernels"])


ODD = "\nforged\r\x1b[31m\x07\x7f\x9b"


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["inspect", "odd.onnx"], 0),
        (["inspect", "odd.plan"], 0),
        (["inspect", "odd.plan", "--json"], 0),
        (["inspect", "--diff", "odd.plan", "half.plan"], 0),
        (["inspect", "broken.onnx"], 0),
        (["check", "broken.onnx"], 1),
        (["build", "broken.onnx", "-o", "a.plan"], 1),
        (["build", "odd.onnx", "-o", ODD, "-v"], 0),
        (["run", "odd.plan", "x.npy"], 0),
        (["run", "odd.plan", "x.npy", "-o", "out"], 0),
        (["run", "odd.plan", "wrong.npy"], 1),
        (["run", "odd.plan"], 1),
        (["bench", "odd.plan", "--profile", "--iterations=1", "--warmup=0"], 0),
        (["verify", "odd.onnx", "--precision=fp16", "--tolerance=1e-9"], 1),
        (["trtexec", "--onnx=odd.onnx", "--duration=0", "--dumpOutput", "--dumpProfile", "--dumpLayerInfo"], 0),
        (["trtexec", "--onnx=broken.onnx", f"--calib={ODD}"], 1),
    ],
)
def test_control_characters_in_names_are_escaped(words, status, monkeypatch):
    model = dense_model()
    graph = model.graph
    graph.node[0].input[:] = graph.input[0].name, graph.initializer[0].name = "x" + ODD, "w" + ODD
    graph.node[1].output[0] = graph.output[0].name = "y" + ODD
    graph.node[0].name = graph.input[0].type.tensor_type.shape.dim[0].dim_param = model.producer_name = ODD
    model.metadata_props.add(key=ODD, value=ODD)
    onnx.save(model, "odd.onnx")
    graph.node[0].op_type = "Missing" + ODD
    onnx.save(model, "broken.onnx")
    build("odd.plan", model="odd.onnx")
    build("half.plan", "--precision=fp16", f"--metadata={ODD}=1", model="odd.onnx")
    np.save("x.npy", np.ones((1, 64), "f"))
    np.save("wrong.npy", np.ones((1, 65), "f"))
    if words[0] == "trtexec":
        monkeypatch.setattr("command.CAMSHAFT", BUILD / "bin" / words[0])
    done = camshaft(*words[words[0] == "trtexec" :], status=status)
    text = done.stdout + done.stderr
    assert "forged" in text
    assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]|^(\[.*\] )?forged", text, re.MULTILINE), text
