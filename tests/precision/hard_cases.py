"""Small models that go wrong in naive FP16, and small ones to quantise. `hard_cases.py DIR` writes them out."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

RANDOM = np.random.default_rng(0)


def uniform(*shape, bound=1.0, dtype=np.float32):
    return RANDOM.uniform(-bound, bound, shape).astype(dtype)


def model(text, **constants):
    """Each node is called after its first output, in capitals."""
    result = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> test {text}')
    nodes = list(result.graph.node)
    for node in nodes:
        node.name = node.output[0].upper()
        nodes += [inner for attribute in node.attribute for inner in attribute.g.node]
    for name, value in constants.items():
        array = value if isinstance(value, np.ndarray) else np.array(value, np.float32)
        result.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return result


def layer_norm_near_400():
    text = """(float[8,64] x) => (float[8,64] y) {
        h = MatMul(x, first)
        mean = ReduceMean<axes = [-1]>(h)
        deviation = Sub(h, mean)
        square = Pow(deviation, two)
        variance = ReduceMean<axes = [-1]>(square)
        padded = Add(variance, epsilon)
        root = Sqrt(padded)
        normal = Div(deviation, root)
        y = MatMul(normal, second) }"""
    x = 400 * np.sign(uniform(8, 64)) + uniform(8, 64, bound=20)
    return model(text, first=uniform(64, 64, bound=0.25), second=uniform(64, 64), two=2, epsilon=1e-5), [x]


def masked_softmax(fill, ending):
    text = f"""(float[2,16,32] x, bool[2,16,16] keep) => (float[2,16,?] y) {{
        q = MatMul(x, weights)
        keys = Transpose<perm = [0, 2, 1]>(x)
        scores = MatMul(q, keys)
        mask = Where(keep, zero, fill)
        masked = Add(scores, mask)
        p = Softmax<axis = -1>(masked)
        y = {ending} }}"""
    keep = uniform(2, 16, 16) > 0
    keep[..., 0] = True
    keep[1, 3] = np.isinf(fill)
    return model(text, weights=uniform(32, 32, bound=0.2), zero=0, fill=fill), [uniform(2, 16, 32), keep]


def rms_norm_between_casts():
    text = """(float16[8,64] x) => (float16[8,64] y) {
        h = MatMul(x, first)
        wide = Cast<to = 1>(h)
        square = Pow(wide, two)
        mean = ReduceMean<axes = [-1]>(square)
        padded = Add(mean, epsilon)
        root = Sqrt(padded)
        normal = Div(wide, root)
        narrow = Cast<to = 10>(normal)
        y = MatMul(narrow, second) }"""
    first, second = uniform(64, 64, bound=0.3, dtype=np.float16), uniform(64, 64, dtype=np.float16)
    return model(text, first=first, second=second, two=2, epsilon=1e-6), [uniform(8, 64, bound=1e4, dtype=np.float16)]


def growing_residual():
    """The stream fits FP16 until the node STREAM2."""
    blocks = "".join(
        f"""normal{k} = LayerNormalization(stream{k - 1}, ones)
            branch{k} = MatMul(normal{k}, weights{k})
            shifted{k} = Add(branch{k}, offset)
            stream{k} = Add(stream{k - 1}, shifted{k})\n"""
        for k in (1, 2, 3)
    )
    text = f"""(float[8,64] stream0) => (float[8,64] y) {{ {blocks}
        last = LayerNormalization(stream3, ones)
        y = MatMul(last, head) }}"""
    weights = {f"weights{k}": uniform(64, 64, bound=900) for k in (1, 2, 3)}
    offset = 36000 * np.sign(uniform(64))
    return model(text, ones=np.ones(64, np.float32), offset=offset, head=uniform(64, 64), **weights), [uniform(8, 64)]


def cancelling_layer():
    """The node DELICATE takes small differences of large numbers."""
    text = """(float[8,64] x) => (float[8,64] y) {
        delicate = MatMul(x, differences)
        first = Relu(delicate)
        plain = MatMul(first, weights)
        second = Relu(plain)
        y = MatMul(second, weights) }"""
    differences = uniform(64, 64)
    differences -= differences.mean(0)
    return model(text, differences=differences, weights=uniform(64, 64, bound=0.3)), [500 + uniform(8, 64)]


def residual_convnet():
    text = """(float[8,3,16,16] x) => (float[8,32,8,8] y) {
        stem = Conv<pads = [1, 1, 1, 1]>(x, stem_weights, bias)
        active = Relu(stem)
        pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(active)
        squeezed = Conv(pooled, point_weights, bias)
        first = Relu(squeezed)
        spread = Conv<pads = [1, 1, 1, 1]>(first, window_weights, bias)
        sum = Add(spread, pooled)
        second = Relu(sum)
        main = Conv(second, point_weights)
        shortcut = Conv(first, point_weights, bias)
        joined = Add(main, shortcut)
        third = Relu(joined)
        y = Conv(third, point_weights) }"""
    weights = {
        "stem_weights": uniform(32, 3, 3, 3, bound=0.3),
        "point_weights": uniform(32, 32, 1, 1, bound=0.3),
        "window_weights": uniform(32, 32, 3, 3, bound=0.1),
    }
    return model(text, bias=uniform(32, bound=0.2), **weights), [uniform(8, 3, 16, 16)]


def feed_forward():
    text = """(float[4,32,64] x) => (float[4,32,64] y) {
        normal = LayerNormalization(x, ones)
        up = MatMul(normal, up_weights)
        active = Tanh(up)
        down = MatMul(active, down_weights)
        y = Add(x, down) }"""
    weights = {"up_weights": uniform(64, 128, bound=0.2), "down_weights": uniform(128, 64, bound=0.2)}
    return model(text, ones=np.ones(64, np.float32), **weights), [uniform(4, 32, 64)]


def one_delicate_layer(ending, result):
    """Of ten equal products, only P3 reads small differences between large numbers."""
    layers = "".join(
        f"p{k} = MatMul({'lifted' if k == 3 else f'h{k}'}, w{k})\n h{k + 1} = Tanh(p{k})\n"
        + ("lifted = Add(h3, lift)\n" if k == 2 else "")
        for k in range(10)
    )
    weights = {f"w{k}": uniform(64, 64, bound=0.22) for k in range(10)}
    weights["w3"] -= weights["w3"].mean(0)
    text = f"(float[n,16,64] h0) => ({result} y) {{ {layers} y = {ending}(h10) }}"
    return model(text, lift=12, **weights), [uniform(8, 16, 64)]


def overflow_before_products():
    text = """(float[8,64] x) => (float[8,64] y) {
        large = MatMul(x, first)
        normal = LayerNormalization(large, ones)
        y = MatMul(normal, second) }"""
    weights = {"first": uniform(64, 64, bound=4e4), "second": uniform(64, 64)}
    return model(text, ones=np.ones(64, np.float32), **weights), [uniform(8, 64)]


def in_branch(nodes):
    """`nodes` compute `out`, if the input `flag` holds."""
    return f"""If(flag) <then_branch = a() => (out) {{ {nodes} }}, else_branch = b() => (other) {{ other = Neg(x) }}>"""


def in_loop(nodes):
    """`nodes` compute `out` from `h`, as often as the input `trips` says."""
    return f"""Loop(trips, "", x) <body = g(int64 i, bool c, float[8,64] h) => (bool d, float[8,64] out) {{
        d = Identity(c) {nodes} }}>"""


def overflow_in_block(nesting):
    """What enters and leaves is small, and only the node LARGE passes FP16's range."""
    nodes = "large = MatMul({}, first)  normal = LayerNormalization(large, ones)  {} = MatMul(normal, second)"
    block = {
        "branch": in_branch(nodes.format("x", "out")),
        "loop": in_loop(nodes.format("h", "out")),
        "both": in_loop("out = " + in_branch(nodes.format("h", "out")).replace("out", "inner")),
    }[nesting]
    text = f"(float[8,64] x, bool flag, int64 trips) => (float[8,64] y) {{ y = {block} }}"
    random = np.random.default_rng(1)
    first, second, x = (np.float32(random.uniform(-1, 1, (rows, 64))) for rows in (64, 64, 8))
    weights = {"first": 4e4 * first, "second": second / 8, "ones": np.ones(64, np.float32)}
    return model(text, **weights), [x, np.array(True), np.array(2)]


