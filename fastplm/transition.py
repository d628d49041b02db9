"""Estimators of T, where T[i, j] is the chance that an image of true class i is labelled j."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

OUTLIER_PERCENTILE = 0.97
FILTER_FROM_SHARE = 0.05
TOO_FEW_TO_JUDGE = 5  # images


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


def true_class_posterior(probs: Tensor, chances: Tensor, labels: Tensor) -> Tensor:
    """Bayes' rule: p(true | image) [N, C] and p(label | true) [N, C], which is `T.T[labels]` -> p(true | both).

    A class with only a few images cannot be learned well enough to dispute them, so their labels stand.
    """
    joint = probs.clamp_min(1e-20) * chances.clamp_min(1e-12)
    rare = torch.bincount(labels)[labels] <= TOO_FEW_TO_JUDGE
    joint[rare] = F.one_hot(labels[rare], joint.shape[1]).to(joint)
    return joint / joint.sum(1, keepdim=True)
