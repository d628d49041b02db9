"""The files below a folder, without those that systems and fastplm itself put there."""

import json
import os
import re
from pathlib import Path

from ..loaders.cache import CACHE_ENTRY
from .samples import Samples

NOT_AN_IMAGE = "not an image file"
# Files that often lie beside images. Any other name is tried, since scraped images carry wrong suffixes.
SIDECARS = re.compile(
    r"(?:^(?:license|readme|makefile)|\.(?:aae|arrow|csv|db|docx?|gz|html?|ini|ipynb|jsonl?|lnk|lock|log|mat|md|mov|mp4"
    r"|ndjson|np[yz]|onnx|parquet|pdf|pkl|pq|pth?|py|safetensors|sh|tab|tar|tgz|tsv|txt|url|xlsx?|xml|xmp|ya?ml|zip))$",
    re.IGNORECASE,
)
SYSTEM_NAMES = re.compile(
    r"\..*|~\$.*|__MACOSX|__pycache__|@eaDir|@__thumb|@Recycle|#recycle|#snapshot|\$RECYCLE\.BIN|lost\+found|_vti_cnf"
    r"|System Volume Information|Icon\r|AlbumArt(?:Small|_\{.*)\.jpg|.*\.thm|.*Zone\.Identifier",
    re.IGNORECASE,
)
PREVIEWS = ("thumbs", "thumbnails", "_thumbs")
"""Folders that galleries put beside the pictures themselves."""


def is_hidden(name: str) -> bool:
    return SYSTEM_NAMES.fullmatch(name) is not None


def is_run_folder(folder: str) -> bool:
    try:
        return "fastplm" in json.loads(Path(folder, "config.json").read_bytes())["versions"]
    except (OSError, ValueError, KeyError, TypeError):
        return False


def read_folder(folder: Path, max_depth: int | None = None) -> Samples:
    """Every file below `folder` that may be an image, without labels. The other files are in `skipped`."""
    paths: list[str] = []
    images = []
    skipped = []
    ancestors: dict[str, tuple[str, ...]] = {}

    def shown(path: str) -> str:
        return _printable(Path(path).relative_to(folder).as_posix())

    def unreadable(error: OSError) -> None:
        skipped.append((shown(error.filename), f"cannot be read: {error.strerror}"))

    for parent, children, files in os.walk(folder, onerror=unreadable, followlinks=True):
        above = ancestors.get(os.path.dirname(parent), ())
        real = os.path.realpath(parent)
        leads_back_up = real in above
        if leads_back_up or (above and "config.json" in files and is_run_folder(parent)):
            children.clear()
            continue
        ancestors[parent] = (*above, real)
        prefix = shown(parent) + "/" if above else ""
        count_before = len(paths)
        for name in sorted(file for file in files if not is_hidden(file)):
            if SIDECARS.search(name):
                skipped.append((prefix + _printable(name), NOT_AN_IMAGE))
            else:
                paths.append(prefix + _printable(name))
                images.append(os.path.join(parent, name))

        children[:] = sorted(child for child in children if not is_hidden(child) and not CACHE_ENTRY.fullmatch(child))
        if above and len(paths) > count_before:
            skipped += [(prefix + child, "a folder of previews") for child in children if child.lower() in PREVIEWS]
            children[:] = [child for child in children if child.lower() not in PREVIEWS]
        if len(above) == max_depth:
            children.clear()
    return Samples(paths, [""] * len(paths), images, skipped)


def _printable(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")
