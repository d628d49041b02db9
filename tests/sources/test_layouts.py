"""Data as people have it gives the right images, labels and splits, or a message."""

import gzip
import io
import json
import shutil
import tarfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from fastplm import InputError
from fastplm.config import Config
from fastplm.loaders.cache import clear_cache
from fastplm.loaders.decode import load_square
from fastplm.sources import read_images, read_splits
from fastplm.sources.labels import as_label
from fastplm.sources.overview import describe_splits

TWO = {"train": {1: "a", 2: "b"}}
WITH_TEST = {"train": {1: "a", 2: "b"}, "test": {3: "a"}}


def picture(level):
    file = io.BytesIO()
    Image.new("L", (4, 4), level).save(file, "PNG")
    return file.getvalue()


def content_of(value):
    return picture(value) if isinstance(value, int) else value.encode() if isinstance(value, str) else value


def write(root, files):
    """A number stands for a picture of that grey level, by which `read` knows it again."""
    for name, value in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content_of(value))
    return root


def tar(*members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, value in members:
            info = tarfile.TarInfo(name)
            info.size = len(content_of(value))
            archive.addfile(info, io.BytesIO(content_of(value)))
    return file.getvalue()


def levels(samples):
    return [int(load_square(image, 1, 1)[0, 0, 0]) for image in samples.images]


def read(data, test=None, **options):
    splits = read_splits(data, None, test, Config(**options))
    return {name: dict(zip(levels(part), part.labels, strict=True)) for name, part in splits.by_name().items()}


def labelled(key, level, label):
    return (f"{key}.png", level), (f"{key}.cls", label)


RUN = {"config.json": '{"versions": {"fastplm": "1"}}', "maps.png": 9}
FOLDERS = {
    "a level too high": ({"archive/photos/a/1.png": 1, "archive/photos/b/2.png": 2, "archive/README": ""}, TWO),
    "other split names": ({"training_set/a/1.png": 1, "training_set/b/2.png": 2, "TestSet/a/3.png": 3}, WITH_TEST),
    "doubled splits": (
        {"seg_train/seg_train/a/1.png": 1, "seg_train/seg_train/b/2.png": 2, "seg_test/seg_test/a/3.png": 3},
        WITH_TEST,
    ),
    "splits a level down": ({"x/train/a/1.png": 1, "x/train/b/2.png": 2, "x/test/a/in/3.png": 3}, WITH_TEST),
    "splits within classes": ({"a/train/1.png": 1, "b/train/2.png": 2, "a/test/3.png": 3}, WITH_TEST),
    "a test folder among classes": ({"a/1.png": 1, "b/2.png": 2, "test/a/3.png": 3}, WITH_TEST),
    "unlabelled test images": ({"train/a/1.png": 1, "train/b/2.png": 2, "test/test/3.png": 3}, TWO),
    "classes that sound like splits": (
        {"bullet_train/1.png": 1, "test_tube/2.png": 2, "valid/3.png": 3},
        {"train": {1: "bullet_train", 2: "test_tube", 3: "valid"}},
    ),
    "what systems add": (
        {"a/1.png": 1, "b/2.png": 2, "a/@eaDir/1.png/THUMB.png": 9, "$RECYCLE.BIN/x.png": 9, "b/thumbnails/2.png": 9},
        TWO,
    ),
    "a run inside": ({"a/1.png": 1, "b/2.png": 2} | {f"runs/x/{name}": value for name, value in RUN.items()}, TWO),
    "metadata": ({"p/1.png": 1, "q/2.png": 2, "metadata.csv": "file_name,label\np/1.png,a\nq/2.png,b"}, TWO),
    "metadata without labels": ({"a/1.png": 1, "b/2.png": 2, "metadata.csv": "file_name,width\na/1.png,4"}, TWO),
    "metadata in each split": (
        {
            "train/1.png": 1,
            "train/2.png": 2,
            "train/metadata.jsonl": '{"file_name": "1.png", "label": "a"}\n{"file_name": "2.png", "label": "b"}',
            "test/1.png": 3,
            "test/metadata.jsonl": '{"file_name": "1.png", "label": "a"}',
        },
        WITH_TEST,
    ),
    "kaggle": (
        {
            "train/1.png": 1,
            "train/2.png": 2,
            "test/1.png": 3,
            "train.csv": "id,breed\n1,a\n2,b",
            "sample_submission.csv": "id,breed\n1,a",
        },
        TWO,
    ),
    "shards named as splits": (
        {"x-train-0.tar": tar(*labelled(0, 1, "a"), *labelled(1, 2, "b")), "x-test-0.tar": tar(*labelled(0, 3, "a"))},
        WITH_TEST,
    ),
    "shards in split folders": (
        {"train/0.tar": tar(*labelled(0, 1, "a"), *labelled(1, 2, "b")), "test/0.tar": tar(*labelled(0, 3, "a"))},
        WITH_TEST,
    ),
}


@pytest.mark.parametrize("case", FOLDERS)
def test_folders(tmp_path, case):
    files, expected = FOLDERS[case]
    assert read(write(tmp_path, files)) == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a/1.png": 1, "b/2.png": 2, "test/3.png": 3}, "may be a class or held-out data"),
        ({"p/1.png": 1, "p/2.png": 2, "q/3.png": 3, "l.csv": "path,label\np/1.png,a\np/2.png,b"}, "other labels"),
        ({"a/1.png": 1, "b/2.png": 2, "l.csv": "path,label,split\na/1.png,a,train\nb/2.png,b,test"}, "other splits"),
    ],
)
def test_ambiguous_folders(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path, files))


