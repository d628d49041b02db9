"""The tables that a run writes."""

import csv
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from ..errors import InputError
from ..sources.spreadsheet import escape, write_csv
from ..sources.tables import read_columns

ROWS_AT_ONCE = 65_536


def write_transition(path: Path, transition: np.ndarray, classes: list[str]) -> None:
    """Through Arrow, because thousands of classes make millions of cells."""
    names = [escape(name) for name in classes]
    table = pa.table([pa.array(names), *np.ascontiguousarray(transition.T)], ["true class", *names])
    pyarrow.csv.write_csv(table, path)


def read_written_transition(path: Path) -> np.ndarray:
    with open(path, encoding="utf-8", newline="") as file:
        rows_after_header = islice(csv.reader(file), 1, None)
        return np.array([np.array(row[1:], dtype=float) for row in rows_after_header])


def write_table(path: Path, table: pa.Table) -> None:
    """Parquet if the name says so, else CSV."""
    if path.suffix.lower() == ".parquet":
        pyarrow.parquet.write_table(table, path)
    else:
        write_csv(path, table.column_names, _rows(table))


def _rows(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    for piece in table.to_batches(ROWS_AT_ONCE):
        yield from zip(*(_cells(column) for column in piece.columns), strict=True)


def _cells(column: pa.Array) -> list[Any]:
    """Floats keep six digits."""
    values = column.to_pylist()
    if not pa.types.is_floating(column.type):
        return values
    return [None if value is None else float(f"{value:.6g}") for value in values]


def check_replaceable(path: Path, columns: list[str]) -> None:
    """An output table may replace an earlier one of its kind, but nothing else."""
    if not path.exists() or (path.is_file() and path.stat().st_size == 0):
        return
    try:
        if path.is_file() and list(read_columns(path)) == columns:
            return
    except InputError:
        pass
    raise InputError(f"{path} exists and is not a table of {', '.join(columns)}. Change --out.")
