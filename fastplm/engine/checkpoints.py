"""What a run has computed so far.

A run resumes by calling its method again: each stage finds its own checkpoint, by its place in the run, and either
takes the result from it or goes on from there.
"""

import hashlib
import os
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator

from ..errors import InputError
from ..loaders.atomic import written_whole
from .processes import on_main

ASIDE_FROM = 900


class Checkpoints:
    def __init__(self, accelerator: Accelerator, folder: Path, reuse_dir: Path | None, identity: object) -> None:
        """`identity` holds the data and the settings that every stage depends on."""
        self.accelerator = accelerator
        self.folder = folder
        self.reuse_dir = reuse_dir
        self.saved_seconds = 0.0
        """What the work that was taken from checkpoints had cost."""
        self._count = 0
        self._trail = [identity]

    def aside(self) -> "Checkpoints":
        """For work that must not shift the numbers of the method's own stages."""
        aside = Checkpoints(self.accelerator, self.folder, self.reuse_dir, self._trail[0])
        aside._count = ASIDE_FROM
        return aside

    def depend_on(self, *values: object) -> None:
        """The stages from here on can be shared only between runs that agree on these."""
        self._trail += values

    def next(self, name: str, shared: str | None = None) -> "Checkpoint":
        """`shared` names a computation that other methods also do, so that `reuse_dir` can serve it to them."""
        self._count += 1
        own = self.folder / f"{self._count:03}-{name.replace(' ', '_')}"
        if shared is None or self.reuse_dir is None:
            return Checkpoint(self, own, None)
        key = hashlib.sha256(repr(self._trail).encode() + torch.get_rng_state().numpy().tobytes()).hexdigest()[:16]
        return Checkpoint(self, own, self.reuse_dir / f"{shared}-{key}")


@dataclass(frozen=True)
class Checkpoint:
    """Every process holds the same state, so the first one alone reads and writes. All must call."""

    owner: Checkpoints
    own: Path
    shared: Path | None

    def load(self, part: str = "") -> dict[str, Any] | None:
        def read() -> dict[str, Any] | None:
            places = [Path(f"{stem}{part}.pt") for stem in (self.shared, self.own) if stem]
            return next((_read(place) for place in places if place.exists()), None)

        content = on_main(self.owner.accelerator, read)
        if content:
            self.owner.saved_seconds += content["seconds"]
        return content

    def save(self, content: dict[str, Any], part: str = "", finished: bool = True, unless_within: float = 0) -> None:
        """Work that took less than `unless_within` seconds is quicker to do again."""

        def write() -> None:
            if content["seconds"] >= unless_within or self.shared:
                stem = self.shared if finished and self.shared else self.own
                _write(Path(f"{stem}{part}.pt"), content)

        on_main(self.owner.accelerator, write)


def _read(path: Path) -> dict[str, Any]:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, EOFError, RuntimeError, pickle.UnpicklingError) as error:
        raise InputError(f"{path} is damaged, or is not a checkpoint. Delete its folder to start over.") from error


def _write(path: Path, content: dict[str, Any]) -> None:
    own_partial = path.with_suffix(f".{os.getpid()}.partial")  # runs may share a --reuse-dir
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with written_whole(path, own_partial), open(own_partial, "wb") as file:
            torch.save(content, file)
    except (OSError, RuntimeError) as error:  # torch wraps a failed write in a RuntimeError
        cause = error if isinstance(error, OSError) else error.__context__
        raise InputError(
            f"Cannot write a checkpoint in {path.parent}: {getattr(cause, 'strerror', error)}. "
            "The earlier ones are intact; once that is fixed, give the same command again."
        ) from error


def random_state(device: torch.device) -> list[torch.Tensor]:
    own = [] if device.type == "cpu" else [torch.get_device_module(device).get_rng_state(device)]
    return [torch.get_rng_state(), *own]


def set_random_state(device: torch.device, state: list[torch.Tensor]) -> None:
    torch.set_rng_state(state[0])
    if device.type != "cpu" and len(state) > 1:
        torch.get_device_module(device).set_rng_state(state[1], device)
