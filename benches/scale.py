"""Time and memory of whole runs, as the images and the classes grow.

    python benches/scale.py images --work DIR
    python benches/scale.py classes --work DIR
    python benches/scale.py u-form --mnist DIR

`images` and `classes` write small JPEG files in Clothing1M's layout under --work (a million take 4 GB), and run the
recipe on them with LeNet, from an empty pack cache. Memory is the peak over all processes, without the file cache.
`u-form` trains PLM with the full and the factored U on 100 classes: pairs of MNIST digits, side by side.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import joblib
import numpy as np
import psutil
from PIL import Image

import fastplm
from fastplm.recipes import mnist
from fastplm.sources import Samples

SIDE = 32
TEST_IMAGES = 2_000
NOISE = 0.3
FOLDER = 1_000
TINY = ["--model", "lenet5", "--image-size", "28", "--no-flip"]


def write_folder(root: Path, first: int, keys: list[str], true_labels: np.ndarray) -> None:
    """Each class is a coarse random pattern, under fresh noise in every image."""
    rng = np.random.default_rng(first)
    (root / keys[0]).parent.mkdir(parents=True, exist_ok=True)
    for key, label in zip(keys, true_labels, strict=True):
        pattern = (
            np.random.default_rng(label).integers(0, 192, (4, 4, 3), np.uint8).repeat(SIDE // 4, 0).repeat(SIDE // 4, 1)
        )
        Image.fromarray(pattern + rng.integers(0, 64, pattern.shape, np.uint8)).save(root / key)


def make_data(work: Path, images: int, classes: int) -> Path:
    root = work / f"{images}x{classes}"
    count = images + TEST_IMAGES
    rng = np.random.default_rng(0)
    if (root / "noisy_train_key_list.txt").exists():
        return root
    true_labels = np.arange(count) % classes
    labels = np.where(rng.random(count) < NOISE, rng.integers(0, classes, count), true_labels)
    keys = [
        f"images/{number // FOLDER % 10}/{number // FOLDER // 10:02}/{number},{number}.jpg" for number in range(count)
    ]
    pieces = [slice(first, first + FOLDER) for first in range(0, count, FOLDER)]
    joblib.Parallel(-1)(
        joblib.delayed(write_folder)(root, piece.start, keys[piece], true_labels[piece]) for piece in pieces
    )
    files = {
        "category_names_eng.txt": [f"class {number}" for number in range(classes)],
        "noisy_label_kv.txt": list(map("{} {}".format, keys, labels)),
        "clean_label_kv.txt": list(map("{} {}".format, keys[images:], true_labels[images:])),
        "clean_test_key_list.txt": keys[images:],
        "noisy_train_key_list.txt": keys[:images],
    }
    for name, lines in files.items():
        (root / name).write_text("\n".join(lines))
    return root


def private_bytes(process: psutil.Process) -> int:
    total = 0
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            memory = member.memory_info()
            total += memory.rss - memory.shared
    return total


def measure(work: Path, images: int, classes: int, options: list[str]) -> float:
    data = make_data(work, images, classes)
    with tempfile.TemporaryDirectory(dir=work) as scratch:
        run = Path(scratch, "run")
        peak = 0
        start = time.perf_counter()
        command = ["-m", "fastplm.recipes.clothing1m", "--data", data, "--out", run, "--cache-dir", scratch]
        process = subprocess.Popen([sys.executable, *map(str, command), *TINY, *options], stdout=subprocess.DEVNULL)
        watched = psutil.Process(process.pid)
        while process.poll() is None:
            peak = max(peak, private_bytes(watched))
            time.sleep(0.1)
        seconds = time.perf_counter() - start
        metrics = json.loads((run / "metrics.json").read_text())
        report = (run / "report.html").stat().st_size
    cells = [f"{images:,}", f"{classes:,}", f"`{' '.join(options)}`", f"{seconds:.0f}", f"{peak / 2**30:.2f}"]
    print(f"| {' | '.join(cells)} | {report / 1e6:.1f} | {100 * metrics['test_accuracy']:.1f} |", flush=True)
    return seconds


def digit_pairs(digits: Samples, count: int) -> tuple[np.ndarray, list[str]]:
    left, right = np.random.default_rng(0).integers(0, len(digits), (2, count))
    images = np.concatenate([digits.images[left, :, 3:-3], digits.images[right, :, 3:-3]], 2)
    return images, [digits.labels[a] + digits.labels[b] for a, b in zip(left, right, strict=True)]


def compare_u_forms(data: Path, seeds: list[int]) -> None:
    splits = mnist.RECIPE.read(data)
    assert splits.test
    train = digit_pairs(splits.train, 20_000)
    test = digit_pairs(splits.test, 10_000)
    print("| U | Accuracy | By seed |\n|---|--:|---|")
    with tempfile.TemporaryDirectory() as scratch:
        options = mnist.RECIPE.options(noise="sym:0.3", epochs=12, pad=1, cache_dir=scratch, reuse_dir=scratch)
        for form in ("full", "factored"):
            runs = [
                fastplm.train(train, f"{scratch}/{form}{seed}", test=test, u_form=form, seed=seed, **options)
                for seed in seeds
            ]
            scores = [round(100 * run.metrics["test_accuracy"], 2) for run in runs]
            print(f"| {form} | {statistics.mean(scores):.2f} | {scores} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["images", "classes", "u-form"])
    parser.add_argument("--work", type=Path, default=Path("runs/scale"))
    parser.add_argument("--mnist", type=Path)
    parser.add_argument("--schedules", nargs="+", default=["paper", "fast"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args()
    if args.what == "u-form":
        compare_u_forms(args.mnist, args.seeds)
        return
    print("| Images | Classes | Options | Seconds | Peak GiB | Report, MB | Accuracy |\n|--:|--:|---|--:|--:|--:|--:|")
    for schedule in args.schedules:
        options = ["--schedule", schedule, "--epochs", "1", "--no-balanced"]
        if args.what == "classes":
            measure(args.work, 20_000, 5_000, options)
        else:
            seconds = [measure(args.work, images, 14, options) for images in args.sizes]
            print(f"| | | Time grew | {seconds[-1] / seconds[0]:.1f}x | | | |")


if __name__ == "__main__":
    main()
