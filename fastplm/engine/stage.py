"""What a method hands to the loop, and how far the loop has come with it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor, nn

from ..loaders import Batch
from .feeds import Feed
from .optimizers import Plan

PerImage = Callable[[Any, Batch], Any]
"""From a module's float32 outputs and their batch to a value per image. A loss may also give one for the batch."""


@dataclass
class Position:
    """Where the running stage is. The loop keeps it current, for losses that change with time."""

    epoch: int = 0
    step: int = 0
    steps: int = 1

    @property
    def epochs(self) -> float:
        """At the middle of this step."""
        return self.epoch + (self.step + 0.5) / self.steps


@dataclass
class Stage:
    name: str
    module: nn.Module
    """Everything that runs in mixed precision: images in, outputs for `loss` out."""
    loss: PerImage
    plan: Plan
    feed: Feed
    order: Callable[[int], np.ndarray]
    """This process's images for an epoch, [steps, batch]."""
    seed: int
    position: Position
    score: Callable[[], float] | None = None
    """The epoch with the highest score is kept; without one, the last."""
    extras: Sequence[nn.Module] = ()
    """Learned parts that only the loss calls, such as a transition matrix."""
    state: dict[str, Tensor] = field(default_factory=dict)
    """Whatever else must survive a resume, such as a value per image. Change it in place, alike on all processes."""
    begin_epoch: Callable[[int], None] | None = None
    """Runs in evaluation mode, and may scan and change `state`."""
    coupled: bool = False
    """The loss sees every process's outputs, labels and indices, as one batch."""
    takes_turns: bool = False
    """Some weights get no gradient in some steps."""


@dataclass
class Progress:
    epoch: int
    step: int = 0
    loss: float = 0.0
    """Summed over this epoch's steps."""
    seconds: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)
    best_score: float = -math.inf
    best_weights: dict[str, Tensor] | None = None
