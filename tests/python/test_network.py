"""Networks in Python, judged by ONNX's checker and by ONNX Runtime on their saved form."""

import gc
import subprocess
import weakref

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from small_models import BUILD

import camshaft

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def run(model, inputs, **options):
    return list(camshaft.build(model, device="cpu", **options).run(inputs).values())


def assert_saved_form_agrees(network, inputs):
    saved = network.serialize()
    onnx.checker.check_model(saved, full_check=True)
    expected = onnxruntime.InferenceSession(saved).run(None, inputs)
    for source in (network, saved):
        for ours, theirs in zip(run(source, inputs), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
    return expected


def model_of(nodes, opset, constants=None, shape=(2, 3, 4, 4), inputs=(), functions=()):
    graph = helper.make_graph(
        nodes,
        "g",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape), *inputs],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in (constants or {}).items()],
    )
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(each.domain, 1) for each in functions)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8, functions=functions)


def test_a_network_is_written_read_and_changed():
    network = camshaft.Network()
    x = network.add_input("x", np.float32, ("batch", 3, 8, "width"))
    y = network.add("Conv", x, floats(4, 3, 3, 3), strides=[2, 1], name="stem")
    network.mark_output(network.add("Relu", y), "features")
    assert network["features"].axes == ("batch", 4, 3, "width-2")
    assert [node.op_type for node in network.nodes] == ["Conv", "Relu"]
    assert (y.node.name, y.node.attributes, y.users) == ("stem", {"strides": [2, 1]}, network.nodes[1:])

    y.node.change(strides=None, pads=[1, 1, 1, 1])
    y.users[0].change(op_type="Elu", alpha=0.5)
    assert network.outputs[0].shape == (-1, 4, 8, -1)
    assert assert_saved_form_agrees(network, {"x": floats(2, 3, 8, 5)})[0].min() < 0


def test_branches_are_graphs():
    network = camshaft.Network()
    x = network.add_input("x", "float32", (3,))
    branches = {name: network.add_graph() for name in ("then_branch", "else_branch")}
    for graph, factor in zip(branches.values(), (2.0, -1.0), strict=True):
        graph.mark_output(graph.add("Mul", x, factor))
    network.mark_output(network.add("If", network.add("Greater", network.add("ReduceSum", x), 0.0), **branches), "y")
    assert assert_saved_form_agrees(network, {"x": np.float32([1, 2, 3])})[0].tolist() == [2, 4, 6]
    assert assert_saved_form_agrees(network, {"x": np.float32([1, 2, -4])})[0].tolist() == [-1, -2, 4]


@pytest.mark.parametrize("seed", range(8))
def test_random_changes_leave_the_types_that_a_fresh_look_finds(seed):
    random = np.random.default_rng(seed)
    network = camshaft.Network()
    tensors = [network.add_input("x", "float32", (2, 3, 4))]

    def some_step(source):
        return [
            ("Transpose", [source], {"perm": random.permutation(3).tolist()}),
            ("Concat", [source, source], {"axis": int(random.integers(3))}),
            ("ReduceMax", [source, [int(random.integers(3))]], {}),
            ("Tanh", [source], {}),
        ][random.integers(4)]

    for _ in range(30):
        place = int(random.integers(1, len(tensors) + 1))
        op_type, inputs, attributes = some_step(tensors[random.integers(max(place - 2, 0), place)])
        if place == len(tensors) or random.random() < 0.5:
            tensors.append(network.add(op_type, *inputs, **attributes))
        else:
            tensors[place].node.remove()
            network.add(op_type, *inputs, outputs=[tensors[place]], **attributes)
        assert len(tensors[random.integers(len(tensors))].shape) == 3
    for tensor in tensors[1:]:
        network.mark_output(tensor)
    expected = assert_saved_form_agrees(network, {"x": floats(2, 3, 4)})
    assert [tensor.shape for tensor in tensors[1:]] == [array.shape for array in expected]


@pytest.mark.parametrize(
    ("op_type", "opset", "attributes"),
    [
        ("Clip", 9, {"max": 0.5}),
        ("Dropout", 10, {"ratio": 0.5}),
        ("Pad", 9, {"pads": [0, 0, 1, 0, 0, 0, 0, 2], "value": 3.0}),
        ("ReduceMean", 13, {"axes": [1]}),
        ("ReduceSum", 11, {"axes": [1, 2]}),
        ("Slice", 9, {"starts": [1], "ends": [3], "axes": [2]}),
        ("Softmax", 11, {}),
        ("LogSoftmax", 11, {"axis": 3}),
        ("Split", 13, {}),
        ("Unsqueeze", 11, {"axes": [0]}),
        ("Upsample", 7, {"scales": [1.0, 1.0, 2.0, 2.0], "mode": "linear"}),
    ],
)
def test_an_old_model_keeps_its_meaning_beside_new_nodes(op_type, opset, attributes):
    old = model_of([helper.make_node(op_type, ["x"], ["y"], **attributes)], opset)
    inputs = {"x": floats(2, 3, 4, 4)}
    network = camshaft.Network(old)
    network.mark_output(network.add("Gelu", "y", opset=21))
    expected = onnxruntime.InferenceSession(old.SerializeToString()).run(None, inputs)[0]
    np.testing.assert_allclose(assert_saved_form_agrees(network, inputs)[0], expected, rtol=1e-5, atol=1e-6)


