"""A run's config.json, and which differences between two of them make another run."""

import hashlib
import json
import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..config.settings import Settings
from ..config.unused import unused_options
from ..data.splits import Data
from .folder import FORMAT

LIBRARIES = ("fastplm", "torch", "timm", "accelerate", "numpy", "pillow")
INCIDENTAL = {
    *("cache_dir", "checkpoint_seconds", "compile", "format", "loader", "log_with", "reuse_dir"),
    *("data", "val", "test", "corrections", "image_root", "packs", "given", "given_splits"),
}
"""What may change between two attempts at one run. So may the libraries' versions."""
PATH_OPTIONS = ("cache_dir", "image_root", "reuse_dir", "transition")
DATA_NAMES = {"data_fingerprint", "data_digest"}
"""The data is the same if either is: copied files have other times, and other libraries decode other pixels."""
OF_THE_METHOD = {
    "anchor_filter",
    "anchors",
    "crops",
    "method",
    "noise_rate",
    "part_ratio",
    "part_size",
    "part_weight",
    "transition",
    "u_form",
    "variant",
}
"""What the first stage of any method does not depend on."""


def describe_origin(data: Any, val: Any, test: Any, options: dict[str, Any]) -> dict[str, Any]:
    """What the user gave, as far as it can be given again: a later round of corrections starts from this."""
    given = {}
    for name, value in options.items():
        if name in PATH_OPTIONS:
            value = _absolute(value)
        if value is not None and name != "corrections":
            given[name] = value
    splits = {"val": val, "test": test}
    places = {name: _absolute(value) for name, value in {"data": data, **splits}.items()}
    return {**places, "given": given, "given_splits": [name for name, value in splits.items() if value is not None]}


def _absolute(place: Any) -> str | None:
    return str(Path(place).expanduser().absolute()) if isinstance(place, str | os.PathLike) else None


def describe_run(settings: Settings, precision: str, origin: dict[str, Any], data: Data) -> dict[str, Any]:
    """The content of config.json: what really runs, with no value for an option that has no part in it."""
    config = {
        "format": FORMAT,
        **vars(settings),
        **dict.fromkeys(unused_options(settings)),
        "freeze": None if settings.adapt else settings.freeze,  # metrics.json then says what came of it
        "loader": data.train.loader.name,
        "precision": precision,
        **origin,
        "packs": {name: split.loader.pack.folder for name, split in data.all_splits().items()},
        "data_fingerprint": data.fingerprint,
        "data_digest": data.digest,
        "versions": {name: version(name) for name in LIBRARIES},
    }
    if data.given_transition is not None:
        config["transition"] = f"sha256:{hashlib.sha256(data.given_transition.tobytes()).hexdigest()[:16]}"
    return json.loads(json.dumps(config, default=str))


def common_part(config: dict[str, Any]) -> list[tuple[str, Any]]:
    """What the first stage of any method depends on."""
    ignored = {*INCIDENTAL, *OF_THE_METHOD, "data_fingerprint"}
    return sorted((name, value) for name, value in config.items() if name not in ignored)


def differences(stored: dict[str, Any], config: dict[str, Any], settings: Settings) -> list[str]:
    """In words, what sets the run of `settings` and `config` apart from a stored one."""
    ignored = {*INCIDENTAL, *DATA_NAMES, "versions", *_without_effect(settings)}
    changes = []
    for name, value in config.items():
        if name in stored and name not in ignored and stored[name] != value:
            changes.append(f"{name} ({stored[name]}, now {value})")
    if all(stored.get(name) != config[name] for name in DATA_NAMES):
        changes.append("the data")
    return changes


def _without_effect(settings: Settings) -> set[str]:
    """Runs of release 0.2 stored a value for these, whether or not it was used."""
    names = set(unused_options(settings))
    if settings.takes_shortcut:
        names.add("u_form")
    if settings.on_features:
        names.add("flip")
    if settings.adapt:
        names |= {"freeze", "pad"}
    return names
