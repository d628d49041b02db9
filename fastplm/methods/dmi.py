"""DMI (Xu et al., NeurIPS 2019): maximise a determinant that label noise changes only by a constant factor."""

import copy
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..job import Job, Outcome
from ..loaders import Batch
from .stages import held_out_score, train_labeler

# The gradient is many times that of cross-entropy, which matters more to SGD than to Adam.
SGD_LR_FACTOR = 0.001
ADAM_LR_FACTOR = 0.01
MAX_GRADIENT = 3
"""On a batch's logits. It grows with the joint's inverse, so one nearly singular batch would wreck the network."""


def dmi_loss(probs: Tensor, labels: Tensor) -> Tensor:
    """-log(|det(Y' P)| + 0.001): probs [B, C], labels [B] -> a scalar. A singular batch gives no gradient."""
    joint = (F.one_hot(labels, probs.shape[1]).to(probs).T @ probs).cpu().double()  # MPS has no float64
    floor = torch.tensor(math.log(0.001), dtype=joint.dtype)
    if not torch.linalg.slogdet(joint.detach()).logabsdet.isfinite():
        return (0 * joint.sum() - floor).to(probs)
    return -torch.logaddexp(torch.linalg.slogdet(joint).logabsdet, floor).to(probs)


def clipped(loss: Tensor, logits: Tensor) -> Tensor:
    """The same value, with a gradient no longer than `MAX_GRADIENT`."""
    (gradient,) = torch.autograd.grad(loss, logits)
    gradient = gradient / (gradient.norm() / MAX_GRADIENT).clamp_min(1)
    return loss.detach() + (gradient * (logits - logits.detach())).sum()


def train(job: Job) -> Outcome:
    # The loss cannot tell the classes from a permutation of them, so it starts from cross-entropy's model.
    start = train_labeler(job)
    network = copy.deepcopy(start)
    labels = job.labels[job.train_indices].cpu().numpy()
    present = np.unique(labels)
    members = [job.train_indices[labels == label] for label in present]
    columns = job.labels.new_tensor(present)
    each = max(2, job.settings.batch_size // len(present))

    def draw(rng: np.random.Generator) -> np.ndarray:
        """Every class is in every batch: one that is absent would make the determinant zero."""
        steps = max(1, len(labels) // (each * len(present)))
        return np.concatenate([np.resize(rng.permutation(own), (steps, each)) for own in members], 1)

    def loss(logits: Tensor, batch: Batch) -> Tensor:
        return clipped(dmi_loss(logits[:, columns].softmax(1), torch.searchsorted(columns, batch.labels)), logits)

    plan = job.plan(network.parameters(), lr_factor=ADAM_LR_FACTOR if job.settings.rules.adaptive else SGD_LR_FACTOR)
    score = held_out_score(job, network)
    job.fit("classifier", network, loss, plan, score, draw=draw, coupled=True)
    start_is_better = len(job.held_indices) > 0 and held_out_score(job, start)() > score()
    return Outcome(start if start_is_better else network, labeler=start)
