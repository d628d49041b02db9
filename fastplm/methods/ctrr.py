"""CTRR (Yi et al., CVPR 2022): a contrastive term pulls together the images that the classifier puts together."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ..augmentation import Pixels, strong_view
from ..job import Job, Outcome
from ..loaders import Batch
from ..network import Network
from .estimates import noise_rate
from .stages import LabelTerm, Together, held_out_score

AVERAGE, FLOOR = get_ema_multi_avg_fn(0.99), 1e-4
PUBLISHED_EPOCHS, RAMP_EPOCHS = 550, 3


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
        self.network, self.projector = network, _perceptron(network.width, 2048, 128)

    def forward(self, images: Tensor) -> Tensor:
        return self.projector(self.network.features(images))


class Views(nn.Module):
    """images -> two strong views' embeddings: one predicted by the network, and one from its moving average."""

    def __init__(self, job: Job, network: Network) -> None:
        super().__init__()
        self.pixels, self.flip = Pixels(job.settings.model), job.settings.flip
        self.online, self.predictor = Projection(network), _perceptron(128, 512, 128)
        self.average = copy.deepcopy(self.online).requires_grad_(False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        AVERAGE(list(self.average.parameters()), list(self.online.parameters()), None)
        pixels = self.pixels.from_input(images)
        first, second = (self.pixels.to_input(strong_view(pixels, self.flip)) for _ in range(2))
        return self.predictor(self.online(first)), self.average(second)


def train(job: Job, term: LabelTerm | None = None) -> Outcome:
    epochs, published_weight = job.settings.epochs, 50 if job.classes <= 20 and noise_rate(job) < 0.3 else 130
    # At its full weight from the first step, the term drowns the labels for longer than a short run lasts, and
    # kills the units of a network without batch norm.
    weight, ramp = published_weight * min(1, epochs / PUBLISHED_EPOCHS), min(RAMP_EPOCHS, epochs / 4)
    network, term, threshold = job.network(), term or LabelTerm(), min(4 / job.classes, 0.8)
    views = Views(job, network).to(job.device)

    def loss(outputs: tuple[Tensor, tuple[Tensor, Tensor], Tensor], batch: Batch) -> Tensor:
        logits, embeddings, extra = outputs
        first, second = (F.normalize(rows).clamp(FLOOR, 1 - FLOOR) for rows in embeddings)
        regulariser = contrastive_loss(logits.softmax(1), first @ second.T, threshold)
        return (
            term.loss(logits.log_softmax(1), extra, batch) + weight * min(1, job.position.epochs / ramp) * regulariser
        )

    plan = job.plan([*views.online.parameters(), *views.predictor.parameters()])
    job.fit("classifier", Together(network, views, term), loss, plan, held_out_score(job, network), coupled=True)
    return Outcome(network)
