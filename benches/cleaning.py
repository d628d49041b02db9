"""Review, outliers, votes and duplicates, beside cleanlab, on the stored features of `trust.py`.

    python benches/cleaning.py review outliers votes duplicates --photos DIR --cifar10 DIR --fashion DIR --mnist DIR

It needs cleanlab's Datalab: pip install "cleanlab[datalab]". The backbone is DINOv2-small, frozen.
"""

import argparse
import io
import tempfile
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageFilter, ImageOps
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict
from trust_grid import Problem
from trust_ours import stored_job
from trust_peers import run_cleanlab
from trust_sets import BACKBONES, ImageSet, as_picture, embed, read_sets

from fastplm.audit.duplicates import find_duplicates
from fastplm.audit.pixels import look_at
from fastplm.console import console
from fastplm.data.splits import Split
from fastplm.job import Outcome
from fastplm.loaders import build_pack, create_loader
from fastplm.methods.shared.fast_schedule import train_fast
from fastplm.models.heads import Standardiser
from fastplm.out_of_sample.votes import Votes, reliabilities
from fastplm.sources.cifar import read_cifar10

BACKBONE = "DINOv2"
ROUNDS = 3
EACH_ROUND = 200
PLANTED = 100


class Trial:
    """The default's frozen form on one set's features."""

    def __init__(self, image_set: ImageSet) -> None:
        self.features = image_set.features("train", BACKBONE)
        self.truth = image_set.numbered(image_set.train.labels)
        self.test_features = image_set.features("test", BACKBONE)
        self.test_labels = image_set.numbered(image_set.test.labels)

    def run(self, labels: np.ndarray, features: np.ndarray | None = None, **facts: Any) -> tuple[Outcome, float]:
        """The outcome, and its test accuracy in percent."""
        values = torch.tensor(self.features if features is None else features)
        problem = Problem([], labels, labels, int(self.truth.max()) + 1, np.arange(0), np.arange(0))
        with tempfile.TemporaryDirectory() as scratch:
            outcome = train_fast(
                replace(stored_job(problem, values, BACKBONE, Path(scratch)), **facts), with_parts=False
            )
        predicted = outcome.network(torch.tensor(self.test_features)).argmax(1).numpy()
        return outcome, 100 * np.mean(predicted == self.test_labels)


def review(sets: dict[str, ImageSet], _: argparse.Namespace) -> None:
    """The reviewer gives each image that it is shown its true label."""
    cifar = sets["CIFAR-10"]
    trial = Trial(cifar)
    print("| Labels | Wrong labels found | cleanlab's first 600 | Accuracy before | After | cleanlab's, after |")
    for name, crowd in cifar.crowd_labels.items():
        given = cifar.numbered(crowd)
        is_reviewed = np.zeros(len(given), bool)
        outcome, before = trial.run(given)
        for _round in range(ROUNDS):
            assert outcome.estimate
            is_reviewed[np.argsort(outcome.estimate.verdict.p_label.numpy() + is_reviewed)[:EACH_ROUND]] = True
            first_labels = torch.tensor(np.where(is_reviewed, given, -1))
            outcome, after = trial.run(np.where(is_reviewed, trial.truth, given), first_labels=first_labels)

        theirs = np.argsort(run_cleanlab(trial.features, given, trial.test_features).quality)[: ROUNDS * EACH_ROUND]
        corrected = given.copy()
        corrected[theirs] = trial.truth[theirs]
        predicted = run_cleanlab(trial.features, corrected, trial.test_features).test_predictions
        wrong = given != trial.truth
        figures = f"{before:.2f} | {after:.2f} | {100 * np.mean(predicted == trial.test_labels):.2f}"
        print(f"| {name} | {wrong[is_reviewed].sum()} | {wrong[theirs].sum()} | {figures} |", flush=True)


