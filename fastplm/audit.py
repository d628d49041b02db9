"""Judge each given label."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from torch import Tensor

from .transition import from_counts


@dataclass
class Audit:
    predicted: np.ndarray
    """The likeliest true class, given both the image and its label."""
    p_label: np.ndarray
    suspect: np.ndarray
    transition: np.ndarray

    @property
    def ranking(self) -> np.ndarray:
        """Most suspect first."""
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


def audit_labels(posterior: Tensor, transition: Tensor | None, labels: Tensor) -> Audit:
    """`posterior` [N, C] is the belief about each image's true class. For a method without T, it is counted."""
    if transition is None:
        transition = from_counts(posterior, labels)
    predicted, p_label = posterior.argmax(1), posterior.gather(1, labels[:, None])[:, 0]
    return Audit(*(values.cpu().numpy() for values in (predicted, p_label, predicted != labels, transition)))


def f1_score(flagged: np.ndarray, wrong: np.ndarray) -> float:
    total = int(flagged.sum() + wrong.sum())
    return 2 * int((flagged & wrong).sum()) / total if total else 1.0
