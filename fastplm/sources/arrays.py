"""Images that are already in memory."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from ..errors import InputError
from .samples import Samples
from .tables import as_text


def memory_samples(images: Any, labels: Any = None) -> Samples:
    """`images` is one array or tensor of N images, or a list of paths, Pillow images or arrays."""
    if isinstance(images, list | tuple):
        images = [item if isinstance(item, str | os.PathLike | Image.Image) else _pixels([item])[0] for item in images]
        paths = [str(item if isinstance(item, str | os.PathLike) else row) for row, item in enumerate(images)]
    else:
        images = _pixels(images)
        paths = list(map(str, range(len(images))))
    if labels is None:
        return Samples(paths, [""] * len(paths), images)
    labels = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    if len(labels) != len(paths) or any(isinstance(label, list) for label in labels):
        raise InputError(f"Give one label per image: there are {len(paths)} images and {np.size(labels)} labels.")
    return Samples(paths, list(map(as_text, labels)), images)


def numbered_samples(images: Any, numbers: np.ndarray, classes: list[str], origin: object) -> Samples:
    """For a public layout, whose labels count from 0 into its own class list."""
    if len(numbers) == 0 or not 0 <= numbers.min() <= numbers.max() < len(classes):
        raise InputError(f"{origin} is damaged: its labels do not fit its {len(classes)} classes.")
    return replace(memory_samples(images, [classes[number] for number in numbers.tolist()]), classes=classes)


def _pixels(images: Any) -> np.ndarray:
    """uint8 [N, H, W, C]."""
    pixels = np.asarray(images)
    if pixels.ndim == 3:
        pixels = pixels[..., None]
    elif pixels.ndim == 4 and pixels.shape[1] in (1, 3) and pixels.shape[3] not in (1, 3, 4):
        pixels = pixels.transpose(0, 2, 3, 1)
    if pixels.ndim != 4 or pixels.shape[3] not in (1, 3, 4) or not pixels.size:
        raise InputError(f"Images must be [N, H, W], [N, H, W, C] or [N, C, H, W], not {list(np.shape(images))}.")
    if pixels.dtype == np.uint8:
        return pixels
    top = 1 if pixels.dtype.kind in "fb" else 255
    if pixels.dtype.kind not in "fbiu" or not 0 <= pixels.min() <= pixels.max() <= top:
        raise InputError("Pixels must be integers from 0 to 255, or floats from 0 to 1, before any normalisation.")
    return np.rint(pixels * (255 / top)).astype(np.uint8)
