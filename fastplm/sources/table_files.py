"""Open a file as a table: separated text, a list of paths, JSON, a workbook or Parquet."""

import csv
import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError, first_line
from .columns import ID_NAMES, IMAGE_NAME, IMAGE_SUFFIX, LABEL_NAMES, PATH_NAMES, Table, key_of
from .labels import as_text
from .parquet import read_parquet
from .separated import EARLY_ROWS, Rows, early_rows, filled_cells, find_separator, open_text, split_rows
from .spreadsheet import ESCAPED

PARQUET_SUFFIXES = (".parquet", ".pq")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xlsx", *JSON_SUFFIXES, *PARQUET_SUFFIXES)
ROWS_AT_ONCE = 4096
LISTED = re.compile(rf"(.*?{IMAGE_SUFFIX}|\S+) +(\S.*)", re.IGNORECASE)
"""A line of a path and a label, either of which may hold spaces."""


def read_table(path: Path, wanted: Sequence[str | None] = ()) -> Table:
    """`wanted` names columns that mark the header row, beside the usual ones."""
    suffix = path.suffix.lower()
    header = HeaderFinder(wanted)
    if suffix in PARQUET_SUFFIXES:
        return read_parquet(path)
    if suffix == ".xlsx":
        return _read_workbook(path, header)
    with open_text(path) as file:
        if suffix in JSON_SUFFIXES:
            return _read_json(file, path)
        try:
            return _read_separated(file, path, header)
        except csv.Error as error:
            raise InputError(f"Cannot read {path} as a table: {error}. Is a quote left open?") from error


class HeaderFinder:
    """The header is the row with the most known names; failing that, the first with several cells."""

    def __init__(self, wanted: Sequence[str | None]) -> None:
        self.wanted = {key_of(name) for name in wanted if name}

    def known_names(self, row: list[str]) -> int:
        patterns = (PATH_NAMES, ID_NAMES, LABEL_NAMES)
        keys = map(key_of, row)
        return sum(key in self.wanted or any(pattern.fullmatch(key) for pattern in patterns) for key in keys)

    def _rate_row(self, rows: Rows, number: int) -> tuple[int, ...]:
        names_an_image = any(IMAGE_NAME.search(cell.strip()) for cell in rows[number])
        known = 0 if names_an_image else self.known_names(rows[number])
        cells = filled_cells(rows[number])
        return known, known == 0 and cells > 1, cells > 0, -number, cells

    def best_row(self, rows: Rows) -> int:
        return max(range(len(rows)), key=lambda number: self._rate_row(rows, number))

    def rate(self, rows: Rows) -> tuple[int, ...]:
        return self._rate_row(rows, self.best_row(rows))


def _read_separated(file: TextIO, path: Path, header: HeaderFinder) -> Table:
    if not any(map(filled_cells, early_rows(file, ","))):
        raise InputError(f"{path} is empty.")
    separator = find_separator(file, ";\t,", header.rate)
    early = early_rows(file, separator)
    if _is_list_with_spaces(file, early, header):
        matches = [LISTED.fullmatch(line) or (line, line, "") for line in map(str.strip, file) if line]
        rows = [[match[1].strip('"'), match[2]] for match in matches]
        return _from_rows(iter(rows), header.best_row(rows[:EARLY_ROWS]), path)
    return _from_rows(split_rows(file, separator, strict=True), header.best_row(early), path)


def _is_list_with_spaces(file: TextIO, early: Rows, header: HeaderFinder) -> bool:
    lines = [line.strip() for line in islice(file, EARLY_ROWS) if line.strip()]
    file.seek(0)
    matches = [LISTED.fullmatch(line) for line in lines[-3:]]
    has_header = header.known_names(early[header.best_row(early)]) > 0
    return not has_header and all(match and IMAGE_NAME.search(match[1].strip('"')) for match in matches)


