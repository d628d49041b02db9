"""Plain cross-entropy: the baseline that takes every label at its word."""

from ..job import Job, Outcome
from . import shortcuts
from .stages import train_plainly


def train(job: Job) -> Outcome:
    return shortcuts.fit_frozen_plainly(job) if job.settings.on_features else Outcome(train_plainly(job, "classifier"))
