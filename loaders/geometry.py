"""Where to cut. A view draws boxes for a whole epoch, and every loader applies the same boxes."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np


@dataclass(frozen=True)
class Boxes:
    corners: np.ndarray
    """[N, K, 2]: top and left of each image's K squares, in the stored image after padding."""
    flips: np.ndarray
    """[N]: whether an image's squares are mirrored."""
    side: int
    size: int
    """Squares of `side` pixels are resized to `size`."""
    pad: int = 0
    """Black pixels added around the stored image."""

    def __getitem__(self, span: slice) -> "Boxes":
        return replace(self, corners=self.corners[span], flips=self.flips[span])


class View(Protocol):
    def boxes(self, count: int, stored: int, rng: np.random.Generator) -> Boxes:
        """Boxes for `count` images that are `stored` pixels wide."""


@dataclass(frozen=True)
class RandomCrop:
    """For training: a square at a random place, mirrored half of the time."""

    size: int
    pad: int = 0
    flip: bool = True

    def boxes(self, count: int, stored: int, rng: np.random.Generator) -> Boxes:
        side = min(self.size, stored)
        corners = rng.integers(0, stored + 2 * self.pad - side + 1, (count, 1, 2))
        return Boxes(corners, (rng.random(count) < 0.5) & self.flip, side, self.size, self.pad)


@dataclass(frozen=True)
class CenterCrop:
    """For evaluation."""

    size: int

    def boxes(self, count: int, stored: int, rng: np.random.Generator) -> Boxes:
        side = min(self.size, stored)
        return _fixed(np.full((1, 2), _centre(stored, side)), count, side, self.size)


@dataclass(frozen=True)
class FiveCrop:
    """For part labels: five squares of `part` pixels from the evaluation view, each resized to `size`."""

    size: int
    part: int

    def boxes(self, count: int, stored: int, rng: np.random.Generator) -> Boxes:
        if not 0 < self.part <= self.size <= stored:
            raise ValueError(f"{self} needs 0 < part <= size <= {stored}, the pack's side.")
        return _fixed(_centre(stored, self.size) + five_corners(self.size, self.part), count, self.part, self.size)


@dataclass(frozen=True)
class RandomParts(FiveCrop):
    """For part labels: like `FiveCrop`, with the squares at random places."""

    def boxes(self, count: int, stored: int, rng: np.random.Generator) -> Boxes:
        corners = _centre(stored, self.size) + rng.integers(0, self.size - self.part + 1, (count, 5, 2))
        return replace(super().boxes(count, stored, rng), corners=corners)


def five_corners(whole: int, part: int) -> np.ndarray:
    """[5, 2]: top left, top right, bottom left, bottom right, centre."""
    far = whole - part
    middle = _centre(whole, part)
    return np.array([(0, 0), (0, far), (far, 0), (far, far), (middle, middle)])


def _centre(whole: int, part: int) -> int:
    return round((whole - part) / 2)  # rounds an odd margin as torchvision does


def _fixed(corners: np.ndarray, count: int, side: int, size: int) -> Boxes:
    return Boxes(np.broadcast_to(corners, (count, *corners.shape)), np.zeros(count, bool), side, size)
