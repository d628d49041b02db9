"""images.parquet: where each of a run's images is, so that it can be shown and copied later."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from ..audit.verdicts import Audit
from ..config import Config
from ..data.splits import UNKNOWN, Data
from ..errors import InputError
from ..loaders.members import ParquetCell, TarMember
from ..loaders.pack import Pack
from ..sources import read_splits
from ..sources.corrections import is_corrections, read_corrections
from .folder import IMAGES

SCHEMA = pa.schema(
    {
        "split": pa.string(),
        "path": pa.string(),
        "label": pa.string(),
        "source": pa.string(),  # JSON: a file's path, or a place in an archive; null for an image from memory
        "pack_row": pa.int64(),
        "p_predicted": pa.float32(),
    }
)
READING_OPTIONS = ("path_column", "label_column")


def list_images(data: Data, audit: Audit) -> pa.Table:
    tables = []
    names = pa.array(data.classes, pa.string())
    for name, split in data.all_splits().items():
        rows = split.loader.pack.usable
        count = len(rows)
        in_memory = isinstance(split.sources, np.ndarray)
        columns = [
            pa.repeat(name, count),
            split.paths,
            names.take(pa.array(split.labels, mask=split.labels == UNKNOWN)),
            pa.nulls(count) if in_memory else [_describe(split.sources[row]) for row in rows.tolist()],
            rows,
            audit.p_predicted if name == "train" else pa.nulls(count),
        ]
        tables.append(pa.table(columns, SCHEMA.names).cast(SCHEMA))
    return pa.concat_tables(tables)


def _describe(source: Any) -> str | None:
    if isinstance(source, str | os.PathLike):
        return json.dumps(os.path.abspath(source))
    return json.dumps(source) if isinstance(source, TarMember | ParquetCell) else None


def read_images_table(folder: Path, config: dict[str, Any]) -> pa.Table:
    """A run of release 0.2 or before has none, so its data is read again."""
    if (folder / IMAGES).exists():
        return pyarrow.parquet.read_table(folder / IMAGES)
    data = original_data(config)
    if data is None or not (data.exists() or data.parent.exists()):
        return SCHEMA.empty_table()
    train = read_splits(data, None, None, Config(**{name: config[name] for name in READING_OPTIONS})).train
    rows = zip(train.paths, train.labels, train.images, strict=True)
    return pa.Table.from_pylist(
        [{"split": "train", "path": path, "label": label, "source": _describe(image)} for path, label, image in rows],
        SCHEMA,
    )


def original_data(config: dict[str, Any]) -> Path | None:
    """None for data from memory. Release 0.2 recorded a table of corrections in place of what that corrects."""
    data = config["data"] and Path(config["data"])
    return read_corrections(data).data if data and is_corrections(data) else data


def source_of(described: str) -> Any:
    place = json.loads(described)
    if isinstance(place, str):
        return place
    return TarMember(*place) if len(place) == len(TarMember._fields) else ParquetCell(*place)


def packed_pixels(config: dict[str, Any], split: str, row: int | None) -> np.ndarray:
    """For an image that has no file."""
    folder = (config.get("packs") or {}).get(split)
    if row is None or folder is None or not Path(folder).is_dir():
        raise InputError("This image came from memory, and its pack is no longer in the cache.")
    return Pack(folder).read(np.array([row]))[0]
