"""On a GPU: Polygraphy and Ultralytics, unmodified, with camshaft as their `tensorrt`. It needs no network.

real_clients.py [polygraphy] [ultralytics], with both packages and camshaft importable.
"""

import os
import subprocess
import sys
import tempfile
from unittest import mock

import numpy as np
import onnx
import onnx.parser

import camshaft.tensorrt

MODEL = """<ir_version: 8, opset_import: ["" : 17]>
g (float[n,3,height,width] x) => (float[n,10] y) {
  a = Conv<pads = [1,1,1,1]>(x, first)  b = Relu(a)  c = Conv<strides = [2,2]>(b, second)  d = Sigmoid(c)
  e = GlobalAveragePool(d)  f = Flatten(e)  h = MatMul(f, head)  y = Softmax(h)
}"""


def polygraphy():
    model, random = onnx.parser.parse_model(MODEL), np.random.default_rng(0)
    for name, shape in (("first", (32, 3, 3, 3)), ("second", (64, 32, 3, 3)), ("head", (64, 10))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.normal(0, 0.1, shape).astype("f4"), name))
    onnx.save(model, "model.onnx")
    # What the `polygraphy` command is; a package that was installed with --target has none on PATH.
    with open("command.py", "w") as file:
        file.write("import sys\nfrom polygraphy.tools import main\nsys.exit(main())\n")

    def run(*arguments):
        command = [sys.executable, "-m", "camshaft.tensorrt", "command.py", *arguments]
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert result.returncode == 0, result.stdout[-6000:]
        print("polygraphy", *arguments, "->", result.stdout.strip().splitlines()[-1][:60])

    ranges = [
        "--trt-min-shapes",
        "x:[1,3,8,8]",
        "--trt-opt-shapes",
        "x:[4,3,32,32]",
        "--trt-max-shapes",
        "x:[8,3,64,64]",
    ]
    compare = ["run", "model.onnx", "--trt", "--onnxrt", *ranges, "--input-shapes", "x:[3,3,20,28]"]
    run(*compare, "--save-engine", "model.engine", "--save-timing-cache", "timings")
    run(*compare, "--fp16", "--trt-outputs", "mark", "all", "--onnx-outputs", "mark", "all", "--atol", "2e-2")
    run(*compare, "--int8", "--atol", "5e-2", "--calibration-cache", "scales")
    run("inspect", "model", "model.engine", "--show", "layers")
    run("inspect", "model", "model.onnx", "--display-as", "trt", "--show", "layers", "attrs")


def randomise(network, torch):
    """With its initial weights every activation fades to nothing, and any engine would agree."""
    torch.manual_seed(0)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.constant_(module.weight, 0.5)
    with torch.no_grad():
        network.train()(torch.rand(4, 3, 160, 160))
    network.eval()


def ultralytics():
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=os.getcwd(), YOLO_VERBOSE="false")
    camshaft.tensorrt.install()
    import torch
    from ultralytics import YOLO

    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    original = YOLO("yolo11n.yaml")
    randomise(original.model, torch)
    original.save("yolo.pt")
    reference = YOLO("yolo.pt").model.float().cuda().eval()
    in_half = YOLO("yolo.pt").model.cuda().eval().half()

    def errors(found, wanted):
        return [float((found - wanted)[:, rows].norm() / wanted[:, rows].norm()) for rows in (slice(4), slice(4, None))]

    # Random weights magnify rounding. In FP32 the outputs must be the same; TF32 and FP16 keep the same ten bits, and
    # may stray about as far as PyTorch's own FP16 does.
    for name, options, shape in (
        ("FP32", {}, (1, 3, 160, 160)),
        ("TF32", {}, (1, 3, 160, 160)),
        ("FP16, dynamic", {"half": True, "dynamic": True, "batch": 2}, (2, 3, 96, 128)),
    ):
        with mock.patch.dict(os.environ, {"NVIDIA_TF32_OVERRIDE": "0"} if name == "FP32" else {}):
            path = YOLO("yolo.pt").export(format="engine", imgsz=160, simplify=False, device=0, **options)
        exported = YOLO(path, task="detect")
        picture = np.random.default_rng(0).integers(0, 255, (120, 160, 3), np.uint8)
        assert len(exported.predict(picture, imgsz=160, conf=1e-6, device=0)[0].boxes) > 0
        x = torch.rand(shape).cuda()
        with torch.inference_mode():
            wanted = reference(x)[0]
            ours, torchs = errors(exported.predictor.model(x).float(), wanted), errors(in_half(x.half())[0], wanted)
        limits = [2e-4, 2e-4] if name == "FP32" else [2 * error for error in torchs]
        print(
            f"ultralytics {name}: relative error of boxes {ours[0]:.1e}, of scores {ours[1]:.1e} "
            f"(PyTorch in FP16: {torchs[0]:.1e}, {torchs[1]:.1e})"
        )
        assert all(error < limit for error, limit in zip(ours, limits, strict=True))


if __name__ == "__main__":
    os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for client in sys.argv[1:] or ["polygraphy", "ultralytics"]:
            {"polygraphy": polygraphy, "ultralytics": ultralytics}[client]()
    print("real clients: ok")
