"""Estimate each image's true class, and T, from fixed features, without letting its own label or a twin's vote."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..audit.twins import find_twins, merge_groups
from ..audit.verdicts import NOT_JUDGED, Verdict, confusable_pairs
from .beliefs import Beliefs
from .folds import deal_folds, fold_count, learnable_classes
from .ridge import Ridge, kernel_features
from .rounds import Rounds, Story, best_labels, keeping_labels
from .tiny_classes import chance_of_being_misfiled
from .votes import Votes, weigh_votes

KERNEL_UP_TO = 200_000
"""Images. More would take gigabytes, and the kernel gains least where images are many."""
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
    log_likelihoods: Tensor
    """Of a fixed sample of the labels, each under a fit that has not seen it. Better features raise them."""
    separation: float
    """As `Evidence.separation`."""

    def among_others(self, rows: Tensor, labels: Tensor) -> "Estimate":
        """For all images [N], of which this estimate is about `rows`. The others' labels stand, and are not judged."""

        def filled(own: Tensor, others: Tensor) -> Tensor:
            return others.index_copy(0, rows, own)

        def widened(beliefs: Beliefs) -> Beliefs:
            places = torch.arange(beliefs.chances.shape[1], device=labels.device)
            chances = filled(beliefs.chances, (places == 0).float().expand(len(labels), -1))
            return Beliefs(
                chances, filled(beliefs.likeliest, (labels[:, None] + places) % beliefs.classes), beliefs.classes
            )

        verdict = Verdict(
            filled(self.verdict.predicted, labels),
            filled(self.verdict.p_label, torch.full(labels.shape, NOT_JUDGED, device=labels.device)),
            filled(self.verdict.judged, torch.zeros_like(labels, dtype=torch.bool)),
            self.verdict.confusable,
        )
        probs, targets, soft_targets = map(widened, (self.probs, self.targets, self.soft_targets))
        folds = filled(self.folds, torch.zeros_like(labels))
        return Estimate(
            probs, targets, soft_targets, self.transition, verdict, folds, self.log_likelihoods, self.separation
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
    known: Tensor | None = None,
    votes: Votes | None = None,
    max_separation: float = math.inf,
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
        known: [N], the true class where a person has checked the label, and else -1. `labels` stay as first given,
            since a label that proved wrong tells of the others.
        votes: All labels, where images have several. `labels` then holds each image's commonest.
        max_separation: For adapted features, the frozen ones' `separation`. Training pulls apart even classes that
            overlap, which must not make the estimate bolder.

    Returns:
        An estimate with `transition` [C, C], and a `verdict` with `predicted`, `p_label` and `judged`, each [N].
    """
    if known is None:
        known = torch.full_like(labels, -1)
    host_labels = best_labels(labels, known).cpu().numpy()
    if twins is None:
        twins = find_twins(features, classes, only_clear=groups is not None)
    host_folds = deal_folds(host_labels, merge_groups(twins, groups), fold_count(classes))
    folds = torch.tensor(host_folds, device=labels.device)
    learnable = torch.tensor(learnable_classes(host_labels, twins, host_folds, classes), device=labels.device)

    if learnable.sum() < 2:
        story = _without_evidence(best_labels(labels, known), learnable, transition)
    else:
        mapped = features if linear or len(labels) > KERNEL_UP_TO else kernel_features(features)
        first_fit = Ridge(mapped, folds).fit(Beliefs.certain(best_labels(labels, known), classes))
        story = Rounds(first_fit, labels, folds, learnable, transition, known, max_separation).weigh_stories()
        if votes is not None:
            is_open = (learnable[labels] & (known < 0))[:, None]
            chances = torch.where(is_open, weigh_votes(story.probs, votes).chances, story.posterior.chances)
            story = story._replace(posterior=story.posterior._replace(chances=chances))
    return _conclude(story, features, labels, folds, learnable, known)


def _without_evidence(labels: Tensor, learnable: Tensor, transition: Tensor | None) -> Story:
    """With at most one class to learn, every label stands, and that class is the only one to suggest."""
    classes = len(learnable)
    votes = torch.where(learnable.any(), learnable.int().argmax(), labels)
    if transition is None:
        transition = torch.eye(classes, device=labels.device)
    return Story(Beliefs.certain(votes, classes), Beliefs.certain(labels, classes), transition, transition.new_zeros(0))


def _conclude(
    story: Story, features: Tensor, labels: Tensor, folds: Tensor, learnable: Tensor, known: Tensor
) -> Estimate:
    """Only a class that was learned is suggested, and only its labels are upheld."""
    votes = story.probs.best()
    learned = learnable & _is_recognised(story, labels)
    confusable = confusable_pairs(story.posterior.best(), votes, learnable)
    if learned.sum() < 2:  # a model that knows one class would call every other label wrong
        confusable = confusable_pairs(labels, votes, learnable)
        story = story._replace(posterior=keeping_labels(story.posterior, known < 0))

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

    is_known = known >= 0
    verdict = Verdict(best_labels(predicted, known), torch.where(is_known, 1, p_label), judged | is_known, confusable)
    soft_targets = _soften(story, learned[labels] & ~is_known)
    return Estimate(
        story.probs,
        story.posterior,
        soft_targets,
        story.transition,
        verdict,
        folds,
        story.log_likelihoods,
        story.separation,
    )


def _is_recognised(story: Story, labels: Tensor) -> Tensor:
    """A mask [C]."""
    stands = story.posterior.best() == labels
    kept = torch.bincount(labels[stands], minlength=story.probs.classes)
    recognised = torch.bincount(labels[stands & (story.probs.best() == labels)], minlength=story.probs.classes)
    return recognised > MIN_RECOGNISED * kept


def _soften(story: Story, is_learned: Tensor) -> Beliefs:
    """The other folds know nothing of a class that was not learned, so its images keep their targets."""
    noise_rate = 1 - story.posterior.chances[:, 0].mean().item()
    share = is_learned[:, None] * min(SOFTENING_PER_NOISE * noise_rate, 0.5)
    return story.posterior._replace(chances=story.posterior.chances.lerp(story.probs.chances, share))
