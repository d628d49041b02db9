"""Estimate each image's true class, and T, from fixed features, without letting its own label or a twin's vote.

In each round, ridge regression scores every fold from the others' targets. The likelihood of the given labels turns
those scores into probabilities and finds T, and Bayes' rule gives the next round's targets.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..audit.twins import find_twins, merge_groups
from ..audit.verdicts import NOT_JUDGED, Verdict, confusable_pairs
from ..transition import true_class_posterior
from .beliefs import Beliefs
from .evidence import Evidence, gather_evidence
from .folds import deal_folds, fold_count, learnable_classes
from .likelihood import Explainer, Explanation, first_link
from .noise import EVEN, UNEVEN, Counter, Prior
from .ridge import Fit, Ridge, kernel_features
from .tiny_classes import chance_of_being_misfiled

ROUNDS = 4
FIRST_RATE = 0.2  # of wrong labels, where the search starts
KERNEL_UP_TO = 200_000
"""Images. More would take gigabytes, and the kernel gains least where images are many."""
SAMPLE_IMAGES = 10_000
SAMPLE_PER_CLASS = 100
SAMPLE_SHARE = 0.05
"""The likelihood is maximised on a sample, of the largest of these three sizes."""
# An uneven T can also soak up the model's own errors. So it must gain in log-likelihood on the images that the model
# is sure of, and the more so the more the model errs.
SURE = 0.95
LEAST_GAIN = 3
GAIN_PER_ERROR_RATE = 40
GAIN_PER_ERROR = 0.02
SOFTENING_PER_NOISE = 5  # so that soft targets are halfway from 10% of wrong labels on
MIN_RECOGNISED = 0.05
"""A class counts as learned if the other folds recognise more than this share of the images that keep its label."""


class Estimate(NamedTuple):
    probs: Beliefs
    """p(true class | image), from the other folds' labels."""
    targets: Beliefs
    """p(true class | image, its label)."""
    soft_targets: Beliefs
    """`targets`, moved towards `probs` as far as the labels are noisy. A linear head learns more from these."""
    transition: Tensor
    verdict: Verdict
    folds: Tensor
    """[N]"""


class _Story(NamedTuple):
    """One account of how the labels came about."""

    probs: Beliefs
    posterior: Beliefs
    transition: Tensor

    def mixed_with(self, other: "_Story", share: float) -> "_Story":
        return _Story(
            self.probs.mixed_with(other.probs, share),
            self.posterior.mixed_with(other.posterior, share),
            self.transition.lerp(other.transition, share),
        )


def estimate_noise(
    features: Tensor,
    labels: Tensor,
    classes: int,
    transition: Tensor | None = None,
    linear: bool = False,
    *,
    groups: np.ndarray | None = None,
    twins: np.ndarray | None = None,
) -> Estimate:
    """Judge every label from features that were not trained on it.

    Args:
        features: [N, D].
        labels: [N], from 0 to `classes` - 1.
        classes: Their number.
        transition: A known T [C, C], which is used as it is.
        linear: Do without the kernel, for features that were trained to separate these very classes.
        groups: [N] whole numbers. Images that share one, such as one patient's, do not vouch for each other.
        twins: The same, for copies and variants of one picture. By default they are found from the features.

    Returns:
        An estimate with `transition` [C, C], and a `verdict` with `predicted`, `p_label` and `judged`, each [N].
    """
    host_labels = labels.cpu().numpy()
    if twins is None:
        twins = find_twins(features, classes, only_clear=groups is not None)
    host_folds = deal_folds(host_labels, merge_groups(twins, groups), fold_count(classes))
    folds = torch.tensor(host_folds, device=labels.device)
    learnable = torch.tensor(learnable_classes(host_labels, twins, host_folds, classes), device=labels.device)

    if learnable.sum() < 2:
        story = _without_evidence(labels, learnable, transition)
    else:
        mapped = features if linear or len(labels) > KERNEL_UP_TO else kernel_features(features)
        first_fit = Ridge(mapped, folds).fit(Beliefs.certain(labels, classes))
        story = _Rounds(first_fit, labels, folds, learnable, transition).weigh_stories()
    return _conclude(story, features, labels, folds, learnable)


