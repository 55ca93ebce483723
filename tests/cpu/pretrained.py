"""Two pretrained models as ONNX files, which are kept in $CAMSHAFT_MODELS_DIR or ~/.cache/camshaft/models."""

import os
import warnings
from pathlib import Path

import numpy as np

FOLDER = Path(os.environ.get("CAMSHAFT_MODELS_DIR", Path.home() / ".cache" / "camshaft" / "models"))


def _kept(name, write):
    path = FOLDER / name
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.partial")
        write(partial)
        partial.replace(path)
    return path


def resnet50():
    def export(path):
        import timm
        import torch

        model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
        names = {"input_names": ["input"], "output_names": ["output"]}
        axes = {"input": {0: "batch"}, "output": {0: "batch"}}
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            torch.onnx.export(model, torch.zeros(1, 3, 224, 224), str(path), dynamic_axes=axes, dynamo=False, **names)

    return _kept("resnet50.a1_in1k.onnx", export)


def minilm():
    def download(path):
        from huggingface_hub import hf_hub_download

        path.write_bytes(Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")).read_bytes())

    return _kept("all-MiniLM-L6-v2.onnx", download)


def pictures(batch):
    return {"input": np.random.default_rng(batch).standard_normal((batch, 3, 224, 224), np.float32)}


def sentences(batch, length=128):
    """All but the first are padded."""
    rng = np.random.default_rng(length)
    lengths = np.array([length, *rng.integers(1, length + 1, batch - 1)])
    return {
        "input_ids": rng.integers(1000, 30000, (batch, length)),
        "attention_mask": (np.arange(length) < lengths[:, None]).astype(np.int64),
        "token_type_ids": np.zeros((batch, length), np.int64),
    }
