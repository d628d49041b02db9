"""InstanceGM (Garg et al., WACV 2023): DivideMix, while each network's class must also generate image and label."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..engine.optimizers import Plan
from ..job import Job, Outcome
from ..loaders import Batch
from ..models.network import Network
from .dividemix import DivideMix, Step
from .shared.generative import RATE, Autoencoder, continuous_bernoulli_loss
from .stages import train_labeler

DIVERGENCE_WEIGHT = 6e-4


class InstanceGM(DivideMix):
    EXTRA_ROWS = 2
    """These pass through the autoencoder."""

    def __init__(self, job: Job, labeler: Network) -> None:
        super().__init__(job, labeler)
        self.autoencoders = nn.ModuleList(Autoencoder(job, continuous_bernoulli_loss) for _ in range(2))

    def forward(self, images: Tensor) -> Step:
        step = super().forward(images)
        extra_rows = images[len(step.mixed) :]
        logits = self.networks[self.turn](extra_rows)
        return step._replace(extra=self.autoencoders[self.turn](extra_rows, logits))

    def loss(self, step: Step, batch: Batch) -> Tensor:
        error, divergence, noisy_logits = step.extra
        label_loss = F.cross_entropy(noisy_logits, batch.labels[-len(error) :])
        return super().loss(step, batch) + error.mean() + label_loss + DIVERGENCE_WEIGHT * divergence.sum()

    def extend(self, plan: Plan) -> Plan:
        return plan.plus(torch.optim.Adam(self.autoencoders.parameters(), RATE, fused=True))


def train(job: Job) -> Outcome:
    labeler = train_labeler(job)
    return InstanceGM(job, labeler).fit()._replace(labeler=labeler)
