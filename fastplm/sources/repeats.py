"""Rows of a table that name one image: mere repeats, or several people's votes."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from .samples import Samples


def merge_repeats(samples: Samples) -> Samples:
    """One row for each image, with its commonest label. Two could land on both sides of the held-out split.

    They are votes if the table names annotators, or if any image's labels disagree.
    """
    rows_of = defaultdict(list)
    for row in range(len(samples)) if samples.annotators else _with_repeated_paths(samples.paths):
        rows_of[samples.paths[row], samples.splits[row] if samples.splits else "train"].append(row)
    labelled = {key: [row for row in rows if samples.labels[row]] for key, rows in rows_of.items()}
    disagree = any(len({samples.labels[row] for row in rows}) > 1 for rows in labelled.values())
    later_rows = [row for key, rows in rows_of.items() for row in rows if row != (labelled[key] or rows)[0]]
    if not (disagree or samples.annotators):
        return samples.without(dict.fromkeys(sorted(later_rows), "repeats an earlier row"))

    labels = list(samples.labels)
    votes = {}
    for (path, split), rows in labelled.items():
        own = [(samples.labels[row], samples.annotators[row] if samples.annotators else "") for row in rows]
        own = list(dict.fromkeys(own)) if samples.annotators else own
        if own:
            labels[rows[0]] = Counter(label for label, _ in own).most_common(1)[0][0]
        if own and split == "train":
            votes[path] = own
    merged = replace(samples, labels=labels, votes=votes, annotators=None)
    return merged.take(np.delete(np.arange(len(samples)), later_rows))


def _with_repeated_paths(paths: list[str]) -> list[int]:
    """And rarely another row. Hashes take a tenth of the memory of a set."""
    hashes = np.fromiter(map(hash, paths), np.int64, len(paths))
    ordered = np.sort(hashes)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    return np.flatnonzero(np.isin(hashes, repeated)).tolist() if len(repeated) else []
