"""If, Loop, Scan, sequences and functions, with sizes that only a run knows."""

import numpy as np
import pytest
from onnx_models import assert_matches, build, floats, integers, model, run

import camshaft

NUMBERS = {"zero": np.int64(0), "one": np.int64(1), "first": integers(0), "ones": integers(1), "yes": np.bool_(True)}

SQUEEZE_IF_ONE = """s = Shape(x) n = Gather(s, zero) c = Equal(n, one)
    z = If(c) <then_branch = t () => (a) { a = Squeeze(x, first) }, else_branch = e () => (b) { b = Identity(x) }>"""


def test_branches_of_different_shapes():
    text = """(float[N,3] x, bool c) => (y) {
        z = If(c) <then_branch = t () => (a) { a = Concat<axis=0>(x, x) }, else_branch = e () => (b) { b = Neg(x) }>
        y = Softmax<axis=0>(z) }"""
    assert_matches(model(text), *([floats(n, 3), np.array(c)] for n in (1, 4) for c in (True, False)))


def test_branches_of_different_ranks_that_a_later_node_reconciles():
    proto = model(
        f"(float[N,3] x) => (y) {{ {SQUEEZE_IF_ONE} m = Softmax<axis=0>(z) y = Flatten<axis=0>(m) }}", **NUMBERS
    )
    assert_matches(proto, [floats(1, 3)], [floats(4, 3)])


def test_a_branch_that_the_rest_of_the_graph_cannot_follow_fails_only_when_taken():
    proto = model(f"(float[N,3] x) => (y) {{ {SQUEEZE_IF_ONE} y = Transpose<perm=[1,0]>(z) }}", **NUMBERS)
    assert_matches(proto, [floats(2, 3)], [floats(4, 3)])
    with pytest.raises(camshaft.errors.InvalidArgumentError):
        run(build(proto), floats(1, 3))


def test_an_output_lacks_the_axis_that_a_branch_squeezes():
    proto = model(f"(float[N,3] x) => (z) {{ {SQUEEZE_IF_ONE} }}", **NUMBERS)
    assert_matches(proto, [floats(2, 3)], min_shapes="x:2x3", max_shapes="x:4x3")
    for options in ({"max_batch": 4}, {"opt_shapes": "x:1x3", "max_shapes": "x:4x3"}):
        assert_matches(proto, [floats(1, 3)], [floats(3, 3)], **options)


def test_an_output_cannot_otherwise_change_its_rank():
    text = """(float[2,3] x, bool c) => (z) {
        z = If(c) <then_branch = t () => (a) { a = Reshape(x, flat) }, else_branch = e () => (b) { b = Neg(x) }> }"""
    engine = build(model(text, flat=integers(6)))
    assert run(engine, floats(2, 3), np.array(True))[0].shape == (6,)
    with pytest.raises(camshaft.Error, match="z_node.*another rank"):
        run(engine, floats(2, 3), np.array(False))


def test_many_rank_changes_in_a_row_take_no_time():
    steps = "".join(
        f"""c{k} = Equal(n, one) z{k} = If(c{k}) <then_branch = t () => (a{k}) {{ a{k} = Squeeze(x{k}, first) }},
            else_branch = e () => (b{k}) {{ b{k} = Identity(x{k}) }}> x{k + 1} = Reshape(z{k}, s) """
        for k in range(40)
    )
    proto = model(f"(float[N,3] x0) => (x40) {{ s = Shape(x0) n = Gather(s, zero) {steps} }}", **NUMBERS)
    assert_matches(proto, [floats(1, 3)], [floats(5, 3)])


def test_an_unsupported_node_in_a_branch_is_reported():
    text = """(float[1] x, bool c) => (y) {
        y = If(c) <then_branch = t () => (a) { a = Neg(x) }, else_branch = e () => (b) { b = Fancy(x) }> }"""
    with pytest.raises(camshaft.errors.UnsupportedError, match="Fancy"):
        build(model(text))


def test_a_loop_whose_state_grows_and_whose_exit_depends_on_data():
    text = """(float[N] x, int64 most) => (y, sums) {
        y, sums = Loop(most, yes, x) <body = b (int64 i, bool c, float[?] v) => (bool go, float[?] next, float sum) {
            next = Concat<axis=0>(v, v) a = Abs(next) sum = ReduceSum<keepdims=0>(a) go = Less(sum, limit) }> }"""
    sets = ([floats(n), np.array(most)] for n, most in [(1, 9), (3, 2), (50, 5)])
    assert_matches(model(text, limit=np.float32(20), **NUMBERS), *sets)


