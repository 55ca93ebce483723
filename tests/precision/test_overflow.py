"""FP16 never spoils an answer in silence, and `verify` passes only what it compared. They run on the default device."""

import numpy as np
import onnx
import onnx.reference
import pytest
from numpy.testing import assert_allclose

import camshaft
from camshaft.errors import PrecisionOverflowError

RANDOM = np.random.default_rng(0)
X, W, V = (RANDOM.normal(size=shape).astype("f") for shape in ((8, 64), (64, 64), (64, 64)))
HIDDEN = "a = MatMul(x, w) b = Relu(a) c = MatMul(b, v)"


def model(body, inputs="float[N,64] x", output="float[N,M] y", **weights):
    parsed = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g ({inputs}) => ({output}) {{{body}}}')
    for name, array in {"w": W / 8, "v": V / 8, **weights}.items():
        parsed.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    parsed.graph.node[0].name = "first"
    return parsed


BRANCHES = "then_branch = t () => (float[N,64] p) { p = Tanh(c) }, else_branch = e () => (float[N,64] q) { q = Neg(c) }"
TAILS = {
    "plain": ("y = Identity(c)", "float[N,M] y"),
    "transposed": ("y = Transpose(c)", "float[M,N] y"),
    "softmax": ("y = Softmax(c)", "float[N,M] y"),
    "sigmoid": ("y = Sigmoid(c)", "float[N,M] y"),
    "gate": ("s = Sigmoid(c) m = Mul(s, x) y = MatMul(m, v)", "float[N,M] y"),
    "clip": ("m = Clip(c, zero, six) y = MatMul(m, v)", "float[N,M] y"),
    "class": ("y = ArgMax<axis=1>(c)", "int64[N,M] y"),
    "threshold": ("y = Greater(c, zero)", "bool[N,M] y"),
    "masked": ("y = Add(c, mask)", "float[N,M] y"),
    "logarithm": ("r = Relu(c) y = Log(r)", "float[N,M] y"),
    "branch": (f"m = ReduceMax<keepdims=0>(x) k = Greater(m, zero) y = If<{BRANCHES}>(k)", "float[N,M] y"),
}
CONSTANTS = {"zero": np.float32(0), "six": np.float32(6), "mask": np.float32([-np.inf, 0] * 32)}


@pytest.mark.parametrize("tail", TAILS)
def test_an_overflow_fails_its_own_run_and_samples_cure_it(tail):
    source = model(f"{HIDDEN} {TAILS[tail][0]}", output=TAILS[tail][1], w=W * 10, **CONSTANTS)
    engine = camshaft.build(source, precision="fp16")
    before = engine.run(X)["y"]
    with pytest.raises(PrecisionOverflowError, match="'first'.* beyond FP16's 65504.*calibrate"):
        engine.run(X * 1000)
    assert_allclose(engine.run(X)["y"], before)
    camshaft.build(source, precision="fp16", samples=[X * 1000]).run(X * 1000)


ONE_SIGN = "b = Relu(a) c = MatMul(b, negative)"
HIDERS = {
    "a comparison of two": "c = MatMul(x, u) y = Less(a, c)",
    "a guard against NaN": "b = Relu(a) c = MatMul(b, v) k = IsNaN(c) y = Where(k, zero, c)",
    "a slice that is watched": "s = Slice(a, start, end, end) y = Sigmoid(s) z = ArgMax<axis=1>(a)",
    "a head's relu": f"{ONE_SIGN} d = Add(c, six) y = Relu(d)",
    "a head's exponential": f"{ONE_SIGN} y = Exp(c)",
    "a head's softplus": f"{ONE_SIGN} y = Softplus(c)",
    "a head's softmax": f"{ONE_SIGN} y = Softmax<axis=0>(c)",
}


