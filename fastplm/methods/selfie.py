"""SELFIE (Song et al., ICML 2019): learn from small losses, and from images whose predicted class has been steady."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..job import Job, Outcome
from ..loaders import Batch
from ..models.network import Network
from .shared.estimates import labeler_for_rate, noise_rate
from .shared.selection import masked_mean, smallest
from .stages import cross_entropy, held_out_score

WARM_UP = 0.25  # of a round; published: 25 of 100 epochs
HISTORY = 0.15  # of a round, whose predictions are remembered; published: 15 of 100 epochs
MIN_HISTORY = 3  # epochs
MAX_UNCERTAINTY = 0.05  # the entropy of those predictions, as a share of log C, up to which a label is repaired
RESTARTS = 2
UNKNOWN = -1


def vote(history: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Predicted classes [B, H] -> their mode [B], and their entropy over log C [B]."""
    counts = (history[:, :, None] == history[:, None]).sum(2)
    entropy = -(counts / history.shape[1]).log().mean(1)
    return history.gather(1, counts.argmax(1, keepdim=True))[:, 0], entropy / math.log(classes)


def train_round(job: Job, name: str, repairs: Tensor, rate: float) -> Network:
    network = job.network()
    epochs = job.settings.epochs
    length = min(epochs, max(MIN_HISTORY, job.epochs(HISTORY)))
    history = torch.full((len(job.labels), length), UNKNOWN, dtype=torch.int16, device=job.device)

    def loss(logits: Tensor, batch: Batch) -> Tensor:
        recent = torch.cat([history[batch.indices, 1:], logits.argmax(1, keepdim=True).short()], 1)
        history[batch.indices] = recent
        warming_up = job.position.epochs < WARM_UP * epochs
        repaired = repairs[batch.indices]
        if not warming_up:
            mode, uncertainty = vote(recent, job.classes)
            repaired = torch.where((recent[:, 0] != UNKNOWN) & (uncertainty <= MAX_UNCERTAINTY), mode, repaired)
            repairs[batch.indices] = repaired
        losses = F.cross_entropy(logits, torch.where(repaired == UNKNOWN, batch.labels, repaired), reduction="none")
        clean = smallest(cross_entropy(logits, batch), math.ceil((1 - rate) * len(losses)))
        return masked_mean(losses, clean | (repaired != UNKNOWN) | warming_up)

    plan = job.plan(network.parameters())
    state = {"history": history, "repairs": repairs}
    job.fit(name, network, loss, plan, held_out_score(job, network), state=state, coupled=True)
    return network


def train(job: Job) -> Outcome:
    labeler = labeler_for_rate(job)
    rate = noise_rate(job, labeler)
    repairs = torch.full_like(job.labels, UNKNOWN)
    for restart in range(RESTARTS):
        train_round(job, f"round_{restart + 1}", repairs, rate)
        rate = min(rate, (repairs[job.train_indices] == UNKNOWN).float().mean().item())
    return Outcome(train_round(job, "classifier", repairs, rate), labeler=labeler)