def datalab_scores(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    from cleanlab import Datalab

    with redirect_stdout(io.StringIO()):
        lab = Datalab({"label": labels}, label_name="label")
        lab.find_issues(features=features, issue_types={"outlier": {}})
    return lab.get_issues("outlier")["outlier_score"].to_numpy()


def outliers(sets: dict[str, ImageSet], _: argparse.Namespace) -> None:
    """Foreign images get labels drawn from the set's own, of which a tenth are wrong."""
    print("| Images | Foreign | Share | AP | Datalab | Found | Others flagged | Accuracy | Without them |")
    rng = np.random.default_rng(0)
    for own, other in (("photos", "CIFAR-10"), ("CIFAR-10", "photos"), ("Fashion", "MNIST"), ("MNIST", "Fashion")):
        trial = Trial(sets[own])
        features, truth = trial.features[:3000], trial.truth[:3000]
        labels = np.where(rng.random(len(truth)) < 0.11, rng.permutation(truth), truth)
        plain_accuracy = trial.run(labels, features)[1]
        for share in (0.02, 0.2):
            count = round(len(labels) * share / (1 - share))
            mixed = np.concatenate([features, sets[other].features("train", BACKBONE)[:count]])
            mixed_labels = np.concatenate([labels, rng.choice(labels, count)])
            is_foreign = np.arange(len(mixed)) >= len(labels)
            outcome, accuracy = trial.run(mixed_labels, mixed)
            assert outcome.findings
            strangeness, flagged = (values.numpy() for values in outcome.findings.outliers[:2])
            ours, theirs = (
                average_precision_score(is_foreign, scores)
                for scores in (strangeness, -datalab_scores(mixed, mixed_labels))
            )
            shares = f"{flagged[is_foreign].mean():.0%} | {flagged[~is_foreign].mean():.1%}"
            accuracies = f"{accuracy:.1f} | {plain_accuracy:.1f}"
            print(f"| {own} | {other} | {share:.0%} | {ours:.3f} | {theirs:.3f} | {shares} | {accuracies} |")


def votes(sets: dict[str, ImageSet], args: argparse.Namespace) -> None:
    from cleanlab.multiannotator import get_label_quality_multiannotator, get_majority_vote_label

    cifar = sets["CIFAR-10"]
    trial = Trial(cifar)
    count = len(trial.truth)
    given = np.stack(
        [cifar.numbered(read_cifar10(args.cifar10, f"random{n}").train.labels[:count]) for n in (1, 2, 3)], 1
    )
    majority = np.where(given[:, 1] == given[:, 2], given[:, 1], given[:, 0])
    all_votes = Votes(
        torch.arange(count).repeat_interleave(3), torch.tensor(given.ravel()), torch.arange(3).repeat(count)
    )
    estimate = trial.run(majority, votes=all_votes)[0].estimate
    assert estimate

    scaled = Standardiser(torch.tensor(trial.features))(torch.tensor(trial.features)).numpy()
    shares = {"Majority": np.mean(majority == trial.truth), "CROWDLAB": 0.0}
    for strength in (0.002, 0.02, 0.2):  # the best of them counts
        model = LogisticRegression(C=strength, max_iter=100, tol=1e-3)
        probs = cross_val_predict(model, scaled, get_majority_vote_label(given), cv=5, method="predict_proba")
        found = get_label_quality_multiannotator(
            given, probs, return_detailed_quality=False, return_annotator_stats=False
        )
        shares["CROWDLAB"] = max(shares["CROWDLAB"], np.mean(found["label_quality"]["consensus_label"] == trial.truth))
    shares["fastplm"] = np.mean(estimate.verdict.predicted.numpy() == trial.truth)
    print("Right labels:", ", ".join(f"{name} {share:.2%}" for name, share in shares.items()))
    print(
        "Reliabilities:",
        reliabilities(estimate.targets, all_votes).numpy().round(3),
        "against",
        (given == trial.truth[:, None]).mean(0),
    )


def duplicates(sets: dict[str, ImageSet], _: argparse.Namespace) -> None:
    rng = np.random.default_rng(0)

    def crop(picture: Image.Image) -> Image.Image:
        share = rng.uniform(0.7, 0.95)
        left, top = rng.uniform(0, 1 - share, 2)
        return picture.crop(tuple(np.tile(picture.size, 2) * [left, top, left + share, top + share]))

    def recompress(picture: Image.Image) -> Image.Image:
        file = io.BytesIO()
        picture.resize((picture.width * 3 // 2, picture.height * 3 // 2)).save(file, "JPEG", quality=75)
        return Image.open(file)

    def blur(picture: Image.Image) -> Image.Image:
        return picture.filter(ImageFilter.GaussianBlur(min(picture.size) / 20))

    changes = {"Resized": recompress, "Mirrored": ImageOps.mirror, "Cropped": crop, "Blurred": blur}
    model, side = BACKBONES[BACKBONE]
    print(f"| Images | {' | '.join(changes)} | Pairs among the originals | Blurry originals |")
    for name in ("photos", "CIFAR-10", "Fashion"):
        originals = list(sets[name].train.images[:3000])
        made = [
            change(as_picture(originals[PLANTED * kind + row]))
            for kind, change in enumerate(changes.values())
            for row in range(PLANTED)
        ]
        features = np.concatenate([sets[name].features("train", BACKBONE)[:3000], embed(made, model, side)])
        with tempfile.TemporaryDirectory() as scratch:
            labels = np.zeros(len(features), int)
            pack = build_pack(originals + made, side, interpolation="bicubic", cache_dir=scratch)
            split = Split([], labels, create_loader(pack, labels))
            seen = look_at(split)
            pairs = {pair[:2] for pair in find_duplicates(split.read, seen, torch.tensor(features))}
        is_found = np.array([(row, len(originals) + row) in pairs for row in range(len(made))])
        is_found[-PLANTED:] = seen.blur()[-PLANTED:] > 0
        found = " | ".join(f"{share:.0%}" for share in is_found.reshape(-1, PLANTED).mean(1))
        others = sum(second < len(originals) for _, second in pairs)
        print(f"| {name} | {found} | {others} | {np.count_nonzero(seen.blur()[: len(originals)])} |", flush=True)


PARTS = {part.__name__: part for part in (review, outliers, votes, duplicates)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    for name in ("--photos", "--cifar10", "--fashion", "--mnist"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--results", type=Path, default=Path("runs/bench-trust"))
    args = parser.parse_args()
    console.quiet = True
    sets = read_sets(args.photos, args.cifar10, args.fashion, args.mnist, args.results / "features")
    for part in args.parts:
        PARTS[part](sets, args)


if __name__ == "__main__":
    main()
