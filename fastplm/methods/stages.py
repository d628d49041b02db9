"""Stages that several methods share."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor

from ..feed import Feed
from ..job import Job
from ..loaders import Batch
from ..loaders.progress import say
from ..losses import noisy_log_probs
from ..network import Network
from ..optimizers import published_plan
from ..parts import label_parts
from ..transition import from_anchors


def cross_entropy(logits: Tensor, batch: Batch) -> Tensor:
    return F.cross_entropy(logits, batch.labels, reduction="none")


def held_out_score(job: Job, network: Network, transition: Tensor | None = None) -> Callable[[], float]:
    """Held-out accuracy, as published; under the fast schedule, the steadier log-likelihood.

    Noisy labels are compared with q = p T, and trusted ones with p.
    """

    def measure(logits: Tensor, batch: Batch) -> Tensor:
        log_probs = logits if transition is None or job.trusted else noisy_log_probs(logits, transition)
        if job.settings.schedule == "paper":
            return log_probs.argmax(1) == batch.labels
        return -cross_entropy(log_probs, batch)

    return lambda: job.held_out_mean(network, measure)


def train_plainly(job: Job, name: str) -> Network:
    """The published cross-entropy stage."""
    with job.timed(name):
        network = job.network()
        plan = published_plan(job.settings, network.parameters())
        job.fit(name, network, cross_entropy, plan, held_out_score(job, network))
    return network


def make_part_labels(job: Job, labeler: Network, crops: Feed) -> Tensor:
    with job.timed("part_labels"):
        return job.scan(lambda batch: label_parts(labeler, batch), crops, title="part labels")


def anchor_transition(job: Job, labeler: Network) -> Tensor:
    with job.timed("transition"):
        probs = job.scan(labeler, job.images, indices=job.train_indices, title="transition").softmax(1)
        transition = from_anchors(probs, job.labels[job.train_indices], drop_outliers=job.settings.anchor_filter)
    if overturned := int((transition.diagonal() < transition.amax(1)).sum()):
        say(f"Warning: in {overturned} row(s) of T, a wrong label is likelier than the right one.")
    return transition
