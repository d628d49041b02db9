"""The share of the training data that chooses each stage's epoch, where the user gave no validation data."""

import numpy as np

HELD_OUT_SHARE = 0.1


def hold_out(labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Training and held-out indices. Each class gives a random tenth, rounded down, so none is lost."""
    shuffled = np.random.default_rng([seed, int.from_bytes(b"split")]).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    sizes = np.bincount(labels)
    class_starts = np.cumsum(sizes) - sizes
    place_in_class = np.arange(len(labels)) - np.repeat(class_starts, sizes)
    held = place_in_class < np.repeat((sizes * HELD_OUT_SHARE).astype(int), sizes)
    return np.sort(by_class[~held]), np.sort(by_class[held])
