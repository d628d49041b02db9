"""Choose a loader. DALI and FFCV are imported only when chosen."""

from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec

import torch
from numpy.typing import ArrayLike

from ..errors import InputError, check_choice
from .base import Loader
from .choices import LOADER_CHOICES, LOADERS
from .pack import Pack
from .torch_loader import stays_on_device

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
EXTRAS = {
    "dali": ("nvidia.dali", "pip install nvidia-dali-cuda130 (on CUDA 12: nvidia-dali-cuda120)"),
    "ffcv": ("ffcv", "apt-get install pkg-config libopencv-dev libturbojpeg0-dev && pip install ffcv==1.0.2"),
}


def is_installed(name: str) -> bool:
    try:
        return name not in EXTRAS or find_spec(EXTRAS[name][0]) is not None
    except ModuleNotFoundError:  # the parent package is missing too
        return False


def check_loader(name: str) -> None:
    check_choice("loader", name, LOADER_CHOICES)
    if not is_installed(name):
        raise InputError(f"The {name} loader is not installed. Install it with: {EXTRAS[name][1]}")


def create_loader(
    pack: Pack,
    labels: ArrayLike,
    name: str = "auto",
    *,
    device: str | torch.device = "cpu",
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
) -> Loader:
    """`labels` has one integer per row of the pack. `auto` is DALI for a pack that streams to a GPU, else `torch`."""
    check_loader(name)
    device = torch.empty(0, device=device).device  # "cuda" becomes "cuda:N"
    if name == "auto":
        streams = device.type == "cuda" and not stays_on_device(pack, device)
        name = "dali" if streams and is_installed("dali") else "torch"
    kind = getattr(import_module(f".{name}_loader", __package__), LOADERS[name])
    return kind(pack, labels, device, mean, std)
