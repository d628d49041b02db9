"""Find images that belong to no class.

A few foreign images lie far from all others, but many lie close to each other. What marks both is the distance from the
typical images: those whose label their neighbours bear out. Among foreign images, labels agree only by chance.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..loaders.base import spans

REFERENCES = 4096
REFERENCES_PER_CLASS = 8
MAX_REFERENCES = 16_384
NEIGHBOURS = 12
NEAREST = 3  # typical images, whose mean distance counts
MIN_IMAGES = 50
MIN_AGREEMENT = 0.1
"""Beyond chance. If neighbours agree less, the features say too little about the classes to call anything foreign."""
TYPICAL_AGREEMENT = 0.45  # of that of the better-ordered half of the images
FENCE = 2.5
"""An image is foreign if it lies this many spreads beyond the median distance. The spread is up to the ninth decile."""
ROWS_AT_ONCE = 1024


class Typical(NamedTuple):
    """Images that surely belong, and how far from them others lie."""

    directions: Tensor
    """[R, D]"""
    limit: Tensor
    """The distance from which an image is foreign."""

    def strangeness(self, features: Tensor) -> Tensor:
        """[N], above 1 for a foreign image."""
        return _distances(F.normalize(features) @ self.directions.T) / self.limit


class Outliers(NamedTuple):
    strangeness: Tensor
    """[N]"""
    is_outlier: Tensor
    typical_rows: Tensor

    @classmethod
    def none(cls, labels: Tensor) -> "Outliers":
        nowhere = torch.zeros_like(labels, dtype=torch.bool)
        return cls(nowhere.float(), nowhere, torch.arange(len(labels), device=labels.device))


def find_outliers(features: Tensor, labels: Tensor, twins: np.ndarray) -> Outliers:
    """features [N, D], labels [N], and groups of images [N] that must not vouch for each other."""
    count = len(features)
    groups = torch.as_tensor(twins, device=labels.device)
    references = _references(labels)
    if len(references) < MIN_IMAGES:
        return Outliers.none(labels)
    directions = F.normalize(features[references])

    def cosines(rows: slice | Tensor) -> Tensor:
        found = F.normalize(features[rows]) @ directions.T
        return found.masked_fill_(groups[rows, None] == groups[references], -1)

    neighbours = torch.cat([cosines(rows).topk(NEIGHBOURS, 1).indices for rows in references.split(ROWS_AT_ONCE)])
    is_typical = _is_typical(labels[references], neighbours)
    if is_typical.sum() < NEIGHBOURS:
        return Outliers.none(labels)

    distances = features.new_empty(count)
    is_supported = torch.zeros_like(labels, dtype=torch.bool)
    for rows in spans(count, ROWS_AT_ONCE):
        found = cosines(rows)
        distances[rows] = _distances(found[:, is_typical])
        is_supported[rows] = (labels[references][found.topk(2, 1).indices] == labels[rows, None]).all(1)
    strangeness = distances / _limit(distances[references[is_typical]])
    is_judged = _have_typical_images(labels, labels[references[is_typical]])
    return Outliers(strangeness, (strangeness > 1) & is_judged & ~is_supported, references[is_typical])


def describe_typical(features: Tensor, groups: Tensor) -> Typical:
    """From the features [R, D] of images that belong, and their groups of twins [R]."""
    directions = F.normalize(features)
    among_themselves = (directions @ directions.T).masked_fill_(groups[:, None] == groups, -1)
    return Typical(directions, _limit(_distances(among_themselves)))


def _distances(cosines: Tensor) -> Tensor:
    return 1 - cosines.topk(min(NEAREST, cosines.shape[1]), 1).values.mean(1)


def _quantile(values: Tensor, share: float) -> Tensor:
    """torch's own needs float64, which some devices lack."""
    return values.sort().values[round(share * (len(values) - 1))]


def _limit(distances: Tensor) -> Tensor:
    median = _quantile(distances, 0.5)
    return (median + FENCE * (_quantile(distances, 0.9) - median)).clamp_min(1e-3)


def _references(labels: Tensor) -> Tensor:
    """Some of every class, and then a random sample."""
    host_labels = labels.cpu().numpy()
    shuffled = np.random.default_rng(0).permutation(len(labels))
    by_class = shuffled[np.argsort(host_labels[shuffled], kind="stable")]
    ranks = np.empty(len(labels), int)
    ranks[by_class] = np.arange(len(labels)) - np.searchsorted(host_labels[by_class], host_labels[by_class])
    order = shuffled[np.argsort(np.minimum(ranks[shuffled], REFERENCES_PER_CLASS), kind="stable")]
    wanted = np.clip((ranks < REFERENCES_PER_CLASS).sum(), REFERENCES, MAX_REFERENCES)
    return torch.as_tensor(order[:wanted], device=labels.device)


def _is_typical(labels: Tensor, neighbours: Tensor) -> Tensor:
    """A mask [R], from each reference's nearest others [R, K]."""
    shares = torch.bincount(labels) / len(labels)
    sizes = torch.bincount(labels)[labels]
    agrees = labels[neighbours] == labels[:, None]
    possible = torch.arange(NEIGHBOURS, device=labels.device) < (sizes[:, None] - 1)  # a small class has few to offer
    own = ((agrees & possible).sum(1) / possible.sum(1).clamp_min(1) - shares[labels]) / (1 - shares[labels] + 1e-6)
    around = own[neighbours].mean(1)
    usual = _quantile(around, 0.75)
    return (usual >= MIN_AGREEMENT) & (around >= TYPICAL_AGREEMENT * usual) & (own > 0)


def _have_typical_images(labels: Tensor, typical_labels: Tensor) -> Tensor:
    """Nothing is known of a class without any, so its images are left alone."""
    return (torch.bincount(typical_labels, minlength=int(labels.max()) + 1) >= NEAREST)[labels]
