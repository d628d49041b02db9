"""Co-teaching (Han et al., NeurIPS 2018): each of two networks learns from the other's smallest losses."""

from torch import Tensor

from ..job import Job, Outcome
from ..loaders import Batch
from .shared.estimates import labeler_for_rate, noise_rate
from .shared.selection import exchange, kept_now
from .stages import Together, cross_entropy, held_out_score


def train(job: Job) -> Outcome:
    labeler = labeler_for_rate(job)
    rate = noise_rate(job, labeler)
    first = job.network()
    both = Together(first, job.network())

    def loss(outputs: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
        losses = [cross_entropy(logits, batch) for logits in outputs]
        return exchange(losses, losses, kept_now(job, batch, rate)).sum()

    job.fit("classifier", both, loss, job.plan(both.parameters()), held_out_score(job, first), coupled=True)
    return Outcome(first, labeler=labeler)
