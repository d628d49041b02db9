"""T and the noise rate, from a labeler, unless the user gave them."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from ...console import say
from ...job import Job
from ...models.network import Network
from ...transition import from_anchors, from_counts, is_pair_like
from ..stages import train_labeler, training_probs

MAX_RATE = 0.9

Estimator = Callable[[Tensor, Tensor, int, bool], Tensor]
"""`from_anchors` or `from_dual_t`."""


class Noise(NamedTuple):
    rate: float
    pair_like: bool
    """Whether most of a class's wrong labels name one other class."""


def anchor_transition(job: Job, labeler: Network, estimator: Estimator = from_anchors) -> Tensor:
    if job.given_transition is not None:
        return job.given_transition
    with job.timed("transition"):
        probs = training_probs(job, labeler, "transition")
        labels = job.labels[job.train_indices]
        transition = estimator(probs, labels, job.settings.anchors, job.settings.anchor_filter)
    if overturned := int((transition.diagonal() < transition.amax(1)).sum()):
        say(f"Warning: in {overturned} row(s) of T, a wrong label is likelier than the right one.")
    return transition


def labeler_for_rate(job: Job) -> Network | None:
    """Train a labeler, unless the user's --noise-rate makes it needless."""
    return train_labeler(job) if job.settings.noise_rate is None else None


def noise_rate(job: Job, labeler: Network | None) -> float:
    """The user's rate, or else the labeler's estimate."""
    if job.settings.noise_rate is not None:
        return job.settings.noise_rate
    assert labeler is not None
    return describe_noise(job, labeler).rate


def describe_noise(job: Job, labeler: Network) -> Noise:
    labels = job.labels[job.train_indices]
    with job.timed("transition"):
        predicted = job.scan(
            labeler, job.images, "noise rate", indices=job.train_indices, measure=lambda logits, _: logits.argmax(1)
        )
    rate = job.settings.noise_rate
    if rate is None:
        rate = min(MAX_RATE, (predicted != labels).float().mean().item())
        say(f"Estimated noise rate: {rate:.1%}")
    return Noise(rate, is_pair_like(from_counts(predicted, labels, job.classes)))
