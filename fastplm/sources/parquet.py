"""Parquet tables, which may hold the images themselves and, from Hugging Face, the names of their classes."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from ..errors import InputError, first_line
from ..loaders.members import ParquetCell
from .columns import Table
from .labels import distinct_names
from .samples import Lazy


def read_parquet(path: Path) -> Table:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            schema = file.schema_arrow
            columns = {field.name: _read_column(file, path, field) for field in schema}
    except pa.ArrowException as error:
        raise InputError(f"Cannot read {path} as Parquet: {first_line(error)}") from error
    return Table(columns, path, class_names_in(schema))


def class_names_in(schema: pa.Schema) -> dict[str, list[str]]:
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    return {name: distinct_names(kind["names"]) for name, kind in features.items() if "names" in kind}


def holds_bytes(kind: pa.DataType) -> bool:
    """An encoded image, bare or in Hugging Face's record of `bytes` and `path`."""
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _read_column(file: pyarrow.parquet.ParquetFile, path: Path, field: pa.Field) -> Any:
    """Images stay in the file. Their cells become records of a `ParquetCell` and a name."""
    first = next(file.iter_batches(1, columns=[field.name]), None) if holds_bytes(field.type) else None
    cell = first[0][0].as_py() if first else None
    content = cell["bytes"] if isinstance(cell, dict) else cell
    if content is None or content.isascii():  # bytes that are text, or records that only point to files
        return file.read([field.name])[0]

    names = [None] * file.metadata.num_rows
    if isinstance(cell, dict) and "path" in cell:
        names = file.read([f"{field.name}.path"]).flatten()[0].to_pylist()
    starts = np.cumsum([0, *(file.metadata.row_group(number).num_rows for number in range(file.num_row_groups))])

    def fetch(row: int) -> dict[str, Any]:
        group = int(np.searchsorted(starts, row, "right")) - 1
        return {"bytes": ParquetCell(str(path), field.name, group, row - int(starts[group])), "path": names[row]}

    return Lazy(fetch, len(names))
