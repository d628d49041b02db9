"""From samples to loaders: pack each split, match classes by name, and plant noise if asked."""

import hashlib
from collections import Counter

import numpy as np
import torch

from ..config.model_card import ModelCard
from ..config.settings import Settings
from ..console import say
from ..errors import InputError
from ..loaders import Pack, build_pack, create_loader
from ..sources import Samples, Splits
from ..sources.given_transition import read_transition
from ..sources.labels import order_classes
from ..sources.overview import describe_skipped
from .limits import check_size
from .noise import corrupt
from .splits import UNKNOWN, Data, Planted, Split


def pack_splits(splits: Splits, settings: Settings, card: ModelCard) -> dict[str, Pack]:
    packs: dict[str, Pack] = {}
    for name, samples in splits.by_name().items():
        packs[name] = build_pack(
            samples.images,
            settings.stored_side,
            channels=card.channels,
            interpolation=card.interpolation,
            storage=settings.storage,
            cache_dir=settings.cache_dir,
            ranges=packs["train"].ranges if packs else None,
        )
        say(f"Pack of {name}: {packs[name]}")
    return packs


def prepare(splits: Splits, settings: Settings, card: ModelCard, device: torch.device) -> Data:
    packs = pack_splits(splits, settings, card)
    usable_labels = [splits.train.labels[row] for row in packs["train"].usable.tolist()]
    check_size(usable_labels, settings)
    classes = splits.train.classes or order_classes(usable_labels)
    transition = None if settings.transition is None else read_transition(settings.transition, classes)
    _warn_of_lookalikes(classes)

    prepared = {}
    skipped = []
    planted = None
    fingerprint = hashlib.sha256(repr(classes).encode())
    digest = fingerprint.copy()
    for name, samples in splits.by_name().items():
        pack = packs[name]
        labels = _number_labels(samples, classes, name)
        if name == "train" and settings.noise:
            labels[pack.usable], planted = _plant_noise(labels[pack.usable], len(classes), pack, settings)
        loader = create_loader(pack, labels, settings.loader, device=device, mean=card.mean, std=card.std)
        paths = [samples.paths[row] for row in pack.usable.tolist()]
        prepared[name] = Split(paths, labels[pack.usable], loader, _number_groups(samples, pack.usable))
        skipped += samples.skipped
        skipped += [(samples.paths[row], reason) for row, reason in pack.skipped.items()]
        fingerprint.update(f"{name} {pack.folder.name}".encode() + labels.tobytes())
        digest.update(f"{name} {pack.digest} {samples.paths!a}".encode() + labels.tobytes())
        if samples.groups is not None:
            for name_of_data in (fingerprint, digest):
                name_of_data.update(ascii(samples.groups).encode())
    if skipped:
        say(describe_skipped(skipped))
    return Data(
        classes,
        train=prepared["train"],
        val=prepared.get("val"),
        test=prepared.get("test"),
        skipped=skipped,
        fingerprint=fingerprint.hexdigest()[:16],
        digest=digest.hexdigest()[:16],
        given_transition=transition,
        planted=planted,
    )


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


def _number_groups(samples: Samples, rows: np.ndarray) -> np.ndarray | None:
    """An image with an empty cell is a group of its own."""
    if samples.groups is None:
        return None
    first_row_of: dict[str, int] = {}
    numbers = [first_row_of.setdefault(name, row) if name else row for row, name in enumerate(samples.groups)]
    return np.array(numbers)[rows]


def _plant_noise(true_labels: np.ndarray, classes: int, pack: Pack, settings: Settings) -> tuple[np.ndarray, Planted]:
    assert settings.noise
    noisy = corrupt(true_labels, classes, settings.noise, settings.seed, lambda rows: pack.read(pack.usable[rows]))
    say(f"Noise {settings.noise} changed {noisy.rate:.1%} of the training labels.")
    return noisy.labels, Planted(true_labels, noisy.transition.astype(np.float32))


def _warn_of_lookalikes(classes: list[str]) -> None:
    spellings = Counter(name.casefold() for name in classes)
    if alike := [name for name in classes if spellings[name.casefold()] > 1]:
        say(f"Warning: these differ only in case, and are trained as separate classes: {', '.join(alike[:10])}")
