"""Operators outside the standard that exporters leave in real files."""

import numpy as np
import pytest
from onnx_models import assert_matches, assert_same, build, floats, model, run

WEIGHTS = {
    "w": floats(8, 24) / 3,
    "b": floats(24),
    "gamma": floats(8),
    "beta": floats(8, seed=1),
    "table": floats(11, 8),
    "places": floats(9, 8),
    "cosines": np.cos(floats(9, 2)),
    "sines": np.sin(floats(9, 2)),
}

TRANSFORMER = [
    "y = com.microsoft.Attention<num_heads=2>(x, w, b)",
    "y = com.microsoft.Attention<num_heads=2>(x, w, b, mask)",
    "y = com.microsoft.Attention<num_heads=2, scale=0.3>(x, w, b, lengths)",
    "y = com.microsoft.Attention<num_heads=3, qkv_hidden_sizes=[6,6,12]>(x, w, b)",
    """first, past = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, b)
       y, present = com.microsoft.Attention<num_heads=2, unidirectional=1>(first, w, b, "", past)""",
    "k = Neg(x) y = com.microsoft.MultiHeadAttention<num_heads=2>(x, k, x, b, mask)",
    "k = Neg(x) y = com.microsoft.MultiHeadAttention<num_heads=4, unidirectional=1>(x, k, x)",
    """a, k, v = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x)
       y, kk, vv = com.microsoft.MultiHeadAttention<num_heads=2>(a, x, a, "", "", "", k, v)""",
    "s = Tanh(x) y = com.microsoft.SkipLayerNormalization<epsilon=1e-5>(x, s, gamma, beta, gamma)",
    "s = Tanh(x) n, m, d, y = com.microsoft.SkipLayerNormalization(x, s, gamma, beta, gamma)",
    "s = Tanh(x) y = com.microsoft.SkipSimplifiedLayerNormalization(x, s, gamma)",
    "y, n = com.microsoft.EmbedLayerNormalization(ids, mask, table, places, table, gamma, beta, mask)",
    'e, y = com.microsoft.EmbedLayerNormalization(ids, "", table, places, "", gamma, beta, mask)',
    "y = com.microsoft.FastGelu(x, beta)",
    "y = com.microsoft.BiasGelu(x, beta)",
    "y = com.microsoft.QuickGelu(x)",
    "y = com.microsoft.FusedMatMul<transB=1, alpha=0.5>(x, x)",
    "p = Cast<to=7>(ids) y = com.microsoft.RotaryEmbedding(x, p, cosines, sines)",
    "p = Constant<value_ints=[2]>() y = com.microsoft.RotaryEmbedding<interleaved=1>(x, p, cosines, sines)",
]


def sentences(batch, length):
    lengths = np.int32([length, 2, 1][:batch])
    ids = (np.arange(batch * length, dtype=np.int32).reshape(batch, length) * 5) % 9
    return [floats(batch, length, 8), ids, (np.arange(length) < lengths[:, None]).astype(np.int32), lengths]


@pytest.mark.parametrize("body", TRANSFORMER)
def test_fused_transformer_operators(body):
    text = f"(float[B,S,8] x, int32[B,S] ids, int32[B,S] mask, int32[B] lengths) => (y) {{ {body} }}"
    assert_matches(model(text, **WEIGHTS), sentences(1, 3), sentences(3, 6))


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def greedy(boxes, scores, slots, skipped_class, across_classes=False, empty_class=0):
    """The count, boxes, scores and classes of one image, at a score of 0.6 and an overlap of 0.3."""
    kept = []
    for score, box, label in sorted(((s, n, c) for (n, c), s in np.ndenumerate(scores)), reverse=True):
        rivals = [other for other, _, other_label in kept if across_classes or other_label == label]
        if score > 0.6 and label != skipped_class and all(overlap(boxes[box], other) < 0.3 for other in rivals):
            kept.append((boxes[box], score, label))
    count = min(len(kept), slots)
    rows = kept[:count] + [(np.zeros(4), 0, empty_class)] * (slots - count)
    return [np.int32([count]), *(np.float32(column) for column in zip(*rows, strict=True))]


def detections(batch, count):
    rng = np.random.default_rng(count)
    low = rng.random((batch, count, 2), np.float32) * 0.6
    boxes = np.concatenate([low, low + 0.1 + rng.random((batch, count, 2), np.float32) * 0.3], -1)
    return boxes, rng.random((batch, count, 3), np.float32)


@pytest.mark.parametrize(("centres", "agnostic"), [(0, 0), (1, 1)])
def test_efficient_nms(centres, agnostic):
    text = f"""(float[B,N,4] boxes, float[B,N,3] scores) => (n, b, s, c) {{
        n, b, s, c = TRT.EfficientNMS_TRT<score_threshold=0.6, iou_threshold=0.3, max_output_boxes=12,
            background_class=[1], score_activation=0, box_coding={centres},
            class_agnostic={agnostic}>(boxes, scores) }}"""
    engine = build(model(text))
    for boxes, scores in [detections(2, 40), detections(1, 3)]:
        expected = [
            np.stack(x)
            for x in zip(*(greedy(*pair, 12, 1, agnostic) for pair in zip(boxes, scores, strict=True)), strict=True)
        ]
        expected[3] = expected[3].astype(np.int32)
        low, high = boxes[..., :2], boxes[..., 2:]
        assert_same(
            run(engine, np.concatenate([(low + high) / 2, high - low], -1) if centres else boxes, scores), expected
        )


def test_batched_nms():
    text = """(float[B,N,1,4] boxes, float[B,N,3] scores) => (n, b, s, c) {
        n, b, s, c = BatchedNMSDynamic_TRT<shareLocation=1, backgroundLabelId=0, numClasses=3, topK=100, keepTopK=12,
            scoreThreshold=0.6, iouThreshold=0.3>(boxes, scores) }"""
    engine = build(model(text))
    for boxes, scores in [detections(2, 40), detections(1, 3)]:
        images = [greedy(*pair, 12, 0, empty_class=-1) for pair in zip(boxes, scores, strict=True)]
        assert_same(run(engine, boxes[:, :, None], scores), [np.stack(x) for x in zip(*images, strict=True)])
