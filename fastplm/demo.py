"""The demo: scikit-learn's handwritten digits as class folders, with wrong labels planted."""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from .data.noise import corrupt
from .loaders.atomic import written_whole
from .runs.folder import check_writable
from .training import train

NOISE = "pair:0.35"
TEST_IMAGES = 400


def write_digits(folder: Path) -> None:
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    pixels = np.rint(digits.images[order] * 255 / 16).astype(np.uint8)
    labels = digits.target[order]
    labels[TEST_IMAGES:] = corrupt(labels[TEST_IMAGES:], 10, NOISE, 0, pixels.__getitem__).labels
    with written_whole(folder) as partial:
        for number, (image, label) in enumerate(zip(pixels, labels, strict=True)):
            place = partial / ("test" if number < TEST_IMAGES else "train") / str(label)
            place.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(place / f"{number}.png")


def run_demo(out: Path) -> str:
    check_writable(out)
    data = out / "digits"
    if not data.exists():
        write_digits(data)
    plain = train(data, out / "cross-entropy", method="ce", model="lenet5", flip=False)
    run = train(data, out, model="lenet5", flip=False)
    return (
        f"Handwritten digits, with noise {NOISE} planted in the training labels.\n"
        f"Plain cross-entropy: {plain.metrics['test_accuracy']:.1%}\n"
        f"PLM:                 {run.metrics['test_accuracy']:.1%}\n"
        f"{run.summary()}"
    )
