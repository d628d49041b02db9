"""Train an image classifier on labels that are partly wrong, and list the wrong ones."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError

if TYPE_CHECKING:
    from .runs.run import Run, load
    from .training import train

__all__ = ["InputError", "Run", "load", "train"]
_HOMES = {"Run": "runs.run", "load": "runs.run", "train": "training"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `fastplm --help` does not wait for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