IMAGES = {"pics/1.png": 1, "pics/2.png": 2, "pics/my 3.png": 3}
TABLES = {
    "split.csv": (
        "path,label,Usage\npics/1.png,a,Training\npics/2.png,b,Training\npics/my 3.png,a,PublicTest",
        WITH_TEST,
    ),
    "flag.csv": ("path,label,is_test\npics/1.png,a,0\npics/2.png,b,False\npics/my 3.png,a,1", WITH_TEST),
    "ids.csv": ("image_id,target\n1,a\n2,b", TWO),
    "hot.csv": ("filename, a, b\n1.png, 1, 0\n2.png, 0.0, 1.0\nmy 3.png,0,0", TWO),
    "list.txt": ("pics/1.png a\r\npics/2.png  b\r\n\r\npics/my 3.png a c", {"train": {1: "a", 2: "b", 3: "a c"}}),
    "bare.csv": ("pics/1.png,a\npics/2.png,b", TWO),
    "gaps.csv": ("path,label\n1.png,1.0\n2.png,tensor(1)\nmy 3.png,nan", {"train": {1: "1", 2: "1"}}),
    "lines.jsonl": ('{"image": "1.png", "label": ["a"]}\n\n{"label": "b", "image": "2.png", "x": 1}', TWO),
    "notes/up.csv": ("path,label\npics/1.png,a\npics/2.png,b", TWO),
}


@pytest.mark.parametrize("name", TABLES)
def test_tables(tmp_path, name):
    text, expected = TABLES[name]
    assert read(write(tmp_path, {name: text, **IMAGES}) / name) == expected


def test_a_workbook(tmp_path):
    pd.DataFrame({"File": ["1.png", "2.png"], "Class": [7, 8.0]}).to_excel(tmp_path / "t.xlsx", startrow=2)
    assert read(write(tmp_path, IMAGES) / "t.xlsx") == {"train": {1: "7", 2: "8"}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("filename,species,x,y\n1.png,a,0,1\n2.png,b,3,2", "--label-column"),
        ("path,label\n1.png,a\n2.png,a|b", "several labels, as in 'a|b'.*--combined-labels"),
        ("path,label\n1.png,a\n2.png,b\nmy 3.png,a b", "several labels"),
        ("path,label\n1.png,['a']\n2.png,\"['a', 'b']\"", "several labels"),
        ("path,a,b\n1.png,1,1\n2.png,0,1", "several labels"),
        ("path,label,split\n1.png,a,0\n2.png,b,2", "--split-column ''"),
        ("path,label\n9.png,a", "may be more/9.png or other/9.png.*--image-root"),
    ],
)
def test_ambiguous_tables(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path, {"t.csv": text, "more/9.png": 8, "other/9.png": 9, **IMAGES}) / "t.csv")


def test_the_options_that_settle_them(tmp_path):
    files = {"t.csv": "path,label,split\n1,a|b,0\n2,a,2", "x/1.png": 1, "x/2.png": 2, "y/1.png": 8, "y/2.png": 9}
    write(tmp_path, files | {"held/t.csv": "path,label\n1.png,a", "held/1.png": 3})
    options = {"image_root": tmp_path / "x", "split_column": "", "combined_labels": True}
    found = read(tmp_path / "t.csv", test=tmp_path / "held" / "t.csv", **options)
    assert found == {"train": {1: "a|b", 2: "a"}, "test": {3: "a"}}


def test_names_with_commas_and_spaces_are_one_label(tmp_path):
    names = ["tench, Tinca tinca", "polar bear", "bear"]
    frame = {"path": [tmp_path / name for name in IMAGES], "label": names}
    write(tmp_path, IMAGES)
    assert list(read(frame)["train"].values()) == names


def test_test_data_with_splits_gives_its_test_split(tmp_path):
    data = write(tmp_path, {"all.csv": TABLES["split.csv"][0], **IMAGES}) / "all.csv"
    assert read(data, test=data) == WITH_TEST


def test_a_column_option_without_a_table_is_refused(tmp_path):
    with pytest.raises(InputError, match="--label-column needs the data as a table"):
        read(write(tmp_path, {"a/1.png": 1, "b/2.png": 2}), label_column="kind")


SHARDS = {
    "dots": [*labelled("s.0", 1, "a"), *labelled("s.1", 2, "b")],
    "repeated keys": [("k.png", 9), *labelled("k", 1, "a"), *labelled("k", 2, "b")],
    "any order": [("1.png", 1), ("2.v.cls", "b"), ("1.cls", "a"), ("2.v.png", 2)],
    "named fields": [("1.mask.png", 9), ("1.rgb.png", 1), ("1.cls", "a"), ("2.json", '{"class": "b"}'), ("2.png", 2)],
    "class folders": [("./top/a/1.png", 1), ("./top/b/2.png", 2), ("./top/b/._2.png", 9)],
}


