"""The table of a review's decisions: keep, relabel or drop for some images, and the data that it applies to."""

from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError, check_choice
from ..loaders.atomic import written_whole
from .labels import normalise_label
from .samples import NO_LABEL, Samples, Splits, join
from .separated import EARLY_ROWS
from .spreadsheet import write_csv
from .table_files import read_table

COLUMNS = ("path", "label", "action", "was", "data")
ACTIONS = ("keep", "relabel", "drop")


class Decision(NamedTuple):
    label: str
    action: str
    was: str
    """The label in the data itself."""

    @classmethod
    def of(cls, label: str | None, was: str) -> "Decision":
        """No label means that the image is dropped."""
        if label is None:
            return cls(was, "drop", was)
        return cls(label, "keep" if label == was else "relabel", was)

    @property
    def final_label(self) -> str | None:
        return None if self.action == "drop" else self.label


class Corrections(NamedTuple):
    decisions: dict[str, Decision]
    """By each image's path, as labels.csv has it."""
    data: Path | None = None
    run: Path | None = None
    """The run that was reviewed."""


def is_corrections(path: Path) -> bool:
    if path.suffix.lower() not in (".csv", ".tsv", ".txt", ".xlsx") or not path.is_file():
        return False
    with open(path, "rb") as file:
        start = b"".join(islice(file, EARLY_ROWS)).lower()
    may_be = path.suffix.lower() == ".xlsx" or all(name.encode() in start for name in COLUMNS)
    return may_be and set(COLUMNS) <= {name.lower() for name in read_table(path).columns}


def read_corrections(path: Path, visited: tuple[Path, ...] = ()) -> Corrections:
    """A table of release 0.2 may correct an earlier one, whose decisions then come first."""
    if path in visited:
        raise InputError(f"{path} corrects itself. Put the original data in its `data` column.")
    if not is_corrections(path):
        raise InputError(f"{path} is not a table of corrections, with the columns {', '.join(COLUMNS)}.")
    table = read_table(path)
    cells = {name.lower(): table.texts(name) for name in table.columns}

    def place_in(column: str) -> Path | None:
        named = set(cells.get(column, ())) - {""}
        if len(named) > 1 and column == "data":
            raise InputError(f"The `data` column of {path} must name the one folder or table that it corrects.")
        return path.parent / named.pop() if len(named) == 1 else None

    earlier = Corrections({}, place_in("data"))
    if earlier.data and is_corrections(earlier.data):
        earlier = read_corrections(earlier.data, (*visited, path))
    decisions = dict(earlier.decisions)
    for image, label, action, was in zip(*(cells[name] for name in COLUMNS[:4]), strict=True):
        check_choice(f"action in {path}:", action.lower(), ACTIONS)
        if not label and action.lower() != "drop":
            raise InputError(f"{path} gives {image!r} no label. Name its class, or make its action drop.")
        first_label = earlier.decisions[image].was if image in earlier.decisions else normalise_label(was)
        decisions[image] = Decision.of(None if action.lower() == "drop" else normalise_label(label), first_label)
    return Corrections(decisions, earlier.data, place_in("run"))


def write_corrections(path: Path, corrections: Corrections) -> None:
    places = [str(place or "") for place in (corrections.data, corrections.run)]
    with written_whole(path) as partial:
        write_csv(partial, [*COLUMNS, "run"], ([image, *own, *places] for image, own in corrections.decisions.items()))


def adopt_unlabelled(splits: Splits, decisions: dict[str, Decision]) -> Splits:
    """Images that had no label join the training data once a review has given them one."""
    unlabelled = splits.unlabelled
    if unlabelled is None:
        return splits
    decided = {row: decisions[path.strip()] for row, path in enumerate(unlabelled.paths) if path.strip() in decisions}
    labels = {row: decision.label for row, decision in decided.items() if decision.action != "drop"}
    rest = unlabelled.take([row for row in range(len(unlabelled)) if row not in decided])
    if not labels:
        return replace(splits, unlabelled=rest or None)
    adopted = replace(unlabelled.take(list(labels)), labels=list(labels.values()))
    no_longer_skipped = {(path, NO_LABEL) for path in adopted.paths}
    train = join([splits.train, adopted])
    train.skipped = [entry for entry in train.skipped if entry not in no_longer_skipped]
    return replace(splits, train=train, unlabelled=rest or None)


def match_decisions(samples: Samples, labels: list[str], decisions: dict[str, Decision]) -> dict[int, Decision]:
    """By row. `labels` are those that the review saw first: the data's own, or what --noise made of them."""
    matched = {}
    for row, path in enumerate(samples.paths if decisions else ()):
        decision = decisions.get(path.strip())  # a table's cells lose their outer spaces
        votes = [label for label, _ in samples.votes.get(path, ())]
        if decision and (decision.was in (labels[row], "", *votes) or decision.final_label == labels[row]):
            matched[row] = decision
    found = {samples.paths[row].strip() for row in matched}
    for image, decision in decisions.items():
        if image not in found and decision.was:
            raise InputError(
                f"The corrections name {image!r}, labelled {decision.was!r}, but the data no longer has that image "
                "with that label. Delete its row."
            )
    return matched
