"""Public data sets, in their owners' layouts."""

import gzip
import math
from pathlib import Path

import numpy as np

from ..loaders.errors import InputError
from ..loaders.progress import say
from .arrays import memory_samples
from .samples import Samples, Splits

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


def download_mnist(root: Path) -> None:
    from torchvision.datasets import MNIST

    say(f"Downloading MNIST to {root}")
    try:
        MNIST(root, download=True)
    except (RuntimeError, OSError) as error:
        raise InputError(
            "Could not download MNIST. Put its four .gz files in a folder and pass it as --data."
        ) from error
