"""Data set objects from Hugging Face and from torch. Neither library is imported here."""

import copy
from dataclasses import replace
from typing import Any

from ..config import Config
from ..errors import InputError
from .arrays import as_labels, as_source
from .columns import Table
from .labels import distinct_names
from .parquet import class_names_in, holds_bytes
from .samples import Lazy, Samples
from .tables import table_samples


def is_hugging_face(data: Any) -> bool:
    return hasattr(data, "features") and hasattr(data, "with_format")


def is_torch_dataset(data: Any) -> bool:
    """Anything whose entries are pairs of an image and a label."""
    if not (hasattr(data, "__len__") and hasattr(data, "__getitem__")) or hasattr(data, "shape") or not len(data):
        return False
    first = _untransformed(data)[0]
    return isinstance(first, tuple | list) and len(first) == 2


def read_hugging_face(dataset: Any, config: Config, labelled: bool) -> Samples:
    """The images are read as they are stored, without the data set's transform."""
    if not hasattr(dataset, "__len__"):
        raise InputError("A streaming data set cannot be read in any order. Load it without streaming=True.")
    schema = dataset.features.arrow_schema

    def column(name: str) -> Any:
        alone = dataset.with_format("arrow").select_columns([name])
        if holds_bytes(schema.field(name).type):
            return Lazy(lambda row: alone[row][0][0].as_py(), len(dataset))
        return alone[:][0]

    table = Table({name: column(name) for name in schema.names}, "The data set", class_names_in(schema))
    return table_samples(table, config, labelled)


def read_torch_dataset(dataset: Any) -> Samples:
    """Its `transform` is left out: fastplm resizes, augments and normalises by itself."""
    if hasattr(dataset, "indices") and hasattr(dataset, "dataset"):  # a Subset
        return read_torch_dataset(dataset.dataset).take(dataset.indices)
    plain = _untransformed(dataset)
    if _is_image_folder(dataset):
        paths = [str(path) for path, _ in dataset.samples]
        samples = Samples(paths, as_labels([label for _, label in dataset.samples]), paths)
    else:
        rows = range(len(plain))
        images = Lazy(lambda row: as_source(plain[row][0]), len(rows))
        samples = Samples(list(map(str, rows)), as_labels([plain[row][1] for row in rows]), images)

    classes = distinct_names(getattr(dataset, "classes", None) or [])
    name_of = {str(number): name for number, name in enumerate(classes)}
    if getattr(dataset, "target_transform", None) or not set(samples.labels) <= set(name_of):
        return samples
    return replace(samples, labels=[name_of[label] for label in samples.labels], classes=classes)


def _is_image_folder(dataset: Any) -> bool:
    """Its files are then read directly, and the list names them."""
    return type(dataset).__name__ == "ImageFolder" and hasattr(dataset, "samples") and not dataset.target_transform


def _untransformed(dataset: Any) -> Any:
    if isinstance(dataset, list | tuple):
        return dataset
    plain = copy.copy(dataset)
    if getattr(plain, "transform", None) is not None:
        plain.transform = _unchanged
    if hasattr(plain, "dataset"):
        plain.dataset = _untransformed(plain.dataset)
    if hasattr(plain, "datasets"):
        plain.datasets = list(map(_untransformed, plain.datasets))
    return plain


def _unchanged(*positional: Any, **named: Any) -> Any:
    """Stands in for torchvision's transforms, and for those that take `image=` and give a dict."""
    return positional[0] if positional else named
