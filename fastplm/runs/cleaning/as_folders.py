"""Cleaned data as class folders."""

import os
import re
import shutil
from pathlib import Path
from typing import Any

import pyarrow as pa
from PIL import Image

from ...errors import InputError
from ...loaders.atomic import written_whole
from ..originals import source_of
from ..tables import write_table
from .changes import ADDED

UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*%]|^\.|[. ]$')
"""In a folder's name, on some system."""


def write_as_folders(out: Path, data: Path | None, rows: list[dict[str, Any]]) -> None:
    """Copies, not links, so that a change to one leaves the original alone."""
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} exists. Change --out to a new folder.")
    if data is not None and data.is_dir() and out.resolve().is_relative_to(data.resolve()):
        raise InputError(f"{out} lies inside the data, where it would be read as a class. Change --out.")
    has_splits = any(row["split"] != "train" for row in rows)
    taken: set[str] = set()
    listed = []
    with written_whole(out, out.with_name(f".{out.name}.{os.getpid()}.partial")) as partial:
        partial.mkdir()
        for row in rows:
            change = row["change"]
            place = ""
            if change.label:
                folder = f"{row['split']}/" * has_splits + _safe(change.label)
                place = _copy(row, partial, folder, taken)
            if change.kind:
                listed.append(
                    {
                        "path": place,
                        "label": change.label,
                        "from": row["path"],
                        "original_label": change.was,
                        "change": change.kind,
                    }
                )
        schema = pa.schema(dict.fromkeys(["path", "label", "from", *ADDED], pa.string()))
        write_table(partial / "changes.csv", pa.Table.from_pylist(listed, schema))


def _safe(name: str) -> str:
    return UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name)


def _copy(row: dict[str, Any], root: Path, folder: str, taken: set[str]) -> str:
    """Returns its place below `root`."""
    if row["source"] is None:
        raise InputError(f"The image {row['path']} has no file to copy. Write a .csv or .parquet table instead.")
    source = source_of(row["source"])
    stem, suffix = os.path.splitext(_safe(os.path.basename(source if isinstance(source, str) else row["path"])))
    content = None if isinstance(source, str) else source.read()
    if content is not None and suffix.lower() not in Image.registered_extensions():
        suffix += ".png" if content.startswith(b"\x89PNG") else ".jpg"
    place = f"{folder}/{stem}{suffix}"
    number = 1
    while place.casefold() in taken:
        number += 1
        place = f"{folder}/{stem}-{number}{suffix}"
    taken.add(place.casefold())
    (root / folder).mkdir(parents=True, exist_ok=True)
    if content is None:
        shutil.copyfile(source, root / place)
    else:
        (root / place).write_bytes(content)
    return place
