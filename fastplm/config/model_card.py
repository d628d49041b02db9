"""What the defaults and the loaders need to know of a model. `fastplm.models.building.describe` fills it in."""

from collections.abc import Callable
from typing import NamedTuple


class Architecture(NamedTuple):
    weights: int
    has_batch_norm: bool


class ModelCard(NamedTuple):
    name: str
    has_pretrained_weights: bool
    channels: int
    image_size: int
    """The side that the model was made for."""
    fixed_size: bool
    """Whether it must be built anew for another side."""
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    inspect: Callable[[], Architecture]
    """Builds the model, which can take seconds."""
