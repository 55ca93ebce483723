import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from serving import dense_case, write_model

import camshaft
from camshaft import errors

# A batch that is not full then runs only when the batcher is closed.
PATIENT = 600_000


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    return camshaft.build(write_model(tmp_path_factory.mktemp("models"), "dense"), max_batch=8)


def check(outputs, inputs, want):
    np.testing.assert_allclose(outputs["y"], want, atol=1e-5)
    np.testing.assert_array_equal(outputs["echo"], inputs["id"])


def test_requests_are_merged_and_long_ones_split(dense):
    rng = np.random.default_rng(1)
    cases = [dense_case(rng, rows) for rows in (1, 3, 4, 21, 3)]
    with camshaft.Batcher(dense, max_delay_ms=PATIENT) as batcher:
        assert (batcher.max_batch, batcher.obstacle) == (8, None)
        futures = [batcher.submit(inputs) for inputs, _ in cases]
        for future, case in zip(futures, cases, strict=True):
            check(future.result(30), *case)
        assert batcher.counts == camshaft.BatcherCounts(5, 0, 0, batches=4, rows=32, pending=0)


@pytest.mark.parametrize("workers", [1, 3])
def test_each_thread_gets_its_own_answers(dense, workers):
    def client(seed):
        rng = np.random.default_rng(seed)
        for _ in range(40):
            inputs, want = dense_case(rng, int(rng.choice([1, 1, 2, 5, 19])))
            check(batcher.run(inputs), inputs, want)

    with camshaft.Batcher(dense, workers=workers) as batcher, ThreadPoolExecutor(12) as pool:
        list(pool.map(client, range(12)))


def test_a_bad_request_does_not_spoil_its_batch(dense):
    rng = np.random.default_rng(2)
    cases = [dense_case(rng, 1) for _ in range(8)]
    cases[5][0]["id"][0] = 8
    with camshaft.Batcher(dense, max_delay_ms=PATIENT) as batcher:
        with pytest.raises(errors.InvalidArgumentError, match="'x'"):
            batcher.submit({"x": np.zeros((1, 7), np.float32), "id": [0]})
        with pytest.raises(errors.InvalidArgumentError, match="'id'"):
            batcher.submit({"x": np.zeros((2, 8), np.float32), "id": [0]})
        futures = [batcher.submit(inputs) for inputs, _ in cases]
        assert isinstance(futures.pop(5).exception(30), errors.IndexOutOfRangeError)
        for future, case in zip(futures, cases[:5] + cases[6:], strict=True):
            check(future.result(30), *case)


def test_a_full_queue_refuses_and_closing_answers_the_rest(dense):
    inputs, want = dense_case(np.random.default_rng(3), 1)
    batcher = camshaft.Batcher(dense, max_delay_ms=PATIENT, max_queue=2)
    futures = [batcher.submit(inputs) for _ in range(2)]
    with pytest.raises(errors.BusyError):
        batcher.submit(inputs)
    batcher.close()
    for future in futures:
        check(future.result(0), inputs, want)
    with pytest.raises(errors.CancelledError):
        batcher.run(inputs)


def test_a_batcher_may_be_dropped_while_it_works(dense):
    inputs, want = dense_case(np.random.default_rng(4), 1)
    futures = [camshaft.Batcher(dense, max_delay_ms=5).submit(inputs) for _ in range(5)]
    gc.collect()
    for future in futures:
        check(future.result(30), inputs, want)


def test_a_callback_that_waits_for_its_own_batcher_is_refused(dense):
    def wait_again(_):
        try:
            batcher.run(inputs)
        except errors.InvalidArgumentError as error:
            refusals.append(str(error))

    inputs, refusals = dense_case(np.random.default_rng(5), 1)[0], []
    with camshaft.Batcher(dense, max_delay_ms=PATIENT) as batcher:
        batcher.submit(inputs).add_done_callback(wait_again)
    assert "submit" in refusals[0]


def test_rows_that_affect_each_other_are_merged_only_on_request(tmp_path):
    engine = camshaft.build(write_model(tmp_path, "centred"), max_batch=2)
    rows = np.array([[[1, 2]], [[3, 6]]], np.float32)
    with camshaft.Batcher(engine, max_delay_ms=PATIENT) as batcher:
        assert "ReduceMean" in batcher.obstacle
        assert [f.result(30)["y"].tolist() for f in list(map(batcher.submit, rows))] == [[[0, 0]], [[0, 0]]]
    with camshaft.Batcher(engine, max_delay_ms=PATIENT, batching="always") as batcher:
        assert [f.result(30)["y"].tolist() for f in list(map(batcher.submit, rows))] == [[[-1, -2]], [[1, 2]]]


def test_large_rows_reach_their_own_places(tmp_path):
    rows = np.random.default_rng(6).standard_normal((7, 20_000)).astype(np.float32)
    engine = camshaft.build(write_model(tmp_path, "scaled"), min_shapes="x:1x20000", max_shapes="x:4x20000")
    parts = np.split(rows, [1, 2])
    with camshaft.Batcher(engine, max_delay_ms=PATIENT) as batcher:
        futures = [batcher.submit({"x": part, "gain": [2.0]}) for part in parts]
    np.testing.assert_array_equal(np.concatenate([future.result(0)["y"] for future in futures]), 2 * rows)


def test_only_equal_lengths_and_shared_inputs_are_merged(tmp_path):
    shapes = {"min_shapes": "x:4x1", "opt_shapes": "x:4x4", "max_shapes": "x:8x9"}
    engine = camshaft.build(write_model(tmp_path, "scaled"), **shapes)
    requests = [(3, 2.0), (5, 2.0), (3, 7.0), (3, 2.0)]
    with camshaft.Batcher(engine, max_delay_ms=PATIENT) as batcher:
        futures = [batcher.submit({"x": np.full((1, t), k), "gain": [gain]}) for k, (t, gain) in enumerate(requests)]
    assert [f.result(0)["y"].tolist() for f in futures] == [[[k * gain] * t] for k, (t, gain) in enumerate(requests)]
    assert batcher.counts.batches == 3


def test_a_forked_child_is_told_to_make_its_own(tmp_path):
    script = f"""
import os, signal, camshaft, numpy as np
engine = camshaft.build({str(write_model(tmp_path, "dense"))!r}, max_batch=8, device="cpu")
inputs = [np.zeros([1, *info.shape[1:]], info.dtype) for info in engine.inputs]
batcher = camshaft.Batcher(engine)
batcher.run(inputs)
if os.fork():
    raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(20)
camshaft.Batcher(engine).run(inputs)
try:
    batcher.run(inputs)
except camshaft.Error as error:
    print(error)
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60, env=environment)
    assert done.returncode == 0 and "make one in each process" in done.stdout, done.stderr
