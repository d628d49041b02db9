import gzip
import io
import struct
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from fastplm import InputError
from fastplm.config import Config
from fastplm.loaders import build_pack
from fastplm.recipes import clothing1m, mnist
from fastplm.sources import public, read_samples, read_splits
from fastplm.sources.spreadsheet import escape, unescape


def read_table(tmp_path, text, **options):
    (tmp_path / "t.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_samples(tmp_path / "t.csv", Config(**options))


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na/1.jpg,007\nb/2.jpg,NA\n",
        "\ufeffpath;label\r\na/1.jpg;007\r\nb/2.jpg;NA",
        "Class\tFile Name\n007\ta/1.jpg\nNA\tb/2.jpg\n",
        "My photos, 2024\n\npath,label,,\n\na/1.jpg,007,,\n,,,\nb/2.jpg,NA,,\n",
        "sep=;\npath;label\na\\1.jpg;007\nb\\2.jpg;NA\n",
        ',path,label,category\n0, "a/1.jpg", 007 ,x\n1,b/2.jpg,NA,y\n',
        "Art,Bild\n007,a/1.jpg\nNA,b/2.jpg\n",
        "path,label\ra/1.jpg,007\rpath,label\rb/2.jpg,NA\r",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    samples = read_table(tmp_path, text)
    assert samples.labels == ["007", "NA"]
    assert list(samples.images) == [f"{tmp_path}/a/1.jpg", f"{tmp_path}/b/2.jpg"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,class,category\na.jpg,x,y\n", "'path', 'class', 'category'. Choose with --label-column"),
        ("id,path,note\n1,a.jpg,x\n", "--label-column"),
        ("file,image,label\na.jpg,b.jpg,y\n", "--path-column"),
        ("a.jpg,cat,1\nb.jpg,dog,2\n", "no header row"),
        ("path,label\na,b.jpg,cat\n", "Line 2 .* 3 cells"),
        ('path,label\n"a.jpg,cat\nb.jpg,dog\n', "quote left open"),
        ("path,label,label\na.jpg,x,y\n", "two columns named 'label'"),
        ("path,label\né.jpg,cat\n".encode("cp1252"), "not UTF-8"),
        ("path,label\n", "no labelled images"),
        ("\n", "is empty"),
    ],
)
def test_an_ambiguous_table_gets_a_message(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_table(tmp_path, text)


def test_labels_that_look_the_same_are_one_class(tmp_path):
    assert set(read_table(tmp_path, "path,label\na,th\xe9 vert\nb,the\u0301\xa0vert\n").labels) == {"th\xe9 vert"}


def test_columns_can_be_chosen(tmp_path):
    assert read_table(tmp_path, "path,class,Kind\na.jpg,x,y\n", label_column="kind").labels == ["y"]


def test_rows_that_cannot_be_used_are_reported(tmp_path):
    samples = read_table(tmp_path, "path,label\na.jpg,x\nb.jpg,\n,y\na.jpg,x\nc.jpg\n")
    assert samples.paths == ["a.jpg"]
    assert dict(samples.skipped) == {
        "": "no path beside the label 'y'",
        "a.jpg": "repeats an earlier row",
        "b.jpg": "no label",
        "c.jpg": "no label",
    }


def test_parquet_and_frames_keep_labels_as_text(tmp_path):
    table = pa.table({"path": ["a.jpg", "b.jpg", "c.jpg"], "label": [7.0, None, 10.0]})
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet")
    for source in (table, table.to_pydict(), tmp_path / "t.parquet"):
        assert read_samples(source, Config()).labels == ["7", "10"]


@settings(derandomize=True)
@given(st.text("'=+-@\ta1", max_size=5))
def test_escaping_disarms_formulas_and_can_be_undone(cell):
    assert not escape(cell).startswith(("=", "+", "-", "@", "\t"))
    assert unescape(escape(cell)) == cell


def test_class_folders(tmp_path, write_folders):
    write_folders(tmp_path, {"train": 1, "cafe\u0301/deep": 1, "empty": 0, ".git": 1})
    (tmp_path / "train" / "notes.txt").touch()
    (tmp_path / "train" / "loop").symlink_to(tmp_path)
    (tmp_path / "loose.png").touch()
    splits = read_splits(tmp_path, None, None, Config())
    assert splits.train.paths == ["cafe\u0301/deep/0.png", "train/0.png"]
    assert splits.train.labels == ["caf\xe9", "train"]
    assert dict(splits.train.skipped) == {"train/notes.txt": "not an image file", "loose.png": "no label"}


def test_split_folders_are_not_classes(tmp_path, write_folders):
    write_folders(tmp_path, {"Train/a": 2, "Train/b": 2, "valid/b": 1, "test": 3})
    splits = read_splits(tmp_path, None, None, Config())
    assert (splits.train.labels, splits.val.labels, splits.test) == (["a", "a", "b", "b"], ["b"], None)


def test_a_folder_that_may_be_a_split_or_a_class_gets_a_message(tmp_path, write_folders):
    write_folders(tmp_path, {"train/a": 1, "train/b": 1, "extra": 1})
    with pytest.raises(InputError, match="a class or the training split"):
        read_splits(tmp_path, None, None, Config())


def test_no_folder_beside_the_splits_is_dropped_silently(tmp_path, write_folders, capsys):
    write_folders(tmp_path, {"train/a": 1, "train/b": 1, "val/a": 1, "more/a": 1})
    assert read_splits(tmp_path, None, None, Config()).train.labels == ["a", "b"]
    assert "more, which is not named as a split" in capsys.readouterr().err
    write_folders(tmp_path, {"validation/a": 1})
    with pytest.raises(InputError, match="named as the val split"):
        read_splits(tmp_path, None, None, Config())


def test_arrays_in_any_layout():
    pixels = np.random.default_rng(0).integers(0, 256, (2, 5, 6, 3), np.uint8)
    for images in (pixels, pixels / 255, torch.from_numpy(pixels).permute(0, 3, 1, 2), list(pixels)):
        samples = read_samples((images, torch.tensor([3, 4])), Config())
        assert np.array_equal(samples.images, pixels) and samples.labels == ["3", "4"]
    with pytest.raises(InputError, match="before any normalisation"):
        read_samples((pixels - 128.0, [0, 1]), Config())
    with pytest.raises(InputError, match="one label per image"):
        read_samples((pixels, [0]), Config())


def test_tar_shards(tmp_path):
    def picture(level):
        file = io.BytesIO()
        Image.new("L", (4, 4), level).save(file, "PNG")
        return file.getvalue()

    shards = [
        {"x/a.cls": b"3\n", "x/a.mask.png": picture(0), "x/a.png": picture(30), "y/a.png": picture(9)},
        {"b.png": picture(70), "b.json": b'{"label": 7}'},
    ]
    for number, members in enumerate(shards):
        with tarfile.open(tmp_path / f"s-{number:02}.tar", "w") as archive:
            for name, content in members.items():
                info = tarfile.TarInfo(name)
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
    for source in (tmp_path, tmp_path / "s-*.tar", tmp_path / "s-{00..01}.tar"):
        samples = read_samples(source, Config())
        assert (samples.paths, samples.labels) == (["s-00.tar/x/a.png", "s-01.tar/b.png"], ["3", "7"])
        assert ("s-00.tar/y/a.png", "no label") in samples.skipped
    assert build_pack(samples.images, 2).pixels[:, 0, 0, 0].tolist() == [30, 70]
    with pytest.raises(InputError, match=r"s-02\.tar"):
        read_samples(tmp_path / "s-{00..02}.tar", Config())


@pytest.mark.parametrize(("notes", "images"), [(".", "images"), ("annotations", "images"), (".", ".")])
def test_clothing1m_layouts(tmp_path, notes, images):
    keys = [f"images/{number}/07/{number},107.jpg" for number in range(3)]
    for key in keys:
        file = tmp_path / images / key.removeprefix("images/")
        file.parent.mkdir(parents=True)
        Image.new("RGB", (5, 5)).save(file)
    (tmp_path / notes).mkdir(exist_ok=True)
    for name, lines in {
        "category_names_eng.txt": ["T-Shirt", "Down coat"],
        "noisy_label_kv.txt": [f"{keys[2]} 0", f"{keys[1]} 0", f"{keys[0]} 1"],
        "clean_label_kv.txt": [f"{keys[2]} 1"],
        "noisy_train_key_list.txt": keys[:2],
        "clean_test_key_list.txt": keys[2:],
    }.items():
        (tmp_path / notes / name).write_text("\r\n".join(lines) + "\r\n")
    splits = clothing1m.RECIPE.read(tmp_path)
    assert (splits.train.paths, splits.train.labels) == (keys[:2], ["Down coat", "T-Shirt"])
    assert (splits.test.paths, splits.test.labels, splits.val) == (keys[2:], ["Down coat"], None)
    assert splits.train.classes == ["T-Shirt", "Down coat"]
    assert not build_pack(splits.train.images, 4).skipped


def test_a_recipe_without_data_downloads_or_explains(tmp_path, monkeypatch):
    def download(name, root):
        raw = root / "MNIST" / "raw"
        raw.mkdir(parents=True)
        for split in ("train", "t10k"):
            images = struct.pack(">4I", 2051, 2, 28, 28) + bytes([5] * 784 + [6] * 784)
            (raw / f"{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
            (raw / f"{split}-labels.idx1-ubyte").write_bytes(struct.pack(">2I", 2049, 2) + b"\x07\x02")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(public, "download", download)
    for _ in range(2):  # a second download would fail on the existing folder
        train = mnist.RECIPE.read().train
        assert (train.labels, train.images[:, 0, 0, 0].tolist()) == (["7", "2"], [5, 6])
    with pytest.raises(InputError, match=r"data/clothing1m.*on request"):
        clothing1m.RECIPE.read()
