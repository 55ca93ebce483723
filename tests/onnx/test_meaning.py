"""What a graph says, in the types that it says, where a shortcut would give something else."""

import itertools

import numpy as np
import onnx
import pytest
from onnx_models import assert_matches, assert_same, build, floats, integers, model, reference, run

import camshaft

TYPES = {"float": (np.float32, 1), "double": (np.float64, 11)}


def scaled_size(steps, kind="float", rounding="Floor", **numbers):
    """`steps` take n, the length of x, to v. The result is as long as v, rounded."""
    dtype, code = TYPES[kind]
    text = f"""(bool[N] x) => (y) {{ s = Shape(x) n = Cast<to={code}>(s) {steps}
        r = {rounding}(v) size = Cast<to=7>(r) y = ConstantOfShape(size) }}"""
    return model(text, **{name: dtype(value) for name, value in numbers.items()})


def length_for(engine, n):
    return len(run(engine, np.zeros(n, bool))[0])


@pytest.mark.parametrize("options", [{}, {"max_shapes": "x:64"}, {"precision": "fp16"}])
def test_sizes_are_rounded_as_float32_rounds_them(options):
    engine = build(scaled_size("v = Mul(n, c)", rounding="Ceil", c=0.6), **options)
    assert [length_for(engine, n) for n in (10, 25, 50)] == [6, 16, 31]
    engine = build(scaled_size("q = Div(c, n) v = Mul(n, q)", c=64), **options)
    assert [length_for(engine, n) for n in (20, 41, 47)] == [64, 63, 63]


@pytest.mark.parametrize("steps", ["v = Div(n, c)", "v = Mul(n, half)", "a = Sub(n, c) b = Div(a, c) v = Add(b, c)"])
def test_float_arithmetic_that_rounding_cannot_move_is_known_before_the_run(steps):
    proto = scaled_size(steps, c=3, half=0.5)
    assert_matches(proto, *([np.zeros(n, bool)] for n in range(1, 30)))
    (size,) = build(proto).inspect()["outputs"][0]["shape"]
    assert "N" in size and "_node" not in size


def test_a_size_that_float32_cannot_hold_is_rounded_or_refused():
    text = """(bool[N,0] x) => (y) { s = Shape<end=1>(x) f = Cast<to=1>(s) y = Cast<to=7>(f) }"""
    x = np.zeros((2**24 + 1, 0), bool)
    assert run(build(model(text), max_shapes=f"x:{2**25}x0"), x)[0].tolist() == [2**24]
    with pytest.raises(camshaft.errors.InvalidArgumentError, match="too large for float32"):
        run(build(model(text)), x)


def test_random_float_arithmetic_on_sizes_agrees_with_onnx_runtime():
    random = np.random.default_rng(3)
    numbers = [0.1, 0.2, 0.3, 0.6, 0.7, 0.9, 1 / 3, 1 / 7, 1.1, 1.2, 0.37, 0.5, 0.75, 1, 2, 3, 7, 10, 49, 64]
    for trial in range(8):
        dtype, code = TYPES["double" if trial == 0 else "float"]
        nodes, weights, outputs = [f"s = Shape(x) n = Cast<to={code}>(s)"], {}, []
        for chain in range(24):
            value = "n"
            for step in range(random.integers(1, 4)):
                name = f"v{chain}_{step}"
                weights[f"c{name}"] = dtype(random.choice(numbers))
                other = "n" if step > 0 and random.random() < 0.25 else f"c{name}"
                operator = random.choice(["Mul", "Mul", "Div", "Div", "Add", "Sub", "Min"])
                is_swapped = random.random() < 0.3 and (operator != "Div" or step == 0)
                nodes.append(f"{name} = {operator}({f'{other}, {value}' if is_swapped else f'{value}, {other}'})")
                value = name
            weights[f"k{chain}"] = dtype(random.integers(1, 20))
            last = random.choice(["Floor({})", "Ceil({})", "Identity({})", "Round({})", f"Less({{}}, k{chain})"])
            nodes.append(f"r{chain} = {last.format(value)} y{chain} = Cast<to=7>(r{chain})")
            outputs.append(f"y{chain}")
        proto = model(f"(bool[N] x) => (y) {{ {' '.join(nodes)} y = Concat<axis=0>({', '.join(outputs)}) }}", **weights)
        options = {"max_shapes": "x:5000"} if trial % 2 else {}
        assert_matches(proto, *([np.zeros(n, bool)] for n in [*range(1, 101), 490, 2100, 4900]), **options)


