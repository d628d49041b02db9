"""How good a model is on labelled data, overall and for each class."""

import math
from typing import Any

import numpy as np

from ..data.splits import UNKNOWN

Z = 1.96  # for an interval of 95%
BINS = 10
MAX_CONFUSION_CLASSES = 300


def score(labels: np.ndarray, predicted: np.ndarray, confidence: np.ndarray, classes: list[str]) -> dict[str, Any]:
    """Each argument but the last is [N]. An image of a class that the model lacks is an error."""
    is_right = predicted == labels
    is_known = labels != UNKNOWN
    count = len(classes)
    sizes = np.bincount(labels[is_known], minlength=count)
    hits = np.bincount(labels[is_right], minlength=count)
    claims = np.bincount(predicted, minlength=count)
    codes, times = np.unique((labels * count + predicted)[is_known & ~is_right], return_counts=True)
    mistaken_for = {code // count: classes[code % count] for code in codes[np.argsort(times, kind="stable")].tolist()}

    per_class = {
        name: {
            "images": int(sizes[label]),
            "recall": _share(hits[label], sizes[label]),
            "precision": _share(hits[label], claims[label]),
            "mistaken_for": mistaken_for.get(label),
        }
        for label, name in enumerate(classes)
    }
    confusion = None
    if count <= MAX_CONFUSION_CLASSES:
        confusion = np.bincount((labels * count + predicted)[is_known], minlength=count**2).reshape(count, -1).tolist()
    return {
        "images": len(labels),
        "accuracy": float(is_right.mean()),
        "interval": wilson_interval(int(is_right.sum()), len(labels)),
        "balanced_accuracy": float((hits[sizes > 0] / sizes[sizes > 0]).mean()),
        "calibration_error": round(calibration_error(confidence, is_right), 4),
        "per_class": per_class,
        "confusion": confusion,
    }


def _share(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None


def wilson_interval(hits: int, count: int) -> list[float]:
    centre = (hits + Z**2 / 2) / (count + Z**2)
    radius = Z * math.sqrt(hits * (count - hits) / count + Z**2 / 4) / (count + Z**2)
    return [max(centre - radius, 0), min(centre + radius, 1)]


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over bins of equal width."""
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - is_right)).sum() / len(bins))
