import ctypes
import gc
import itertools
import logging
import os
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import small_models as models
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from small_models import dense_answer, dense_input, dense_model

import camshaft
from camshaft import errors, onnx_backend


def test_builds_saves_loads_and_runs(dense_path, tmp_path):
    engine = camshaft.build(dense_path, max_batch=8, metadata={"owner": "é"})
    assert engine.inputs == (camshaft.TensorInfo("x", "float32", (-1, 32)),)
    assert engine.profiles[0]["x"] == ((1, 32), (8, 32), (8, 32))
    engine.save(tmp_path / "dense.plan")
    assert camshaft.check(tmp_path / "dense.plan")["verdict"] == "runs"
    assert camshaft.inspect(tmp_path / "dense.plan")["metadata"]["owner"] == "é"
    x = dense_input(5)
    for loaded in (camshaft.load(tmp_path / "dense.plan"), camshaft.load(engine.serialize())):
        for inputs in ({"x": x}, [x], x):
            assert_allclose(loaded.run(inputs)["y"], dense_answer(x), atol=1e-5)


def test_takes_arrays_however_they_lie_in_memory():
    engine = camshaft.build(dense_model(), device="cpu")

    @settings(max_examples=40, deadline=None, derandomize=True)
    @given(st.integers(0, 9), st.sampled_from(["<f4", ">f4", "f8"]), st.sampled_from("CF"), st.sampled_from([1, 2, -1]))
    def check(batch, dtype, order, step):
        x = np.array(dense_input(batch), dtype, order=order)[::step]
        x.flags.writeable = False
        assert_allclose(engine.run(x)["y"], dense_answer(x), atol=1e-5)

    check()


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"idz": np.zeros(1, np.int64)}, r"\['ids'\].*\['idz'\]"),
        ({"ids": np.array([1.5])}, "'ids' takes int64"),
        ({"ids": np.array(["1"])}, "'ids' takes int64"),
        ({"ids": None}, "'ids' takes int64"),
        ({"ids": np.zeros((1, 1), np.int64)}, "'ids'"),
        ({"ids": np.zeros(9, np.int64)}, "'ids'.*9"),
    ],
)
def test_a_bad_input_is_named_and_spoils_nothing(inputs, words):
    engine = camshaft.build(models.lookup_model(), max_batch=8)
    with pytest.raises(errors.InvalidArgumentError, match=words):
        engine.run(inputs)
    assert_array_equal(engine.run({"ids": [3, -1]})["rows"], models.WEIGHTS[[3, -1]])


def test_each_kind_of_failure_has_its_class(tmp_path):
    with pytest.raises(IndexError, match="/Gather"):
        camshaft.build(models.lookup_model()).run({"ids": [32]})
    with pytest.raises(OSError, match="absent.onnx"):
        camshaft.build(tmp_path / "absent.onnx")
    with pytest.raises(errors.InvalidPlanError):
        camshaft.load(dense_model())
    with pytest.raises(TypeError, match="did you mean 'precision'"):
        camshaft.build(dense_model(), precison="fp16")
    with pytest.raises(ValueError, match="fp16"):
        camshaft.build(dense_model(), precision="half-ish")
    assert camshaft.check(b"nonsense")["verdict"] == "refused"


def test_fills_the_outputs_that_it_is_given():
    engine = camshaft.build(models.pair_model())
    a, b, total = np.ones((2, 3), np.float32), np.full((2, 3), 2, np.float32), np.zeros((2, 3), np.float32)
    outputs = engine.run([a, b], {"sum": total})
    assert outputs["sum"] is total and (total == 3).all() and outputs["less"].all()
    for wrong in (np.zeros((1, 3), np.float32), np.zeros((2, 3)), np.zeros((3, 2), np.float32).T):
        with pytest.raises(ValueError, match="'sum'"):
            engine.run([a, b], {"sum": wrong})


def test_sizes_from_data_and_from_values():
    engine = camshaft.build(models.nonzero_model())
    first = engine.run(np.array([0, 1, 0, 0, 2]))["places"]
    assert engine.run(np.zeros(5))["places"].shape == (1, 0)
    assert engine.run(np.ones(5))["places"].tolist() == [[0, 1, 2, 3, 4]]
    assert first.tolist() == [[1, 4]]
    assert camshaft.build(models.expand_model()).run([[7], [2, 3]])["y"].tolist() == [[7] * 3] * 2


def test_a_run_takes_the_profile_that_fits():
    profiles = [{"x": ((low, 32), (high, 32), (high, 32))} for low, high in ((1, 2), (6, 8))]
    engine = camshaft.build(dense_model(), profiles=profiles)
    for batch in (7, 1, 8):
        assert_allclose(engine.run(dense_input(batch))["y"], dense_answer(dense_input(batch)), atol=1e-5)
    with pytest.raises(ValueError, match="'x'"):
        engine.run(dense_input(4))


