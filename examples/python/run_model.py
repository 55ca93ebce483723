"""run_model.py MODEL.onnx INPUT.npy ...: builds a model for the shapes given, and runs it."""

import sys

import numpy as np

import camshaft

model, *paths = sys.argv[1:]
names = [entry["name"] for entry in camshaft.inspect(model)["inputs"]]
inputs = {name: np.load(path) for name, path in zip(names, paths, strict=True)}

engine = camshaft.build(model, precision="fp16", opt_shapes={name: array.shape for name, array in inputs.items()})
print(engine)
for name, output in engine.run(inputs).items():
    print(name, output.shape, output.reshape(-1)[:4])
