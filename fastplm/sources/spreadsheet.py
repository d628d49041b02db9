"""Write CSV that a spreadsheet shows as text, and undo that when reading it back."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

# Text that already starts with apostrophes gets one more, so that unescaping is exact.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
ESCAPED = f"^'({_FORMULA.pattern})"
"""The start of an escaped cell. Its group is what remains of that."""


def escape(cell: str) -> str:
    return "'" + cell if _FORMULA.match(cell) else cell


def unescape(cell: str) -> str:
    return re.sub(ESCAPED, r"\1", cell)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(escape, header))
        writer.writerows([escape(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