@pytest.mark.parametrize("hider", HIDERS)
def test_what_hides_an_infinity_gives_the_right_answer_or_fails(hider):
    numbers = {
        "u": V * 10,
        "negative": np.full((64, 1), -1e-4, "f"),
        "start": [0],
        "end": [1],
    }
    w = np.eye(64, dtype="f") * 70 if "head" in hider else W * 30
    x = np.pad(np.float32([[0, 1000], [0, 900]]), ((0, 0), (0, 62))) if "head" in hider else X * 1000
    source = model(f"a = MatMul(x, w) {HIDERS[hider]}", w=w, **numbers, **CONSTANTS | {"six": np.float32(8)})
    del source.graph.output[:]
    names = [name for node in source.graph.node for name in node.output if name in "yz"]
    source.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    expected = camshaft.build(source, tf32=False).run(x)
    try:
        outputs = camshaft.build(source, precision="fp16").run(x)
    except PrecisionOverflowError as error:
        assert "beyond FP16's 65504" in str(error)
    else:
        for name in names:
            assert np.mean(~np.isclose(outputs[name], expected[name], rtol=0.05, atol=0)) < 0.02


STEPS = [
    *(
        f"{name}({{a}})"
        for name in ("Relu", "Neg", "Abs", "Sigmoid", "Tanh", "Softplus", "Softmax", "Elu", "Softsign", "Transpose")
    ),
    *(f"{name}({{a}}, {{b}})" for name in ("Max", "Min", "Add", "Sub", "Mul")),
    *(f"MatMul({{a}}, {name})" for name in ("small", "negative", "same")),
    "Mul({a}, tiny)",
    "Where(choice, {a}, {b})",
    "Clip({a}, zero, six)",
    "LayerNormalization({a}, ones)",
]


def test_one_overflow_is_reported_or_harmless_whatever_the_graph():
    random = np.random.default_rng(1)
    same, small = np.eye(64, dtype="f"), V * np.float32(1e-4)
    numbers = {"w": same * 70, "same": same, "small": small, "negative": -abs(small), "tiny": np.float32(1e-5)}
    numbers |= {"choice": W > 0, "ones": np.ones(64, "f"), **CONSTANTS}
    reported = 0
    for _ in range(300):
        steps = [
            f"v{k + 1} = " + random.choice(STEPS).format(a=f"v{k}", b=f"v{random.integers(k + 1)}") for k in range(3)
        ]
        source = model(f"v0 = MatMul(x, w) {' '.join(steps)} y = Identity(v3)", "float[64,64] x", **numbers)
        x = V / 70
        x[3, 4] = random.choice([1000, -1000])
        try:
            y = camshaft.build(source, precision="fp16", device="cpu").run(x)["y"]
        except PrecisionOverflowError:
            reported += 1
            continue
        wide = camshaft.build(source, precision="fp16", device="cpu", samples=[x]).run(x)["y"]
        assert_allclose(y, wide, rtol=0.05, atol=0.05, equal_nan=False, err_msg=str(steps))
    assert 50 < reported < 250


def test_an_input_or_an_output_that_fp16_cannot_hold_is_named():
    with pytest.raises(PrecisionOverflowError, match="reached 1e.06"):
        camshaft.build(model(f"{HIDDEN} y = Neg(c)"), precision="fp16").run(np.full_like(X, 1e6))
    with pytest.raises(PrecisionOverflowError, match="leave that output in FP32"):
        camshaft.build(model("y = MatMul(x, w)", w=W * 10), io_types={"y": "float16"}).run(X * 1000)


def test_what_fp32_gives_too_is_no_fault():
    missing = np.where(np.arange(8)[:, None] == 3, np.nan, X)
    y = camshaft.build(model(f"{HIDDEN} y = Neg(c)"), precision="fp16").run(missing)["y"]
    assert np.isnan(y).all(axis=1).tolist() == [row == 3 for row in range(8)]
    engine = camshaft.build(model("a = MatMul(x, w) b = Sqrt(a) y = MatMul(b, v)"), precision="fp16")
    assert all(np.isnan(engine.run(X)["y"]).all() for _ in range(2))


def test_missing_data_in_one_row_does_not_hide_an_overflow_in_another():
    engine = camshaft.build(model(f"{HIDDEN} y = Neg(c)", w=W * 10), precision="fp16")
    missing = np.where(np.arange(8)[:, None] == 3, np.nan, X)
    for _ in range(20):
        engine.run(missing)
    with pytest.raises(PrecisionOverflowError, match="'first'"):
        engine.run(missing * 1000)


