"""What a path holds: class folders, tables, shards, or a folder of any of them."""

import glob
import posixpath
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from ..config import Config
from ..console import say
from ..errors import InputError
from .columns import BOOKKEEPING, class_columns, label_rules, matching
from .folders import NOT_AN_IMAGE, read_folder
from .labels import check_one_label_each
from .layout import arrange
from .samples import Samples, join
from .shards import is_shard, read_shard
from .split_names import split_in, splits_among
from .table_files import PARQUET_SUFFIXES, TABLE_SUFFIXES, read_table
from .tables import assign_roles, chosen_columns, table_samples

METADATA = re.compile(r"metadata\.(?:csv|jsonl|parquet)|_classes\.csv", re.IGNORECASE)
"""Hugging Face's and Roboflow's names for the table of a folder's labels."""
NOT_LABELS = re.compile("submission|changes|corrections|predictions|skipped", re.IGNORECASE)


def read_path(path: Path, config: Config, labelled: bool, known_classes: Collection[str] = ()) -> Samples:
    if path.is_dir():
        return _read_labelled_folder(path, config, known_classes) if labelled else _read_all_images(path, config)
    if path.is_file():
        return _read_file(path, config, labelled)
    if not (files := _expand(path)):
        raise InputError(f"{path} does not exist.")
    return _read_several(files, path.parent, config, labelled)


def _expand(pattern: Path) -> list[Path]:
    """`train-*.tar`, or `train-{000..099}.tar`."""
    if span := re.fullmatch(r"(.*)\{(\d+)\.\.(\d+)\}(.*)", pattern.name):
        before, first, last, after = span.groups()
        return [pattern.with_name(f"{before}{n:0{len(first)}}{after}") for n in range(int(first), int(last) + 1)]
    names = glob.glob(pattern.name, root_dir=pattern.parent)
    return [pattern.parent / name for name in sorted(names) if is_shard(name) or _is_table(name)]


def _is_table(name: str) -> bool:
    return name.lower().endswith(TABLE_SUFFIXES)


def _read_file(path: Path, config: Config, labelled: bool) -> Samples:
    if is_shard(path.name):
        samples = read_shard(path, config)
        return _label_by_members(samples, path, config) if labelled else samples
    if _is_table(path.name):
        return table_samples(read_table(path, list(chosen_columns(config).values())), config, labelled)
    if labelled:
        raise InputError(f"{path} is not a folder, a tar shard, or a table ({', '.join(TABLE_SUFFIXES)}).")
    return Samples([path.name], [""], [str(path)])


def _label_by_members(samples: Samples, shard: Path, config: Config) -> Samples:
    """Folders inside an archive may be its splits, and without labels of its own, its classes."""
    inner = [path.removeprefix(f"{shard.name}/").removeprefix("./") for path in samples.paths]
    if not any(samples.labels):
        arranged = arrange(replace(samples, paths=inner), shard)
        return replace(arranged, paths=[f"{shard.name}/{path}" for path in arranged.paths])
    if not config.combined_labels:
        check_one_label_each(set(samples.labels), shard)
    tops = [path.partition("/")[0] if "/" in path else "" for path in inner]
    splits = splits_among(set(tops))
    if samples.splits is None and len(set(splits.values())) > 1:
        return replace(samples, splits=[splits.get(top, "train") for top in tops])
    return samples


def _read_several(files: list[Path], root: Path, config: Config, labelled: bool) -> Samples:
    """Their names may say which split each belongs to."""
    parts = [_read_file(file, config, labelled) for file in files]
    splits = [split_in(file.relative_to(root).as_posix()) for file in files]
    if len(set(splits)) > 1:
        parts = [part.in_split(split or "train") for part, split in zip(parts, splits, strict=True)]
    samples = join(parts)
    if len({path for part in parts for path in part.paths[:1]}) < len(parts) and len(set(splits)) < len(parts):
        # Embedded images and shards in several folders may each count their names from the start.
        named = zip(files, parts, strict=True)
        samples.paths = [f"{file.relative_to(root).as_posix()}/{path}" for file, part in named for path in part.paths]
    return samples


def _other_files(files: Samples) -> list[str]:
    return [path for path, reason in files.skipped if reason == NOT_AN_IMAGE]


def _holds_images(file: Path) -> bool:
    if is_shard(file.name):
        return True
    if not file.name.lower().endswith(PARQUET_SUFFIXES):
        return False
    table = read_table(file)
    return any(map(table.holds_images, table.columns))


