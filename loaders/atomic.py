"""Write a file or folder so that it appears whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def written_whole(path: Path, partial: Path | None = None) -> Iterator[Path]:
    """Gives a place to write, which becomes `path` once it is on disk. If writing fails, nothing is left of it.

    A writer that others may run beside needs a lock, or a `partial` of its own.
    """
    partial = partial or path.with_name(f"{path.name}.partial")
    _remove(partial)  # a killed writer may have left it
    try:
        yield partial
        if partial.is_file():
            flush(partial)
        partial.replace(path)
    finally:
        _remove(partial)


def flush(path: Path) -> None:
    """Make a file survive a power cut."""
    with open(path, "r+b") as file:
        os.fsync(file.fileno())


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
