"""Loops, conditionals and assertions that are made of layers, in Python and in C++."""

import numpy as np
import onnxruntime
import pytest
from tensorrt_apis import Net, api_fixture, floats, out, plain

import camshaft.tensorrt as trt

api = api_fixture(10)
SUM = trt.ElementWiseOperation.SUM


@pytest.fixture
def net(api):
    return Net(api)


def test_loop_with_a_count_and_each_kind_of_output(net):
    tensor, loop = net.input(x := floats(2, 4), [0]), net.loop()
    loop.add_trip_limit(net.const(4, "i4"), trt.TripLimit.COUNT)
    total = loop.add_recurrence(out(net.reduce(tensor, trt.ReduceOperation.MAX, 2, False)))
    following = out(net.elementwise(out(total), out(loop.add_iterator(tensor, 1, True)), SUM))
    last = loop.add_loop_output(out(total), trt.LoopOutput.LAST_VALUE)
    assert plain(following.shape) == (-1,) and net.build(out(last)) is None and "set its input 1" in net.api.said()
    total.set_input(1, following)
    sums = x.max(1, keepdims=True) + np.cumsum(x[:, ::-1], 1)
    net.check(out(last), sums[:, -1])
    for kind, axis, expected in [("CONCATENATE", 1, np.pad(sums, [(0, 0), (0, 1)])), ("REVERSE", 0, sums.T[::-1])]:
        stacked = loop.add_loop_output(following, trt.LoopOutput[kind], axis)
        stacked.set_input(1, net.const(expected.shape[axis], "i4"))
        net.check(out(stacked), expected)


@pytest.mark.parametrize(("start", "steps"), [(6, 8), (1, 0)])
def test_a_while_loop_around_a_conditional(net, start, steps):
    def op(a, name, b):
        return out(net.elementwise(a, net.const(b, "i4") if isinstance(b, int) else b, trt.ElementWiseOperation[name]))

    loop, conditional = net.loop(), net.if_conditional()
    number, count = loop.add_recurrence(net.input(np.int32(start))), loop.add_recurrence(net.const(0, "i4"))
    loop.add_trip_limit(op(out(number), "GREATER", 1), trt.TripLimit.WHILE)
    conditional.set_condition(op(op(op(out(number), "DIV", 2), "PROD", 2), "EQUAL", out(number)))
    inner = out(conditional.add_input(out(number)))
    number.set_input(1, out(conditional.add_output(op(inner, "DIV", 2), op(op(inner, "PROD", 3), "SUM", 1))))
    count.set_input(1, op(out(count), "SUM", 1))
    net.check(out(loop.add_loop_output(out(count), trt.LoopOutput.LAST_VALUE)), steps)


def test_a_loop_that_carries_nothing_keeps_its_shape_and_can_be_saved(net, tmp_path):
    loop = net.loop()
    loop.add_trip_limit(net.const(2, "i4"), trt.TripLimit.COUNT)
    rows = out(loop.add_loop_output(out(loop.add_iterator(net.input(x := floats(2, 3)))), trt.LoopOutput.REVERSE))
    net.check(rows, x[::-1])
    assert plain(net.build(rows).get_tensor_shape(rows.name)) == (2, 3)
    net.network.save_as_onnx(path := str(tmp_path / "loop.onnx"))
    assert (onnxruntime.InferenceSession(path).run(None, net.feeds)[0] == x[::-1]).all()


def shapes_before_the_run(net, *tensors):
    context = net.build(*tensors).create_execution_context()
    assert all(context.set_input_shape(name, array.shape) for name, array in net.feeds.items())
    for tensor in tensors:
        net.network.unmark_output(tensor)
    return [plain(context.get_tensor_shape(tensor.name)) for tensor in tensors]


@pytest.mark.parametrize("ends_early", [False, True])
def test_the_shapes_of_a_loops_outputs_follow_from_the_inputs_shapes(net, ends_early):
    steps, loop = net.input(x := floats(4, 3), [0, 1]), net.loop()
    length = out(net.gather(out(net.shape(steps)), net.const(0, "i4"), 0))
    loop.add_trip_limit(net.input(np.int32(2)) if ends_early else length, trt.TripLimit.COUNT)
    total = loop.add_recurrence(net.input(start := floats(3), [0]))
    total.set_input(1, following := out(net.elementwise(out(total), out(loop.add_iterator(steps)), SUM)))
    last = out(loop.add_loop_output(out(total), trt.LoopOutput.LAST_VALUE))
    stacked = loop.add_loop_output(following, trt.LoopOutput.CONCATENATE)
    stacked.set_input(1, length)
    assert shapes_before_the_run(net, last, out(stacked)) == [(3,), (4, 3)]
    sums = (start + np.cumsum(x, 0))[: 2 if ends_early else 4]
    net.check(last, sums[-1])
    net.check(out(stacked), np.pad(sums, [(0, 4 - len(sums)), (0, 0)]))


def test_nested_loops(net):
    outer, inner, tensor = net.loop(), net.loop(), net.input(x := floats(2, 3))
    outer.add_trip_limit(net.const(2, "i4"), trt.TripLimit.COUNT)
    inner.add_trip_limit(net.input(np.int32(3)), trt.TripLimit.COUNT)
    total = inner.add_recurrence(net.const(0, "f4"))
    total.set_input(1, out(net.elementwise(out(total), out(inner.add_iterator(out(outer.add_iterator(tensor)))), SUM)))
    sums = outer.add_loop_output(
        out(inner.add_loop_output(out(total), trt.LoopOutput.LAST_VALUE)), trt.LoopOutput.CONCATENATE
    )
    sums.set_input(1, net.const(2, "i4"))
    net.check(out(sums), x.sum(1))


@pytest.mark.parametrize("is_true", [False, True])
def test_only_the_chosen_branch_runs(net, is_true):
    conditional = net.if_conditional()
    conditional.set_condition(net.input(np.bool_(is_true)))
    inner = out(conditional.add_input(net.input(x := floats(3))))
    picked = out(net.gather(inner, net.input(np.array([1 if is_true else 99], "i4")), 0))
    net.check(out(conditional.add_output(picked, inner)), x[1:2] if is_true else x)


def test_assertion(net):
    tensor = net.input(x := floats(3), [0])
    is_four = out(net.elementwise(out(net.shape(tensor)), net.const([4], "i8"), trt.ElementWiseOperation.EQUAL))
    net.assertion(out(net.unary(is_four, trt.UnaryOperation.NOT)), "not four")
    net.check(y := out(net.identity(tensor)), x)
    assert shapes_before_the_run(net, y) == [(3,)]
    net.feeds["x0"] = floats(4)
    with pytest.raises(AssertionError, match="not four"):
        net.run(y)
    net.assertion(net.const(False), "never")
    assert net.build() is None and "never" in net.api.said()


def test_an_assertion_about_values(net):
    net.assertion(
        out(net.elementwise(net.input(floats(2)), net.const([50], "f4"), trt.ElementWiseOperation.LESS)), "big"
    )
    net.check(y := out(net.identity(net.input(x := floats(3)))), x)
    net.feeds["x0"][1] = 99
    with pytest.raises(AssertionError, match="big"):
        net.run(y)
