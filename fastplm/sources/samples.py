"""The one table that every source becomes."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import InputError


def normalise_label(label: str) -> str:
    """macOS stores folder names decomposed, while tables hold them composed, and pasted text has hard spaces."""
    return unicodedata.normalize("NFC", label).replace("\xa0", " ")


def order_classes(labels: Iterable[str]) -> list[str]:
    """Numbered classes go by value, so that class 10 is row 10 of T and output 10 of the model."""
    names = sorted(set(labels))
    return sorted(names, key=int) if all(re.fullmatch("-?[0-9]{1,18}", name) for name in names) else names


@dataclass
class Samples:
    paths: list[str]
    """As the user wrote them, or relative to their folder; positions, for arrays."""
    labels: list[str]
    images: Any
    """What `build_pack` takes: a list of image sources, or one array."""
    skipped: list[tuple[str, str]] = field(default_factory=list)
    """Path and reason of each entry that is not in the table."""
    classes: list[str] | None = None
    """The class list, where a public layout fixes it."""
    groups: list[str] | None = None
    """Each image's cell of --group-column."""

    def __post_init__(self) -> None:
        spelling = {label: normalise_label(label) for label in set(self.labels)}
        self.labels = [spelling[label] for label in self.labels]

    def __len__(self) -> int:
        return len(self.paths)

    def take(self, rows: Sequence[int]) -> "Samples":
        images = self.images[list(rows)] if isinstance(self.images, np.ndarray) else [self.images[row] for row in rows]
        paths = [self.paths[row] for row in rows]
        labels = [self.labels[row] for row in rows]
        groups = None if self.groups is None else [self.groups[row] for row in rows]
        return Samples(paths, labels, images, list(self.skipped), self.classes, groups)

    def labelled(self, name: object) -> "Samples":
        """Move rows without a label to `skipped`; some must remain."""
        kept = self
        if "" in self.labels:
            kept = self.take([row for row, label in enumerate(self.labels) if label])
            kept.skipped += [
                (path, "no label") for path, label in zip(self.paths, self.labels, strict=True) if not label
            ]
        if not kept.paths:
            raise InputError(f"Found no labelled images in {name}. Give a folder of class folders, or a table.")
        return kept


@dataclass
class Splits:
    train: Samples
    val: Samples | None = None
    test: Samples | None = None

    def by_name(self) -> dict[str, Samples]:
        """The splits that are there."""
        return {name: samples for name, samples in vars(self).items() if samples is not None}
