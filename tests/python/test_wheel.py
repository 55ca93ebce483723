"""Installs the project outside the checkout. Each test compiles all of it, so they run only on request."""

import os
import subprocess
import sys

import numpy as np
import pytest
from small_models import ROOT, dense_input

pytestmark = pytest.mark.skipif(
    not os.environ.get("CAMSHAFT_TEST_WHEEL"), reason="set CAMSHAFT_TEST_WHEEL=1: it takes minutes"
)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_serves_python_the_commands_and_cmake(source, dense_path, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")

    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    run(sys.executable, "-m", "venv", "env")
    python, requirement = tmp_path / "env/bin/python", f"git+file://{ROOT}"
    if source == "wheel":
        run(python, "-m", "pip", "wheel", "--no-deps", "-w", "dist", ROOT)
        (requirement,) = (tmp_path / "dist").glob("camshaft-*.whl")
    run(python, "-m", "pip", "install", requirement)

    np.save(tmp_path / "x.npy", dense_input(3))
    assert "y (3, 16)" in run(python, ROOT / "examples/python/run_model.py", dense_path, "x.npy")
    run("env/bin/camshaft", "build", dense_path, "-o", "plan", "--max-batch", "8")
    assert "&&&& PASSED" in run("env/bin/trtexec", "--loadEngine=plan", "--duration=0")
    assert run(python, "-c", "import importlib.util as u; print(u.find_spec('tensorrt'))") == "None"

    prefix = run(python, "-m", "camshaft", "--cmake-prefix")
    run("cmake", "-S", ROOT / "examples/cpp", "-B", "out", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "out")
    assert run("out/run_model", dense_path).startswith("y 1x16: 0.")
    assert '"runs"' in run("out/check_model", dense_path)
    assert run("out/tensorrt_style", dense_path, "cpp.plan") == "x -1 32\ny -1 16"

    root = run(python, "-m", "camshaft", "--tensorrt8-root")
    libraries = [f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-lnvinfer", "-lnvinfer_plugin", "-lnvonnxparser"]
    run("c++", ROOT / "examples/cpp/tensorrt_style.cpp", f"-I{root}/include", *libraries, "-o", "old")
    assert run("./old", dense_path, "old.plan") == "x -1 32\ny -1 16"
