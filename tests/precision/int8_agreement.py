"""How often an INT8 build of an ImageNet classifier picks the top class that its FP32 build picks.

    int8_agreement.py CAMSHAFT MODEL.onnx CALIBRATING COMPARED... [--BUILD-OPTIONS...]

Each set of photographs is a folder. FOLDER@2/20 is every twentieth of them by name, from the third.
It fails if any compared set agrees on less than 95% of its crops.
"""

import itertools
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
FEWEST_CALIBRATING_CROPS = 40
FEWEST_COMPARED_CROPS = 240
BATCH = 40


def photographs_in(argument):
    folder, start, step = re.fullmatch(r"(.*?)(?:@(\d+)/(\d+))?", argument).groups()
    paths = [path for path in Path(folder).iterdir() if path.suffix.lower() in (".jpg", ".jpeg", ".png")]
    return sorted(paths, key=lambda path: path.name.lower())[int(start or 0) :: int(step or 1)]


def crops(photographs, fewest):
    random = np.random.default_rng(0)
    for path in photographs:
        picture = Image.open(path).convert("RGB")
        for _ in range(-(-fewest // len(photographs))):
            side = int(min(picture.size) * random.uniform(0.6, 1))
            left, top = (random.integers(size - side + 1) for size in picture.size)
            crop = picture.crop((left, top, left + side, top + side)).resize((224, 224), Image.BICUBIC)
            yield ((np.asarray(crop, np.float32) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)


def classify(camshaft, plan, images):
    folder = plan.parent
    logits = []
    for start in range(0, len(images), BATCH):
        np.save(folder / "input.npy", images[start : start + BATCH])
        subprocess.run([camshaft, "run", plan, folder / "input.npy", "-o", folder], check=True, capture_output=True)
        logits.append(np.load(folder / "output_0.npy"))
    return np.concatenate(logits)


def report(name, wide, narrow):
    """Returns whether they agree well enough. A shift of all logits changes nothing, so the error leaves it out."""
    agrees = wide.argmax(1) == narrow.argmax(1)
    wide, narrow = (logits - logits.mean(1, keepdims=True) for logits in (wide, narrow))
    error = np.linalg.norm(narrow - wide) / np.linalg.norm(wide)
    print(f"{name}: {agrees.sum()} of {len(agrees)} agree ({agrees.mean():.1%}); centred logits' error {error:.3f}")
    return agrees.mean() >= 0.95


def main(camshaft, model, calibrating, *rest):
    compared = list(itertools.takewhile(lambda argument: not argument.startswith("-"), rest))
    used = photographs_in(calibrating)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "samples").mkdir()
        for index, crop in enumerate(crops(used, FEWEST_CALIBRATING_CROPS)):
            np.save(folder / "samples" / f"{index:04}.npy", crop)
        builds = {
            folder / "fp32.plan": ["--no-tf32"],
            folder / "int8.plan": ["--precision", "int8", "--calibration", folder / "samples", *rest[len(compared) :]],
        }
        for plan, flags in builds.items():
            subprocess.run([camshaft, "build", model, "-o", plan, "--max-batch", str(BATCH), *flags], check=True)
        passed = []
        for argument in compared:
            held_out = [path for path in photographs_in(argument) if path not in used]
            images = np.stack(list(crops(held_out, FEWEST_COMPARED_CROPS)))
            logits = (classify(camshaft, plan, images) for plan in builds)
            passed.append(report(f"{argument}, {len(held_out)} photographs", *logits))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 4 else __doc__)
