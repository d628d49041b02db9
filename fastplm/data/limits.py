"""Refuse data that is too small or too large, before any of it is packed."""

from ..config import Config
from ..config.methods import Trait
from ..config.options import MAX_SQUARE_CLASSES
from ..errors import InputError

MAX_IMAGES = 10_000_000
MAX_CLASSES = 10_000
MAX_CELLS = 1_000_000_000
"""Images times classes, for the methods that hold a probability for each."""


def check_size(labels: list[str], config: Config) -> None:
    images = len(labels)
    classes = len(set(labels))
    if classes < 2:
        raise InputError(f"Training needs at least two classes, but every usable image is labelled {labels[0]!r}.")
    if classes > MAX_CLASSES:
        raise InputError(f"Found {classes:,} classes, above the limit of {MAX_CLASSES:,}. Check --label-column.")
    if images > MAX_IMAGES:
        raise InputError(f"Found {images:,} training images, above the limit of {MAX_IMAGES:,}.")
    if classes > MAX_SQUARE_CLASSES and (Trait.SQUARE in config.traits or config.u_form == "full"):
        cause = "--u-form full" if config.u_form == "full" else config.method
        raise InputError(f"Found {classes:,} classes, and {cause} is limited to {MAX_SQUARE_CLASSES}.")
    if images * classes > MAX_CELLS and not config.takes_shortcut:
        raise InputError(
            f"{images:,} images times {classes:,} classes is above the limit of {MAX_CELLS:,}, "
            "which only plm, forward and ce under --schedule fast do not have."
        )
