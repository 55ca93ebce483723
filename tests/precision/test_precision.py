"""Lower precision through the command, on the default device, against ONNX Runtime."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from hard_cases import SAFE_IN_FP16, write

CAMSHAFT = Path(os.environ.get("CAMSHAFT_BUILD_DIR", Path(__file__).parents[2] / "build")) / "bin" / "camshaft"


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("CAMSHAFT_CACHE_DIR", str(tmp_path / "cache"))


def camshaft(*arguments, status=0):
    done = subprocess.run([CAMSHAFT, *map(str, arguments)], capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done


class Case:
    def __init__(self, name, folder):
        self.model, self.inputs = write(name, folder)
        self.samples = self.inputs[0].parent
        self.plan = folder / "model.plan"

    def build(self, *flags, status=0):
        return camshaft("build", self.model, "-o", self.plan, *flags, status=status).stderr

    def output(self):
        camshaft("run", self.plan, *self.inputs, "-o", self.plan.parent)
        return np.load(self.plan.parent / "output_0.npy").astype(np.float64)

    def error(self):
        session = onnxruntime.InferenceSession(self.model)
        feed = {tensor.name: np.load(path) for tensor, path in zip(session.get_inputs(), self.inputs, strict=True)}
        expected = session.run(None, feed)[0].astype(np.float64)
        return np.linalg.norm(self.output() - expected) / np.linalg.norm(expected)

    def verify(self, *flags, status):
        return json.loads(camshaft("verify", self.model, *self.inputs, "--json", *flags, status=status).stdout)

    def precision_of(self, node):
        kernels = json.loads(camshaft("inspect", self.plan, "--json").stdout)["kernels"]
        return {kernel["precision"] for kernel in kernels if node in kernel["nodes"]}


@pytest.mark.parametrize("name", SAFE_IN_FP16)
def test_fp16_is_safe_with_no_other_flag(name, tmp_path):
    case = Case(name, tmp_path)
    case.build("--precision", "fp16")
    assert case.error() < 3e-3
    assert case.verify("--precision", "fp16", status=0)["first_divergence"] is None


def test_verify_names_an_overflow_and_samples_cure_it(tmp_path):
    case = Case("growing_residual", tmp_path)
    report = case.verify("--precision", "fp16", status=1)
    assert (report["ok"], report["first_divergence"]) == (False, "STREAM2")
    assert "--calibration" in report["cure"]
    case.build("--precision", "fp16", "--calibration", case.samples)
    assert case.error() < 3e-3
    assert case.verify("--precision", "bf16", status=0)["ok"]


@pytest.mark.parametrize("nesting", ["branch", "loop", "both"])
def test_an_overflow_inside_a_block_is_named_and_samples_cure_it(nesting, tmp_path):
    case = Case(f"overflow_in_{nesting}", tmp_path)
    report = case.verify("--precision", "fp16", status=1)
    assert report["first_divergence"] == "LARGE"
    assert "beyond FP16's 65504; build with --calibration" in report["cure"]
    case.build("--precision", "fp16", "--calibration", case.samples)
    assert case.error() < 3e-3
    weights = json.loads(camshaft("inspect", case.plan, "--json").stdout)["weight_bytes_by_dtype"]
    assert weights["float16"] >= 2 * 64 * 64 * 2, "both products still multiply in FP16"


@pytest.mark.parametrize(("name", "node"), [("cancelling_layer", "DELICATE"), ("norm_of_offset", "NORMAL")])
def test_the_cure_that_verify_gives_works(name, node, tmp_path):
    case = Case(name, tmp_path)
    report = case.verify("--precision", "fp16", "--no-tf32", status=1)
    assert report["first_divergence"] == node
    pins = [word for pin in re.findall(r"(--node-precision) '(.*?)'", report["cure"]) for word in pin]
    assert case.verify("--precision", "fp16", "--no-tf32", *pins, status=0)["ok"]


def test_verify_offers_no_pin_where_every_layer_adds_to_the_error(tmp_path):
    case = Case("residual_convnet", tmp_path)
    cure = case.verify("--precision", "bf16", "--tolerance", "0.0005", status=1)["cure"]
    assert "--max-error 0.0005" in cure and "--node-precision" not in cure


def test_max_error_widens_only_the_layer_that_needs_it(tmp_path):
    case = Case("cancelling_layer", tmp_path)
    log = case.build("--precision", "fp16", "--max-error", "0.005", "--calibration", case.samples)
    assert "1 of 3 layers" in log
    assert "'DELICATE'" in log
    assert case.error() <= 0.005
    assert "--calibration" in case.build("--precision", "fp16", "--max-error", "0.005", status=1)


def test_a_pin_that_matches_nothing_is_reported(tmp_path):
    assert "'NOWHERE*'" in Case("feed_forward", tmp_path).build("--node-precision", "NOWHERE*=fp32")


@pytest.mark.parametrize("method", ["channels", "entropy", "minmax", "percentile"])
def test_calibrated_int8_is_close_and_its_cache_rebuilds_it(method, tmp_path):
    case = Case("residual_convnet", tmp_path)
    cache = tmp_path / "ranges.cache"
    flags = ["--calibration", case.samples, "--calibration-method", method, "--calibration-cache", cache]
    case.build("--precision", "int8", *flags)
    assert 1e-3 < case.error() < 2e-2
    assert case.precision_of("SPREAD") == {"int8"}
    assert re.match(r"TRT-\d+-\w+\n(.+: [0-9a-f]{8}\n)+$", cache.read_text())
    first = case.output()
    case.build("--precision", "int8", "--calibration", cache)
    np.testing.assert_array_equal(case.output(), first)


@pytest.mark.parametrize("name", ["one_delicate_layer", "one_delicate_layer_before_arg_max"])
def test_int8_leaves_the_delicate_layer_in_fp16_and_says_why(name, tmp_path):
    case = Case(name, tmp_path)
    case.build("--precision", "int8", "--calibration", case.samples)
    assert [k for k in range(10) if "int8" not in case.precision_of(f"P{k}")] == [3]
    assert "would cost much accuracy" in camshaft("inspect", case.plan, "--json").stdout


def test_a_pin_to_int8_overrides_calibration_and_wider_patterns(tmp_path):
    case = Case("one_delicate_layer", tmp_path)
    pins = [flag for pin in ("P*=fp16", "P3=int8", "NOWHERE=int8") for flag in ("--node-precision", pin)]
    assert "'NOWHERE'" in case.build("--precision", "int8", "--calibration", case.samples, *pins)
    assert [k for k in range(10) if "int8" in case.precision_of(f"P{k}")] == [3]


def test_a_fixed_batch_is_filled_from_files_of_fewer_rows(tmp_path):
    case = Case("residual_convnet", tmp_path)
    rows = np.load(case.inputs[0])
    rows = np.concatenate([rows / 4, rows[:3]])
    (tmp_path / "rows").mkdir()
    for k, row in enumerate(rows):
        np.save(tmp_path / "rows" / f"{k:02}.npy", row)
    np.save(tmp_path / "all.npy", rows)
    outputs = []
    for samples in ("rows", "all.npy"):
        case.build("--precision", "int8", "--calibration", tmp_path / samples)
        assert case.error() < 2e-2  # Only the three rows that are left over reach as far as the input.
        outputs.append(case.output())
    np.testing.assert_array_equal(*outputs)


@pytest.mark.parametrize(("factor", "words"), [(0, "all zero"), (np.nan, "hold NaN")])
def test_hollow_samples_are_reported(factor, words, tmp_path):
    case = Case("residual_convnet", tmp_path)
    np.save(case.inputs[0], np.load(case.inputs[0]) * factor)
    assert words in case.build("--precision", "int8", "--calibration", case.samples)


def test_a_cache_that_is_not_read_or_hides_the_samples_is_reported(tmp_path):
    case = Case("feed_forward", tmp_path)
    cache = ["--calibration-cache", tmp_path / "ranges.cache"]
    assert "ranges.cache' is missing" in case.build("--precision", "int8", *cache, status=1)
    case.build("--precision", "int8", "--calibration", case.samples, *cache)
    assert "not from the samples" in case.build("--precision", "int8", "--calibration", case.samples, *cache)
    assert "is not used" in case.build("--precision", "fp16", *cache)


def test_int8_plans_have_the_same_bytes_from_samples_or_cache_on_any_threads(tmp_path):
    case = Case("one_delicate_layer", tmp_path)
    cache = tmp_path / "ranges.cache"
    plans = set()
    for flags in (
        ["--calibration", case.samples, "--threads", 1],
        ["--calibration", case.samples, "--threads", 3, "--calibration-cache", cache],
        ["--calibration-cache", cache],
    ):
        case.build("--precision", "int8", "--target", "cpu", *flags)
        plans.add(case.plan.read_bytes())
    assert len(plans) == 1
    assert case.error() < 4e-2


def test_a_cache_remembers_what_overflows_fp16(tmp_path):
    case = Case("overflow_before_products", tmp_path)
    cache = tmp_path / "ranges.cache"
    case.build("--precision", "int8", "--calibration", case.samples, "--calibration-cache", cache)
    case.build("--precision", "int8", "--calibration", cache)
    assert case.error() < 3e-2


def test_a_cache_from_tensorrt_is_read(tmp_path):
    case = Case("residual_convnet", tmp_path)
    cache = tmp_path / "ranges.cache"
    lines = ["active: 3ca3d70a", "first: 3ca3d70a", "second: 3cf5c28f", "third: 3cf5c28f", "x:0: 1"]
    cache.write_text("\n".join(["TRT-7103-EntropyCalibration2", *lines, ""]), newline="\r\n")
    case.build("--precision", "int8", "--calibration", cache)
    assert case.error() < 3e-2
    assert case.precision_of("SQUEEZED") == {"int8"}
    cache.write_text("TRT-7103-EntropyCalibration2\nactive: zz\n")
    assert "line 2" in case.build("--precision", "int8", "--calibration", cache, status=1)


def test_max_error_takes_int8_layers_back_to_fp16(tmp_path):
    case = Case("residual_convnet", tmp_path)
    assert "float16" in case.build("--precision", "int8", "--calibration", case.samples, "--max-error", "0.004")
    assert case.error() <= 0.004


def test_calibrated_fp8_is_close(tmp_path):
    case = Case("feed_forward", tmp_path)
    case.build("--precision", "fp8", "--calibration", case.samples)
    assert 5e-3 < case.error() < 6e-2


def test_int8_with_no_scales_says_what_to_supply(tmp_path):
    assert "--calibration" in Case("residual_convnet", tmp_path).build("--precision", "int8", status=1)
