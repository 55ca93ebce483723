"""Random operators draw new numbers in each run, trip and call, and a seed repeats them."""

import numpy as np
import pytest
from onnx_models import build, floats, model, run

import camshaft

NORMAL = "(float[N,64] x) => (y) {{ y = RandomNormalLike{}(x) }}"


def draws(context, runs=3):
    return np.stack([context.run(floats(1, 64))["y"][0].copy() for _ in range(runs)])


def are_distinct(rows):
    return len(np.unique(rows, axis=0)) == len(rows)


def test_each_run_and_each_context_draws_its_own():
    engine = build(model(NORMAL.format("")))
    assert are_distinct(np.concatenate([draws(engine.create_context()), draws(engine.create_context())]))


def test_the_seed_of_a_node_repeats_its_runs():
    first, second, other = (draws(build(model(NORMAL.format(f"<seed={s}>"))).create_context()) for s in (1.0, 1.0, 2.0))
    np.testing.assert_array_equal(first, second)
    assert are_distinct(np.concatenate([first, other]))


def test_the_seed_of_a_context_repeats_its_runs():
    context = build(model(NORMAL.format(""))).create_context()
    first, other, second = (context.set_seed(seed) or draws(context) for seed in (5, 6, 5))
    np.testing.assert_array_equal(first, second)
    assert are_distinct(np.concatenate([first, other]))


@pytest.mark.parametrize("seed", ["", ", seed=1.0"])
@pytest.mark.parametrize("trips", [3, 200])
def test_each_trip_of_nested_loops_draws_its_own(trips, seed):
    text = f"""(bool go) => (y) {{ y = Loop(n, yes) <body = outer (int64 i, bool c) => (bool d, float[2,4] rows) {{
        d = Identity(c) rows = Loop(two, go) <body = inner (int64 j, bool e) => (bool f, float[4] row) {{
            f = Identity(e) row = RandomUniform<shape=[4]{seed}>() }}> }}> }}"""
    (y,) = run(build(model(text, n=np.int64(trips), two=np.int64(2), yes=np.bool_(True))), np.array(True))
    assert y.shape == (trips, 2, 4) and are_distinct(y.reshape(-1, 4))


def test_each_call_of_a_function_draws_its_own():
    text = """(float[8] x) => (y, z) { y = local.Draw(x) z = local.Draw(x) }
        <domain: "local", opset_import: ["" : 18]> Draw (a) => (b) { b = RandomUniformLike(a) }"""
    assert are_distinct(np.stack(run(build(model(text)), floats(8))))


def test_each_sample_of_a_freed_batch_draws_its_own():
    text = "(float[1,8] x) => (y, z) { r = RandomNormal<shape=[1,8]>() y = Add(x, r) z = RandomUniformLike(x) }"
    assert all(map(are_distinct, run(build(model(text), max_batch=4), np.zeros((4, 8), "f"))))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_numbers_have_their_distributions(precision):
    text = """(float[20000] p) => (uniform, normal, coins, picks) {
        uniform = RandomUniformLike<low=1.0, high=3.0, seed=1.0>(p) normal = RandomNormalLike<scale=2.0, seed=2.0>(p)
        coins = Bernoulli<seed=3.0>(p) picks = Multinomial<sample_size=20000, seed=4.0>(logits) }"""
    engine = build(model(text, logits=np.log(np.float32([[0.2, 0.8]]))), precision=precision)
    uniform, normal, coins, picks = run(engine, np.full(20000, 0.3, "f"))
    assert uniform.min() >= 1 and uniform.max() <= 3
    found = [uniform.mean(), uniform.var(), normal.mean(), normal.std(), coins.mean(), picks.mean()]
    np.testing.assert_allclose(found, [2, 1 / 3, 0, 2, 0.3, 0.8], atol=0.04)


def test_verify_draws_the_same_numbers_on_both_sides():
    assert camshaft.verify(model(NORMAL.format("")), samples=[{"x": floats(2, 64)}, {"x": floats(3, 64)}])["ok"]


def test_uniform_numbers_stay_below_high_in_a_narrow_type():
    (y,) = run(build(model("() => (y) { y = RandomUniform<dtype=10, shape=[50000]>() }")))
    assert 0.999 < y.max() < 1 and y.min() >= 0


def test_timing_kernels_uses_up_no_numbers():
    context = build(model(NORMAL.format(""))).create_context()
    context.set_seed(5)
    expected = draws(context)
    context.set_seed(5)
    for row in expected:
        assert context.time_kernels(floats(1, 64), repeats=3)
        np.testing.assert_array_equal(draws(context, 1)[0], row)
