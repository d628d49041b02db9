"""SELFIE (Song et al., ICML 2019): learn from small losses, and from images whose predicted class has been steady."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..job import Job, Outcome
from ..loaders import Batch
from ..network import Network
from .estimates import noise_rate
from .stages import cross_entropy, held_out_score, masked_mean, smallest

WARM_UP, HISTORY, MIN_HISTORY, MAX_UNCERTAINTY, RESTARTS = 0.25, 0.15, 3, 0.05, 2
UNKNOWN = -1


def vote(history: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Predicted classes [B, H] -> their mode [B], and their entropy over log C [B]."""
    counts = (history[:, :, None] == history[:, None]).sum(2)
    entropy = -(counts / history.shape[1]).log().mean(1)
    return history.gather(1, counts.argmax(1, keepdim=True))[:, 0], entropy / math.log(classes)


def train_round(job: Job, name: str, repairs: Tensor, rate: float) -> Network:
    network, epochs = job.network(), job.settings.epochs
    length = min(epochs, max(MIN_HISTORY, job.epochs(HISTORY)))
    history = torch.full((len(job.labels), length), UNKNOWN, dtype=torch.int16, device=job.device)

    def loss(logits: Tensor, batch: Batch) -> Tensor:
        recent = torch.cat([history[batch.indices, 1:], logits.argmax(1, keepdim=True).short()], 1)
        history[batch.indices] = recent
        warming_up, repaired = job.position.epochs < WARM_UP * epochs, repairs[batch.indices]
        if not warming_up:
            mode, uncertainty = vote(recent, job.classes)
            repaired = torch.where((recent[:, 0] != UNKNOWN) & (uncertainty <= MAX_UNCERTAINTY), mode, repaired)
            repairs[batch.indices] = repaired
        losses = F.cross_entropy(logits, torch.where(repaired == UNKNOWN, batch.labels, repaired), reduction="none")
        clean = smallest(cross_entropy(logits, batch), math.ceil((1 - rate) * len(losses)))
        return masked_mean(losses, clean | (repaired != UNKNOWN) | warming_up)

    plan, state = job.plan(network.parameters()), {"history": history, "repairs": repairs}
    job.fit(name, network, loss, plan, held_out_score(job, network), state=state, coupled=True)
    return network


def train(job: Job) -> Outcome:
    rate, repairs = noise_rate(job), torch.full_like(job.labels, UNKNOWN)
    for restart in range(RESTARTS):
        train_round(job, f"round_{restart + 1}", repairs, rate)
        rate = min(rate, (repairs[job.train_indices] == UNKNOWN).float().mean().item())
    return Outcome(train_round(job, "classifier", repairs, rate))
