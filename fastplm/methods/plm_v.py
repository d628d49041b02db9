"""PLM-V (Zhao et al., CVPR 2024): PLM, with T from a whole run of VolMinNet."""

from ..job import Job, Outcome
from . import volminnet
from .shared.part_stages import train_parts
from .stages import train_corrected, train_labeler


def train(job: Job) -> Outcome:
    labeler = train_labeler(job)
    parts = train_parts(job, labeler)
    transition = job.given_transition
    if transition is None:
        _, transition = volminnet.fit(job, "volminnet")
    return train_corrected(job, transition, parts, labeler)