def test_a_run_is_examined_with_the_weights_of_the_latest_refit():
    source = model("a = MatMul(x, w) b = Sqrt(a) y = MatMul(b, v)")
    engine = camshaft.build(source, precision="fp16", refit=True)
    assert np.isnan(engine.run(X * 1000)["y"]).all()
    engine.refit({"w": W * 10})
    with pytest.raises(PrecisionOverflowError, match="'first'"):
        engine.run(X * 1000)


def test_an_overflow_that_saturates_as_the_true_value_does_is_no_fault():
    source = model("a = MatMul(x, w) b = Tanh(a) y = MatMul(b, v)", w=np.eye(64, dtype="f") * 1000)
    x = np.sign(X) * 1000
    assert_allclose(camshaft.build(source, precision="fp16").run(x)["y"], np.sign(x) @ V / 8, atol=0.01)


def test_a_models_own_fp16_overflows_as_it_says():
    source = model("y = MatMul(x, w)", "float16[N,64] x", "float16[N,64] y", w=np.float16(W * 10))
    assert np.isinf(camshaft.build(source, precision="fp16").run(np.float16(X * 1000))["y"]).any()


STFT = "s = STFT(x, hop, window) q = Mul(s, s) p = ReduceSum<keepdims=0>(q, last)"
SPECTRA = {
    "power": f"{STFT} m = MatMul(p, bank)",
    "magnitude": f"{STFT} r = Sqrt(p) m = MatMul(r, bank)",
    "clipped": "g = MatMul(x, gain) h = Clip(g, low, high) s = STFT(h, hop, window) q = Mul(s, s)"
    " p = ReduceSum<keepdims=0>(q, last) n = MatMul(p, bank) m = Relu(n)",
    "emphasised": "t = Transpose<perm=[0,2,1]>(x) g = Conv(t, taps) c = Clip(g, low, high)"
    " h = Transpose<perm=[0,2,1]>(c) s = STFT(h, hop, window) q = Mul(s, s) p = ReduceSum<keepdims=0>(q, last)"
    " m = MatMul(p, bank)",
    "matrices": "f = Reshape(x, frames) s = MatMul(f, w) c = MatMul(f, v) i = Pow(s, two) j = Pow(c, two) p = Add(i, j)"
    " m = MatMul(p, wide_bank)",
}


@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8"])
@pytest.mark.parametrize("loudness", [1e-4, 3e4])
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_a_log_mel_front_end_stays_wide_and_its_network_does_not(spectrum, loudness, precision):
    weights = {"hop": np.int64(64), "window": np.hanning(128).astype("f"), "last": [-1], "frames": [1, -1, 64]}
    weights |= {
        "gain": np.float32([[0.9]]),
        "taps": np.float32([[[-0.9, 1]]]),
        "low": np.float32(-6e4),
        "high": np.float32(6e4),
    }
    weights |= {"two": np.float32(2), "floor": np.float32(1e-20), "head": W[:16]}
    weights |= {"bank": np.eye(65, 16, dtype="f"), "wide_bank": np.eye(64, 16, dtype="f")}
    body = f"{SPECTRA[spectrum]} k = Max(m, floor) l = Log(k) y = MatMul(l, head)"
    source = model(body, "float[1,512,1] x", "float[1,T,16] l, float[1,T,64] y", **weights)
    audio = np.float32(loudness * (np.sin(np.arange(512) * 2) + 1e-3 * X.ravel()).reshape(1, -1, 1))
    engine = camshaft.build(source, precision=precision, samples=[audio] if precision == "int8" else None)
    assert_allclose(engine.run(audio)["l"], camshaft.build(source, tf32=False).run(audio)["l"], atol=0.01)
    assert "kept_wide" not in engine.inspect()["kernels"][-1]


@pytest.mark.parametrize(
    ("tail", "output", "why"),
    [
        ("n = Sub(c, huge) y = Sqrt(n)", "float[N,M] y", "NaN"),
        ("k = Greater(c, huge) y = NonZero(k)", "int64[2,M] y", "empty"),
        ("n = Sub(c, huge) y = Relu(n)", "float[N,M] y", "all zero"),
    ],
)
def test_verify_does_not_pass_what_it_could_not_compare(tail, output, why):
    report = camshaft.verify(model(f"{HIDDEN} {tail}", output=output, huge=np.float32(1000)), precision="fp16")
    assert not report["ok"] and report["inconclusive"] and why in report["cure"]


