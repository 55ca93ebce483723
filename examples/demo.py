"""Compiles a pretrained sentence encoder and uses it to answer a question from a few sentences.

.venv/bin/python examples/demo.py ["your own question"]
"""

import statistics
import sys
import time
from typing import Any

import numpy as np

import camshaft

MODEL = "Xenova/all-MiniLM-L6-v2"
QUESTION = "Which part of an engine opens the valves?"
SENTENCES = [
    "The lobes of a camshaft push each valve open in time with the pistons.",
    "A radiator carries heat from the coolant to the passing air.",
    "Brake pads slow a car by gripping a spinning disc.",
    "Sourdough rises slowly because wild yeast is less vigorous.",
    "The Moon's gravity raises two tides a day.",
]


def compile_and_run(model: Any, inputs: dict[str, np.ndarray]) -> np.ndarray:
    """Builds for just these shapes, prints the times, and returns the first output."""
    device = camshaft.device_info()
    precision = "fp32" if device["target"] == "cpu" else "fp16"
    start = time.perf_counter()
    engine = camshaft.build(model, precision=precision, opt_shapes={name: x.shape for name, x in inputs.items()})
    kernels = len(engine.inspect()["kernels"])
    print(f"Compiled to {kernels} {precision} kernels for {device['name']} in {time.perf_counter() - start:.1f} s.")

    seconds = []
    for _ in range(25):
        start = time.perf_counter()
        outputs = engine.run(inputs)
        seconds.append(time.perf_counter() - start)
    batch = len(next(iter(inputs.values())))
    print(f"A batch of {batch} takes {statistics.median(seconds) * 1e3:.2f} ms (the median of {len(seconds)} runs).\n")
    return next(iter(outputs.values()))


def download() -> tuple[str, Any]:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    return hf_hub_download(MODEL, "onnx/model.onnx"), Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))


def search(model: str, tokenizer: Any, question: str) -> None:
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch([question, *SENTENCES])
    ids = np.array([encoding.ids for encoding in encodings])
    mask = np.array([encoding.attention_mask for encoding in encodings])
    states = compile_and_run(model, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})

    vectors = (states * mask[..., None]).sum(axis=1)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    print(f"Question: {question}\nThe sentences, nearest in meaning first:")
    for similarity, sentence in sorted(zip(vectors[1:] @ vectors[0], SENTENCES, strict=True), reverse=True):
        print(f"  {similarity:5.2f}  {sentence}")


def find_stripes() -> None:
    """A convolution whose filters are edge detectors tells which way the stripes of a noisy picture run."""
    from onnx import numpy_helper, parser

    model = parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        stripes (float[N,1,64,64] pictures) => (float[N,2] scores) {
            edges = Conv(pictures, filters)
            strength = Abs(edges)
            totals = ReduceMean<axes = [2, 3], keepdims = 0>(strength)
            scores = Softmax(totals)
        }""")
    sobel = np.outer([1, 2, 1], [1, 0, -1]).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(np.stack([sobel, sobel.T])[:, None], "filters"))

    upright = np.tile(np.sin(np.arange(64)), (64, 1))
    pictures = np.stack([upright, upright.T])[:, None] + np.random.default_rng(0).normal(0, 0.3, (2, 1, 64, 64))
    scores = compile_and_run(model, {"pictures": pictures.astype(np.float32)})
    names = ["upright", "level"]
    for name, row in zip(names, scores, strict=True):
        print(f"A picture of {name} stripes: the model says {names[row.argmax()]} ({row.max():.0%}).")


def main() -> None:
    print(f"Fetching {MODEL} (90 MB) from Hugging Face, unless it is cached.", flush=True)
    try:
        model, tokenizer = download()
    except Exception as error:  # The hub's client has no one type for "offline".
        print(f"It cannot be fetched ({type(error).__name__}): there seems to be no network.")
        print("Using a small generated model instead.")
        find_stripes()
    else:
        search(model, tokenizer, " ".join(sys.argv[1:]) or QUESTION)


if __name__ == "__main__":
    main()
