"""Each schedule's optimizer and learning-rate curve."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import torch
from torch import nn

from ..config.settings import Settings

WARM_UP = 0.1  # of a stage


class Plan(NamedTuple):
    optimizers: tuple[torch.optim.Optimizer, ...]
    rate: Callable[[float], float]
    """The factor on every optimizer's rate, by position in epochs."""
    epochs: range
    batch_size: int

    def plus(self, optimizer: torch.optim.Optimizer) -> "Plan":
        return self._replace(optimizers=(*self.optimizers, optimizer))

    def split(self, first: int) -> tuple["Plan", "Plan"]:
        """Two stages along one curve, of which the second has at least one epoch."""
        first = min(first, len(self.epochs) - 1)
        return self._replace(epochs=self.epochs[:first]), self._replace(epochs=self.epochs[first:])


def published_plan(settings: Settings, groups: Iterable[Iterable[nn.Parameter]], lr: float, epochs: int) -> Plan:
    """SGD with momentum, and a rate that changes once an epoch."""
    parameters = [{"params": list(group)} for group in groups]
    optimizer = torch.optim.SGD(parameters, lr, momentum=0.9, weight_decay=settings.weight_decay, fused=True)
    drops = [max(1, round(share * epochs)) for share in settings.milestones]

    def rate(position: float) -> float:
        if drops:
            return settings.milestone_factor ** sum(int(position) >= drop for drop in drops)
        return (1 + math.cos(math.pi * int(position) / epochs)) / 2

    return Plan((optimizer,), rate, range(epochs), settings.batch_size)


def start_momenta(optimizer: torch.optim.Optimizer) -> None:
    """Fused SGD would allocate them in its first step, and leave them unwritten if fp16's scaler skips that step."""
    for group in optimizer.param_groups if isinstance(optimizer, torch.optim.SGD) else ():
        for weight in group["params"]:
            if group["momentum"] and weight.requires_grad and "momentum_buffer" not in optimizer.state[weight]:
                optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)


def fast_plan(
    weights: Iterable[nn.Parameter],
    lr: float,
    weight_decay: float,
    epochs: int,
    batch_size: int,
    rate_factors: Mapping[nn.Parameter, float] | None = None,
) -> Plan:
    """AdamW, with a rate that rises for a tenth of the stage and then falls to zero."""
    by_settings: dict[tuple[float, bool], list[nn.Parameter]] = {(1, True): [], (1, False): []}
    for weight in weights:
        if weight.requires_grad:
            by_settings.setdefault(((rate_factors or {}).get(weight, 1), weight.dim() > 1), []).append(weight)
    groups = [
        {"params": group, "lr": factor * lr, "weight_decay": weight_decay if decays else 0.0}
        for (factor, decays), group in by_settings.items()
    ]
    optimizer = torch.optim.AdamW(groups, lr, fused=True)

    def rate(position: float) -> float:
        done = position / epochs
        return min(done / WARM_UP, (1 - done) / (1 - WARM_UP))

    return Plan((optimizer,), rate, range(epochs), batch_size)
