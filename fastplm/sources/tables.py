"""From a table to samples: a row for each image, with its label and perhaps its split, group and annotator."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..config import Config
from ..errors import InputError
from .arrays import as_source
from .columns import NO, YES, Table, choose_path, class_columns, find_split_column, flagged_split, is_arrow, label_rules
from .labels import JOINER, as_label, as_text, check_one_label_each, normalise_label
from .locating import locate
from .repeats import merge_repeats
from .samples import SPLITS, Lazy, Samples
from .split_names import split_in

ROLES = ("path", "label", "split", "group", "annotator")


def chosen_columns(config: Config) -> dict[str, str | None]:
    return {role: getattr(config, f"{role}_column") for role in ROLES}


def assign_roles(table: Table, config: Config, labelled: bool = True) -> tuple[dict[str, str], list[str]]:
    """The column of each role but perhaps the label's, and the columns that are left."""
    roles = {role: table.named(name, role) for role, name in chosen_columns(config).items() if name}

    def free() -> list[str]:
        return [name for name in table.columns if name not in roles.values()]

    if "path" not in roles:
        roles["path"] = choose_path(table, free())
    if labelled and config.split_column is None and (name := find_split_column(table, free())):
        roles["split"] = name
    return roles, free()


def table_samples(table: Table, config: Config, labelled: bool = True) -> Samples:
    """Without `labelled`, as for prediction, only the images are read. The table is used up."""
    roles, free = assign_roles(table, config, labelled)
    splits = read_split_cells(table, roles["split"]) if "split" in roles else None
    paths, images = _read_images(table, roles["path"], config, splits)
    if not labelled:
        return Samples(paths, [""] * len(paths), images, columns=roles)

    if "label" not in roles and not any(label_rules(table, free)) and (names := class_columns(table, free)):
        labels = _from_class_columns(table, names, config)
        roles["label"] = f"one for each of {len(names):,} classes"
    else:
        if "label" not in roles:
            roles["label"] = table.only("label", [*label_rules(table, free), free])
        labels = _read_labels(table, roles["label"], config)

    def cells_of(role: str) -> list[str] | None:
        return table.labels(roles[role], lambda cell: normalise_label(as_text(cell))) if role in roles else None

    classes = table.class_names.get(roles["label"])
    samples = Samples(paths, labels, images, [], classes, cells_of("group"), splits, cells_of("annotator"), roles)
    table.columns.clear()
    pa.default_memory_pool().release_unused()
    return merge_repeats(samples.without(_unusable_rows(samples, roles)))


def _read_images(table: Table, name: str, config: Config, splits: list[str] | None) -> tuple[list[str], Lazy]:
    file = table.origin if isinstance(table.origin, Path) else None
    image_root = Path(config.image_root).expanduser().absolute() if config.image_root else None
    if image_root and not image_root.is_dir():
        raise InputError(f"--image-root {image_root} is not a folder.")
    if not table.holds_images(name):
        paths = table.take_texts(name)
        return paths, locate(paths, file, image_root, splits)

    column = table.columns[name]

    def cell(row: int) -> Any:
        return column[row].as_py() if is_arrow(column) else column[row]

    def fetch(row: int) -> Any:
        source = as_source(cell(row))
        return (
            str((image_root or (file.parent if file else Path.cwd())) / source) if isinstance(source, str) else source
        )

    rows = range(len(column))
    names: list[Any] = [cell(row).get("path") if isinstance(cell(row), dict) else None for row in rows]
    if not all(names) or len(set(names)) < len(names):
        names = [f"{file.name}/{row}" if file else str(row) for row in rows]
    return names, Lazy(fetch, len(names))


def _read_labels(table: Table, name: str, config: Config) -> list[str]:
    if classes := table.class_names.get(name):  # -1 stands for no label
        name_of = {str(number): text for number, text in enumerate(classes)}
        return table.labels(name, lambda cell: name_of.get(as_label(cell), ""))
    labels = table.labels(name)
    if not config.combined_labels:
        check_one_label_each(set(labels), table.origin)
    return labels


def _from_class_columns(table: Table, names: list[str], config: Config) -> list[str]:
    is_marked = np.stack(
        [np.isin(table.labels(name, lambda cell: as_label(cell).lower()), [*YES]) for name in names], 1
    )
    patterns, pattern_of_row = np.unique(is_marked, axis=0, return_inverse=True)
    spelt = [JOINER.join(np.array(names)[pattern]) for pattern in patterns]
    if not config.combined_labels:
        check_one_label_each({*spelt, *names}, table.origin)
    return [spelt[number] for number in pattern_of_row.tolist()]


def read_split_cells(table: Table, name: str) -> list[str]:
    """A cell that names no split stays as it is."""
    flagged = flagged_split(name) or split_in(name)
    cells = table.labels(name)
    distinct = set(cells)
    if flagged and {cell.lower() for cell in distinct} <= YES | NO:
        otherwise = "test" if flagged == "train" else "train"
        split_of = {cell: flagged if cell.lower() in YES else otherwise for cell in distinct}
    else:
        split_of = {cell: split_in(cell) or cell for cell in distinct}
    if distinct and not set(split_of.values()) & set(SPLITS):
        raise InputError(
            f"The column {name!r} of {table.origin} holds {', '.join(map(repr, sorted(distinct)[:5]))}. Write train, "
            "val or test there, or train on every row with --split-column ''."
        )
    return [split_of[cell] for cell in cells]


def _unusable_rows(samples: Samples, roles: dict[str, str]) -> dict[int, str]:
    reasons = {}
    for row, path in enumerate(samples.paths):
        if not path:
            reasons[row] = f"no path beside the label {samples.labels[row]!r}"
        elif samples.splits and samples.splits[row] not in SPLITS:
            reasons[row] = f"its {roles['split']} is {samples.splits[row]!r}, and not train, val or test"
    return reasons
