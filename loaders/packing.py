"""Build a pack: in parallel, atomically, and once however many processes ask for it."""

import hashlib
import json
import shutil
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import psutil
from filelock import FileLock

from ..console import progress_bar
from ..errors import InputError, check_choice
from . import decode, jpeg, pack
from .atomic import written_whole
from .cache import cache_folder, name_pack
from .choices import STORAGE_CHOICES
from .decode import INTERPOLATIONS, ImageSource, UnknownRange, explain, large_images_allowed, load_deep, load_square
from .depth import Range, Ranges, common_range, own_range
from .launcher import usable_cores
from .members import forget_row_groups
from .pack import Pack

MAX_FAILED_SHARE = 0.25
FEW_FAILURES = 10  # so few do not stop a small set, whatever their share
CHUNK = 64
MEASURED_IMAGES = 256  # for the range of deep pictures
MANY_FILES = 5_000  # from here on, processes repay their start-up over threads

Sources = Sequence[ImageSource] | np.ndarray


class _Form(NamedTuple):
    side: int
    channels: int
    interpolation: str
    storage: str
    ranges: dict[str, Sequence[float]]
    """Those that are missing are added when they are first needed."""


def build_pack(
    sources: Sources,
    side: int,
    *,
    channels: int = 3,
    interpolation: str = "bilinear",
    storage: str = "auto",
    cache_dir: str | Path | None = None,
    max_failed_share: float = MAX_FAILED_SHARE,
    ranges: Ranges | None = None,
) -> Pack:
    """Open the pack of these images, building it if it is missing or out of date.

    Args:
        sources: Paths, encoded files, Pillow images, arrays or `TarMember`s; or one uint8 array [N, H, W, C].
        side: Each image is squeezed to this many pixels square.
        channels: 3, or 1 for grey.
        interpolation: One of Pillow's filters, in lower case.
        storage: `raw`, `jpeg`, or `auto` to go by the size.
        cache_dir: Where packs are kept; by default the platform's cache folder.
        max_failed_share: If more of the sources cannot be read, that is an error.
        ranges: Another pack's `ranges`, to scale pictures of more than 8 bits alike. By default they are measured.

    Returns:
        A pack whose row i is source i. `pack.skipped` has the rows that could not be read, with the reasons.
    """
    check_choice("storage", storage, STORAGE_CHOICES)
    check_choice("interpolation", interpolation, INTERPOLATIONS)
    if len(sources) == 0 or side < 1 or channels not in (1, 3):
        raise InputError("A pack needs at least one image, a side of at least 1, and 1 or 3 channels.")
    cache = cache_folder(cache_dir)
    unusual = [interpolation] if interpolation != "bilinear" else []  # stored packs keep their names
    if ranges:
        unusual.append(json.dumps(ranges, sort_keys=True))
    name, version = name_pack(sources, (pack.FORMAT, side, channels, storage, *unusual))
    folder = cache / f"{name}-{version}"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / f"{name}.lock"):
            if not folder.exists() or Pack(folder).decoding < decode.VERSION:
                for outdated in cache.glob(f"{name}-*"):
                    shutil.rmtree(outdated, ignore_errors=True)
                if storage == "auto":
                    storage = _choose_storage(len(sources) * side * side * channels, cache)
                with written_whole(folder, cache / f"{name}-partial") as partial, large_images_allowed():
                    _write(partial, sources, _Form(side, channels, interpolation, storage, dict(ranges or {})))
            built = Pack(folder)
    except OSError as error:
        raise InputError(f"Cannot keep a pack in {cache}: {error}. Choose another folder with --cache-dir.") from error
    forget_row_groups()
    _check_failures(built, sources, max_failed_share)
    return built


def _choose_storage(raw_bytes: int, cache: Path) -> str:
    """Raw pixels are read faster than JPEG only while the file cache can hold them."""
    return "raw" if raw_bytes <= min(shutil.disk_usage(cache).free, psutil.virtual_memory().total) / 2 else "jpeg"


def _check_failures(built: Pack, sources: Sources, max_share: float) -> None:
    failed = len(built.skipped)
    if failed > max_share * len(built) and (failed > FEW_FAILURES or failed == len(built)):
        reasons = ", ".join(f"{reason} ({count:,})" for reason, count in Counter(built.skipped.values()).most_common(3))
        first = sources[min(built.skipped)]
        hint = " For a table's paths, see --image-root." if reasons.startswith("file not found") else ""
        raise InputError(
            f"{failed:,} of {len(built):,} images cannot be used: {reasons}. The first is {first!s:.200}.{hint}"
        )


