"""Class2Simi (Wu et al., ICML 2021): learn whether two images share a class, which is less noisy than the class."""

import copy

import torch.nn.functional as F
from torch import Tensor

from ..job import Job, Outcome
from ..loaders import Batch
from .shared.estimates import anchor_transition
from .stages import held_out_score, train_labeler


def pair_chances(transition: Tensor) -> tuple[Tensor, Tensor]:
    """The chances that two images of one class, and of two classes, get the same label; for balanced classes."""
    classes = len(transition)
    squares = transition.square().sum()
    return squares / classes, (transition.sum(0).square().sum() - squares) / (classes * (classes - 1))


def pair_loss(probs: Tensor, labels: Tensor, same: Tensor, different: Tensor) -> Tensor:
    """probs [B, C], labels [B] -> loss [B, B]."""
    chances = different.lerp(same, probs @ probs.T).clamp(1e-7, 1 - 1e-7)
    return F.binary_cross_entropy(chances, (labels[:, None] == labels).float(), reduction="none")


def train(job: Job) -> Outcome:
    labeler = train_labeler(job)
    # Pairs do not fix the order of the classes, so the labeler's weights are kept.
    network = copy.deepcopy(labeler)
    transition = anchor_transition(job, labeler)
    chances = pair_chances(transition)

    def loss(logits: Tensor, batch: Batch) -> Tensor:
        return pair_loss(logits.softmax(1), batch.labels, *chances)

    plan = job.plan(network.parameters())
    score = held_out_score(job, network, transition)
    job.fit("classifier", network, loss, plan, score, coupled=True)
    return Outcome(network, transition, labeler=labeler)
