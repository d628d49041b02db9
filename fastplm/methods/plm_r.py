"""PLM-R (Zhao et al., CVPR 2024): T-Revision's two stages on the joint loss.

As the supplement prints it, the label's term is both reweighted and corrected.
"""

from ..job import Job, Outcome
from . import t_revision
from .shared.part_stages import train_parts
from .stages import train_labeler


def train(job: Job) -> Outcome:
    labeler = train_labeler(job)
    parts = train_parts(job, labeler)
    return t_revision.fit(job, labeler, parts, also_correct=job.settings.variant != "reweighted-ce")
