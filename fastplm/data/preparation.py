"""From samples to loaders: pack each split, settle the training labels, and match classes by name."""

import hashlib
from collections import Counter
from typing import NamedTuple

import numpy as np
import torch

from ..config.model_card import ModelCard
from ..config.settings import Settings
from ..console import say
from ..errors import InputError
from ..loaders import Loader, Pack, build_pack, create_loader
from ..loaders.packing import MAX_FAILED_SHARE
from ..sources import Samples, Splits
from ..sources.corrections import Decision, match_decisions
from ..sources.given_transition import read_transition
from ..sources.labels import order_classes
from ..sources.overview import describe_skipped
from .limits import check_size
from .noise import corrupt
from .splits import UNKNOWN, Data, Planted, Split

UNLABELLED = "unlabelled"


class TrainingLabels(NamedTuple):
    """After --noise and a review's decisions."""

    classes: list[str]
    names: list[str]
    """For each row of the pack."""
    reviewed: dict[int, Decision]
    pack: Pack
    """Without the images that were dropped."""
    planted: Planted | None


def pack_splits(splits: Splits, settings: Settings, card: ModelCard) -> dict[str, Pack]:
    packs: dict[str, Pack] = {}
    for name, samples in (splits.by_name() | ({UNLABELLED: splits.unlabelled} if splits.unlabelled else {})).items():
        packs[name] = build_pack(
            samples.images,
            settings.stored_side,
            channels=card.channels,
            interpolation=card.interpolation,
            storage=settings.storage,
            cache_dir=settings.cache_dir,
            max_failed_share=1 if name == UNLABELLED else MAX_FAILED_SHARE,
            ranges=packs["train"].ranges if packs else None,
        )
        say(f"Pack of {name}: {packs[name]}")
    return packs


def prepare(
    splits: Splits, settings: Settings, card: ModelCard, device: torch.device, decisions: dict[str, Decision]
) -> Data:
    packs = pack_splits(splits, settings, card)
    settled = _settle_labels(splits.train, packs["train"], settings, decisions)
    packs["train"] = settled.pack
    classes = settled.classes
    transition = None if settings.transition is None else read_transition(settings.transition, classes)
    _warn_of_lookalikes(classes)

    def open_loader(pack: Pack, labels: np.ndarray) -> Loader:
        return create_loader(pack, labels, settings.loader, device=device, mean=card.mean, std=card.std)

    prepared = {}
    skipped = []
    fingerprint = hashlib.sha256(repr(classes).encode())
    digest = fingerprint.copy()
    for name, samples in splits.by_name().items():
        pack = packs[name]
        labels = _number_labels(settled.names if name == "train" else samples.labels, classes, name)
        prepared[name] = _split(samples, labels, open_loader(pack, labels))
        skipped += samples.skipped
        skipped += [(samples.paths[row], reason) for row, reason in pack.skipped.items()]
        fingerprint.update(f"{name} {pack.folder.name}".encode() + labels.tobytes())
        digest.update(f"{name} {pack.digest} {samples.paths!a}".encode() + labels.tobytes())
        for more in (samples.groups, samples.votes, settled.reviewed) if name == "train" else ():
            for name_of_data in (fingerprint, digest) if more else ():
                name_of_data.update(ascii(more).encode())
    if splits.unlabelled and len(packs[UNLABELLED].usable):
        labels = np.full(len(splits.unlabelled), UNKNOWN)
        prepared[UNLABELLED] = _split(splits.unlabelled, labels, open_loader(packs[UNLABELLED], labels))
    if skipped:
        say(describe_skipped(skipped))

    train = prepared["train"]
    train.first_labels = _first_labels(settled, train.labels)
    train.votes, annotators = _number_votes(splits.train, train, classes, settings)
    return Data(
        classes,
        train=train,
        val=prepared.get("val"),
        test=prepared.get("test"),
        unlabelled=prepared.get(UNLABELLED),
        skipped=skipped,
        fingerprint=fingerprint.hexdigest()[:16],
        digest=digest.hexdigest()[:16],
        given_transition=transition,
        planted=settled.planted,
        decisions=decisions,
        annotators=annotators,
    )


