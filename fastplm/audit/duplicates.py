"""Find images that are the same picture, in time that grows with their number and not with its square.

Hashes propose copies and mirror images, and features propose crops. The pixels then decide.
"""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..loaders.base import spans
from .pixels import Impressions, shrink
from .twins import nearest_pairs

COMPARE_SIDE = 32
MAX_BIT_DISTANCE = 8  # of 64
NEIGHBOURS = 4
CANDIDATES_EACH = 2
MIN_CORRELATION = 0.99  # any higher misses rescaled, recompressed copies
MIN_DETAIL_CORRELATION = 0.97
MAX_MEAN_DIFFERENCE = 16  # levels of 255; the same garment in another shade is another picture
CROP_SIDES = range(20, COMPARE_SIDE + 1)
MAX_STRETCH = 4  # pixels between a crop's width and height
MIN_CROP_CORRELATION = 0.9
HOPEFUL_CORRELATION = 0.6  # on a coarse search, for a fine one to follow
PAIRS_AT_ONCE = 512

Read = Callable[[np.ndarray], np.ndarray]
"""From the numbers of some images to their pixels."""


class Duplicate(NamedTuple):
    first: int
    second: int
    """The higher number."""
    likeness: float
    """1 for an exact copy."""


def find_duplicates(read: Read, seen: Impressions, features: Tensor | None) -> list[Duplicate]:
    """Every copy is paired with at least one other. Blank images are left out."""
    found: dict[tuple[int, int], float] = {}

    def confirm(pairs: np.ndarray, compare: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> None:
        is_new = np.array([(first, second) not in found for first, second in pairs.tolist()], bool)
        pairs = pairs[is_new & ~seen.is_blank[pairs].any(1)]
        for span in spans(len(pairs), PAIRS_AT_ONCE):
            likeness = compare(read(pairs[span, 0]), read(pairs[span, 1]))
            found.update(
                (tuple(pair), own) for pair, own in zip(pairs[span].tolist(), likeness.tolist(), strict=True) if own
            )

    confirm(_close_pairs(seen), _copy_likeness)
    if features is not None:
        confirm(nearest_pairs(features), _crop_likeness)
    return [Duplicate(*pair, likeness) for pair, likeness in sorted(found.items())]


def _close_pairs(seen: Impressions) -> np.ndarray:
    """[P, 2]. Sort by each of eight rotations of the hash, and compare neighbours. Each image keeps its closest."""
    count = len(seen.hashes)
    hashes = np.concatenate([seen.hashes, seen.mirrored_hashes])
    codes = []
    for shift in range(0, 64, 8):
        order = np.argsort(hashes << shift | hashes >> (64 - shift) % 64, kind="stable")
        ranked = hashes[order]
        for gap in range(1, NEIGHBOURS + 1):
            distances = np.bitwise_count(ranked[:-gap] ^ ranked[gap:])
            close = np.flatnonzero(distances <= MAX_BIT_DISTANCE)
            first, second = np.sort([order[close] % count, order[close + gap] % count], 0)
            codes.append((((second * (MAX_BIT_DISTANCE + 1)) + distances[close]) * count + first)[first != second])
    ordered = np.sort(np.concatenate(codes))
    ordered = ordered[np.diff(ordered, prepend=-1) > 0]
    second = ordered // count // (MAX_BIT_DISTANCE + 1)
    is_among_closest = np.arange(len(second)) - np.searchsorted(second, second) < CANDIDATES_EACH
    return np.stack([ordered % count, second], 1)[is_among_closest]


def _correlation(first: Tensor, second: Tensor) -> Tensor:
    centred = [values.flatten(1) - values.flatten(1).mean(1, keepdim=True) for values in (first, second)]
    return F.cosine_similarity(centred[0], centred[1])


def _detail(planes: Tensor) -> Tensor:
    """[B, C, H, W] -> [B, 1, H, W]. Two garments on one background differ in this, and two copies do not."""
    grey = planes.float().mean(1, keepdim=True)
    return grey - F.avg_pool2d(grey, 5, 1, 2, count_include_pad=False)


def _copy_likeness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each pair; 0 unless one is a copy or a mirror image of the other."""
    left = shrink(first, COMPARE_SIDE).float()
    right = shrink(second, COMPARE_SIDE).float()
    likeness = torch.zeros(len(left))
    for turned in (right, right.flip(3)):
        rows = torch.where(_correlation(left, turned) >= MIN_CORRELATION)[0]
        if len(rows):
            detail = _correlation(_detail(left[rows]), _detail(turned[rows]))
            is_same_shade = (left[rows] - turned[rows]).abs().mean((1, 2, 3)) <= MAX_MEAN_DIFFERENCE
            likeness[rows] = likeness[rows].maximum(detail * (is_same_shade & (detail >= MIN_DETAIL_CORRELATION)))
    return np.where((first == second).all((1, 2, 3)), 1, likeness.clamp_max(0.999).numpy())


def _crop_likeness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each pair; 0 unless one shows a part of the other, mirrored or not."""
    left, right = (shrink(pixels, 2 * COMPARE_SIDE).float().mean(1, keepdim=True) for pixels in (first, second))
    wholes = torch.cat([left, left, right, right])
    parts = torch.cat([right, right.flip(3), left, left.flip(3)])
    wholes = _detail(F.interpolate(wholes, COMPARE_SIDE, mode="bilinear", antialias=True))
    spectra = torch.fft.rfft2(wholes)
    energies = F.pad(wholes.square().cumsum(2).cumsum(3), (1, 0, 1, 0))

    def best_match(rows: Tensor, height: int, width: int) -> Tensor:
        """The highest correlation of the part, at this size, with any place in the whole."""
        part = _detail(F.interpolate(parts[rows], (height, width), mode="bilinear", antialias=True))[..., 2:-2, 2:-2]
        tall, wide = part.shape[2:]
        products = torch.fft.irfft2(spectra[rows] * torch.fft.rfft2(part, wholes.shape[2:]).conj(), wholes.shape[2:])
        sums = energies[rows]
        local = (
            sums[..., tall:, wide:] - sums[..., :-tall, wide:] - sums[..., tall:, :-wide] + sums[..., :-tall, :-wide]
        )
        norms = (local.clamp_min(1) * part.square().sum((2, 3), keepdim=True).clamp_min(1)).sqrt()
        return (products[..., : local.shape[2], : local.shape[3]] / norms).amax((1, 2, 3))

    everything = torch.arange(len(wholes))
    best = torch.stack([best_match(everything, side, side) for side in CROP_SIDES[::2]]).amax(0)
    hopeful = torch.where(best >= HOPEFUL_CORRELATION)[0]
    for height, width in product(CROP_SIDES, CROP_SIDES) if len(hopeful) else ():
        if abs(height - width) <= MAX_STRETCH:
            best[hopeful] = best[hopeful].maximum(best_match(hopeful, height, width))
    best = best.view(4, -1).amax(0).clamp_max(0.999)
    return (best * (best >= MIN_CROP_CORRELATION)).numpy()
