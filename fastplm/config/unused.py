"""The options that a run has no use for. A user who gives one is told so, and config.json leaves it empty."""

from dataclasses import fields

from ..errors import InputError
from .methods import METHODS, Trait
from .options import Config, flag
from .settings import Settings

TRAIT_NEEDED = {
    "transition": Trait.TRANSITION,
    "noise_rate": Trait.RATE,
    "crops": Trait.PARTS,
    "part_ratio": Trait.PARTS,
    "part_size": Trait.PARTS,
    "u_form": Trait.PARTS,
    "part_weight": Trait.JOINT_LOSS,
}
ANCHOR_OPTIONS = ("anchors", "anchor_filter")
DEFAULTS = {field.name: field.default for field in fields(Config)}


def unused_options(settings: Settings) -> dict[str, str]:
    """Each option that cannot change this run, with the message for a user who gave it."""
    method = settings.method
    unused = {}
    for name, trait in TRAIT_NEEDED.items():
        if trait not in settings.traits:
            users = ", ".join(key for key, other in METHODS.items() if trait in other.traits)
            unused[name] = f"{method} has no use for {flag(name)}. These do: {users}."
    if method == "nested" and settings.variant is None:
        unused["noise_rate"] = "nested uses --noise-rate only with --variant co-teaching."
    if reason := _why_no_anchors(settings):
        unused |= dict.fromkeys(ANCHOR_OPTIONS, f"--anchors and --anchor-filter would have no effect: {reason}")
    return unused


def _why_no_anchors(settings: Settings) -> str | None:
    if METHODS[settings.method].anchors is None:
        users = ", ".join(key for key, method in METHODS.items() if method.anchors)
        return f"{settings.method} does not use them. These do: {users}."
    if settings.transition is not None:
        return "--transition replaces the T that anchors would give."
    if settings.takes_shortcut:
        return f"the fast schedule of {settings.method} reads T without anchors. Add --schedule paper."
    return None


def refuse_unused(given: Config, settings: Settings) -> None:
    for name, message in unused_options(settings).items():
        value = getattr(given, name)
        if value is not None and value != DEFAULTS[name]:
            raise InputError(message)
    if given.pad and settings.on_features and not settings.adapt:
        raise InputError("--pad would have no effect: a frozen backbone sees each image once, whole. Add --no-freeze.")
    if given.u_form == "full" and settings.takes_shortcut:
        raise InputError(
            f"--u-form full needs --schedule paper: the fast schedule of {settings.method} has only the factored form."
        )
