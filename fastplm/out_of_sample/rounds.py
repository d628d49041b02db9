"""In each round, ridge regression scores every fold from the others' targets. The likelihood of the given labels turns
those scores into probabilities and finds T, and Bayes' rule gives the next round's targets."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from .beliefs import Beliefs
from .evidence import Evidence, gather_evidence
from .likelihood import Explainer, Explanation, first_link
from .noise import EVEN, UNEVEN, Counter, Prior
from .ridge import Fit

ROUNDS = 4
FIRST_RATE = 0.2  # of wrong labels, where the search starts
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


class Story(NamedTuple):
    """One account of how the labels came about."""

    probs: Beliefs
    """p(true class | image)."""
    posterior: Beliefs
    """p(true class | image, its label)."""
    transition: Tensor
    log_likelihoods: Tensor
    """Of the labels of a fixed sample of the images."""
    separation: float = 0

    def mixed_with(self, other: "Story", share: float) -> "Story":
        return Story(
            self.probs.mixed_with(other.probs, share),
            self.posterior.mixed_with(other.posterior, share),
            self.transition.lerp(other.transition, share),
            self.log_likelihoods.lerp(other.log_likelihoods, share),
            max(self.separation, other.separation),
        )


@dataclass
class Rounds:
    first_fit: Fit
    labels: Tensor
    folds: Tensor
    learnable: Tensor
    given_transition: Tensor | None
    known: Tensor
    max_separation: float

    def weigh_stories(self) -> Story:
        """One story has evenly spread noise, and the other any T. The result is their mixture."""
        even, of_even = self.run(EVEN)
        if self.given_transition is not None:
            return even
        uneven, of_uneven = self.run(UNEVEN)
        belief = _belief_in_uneven(of_uneven, of_even)
        return uneven.mixed_with(even, 1 - belief) if belief > 0.5 else even.mixed_with(uneven, belief)

    def run(self, prior: Prior) -> tuple[Story, Explanation]:
        """The story, and how well its last round explained the sample's labels."""
        classes = len(self.learnable)
        sample = self._sample()
        fit = self.first_fit
        targets = Beliefs.certain(best_labels(self.labels, self.known), classes)
        transition = self.given_transition
        if transition is None:
            transition = _first_transition(classes, self.labels.device)
        votes = None
        link = None
        for number in range(ROUNDS):
            if number > 0:
                fit = fit.ridge.fit(targets, fit.power)
            evidence = gather_evidence(fit, self.labels, targets, votes, self.known)
            evidence = evidence._replace(separation=min(evidence.separation, self.max_separation))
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
            posterior = evidence.posterior(probs.chances, _chances(transition, evidence))
            posterior[sample] = believed.posterior  # with a T that was counted without their own fold
            cannot_be_judged = ~self.learnable[self.labels] & (self.known < 0)
            targets = keeping_labels(Beliefs(posterior, evidence.candidates, classes), cannot_be_judged)
            votes = probs.best()
        return Story(probs, targets, transition, likeliest.log_likelihoods, evidence.separation), likeliest

    def _sample(self) -> Tensor:
        rows = torch.where(self.learnable[self.labels])[0]
        size = max(SAMPLE_IMAGES, SAMPLE_PER_CLASS * len(self.learnable), int(SAMPLE_SHARE * len(rows)))
        return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:size]]


def best_labels(labels: Tensor, known: Tensor) -> Tensor:
    return torch.where(known >= 0, known, labels)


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


def keeping_labels(posterior: Beliefs, keep: Tensor) -> Beliefs:
    """The same beliefs, but certain of the label where `keep` [N] says so."""
    chances = posterior.chances * ~keep[:, None]
    chances[:, 0] += keep
    return posterior._replace(chances=chances)
