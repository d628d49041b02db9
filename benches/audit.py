"""`fastplm train` beside cleanlab, plain cross-entropy and training on the true labels, on one frozen backbone.

    python benches/audit.py table train.csv --test test.csv --truth train_truth.csv
    python benches/audit.py cifar10n DIR --image-size 112
    python benches/audit.py small-classes train_truth.csv --test test.csv --cifar10 DIR --mnist DIR

`table` takes any tables that `fastplm train` reads; --truth has the true labels, and serves only to score.
`small-classes` draws 20 to 60 images from each class of three sets, and trains with clean labels and with noise.
Each peer gets its best regularisation for each figure, judged on the true labels, and the time of its quickest.
Results are kept under --results, so a repeated command runs only what is missing. Give it the machine to itself.
--share-passes is for accuracy alone: only our first run is timed, and all others reuse its passes through the backbone.
"""

import argparse
import hashlib
import math
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import torch
import trust_sets
from audit_peers import attempt, embed
from torch import Tensor

import fastplm
from fastplm.audit.verdicts import f1_score
from fastplm.config import Config
from fastplm.data.noise import corrupt
from fastplm.engine.feeds import ImageFeed
from fastplm.engine.runtime import start_accelerator
from fastplm.engine.scanning import scan
from fastplm.loaders import CenterCrop, build_pack, create_loader
from fastplm.models.building import create_model, describe
from fastplm.models.network import Network
from fastplm.sources import Samples, Splits, read_samples
from fastplm.sources.cifar import read_cifar10
from fastplm.sources.public import read_mnist

PEERS = ["cleanlab", "cross-entropy", "true-labels"]


class Problem(NamedTuple):
    train: Samples
    """With the true labels."""
    test: Samples
    given: dict[str, list[str]]


def table(args: argparse.Namespace) -> Problem:
    train, test, truth = (read_samples(path, Config()) for path in (args.data, args.test, args.truth))
    true_label = dict(zip(truth.paths, truth.labels, strict=True))
    return Problem(replace(train, labels=[true_label[path] for path in train.paths]), test, {"given": train.labels})


def cifar10n(args: argparse.Namespace) -> Problem:
    clean = read_cifar10(args.data)
    assert clean.test
    return Problem(clean.train, clean.test, {name: read_cifar10(args.data, name).train.labels for name in args.labels})


def small_classes(args: argparse.Namespace) -> Problem:
    photos = Splits(read_samples(args.data, Config()), test=read_samples(args.test, Config()))
    drawn = trust_sets.small_classes([photos, read_cifar10(args.cifar10), read_mnist(args.mnist)], args.seed)
    train = drawn.train
    test = drawn.test
    assert test
    classes, true = np.unique(train.labels, return_inverse=True)
    noises = {"clean": "sym:0", "sym 0.3": "sym:0.3", "pair 0.3": "pair:0.3"}
    noisy = {name: corrupt(true, len(classes), noise, args.seed, np.empty).labels for name, noise in noises.items()}
    return Problem(train, test, {name: classes[labels].tolist() for name, labels in noisy.items()})


class SharedPasses:
    """Remembers each image's feature map."""

    def __init__(self) -> None:
        self.known: dict[bytes, Tensor] = {}
        self.compute = Network.maps
        Network.maps = lambda network, images: self.maps(network, images)  # type: ignore[method-assign,assignment]

    def maps(self, network: Network, images: Tensor) -> Tensor:
        keys = [hashlib.sha256(image.tobytes()).digest() for image in images[:, :, ::4, ::4].cpu().numpy()]
        if not all(key in self.known for key in keys):
            self.known.update(zip(keys, self.compute(network, images).half(), strict=True))
        return torch.stack([self.known[key].float() for key in keys])

    def embed(self, images: list[Any], name: str, size: int) -> tuple[np.ndarray, float]:
        card = describe(name)
        network = Network(create_model(name, 2, size, pretrained=True)).eval()
        accelerator = start_accelerator()
        with tempfile.TemporaryDirectory() as scratch:
            pack = build_pack(images, size, interpolation=card.interpolation, cache_dir=scratch)
            loader = create_loader(pack, np.zeros(len(pack)), mean=card.mean, std=card.std, device=accelerator.device)
            feed = ImageFeed(loader, CenterCrop(size))
            (features,) = scan(accelerator, network.to(accelerator.device).features, feed, 32, lambda rows, _: (rows,))
        return features.cpu().numpy(), math.nan


