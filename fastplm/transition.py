"""Estimators of T, where T[i, j] is the chance that an image of true class i is labelled j."""

import math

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


def from_counts(true_probs: Tensor, labels: Tensor) -> Tensor:
    """Beliefs about the true class [N, C], counted against labels [N] -> T [C, C]. An unseen class keeps its label."""
    classes = true_probs.shape[1]
    counts = true_probs.new_zeros(classes, classes).index_add_(0, labels, true_probs).T
    counts = counts + 1e-6 * torch.eye(classes, device=counts.device)
    return counts / counts.sum(1, keepdim=True)


def true_class_posterior(probs: Tensor, transition: Tensor, labels: Tensor) -> Tensor:
    """Bayes' rule: p(true | image) [N, C], T [C, C], labels [N] -> p(true | image, label) [N, C]."""
    joint = probs * transition.T[labels].clamp_min(1e-12)
    return joint / joint.sum(1, keepdim=True)
