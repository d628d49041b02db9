"""The table that the report saves: keep, relabel or drop for some images, and the data that it applies to."""

from pathlib import Path

from ..errors import InputError, check_choice
from .samples import Splits
from .table_files import read_table

COLUMNS = ("path", "label", "action", "was", "data")
ACTIONS = ("keep", "relabel", "drop")


def read_columns(path: Path) -> dict[str, list[str]]:
    table = read_table(path)
    return {name.lower(): table.texts(name) for name in table.columns}


def corrected_data(path: Path) -> Path | None:
    """The data that a table of corrections applies to; None for anything else."""
    if path.suffix.lower() != ".csv" or not path.is_file():
        return None
    with open(path, "rb") as file:
        header = file.readline().lower()
    if not all(name.encode() in header for name in COLUMNS):
        return None
    columns = read_columns(path)
    if not set(COLUMNS) <= set(columns):
        return None
    named = set(columns["data"]) - {""}
    if len(named) != 1:
        raise InputError(f"The `data` column of {path} must name the one folder or table that it corrects.")
    return path.parent / named.pop()


def apply_corrections(splits: Splits, path: Path) -> Splits:
    columns = read_columns(path)
    train = splits.train
    row_of = {entry: row for row, entry in enumerate(zip(train.paths, train.labels, strict=True))}
    dropped = set()
    for image, label, action, was in zip(*(columns[name] for name in COLUMNS[:4]), strict=True):
        check_choice(f"action in {path}:", action, ACTIONS)
        if (image, was) not in row_of:
            raise InputError(f"{path} corrects {image!r}, labelled {was!r}, but the data no longer has that image.")
        if action == "drop":
            dropped.add(row_of[image, was])
        else:
            train.labels[row_of[image, was]] = label
    kept = train.take([row for row in range(len(train)) if row not in dropped])
    kept.skipped += [(train.paths[row], f"dropped in {path.name}") for row in sorted(dropped)]
    return Splits(kept.labelled(path), splits.val, splits.test)
