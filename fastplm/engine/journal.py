"""What a run's stages have cost, and how their losses went."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..console import say
from .checkpoints import Checkpoints


class Journal:
    def __init__(self, checkpoints: Checkpoints) -> None:
        self.checkpoints = checkpoints
        self.seconds: dict[str, float] = {}
        self.history: list[dict[str, Any]] = []
        """Each epoch's stage, loss and held-out score."""
        self.stages = 0
        """How many have begun."""
        self._timing = False

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        """An outer name covers inner ones."""
        if self._timing:
            yield
            return
        self._timing = True
        start = self._now()
        yield
        self._timing = False
        self.seconds[name] = self.seconds.get(name, 0) + self._now() - start
        say(f"{name}: {self.seconds[name]:.1f} s")

    def _now(self) -> float:
        """Work that was taken from a checkpoint counts at its first cost."""
        if self.checkpoints.accelerator.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() + self.checkpoints.saved_seconds
