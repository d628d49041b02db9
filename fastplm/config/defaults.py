"""Fill in what the user left open, from the model, the hardware and the size of the data."""

import math
import os
import shutil
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, NamedTuple

from ..errors import InputError
from .methods import METHODS
from .model_card import ModelCard
from .options import MAX_SQUARE_CLASSES, Config
from .settings import Settings
from .unused import refuse_unused

SCRATCH_MODEL = "resnet18"
FINE_TUNE_FROM = 100_000  # images, on a GPU
FULL_SIZE_UP_TO = 1_000  # images, without a GPU
TINY_SIDE = 64  # pixels; images up to this size are padded and shifted, and larger ones are cropped
SMALL_NETWORK = 250_000  # weights; such a network has converged after a few epochs
LARGE_BATCH_FROM = 20_000  # images
ADAMW_WEIGHT_DECAY = 0.05
HALVES_SHARE = 1 / 3  # of the epochs
COMPILE_FROM = 2e10  # pixels that one stage trains on: about 400,000 images at 224


class Workload(NamedTuple):
    images: int
    classes: int
    gpu: bool


def choose_model(config: Config) -> str:
    if config.model is not None:
        return config.model
    return SCRATCH_MODEL if config.pretrained is False else config.rules.pretrained_model


def resolve(config: Config, card: ModelCard, work: Workload) -> Settings:
    """`card` describes `choose_model(config)`. An option that the run could not honour is refused."""
    chosen: dict[str, Any] = {name: value for name, value in vars(config).items() if value is not None}
    chosen["model"] = card.name
    _choose_network(chosen, config, card, work)
    _choose_input(chosen, config, card, work)
    _choose_estimators(chosen, config, work)
    if not config.rules.adaptive:
        _choose_as_published(chosen)
    elif chosen["freeze"] and config.can_store_features:
        _choose_for_head(chosen, work)
    else:
        _choose_for_network(chosen, card, work)
    if not chosen["pretrained"]:
        _choose_for_halves(chosen, config, card, work)
    chosen["batch_size"] = max(2, min(chosen["batch_size"], work.images))

    settings = Settings(**chosen)
    refuse_unused(config, settings)
    return replace(settings, compile=_choose_compile(config, settings, work))


def _choose_network(chosen: dict[str, Any], config: Config, card: ModelCard, work: Workload) -> None:
    pretrained = chosen.setdefault("pretrained", card.has_pretrained_weights)
    fine_tuning_pays = work.gpu and work.images >= FINE_TUNE_FROM
    freeze = chosen.setdefault("freeze", pretrained and config.can_store_features and not fine_tuning_pays)
    chosen["adapt"] = freeze and config.freeze is None and config.takes_shortcut and METHODS[config.method].adapts
    if freeze and not pretrained:
        raise InputError(f"--freeze needs pretrained weights, and {card.name} has none.")


def _choose_input(chosen: dict[str, Any], config: Config, card: ModelCard, work: Workload) -> None:
    native_size = card.image_size
    if "dinov2" in card.name:  # trained at 224 and only finished at 518
        native_size = 224 if work.gpu or work.images <= FULL_SIZE_UP_TO else 126
    size = chosen.setdefault("image_size", native_size)
    if config.part_size is not None and config.part_size > size:
        raise InputError(f"--part-size {config.part_size} is larger than the model's input of {size} pixels.")

    if chosen["adapt"]:
        crop_ratio = 1.0
        pad = size // 16
    elif chosen["freeze"] and config.can_store_features:  # nothing is augmented
        crop_ratio = 1.0
        pad = 0
        chosen["flip"] = False
    elif size <= TINY_SIDE and not chosen["pretrained"]:
        crop_ratio = 1.0
        pad = size // 14 if config.rules.adaptive else 4
    else:
        crop_ratio = 0.875
        pad = 0
    chosen.setdefault("crop_ratio", crop_ratio)
    chosen.setdefault("pad", pad)


def _choose_estimators(chosen: dict[str, Any], config: Config, work: Workload) -> None:
    if config.u_form == "auto":
        needs_factors = config.takes_shortcut or work.classes > MAX_SQUARE_CLASSES
        chosen["u_form"] = "factored" if needs_factors else "full"
    if anchors := METHODS[config.method].anchors:
        chosen.setdefault("anchors", anchors.per_class)
        chosen.setdefault("anchor_filter", anchors.drop_outliers)


def _choose_as_published(chosen: dict[str, Any]) -> None:
    chosen.setdefault("batch_size", 128)
    chosen.setdefault("epochs", 30 if chosen["pretrained"] else 50)
    chosen.setdefault("lr", 0.01)
    chosen.setdefault("weight_decay", 1e-3)


def _choose_for_head(chosen: dict[str, Any], work: Workload) -> None:
    batch_size = chosen.setdefault("batch_size", 1024)
    chosen.setdefault("epochs", _epochs(work.images, batch_size, at_least=5, steps=300))
    chosen.setdefault("lr", 0.003)
    chosen.setdefault("weight_decay", 0.0)


def _choose_for_network(chosen: dict[str, Any], card: ModelCard, work: Workload) -> None:
    """Networks with batch norm bear higher rates."""
    architecture = card.inspect()
    small = architecture.weights < SMALL_NETWORK
    large_batch = work.images >= LARGE_BATCH_FROM and (work.gpu or small)
    batch_size = chosen.setdefault("batch_size", 128 if large_batch else 64)
    if chosen["pretrained"]:
        epochs = _epochs(work.images, batch_size, at_least=3, steps=120)
        lr = 1e-3 if architecture.has_batch_norm or chosen["freeze"] else 3e-5
    elif small:
        epochs = _epochs(work.images, batch_size, at_least=6, steps=800)
        lr = 6e-3
    else:
        epochs = _epochs(work.images, batch_size, at_least=30, steps=800)
        lr = 3e-3 if architecture.has_batch_norm else 1e-3
    chosen.setdefault("epochs", epochs)
    chosen.setdefault("lr", lr)
    chosen.setdefault("weight_decay", ADAMW_WEIGHT_DECAY)


def _choose_for_halves(chosen: dict[str, Any], config: Config, card: ModelCard, work: Workload) -> None:
    """A share of the fast schedule's training, whichever schedule the method has."""
    fast = chosen
    if not config.rules.adaptive:
        fast = {"pretrained": False, "batch_size": chosen["batch_size"]}
        _choose_for_network(fast, card, work)
    chosen["halves_epochs"] = math.ceil(HALVES_SHARE * min(fast["epochs"], chosen["epochs"]))
    chosen["halves_lr"] = fast["lr"]


def _epochs(images: int, batch_size: int, at_least: int, steps: int) -> int:
    """A small set gets more epochs, until it has taken about `steps` updates."""
    steps_per_epoch = max(images // batch_size, 1)
    return max(at_least, math.ceil(steps / steps_per_epoch))


def _choose_compile(config: Config, settings: Settings, work: Workload) -> bool:
    """Only for long runs on a GPU. On a CPU, compiled convolutions measured no faster than oneDNN's own."""
    has_compiler = any(shutil.which(name) for name in (os.environ.get("CXX", "g++"), "clang++", "cl"))
    if config.compile and not has_compiler:
        raise InputError("--compile needs a C++ compiler, such as g++, and none was found.")
    if config.compile is not None:
        return config.compile
    passes = 1 if settings.on_features else settings.epochs
    pixels = work.images * passes * max(settings.image_size, 96) ** 2
    return work.gpu and has_compiler and find_spec("triton") is not None and pixels >= COMPILE_FROM
