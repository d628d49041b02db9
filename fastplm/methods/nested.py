"""Nested dropout (Chen et al., CVPR Workshops 2021): keep only the first k features, so that few carry the class.

The variant `co-teaching` then fine-tunes two such networks against each other.
"""

from functools import partial
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..job import Job, Outcome
from ..loaders import Batch
from ..models.network import Network
from .shared.masking import first_wide_layer, masked_logits
from .shared.selection import kept_count, masked_mean, smallest
from .stages import cross_entropy, held_out_score

MAX_SPREAD = 100  # features; the chance of keeping k falls as exp(-(k / spread)²)
WARM_UP = 0.15  # of the epochs, over which the rate rises
TUNING_EPOCHS = 0.3  # of --epochs, for the variant
TUNING_LR_FACTOR = 0.04
TUNING_DROP_RATE = 0.2  # unless --noise-rate is given


def width_chances(features: int, spread: float) -> Tensor:
    """The chances of keeping 1, 2, ... features."""
    return (-((torch.arange(1, features + 1) / spread) ** 2)).softmax(0)


def keep_first(features: Tensor, count: int) -> Tensor:
    kept = torch.arange(features.shape[1], device=features.device) < count
    return features * kept.view(-1, *[1] * (features.dim() - 2))


class Nested(nn.Module):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job
        self.network = job.network()
        self.kept = 0
        self.network.linear_head()[1].zero_()
        self.network.head.bias.requires_grad_(False)
        self.spread = min(MAX_SPREAD, max(self.network.width / 2, 1))
        self.chances = width_chances(self.network.width, self.spread)

    def forward(self, images: Tensor) -> Tensor:
        """With a random k until one is chosen."""
        count = self.kept or int(torch.multinomial(self.chances, 1)) + 1
        mask = partial(keep_first, count=count)
        has_two_wide_layers = first_wide_layer(self.network) is not None
        if not self.kept and has_two_wide_layers and torch.rand(()) < 0.5:
            return masked_logits(self.network, images, last=nn.Identity(), wide=mask)
        return masked_logits(self.network, images, last=mask, wide=nn.Identity())

    def held_out_accuracies(self) -> Tensor:
        """For every k that training is likely to have drawn, from one cumulative sum."""
        job = self.job
        weight = self.network.linear_head()[0][:, : int(3 * self.spread)]

        def measure(features: Tensor, batch: Batch) -> Tensor:
            logits = (features[:, : weight.shape[1], None] * weight.T).cumsum(1)
            return logits.argmax(2) == batch.labels[:, None]

        right = job.scan(self.network.features, job.held_images, indices=job.held_indices, measure=measure)
        return right.sum(0) / len(right)

    def fit(self, name: str) -> Self:
        job = self.job
        plan = job.plan(self.network.parameters())
        if not job.settings.rules.adaptive:  # that curve has a warm-up of its own
            rate = plan.rate
            rise = WARM_UP * job.settings.epochs
            plan = plan._replace(rate=lambda position: rate(position) * min(position / rise, 1))
        job.fit(name, self, cross_entropy, plan, lambda: self.held_out_accuracies().max().item())
        self.kept = int(self.held_out_accuracies().argmax()) + 1 if len(job.held_indices) else self.network.width
        return self

    def cut(self) -> Network:
        """A plain network that ignores the features after the chosen ones."""
        self.network.linear_head()[0][:, self.kept :] = 0
        return self.network


class Exchange(nn.Module):
    """Each network ranks its own half of the batch, and learns from the other half. Batch norm stays fixed."""

    def __init__(self, first: Nested, second: Nested) -> None:
        super().__init__()
        self.first = first
        self.second = second

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, images: Tensor) -> list[tuple[Tensor, Tensor]]:
        halves = images.tensor_split(2)
        with torch.no_grad():
            rankings = self.first(halves[0]), self.second(halves[1])
        return [(rankings[0], self.second(halves[0])), (rankings[1], self.first(halves[1]))]


def train(job: Job) -> Outcome:
    if job.settings.variant != "co-teaching":
        return Outcome(Nested(job).fit("classifier").cut())
    first = Nested(job).fit("first_network")
    second = Nested(job).fit("second_network")
    drop_rate = TUNING_DROP_RATE if job.settings.noise_rate is None else job.settings.noise_rate

    def loss(halves: list[tuple[Tensor, Tensor]], batch: Batch) -> Tensor:
        total = []
        for half, labels in zip(halves, batch.labels.tensor_split(2), strict=True):
            ranked_by, losses = (F.cross_entropy(logits, labels, reduction="none") for logits in half)
            total.append(masked_mean(losses, smallest(ranked_by, kept_count(len(labels), drop_rate))))
        return total[0] + total[1]

    both = Exchange(first, second)
    plan = job.plan(both.parameters(), epochs=job.epochs(TUNING_EPOCHS), lr_factor=TUNING_LR_FACTOR)
    job.fit("classifier", both, loss, plan, held_out_score(job, first))
    return Outcome(first.cut(), partner=second.cut())
