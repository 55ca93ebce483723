"""Encoders of several families skip their padding, and agree with PyTorch on every kind of mask.

python tests/gpu/padded_encoders.py [--exporter torchscript|dynamo] [MODEL...]
"""

import argparse
import os
import sys
import tempfile
import warnings
from pathlib import Path

import torch
import transformers

import camshaft

NAMES = ("input_ids", "attention_mask")
SHAPES = [(1, 9), (5, 77), (24, 256), (3, 500)]
RANGE = ((1, 2), (32, 128), (128, 512))
MOST_ERROR = 0.02
SIZES = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 256}
VOCABULARY = 100
POISON = 2  # A token whose embedding is NaN.
LEAST_PACKED_TOKENS = 100  # By default, models as small as these skip nothing.


def mean(encoder, ids, mask):
    hidden = encoder(input_ids=ids, attention_mask=mask).last_hidden_state
    weights = mask[..., None].expand(hidden.shape).float()
    return torch.nn.functional.normalize((hidden * weights).sum(1) / weights.sum(1).clamp(min=1e-9))


def mild_mean(encoder, ids, mask):
    """As older exports spell the mask."""
    hidden = encoder(input_ids=ids, attention_mask=(1.0 - mask[:, None, None]) * -1e4).last_hidden_state
    return (mask[:, None].float() @ hidden)[:, 0] / mask.sum(1, keepdim=True).clamp(min=1)


def largest(encoder, ids, mask):
    hidden = encoder(input_ids=ids, attention_mask=mask).last_hidden_state
    return hidden.masked_fill(mask[..., None] == 0, -100).amax(1)


def last_token(encoder, ids, mask):
    hidden = encoder(input_ids=ids, attention_mask=mask, use_cache=False).last_hidden_state
    last = (mask * torch.arange(mask.shape[1], device=mask.device)).argmax(1)
    return hidden[torch.arange(hidden.shape[0], device=mask.device), last]


def logits(encoder, ids, mask):
    return encoder(input_ids=ids, attention_mask=mask).logits


# The class in transformers, the pooling, and further settings.
MODELS = {
    "bert": ("BertModel", mean, {}),
    "bert-classifier": ("BertForSequenceClassification", logits, {"attn_implementation": "eager"}),
    "bert-mild": ("BertModel", mild_mean, {"attn_implementation": "eager"}),
    "minilm": ("BertModel", largest, {"num_attention_heads": 4}),
    "roberta": ("RobertaForSequenceClassification", logits, {}),
    "distilbert": ("DistilBertForSequenceClassification", logits, {"hidden_dim": 256}),
    "mpnet": ("MPNetModel", mean, {}),
    "modernbert": ("ModernBertModel", mean, {"pad_token_id": 0}),
    "qwen": ("Qwen2Model", last_token, {"num_key_value_heads": 1}),
}


class Pooled(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        kind, self.pool, settings = MODELS[name]
        kind = getattr(transformers, kind)
        common = {"vocab_size": VOCABULARY, "max_position_embeddings": 514, "initializer_range": 0.06, "num_labels": 16}
        self.encoder = kind(kind.config_class(**{**SIZES, **common, **settings}))
        self.encoder.get_input_embeddings().weight.data[POISON] = torch.nan

    def forward(self, input_ids, attention_mask):
        return self.pool(self.encoder, input_ids, attention_mask)


def masks_of(batch, length):
    place, lengths = torch.arange(length), torch.randint(1, length + 1, (batch, 1))
    holes = (torch.rand(batch, length) < 0.5) | (place == lengths - 1)
    some_empty = (place < lengths) & (torch.arange(batch)[:, None] % 2 == 0)
    return [(place >= 0).expand(batch, -1), place < lengths, place >= length - lengths, holes, some_empty]


def export(model, exporter, path):
    inputs = (torch.randint(3, VOCABULARY, (3, 20)), masks_of(3, 20)[1].long())
    axes = {0: "batch", 1: "length"}
    dynamic = {"dynamic_shapes": (axes, axes)} if exporter == "dynamo" else {"dynamic_axes": dict.fromkeys(NAMES, axes)}
    torch.onnx.export(
        model,
        inputs,
        path,
        input_names=list(NAMES),
        output_names=["y"],
        dynamo=exporter == "dynamo",
        verbose=False,
        **dynamic,
    )


def error_of(got, want):
    """The largest of any one sequence. It is infinite if a result is NaN."""
    errors = (torch.as_tensor(got) - want).norm(dim=1) / want.norm(dim=1).clamp(min=1e-6)
    return errors.nan_to_num(torch.inf).max().item()


def judge(engine, reference, shapes=SHAPES):
    """The largest error, and whether the plan skips padding."""
    errors = []
    for shape in shapes:
        ids = torch.randint(3, VOCABULARY, shape)
        for mask in masks_of(*shape):
            inputs = [ids, mask.long().contiguous()]
            errors.append(error_of(engine.run([x.numpy() for x in inputs])["y"], reference(*inputs)))
    return max(errors), "token_order" in str(engine.inspect())


def spreads_nan(engine, reference):
    """Whether a NaN in the first sequence's padding spoils the sequences that it does in PyTorch."""
    ids, mask = torch.randint(3, VOCABULARY, (5, 77)), torch.ones(5, 77, dtype=torch.long)
    ids[0, 3], mask[:, 3] = POISON, 0
    got = torch.as_tensor(engine.run([ids.numpy(), mask.numpy()])["y"])
    return torch.equal(got.isnan().any(1), reference(ids, mask).isnan().any(1))


def build(path, **options):
    options = {"precision": "fp16", "optimization_level": 0, **options}
    return camshaft.build(path, device="cuda", profiles=[dict.fromkeys(NAMES, RANGE)], **options)


def check(name, exporter, folder):
    torch.manual_seed(0)
    model, path = Pooled(name).eval(), folder / f"{name}-{exporter}.onnx"
    export(model, exporter, path)
    engine, reference = build(path), torch.no_grad()(model)
    (error, skips), spreads = judge(engine, reference), spreads_nan(engine, reference)
    verdicts = f"{'skips' if skips else 'COMPUTES'} padding, {'keeps' if spreads else 'LOSES'} its NaN"
    print(f"{name}, {exporter}: {verdicts}; relative L2 {error:.1e}", flush=True)
    return skips and spreads and error <= MOST_ERROR


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exporter", choices=["torchscript", "dynamo"], action="append")
    parser.add_argument("models", nargs="*", default=list(MODELS))
    args = parser.parse_args()
    os.environ["CAMSHAFT_CUDA_PACK"] = str(LEAST_PACKED_TOKENS)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as folder:
        exporters = args.exporter or ["torchscript", "dynamo"]
        results = [check(name, exporter, Path(folder)) for name in args.models for exporter in exporters]
    print("passed" if all(results) else "FAILED")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
