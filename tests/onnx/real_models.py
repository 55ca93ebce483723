"""Compares pretrained models with ONNX Runtime. It downloads about 1.5 GB, and exports each model once into FOLDER.

python tests/onnx/real_models.py FOLDER [--device cuda] [NAME ...]
"""

import argparse
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime

import camshaft

RANDOM = np.random.default_rng(0)
TOLERANCE = 1e-3


def download(repository, file):
    def fetch(path):
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(repository, file), path)

    return fetch


def export(path, model, forward, inputs, dynamic_axes):
    import torch

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *tensors):
            return forward(*tensors)

    tensors = tuple(map(torch.from_numpy, inputs.values()))
    options = {"input_names": list(inputs), "dynamic_axes": dynamic_axes, "opset_version": 17, "dynamo": False}
    torch.onnx.export(Wrapper().eval(), tensors, path, **options)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def tokens(batch, length):
    return RANDOM.integers(10, 130, (batch, length))


def padding_mask(batch, length):
    return (np.arange(length) < length - np.arange(batch)[:, None]).astype(np.int64)


def sentence_inputs(batch, length):
    ids = tokens(batch, length)
    return {"input_ids": ids, "attention_mask": padding_mask(batch, length), "token_type_ids": ids * 0}


def t5_inputs(batch, length, decoded):
    return {"ids": tokens(batch, length), "mask": padding_mask(batch, length), "decoded": tokens(batch, decoded)}


def export_t5(path):
    from transformers import T5ForConditionalGeneration

    model = T5ForConditionalGeneration.from_pretrained("google-t5/t5-small")
    axes = {"ids": {0: "batch", 1: "length"}, "mask": {0: "batch", 1: "length"}, "decoded": {0: "batch", 1: "steps"}}

    def forward(ids, mask, decoded):
        return model(input_ids=ids, attention_mask=mask, decoder_input_ids=decoded, use_cache=False).logits

    export(path, model, forward, t5_inputs(2, 7, 3), axes)


def gpt2_inputs(batch, length, past):
    return {
        "ids": tokens(batch, length),
        "mask": np.ones((batch, past + length), np.int64),
        "positions": np.tile(np.arange(past, past + length), (batch, 1)),
        **{f"past_{place}": normal(batch, 12, past, 64) for place in range(24)},
    }


def export_gpt2(path):
    from transformers import DynamicCache, GPT2LMHeadModel

    model = GPT2LMHeadModel.from_pretrained("openai-community/gpt2")
    axes = {f"past_{place}": {0: "batch", 2: "past"} for place in range(24)}
    axes |= {"ids": {0: "batch", 1: "length"}, "mask": {0: "batch", 1: "total"}, "positions": {0: "batch", 1: "length"}}

    def forward(ids, mask, positions, *past):
        cache = DynamicCache()
        for layer in range(12):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = model(input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    export(path, model, forward, gpt2_inputs(2, 3, 4), axes)


def export_detr(path):
    from transformers import DetrForObjectDetection

    model = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")

    def forward(pixels):
        outputs = model(pixel_values=pixels)
        return outputs.logits, outputs.pred_boxes

    export(path, model, forward, {"pixels": normal(2, 3, 96, 128)}, {"pixels": {0: "batch", 2: "height", 3: "width"}})


def piper_inputs(length):
    return {"input": tokens(1, length), "input_lengths": np.array([length]), "scales": np.float32([0, 1, 0])}


MINILM_INPUTS = [sentence_inputs(1, 5), sentence_inputs(3, 40)]

MODELS = {
    "minilm": (download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), MINILM_INPUTS),
    "whisper_encoder": (
        download("Xenova/whisper-tiny", "onnx/encoder_model.onnx"),
        [{"input_features": normal(1, 80, 3000) / 2}],
    ),
    "piper": (
        download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        [piper_inputs(9), piper_inputs(31)],
    ),
    "t5": (export_t5, [t5_inputs(1, 5, 1), t5_inputs(3, 20, 6)]),
    "gpt2": (export_gpt2, [gpt2_inputs(1, 6, 0), gpt2_inputs(2, 1, 9)]),
    "detr": (export_detr, [{"pixels": normal(1, 3, 160, 200)}, {"pixels": normal(2, 3, 99, 70)}]),
}


def relative_error(actual, expected):
    if actual.shape != expected.shape:
        return np.inf
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def matches(name, folder, device):
    make, input_sets = MODELS[name]
    path = folder / f"{name}.onnx"
    if not path.exists():
        make(path)
    start = time.monotonic()
    engine = camshaft.build(path, device=device, tf32=False, reuse_plan=False)
    seconds = time.monotonic() - start
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    errors = []
    for inputs in input_sets:
        results = engine.run(inputs)
        for output, expected in zip(session.get_outputs(), session.run(None, inputs), strict=True):
            errors.append(relative_error(results[output.name], expected))
    print(f"{name}: built in {seconds:.1f} s; the largest relative L2 error is {np.max(errors):.1e}", flush=True)
    return np.max(errors) <= TOLERANCE


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--device", default="cpu")
    args = parser.parse_intermixed_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    results = [matches(name, args.folder, args.device) for name in args.names]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
