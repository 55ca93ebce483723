"""FP16 plans against PyTorch in FP32, at batch 1, 3 and 8 from one plan. Needs an sm_90 GPU.

    match_pytorch.py [RESNET18.safetensors]

The file holds timm/resnet18.a1_in1k for a machine with no network; without it the weights are downloaded.
"""

import copy
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import timm
import torch
from safetensors.torch import load_file
from skimage import data, transform

import camshaft

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))
from workloads import Workload, export, make_inputs, make_model  # noqa: E402

TABBY, EGYPTIAN_CAT, ESPRESSO = 281, 285, 967


def pretrained():
    model = timm.create_model("resnet18.a1_in1k", pretrained=len(sys.argv) < 2)
    if len(sys.argv) > 1:
        model.load_state_dict(load_file(sys.argv[1]))
    return model.eval().half()


def photographs(count):
    pictures = [data.chelsea(), data.coffee(), data.astronaut(), data.rocket()]
    pictures += [picture[:, ::-1] for picture in pictures]
    batch = torch.stack([torch.tensor(transform.resize(picture, (224, 224))) for picture in pictures[:count]])
    batch = (batch - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    return {"pixels": batch.permute(0, 3, 1, 2).contiguous().half()}


def build(name, model, length, folder):
    path = Path(folder, f"{name}.onnx")
    export(model, Workload(name, 1, length), path, "cuda")
    shapes = {key: tuple(x.shape[1:]) for key, x in make_inputs(Workload(name, 1, length)).items()}
    ranges = {key: ((1, *shape), (8, *shape), (8, *shape)) for key, shape in shapes.items()}
    return path, ranges


@torch.no_grad()
def main():
    torch.backends.cudnn.allow_tf32 = False
    models = [("resnet18", pretrained(), 0), ("resnet50", make_model("resnet50"), 0), ("bert", make_model("bert"), 128)]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        builds = []
        for name, model, length in models:
            path, ranges = build(name, model, length, folder)
            builds.append(pool.submit(camshaft.build, path, device="cuda", profiles=[ranges], optimization_level=0))
        for (name, model, length), future in zip(models, builds, strict=True):
            engine, reference = future.result(), copy.deepcopy(model).float()
            for batch in (1, 3, 8):
                inputs = photographs(batch) if name == "resnet18" else make_inputs(Workload(name, batch, length))
                inputs = {key: x.cuda() for key, x in inputs.items()}
                expected = reference(*(x.float() if x.is_floating_point() else x for x in inputs.values()))
                actual = engine.run(inputs)["output"].float()
                error = float((actual - expected).norm() / expected.norm())
                tactics = [kernel["tactic"] for kernel in engine.create_context().time_kernels(inputs, 2)]
                on_wgmma = sum(tactic.startswith("wgmma") for tactic in tactics)
                print(f"{name} at batch {batch}: error {error:.1e}, {on_wgmma} of {len(tactics)} kernels on wgmma")
                assert error <= 1e-2
                assert on_wgmma > len(tactics) / 2
            if name == "resnet18":
                classes = actual.argmax(1).tolist()
                print("classes of a cat and a coffee:", classes[:2])
                assert TABBY <= classes[0] <= EGYPTIAN_CAT and classes[1] == ESPRESSO


if __name__ == "__main__":
    main()
