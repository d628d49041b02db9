"""JPEG storage, made so that a whole batch decodes in one call.

Every image of a pack has the same header. Their scans can therefore be joined by restart markers into one tall
JPEG, which spares the decoder its set-up, and Python its calls, for each image. Chroma is halved only across
(4:2:2), so no pixel depends on the image above or below.
"""

import io
import math
import struct
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image

MAX_HEIGHT = 65_500
START_OF_FRAME = 0xC0
START_OF_SCAN = 0xDA
RESTARTS = [bytes([0xFF, 0xD0 + number]) for number in range(8)]
END_OF_IMAGE = b"\xff\xd9"


def encode(pixels: np.ndarray, quality: int = 90) -> bytes:
    """uint8 [H, W, 1 or 3]."""
    file = io.BytesIO()
    grey = pixels.shape[2] == 1
    image = Image.fromarray(pixels[..., 0] if grey else pixels)
    image.save(file, "JPEG", quality=quality, subsampling="4:4:4" if grey else "4:2:2")
    return file.getvalue()


def decode_together(files: Sequence[memoryview], side: int, channels: int) -> np.ndarray:
    """Square images from `encode` -> uint8 [N, side, side, channels], on the CPU."""
    height = 8 * math.ceil(side / 8)  # a scan holds whole blocks
    blocks = height // 8 * math.ceil(side / (8 if channels == 1 else 16))
    at_once = MAX_HEIGHT // height if blocks < 2**16 else 1
    strips = []
    for start in range(0, len(files), at_once):
        joined = _join(files[start : start + at_once], height, blocks)
        strips.append(simplejpeg.decode_jpeg(joined, "RGB" if channels == 3 else "GRAY"))
    pixels = strips[0] if len(strips) == 1 else np.concatenate(strips)
    return pixels.reshape(len(files), height, side, channels)[:, :side]


def _join(files: Sequence[memoryview], height: int, blocks: int) -> bytearray:
    starts = {}
    end = 2
    while START_OF_SCAN not in starts:
        marker, length = struct.unpack_from(">xBH", files[0], end)
        starts[marker] = end
        end = end + 2 + length
    header = bytearray(files[0][:end])
    struct.pack_into(">H", header, starts[START_OF_FRAME] + 5, height * len(files))
    if len(files) > 1:  # declare a restart after each image's blocks
        header[starts[START_OF_SCAN] : starts[START_OF_SCAN]] = b"\xff\xdd" + struct.pack(">HH", 4, blocks)
    scans: list[Any] = [piece for file, restart in zip(files, cycle(RESTARTS)) for piece in (file[end:-2], restart)]
    return bytearray().join([header, *scans[:-1], END_OF_IMAGE])
