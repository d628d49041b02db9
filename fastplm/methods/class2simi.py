"""Class2Simi (Wu et al., ICML 2021): learn whether two images share a class, which is less noisy than the class."""

import copy

import torch.nn.functional as F
from torch import Tensor

from ..job import Job, Outcome
from ..loaders import Batch
from .estimates import anchor_transition
from .stages import held_out_score, labeler


def pair_chances(transition: Tensor) -> tuple[Tensor, Tensor]:
    """The chances that two images of one class, and of two classes, get the same label; for balanced classes."""
    classes, squares = len(transition), transition.square().sum()
    return squares / classes, (transition.sum(0).square().sum() - squares) / (classes * (classes - 1))


def pair_loss(probs: Tensor, labels: Tensor, same: Tensor, different: Tensor) -> Tensor:
    """probs [B, C], labels [B] -> loss [B, B]."""
    chances = different.lerp(same, probs @ probs.T).clamp(1e-7, 1 - 1e-7)
    return F.binary_cross_entropy(chances, (labels[:, None] == labels).float(), reduction="none")


def train(job: Job) -> Outcome:
    # Pairs do not fix the order of the classes, so the labeler's weights are kept.
    network, transition = copy.deepcopy(labeler(job)), anchor_transition(job)
    chances = pair_chances(transition)

    def loss(logits: Tensor, batch: Batch) -> Tensor:
        return pair_loss(logits.softmax(1), batch.labels, *chances)

    plan, score = job.plan(network.parameters()), held_out_score(job, network, transition)
    job.fit("classifier", network, loss, plan, score, coupled=True)
    return Outcome(network, transition)
