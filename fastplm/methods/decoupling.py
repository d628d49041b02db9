"""Decoupling (Malach and Shalev-Shwartz, NeurIPS 2017): two networks learn only where they disagree."""

from torch import Tensor

from ..job import Job, Outcome
from ..loaders import Batch
from .stages import Together, cross_entropy, held_out_score

WARM_UP = 0.25  # of the epochs, in which both networks learn from every image


def loss_where(losses: Tensor, mask: Tensor) -> Tensor:
    """A mean over the mask, but never over less than a tenth of the batch."""
    return (losses * mask).sum() / mask.sum().float().clamp_min(0.1 * len(mask))


def train(job: Job) -> Outcome:
    first = job.network()
    second = job.network()
    both = Together(first, second)

    def loss(outputs: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
        warming_up = job.position.epochs < WARM_UP * job.settings.epochs
        mask = (outputs[0].argmax(1) != outputs[1].argmax(1)) | warming_up
        return loss_where(cross_entropy(outputs[0], batch) + cross_entropy(outputs[1], batch), mask)

    job.fit("classifier", both, loss, job.plan(both.parameters()), held_out_score(job, first), coupled=True)
    return Outcome(first)
