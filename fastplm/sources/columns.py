"""A table's columns, and which of them holds the paths, the labels and the splits."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from ..errors import InputError
from .labels import as_label, as_text
from .split_names import SPLIT_WORDS, split_in, splits_among, words_of

PEEKED_ROWS = 100
IMAGE_SUFFIX = r"\.(?:jpe?g|jfif|jp2|png|webp|gif|bmp|p[bgp]m|tiff?|heic|heif|avif)"
IMAGE_NAME = re.compile(f".{IMAGE_SUFFIX}$", re.IGNORECASE)
PATH_NAMES = re.compile("(?:file|image|img)?path|(?:image)?file|(?:file|image)name|image|img|photo|picture")
ID_NAMES = re.compile("(?:image|img|photo|file)?id(?:code)?|(?:img)?name")
LABEL_NAMES = re.compile("labels?|class|classname|labelname|category|target|tag")
WEAK_LABEL_NAMES = re.compile("y|species|breed|diagnosis|dx|level|(?:class|label|category)(?:id|index)")
"""These count only if nothing else could be the label: a `y` is as often a coordinate."""
SPLIT_NAMES = re.compile("splits?|datasplit|partition")
BOOKKEEPING = re.compile(r"|.*id|index|idx|unnamed\d*|indexlevel\d*|width|height|size|url|date|text|caption")
YES = {"1", "true"}
NO = {"0", "false", ""}


@dataclass
class Table:
    columns: dict[str, Any]
    """Arrow arrays, or sequences of any objects."""
    origin: object = "The table"
    class_names: dict[str, list[str]] = field(default_factory=dict)
    """For a column whose numbers stand for classes."""

    def peek(self, name: str) -> list[Any]:
        first = self.columns[name][:PEEKED_ROWS]
        return first.to_pylist() if is_arrow(first) else list(first)

    def texts(self, name: str) -> list[str]:
        column = self.columns[name]
        if not is_arrow(column):
            return list(map(as_text, column))
        texts: list[str] = []
        for chunk in column.chunks if isinstance(column, pa.ChunkedArray) else [column]:
            texts += map(as_text, chunk.to_pylist())
        return texts

    def take_texts(self, name: str) -> list[str]:
        """As `texts`, but the column leaves the table a piece at a time, so that it is never in memory twice."""
        if not isinstance(self.columns[name], pa.ChunkedArray):
            return self.texts(name)
        pieces = self.columns[name].chunks[::-1]
        self.columns[name] = []
        texts: list[str] = []
        while pieces:
            texts += map(as_text, pieces.pop().to_pylist())
            if len(pieces) % 64 == 1:
                pa.default_memory_pool().release_unused()
        return texts

    def labels(self, name: str, spell: Callable[[Any], str] = as_label) -> list[str]:
        """Equal cells share one string, and are spelt once."""
        column = self.columns[name]
        if is_arrow(column) and (pa.types.is_string(column.type) or pa.types.is_integer(column.type)):
            distinct = pc.unique(column)
            spelt = np.array([spell(cell) for cell in distinct.to_pylist()], dtype=object)
            return spelt[np.asarray(pc.index_in(column, distinct))].tolist()
        texts = self.texts(name)
        spelling = {text: spell(text) for text in set(texts)}
        return [spelling[text] for text in texts]

    def holds_images(self, name: str) -> bool:
        """The pictures themselves, and not their paths."""
        for cell in self.peek(name)[:1]:
            is_encoded = isinstance(cell, bytes) and not cell.isascii()
            is_record = isinstance(cell, dict) and "bytes" in cell
            return is_encoded or is_record or isinstance(cell, Image.Image) or getattr(cell, "ndim", 0) >= 2
        return False

    def named(self, name: str, role: str) -> str:
        """The column that the user means by `name`."""
        exact = [own for own in self.columns if own == name]
        alike = [own for own in self.columns if key_of(own) == key_of(name)]
        return self.only(role, [exact, alike], f"has no column {name!r}")

    def only(self, role: str, rules: Iterable[list[str]], problem: str | None = None) -> str:
        """The first rule that finds any column must find just one."""
        found = next(filter(None, rules), [])
        if len(found) != 1:
            problem = problem or f"does not say which column holds the {role}"
            names = ", ".join(map(repr, self.columns))
            raise InputError(f"{self.origin} {problem}. It has: {names}. Choose with --{role}-column.")
        return found[0]


def is_arrow(column: Any) -> bool:
    return isinstance(column, pa.Array | pa.ChunkedArray)


def key_of(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def matching(names: Iterable[str], pattern: re.Pattern[str] | str) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, key_of(name))]


def frame_table(frame: Any) -> Table:
    """From a dict of sequences, or a pandas, Polars or Arrow table."""
    names = frame.column_names if isinstance(frame, pa.Table) else frame if isinstance(frame, dict) else frame.columns
    columns = {str(name): frame[name] if is_arrow(frame[name]) else list(frame[name]) for name in names}
    if len(lengths := set(map(len, columns.values()))) > 1:
        raise InputError(f"The table's columns differ in length: {', '.join(map(str, sorted(lengths)))}.")
    return Table(columns)


def choose_path(table: Table, free: list[str]) -> str:
    def rules() -> Iterable[list[str]]:
        yield [name for name in free if table.holds_images(name)]
        yield matching(free, "path")
        yield matching(free, PATH_NAMES)
        yield [name for name in free if any(IMAGE_NAME.search(as_text(cell)) for cell in table.peek(name))]
        yield matching(free, "(?:image|img)id")
        yield matching(free, ID_NAMES)
        yield [name for name in free if not matching([name], LABEL_NAMES)]

    return table.only("path", rules())


def label_rules(table: Table, free: list[str]) -> list[list[str]]:
    """The columns that are plainly labels, the surest first."""
    unexplained = [name for name in free if matching([name], WEAK_LABEL_NAMES) or not matching([name], BOOKKEEPING)]
    return [
        matching(free, "label"),
        [name for name in free if name in table.class_names],
        matching(free, LABEL_NAMES),
        matching(unexplained, WEAK_LABEL_NAMES) if len(unexplained) == 1 else [],
    ]


def class_columns(table: Table, free: list[str]) -> list[str]:
    """The columns of a table that has one of zeros and ones for each class; else none."""

    def is_binary(name: str) -> bool:
        return {as_label(cell).lower() for cell in table.peek(name)} <= YES | NO and (
            {label.lower() for label in set(table.labels(name))} <= YES | NO
        )

    binary = [name for name in free if is_binary(name)]
    others = [name for name in free if name not in binary and not matching([name], BOOKKEEPING)]
    return binary if len(binary) > 1 and not others else []


def find_split_column(table: Table, free: list[str]) -> str | None:
    """By its name, or by cells such as `train` and `test`."""

    def names_splits(name: str) -> bool:
        if matching([name], SPLIT_NAMES) or flagged_split(name):
            return True
        if matching([name], LABEL_NAMES) or not any(split_in(as_text(cell)) for cell in table.peek(name)):
            return False
        cells = set(table.labels(name)) - {""}
        return len(cells) < 10 and len(splits_among(cells)) >= max(2, len(cells) - 1)

    found = [name for name in free if names_splits(name)]
    return table.only("split", [matching(found, SPLIT_NAMES), found]) if found else None


def flagged_split(name: str) -> str | None:
    """`test` for a column named `is_test`."""
    words = words_of(name)
    return SPLIT_WORDS.get(words[1]) if len(words) > 1 and words[0] == "is" else None