@dataclass
class _Rounds:
    first_fit: Fit
    labels: Tensor
    folds: Tensor
    learnable: Tensor
    given_transition: Tensor | None

    def weigh_stories(self) -> _Story:
        """One story has evenly spread noise, and the other any T. The result is their mixture."""
        even, of_even = self.run(EVEN)
        if self.given_transition is not None:
            return even
        uneven, of_uneven = self.run(UNEVEN)
        belief = _belief_in_uneven(of_uneven, of_even)
        return uneven.mixed_with(even, 1 - belief) if belief > 0.5 else even.mixed_with(uneven, belief)

    def run(self, prior: Prior) -> tuple[_Story, Explanation]:
        """The story, and how well its last round explained the sample's labels."""
        classes = len(self.learnable)
        sample = self._sample()
        fit = self.first_fit
        targets = Beliefs.certain(self.labels, classes)
        transition = (
            _first_transition(classes, self.labels.device) if self.given_transition is None else self.given_transition
        )
        votes = None
        link = None
        for number in range(ROUNDS):
            if number > 0:
                fit = fit.ridge.fit(targets, fit.power)
            evidence = gather_evidence(fit, self.labels, targets, votes)
            sampled = evidence.take(sample)
            counter = Counter(sampled.candidates, self.folds[sample], self.learnable)
            chances = _chances(transition, sampled)
            explainer = Explainer(sampled, counter, None if self.given_transition is None else chances)
            likeliest = explainer.explain(link or first_link(evidence, self.learnable), prior, chances)
            link = likeliest.link
            prior = likeliest.prior
            believed = explainer.correct_sharpness(likeliest)
            if self.given_transition is None:
                transition = counter.transition(believed.posterior, prior)

            probs = Beliefs(believed.link.logits(evidence).softmax(1), evidence.candidates, classes)
            posterior = true_class_posterior(probs.chances, _chances(transition, evidence))
            posterior[sample] = believed.posterior  # with a T that was counted without their own fold
            targets = _keeping_labels(Beliefs(posterior, evidence.candidates, classes), ~self.learnable[self.labels])
            votes = probs.best()
        return _Story(probs, targets, transition), likeliest

    def _sample(self) -> Tensor:
        rows = torch.where(self.learnable[self.labels])[0]
        size = max(SAMPLE_IMAGES, SAMPLE_PER_CLASS * len(self.learnable), int(SAMPLE_SHARE * len(rows)))
        return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:size]]


def _belief_in_uneven(uneven: Explanation, even: Explanation) -> float:
    """A half where the uneven T gains just what it must, and then quickly more."""
    is_sure = uneven.probs.amax(1) > SURE
    gain = ((uneven.log_likelihoods - even.log_likelihoods) * is_sure).sum().item()
    needed = LEAST_GAIN + uneven.own_error * (GAIN_PER_ERROR_RATE + GAIN_PER_ERROR * len(is_sure))
    odds = (max(gain, 0) / needed) ** 4
    return odds / (1 + odds)


def _first_transition(classes: int, device: torch.device) -> Tensor:
    return torch.full((classes, classes), FIRST_RATE / (classes - 1), device=device).fill_diagonal_(1 - FIRST_RATE)


def _chances(transition: Tensor, evidence: Evidence) -> Tensor:
    """p(the image's label | each candidate) [N, K]."""
    return transition[evidence.candidates, evidence.candidates[:, :1]]


def _keeping_labels(posterior: Beliefs, keep: Tensor) -> Beliefs:
    chances = posterior.chances * ~keep[:, None]
    chances[:, 0] += keep
    return posterior._replace(chances=chances)


def _without_evidence(labels: Tensor, learnable: Tensor, transition: Tensor | None) -> _Story:
    """With at most one class to learn, every label stands, and that class is the only one to suggest."""
    classes = len(learnable)
    votes = torch.where(learnable.any(), learnable.int().argmax(), labels)
    if transition is None:
        transition = torch.eye(classes, device=labels.device)
    return _Story(Beliefs.certain(votes, classes), Beliefs.certain(labels, classes), transition)


def _conclude(story: _Story, features: Tensor, labels: Tensor, folds: Tensor, learnable: Tensor) -> Estimate:
    """Only a class that was learned is suggested, and only its labels are upheld."""
    votes = story.probs.best()
    learned = learnable & _is_recognised(story, labels)
    confusable = confusable_pairs(story.posterior.best(), votes, learnable)
    if learned.sum() < 2:  # a model that knows one class would call every other label wrong
        confusable = confusable_pairs(labels, votes, learnable)
        everywhere = torch.ones_like(labels, dtype=torch.bool)
        story = story._replace(posterior=_keeping_labels(story.posterior, everywhere))

    believed = story.posterior.best()
    predicted = torch.where(learned[believed], believed, labels)
    judged = learned[predicted]
    p_label = story.posterior.chances[:, 0]
    p_label = torch.where(learned[believed], p_label, p_label.clamp_min(NOT_JUDGED))
    p_label = torch.where(judged, p_label, NOT_JUDGED)

    tiny = torch.where(~learnable[labels])[0]
    sureness = story.probs.chances[tiny].amax(1) * learned[votes[tiny]]
    misfiled = chance_of_being_misfiled(features, folds, labels, tiny, votes[tiny], sureness, predicted == labels)
    suspects = tiny[misfiled > 0]
    judged[suspects] = True
    predicted[suspects] = votes[suspects]
    p_label[suspects] = 1 - misfiled[misfiled > 0]

    verdict = Verdict(predicted, p_label, judged, confusable)
    return Estimate(story.probs, story.posterior, _soften(story, learned[labels]), story.transition, verdict, folds)


def _is_recognised(story: _Story, labels: Tensor) -> Tensor:
    """A mask [C]."""
    stands = story.posterior.best() == labels
    kept = torch.bincount(labels[stands], minlength=story.probs.classes)
    recognised = torch.bincount(labels[stands & (story.probs.best() == labels)], minlength=story.probs.classes)
    return recognised > MIN_RECOGNISED * kept


def _soften(story: _Story, is_learned: Tensor) -> Beliefs:
    """The other folds know nothing of a class that was not learned, so its images keep their targets."""
    noise_rate = 1 - story.posterior.chances[:, 0].mean().item()
    share = is_learned[:, None] * min(SOFTENING_PER_NOISE * noise_rate, 0.5)
    return story.posterior._replace(chances=story.posterior.chances.lerp(story.probs.chances, share))
