"""Other methods with PLM's joint loss in one place (Zhao et al., CVPR 2024, supplement). No code was published for
them, so each is reconstructed from the supplement's one sentence."""

from ..job import Job, Outcome
from . import bltm, causalnl, ctrr
from .part_stages import find_parts


def with_dividemix(job: Job) -> Outcome:
    from . import dividemix  # scikit-learn is slow to import

    return dividemix.train(job, find_parts(job))


def with_ctrr(job: Job) -> Outcome:
    return ctrr.train(job, find_parts(job))


def with_bltm(job: Job) -> Outcome:
    return bltm.train(job, find_parts(job))


def with_causalnl(job: Job) -> Outcome:
    return causalnl.train(job, find_parts(job))
