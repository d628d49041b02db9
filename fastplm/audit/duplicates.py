"""Find images that are the same picture, in time that grows with their number and not with its square."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.splits import Split
from ..loaders.base import spans

HASH_SIDE = 8  # pixels
COMPARE_SIDE = 32
MAX_BIT_DISTANCE = 8  # of 64
NEIGHBOURS = 4
MAX_CANDIDATES = 20_000
MIN_CORRELATION = 0.99  # any higher misses rescaled, recompressed copies
MAX_MEAN_DIFFERENCE = 16  # levels of 255; the same garment in another shade is another picture


class Duplicate(NamedTuple):
    train_index: int
    other_index: int
    in_test: bool
    """Whether `other_index` counts test images rather than training images."""
    exact: bool


def find_duplicates(train: Split, test: Split | None) -> list[Duplicate]:
    """Pairs that disagree in label, or that cross into the test set."""
    splits = [train, test] if test else [train]
    count = len(train.labels)
    labels = np.concatenate([split.labels for split in splits])
    hashes = np.concatenate([_hash(split) for split in splits])
    first, second = _close_pairs(hashes)
    matters = (first < count) & ((second >= count) | (labels[first] != labels[second]))
    first = first[matters]
    second = second[matters]
    closest = np.argsort(np.bitwise_count(hashes[first] ^ hashes[second]), kind="stable")[:MAX_CANDIDATES]
    first = first[closest]
    second = second[closest]

    found = []
    for other, offset in zip(splits, (0, count), strict=False):
        within = (second >= offset) & (second < offset + len(other.labels))
        left = first[within]
        right = second[within] - offset
        for span in spans(len(left), 512):
            a = train.read(left[span])
            b = other.read(right[span])
            for row in np.flatnonzero(_same_picture(a, b)):
                exact = np.array_equal(a[row], b[row])
                found.append(Duplicate(int(left[span][row]), int(right[span][row]), other is test, exact))
    return found


def _shrink(pixels: np.ndarray, side: int) -> Tensor:
    planes = torch.from_numpy(pixels).permute(0, 3, 1, 2)
    return F.interpolate(planes, min(side, planes.shape[2]), mode="bilinear", antialias=True).flatten(1).float()


def _hash(split: Split) -> np.ndarray:
    """Signs of 64 random projections (Charikar, 2002): similar pictures differ in few bits."""
    hashes = []
    for span in spans(len(split.labels), max(1, 2**21 // split.loader.pack.side**2)):
        small = _shrink(split.read(span), HASH_SIDE)
        planes = torch.randn(small.shape[1], 64, generator=torch.Generator().manual_seed(0))
        bits = (small - small.mean(1, keepdim=True)) @ planes > 0
        hashes.append(np.packbits(bits.numpy(), axis=1).view(np.uint64)[:, 0])
    return np.concatenate(hashes)


def _close_pairs(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort by each of eight rotations of the hash, and compare neighbours. The lower index comes first."""
    codes = []
    for shift in range(0, 64, 8):
        order = np.argsort(hashes << shift | hashes >> (64 - shift) % 64)
        ranked = hashes[order]
        for gap in range(1, NEIGHBOURS + 1):
            close = np.bitwise_count(ranked[:-gap] ^ ranked[gap:]) <= MAX_BIT_DISTANCE
            a = order[:-gap][close]
            b = order[gap:][close]
            codes.append(np.minimum(a, b) * len(hashes) + np.maximum(a, b))
    ordered = np.sort(np.concatenate(codes))
    return np.divmod(ordered[np.diff(ordered, prepend=-1) > 0], len(hashes))


def _same_picture(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    a = _shrink(first, COMPARE_SIDE)
    b = _shrink(second, COMPARE_SIDE)
    correlation = F.cosine_similarity(a - a.mean(1, keepdim=True), b - b.mean(1, keepdim=True))
    difference = (a - b).abs().mean(1)
    return ((difference == 0) | ((correlation >= MIN_CORRELATION) & (difference <= MAX_MEAN_DIFFERENCE))).numpy()