def test_functions_external_data_and_typed_fields_are_saved(tmp_path):
    leaky = helper.make_node("LeakyRelu", ["a"], ["y"])
    leaky.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    leaky.attribute[0].ref_attr_name = "slope"
    function = helper.make_function("own", "Leak", ["a"], ["y"], [leaky], [helper.make_opsetid("", 17)], ["slope"])
    nodes = [
        helper.make_node("Constant", [], ["c"], value=helper.make_tensor("t", TensorProto.FLOAT, [1], [2.0])),
        helper.make_node("Sum", ["x", "w", "c"], ["a"]),
        helper.make_node("Leak", ["a"], ["y"], domain="own", slope=0.25),
    ]
    w, x = floats(4, 4), floats(2, 3, 4, 4)
    model = model_of(nodes, 17, {"w": w}, functions=[function])
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    network = camshaft.Network(tmp_path / "m.onnx")
    engine = camshaft.build(network)
    for write in (network.save, engine.save):
        for name in ("m.data", "m.onnx"):
            with pytest.raises(camshaft.Error, match="would overwrite the model"):
                write(tmp_path / name)
    network.save(tmp_path / "saved.onnx")
    (tmp_path / "m.data").unlink()
    (y,) = assert_saved_form_agrees(camshaft.Network(tmp_path / "saved.onnx"), {"x": x})
    np.testing.assert_allclose(y, np.maximum(x + w + 2, (x + w + 2) / 4), rtol=1e-5, atol=1e-6)


def test_an_input_that_has_a_default_can_be_fed(tmp_path):
    scale = helper.make_tensor_value_info("scale", TensorProto.FLOAT, ["n"])
    model = model_of([helper.make_node("Mul", ["x", "scale"], ["y"])], 17, {"scale": np.float32([2])}, (2,), [scale])
    x = np.float32([1, 3])
    assert run(model, {"x": x})[0].tolist() == [2, 6]
    assert run(model, {"x": x, "scale": np.float32([4, 5])}, extra_inputs=["scale"])[0].tolist() == [4, 15]

    onnx.save(model, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", x)
    subprocess.run(
        [BUILD / "bin/camshaft", "run", "m.onnx", "x.npy", "-i", "scale=x.npy", "-o", "."], cwd=tmp_path, check=True
    )
    assert np.load(tmp_path / "output_0.npy").tolist() == [1, 9]


def test_options_cut_a_model_at_both_ends():
    nodes = [helper.make_node(op, [a], [b]) for op, a, b in [("Exp", "x", "a"), ("Neg", "a", "b"), ("Odd", "b", "y")]]
    options = {"extra_inputs": ["a"], "extra_outputs": ["b"], "drop_outputs": ["y"]}
    assert run(model_of(nodes, 17, shape=(1,)), {"x": floats(1), "a": np.float32([7])}, **options)[0] == -7
    reasons = camshaft.check(model_of(nodes, 17), extra_outputs=["c"])["reasons"]
    assert reasons == ["the extra output 'c' is not an input, an initializer or the output of any node"]


def test_networks_with_other_weights_do_not_share_a_cached_plan():
    for factor in (2.0, 3.0):
        network = camshaft.Network()
        weights = np.full(1024, factor, np.float32)
        network.mark_output(network.add("Mul", network.add_input("x", "float32", (1,)), weights))
        assert run(network, [np.float32([1])], reuse_plan=True)[0][0] == factor


def test_borrowed_weights_are_let_go_with_the_network():
    weights = floats(3)
    watched = weakref.ref(weights)
    network = camshaft.Network()
    tensor = network.add_constant(weights, copy=False)
    weights[0] = 5
    del weights
    gc.collect()
    assert tensor.value[0] == 5
    del network, tensor
    assert watched() is None


def test_misuse_names_the_node():
    network = camshaft.Network()
    x = network.add_input("x", "float32", (2, 3))
    with pytest.raises(camshaft.errors.InvalidModelError, match=r"node 'stem' \(Conv\)"):
        _ = network.add("Conv", x, floats(4, 3, 3, 3), name="stem").shape
    with pytest.raises(camshaft.Error, match=r"node 'act' \(Relu\): .* is not a tensor of this network"):
        network.add("Relu", camshaft.Network().add_tensor(), name="act")
    with pytest.raises(TypeError, match=r"node 'flip' \(Transpose\): the attribute 'perm'"):
        network.add("Transpose", x, perm={1, 0}, name="flip")
    with pytest.raises(camshaft.Error, match="no outputs"):
        camshaft.build(network)
