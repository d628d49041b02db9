"""Bring pictures of more than 8 bits down to 8, by one range for a whole set.

X-rays and microscopes store 10 to 14 bits in 16, so the format's own range would leave them nearly black. A range for
each picture would make a dim one as bright as any other.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

Range = tuple[float, float]
Ranges = Mapping[str, Sequence[float]]
"""The values that become 0 and 255, for `integer` and for `float` pictures."""

RANGES_FILE = "pixel_ranges.json"
BITS_PER_SAMPLE = 258  # TIFF's tags
NO_DATA = 42113
USUAL_NO_DATA = (-9999, -32768, -99999)
HUGE = 1e30
TAIL = 0.5  # percent of the pixels, at each end
MEASURED_PIXELS = 65_536
OTHER_BYTE = {"16B": "16L", "16L": "16B", "16N": "16B"}


class Deep(NamedTuple):
    values: np.ndarray
    """float32 [H, W, C]. A pixel without data is NaN."""
    kind: str
    full: float
    """The highest value of its format."""
    alpha: np.ndarray | None = None


def read_deep(image: Any, reopen: Callable[[], Any] | None) -> Deep | None:
    """None for an ordinary picture. `image` must not be loaded yet, and `reopen` gives it anew."""
    if image.mode.startswith(("I", "F")):
        return _deep_grey(image)
    layouts = {_layout(tile) for tile in getattr(image, "tile", ())}
    if reopen is None or len(layouts) != 1 or "transparency" in image.info:
        return None
    bands, _, bits = layouts.pop().partition(";")
    if bands not in ("RGB", "RGBA", "RGBX") or bits not in OTHER_BYTE:
        return None
    # Pillow keeps the high byte of a 16-bit colour. Told the other byte order, it keeps the low one.
    with reopen() as again:
        again.tile = [_with_layout(tile, f"{bands};{OTHER_BYTE[bits]}") for tile in again.tile]
        low = np.asarray(again)
    high = np.asarray(image)
    values = 256 * high[..., :3].astype(np.float32) + low[..., :3]
    return Deep(values, "integer", 2**16 - 1, high[..., 3] if bands == "RGBA" else None)


def _layout(tile: Any) -> str:
    first = tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args
    return first if isinstance(first, str) else ""


def _with_layout(tile: Any, layout: str) -> Any:
    return tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout)


def _deep_grey(image: Any) -> Deep:
    tags = getattr(image, "tag_v2", {})
    values = np.array(image, dtype=np.float32)[..., None]
    alpha = None
    if "transparency" in image.info:
        alpha = np.uint8(255) * (values[..., 0] != image.info["transparency"])
    if image.mode == "F":
        return Deep(_mark_no_data(values, tags), "float", 1, alpha)
    bits = min(tags.get(BITS_PER_SAMPLE, (16,))[0], 16)
    return Deep(_mark_no_data(values, tags), "integer", 2**bits - 1, alpha)


def _mark_no_data(values: np.ndarray, tags: Mapping[int, Any]) -> np.ndarray:
    declared = [float(tags[NO_DATA])] if NO_DATA in tags else []
    return np.where(np.isin(values, [*USUAL_NO_DATA, *declared]) | ~(np.abs(values) < HUGE), np.nan, values)


def own_range(deep: Deep) -> Range | None:
    """Without stray pixels that lie further out than the rest is wide. None if no pixel has data."""
    values = deep.values.ravel()
    values = values[~np.isnan(values)]
    if not len(values):
        return None
    low, high = np.percentile(values[:: len(values) // MEASURED_PIXELS + 1], [TAIL, 100 - TAIL], method="nearest")
    if high > low:
        values = values[(values >= 2 * low - high) & (values <= 2 * high - low)]
    return float(values.min()), float(values.max())


def common_range(ranges: list[Range], full: float) -> Range:
    """Of a set's pictures. One that fills half of its format's range keeps that range."""
    if not ranges:
        return 0, full
    lows, highs = np.array(ranges).T
    low = float(np.percentile(lows, 1, method="nearest"))
    high = float(np.percentile(highs, 99, method="nearest"))
    fits_format = low >= 0 and high <= full
    if high == low or (fits_format and high - low >= full / 2):
        return min(low, 0), max(high, full)
    return low, high


def to_eight_bits(deep: Deep, ranges: Ranges | None) -> Image.Image:
    """A kind that `ranges` lacks goes by its own values. Without `ranges`, the format's range applies."""
    if ranges is None:
        known = np.nan_to_num(deep.values)
        low, high = min(0, known.min()), max(deep.full, known.max())
    elif deep.kind in ranges:
        low, high = ranges[deep.kind]
    else:
        low, high = common_range([own] if (own := own_range(deep)) else [], deep.full)
    scaled = np.nan_to_num((deep.values - low) * (255 / (high - low))).clip(0, 255)
    pixels = np.rint(scaled).astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if deep.alpha is not None:
        image.putalpha(Image.fromarray(deep.alpha))
    return image


def save_ranges(folder: Path, ranges: Ranges) -> None:
    (folder / RANGES_FILE).write_text(json.dumps(ranges), encoding="utf-8")


def read_ranges(folder: Path) -> Ranges | None:
    """From a model's folder. One of release 0.2 or before has none."""
    return json.loads((folder / RANGES_FILE).read_bytes()) if (folder / RANGES_FILE).exists() else None
