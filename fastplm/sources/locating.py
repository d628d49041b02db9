"""Find the files that a table names, also by bare names or ids."""

import os
from collections import defaultdict
from pathlib import Path

from ..errors import InputError
from .folders import read_folder
from .samples import Lazy
from .split_names import split_in

PROBED_ROWS = 50
SEARCH_DEPTH = 4  # folders below the table


def locate(paths: list[str], table: Path | None, image_root: Path | None, splits: list[str] | None) -> Lazy:
    """Each row's file. One that is not found gets the path as written, so that the pack lists it as missing."""
    beside = table.parent if table else Path.cwd()
    root = image_root or beside
    probed = [path for path in paths[:: max(1, len(paths) // PROBED_ROWS)] if path]
    for start in [root] if image_root or not table else [root, root.parent]:
        if 2 * sum(os.path.isfile(_join(str(start), path)) for path in probed) > len(probed):
            return _below(start, paths)
    if not (table or image_root):
        return _below(root, paths)

    found = _search(root, paths, splits or [split_in(table.stem) or "" if table else ""] * len(paths))
    return Lazy(lambda row: found[row] or _join(str(root), paths[row]), len(paths))


def _below(root: Path, paths: list[str]) -> Lazy:
    start = str(root)
    return Lazy(lambda row: _join(start, paths[row]), len(paths))


def _join(root: str, path: str) -> str:
    place = os.path.join(root, path)
    if "\\" in path and not os.path.exists(place):
        place = os.path.join(root, path.replace("\\", "/"))
    return place


def _search(root: Path, paths: list[str], splits: list[str]) -> list[str | None]:
    """A row names a file if the file's path ends as the row does, with or without the suffix."""
    files = read_folder(root, SEARCH_DEPTH)
    by_name = defaultdict(list)
    for number, path in enumerate(files.paths):
        name = path.rpartition("/")[2]
        for key in {name, os.path.splitext(name)[0]}:
            by_name[key].append(number)

    def ends_as(number: int, path: str) -> bool:
        whole = f"/{files.paths[number]}"
        return whole.endswith(f"/{path}") or os.path.splitext(whole)[0].endswith(f"/{path}")

    found = []
    for written, split in zip(paths, splits, strict=True):
        path = written.replace("\\", "/").removeprefix("./")
        numbers = [number for number in by_name.get(path.rpartition("/")[2], ()) if ends_as(number, path)]
        if len(numbers) > 1:
            numbers = [
                number for number in numbers if split_in(os.path.dirname(files.paths[number])) == split
            ] or numbers
        if len(numbers) > 1:
            first, second = (files.paths[number] for number in numbers[:2])
            raise InputError(f"In {root}, {written!r} may be {first} or {second}. Name the folder with --image-root.")
        found.append(files.images[numbers[0]] if numbers else None)
    return found
