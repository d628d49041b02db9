"""Pictures keep their contrast."""

import io
import json
import pickle
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageDraw

from fastplm.loaders import build_pack
from fastplm.loaders.decode import load_square


def encoded(values, form="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(values) if isinstance(values, np.ndarray) else values).save(file, form, **options)
    return file.getvalue()


def colour_png(values):
    """Pillow cannot write 16 bits a colour."""
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values[..., None].repeat(3, 2))
    header = struct.pack(">IIBBBBB", *values.shape, 16, 2, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    body = [struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks]
    return b"\x89PNG\r\n\x1a\n" + b"".join(body)


def ramp(low, high, kind=np.uint16):
    return np.linspace(low, high, 1024).reshape(32, 32).astype(kind)


@pytest.mark.parametrize("store", [encoded, colour_png, lambda values: encoded(values, "TIFF"), lambda values: values])
@pytest.mark.parametrize("offset", [0, 30_000])
def test_one_range_serves_the_whole_set(store, offset):
    ordinary = [np.zeros((8, 8), np.uint8)] * 70
    pack = build_pack([*ordinary, store(ramp(offset, offset + 2000)), store(ramp(offset, offset + 4000))], 32)
    assert pack.ranges == {"integer": [offset, offset + 4000]}
    assert pack.pixels[70:].max((1, 2, 3)).tolist() == pytest.approx([128, 255], abs=1)
    assert len(np.unique(pack.pixels[71])) > 250
    dim_alone = build_pack([store(ramp(offset, offset + 2000))], 32, ranges=pack.ranges)
    assert np.array_equal(dim_alone.pixels[0], pack.pixels[70])


@pytest.mark.parametrize("no_data", [np.nan, -np.inf, -9999, -3.4e38, 1e6])
def test_a_pixel_without_data_flattens_nothing(no_data):
    values = ramp(10, 50, np.float32)
    values[5, 5] = no_data
    pixels = build_pack([encoded(values, "TIFF")], 32).pixels[0, ..., 0]
    assert (pixels[0, 0], pixels[-1, -1]) == (0, 255)


def test_a_model_without_ranges_sees_the_formats_range():
    assert load_square(encoded(ramp(0, 4095)), 32, 1).max() == 16


@pytest.mark.parametrize("colour", ["white", "black"])
def test_a_shape_on_transparency_stays_visible(colour):
    icon = Image.new("RGBA", (32, 32))
    ImageDraw.Draw(icon).ellipse([6, 6, 26, 26], colour)
    assert np.ptp(load_square(encoded(icon), 32, 3)) > 150


@pytest.mark.parametrize("form", ["PNG", "JPEG", "WEBP"])
def test_odd_exif_costs_no_picture(form):
    assert not build_pack([encoded(Image.new("RGB", (8, 8)), form, exif=b"Exif\0\0nonsense here")], 8).skipped


def test_a_pack_from_earlier_rules_is_built_again_in_its_place():
    sources = [encoded(ramp(0, 900))]
    meta = build_pack(sources, 4).folder / "pack.json"
    meta.write_text(
        json.dumps({key: value for key, value in json.loads(meta.read_text()).items() if key != "decoding"})
    )
    pack = build_pack(sources, 4)
    assert pack.decoding == 2 and pack.folder == meta.parent


def test_a_jpeg_pack_reaches_a_worker_that_was_not_forked():
    pack = build_pack([ramp(0, 255, np.uint8)], 16, storage="jpeg")
    assert np.array_equal(pickle.loads(pickle.dumps(pack)).read(np.arange(1)), pack.read(np.arange(1)))
