"""Read each image's class and split off the folders on its path."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from ..console import say
from ..errors import InputError
from .labels import normalise_label
from .samples import Samples
from .split_names import split_in, splits_among

Folder = tuple[str, ...]
"""The names on the way from DATA to a folder that holds images."""
NO_CLASS = ("unlabeled", "unlabelled")
ALSO_CLASS_NAMES = ("valid", "dev")


class Place(NamedTuple):
    label: str
    split: str = ""
    root: int = 0
    """How many of the folders lead to the split. They are left out of an image's path."""


def arrange(files: Samples, origin: object, known_classes: Collection[str] = ()) -> Samples:
    """`known_classes` are the training data's, when another split is read."""
    folder_of = {parent: tuple(parent.split("/")) if parent else () for parent in set(map(_parent, files.paths))}
    places = _find_places(list(folder_of.values()), origin, known_classes)
    of_row = [places.get(folder_of[_parent(path)]) for path in files.paths]
    has_splits = any(place.split for place in places.values())
    arranged = replace(
        files,
        paths=[
            path.split("/", place.root if place else 0)[-1] for path, place in zip(files.paths, of_row, strict=True)
        ],
        labels=[place.label if place and place.label.lower() not in NO_CLASS else "" for place in of_row],
        splits=[place.split if place else "" for place in of_row] if has_splits else None,
    )
    return arranged.without({row: "not in a split's folder" for row, place in enumerate(of_row) if place is None})


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


def _by_name(folders: list[Folder], depth: int) -> dict[str, list[Folder]]:
    below = defaultdict(list)
    for folder in sorted(folders):
        if len(folder) > depth:
            below[folder[depth]].append(folder)
    return below


def _past_wrappers(folders: list[Folder], depth: int, known_classes: Collection[str]) -> int:
    """The depth at which the tree branches. An unpacked archive often has a lone folder on top."""
    while len(children := _by_name(folders, depth)) == 1:
        (name,) = children
        if normalise_label(name) in known_classes or not _by_name(folders, depth + 1):
            break
        if split_in(name) and not splits_among(_by_name(folders, depth + 1)) and depth == 0:
            break
        depth += 1
    return depth


def _find_places(folders: list[Folder], origin: object, known_classes: Collection[str]) -> dict[Folder, Place]:
    depth = _past_wrappers(folders, 0, known_classes)
    children = _by_name(folders, depth)
    splits = splits_among([name for name in children if normalise_label(name) not in known_classes])
    kinds = set(splits.values())
    is_lone_split = len(children) == len(splits) == 1 and bool(_by_name(folders, depth + 1))
    if is_lone_split or ("train" in kinds and len(kinds) > 1):
        return _in_split_folders(children, splits, depth, origin, known_classes)

    places = {folder: Place(folder[depth] if len(folder) > depth else "") for folder in folders}
    if within_classes := _splits_within_classes(children, depth):
        return {folder: place._replace(split=within_classes.get(folder, "train")) for folder, place in places.items()}
    held = {name: split for name, split in splits.items() if _is_split_among_classes(name, children, depth, origin)}
    if held:
        places = {folder: place._replace(split="train") for folder, place in places.items()}
        for name, split in held.items():
            places |= _classes_below(children[name], depth + 1, split, children)
    return places


def _in_split_folders(
    children: dict[str, list[Folder]], splits: dict[str, str], depth: int, origin: object, classes: Collection[str]
) -> dict[Folder, Place]:
    name_of: dict[str, str] = {}
    for name in children:
        if name not in splits:
            say(f"Not using {origin}/{name}, which is not named as a split.")
        elif name_of.setdefault(splits[name], name) != name:
            raise InputError(
                f"In {origin}, both {name_of[splits[name]]} and {name} are named as the {splits[name]} split. "
                "Rename or merge one."
            )
    places: dict[Folder, Place] = {}
    for split in sorted(name_of, key=lambda split: split != "train"):
        places |= _classes_below(children[name_of[split]], depth + 1, split, classes)
        classes = classes or {normalise_label(place.label) for place in places.values()}
    return places


def _classes_below(folders: list[Folder], root: int, split: str, known_classes: Collection[str]) -> dict[Folder, Place]:
    depth = _past_wrappers(folders, root, known_classes)
    names = set(_by_name(folders, depth))
    if len(names) == 1 and not names & set(known_classes) and _is_only_a_container(*names):
        return dict.fromkeys(folders, Place("", split, root))
    return {folder: Place(folder[depth] if len(folder) > depth else "", split, root) for folder in folders}


def _is_only_a_container(name: str) -> bool:
    """As in test/test/1.jpg or test/images/1.jpg, which have no labels."""
    return bool(split_in(name)) or name.lower() in ("images", "unknown")


def _splits_within_classes(children: dict[str, list[Folder]], depth: int) -> dict[Folder, str]:
    """For cat/train/1.jpg beside cat/test/2.jpg."""
    found: dict[Folder, str] = {}
    for folders in children.values():
        inner = _by_name(folders, depth + 1)
        for name, split in splits_among(inner).items():
            found |= dict.fromkeys(inner[name], split)
    return found if len(set(found.values())) > 1 else {}


def _is_split_among_classes(name: str, children: dict[str, list[Folder]], depth: int, origin: object) -> bool:
    """ "train" beside "car" and "ship" is a class. "test" that holds a "car" and a "ship" of its own is a split."""
    inner = set(_by_name(children[name], depth + 1))
    has_own_images = any(len(folder) == depth + 1 for folder in children[name])
    if split_in(name) == "train":
        if len(inner) > 1 and not has_own_images:
            raise InputError(
                f"{origin}/{name} holds only folders, so it may be a class or the training split. "
                "For the split, give that folder as DATA; for a class, list the images in a table."
            )
        return False
    if inner & set(children):
        return True
    if name.lower() in ALSO_CLASS_NAMES or len(children) == 1:
        return False
    raise InputError(
        f"{origin}/{name} may be a class or held-out data. Move it out of DATA, or if it is a class, "
        "rename it or list the images in a table."
    )
