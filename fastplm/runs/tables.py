"""The tables that a run writes."""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from ..loaders.atomic import written_whole
from ..sources.spreadsheet import escape, write_csv

ROWS_AT_ONCE = 65_536
ISSUE_KINDS = ("conflict", "leak", "outlier", "blank", "blurry", "duplicate", "rare class", "unlabelled", "test label")
ISSUES_SCHEMA = pa.schema(
    {"path": pa.string(), "split": pa.string(), "issue": pa.string(), "score": pa.float32(), "other": pa.string()}
)
PIECES_PER_GROUP = 1024  # of Parquet's rows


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
    write_pieces(path, [table])


def write_pieces(path: Path, pieces: Iterable[pa.Table]) -> None:
    """One table, as its pieces come: Parquet if the name says so, else CSV. It appears only when whole."""
    remaining = iter(pieces)
    first = next(remaining)
    with written_whole(path) as partial:
        if path.suffix.lower() != ".parquet":
            write_csv(partial, first.column_names, chain.from_iterable(map(_rows, chain([first], remaining))))
            return
        with pyarrow.parquet.ParquetWriter(partial, first.schema) as writer:
            writer.write_table(first)
            while gathered := list(islice(remaining, PIECES_PER_GROUP)):
                writer.write_table(pa.concat_tables(gathered))


def _rows(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    for piece in table.to_batches(ROWS_AT_ONCE):
        yield from zip(*(_cells(column) for column in piece.columns), strict=True)


def _cells(column: pa.Array) -> list[Any]:
    """Floats keep six digits."""
    values = column.to_pylist()
    if not pa.types.is_floating(column.type):
        return values
    return [None if value is None else float(f"{value:.6g}") for value in values]
