"""Plain cross-entropy: the baseline that takes every label at its word."""

from ..job import Job, Outcome
from ..models.heads import Standardiser
from .shared.fast_schedule import fit_head
from .shared.features import embed
from .stages import cross_entropy, judge_labels, train_plainly


def train(job: Job) -> Outcome:
    return Outcome(train_plainly(job, "classifier"))


def shortcut(job: Job) -> Outcome:
    """On a frozen backbone, the same head as the fast schedule of `plm` trains."""
    if not job.settings.freeze:
        return train(job)
    network = job.network()
    features = embed(job, network)
    head = fit_head(job, network, features, cross_entropy)
    return Outcome(network, verdict=judge_labels(job.on_features(features, Standardiser(features)), head, None))
