"""CausalNL, with PLM's joint loss on the noise head or, as a variant, in Co-teaching.

Reconstructed from one sentence in the supplement of Zhao et al., CVPR 2024, who published no code for it.
"""

from ..job import Job, Outcome
from . import causalnl
from .shared.part_stages import train_parts
from .stages import train_labeler


def train(job: Job) -> Outcome:
    labeler = train_labeler(job)
    return causalnl.fit(job, labeler, train_parts(job, labeler))
