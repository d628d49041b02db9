"""Learning from a batch's smallest losses, as Co-teaching does (Han et al., NeurIPS 2018)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...job import Job
from ...loaders import Batch

PUBLISHED_EPOCHS = 50
PUBLISHED_STEPS_PER_EPOCH = 400
WARM_UP_EPOCHS = 1  # of the published ones, in which nothing is dropped
RAMP_EPOCHS = 8  # of the published ones, in which the dropped share rises


def smallest(losses: Tensor, count: int) -> Tensor:
    """A mask of the `count` smallest. Equal losses go by position."""
    return torch.zeros_like(losses, dtype=torch.bool).index_fill_(0, losses.argsort(stable=True)[:count], True)


def masked_mean(losses: Tensor, mask: Tensor) -> Tensor:
    return (losses * mask).sum() / mask.sum().clamp_min(1)


def kept_count(batch_size: int, drop_rate: float) -> int:
    return max(1, int((1 - drop_rate) * batch_size))


def dropped_share(step: float, steps: int) -> float:
    """Of the noise rate: none at first, and then rising to all of it."""
    after_warm_up = max(step - _phase_steps(WARM_UP_EPOCHS, steps), 0)
    return min(after_warm_up / _phase_steps(RAMP_EPOCHS, steps), 1)


def _phase_steps(published_epochs: int, steps: int) -> float:
    """A class that is dropped before it has been learned never comes back. So a short run keeps the published number
    of steps for a phase, up to a third of its own."""
    in_proportion = published_epochs / PUBLISHED_EPOCHS * steps
    as_published = published_epochs * PUBLISHED_STEPS_PER_EPOCH
    return max(in_proportion, min(as_published, steps / 3))


def kept_now(job: Job, batch: Batch, rate: float) -> int:
    position = job.position
    share = dropped_share(position.epochs * position.steps, job.settings.epochs * position.steps)
    return kept_count(len(batch.labels), rate * share)


def exchange(ranked_by: Sequence[Tensor], losses: Sequence[Tensor], count: int) -> Tensor:
    """Each network's mean loss on the images that the other one ranks lowest."""
    pairs = zip(losses, ranked_by[::-1], strict=True)
    return torch.stack([masked_mean(own, smallest(other, count)) for own, other in pairs])
