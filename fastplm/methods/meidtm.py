"""MEIDTM (Cheng et al., CVPR 2022): each image has its own T, and images that are classified alike get similar ones."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..job import Job, Outcome
from ..loaders import Batch
from ..losses import forward_loss
from .stages import cross_entropy, held_out_score, negative_entropy

WARM_UP = 10 / 50  # of the epochs
RESELECT_EVERY = 10 / 50
KEPT_SHARE = 0.8  # of the images: the most confident ones
MANIFOLD_WEIGHT = 0.35
BANDWIDTH = 1.1  # of the Gaussian affinity between two predictions
RATE = 0.005  # of the layer that gives T


class TransitionFromProbs(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter((0.9 * torch.eye(classes) + 0.1 / classes).flatten().repeat(classes, 1))

    def forward(self, probs: Tensor) -> Tensor:
        """[B, C] -> [B, C, C]."""
        matrices = (probs @ self.weight).unflatten(1, (probs.shape[1], -1))
        return F.normalize(matrices.clamp(1e-5, 1 - 1e-5), p=1, dim=2)


def squared_distances(rows: Tensor) -> Tensor:
    """[B, D] -> [B, B], from the Gram matrix."""
    products = rows @ rows.T
    return products.diagonal()[:, None] + products.diagonal() - 2 * products


def manifold_loss(probs: Tensor, matrices: Tensor) -> Tensor:
    """Pulls together the matrices of images with one predicted class, and pushes apart the others'."""
    predicted = probs.argmax(1)
    affinity = (-squared_distances(probs.detach()) / (2 * BANDWIDTH**2)).exp()
    return (
        torch.where(predicted[:, None] == predicted, affinity, -affinity) * squared_distances(matrices.flatten(1))
    ).mean()


def train(job: Job) -> Outcome:
    network = job.network()
    matrices_of = TransitionFromProbs(job.classes).to(job.device)
    warm_up, plan = job.plan(network.parameters()).split(job.epochs(WARM_UP))
    job.fit("warm_up", network, lambda logits, batch: cross_entropy(logits, batch) + negative_entropy(logits), warm_up)
    chosen = torch.zeros(max(1, int(KEPT_SHARE * len(job.train_indices))), dtype=torch.long)

    def reselect(epoch: int) -> None:
        if (epoch - plan.epochs.start) % job.epochs(RESELECT_EVERY) == 0:
            confidence = job.scan(
                network, job.images, indices=job.train_indices, measure=lambda logits, _: logits.softmax(1).amax(1)
            )
            chosen.copy_(confidence.argsort(descending=True, stable=True)[: len(chosen)])

    def transition(logits: Tensor, _: Batch) -> Tensor:
        return matrices_of(logits.softmax(1))

    def loss(logits: Tensor, batch: Batch) -> Tensor:
        matrices = transition(logits, batch)
        corrected = forward_loss(logits, matrices, batch.labels)
        return corrected + MANIFOLD_WEIGHT * manifold_loss(logits.softmax(1), matrices)

    job.fit(
        "classifier",
        network,
        loss,
        plan.plus(torch.optim.SGD(matrices_of.parameters(), RATE)),
        held_out_score(job, network, transition),
        subset=lambda: job.train_indices[chosen.numpy()],
        extras=[matrices_of],
        state={"chosen": chosen},
        begin_epoch=reselect,
        coupled=True,
    )
    return Outcome(network)
