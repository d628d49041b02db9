"""Estimate each image's true class, and T, from fixed features, without letting its own label vote.

Ridge regression has leave-one-out scores in closed form. Each round turns them into probabilities, counts those
against the given labels for T, and takes the next round's targets from Bayes' rule.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .transition import true_class_posterior

ROUNDS = 4
SHARPNESS = 2
PRIOR_IMAGES = 20
"""Each row of T starts from this many imagined images with evenly spread noise."""
CONFIDENT_SHARE = 0.4
HARD_IMAGE_ALLOWANCE = 3
"""People mislabel hard images more often: all images may be up to this many times as noisy as the confident ones."""
TUNING_IMAGES = 10_000
"""The penalty and the temperature are chosen on at most about this many images."""


class Estimate(NamedTuple):
    probs: Tensor
    """[N, C]: p(true class | image), from the other images' labels."""
    transition: Tensor
    posterior: Tensor
    """[N, C]: p(true class | image, its label)."""
    targets: Tensor
    """The posterior, sharpened."""
    weight: Tensor
    bias: Tensor
    """A linear head [C, D], [C] on the features that gives about `probs`."""


class Ridge:
    """Regression from one set of features to any targets [N, C], each at the penalty that predicts it best."""

    def __init__(self, features: Tensor) -> None:
        self.mean = features.mean(0)
        centred = features - self.mean
        spread, axes = torch.linalg.eigh((centred.T @ centred).cpu().double())
        self.axes, self.rotated = axes.to(features), centred @ axes.to(features)
        penalties = spread.mean().clamp_min(1e-6) * 4.0 ** torch.arange(-4, 4)
        self.shrinkage = (1 / (spread.clamp_min(0) + penalties[:, None])).to(features)
        self.leverage = self.shrinkage @ self.rotated.square().T + 1 / len(features)
        self.tuning = slice(None, None, max(1, len(features) // TUNING_IMAGES))

    def fit(self, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Leave-one-out scores [N, C], and the weight [C, D] and bias [C] fitted to all images."""
        moments, average = self.rotated.T @ targets, targets.mean(0)

        def left_out(penalty: int, rows: slice) -> Tensor:
            fitted = self.rotated[rows] @ (self.shrinkage[penalty, :, None] * moments) + average
            leverage = self.leverage[penalty, rows, None]
            return (fitted - leverage * targets[rows]) / (1 - leverage).clamp_min(1e-3)

        errors = [F.mse_loss(left_out(k, self.tuning), targets[self.tuning]) for k in range(len(self.shrinkage))]
        best = int(torch.stack(errors).argmin())
        weight = (self.axes @ (self.shrinkage[best, :, None] * moments)).T
        return left_out(best, slice(None)), weight, average - weight @ self.mean


def estimate_noise(features: Tensor, labels: Tensor, classes: int) -> Estimate:
    ridge, targets = Ridge(features), F.one_hot(labels, classes).float()
    for _ in range(ROUNDS):
        scores, weight, bias = ridge.fit(targets)
        floor, unit = _class_scales(scores, targets)
        scores = (scores - floor) / unit
        transition, chances = _count_noise(scores, labels)
        sharpness = _inverse_temperature(scores[ridge.tuning], chances[ridge.tuning])
        probs = (scores * sharpness).softmax(1)
        posterior = true_class_posterior(probs, chances, labels)
        targets = F.normalize(posterior**SHARPNESS, p=1)
    gain = sharpness / unit
    return Estimate(probs, transition, posterior, targets, weight * gain[:, None], (bias - floor) * gain)


def _count_noise(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """T [C, C]; and for each image, its label's column of a T that was counted without it [N, C].

    Counting votes anchors T: left to the likelihood, it drifts until rare classes are swallowed. But a vote against
    a label may be the model's own error. Confident votes seldom are, so they decide what share is believed.
    """
    count, classes = scores.shape
    identity = torch.eye(classes, device=scores.device)
    top, ranked = scores.topk(2, 1)
    votes = ranked[:, 0]
    against = (votes != labels).float()
    confident = against[(top[:, 0] - top[:, 1]).topk(math.ceil(CONFIDENT_SHARE * count)).indices]
    # The half counts keep some doubt, so that even a clean set's labels are ranked.
    rate, confident_rate = (against.sum() + 0.5) / (count + 1), (confident.sum() + 0.5) / (len(confident) + 1)
    believed = (HARD_IMAGE_ALLOWANCE * confident_rate / rate).clamp_max(1)

    counts = PRIOR_IMAGES * torch.where(identity.bool(), 1 - rate, rate / (classes - 1))
    counts = counts.index_put((votes, labels), torch.ones_like(against), accumulate=True)
    own_vote = identity[votes]
    chances = (counts.T[labels] - own_vote).clamp_min(1e-9) / (counts.sum(1) - own_vote)
    return identity.lerp(F.normalize(counts, p=1), believed), identity[labels].lerp(chances, believed)


def _class_scales(scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Each class's mean score among other classes' images, and a unit for its scores.

    Ridge shrinks a rare class's scores most. Undoing all of that would blow up its noise, so the unit goes halfway.
    """
    members = targets.sum(0)
    inside = (scores * targets).sum(0) / members.clamp_min(1e-6)
    outside = (scores * (1 - targets)).sum(0) / (len(targets) - members).clamp_min(1e-6)
    gap = (inside - outside).clamp_min(0.02)
    return outside, (gap * gap.mean()).sqrt()


def _inverse_temperature(scores: Tensor, chances: Tensor) -> float:
    """The one under which the given labels are likeliest."""
    candidates = [1.2**power for power in range(22)]
    fits = [((scores * scale).softmax(1) * chances).sum(1).clamp_min(1e-12).log().mean() for scale in candidates]
    return candidates[int(torch.stack(fits).argmax())]
