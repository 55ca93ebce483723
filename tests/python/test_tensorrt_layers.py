"""Each kind of layer against NumPy, in Python and in C++: its defaults, and the rules that are easy to get wrong."""

import itertools
import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from tensorrt_apis import Net, PythonApi, api_fixture, floats, out, plain

import camshaft.tensorrt as trt

api, api8 = api_fixture(10), api_fixture(8)
SUM, FLOAT = trt.ElementWiseOperation.SUM, trt.float32
erf = np.vectorize(math.erf)


@pytest.fixture
def net(api):
    return Net(api)


def ints(*values):
    return np.array(values, "i4")


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def windows(x, size, stride=(1, 1), before=(0, 0), after=(0, 0), dilation=(1, 1), fill=0.0):
    """[batch, channels, rows, columns, window's rows, window's columns]"""
    padded = np.pad(x, [(0, 0), (0, 0), *zip(before, after, strict=True)], constant_values=fill)
    extent = [(k - 1) * d + 1 for k, d in zip(size, dilation, strict=True)]
    return sliding_window_view(padded, extent, (2, 3))[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def convolve(x, w, **window):
    return np.einsum("ncyxij,kcij->nkyx", windows(x, w.shape[2:], **window), w)


def deconvolve(x, w, stride):
    (height, width), (rows, columns) = x.shape[2:], w.shape[2:]
    y = np.zeros((len(x), w.shape[1], (height - 1) * stride + rows, (width - 1) * stride + columns), "f4")
    for i, j in np.ndindex(rows, columns):
        y[:, :, i::stride, j::stride][:, :, :height, :width] += np.einsum("ncyx,ck->nkyx", x, w[:, :, i, j])
    return y


# ---- Windows


@pytest.mark.parametrize("varies", [(), (0, 2)])
def test_convolution(net, varies):
    x, w, b = floats(2, 4, 8, 7), floats(6, 4, 3, 2), floats(6)
    layer = net.convolution_nd(net.input(x, varies), 6, (3, 2), w, b)
    b = b[:, None, None]
    assert plain([layer.stride_nd, layer.padding_nd, layer.num_groups]) == ((1, 1), (0, 0), 1)
    net.check(out(layer), convolve(x, w) + b)
    net.check(
        out(layer, dilation=(2, 1), padding=(1, 2)), convolve(x, w, dilation=(2, 1), before=(1, 2), after=(1, 2)) + b
    )
    layer.dilation_nd, layer.stride_nd = (1, 1), (2, 3)
    net.check(
        out(layer, pre_padding=(0, 1), post_padding=(2, 0)),
        convolve(x, w, stride=(2, 3), before=(0, 1), after=(2, 0)) + b,
    )
    for mode, before, after in [
        ("SAME_UPPER", (0, 0), (1, 1)),
        ("SAME_LOWER", (1, 1), (0, 0)),
        ("EXPLICIT_ROUND_UP", (0, 1), (3, 0)),
    ]:
        net.check(
            out(layer, padding_mode=trt.PaddingMode[mode]),
            convolve(x, w, stride=(2, 3), before=before, after=after) + b,
        )


def test_convolution_in_groups_with_weights_as_inputs_and_other_ranks(net):
    x, w = floats(2, 4, 5, 5), floats(6, 2, 3, 3)
    layer = net.convolution_nd(net.input(x), 6, (3, 3), trt.Weights())
    expected = np.concatenate([convolve(x[:, :2], w[:3]), convolve(x[:, 2:], w[3:])], 1)
    assert plain(out(layer, num_groups=2).shape) == (2, 6, 3, 3)
    net.refused(layer, "no kernel")
    layer.set_input(1, net.const(w))
    net.check(out(layer), expected)
    layer.set_input(0, net.input(x[0]))
    net.check(out(layer), expected[0])
    layer.set_input(0, net.input(np.stack([x, x, x])))
    net.check(out(layer), np.stack([expected] * 3))


def test_deconvolution(net):
    x, w = floats(1, 4, 3, 3), floats(4, 2, 3, 3)
    layer = net.deconvolution_nd(tensor := net.input(x), 2, (3, 3), w)
    whole = deconvolve(x, w, 2)
    net.check(out(layer), deconvolve(x, w, 1))
    net.check(out(layer, stride_nd=(2, 2), padding_nd=(1, 2)), whole[:, :, 1:-1, 2:-2])
    net.check(out(layer, pre_padding=(0, 0), post_padding=(-1, 0)), np.pad(whole, [(0, 0), (0, 0), (0, 1), (0, 0)]))
    net.check(out(layer, padding_mode=trt.PaddingMode.SAME_UPPER), whole[:, :, :6, :6])
    net.check(out(layer, padding_mode=trt.PaddingMode.SAME_LOWER), whole[:, :, 1:, 1:])
    grouped = np.concatenate([deconvolve(x[:, :2], w[:2], 1), deconvolve(x[:, 2:], w[2:], 1)], 1)
    net.check(out(net.deconvolution(tensor, 4, (3, 3), w), num_groups=2), grouped)


@pytest.mark.parametrize("varies", [(), (2, 3)])
def test_pooling(net, varies):
    x = floats(1, 2, 6, 5)
    layer = net.pooling_nd(net.input(x, varies), trt.PoolingType.MAX, (3, 2))
    net.check(out(layer), windows(x, (3, 2)).max((4, 5)))
    window = dict(size=(3, 2), stride=(2, 2), before=(1, 1))
    padded = windows(x, after=(1, 1), fill=np.nan, **window)
    net.check(out(layer, type=trt.PoolingType.AVERAGE, stride_nd=(2, 2), padding_nd=(1, 1)), np.nanmean(padded, (4, 5)))
    net.check(
        out(layer, type=trt.PoolingType.MAX_AVERAGE_BLEND, blend_factor=0.25),
        0.75 * np.nanmax(padded, (4, 5)) + 0.25 * np.nanmean(padded, (4, 5)),
    )
    net.check(
        out(layer, type=trt.PoolingType.AVERAGE, average_count_excludes_padding=False),
        np.nan_to_num(padded).mean((4, 5)),
    )
    # Rounding up keeps a last window that starts in the padding, and divides by its overlap with the padded input.
    framed = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    rounded_up = np.nanmean(windows(framed, (3, 2), (2, 2), after=(1, 1), fill=np.nan), (4, 5))
    assert net.check(out(layer, padding_mode=trt.PaddingMode.EXPLICIT_ROUND_UP), rounded_up).shape[2:] == (4, 4)
    net.check(out(layer, padding_mode=trt.PaddingMode.CAFFE_ROUND_UP), rounded_up[..., :3])


def test_lrn_and_fully_connected(net):
    x, w, b = floats(2, 5, 2, 3), floats(4, 30), floats(4)
    squares = sliding_window_view(np.pad(x**2, [(0, 0), (1, 1), (0, 0), (0, 0)]), 3, 1).sum(-1)
    net.check(out(net.lrn(tensor := net.input(x), 3, 0.3, 0.75, 2.0)), x / (2 + 0.1 * squares) ** 0.75)
    widest = 2**31 - 1
    net.check(out(net.lrn(tensor, widest, float(widest), 0.5, 2.0)), x / (2 + (x**2).sum(1, keepdims=True)) ** 0.5)
    net.check(out(net.fully_connected(tensor, 4, w, b)), (x.reshape(2, 30) @ w.T + b)[..., None, None])


@pytest.mark.parametrize("varies", [(), (0, 3)])
def test_resize(net, varies):
    x = floats(2, 1, 4, 5)
    layer = net.resize(net.input(x, varies))
    assert plain(out(layer).shape)[1:3] == (1, 4)
    net.check(out(layer), x)

    def sampled(rows, columns):
        def along(values, places, axis):
            return np.apply_along_axis(lambda line: np.interp(places, np.arange(len(line)), line), axis, values)

        return along(along(x, rows, 2), columns, 3)

    # The ratio is that of the lengths: 5 to 7, not 1 to 1.5.
    rows, columns = np.arange(8) * 4 / 8, np.arange(7) * 5 / 7
    net.check(out(layer, scales=[1, 1, 2, 1.5]), sampled(np.floor(rows), np.floor(columns)))
    net.check(
        out(layer, nearest_rounding=trt.ResizeRoundMode.HALF_UP), sampled(np.floor(rows + 0.5), np.floor(columns + 0.5))
    )
    net.check(out(layer, resize_mode=trt.ResizeMode.LINEAR), sampled(rows, columns))
    net.check(out(layer, shape=(2, 1, 3, 9), align_corners=True), sampled(np.linspace(0, 3, 3), np.linspace(0, 4, 9)))
    layer.set_input(1, net.const([2, 1, 1, 2], "i4"))
    net.check(
        out(layer, coordinate_transformation=trt.ResizeCoordinateTransformation.HALF_PIXEL),
        sampled([1.5], [0.75, 3.25]),
    )
    net.check(out(layer, selector_for_single_pixel=trt.ResizeSelector.UPPER), sampled([0], [0.75, 3.25]))


def test_cubic_resize_and_grid_sample(net):
    x = floats(1, 1, 2, 6)
    halfway = (
        sliding_window_view(np.pad(x, [(0, 0)] * 3 + [(1, 2)], "edge"), 4, 3) @ np.array([-3, 19, 19, -3], "f4") / 32
    )
    cubic = out(net.resize(tensor := net.input(x)), scales=[1, 1, 1, 2], resize_mode=trt.InterpolationMode.CUBIC)
    net.check(cubic, np.stack([x, halfway], -1).reshape(1, 1, 2, 12))
    layer = net.grid_sample(tensor, net.input(np.array([[[[-1, -1], [1, 0]]]], "f4")))
    net.check(out(layer), [[[[x[0, 0, 0, 0] / 4, x[0, 0, :, 5].mean() / 2]]]])
    net.check(
        out(layer, sample_mode=trt.SampleMode.CLAMP, align_corners=True), [[[[x[0, 0, 0, 0], x[0, 0, :, 5].mean()]]]]
    )


# ---- Arithmetic

ACTIVATIONS = {
    "RELU": lambda x, a, b: np.maximum(x, 0),
    "SIGMOID": lambda x, a, b: 1 / (1 + np.exp(-x)),
    "TANH": lambda x, a, b: np.tanh(x),
    "LEAKY_RELU": lambda x, a, b: np.where(x > 0, x, a * x),
    "ELU": lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
    "SELU": lambda x, a, b: b * np.where(x > 0, x, a * np.expm1(x)),
    "SOFTSIGN": lambda x, a, b: x / (1 + abs(x)),
    "SOFTPLUS": lambda x, a, b: a * np.log1p(np.exp(b * x)),
    "CLIP": lambda x, a, b: np.clip(x, a, b),
    "HARD_SIGMOID": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "SCALED_TANH": lambda x, a, b: a * np.tanh(b * x),
    "THRESHOLDED_RELU": lambda x, a, b: x * (x > a),
    "GELU_ERF": lambda x, a, b: x / 2 * (1 + erf(x / 2**0.5)),
    "GELU_TANH": lambda x, a, b: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
}


def test_activations(net):
    tensor = net.input(x := floats(3, 8))
    for kind in trt.ActivationType:
        layer, function = net.activation(tensor, kind), ACTIVATIONS[kind.name]
        net.check(out(layer), function(x, layer.alpha, layer.beta))
        net.check(out(layer, alpha=0.3, beta=0.7), function(x, 0.3, 0.7))
    net.check(out(net.activation(tensor, trt.ActivationType.SOFTPLUS)), np.log1p(np.exp(x)))


def test_unary(net):
    special = dict(RECIP=np.reciprocal, NEG=np.negative, ERF=erf, NOT=np.logical_not)
    values = dict(
        ACOSH=[1.5, 2.5], NOT=[True, False], ROUND=[0.5, 1.5], ISINF=[np.inf, 0], ISNAN=[np.nan, 0], SIGN=[-2.0, 0]
    )
    for op in trt.UnaryOperation:
        name = op.name.lower()
        function = special.get(op.name) or getattr(np, "arc" + name[1:] if name[0] == "a" and name != "abs" else name)
        x = np.array(values.get(op.name, [0.25, 0.6]), "?" if name == "not" else "f4")
        net.check(out(net.unary(net.input(x), op)), function(x))


def test_element_wise(net):
    a, b, p, q = (
        np.array([[-7, 7, 3]], "f4"),
        np.array([[2], [3]], "f4"),
        np.array([[True], [False]]),
        np.array([[True, False]]),
    )
    functions = "add multiply maximum minimum subtract divide power floor_divide"
    functions += " logical_and logical_or logical_xor equal greater less"
    numbers, truths = (net.input(a), net.input(b)), (net.input(p), net.input(q))
    for op, name in zip(trt.ElementWiseOperation, functions.split(), strict=True):
        tensors, arrays = (truths, (p, q)) if "logical" in name else (numbers, (a, b))
        net.check(out(net.elementwise(*tensors, op)), getattr(np, name)(*arrays))
    whole = net.input(a.astype("i4")), net.input(b.astype("i4"))
    net.check(out(net.elementwise(*whole, trt.ElementWiseOperation.FLOOR_DIV)), a // b)
    net.check(out(net.elementwise(*whole, trt.ElementWiseOperation.DIV)), np.trunc(a / b))
    assert net.check(out(net.elementwise(numbers[0], net.input(b.astype("f2")), SUM)), a + b).dtype == "f4"
    net.check(out(net.select(truths[0], *numbers)), np.where(p, a, b))
    net.check(out(net.parametric_relu(numbers[0], net.const([[0.5]], "f4"))), np.where(a > 0, a, a / 2))
    net.refused(net.elementwise(numbers[0], net.const([1], "f4"), SUM), "same number of axes")


def test_scale(net):
    tensor = net.input(x := abs(floats(2, 3, 4, 5)))
    shift, scale, power = (abs(floats(3, 1, 1, seed=seed)) for seed in range(3))
    net.check(out(net.scale(tensor, trt.ScaleMode.UNIFORM)), x)
    net.check(out(net.scale(tensor, trt.ScaleMode.UNIFORM, shift[0], scale[0])), x * scale[0] + shift[0])
    net.check(out(net.scale(tensor, trt.ScaleMode.CHANNEL, shift, scale, power)), (x * scale + shift) ** power)
    net.check(out(net.scale(tensor, trt.ScaleMode.ELEMENTWISE, x[0])), x + x[0])
    nothing = trt.Weights()
    net.check(out(net.scale_nd(tensor, trt.ScaleMode.CHANNEL, nothing, floats(5), nothing, 3)), x * floats(5))
    net.refused(net.scale(tensor, trt.ScaleMode.CHANNEL, floats(2)), "has 2 values, but must have 3")


def test_identity_cast_constant_and_fill(net):
    tensor = net.input(x := np.array([1.7, -2.2], "f4"))
    net.check(out(layer := net.identity(tensor)), x)
    layer.set_output_type(0, trt.int32)
    net.check(out(net.elementwise(out(layer), out(layer), SUM)), [2, -4])
    assert net.check(out(net.cast(tensor, trt.float16)), x.astype("f2")).dtype == "f2"
    net.check(out(net.constant((2, 1), x), shape=(1, 2)), x[None])
    fill = net.fill((4,), trt.FillOperation.LINSPACE)
    net.check(out(fill), [0, 1, 2, 3])
    net.check(out(fill, alpha=5.0, beta=-2.0, to_type=trt.int32), [5, 3, 1, -1])
    for index, values in enumerate([[2, 3], 7, [10, 1]]):
        fill.set_input(index, net.const(values, "i4"))
    net.check(out(fill), [[7, 8, 9], [17, 18, 19]])
    uniform = out(net.fill((900,), trt.FillOperation.RANDOM_UNIFORM, FLOAT), alpha=2.0, beta=4.0)
    uniform, normal = net.run(uniform, out(net.fill((900,), trt.FillOperation.RANDOM_NORMAL), alpha=5.0, beta=2.0))
    assert (
        2 <= uniform.min() < 2.1
        and 3.9 < uniform.max() <= 4
        and abs(normal.mean() - 5) < 0.3
        and abs(normal.std() - 2) < 0.3
    )


# ---- Products and reductions


def test_matrix_multiply_and_einsum(net):
    a, b, v = floats(2, 3, 4), floats(1, 5, 4), floats(2, 4)
    left, right, vector, op = net.input(a), net.const(b), net.input(v), trt.MatrixOperation
    net.check(out(net.matrix_multiply(left, op.NONE, right, op.TRANSPOSE)), a @ b.swapaxes(1, 2))
    net.check(out(net.matrix_multiply(left, op.TRANSPOSE, left, op.NONE)), a.swapaxes(1, 2) @ a)
    net.check(out(net.matrix_multiply(left, op.NONE, vector, op.VECTOR)), np.einsum("bij,bj->bi", a, v))
    net.check(out(net.matrix_multiply(vector, op.VECTOR, left, op.TRANSPOSE)), np.einsum("bij,bj->bi", a, v))
    net.check(out(net.matrix_multiply(vector, op.VECTOR, vector, op.VECTOR)), (v * v).sum(1))
    net.check(out(net.einsum([left, vector], "bij,bj->i")), np.einsum("bij,bj->i", a, v))
    net.refused(net.matrix_multiply(left, op.NONE, vector, op.TRANSPOSE), "same number of axes")


def test_reductions(net):
    tensor = net.input(x := floats(2, 3, 4, 5))
    for op, function in zip(trt.ReduceOperation, [np.sum, np.prod, np.max, np.min, np.mean], strict=False):
        net.check(out(net.reduce(tensor, op, 0b1010, op.value % 2)), function(x, (1, 3), keepdims=bool(op.value % 2)))
    best = net.topk(tensor, trt.TopKOperation.MIN, 2, 0b100)
    net.check(out(best), np.sort(x, 2)[:, :, :2])
    assert net.check(best.get_output(1), np.argsort(x, 2)[:, :, :2]).dtype == "i4"
    best.set_input(1, net.const(3, "i4"))
    net.check(out(best, op=trt.TopKOperation.MAX), -np.sort(-x, 2)[:, :, :3])
    net.check(out(net.softmax(tensor)), softmax(x, 1))
    net.check(out(net.softmax(tensor), axes=0b1000), softmax(x))
    net.check(out(net.softmax(matrix := net.input(x[0, 0]))), softmax(x[0, 0], 0))
    lengths = np.array([[1], [5], [2], [3]], "i4")
    net.check(
        out(net.ragged_softmax(matrix, net.input(lengths))), softmax(np.where(np.arange(5) < lengths, x[0, 0], -np.inf))
    )
    running = net.cumulative(tensor, net.const(-1, "i4"), trt.CumulativeOperation.SUM, True, True)
    net.check(out(running), np.cumsum(x[..., ::-1], -1)[..., ::-1] - x)
    net.refused(net.reduce(tensor, trt.ReduceOperation.SUM, 16, False), "1 << n")
    net.refused(net.topk(tensor, trt.TopKOperation.MAX, 1, 3), "one bit")


def test_the_logarithm_of_a_softmax_stays_finite(net):
    x = np.array([[0, -200, -1000], [-300, 0, 0]], "f4")
    probabilities = net.softmax(net.input(x))
    logarithms = out(net.unary(out(probabilities), trt.UnaryOperation.LOG))
    net.check(logarithms, x)
    net.check(out(probabilities, axes=0b10), softmax(x))
    net.check(logarithms, x - np.log([[1], [2]]))


def test_a_profiles_minimum_that_does_not_fit_is_a_warning(net):
    tensor, weights = net.input(x := floats(2, 5), [0, 1]), floats(5, 3)
    plain_matrix = trt.MatrixOperation.NONE
    product = net.matrix_multiply(tensor, plain_matrix, net.const(weights), plain_matrix)
    net.profile.set_shape("x0", (1, 1), (2, 5), (4, 5))
    net.check(out(product), x @ weights)
    assert "minimum does not fit" in net.api.said()
    net.profile.set_shape("x0", (1, 1), (2, 4), (4, 5))
    net.refused(product, "cannot be multiplied")


def test_a_cast_to_int8_with_a_range_asks_for_that_precision():
    net = Net(PythonApi(10))
    y = out(net.cast(net.input(x := floats(4) * 300), trt.int8))
    y.set_dynamic_range(-900, 900)
    np.testing.assert_allclose(net.run(y)[0], x, atol=900 / 127)


def test_normalization(net):
    tensor = net.input(x := floats(2, 6, 3, 4), [0])

    def normal(values, axes, epsilon=1e-5):
        return (values - values.mean(axes, keepdims=True)) / np.sqrt(values.var(axes, keepdims=True) + epsilon)

    for shape, axes in [((1, 1, 3, 4), (2, 3)), ((1, 6, 1, 1), (2, 3)), ((1, 6, 1, 1), (1,))]:
        scale, bias = floats(*shape), floats(*shape, seed=1)
        layer = net.normalization(tensor, net.const(scale), net.const(bias), sum(1 << axis for axis in axes))
        net.check(out(layer), normal(x, axes) * scale + bias)
    net.check(out(layer, epsilon=0.5), normal(x, 1, 0.5) * scale + bias)
    grouped = normal(x.reshape(2, 2, -1), 2).reshape(x.shape)
    net.check(
        out(net.normalization_v2(tensor, net.const(scale), net.const(bias), 0b1100), num_groups=2),
        grouped * scale + bias,
    )
    each = net.const(scale[:, :2])
    net.check(
        out(net.normalization(tensor, each, each, 0b1100), num_groups=2), (grouped + 1) * scale[:, :2].repeat(3, 1)
    )


def test_nms(net):
    boxes = np.array([[[0, 0, 2, 2], [0, 0, 2, 1.9], [5, 5, 6, 6]]] * 2, "f4")
    scores = np.array([[[0.5, 0.1], [0.6, 0.2], [0.3, 0.9]], [[0.8, 0], [0.1, 0], [0, 0.4]]], "f4")
    layer = net.nms(net.input(boxes), net.input(scores), net.const(5, "i4"))
    layer.set_input(3, net.const(0.5, "f4"))
    net.check(out(layer), [[0, 1, 2], [0, 0, 1], [0, 0, 2], [0, 1, 1], [1, 0, 0], [1, 1, 2]])
    net.check(layer.get_output(1), 6)
    net.check(out(layer, topk_box_limit=3), [[0, 1, 2], [0, 0, 1], [1, 0, 0], [1, 1, 2]])
    layer.set_input(4, net.const(0.7, "f4"))
    net.check(out(layer), [[0, 1, 2], [1, 0, 0]])


# ---- Movement


def test_shuffle(net):
    layer = net.shuffle(tensor := net.input(x := floats(2, 3, 4), [0]))
    net.check(out(layer), x)
    net.check(out(layer, first_transpose=(1, 0)), x.swapaxes(0, 1))
    net.check(
        out(layer, reshape_dims=(0, -1, 2), second_transpose=(2, 0, 1)),
        x.swapaxes(0, 1).reshape(3, -1, 2).transpose(2, 0, 1),
    )
    layer.set_input(1, out(net.shape(tensor)))
    net.check(out(layer), x.swapaxes(0, 1).reshape(2, 3, 4).transpose(2, 0, 1))
    assert plain(out(layer, reshape_dims=(12, 1, -1)).shape) == (-1, 12, 1) and layer.num_inputs == 1
    net.check(out(net.shuffle(net.input(floats(2, 0))), reshape_dims=(0, 5), zero_is_placeholder=False), floats(0, 5))
    layer.first_transpose = (0, 0, 1)
    net.refused(layer, "no order")
    layer.first_transpose, layer.reshape_dims = (0, 1, 2), (-1, -1, 2)
    net.refused(layer, "at most one")


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_slice(net, is_dynamic):
    tensor = net.input(x := floats(3, 5), [1] if is_dynamic else [])
    wide = dict(WRAP="wrap", CLAMP="edge", REFLECT="reflect", FILL="constant", STRICT_BOUNDS="constant")
    cuts = [(1, 2, 2), (4, 5, -1), (2, 3, 0), (0, 0, 1), (-2, 9, 1), (7, 6, -3), (6, 2, 1)]
    for mode, (start, size, stride) in itertools.product(trt.SampleMode, cuts):
        places = start + stride * np.arange(size)
        if mode.name == "STRICT_BOUNDS" and not ((places >= 0) & (places < 5)).all():
            continue
        layer = net.slice(tensor, (1, start), (2, size), (1, stride))
        if is_dynamic:
            layer.set_input(1, out(net.elementwise(out(net.shape(tensor)), net.const([-2, start - 5], "i8"), SUM)))
        layer.set_input(4, net.const(9, "f4"))
        padded = np.pad(x[1:] - 9, [(0, 0), (20, 20)], wide[mode.name]) + 9
        assert plain(out(layer, mode=mode).shape) == (2, size)
        net.check(out(layer), padded[:, places + 20])


def test_slice_expands_takes_axes_and_stays_in_bounds(net):
    tensor = net.input(x := floats(1, 5))
    net.check(out(net.slice(tensor, (0, 0), (3, 5), (0, 1))), x.repeat(3, 0))
    net.check(out(net.slice(tensor, (1,), (2,), (2,)), axes=(-1,)), x[:, 1:4:2])
    net.refused(net.slice(tensor, (0, 2), (1, 5), (1, 1)), "a size, not an end")
    net.refused(net.slice(tensor, (0,), (1,), (1,)), "must have 2")


def test_concatenation_padding_and_axes(net):
    tensor, matrix = net.input(x := floats(2, 3, 4, 5), [0]), net.input(x[0, 0])
    net.check(out(net.concatenation([tensor, tensor])), np.concatenate([x, x], 1))
    net.check(out(net.concatenation([matrix, matrix])), np.concatenate([x[0, 0]] * 2))
    net.check(out(net.concatenation([matrix] * 3), axis=-1), np.tile(x[0, 0], 3))
    net.check(out(net.padding_nd(tensor, (1, -2), (0, 3))), np.pad(x[..., 2:], [(0, 0), (0, 0), (1, 0), (0, 3)]))
    net.check(wider := out(net.unsqueeze(matrix, net.const([0, 2], "i4"))), x[0, 0][None, :, None])
    net.check(out(net.squeeze(wider, net.const([2], "i8"))), x[0, :1])
    assert net.check(out(net.shape(tensor)), x.shape).dtype == "i8"
    net.refused(net.padding_nd(tensor, (1,), (1,)), "two axes")


def test_gather_and_scatter(net):
    tensor, places = net.input(x := floats(2, 3, 4)), np.array([[2, 0], [-1, 1]], "i4")
    layer = net.gather(tensor, net.input(places), 2)
    net.check(out(layer), x[:, :, places])
    net.check(out(layer, num_elementwise_dims=1), [x[row][:, places[row]] for row in range(2)])
    each = np.argsort(x, 1).astype("i4")[:, :2]
    net.check(
        out(net.gather_v2(tensor, indices := net.input(each), trt.GatherMode.ELEMENT), axis=1), np.sort(x, 1)[:, :2]
    )
    net.check(out(net.gather_v2(tensor, rows := net.const([[1, 2]], "i4"), trt.GatherMode.ND)), x[1, 2][None])
    changed = x.copy()
    np.put_along_axis(changed, each, 7, 1)
    net.check(
        out(net.scatter(tensor, indices, net.const(np.full((2, 2, 4), 7), "f4"), trt.ScatterMode.ELEMENT), axis=1),
        changed,
    )
    changed = x.copy()
    changed[1, 2] = 0
    net.check(out(net.scatter(tensor, rows, net.const(np.zeros((1, 4)), "f4"), trt.ScatterMode.ND)), changed)


def test_one_hot_non_zero_and_reverse_sequence(net):
    places = net.input(ints(2, 0))
    net.check(out(net.one_hot(places, net.const([1, 5], "f4"), net.const(3, "i4"), 0)), [[1, 5], [1, 1], [5, 1]])
    assert net.check(out(net.non_zero(places)), [[0]]).dtype == "i4"
    layer = net.reverse_sequence(net.input(x := floats(3, 2, 2)), net.input(ints(3, 2)))
    net.check(out(layer), np.stack([x[::-1, 0], x[[1, 0, 2], 1]], 1))
    net.check(out(layer, batch_axis=2), np.stack([x[::-1, :, 0], x[[1, 0, 2], :, 1]], 2))


# ---- Quantisation


def test_quantize_and_dequantize(net):
    tensor = net.input(x := floats(3, 8) * 4)

    def round_trip(scale, to_type=trt.int8, **fields):
        scale = net.const(scale, "f4")
        return out(net.dequantize(out(net.quantize(tensor, scale, to_type), **fields), scale, FLOAT), **fields)

    net.check(out(net.quantize(tensor, net.const(0.03, "f4"))), np.clip(np.rint(x / np.float32(0.03)), -128, 127))
    net.check(round_trip([0.5, 0.25, 1], axis=0), np.rint(x / [[0.5], [0.25], [1]]) * [[0.5], [0.25], [1]])
    blocks = np.array([[0.5, 1]] * 3).repeat(4, 1)
    net.check(round_trip(blocks[:, ::4], trt.int4), np.clip(np.rint(x / blocks), -8, 7) * blocks)
    assert abs(net.check(round_trip(1, trt.fp8), x, 0.07) - x).max() > 0
    net.refused(net.quantize(tensor, net.const([1, 2, 3], "f4")), "axis must be set")
    packed = np.array([0x7F, 0x82], "u1")
    nibbles = out(net.constant((4,), trt.Weights(trt.int4, packed.ctypes.data, 4)))
    assert plain(nibbles.dtype) == trt.int4.value
    net.check(out(net.dequantize(nibbles, net.const(0.5, "f4"), FLOAT)), [-0.5, 3.5, 1, -4])


def test_dynamic_quantize(net):
    x = np.array([[6, -3, 0.5, 1.5, 24, 2, -12, 0]], "f4")
    layer = net.dynamic_quantize(net.input(x), 1, 4, trt.fp4, trt.fp8)
    layer.set_input(1, outer := net.const(0.5, "f4"))
    net.check(scales := out(net.dequantize(layer.get_output(1), outer, FLOAT)), [[1, 4]])
    net.check(out(net.dequantize(out(layer), scales, FLOAT)), x)


# ---- Sequences


def test_attention(net):
    q, k, v = floats(2, 4, 3, 8), floats(2, 2, 5, 8), floats(2, 2, 5, 8, seed=1)
    scores = q @ k.repeat(2, 1).swapaxes(2, 3)
    queries, keys = np.indices((3, 5))

    def attended(visible, added=0):
        return softmax(np.where(visible, scores + added, -np.inf)) @ v.repeat(2, 1)

    layer = net.attention(net.input(q), net.input(k), net.input(v), trt.AttentionNormalizationOp.SOFTMAX, False)
    net.check(out(layer), attended(True))
    net.check(out(layer, causal=True), attended(keys <= queries))
    net.check(out(layer, causal_kind=trt.CausalMaskKind.LOWER_RIGHT), attended(keys <= queries + 2))
    lengths, added = ints(4, 5)[:, None, None, None], floats(1, 1, 3, 5)
    net.check(
        out(layer, key_value_lengths=net.input(lengths.ravel()), mask=net.input(added)),
        attended(keys <= queries + lengths - 3, added),
    )
    net.check(out(layer, causal=False, mask=net.input(added > -1)), attended((keys < lengths) & (added > -1)))
    net.check(
        out(layer, norm_op=trt.AttentionNormalizationOp.NONE),
        scores * (keys < lengths) * (added > -1) @ v.repeat(2, 1),
        1e-4,
    )
    layer.query_form = trt.AttentionIOForm.PACKED_NHD
    net.refused(layer, "no packed form")


def test_rotary_embedding_and_cache_update(net):
    x, angles = floats(2, 2, 3, 4), floats(6, 2)
    places = np.array([[0, 1, 2], [3, 5, 4]], "i8")
    layer = net.rotary_embedding(tensor := net.input(x), net.const(np.cos(angles)), net.const(np.sin(angles)), True, 0)
    layer.set_input(3, net.input(places))
    turned = (x[..., 0::2] + 1j * x[..., 1::2]) * np.exp(1j * angles[places])[:, None]
    net.check(out(layer), np.stack([turned.real, turned.imag], -1).reshape(x.shape))
    cache = floats(2, 2, 6, 4)
    updated = out(net.kv_cache_update(net.input(cache), tensor, net.input(ints(0, 2)), trt.KVCacheMode.LINEAR))
    assert net.build(updated).get_aliased_input_tensor(updated.name) == "x2"
    cache[0, :, :3], cache[1, :, 2:5] = x
    net.check(updated, cache)


def test_mixture_of_experts(net):
    x, shares, chosen = floats(1, 3, 4), floats(1, 3, 2), np.array([[[0, 2], [1, 0], [2, 1]]], "i4")
    gate, up, down, bias = floats(3, 4, 4), floats(3, 4, 4, seed=1), floats(3, 4, 4, seed=2), floats(3, 4)
    layer = net.moe(net.input(x), net.input(chosen), net.input(shares))
    layer.set_gated_weights(*map(net.const, (gate, up, down)), trt.MoEActType.SILU)

    def expected(b=0, limit=np.inf, alpha=1, beta=0):
        g, u = (np.einsum("bsh,bskhi->bski", x, w[chosen]) + b for w in (gate, up))
        g, u = np.minimum(g, limit), np.clip(u, -limit, limit)
        return np.einsum(
            "bskh,bsk->bsh",
            np.einsum("bski,bskih->bskh", g / (1 + np.exp(-alpha * g)) * (u + beta), down[chosen]) + b,
            shares,
        )

    net.check(out(layer), expected(), 1e-4)
    layer.set_gated_biases(*[net.const(bias)] * 3)
    layer.set_swiglu_params(1.0, 1.7, 1.0)
    net.check(out(layer), expected(bias[chosen], 1, 1.7, 1), 1e-4)
    layer.quantization_block_shape = (1, 1, 1, 4)
    net.refused(layer, "static scale")


@pytest.mark.parametrize("op", trt.RNNOperation)
def test_rnn(api8, op):
    net, x, first, lengths = Net(api8, batch=2), floats(2, 4, 3), floats(2, 4, 2), ints(4, 2)
    layer = net.rnn_v2(net.input(x), 2, 2, 4, op)
    layer.direction, layer.hidden_state, layer.seq_lengths = (
        trt.RNNDirection.BIDIRECTION,
        net.input(first),
        net.input(lengths),
    )
    net.refused(layer, "is not set")
    gates = dict(LSTM="INPUT FORGET OUTPUT CELL", GRU="UPDATE RESET HIDDEN").get(op.name, "INPUT").split()
    values = {}
    for seed, (index, gate, is_w) in enumerate(itertools.product(range(4), gates, (True, False))):
        values[index, gate, is_w] = w, b = (
            floats(2, (3 if index < 2 else 4) if is_w else 2, seed=seed),
            floats(2, seed=seed),
        )
        layer.set_weights_for_gate(index, trt.RNNGateType[gate], is_w, w)
        layer.set_bias_for_gate(index, trt.RNNGateType[gate], is_w, b)

    def step(index, row, h, c):
        w, r = (
            [values[index, gate, is_w][0] @ (row if is_w else h) + values[index, gate, is_w][1] for gate in gates]
            for is_w in (True, False)
        )
        s = [1 / (1 + np.exp(-a - b)) for a, b in zip(w, r, strict=True)]
        if op.name == "LSTM":
            c = s[1] * c + s[0] * np.tanh(w[3] + r[3])
            return s[2] * np.tanh(c), c
        if op.name == "GRU":
            return (1 - s[0]) * np.tanh(w[2] + s[1] * r[2]) + s[0] * h, c
        return np.tanh(w[0] + r[0]) if op.name == "TANH" else np.maximum(w[0] + r[0], 0), c

    last = np.zeros_like(first)
    for level in (0, 2):
        y = np.zeros((2, 4, 4), "f4")
        for sample, back in np.ndindex(2, 2):
            h, c = first[sample, level + back], 0
            for time in range(lengths[sample])[:: 1 - 2 * back]:
                h, c = step(level + back, x[sample, time], h, c)
                y[sample, time, 2 * back : 2 * back + 2] = last[sample, level + back] = h
        x = y
    assert layer.num_outputs == 2 + (op.name == "LSTM")
    net.check(out(layer), x, 1e-4)
    net.check(layer.get_output(1), last, 1e-4)


# ---- Implicit batch, and misuse


def test_no_axis_counts_an_implicit_batch(api8):
    net, x, w, c = Net(api8, batch=3), floats(3, 2, 4, 4), floats(5, 2, 3, 3), floats(2, 4, 4)
    tensor, constant, op = net.input(x), net.const(c), trt.MatrixOperation.NONE
    places = np.argsort(floats(3, 4)).astype("i4")[:, :2]
    indices = net.input(places)
    assert (
        net.network.has_implicit_batch_dimension
        and constant.broadcast_across_batch
        and not tensor.broadcast_across_batch
    )
    for layer, fields, expected in [
        (net.convolution(tensor, 5, (3, 3), w), {}, convolve(x, w)),
        (net.pooling(tensor, trt.PoolingType.MAX, (2, 2)), {}, windows(x, (2, 2)).max((4, 5))),
        (net.fully_connected(tensor, 1, c), {}, (x * c).sum((1, 2, 3), keepdims=True)),
        (net.scale(tensor, trt.ScaleMode.CHANNEL, c[:, 0, 0]), {}, x + c[:, :1, :1]),
        (net.elementwise(tensor, constant, SUM), {}, x + c),
        (net.matrix_multiply(tensor, op, constant, op), {}, x @ c),
        (net.concatenation([tensor, constant]), {}, np.concatenate([x, np.stack([c] * 3)], 1)),
        (net.softmax(tensor), {}, softmax(x, 1)),
        (net.reduce(tensor, trt.ReduceOperation.SUM, 1, False), {}, x.sum(1)),
        (net.topk(tensor, trt.TopKOperation.MAX, 1, 2), {}, x.max(2, keepdims=True)),
        (
            net.shuffle(tensor),
            dict(first_transpose=(2, 0, 1), reshape_dims=(0, -1)),
            x.transpose(0, 3, 1, 2).reshape(3, 4, 8),
        ),
        (net.slice(tensor, (1, 0, 0), (1, 2, 4), (1, 2, 1)), {}, x[:, 1:, ::2]),
        (net.resize(tensor), dict(scales=[1, 2, 1]), x.repeat(2, 2)),
        (net.resize(tensor), dict(shape=(2, 4, 8)), x.repeat(2, 3)),
        (net.gather(tensor, net.const([3], "i4"), 1), {}, x[:, :, 3:]),
        (net.gather(constant, indices, 1), {}, [c[:, row] for row in places]),
        (net.gather(tensor, indices, 1), {}, [sample[:, row] for sample, row in zip(x, places, strict=True)]),
    ]:
        net.check(out(layer, **fields), expected)
    net.refused(net.shape(tensor), "EXPLICIT_BATCH")
    assert Net(api8).network.has_implicit_batch_dimension == 0


def test_a_cycle_and_wrong_sizes_name_the_layer(net):
    tensor = net.input(floats(1, 4, 5, 5))
    net.refused(net.convolution_nd(tensor, 2, (3, 3), floats(71)), "has 71 values, but must have 72")
    net.refused(net.convolution_nd(tensor, 2, (3, 3, 3, 3), floats(72)), "1 to 3 axes")
    net.refused(net.convolution_nd(net.input(floats(4, 5)), 2, (3, 3), floats(72)), "3 or more axes")
    net.refused(net.concatenation([tensor, net.input(floats(1, 4, 5, 6))]))
    first = net.identity(tensor)
    first.set_input(0, out(net.identity(out(first))))
    assert plain(out(first).shape) is None
    net.refused(first, "its own output")
    first.set_input(0, tensor)
    assert plain(out(first).shape) == (1, 4, 5, 5)
    assert net.identity(Net(net.api).input(floats(1))) is None and "another network" in net.api.said()


def test_an_rnn_with_a_wrong_state_or_endless_layers_is_refused(net):
    tensor = net.input(floats(2, 4, 3))
    net.refused(net.rnn_v2(tensor, 2**31 - 1, 2, 4, trt.RNNOperation.GRU), "at most 1024 layers")
    layer = net.rnn_v2(tensor, 1, 2, 4, trt.RNNOperation.GRU)
    layer.hidden_state = net.input(floats(2))
    net.refused(layer, "2 or more axes")
