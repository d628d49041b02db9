"""Progressive label correction (Zhang et al., ICLR 2021): replace the least likely labels, under a rising threshold."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..job import Job, Outcome
from ..loaders import Batch
from .stages import held_out_score

WARM_UP = 0.4  # of the epochs, before any label is corrected
MEMORY = 0.1  # of the epochs, whose predictions are averaged
# A label is replaced if its probability is below the threshold times the likeliest class's.
FIRST_THRESHOLD = 0.3
LAST_THRESHOLD = 0.9
THRESHOLD_STEP = 0.1
SETTLED = 0.001  # of the labels; if an epoch corrects fewer, the threshold rises


def correct(probs: Tensor, labels: Tensor, threshold: float) -> Tensor:
    """probs [N, C] in any scale, labels [N] -> new labels. A row of zeros, an image not yet seen, keeps its label."""
    best, predicted = probs.max(1)
    return torch.where(probs.gather(1, labels[:, None])[:, 0] < threshold * best, predicted, labels)


def train(job: Job) -> Outcome:
    network = job.network()
    labels = job.labels.clone()
    threshold = torch.tensor(FIRST_THRESHOLD)
    recent = torch.zeros(min(10, job.epochs(MEMORY)), len(labels), job.classes, device=job.device)
    warm_up = job.epochs(WARM_UP)
    step = max(THRESHOLD_STEP, 2 / max(1, job.settings.epochs - warm_up))  # a short run can still reach the last

    def begin_epoch(epoch: int) -> None:
        if epoch >= warm_up:
            corrected = correct(recent.sum(0), labels, threshold.item())
            if (corrected != labels).sum() < SETTLED * len(job.train_indices):
                threshold.add_(step).clamp_max_(LAST_THRESHOLD)
            labels.copy_(corrected)

    def loss(logits: Tensor, batch: Batch) -> Tensor:
        recent[job.position.epoch % len(recent), batch.indices] = logits.detach().softmax(1)
        return F.cross_entropy(logits, labels[batch.indices], reduction="none")

    plan = job.plan(network.parameters())
    score = held_out_score(job, network)
    state = {"labels": labels, "recent": recent, "threshold": threshold}
    job.fit("classifier", network, loss, plan, score, state=state, begin_epoch=begin_epoch, coupled=True)
    return Outcome(network)
