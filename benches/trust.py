"""Can the list of wrong labels be trusted? The default beside cleanlab, on the same stored features, over a grid.

    python benches/trust.py --photos DIR --cifar10 DIR --fashion DIR --mnist DIR

--photos holds train_truth.csv and test.csv; Fashion-MNIST and MNIST are their IDX files. It prints a row for each cell,
with means over the seeds, and then how many cells meet each goal. Results are kept under --results, so a repeated
command runs only what is missing; after a change to the estimator, delete the folder `ours` there.
--only narrows the grid to cells whose row holds all of the given words. --through-train runs the whole of
`fastplm.train` on each cell's images.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import average_precision_score
from trust_grid import CROWD, Cell, Problem, cells, make_problem
from trust_ours import on_features, through_train
from trust_peers import Findings, run_cleanlab
from trust_sets import TWINS, ImageSet, read_sets

from fastplm.audit.verdicts import f1_score
from fastplm.console import console

DEVELOPED_ON = ("photos", "CIFAR-10", "Fashion", "small")


class Scores(NamedTuple):
    """Shares and accuracies are in percent."""

    wrong: float
    estimated: float
    flagged: float
    ap: float
    cleanlab_ap: float
    f1: float
    cleanlab_f1: float
    accuracy: float
    cleanlab_accuracy: float
    ce_accuracy: float
    below_001: float
    wrong_below_001: float
    below_05: float
    wrong_below_05: float


def score(problem: Problem, ours: Findings, cleanlab: Findings, ce: Findings) -> Scores:
    wrong = problem.labels != problem.true_labels

    def ap(found: Findings) -> float:
        return average_precision_score(wrong, -found.quality) if wrong.any() else np.nan

    def accuracy(found: Findings) -> float:
        return 100 * np.mean(found.test_predictions == problem.test_labels)

    return Scores(
        wrong=100 * wrong.mean(),
        estimated=100 * (1 - ours.quality[ours.judged].mean()),
        flagged=100 * ours.flagged.mean(),
        ap=ap(ours),
        cleanlab_ap=ap(cleanlab),
        f1=f1_score(ours.flagged, wrong),
        cleanlab_f1=f1_score(cleanlab.flagged, wrong),
        accuracy=accuracy(ours),
        cleanlab_accuracy=accuracy(cleanlab),
        ce_accuracy=accuracy(ce),
        below_001=int(np.sum(ours.quality < 0.01)),
        wrong_below_001=np.sum(wrong[ours.quality < 0.01]),
        below_05=int(np.sum(ours.quality < 0.5)),
        wrong_below_05=np.sum(wrong[ours.quality < 0.5]),
    )


def goals_met(cell: Cell, results: dict[Cell, Scores]) -> dict[str, bool]:
    """Only the goals that apply to this cell."""
    mean = results[cell]
    met = {"accuracy": mean.accuracy >= max(mean.cleanlab_accuracy, mean.ce_accuracy) - 0.5}
    if cell.noise not in CROWD:
        met["noise rate"] = abs(mean.estimated - mean.wrong) <= max(2, mean.wrong / 4)
    if mean.wrong == 0:
        return met | {"clean": mean.flagged <= 1}
    met["ranking"] = mean.ap >= mean.cleanlab_ap - 0.02
    met["p < 0.01"] = mean.wrong_below_001 >= 0.95 * mean.below_001
    met["p < 0.5"] = mean.wrong_below_05 >= 0.7 * mean.below_05
    without_twins = results.get(cell._replace(twist=""))
    if cell.twist in ("copied", *TWINS) and without_twins:
        met["twins"] = abs(mean.f1 - without_twins.f1) <= 0.05
    return met


def print_cells(results: dict[Cell, Scores]) -> None:
    print(
        "| Cell | Wrong % | Estimated | Flagged | AP | cleanlab | F1 | cleanlab | Accuracy | cleanlab | ce | Missed |"
    )
    print("|---" + "|--:" * 10 + "|---|")
    for cell, mean in results.items():
        figures = [f"{value:.1f}" for value in mean[:3]]
        figures += [f"{value:.3f}" if mean.wrong else "" for value in mean[3:7]]
        figures += [f"{value:.1f}" for value in mean[7:10]]
        missed = ", ".join(goal for goal, met in goals_met(cell, results).items() if not met)
        print(f"| {title(cell)} | {' | '.join(figures)} | {missed} |")


def print_summary(results: dict[Cell, Scores]) -> None:
    """A column for each backbone, on the sets that the estimator was developed on and on the others."""
    columns: dict[str, list[Cell]] = {}
    for cell in results:
        columns.setdefault(f"{cell.backbone}, {'developed' if cell.data in DEVELOPED_ON else 'untouched'}", []).append(
            cell
        )
    rows: dict[str, list[str]] = {}
    for chosen in columns.values():
        met = [goals_met(cell, results) for cell in chosen]
        for goal in ("ranking", "clean", "p < 0.01", "p < 0.5", "noise rate", "twins", "accuracy"):
            outcomes = [of_cell[goal] for of_cell in met if goal in of_cell]
            rows.setdefault(f"Cells that meet: {goal}", []).append(f"{sum(outcomes)} of {len(outcomes)}")
        mean = Scores(*np.nanmean([results[cell] for cell in chosen], 0))
        figures = {
            "Mean AP, ours / cleanlab": f"{mean.ap:.3f} / {mean.cleanlab_ap:.3f}",
            "Mean accuracy, ours / cleanlab / ce": " / ".join(f"{value:.1f}" for value in mean[7:10]),
            "Wrong, of all below 0.01": f"{mean.wrong_below_001 / mean.below_001:.1%}",
            "Wrong, of all below 0.5": f"{mean.wrong_below_05 / mean.below_05:.1%}",
        }
        for name, figure in figures.items():
            rows.setdefault(name, []).append(figure)
    print(f"\n| | {' | '.join(columns)} |\n|---{'|--:' * len(columns)}|")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(row)} |")


def title(cell: Cell) -> str:
    return ", ".join(str(part) for part in cell if part)


def measure(cell: Cell, image_set: ImageSet, seed: int, args: argparse.Namespace) -> Scores:
    problem = make_problem(cell, image_set, seed)

    def kept(name: str, run: Callable[[Problem, ImageSet, str], Findings]) -> Findings:
        path = args.results / name / f"{'-'.join(map(str, cell))}-{seed}.npz"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            np.savez(path, **run(problem, image_set, cell.backbone)._asdict())
        return Findings(**np.load(path))

    ours = kept("through-train", through_train) if args.through_train else kept("ours", on_features)
    return score(problem, ours, kept("cleanlab", cleanlab), kept("ce", partial(on_features, plainly=True)))


def cleanlab(problem: Problem, image_set: ImageSet, backbone: str) -> Findings:
    test_features = image_set.features("test", backbone)[problem.test_rows]
    return run_cleanlab(problem.features(image_set, backbone), problem.labels, test_features)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("--photos", "--cifar10", "--fashion", "--mnist"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--only", nargs="+", default=[])
    parser.add_argument("--through-train", action="store_true")
    parser.add_argument("--results", type=Path, default=Path("runs/bench-trust"))
    args = parser.parse_args()
    console.quiet = True
    sets = read_sets(args.photos, args.cifar10, args.fashion, args.mnist, args.results / "features")
    results = {}
    for cell in cells(sets):
        if set(args.only) <= set(map(str, cell)):
            results[cell] = Scores(*np.mean([measure(cell, sets[cell.data], seed, args) for seed in args.seeds], 0))
    print_cells(results)
    print_summary(results)


if __name__ == "__main__":
    main()
