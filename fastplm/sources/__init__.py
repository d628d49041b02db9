"""Every kind of DATA becomes `Samples`: paths, labels and where the images are."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..config import Config
from ..config.options import flag
from ..console import say
from ..errors import InputError
from .arrays import is_one_image, memory_samples
from .columns import frame_table
from .datasets import is_hugging_face, is_torch_dataset, read_hugging_face, read_torch_dataset
from .files import read_path
from .samples import SPLITS, Samples, Splits, join
from .split_names import split_in
from .tables import chosen_columns, table_samples

__all__ = ["Samples", "Splits", "read_images", "read_samples", "read_splits"]

TRAINING_ROLES = ("split", "group", "annotator")
"""Columns that only the training data need have."""


def read_splits(data: Any, val: Any, test: Any, config: Config) -> Splits:
    """`val` and `test`, where given, replace the splits that `data` brings."""
    splits = data if isinstance(data, Splits) else _divide(_read(data, config, labelled=True), _origin(data))
    classes = set(splits.train.labels)
    given = {name: part for name, part in (("val", val), ("test", test)) if part is not None}
    held = {name: read_samples(part, config, name, classes) for name, part in given.items()}
    splits = replace(splits, **held)
    _refuse_unused_columns(splits, config)
    return splits


def read_samples(data: Any, config: Config, split: str = "test", known_classes: Collection[str] = ()) -> Samples:
    """Labelled data for one purpose. If it has splits of its own, `split` is taken."""
    options = replace(config, group_column=None, annotator_column=None)
    samples = _read_beside_training_data(data, options, known_classes)
    if samples.splits is not None and len(set(samples.splits)) > 1:
        if split not in samples.splits:
            raise InputError(f"{_origin(data)} has splits, but no {split} split. Give the split itself.")
        samples = samples.take([row for row, own in enumerate(samples.splits) if own == split])
    return samples.labelled(_origin(data))


def read_images(data: Any, config: Config, channels: int = 3) -> Samples:
    """For prediction: every image, in order and without labels. `channels` are the model's."""
    return _read([data] if is_one_image(data, channels) else data, config, labelled=False)


def _read_beside_training_data(data: Any, config: Config, known_classes: Collection[str]) -> Samples:
    """--image-root and --split-column speak of the training table, so they apply here only if they must."""
    try:
        own_options = replace(config, image_root=None, split_column="" if config.split_column == "" else None)
        samples = _read(data, own_options, True, known_classes)
        is_found = any(not isinstance(image, str) or os.path.isfile(image) for image in samples.images[:20])
        if is_found or not config.image_root:
            return samples
    except InputError:
        if not (config.image_root or config.split_column):
            raise
    return _read(data, config, True, known_classes)


def _training_split(samples: Samples, origin: object) -> Splits:
    rows = [row for row, label in enumerate(samples.labels) if not label]
    unlabelled = replace(samples.take(rows), skipped=[], votes={}) if rows else None
    return Splits(samples.labelled(origin), unlabelled=unlabelled)


def _divide(samples: Samples, origin: object) -> Splits:
    if samples.splits is None or set(samples.splits) <= {"train"}:
        return _training_split(samples, origin)
    if "train" not in samples.splits:
        found = ", ".join(sorted(set(samples.splits)))
        raise InputError(
            f"{origin} holds only held-out data ({found}). To train on a table's rows, add --split-column ''."
        )
    samples = samples.without({row: "in no split" for row, own in enumerate(samples.splits) if own not in SPLITS})

    def part(split: str) -> Samples:
        return samples.take([row for row, own in enumerate(samples.splits or ()) if own == split])

    splits = _training_split(part("train"), origin)
    for split in ("val", "test"):
        held = replace(part(split), skipped=[], groups=None, votes={})
        if any(held.labels):
            setattr(splits, split, held.labelled(origin))
        elif len(held):
            say(f"Not using the {len(held):,} {split} images of {origin}, which have no labels.")
    return splits


def _read(data: Any, config: Config, labelled: bool, known_classes: Collection[str] = ()) -> Samples:
    if isinstance(data, str | os.PathLike):
        return read_path(Path(data).expanduser().absolute(), config, labelled, known_classes)
    if is_hugging_face(data):
        return read_hugging_face(data, config, labelled)
    if isinstance(data, Mapping) and data and all(map(is_hugging_face, data.values())):
        return _read_named_splits(data, config, labelled)
    if isinstance(data, Mapping) or hasattr(data, "columns"):
        return table_samples(frame_table(dict(data) if isinstance(data, Mapping) else data), config, labelled)
    if labelled and isinstance(data, tuple | list) and len(data) == 2:
        return memory_samples(*data)
    if is_torch_dataset(data):
        return read_torch_dataset(data)
    if labelled:
        raise InputError(
            f"Data must be a path, a data frame, a data set or a pair (images, labels), not {type(data).__name__}."
        )
    return memory_samples(data)


def _read_named_splits(datasets: Mapping[str, Any], config: Config, labelled: bool) -> Samples:
    """A Hugging Face `DatasetDict`."""
    parts = []
    for name, dataset in datasets.items():
        split = "train" if len(datasets) == 1 else split_in(name)
        if split or not labelled:
            parts.append(read_hugging_face(dataset, config, labelled).in_split(split or ""))
        else:
            say(f"Not using the split {name!r}, which is not named as train, val or test.")
    if not parts:
        raise InputError(f"None of the splits {', '.join(datasets)} is named train. Give one of them.")
    return join(parts)


def _origin(data: Any) -> object:
    return data if isinstance(data, str | os.PathLike) else "the given data"


def _refuse_unused_columns(splits: Splits, config: Config) -> None:
    for role, name in chosen_columns(config).items():
        parts = [splits.train] if role in TRAINING_ROLES else splits.by_name().values()
        if name and not any(role in part.columns for part in parts):
            which = "the training data" if role in TRAINING_ROLES else "the data"
            raise InputError(f"{flag(f'{role}_column')} needs {which} as a table, with a row for each image.")
    if config.image_root and not any("path" in part.columns for part in splits.by_name().values()):
        raise InputError("--image-root needs the data as a table, whose paths then start there.")
