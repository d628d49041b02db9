"""VolMinNet (Li et al., ICML 2021): learn T with the classifier, and prefer the one of least volume."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..job import Job, Outcome
from ..loaders import Batch
from ..losses import forward_loss
from ..models.network import Network
from .stages import held_out_score

VOLUME_WEIGHT = 1e-4
RATE = 0.01  # of T, under Adam


class LearnedTransition(nn.Module):
    """Before normalising, the diagonal is 1 and the rest lies below it, so the right label stays the likeliest."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        start = {10: -2.0, 100: -4.5}.get(classes, -math.log(max(classes - 2, 2)))
        self.logits = nn.Parameter(torch.full((classes, classes), start))

    def forward(self) -> Tensor:
        diagonal = torch.eye(len(self.logits), dtype=torch.bool, device=self.logits.device)
        return F.normalize(torch.where(diagonal, 1, self.logits.sigmoid()), p=1)


def log_volume(transition: Tensor) -> Tensor:
    return torch.linalg.slogdet(transition).logabsdet


def fit(job: Job, name: str) -> tuple[Network, Tensor]:
    network = job.network()
    learned = LearnedTransition(job.classes).to(job.device)

    def loss(logits: Tensor, batch: Batch) -> Tensor:
        transition = learned()
        return forward_loss(logits, transition, batch.labels) + VOLUME_WEIGHT * log_volume(transition)

    plan = job.plan(network.parameters()).plus(torch.optim.Adam(learned.parameters(), RATE, fused=True))
    score = held_out_score(job, network, lambda *_: learned().detach())
    job.fit(name, network, loss, plan, score, extras=[learned], shared="volminnet")
    return network, learned().detach()


def train(job: Job) -> Outcome:
    return Outcome(*fit(job, "classifier"))
