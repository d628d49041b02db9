"""Redo a table or figure of the paper.

    python benches/paper.py accuracy cifar10 --data DIR
    python benches/paper.py methods mnist --data DIR --images 15000 --epochs 12 --seeds 0

accuracy    test accuracy by method and noise
methods     every method's accuracy of the suspect list and time
posterior   the noisy posterior's error against the noise rate, with and without part labels
transition  the error of T, by estimator
crops       accuracy by crop strategy and part size
time        seconds of training
parts       what part labels add when all else is equal

Any option of `fastplm train` may follow, as --name value. Runs are kept under --results, and so are the stages that
they share: a repeated command goes on where it stopped, and other experiments reuse the same runs.
"""

import argparse
import ast
import hashlib
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from paper_output import Result, write
from paper_quoted import QUOTED, REAL, SYNTHETIC, compared_methods

import fastplm
from fastplm import noise
from fastplm.config.options import parse_noise
from fastplm.job import Job, Outcome
from fastplm.loaders import CenterCrop, build_pack, create_loader
from fastplm.methods import METHODS, Method, Trait
from fastplm.methods.shared.estimates import anchor_transition
from fastplm.methods.shared.part_stages import train_u_network
from fastplm.methods.stages import train_labeler
from fastplm.models.building import describe
from fastplm.sources import Splits
from fastplm.sources.public import READERS

PSEUDO_ANCHORS = 100  # per class
AS_PUBLISHED = {"forward": {"anchors": 1}}
"""Our `forward` has PLM's ten anchors a class; the paper's baseline has one."""


def only_labeler(job: Job) -> Outcome:
    labeler = train_labeler(job)
    return Outcome(labeler, anchor_transition(job, labeler))


def only_stage_3(job: Job) -> Outcome:
    network, _ = train_u_network(job, train_labeler(job))
    return Outcome(network, anchor_transition(job, network))


class Cell(NamedTuple):
    row: str
    column: str
    options: dict[str, Any]


class Bench:
    def __init__(self, args: argparse.Namespace, options: dict[str, Any]) -> None:
        self.args = args
        self.options = options
        self.recipe = import_module(f"fastplm.recipes.{args.dataset}").RECIPE

    @cached_property
    def splits(self) -> Splits:
        splits = self.recipe.read(self.args.data, self.args.labels)
        return replace(splits, train=splits.train.take(range(len(splits.train))[: self.args.images]))

    def run(self, **options: Any) -> fastplm.Run:
        args = self.args
        options = self.options | options
        if options.get("noise") in REAL:
            del options["noise"]
        name = " ".join(f"{key} {value}" for key, value in sorted(options.items()))
        source = repr((args.data and args.data.resolve(), args.images, args.labels))
        folder = (
            args.results
            / f"{args.dataset}-{hashlib.sha256(source.encode()).hexdigest()[:8]}"
            / re.sub(r"[^\w.]+", "-", name)
        )
        if (folder / "metrics.json").exists():
            return fastplm.load(folder)
        return fastplm.train(self.splits, folder, reuse_dir=args.results / "stages", **self.recipe.options(**options))

    def noises(self, *usual: str) -> list[str]:
        real = self.args.labels or self.args.dataset in ("clothing1m", "animal10n")
        return self.args.noises or list(REAL if real else usual)

    def grid(self, rows: dict[str, dict[str, Any]], *noises: str) -> list[Cell]:
        chosen = {row: options for row, options in rows.items() if row in (self.args.rows or rows)}
        return [
            Cell(row, kind, {**options, "noise": kind})
            for kind in self.noises(*noises)
            for row, options in chosen.items()
        ]

    def by_method(self, usual: list[str], *noises: str) -> list[Cell]:
        published = AS_PUBLISHED if self.options.get("schedule", "paper") == "paper" else {}
        rows = {name: {"method": name, **published.get(name, {})} for name in self.args.rows or usual}
        return self.grid(rows, *noises)

    def posterior_error(self, run: fastplm.Run) -> float:
        """A model trained on clean labels names the surest images. Their true noisy posterior is a row of T."""
        table = self.run(method="ce", seed=run.config["seed"]).labels.to_pydict()
        row_of = {path: row for row, path in enumerate(self.splits.train.paths)}
        rows = np.array([row_of[path] for path in table["path"]])[::-1]
        labels = np.array([run.classes.index(name) for name in table["label"]])[::-1]
        surest = np.concatenate([np.flatnonzero(labels == label)[:PSEUDO_ANCHORS] for label in set(labels)])
        card = describe(run.config["model"])
        size = run.config["image_size"]
        images = self.splits.train.take(rows[surest]).images
        side = round(size / run.config["crop_ratio"])
        pack = build_pack(images, side, channels=len(card.mean))
        batches = create_loader(pack, labels[surest], mean=card.mean, std=card.std).batches(
            pack.usable, CenterCrop(size), 128
        )
        kind, rate = parse_noise(run.config["noise"])
        truth = torch.tensor({"sym": noise.symmetric, "pair": noise.pair}[kind](len(run.classes), rate))
        with torch.no_grad():
            errors = [(run.model(batch.images).softmax(1) - truth[batch.labels]).norm(dim=1) for batch in batches]
        return torch.cat(errors).mean().item()

    def measure(self, name: str, run: fastplm.Run) -> float:
        measures: dict[str, Callable[[dict[str, Any]], float]] = {
            "accuracy": lambda metrics: 100 * metrics["test_accuracy"],
            "error of T": lambda metrics: metrics["transition_error"],
            "posterior error": lambda _: self.posterior_error(run),
            "seconds": lambda metrics: sum(
                seconds
                for stage, seconds in metrics["seconds"].items()
                if stage not in ("data", "list", "evaluation", "writing")
            ),
        }
        return measures[name](run.metrics)