def constant_from_block(block):
    """A product reads what a block has multiplied by a constant beyond FP16's range."""
    text = f"""(float[8,64] x, bool flag, int64 trips) => (float[8,64] y) {{
        large = {block}
        mixed = MatMul(large, weights)
        y = Tanh(mixed) }}"""
    random = np.random.default_rng(2)
    weights, x = (np.float32(random.uniform(-1, 1, (rows, 64))) for rows in (64, 8))
    return model(text, fill=-1e12, weights=weights), [x, np.array(True), np.array(1)]


def norm_of_offset():
    """The rounding of LIFTED is small beside its values, and shows only once NORMAL has taken their mean away."""
    text = """(float[8,64] x) => (float[8,64] y) {
        h = MatMul(x, weights)
        lifted = Add(h, lift)
        normal = LayerNormalization(lifted, ones)
        y = MatMul(normal, weights) }"""
    random = np.random.default_rng(3)
    weights, x = (np.float32(random.uniform(-1, 1, (rows, 64))) for rows in (64, 8))
    return model(text, weights=weights / 4, lift=400, ones=np.ones(64, np.float32)), [x]


SAFE_IN_FP16 = {
    "safe_layer_norm": layer_norm_near_400(),
    "safe_finite_mask": masked_softmax(-1e12, "Identity(p)"),
    "safe_infinite_mask": masked_softmax(-np.inf, "Identity(p)"),
    "safe_finite_mask_in_attention": masked_softmax(-1e12, "MatMul(p, x)"),
    "safe_infinite_mask_in_attention": masked_softmax(-np.inf, "MatMul(p, x)"),
    "safe_rms_norm": rms_norm_between_casts(),
    "safe_constant_from_branch": constant_from_block(in_branch("out = Mul(x, fill)")),
    "safe_constant_from_loop": constant_from_block(in_loop("out = Mul(h, fill)")),
}
CASES = {
    **SAFE_IN_FP16,
    "growing_residual": growing_residual(),
    "cancelling_layer": cancelling_layer(),
    "residual_convnet": residual_convnet(),
    "feed_forward": feed_forward(),
    "one_delicate_layer": one_delicate_layer("Identity", "float[n,16,64]"),
    "one_delicate_layer_before_arg_max": one_delicate_layer("ArgMax<axis = 2>", "int64[n,16,1]"),
    "overflow_before_products": overflow_before_products(),
    "norm_of_offset": norm_of_offset(),
    **{f"overflow_in_{nesting}": overflow_in_block(nesting) for nesting in ("branch", "loop", "both")},
}


def write(name, root):
    """Returns the model's path and its inputs'. The inputs' folder serves as --calibration."""
    graph, inputs = CASES[name]
    (root / name / "samples").mkdir(parents=True, exist_ok=True)
    onnx.save(graph, root / name / "model.onnx")
    paths = [root / name / "samples" / f"input_{k}.npy" for k in range(len(inputs))]
    for path, array in zip(paths, inputs, strict=True):
        np.save(path, array)
    return root / name / "model.onnx", paths


if __name__ == "__main__":
    for case in CASES:
        write(case, Path(sys.argv[1]))
