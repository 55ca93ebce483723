import os
import sys

import pytest
from small_models import BUILD, dense_model

sys.path.insert(0, str(BUILD / "python"))


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch, tmp_path):
    """These tests pass host pointers, and start programs that must find the package."""
    monkeypatch.setenv("CAMSHAFT_DEVICE", "cpu")
    monkeypatch.setenv("CAMSHAFT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(BUILD / "python"), prepend=os.pathsep)


@pytest.fixture
def dense_path(tmp_path):
    path = tmp_path / "dense.onnx"
    path.write_bytes(dense_model())
    return path
