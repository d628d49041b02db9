"""What a method works with: images, given labels, fresh networks, and the loop."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from . import loop
from .data import UNKNOWN, Split
from .defaults import Settings
from .feed import Feed, ImageFeed
from .loaders import CenterCrop, FiveCrop, RandomCrop, Sampler
from .loaders.progress import say
from .models import create_model
from .network import Network, compile_mode
from .optimizers import Plan

HELD_OUT_SHARE = 0.1


class Outcome(NamedTuple):
    network: Network
    transition: Tensor | None = None
    posterior: Tensor | None = None
    """p(true class | image, label) for every training image. By default it comes from the network and T."""
    part_labels: Tensor | None = None


class Job:
    def __init__(self, settings: Settings, accelerator: Accelerator, classes: int, train: Split, val: Split | None):
        self.settings, self.accelerator, self.classes = settings, accelerator, classes
        self.seconds: dict[str, float] = {}
        self.history: list[dict[str, Any]] = []
        self._given, self._fits = train.labels, 0

        self.images, self.crops = self.plain(train), self._five_crops(train)
        self.augmented = ImageFeed(train.loader, RandomCrop(settings.image_size, settings.pad, settings.flip))
        self.labels = self.images.labels
        self.trusted = val is not None
        """Whether the held-out labels are true ones. If not, they are a share of the training data."""
        if val is None:
            self.train_indices, self.held_indices = hold_out(train.labels, settings.seed)
        else:
            self.train_indices, self.held_indices = np.arange(len(train.labels)), np.flatnonzero(val.labels != UNKNOWN)
        self.held_images, self.held_crops = self.plain(val or train), self._five_crops(val or train)

    def plain(self, split: Split) -> Feed:
        return ImageFeed(split.loader, CenterCrop(self.settings.image_size))

    def _five_crops(self, split: Split) -> Feed:
        return ImageFeed(split.loader, FiveCrop(self.settings.image_size, self.settings.part_side))

    def network(self) -> Network:
        settings, device = self.settings, self.accelerator.device
        with self.accelerator.local_main_process_first():  # one download per machine
            model = create_model(settings.model, self.classes, settings.image_size, settings.pretrained)
        mode = compile_mode(device, settings.image_size, settings.accumulate) if settings.compile else None
        return Network(model.to(device, memory_format=torch.channels_last), settings.freeze, mode)

    def fit(
        self,
        name: str,
        module: nn.Module,
        loss: loop.PerImage,
        plan: Plan,
        score: Callable[[], float] | None = None,
        features: Feed | None = None,
    ) -> None:
        """Train on the augmented training split; or on `features`, which cover the held-out split too."""
        accelerator = self.accelerator
        indices = self.train_indices if features is None else np.arange(len(features))
        passes = accelerator.num_processes * self.settings.accumulate
        per_pass = max(2, min(plan.batch_size, len(indices)) // passes)  # batch norm needs two
        self._fits += 1
        sampler = Sampler(
            indices,
            seed=self.settings.seed * 1000 + self._fits,
            balance_by=self._given if self.settings.balanced else None,
            multiple_of=per_pass * passes,
            rank=accelerator.process_index,
            world=accelerator.num_processes,
        )
        feed, score = features or self.augmented, score if len(self.held_indices) else None
        stage = loop.Stage(name, module, loss, feed, sampler, per_pass, plan.epochs, plan.optimizer, plan.rate, score)
        self.history += loop.fit(accelerator, stage)

    def scan(self, network: Callable[[Tensor], Any], feed: Feed, **options: Any) -> Any:
        """See `loop.scan`. The network must be in evaluation mode, as `fit` leaves it."""
        settings = self.settings
        size = max(2, settings.batch_size // (self.accelerator.num_processes * settings.accumulate))
        if settings.freeze:  # the batch size is then that of the heads
            size = min(size, 256 if self.accelerator.device.type == "cuda" else 32)
        return loop.scan(self.accelerator, network, feed, size, full_batches=settings.compile, **options)

    def held_out_mean(self, network: Callable[[Tensor], Any], measure: loop.PerImage) -> float:
        return self.scan(network, self.held_images, indices=self.held_indices, measure=measure).float().mean().item()

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        if self.accelerator.device.type == "cuda":
            torch.cuda.synchronize()
        self.seconds[name] = self.seconds.get(name, 0) + time.perf_counter() - start
        say(f"{name}: {self.seconds[name]:.1f} s")


def hold_out(labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Training and held-out indices. Each class gives a random tenth, rounded down, so none is lost."""
    shuffled = np.random.default_rng([seed, int.from_bytes(b"split")]).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    sizes = np.bincount(labels)
    place = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    held = place < np.repeat((sizes * HELD_OUT_SHARE).astype(int), sizes)
    return np.sort(by_class[~held]), np.sort(by_class[held])
