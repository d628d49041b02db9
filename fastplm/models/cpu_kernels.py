"""Convolutions that take another route on a CPU. They change rounding at most."""

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDE = 256  # channels
NARROW = 16


def avoid_faulty_kernels(model: nn.Module) -> None:
    """oneDNN can abort the process in a strided 1x1 convolution of few channels, when they lie last in memory."""
    for layer in model.modules():
        is_pointwise = type(layer) is nn.Conv2d and layer.kernel_size == (1, 1) and layer.padding == (0, 0)
        if is_pointwise and layer.stride != (1, 1) and layer.weight.shape[1] < NARROW:  # type: ignore[index]
            layer.__class__ = SubsamplingConv


class SubsamplingConv(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        return F.conv2d(input[:, :, :: self.stride[0], :: self.stride[1]], self.weight, self.bias, groups=self.groups)


def speed_up_small_maps(model: nn.Module) -> None:
    """Give the model's plain, wide 3x3 convolutions `SmallMapConv`'s forward pass. Its weights stay as they are."""
    for layer in model.modules():
        if type(layer) is nn.Conv2d and layer.in_channels >= WIDE and _is_plain_3x3(layer):
            layer.__class__ = SmallMapConv


def _is_plain_3x3(layer: nn.Conv2d) -> bool:
    return (
        layer.kernel_size == (3, 3)
        and layer.stride == layer.padding == layer.dilation == (1, 1)
        and layer.padding_mode == "zeros"
        and layer.groups == 1
        and layer.bias is None
    )


class SmallMapConv(nn.Conv2d):
    """In 16 bits, on a map of a few pixels, oneDNN spends longer rearranging weights than multiplying by them."""

    def forward(self, input: Tensor) -> Tensor:
        if not torch.is_autocast_enabled("cpu") or max(input.shape[2:]) > 2:
            return super().forward(input)
        dtype = torch.get_autocast_dtype("cpu")
        return convolve_by_pixel(input.to(dtype), self.weight.to(dtype))


def convolve_by_pixel(maps: Tensor, weight: Tensor) -> Tensor:
    """Up to 2x2, each output pixel sees the whole map, through one corner of the kernel and none of the padding."""
    batch, _, height, width = maps.shape
    inputs = maps.permute(0, 2, 3, 1).flatten(1)
    kernel = weight.permute(0, 2, 3, 1)
    pixels = [
        F.linear(inputs, kernel[:, 1 - y : 1 - y + height, 1 - x : 1 - x + width].flatten(1))
        for y, x in product(range(height), range(width))
    ]
    return torch.stack(pixels, 1).view(batch, height, width, -1).permute(0, 3, 1, 2)
