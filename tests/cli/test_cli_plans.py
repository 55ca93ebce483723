import json
import os
import resource
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import CAMSHAFT, ROOT, WEIGHTS, build, camshaft, dense_model, report, run_dense, save_model

SHIFT = "(float[N,64] x) => (float[N,64] y) { y = Add(x, w) }"


def shift_model():
    """One kernel, which the emulator compiles quickly."""
    return save_model(SHIFT, w=WEIGHTS[:, 0])


def run_shift(plan, *flags):
    np.save("x.npy", np.ones((3, 64), "f"))
    done = camshaft("run", plan, "x.npy", "-o", "out", *flags)
    np.testing.assert_array_equal(np.load("out/output_0.npy"), np.ones((3, 1), "f") + WEIGHTS[:, 0])
    return done.stderr


@pytest.mark.parametrize(
    "folder",
    sorted(plan.parent for plan in (ROOT / "tests/plan/data").glob("format_*/model.plan")),
    ids=lambda folder: folder.name,
)
def test_a_plan_of_each_format_still_runs(folder):
    camshaft("run", folder / "model.plan", folder / "input_0.npy", "-o", "out")
    for k in range(3):
        np.testing.assert_allclose(np.load(f"out/output_{k}.npy"), np.load(folder / f"output_{k}.npy"), atol=1e-4)


def test_refit_gives_a_plan_new_weights_and_takes_no_build_option():
    onnx.save(dense_model(-WEIGHTS), "tuned.onnx")
    words = ["refit", build("a.plan", "--refit"), "tuned.onnx", "-o", "tuned.plan"]
    assert "--precision" in camshaft(*words, "--precision", "fp16", status=2).stderr
    camshaft(*words)
    run_dense("tuned.plan", weights=-WEIGHTS)


def test_a_plan_in_a_pipe_is_told_to_be_a_file():
    done = subprocess.run([CAMSHAFT, "inspect", "/dev/stdin"], input=build().read_bytes(), capture_output=True)
    assert done.returncode == 1
    assert b"save the plan to a file" in done.stderr


def test_weights_are_stored_once_in_the_precision_in_use():
    for batch in (1, 10, 20):
        assert report("inspect", build("a.plan", "--max-batch", batch))["size"]["weights"] == WEIGHTS.nbytes
    assert build("a.plan", "--precision", "fp16").stat().st_size <= 1.1 * WEIGHTS.nbytes / 2


def test_builds_repeat_whatever_the_threads_and_the_path():
    Path("copy.onnx").write_bytes(Path("dense.onnx").read_bytes())
    plans = {build("a.plan", "--threads", threads).read_bytes() for threads in range(1, 5)}
    assert plans == {build("b.plan", model="copy.onnx").read_bytes()}


def test_each_wrong_file_has_its_own_message_in_every_command():
    good = build().read_bytes()
    for word, contents in {
        "truncated": good[:-1],
        "checksum of its weights": good[:-999] + bytes([good[-999] ^ 1]) + good[-998:],
        "Upgrade": good[:8] + b"\x07" + good[9:],
        "is an ONNX model": Path("dense.onnx").read_bytes(),
        "TensorRT": b"ftrt" + bytes(100),
    }.items():
        Path("wrong.plan").write_bytes(contents)
        for command in ("run", "bench", "inspect"):
            assert word in camshaft(command, "wrong.plan", status=1).stderr
        assert word in report("check", "wrong.plan", status=1)["reasons"][0]


def test_a_gpu_before_sm_61_is_refused_with_the_way_out():
    assert "--device cpu" in camshaft("check", build(), "--target", "sm_52", status=1).stdout
    assert "sm_61 or later" in camshaft("build", "dense.onnx", "-o", "a.plan", "--target", "sm_52", status=1).stderr


def test_a_plan_wrapped_by_ultralytics_runs_under_any_name():
    metadata = json.dumps({"stride": 32}).encode()
    wrapped = Path("wrapped.bin")
    wrapped.write_bytes(len(metadata).to_bytes(4, "little") + metadata + build().read_bytes())
    run_dense(wrapped)
    assert sum(report("inspect", wrapped)["size"].values()) == wrapped.stat().st_size


def test_a_build_that_cannot_finish_writing_leaves_the_old_plan():
    old = build().read_bytes()

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    done = camshaft("build", "dense.onnx", "-o", "model.plan", "--max-batch", 2, status=1, preexec_fn=limit_files)
    assert "cannot write 'model.plan'" in done.stderr
    assert Path("model.plan").read_bytes() == old
    assert sorted(os.listdir()) == ["dense.onnx", "model.plan"]


