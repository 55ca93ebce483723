"""One plan for batch 1-64 and length 16-512 must be near a static plan, also with a new shape on every call.

python tests/gpu/dynamic_shapes.py BERT.onnx
"""

import argparse
import random
import statistics
import sys
import time

import torch

import camshaft

NAMES = ("input_ids", "attention_mask")
SMALLEST, TYPICAL, LARGEST = (1, 16), (8, 128), (64, 512)
COMPARED = [(1, 128), (8, 384), (64, 128)]
STATIC_LIMIT = 1.25
NEW_SHAPE_LIMIT = 1.5
SHAPES_PER_CONTEXT = 50  # It keeps 64 graphs, and a shape without one is not yet steady.


def build(model, smallest, typical, largest):
    start = time.perf_counter()
    profile = dict.fromkeys(NAMES, (smallest, typical, largest))
    engine = camshaft.build(model, device="cuda", precision="fp16", profiles=[profile])
    print(f"built {smallest} to {largest} in {time.perf_counter() - start:.1f} s", flush=True)
    return engine


class Runner:
    """Every call reads and writes views of the same memory, so that PyTorch's allocator is not timed."""

    def __init__(self, engine):
        self.context = engine.create_context()
        tokens = LARGEST[0] * LARGEST[1]
        self.ids = torch.randint(1000, 20000, (tokens,), generator=torch.Generator().manual_seed(0)).cuda()
        self.mask = torch.ones_like(self.ids)
        info = engine.outputs[0]
        self.name, self.width = info.name, info.shape[-1]
        self.output = torch.empty(tokens * self.width, dtype=getattr(torch, info.dtype), device="cuda")

    def result(self, shape):
        return self.output[: shape[0] * shape[1] * self.width].view(*shape, self.width)

    def checksum(self, shape):
        return self.result(shape).view(torch.int16).sum().item()

    def latency_ms(self, shape):
        views = [tensor[: shape[0] * shape[1]].view(shape) for tensor in (self.ids, self.mask)]
        inputs, outputs = dict(zip(NAMES, views, strict=True)), {self.name: self.result(shape)}
        start = time.perf_counter()
        self.context.run(inputs, outputs)
        self.context.synchronize()
        return (time.perf_counter() - start) * 1e3

    def steady_ms(self, shape, runs):
        # The second run starts the building of a graph.
        for _ in range(2):
            self.latency_ms(shape)
        time.sleep(0.003)
        self.latency_ms(shape)
        return statistics.median(self.latency_ms(shape) for _ in range(runs))


def check_static(model, dynamic):
    passed = True
    for shape in COMPARED:
        static = Runner(build(model, shape, shape, shape))
        # They take turns, since the card lowers its clock under load and would favour whichever came first.
        rounds = [(static.steady_ms(shape, 7), dynamic.steady_ms(shape, 7)) for _ in range(9)]
        static_ms, dynamic_ms = map(statistics.median, zip(*rounds, strict=True))
        want, got = static.result(shape).float(), dynamic.result(shape).float()
        error = ((got - want).norm() / want.norm()).item()
        print(
            f"{shape}: static {static_ms:.3f} ms, dynamic {dynamic_ms:.3f} ms, {dynamic_ms / static_ms:.2f}x; "
            f"relative L2 {error:.1e}; {dynamic.context.allocated_bytes / 1e6:.1f} MB",
            flush=True,
        )
        passed &= dynamic_ms <= STATIC_LIMIT * static_ms and error < 1e-2
    return passed


def p99_of_new_shapes(engine, label, shapes):
    """A fresh context, so that its memory grows while it is timed."""
    runner = Runner(engine)
    runner.latency_ms(TYPICAL)
    first_ms = [runner.latency_ms(shape) for shape in shapes]
    steady_ms, checksums = [], {}
    for start in range(0, len(shapes), SHAPES_PER_CONTEXT):
        steady = Runner(engine)
        steady.context.reserve()
        for shape in shapes[start : start + SHAPES_PER_CONTEXT]:
            steady_ms.append(steady.steady_ms(shape, 3))
            checksums[shape] = steady.checksum(shape)
    # A new shape must do the same work as its graph, whatever shapes came before.
    replay = Runner(engine)
    for shape in reversed(shapes):
        replay.result(shape).zero_()
        replay.latency_ms(shape)
        assert replay.checksum(shape) == checksums[shape], shape
    ratios = sorted(first / steady for first, steady in zip(first_ms, steady_ms, strict=True))
    p99 = ratios[len(ratios) * 99 // 100 - 1]
    print(
        f"{len(shapes)} new shapes, {label}, against their steady latency: median {statistics.median(ratios):.2f}x, "
        f"p99 {p99:.2f}x, worst {ratios[-1]:.2f}x; quickest {min(first_ms):.2f} ms against {min(steady_ms):.2f}; "
        f"{runner.context.allocated_bytes / 1e6:.1f} MB",
        flush=True,
    )
    return p99


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    model = parser.parse_args().model
    engine = build(model, SMALLEST, TYPICAL, LARGEST)
    every = [(batch, length) for batch in range(1, LARGEST[0] + 1) for length in range(SMALLEST[1], LARGEST[1] + 1)]
    small = [shape for shape in every if shape[0] * shape[1] <= 512]
    rng = random.Random(0)
    passed = p99_of_new_shapes(engine, "over the whole range", rng.sample(every, 400)) <= NEW_SHAPE_LIMIT
    # For information: at the smallest shapes the driver's launches are the limit, so the ratio depends on the host.
    p99_of_new_shapes(engine, "up to 512 tokens", rng.sample(small, 200))

    dynamic = Runner(engine)
    passed &= check_static(model, dynamic)
    used_bytes = dynamic.context.allocated_bytes
    dynamic.context.reserve()
    print(f"reserving the largest shape takes {dynamic.context.allocated_bytes / 1e6:.1f} MB")
    passed &= used_bytes < dynamic.context.allocated_bytes / 2
    print("passed" if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
