"""Estimators of T, where T[i, j] is the chance that an image of true class i is labelled j."""

import math

import numpy as np
import torch
from torch import Tensor

OUTLIER_PERCENTILE = 0.97
FILTER_FROM_SHARE = 0.05


def from_anchors(probs: Tensor, labels: Tensor, anchors: int = 10, drop_outliers: bool = True) -> Tensor:
    """Noisy posteriors [N, C], labels [N] -> T [C, C] (Patrini et al., CVPR 2017).

    Row i is the mean posterior of the images most like class i. The filter first drops the top 3% of all
    images, so it is skipped for a rare class, which it would wipe out.
    """
    count, classes = probs.shape
    sizes = torch.bincount(labels, minlength=classes).tolist()
    transition = torch.eye(classes, device=probs.device)
    for label, size in enumerate(sizes):
        if size == 0:
            continue
        wanted = min(anchors, size)
        values, ranked = probs[:, label].sort(descending=True)
        if drop_outliers and size > FILTER_FROM_SHARE * count:
            below = ranked[values < values[count - 1 - math.ceil(OUTLIER_PERCENTILE * (count - 1))]]
            ranked = below if len(below) >= wanted else ranked
        transition[label] = probs[ranked[:wanted]].float().mean(0)
    return transition


def count_pairs(true_classes: Tensor, labels: Tensor, classes: int) -> Tensor:
    """[C, C]: how many images of each supposed true class have each label."""
    counts = torch.zeros(classes, classes, device=labels.device)
    return counts.index_put_((true_classes, labels), counts.new_ones(()), accumulate=True)


def from_counts(true_classes: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Supposed true classes [N], counted against labels [N] -> T [C, C]. An unseen class keeps its label."""
    counts = count_pairs(true_classes, labels, classes)
    counts.diagonal().add_(counts.sum(1) == 0)
    return counts.div_(counts.sum(1, keepdim=True))


def from_dual_t(probs: Tensor, labels: Tensor, anchors: int = 1, drop_outliers: bool = True) -> Tensor:
    """From true class to predicted class by anchors, and from there to label by counting (Yao et al., NeurIPS 2020)."""
    return from_anchors(probs, labels, anchors, drop_outliers) @ from_counts(probs.argmax(1), labels, probs.shape[1])


def is_pair_like(transition: Tensor) -> bool:
    """Whether, on average, over half of a class's wrong labels name one other class."""
    wrong = transition.clone().fill_diagonal_(0)
    return bool((wrong.amax(1) / wrong.sum(1)).nanmean() > 0.5)


def matrix_error(estimate: np.ndarray, truth: np.ndarray) -> float:
    return float(np.abs(estimate - truth).sum(dtype=np.float64) / truth.sum(dtype=np.float64))


def true_class_posterior(probs: Tensor, chances: Tensor) -> Tensor:
    """Bayes' rule: p(true | image) [B, C] and p(label | true) [B, C] -> p(true | both)."""
    joint = probs.clamp_min(1e-20) * chances.clamp_min(1e-12)
    return joint / joint.sum(1, keepdim=True)
