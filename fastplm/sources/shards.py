"""Tar shards in the WebDataset convention: KEY.jpg, with its label in KEY.cls or KEY.json."""

import json
import re
import tarfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from ..errors import InputError
from ..loaders.decode import TarMember
from .folders import is_hidden
from .samples import Samples

JSON_KEYS = ("label", "cls", "class")


def find_shards(path: Path) -> list[Path]:
    """A shard, the shards in a folder, or a pattern such as `train-*.tar` or `train-{000..099}.tar`."""
    if path.is_dir():
        return [shard for shard in sorted(path.glob("*.tar")) if not is_hidden(shard.name)]
    if path.suffix != ".tar":
        return []
    if path.exists():
        return [path]
    if span := re.fullmatch(r"(.*)\{(\d+)\.\.(\d+)\}(.*)", path.name):
        before, first, last, after = span.groups()
        return [path.with_name(f"{before}{n:0{len(first)}}{after}") for n in range(int(first), int(last) + 1)]
    return sorted(path.parent.glob(path.name))


def read_shards(shards: Sequence[Path]) -> Samples:
    paths = []
    labels = []
    images = []
    skipped = []
    suffixes = Image.registered_extensions()
    for shard in shards:
        pictures: dict[str, list[tarfile.TarInfo]] = defaultdict(list)
        label_of: dict[str, str] = {}
        try:
            archive = tarfile.open(shard, "r:")  # noqa: SIM115
        except (tarfile.TarError, OSError) as error:
            raise InputError(f"Cannot open {shard} as an uncompressed tar file: {error}.") from error
        with archive:
            try:
                for member in archive:
                    folder, _, name = member.name.rpartition("/")
                    if not member.isfile() or is_hidden(name):
                        continue
                    key = f"{folder}/{name.partition('.')[0]}"
                    suffix = Path(name).suffix.lower()
                    if suffix in suffixes:
                        pictures[key].append(member)
                    elif suffix == ".cls" or (suffix == ".json" and key not in label_of):
                        label_of[key] = _label(TarMember(str(shard), member.offset_data, member.size), suffix)
            except tarfile.ReadError:
                skipped.append((shard.name, "the archive ends early; later images are missing"))
        for key, members in pictures.items():
            # KEY.jpg is the picture; KEY.mask.png and the like come with it.
            first, *others = sorted(members, key=lambda member: member.name.count("."))
            paths.append(f"{shard.name}/{first.name}")
            labels.append(label_of.get(key, ""))
            images.append(TarMember(str(shard), first.offset_data, first.size))
            skipped += [(f"{shard.name}/{other.name}", "a second image of one sample") for other in others]
    return Samples(paths, labels, images, skipped)


def _label(member: TarMember, suffix: str) -> str:
    try:
        text = member.read().decode("utf-8-sig")
        if suffix == ".cls":
            return text.strip()
        record = json.loads(text)
        return next((str(record[key]) for key in JSON_KEYS if record.get(key) is not None), "")
    except (ValueError, AttributeError):
        return ""
