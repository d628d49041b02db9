"""Claim a run folder, and begin and finish a run in it. metrics.json comes last and marks the run as finished."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import InputError
from ..loaders.atomic import flush, written_whole

FORMAT = 1
CONFIG = "config.json"
METRICS = "metrics.json"
MAPS = "maps.safetensors"
REPORT = "report.html"
CHECKPOINTS = "checkpoints"
IMAGES = "images.parquet"
FAMILIAR = "familiar.safetensors"
CORRECTIONS = "corrections.csv"
TABLES = ("labels.csv", "labels.parquet", "issues.csv", "issues.parquet", "skipped.csv", "transition.csv", IMAGES)
FILES = (CONFIG, METRICS, MAPS, FAMILIAR, REPORT, "model", *TABLES)


def read_config(folder: Path) -> dict[str, Any] | None:
    """None unless the folder holds a run, finished or not."""
    try:
        config = json.loads((folder / CONFIG).read_text(encoding="utf-8"))
        stored_format = config["format"]
        if "fastplm" not in config["versions"]:
            return None
    except (OSError, ValueError, KeyError, TypeError):
        return None
    if stored_format > FORMAT:
        raise InputError(f"{folder} is a format {stored_format} run, from a newer fastplm. Upgrade to open it.")
    return config


def check_writable(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out {folder} is a file; it must be a folder.")
    clashes = [name for name in (*FILES, CHECKPOINTS, CORRECTIONS) if (folder / name).exists()]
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


def begin(folder: Path, config: dict[str, Any], differences_from: Callable[[dict[str, Any]], list[str]]) -> bool:
    """Whether there is work left to do. Another run's results or checkpoints are protected by an error."""
    stored = read_config(folder)
    finished = (folder / METRICS).exists()
    has_checkpoints = any((folder / CHECKPOINTS).glob("*.pt"))
    if stored is None or not (finished or has_checkpoints):
        _write_json(folder / CONFIG, config)
        return True

    changes = ", ".join(differences_from(stored))
    if changes and finished:
        raise InputError(f"{folder} holds a finished run that differs in {changes}. Change --out.")
    if changes and not any((folder / CHECKPOINTS).glob("[0-8]*.pt")):  # only the survey's, set aside from 900 on
        _remove_checkpoints(folder, "*.pt")
        _write_json(folder / CONFIG, config)
    elif changes:
        raise InputError(
            f"{folder} holds an unfinished run that differs in {changes}. "
            f"Change --out, or delete {folder / CHECKPOINTS} to start over."
        )
    if finished:
        _remove_checkpoints(folder, "*.pt")
    _remove_checkpoints(folder, "*.partial")
    return not finished


def finish(folder: Path, metrics: dict[str, Any]) -> None:
    """The checkpoints go only once the results would survive a power cut."""
    for path in [*(folder / name for name in FILES), *(folder / "model").iterdir()]:
        if path.is_file():
            flush(path)
    _write_json(folder / METRICS, metrics)
    _remove_checkpoints(folder, "*.pt")


def _remove_checkpoints(folder: Path, pattern: str) -> None:
    for path in (folder / CHECKPOINTS).glob(f"[0-9][0-9][0-9]-{pattern}"):
        path.unlink()
    with suppress(OSError):  # unless it is empty
        (folder / CHECKPOINTS).rmdir()


def _write_json(path: Path, content: dict[str, Any]) -> None:
    with written_whole(path) as partial:
        partial.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
