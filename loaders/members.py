"""Encoded images that lie inside another file."""

import os
from functools import lru_cache
from typing import Any, NamedTuple


class TarMember(NamedTuple):
    """A file inside an uncompressed tar archive."""

    archive: str
    offset: int
    size: int

    def read(self) -> bytes:
        with open(self.archive, "rb") as archive:
            archive.seek(self.offset)
            return archive.read(self.size)


class ParquetCell(NamedTuple):
    """Bytes in a Parquet file, bare or under `bytes` in a record."""

    archive: str
    column: str
    row_group: int
    row: int

    def read(self) -> bytes:
        cell = _row_group(self.archive, self.column, self.row_group, os.stat(self.archive).st_ctime_ns)[
            self.row
        ].as_py()
        return (cell["bytes"] if isinstance(cell, dict) else cell) or b""


@lru_cache(2)
def _row_group(path: str, column: str, number: int, _changed_at: int) -> Any:
    """Parquet is read a group of rows at a time, and images are asked for in order."""
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        return file.read_row_group(number, [column])[0]


def forget_row_groups() -> None:
    _row_group.cache_clear()
