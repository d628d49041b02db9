"""Dual-T (Yao et al., NeurIPS 2020): Forward, with T as a product of two matrices that are each easier to estimate."""

from ..job import Job, Outcome
from ..transition import from_dual_t
from . import forward


def train(job: Job) -> Outcome:
    return forward.train(job, from_dual_t)
