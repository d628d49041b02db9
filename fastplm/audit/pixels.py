"""What each image's pixels alone say, from one pass over the pack: a hash, its contrast and its sharpness."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.splits import Split
from ..loaders.base import spans

HASH_SIDE = 8  # pixels
SHARPNESS_SIDES = (128, 32)  # the second is for small images, which the pack has enlarged
BLANK_CONTRAST = 8  # levels of 255, between an image's lightest and darkest spot
BLURRY_SHARE = 0.5  # of the median sharpness
BLURRY_DEVIATIONS = 4


class Impressions(NamedTuple):
    hashes: np.ndarray
    """Signs of 64 random projections (Charikar, 2002): similar pictures differ in few bits."""
    mirrored_hashes: np.ndarray
    contrast: np.ndarray
    sharpness: np.ndarray
    """[N, sides]: second differences over first ones, which depends neither on contrast nor on how much is shown."""

    @property
    def is_blank(self) -> np.ndarray:
        return self.contrast < BLANK_CONTRAST

    def blur(self) -> np.ndarray:
        """How many times less sharp than usual each blurry image is, and 0 for the others."""
        if self.is_blank.all():
            return np.zeros(len(self.hashes))
        logs = np.log(self.sharpness + 1e-6)
        shown = logs[~self.is_blank]
        median = np.median(shown, 0)
        deviation = 1.48 * np.median(np.abs(shown - median), 0)
        limit = median - np.clip(BLURRY_DEVIATIONS * deviation, -np.log(BLURRY_SHARE), 1)
        return np.where((logs < limit).any(1) & ~self.is_blank, np.exp(median - logs).max(1), 0)


def shrink(pixels: np.ndarray, side: int) -> Tensor:
    """uint8 [B, S, S, C] -> uint8 [B, C, at most `side`, the same]."""
    planes = torch.from_numpy(pixels).permute(0, 3, 1, 2)
    return F.interpolate(planes, side, mode="bilinear", antialias=True) if planes.shape[2] > side else planes


def contrast_of(pixels: np.ndarray) -> np.ndarray:
    """uint8 [B, S, S, C] -> [B]. Shrinking averages a sensor's noise away."""
    small = shrink(pixels, 32).contiguous().flatten(2)
    return (small.amax(2) - small.amin(2)).amax(1).numpy()


def look_at(split: Split) -> Impressions:
    pieces = []
    for span in spans(len(split.labels), max(1, 2**20 // split.loader.pack.side**2)):
        pixels = split.read(span)
        small = shrink(pixels, HASH_SIDE).float()
        sharpness = np.stack([_sharpness(pixels, side) for side in SHARPNESS_SIDES], 1)
        pieces.append((_hash(small), _hash(small.flip(3)), contrast_of(pixels), sharpness))
    return Impressions(*map(np.concatenate, zip(*pieces, strict=True)))


def _hash(small: Tensor) -> np.ndarray:
    values = small.flatten(1)
    planes = torch.randn(values.shape[1], 64, generator=torch.Generator().manual_seed(0))
    bits = (values - values.mean(1, keepdim=True)) @ planes > 0
    return np.packbits(bits.numpy(), axis=1).view(np.uint64)[:, 0]


def _sharpness(pixels: np.ndarray, side: int) -> np.ndarray:
    planes = shrink(pixels, side)
    green = planes[:, planes.shape[1] // 2].float()
    first = [green.diff(dim=axis) for axis in (1, 2)]
    second = [steps.diff(dim=axis) for axis, steps in enumerate(first, 1)]
    fine, coarse = (sum(steps.flatten(1).norm(dim=1).square() for steps in kind) for kind in (second, first))
    return (fine / (coarse + torch.tensor(1.0))).sqrt().numpy()
