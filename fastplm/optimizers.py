"""Each schedule's optimizer and learning-rate curve."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import nn

from .defaults import Settings

WARM_UP = 0.1


class Plan(NamedTuple):
    optimizer: torch.optim.Optimizer
    rate: Callable[[float], float]
    epochs: range
    batch_size: int


def published_plan(settings: Settings, *groups: Iterable[nn.Parameter]) -> Plan:
    """SGD with momentum, and a rate that changes once an epoch."""
    optimizer = torch.optim.SGD(
        [{"params": list(group)} for group in groups],
        settings.lr,
        momentum=0.9,
        weight_decay=settings.weight_decay,
        fused=True,
    )
    drops = [max(1, round(share * settings.epochs)) for share in settings.milestones]

    def rate(position: float) -> float:
        if drops:
            return settings.milestone_factor ** sum(int(position) >= drop for drop in drops)
        return (1 + math.cos(math.pi * int(position) / settings.epochs)) / 2

    return Plan(optimizer, rate, range(settings.epochs), settings.batch_size)


def fast_plan(module: nn.Module, lr: float, weight_decay: float, epochs: int, batch_size: int) -> Plan:
    """AdamW, with a rate that rises for a tenth of the stage and then falls to zero."""
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    groups = [
        {"params": [parameter for parameter in parameters if parameter.dim() > 1], "weight_decay": weight_decay},
        {"params": [parameter for parameter in parameters if parameter.dim() <= 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr, fused=True)

    def rate(position: float) -> float:
        return min(position / epochs / WARM_UP, (1 - position / epochs) / (1 - WARM_UP))

    return Plan(optimizer, rate, range(epochs), batch_size)
