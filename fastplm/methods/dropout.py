"""Dropout (Srivastava et al., JMLR 2014) on the features before the last layer, and on VGG's first wide layer."""

import torch.nn.functional as F
from torch import Tensor, nn

from ..job import Job, Outcome
from ..models.network import Network
from .shared.masking import masked_logits
from .stages import cross_entropy, held_out_score

CHANCE = 0.1


class Dropped(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        def drop(features: Tensor) -> Tensor:
            return F.dropout(features, CHANCE, self.training)

        return masked_logits(self.network, images, drop, drop)


def train(job: Job) -> Outcome:
    network = job.network()
    plan = job.plan(network.parameters())
    score = held_out_score(job, network, by_likelihood=True)
    job.fit("classifier", Dropped(network), cross_entropy, plan, score)
    return Outcome(network)
