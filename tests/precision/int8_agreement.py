"""How often an INT8 build of an ImageNet classifier picks the top class that its FP32 build picks.

    int8_agreement.py CAMSHAFT MODEL.onnx PHOTOGRAPHS [BUILD OPTIONS]

Every third photograph, by name, calibrates. The others are cut into the crops that are compared.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
BATCH = 8


def crops(photographs, each, random):
    for path in photographs:
        picture = Image.open(path).convert("RGB")
        for _ in range(each):
            side = int(min(picture.size) * random.uniform(0.6, 1))
            left, top = (random.integers(size - side + 1) for size in picture.size)
            crop = picture.crop((left, top, left + side, top + side)).resize((224, 224), Image.BICUBIC)
            yield ((np.asarray(crop, np.float32) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)


def classify(camshaft, plan, images, folder):
    logits = []
    for start in range(0, len(images), 5 * BATCH):
        np.save(folder / "input.npy", images[start : start + 5 * BATCH])
        subprocess.run([camshaft, "run", plan, folder / "input.npy", "-o", folder], check=True, capture_output=True)
        logits.append(np.load(folder / "output_0.npy"))
    return np.concatenate(logits)


def main(camshaft, model, pictures, *options):
    photographs = sorted(Path(pictures).iterdir(), key=lambda path: path.name.lower())
    calibrating = photographs[::3]
    held_out = [path for path in photographs if path not in calibrating]
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "calibration").mkdir()
        for index, crop in enumerate(crops(calibrating, 4, random)):
            np.save(folder / "calibration" / f"{index}.npy", crop)
        images = np.stack(list(crops(held_out, -(-200 // len(held_out)), random)))
        results = []
        for flags in (["--no-tf32"], ["--precision", "int8", "--calibration", folder / "calibration", *options]):
            plan = folder / "model.plan"
            subprocess.run([camshaft, "build", model, "-o", plan, "--max-batch", str(5 * BATCH), *flags], check=True)
            results.append(classify(camshaft, plan, images, folder))
    wide, narrow = results
    agreed = int((wide.argmax(1) == narrow.argmax(1)).sum())
    error = np.linalg.norm(narrow - wide) / np.linalg.norm(wide)
    print(f"{agreed} of {len(images)} crops of {len(held_out)} photographs agree")
    print(f"the logits' relative error is {error:.4f}")
    leading = np.sort(wide, axis=1)
    clear = leading[:, -1] - leading[:, -2] >= 0.5
    print(
        f"{(wide.argmax(1) == narrow.argmax(1))[clear].sum()} of the {clear.sum()} whose top logit leads by 0.5 agree"
    )
    return 0 if agreed >= 0.95 * len(images) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