@pytest.mark.usefixtures("emulated_gpu")
class TestOnAGpu:
    def test_copies_of_an_unrolled_loop_keep_their_own_sizes(self):
        graph = """(bool go) => (float[3,2] y) {
            y = Loop(three, yes) <body = outer (int64 i, bool c) => (bool d, float[2] rows) { d = Identity(c)
                rows = Loop(two, go) <body = inner (int64 j, bool e) => (bool f, float row) {
                    f = Identity(e) sum = Add(i, j) row = Cast<to=1>(sum) }> }> }"""
        np.save("go.npy", np.array(True))
        model = save_model(graph, three=np.int64(3), two=np.int64(2), yes=np.bool_(True))
        camshaft("run", model, "go.npy", "--device", "cuda", "-o", "out")
        assert np.load("out/output_0.npy").tolist() == [[0, 1], [1, 2], [2, 3]]

    @pytest.mark.parametrize("rows", [1, 64])
    def test_a_product_has_its_factors_precision_whichever_kernel_runs_it(self, rows):
        model = save_model("(float[N,8] x) => (float[N,8] y) { y = MatMul(x, w) }", w=np.eye(8, dtype=np.float32) + 1)
        flags = ["--precision", "fp16", "--target", "sm_90", "--opt-shapes", f"x:{rows}x8", "--optimization-level", 0]
        kernels = report("inspect", build("a.plan", *flags, model=model))["kernels"]
        assert [kernel["precision"] for kernel in kernels if "matmul" in kernel["name"]] == ["fp16"]

    def test_a_cross_built_plan_needs_only_the_driver(self, monkeypatch):
        plan = build("a.plan", "--target", "sm_80,sm_90", "--device", "cpu", model=shift_model())
        described = report("inspect", plan)
        assert described["targets"] == ["sm_80", "sm_90"]
        assert described["size"]["weights"] == 256
        assert sum(described["size"].values()) == plan.stat().st_size

        monkeypatch.setenv("CAMSHAFT_NVRTC", "/nonexistent")
        monkeypatch.setenv("CAMSHAFT_EMULATOR_SMS", "5")
        assert report("check", plan)["verdict"] == "runs"
        assert run_shift(plan, "--strict") == ""
        assert "specialised again for cpu" in run_shift(plan, "--device", "cpu")
        verdicts = [report("check", plan, "--target", target)["verdict"] for target in ("sm_80", "sm_87", "cpu")]
        assert verdicts == ["runs", "respecialises", "respecialises"]

    def test_a_cross_build_for_a_named_driver_runs_there_as_it_is(self, monkeypatch):
        flags = ["build", shift_model(), "-o", "a.plan", "--target", "sm_90", "--device", "cpu", "--target-driver"]
        assert "nvidia-cuda-nvrtc-cu12" in camshaft(*flags, "12.6", status=1).stderr
        for version in ("11.4", "580.65", "12.x", ""):
            assert "--target-driver" in camshaft(*flags, version, status=2).stderr
        assert not Path("a.plan").exists()

        monkeypatch.setenv("CAMSHAFT_EMULATOR_NVRTC", "12090")
        camshaft(*flags, "12.6")
        monkeypatch.setenv("CAMSHAFT_EMULATOR_DRIVER", "12060")
        monkeypatch.setenv("CAMSHAFT_NVRTC", "/nonexistent")
        assert run_shift("a.plan", "--strict") == ""

    @pytest.mark.parametrize("target", ["sm_80", "cpu"])
    def test_another_plan_is_specialised_once_unless_that_is_forbidden(self, target, monkeypatch):
        plan = build("a.plan", "--target", target, model=shift_model())
        assert report("check", plan, "--strict", status=1)["verdict"] == "refused"
        assert "--target sm_90" in camshaft("run", plan, "--strict", status=1).stderr
        with monkeypatch.context() as without_compiler:
            without_compiler.setenv("CAMSHAFT_NVRTC", "/nonexistent")
            assert report("check", plan, status=1)["verdict"] == "refused"
            assert "cannot be specialised" in camshaft("run", plan, status=1).stderr
        assert report("check", plan)["verdict"] == "respecialises"
        assert "specialised again for sm_90: " in run_shift(plan)
        monkeypatch.setenv("CAMSHAFT_NVRTC", "/nonexistent")
        assert "from the cache" in run_shift(plan)

    def test_a_bad_timing_cache_gives_a_warning_and_a_good_build(self, monkeypatch):
        monkeypatch.setenv("CAMSHAFT_CUDA_TUNE", "1")
        cache = Path("timings")
        flags = ["build", "dense.onnx", "-o", "a.plan", "--max-batch", 3, "--optimization-level", 1]
        flags += ["--timing-cache", cache]
        assert "warning" not in camshaft(*flags).stderr
        good, plan = cache.read_bytes(), Path("a.plan").read_bytes()
        camshaft(*flags)
        assert (cache.read_bytes(), Path("a.plan").read_bytes()) == (good, plan)
        assert "another GPU (sm_90)" in camshaft(*flags, "--target", "cpu").stderr
        for damaged in (good[:-5], good[:-5] + b"wrong"):
            cache.write_bytes(damaged)
            assert "warning" in camshaft(*flags).stderr
            assert cache.read_bytes() == damaged
        cache.write_bytes(plan)
        assert "holds something else" in camshaft(*flags).stderr
        assert cache.read_bytes() == plan
        run_dense("a.plan")

    def test_eight_builds_at_once_share_the_caches(self):
        command = [CAMSHAFT, "build", shift_model(), "--timing-cache", "timings", "--max-batch", "3", "--quiet", "-o"]
        builds = [subprocess.Popen([*command, f"{k}.plan"], stderr=subprocess.PIPE) for k in range(8)]
        assert [(build.communicate()[1], build.returncode) for build in builds] == [(b"", 0)] * 8
        assert len({Path(f"{k}.plan").read_bytes() for k in range(8)}) == 1
        run_shift("0.plan")

    def test_bench_times_runs_on_the_device(self):
        result = report("bench", shift_model(), "--iterations", 3, "--warmup", 0, "--profile")
        assert result["target"] == "sm_90"
        assert result["back_to_back"]["ms"] > 0
        assert result["kernels"][0]["roofline"] > 0
