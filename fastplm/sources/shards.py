"""Tar shards in the WebDataset convention: KEY.jpg, with its label in KEY.cls or KEY.json."""

import gzip
import json
import posixpath
import shutil
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from ..config import Config
from ..errors import InputError, first_line
from ..loaders.atomic import written_whole
from ..loaders.cache import place_for_unpacked
from ..loaders.members import TarMember
from .columns import IMAGE_NAME
from .folders import is_hidden
from .labels import as_label
from .samples import Samples
from .split_names import split_in

SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz")
JSON_KEYS = ("label", "cls", "class")
COMPANIONS = ("mask", "seg", "depth", "thumb")
"""In KEY.mask.png and the like, which come with the picture."""


class Member(NamedTuple):
    name: str
    place: TarMember

    @property
    def key(self) -> str:
        """WebDataset's: up to the first dot of the file's own name."""
        folder, name = posixpath.split(self.name)
        return posixpath.join(folder, name.partition(".")[0])

    @property
    def stem(self) -> str:
        return posixpath.splitext(self.name)[0]

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1][1:].lower()

    @property
    def is_picture(self) -> bool:
        return IMAGE_NAME.search(self.name) is not None


class Pairing(NamedTuple):
    pictures: list[tuple[Member, list[Member]]]
    """Each with the files that describe it."""
    companions: list[Member]
    unpaired: list[Member]


def is_shard(name: str) -> bool:
    return name.lower().endswith(SHARD_SUFFIXES)


def read_shard(shard: Path, config: Config) -> Samples:
    members, skipped = _list_members(shard, config)
    pairing = _pair_all(members)
    pictures = pairing.pictures + [(member, []) for member in pairing.unpaired if member.is_picture]
    pictures.sort(key=lambda entry: entry[0].place.offset)
    skipped += [(f"{shard.name}/{member.name}", "a second image of one sample") for member in pairing.companions]
    records = [_record(notes, config.label_column) for _, notes in pictures]

    columns = {}
    label_keys = [config.label_column] if config.label_column else JSON_KEYS
    labels = [next((as_label(record[key]) for key in label_keys if key in record), "") for record in records]
    if config.label_column and any(labels):
        columns["label"] = config.label_column
    elif config.label_column and any(records):
        keys = ", ".join(map(repr, next(filter(None, records))))
        raise InputError(
            f"{shard} has no {config.label_column!r}. Its samples have: {keys}. Choose with --label-column."
        )

    def cells_of(role: str, key: str | None) -> list[str] | None:
        if not key or not any(key in record for record in records):
            return None
        columns[role] = key
        return [as_label(record.get(key)) for record in records]

    splits = cells_of("split", "split" if config.split_column is None else config.split_column)
    return Samples(
        _distinct([f"{shard.name}/{picture.name}" for picture, _ in pictures]),
        labels,
        [picture.place for picture, _ in pictures],
        skipped,
        groups=cells_of("group", config.group_column),
        splits=splits and [split_in(cell) or cell for cell in splits],
        columns=columns,
    )


def _list_members(shard: Path, config: Config) -> tuple[list[Member], list[tuple[str, str]]]:
    members = []
    try:
        plain = _uncompressed(shard, config)
        archive = tarfile.open(plain, "r:")  # noqa: SIM115
    except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot open {shard} as a tar file: {first_line(error)}.") from error
    with archive:
        try:
            for entry in archive:
                hidden = any(is_hidden(part) for part in entry.name.split("/") if part != ".")
                if entry.isfile() and not hidden:
                    members.append(Member(entry.name, TarMember(str(plain), entry.offset_data, entry.size)))
        except tarfile.ReadError:
            return members, [(shard.name, "the archive ends early; later images are missing")]
    return members, []


def _uncompressed(shard: Path, config: Config) -> Path:
    """A gzip file cannot be read from its middle, so it is unpacked into the cache, once."""
    with open(shard, "rb") as file:
        if file.read(2) != b"\x1f\x8b":
            return shard
    plain = place_for_unpacked(shard, config.cache_dir)
    plain.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(plain.with_suffix(".lock")):
        if not plain.exists():
            with written_whole(plain) as partial, gzip.open(shard) as source, open(partial, "wb") as target:
                shutil.copyfileobj(source, target)
    return plain


def _neighbours(members: list[Member]) -> Iterator[list[Member]]:
    """WebDataset's samples: files in a row that share a key. A name that comes again starts the next."""
    sample: dict[str, Member] = {}
    for member in members:
        if member.name in sample or (sample and next(iter(sample.values())).key != member.key):
            yield list(sample.values())
            sample = {}
        sample[member.name] = member
    yield list(sample.values())


def _pair_all(members: list[Member]) -> Pairing:
    """An archive of a folder has its files in any order, so those that are left over meet again by key."""
    result = Pairing([], [], [])
    left_over = defaultdict(list)
    for sample in _neighbours(members):
        pictures, companions, unpaired = _pair(sample)
        result.pictures.extend(pictures)
        result.companions.extend(companions)
        for member in unpaired:
            left_over[member.key].append(member)
    for sample in left_over.values():
        has_repeats = len({member.name for member in sample}) < len(sample)
        pictures, companions, unpaired = Pairing([], [], sample) if has_repeats else _pair(sample)
        result.pictures.extend(pictures)
        result.companions.extend(companions)
        result.unpaired.extend(unpaired)
    return result


def _pair(sample: list[Member]) -> Pairing:
    """shot.1.jpg goes with shot.1.cls. Without that, it goes with shot.cls, unless a plainer picture does."""
    notes = defaultdict(list)
    for member in sample:
        if not member.is_picture:
            notes[member.stem].append(member)
    result = Pairing([], [], [])
    taken = set()

    def plainness(picture: Member) -> tuple[bool, int]:
        return any(word in picture.stem.removeprefix(picture.key) for word in COMPANIONS), picture.name.count(".")

    for picture in sorted((member for member in sample if member.is_picture), key=plainness):
        stem = picture.stem if picture.stem in notes else picture.key
        if stem in taken:
            result.companions.append(picture)
        elif stem in notes:
            result.pictures.append((picture, notes[stem]))
            taken.add(stem)
        else:
            result.unpaired.append(picture)
    result.unpaired.extend(member for stem in notes if stem not in taken for member in notes[stem])
    return result


def _record(notes: list[Member], label_column: str | None) -> dict[str, Any]:
    """The entries of KEY.json, and the text of KEY.cls or of the file that --label-column names by its suffix."""
    record: dict[str, Any] = {}
    for note in sorted(notes, key=lambda note: note.suffix != "json"):
        try:
            if note.suffix == "json":
                record |= {key: value for key, value in json.loads(note.place.read()).items() if value is not None}
            elif note.suffix in ("cls", label_column):
                record[note.suffix] = note.place.read().decode("utf-8-sig")
                if not label_column:
                    record.pop("label", None)
        except (ValueError, AttributeError):  # its image is then listed as having no label
            continue
    return record


def _distinct(paths: list[str]) -> list[str]:
    """A name that comes again is numbered, so that a correction can tell the two apart."""
    times: dict[str, int] = defaultdict(int)
    distinct = []
    for path in paths:
        times[path] += 1
        distinct.append(path if times[path] == 1 else f"{path} ({times[path]})")
    return distinct