def test_verify_finds_inputs_that_a_root_takes():
    report = camshaft.verify(model("r = Sqrt(x) y = MatMul(r, w)", "float[2,64] x"), precision="fp16")
    assert report["ok"] and report["outputs"][0]["compared"] == 128


GUARDED = """t = Transpose<perm=[0, 1, 3, 2]>(k) s = MatMul(q, t) p = Softmax(s) bad = IsNaN(p) g = Where(bad, zero, p)
    y = MatMul(g, u)"""
PROJECTIONS = {
    "self": "q = MatMul(x, w) k = MatMul(x, v) u = MatMul(x, third)",
    "cross": "q = MatMul(x, w) k = MatMul(z, v) u = MatMul(z, third)",
    "keys apart": "q = MatMul(z, v) k = MatMul(x, w) u = MatMul(z, third)",
    "bare": "q = Identity(x) k = Identity(z) u = Neg(z)",
}


@pytest.mark.parametrize("kind", PROJECTIONS)
def test_attentions_guard_removes_a_nan_that_was_fed_and_hides_no_overflow(kind):
    inputs, output = "float[1,2,4,64] x, float[1,2,4,64] z", "float[1,2,4,64] y"
    source = model(f"{PROJECTIONS[kind]} {GUARDED}", inputs, output, w=W, v=V / 64, third=W.T / 64, **CONSTANTS)
    engine = camshaft.build(source, precision="fp16")
    x, z = X.reshape(1, 2, 4, 64).copy(), X[::-1].reshape(1, 2, 4, 64).copy()
    with pytest.raises(PrecisionOverflowError):
        engine.run({"x": x * (1e5 if kind == "bare" else 1e4), "z": z})

    x[0, 1, 2, 3] = np.nan
    with np.errstate(invalid="ignore"):
        expected = onnx.reference.ReferenceEvaluator(source).run(None, {"x": x, "z": z})[0]
    assert np.isnan(expected).any() == (kind == "self")
    assert_allclose(engine.run({"x": x, "z": z})["y"], expected, atol=0.03)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_huge_attention_scores_give_the_right_answer_or_fail(precision):
    body = "t = Transpose<perm=[0, 1, 3, 2]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, u)"
    kind = "float[1,1,64,64]"
    engine = camshaft.build(model(body, f"{kind} q, {kind} k, {kind} u", f"{kind} y"), precision=precision)
    keys = np.round(W * 4) * 1024
    for query in np.round(X * 4) * 1024:
        try:
            y = engine.run([np.tile(query, (1, 1, 64, 1)), keys[None, None], V[None, None]])["y"]
        except PrecisionOverflowError:
            assert precision == "fp16"
        else:
            assert_allclose(y[0, 0, 0], V[np.argmax(keys @ query)], atol=0.02)


@pytest.mark.parametrize("widens", [False, True])
def test_scores_beyond_a_models_own_fp16_are_right_or_the_graphs_nan(widens):
    wide, kind = 1 if widens else 10, "float16[1,1,64,64]"
    body = f"""a = Cast<to={wide}>(q) b = Cast<to={wide}>(k) t = Transpose<perm=[0, 1, 3, 2]>(b) s = MatMul(a, t)
        p = Softmax(s) n = Cast<to=10>(p) y = MatMul(n, u)"""
    source = model(body, f"{kind} q, {kind} k, {kind} u", f"{kind} y")
    engine, keys = camshaft.build(source), np.round(W * 4) * 1024
    for query in np.round(X * 4) * 1024:
        inputs = dict(zip("qku", np.float16([np.tile(query, (64, 1)), keys, V])[:, None, None], strict=True))
        with np.errstate(all="ignore"):
            graphs = onnx.reference.ReferenceEvaluator(source).run(None, inputs)[0][0, 0, 0]
        assert np.isfinite(graphs).all() if widens else np.isnan(graphs).all()
        y = engine.run(inputs)["y"][0, 0, 0]
        if widens or np.isfinite(y).any():
            assert_allclose(y, V[np.argmax(keys @ query)], atol=0.02)