@pytest.mark.parametrize("case", SHARDS)
def test_shards(tmp_path, case):
    assert read(write(tmp_path, {"s.tar": tar(*SHARDS[case])}) / "s.tar") == TWO


def test_a_gzipped_shard_with_a_chosen_key(tmp_path):
    records = [json.dumps({"label": "x", "kind": kind}) for kind in "ab"]
    shard = gzip.compress(tar(("1.png", 1), ("1.json", records[0]), ("2.png", 2), ("2.json", records[1])))
    data = write(tmp_path, {"s.tar.gz": shard}) / "s.tar.gz"
    assert read(data, label_column="kind", cache_dir=tmp_path / "cache") == TWO
    with pytest.raises(InputError, match=r"has no 'sort'\. Its samples have: 'label', 'kind'"):
        read(data, label_column="sort", cache_dir=tmp_path / "cache")
    assert clear_cache(tmp_path / "cache") > len(shard)


@pytest.fixture
def hugging_face():
    import datasets

    def make(numbers, labels):
        features = datasets.Features({"img": datasets.Image(), "fine": datasets.ClassLabel(names=["b", "a"])})
        images = [{"bytes": picture(level), "path": None} for level in numbers]
        return datasets.Dataset.from_dict({"img": images, "fine": labels}, features)

    return datasets.DatasetDict(train=make([1, 2, 9], [1, 0, -1]).shuffle(seed=0), test=make([3], [1]))


def test_hugging_face_sets_keep_their_class_names(tmp_path, hugging_face):
    for name, dataset in hugging_face.items():
        dataset.to_parquet(tmp_path / "data" / f"{name}-00000-of-00001.parquet", batch_size=2)
    assert read(hugging_face) == read(tmp_path) == WITH_TEST
    assert read(hugging_face["train"].with_transform(lambda batch: 1 / 0)) == TWO
    assert read_splits(tmp_path, None, None, Config()).train.classes == ["b", "a"]


def test_parquet_with_bare_bytes(tmp_path):
    pyarrow.parquet.write_table(pa.table({"jpg": [picture(1), picture(2)], "y": [b"a", b"b"]}), tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet") == TWO


def test_torchvision_sets_are_read_without_their_transform(tmp_path):
    from torchvision import datasets, transforms

    write(tmp_path, {"a/1.png": 1, "b/2.png": 2, "b/3.png": 3})
    normalise = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.1)])
    folder = datasets.ImageFolder(tmp_path, normalise)
    assert read(torch.utils.data.Subset(folder, [1, 0])) == TWO
    assert read(torch.utils.data.ConcatDataset([folder])) == {"train": {1: "0", 2: "1", 3: "1"}}


def test_any_sequence_of_images_and_labels(tmp_path):
    paths = [str(write(tmp_path, IMAGES) / f"pics/{number}.png") for number in (1, 2)]
    images = [
        np.array(paths),
        pd.Series(paths, [7, 3]),
        [picture(1), picture(2)],
        pa.array(paths),
        map(Image.open, paths),
    ]
    labels = [np.eye(2), pd.Series([0.0, 1.0], [7, 3]), list(torch.arange(2)), np.arange(2)[:, None], ("0", " 1")]
    for pair in zip(images, labels, strict=True):
        assert read(pair) == {"train": {1: "0", 2: "1"}}
    with pytest.raises(InputError, match="not several"):
        read((paths, [[1, 1], [0, 1]]))


def test_prediction_takes_one_array_and_everything_in_a_folder(tmp_path):
    for shape in [(9, 8), (9, 8, 3), (3, 9, 8)]:
        assert len(read_images(np.zeros(shape, np.uint8), Config())) == 1
    assert len(read_images(np.zeros((3, 9, 8), np.uint8), Config(), channels=1)) == 3
    write(tmp_path, {"1.png": 1, "s.tar": tar(("x.png", 2))})
    shutil.copy(tmp_path / "s.tar", tmp_path / ".hidden.tar")
    assert levels(read_images(tmp_path, Config())) == [1, 2]


@settings(derandomize=True)
@given(st.integers(-5, 10**6))
def test_a_number_is_one_label_in_every_form(number):
    forms = [
        number,
        float(number),
        f" {number}.0",
        np.float32(number),
        torch.tensor([number]),
        repr(torch.tensor(number)),
    ]
    assert set(map(as_label, [*forms, repr(np.int64(number))])) == {str(number)}


def test_the_overview_names_columns_splits_and_classes(tmp_path):
    data = write(tmp_path, {"all.csv": TABLES["split.csv"][0], **IMAGES}) / "all.csv"
    text = describe_splits(read_splits(data, None, None, Config()))
    assert "train: 2 images (columns for path: path, split: Usage, label: label)" in text
    assert "test: 1 images" in text and "2 classes: a (1), b (1)" in text