def ours(
    problem: Problem, given: list[str], method: str, args: argparse.Namespace, timed: bool
) -> list[tuple[Any, ...]]:
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        options = {"model": args.model, "image_size": args.image_size, "freeze": True, "cache_dir": scratch}
        splits = Splits(replace(problem.train, labels=given), test=problem.test)
        run = fastplm.train(splits, f"{scratch}/run", method=method, **options)
        seconds = time.perf_counter() - start if timed else math.nan
        suspect = dict(zip(run.labels["path"].to_pylist(), run.labels["suspect"].to_pylist(), strict=True))
        return [(run.metrics["test_accuracy"], np.array([suspect[path] for path in problem.train.paths]) > 0, seconds)]


def peer(
    problem: Problem, given: list[str], name: str, strengths: list[float], features: np.ndarray, seconds: float
) -> list[tuple[Any, ...]]:
    classes, labels = np.unique(problem.train.labels if name == "true-labels" else given, return_inverse=True)
    results = []
    for strength in strengths:
        done = attempt(features[: len(given)], labels, features[len(given) :], strength, name == "cleanlab")
        flagged = ~done.kept if name == "cleanlab" else classes[done.predictions] != given
        results.append(
            (np.mean(classes[done.test_predictions] == problem.test.labels), flagged, seconds + done.seconds)
        )
    return results


def main() -> None:
    problems = {"table": table, "cifar10n": cifar10n, "small-classes": small_classes}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problem", choices=problems)
    for name in ("data", "--test", "--truth", "--cifar10", "--mnist"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--labels", nargs="+", default=["aggre", "worst"], help="of CIFAR-10N")
    parser.add_argument("--seed", type=int, default=0, help="of the small classes")
    parser.add_argument("--model", default=Config().rules.pretrained_model)
    parser.add_argument("--image-size", type=int, default=126)
    parser.add_argument("--runs", nargs="+", default=["plm", "forward", *PEERS], help="our methods, and peers")
    parser.add_argument("--results", type=Path, default=Path("runs/bench-audit"))
    parser.add_argument("--strengths", nargs="+", type=float, default=[1e-4, 1e-3, 1e-2, 1e-1], help="the peers' C")
    parser.add_argument("--share-passes", action="store_true")
    args = parser.parse_args()
    shared = SharedPasses() if args.share_passes else None
    problem = problems[args.problem](args)
    folder = args.results / joblib.hash((problem.train.images, args.model, args.image_size, args.share_passes))

    def kept(name: str, compute: Any, *arguments: Any) -> Any:
        if not (folder / name).exists():
            folder.mkdir(parents=True, exist_ok=True)
            joblib.dump(compute(*arguments), folder / name)
        return joblib.load(folder / name)

    print("| Labels | Run | Accuracy | F1 of the list | Flagged | Seconds |\n|---|---|--:|--:|--:|--:|")
    for labels, given in problem.given.items():
        wrong = np.array(given) != problem.train.labels
        for name in args.runs:
            key = f"{name}-{joblib.hash(given)}"
            if name in PEERS:
                images = [*problem.train.images, *problem.test.images]
                results = kept(
                    key,
                    peer,
                    problem,
                    given,
                    name,
                    args.strengths,
                    *kept("features", shared.embed if shared else embed, images, args.model, args.image_size),
                )
            else:
                results = kept(key, ours, problem, given, name, args, not (shared and shared.known))
            accuracies, lists, times = zip(*results, strict=True)
            flagged = max(lists, key=lambda found: (f1_score(found, wrong), -found.sum()))
            f1 = f"{f1_score(flagged, wrong):.3f}" if wrong.any() else ""
            cells = [
                labels,
                name,
                f"{100 * max(accuracies):.2f}",
                f1,
                f"{flagged.mean():.1%}",
                f"{min(times):.0f}".replace("nan", ""),
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
