"""Strong augmentation, for a whole batch at once on its device, with other random values for each image."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .building import describe

SCALES = (0.2, 1.0)  # of the area, for a crop
MAX_ASPECT = 4 / 3
JITTER_CHANCE = 0.8
JITTER = 0.4  # the most that brightness, contrast and saturation change by
HUE = 0.1  # of a full turn
GREY_CHANCE = 0.2
TO_YIQ = torch.tensor([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])


class Pixels(nn.Module):
    """Between a model's normalised input and pixels from 0 to 1."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: str) -> None:
        super().__init__()
        card = describe(model)
        self.channels = len(card.mean)
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(getattr(card, name)).view(-1, 1, 1), persistent=False)

    def from_input(self, images: Tensor) -> Tensor:
        return (images * self.std + self.mean).clamp(0, 1)

    def to_input(self, pixels: Tensor) -> Tensor:
        return ((pixels - self.mean) / self.std).contiguous(memory_format=torch.channels_last)


def strong_view(pixels: Tensor, flip: bool) -> Tensor:
    """A resized crop, colour jitter and sometimes grey: [B, C, H, W] from 0 to 1, in and out."""
    with torch.autocast(pixels.device.type, enabled=False):
        return jitter(resized_crop(pixels, flip))


def _uniform(like: Tensor, low: float, high: float) -> Tensor:
    return like.new_empty(len(like)).uniform_(low, high)


def resized_crop(pixels: Tensor, flip: bool) -> Tensor:
    area = _uniform(pixels, *SCALES)
    aspect = _uniform(pixels, -math.log(MAX_ASPECT), math.log(MAX_ASPECT)).exp()
    width = (area * aspect).sqrt().clamp_max(1)
    height = (area / aspect).sqrt().clamp_max(1)
    x = _uniform(pixels, -1, 1) * (1 - width)
    y = _uniform(pixels, -1, 1) * (1 - height)
    if flip:
        width = torch.where(_uniform(pixels, 0, 1) < 0.5, -width, width)
    zero = torch.zeros_like(x)
    maps = torch.stack([width, zero, x, zero, height, y], 1).view(-1, 2, 3)
    grid = F.affine_grid(maps, list(pixels.shape), align_corners=False)
    return F.grid_sample(pixels, grid, padding_mode="reflection", align_corners=False)


def jitter(pixels: Tensor) -> Tensor:
    """Brightness and contrast; then saturation, hue and grey, as one scaled rotation of the two chroma axes."""
    applied = _uniform(pixels, 0, 1) < JITTER_CHANCE
    brightness, contrast, saturation = (1 + applied * _uniform(pixels, -JITTER, JITTER) for _ in range(3))
    pixels = (pixels * brightness.view(-1, 1, 1, 1)).clamp_max(1)
    pixels = pixels.mean((1, 2, 3), keepdim=True).lerp(pixels, contrast.view(-1, 1, 1, 1)).clamp(0, 1)
    if pixels.shape[1] == 1:
        return pixels
    angle = applied * _uniform(pixels, -HUE, HUE) * 2 * math.pi
    saturation = saturation * (_uniform(pixels, 0, 1) >= GREY_CHANCE)
    cos = saturation * angle.cos()
    sin = saturation * angle.sin()
    zero = torch.zeros_like(angle)
    turn = torch.stack([zero + 1, zero, zero, zero, cos, -sin, zero, sin, cos], 1).view(-1, 3, 3)
    to_yiq, from_yiq = (matrix.to(pixels.device, non_blocking=True) for matrix in (TO_YIQ, TO_YIQ.inverse()))
    return (from_yiq @ turn @ to_yiq @ pixels.flatten(2)).view(pixels.shape).clamp(0, 1)
