"""NCR (Iscen et al., CVPR 2022): an image's prediction must be like those of its nearest neighbours in the batch."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..job import Job, Outcome
from ..loaders import Batch
from ..models.network import Network
from .stages import cross_entropy, held_out_score

WEIGHT = 0.7  # of the neighbours' term; the label's has the rest
NEIGHBOURS = 10
TEMPERATURE = 2
WARM_UP = 0.2  # of the epochs, under cross-entropy alone, so that neighbours mean something


def neighbour_loss(logits: Tensor, features: Tensor, neighbours: int) -> Tensor:
    """KL from the neighbours' predictions, weighted by similarity: logits [B, C], features [B, D] -> loss [B]."""
    directions = F.normalize(features)
    is_self = torch.eye(len(features), dtype=torch.bool, device=features.device)
    nearest = (directions @ directions.T).masked_fill(is_self, -1).topk(neighbours, 1)
    weights = F.normalize(nearest.values.relu() + 1e-6, p=1)
    log_probs = (logits / TEMPERATURE).log_softmax(1)
    around = (weights[:, :, None] * log_probs.exp()[nearest.indices]).sum(1).clamp_min(1e-12)
    return TEMPERATURE**2 * (around * (around.log() - log_probs)).sum(1)


class WithFeatures(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.network.features(images)
        return self.network.classify(features), features


def train(job: Job) -> Outcome:
    network = job.network()

    def loss(outputs: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
        logits, features = outputs
        label_loss = cross_entropy(logits, batch)
        if job.position.epochs < WARM_UP * job.settings.epochs:
            return label_loss
        neighbours = min(NEIGHBOURS, max(1, len(logits) // (2 * job.classes)))  # or most would be of other classes
        return label_loss.lerp(neighbour_loss(logits, features, neighbours), WEIGHT)

    plan = job.plan(network.parameters())
    job.fit("classifier", WithFeatures(network), loss, plan, held_out_score(job, network), coupled=True)
    return Outcome(network)
