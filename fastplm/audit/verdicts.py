"""What is said of each given label."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

NOT_JUDGED = 0.5
"""The `p_label` of a label that could not be judged. It sorts among the most doubtful of those that stand."""
CONFUSABLE_FROM = 0.2
"""Of a class's images. If the model takes so many for one other class, it cannot tell the two apart."""
CHANCE_LEVEL = 0.5
"""Of a class's images. If it takes more for other classes, the commonest of those is named in any case."""


class Verdict(NamedTuple):
    predicted: Tensor
    """[N]: the likeliest true class, given both the image and its label."""
    p_label: Tensor
    """[N]: the chance that the label is right."""
    judged: Tensor
    """[N]: false for a label whose class could not be learned, unless the image clearly belongs to another."""
    confusable: list[tuple[int, int]]
    """Pairs of classes that the features cannot tell apart, the worst first. Noise between them stays hidden."""


def confusable_pairs(true_classes: Tensor, votes: Tensor, learnable: Tensor) -> list[tuple[int, int]]:
    """The believed classes [N], those that the images alone suggest [N], and a mask of the classes to look at [C]."""
    classes = len(learnable)
    sizes = torch.bincount(true_classes, minlength=classes).tolist()
    mistaken = (votes != true_classes) & learnable[true_classes]
    mistakes = torch.bincount(true_classes[mistaken], minlength=classes).tolist()
    codes, counts = (true_classes * classes + votes)[mistaken].unique(return_counts=True)

    shares: dict[tuple[int, int], float] = {}
    named = set()
    for count, code in sorted(zip(counts.tolist(), codes.tolist(), strict=True), reverse=True):
        true_class, vote = divmod(code, classes)
        share = count / sizes[true_class]
        is_lost = true_class not in named and mistakes[true_class] > CHANCE_LEVEL * sizes[true_class]
        if count > 1 and (share >= CONFUSABLE_FROM or is_lost):
            pair = (min(true_class, vote), max(true_class, vote))
            shares[pair] = max(share, shares.get(pair, 0))
            named.add(true_class)
    return sorted(shares, key=lambda pair: -shares[pair])


@dataclass
class Audit:
    """A verdict on the host, with what a run reports beside it."""

    predicted: np.ndarray
    p_label: np.ndarray
    judged: np.ndarray
    suspect: np.ndarray
    p_predicted: np.ndarray
    transition: np.ndarray
    reviewed: np.ndarray

    @classmethod
    def of(cls, estimate: Any, labels: Tensor, transition: Tensor, first_labels: np.ndarray | None) -> Self:
        """`estimate` is a `fastplm.out_of_sample.Estimate`."""
        verdict = estimate.verdict
        targets = estimate.targets
        believed = (targets.chances * (targets.likeliest == verdict.predicted[:, None])).sum(1)
        p_predicted = torch.where(targets.best() == verdict.predicted, believed, 1 - verdict.p_label)
        suspect = verdict.predicted != labels
        columns = (verdict.predicted, verdict.p_label, verdict.judged, suspect, p_predicted, transition)
        reviewed = np.zeros(len(labels), bool) if first_labels is None else first_labels >= 0
        return cls(*(values.detach().cpu().numpy() for values in columns), reviewed=reviewed)  # type: ignore[misc]

    @property
    def ranking(self) -> np.ndarray:
        """The least likely label first."""
        return np.argsort(self.p_label, kind="stable")

    @property
    def noise_rate(self) -> float:
        """Among the labels that were judged."""
        return float(1 - self.p_label[self.judged].mean(dtype=np.float64)) if self.judged.any() else 0.0

    def table(self, paths: list[str], labels: np.ndarray, classes: list[str]) -> pa.Table:
        names = pa.array(classes, pa.string())
        columns = {
            "path": pa.array(paths, pa.string()),
            "label": names.take(labels),
            "predicted": names.take(self.predicted),
            "p_label": self.p_label,
            "suspect": self.suspect.astype(np.int8),
            "status": pa.array(["not judged", "judged", "reviewed"]).take(self.judged.astype(np.int8) + self.reviewed),
        }
        return pa.table(columns).take(self.ranking)

    def most_suspect(self, count: int) -> np.ndarray:
        """Indices: the suspects in order, and then the least likely of the other labels."""
        return np.lexsort((self.p_label, ~self.suspect))[:count]


def f1_score(flagged: np.ndarray, wrong: np.ndarray) -> float:
    total = int(flagged.sum() + wrong.sum())
    return 2 * int((flagged & wrong).sum()) / total if total else 1.0
