"""T-Revision's two stages (Xia et al., NeurIPS 2019), for one T or for one that differs by image."""

import copy
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...engine.optimizers import Plan
from ...job import Job
from ...loaders import Batch
from ...losses import noisy_log_probs
from ...models.network import Network
from ..stages import LabelTerm, Together, Transition, cross_entropy, held_out_score, matrix_of

REVISION_RATE = 5e-7
PUBLISHED_STEPS_PER_EPOCH = 352


class Slack(nn.Module):
    """A learned change to T. Rows are normalised again, or the loss would fall just by growing it."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.change = nn.Parameter(torch.zeros(classes, classes))

    def forward(self, transition: Tensor) -> Tensor:
        return F.normalize((transition + self.change).clamp_min(1e-6), p=1, dim=-1)

    def optimizer(self, job: Job, published_epochs: int) -> torch.optim.Optimizer:
        """Adam moves by its rate each step, so a shorter stage gets a higher one and can travel as far."""
        steps = job.settings.epochs * math.ceil(len(job.train_indices) / job.settings.batch_size)
        rate = REVISION_RATE * max(1, published_epochs * PUBLISHED_STEPS_PER_EPOCH / steps)
        return torch.optim.Adam(self.to(job.device).parameters(), rate)


def importance(logits: Tensor, log_q: Tensor, labels: Tensor) -> Tensor:
    """w = p[y] / q[y]: logits [B, C], log q [B, C], labels [B] -> [B]."""
    return (logits.log_softmax(1) - log_q).gather(1, labels[:, None])[:, 0].exp()


def reweight_and_revise(
    job: Job,
    labeler: Network,
    transition: Transition,
    term: LabelTerm,
    published_epochs: int,
    also_correct: bool = False,
) -> tuple[Network, Slack]:
    network = copy.deepcopy(labeler)
    slack = Slack(job.classes)

    def fit(name: str, transition: Transition, plan: Plan, revising: bool) -> None:
        def loss(outputs: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
            logits = outputs[0]
            log_q = noisy_log_probs(logits, matrix_of(transition, outputs, batch))
            weights = importance(logits, log_q, batch.labels)
            if not revising:  # the weights' gradient is only the slack's way into the loss
                weights = weights.detach()
            label_loss = cross_entropy(log_q if also_correct else logits, batch)
            return term.loss(log_q, outputs[1], batch, weights * label_loss)

        score = held_out_score(job, network, transition)
        job.fit(name, Together(network, term), loss, plan, score, extras=[slack] if revising else [])

    plan = job.plan(network.parameters())
    fit("reweighting", transition, plan, revising=False)
    optimizers = (
        torch.optim.Adam(network.parameters(), REVISION_RATE, fused=True),
        slack.optimizer(job, published_epochs),
    )
    plan = plan._replace(optimizers=optimizers, rate=lambda _: 1)
    fit("revision", lambda outputs, batch: slack(matrix_of(transition, outputs, batch)), plan, revising=True)
    return network, slack.requires_grad_(False)
