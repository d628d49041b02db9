"""Estimate each image's true class, and T, from fixed features, without letting its own label vote.

Each round turns ridge regression's leave-one-out scores into probabilities, counts those against the given labels for
T, and takes the next round's targets from Bayes' rule.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..audit.verdicts import Verdict, judge, too_rare
from ..transition import count_pairs, label_chances, true_class_posterior
from .ridge import Beliefs, Fit, Ridge, Rows, kernel_features

ROUNDS = 4
SHARPNESS = 2
KERNEL_UP_TO = 200_000
"""Images. More would take gigabytes, and the kernel gains least where images are many."""
LAST_BOLDNESS = 0.3
"""People's wrong labels favour the runner-up class, so a temperature fitted to them is too soft to judge them by. The
last round is sharper by this share, as far as the noise is believed."""
PRIOR_IMAGES = 20
"""Each row of T starts from this many imagined images with evenly spread noise."""
CONFIDENT_SHARE = 0.4
HARD_IMAGE_ALLOWANCE = 3
"""People mislabel hard images more often: all images may be up to this many times as noisy as the confident ones."""
DOUBTED_BELOW = 0.7
"""With weak features, even confident votes are sometimes wrong. A believed share below this is mostly such errors."""


class Estimate(NamedTuple):
    probs: Beliefs
    """p(true class | image), from the other images' labels."""
    transition: Tensor
    verdict: Verdict
    targets: Beliefs
    """p(true class | image, its label), sharpened."""
    weight: Tensor
    bias: Tensor
    """A linear head [C, D], [C] on the features that gives about `probs`."""


def estimate_noise(
    features: Tensor, labels: Tensor, classes: int, transition: Tensor | None = None, linear: bool = False
) -> Estimate:
    """features [N, D], labels [N]. A given `transition` is used as it is.

    `linear` does without the kernel, for features that were trained to separate these very classes.
    """
    count = len(labels)
    plain = Ridge(features)
    rare = too_rare(labels)
    ridge = plain if linear or count > KERNEL_UP_TO else Ridge(kernel_features(features))
    verdict = Verdict(labels.clone(), features.new_empty(count))
    targets = Beliefs.certain(labels, classes)
    probs = Beliefs.empty(count, classes, labels.device)
    for number in range(1, ROUNDS + 1):
        scores = _Scores(ridge.fit(targets))
        noise = _CountedNoise(scores, labels) if transition is None else _GivenNoise(transition, labels)
        sharpness = _inverse_temperature(scores, noise) * (1 + (number == ROUNDS) * LAST_BOLDNESS * noise.believed)
        targets = Beliefs.empty(count, classes, labels.device)
        for rows in scores.pieces:
            own = (scores[rows] * sharpness).softmax(1)
            posterior = true_class_posterior(own, noise.chances(rows))
            posterior[rare[rows]] = F.one_hot(labels[rows][rare[rows]], classes).to(posterior)
            verdict.predicted[rows], verdict.p_label[rows] = judge(posterior, labels[rows])
            probs.set(rows, own)
            targets.set(rows, posterior**SHARPNESS)
    scores = scores if ridge is plain else _Scores(plain.fit(targets))
    (weight, bias) = scores.fit.head()
    gain = _inverse_temperature(scores, noise) / scores.unit
    return Estimate(probs, noise.transition(), verdict, targets, weight * gain[:, None], (bias - scores.floor) * gain)


class _Scores:
    """Leave-one-out scores, less each class's mean among other classes' images, and in a unit for each class.

    Ridge shrinks a rare class's scores most. Undoing all of that would blow up its noise, so the unit goes halfway.
    """

    def __init__(self, fit: Fit) -> None:
        self.fit = fit
        self.pieces = fit.ridge.pieces(fit.targets.classes)
        count = len(fit.ridge.features)
        inside = torch.zeros_like(fit.average)
        overall = torch.zeros_like(fit.average)
        members = fit.average * count
        for rows in self.pieces:
            scores = fit.left_out(rows)
            inside += (scores * fit.targets.dense(rows)).sum(0)
            overall += scores.sum(0)
        self.floor = (overall - inside) / (count - members).clamp_min(1e-6)
        gap = (inside / members.clamp_min(1e-6) - self.floor).clamp_min(0.02)
        self.unit = (gap * gap.mean()).sqrt()

    def __getitem__(self, rows: Rows) -> Tensor:
        return self.fit.left_out(rows).sub_(self.floor).div_(self.unit)


class _GivenNoise(NamedTuple):
    matrix: Tensor
    labels: Tensor
    believed: float = 1

    def transition(self) -> Tensor:
        return self.matrix

    def chances(self, rows: Rows) -> Tensor:
        return label_chances(self.matrix, self.labels[rows])


class _CountedNoise:
    """Counting votes anchors T: left to the likelihood, it drifts until rare classes are swallowed. But a vote against
    a label may be the model's own error. Confident votes seldom are, so they decide what share is believed."""

    def __init__(self, scores: _Scores, labels: Tensor) -> None:
        count = len(labels)
        classes = len(scores.unit)
        top, ranked = map(torch.cat, zip(*(scores[rows].topk(2, 1) for rows in scores.pieces), strict=True))
        self.votes = ranked[:, 0]
        self.labels = labels
        against = (self.votes != labels).float()
        confident = against[(top[:, 0] - top[:, 1]).topk(math.ceil(CONFIDENT_SHARE * count)).indices]
        # The half counts keep some doubt, so that even a clean set's labels are ranked.
        rate = (against.sum() + 0.5) / (count + 1)
        confident_rate = (confident.sum() + 0.5) / (len(confident) + 1)
        share = min(1, (HARD_IMAGE_ALLOWANCE * confident_rate / rate).item())
        self.believed = share * min(1, share / DOUBTED_BELOW) ** 2
        self.counts = count_pairs(self.votes, labels, classes).add_(PRIOR_IMAGES * rate / (classes - 1))
        self.counts.diagonal().add_(PRIOR_IMAGES * (1 - rate - rate / (classes - 1)))
        self.sizes = self.counts.sum(1)

    def transition(self) -> Tensor:
        transition = self.counts * (self.believed / self.sizes[:, None])
        transition.diagonal().add_(1 - self.believed)
        return transition

    def chances(self, rows: Rows) -> Tensor:
        """For each image, its label's column of a T that was counted without it [B, C]."""
        own_label, own_vote = (
            Beliefs.certain(values, len(self.sizes)).dense(rows) for values in (self.labels, self.votes)
        )
        chances = (label_chances(self.counts, self.labels[rows]) - own_vote).clamp_min(1e-9) / (self.sizes - own_vote)
        return own_label.lerp(chances, self.believed)


def _inverse_temperature(scores: _Scores, noise: _GivenNoise | _CountedNoise) -> float:
    """The one under which the given labels are likeliest."""
    rows = scores.fit.ridge.sample(len(scores.unit))
    sample = scores[rows]
    chances = noise.chances(rows)
    candidates = [1.2**power for power in range(22)]
    fits = [((sample * scale).softmax(1) * chances).sum(1).clamp_min(1e-12).log().mean() for scale in candidates]
    return candidates[int(torch.stack(fits).argmax())]
