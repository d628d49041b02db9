"""Find copies and variants of one picture, in time that grows with the images and not with their square.

Twins share a label, right or wrong, so one must never vouch for another. Missing a twin costs more than taking two
merely similar images for twins, so each pair of mutual nearest neighbours counts too.
"""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

LEAF = 2048  # images that are all compared with each other
TREES = 2  # each cuts the images into leaves anew, since a cut may part two twins
NEIGHBOURS = 24
CLOSE = 0.35  # of the distance to the last of those neighbours
NEXT_FEW = 6
STANDS_OUT = 0.6
SAME = 1e-4  # 1 - cosine; copies differ by rounding at most
MIN_MERGED_GROUPS = 32
MIN_GROUPS = 5
"""Groups grow only so far that a class of the average size is left this many, or a tight class would be one group."""


def find_twins(features: Tensor, classes: int, only_clear: bool = False) -> np.ndarray:
    """features [N, D] -> each image's group [N].

    `only_clear` leaves out the mutual nearest neighbours, which would chain a user's own groups into one.
    """
    count = len(features)
    if count < 2:
        return np.arange(count)
    mean = features.mean(0)
    generator = torch.Generator().manual_seed(0)
    edges = []
    for _ in range(TREES if count > LEAF else 1):
        for rows in _leaves(features, torch.arange(count, device=features.device), generator):
            edges.append(_close_pairs(F.normalize(features[rows] - mean), rows, only_clear))
    first, second, distances = (torch.cat(column).cpu().numpy() for column in zip(*edges, strict=True))

    are_copies = distances < SAME
    copies = _components(count, first[are_copies], second[are_copies])
    others = np.flatnonzero(~are_copies)
    closest_first = others[np.argsort(distances[others], kind="stable")]
    largest = np.clip(copies.max() // (MIN_GROUPS * classes), 2, NEIGHBOURS)
    return _join_up_to(largest, copies.max() + 1, copies[first[closest_first]], copies[second[closest_first]])[copies]


def nearest_pairs(features: Tensor) -> np.ndarray:
    """[P, 2], the lower number first: the images whose nearest neighbour is much nearer than the next few."""
    mean = features.mean(0)
    generator = torch.Generator().manual_seed(0)
    pairs = [np.zeros((0, 2), np.int64)]
    for _ in range(TREES if len(features) > LEAF else 1):
        for rows in _leaves(features, torch.arange(len(features), device=features.device), generator):
            directions = F.normalize(features[rows] - mean)
            nearest = (directions @ directions.T).fill_diagonal_(-1).topk(min(NEXT_FEW, len(rows)), 1)
            stands_out = 1 - nearest.values[:, 0] < STANDS_OUT * (1 - nearest.values[:, -1])
            pairs.append(torch.stack([rows, rows[nearest.indices[:, 0]]], 1)[stands_out].cpu().numpy())
    return np.unique(np.sort(np.concatenate(pairs), 1), axis=0)


def merge_groups(twins: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """The user's groups [N], joined where twins [N] link them; but not so far that they would chain into a few."""
    if groups is None:
        return twins
    _, groups = np.unique(groups, return_inverse=True)
    _, first_twins, twin_of = np.unique(twins, return_index=True, return_inverse=True)
    links = np.unique(np.stack([groups, groups[first_twins][twin_of]], 1), axis=0)
    links = links[links[:, 0] != links[:, 1]]
    count = groups.max() + 1
    return _join_up_to(max(2, count // MIN_MERGED_GROUPS), count, links[:, 0], links[:, 1])[groups]


def thumbnail_features(pixels: Tensor) -> Tensor:
    """[B, C, H, W] -> [B, D], alike for a picture, a resized copy and a mirror image."""
    left, right = F.interpolate(pixels, 8, mode="bilinear", antialias=True).chunk(2, 3)
    right = right.flip(3)
    return torch.cat([left + right, (left - right).abs()], 1).flatten(1)


def _leaves(features: Tensor, rows: Tensor, generator: torch.Generator) -> Iterator[Tensor]:
    """Halve the images along the line between two of them, again and again."""
    if len(rows) <= LEAF:
        yield rows
        return
    ends = features[rows[torch.randint(len(rows), (2,), generator=generator)]]
    places = torch.cat([features[piece] @ (ends[0] - ends[1]) for piece in rows.split(LEAF)])
    for half in rows[places.argsort(stable=True)].chunk(2):
        yield from _leaves(features, half, generator)


def _close_pairs(directions: Tensor, rows: Tensor, only_clear: bool) -> tuple[Tensor, Tensor, Tensor]:
    cosines = (directions @ directions.T).fill_diagonal_(-1)
    nearest = cosines.topk(min(NEIGHBOURS, len(rows) - 1), 1)
    distances = 1 - nearest.values
    are_close = (distances < CLOSE * distances[:, -1:]) | (distances < SAME)
    if not only_clear:
        are_close[:, 0] |= nearest.indices[nearest.indices[:, 0], 0] == torch.arange(len(rows), device=rows.device)
    images, ranks = torch.where(are_close)
    return rows[images], rows[nearest.indices[images, ranks]], distances[images, ranks]


def _components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    links = coo_array((np.ones(len(first), bool), (first, second)), (count, count))
    return connected_components(links, directed=False)[1].astype(np.int64)


def _join_up_to(largest: int, count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Follow the links in order, except those that would make a group larger than `largest`."""
    linked = np.union1d(first, second).tolist()
    groups = DisjointSet(linked)
    for one, other in zip(first.tolist(), second.tolist(), strict=True):
        if groups.subset_size(one) + groups.subset_size(other) <= largest:
            groups.merge(one, other)
    group_of = np.arange(count)
    group_of[linked] = [groups[member] for member in linked]
    return group_of
