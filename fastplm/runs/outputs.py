"""A file that a command writes may replace an earlier one of its kind, but none of the user's own."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from ..sources.table_files import read_table

MARK = "Made by fastplm"
"""In the metadata of a figure or an ONNX model."""


def _is_free(path: Path) -> bool:
    return not path.exists() or (path.is_file() and path.stat().st_size == 0)


def check_marked(path: Path) -> None:
    if not _is_free(path) and not (path.is_file() and MARK.encode() in path.read_bytes()):
        raise InputError(f"{path} exists, and fastplm did not write it. Change --out.")


def check_table(path: Path, columns: Sequence[str], data: Path | None = None) -> None:
    """An earlier table begins with `columns`. `data` is what the command reads."""
    if _is_free(path):
        return
    if data is not None and data.exists() and path.samefile(data):
        raise InputError(f"{path} is the input, which would be lost. Change --out.")
    try:
        found = list(read_table(path).columns) if path.is_file() else []
    except InputError:
        found = []
    added = [name for name in found[len(columns) :] if not name.startswith((*columns[1:], "unfamiliar"))]
    if found[: len(columns)] != list(columns) or added:
        raise InputError(f"{path} exists and is not a table of {', '.join(columns)}. Change --out.")


def check_scores(path: Path) -> None:
    if path.suffix.lower() != ".json":
        raise InputError(f"--out must end in .json, unlike {path}.")
    if not _is_free(path) and not (path.is_file() and path.read_bytes().startswith(b'{\n  "images"')):
        raise InputError(f"{path} exists, and is not an earlier evaluation. Change --out.")
