"""On a GPU: tensors of PyTorch and CuPy run with no copy on the caller's stream, and a call adds at most 15 µs."""

import importlib.util
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import torch

import camshaft
from camshaft import _native

LIMIT_US = 15


def build(graph):
    return camshaft.build(onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]>' + graph), device="cuda")


def check_streams(engine):
    x = torch.zeros(64, 8, device="cuda")
    engine.run(x)
    with torch.cuda.stream(torch.cuda.Stream()):
        engine.run(x)
        torch.cuda.synchronize()
        torch.cuda._sleep(200_000_000)  # A run on any other stream would overtake the fill.
        x.fill_(3)
        y = engine.run(x)["y"]
        assert not torch.cuda.current_stream().query(), "the call waited for the GPU"
        assert y.is_cuda and (y == 9).all()

    context, graph = engine.create_context(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    context.run(x)
    with torch.cuda.graph(graph):
        y = context.run(x)["y"]
    x.fill_(5)
    graph.replay()
    assert (y == 25).all()

    places = build("g (float[5] x) => (int64[1,k] y) { y = NonZero(x) }").run(torch.tensor([0.0, 1, 0, 0, 2]).cuda())
    assert places["y"].is_cuda and places["y"].tolist() == [[1, 4]]


def check_threads(engine):
    """NumPy arrays, so that the threads have no current CUDA context."""

    def work(seed):
        for run in range(200):
            x = np.full((1 + (seed + run) % 9, 8), seed + run, np.float32)
            assert (engine.run(x)["y"] == x * x).all()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def check_cupy(engine):
    import cupy

    with cupy.cuda.Stream(non_blocking=True):
        y = engine.run(cupy.full((4, 8), 3, cupy.float32))["y"]
        assert isinstance(y, cupy.ndarray) and (y == 9).all()


def microseconds(call):
    """The host's time for one call, in bursts short enough that the driver's queue never fills."""
    bursts = []
    for _ in range(100):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(20):
            call()
        bursts.append((time.perf_counter() - start) / 20 * 1e6)
    return statistics.median(bursts)


def added_microseconds(engine):
    """Beyond the bare enqueue of the C interface, with new outputs on each call."""
    inputs = {info.name: torch.ones(4, 8, device="cuda") for info in engine.inputs}
    context = engine.create_context()
    outputs = context.run(inputs)
    bare = microseconds(lambda: _native.context_enqueue(context._handle, 0))
    whole = microseconds(lambda: engine.run(inputs))
    given = microseconds(lambda: engine.run(inputs, outputs))
    print(
        f"{len(inputs)} in, {len(outputs)} out: enqueue {bare:.1f} µs, run {whole:.1f} µs, with outputs {given:.1f} µs"
    )
    return whole - bare


if __name__ == "__main__":
    square = build("g (float[n,8] x) => (float[n,8] y) { y = Mul(x, x) }")
    wide = build(
        "g (float[n,8] a, float[n,8] b, float[n,8] c) => (float[n,8] y, float[n,8] z) { y = Mul(a, b) z = Add(y, c) }"
    )
    added = max(added_microseconds(square), added_microseconds(wide))
    check_streams(square)
    check_threads(square)
    if importlib.util.find_spec("cupy"):
        check_cupy(square)
    assert added <= LIMIT_US, f"a call adds {added:.1f} µs"
    print("Python on the GPU: ok")
