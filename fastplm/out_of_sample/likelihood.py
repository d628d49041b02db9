"""Explain the given labels as p(label | image) = sum over c of p(c | image) T[c, label], by expectation-maximisation.

Counting the votes against a label would take the model's own errors for noise. The likelihood tells the two apart:
its errors grow rare as it grows sure, and wrong labels do not.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from .evidence import Evidence, margin
from .noise import DESTINATION_IMAGES, EVEN, RATE_IMAGES, Counter, Counts, Prior

STEPS = 20
PRIOR_EVERY = 8  # steps
SETTLED = 2e-5  # the mean change in a step of the chance that a label is right
WEIGHT_PRECISION = 0.2  # of the normal prior on a link's weights. That on its biases is 1.
NEVER = -1e4  # the bias of a class that no image is put in
TOUCHING = 11
"""The `Evidence.separation` up to which clusters may be no more than the model's own cut through one cloud."""
MARGIN_PER_SEPARATION = 3
MAX_LEAST_MARGIN = 8
"""Beyond `TOUCHING`, logits that were calibrated on true labels lead on average by about so much times the root of
the excess, up to this."""
BOLDNESS = 1.5
"""Labels that are softer than the clusters also go wrong more often near a boundary than T says, so the model may be
surer still. The factor that it is sharpened by is raised to this power."""


class Link(NamedTuple):
    """From evidence to the logits of p(true class | image)."""

    weights: Tensor
    """[kinds], none below zero."""
    biases: Tensor
    """[C]"""

    def logits(self, evidence: Evidence) -> Tensor:
        return evidence.scores @ self.weights + self.biases[evidence.candidates]


@dataclass(frozen=True)
class Explanation:
    link: Link
    prior: Prior
    probs: Tensor
    """[N, K]: p(candidate | image)."""
    posterior: Tensor
    """[N, K]: p(candidate | image, its label)."""
    log_likelihoods: Tensor
    """[N]: of each label."""

    @property
    def own_error(self) -> float:
        """The share of images that the model expects to misclassify."""
        return 1 - self.probs.amax(1).mean().item()


class Explainer:
    def __init__(self, evidence: Evidence, counter: Counter, given_chances: Tensor | None) -> None:
        """`given_chances` [N, K] come from a user's T, which is then not estimated."""
        self.evidence = evidence
        self.counter = counter
        self.given_chances = given_chances

    def explain(self, link: Link, prior: Prior, chances: Tensor) -> Explanation:
        """The likeliest link and T, from a start at this link and these p(label | candidate) [N, K]."""
        probs = link.logits(self.evidence).softmax(1)
        found = Explanation(
            link, prior, probs, self.evidence.posterior(probs, chances), _log_likelihoods(probs, chances)
        )
        for step in range(STEPS):
            before = found.posterior[:, 0]
            found = self._recount(replace(found, link=self._improve_link(found)), step % PRIOR_EVERY == 3)
            if step > 3 and (found.posterior[:, 0] - before).abs().mean() < SETTLED:
                break
        return found

    def correct_sharpness(self, found: Explanation) -> Explanation:
        """There are two cases in which the labels' likelihood misjudges how sure the model may be.

        People mislabel hard images most, and towards the runner-up, which looks like the model's own doubt. But where
        all classes form separate clusters, there is little to doubt, so their separation sets a least margin.

        Where two classes overlap, noise between them looks like the model's own errors, and the likelihood makes the
        model too sure. So it is doubted by its own error rate, as far as the noise goes to one class.
        """
        link = found.link
        beyond_touching = max(self.evidence.separation - TOUCHING, 0)
        least_margin = min(MARGIN_PER_SEPARATION * math.sqrt(beyond_touching), MAX_LEAST_MARGIN)
        factor = least_margin / max(margin(link.logits(self.evidence)).mean().item(), 1e-3)
        if factor > 1:  # the biases then reflect which labels people favour, and fade
            biases = torch.where(link.biases == NEVER, NEVER, link.biases * max(0, 2 - factor))
            link = Link(link.weights * factor**BOLDNESS, biases)
        elif found.prior != EVEN:
            wrong_labels = self.counter.wrong_labels(found.posterior)
            to_one_class = (wrong_labels.amax(1).sum() / wrong_labels.sum().clamp_min(1e-9)).item()
            link = Link(link.weights * (1 - found.own_error * to_one_class), link.biases)
        else:
            return found
        found = replace(found, link=link)
        for _ in range(STEPS // 2):
            found = self._recount(found, choose_prior=False)
        return found

    def _recount(self, found: Explanation, choose_prior: bool) -> Explanation:
        probs = found.link.logits(self.evidence).softmax(1)
        prior = found.prior
        chances = self.given_chances
        if chances is None:
            counts = self.counter.count(found.posterior)
            if choose_prior and prior != EVEN:
                prior = _likeliest_prior(probs, counts, prior)
            chances = counts.chances(prior)
        return Explanation(
            found.link, prior, probs, self.evidence.posterior(probs, chances), _log_likelihoods(probs, chances)
        )

    def _improve_link(self, found: Explanation) -> Link:
        """One Newton step towards the posterior, for the weights and then for each bias."""
        weights, biases = found.link
        scores = self.evidence.scores
        probs = found.probs
        surprise = found.posterior - probs

        deviations = (scores - (probs[:, :, None] * scores).sum(1, keepdim=True)).flatten(0, 1)
        gradient = surprise.flatten() @ deviations - WEIGHT_PRECISION * weights
        curvature = (deviations * probs.view(-1, 1)).T @ deviations
        free = ((weights > 0) | (gradient > 0)).to(weights)  # a weight at zero stays there unless it wants to rise
        curvature = curvature * free * free[:, None]
        curvature.diagonal().add_(WEIGHT_PRECISION)
        step = torch.linalg.solve(curvature, gradient * free)
        weights = (weights + step / step.abs().max().clamp_min(1)).clamp_min(0)

        def by_class(values: Tensor) -> Tensor:
            return torch.zeros_like(biases).index_add_(0, self.evidence.candidates.flatten(), values.flatten())

        missing = by_class(surprise)
        step = (missing - biases) / (by_class(probs * (1 - probs)) + 1 + missing.abs())
        return Link(weights, torch.where(biases == NEVER, NEVER, biases + 0.7 * step))


def first_link(evidence: Evidence, learnable: Tensor) -> Link:
    kinds = evidence.scores.shape[2]
    return Link(evidence.scores.new_full((kinds,), 2 / kinds), torch.where(learnable, 0.0, NEVER))


def _log_likelihoods(probs: Tensor, chances: Tensor) -> Tensor:
    return (probs * chances).sum(1).clamp_min(1e-20).log()


def _likeliest_prior(probs: Tensor, counts: Counts, start: Prior) -> Prior:
    def likelihood(prior: Prior) -> float:
        return _log_likelihoods(probs, counts.chances(prior)).sum().item()

    best = max((start._replace(rate_images=images) for images in RATE_IMAGES), key=likelihood)
    return max((best._replace(destination_images=images) for images in DESTINATION_IMAGES), key=likelihood)
