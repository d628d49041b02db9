"""Claim a run folder and write its files. metrics.json comes last and marks the run as finished."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from filelock import FileLock, Timeout

from .loaders.errors import InputError
from .sources.tables import read_columns
from .spreadsheet import escape, write_csv

if TYPE_CHECKING:
    from .data import Data

FORMAT = 1
CONFIG, METRICS, MAPS, CHECKPOINTS = "config.json", "metrics.json", "maps.safetensors", "checkpoints"
FILES = (CONFIG, METRICS, MAPS, "labels.csv", "labels.parquet", "model", "report.html", "skipped.csv", "transition.csv")
LIBRARIES = ("fastplm", "torch", "timm", "accelerate", "numpy", "pillow")
INCIDENTAL = {
    "cache_dir",
    "checkpoint_seconds",
    "compile",
    "loader",
    "log_with",
    "reuse_dir",
    "data",
    "format",
    "versions",
}
"""What does not make another run."""
DATA_NAMES = {"data_fingerprint", "data_digest"}
"""The data is the same if either is: copied files have other times, and other libraries decode other pixels."""
OF_THE_METHOD = {"method", "variant", "anchors", "anchor_filter", "transition", "noise_rate", "u_form", "crops"}
OF_THE_METHOD |= {"part_ratio", "part_size", "part_weight"}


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
    clashes = [name for name in (*FILES, CHECKPOINTS) if (folder / name).exists()]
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


def make_config(settings: dict[str, Any], origin: str | None, data: "Data") -> dict[str, Any]:
    given = data.given_transition
    config = {
        "format": FORMAT,
        **settings,
        "transition": None if given is None else f"sha256:{hashlib.sha256(given.tobytes()).hexdigest()[:16]}",
        "data": origin,
        "data_fingerprint": data.fingerprint,
        "data_digest": data.digest,
        "versions": {name: version(name) for name in LIBRARIES},
    }
    return json.loads(json.dumps(config, default=str))


def common_part(config: dict[str, Any]) -> list[tuple[str, Any]]:
    """What the first stage of any method depends on."""
    ignored = {*INCIDENTAL, *OF_THE_METHOD, "data_fingerprint"} - {"versions"}
    return sorted((name, value) for name, value in config.items() if name not in ignored)


def begin(folder: Path, config: dict[str, Any]) -> bool:
    """Whether there is work left to do. Another run's results or checkpoints are protected by an error."""
    stored, finished = read_config(folder), (folder / METRICS).exists()
    if stored is None or not (finished or any((folder / CHECKPOINTS).glob("*.pt"))):
        write_json(folder / CONFIG, config)
        return True
    changes = [
        f"{name} ({stored[name]}, now {value})"
        for name, value in config.items()
        if name not in INCIDENTAL | DATA_NAMES and stored.get(name, value) != value
    ]
    changes += ["the data"] * all(stored.get(name) != config[name] for name in DATA_NAMES)
    if changes:
        advice = "" if finished else f", or delete {folder / CHECKPOINTS} to start over"
        kind = "a finished" if finished else "an unfinished"
        raise InputError(f"{folder} holds {kind} run that differs in {', '.join(changes)}. Change --out{advice}.")
    if finished:
        _remove_checkpoints(folder, "*.pt")
    _remove_checkpoints(folder, "*.partial")
    return not finished


def finish(folder: Path, metrics: dict[str, Any]) -> None:
    """The checkpoints go only once the results would survive a power cut."""
    for path in [*(folder / name for name in FILES), *(folder / "model").iterdir()]:
        if path.is_file():
            _flush(path)
    write_json(folder / METRICS, metrics)
    _remove_checkpoints(folder, "*.pt")


def _remove_checkpoints(folder: Path, pattern: str) -> None:
    for path in (folder / CHECKPOINTS).glob(f"[0-9][0-9][0-9]-{pattern}"):
        path.unlink()
    with suppress(OSError):  # unless it is empty
        (folder / CHECKPOINTS).rmdir()


def _flush(path: Path) -> None:
    with open(path, "r+b") as file:
        os.fsync(file.fileno())


def write_json(path: Path, content: dict[str, Any]) -> None:
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
    _flush(partial)
    partial.replace(path)


def write_transition(path: Path, transition: np.ndarray, classes: list[str]) -> None:
    """Through Arrow, because thousands of classes make millions of cells."""
    names = list(map(escape, classes))
    table = pa.table([pa.array(names), *np.ascontiguousarray(transition.T)], ["true class", *names])
    pyarrow.csv.write_csv(table, path)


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
