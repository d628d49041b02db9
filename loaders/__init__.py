"""Pack images once, then read cropped, normalised batches in any order. Usable without the rest of fastplm."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .backends import create_loader
    from .base import Batch, Loader
    from .geometry import CenterCrop, FiveCrop, RandomCrop, RandomParts
    from .members import TarMember
    from .pack import Pack
    from .packing import build_pack
    from .sampler import Sampler

# Imported on first use, so that packing workers and `fastplm --help` do not wait for torch.
_HOMES = {
    "Batch": "base",
    "CenterCrop": "geometry",
    "FiveCrop": "geometry",
    "Loader": "base",
    "Pack": "pack",
    "RandomCrop": "geometry",
    "RandomParts": "geometry",
    "Sampler": "sampler",
    "TarMember": "members",
    "build_pack": "packing",
    "create_loader": "backends",
}
__all__ = [
    "Batch",
    "CenterCrop",
    "FiveCrop",
    "Loader",
    "Pack",
    "RandomCrop",
    "RandomParts",
    "Sampler",
    "TarMember",
    "build_pack",
    "create_loader",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
