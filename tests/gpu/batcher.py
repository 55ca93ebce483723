"""Eight threads that submit single pictures through the batcher must get 3x the throughput of one that runs them.

python tests/gpu/batcher.py RESNET50.onnx
"""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import camshaft

THREADS = 8
WANTED_RATIO = 3
VARIANTS = {
    "the defaults": {},
    "3 workers": {"workers": 3},
    "4 workers": {"workers": 4},
    "no delay": {"max_delay_ms": 0},
}


def pictures_per_s(run, inputs, threads, seconds):
    def client(number):
        count = 0
        while time.perf_counter() < start + seconds:
            run(inputs[(number + count) % len(inputs)])
            count += 1
        return count

    with ThreadPoolExecutor(threads) as pool:
        start = time.perf_counter()
        return sum(pool.map(client, range(threads))) / (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--seconds", type=float, default=1)
    arguments = parser.parse_args()
    engine = camshaft.build(arguments.model, device=arguments.device, precision="fp16", max_batch=THREADS)
    info = engine.inputs[0]
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal((1, *info.shape[1:])).astype(info.dtype) for _ in range(THREADS)]
    wants = [next(iter(engine.run(x).values())).astype(np.float32) for x in inputs]
    pictures_per_s(engine.run, inputs, 1, 0.2)
    alone = pictures_per_s(engine.run, inputs, 1, arguments.seconds)
    print(f"one thread: {alone:.0f} pictures/s")

    ratios = []
    for name, settings in VARIANTS.items():
        with camshaft.Batcher(engine, **settings) as batcher, ThreadPoolExecutor(THREADS) as pool:
            assert batcher.obstacle is None, batcher.obstacle
            for own, outputs in enumerate(pool.map(batcher.run, inputs * 4)):
                errors = [np.linalg.norm(next(iter(outputs.values())) - want) / np.linalg.norm(want) for want in wants]
                assert errors[own % THREADS] < 1e-2 and np.argmin(errors) == own % THREADS, errors
            pictures_per_s(batcher.run, inputs, THREADS, 0.2)
            together = pictures_per_s(batcher.run, inputs, THREADS, arguments.seconds)
            mean_batch = batcher.counts.rows / batcher.counts.batches
        ratios.append(together / alone)
        print(f"{THREADS} threads, {name}: {together:.0f} pictures/s, {ratios[-1]:.2f}x, mean batch {mean_batch:.1f}")
    return 0 if ratios[0] >= WANTED_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