def _read_workbook(path: Path, header: HeaderFinder) -> Table:
    import openpyxl

    try:
        workbook = openpyxl.load_workbook(path, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise InputError(f"Cannot read {path} as a workbook: {first_line(error)}") from error
    sheets = {}
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # some programs store wrong ones, and rows would be lost
        rows = [list(map(as_text, row)) for row in sheet.iter_rows(values_only=True)]
        if sheet.sheet_state == "visible" and any(map(filled_cells, rows[:EARLY_ROWS])):
            sheets[sheet.title] = rows
    workbook.close()
    known = {title: header.rate(rows[:EARLY_ROWS])[0] for title, rows in sheets.items()}
    best = [title for title in sheets if known[title] == max(known.values())]
    if len(best) != 1:
        problem = f"has tables on several sheets ({', '.join(best)}). Save each as a file." if best else "is empty."
        raise InputError(f"{path} {problem}")
    rows = sheets[best[0]]
    return _from_rows(iter(rows), header.best_row(rows[:EARLY_ROWS]), path)


def _read_json(file: TextIO, path: Path) -> Table:
    """A record on each line, or one list of records."""
    is_list = file.read(1000).lstrip().startswith("[")
    file.seek(0)
    columns: dict[str, list[Any]] = {}
    count = 0
    try:
        for record in json.load(file) if is_list else (json.loads(line) for line in file if line.strip()):
            for name in [name for name in record if name not in columns]:
                columns[name] = [None] * count
            for name, cells in columns.items():
                cells.append(record.get(name))
            count += 1
    except (json.JSONDecodeError, AttributeError, TypeError) as error:
        raise InputError(f"Record {count + 1} of {path} is not a JSON object: {first_line(error)}") from error
    if not count:
        raise InputError(f"{path} is empty.")
    return Table(columns, path)


def _from_rows(rows: Iterator[list[str]], rows_above: int, path: Path) -> Table:
    first = next(islice(rows, rows_above, None))
    names = [cell.strip() for cell in first]
    line = rows_above + 2
    if any(map(IMAGE_NAME.search, names)):
        names = _names_without_header(names, path)
        rows = chain([first], rows)
        line -= 1
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]!r}. Rename one.")

    pieces = []
    while piece := list(islice(rows, ROWS_AT_ONCE)):
        if max(map(len, piece)) > len(names):
            _check_widths(piece, len(names), line, path)
        pieces.append(_clean_columns(piece, names))
        line += len(piece)
    columns = {name: [piece[number] for piece in pieces] for number, name in enumerate(names) if name}
    return Table({name: pa.chunked_array(chunks, pa.string()) for name, chunks in columns.items()}, path)


def _names_without_header(first_row: list[str], path: Path) -> list[str]:
    if filled_cells(first_row) > 2:
        raise InputError(f"{path} has no header row. Add one that names its columns, such as: path,label")
    return ["path" if IMAGE_NAME.search(cell) else "label" if cell else "" for cell in first_row]


def _check_widths(rows: Iterable[list[str]], width: int, first_line_number: int, path: Path) -> None:
    for line, row in enumerate(rows, first_line_number):
        if filled_cells(row[width:]):
            raise InputError(
                f"Line {line} of {path} has {len(row)} cells, but the header has {width}. "
                "Put quotes around a name that holds the separator."
            )


def _clean_columns(rows: Rows, names: list[str]) -> list[pa.Array]:
    """Without stray spaces, a spreadsheet's apostrophes, blank rows and repeats of the header."""
    is_blank = is_header = pa.scalar(True)
    columns = []
    for name, *cells in islice(zip_longest(names, *rows, fillvalue=""), len(names)):
        column = pc.utf8_trim_whitespace(pa.array(cells, pa.string()))
        is_blank = pc.and_(is_blank, pc.equal(column, ""))
        is_header = pc.and_(is_header, pc.equal(column, name))
        columns.append(pc.replace_substring_regex(column, ESCAPED, r"\1"))
    is_data = pc.invert(pc.or_(is_blank, is_header))
    return [column.filter(is_data) for column in columns]
