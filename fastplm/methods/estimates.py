"""T and the noise rate, from the labeler, unless the user gave them."""

from torch import Tensor

from ..job import Job
from ..loaders.progress import say
from ..network import Network
from ..transition import from_anchors, from_counts, from_dual_t, is_pair_like
from .stages import labeler, training_probs

MAX_RATE = 0.9


def anchor_transition(job: Job, network: Network | None = None, dual: bool = False) -> Tensor:
    if job.given_transition is not None:
        return job.given_transition
    network, settings = network or labeler(job), job.settings
    with job.timed("transition"):
        probs, labels = training_probs(job, network, "transition"), job.labels[job.train_indices]
        transition = (from_dual_t if dual else from_anchors)(probs, labels, settings.anchors, settings.anchor_filter)
    if overturned := int((transition.diagonal() < transition.amax(1)).sum()):
        say(f"Warning: in {overturned} row(s) of T, a wrong label is likelier than the right one.")
    return transition


def noise_rate(job: Job) -> float:
    return describe_noise(job)[0] if job.settings.noise_rate is None else job.settings.noise_rate


def describe_noise(job: Job) -> tuple[float, bool]:
    """The share of wrong labels, and whether most of a class's wrong labels name one other class."""
    network, labels = labeler(job), job.labels[job.train_indices]
    with job.timed("transition"):
        predicted = job.scan(
            network, job.images, "noise rate", indices=job.train_indices, measure=lambda logits, _: logits.argmax(1)
        )
    rate = job.settings.noise_rate
    if rate is None:
        rate = min(MAX_RATE, (predicted != labels).float().mean().item())
        say(f"Estimated noise rate: {rate:.1%}")
    return rate, is_pair_like(from_counts(predicted, labels, job.classes))
