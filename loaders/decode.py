"""Turn any picture into upright 8-bit pixels of one size. Nothing else opens a user's image files."""

import io
import os
from typing import Any, NamedTuple

import numpy as np
import pillow_heif
from PIL import Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 250_000_000  # above a 200-megapixel phone photo
BACKGROUND = "white"
INTERPOLATIONS = [kind.name.lower() for kind in Image.Resampling]

pillow_heif.register_heif_opener()
Image.init()
FORMATS = [name for name in Image.ID if name != "EPS"]  # Pillow would run an EPS file in Ghostscript
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class TarMember(NamedTuple):
    """A file inside an uncompressed tar archive."""

    archive: str
    offset: int
    size: int

    def read(self) -> bytes:
        with open(self.archive, "rb") as archive:
            archive.seek(self.offset)
            return archive.read(self.size)


ImageSource = str | os.PathLike[str] | TarMember | np.ndarray | Image.Image


def load_square(source: ImageSource, side: int, channels: int, interpolation: str = "bilinear") -> np.ndarray:
    """The whole picture, squeezed to uint8 [side, side, channels]."""
    if isinstance(source, np.ndarray):
        source = Image.fromarray(source[..., 0] if source.shape[2:] == (1,) else source)
    if isinstance(source, Image.Image):
        return _square(source.copy(), side, channels, interpolation)
    with Image.open(io.BytesIO(source.read()) if isinstance(source, TarMember) else source, formats=FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.draft(None, (side * 3 // 2,) * 2)  # a JPEG decodes several times faster at a reduced scale
        return _square(image, side, channels, interpolation)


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


def _square(image: Image.Image, side: int, channels: int, interpolation: str) -> np.ndarray:
    _rescale_colour_key(image)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        image = _eight_bit(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, BACKGROUND), image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    image = image.resize((side, side), Image.Resampling[interpolation.upper()])
    return np.asarray(image.convert("L") if channels == 1 else image).reshape(side, side, channels)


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


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale deep grey by its full range; Pillow's own conversion clips at 255."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
    bits = getattr(image, "tag_v2", {}).get(258, (16,))[0]  # TIFF's BitsPerSample, which may be 12
    low = min(0, values.min())
    high = max(1 if image.mode == "F" else 2 ** min(bits, 16) - 1, values.max())
    grey = Image.fromarray(np.rint((values - low) * (255 / (high - low))).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey
