"""issues.csv: what is wrong with the data, other than the training labels."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor

from ..audit.duplicates import Duplicate, find_duplicates
from ..audit.outliers import Typical
from ..audit.pixels import Impressions, look_at
from ..data.splits import UNKNOWN, Data, Split
from ..job import Outcome
from ..out_of_sample.folds import MIN_EXAMPLES
from .tables import ISSUE_KINDS, ISSUES_SCHEMA

SURE_OF_ANOTHER = 0.9
UNLIKELY_LABEL = 0.02
"""A test label is suspect if the model is that sure of another class, and gives the label less than this."""


class Answers(NamedTuple):
    """The final model's, for the images of one split."""

    predicted: np.ndarray
    confidence: np.ndarray
    p_label: np.ndarray
    features: Tensor


class Issue(NamedTuple):
    path: str
    split: str
    issue: str
    score: float
    """Higher is clearer, within one kind."""
    other: str = ""


class AllImages:
    """Every split's images in a row, the training images first."""

    def __init__(self, splits: dict[str, Split]) -> None:
        self.splits = splits
        self.starts = np.cumsum([0, *(len(split.labels) for split in splits.values())])
        self.labels = np.concatenate([split.labels for split in splits.values()])

    def name(self, number: int) -> tuple[str, str]:
        """Its path and split."""
        place = int(np.searchsorted(self.starts, number, "right")) - 1
        split = list(self.splits)[place]
        return self.splits[split].paths[number - self.starts[place]], split

    def read(self, numbers: np.ndarray) -> np.ndarray:
        pack = self.splits["train"].loader.pack
        pixels = np.empty((len(numbers), pack.side, pack.side, pack.channels), np.uint8)
        for split, start in zip(self.splits.values(), self.starts, strict=False):
            within = (numbers >= start) & (numbers < start + len(split.labels))
            if within.any():
                pixels[within] = split.read(numbers[within] - start)
        return pixels


def find_issues(
    data: Data, outcome: Outcome, answers: dict[str, Answers], features: Tensor | None, typical: Typical
) -> tuple[pa.Table, bool]:
    """The table, and whether blank images make up a class. `features` are in the order of `AllImages`."""
    images = AllImages(data.all_splits())
    seen = Impressions(*map(np.concatenate, zip(*map(look_at, images.splits.values()), strict=True)))
    found = [
        *_copies(images, find_duplicates(images.read, seen, features)),
        *_poor_pictures(images, seen),
        *_of_training_images(data, outcome),
        *_of_other_images(data, answers, typical),
    ]
    found.sort(key=lambda issue: (ISSUE_KINDS.index(issue.issue), -issue.score))
    labels = data.train.labels
    knows_blank = (2 * np.bincount(labels, seen.is_blank[: len(labels)]) > np.bincount(labels)).any()
    return pa.Table.from_pylist([issue._asdict() for issue in found], ISSUES_SCHEMA), bool(knows_blank)


def _copies(images: AllImages, duplicates: list[Duplicate]) -> Iterator[Issue]:
    """The first of a set of copies is no duplicate, so that dropping all duplicates leaves one."""
    likeness: dict[int, float] = {}
    sets = DisjointSet()
    for first, second, own in sorted(duplicates, key=lambda pair: pair.likeness):
        likeness |= {first: own, second: own}
        sets.add(first)
        sets.add(second)
        sets.merge(first, second)
    for members in map(sorted, sets.subsets()):
        in_training = [number for number in members if number < images.starts[1]]
        one_of_each_label = {images.labels[number]: number for number in reversed(in_training)}
        for number in members:
            path, split = images.name(number)
            rivals = [other for label, other in one_of_each_label.items() if label != images.labels[number]]
            if split == "train" and rivals:
                yield Issue(path, split, "conflict", likeness[number], images.name(rivals[0])[0])
            elif number != members[0]:
                kind = "leak" if split in ("test", "val") and in_training else "duplicate"
                yield Issue(path, split, kind, likeness[number], images.name(members[0])[0])


def _poor_pictures(images: AllImages, seen: Impressions) -> Iterator[Issue]:
    for number in np.flatnonzero(seen.is_blank).tolist():
        yield Issue(*images.name(number), "blank", 1 - seen.contrast[number] / 255)
    blur = seen.blur()
    for number in np.flatnonzero(blur).tolist():
        yield Issue(*images.name(number), "blurry", blur[number])


def _of_training_images(data: Data, outcome: Outcome) -> Iterator[Issue]:
    assert outcome.findings
    train = data.train
    outliers = outcome.findings.outliers
    strangeness = outliers.strangeness.cpu().numpy()
    for index in np.flatnonzero(outliers.is_outlier.cpu().numpy()).tolist():
        yield Issue(train.paths[index], "train", "outlier", strangeness[index])
    sizes = np.bincount(train.labels)[train.labels]
    for index in np.flatnonzero(sizes <= MIN_EXAMPLES).tolist():
        yield Issue(train.paths[index], "train", "rare class", 1 / sizes[index], data.classes[train.labels[index]])


def _of_other_images(data: Data, answers: dict[str, Answers], typical: Typical) -> Iterator[Issue]:
    """An image that is foreign gets no suggestion."""
    for name, split in data.beside_training().items():
        own = answers[name]
        is_foreign = np.concatenate([(typical.strangeness(piece) > 1).cpu() for piece in own.features.split(4096)])
        is_suspect = (own.confidence >= SURE_OF_ANOTHER) & (own.p_label < UNLIKELY_LABEL) & (split.labels != UNKNOWN)
        for index, path in enumerate(split.paths):
            suggestion = data.classes[own.predicted[index]]
            if name == "unlabelled":
                score, other = (0, "") if is_foreign[index] else (own.confidence[index], suggestion)
                yield Issue(path, name, "unlabelled", score, other)
            elif is_suspect[index] and not is_foreign[index]:
                yield Issue(path, name, "test label", own.confidence[index], suggestion)
