"""Several labels for one image (Dawid and Skene, 1979), with the image itself as one more witness.

Each annotator is right at a rate of their own. Where their wrong labels go depends on the class alone.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .beliefs import Beliefs

STEPS = 15
FIRST_RELIABILITY = 0.8
IMAGINED_VOTES = 5  # at the mean reliability, so that an annotator of a few labels is not judged by them alone
LEAST_CHANCE = 1e-3
"""Of a class, by the image alone. Annotators who agree can then overrule a model that is sure."""


class Votes(NamedTuple):
    images: Tensor
    labels: Tensor
    annotators: Tensor
    """Each [V]."""

    def of(self, rows: Tensor, count: int) -> "Votes":
        """Those for `rows` of the `count` images, numbered anew."""
        number = rows.new_full((count,), -1)
        number[rows] = torch.arange(len(rows), device=rows.device)
        kept = number[self.images] >= 0
        return Votes(number[self.images][kept], self.labels[kept], self.annotators[kept])


def weigh_votes(probs: Beliefs, votes: Votes) -> Beliefs:
    """p(true class | image) -> p(true class | image, its votes)."""
    classes = probs.classes
    candidates = probs.likeliest[votes.images]
    agrees = candidates == votes.labels[:, None]
    labels = votes.labels[:, None].expand_as(candidates)
    prior = probs.chances.clamp_min(LEAST_CHANCE).log()
    reliability = prior.new_full((int(votes.annotators.max()) + 1,), FIRST_RELIABILITY)
    destinations = prior.new_full((classes, classes), 1 / (classes - 1))
    for _ in range(STEPS):
        own = reliability[votes.annotators, None]
        chances = torch.where(agrees, own, (1 - own) * destinations[candidates, labels])
        posterior = probs._replace(chances=prior.index_add(0, votes.images, chances.log()).softmax(1))

        reliability = reliabilities(posterior, votes).clamp(1 / classes, 0.999)
        wrong = posterior.chances[votes.images] * ~agrees
        counts = torch.ones_like(destinations).index_put_((candidates, labels), wrong, accumulate=True)
        destinations = F.normalize(counts.fill_diagonal_(0), p=1)
    return posterior


def reliabilities(posterior: Beliefs, votes: Votes) -> Tensor:
    """The share of each annotator's labels that are right [A]."""
    agrees = posterior.likeliest[votes.images] == votes.labels[:, None]
    right = (posterior.chances[votes.images] * agrees).sum(1)
    counts = torch.bincount(votes.annotators)
    totals = right.new_zeros(len(counts)).index_add_(0, votes.annotators, right)
    return (totals + IMAGINED_VOTES * right.mean()) / (counts + IMAGINED_VOTES)
