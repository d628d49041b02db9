"""Where packs are kept, what each is named after, and how to remove them."""

import hashlib
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import platformdirs
from filelock import FileLock

from .decode import ImageSource
from .members import ParquetCell, TarMember

PACK_NAME = re.compile(r"pack-[0-9a-f]{16}-([0-9a-f]{16}|partial)")
UNPACKED = "unpacked-shards"
CACHE_ENTRY = re.compile(f"{PACK_NAME.pattern}|{UNPACKED}")
"""The folders in a cache, which may lie inside a user's data."""


def cache_folder(cache_dir: str | Path | None) -> Path:
    return Path(cache_dir or platformdirs.user_cache_path("fastplm")).expanduser().absolute()


def name_pack(sources: Sequence[ImageSource] | np.ndarray, settings: object) -> tuple[str, str]:
    """A name for this list of sources under these settings, and a version that changes with any of its files."""
    name = hashlib.sha256(repr(settings).encode())
    version = hashlib.sha256()
    cwd = os.getcwd()
    for source in [sources] if isinstance(sources, np.ndarray) else sources:
        if isinstance(source, str | os.PathLike | TarMember | ParquetCell):
            path, *place = source if isinstance(source, tuple) else (source,)
            name.update(repr((os.path.join(cwd, str(path)), place)).encode())
            version.update(_stamp(str(path)))
        elif isinstance(source, bytes):
            name.update(hashlib.sha256(source).digest())
        elif isinstance(source, np.ndarray):
            name.update(repr((source.shape, source.dtype)).encode() + hashlib.sha256(source.ravel().data).digest())
        else:
            name.update(repr((source.mode, source.size, source.info, source.getpalette())).encode() + source.tobytes())
    return f"pack-{name.hexdigest()[:16]}", version.hexdigest()[:16]


def place_for_unpacked(archive: Path, cache_dir: str | Path | None) -> Path:
    name = hashlib.sha256(os.fsencode(archive) + _stamp(str(archive))).hexdigest()[:16]
    return cache_folder(cache_dir) / UNPACKED / f"{name}.tar"


def _stamp(path: str) -> bytes:
    try:
        stat = os.stat(path)
    except (OSError, ValueError):
        return b"missing;"
    # The change time also catches a file replaced by a tool that preserves modification times.
    return f"{stat.st_size},{stat.st_mtime_ns},{stat.st_ctime_ns};".encode()


def clear_cache(cache_dir: str | Path | None = None) -> int:
    """Remove every pack and unpacked shard, and nothing else, from the cache folder. Returns the bytes freed."""
    freed = 0
    for folder in cache_folder(cache_dir).glob("pack-*"):
        if PACK_NAME.fullmatch(folder.name):
            with FileLock(folder.with_name(folder.name.rsplit("-", 1)[0] + ".lock")):
                if folder.exists():
                    freed += sum(file.stat().st_size for file in folder.iterdir())
                    shutil.rmtree(folder)
    for shard in (cache_folder(cache_dir) / UNPACKED).glob("*.tar"):
        freed += shard.stat().st_size
        shard.unlink()
    return freed
