"""Deal images out to folds. An image is judged only by what the other folds have taught."""

import numpy as np

FOLDS = 16
FEW_FOLDS = 4  # each fold keeps a matrix of features by classes
MANY_CLASSES = 1_000
MIN_EXAMPLES = 5
"""A class is learned only if every fold leaves it this many different images to learn from."""


def deal_folds(labels: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Each image's fold [N]. A group stays together, and each class is spread as evenly as its groups allow."""
    _, first_members, group_of = np.unique(groups, return_index=True, return_inverse=True)
    shuffled = np.random.default_rng(0).permutation(len(first_members))
    by_class = shuffled[np.argsort(labels[first_members][shuffled], kind="stable")]
    fold_of_group = np.empty_like(by_class)
    fold_of_group[by_class] = np.arange(len(by_class)) % count
    return fold_of_group[group_of]


def fold_count(classes: int) -> int:
    return FOLDS if classes <= MANY_CLASSES else FEW_FOLDS


def learnable_classes(labels: np.ndarray, twins: np.ndarray, folds: np.ndarray, classes: int) -> np.ndarray:
    """A mask [C]. Twins with one label count as one image."""
    _, distinct = np.unique(twins * classes + labels, return_index=True)
    by_fold = np.zeros((classes, folds.max() + 1), dtype=int)
    np.add.at(by_fold, (labels[distinct], folds[distinct]), 1)
    return by_fold.sum(1) - by_fold.max(1) >= MIN_EXAMPLES