def _split(samples: Samples, labels: np.ndarray, loader: Loader) -> Split:
    usable = loader.pack.usable
    paths = [samples.paths[row] for row in usable.tolist()]
    return Split(paths, labels[usable], loader, _number_groups(samples, usable), sources=samples.images)


def _settle_labels(samples: Samples, pack: Pack, settings: Settings, decisions: dict[str, Decision]) -> TrainingLabels:
    """Noise comes first, and on all images, so that a review's decisions meet the labels that it saw."""
    names = list(samples.labels)
    classes = _classes_of(samples, names, pack, settings)
    true_labels = _number_labels(names, classes) if settings.noise else None
    noisy = None
    if settings.noise and true_labels is not None:
        usable = pack.usable
        noisy = corrupt(
            true_labels[usable], len(classes), settings.noise, settings.seed, lambda rows: pack.read(usable[rows])
        )
        say(f"Noise {settings.noise} changed {noisy.rate:.1%} of the training labels.")
        for row, label in zip(usable.tolist(), noisy.labels.tolist(), strict=True):
            names[row] = classes[label]

    reviewed = match_decisions(samples, names, decisions)
    for row, decision in reviewed.items():
        names[row] = decision.label
    kept = pack.without({row: "dropped in a review" for row, decision in reviewed.items() if decision.action == "drop"})
    final_classes = _classes_of(samples, names, kept, settings) if reviewed else classes
    planted = None
    if noisy and true_labels is not None and final_classes == classes:
        planted = Planted(true_labels[kept.usable], noisy.transition.astype(np.float32))
    return TrainingLabels(final_classes, names, reviewed, kept, planted)


def _classes_of(samples: Samples, names: list[str], pack: Pack, settings: Settings) -> list[str]:
    usable_names = [names[row] for row in pack.usable.tolist()]
    check_size(usable_names, settings)
    fixed = samples.classes or []
    return fixed + order_classes(set(usable_names) - set(fixed))


def _number_labels(names: list[str], classes: list[str], split: str = "train") -> np.ndarray:
    number_of = {name: number for number, name in enumerate(classes)}
    labels = np.array([number_of.get(name, UNKNOWN) for name in names])
    unknown = ", ".join(map(repr, sorted(set(names) - set(classes))[:5]))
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


def _first_labels(settled: TrainingLabels, labels: np.ndarray) -> np.ndarray | None:
    """Where the first label is no class any more, the reviewed one stands in."""
    if not settled.reviewed:
        return None
    number_of = {name: number for number, name in enumerate(settled.classes)}
    first_labels = np.full(len(labels), -1)
    for index, row in enumerate(settled.pack.usable.tolist()):
        if row in settled.reviewed:
            first_labels[index] = number_of.get(settled.reviewed[row].was, labels[index])
    return first_labels


def _number_votes(
    samples: Samples, train: Split, classes: list[str], settings: Settings
) -> tuple[np.ndarray | None, list[str]]:
    """As `Split.votes`, and the annotators' names."""
    if not samples.votes:
        return None, []
    if settings.noise:
        raise InputError("--noise needs one label for each image, but the table gives several.")
    number_of = {name: number for number, name in enumerate(classes)}
    annotators: dict[str, int] = {}
    rows = []
    for index, path in enumerate(train.paths):
        for label, annotator in samples.votes.get(path) or [(classes[train.labels[index]], "")]:
            if label in number_of:
                rows.append((index, number_of[label], annotators.setdefault(annotator, len(annotators))))
    return np.array(rows).T, list(annotators)


def _warn_of_lookalikes(classes: list[str]) -> None:
    spellings = Counter(name.casefold() for name in classes)
    if alike := [name for name in classes if spellings[name.casefold()] > 1]:
        say(f"Warning: these differ only in case, and are trained as separate classes: {', '.join(alike[:10])}")
