"""Turn any picture into upright 8-bit pixels of one size. Nothing else opens a user's image files."""

import io
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from .depth import Deep, Ranges, read_deep, to_eight_bits
from .members import ParquetCell, TarMember

VERSION = 2
"""Of these rules. A pack that was decoded by earlier ones is built again."""
MAX_PIXELS = 250_000_000  # above a 200-megapixel phone photo
DRAFT_MARGIN = 4
"""A JPEG decodes several times faster at a reduced scale. It must stay this many times the wanted size, or the
pixels would differ enough from a plain resize to change a model's answers."""
NEARLY_WHITE = 235
DARK_BACKGROUND = (96, 96, 96)
INTERPOLATIONS = [kind.name.lower() for kind in Image.Resampling]
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener()
Image.init()
FORMATS = [name for name in Image.ID if name != "EPS"]  # Pillow would run an EPS file in Ghostscript

ImageSource = str | os.PathLike[str] | TarMember | ParquetCell | bytes | np.ndarray | Image.Image


class UnknownRange(Exception):
    """A deep picture of this kind was met, and its set's range is yet to be measured."""


@contextmanager
def large_images_allowed() -> Iterator[None]:
    """Pillow's limit is the whole process's, so threads that decode need this around all of them."""
    before = Image.MAX_IMAGE_PIXELS
    Image.MAX_IMAGE_PIXELS = before and max(before, MAX_PIXELS)
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = before


def load_square(
    source: ImageSource,
    side: int,
    channels: int,
    interpolation: str = "bilinear",
    ranges: Ranges | None = None,
    strict: bool = False,
) -> np.ndarray:
    """The whole picture, squeezed to uint8 [side, side, channels]. `strict` raises `UnknownRange`."""
    image, box = load_upright(source, side, ranges, strict)
    image = image.resize((side, side), Image.Resampling[interpolation.upper()], box)
    return np.asarray(image.convert("L" if channels == 1 else "RGB")).reshape(side, side, channels)


def load_upright(
    source: ImageSource, side: int, ranges: Ranges | None, strict: bool = False
) -> tuple[Image.Image, Any]:
    """An RGB or grey picture, perhaps reduced on its way to `side`; and then the box of it that is the original."""
    with _opened(source) as (image, deep):
        if deep and strict and deep.kind not in (ranges or {}):
            raise UnknownRange(deep.kind)
        drafted = image.draft(None, (DRAFT_MARGIN * side,) * 2)
        _rescale_colour_key(image)
        image.load()
        turn = _turn_to_upright(image)
        picture = to_eight_bits(deep, ranges) if deep else image
        if picture.has_transparency_data:
            picture = _on_background(picture.convert("RGBA"))
        if picture.mode not in ("RGB", "L"):
            picture = picture.convert("RGB")
        if turn is not None:
            return picture.transpose(turn), None
        return picture, drafted[1] if drafted else None


def aspect_ratio(source: str | TarMember | ParquetCell) -> float:
    """Width over height when upright, from the file's header; 1 if that cannot be read."""
    try:
        with _open(source if isinstance(source, str) else source.read()) as image:
            turn = _turn_to_upright(image) if image.format != "PNG" else None  # a PNG would be decoded for its EXIF
            is_sideways = turn in [UPRIGHT[orientation] for orientation in (5, 6, 7, 8)]
            return image.height / image.width if is_sideways else image.width / image.height
    except (OSError, Image.DecompressionBombError):
        return 1


def load_deep(source: ImageSource) -> Deep | None:
    """None for a picture of 8 bits, which is then not decoded."""
    with _opened(source) as (_, deep):
        return deep


@contextmanager
def _opened(source: ImageSource) -> Iterator[tuple[Any, Deep | None]]:
    if isinstance(source, np.ndarray) and source.dtype == np.uint16:
        values = np.atleast_3d(source)[..., :3].astype(np.float32)
        yield Image.new("L", (1, 1)), Deep(values, "integer", 2**16 - 1)
    elif isinstance(source, np.ndarray):
        image = Image.fromarray(source[..., 0] if source.shape[2:] == (1,) else source)
        yield image, read_deep(image, None)
    elif isinstance(source, Image.Image):
        yield source.copy(), read_deep(source, None)
    else:
        content = source.read() if isinstance(source, TarMember | ParquetCell) else source
        with _open(content) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image, read_deep(image, partial(_open, content))


def _open(content: Any) -> Any:
    return Image.open(io.BytesIO(content) if isinstance(content, bytes) else content, formats=FORMATS)


def explain(error: Exception, source: ImageSource) -> str:
    """Why `load_square` failed, in words that do not repeat the path."""
    if isinstance(error, FileNotFoundError):
        return "file not found"
    if isinstance(error, Image.DecompressionBombError):
        return f"more than {MAX_PIXELS:,} pixels"
    if isinstance(error, UnidentifiedImageError):
        empty = isinstance(source, str | os.PathLike) and os.path.getsize(source) == 0
        return "empty file" if empty else "not an image in a known format"
    if isinstance(error, OSError) and error.strerror:
        return f"cannot be read: {error.strerror}"
    return "truncated image" if "truncated" in str(error).lower() else f"damaged image: {error}"


def _turn_to_upright(image: Image.Image) -> Image.Transpose | None:
    """Pillow's own `exif_transpose` also writes the EXIF back, which fails on many cameras' odd tags."""
    try:
        return UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, OSError, struct.error):
        return None


def _on_background(image: Image.Image) -> Image.Image:
    """White, unless most of the shape would vanish on that."""
    pixels = np.asarray(image.reduce(max(1, min(image.size) // 128)))
    shown = pixels[pixels[..., 3] > 0]
    is_white_shape = len(shown) > 0 and (shown[:, :3].min(1) >= NEARLY_WHITE).mean() > 0.5
    return Image.alpha_composite(Image.new("RGBA", image.size, DARK_BACKGROUND if is_white_shape else "white"), image)


def _rescale_colour_key(image: Any) -> None:
    """Pillow brings a PNG's samples to 8 bits, but leaves its transparent colour at the stored depth."""
    key = image.info.get("transparency")
    if image.format != "PNG" or key is None or not image.tile:
        return
    stored = image.tile[0].args
    if stored == "RGB;16B":
        image.info["transparency"] = tuple(value >> 8 for value in key)
    elif stored in ("L;2", "L;4") and key < 16:
        image.info["transparency"] = key * 255 // (2 ** int(stored[-1]) - 1)
