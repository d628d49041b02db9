"""Text files of separated cells, as people save them: with any usual separator, and with titles above the table."""

import csv
import io
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

from ..errors import InputError

EARLY_ROWS = 20  # a table must begin within these

Rows = list[list[str]]


def read_text(path: Path) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (see byte {error.start}). Save it as 'CSV UTF-8'.") from error


def split_rows(text: str, separator: str, strict: bool = False) -> Any:
    """A `csv.reader`."""
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict)


def early_rows(text: str, separator: str) -> Rows:
    return list(islice(split_rows(text, separator), EARLY_ROWS))


def find_separator(text: str, separators: str, rate: Callable[[Rows], tuple[int, ...]]) -> str:
    """The separator whose early rows `rate` likes best; among equals, the first."""
    return max(separators, key=lambda separator: rate(early_rows(text, separator)))


def filled_cells(row: list[str]) -> int:
    return sum(1 for cell in row if cell.strip())
