import io
import json
import os
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from fastplm import InputError
from fastplm.loaders import CenterCrop, Pack, build_pack, create_loader, jpeg, packing
from fastplm.loaders.cache import clear_cache
from fastplm.loaders.decode import load_square


def flat(path, level):
    Image.new("RGB", (12, 9), (level,) * 3).save(path)
    return path


def png(width, height, depth, colour, rows, *extra):
    header = (b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0))
    chunks = [header, *extra, (b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    body = (
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data)) for kind, data in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(body)


@pytest.fixture
def files(tmp_path):
    return [flat(tmp_path / f"{level}.png", level) for level in range(0, 200, 10)]


@pytest.mark.parametrize("storage", ["raw", "jpeg"])
def test_bad_files_are_listed_and_no_label_shifts(files, tmp_path, storage):
    noise = io.BytesIO()
    Image.effect_noise((64, 64), 50).save(noise, "JPEG")
    files[1].write_bytes(b"")
    files[4].write_bytes(noise.getvalue()[:1200])
    files[5].write_text("<html>404</html>")
    files[9].unlink()
    files[12].write_bytes(png(20_000, 20_000, 8, 0, b""))
    files[13].write_text("%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n")
    pack = build_pack(files, 8, storage=storage)
    assert pack.skipped == {
        1: "empty file",
        4: "truncated image",
        5: "not an image in a known format",
        9: "file not found",
        12: "more than 250,000,000 pixels",
        13: "not an image in a known format",
    }
    loader = create_loader(pack, np.arange(20) * 10, mean=[0] * 3, std=[1 / 255] * 3)
    (batch,) = loader.batches(pack.usable, CenterCrop(8), 32)
    assert batch.images.mean((1, 2, 3)).tolist() == pytest.approx(batch.labels.tolist(), abs=1)
    with pytest.raises(InputError, match="skipped"):
        next(loader.batches([1], CenterCrop(8), 32))


@pytest.mark.parametrize(("side", "channels", "count"), [(1, 3, 2), (23, 3, 20), (32, 3, 1), (9, 1, 20), (8, 3, 8200)])
def test_decoding_jpegs_together_equals_decoding_each(side, channels, count):
    pixels = np.random.default_rng(0).integers(0, 256, (count, side, side, channels), np.uint8)
    files = [jpeg.encode(image) for image in pixels]
    alone = np.stack([Image.open(io.BytesIO(file)) for file in files]).reshape(pixels.shape)
    assert np.array_equal(jpeg.decode_together(list(map(memoryview, files)), side, channels), alone)


def test_a_large_share_of_failures_stops_and_says_why(files):
    for file in files[:12]:
        file.unlink()
    with pytest.raises(InputError, match=r"12 of 20 images cannot be used: file not found \(12\).*0\.png"):
        build_pack(files, 8)


def test_reused_until_a_file_or_a_setting_changes(files, tmp_path):
    cache = tmp_path / "cache"
    first = build_pack(files, 8, cache_dir=cache)
    written = (first.folder / "pack.json").stat().st_mtime_ns
    assert (build_pack(files, 8, cache_dir=cache).folder / "pack.json").stat().st_mtime_ns == written
    assert build_pack(files, 9, cache_dir=cache).side == 9
    before = files[0].stat()
    flat(files[0], 77)
    os.utime(files[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (build_pack(files, 8, cache_dir=cache).read(np.array([0])) == 77).all()
    assert not first.folder.exists()


def test_concurrent_builders_write_once(files, tmp_path, monkeypatch):
    calls, write = [], packing._write
    monkeypatch.setattr(packing, "_write", lambda *arguments: (calls.append(1), write(*arguments)))
    with ThreadPoolExecutor(4) as pool:
        packs = list(pool.map(lambda _: build_pack(files, 8, cache_dir=tmp_path), range(4)))
    assert len(calls) == len({pack.folder for pack in packs}) == 1


def test_a_full_disk_leaves_no_pack(files, tmp_path, monkeypatch):
    def fail(*_):
        yield [b"x"]
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(packing, "_convert_all", fail)
    with pytest.raises(InputError, match=r"No space left.*--cache-dir"):
        build_pack(files, 8, cache_dir=tmp_path / "cache")
    assert not list((tmp_path / "cache").glob("*/"))


def test_processes_pack_what_threads_do(files, tmp_path, monkeypatch):
    by_threads = build_pack(files * 10, 8, cache_dir=tmp_path / "threads")
    monkeypatch.setattr(packing, "MANY_FILES", 1)
    assert np.array_equal(build_pack(files * 10, 8, cache_dir=tmp_path / "processes").pixels, by_threads.pixels)


def test_storage_follows_free_disk(files, tmp_path, monkeypatch):
    assert build_pack(files, 8).storage == "raw"
    usage = packing.shutil.disk_usage(tmp_path)._replace(free=5000)
    monkeypatch.setattr(packing.shutil, "disk_usage", lambda _: usage)
    assert build_pack(files, 9).storage == "jpeg"


def test_clearing_removes_only_packs(files, tmp_path):
    pack = build_pack(files, 8, cache_dir=tmp_path)
    (tmp_path / "pack-of-cards").mkdir()
    assert clear_cache(tmp_path) >= 20 * 8 * 8 * 3
    assert not pack.folder.exists() and (tmp_path / "pack-of-cards").exists() and files[0].exists()


def test_a_newer_pack_is_refused(files, tmp_path):
    meta = build_pack(files, 8, cache_dir=tmp_path).folder / "pack.json"
    meta.write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="newer fastplm"):
        Pack(meta.parent)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "heic"])
def test_pictures_come_upright(tmp_path, suffix):
    upright = np.zeros((64, 96, 3), np.uint8)
    upright[:32, :48] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / f"a.{suffix}", exif=exif.tobytes())
    quarters = load_square(tmp_path / f"a.{suffix}", 16, 1)[4::8, 4::8, 0]
    assert (quarters > 128).tolist() == [[True, False], [False, False]]


@pytest.mark.parametrize(
    ("image", "suffix", "expected"),
    [
        (Image.fromarray(np.full((4, 4), 0x8080, np.uint16)), "png", (128, 128, 128)),
        (Image.fromarray(np.full((4, 4), 0x4040, np.uint16)), "tiff", (64, 64, 64)),
        (Image.fromarray(np.full((4, 4), 0.2, np.float32)), "tiff", (51, 51, 51)),
        (Image.new("RGBA", (4, 4), (9, 9, 9, 0)), "png", (255, 255, 255)),
        (Image.new("LA", (4, 4), (0, 128)), "png", (127, 127, 127)),
        (Image.new("CMYK", (4, 4), (0, 255, 255, 0)), "tiff", (255, 0, 0)),
        (Image.new("1", (1, 1), 1), "bmp", (255, 255, 255)),
    ],
)
def test_pixel_formats(tmp_path, image, suffix, expected):
    image.save(tmp_path / f"a.{suffix}")
    assert tuple(load_square(tmp_path / f"a.{suffix}", 2, 3)[0, 0]) == expected


@pytest.mark.parametrize(
    ("depth", "colour", "pixel", "key"),
    [(4, 0, b"\x50", b"\x00\x05"), (16, 0, b"\x12\x34", b"\x12\x34"), (16, 2, b"\x12\x34" * 3, b"\x12\x34" * 3)],
)
def test_a_transparent_colour_turns_white_at_any_depth(tmp_path, depth, colour, pixel, key):
    (tmp_path / "a.png").write_bytes(png(1, 1, depth, colour, b"\x00" + pixel, (b"tRNS", key)))
    assert (load_square(tmp_path / "a.png", 1, 3) == 255).all()
