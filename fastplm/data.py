"""From samples to loaders: pack each split, match classes by name, and plant noise if asked."""

import hashlib
from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch

from .defaults import Settings
from .loaders import Loader, Pack, build_pack, create_loader
from .loaders.errors import InputError
from .loaders.progress import say
from .models import describe
from .noise import corrupt
from .sources import Samples, Splits

MAX_CLASSES = 10_000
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


@dataclass
class Data:
    classes: list[str]
    train: Split
    val: Split | None
    test: Split | None
    skipped: list[tuple[str, str]]
    fingerprint: str
    true_labels: np.ndarray | None
    """With --noise, the labels before it. For scoring only: a `Job` never sees them."""


def check_classes(classes: set[str]) -> None:
    if len(classes) < 2:
        raise InputError(f"Training needs at least two classes, but every usable image is labelled {min(classes)!r}.")
    if len(classes) > MAX_CLASSES:
        raise InputError(f"Found {len(classes):,} classes, above the limit of {MAX_CLASSES:,}. Check --label-column.")


def pack_splits(splits: Splits, settings: Settings) -> dict[str, Pack]:
    packs = {}
    for name, samples in vars(splits).items():
        if samples is not None:
            packs[name] = build_pack(
                samples.images,
                settings.stored_side,
                channels=describe(settings.model).input_size[0],
                storage=settings.storage,
                cache_dir=settings.cache_dir,
            )
            say(f"Pack of {name}: {packs[name]}")
    return packs


def prepare(splits: Splits, settings: Settings, device: torch.device) -> Data:
    packs, card = pack_splits(splits, settings), describe(settings.model)
    present = {splits.train.labels[row] for row in packs["train"].usable.tolist()}
    check_classes(present)
    classes = splits.train.classes or sorted(present)
    _warn_of_lookalikes(classes)

    prepared, skipped, true_labels, fingerprint = {}, [], None, hashlib.sha256(repr(classes).encode())
    for name, pack in packs.items():
        samples: Samples = getattr(splits, name)
        labels = _number_labels(samples, classes, name)
        if name == "train" and settings.noise:
            true_labels = labels[pack.usable]
            labels[pack.usable] = _plant_noise(true_labels, len(classes), pack, settings)
        loader = create_loader(pack, labels, settings.loader, device=device, mean=card.mean, std=card.std)
        prepared[name] = Split([samples.paths[row] for row in pack.usable.tolist()], labels[pack.usable], loader)
        skipped += samples.skipped + [(samples.paths[row], reason) for row, reason in pack.skipped.items()]
        fingerprint.update(f"{name} {pack.folder.name}".encode() + labels.tobytes())
    if skipped:
        say(f"Skipped {len(skipped):,} entries; skipped.csv gives the reasons.")
    val, test = prepared.get("val"), prepared.get("test")
    return Data(classes, prepared["train"], val, test, skipped, fingerprint.hexdigest()[:16], true_labels)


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


def _plant_noise(true_labels: np.ndarray, classes: int, pack: Pack, settings: Settings) -> np.ndarray:
    assert settings.noise
    noisy = corrupt(true_labels, classes, settings.noise, settings.seed, lambda rows: pack.read(pack.usable[rows]))
    say(f"Noise {settings.noise} changed {noisy.rate:.1%} of the training labels.")
    return noisy.labels


def _warn_of_lookalikes(classes: list[str]) -> None:
    spellings = Counter(name.casefold() for name in classes)
    if alike := [name for name in classes if spellings[name.casefold()] > 1]:
        say(f"Warning: these differ only in case, and are trained as separate classes: {', '.join(alike[:10])}")
