"""Plain cross-entropy: the baseline that takes every label at its word."""

from ..job import Job, Outcome
from . import shortcuts
from .stages import train_plainly


def paper(job: Job) -> Outcome:
    return Outcome(train_plainly(job, "classifier"))


def fast(job: Job) -> Outcome:
    return shortcuts.fit_plainly(job)