class Foreign:
    """An array of a library that camshaft knows only through DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    __dlpack__ = None


def test_dlpack_both_ways():
    engine = camshaft.build(dense_model())
    x, y = dense_input(3), np.zeros((3, 16), np.float32)
    engine.run(Foreign(x), {"y": Foreign(y)})
    assert_allclose(y, dense_answer(x), atol=1e-5)
    with pytest.raises(ValueError, match="not contiguous"):
        engine.run(Foreign(np.asfortranarray(x)))
    with pytest.raises(ValueError, match="float64"):
        engine.run(Foreign(x.astype(float)))

    ours = camshaft.DeviceArray(engine._device, (3, 16), "float32")
    engine.run(x, {"y": ours})
    assert_array_equal(ours.numpy(), y)
    view = np.from_dlpack(ours)
    del ours
    assert_array_equal(view, y)


def test_pytorch_tensors_come_back_as_tensors():
    torch = pytest.importorskip("torch")
    engine = camshaft.build(dense_model(), io_types={"y": "bfloat16"})
    x = torch.from_numpy(dense_input(3)).requires_grad_()
    for given_x in (x, x.double(), x.T.contiguous().T):
        y = engine.run(given_x)["y"]
        assert y.dtype == torch.bfloat16
        assert_allclose(y.float(), dense_answer(dense_input(3)), atol=1e-2)
    assert engine.run(x[:0])["y"].shape == (0, 16) and y.is_contiguous()
    total = camshaft.build(models.parse("g (float[3] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }"))
    assert total.run(torch.ones(3))["y"].tolist() == 3
    with pytest.raises(ValueError, match="'ids' takes int64"):
        camshaft.build(models.lookup_model()).run(torch.full((2,), 0.5))


def test_nvidias_variable_turns_tf32_off(monkeypatch):
    without = camshaft.build(dense_model(), tf32=False).serialize()
    assert camshaft.build(dense_model()).serialize() != without
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    assert camshaft.build(dense_model()).serialize() == without


def test_samples_calibrate():
    engine = camshaft.build(dense_model(), precision="int8", samples=(dense_input(8, seed) for seed in range(4)))
    assert engine.calibration_cache.startswith(b"TRT-")
    again = camshaft.build(dense_model(), precision="int8", calibration_cache=engine.calibration_cache)
    assert_allclose(again.run(dense_input(8))["y"], dense_answer(dense_input(8)), atol=0.1)
    assert camshaft.verify(dense_model(), precision="fp16", samples=[dense_input(2)])["ok"]


def test_callbacks_can_stop_a_build(caplog):
    def failing_samples():
        yield dense_input(1)
        raise KeyError("the loader's own")

    with pytest.raises(KeyError, match="the loader's own"):
        camshaft.build(dense_model(), precision="int8", samples=failing_samples())
    with pytest.raises(errors.CancelledError):
        camshaft.build(dense_model(), progress=lambda *_: False)
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts out ignoring it.
    try:
        with pytest.raises(KeyboardInterrupt):
            camshaft.build(dense_model(), progress=lambda *_: os.kill(os.getpid(), signal.SIGINT))
    finally:
        signal.signal(signal.SIGINT, inherited)
    with caplog.at_level(logging.INFO, "camshaft"):
        camshaft.build(dense_model())
    assert "tuned for x:1x32" in caplog.text


def test_eight_threads_share_an_engine():
    engine = camshaft.build(dense_model(), threads=1)

    def work(seed):
        for run in range(50):
            x = dense_input(1 + (seed + run) % 9, seed)
            assert_allclose(engine.run(x)["y"], dense_answer(x), atol=1e-5)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_a_run_releases_the_gil():
    square = np.ones((1024, 1024), np.float32)
    engine = camshaft.build(
        models.parse("g (float[1024,1024] x) => (float[1024,1024] y) { y = MatMul(x, x) }"), threads=1
    )
    finished = []
    worker = threading.Thread(target=lambda: finished.append(engine.run(square)))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)  # Now only a call that releases the GIL lets this thread back in.
    try:
        worker.start()
        seen_launching = False
        while worker.is_alive() and not seen_launching:
            frame = sys._current_frames().get(worker.ident)
            seen_launching = frame is not None and frame.f_code.co_name == "_run"
            worker.join(1e-4)
    finally:
        sys.setswitchinterval(interval)
    worker.join()
    assert seen_launching and finished[0]["y"][0, 0] == 1024


@pytest.fixture
def small_pages():
    """Linux merges pages into huge ones in the background, which adds megabytes to what a process has resident."""
    set_thp_disable = 41
    ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, (set_thp_disable, 1, 0, 0, 0)))
    yield
    ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, (set_thp_disable, 0, 0, 0, 0)))


@pytest.mark.usefixtures("small_pages")
def test_memory_is_flat_over_a_hundred_thousand_runs():
    engine, x = camshaft.build(dense_model(), threads=1), dense_input(4)

    def resident_bytes_after(runs):
        for run in range(runs):
            engine.run({"x": x[: 1 + run % 4]})
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    warm = resident_bytes_after(2000)
    assert resident_bytes_after(100_000) - warm < 1 << 20


def test_an_engine_is_freed_at_once_and_its_context_lives_on():
    gc.disable()
    try:
        engine = camshaft.build(dense_model())
        engine.run(dense_input(1))
        context, watcher = engine.create_context(), weakref.ref(engine)
        del engine
        assert watcher() is None
    finally:
        gc.enable()
    assert_allclose(context.run(dense_input(2))["y"], dense_answer(dense_input(2)), atol=1e-5)
    assert "/MatMul" in itertools.chain(*(kernel["nodes"] for kernel in context.time_kernels(dense_input(2), 1)))


def test_python_exits_while_a_daemon_thread_runs(dense_path):
    script = f"""
