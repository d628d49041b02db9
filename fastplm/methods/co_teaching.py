"""Co-teaching (Han et al., NeurIPS 2018): each of two networks learns from the other's smallest losses."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..job import Job, Outcome
from ..loaders import Batch
from .estimates import noise_rate
from .stages import Together, cross_entropy, held_out_score, masked_mean, smallest

WARM_UP, RAMP, PUBLISHED_STEPS_PER_EPOCH = 1, 8, 400  # epochs, of 50


def kept_count(batch_size: int, drop_rate: float) -> int:
    return max(1, int((1 - drop_rate) * batch_size))


def dropped_share(step: float, steps: int) -> float:
    """Of the noise rate: none at first, and then rising to all of it.

    A class that is dropped before it has been learned never comes back. So a short run keeps the published number of
    steps for each phase, up to a third of its own.
    """
    warm_up, ramp = (
        max(epochs / 50 * steps, min(epochs * PUBLISHED_STEPS_PER_EPOCH, steps / 3)) for epochs in (WARM_UP, RAMP)
    )
    return min(max(step - warm_up, 0) / ramp, 1)


def kept_now(job: Job, batch: Batch, rate: float) -> int:
    position = job.position
    share = dropped_share(position.epochs * position.steps, job.settings.epochs * position.steps)
    return kept_count(len(batch.labels), rate * share)


def exchange(ranked_by: Sequence[Tensor], losses: Sequence[Tensor], count: int) -> Tensor:
    """Each network's mean loss on the images that the other one ranks lowest."""
    pairs = zip(losses, ranked_by[::-1], strict=True)
    return torch.stack([masked_mean(own, smallest(other, count)) for own, other in pairs])


def train(job: Job) -> Outcome:
    rate, first, second = noise_rate(job), job.network(), job.network()
    both = Together(first, second)

    def loss(outputs: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
        losses = [cross_entropy(logits, batch) for logits in outputs]
        return exchange(losses, losses, kept_now(job, batch, rate)).sum()

    job.fit("classifier", both, loss, job.plan(both.parameters()), held_out_score(job, first), coupled=True)
    return Outcome(first)
