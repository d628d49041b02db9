"""What a method works with: images, given labels, fresh networks, and the loop."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from .audit import Verdict
from .checkpoints import Checkpoints
from .data import UNKNOWN, Split
from .defaults import Settings
from .feed import Feed, ImageFeed
from .loaders import CenterCrop, RandomCrop, Sampler
from .loaders.progress import say
from .loop import Loop
from .models import create_model
from .network import Network, compile_mode
from .optimizers import Plan, fast_plan, published_plan
from .scanning import scan
from .stage import PerImage, Position, Stage

HELD_OUT_SHARE = 0.1

Draw = Callable[[np.random.Generator], np.ndarray]
"""An epoch's image indices, [steps, ..., batch]. The processes share out the last axis."""


class Outcome(NamedTuple):
    network: Network
    transition: Tensor | None = None
    verdict: Verdict | None = None
    """On every training image's label. By default it comes from the network and T."""
    partner: Network | None = None
    """A second classifier, where the published method adds the two's logits."""


class Job:
    def __init__(
        self,
        settings: Settings,
        accelerator: Accelerator,
        checkpoints: Checkpoints,
        classes: int,
        train: Split,
        val: Split | None,
        given_transition: np.ndarray | None = None,
    ) -> None:
        self.settings, self.accelerator, self.checkpoints, self.classes = settings, accelerator, checkpoints, classes
        self.device, self.position = accelerator.device, Position()
        self.seconds: dict[str, float] = {}
        self.history: list[dict[str, Any]] = []
        self.given_transition = None if given_transition is None else torch.tensor(given_transition, device=self.device)
        self.labeler: Network | None = None
        self.part_labels: Tensor | None = None
        """The report shows these two, where a method made them."""
        self._given, self._fits, self._timing = train.labels, 0, False

        self.images = self.plain(train)
        self.augmented: Feed = ImageFeed(train.loader, RandomCrop(settings.image_size, settings.pad, settings.flip))
        self.labels = self.images.labels
        self.trusted = val is not None
        """Whether the held-out labels are true ones. If not, they are a share of the training data."""
        if val is None:
            self.train_indices, self.held_indices = hold_out(train.labels, settings.seed)
        else:
            self.train_indices, self.held_indices = np.arange(len(train.labels)), np.flatnonzero(val.labels != UNKNOWN)
        self.held_images = self.plain(val or train)

    def plain(self, split: Split) -> Feed:
        return ImageFeed(split.loader, CenterCrop(self.settings.image_size))

    def network(self) -> Network:
        settings, device = self.settings, self.device
        with self.accelerator.local_main_process_first():  # one download per machine
            model = create_model(settings.model, self.classes, settings.image_size, settings.pretrained)
        mode = compile_mode(device, settings.image_size, settings.accumulate) if settings.compile else None
        return Network(model.to(device, memory_format=torch.channels_last), settings.freeze, mode)

    def epochs(self, share: float) -> int:
        """A share of `--epochs`, and at least one."""
        return max(1, round(share * self.settings.epochs))

    def plan(self, *groups: Iterable[nn.Parameter], epochs: int | None = None, lr_factor: float = 1) -> Plan:
        """The schedule's optimizer and curve. Weights that start to learn at different times go in separate groups."""
        settings = self.settings
        lr, epochs = settings.lr * lr_factor, epochs or settings.epochs
        if settings.schedule == "paper":
            return published_plan(settings, groups, lr, epochs)
        weights = [weight for group in groups for weight in group]
        return fast_plan(weights, lr, settings.weight_decay, epochs, settings.batch_size)

    def fit(
        self,
        name: str,
        module: nn.Module,
        loss: PerImage,
        plan: Plan,
        score: Callable[[], float] | None = None,
        *,
        features: Feed | None = None,
        subset: Callable[[], np.ndarray] | None = None,
        draw: Draw | None = None,
        shared: str | None = None,
        **hooks: Any,
    ) -> None:
        """Train on the augmented training split; or on `features`, which cover the held-out split too.

        `subset` narrows each epoch's images, and `draw` replaces its batches. `shared` is as in `Checkpoints.next`,
        and `hooks` are the optional fields of `Stage`.
        """
        self._fits += 1
        seed, everything = (
            self.settings.seed * 1000 + self._fits,
            None if features is None else np.arange(len(features)),
        )

        def order(epoch: int) -> np.ndarray:
            if draw:
                return self._share_out(draw(np.random.default_rng([seed, epoch])))
            indices = subset() if subset else self.train_indices if everything is None else everything
            return self._shuffle(indices, plan.batch_size, seed, epoch)

        feed, score = features or self.augmented, score if len(self.held_indices) else None
        stage = Stage(name, module, loss, plan, feed, order, seed, self.position, score, **hooks)
        self.checkpoints.depend_on(shared or name, plan.epochs)
        with self.timed(name):
            checkpoint = self.checkpoints.next(name, shared)
            self.history += Loop(self.accelerator, stage, checkpoint, self.settings.checkpoint_seconds).run()

    def _shuffle(self, indices: np.ndarray, batch_size: int, seed: int, epoch: int) -> np.ndarray:
        settings, rank, world = self.settings, self.accelerator.process_index, self.accelerator.num_processes
        passes = world * settings.accumulate
        per_pass = max(2, min(batch_size, len(indices)) // passes)  # batch norm needs two
        sampler = Sampler(indices, seed, self._given if settings.balanced else None, per_pass * passes, rank, world)
        order = sampler.order(epoch)
        updates = math.ceil(len(order) / (per_pass * settings.accumulate))
        return np.resize(order, (updates * settings.accumulate, per_pass))

    def _share_out(self, batches: np.ndarray) -> np.ndarray:
        rank, world, width = self.accelerator.process_index, self.accelerator.num_processes, batches.shape[-1]
        columns = np.arange(rank, math.ceil(width / world) * world, world) % width
        return batches[..., columns].reshape(len(batches), -1)

    def scan(
        self,
        network: Callable[[Tensor], Any],
        feed: Feed,
        title: str | None = None,
        shared: str | None = None,
        **options: Any,
    ) -> Any:
        """See `scanning.scan`. The network must be in evaluation mode, as `fit` leaves it.

        A pass with a `title` shows progress and is checkpointed; one inside a stage must have none.
        """
        settings = self.settings
        size = max(2, settings.batch_size // (self.accelerator.num_processes * settings.accumulate))
        if settings.freeze and isinstance(feed, ImageFeed):  # the batch size is then that of the heads
            size = min(size, 256 if self.device.type == "cuda" else 32)
        checkpoint = self.checkpoints.next(title, shared) if title else None
        options |= {"full_batches": settings.compile, "title": title, "checkpoint": checkpoint, "seed": settings.seed}
        return scan(self.accelerator, network, feed, size, **options)

    def held_out_mean(self, network: Callable[[Tensor], Any], measure: PerImage) -> float:
        return self.scan(network, self.held_images, indices=self.held_indices, measure=measure).float().mean().item()

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        """Work that was taken from a checkpoint counts at its first cost. An outer name covers inner ones."""
        if self._timing:
            yield
            return
        start, self._timing = time.perf_counter() + self.checkpoints.saved_seconds, True
        yield
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        seconds, self._timing = time.perf_counter() + self.checkpoints.saved_seconds - start, False
        self.seconds[name] = self.seconds.get(name, 0) + seconds
        say(f"{name}: {self.seconds[name]:.1f} s")


def hold_out(labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Training and held-out indices. Each class gives a random tenth, rounded down, so none is lost."""
    shuffled = np.random.default_rng([seed, int.from_bytes(b"split")]).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    sizes = np.bincount(labels)
    place = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    held = place < np.repeat((sizes * HELD_OUT_SHARE).astype(int), sizes)
    return np.sort(by_class[~held]), np.sort(by_class[held])