def _read_all_images(folder: Path, config: Config) -> Samples:
    """For prediction: the loose files, and those in shards."""
    files = read_folder(folder)
    containers = [folder / path for path in _other_files(files) if _holds_images(folder / path)]
    return join([files, _read_several(containers, folder, config, labelled=False)]) if containers else files


def _read_labelled_folder(folder: Path, config: Config, known_classes: Collection[str]) -> Samples:
    files = read_folder(folder)
    others = _other_files(files)
    tables = [] if config.label_column == "" else [path for path in others if _is_table(path)]
    metadata = [folder / path for path in tables if METADATA.fullmatch(posixpath.basename(path))]
    if metadata and all(_gives_labels(table, config) for table in metadata):
        return _with_unlisted(_read_several(metadata, folder, config, labelled=True), files)

    arranged = arrange(files, folder, known_classes)
    top_level = min((path.count("/") for path in files.paths), default=0)
    beside = [folder / path for path in tables if path.count("/") < max(top_level, 1) and not NOT_LABELS.search(path)]
    classes = set(arranged.labels) - {""}
    if len(classes) > 1 or classes & set(known_classes):
        # An archive left beside the class folders that came out of it is not a shard.
        for table in beside:
            _check_agreement(table, arranged, config)
        return arranged

    if containers := [folder / path for path in others if _holds_images(folder / path)]:
        loose = files.without(dict.fromkeys(range(len(files)), "a loose file beside the shards"))
        samples = _read_several(containers, folder, config, labelled=True)
        samples.skipped += [entry for entry in loose.skipped if folder / entry[0] not in containers]
        return samples
    return _read_tables_in(folder, beside, config) or arranged


def _gives_labels(metadata: Path, config: Config) -> bool:
    """Such a file may hold only sizes or captions."""
    table = read_table(metadata, list(chosen_columns(config).values()))
    try:
        roles, free = assign_roles(table, replace(config, label_column=None))
    except InputError:  # it names no images
        return False
    return bool(config.label_column) or "split" in roles or len(matching(free, BOOKKEEPING)) < len(free)


def _with_unlisted(listed: Samples, files: Samples) -> Samples:
    used = set(listed.images)
    unlisted = [path for path, image in zip(files.paths, files.images, strict=True) if image not in used]
    listed.skipped += [(path, "not in the folder's table") for path in unlisted]
    return listed


def _listing(file: Path, config: Config) -> Samples | None:
    """A table's samples, if it plainly gives labels to images that exist."""
    try:
        table = read_table(file, list(chosen_columns(config).values()))
        roles, free = assign_roles(table, config)
    except InputError:  # any other text file
        return None
    if not ("label" in roles or any(label_rules(table, free)) or class_columns(table, free) or len(free) == 1):
        return None
    samples = table_samples(table, config)
    exists = any(not isinstance(image, str) or Path(image).is_file() for image in samples.images[:20])
    return samples if exists and any(samples.labels) else None


def _read_tables_in(folder: Path, files: list[Path], config: Config) -> Samples | None:
    """As Kaggle has it: train.csv beside a flat folder of images."""
    by_split: dict[str, tuple[Path, Samples]] = {}
    for file in files:
        if samples := _listing(file, config):
            split = split_in(file.stem) or "train"
            if split in by_split:
                raise InputError(f"In {folder}, both {by_split[split][0].name} and {file.name} hold labels. Give one.")
            by_split[split] = (file, samples)
            say(f"Reading the labels in {file}.")
    parts = [samples.in_split(split) if len(by_split) > 1 else samples for split, (_, samples) in by_split.items()]
    return join(parts) if parts else None


def _check_agreement(file: Path, arranged: Samples, config: Config) -> None:
    """A table beside class folders may know better: the folders may be mere batches, or hold the test images too."""
    try:
        listed = _listing(file, replace(config, combined_labels=True))
    except InputError:
        return
    if listed is None:
        return
    folder_of = dict(zip(arranged.images, arranged.labels, strict=True))
    pairs = [
        (folder_of[image], label)
        for image, label in zip(listed.images, listed.labels, strict=True)
        if image in folder_of
    ]
    has_other_classes = len(set(pairs)) > len({folder for folder, _ in pairs}) and not any(a == b for a, b in pairs)
    has_other_splits = arranged.splits is None and len(set(listed.splits or ())) > 1
    if has_other_classes or has_other_splits:
        raise InputError(
            f"{file} gives the images other {'labels' if has_other_classes else 'splits'} than their folders do. "
            "Give that table as DATA, or go by the folders with --label-column ''."
        )