def _write(folder: Path, sources: Sources, form: _Form) -> None:
    side, channels, _, storage, ranges = form
    folder.mkdir()
    skipped: dict[int, str] = {}
    sizes = [0]
    digest = hashlib.sha256()
    # Plain writes, because a full disk kills a process that writes through a memory map.
    with open(folder / (pack.RAW if storage == "raw" else pack.JPEG), "wb") as file:

        def write_header() -> None:  # NumPy pads it, so that the first axis can grow in place
            shape = (len(sources), side, side, channels) if storage == "raw" else (sum(sizes),)
            np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})

        write_header()
        for rows in _convert_all(sources, form, skipped):
            file.writelines(rows)
            sizes += map(len, rows)
            digest.update(b"".join(rows))
        file.seek(0)
        write_header()
    if storage == "jpeg":
        np.save(folder / pack.OFFSETS, np.cumsum(sizes))
    meta = {"format": pack.FORMAT, "count": len(sources), "side": side, "channels": channels, "storage": storage}
    meta |= {"skipped": skipped, "digest": digest.hexdigest(), "decoding": decode.VERSION, "ranges": ranges}
    (folder / pack.META).write_text(json.dumps(meta), encoding="utf-8")


def _convert_all(sources: Sources, form: _Form, skipped: dict[int, str]) -> Iterator[list[bytes]]:
    """Every row's bytes, in order. Failures are added to `skipped`."""
    side, channels, _, storage, _ = form
    ready = (
        isinstance(sources, np.ndarray) and sources.dtype == np.uint8 and sources.shape[1:] == (side, side, channels)
    )
    if ready and storage == "raw":
        yield from ([np.asarray(sources[start : start + 4096]).tobytes()] for start in range(0, len(sources), 4096))
        return
    workers = usable_cores()
    starts = range(0, len(sources), CHUNK)
    window = 8 * workers  # chunks in flight, which bounds memory when the disk is slower than the decoders
    prefer = "processes" if len(sources) >= MANY_FILES else "threads"
    with joblib.Parallel(workers, prefer=prefer, return_as="generator") as pool, progress_bar() as bar:
        task = bar.add_task("packing", total=len(sources))
        for first in range(0, len(starts), window):
            pieces = [(sources[start : start + CHUNK], start) for start in starts[first : first + window]]
            known = form._replace(ranges=dict(form.ranges))
            with warnings.catch_warnings(action="ignore"):  # Pillow's remarks on odd metadata
                results = pool(joblib.delayed(_convert)(*piece, known) for piece in pieces)
                for result, piece in zip(results, pieces, strict=True):
                    while isinstance(result, _NeedsRange):
                        if result.kind not in form.ranges:
                            form.ranges[result.kind] = _measure_range(sources, result)
                        result = _convert(*piece, form)
                    rows, failures = result
                    skipped.update(failures)
                    bar.advance(task, len(rows))
                    yield rows


class _NeedsRange(NamedTuple):
    kind: str
    row: int
    """The first picture of that kind."""


def _measure_range(sources: Sources, need: _NeedsRange) -> Range:
    """On pictures that are spread evenly over the rest of the set."""
    ranges = []
    full = 0.0
    for row in np.unique(np.linspace(need.row, len(sources) - 1, MEASURED_IMAGES).astype(int)).tolist():
        try:
            deep = load_deep(sources[row])
        except Exception:  # it is listed as skipped when its turn comes
            continue
        if deep and deep.kind == need.kind:
            full = max(full, deep.full)
            ranges.append(own_range(deep))
    return common_range([own for own in ranges if own], full)


def _convert(sources: Sources, start: int, form: _Form) -> tuple[list[bytes], dict[int, str]] | _NeedsRange:
    side, channels, interpolation, storage, ranges = form
    rows = []
    failures = {}
    for index, source in enumerate(sources, start):
        try:
            with large_images_allowed():
                pixels = load_square(source, side, channels, interpolation, ranges, strict=True)
        except UnknownRange as error:
            return _NeedsRange(str(error), index)
        except MemoryError:
            raise
        except Exception as error:  # decoders raise a dozen types for damaged files
            failures[index] = explain(error, source)
            pixels = np.zeros((side, side, channels), np.uint8)
        rows.append(pixels.tobytes() if storage == "raw" else jpeg.encode(pixels))
    return rows, failures
