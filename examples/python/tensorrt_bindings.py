"""tensorrt_bindings.py PLAN OUTPUTS.npz INPUT.npy ...: runs a plan in the style of TensorRT 8.

Start it with `python -m camshaft.tensorrt`. It passes NumPy's addresses, which camshaft takes on a GPU too.
"""

import sys

import numpy as np
import tensorrt as trt

plan, result, *paths = sys.argv[1:]
logger = trt.Logger(trt.Logger.WARNING)
with open(plan, "rb") as file, trt.Runtime(logger) as runtime:
    engine = runtime.deserialize_cuda_engine(file.read())

with engine.create_execution_context() as context:
    arrays = {}
    for binding in engine:
        index, dtype = engine.get_binding_index(binding), trt.nptype(engine.get_binding_dtype(binding))
        if engine.binding_is_input(binding):
            arrays[binding] = np.ascontiguousarray(np.load(paths[index]), dtype)
            if -1 in engine.get_binding_shape(binding):
                context.set_binding_shape(index, arrays[binding].shape)
        else:
            arrays[binding] = np.empty(context.get_binding_shape(index), dtype)
    if not context.execute_v2([array.ctypes.data for array in arrays.values()]):
        sys.exit(1)

np.savez(result, *(array for binding, array in arrays.items() if not engine.binding_is_input(binding)))
