"""Images that are already in memory."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from ..errors import InputError
from ..loaders.members import ParquetCell
from .labels import as_label
from .samples import Samples

CHANNELS = (1, 3, 4)


def memory_samples(images: Any, labels: Any = None) -> Samples:
    """`images` is one array or tensor of N images, or any sequence of paths, encoded files, Pillow images or arrays."""
    if _is_numeric(images):
        images = _pixels(images)
        paths = list(map(str, range(len(images))))
    else:
        images = list(map(as_source, _entries(images, "images")))
        paths = [str(item if isinstance(item, str | os.PathLike) else row) for row, item in enumerate(images)]
    if labels is None:
        return Samples(paths, [""] * len(paths), images)
    labels = _entries(_as_array(labels) if _is_numeric(labels) else labels, "labels")
    if len(labels) != len(paths):
        raise InputError(f"Give one label per image: there are {len(paths)} images and {len(labels)} labels.")
    return Samples(paths, as_labels(labels), images)


def as_labels(entries: list[Any]) -> list[str]:
    """Each entry is a label, a list of one label, or a row of zeros with a one at its class."""
    entries = [entry.tolist() if hasattr(entry, "tolist") else entry for entry in entries]
    rows = [entry for entry in entries if isinstance(entry, list | tuple) and len(entry) > 1]
    if not rows:
        return list(map(as_label, entries))
    if len(rows) < len(entries) or not all(row.count(1) == 1 and row.count(0) == len(row) - 1 for row in rows):
        raise InputError(f"Give one label per image, not several as in {rows[0]!r:.80}.")
    return [str(row.index(1)) for row in rows]


def is_one_image(data: Any, channels: int) -> bool:
    """For prediction. [H, W, 3] and [3, H, W] are one picture, unless a grey model gets three grey ones."""
    if not _is_numeric(data):
        return isinstance(data, Image.Image | bytes)
    shape = tuple(data.shape)
    return len(shape) == 2 or (len(shape) == 3 and (shape[2] in CHANNELS or shape[0] == channels))


def numbered_samples(images: Any, numbers: np.ndarray, classes: list[str], origin: object) -> Samples:
    """For a public layout, whose labels count from 0 into its own class list."""
    if len(numbers) == 0 or not 0 <= numbers.min() <= numbers.max() < len(classes):
        raise InputError(f"{origin} is damaged: its labels do not fit its {len(classes)} classes.")
    return replace(memory_samples(images), labels=[classes[number] for number in numbers.tolist()], classes=classes)


def as_source(item: Any) -> Any:
    """One image, as the pack takes it. A missing one is a path that does not exist."""
    if isinstance(item, dict):
        item = item.get("bytes") or item.get("path")
    if item is None or isinstance(item, float):
        return ""
    if isinstance(item, str):
        return str(item)  # NumPy has a kind of its own
    if isinstance(item, os.PathLike | Image.Image | bytes | ParquetCell):
        return item
    return _pixels(_as_array(item)[None])[0]


def _entries(values: Any, what: str) -> list[Any]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"The {what} must be a sequence or an array, not {type(values).__name__}.")
    if hasattr(values, "to_pylist"):
        return values.to_pylist()
    return np.asarray(values).tolist() if hasattr(values, "columns") else list(values)


def _is_numeric(values: Any) -> bool:
    return hasattr(values, "detach") or (isinstance(values, np.ndarray) and values.dtype.kind in "fbiu")


def _as_array(values: Any) -> np.ndarray:
    if hasattr(values, "detach"):  # a tensor, on any device, perhaps of a type that NumPy lacks
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values
    return np.asarray(values)


def _pixels(images: Any) -> np.ndarray:
    """[N, H, W, C], as uint8; or as uint16, which the pack scales by the set's range."""
    pixels = _as_array(images)
    shape = list(pixels.shape)
    if pixels.ndim == 3:
        pixels = pixels[..., None]
    elif pixels.ndim == 4 and pixels.shape[1] in CHANNELS and pixels.shape[3] not in CHANNELS:
        pixels = pixels.transpose(0, 2, 3, 1)
    if pixels.ndim != 4 or pixels.shape[3] not in CHANNELS or not pixels.size:
        raise InputError(f"Images must be [N, H, W], [N, H, W, C] or [N, C, H, W], not {shape}.")
    if pixels.dtype == np.uint8 or (pixels.dtype == np.uint16 and pixels.max() > 255):
        return pixels
    top = 1 if pixels.dtype.kind in "fb" else 255
    if pixels.dtype.kind not in "fbiu" or not 0 <= pixels.min() <= pixels.max() <= top:
        raise InputError(
            "Pixels must be integers from 0 to 255, uint16, or floats from 0 to 1, before any normalisation."
        )
    return np.rint(pixels * (255 / top)).astype(np.uint8)
