"""Cleaned data as a table, with the user's own columns where there are any."""

import os
import re
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...config import Config
from ...errors import InputError
from ...sources.columns import Table, class_columns, is_arrow, label_rules
from ...sources.labels import as_text
from ...sources.locating import locate
from ...sources.table_files import TABLE_SUFFIXES, read_table
from ...sources.tables import ROLES, assign_roles, read_split_cells
from ..originals import source_of
from ..tables import write_table
from .changes import ADDED, Change


def write_as_table(out: Path, data: Path | None, config: dict[str, Any], rows: list[dict[str, Any]]) -> None:
    _check_replaceable(out, data)
    write_table(out, _users_table(out, data, config, rows) or _plain_table(out, rows))


def _check_replaceable(out: Path, data: Path | None) -> None:
    if not out.exists():
        return
    is_the_data = data is not None and data.exists() and out.samefile(data)
    if is_the_data or not out.is_file() or list(read_table(out).columns)[-2:] != ADDED:
        raise InputError(f"{out} exists, and is not an earlier cleaned table of other data. Change --out.")


def _paths_from(out: Path, paths: list[str], files: list[Any]) -> list[str]:
    """As they were, if they lead from the new table to the same files. Otherwise, from there."""
    probed = [row for row, file in enumerate(files) if isinstance(file, str)][:: len(paths) // 50 + 1]
    try:
        found = list(locate([paths[row] for row in probed], out.absolute(), None, None))
    except InputError:
        found = []
    if list(map(os.path.abspath, found)) == [os.path.abspath(files[row]) for row in probed]:
        return paths
    start = out.absolute().parent
    return [
        os.path.relpath(file, start) if isinstance(file, str) else path for path, file in zip(paths, files, strict=True)
    ]


def _plain_table(out: Path, rows: list[dict[str, Any]]) -> pa.Table:
    files = [row["source"] and source_of(row["source"]) for row in rows]
    columns = {"path": _paths_from(out, [row["path"] for row in rows], files)}
    columns["label"] = [row["change"].label for row in rows]
    if any(row["split"] != "train" for row in rows):
        columns["split"] = [row["split"] for row in rows]
    columns["original_label"] = [row["change"].was for row in rows]
    columns["change"] = [row["change"].kind for row in rows]
    return pa.table(columns)


def _users_table(out: Path, data: Path | None, config: dict[str, Any], rows: list[dict[str, Any]]) -> pa.Table | None:
    """With the user's own columns and rows; None unless DATA is a table that names its images."""
    if data is None or not data.is_file() or data.suffix.lower() not in TABLE_SUFFIXES:
        return None
    chosen: dict[str, Any] = {f"{role}_column": config.get(f"{role}_column") for role in ROLES}
    table = read_table(data, list(chosen.values()))
    roles, free = assign_roles(table, Config(**chosen))
    if table.holds_images(roles["path"]) or table.class_names:
        return None
    paths = table.texts(roles["path"])
    splits = read_split_cells(table, roles["split"]) if "split" in roles else ["train"] * len(paths)
    row_of = {(row["split"], row["path"]): row for row in rows}
    matched = [row_of.get(key) for key in zip(splits, paths, strict=True)]
    changes = [row["change"] if row and (row["change"].kind or config["noise"]) else None for row in matched]

    columns = {name: _as_arrow(column) for name, column in table.columns.items() if name not in ADDED}
    files = [row and row["source"] and source_of(row["source"]) for row in matched]
    if (moved := _paths_from(out, paths, files)) is not paths:
        columns[roles["path"]] = pa.array(moved)
    originals = _write_labels(table, roles, free, changes, columns)
    columns["original_label"] = pa.array(
        [change.was if change else own for change, own in zip(changes, originals, strict=True)]
    )
    columns["change"] = pa.array([change.kind if change else "" for change in changes])
    return pa.table(columns)


def _write_labels(
    table: Table, roles: dict[str, str], free: list[str], changes: list[Change | None], columns: dict[str, Any]
) -> list[str]:
    """Change the label's column, or those of the classes. Returns the labels as they were."""
    if "label" not in roles and not any(label_rules(table, free)) and (names := class_columns(table, free)):
        marks = {name: [cell.lower() in ("1", "true") for cell in table.labels(name)] for name in names}
        for name in dict.fromkeys([*names, *(change.label for change in changes if change and change.label)]):
            own = marks.get(name, [False] * len(changes))
            columns[name] = pa.array(
                [int(change.label == name if change else mark) for change, mark in zip(changes, own, strict=True)]
            )
        return [next((name for name in names if marks[name][row]), "") for row in range(len(changes))]

    name = roles.get("label") or table.only("label", [*label_rules(table, free), free])
    originals = table.texts(name)
    final = pa.array(
        [(change.label if change else own) or None for change, own in zip(changes, originals, strict=True)], pa.string()
    )
    is_whole = pa.types.is_integer(columns[name].type) and all(
        re.fullmatch(r"-?\d+", text or "0") for text in final.to_pylist()
    )
    columns[name] = final.cast(columns[name].type) if is_whole else final
    return originals


def _as_arrow(column: Any) -> Any:
    try:
        return column if is_arrow(column) else pa.array(column)
    except pa.ArrowException:  # JSON may mix types
        return pa.array(map(as_text, column))
