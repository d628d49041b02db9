"""Recognise the training, validation and test data by their names."""

import re
import unicodedata
from collections.abc import Collection

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "trainval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev"], "val"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation", "holdout"], "test"),
}
FILLERS = ("set", "sets", "data", "dataset", "split", "images", "image", "imgs", "img", "files", "public", "private")
"""Words that say nothing beside a split's."""


def words_of(name: str) -> list[str]:
    """`PublicTest`, `train_set2` and `trainset` each have two. Numbers are left out."""
    words: list[str] = []
    for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+", unicodedata.normalize("NFKC", name)):
        joined = re.fullmatch(f"({'|'.join(SPLIT_WORDS)})({'|'.join(FILLERS)})", word.lower())
        words += joined.groups() if joined else [word.lower()]
    return words


def split_in(name: str) -> str | None:
    """The split that the name of a file or a table's cell mentions last."""
    return next((SPLIT_WORDS[word] for word in reversed(words_of(name)) if word in SPLIT_WORDS), None)


def splits_among(names: Collection[str]) -> dict[str, str]:
    """Those of some sibling folders that are splits. `seg_train` beside `seg_test` is one, but not `bullet_train`."""
    mentioned = {name: split for name in names if (split := split_in(name))}
    rest = {name: [word for word in words_of(name) if word not in (*SPLIT_WORDS, *FILLERS)] for name in mentioned}

    def has_counterpart(name: str) -> bool:
        return any(rest[other] == rest[name] and mentioned[other] != mentioned[name] for other in mentioned)

    return {name: split for name, split in mentioned.items() if not rest[name] or has_counterpart(name)}
