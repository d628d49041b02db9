"""The order in which every loader reads: shuffled, class-balanced and sharded."""

from dataclasses import dataclass

import numpy as np

TINY_CLASS = 0.2  # of the average class's size


@dataclass(frozen=True)
class Sampler:
    indices: np.ndarray
    """The images to draw from."""
    seed: int = 0
    balance_by: np.ndarray | None = None
    """Labels by image index. Each epoch then draws equally many images from every class; see `balance`."""
    multiple_of: int = 1
    """Drop the end of an epoch that does not fill a batch of this size, counted over all processes."""
    rank: int = 0
    world: int = 1

    def order(self, epoch: int) -> np.ndarray:
        """This process's share of the epoch. It depends on the seed and the epoch alone."""
        rng = np.random.default_rng([self.seed, epoch])
        chosen = rng.permutation(np.asarray(self.indices, dtype=np.int64))
        if self.balance_by is not None:
            chosen = rng.permutation(balance(chosen, np.asarray(self.balance_by)))
        if len(chosen) >= self.multiple_of:
            chosen = chosen[: len(chosen) - len(chosen) % self.multiple_of]
        return shard(chosen, self.rank, self.world)


def balance(indices: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The first of `indices` in each class, as many as the rarest class has. `labels` go by image index.

    A tiny class would shrink the epoch to nothing, so it does not count as the rarest, and its images repeat.
    """
    own_labels = labels[indices]
    by_class = indices[np.argsort(own_labels, kind="stable")]
    _, sizes = np.unique(own_labels, return_counts=True)
    starts = np.cumsum(sizes) - sizes
    each = sizes[sizes >= TINY_CLASS * sizes.mean()].min()
    return by_class[starts[:, None] + np.arange(each) % sizes[:, None]].ravel()


def shard(order: np.ndarray, rank: int, world: int, multiple_of: int = 1) -> np.ndarray:
    """Every `world`-th entry, after padding with repeats so that all processes take equally many steps."""
    unit = world * multiple_of
    return np.resize(order, -(-len(order) // unit) * unit)[rank::world]