import threading, time, numpy, camshaft
engine = camshaft.build({str(dense_path)!r}, threads=1)
def work():
    while True:
        engine.run(numpy.ones((512, 32), "f4"))
threading.Thread(target=work, daemon=True).start()
time.sleep(0.05)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr


def test_onnx_backend():
    assert onnx_backend.supports_device("CPU") and not onnx_backend.supports_device("TPU")
    model = onnx.load_from_string(dense_model())
    assert onnx_backend.is_compatible(model)
    assert_allclose(onnx_backend.prepare(model).run([dense_input(2)])["y"], dense_answer(dense_input(2)), atol=1e-5)
    unsqueeze = onnx.helper.make_node("Unsqueeze", ["x", "axes"], ["y"])
    for axis, shape in ((0, (1, 3)), (-1, (3, 1))):
        assert onnx_backend.run_node(unsqueeze, [np.ones(3), np.array([axis])])[0].shape == shape


def test_advice_is_in_the_terms_of_python(dense_path, caplog):
    with pytest.raises(camshaft.Error, match="Rebuild with max_batch=3$"):
        camshaft.build(dense_path, max_batch=2).run(dense_input(3))
    with pytest.raises(camshaft.Error, match='Rebuild with max_shapes="x:3x32"$'):
        camshaft.build(dense_path, max_shapes={"x": (2, 32)}).run(dense_input(3))
    with pytest.raises(camshaft.Error, match='^precision="int8" needs scales') as raised:
        camshaft.build(dense_path, precision="int8")
    assert "--" not in str(raised.value)
    with pytest.raises(camshaft.Error, match="'0' is not valid for max_batch;"):
        camshaft.build(dense_path, max_batch=0)
    with pytest.raises(TypeError, match="calibration="):
        camshaft.build(dense_path, samples="folder")
    with pytest.raises(TypeError, match="a dict of arrays"):
        camshaft.build(dense_path, io_types={"x": np.float16}).run(dense_input(1), ["y"])
    assert "with camshaft.build()" in str(pytest.raises(camshaft.Error, camshaft.load, dense_path).value)
    assert camshaft.check(models.dense_model(3), max_batch=4)["reasons"][0].startswith("max_batch needs an input")
    with camshaft.Batcher(camshaft.build(models.dense_model(1))) as batcher:
        assert batcher.obstacle.endswith("max_batch=N")
    with caplog.at_level("INFO", "camshaft"):
        camshaft.build(dense_path)
    assert 'min_shapes="x:1x32"' in caplog.text and "--" not in caplog.text


def test_a_plan_in_memory_is_checked_and_inspected_as_a_plan(dense_path):
    plan = camshaft.build(dense_path).serialize()
    assert camshaft.check(plan)["verdict"] == "runs"
    assert camshaft.inspect(memoryview(plan))["targets"] == ["cpu"]
    assert "truncated" in camshaft.check(plan[:-100])["reasons"][0]


def test_calibration_takes_files_as_the_command_does(dense_path, tmp_path):
    (tmp_path / "samples").mkdir()
    np.save(tmp_path / "samples/0.npy", dense_input(8))
    from_files = camshaft.build(
        dense_path, precision="int8", calibration=tmp_path / "samples", picture_mean=(0, 0.5, 1)
    )
    from_arrays = camshaft.build(dense_path, precision="int8", samples=[dense_input(8)])
    assert from_files.calibration_cache == from_arrays.calibration_cache != b""


def test_options_may_be_numpy_values():
    given = {"tf32": np.False_, "picture_mean": np.array([0.4, 0.5, 0.6]), "metadata": {np.int64(3): "cat"}}
    engine = camshaft.build(dense_model(), max_shapes={"x": "4x32"}, **given)
    assert engine.profiles[0]["x"][2] == (4, 32) and engine.inspect()["metadata"]["3"] == "cat"
    with pytest.raises(TypeError, match="the shape of 'x' must be a sequence"):
        camshaft.build(dense_model(), max_shapes={"x": 4})
