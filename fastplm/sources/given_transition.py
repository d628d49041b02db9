"""A user's own T: an array, a data frame, a .npy file, or a table with or without class names."""

import csv
import os
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from .columns import frame_table
from .labels import as_text, normalise_label
from .separated import Rows, filled_cells, find_separator, open_text, split_rows
from .spreadsheet import unescape

TOLERANCE = 0.02  # room for values that were rounded to two decimals


def read_transition(given: Any, classes: list[str]) -> np.ndarray:
    origin = given if isinstance(given, str | os.PathLike) else "The transition matrix"
    count = len(classes)
    try:
        if isinstance(given, str | os.PathLike):
            path = Path(given).expanduser()
            given = np.load(path) if path.suffix.lower() == ".npy" else _read_table(path, classes)
        elif hasattr(given, "columns"):
            given = _by_name(_frame_rows(given, len(classes)), classes, origin)
        matrix = np.array(np.asarray(given), dtype=np.float64)
    except InputError:
        raise
    except (OSError, EOFError, ValueError, TypeError, csv.Error) as error:
        raise InputError(f"{origin} cannot be read as a matrix of numbers: {error}.") from error
    if matrix.shape != (count, count):
        shape = " x ".join(map(str, matrix.shape)) or "one number"
        raise InputError(f"{origin} is {shape}, but the data has {count} classes, so it must be {count} x {count}.")
    if not ((matrix >= 0) & (matrix <= 1)).all():
        raise InputError(f"{origin} must hold a chance from 0 to 1 in every cell, not counts or percentages.")
    sums = matrix.sum(1)
    worst = np.abs(sums - 1).argmax()
    if abs(sums[worst] - 1) > TOLERANCE:
        turned = np.abs(matrix.sum(0) - 1).max() <= TOLERANCE
        hint = " Its columns do: transpose it, so that a row is a true class." if turned else ""
        raise InputError(
            f"{origin} has rows that do not sum to 1: that of {classes[worst]!r} has {sums[worst]:.3g}.{hint}"
        )
    return (matrix / sums[:, None]).astype(np.float32)


def _read_table(path: Path, classes: list[str]) -> list[list[float]]:
    with open_text(path) as file:
        separator = find_separator(file, "\t;, ", lambda rows: (len(_cells_of_table(rows)) > 1,))
        rows = _cells_of_table(list(split_rows(file, separator)))
    if len(rows) < 2:
        raise InputError(f"{path} holds no table of at least two rows and two columns.")
    if len(rows) != len(classes) and not _is_number(rows[0][0]):
        rows = _by_name(rows, classes, path)
    return [[float(cell.replace(",", ".")) for cell in row] for row in rows]


def _cells_of_table(rows: Rows) -> Rows:
    """Without titles, blank rows and blank columns."""
    filled_rows = [[cell.strip() for cell in row] for row in rows if filled_cells(row) > 1]
    filled_columns = [column for column in zip_longest(*filled_rows, fillvalue="") if any(column)]
    return [list(row) for row in zip(*filled_columns, strict=True)]


def _frame_rows(frame: Any, count: int) -> list[list[str]]:
    """With the rows' names in front, which pandas may keep in its index."""
    table = frame_table(frame)
    columns = [[name, *table.texts(name)] for name in table.columns]
    if len(columns) == count and hasattr(frame, "index"):
        columns.insert(0, ["", *map(as_text, frame.index)])
    return list(map(list, zip(*columns, strict=True)))


def _is_number(cell: str) -> bool:
    return cell[:1].isdigit() or cell[:1] in (".", "-")


def _by_name(rows: list[list[str]], classes: list[str], origin: object) -> list[list[str]]:
    places = []
    for side, cells in (("row", [row[0] for row in rows[1:]]), ("column", rows[0][1:])):
        place = {normalise_label(unescape(cell)): number for number, cell in enumerate(cells, 1)}
        if missing := [name for name in classes if name not in place]:
            raise InputError(
                f"{origin} has no {side} for the class {missing[0]!r}. Name the rows and columns, or give only numbers."
            )
        if len(cells) != len(classes):
            raise InputError(f"{origin} has {len(cells)} {side}s, but the data has {len(classes)} classes.")
        places.append([place[name] for name in classes])
    return [[rows[row][column] for column in places[1]] for row in places[0]]
