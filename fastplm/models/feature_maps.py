"""A backbone's feature map as a grid of places, whatever the model's own layout."""

import math
from typing import Any

import torch
from torch import Tensor

from ..loaders.geometry import five_corners


def as_grid(model: Any, maps: Tensor) -> Tensor:
    """A timm model's feature map, in any of its layouts -> [B, H, W, D]."""
    if maps.dim() == 3:
        tokens = maps[:, getattr(model, "num_prefix_tokens", 0) :]
        side = math.isqrt(tokens.shape[1])
        return tokens[:, -side * side :].unflatten(1, (side, side))
    is_square_in_front = maps.shape[1] == maps.shape[2] != maps.shape[3]  # not every such model says so
    is_channels_last = is_square_in_front or getattr(model, "output_fmt", "NCHW") == "NHWC"
    return maps if is_channels_last else maps.permute(0, 2, 3, 1)


def pool_parts(model: Any, maps: Tensor, part_ratio: float) -> Tensor:
    """A feature map's means over the whole and over five parts [B, 6, D]."""
    grid = as_grid(model, maps)
    side = grid.shape[1]
    part = max(1, int(part_ratio * side))
    squares = [grid[:, top : top + part, left : left + part] for top, left in five_corners(side, part).tolist()]
    return torch.stack([square.mean((1, 2)) for square in [grid, *squares]], 1)
