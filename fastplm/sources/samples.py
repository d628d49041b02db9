"""The one table that every source becomes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from ..errors import InputError
from .labels import normalise_label

SPLITS = ("train", "val", "test")
PER_ROW = ("paths", "labels", "groups", "splits", "annotators")
"""The fields of `Samples` that hold a text for each row."""
NO_LABEL = "no label"


class Lazy(Sequence[Any]):
    """Images that are fetched only when asked for, since millions would not fit in memory."""

    def __init__(self, fetch: Callable[[int], Any], count: int) -> None:
        self.fetch = fetch
        self.rows = range(count)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return list(map(self.fetch, self.rows[place]))
        return self.fetch(self.rows[place])

    def __iter__(self) -> Iterator[Any]:
        return map(self.fetch, self.rows)


@dataclass
class Samples:
    paths: list[str]
    """As the user wrote them, or relative to their folder; positions, for arrays."""
    labels: list[str]
    """Empty where there is none."""
    images: Any
    """What `build_pack` takes: a sequence of image sources, or one array."""
    skipped: list[tuple[str, str]] = field(default_factory=list)
    """Path and reason of each entry that is not in the table."""
    classes: list[str] | None = None
    """The class list, where the source fixes it."""
    groups: list[str] | None = None
    """Each image's cell of --group-column."""
    splits: list[str] | None = None
    """Each image's split, where the source names them."""
    annotators: list[str] | None = None
    """Each row's cell of --annotator-column."""
    columns: dict[str, str] = field(default_factory=dict)
    """The column that was read for each role, such as `label`."""
    votes: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    """By path: each label with its annotator, where a table gives images several."""

    def __post_init__(self) -> None:
        spelling = {label: normalise_label(label) for label in set(self.labels)}
        if any(label != spelt for label, spelt in spelling.items()):
            self.labels = [spelling[label] for label in self.labels]

    def __len__(self) -> int:
        return len(self.paths)

    def take(self, rows: Sequence[int] | np.ndarray) -> "Samples":
        chosen = np.asarray(rows, dtype=np.int64)
        whole = self.images
        if isinstance(whole, np.ndarray):
            images: Any = whole[chosen]
        elif isinstance(whole, Lazy):
            images = Lazy(lambda row: whole[chosen[row]], len(chosen))
        else:
            images = [whole[row] for row in chosen]
        texts: dict[str, Any] = {}
        for name in PER_ROW:
            if (cells := getattr(self, name)) is not None:
                texts[name] = [cells[row] for row in chosen]
        return replace(self, images=images, skipped=list(self.skipped), **texts)

    def without(self, reasons: dict[int, str]) -> "Samples":
        """Move these rows to `skipped`."""
        if not reasons:
            return self
        kept = self.take(np.delete(np.arange(len(self)), list(reasons)))
        kept.skipped += [(self.paths[row], reason) for row, reason in reasons.items()]
        return kept

    def labelled(self, name: object) -> "Samples":
        """Move rows without a label to `skipped`; some must remain."""
        kept = self.without({row: NO_LABEL for row, label in enumerate(self.labels) if not label})
        if not kept.paths:
            raise InputError(f"Found no labelled images in {name}. Give a folder of class folders, or a table.")
        return kept

    def in_split(self, split: str) -> "Samples":
        """The same rows, which belong to `split` unless they say otherwise."""
        return self if self.splits is not None else replace(self, splits=[split] * len(self))


def join(parts: Sequence[Samples]) -> Samples:
    """One after the other. The class list is kept if all that have one agree."""
    if len(parts) == 1:
        return parts[0]
    starts = np.cumsum([0, *map(len, parts)])

    def fetch(row: int) -> Any:
        number = int(np.searchsorted(starts, row, "right")) - 1
        return parts[number].images[row - starts[number]]

    texts: dict[str, Any] = {"paths": [], "labels": []}
    for name in PER_ROW:
        if any(getattr(part, name) is not None for part in parts):
            texts[name] = list(chain.from_iterable(getattr(part, name) or [""] * len(part) for part in parts))
    class_lists = {tuple(part.classes) for part in parts if part.classes}
    return Samples(
        images=Lazy(fetch, starts[-1]),
        skipped=[entry for part in parts for entry in part.skipped],
        classes=list(class_lists.pop()) if len(class_lists) == 1 else None,
        columns={role: name for part in reversed(parts) for role, name in part.columns.items()},
        votes={path: own for part in parts for path, own in part.votes.items()},
        **texts,
    )


@dataclass
class Splits:
    train: Samples
    val: Samples | None = None
    test: Samples | None = None
    unlabelled: Samples | None = None
    """Training rows without a label, which get a suggestion."""

    def by_name(self) -> dict[str, Samples]:
        """The splits that are there."""
        return {name: samples for name in SPLITS if (samples := getattr(self, name)) is not None}
