"""From samples to loaders: pack each split, match classes by name, and plant noise if asked."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from .config import Config
from .defaults import MAX_SQUARE_CLASSES, Settings
from .loaders import Loader, Pack, build_pack, create_loader
from .loaders.errors import InputError
from .loaders.progress import say
from .methods import Trait
from .models import describe
from .noise import corrupt
from .sources import Samples, Splits
from .sources.given_transition import read_transition
from .sources.samples import order_classes

MAX_IMAGES, MAX_CLASSES = 10_000_000, 10_000
MAX_CELLS = 1_000_000_000
"""Images times classes, for the methods that hold a probability for each."""
UNKNOWN = -1
"""The label of a validation or test image whose class has no training images."""


@dataclass
class Split:
    paths: list[str]
    labels: np.ndarray
    """Paths and labels are those of the usable images, in the pack's order."""
    loader: Loader

    def read(self, indices: np.ndarray | slice) -> np.ndarray:
        """The stored pixels of these usable images."""
        return self.loader.pack.read(self.loader.pack.usable[indices])


class Planted(NamedTuple):
    """What --noise did. For scoring only: a `Job` never sees it."""

    true_labels: np.ndarray
    transition: np.ndarray


@dataclass
class Data:
    classes: list[str]
    train: Split
    val: Split | None
    test: Split | None
    skipped: list[tuple[str, str]]
    fingerprint: str
    """Of the files' places and times, and the labels."""
    digest: str
    """Of the images themselves, their names and the labels."""
    given_transition: np.ndarray | None
    planted: Planted | None


def check_size(labels: list[str], config: Config) -> None:
    images, classes = len(labels), len(set(labels))
    if classes < 2:
        raise InputError(f"Training needs at least two classes, but every usable image is labelled {labels[0]!r}.")
    if classes > MAX_CLASSES:
        raise InputError(f"Found {classes:,} classes, above the limit of {MAX_CLASSES:,}. Check --label-column.")
    if images > MAX_IMAGES:
        raise InputError(f"Found {images:,} training images, above the limit of {MAX_IMAGES:,}.")
    if classes > MAX_SQUARE_CLASSES and (Trait.SQUARE in config.traits or config.u_form == "full"):
        cause = "--u-form full" if config.u_form == "full" else config.method
        raise InputError(f"Found {classes:,} classes, and {cause} is limited to {MAX_SQUARE_CLASSES}.")
    if images * classes > MAX_CELLS and not (config.schedule == "fast" and Trait.SHORTCUT in config.traits):
        raise InputError(
            f"{images:,} images times {classes:,} classes is above the limit of {MAX_CELLS:,}, "
            "which only plm, forward and ce under --schedule fast do not have."
        )


def pack_splits(splits: Splits, settings: Settings) -> dict[str, Pack]:
    packs, card = {}, describe(settings.model)
    for name, samples in vars(splits).items():
        if samples is not None:
            packs[name] = build_pack(
                samples.images,
                settings.stored_side,
                channels=card.input_size[0],
                interpolation=card.interpolation,
                storage=settings.storage,
                cache_dir=settings.cache_dir,
            )
            say(f"Pack of {name}: {packs[name]}")
    return packs


def prepare(splits: Splits, settings: Settings, device: torch.device) -> Data:
    packs, card = pack_splits(splits, settings), describe(settings.model)
    present = [splits.train.labels[row] for row in packs["train"].usable.tolist()]
    check_size(present, settings)
    classes = splits.train.classes or order_classes(present)
    transition = None if settings.transition is None else read_transition(settings.transition, classes)
    _warn_of_lookalikes(classes)

    prepared, skipped, planted = {}, [], None
    fingerprint, digest = (hashlib.sha256(repr(classes).encode()) for _ in range(2))
    for name, pack in packs.items():
        samples: Samples = getattr(splits, name)
        labels = _number_labels(samples, classes, name)
        if name == "train" and settings.noise:
            labels[pack.usable], planted = _plant_noise(labels[pack.usable], len(classes), pack, settings)
        loader = create_loader(pack, labels, settings.loader, device=device, mean=card.mean, std=card.std)
        prepared[name] = Split([samples.paths[row] for row in pack.usable.tolist()], labels[pack.usable], loader)
        skipped += samples.skipped + [(samples.paths[row], reason) for row, reason in pack.skipped.items()]
        fingerprint.update(f"{name} {pack.folder.name}".encode() + labels.tobytes())
        digest.update(f"{name} {pack.digest} {samples.paths!a}".encode() + labels.tobytes())
    if skipped:
        say(f"Skipped {len(skipped):,} entries; skipped.csv gives the reasons.")
    val, test = prepared.get("val"), prepared.get("test")
    names = fingerprint.hexdigest()[:16], digest.hexdigest()[:16]
    return Data(classes, prepared["train"], val, test, skipped, *names, transition, planted)


def _number_labels(samples: Samples, classes: list[str], split: str) -> np.ndarray:
    number_of = {name: number for number, name in enumerate(classes)}
    labels = np.array([number_of.get(label, UNKNOWN) for label in samples.labels])
    unknown = ", ".join(map(repr, sorted(set(samples.labels) - set(classes))[:5]))
    if (labels == UNKNOWN).all():
        raise InputError(f"No class of the {split} data ({unknown}) is a training class, such as {classes[0]!r}.")
    if unknown:
        effect = {"train": "are left out", "val": "are not scored", "test": "count as errors"}[split]
        say(f"Warning: classes with no usable training image {effect} in {split}: {unknown}")
    return labels


def _plant_noise(true_labels: np.ndarray, classes: int, pack: Pack, settings: Settings) -> tuple[np.ndarray, Planted]:
    assert settings.noise
    noisy = corrupt(true_labels, classes, settings.noise, settings.seed, lambda rows: pack.read(pack.usable[rows]))
    say(f"Noise {settings.noise} changed {noisy.rate:.1%} of the training labels.")
    return noisy.labels, Planted(true_labels, noisy.transition.astype(np.float32))


def _warn_of_lookalikes(classes: list[str]) -> None:
    spellings = Counter(name.casefold() for name in classes)
    if alike := [name for name in classes if spellings[name.casefold()] > 1]:
        say(f"Warning: these differ only in case, and are trained as separate classes: {', '.join(alike[:10])}")
