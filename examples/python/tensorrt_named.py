"""tensorrt_named.py PLAN OUTPUTS.npz INPUT.npy ...: runs a plan in the style of TensorRT 10.

Start it with `python -m camshaft.tensorrt`. It passes NumPy's addresses, and so suits a machine with no GPU; with one,
pass device addresses and wait for the stream, as with TensorRT.
"""

import sys

import numpy as np
import tensorrt as trt

plan, result, *paths = sys.argv[1:]
with open(plan, "rb") as file:
    engine = trt.Runtime(trt.Logger()).deserialize_cuda_engine(file.read())
context = engine.create_execution_context()

inputs, outputs = [], []
for index in range(engine.num_io_tensors):
    name = engine.get_tensor_name(index)
    dtype = trt.nptype(engine.get_tensor_dtype(name))
    if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT:
        inputs.append(array := np.ascontiguousarray(np.load(paths[index]), dtype))
        context.set_input_shape(name, array.shape)
    else:
        outputs.append(array := np.empty(context.get_tensor_shape(name), dtype))
    context.set_tensor_address(name, array.ctypes.data)
if not context.execute_async_v3(stream_handle=0):
    sys.exit(1)

np.savez(result, *outputs)
