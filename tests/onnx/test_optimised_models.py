"""What ONNX Runtime's optimiser and quantisers write."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import assert_matches, assert_same, build, floats, model, reference, run

import camshaft

RANDOM = np.random.default_rng(0)


def octets(*shape):
    return RANDOM.integers(0, 256, shape, np.uint8)


def optimised(proto, level, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    options.log_severity_level = 4
    onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return onnx.load(options.optimized_model_filepath)


@pytest.mark.parametrize(
    "activation",
    ["Relu", "Sigmoid", "Tanh", "LeakyRelu<alpha=0.3>", "HardSigmoid", "Softplus", "Softsign", "Elu", "Selu"],
)
def test_products_that_were_fused_with_their_activations(activation, tmp_path):
    text = f"""(float[N,3,5,5] x) => (float[N,4] y) {{
        c = Conv<pads=[1,0,1,0]>(x, w, b)  a = Clip(c, low, high)  d = Conv(a, v)  e = {activation}(d)
        f = Flatten(e)  g = Gemm<transB=1>(f, m, b)  y = {activation}(g) }}"""
    weights = {"w": floats(4, 3, 3, 3), "b": floats(4), "v": floats(2, 4, 1, 1), "m": floats(4, 30) / 5}
    proto = optimised(model(text, low=np.float32(-1), high=np.float32(2), **weights), "EXTENDED", tmp_path)
    assert {"FusedConv", "FusedGemm"} <= {node.op_type for node in proto.graph.node}
    assert_matches(proto, [floats(2, 3, 5, 5)])


@pytest.mark.parametrize(
    ("flags", "a", "b"),
    [
        ("transBatchA=1", (4, 2, 3, 5), (2, 3, 5, 6)),
        ("transBatchA=1, transA=1, transBatchB=1", (5, 2, 4), (5, 2, 6)),
        ("transBatchB=1, transB=1", (2, 3, 4, 5), (6, 2, 3, 5)),
    ],
)
def test_a_product_that_has_absorbed_a_transpose_of_its_batch_axes(flags, a, b):
    text = f"(float{list(a)} a, float{list(b)} b) => (y) {{ y = com.microsoft.FusedMatMul<{flags}>(a, b) }}"
    assert_matches(model(text), [floats(*a), floats(*b)])


def test_a_model_that_was_laid_out_for_one_processor_is_told_the_cure(tmp_path):
    original = model("(float[1,16,5,5] x) => (float[1,16,3,3] y) { y = Conv(x, w) }", w=floats(16, 16, 3, 3))
    proto = optimised(original, "ALL", tmp_path)
    if not any(node.domain == "com.microsoft.nchwc" for node in proto.graph.node):
        pytest.skip("ONNX Runtime has no blocked layout for this processor")
    with pytest.raises(camshaft.errors.Error, match="ORT_ENABLE_EXTENDED"):
        build(proto)


def test_the_operators_of_diffusion_models_match_their_standard_spelling():
    """ONNX Runtime runs these only on a GPU."""
    weights = {"w": floats(4, 1, 1, 4), "gamma": floats(4), "beta": floats(4, seed=1), "skip": floats(2, 4)}
    text = """(float[2,3,5,4] x) => (y) {
        c = com.microsoft.NhwcConv(x, w, beta)
        n = com.microsoft.GroupNorm<groups=2, activation=1>(c, gamma, beta)
        m, s = com.microsoft.SkipGroupNorm<groups=2, activation=0>(n, gamma, beta, skip, gamma)
        a = com.microsoft.BiasAdd(m, beta, s)
        y = com.microsoft.BiasSplitGelu(a, gamma) }"""
    standard = """(float[2,3,5,4] x) => (y) {
        p = MatMul(x, matrix)  c = Add(p, beta)  t = Transpose<perm=[0,3,1,2]>(c)
        g = GroupNormalization<num_groups=2>(t, gamma, beta)  h = Sigmoid(g)  i = Mul(g, h)
        n = Transpose<perm=[0,2,3,1]>(i)  s = Sum(n, wide_skip, gamma)  u = Transpose<perm=[0,3,1,2]>(s)
        k = GroupNormalization<num_groups=2>(u, gamma, beta)  m = Transpose<perm=[0,2,3,1]>(k)
        a = Sum(m, beta, s, gamma)  left, right = Split<axis=3, num_outputs=2>(a)  gate = Gelu(right)
        y = Mul(left, gate) }"""
    more = {"matrix": weights["w"].reshape(4, 4).T, "wide_skip": weights["skip"].reshape(2, 1, 1, 4)}
    x = floats(2, 3, 5, 4)
    assert_same(run(build(model(text, **weights)), x), reference(model(standard, 21, **weights, **more), x))


@pytest.mark.parametrize(
    "node",
    [
        "QLinearLeakyRelu<alpha=0.2>(x, s, z, t, z)",
        "QLinearSoftmax<axis=1, opset=13>(x, s, z, unit, zero)",
        "QLinearSoftmax<axis=2, opset=11>(x, s, z, unit, zero)",
        "QLinearAveragePool<kernel_shape=[2,2], pads=[1,0,0,1]>(x, s, z, t, z)",
        "QLinearAveragePool<kernel_shape=[2,3], channels_last=1>(x, s, z, t, z)",
        "QLinearConcat<axis=1>(t, z, x, s, z, x, t, zero)",
        "QLinearWhere(flags, x, s, z, x, t, zero, t, z)",
    ],
)
def test_operators_on_quantised_tensors(node):
    scales = {"s": np.float32(0.031), "t": np.float32(0.047), "unit": np.float32(1 / 256)}
    zeros = {"z": np.uint8(120), "zero": np.uint8(0), "flags": floats(5) > 0}
    proto = model(f"(uint8[N,3,4,5] x) => (y) {{ y = com.microsoft.{node} }}", **scales, **zeros)
    x = octets(2, 3, 4, 5)
    np.testing.assert_allclose(run(build(proto), x)[0].astype(int), reference(proto, x)[0], atol=1)


QUANTISED_WEIGHTS = {
    "w": octets(8, 24) // 2,
    "scales": abs(floats(24)) / 100,
    "zeros": octets(24) // 2,
    "b": floats(24),
    "lstm_w": octets(1, 8, 12) // 2,
    "lstm_r": octets(1, 3, 12) // 2,
    "lstm_scale": np.float32([0.003]),
    "lstm_zero": np.uint8([64]),
}


@pytest.mark.parametrize(
    ("nodes", "tolerance"),
    [
        ("y = com.microsoft.DynamicQuantizeMatMul(x, w, scales, zeros, b)", 1e-4),
        ("y = com.microsoft.MatMulIntegerToFloat(q, w, s, scales, z, zeros, b)", 1e-4),
        ('y = com.microsoft.QAttention<num_heads=2>(q, w, b, s, scales, "", z, zeros)', 1e-4),
        # ONNX Runtime also rounds the inputs and the state.
        (
            """y = com.microsoft.DynamicQuantizeLSTM<hidden_size=3>(
                x, lstm_w, lstm_r, "", "", "", "", "", lstm_scale, lstm_zero, lstm_scale, lstm_zero)""",
            5e-3,
        ),
    ],
)
def test_dynamically_quantised_layers(nodes, tolerance):
    proto = model(f"(float[B,S,8] x) => (y) {{ q, s, z = DynamicQuantizeLinear(x)  {nodes} }}", **QUANTISED_WEIGHTS)
    x = floats(2, 5, 8)
    np.testing.assert_allclose(run(build(proto), x)[0], reference(proto, x)[0], atol=tolerance)


def test_quantised_embeddings():
    text = """(int32[B,S] ids, int32[B,S] mask) => (y, lengths) {
        y, lengths = com.microsoft.QEmbedLayerNormalization(
            ids, mask, words, places, kinds, gain, shift, mask, s, t, s, t, s, z, u, z, u, z) }"""
    tables = {
        "words": octets(9, 8),
        "places": octets(5, 8),
        "kinds": octets(2, 8),
        "gain": octets(8),
        "shift": octets(8),
    }
    proto = model(text, s=np.float32(0.01), t=np.float32(0.02), z=np.uint8(128), u=np.uint8(90), **tables)
    assert_matches(proto, [np.int32([[3, 8, 1], [0, 2, 0]]), np.int32([[1, 1, 1], [1, 1, 0]])])


@pytest.mark.parametrize(("bits", "zeros"), [(4, ""), (4, "packed"), (4, "real"), (8, "packed"), (2, "")])
def test_products_with_weights_in_blocks(bits, zeros):
    text = f"""(float[B,S,40] x) => (y) {{
        y = com.microsoft.MatMulNBits<K=40, N=6, bits={bits}, block_size=16>(x, w, scales, "{zeros}", "", b) }}"""
    weights = {"w": octets(6, 3, 2 * bits), "scales": floats(6, 3) / 2**bits, "b": floats(6)}
    assert_matches(model(text, packed=octets(6, (3 * bits + 7) // 8), real=floats(6, 3), **weights), [floats(2, 3, 40)])


@pytest.mark.parametrize(("bits", "zeros"), [(4, ""), (4, ", zeros"), (8, ", zeros")])
def test_tables_in_blocks(bits, zeros):
    text = f"""(int64[B,S] ids) => (y) {{
        y = com.microsoft.GatherBlockQuantized<bits={bits}, block_size=16>(table, ids, scales{zeros}) }}"""
    proto = model(text, table=octets(7, 4 * bits), scales=floats(7, 2), zeros=octets(7, bits // 4))
    assert_matches(proto, [RANDOM.integers(-7, 7, (2, 3))])


@pytest.mark.parametrize(
    ("attributes", "first", "last"),
    [
        ("", "q, k, v", ""),
        (", local_window_size=3, scale=0.4", 'packed, "", ""', ""),
        (", do_rotary=1", "q, k, v", ", cosines, sines"),
        (", do_rotary=1, rotary_interleaved=1, softcap=2.0", 'packed, "", ""', ", cosines, sines"),
        ("", "q, k, v", ', "", "", "", "", sinks'),
    ],
)
def test_grouped_query_attention_through_a_prompt_and_later_tokens(attributes, first, last):
    text = f"""(float[B,S,128] packed, float[B,2,P,16] keys, float[B,2,P,16] values, int32[B,T] mask) => (y, a, b) {{
        q, k, v = Split<axis=2>(packed, widths)
        count = ReduceSum<keepdims=0>(mask, axis)  ends = Sub(count, one)
        shape = Shape(mask)  length = Gather(shape, one)  total = Cast<to=6>(length)
        y, a, b = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2{attributes}>(
            {first}, keys, values, ends, total{last}) }}"""
    tables = {"cosines": np.cos(floats(20, 8)), "sines": np.sin(floats(20, 8)), "sinks": floats(4)}
    proto = model(text, widths=[64, 32, 32], axis=[1], one=np.int32(1), **tables)

    def inputs(tokens, past, lengths):
        cache = [floats(len(lengths), 2, past, 16, seed=k) for k in range(2)]
        mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
        return [floats(len(lengths), tokens, 128), *cache, mask.astype(np.int32)]

    assert_matches(proto, inputs(5, 0, [5, 5]), inputs(1, 6, [7, 4]), inputs(3, 4, [7]))
    roomy = inputs(1, 9, [5, 3])
    assert_same(run(build(proto), *roomy)[:1], reference(proto, *roomy)[:1])
