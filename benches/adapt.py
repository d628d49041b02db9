"""What adapting the backbone gains, beside the frozen run, `ce`, cleanlab and the true labels.

    python benches/adapt.py photos DIR
    python benches/adapt.py cifar10 DIR --labels worst --image-size 112
    python benches/adapt.py cifar10 DIR --labels aggre --images 10000 --model resnet18.tv_in1k --image-size 64 --peers
    python benches/adapt.py fashion DIR --noise idn:0.3 --images 10000 --model resnet18.tv_in1k --image-size 64 --peers

--peers adds `ce` and the true labels, each fine-tuned for as many epochs as the default spent. Finished runs are kept
under --results, and are not repeated.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score
from trust_peers import run_cleanlab

import fastplm
from fastplm.allocator import keep_freed_memory
from fastplm.audit.verdicts import f1_score
from fastplm.config import Config
from fastplm.console import console
from fastplm.data.noise import corrupt
from fastplm.sources import Splits, read_samples
from fastplm.sources.cifar import read_cifar10
from fastplm.sources.public import read_mnist

FINE_TUNING_RATE = 3e-4


def read_data(args: argparse.Namespace) -> tuple[Splits, list[str]]:
    """The data, and its true labels."""
    if args.dataset == "photos":
        train, test, truth = (
            read_samples(args.data / f"{name}.csv", Config()) for name in ("train", "test", "train_truth")
        )
        return Splits(train, test=test), truth.labels
    clean = read_cifar10(args.data) if args.dataset == "cifar10" else read_mnist(args.data)
    assert clean.test
    rows = range(len(clean.train))[: args.images]
    truth = clean.train.take(rows)
    test = clean.test.take(range(len(clean.test))[: args.test_images])
    if args.labels:
        return Splits(read_cifar10(args.data, args.labels).train.take(rows), test=test), truth.labels
    names, numbers = np.unique(truth.labels, return_inverse=True)
    noisy = corrupt(numbers, len(names), args.noise or "sym:0", 0, truth.images.__getitem__).labels
    return Splits(replace(truth, labels=names[noisy].tolist()), test=test), truth.labels


def in_order(run: fastplm.Run, paths: list[str], column: str) -> np.ndarray:
    value_of = dict(zip(run.labels["path"].to_pylist(), run.labels[column].to_pylist(), strict=True))
    return np.array([value_of[path] for path in paths])


def print_row(
    name: str, accuracy: float, wrong: np.ndarray, flagged: np.ndarray, quality: np.ndarray, rest: str
) -> None:
    ranking = (
        f"{f1_score(flagged, wrong):.3f} | {average_precision_score(wrong, -quality):.3f}" if wrong.any() else " | "
    )
    print(f"| {name} | {100 * accuracy:.1f} | {ranking} | {100 * flagged.mean():.1f} | {rest} |", flush=True)


def measure(name: str, splits: Splits, truth: list[str], args: argparse.Namespace, **options: Any) -> fastplm.Run:
    case = "-".join(str(getattr(args, key)) for key in ("dataset", "labels", "noise", "images", "model", "image_size"))
    folder = args.results / case / name
    start = time.perf_counter()
    run = fastplm.train(splits, folder, model=args.model, image_size=args.image_size, **options)
    timing = folder / "seconds.txt"
    if not timing.exists():
        timing.write_text(f"{time.perf_counter() - start:.0f}")
    wrong = np.array(splits.train.labels) != np.array(truth)
    flagged, quality = (in_order(run, splits.train.paths, column) for column in ("suspect", "p_label"))
    metrics = run.metrics
    rest = (
        f"{100 * metrics['expected_accuracy']:.1f} | {metrics['test']['calibration_error']:.3f} | {timing.read_text()}"
    )
    print_row(name, metrics["test_accuracy"], wrong, flagged > 0, quality, rest)
    return run


def measure_cleanlab(frozen: fastplm.Run, splits: Splits, truth: list[str]) -> None:
    assert splits.test
    names, labels = np.unique(splits.train.labels, return_inverse=True)
    found = run_cleanlab(frozen.embed(splits.train.images), labels, frozen.embed(splits.test.images))
    accuracy = np.mean(names[found.test_predictions] == np.array(splits.test.labels))
    print_row("cleanlab", accuracy, names[labels] != np.array(truth), found.flagged, found.quality, " | | ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", choices=["photos", "cifar10", "fashion"])
    parser.add_argument("data", type=Path)
    for flag, kind in {"--labels": str, "--noise": str, "--model": str, "--image-size": int, "--images": int}.items():
        parser.add_argument(flag, type=kind)
    parser.add_argument("--test-images", type=int)
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--no-frozen", action="store_true", help="Only the default.")
    parser.add_argument("--results", type=Path, default=Path("runs/bench-adapt"))
    args = parser.parse_args()
    console.quiet = True
    keep_freed_memory()
    splits, truth = read_data(args)

    print(
        "| Run | Accuracy | F1 | AP | Flagged % | Expected accuracy | Calibration error | Seconds |\n|---"
        + "|--:" * 7
        + "|"
    )
    default = measure("default", splits, truth, args)
    if args.no_frozen:
        return
    frozen = measure("frozen", splits, truth, args, freeze=True)
    if args.peers:
        epochs = sum(record["stage"] in ("first_half", "classifier") for record in default.metrics["history"])
        options = {"method": "ce", "freeze": False, "epochs": min(epochs, 12), "lr": FINE_TUNING_RATE, "crop_ratio": 1}
        options["pad"] = default.config["pad"]
        measure("ce", splits, truth, args, **options)
        measure("true labels", replace(splits, train=replace(splits.train, labels=truth)), truth, args, **options)
        measure_cleanlab(frozen, splits, truth)


if __name__ == "__main__":
    main()
