"""Tables with a path and a label column: CSV, TSV, Parquet and data frames."""

import csv
import os
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from ..errors import InputError
from .samples import Samples, normalise_label
from .separated import Rows, early_rows, filled_cells, find_separator, read_text, split_rows
from .spreadsheet import unescape

Columns = dict[str, list[str]]


class Chosen(NamedTuple):
    """The columns that the user has named."""

    path: str | None
    label: str | None
    group: str | None


TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".parquet", ".pq")
NAMES = {
    "path": "path filepath imagepath imgpath file filename imagefile imagename image img photo picture".split(),  # noqa: SIM905
    "label": "label labels class classname labelname category target tag y".split(),  # noqa: SIM905
}
IMAGE_NAME = re.compile(r".\.(jpe?g|png|webp|gif|bmp|tiff?|heic|heif|avif)$", re.IGNORECASE)


def read_columns(path: Path, wanted: Sequence[str | None] = ()) -> Columns:
    """Every column as text. `wanted` names columns that mark the header row, beside the usual ones."""
    if path.suffix.lower() in (".parquet", ".pq"):
        import pyarrow.parquet

        try:
            return frame_columns(pyarrow.parquet.read_table(path))
        except pa.ArrowException as error:
            raise InputError(f"Cannot read {path} as Parquet: {error}") from error
    try:
        return _parse(read_text(path), path, wanted)
    except csv.Error as error:
        raise InputError(f"Cannot read {path} as a table: {error}. Is a quote left open?") from error


def frame_columns(frame: Any) -> Columns:
    """From a dict of lists, or a pandas, Polars or Arrow table."""
    names = frame.column_names if isinstance(frame, pa.Table) else frame if isinstance(frame, dict) else frame.columns
    return {str(name): [as_text(cell) for cell in _cells(frame[name])] for name in names}


def _cells(column: Any) -> Any:
    return column.to_pylist() if hasattr(column, "to_pylist") else column


def as_text(cell: Any) -> str:
    if isinstance(cell, float):  # whole numbers turn into floats when a data frame's column has a gap
        return "" if cell != cell else str(int(cell)) if cell.is_integer() else str(cell)
    return "" if cell is None or type(cell).__name__ == "NAType" else str(cell)


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _find_header(text: str, wanted: Sequence[str | None]) -> tuple[str, int]:
    """The separator, and the number of rows above the header."""
    known_names = {*NAMES["path"], *NAMES["label"], *(_key(name) for name in wanted if name)}

    def rate_row(rows: Rows, number: int) -> tuple[int, ...]:
        """The header is the row with the most known names; failing that, the first with several cells."""
        known = sum(_key(cell) in known_names for cell in rows[number])
        cells = filled_cells(rows[number])
        return known, known == 0 and cells > 1, cells > 0, -number, cells

    def best_row(rows: Rows) -> int:
        return max(range(len(rows)), key=lambda number: rate_row(rows, number))

    separator = find_separator(text, ";\t,", lambda rows: rate_row(rows, best_row(rows)))
    return separator, best_row(early_rows(text, separator))


def _parse(text: str, path: Path, wanted: Sequence[str | None]) -> Columns:
    if not text.strip():
        raise InputError(f"{path} is empty.")
    delimiter, rows_above = _find_header(text, wanted)
    rows = split_rows(text, delimiter, strict=True)
    header = [cell.strip() for cell in next(islice(rows, rows_above, None))]
    if any(IMAGE_NAME.search(cell) for cell in header):
        raise InputError(f"{path} has no header row. Add one that names its columns, such as: path{delimiter}label")
    repeated = [name for name in header if name and header.count(name) > 1]
    if repeated:
        raise InputError(f"{path} has two columns named {repeated[0]!r}. Rename one.")
    columns: Columns = {name: [] for name in header if name}
    for row in rows:
        cells = [unescape(cell.strip()) for cell in row]
        if any(cells[len(header) :]):
            raise InputError(
                f"Line {rows.line_num} of {path} has {len(cells)} cells, but the header has {len(header)}. "
                f"Put quotes around a name that holds {delimiter!r}."
            )
        cells += [""] * (len(header) - len(cells))
        if any(cells) and cells != header:
            for name, cell in zip(header, cells, strict=False):
                if name:
                    columns[name].append(cell)
    return columns


def choose_column(columns: Columns, role: str, chosen: str | None, origin: object, taken: str | None = None) -> str:
    names = [name for name in columns if name != taken]
    if chosen is not None:
        rules = [[name for name in names if name == chosen], [name for name in names if _key(name) == _key(chosen)]]
    else:
        rules = [[name for name in names if _key(name) == role], [name for name in names if _key(name) in NAMES[role]]]
        if role == "path":
            rules.append([name for name in names if any(map(IMAGE_NAME.search, columns[name][:100]))])
        rules.append(names)  # the only column left
    found = next(filter(None, rules), [])
    if len(found) != 1:
        problem = f"has no column {chosen!r}" if chosen else f"does not say which column holds the {role}"
        raise InputError(f"{origin} {problem}. It has: {', '.join(map(repr, columns))}. Choose with --{role}-column.")
    return found[0]


def table_samples(columns: Columns, root: Path, origin: object, chosen: Chosen, labelled: bool) -> Samples:
    """Relative paths start at `root`."""
    columns = dict(columns)
    groups = None
    if chosen.group is not None:
        cells = columns.pop(choose_column(columns, "group", chosen.group, origin))
        groups = [normalise_label(cell).strip() for cell in cells]
    path_name = choose_column(columns, "path", chosen.path, origin)
    paths = columns[path_name]
    if labelled:
        labels = columns[choose_column(columns, "label", chosen.label, origin, path_name)]
    else:
        labels = [""] * len(paths)
    samples = Samples(paths, labels, [_locate(root, path) for path in paths], groups=groups)
    if not labelled:
        return samples
    # A repeated row could land in both the training and the held-out split.
    seen = set()
    kept = []
    for row, entry in enumerate(zip(samples.images, samples.labels, strict=True)):
        if not paths[row]:
            samples.skipped.append(("", f"no path beside the label {labels[row]!r}"))
        elif entry in seen:
            samples.skipped.append((paths[row], "repeats an earlier row"))
        else:
            seen.add(entry)
            kept.append(row)
    return samples if len(kept) == len(paths) else samples.take(kept)


def _locate(root: Path, path: str) -> str:
    place = os.path.join(root, path)
    if "\\" in path and not os.path.exists(place):
        place = os.path.join(root, path.replace("\\", "/"))
    return place
