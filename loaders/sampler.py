"""The order in which every loader reads: shuffled, class-balanced and sharded."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Sampler:
    indices: np.ndarray
    """The images to draw from."""
    seed: int = 0
    balance_by: np.ndarray | None = None
    """Labels by image index. Each epoch then draws from every class as many images as the rarest has."""
    multiple_of: int = 1
    """Drop the end of an epoch that does not fill a batch of this size, counted over all processes."""
    rank: int = 0
    world: int = 1

    def order(self, epoch: int) -> np.ndarray:
        """This process's share of the epoch. It depends on the seed and the epoch alone."""
        rng = np.random.default_rng([self.seed, epoch])
        chosen = rng.permutation(np.asarray(self.indices, dtype=np.int64))
        if self.balance_by is not None:
            labels = np.asarray(self.balance_by)[chosen]
            counts = np.unique(labels, return_counts=True)[1]
            firsts = np.cumsum(counts) - counts
            by_class = chosen[np.argsort(labels, kind="stable")]
            chosen = rng.permutation(by_class[firsts[:, None] + np.arange(counts.min())].ravel())
        if len(chosen) >= self.multiple_of:
            chosen = chosen[: len(chosen) - len(chosen) % self.multiple_of]
        return shard(chosen, self.rank, self.world)


def shard(order: np.ndarray, rank: int, world: int, multiple_of: int = 1) -> np.ndarray:
    """Every `world`-th entry, after padding with repeats so that all processes take equally many steps."""
    unit = world * multiple_of
    return np.resize(order, -(-len(order) // unit) * unit)[rank::world]
