"""From samples to loaders: pack each split, settle the training labels, and match classes by name."""

import hashlib
from collections import Counter

import numpy as np
import torch

from ..config.model_card import ModelCard
from ..config.settings import Settings
from ..console import say
from ..loaders import Loader, Pack, build_pack, create_loader
from ..loaders.packing import MAX_FAILED_SHARE
from ..sources import Samples, Splits
from ..sources.corrections import Decision
from ..sources.given_transition import read_transition
from ..sources.overview import describe_skipped
from .labelling import number_first_labels, number_labels, number_votes, settle_labels
from .splits import UNKNOWN, Data, Split

UNLABELLED = "unlabelled"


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
    settled = settle_labels(splits.train, packs["train"], settings, decisions)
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
        labels = number_labels(settled.names if name == "train" else samples.labels, classes, name)
        prepared[name] = _split(samples, labels, open_loader(pack, labels))
        skipped += samples.skipped
        skipped += [(samples.paths[row], reason) for row, reason in pack.skipped.items()]
        fingerprint.update(f"{name} {pack.folder.name}".encode() + labels.tobytes())
        digest.update(f"{name} {pack.digest} {samples.paths!a}".encode() + labels.tobytes())
        if name == "train":
            more = "".join(ascii(facts) for facts in (samples.groups, samples.votes, settled.reviewed) if facts)
            fingerprint.update(more.encode())
            digest.update(more.encode())
    if splits.unlabelled and len(packs[UNLABELLED].usable):
        labels = np.full(len(splits.unlabelled), UNKNOWN)
        prepared[UNLABELLED] = _split(splits.unlabelled, labels, open_loader(packs[UNLABELLED], labels))
    if skipped:
        say(describe_skipped(skipped))

    train = prepared["train"]
    train.first_labels = number_first_labels(settled, train.labels)
    train.votes, annotators = number_votes(splits.train, train, classes, settings)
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


def _number_groups(samples: Samples, rows: np.ndarray) -> np.ndarray | None:
    """An image with an empty cell is a group of its own."""
    if samples.groups is None:
        return None
    first_row_of: dict[str, int] = {}
    numbers = [first_row_of.setdefault(name, row) if name else row for row, name in enumerate(samples.groups)]
    return np.array(numbers)[rows]


def _warn_of_lookalikes(classes: list[str]) -> None:
    spellings = Counter(name.casefold() for name in classes)
    if alike := [name for name in classes if spellings[name.casefold()] > 1]:
        say(f"Warning: these differ only in case, and are trained as separate classes: {', '.join(alike[:10])}")
