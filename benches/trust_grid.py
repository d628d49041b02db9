"""The cells of `trust.py`: which images, which wrong labels, and what else is odd about the data."""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from trust_sets import BACKBONES, MAX_TWINS, TWINS, ImageSet

SIZES = (300, 3_000, 10_000)
PLANTED = ("none", "even 3%", "even 10%", "even 40%", "alike 3%", "alike 10%", "alike 40%")
CROWD = ("aggre", "worst")
TWISTS = ("copied", *TWINS, "two classes", "imbalance", "typos")
TWISTED = ((300, "none"), (300, "alike 10%"), (3_000, "even 3%"), (3_000, "even 40%"))
"""The sizes and noises that each twist is put on top of."""
COPIED_SHARE = 0.3
IMBALANCE = 50  # the largest class over the smallest
TYPO_SIZES = (1, 2, 4)


class Cell(NamedTuple):
    data: str
    backbone: str
    images: int
    noise: str
    twist: str = ""


class Problem(NamedTuple):
    sources: list[tuple[str, int]]
    """Each training image's view of its set, and its row there."""
    labels: np.ndarray
    true_labels: np.ndarray
    classes: int
    test_rows: np.ndarray
    test_labels: np.ndarray

    def features(self, image_set: ImageSet, backbone: str) -> np.ndarray:
        return np.stack([image_set.features(view, backbone)[row] for view, row in self.sources])

    def images(self, image_set: ImageSet) -> list[Any]:
        return [image_set.images(view)[row] for view, row in self.sources]


def cells(sets: dict[str, ImageSet]) -> Iterator[Cell]:
    """A set that is smaller than 3,000 images takes part whole in those cells."""
    for (name, image_set), backbone in product(sets.items(), BACKBONES):
        sizes = [size for size in SIZES if size <= max(len(image_set.train), 3_000)]
        for size, noise in product(sizes, [*PLANTED, *image_set.crowd_labels]):
            yield Cell(name, backbone, size, noise)
        for (size, noise), twist in product(TWISTED, TWISTS):
            yield Cell(name, backbone, size, noise, twist)


@cache
def look_alikes(image_set: ImageSet) -> list[tuple[int, int]]:
    """The classes in pairs, the most alike first, by the cosine of their mean DINOv2 features."""
    features = image_set.features("train", "DINOv2")
    labels = image_set.numbered(image_set.train.labels)
    means = np.stack([features[labels == label].mean(0) for label in np.unique(labels)])
    means -= means.mean(0)
    means /= np.linalg.norm(means, axis=1, keepdims=True)
    likeness = means @ means.T - 2 * np.eye(len(means))
    pairs = []
    for _ in range(len(means) // 2):
        first, second = divmod(int(likeness.argmax()), len(means))
        pairs.append((first, second))
        likeness[[first, second]] = -2
        likeness[:, [first, second]] = -2
    return pairs


def make_problem(cell: Cell, image_set: ImageSet, seed: int) -> Problem:
    """Cells that differ only in copies, twins or typos have the same first images and labels."""
    rng = np.random.default_rng([seed, cell.images])
    all_true = image_set.numbered(image_set.train.labels)
    test_labels = image_set.numbered(image_set.test.labels)
    classes = all_true.max() + 1
    partner = np.arange(classes)
    for first, second in look_alikes(image_set):
        partner[[first, second]] = second, first

    pool = np.arange(len(all_true))
    if cell.twist == "two classes":
        pair = np.sort(look_alikes(image_set)[seed])
        pool = pool[np.isin(all_true, pair)]
        test_labels = np.where(np.isin(test_labels, pair), test_labels == pair[1], -1)
        all_true = (all_true == pair[1]).astype(int)
        partner = np.array([1, 0])
        classes = 2
    elif cell.twist == "imbalance":
        pool = _thin_out(all_true, rng)
    else:
        pool = pool[: max(cell.images, MAX_TWINS)]
    rows = rng.permutation(pool)[: cell.images]
    true_labels = all_true[rows]
    if cell.noise in CROWD:
        labels = image_set.numbered(image_set.crowd_labels[cell.noise])[rows]
    else:
        labels = _plant(true_labels, cell.noise, partner, rng)

    if cell.twist == "typos":
        for size in TYPO_SIZES:
            misspelt = rng.choice(np.flatnonzero(np.bincount(labels) >= 2 * size))
            labels[rng.choice(np.flatnonzero(labels == misspelt), size, replace=False)] = classes
            classes += 1
    sources = [("train", row) for row in rows]
    originals = np.arange(len(rows))
    if cell.twist == "copied" or cell.twist in TWINS:
        view = cell.twist if cell.twist in TWINS else "train"
        repeated = originals if cell.twist in TWINS else originals[: round(COPIED_SHARE * len(rows))]
        sources += [(view, row) for row in rows[repeated]]
        originals = np.concatenate([originals, repeated])
    test_rows = np.flatnonzero(test_labels >= 0)
    return Problem(sources, labels[originals], true_labels[originals], int(classes), test_rows, test_labels[test_rows])


def _thin_out(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows whose classes shrink geometrically, from the largest one's size down."""
    sizes = np.bincount(labels)
    wanted = np.ceil(np.geomspace(sizes.max(), sizes.max() / IMBALANCE, len(sizes))).astype(int)
    by_size = np.argsort(-sizes, kind="stable")
    kept = [
        rng.permutation(np.flatnonzero(labels == label))[:count] for label, count in zip(by_size, wanted, strict=True)
    ]
    return np.concatenate(kept)


def _plant(true_labels: np.ndarray, noise: str, partner: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    labels = true_labels.copy()
    if noise == "none":
        return labels
    kind, percent = noise.split()
    changed = rng.permutation(len(labels))[: round(len(labels) * float(percent.rstrip("%")) / 100)]
    if kind == "alike":
        labels[changed] = partner[labels[changed]]
    else:
        labels[changed] = (labels[changed] + rng.integers(1, len(partner), len(changed))) % len(partner)
    return labels
