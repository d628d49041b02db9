"""PLM (Zhao et al., CVPR 2024): loss correction that must also explain the labels of crops.

`plm-f` is the same, with other anchors.
"""

from ..job import Job, Outcome
from .shared.estimates import anchor_transition
from .shared.fast_schedule import train_fast
from .shared.part_stages import train_parts
from .stages import train_corrected, train_labeler


def train(job: Job) -> Outcome:
    labeler = train_labeler(job)
    parts = train_parts(job, labeler)
    transition = anchor_transition(job, labeler)
    return train_corrected(job, transition, parts, labeler)


def shortcut(job: Job) -> Outcome:
    return train_fast(job, with_parts=True)
