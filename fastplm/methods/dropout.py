"""Dropout (Srivastava et al., JMLR 2014) on the features before the last layer, and on VGG's first wide layer."""

from collections.abc import Callable
from contextlib import nullcontext

import torch.nn.functional as F
from torch import Tensor, nn

from ..job import Job, Outcome
from ..network import Network
from .stages import cross_entropy, held_out_score

CHANCE = 0.1
Mask = Callable[[Tensor], Tensor]


def masked_logits(network: Network, images: Tensor, last: Mask, wide: Mask) -> Tensor:
    """`last` changes the features. `wide` changes the layer before them, if the network has two wide ones."""
    layer = first_wide_layer(network)
    with layer.register_forward_hook(lambda _, __, outputs: wide(outputs)) if layer else nullcontext():
        return network.classify(last(network.features(images)))


def first_wide_layer(network: Network) -> nn.Module | None:
    return getattr(getattr(network.model, "pre_logits", None), "act1", None)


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
    plan, score = job.plan(network.parameters()), held_out_score(job, network, by_likelihood=True)
    job.fit("classifier", Dropped(network), cross_entropy, plan, score)
    return Outcome(network)
