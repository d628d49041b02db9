"""Part-dependent noise (Xia et al., NeurIPS 2020): an image's T mixes a few matrices, as its features mix parts."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..job import Job, Outcome
from ..loaders import Batch
from .shared.revision import reweight_and_revise
from .stages import LabelTerm, train_labeler

PARTS = 20  # and as many anchors a class
FACTOR_ROUNDS = 20  # of multiplicative updates
FIT_STEPS = 1500  # of Adam, on the parts' matrices
PUBLISHED_EPOCHS = 50  # of the revision


def factorise(features: Tensor, parts: int, seed: int) -> Tensor:
    """H [N, parts] of features [N, D] = H W, with H and W non-negative and H's rows summing to 1."""
    features = features - features.amin(0).clamp_max(0)
    generator = torch.Generator().manual_seed(seed)
    mix = torch.rand(len(features), parts, generator=generator).to(features)
    basis = torch.rand(parts, features.shape[1], generator=generator).to(features)
    for _ in range(FACTOR_ROUNDS):
        basis *= (mix.T @ features) / (mix.T @ mix @ basis).clamp_min(1e-12)
        mix = F.normalize(mix * (features @ basis.T) / (mix @ (basis @ basis.T)).clamp_min(1e-12) + 1e-12, p=1)
    return mix


def pick_anchors(probs: Tensor, labels: Tensor, count: int) -> Tensor:
    """[C, count]. For ten equal classes these are the 97th to 99th percentiles; other classes go by their size."""
    sizes = torch.bincount(labels, minlength=probs.shape[1])
    ranks = (sizes[:, None] * torch.linspace(0.3, 0.1, count, device=probs.device)).long()
    return torch.stack([column.argsort(descending=True)[own] for column, own in zip(probs.T, ranks, strict=True)])


def fit_matrices(mix: Tensor, probs: Tensor) -> Tensor:
    """The anchors' H [C, K, R] and noisy posteriors [C, K, C] -> a T for each part [R, C, C]."""
    matrices = probs.mean(1).repeat(mix.shape[2], 1, 1).requires_grad_()
    optimizer = torch.optim.Adam([matrices], 1e-3, fused=True)
    for _ in range(FIT_STEPS):
        rows = torch.einsum("ikr,rij->ikj", mix, F.normalize(matrices.abs(), p=1, dim=2))
        (rows - probs).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    return F.normalize(matrices.detach().abs(), p=1, dim=2)


def mix_matrices(mix: Tensor, matrices: Tensor) -> Tensor:
    """H [B, R], matrices [R, C, C] -> T(x) [B, C, C]."""
    return torch.einsum("br,rij->bij", mix, matrices)


def train(job: Job) -> Outcome:
    labeler = train_labeler(job)
    rows = job.train_indices
    with job.timed("transition"):
        features = job.scan(labeler.features, job.images, "features")
        mix = factorise(features, PARTS, job.settings.seed)
        logits = F.linear(features[rows], *labeler.linear_head())
        anchors = pick_anchors(logits.softmax(1), job.labels[rows], PARTS)
        matrices = fit_matrices(mix[rows][anchors], logits[anchors].softmax(2))
        del features, logits

    def transition(_: object, batch: Batch) -> Tensor:
        return mix_matrices(mix[batch.indices], matrices)

    network, _ = reweight_and_revise(job, labeler, transition, LabelTerm(), PUBLISHED_EPOCHS)
    return Outcome(network, labeler=labeler)
