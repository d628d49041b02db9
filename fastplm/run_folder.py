"""Claim a run folder and write its files. metrics.json comes last and marks the run as finished."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet
from filelock import FileLock, Timeout

from .loaders.errors import InputError
from .sources.tables import read_columns
from .spreadsheet import write_csv

FORMAT = 1
CONFIG, METRICS = "config.json", "metrics.json"
FILES = (CONFIG, METRICS, "labels.csv", "labels.parquet", "model", "report.html", "skipped.csv", "transition.csv")
LIBRARIES = ("fastplm", "torch", "timm", "accelerate", "numpy", "pillow")
INCIDENTAL = {"cache_dir", "compile", "loader", "log_with"}
"""Settings that do not make another run."""


def read_config(folder: Path) -> dict[str, Any] | None:
    """None unless the folder holds a run, finished or not."""
    try:
        config = json.loads((folder / CONFIG).read_text(encoding="utf-8"))
        stored, _ = config["format"], config["versions"]["fastplm"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    if stored > FORMAT:
        raise InputError(f"{folder} is a format {stored} run, from a newer fastplm. Upgrade to open it.")
    return config


def check_writable(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out {folder} is a file; it must be a folder.")
    clashes = [name for name in FILES if (folder / name).exists()]
    if clashes and read_config(folder) is None:
        raise InputError(f"{folder} is not a run folder, and training would overwrite its {clashes[0]}. Change --out.")


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"Another command is writing {folder}. Wait for it, or change --out.") from error
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    with lock:
        yield


def make_config(settings: dict[str, Any], data: str | None, fingerprint: str) -> dict[str, Any]:
    versions = {name: version(name) for name in LIBRARIES}
    config = {"format": FORMAT, **settings, "data": data, "data_fingerprint": fingerprint, "versions": versions}
    return json.loads(json.dumps(config, default=str))


def is_finished(folder: Path, config: dict[str, Any]) -> bool:
    """Whether the folder holds this very run, complete. Any other finished run is protected by an error."""
    stored = read_config(folder)
    if stored is None or not (folder / METRICS).exists():
        return False
    changes = [
        "the data" if name == "data_fingerprint" else f"{name} ({stored[name]}, now {value})"
        for name, value in config.items()
        if name not in {*INCIDENTAL, "data", "format", "versions"} and stored.get(name, value) != value
    ]
    if changes:
        raise InputError(f"{folder} holds a finished run that differs in {', '.join(changes)}. Change --out.")
    return True


def write_json(path: Path, content: dict[str, Any]) -> None:
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
    partial.replace(path)


def write_table(path: Path, table: pa.Table) -> None:
    """Parquet if the name says so, else CSV."""
    if path.suffix.lower() == ".parquet":
        pyarrow.parquet.write_table(table, path)
        return

    def cells(column: pa.Array) -> list[Any]:
        values = column.to_pylist()
        return [value and float(f"{value:.6g}") for value in values] if pa.types.is_floating(column.type) else values

    rows = (row for piece in table.to_batches(65_536) for row in zip(*map(cells, piece.columns), strict=True))
    write_csv(path, table.column_names, rows)


def check_replaceable(path: Path, columns: list[str]) -> None:
    """An output table may replace an earlier one of its kind, but nothing else."""
    if not path.exists() or (path.is_file() and path.stat().st_size == 0):
        return
    try:
        if path.is_file() and list(read_columns(path)) == columns:
            return
    except InputError:
        pass
    raise InputError(f"{path} exists and is not a table of {', '.join(columns)}. Change --out.")
