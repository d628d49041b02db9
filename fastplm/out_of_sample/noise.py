"""T, counted from beliefs about the true classes.

A class's labels are wrong at some rate, and its wrong labels go to some other classes. Rates are drawn towards the
overall rate, and destinations towards an even spread, each by a number of imagined images.
"""

from typing import NamedTuple

import torch
from torch import Tensor

MAX_RATE = 0.98  # of a random label's


class Prior(NamedTuple):
    rate_images: float
    destination_images: float


EVEN = Prior(1e7, 1e7)
"""One rate for all classes, and no favourite destination."""
UNEVEN = Prior(100, 30)
"""Where the search for the best prior starts."""
RATE_IMAGES = (100, 1_000, 10_000)
DESTINATION_IMAGES = (0.3, 1, 3, 10, 30, 100, 1_000)


class Tally:
    """Sums of values [N, K] that share a key, over the images of all folds but one's own."""

    def __init__(self, keys: Tensor, folds: Tensor) -> None:
        _, self.key = keys.unique(return_inverse=True)
        _, self.key_in_fold = (keys * (folds.max() + 1) + folds[:, None]).unique(return_inverse=True)

    def in_other_folds(self, values: Tensor) -> Tensor:
        return (_total_by(self.key, values) - _total_by(self.key_in_fold, values)).clamp_min_(0)


def _total_by(keys: Tensor, values: Tensor) -> Tensor:
    totals = values.new_zeros(keys.numel()).index_add_(0, keys.flatten(), values.flatten())
    return totals.index_select(0, keys.flatten()).view_as(values)


class Counts(NamedTuple):
    """For each image and each candidate for its true class [N, K]: what the other folds hold of that class."""

    images: Tensor
    wrong: Tensor
    """Of those, the ones with a wrong label."""
    with_this_label: Tensor
    overall_rate: Tensor
    classes: int

    def chances(self, prior: Prior) -> Tensor:
        """p(the image's label | the candidate) [N, K]. Since no image vouches for itself, priors can be compared."""
        rates = _rates(self.wrong, self.images, self.overall_rate, prior, self.classes)
        chances = rates * _destinations(self.with_this_label, self.wrong, self.classes, prior)
        chances[:, 0] = 1 - rates[:, 0]
        return chances


class Counter:
    def __init__(self, candidates: Tensor, folds: Tensor, learnable: Tensor) -> None:
        """`candidates` [N, K] begin with each image's label. Noise is counted among the `learnable` classes [C]."""
        self.candidates = candidates
        self.learnable = learnable
        self.classes = int(learnable.sum())
        self.by_class = Tally(candidates, folds)
        self.by_class_and_label = Tally(candidates * len(learnable) + candidates[:, :1], folds)

    def count(self, posterior: Tensor) -> Counts:
        wrong = _without_labels(posterior)
        return Counts(
            images=self.by_class.in_other_folds(posterior),
            wrong=self.by_class.in_other_folds(wrong),
            with_this_label=self.by_class_and_label.in_other_folds(wrong),
            overall_rate=_overall_rate(wrong),
            classes=self.classes,
        )

    def wrong_labels(self, posterior: Tensor) -> Tensor:
        """[C, C]: how many images of each true class have each other label."""
        counts = posterior.new_zeros(len(self.learnable), len(self.learnable))
        labels = self.candidates[:, :1].expand_as(self.candidates)
        return counts.index_put_((self.candidates, labels), _without_labels(posterior), accumulate=True)

    def transition(self, posterior: Tensor, prior: Prior) -> Tensor:
        """T [C, C], from all folds. A class that is not learnable keeps its labels, and gets no others."""
        counts = self.wrong_labels(posterior)
        wrong = counts.sum(1)
        images = torch.zeros_like(wrong).index_add_(0, self.candidates.flatten(), posterior.flatten())
        rates = _rates(wrong, images, _overall_rate(_without_labels(posterior)), prior, self.classes)
        rates *= self.learnable
        transition = (
            _destinations(counts, wrong[:, None], self.classes, prior).mul_(rates[:, None]).mul_(self.learnable)
        )
        transition.diagonal().copy_(1 - rates)
        return transition


def _without_labels(posterior: Tensor) -> Tensor:
    wrong = posterior.clone()
    wrong[:, 0] = 0
    return wrong


def _overall_rate(wrong: Tensor) -> Tensor:
    """Half a wrong label is imagined, so that even a clean set's labels are ranked."""
    return (wrong.sum() + 0.5) / (len(wrong) + 1)


def _rates(wrong: Tensor, images: Tensor, overall_rate: Tensor, prior: Prior, classes: int) -> Tensor:
    """Labels that were worse than a guess could not be told from good labels of swapped classes."""
    rates = (wrong + prior.rate_images * overall_rate) / (images + prior.rate_images)
    return rates.clamp_max(MAX_RATE * (1 - 1 / classes))


def _destinations(with_label: Tensor, wrong: Tensor, classes: int, prior: Prior) -> Tensor:
    return (with_label + prior.destination_images / (classes - 1)).div_(wrong + prior.destination_images)
