"""Write the data as it stands after a review. The user's own files are only read."""

import os
import re
import shutil
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from ..config import Config
from ..errors import InputError
from ..loaders.atomic import written_whole
from ..sources.columns import Table, class_columns, is_arrow, label_rules
from ..sources.corrections import Decision
from ..sources.labels import as_text
from ..sources.locating import locate
from ..sources.table_files import TABLE_SUFFIXES, read_table
from ..sources.tables import ROLES, assign_roles, read_split_cells
from .originals import original_data, source_of
from .tables import write_table

ADDED = ["original_label", "change"]
UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*%]|^\.|[. ]$')
"""In a folder's name, on some system."""


class Change(NamedTuple):
    label: str
    """Empty for an image that is dropped."""
    was: str
    kind: str


def list_changes(
    labels: pa.Table, images: pa.Table, issues: pa.Table, decisions: dict[str, Decision], accept: float | None
) -> dict[str, Change]:
    """By path. A person's decision goes before any suggestion."""
    changes = {}
    if accept is not None:
        if not 0.5 <= accept <= 1:
            raise InputError(f"--accept must be a chance from 0.5 to 1, not {accept}.")
        if images["p_predicted"].null_count == len(images):
            raise InputError("This run is from release 0.2, which kept no chance for its suggestions. Train it again.")
        changes = _sure_suggestions(labels, images, issues, accept)
    for path, decision in decisions.items():
        changes[path] = Change(
            decision.final_label or "", decision.was, "reviewed" if decision.final_label else "dropped"
        )
    return changes


def _sure_suggestions(labels: pa.Table, images: pa.Table, issues: pa.Table, accept: float) -> dict[str, Change]:
    sure = set(images.filter(pc.field("p_predicted") >= accept)["path"].to_pylist())
    changes = {}
    for issue in issues.to_pylist():
        if issue["issue"] == "outlier":
            sure.discard(issue["path"])
        elif issue["issue"] == "unlabelled" and issue["score"] >= accept:
            changes[issue["path"].strip()] = Change(issue["other"], "", "accepted")
    for row in labels.filter(pc.field("suspect") == 1).to_pylist():
        if row["path"] in sure:
            changes[row["path"].strip()] = Change(row["predicted"], row["label"], "accepted")
    return changes


def write_cleaned(out: Path, config: dict[str, Any], images: pa.Table, changes: dict[str, Change]) -> Counter[str]:
    """Returns how many images each kind of change has met."""
    data = original_data(config)
    rows = _final_rows(config, images, changes)
    out.parent.mkdir(parents=True, exist_ok=True)
    if out.suffix.lower() in (".csv", ".parquet"):
        _check_replaceable(out, data)
        write_table(out, _users_table(out, data, config, rows) or _plain_table(out, rows))
    elif out.suffix.lower() in TABLE_SUFFIXES:
        raise InputError(f"--out must be a .csv or .parquet file, or a folder, unlike {out}.")
    else:
        _write_folders(out, data, rows)
    return Counter(change.kind for change in changes.values())


def _final_rows(config: dict[str, Any], images: pa.Table, changes: dict[str, Change]) -> list[dict[str, Any]]:
    """The images that DATA held, and those that an earlier round dropped."""
    rows = []
    listed = set()
    for image in images.to_pylist():
        split = "train" if image["split"] == "unlabelled" else image["split"]
        if split != "train" and split in config.get("given_splits", ()):
            continue
        label = image["label"] or ""
        change = (changes.get(image["path"].strip()) if split == "train" else None) or Change(label, label, "")
        rows.append({"split": split, "path": image["path"], "source": image["source"], "change": change})
        listed.add(image["path"].strip() if split == "train" else None)
    gone = {path: change for path, change in changes.items() if path not in listed}
    return rows + [{"split": "train", "path": path, "source": None, "change": change} for path, change in gone.items()]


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


def _write_folders(out: Path, data: Path | None, rows: list[dict[str, Any]]) -> None:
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
