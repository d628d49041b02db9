"""A run's corrections.csv, which holds the decisions of every round of review so far."""

import os
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..errors import InputError
from ..sources.corrections import Corrections, Decision, is_corrections, read_corrections, write_corrections
from .folder import CORRECTIONS, read_config
from .originals import original_data

SETTINGS_OF_OLD_RUNS = ("method", "schedule", "model", "image_size", "seed", "noise", "path_column", "label_column")
OF_ONE_METHOD = (
    *("variant", "transition", "noise_rate", "anchors", "anchor_filter"),
    *("crops", "part_ratio", "part_size", "part_weight", "u_form"),
)


class Decisions:
    """Several pages and programs may change them at once, and each change is on disk before it returns."""

    def __init__(self, folder: Path, config: dict[str, Any]) -> None:
        self.path = folder / CORRECTIONS
        self.data = original_data(config)
        self._stamp: tuple[int, ...] | None = None
        self._decisions: dict[str, Decision] = {}
        if config["data"] and is_corrections(Path(config["data"])):
            self._decisions = read_corrections(Path(config["data"])).decisions

    def read(self) -> dict[str, Decision]:
        if self.path.exists() and self._stamp != (stamp := self._current_stamp()):
            self._decisions = read_corrections(self.path).decisions
            self._stamp = stamp
        return self._decisions

    def change(self, changes: dict[str, Decision | None]) -> None:
        """None takes an image's decision back."""
        with FileLock(self.path.with_name(f".{CORRECTIONS}.lock")):
            decisions = {path: decision for path, decision in (self.read() | changes).items() if decision}
            write_corrections(self.path, Corrections(decisions, self.data, self.path.parent))
            self._decisions = decisions
            self._stamp = self._current_stamp()

    def _current_stamp(self) -> tuple[int, ...]:
        stat = self.path.stat()
        return stat.st_ino, stat.st_size, stat.st_mtime_ns


def follow_corrections(data: Any, val: Any, test: Any, options: dict[str, Any]) -> tuple[Any, Any, Any, dict[str, Any]]:
    """If DATA is a table of corrections: the data that it corrects, and whatever the reviewed run was given."""
    path = Path(data).expanduser().absolute() if isinstance(data, str | os.PathLike) else None
    if path is None or not is_corrections(path):
        return data, val, test, options
    if options.get("corrections"):
        raise InputError(f"{path} is a table of corrections itself. Give the original data with --corrections.")
    corrections = read_corrections(path)
    config = read_config(path.parent) or (corrections.run and read_config(corrections.run)) or {}
    if config and corrections.data not in (None, original_data(config)):  # a table that merely lies there
        config = (corrections.run and read_config(corrections.run)) or {}
    original = corrections.data or (original_data(config) if config else None)
    if original is None:
        raise InputError(f"{path} is about data from memory or a recipe. Give that again, with --corrections {path}.")

    inherited = config.get("given", {name: config[name] for name in SETTINGS_OF_OLD_RUNS if name in config})
    if options.get("method", config.get("method")) != config.get("method"):
        inherited = {name: value for name, value in inherited.items() if name not in OF_ONE_METHOD}
    val = config.get("val") if val is None else val
    test = config.get("test") if test is None else test
    return original, val, test, inherited | options | {"corrections": path}
