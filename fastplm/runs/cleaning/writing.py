"""Choose the form of the cleaned data by its name."""

from collections import Counter
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...errors import InputError
from ...sources.table_files import TABLE_SUFFIXES
from ..originals import original_data
from .as_folders import write_as_folders
from .as_table import write_as_table
from .changes import Change, final_rows


def write_cleaned(out: Path, config: dict[str, Any], images: pa.Table, changes: dict[str, Change]) -> Counter[str]:
    """Returns how many images each kind of change has met."""
    data = original_data(config)
    rows = final_rows(config, images, changes)
    out.parent.mkdir(parents=True, exist_ok=True)
    if out.suffix.lower() in (".csv", ".parquet"):
        write_as_table(out, data, config, rows)
    elif out.suffix.lower() in TABLE_SUFFIXES:
        raise InputError(f"--out must be a .csv or .parquet file, or a folder, unlike {out}.")
    else:
        write_as_folders(out, data, rows)
    return Counter(change.kind for change in changes.values())