def accuracy(bench: Bench) -> tuple[list[Cell], list[str]]:
    return bench.by_method(compared_methods(bench.args.dataset, bench.noises(*SYNTHETIC)), *SYNTHETIC), ["accuracy"]


def methods(bench: Bench) -> tuple[list[Cell], list[str]]:
    cells = bench.by_method([name for name in METHODS if not name.startswith("only-")], "sym:0.5", "pair:0.45")
    return cells, ["accuracy", "seconds"]


def posterior(bench: Bench) -> tuple[list[Cell], list[str]]:
    rows = {"cross-entropy": {"method": "only-labeler"}, "with part labels": {"method": "only-stage-3"}}
    rates = [f"sym:{tenths / 10}" for tenths in range(1, 6)] + [f"pair:{rate}" for rate in (0.1, 0.2, 0.3, 0.45)]
    return bench.grid(rows, *rates), ["posterior error"]


def transition(bench: Bench) -> tuple[list[Cell], list[str]]:
    estimators = {"forward": "only-labeler", "plm-forward": "only-stage-3"}
    estimators |= {name: name for name in ("dual-t", "t-revision", "volminnet")}
    return bench.grid({row: {"method": name} for row, name in estimators.items()}, *SYNTHETIC), ["error of T"]


def crops(bench: Bench) -> tuple[list[Cell], list[str]]:
    options = bench.recipe.options(**bench.options)
    size = options.get("image_size") or describe(options["model"]).image_size
    sides = bench.args.part_sizes or sorted({max(1, round(size * side / 32)) for side in (3, 8, 13, 18, 22, 25, 28)})
    (kind,) = bench.noises("sym:0.5")
    strategies = bench.args.rows or ("uniform", "random", "emphasized")
    cells = [
        Cell(row, f"{side**2} px", {"crops": row, "part_size": side, "noise": kind})
        for side in sides
        for row in strategies
    ]
    return cells, ["accuracy"]


def time(bench: Bench) -> tuple[list[Cell], list[str]]:
    return bench.by_method(["forward", "plm"], "sym:0.5"), ["seconds"]


def parts(bench: Bench) -> tuple[list[Cell], list[str]]:
    """With weight 0, the classifier has PLM's T, first weights, batches and halved loss, and no part labels."""
    rows: dict[str, Any] = {"with parts": {"method": "plm"}, "without parts": {"method": "plm", "part_weight": 0}}
    return bench.grid(rows, "sym:0.5", "pair:0.45"), ["accuracy"]


EXPERIMENTS = {
    function.__name__: function for function in (accuracy, methods, posterior, transition, crops, time, parts)
}


def train_options(words: list[str]) -> dict[str, Any]:
    """`--name value`, `--flag` and `--no-flag`."""
    options: dict[str, Any] = {}
    for word, following in zip(words, [*words[1:], "--"], strict=False):
        if word.startswith("--"):
            name = word.removeprefix("--").removeprefix("no-").replace("-", "_")
            try:
                options[name] = (
                    not word.startswith("--no-") if following.startswith("--") else ast.literal_eval(following)
                )
            except (ValueError, SyntaxError):
                options[name] = following
    return options


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("dataset", choices=READERS)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--labels", help="CIFAR-N's, such as worst")
    parser.add_argument("--images", type=int, help="train on the first so many")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2, 3, 4])
    parser.add_argument("--noises", nargs="+", help="such as sym:0.2 idn:0.3, or real for the labels as they are")
    parser.add_argument("--rows", nargs="+", help="only these methods or strategies")
    parser.add_argument("--part-sizes", nargs="+", type=int)
    parser.add_argument("--results", type=Path, default=Path("runs/paper"))
    args, rest = parser.parse_known_args()
    for name, function in {"only-labeler": "only_labeler", "only-stage-3": "only_stage_3"}.items():
        METHODS[name] = Method(f"{__name__}:{function}", "", "", Trait.PARTS, anchors=METHODS["plm"].anchors)
    bench = Bench(args, train_options(rest))
    cells, measures = EXPERIMENTS[args.experiment](bench)

    results = []
    for cell in cells:
        runs = [bench.run(**cell.options, seed=seed) for seed in args.seeds]
        for measure in measures:
            quoted = QUOTED.get((measure, args.dataset, cell.row, cell.column))
            results.append(
                Result(measure, cell.row, cell.column, [bench.measure(measure, run) for run in runs], quoted)
            )
    if args.experiment == "parts" and not args.rows:
        pairs = list(zip(results[::2], results[1::2], strict=True))
        results += [
            a._replace(row="gain, seed by seed", values=np.subtract(a.values, b.values).tolist()) for a, b in pairs
        ]
    caption = (
        f"{args.experiment} on {args.dataset}: {args.images or 'all'} images, seeds {args.seeds}. {' '.join(rest)}"
    )
    write(args.results / f"{args.experiment}-{args.dataset}", results, caption)


if __name__ == "__main__":
    try:
        main()
    except fastplm.InputError as error:
        raise SystemExit(f"Error: {error}") from error
