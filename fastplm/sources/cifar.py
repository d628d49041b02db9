"""CIFAR-10 and CIFAR-100 in their Python edition, and their labels from crowd workers (Wei et al., ICLR 2022).

These files are pickles, so they are opened with a short list of what they may name.
"""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy._core.multiarray import _reconstruct

from ..errors import InputError, check_choice
from .arrays import numbered_samples
from .samples import Splits

ARRAY_PARTS: dict[str, Any] = {
    "numpy.core.multiarray._reconstruct": _reconstruct,
    "numpy._core.multiarray._reconstruct": _reconstruct,
    "numpy.ndarray": np.ndarray,
    "numpy.dtype": np.dtype,
}
HUMAN_LABELS = {
    10: {
        "aggre": "aggre_label",
        "random1": "random_label1",
        "random2": "random_label2",
        "random3": "random_label3",
        "worst": "worse_label",
    },
    100: {"noisy": "noisy_label"},
}


def read_cifar10(root: Path, labels: str | None = None) -> Splits:
    folder = _find(root, "cifar-10-batches-py", "batches.meta")
    train = [f"data_batch_{number}" for number in range(1, 6)]
    return _read(folder, train, "test_batch", "batches.meta", "", _human_labels(folder, 10, labels))


def read_cifar100(root: Path, labels: str | None = None) -> Splits:
    folder = _find(root, "cifar-100-python", "meta")
    return _read(folder, ["train"], "test", "meta", "fine_", _human_labels(folder, 100, labels))


def _find(root: Path, name: str, marker: str) -> Path:
    for folder in (root / name, root):
        if (folder / marker).is_file():
            return folder
    raise InputError(f"No {name}/{marker} in {root}. Unpack the Python edition there, or leave out --data to get it.")


def _read(
    folder: Path, train: list[str], test: str, meta: str, prefix: str, human: tuple[np.ndarray, np.ndarray] | None
) -> Splits:
    def read(names: list[str]) -> tuple[np.ndarray, np.ndarray]:
        images = []
        labels = []
        for name in names:
            with _unpickled(folder / name) as batch:
                images.append(batch["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
                labels.append(batch[f"{prefix}labels"])
        return np.ascontiguousarray(np.concatenate(images)), np.concatenate(labels)

    with _unpickled(folder / meta) as content:
        classes = list(content[f"{prefix}label_names"])
    images, labels = read(train)
    if human is not None:
        if not np.array_equal(human[0], labels):
            raise InputError(
                "The human labels' clean_label differs from the images' labels: they are in another order."
            )
        labels = human[1]
    return Splits(
        numbered_samples(images, labels, classes, folder), test=numbered_samples(*read([test]), classes, folder)
    )


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in ARRAY_PARTS:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return ARRAY_PARTS[f"{module}.{name}"]


@contextmanager
def _unpickled(path: Path) -> Iterator[Any]:
    try:
        with open(path, "rb") as file:
            yield _ArraysOnly(file, encoding="latin1").load()
    except (OSError, EOFError, pickle.UnpicklingError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a CIFAR file: {error}.") from error


def _human_labels(folder: Path, classes: int, name: str | None) -> tuple[np.ndarray, np.ndarray] | None:
    """The clean labels and the chosen ones."""
    if name is None:
        return None
    check_choice("set of labels", name, HUMAN_LABELS[classes])
    file = f"CIFAR-{classes}_human.pt"
    path = next((place / file for place in (folder, folder.parent) if (place / file).is_file()), None)
    if path is None:
        raise InputError(f"No {file} in or beside {folder}. It is at https://github.com/UCSC-REAL/cifar-10-100n.")
    import torch

    allowed: list[Any] = [*((part, name) for name, part in ARRAY_PARTS.items()), np.dtypes.Int64DType]
    try:
        with torch.serialization.safe_globals(allowed):
            content = torch.load(path, weights_only=True)
        return np.asarray(content["clean_label"]), np.asarray(content[HUMAN_LABELS[classes][name]])
    except (OSError, EOFError, pickle.UnpicklingError, RuntimeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or holds more than arrays of labels.") from error
