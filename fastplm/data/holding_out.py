"""The share of the training data that chooses each stage's epoch, where the user gave no validation data."""

import numpy as np

HELD_OUT_SHARE = 0.1


def hold_out(labels: np.ndarray, seed: int, groups: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Training and held-out indices. Each class gives whole groups at random, up to a tenth of its images.

    A group with several labels counts for the rarest of them, so that no class is lost.
    """
    if groups is None:
        groups = np.arange(len(labels))
    rarest_first = np.argsort(np.bincount(labels)[labels], kind="stable")
    _, first_members, sizes = np.unique(groups[rarest_first], return_index=True, return_counts=True)
    members = rarest_first[first_members]

    shuffled = np.random.default_rng([seed, int.from_bytes(b"split")]).permutation(len(members))
    by_class = shuffled[np.argsort(labels[members[shuffled]], kind="stable")]
    classes = labels[members[by_class]]
    class_sizes = np.bincount(classes, sizes[by_class]).astype(int)
    quotas = class_sizes[classes] * HELD_OUT_SHARE
    offered = sizes[by_class] * (sizes[by_class] <= quotas)  # a group that is too large must not block the others
    offered_by_class = np.bincount(classes, offered).astype(int)
    taken_so_far = np.cumsum(offered) - (np.cumsum(offered_by_class) - offered_by_class)[classes]
    held_groups = groups[members[by_class[(offered > 0) & (taken_so_far <= quotas)]]]
    is_held = np.isin(groups, held_groups)
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)
