"""A run's data, ready to train on."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..loaders import Loader
from ..sources.corrections import Decision

UNKNOWN = -1
"""The label of a validation or test image whose class has no training images."""


@dataclass
class Split:
    paths: list[str]
    labels: np.ndarray
    """Paths and labels are those of the usable images, in the pack's order."""
    loader: Loader
    groups: np.ndarray | None = None
    """From --group-column: images that belong together share a number."""
    first_labels: np.ndarray | None = None
    """Where a person has reviewed an image, its label before that; and else -1."""
    votes: np.ndarray | None = None
    """[3, V]: the image, label and annotator of each vote, where images have several labels."""
    sources: Any = ()
    """For each row of the pack, what it was made from."""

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
    unlabelled: Split | None
    skipped: list[tuple[str, str]]
    """The path and reason of each entry that is not used."""
    fingerprint: str
    """Of the files' places and times, and the labels."""
    digest: str
    """Of the images themselves, their names and the labels."""
    given_transition: np.ndarray | None
    planted: Planted | None
    decisions: dict[str, Decision]
    annotators: list[str]

    def beside_training(self) -> dict[str, Split]:
        splits = {"val": self.val, "test": self.test, "unlabelled": self.unlabelled}
        return {name: split for name, split in splits.items() if split is not None}

    def all_splits(self) -> dict[str, Split]:
        return {"train": self.train, **self.beside_training()}
