"""What a method works with: images, given labels, fresh networks, and the loop."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from .audit.outliers import Outliers
from .config.settings import Settings
from .data.holding_out import hold_out
from .data.splits import UNKNOWN, Split
from .engine.batching import share_of_batches, shuffled_batches
from .engine.checkpoints import Checkpoints
from .engine.feeds import FeatureFeed, Feed, ImageFeed
from .engine.journal import Journal
from .engine.loop import Loop
from .engine.optimizers import Plan, fast_plan, published_plan
from .engine.scanning import Measure, scan
from .engine.stage import PerImage, Position, Stage
from .loaders import Batch, CenterCrop, RandomCrop
from .loaders.pixels import upload
from .models.building import create_model
from .models.heads import LinearHead, Standardiser
from .models.network import Network, compile_mode
from .out_of_sample import Estimate
from .out_of_sample.votes import Votes

Draw = Callable[[np.random.Generator], np.ndarray]
"""An epoch's image indices, [steps, ..., batch]. The processes share out the last axis."""


class Findings(NamedTuple):
    """What the survey saw beside the labels."""

    features: Tensor
    """[N, D], from the pretrained backbone, or else from a network that has trained briefly."""
    twins: np.ndarray
    outliers: Outliers
    held_indices: np.ndarray
    """Of `Job.held_images`: those that the classifier has not trained on."""


class Outcome(NamedTuple):
    """What a method returns. Only the network is required."""

    network: Network
    transition: Tensor | None = None
    """The method's one T, if it has one."""
    partner: Network | None = None
    """A second classifier, where the published method adds the two's logits."""
    labeler: Network | None = None
    """The network that took the given labels at their word, for the report's activation maps."""
    part_labels: Tensor | None = None
    """[N, parts], for the report."""
    estimate: Estimate | None = None
    """The verdict on the labels. A method leaves it to `fastplm.methods.shared.survey`."""
    findings: Findings | None = None
    adaptation: dict[str, Any] | None = None
    """For metrics.json, where adapting the backbone was tried."""


