"""Every kind of DATA becomes `Samples`: paths, labels and where the images are."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from ..config import Config
from ..console import say
from ..errors import InputError
from .arrays import memory_samples
from .corrections import apply_corrections, corrected_data
from .folders import find_splits, read_folder
from .samples import Samples, Splits
from .shards import find_shards, read_shards
from .tables import TABLE_SUFFIXES, Chosen, frame_columns, read_columns, table_samples

__all__ = ["Samples", "Splits", "read_samples", "read_splits"]


def read_splits(data: Any, val: Any, test: Any, config: Config) -> Splits:
    """`val` and `test`, where given, replace the splits that `data` brings."""
    splits = data if isinstance(data, Splits) else _read_training_data(data, config)
    if config.group_column is not None and splits.train.groups is None:
        raise InputError("--group-column needs the training data as a table, with a row for each image.")
    ungrouped = replace(config, group_column=None)  # only training data is split
    given = {name: read_samples(part, ungrouped) for name, part in (("val", val), ("test", test)) if part is not None}
    return Splits(splits.train, given.get("val", splits.val), given.get("test", splits.test))


def _read_training_data(data: Any, config: Config, visited: tuple[Path, ...] = ()) -> Splits:
    if isinstance(data, str | os.PathLike):
        path = Path(data).expanduser().absolute()
        if path.is_dir() and (folders := find_splits(path)):
            return Splits(**{name: _read_split_folder(folder, name, config) for name, folder in folders.items()})  # type: ignore[arg-type]
        if (original := corrected_data(path)) is not None:
            if path in visited:
                raise InputError(f"{path} corrects itself. Save each round of corrections under its own name.")
            return apply_corrections(_read_training_data(original, config, (*visited, path)), path)
    return Splits(read_samples(data, config))


def _read_split_folder(folder: Path, name: str, config: Config) -> Samples | None:
    samples = read_samples(folder, config, labelled=False)
    if name == "train" or any(samples.labels):
        return samples.labelled(folder)
    say(f"Not using {folder}, which has no class folders.")
    return None


def read_samples(data: Any, config: Config, labelled: bool = True) -> Samples:
    """Without `labelled`, as for prediction, images need no label."""
    columns = Chosen(config.path_column, config.label_column, config.group_column)
    origin: object = "the given data"
    if isinstance(data, str | os.PathLike):
        origin = data
        samples = _read_path(Path(data).expanduser().absolute(), columns, labelled)
    elif isinstance(data, dict) or hasattr(data, "columns"):
        samples = table_samples(frame_columns(data), Path.cwd(), "The table", columns, labelled)
    elif not labelled:
        samples = memory_samples([data] if isinstance(data, Image.Image) else data)
    elif isinstance(data, tuple | list) and len(data) == 2:
        samples = memory_samples(*data)
    else:
        raise InputError(f"Data must be a path, a data frame or a pair (images, labels), not {type(data).__name__}.")
    return samples.labelled(origin) if labelled else samples


def _read_path(path: Path, columns: Chosen, labelled: bool) -> Samples:
    if path.is_dir():
        samples = read_folder(path)
        shards = find_shards(path)
        # An archive left beside the class folders that came out of it is not a shard.
        return read_shards(shards) if shards and not any(samples.labels) else samples
    if shards := find_shards(path):
        return read_shards(shards)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.suffix.lower() in TABLE_SUFFIXES:
        return table_samples(read_columns(path, columns), path.parent, path, columns, labelled)
    if labelled:
        raise InputError(f"{path} is not a folder, a CSV, TSV or Parquet table, or an uncompressed .tar shard.")
    return Samples([path.name], [""], [str(path)])
