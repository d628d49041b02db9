"""Forward loss correction (Patrini et al., CVPR 2017), and the same with Dual-T's T (Yao et al., NeurIPS 2020)."""

from ..job import Job, Outcome
from . import shortcuts
from .estimates import anchor_transition
from .stages import LabelTerm, train_corrected


def train(job: Job) -> Outcome:
    if job.settings.schedule == "fast":
        return shortcuts.fit_corrected(job, with_parts=False)
    return train_corrected(job, anchor_transition(job), LabelTerm())


def dual_t(job: Job) -> Outcome:
    return train_corrected(job, anchor_transition(job, dual=True), LabelTerm())
