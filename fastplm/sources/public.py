"""Public data sets, in their owners' layouts."""

import gzip
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import FileLock

from ..console import say
from ..errors import InputError
from .arrays import memory_samples, numbered_samples
from .cifar import read_cifar10, read_cifar100
from .folders import read_folder
from .samples import Samples, Splits

ANIMALS = ["cat", "lynx", "wolf", "coyote", "cheetah", "jaguar", "chimpanzee", "orangutan", "hamster", "guinea pig"]
CLOTHING1M_HELP = (
    "Clothing1M is given on request by its owners (https://github.com/Cysu/noisy_label). Unpack annotations.zip "
    "and images/0.tar to images/9.tar so that one folder holds the .txt files and images/0 to images/9, "
    "then pass it as --data."
)


def read_clothing1m(root: Path) -> Splits:
    """The noisy training list and the clean test list. The paper uses neither other clean list."""
    marker = "noisy_train_key_list.txt"
    notes = next((folder for folder in (root, root / "annotations") if (folder / marker).is_file()), None)
    if notes is None:
        raise InputError(f"No {marker} in {root}. {CLOTHING1M_HELP}")
    classes = _lines(notes / "category_names_eng.txt")
    return Splits(
        _clothing_split(root, notes / marker, notes / "noisy_label_kv.txt", classes),
        test=_clothing_split(root, notes / "clean_test_key_list.txt", notes / "clean_label_kv.txt", classes),
    )


def _clothing_split(root: Path, key_list: Path, label_list: Path, classes: list[str]) -> Samples:
    name_of = {str(number): name for number, name in enumerate(classes)}
    label_of = {}
    for line in _lines(label_list):
        *key, number = line.split()
        if len(key) != 1 or number not in name_of:
            raise InputError(f"{label_list} has the line {line!r}; expected a key and a class below {len(classes)}.")
        label_of[key[0]] = name_of[number]
    keys = _lines(key_list)
    # The tar members lack the keys' "images/", and some copies are unpacked beside the text files.
    prefix = "" if (root / "images").is_dir() and any((root / "images").glob("*/")) else "images/"
    images = [f"{root.absolute()}/{key.removeprefix(prefix)}" for key in keys]
    return Samples(keys, [label_of.get(key, "") for key in keys], images, classes=classes).labelled(key_list)


def _lines(path: Path) -> list[str]:
    try:
        return [line for line in map(str.strip, path.read_text(encoding="utf-8-sig").splitlines()) if line]
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {path}: {error}.") from error


def read_mnist(root: Path) -> Splits:
    train, test = (
        memory_samples(_read_idx(root, f"{split}-images", 3), _read_idx(root, f"{split}-labels", 1))
        for split in ("train", "t10k")
    )
    return Splits(train, test=test)


def _read_idx(root: Path, stem: str, dimensions: int) -> np.ndarray:
    pattern = f"{stem}[-.]idx{dimensions}-ubyte*"
    found = [
        file for folder in (root, root / "MNIST" / "raw") for file in sorted(folder.glob(pattern)) if file.is_file()
    ]
    if not found:
        raise InputError(f"No {stem}-idx{dimensions}-ubyte.gz in {root}. Without --data, the recipe downloads MNIST.")
    try:
        content = gzip.decompress(found[0].read_bytes()) if found[0].suffix == ".gz" else found[0].read_bytes()
        magic, *shape = np.frombuffer(content, ">u4", 1 + dimensions).tolist()
        if magic != 0x800 + dimensions:
            raise ValueError("not an IDX file of bytes")
        return np.frombuffer(content, np.uint8, math.prod(shape), 4 + 4 * dimensions).reshape(shape)
    except (OSError, EOFError, ValueError) as error:
        raise InputError(f"{found[0]} is damaged: {error}.") from error


def read_animal10n(root: Path) -> Splits:
    """The folders of images, whose names start with the label; or the binary edition."""
    for folder in [root, *sorted(root.glob("*/"))]:
        if (folder / "training").is_dir() and (folder / "testing").is_dir():
            return Splits(_animal_files(folder / "training"), test=_animal_files(folder / "testing"))
        if (folder / "data_batch_1.bin").is_file():
            return Splits(_animal_records(folder / "data_batch_1.bin"), test=_animal_records(folder / "test_batch.bin"))
    raise InputError(
        f"No training/ and testing/ folders in {root}. Get Animal-10N from its owners "
        "(see https://github.com/kaist-dmlab/SELFIE), unpack it, and pass that folder as --data."
    )


def _animal_files(folder: Path) -> Samples:
    files = read_folder(folder.absolute())
    name_of = {str(number): name for number, name in enumerate(ANIMALS)}
    labels = [name_of.get(Path(path).name.partition("_")[0], "") for path in files.paths]
    return replace(files, labels=labels, classes=ANIMALS).labelled(folder)


def _animal_records(path: Path) -> Samples:
    records = _records(path, np.dtype([("id", ">u4"), ("label", ">u4"), ("pixels", "u1", (3, 64, 64))]))
    return numbered_samples(records["pixels"], records["label"], ANIMALS, path)


def read_stl10(root: Path) -> Splits:
    """The labelled images of the binary edition, which are stored column by column and labelled from 1."""
    folder = next((place for place in (root / "stl10_binary", root) if (place / "train_X.bin").is_file()), None)
    if folder is None:
        raise InputError(f"No stl10_binary/train_X.bin in {root}. Without --data, the recipe downloads STL-10.")
    train, test = (
        numbered_samples(
            _records(folder / f"{split}_X.bin", np.dtype(("u1", (3, 96, 96)))).transpose(0, 3, 2, 1),
            _records(folder / f"{split}_y.bin", np.dtype("u1")).astype(int) - 1,
            _lines(folder / "class_names.txt"),
            folder / f"{split}_y.bin",
        )
        for split in ("train", "test")
    )
    return Splits(train, test=test)


def _records(path: Path, record: np.dtype) -> np.ndarray:
    try:
        return np.frombuffer(path.read_bytes(), record)
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is missing or damaged: {error}.") from error


READERS: dict[str, Callable[..., Splits]] = {
    "animal10n": read_animal10n,
    "cifar10": read_cifar10,
    "cifar100": read_cifar100,
    "clothing1m": read_clothing1m,
    "mnist": read_mnist,
    "stl10": read_stl10,
}
DOWNLOADS = ("cifar10", "cifar100", "mnist", "stl10")
"""The sets that anyone may have."""


def download(name: str, root: Path) -> None:
    say(f"Downloading {name} to {root}")
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / ".lock"):
            _fetch(name, root)
    except (RuntimeError, OSError) as error:
        raise InputError(f"Could not download {name}. Put its files in a folder and pass that as --data.") from error


def _fetch(name: str, root: Path) -> None:
    """torchvision knows where the files are, and checks them. Its CIFAR data sets would also unpickle them freely."""
    from torchvision import datasets

    if name == "mnist":
        datasets.MNIST(root, download=True)
        return
    archive = {"cifar10": datasets.CIFAR10, "cifar100": datasets.CIFAR100, "stl10": datasets.STL10}[name]
    datasets.utils.download_and_extract_archive(archive.url, root, filename=archive.filename, md5=archive.tgz_md5)
