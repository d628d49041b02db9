"""Judge each given label."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ..transition import from_counts

TOO_FEW_TO_JUDGE = 5  # images


class Verdict(NamedTuple):
    predicted: Tensor
    """[N]: the likeliest true class, given both the image and its label."""
    p_label: Tensor


def judge(posterior: Tensor, labels: Tensor) -> Verdict:
    """Beliefs about the true class [N, C], labels [N]."""
    return Verdict(posterior.argmax(1), posterior.gather(1, labels[:, None])[:, 0])


def too_rare(labels: Tensor) -> Tensor:
    """[N]. A class with only a few images cannot be learned well enough to dispute them, so their labels stand."""
    return torch.bincount(labels)[labels] <= TOO_FEW_TO_JUDGE


@dataclass
class Audit:
    predicted: np.ndarray
    p_label: np.ndarray
    suspect: np.ndarray
    transition: np.ndarray

    @property
    def ranking(self) -> np.ndarray:
        """The least likely label first."""
        return np.argsort(self.p_label, kind="stable")

    @property
    def noise_rate(self) -> float:
        return float(1 - self.p_label.mean(dtype=np.float64))

    def table(self, paths: list[str], labels: np.ndarray, classes: list[str]) -> pa.Table:
        names = pa.array(classes, pa.string())
        columns = {
            "path": pa.array(paths, pa.string()),
            "label": names.take(labels),
            "predicted": names.take(self.predicted),
            "p_label": self.p_label,
            "suspect": self.suspect.astype(np.int8),
        }
        return pa.table(columns).take(self.ranking)

    def most_suspect(self, count: int) -> np.ndarray:
        """Indices: the suspects in order, and then the least likely of the other labels."""
        return np.lexsort((self.p_label, ~self.suspect))[:count]


def audit_labels(verdict: Verdict, transition: Tensor | None, labels: Tensor, classes: int) -> Audit:
    """For a method without a T of its own, one is counted from the verdict."""
    rare = too_rare(labels)
    predicted = torch.where(rare, labels, verdict.predicted)
    p_label = torch.where(rare, 1, verdict.p_label)
    if transition is None:
        transition = from_counts(predicted, labels, classes)
    return Audit(*(values.detach().cpu().numpy() for values in (predicted, p_label, predicted != labels, transition)))


def f1_score(flagged: np.ndarray, wrong: np.ndarray) -> float:
    total = int(flagged.sum() + wrong.sum())
    return 2 * int((flagged & wrong).sum()) / total if total else 1.0