def test_a_loop_of_no_iterations():
    text = """(float[2] x, int64 most) => (y, rows) {
        y, rows = Loop(most, "", x) <body = b (int64 i, bool c, float[2] v) => (bool go, float[2] next, float[2] row) {
            go = Identity(c) next = Add(v, v) row = Neg(v) }> }"""
    assert_matches(model(text), [floats(2), np.array(0)], [floats(2), np.array(3)])


def test_a_sequence_collected_in_a_loop_over_a_dynamic_axis():
    text = """(float[N,3] x) => (y) { s = Shape(x) n = Gather(s, zero) empty = SequenceEmpty()
        all = Loop(n, yes, empty) <body = b (int64 i, bool c, seq(float[?,3]) old) => (bool go, seq(float[?,3]) more) {
            go = Identity(c) start = Unsqueeze(i, first) end = Add(start, ones) row = Slice(x, start, end)
            r = Tanh(row) more = SequenceInsert(old, r) }>
        y = ConcatFromSequence<axis=1>(all) }"""
    assert_matches(model(text, **NUMBERS), [floats(1, 3)], [floats(5, 3)])


def test_tensors_of_different_lengths_collected_in_a_loop_and_concatenated():
    text = """(float[N,5] x) => (y) { s = Shape(x) n = Gather(s, zero) start = SequenceConstruct(ends)
        all = Loop(n, yes, start) <body = b (int64 i, bool c, seq(float[?]) old) => (bool go, seq(float[?]) new) {
            go = Identity(c) row = Gather(x, i) keep = Greater(row, ends) kept = Compress(row, keep)
            new = SequenceInsert(old, kept) }>
        y = ConcatFromSequence<axis=0>(all) }"""
    assert_matches(model(text, ends=np.float32([0]), **NUMBERS), [floats(1, 5)], [floats(6, 5)])


def test_a_sequence_of_dynamic_length():
    text = """(float[N,3] x, int64 k) => (y, n, z) { rows = SplitToSequence<keepdims=0>(x, one) n = SequenceLength(rows)
        y = SequenceAt(rows, k) fewer = SequenceErase(rows, zero) more = SequenceInsert(fewer, y, k)
        z = ConcatFromSequence<axis=1, new_axis=1>(more) }"""
    assert_matches(model(text, **NUMBERS), [floats(3, 3), np.array(1)], [floats(5, 3), np.array(-2)])


def test_a_sequence_of_unlike_tensors():
    text = """(float[N,7] x) => (y, z) { parts = SplitToSequence<axis=1>(x, three)
        mapped = SequenceMap(parts) <body = b (float[?,?] p) => (float[?,?] q) { q = Softmax(p) }>
        y = ConcatFromSequence<axis=1>(mapped) z = SequenceAt(parts, one) }"""
    assert_matches(model(text, three=np.int64(3), **NUMBERS), [floats(2, 7)])


def test_a_scan_backward_along_an_inner_dynamic_axis():
    text = """(float[2] h, float[2,T] x) => (last, all) {
        last, all = Scan(h, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
            scan_output_axes=[1], scan_output_directions=[1],
            body = b (float[2] s, float[2] v) => (float[2] next, float[2] row) {
                next = Add(s, v) row = Tanh(next) }> }"""
    assert_matches(model(text), [floats(2), floats(2, 1)], [floats(2), floats(2, 6)])


FUNCTION = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'


def test_functions_pass_attributes_on_and_have_defaults():
    text = f"""(float[N] x) => (y, z) {{ y = local.Outer<slope=0.5>(x) z = local.Inner(x) }}
        {FUNCTION} Outer <slope> (a) => (b) {{ x = Neg(a) b = local.Inner<leak: float = @slope>(x) }}
        {FUNCTION} Inner <leak: float = 0.25> (a) => (b) {{ b = LeakyRelu<alpha: float = @leak>(a) }}"""
    y, z = run(build(model(text)), np.float32([-4, 4]))
    assert y.tolist() == [4, -2] and z.tolist() == [-1, 4]


def test_a_function_that_calls_itself_is_refused():
    text = f"""(float[1] x) => (y) {{ y = local.Forever(x) }}
        {FUNCTION} Forever (a) => (b) {{ c = local.Forever(a) d = local.Forever(a) b = Add(c, d) }}"""
    with pytest.raises(camshaft.Error, match="call themselves"):
        build(model(text))