@dataclass(frozen=True)
class Job:
    """It holds no test data and no true labels. Make one with `Job.on_images` or `job.on_features`."""

    settings: Settings
    accelerator: Accelerator
    journal: Journal
    classes: int
    network: Callable[[], Network]
    """Makes a fresh classifier for this job's inputs."""
    images: Feed
    """The training data as it is evaluated."""
    augmented: Feed
    """The training data as it is trained on."""
    train_indices: np.ndarray
    held_images: Feed
    held_indices: np.ndarray
    """Of `held_images`: those that choose each stage's epoch."""
    trusted: bool
    """Whether the held-out labels are true ones. If not, they are a share of the training data."""
    groups: np.ndarray | None = None
    """[N]: images that the user put in one group share a number."""
    first_labels: Tensor | None = None
    """[N]: where a person has reviewed an image, its label before that; and else -1."""
    votes: Votes | None = None
    left_out: np.ndarray | None = None
    """Images that belong to no class, which no stage trains on."""
    given_transition: Tensor | None = None
    stored_part_labels: Tensor | None = None
    """Stored features cannot be cropped, so their part labels come with them."""
    position: Position = field(default_factory=Position)

    @classmethod
    def on_images(
        cls,
        settings: Settings,
        accelerator: Accelerator,
        journal: Journal,
        classes: int,
        train: Split,
        val: Split | None,
        given_transition: np.ndarray | None,
    ) -> "Job":
        if val is None:
            train_indices, held_indices = hold_out(train.labels, settings.seed, train.groups)
        else:
            train_indices = np.arange(len(train.labels))
            held_indices = np.flatnonzero(val.labels != UNKNOWN)
        transition = None if given_transition is None else torch.tensor(given_transition, device=accelerator.device)
        return cls(
            settings,
            accelerator,
            journal,
            classes,
            network=partial(_create_network, settings, accelerator, classes),
            images=evaluation_feed(train, settings),
            augmented=ImageFeed(train.loader, RandomCrop(settings.image_size, settings.pad, settings.flip)),
            train_indices=train_indices,
            held_images=evaluation_feed(val or train, settings),
            held_indices=held_indices,
            trusted=val is not None,
            groups=train.groups,
            first_labels=None if train.first_labels is None else upload(train.first_labels, accelerator.device),
            votes=None if train.votes is None else Votes(*upload(train.votes, accelerator.device)),
            given_transition=transition,
        )

    def on_features(
        self,
        features: Tensor,
        standardise: Standardiser,
        held_features: Tensor | None = None,
        part_labels: Tensor | None = None,
    ) -> "Job":
        """The same job, with stored features [N, D] for its images and linear heads for its networks.

        `held_features` are those of the trusted validation images, for stages that choose an epoch on them.
        """
        feed = FeatureFeed(features, self.labels, standardise)
        held_feed = feed if held_features is None else FeatureFeed(held_features, self.held_images.labels, standardise)
        return replace(
            self,
            network=lambda: Network(LinearHead(features.shape[1], self.classes).to(self.device)),
            images=feed,
            augmented=feed,
            held_images=held_feed,
            stored_part_labels=part_labels,
        )

    def on_feeds(self, images: Feed, augmented: Feed) -> "Job":
        """The same job, with other inputs in place of its images."""
        return replace(self, images=images, augmented=augmented)

    def leaving_out(self, indices: np.ndarray) -> "Job":
        """The same job, which neither trains nor chooses an epoch on these images."""
        held_indices = self.held_indices if self.trusted else np.setdiff1d(self.held_indices, indices)
        train_indices = np.setdiff1d(self.train_indices, indices)
        return replace(self, train_indices=train_indices, held_indices=held_indices, left_out=indices)

    def keeping_together(self, groups: np.ndarray) -> "Job":
        """The same job, with a held-out split that parts none of these groups [N]."""
        if self.trusted:
            return self
        train_indices, held_indices = hold_out(self.labels.cpu().numpy(), self.settings.seed, groups)
        if self.first_labels is not None:  # a reviewed label is always trained on, and its group with it
            is_returned = np.isin(groups[held_indices], groups[self.first_labels.cpu().numpy() >= 0])
            train_indices = np.union1d(train_indices, held_indices[is_returned])
            held_indices = held_indices[~is_returned]
        return replace(self, train_indices=train_indices, held_indices=held_indices)

    @property
    def device(self) -> torch.device:
        return self.accelerator.device

    @property
    def checkpoints(self) -> Checkpoints:
        return self.journal.checkpoints

    @property
    def labels(self) -> Tensor:
        """[N]: every training image's given label, held-out ones included."""
        return self.images.labels

    @cached_property
    def balance_by(self) -> np.ndarray | None:
        """The labels, if every epoch must draw equally many images of each."""
        return self.labels.cpu().numpy() if self.settings.balanced else None

    def all_indices(self) -> np.ndarray:
        """The `subset` for a stage that chooses no epoch, and so may train on the held-out images too."""
        everything = np.arange(len(self.images))
        return everything if self.left_out is None else np.delete(everything, self.left_out)

    def timed(self, name: str) -> AbstractContextManager[None]:
        return self.journal.timed(name)

    def epochs(self, share: float) -> int:
        """A share of `--epochs`, and at least one."""
        return max(1, round(share * self.settings.epochs))

    def plan(self, *groups: Iterable[nn.Parameter], epochs: int | None = None, lr_factor: float = 1) -> Plan:
        """The schedule's optimizer and curve. Weights that start to learn at different times go in separate groups."""
        settings = self.settings
        lr = settings.lr * lr_factor
        epochs = epochs or settings.epochs
        if not settings.rules.adaptive:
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
        subset: Callable[[], np.ndarray] | None = None,
        draw: Draw | None = None,
        shared: str | None = None,
        extras: Sequence[nn.Module] = (),
        state: dict[str, Tensor] | None = None,
        begin_epoch: Callable[[int], None] | None = None,
        coupled: bool = False,
        takes_turns: bool = False,
    ) -> None:
        """Train `module` in place, on the augmented training images, and leave it in evaluation mode.

        Args:
            name: The stage's name in the run's history, timings and checkpoints.
            subset: Gives each epoch's images, in place of `train_indices`.
            draw: Gives each epoch's batches, in place of a shuffle.
            shared: Names a computation that other methods do too, so that `--reuse-dir` can serve it to them.

        The other arguments are the fields of `fastplm.engine.stage.Stage`.
        """
        self.journal.stages += 1
        seed = self.settings.seed * 1000 + self.journal.stages

        def order(epoch: int) -> np.ndarray:
            if draw:
                return share_of_batches(self.accelerator, draw(np.random.default_rng([seed, epoch])))
            indices = subset() if subset else self.train_indices
            return shuffled_batches(self.accelerator, indices, plan.batch_size, self.balance_by, seed, epoch)

        stage = Stage(
            name,
            module,
            loss,
            plan,
            self.augmented,
            order,
            seed,
            self.position,
            score=score if len(self.held_indices) else None,
            extras=extras,
            state=state or {},
            begin_epoch=begin_epoch,
            coupled=coupled,
            takes_turns=takes_turns,
        )
        self.checkpoints.depend_on(shared or name, plan.epochs)
        with self.timed(name):
            loop = Loop(self.accelerator, stage, self.checkpoints.next(name, shared), self.settings.checkpoint_seconds)
            self.journal.history += loop.run()

    def scan(
        self,
        network: Callable[[Tensor], object],
        feed: Feed,
        title: str | None = None,
        *,
        shared: str | None = None,
        indices: np.ndarray | None = None,
        measure: PerImage = lambda outputs, _: outputs,
    ) -> Tensor:
        """A network's outputs, or `measure` of them, with a row for each of `indices` or for every image.

        The network must be in evaluation mode, as `fit` leaves it. A pass with a `title` shows progress and is
        checkpointed; one inside a stage must have none.
        """

        def one_column(outputs: Any, batch: Batch) -> tuple[Tensor]:
            return (measure(outputs, batch),)

        return self.scan_several(network, feed, title, shared=shared, indices=indices, measure=one_column)[0]

    def scan_several(
        self,
        network: Callable[[Tensor], object],
        feed: Feed,
        title: str | None = None,
        *,
        shared: str | None = None,
        indices: np.ndarray | None = None,
        measure: Measure = lambda outputs, _: outputs,
    ) -> tuple[Tensor, ...]:
        """As `scan`, for several tensors from one pass."""
        settings = self.settings
        batch_size = max(2, settings.batch_size // (self.accelerator.num_processes * settings.accumulate))
        is_for_heads = isinstance(feed, FeatureFeed) and feed.features.dim() == 2
        if settings.freeze and not is_for_heads:  # --batch-size is then that of the heads
            batch_size = min(batch_size, 256 if self.device.type == "cuda" else 32)
        return scan(
            self.accelerator,
            network,
            feed,
            batch_size,
            measure,
            indices=indices,
            full_batches=settings.compile,
            title=title,
            checkpoint=self.checkpoints.next(title, shared) if title else None,
            seed=settings.seed,
        )

    def held_out_mean(self, network: Callable[[Tensor], object], measure: PerImage) -> float:
        return self.scan(network, self.held_images, indices=self.held_indices, measure=measure).float().mean().item()


def evaluation_feed(split: Split, settings: Settings) -> ImageFeed:
    return ImageFeed(split.loader, CenterCrop(settings.image_size))


def _create_network(settings: Settings, accelerator: Accelerator, classes: int) -> Network:
    with accelerator.local_main_process_first():  # one download per machine
        model = create_model(settings.model, classes, settings.image_size, settings.pretrained)
    device = accelerator.device
    mode = compile_mode(device, settings.image_size, settings.accumulate) if settings.compile else None
    return Network(model.to(device, memory_format=torch.channels_last), settings.freeze, mode)
