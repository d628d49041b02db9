"""Forward loss correction (Patrini et al., CVPR 2017): PLM's T and loss, without part labels."""

from ..job import Job, Outcome
from ..losses import forward_loss
from ..optimizers import published_plan
from . import shortcuts
from .stages import anchor_transition, held_out_score, train_plainly


def paper(job: Job) -> Outcome:
    transition = anchor_transition(job, train_plainly(job, "labeler"))
    with job.timed("classifier"):
        network = job.network()
        job.fit(
            "classifier",
            network,
            lambda logits, batch: forward_loss(logits, transition, batch.labels),
            published_plan(job.settings, network.parameters()),
            held_out_score(job, network, transition),
        )
    return Outcome(network, transition)


def fast(job: Job) -> Outcome:
    return shortcuts.fit_corrected(job, with_parts=False)
