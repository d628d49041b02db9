"""InstanceGM (Garg et al., WACV 2023): DivideMix, while each network's class must also generate image and label."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..job import Job, Outcome
from ..loaders import Batch
from ..optimizers import Plan
from .dividemix import DivideMix
from .generative import RATE, Autoencoder, continuous_bernoulli_loss

DIVERGENCE_WEIGHT = 6e-4


class InstanceGM(DivideMix):
    """A batch has two more rows, drawn from all training images."""

    ROWS = 6

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.autoencoders = nn.ModuleList(Autoencoder(job, continuous_bernoulli_loss) for _ in range(2))

    def forward(self, images: Tensor) -> dict[str, Any]:
        outputs, more = super().forward(images), images[len(images) // self.ROWS * 4 :]
        return outputs | {"explanation": self.autoencoders[self.turn](more, self.networks[self.turn](more))}

    def loss(self, outputs: dict[str, Any], batch: Batch) -> Tensor:
        error, divergence, noisy_logits = outputs["explanation"]
        label_loss = F.cross_entropy(noisy_logits, batch.labels[-len(error) :])
        return super().loss(outputs, batch) + error.mean() + label_loss + DIVERGENCE_WEIGHT * divergence.sum()

    def extend(self, plan: Plan) -> Plan:
        return plan.plus(torch.optim.Adam(self.autoencoders.parameters(), RATE, fused=True))


def train(job: Job) -> Outcome:
    return InstanceGM(job).fit()
