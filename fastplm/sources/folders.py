"""Class folders, and the train/val/test folders that may hold them."""

import os
from pathlib import Path

from ..console import say
from ..errors import InputError
from .samples import Samples

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
# Files that often lie beside images. Any other name is tried, since scraped images carry wrong suffixes.
SIDECARS = set(".aae .csv .db .ini .json .md .mov .mp4 .parquet .safetensors .tsv .txt .xml .xmp .yaml".split())  # noqa: SIM905


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def find_splits(folder: Path) -> dict[str, Path]:
    """Empty unless `folder` is divided into splits. "train" beside "car" and "ship" is a class."""
    children = [child for child in sorted(folder.iterdir()) if child.is_dir() and not is_hidden(child.name)]
    splits = {SPLIT_NAMES[child.name.lower()]: child for child in children if child.name.lower() in SPLIT_NAMES}
    if "train" not in splits:
        return {}
    if len(splits) > 1 or len(children) == 1:
        for child in children:
            if child not in splits.values():
                _pass_over(child, splits)
        return splits
    inside = [entry for entry in splits["train"].iterdir() if not is_hidden(entry.name)]
    if len(inside) > 1 and all(entry.is_dir() for entry in inside):
        raise InputError(
            f"{splits['train']} holds only folders, so it may be a class or the training split. "
            "For the split, give that folder as DATA; for a class, list the images in a table."
        )
    return {}


def _pass_over(folder: Path, splits: dict[str, Path]) -> None:
    if split := SPLIT_NAMES.get(folder.name.lower()):
        raise InputError(f"Both {folder} and {splits[split]} are named as the {split} split. Rename or merge one.")
    say(f"Not using {folder}, which is not named as a split.")


def read_folder(folder: Path) -> Samples:
    """Every file below `folder`, labelled by the first folder on its path."""
    paths = []
    labels = []
    images = []
    skipped = []
    ancestors: dict[str, tuple[str, ...]] = {}

    def shown(path: str) -> str:
        return os.fsencode(Path(path).relative_to(folder).as_posix()).decode(errors="backslashreplace")

    def unreadable(error: OSError) -> None:
        skipped.append((shown(error.filename), f"cannot be read: {error.strerror}"))

    for parent, children, files in os.walk(folder, onerror=unreadable, followlinks=True):
        above = ancestors.get(os.path.dirname(parent), ())
        real = os.path.realpath(parent)
        if real in above:  # a link back up the tree
            children.clear()
            continue
        ancestors[parent] = (*above, real)
        children[:] = sorted(child for child in children if not is_hidden(child))
        prefix = "" if parent == str(folder) else shown(parent) + "/"
        for name in sorted(file for file in files if not is_hidden(file)):
            path = prefix + os.fsencode(name).decode(errors="backslashreplace")
            if os.path.splitext(name)[1].lower() in SIDECARS:
                skipped.append((path, "not an image file"))
            else:
                paths.append(path)
                labels.append(prefix.partition("/")[0])
                images.append(os.path.join(parent, name))
    return Samples(paths, labels, images, skipped)
