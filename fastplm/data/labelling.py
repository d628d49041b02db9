"""The training labels as numbers: after --noise and a review's decisions, and with every vote."""

from typing import NamedTuple

import numpy as np

from ..config.settings import Settings
from ..console import say
from ..errors import InputError
from ..loaders import Pack
from ..sources import Samples
from ..sources.corrections import Decision, match_decisions
from ..sources.labels import order_classes
from .limits import check_size
from .noise import corrupt
from .splits import UNKNOWN, Planted, Split


class TrainingLabels(NamedTuple):
    """After --noise and a review's decisions."""

    classes: list[str]
    names: list[str]
    """For each row of the pack."""
    reviewed: dict[int, Decision]
    pack: Pack
    """Without the images that were dropped."""
    planted: Planted | None


def settle_labels(samples: Samples, pack: Pack, settings: Settings, decisions: dict[str, Decision]) -> TrainingLabels:
    """Noise comes first, and on all images, so that a review's decisions meet the labels that it saw."""
    names = list(samples.labels)
    classes = _classes_of(samples, names, pack, settings)
    true_labels = number_labels(names, classes) if settings.noise else None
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


def number_labels(names: list[str], classes: list[str], split: str = "train") -> np.ndarray:
    number_of = {name: number for number, name in enumerate(classes)}
    labels = np.array([number_of.get(name, UNKNOWN) for name in names])
    unknown = ", ".join(map(repr, sorted(set(names) - set(classes))[:5]))
    if (labels == UNKNOWN).all():
        raise InputError(f"No class of the {split} data ({unknown}) is a training class, such as {classes[0]!r}.")
    if unknown:
        effect = {"train": "are left out", "val": "are not scored", "test": "count as errors"}[split]
        say(f"Warning: classes with no usable training image {effect} in {split}: {unknown}")
    return labels


def number_first_labels(settled: TrainingLabels, labels: np.ndarray) -> np.ndarray | None:
    """Where the first label is no class any more, the reviewed one stands in."""
    if not settled.reviewed:
        return None
    number_of = {name: number for number, name in enumerate(settled.classes)}
    first_labels = np.full(len(labels), -1)
    for index, row in enumerate(settled.pack.usable.tolist()):
        if row in settled.reviewed:
            first_labels[index] = number_of.get(settled.reviewed[row].was, labels[index])
    return first_labels


def number_votes(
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
