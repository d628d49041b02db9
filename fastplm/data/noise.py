"""Synthetic label noise, for experiments."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..config.options import parse_noise
from ..console import say

CHUNK = 256


class Corruption(NamedTuple):
    labels: np.ndarray
    transition: np.ndarray
    rate: float
    """The share of labels that did change."""


def symmetric(classes: int, rate: float) -> np.ndarray:
    return np.where(np.eye(classes, dtype=bool), 1 - rate, rate / (classes - 1))


def pair(classes: int, rate: float) -> np.ndarray:
    return (1 - rate) * np.eye(classes) + rate * np.roll(np.eye(classes), 1, axis=1)


def instance_rows(scores: np.ndarray, true_label: int, flip_rates: np.ndarray) -> np.ndarray:
    """Xia et al., NeurIPS 2020: scores xW [N, C], flip rates [N] -> each image's chances of each label [N, C]."""
    scores = np.where(np.arange(scores.shape[1]) == true_label, -np.inf, scores)
    weights = np.exp(scores - scores.max(1, keepdims=True))
    rows = flip_rates[:, None] * weights / weights.sum(1, keepdims=True)
    rows[:, true_label] = 1 - flip_rates
    return rows


def corrupt(
    true_labels: np.ndarray, classes: int, noise: str, seed: int, read_pixels: Callable[[np.ndarray], np.ndarray]
) -> Corruption:
    """`idn` shares one projection among classes, as PLM's authors do; `idn-class` draws one per class."""
    kind, rate = parse_noise(noise)
    rng = np.random.default_rng([seed, int.from_bytes(b"noise")])
    if rate >= {"sym": 1 - 1 / classes, "pair": 0.5}.get(kind, 1):
        say(f"Warning: under {noise} the true class is no longer the likeliest label, so it cannot be recovered.")
    transition = pair(classes, rate) if kind == "pair" else symmetric(classes, rate)
    labels = true_labels.copy()
    projection = None
    for label in np.unique(true_labels) if rate else ():
        members = np.flatnonzero(true_labels == label)
        rows = np.broadcast_to(transition[label], (len(members), classes))
        if kind.startswith("idn"):
            if projection is None or kind == "idn-class":
                projection = rng.standard_normal((read_pixels(members[:1]).size, classes))
            chunks = np.split(members, range(CHUNK, len(members), CHUNK))
            scores = np.concatenate([read_pixels(chunk).reshape(len(chunk), -1) @ projection for chunk in chunks])
            rows = instance_rows(scores, label, _truncated_normal(rate, len(members), rng))
            transition[label] = rows.mean(0)
        labels[members] = rng.multinomial(1, rows).argmax(1)
    return Corruption(labels, transition, float(np.mean(labels != true_labels)))


def _truncated_normal(mean: float, count: int, rng: np.random.Generator) -> np.ndarray:
    from scipy.stats import truncnorm

    return truncnorm.rvs(-mean / 0.1, (1 - mean) / 0.1, loc=mean, scale=0.1, size=count, random_state=rng)
