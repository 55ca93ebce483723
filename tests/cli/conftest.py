import onnx
import pytest
from command import BUILD, dense_model


@pytest.fixture(autouse=True)
def scratch_folder(monkeypatch, tmp_path):
    """Each test starts in a folder of its own that holds dense.onnx, with an empty cache, on the CPU."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("CAMSHAFT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CAMSHAFT_DEVICE", "cpu")
    onnx.save(dense_model(), "dense.onnx")


@pytest.fixture
def emulated_gpu(monkeypatch):
    """An sm_90 GPU and its compiler, on the host."""
    for name in ("CAMSHAFT_CUDA_DRIVER", "CAMSHAFT_NVRTC"):
        monkeypatch.setenv(name, str(BUILD / "lib/libcuda_emulator.so"))
    monkeypatch.setenv("CAMSHAFT_EMULATOR_ARCH", "90")
    monkeypatch.setenv("CAMSHAFT_CUDA_TUNE", "0")
    monkeypatch.delenv("CAMSHAFT_DEVICE")
