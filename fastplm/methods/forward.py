"""Forward loss correction (Patrini et al., CVPR 2017): the classifier's p must explain the labels through a fixed T."""

from ..job import Job, Outcome
from ..transition import from_anchors
from .shared.estimates import Estimator, anchor_transition
from .shared.fast_schedule import train_fast
from .stages import LabelTerm, train_corrected, train_labeler


def train(job: Job, estimator: Estimator = from_anchors) -> Outcome:
    if job.given_transition is not None:
        return train_corrected(job, job.given_transition, LabelTerm(), labeler=None)
    labeler = train_labeler(job)
    transition = anchor_transition(job, labeler, estimator)
    return train_corrected(job, transition, LabelTerm(), labeler)


def shortcut(job: Job) -> Outcome:
    return train_fast(job, with_parts=False)