@pytest.mark.parametrize("options", [{}, {"max_shapes": "x:5000"}])
@pytest.mark.parametrize(
    ("dtype", "code"), [(np.int32, 6), (np.int16, 5), (np.int8, 3), (np.uint8, 2), (np.uint32, 12)]
)
def test_narrow_integers_that_come_from_sizes_wrap(dtype, code, options):
    text = f"""(bool[N] x) => (y, z, ramp) {{ s = Shape(x) n = Cast<to={code}>(s) m = Mul(n, c) a = Add(n, top)
        both = Concat<axis=0>(m, a) y = Cast<to=7>(both) z = Less(y, zero)
        count = Squeeze(s) r = Range(zero, count, one) i = Cast<to={code}>(r) j = Mul(i, c) ramp = Less(j, i) }}"""
    top = np.iinfo(dtype).max
    c = np.array([top // 40], dtype)
    engine = build(model(text, c=c, top=dtype(top - 30), zero=np.int64(0), one=np.int64(1)), **options)
    for size in (1, 30, 31, 41, 300, 4999):
        n, i = np.array([size]).astype(dtype), np.arange(size).astype(dtype)
        y = np.concatenate([n * c, n + dtype(top - 30)]).astype(np.int64)
        assert_same(run(engine, np.zeros(size, bool)), [y, y < 0, i * c < i])


def test_a_product_of_sizes_that_int32_cannot_hold_wraps_or_is_refused():
    proto = model("(bool[N] x) => (y) { s = Shape(x) n = Cast<to=6>(s) m = Mul(n, n) y = Cast<to=7>(m) }")
    assert_matches(proto, [np.zeros(50000, bool)], max_shapes="x:60000")
    assert_matches(proto, [np.zeros(46340, bool)])
    with pytest.raises(camshaft.errors.InvalidArgumentError, match="int32.*max_shapes"):
        run(build(proto), np.zeros(46341, bool))


def test_a_size_of_0_over_itself_is_nan():
    text = """(bool[N] x) => (y) { s = Shape(x) n = Cast<to=1>(s) d = Sub(n, three) r = Relu(d) q = Div(r, r)
        y = Less(q, three) }"""
    assert_matches(model(text, three=np.float32(3)), *([np.zeros(n, bool)] for n in (1, 3, 4)))


@pytest.mark.parametrize("last", ["Add(z, zero)", "Sub(z, zero)", "Identity(z)"])
def test_the_sign_of_a_zero_is_kept(last):
    text = f"""(float[N] x) => (y, w) {{ s = Shape(x) n = Cast<to=1>(s) d = Sub(n, three) z = Neg(d) a = {last}
        r = Reciprocal(a) y = Less(r, zero) b = Add(x, zero) w = Reciprocal(b) }}"""
    assert_matches(model(text, zero=np.float32(0), three=np.float32(3)), *([-np.zeros(n, "f")] for n in (2, 3, 4)))


@pytest.mark.parametrize(("first", "second"), [(0.1, 10), (1 / 3, 3), (1 / 41, 41), (49, 1 / 49), (0.7, 1 / 0.7)])
def test_factors_that_cancel_are_still_rounded(first, second):
    text = """(float[N] x) => (y, z, v) { s = Shape(x) n = Cast<to=1>(s) a = Mul(n, first) b = Mul(a, second)
        y = Floor(b) c = Mul(x, first) d = Mul(c, second) z = Floor(d)
        e = Mul(n, second) f = Div(e, second) v = Ceil(f) }"""
    proto = model(text, first=np.float32(first), second=np.float32(second))
    assert_matches(proto, *([np.arange(n, dtype="f")] for n in range(1, 130)))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_pixel_that_is_not_finite_reaches_only_the_samples_that_read_it(value):
    text = """(float[1,1,8,8] x, float[1,2,9,2] grid, float[2,4] boxes) => (a, b, c) { a = GridSample(x, grid)
        b = RoiAlign<output_height=2, output_width=2>(x, boxes, batch) c = DeformConv<pads=[2,2,2,2]>(x, w, shifts) }"""
    constants = {"batch": integers(0, 0), "w": np.ones((1, 1, 1, 1), "f"), "shifts": np.full((1, 2, 12, 12), 0.25, "f")}
    engine = build(model(text, 19, **constants))
    x, boxes = floats(1, 1, 8, 8), np.float32([[0.6, 0.6, 2.4, 2.4], [-40, -40, -20, -20]])
    grid = np.full((1, 2, 9, 2), -3, "f")
    clean = run(engine, x, grid, boxes)
    x[0, 0, 0, 0] = value
    a, b, c = run(engine, x, grid, boxes)
    assert not a.any() and not b[1].any() and (~np.isfinite(c)).sum() == 4
    x[0, 0, 0, 0], x[0, 0, 5, 5] = floats(1, 1, 8, 8)[0, 0, 0, 0], value
    assert_same([run(engine, x, grid, boxes)[1]], [clean[1]])


def test_an_antialiased_resize_spreads_nan_only_under_its_filter():
    proto = model(
        '(float[1,1,8,8] x) => (y) { y = Resize<mode="linear", antialias=1>(x, "", half) }',
        half=np.float32([1, 1, 0.5, 0.5]),
    )
    x = floats(1, 1, 8, 8)
    x[0, 0, 2, 3] = np.nan
    assert_matches(proto, [x])


def test_the_largest_of_a_box_may_be_minus_infinity():
    text = """(float[1,1,4,4] x) => (y, z) { y = RoiAlign<mode="max", sampling_ratio=1>(x, box, batch)
        z = MaxRoiPool<pooled_shape=[1,1]>(x, rois) }"""
    proto = model(
        text,
        box=np.float32([[0.2, 0.2, 2, 2]]),
        batch=integers(0),
        rois=np.float32([[0, 0, 0, 2, 2], [0, 9, 9, 12, 12]]),
    )
    y, z = run(build(proto), np.full((1, 1, 4, 4), -np.inf, "f"))
    assert y.ravel().tolist() == [-np.inf] and z.ravel().tolist() == [-np.inf, 0]


# ONNX Runtime's maximum keeps a NaN or drops it, as the order of the taps has it.
def test_the_largest_of_a_box_is_nan_where_its_mean_is():
    text = """(float[1,1,8,8] x) => (y, z) { y = RoiAlign<mode="max", output_height=2, sampling_ratio=1>(x, box, batch)
        z = RoiAlign<output_height=2, sampling_ratio=1>(x, box, batch) }"""
    proto = model(text, box=np.float32([[1.2, 1.3, 6.7, 7.1]]), batch=integers(0))
    engine, x = build(proto), floats(1, 1, 8, 8)
    for value in (np.inf, -np.inf):
        x[0, 0, 2, 3] = value
        assert_same(run(engine, x), reference(proto, x))
    x[0, 0, 2, 3] = np.nan
    assert [np.isnan(each).ravel().tolist() for each in run(engine, x)] == [[True, False]] * 2


# ONNX Runtime keeps a running sum over the channels, so there every later channel is spoilt too.
def test_lrn_spreads_nan_only_over_its_window():
    x = floats(1, 9, 1, 1)
    x[0, 2] = np.nan
    (y,) = run(build(model("(float[1,9,1,1] x) => (y) { y = LRN<size=3>(x) }")), x)
    assert np.flatnonzero(np.isnan(y)).tolist() == [1, 2, 3]


SQUEEZED = {
    "an axis that moves": "p = Softmax<axis=1>(s) y = Reshape(p, whole)",
    "a rank that is read": "r = Shape(s) y = Size(r)",
    "a later broadcast": "t = Tanh(s) u = Unsqueeze(t, second) a = ReduceSum(u, first) y = Flatten<axis=0>(a)",
    "an index": "g = Gather(s, first) y = Flatten<axis=0>(g)",
    "a branch": """g = If(flag) <then_branch = t () => (a) { e = Gather(s, first) a = Flatten<axis=0>(e) },
        else_branch = f () => (b) { b = Flatten<axis=0>(x) }> y = Neg(g)""",
    "no difference": "m = MatMul(s, w) a = Add(m, bias) p = Softmax(a) y = Reshape(p, whole)",
}


@pytest.mark.parametrize("body", SQUEEZED.values(), ids=SQUEEZED)
def test_a_squeeze_with_no_axes_removes_a_dynamic_axis_of_1(body):
    proto = model(
        f"(float[N,5,6] x, bool flag) => (y) {{ s = Squeeze(x) {body} }}",
        whole=integers(-1, 5, 6),
        first=integers(0),
        second=integers(1),
        w=floats(6, 6),
        bias=floats(6),
    )
    assert_matches(proto, *([floats(n, 5, 6), np.array(True)] for n in (1, 3)))


def test_a_squeeze_of_two_dynamic_axes():
    text = "(float[N,M,2,3] x) => (y) { s = Squeeze(x) p = Softmax<axis=0>(s) y = Flatten<axis=0>(p) }"
    assert_matches(model(text), *([floats(n, m, 2, 3)] for n in (1, 2) for m in (1, 4)))


@pytest.mark.parametrize("tail", ["y = Identity(s)", "y = Relu(s)", "y = Softmax<axis=0>(s)"])
def test_an_output_lacks_the_axes_that_a_squeeze_removes(tail):
    proto = model(f"(float[N,5,M] x) => (y) {{ s = Squeeze(x) {tail} }}")
    engine = build(proto)
    with camshaft.Batcher(engine) as batcher:
        for x in (floats(n, 5, m) for n in (1, 2) for m in (1, 3)):
            assert_same(run(engine, x), reference(proto, x))
            assert_same([batcher.run([x])["y"]], reference(proto, x))


OTHER_RANKS = {
    "a sum of the first axis": "y = ReduceSum<keepdims=0>(s, first)",
    "an index": "y = Gather(s, zero)",
    "a join": "y = Concat<axis=0>(s, s)",
    "branches": "y = If(flag) <then_branch = t () => (a) { a = Squeeze(x) }, else_branch = f () => (b) { b = Neg(s) }>",
    "a loop": "y = Loop(many, flag) <body = g (int64 i, bool c) => (bool d, a) { d = Identity(c) a = Squeeze(x) }>",
}


@pytest.mark.parametrize("body", OTHER_RANKS.values(), ids=OTHER_RANKS)
def test_a_squeeze_may_change_the_rank_of_any_output(body):
    text = f"(float[N,5,6] x, bool flag) => (y) {{ s = Squeeze(x) {body} }}"
    proto = model(text, first=integers(0), zero=np.int64(0), many=np.int64(100))
    assert_matches(proto, *([floats(n, 5, 6), np.array(True)] for n in (1, 3, 1)))


AFTER_A_SQUEEZE = [
    "{y} = ReduceSum<keepdims=0>({a}, second)",
    "{y} = Gather({a}, zero)",
    "{y} = Transpose({a})",
    "{y} = Softmax<axis=0>({a})",
    "{y} = Squeeze({a})",
    "{y} = Concat<axis=0>({a}, {a})",
]


@pytest.mark.parametrize(("first", "second"), list(itertools.product(AFTER_A_SQUEEZE, repeat=2)))
def test_a_squeeze_of_two_dynamic_axes_gives_the_graphs_shape_or_is_refused(first, second):
    body = f"s = Squeeze(x) {first.format(y='t', a='s')} {second.format(y='y', a='t')}"
    proto = model(f"(float[N,M,2,3,4] x) => (y) {{ {body} }}", second=integers(1), zero=np.int64(0))
    engine = build(proto)
    for x in (floats(n, m, 2, 3, 4) for n in (1, 2) for m in (1, 5)):
        try:
            assert_same(run(engine, x), reference(proto, x))
        except camshaft.Error as error:
            assert 1 in x.shape and "another rank" in str(error)


def test_an_output_lacks_a_squeezed_axis_whose_size_depends_on_data():
    proto = model("(float[4] x) => (y) { p = NonZero(x) y = Squeeze(p) }")
    assert_matches(proto, *([np.float32([0, a, b, 0])] for a, b in ((0, 0), (0, 1), (1, 1))))


def test_a_freed_batch_is_in_the_output_of_a_squeeze_for_one_sample_too():
    engine = build(model("(float[1,5] x) => (y) { y = Squeeze(x) }"), max_batch=4)
    for x in (floats(1, 5), floats(3, 5)):
        assert_same(run(engine, x), [x])


def test_a_squeezed_axis_stays_where_the_model_is_not_valid_without_it():
    engine = build(model("(float[N,4,1] x) => (y) { s = Squeeze(x) y = Gemm(s, w) }", w=floats(4, 3)), max_batch=2)
    assert_same(run(engine, floats(1, 4, 1)), [floats(1, 4, 1)[..., 0] @ floats(4, 3)])


@pytest.mark.parametrize("transform", ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"])
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_nearest_resize_picks_the_pixels_that_onnx_runtime_does(transform, rounding):
    proto = model(f"""(float[N] x, float[M] like) => (y) {{ size = Shape(like)
        y = Resize<coordinate_transformation_mode="{transform}", nearest_mode="{rounding}">(x, "", "", size) }}""")
    pairs = [(20, 26), (26, 64), *np.random.default_rng(4).integers(1, 90, (40, 2)).tolist()]
    assert_matches(proto, *([np.arange(n, dtype="f"), floats(m)] for n, m in pairs))


@pytest.mark.parametrize("scale", [0.1, 0.3, 1 / 3, 0.7, 1.1, 2.3])
def test_a_symmetric_nearest_resize_breaks_ties_as_onnx_runtime_does(scale):
    text = '(float[N] x) => (y) { y = Resize<coordinate_transformation_mode="half_pixel_symmetric">(x, "", scale) }'
    assert_matches(model(text, 19, scale=np.float32([scale])), *([np.arange(n, dtype="f")] for n in range(10, 100)))


def test_nearest_resize_of_opset_10_rounds_up_where_it_shrinks():
    proto = model(
        "(float[4] x) => (y, z) { y = Resize(x, less) z = Resize(x, more) }",
        10,
        less=np.float32([0.6]),
        more=np.float32([1.5]),
    )
    assert [y.tolist() for y in run(build(proto), np.float32([1, 2, 3, 4]))] == [[1, 3], [1, 1, 2, 3, 3, 4]]


@pytest.mark.parametrize("trips", ["three", "n"])
def test_a_loop_counts_in_the_rank_that_its_body_declares(trips):
    text = f"""(int64 n) => (counts, flags) {{ counts, flags = Loop({trips}, yes) <body = b (int64[1] i, bool[1] c) =>
        (bool[1] go, int64[1] count, bool[1] flag) {{ go = Identity(c) count = Identity(i) flag = Not(c) }}> }}"""
    counts, flags = run(build(model(text, three=np.int64(3), yes=np.bool_(True))), np.array(3))
    assert counts.tolist() == [[0], [1], [2]] and flags.shape == (3, 1)


def test_a_bool_initializer_of_255_is_true():
    proto = model("(bool[2] x) => (y, z) { e = Equal(x, w) y = Cast<to=1>(e) z = Cast<to=1>(w) }")
    proto.graph.initializer.append(onnx.helper.make_tensor("w", onnx.TensorProto.BOOL, [2], b"\xff\x00", raw=True))
    assert [y.tolist() for y in run(build(proto), np.array([True, True]))] == [[1, 0], [1, 0]]


def test_a_softmax_that_is_spelt_without_its_maximum_can_vanish():
    text = """(float[2,3] x) => (y) { e = Exp(x) s = ReduceSum(e, last) p = Div(e, s) bad = IsNaN(p)
        y = Where(bad, zero, p) }"""
    assert_matches(model(text, last=integers(1), zero=np.float32(0)), [np.float32([[-1e9] * 3, [0, 1, 2]])])


def test_exp_keeps_subnormal_results():
    x = np.float32([*np.linspace(-110, -80, 999), -np.inf, np.inf, np.nan, 0, 88.7, 89])
    with np.errstate(over="ignore"):
        exact = np.float32(np.exp(np.float64(x)))
    np.testing.assert_allclose(
        run(build(model("(float[n] x) => (y) { y = Exp(x) }")), x)[0], exact, rtol=3e-7, atol=1.5e-45
    )


@pytest.mark.parametrize("body", ["e = Exp(x)", "m = ReduceMax(x) d = Sub(x, m) e = Exp(d)"])
def test_the_logarithm_of_a_subnormal_power_is_finite(body):
    x = np.float32([0, -87.4, -90, -95])
    engine = build(model(f"(float[4] x) => (y) {{ {body} y = Log(e) }}"))
    np.testing.assert_allclose(run(engine, x)[0], x, atol=1e-3)


def test_a_product_is_rounded_before_the_sum_that_is_floored():
    text = """(float[N] x) => (y, z) { a = Mul(x, c) b = Sub(a, seven) y = Floor(b)
        n = Size(x) r = Range(zero, n, one) i = Cast<to=1>(r) m = Mul(i, c) s = Add(m, c) z = Cast<to=7>(s) }"""
    proto = model(text, c=np.float32(0.7), seven=np.float32(7), zero=np.int64(0), one=np.int64(1))
    assert_matches(proto, [np.arange(200, dtype="f")])


def test_a_division_is_not_made_a_product():
    text = "(float[N] x) => (y) { a = Mul(x, two) b = Div(a, c) y = Floor(b) }"
    assert_matches(model(text, two=np.float32(2), c=np.float32(41)), [np.arange(2000, dtype="f")])


RETIRED = [
    "ImageScaler<scale=0.5, bias=[1.0, 2.0, 3.0]>(x)",
    "Affine<alpha=2.0, beta=-1.0>(x)",
    "Scale<scale=3.0>(x)",
    "ScaledTanh<alpha=2.0, beta=0.5>(x)",
    "ParametricSoftplus<alpha=2.0, beta=0.5>(x)",
    "Crop<border=[1, 2, 0, 1]>(x)",
    "Crop<border=[1, 2, 0, 0], scale=[2, 3]>(x)",
    "DynamicSlice(x, starts, ends, axes)",
    "MeanVarianceNormalization(x)",
    "MeanVarianceNormalization<across_channels=1, normalize_variance=0>(x)",
]


@pytest.mark.parametrize("node", RETIRED)
def test_retired_operators_agree_with_onnx_runtime(node):
    lists = {"starts": integers(1, -3), "ends": integers(4, 99), "axes": integers(3, 2)}
    assert_matches(model(f"(float[N,3,5,6] x) => (y) {{ y = {node} }}", 7, **lists), [floats(2, 3, 5, 6)])


def test_retired_operators_that_onnx_runtime_lacks():
    text = """(float[2,3] x, float[1,2,9] gates) => (filled, given, dense, state) {
        filled = ConstantFill<value=2.0, dtype=7, extra_shape=[1]>(x)
        given = GivenTensorFill<values=[1.0, 2.0], shape=[2, 1]>()
        dense = FC(x, w, b)
        previous = Unsqueeze<axes=[0]>(x) state = GRUUnit(previous, gates, lengths, t) }"""
    x, gates, w, b = floats(2, 3), floats(1, 2, 9), floats(4, 3), floats(4)
    outputs = run(build(model(text, 7, w=w, b=b, lengths=np.int32([2, 1]), t=np.int32(1))), x, gates)
    update = 1 / (1 + np.exp(-gates[0, 0, 3:6]))
    state = np.stack([x[0] * update + np.tanh(gates[0, 0, 6:]) * (1 - update), x[1]])[None]
    assert_same(outputs, [np.full((2, 3, 1), 2), np.float32([[1], [2]]), x @ w.T + b, state])


def test_a_function_of_the_model_keeps_a_retired_name():
    text = """(float[2] x) => (y) { y = Scale(x) }
        <domain: "", opset_import: ["" : 18]> Scale (a) => (b) { b = Neg(a) }"""
    assert_same(run(build(model(text)), floats(2)), [-floats(2)])


def kept_by_batched_nms(boxes, attributes):
    text = f"""(float[1,2,1,4] boxes, float[1,2,1,1] scores) => (count) {{ count, b, s, c = TRT.BatchedNMSDynamic_TRT<
        topK=2, keepTopK=2, scoreThreshold=0.1, iouThreshold=0.5, {attributes}>(boxes, scores) }}"""
    scores = np.float32([0.9, 0.8]).reshape(1, 2, 1, 1)
    return run(build(model(text)), np.float32(boxes).reshape(1, 2, 1, 4), scores)[0].item()


def test_batched_nms_measures_boxes_as_tensorrt_does():
    assert kept_by_batched_nms([[0.8, 0.8, 0.2, 0.2]] * 2, "isNormalized=1") == 1
    assert kept_by_batched_nms([[0, 0, 2, 2]] * 2, "isNormalized=0, caffeSemantics=1") == 1
    assert kept_by_batched_nms([[0, 0, 2, 2]] * 2, "isNormalized=0, caffeSemantics=0") == 2


def test_efficient_nms_takes_scores_of_rank_4():
    text = """(float[1,2,4] boxes, float[1,2,1,1] scores) => (count) { count, b, s, c = TRT.EfficientNMS_TRT<
        max_output_boxes=2, score_threshold=0.1, iou_threshold=0.5>(boxes, scores) }"""
    boxes, scores = np.float32([[[0, 0, 1, 1], [2, 2, 3, 3]]]), np.float32([0.9, 0.8]).reshape(1, 2, 1, 1)
    assert run(build(model(text)), boxes, scores)[0].item() == 2
