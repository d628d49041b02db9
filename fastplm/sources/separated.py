"""Text files of separated cells, as people save them: with any usual separator, and with titles above the table."""

import csv
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from ..errors import InputError

EARLY_ROWS = 20  # a table must begin within these

Rows = list[list[str]]


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error


def split_rows(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    """A `csv.reader`."""
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def early_rows(file: TextIO, separator: str) -> Rows:
    rows = list(islice(split_rows(file, separator), EARLY_ROWS))
    file.seek(0)
    return rows


def find_separator(file: TextIO, separators: str, rate: Callable[[Rows], tuple[int, ...]]) -> str:
    """The separator whose early rows `rate` likes best; among equals, the first."""
    return max(separators, key=lambda separator: rate(early_rows(file, separator)))


def filled_cells(row: list[str]) -> int:
    return sum(1 for cell in row if cell.strip())
