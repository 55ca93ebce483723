"""Small models written in ONNX's text form, and a comparison with ONNX Runtime."""

import os

import numpy as np
import onnx
import onnxruntime

import camshaft


def model(text, opset=18, **weights):
    """`text` is a graph without its name. A node is called after its first output, as "y_node"."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1, "local" : 1, "TRT" : 1]>'
    proto = onnx.parser.parse_model(f"{header} main {text}")
    for node in proto.graph.node:
        node.name = f"{node.output[0]}_node"
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items())
    return proto


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def integers(*values):
    return np.array(values, np.int64)


def build(proto, **options):
    device = os.environ.get("CAMSHAFT_DEVICE", "cpu")
    return camshaft.build(proto, device=device, tf32=False, threads=1, reuse_plan=False, **options)


def run(engine, *arrays):
    results = engine.run(list(arrays))
    return [results[info.name] for info in engine.outputs]


def reference(proto, *arrays):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return session.run(None, {info.name: np.asarray(a) for info, a in zip(session.get_inputs(), arrays, strict=True)})


def assert_same(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4)
        else:
            np.testing.assert_array_equal(got, want)


def assert_matches(proto, *input_sets, **options):
    """One engine must give ONNX Runtime's answers for every set of inputs."""
    engine = build(proto, **options)
    for arrays in input_sets:
        assert_same(run(engine, *arrays), reference(proto, *arrays))
