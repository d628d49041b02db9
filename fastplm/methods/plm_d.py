"""PLM-D (Zhao et al., CVPR 2024): PLM, with T from Dual-T."""

from ..job import Job, Outcome
from ..transition import from_dual_t
from .shared.estimates import anchor_transition
from .shared.part_stages import train_parts
from .stages import train_corrected, train_labeler


def train(job: Job) -> Outcome:
    labeler = train_labeler(job)
    parts = train_parts(job, labeler)
    transition = anchor_transition(job, labeler, from_dual_t)
    return train_corrected(job, transition, parts, labeler)
