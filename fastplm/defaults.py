"""Fill in what the user left open, from the hardware and the size of the data."""

import math
import os
import shutil
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

from .config import Config
from .loaders.errors import InputError
from .methods import METHODS, Trait
from .models import SMALL_NETWORKS, describe, inspect_architecture

DEFAULT_MODEL = "vit_small_patch14_dinov2.lvd142m"
DEFAULT_SCRATCH_MODEL = "resnet18"
DEFAULT_PAPER_MODEL = "resnet50.tv_in1k"
FINE_TUNE_FROM = 100_000  # images, on a GPU
FULL_SIZE_UP_TO = 1_000  # images, without a GPU
SMALL_NETWORK = 250_000  # weights; such a network has converged after a few epochs
MAX_SQUARE_CLASSES = 500  # where a value for each pair of classes is formed for each image
COMPILE_FROM = 2e10  # pixels that one stage trains on: about 400,000 images at 224


@dataclass(frozen=True)
class Settings(Config):
    """A config with nothing left open."""

    model: str = ""
    pretrained: bool = False
    freeze: bool = False
    image_size: int = 224
    epochs: int = 1
    batch_size: int = 2
    lr: float = 1
    weight_decay: float = 0
    pad: int = 0
    crop_ratio: float = 1
    compile: bool = False
    anchors: int = 1
    anchor_filter: bool = True

    @property
    def stored_side(self) -> int:
        return round(self.image_size / self.crop_ratio)

    @property
    def part_side(self) -> int:
        return self.part_size or max(1, int(self.part_ratio * self.image_size))

    @property
    def on_features(self) -> bool:
        """Whether each image passes through the backbone only once."""
        return self.freeze and self.schedule == "fast" and Trait.PIXELS not in self.traits


def resolve(config: Config, images: int, gpu: bool, classes: int = 2) -> Settings:
    chosen: dict[str, Any] = {name: value for name, value in vars(config).items() if value is not None}
    pick = chosen.setdefault
    paper = config.schedule == "paper"

    model = pick(
        "model",
        DEFAULT_SCRATCH_MODEL if config.pretrained is False else DEFAULT_PAPER_MODEL if paper else DEFAULT_MODEL,
    )
    card = describe(model)
    pretrained = pick("pretrained", model not in SMALL_NETWORKS)
    features_suffice = not paper and Trait.PIXELS not in config.traits
    freeze = pick("freeze", pretrained and features_suffice and not (gpu and images >= FINE_TUNE_FROM))
    on_features = freeze and features_suffice
    if freeze and not pretrained:
        raise InputError(f"--freeze needs pretrained weights, and {model} has none.")
    native = card.input_size[-1]
    if "dinov2" in model:  # trained at 224 and only finished at 518
        native = 224 if gpu or images <= FULL_SIZE_UP_TO else 126
    size = pick("image_size", native)
    if (config.part_size or 0) > size:
        raise InputError(f"--part-size {config.part_size} is larger than the model's input of {size} pixels.")
    if config.u_form == "auto":
        chosen["u_form"] = "full" if classes <= MAX_SQUARE_CLASSES else "factored"
    for name, value in zip(("anchors", "anchor_filter"), METHODS[config.method].anchors, strict=True):
        pick(name, value)
    tiny = size <= 64 and not pretrained
    pick("crop_ratio", 1.0 if tiny or on_features else 0.875)
    pick("pad", 0 if not tiny else 4 if paper else size // 14)

    if paper:
        pick("batch_size", 128)
        pick("epochs", 30 if pretrained else 50)
        pick("lr", 0.01)
        pick("weight_decay", 1e-3)
    elif on_features:
        pick("batch_size", 1024)
        pick("epochs", _epochs(images, chosen["batch_size"], at_least=5, steps=300))
        pick("lr", 0.003)
        pick("weight_decay", 0.0)
    else:
        weights, batch_norm = inspect_architecture(model)  # networks with batch norm bear higher rates
        small = weights < SMALL_NETWORK
        pick("batch_size", 128 if images >= 20_000 and (gpu or small) else 64)
        if pretrained:
            pick("epochs", _epochs(images, chosen["batch_size"], at_least=3, steps=120))
            pick("lr", 1e-3 if batch_norm or freeze else 3e-5)
        else:
            pick("epochs", _epochs(images, chosen["batch_size"], at_least=6 if small else 30, steps=800))
            pick("lr", 6e-3 if small else 3e-3 if batch_norm else 1e-3)
        pick("weight_decay", 0.05)

    passes = 1 if on_features else chosen["epochs"]
    # On a CPU, compiled convolutions measured no faster than oneDNN's own.
    compiler = any(map(shutil.which, (os.environ.get("CXX", "g++"), "clang++", "cl")))
    if config.compile and not compiler:
        raise InputError("--compile needs a C++ compiler, such as g++, and none was found.")
    pick(
        "compile",
        gpu and compiler and find_spec("triton") is not None and images * passes * max(size, 96) ** 2 >= COMPILE_FROM,
    )
    settings = Settings(**chosen)
    return replace(settings, batch_size=max(2, min(settings.batch_size, images)))


def _epochs(images: int, batch_size: int, at_least: int, steps: int) -> int:
    """A small set gets more epochs, until it has taken about `steps` updates."""
    return max(at_least, math.ceil(steps / max(images // batch_size, 1)))
