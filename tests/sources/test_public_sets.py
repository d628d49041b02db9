"""The recipes' readers, on made-up files in their owners' layouts."""

import os
import pickle

import numpy as np
import pytest
import torch
from PIL import Image

from fastplm import InputError
from fastplm.recipes import animal10n, cifar10, cifar100, stl10
from fastplm.sources.public import ANIMALS

NAMES = list("jihgfedcba")
SMALL = {"model": "resnet10t", "pretrained": False, "epochs": 1, "batch_size": 8}


def pictures(count, side):
    return np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)


def write_cifar(root, classes=10):
    folder = root / ("cifar-10-batches-py" if classes == 10 else "cifar-100-python")
    folder.mkdir()
    prefix, meta = ("", "batches.meta") if classes == 10 else ("fine_", "meta")
    names = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"] if classes == 10 else ["train", "test"]
    for number, name in enumerate(names):
        batch = {"data": pictures(4, 32).transpose(0, 3, 1, 2).reshape(4, -1), f"{prefix}labels": [number, 9, 9, 1]}
        # The owners' files name the module as NumPy 1 did.
        (folder / name).write_bytes(pickle.dumps(batch, 3).replace(b"numpy._core", b"numpy.core"))
    (folder / meta).write_bytes(pickle.dumps({f"{prefix}label_names": NAMES}, 2))
    return folder


@pytest.mark.parametrize(("recipe", "classes", "count"), [(cifar10, 10, 20), (cifar100, 100, 4)])
def test_cifar(tmp_path, recipe, classes, count):
    folder = write_cifar(tmp_path, classes)
    for place in (tmp_path, folder):
        train = recipe.RECIPE.read(place).train
        assert (len(train), train.labels[:4], train.classes) == (count, list("jaai"), NAMES)
        np.testing.assert_array_equal(train.images[:4], pictures(4, 32))
    assert recipe.RECIPE.train(tmp_path, tmp_path / "run", image_size=32, **SMALL).classes == NAMES


def test_cifar10n(tmp_path):
    write_cifar(tmp_path)
    with pytest.raises(InputError, match=r"No CIFAR-10_human\.pt"):
        cifar10.RECIPE.read(tmp_path, "worst")
    clean = np.array([[number, 9, 9, 1] for number in range(5)]).ravel()
    torch.save({"clean_label": clean, "worse_label": np.full(20, 2)}, tmp_path / "CIFAR-10_human.pt")
    splits = cifar10.RECIPE.read(tmp_path, "worst")
    assert splits.train.labels == ["h"] * 20 and splits.test.labels == list("eaai")
    torch.save({"clean_label": clean[::-1].copy(), "worse_label": clean}, tmp_path / "CIFAR-10_human.pt")
    with pytest.raises(InputError, match="another order"):
        cifar10.RECIPE.read(tmp_path, "worst")
    with pytest.raises(InputError, match="Choose from: aggre"):
        cifar10.RECIPE.read(tmp_path, "best")


def test_data_files_never_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = write_cifar(tmp_path)
    torch.save({"clean_label": Payload()}, tmp_path / "CIFAR-10_human.pt")
    with pytest.raises(InputError, match="more than arrays"):
        cifar10.RECIPE.read(tmp_path, "worst")
    (folder / "data_batch_3").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(InputError, match=r"data_batch_3.*asks to run"):
        cifar10.RECIPE.read(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_the_papers_backbones():
    models = [cifar10.RECIPE.options(noise=noise)["model"] for noise in (None, "sym:0.2", "idn:0.2")]
    assert models == ["resnet18_cifar", "resnet18_cifar", "resnet34_cifar"]


def test_animal10n_as_folders_and_as_records(tmp_path):
    images, labels = pictures(4, 64), [0, 9, 3, 3]
    for split, file in {"training": "data_batch_1.bin", "testing": "test_batch.bin"}.items():
        (tmp_path / "files" / "raw_image" / split).mkdir(parents=True)
        records = b""
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            Image.fromarray(image).save(tmp_path / "files" / "raw_image" / split / f"{label}_img_{number}.jpg")
            records += number.to_bytes(4) + label.to_bytes(4) + image.transpose(2, 0, 1).tobytes()
        (tmp_path / file).write_bytes(records)
    binary = animal10n.RECIPE.read(tmp_path).train
    assert binary.labels == ["cat", "guinea pig", "coyote", "coyote"] and np.array_equal(binary.images, images)
    run = animal10n.RECIPE.train(tmp_path / "files", tmp_path / "run", **SMALL)
    assert run.classes == ANIMALS and sorted(run.labels["label"].to_pylist()) == sorted(binary.labels)


def test_stl10_is_stored_by_column_and_counts_from_one(tmp_path):
    folder, images = tmp_path / "stl10_binary", pictures(3, 96)
    folder.mkdir()
    (folder / "class_names.txt").write_text("\n".join(NAMES))
    for split in ("train", "test"):
        (folder / f"{split}_X.bin").write_bytes(images.transpose(0, 3, 2, 1).tobytes())
        (folder / f"{split}_y.bin").write_bytes(bytes([1, 10, 2]))
    train = stl10.RECIPE.read(tmp_path).train
    assert train.labels == list("jai") and np.array_equal(train.images, images)
    assert stl10.RECIPE.train(tmp_path, tmp_path / "run", **SMALL).config["image_size"] == 96
    (folder / "test_X.bin").write_bytes(b"cut short")
    with pytest.raises(InputError, match=r"test_X\.bin is missing or damaged"):
        stl10.RECIPE.read(tmp_path)
