"""CTRR (Yi et al., CVPR 2022): a contrastive term pulls together the images that the classifier puts together."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ..job import Job, Outcome
from ..loaders import Batch
from ..models.augmentation import Pixels, strong_view
from ..models.network import Network
from .shared.estimates import labeler_for_rate, noise_rate
from .stages import LabelTerm, Together, held_out_score

AVERAGE = get_ema_multi_avg_fn(0.99)
FLOOR = 1e-4
PUBLISHED_EPOCHS = 550
RAMP_EPOCHS = 3  # over which the contrastive term rises to its weight
# The published weight is lower for a few classes under light noise.
FEW_CLASSES = 20
LIGHT_NOISE = 0.3
LIGHT_WEIGHT = 50
HEAVY_WEIGHT = 130


def contrastive_loss(probs: Tensor, similarity: Tensor, threshold: float) -> Tensor:
    """probs [B, C], and the similarity of each image's first view to each one's second [B, B] -> loss [B]."""
    own = torch.eye(len(probs), dtype=torch.bool, device=probs.device)
    agreement = probs.detach() @ probs.detach().T
    weights = F.normalize(torch.where(own, 1, agreement * (agreement >= threshold)), p=1)
    return (weights * torch.where(own, -similarity, (1 - similarity).clamp_min(FLOOR).log())).sum(1)


def _perceptron(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.BatchNorm1d(hidden), nn.ReLU(True), nn.Linear(hidden, outputs))


class Projection(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.projector = _perceptron(network.width, 2048, 128)

    def forward(self, images: Tensor) -> Tensor:
        return self.projector(self.network.features(images))


class Views(nn.Module):
    """images -> two strong views' embeddings: one predicted by the network, and one from its moving average."""

    def __init__(self, job: Job, network: Network) -> None:
        super().__init__()
        self.pixels = Pixels(job.settings.model)
        self.flip = job.settings.flip
        self.online = Projection(network)
        self.predictor = _perceptron(128, 512, 128)
        self.average = copy.deepcopy(self.online).requires_grad_(False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        AVERAGE(list(self.average.parameters()), list(self.online.parameters()), None)
        pixels = self.pixels.from_input(images)
        first, second = (self.pixels.to_input(strong_view(pixels, self.flip)) for _ in range(2))
        return self.predictor(self.online(first)), self.average(second)


def published_weight(job: Job, labeler: Network | None) -> float:
    if job.classes <= FEW_CLASSES and noise_rate(job, labeler) < LIGHT_NOISE:
        return LIGHT_WEIGHT
    return HEAVY_WEIGHT


def fit(job: Job, labeler: Network | None, term: LabelTerm) -> Outcome:
    # At its full weight from the first step, the contrastive term drowns the labels for longer than a short run
    # lasts, and kills the units of a network without batch norm.
    epochs = job.settings.epochs
    full_weight = published_weight(job, labeler) * min(1, epochs / PUBLISHED_EPOCHS)
    ramp_epochs = min(RAMP_EPOCHS, epochs / 4)
    threshold = min(4 / job.classes, 0.8)
    network = job.network()
    views = Views(job, network).to(job.device)

    def loss(outputs: tuple[Tensor, tuple[Tensor, Tensor], Tensor], batch: Batch) -> Tensor:
        logits, embeddings, term_outputs = outputs
        first, second = (F.normalize(rows).clamp(FLOOR, 1 - FLOOR) for rows in embeddings)
        regulariser = contrastive_loss(logits.softmax(1), first @ second.T, threshold)
        weight = full_weight * min(1, job.position.epochs / ramp_epochs)
        return term.loss(logits.log_softmax(1), term_outputs, batch) + weight * regulariser

    plan = job.plan([*views.online.parameters(), *views.predictor.parameters()])
    job.fit("classifier", Together(network, views, term), loss, plan, held_out_score(job, network), coupled=True)
    return Outcome(network, labeler=labeler, part_labels=term.part_labels)


def train(job: Job) -> Outcome:
    labeler = labeler_for_rate(job) if job.classes <= FEW_CLASSES else None
    return fit(job, labeler, LabelTerm())
