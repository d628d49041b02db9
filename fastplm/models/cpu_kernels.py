"""Speed-ups for training on a CPU. They change rounding at most."""

from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDE = 256  # channels


def speed_up_small_maps(model: nn.Module) -> None:
    """Give the model's plain, wide 3x3 convolutions `SmallMapConv`'s forward pass. Its weights stay as they are."""
    for layer in model.modules():
        if type(layer) is nn.Conv2d and layer.bias is None and layer.in_channels >= WIDE:
            shape = (layer.kernel_size, layer.padding, layer.dilation, layer.groups, layer.padding_mode)
            if shape == ((3, 3), (1, 1), (1, 1), 1, "zeros") and layer.stride in ((1, 1), (2, 2)):
                layer.__class__ = SmallMapConv


class SmallMapConv(nn.Conv2d):
    """In 16 bits, on a map of a few pixels, oneDNN spends longer rearranging weights than multiplying by them."""

    def forward(self, input: Tensor) -> Tensor:
        stride = self.stride[0]
        side = max(input.shape[2:])
        largest = 4 if self.weight.requires_grad and torch.is_grad_enabled() else 3
        if not torch.is_autocast_enabled("cpu") or side > largest * stride:
            return super().forward(input)
        dtype = torch.get_autocast_dtype("cpu")
        maps = input.to(dtype)
        weight = self.weight.to(dtype)
        if side <= 2 and stride == 1:
            return convolve_by_pixel(maps, weight)
        return ConvolvePatches.apply(maps, weight, stride)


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


class ConvolvePatches(torch.autograd.Function):
    """The output and the weight's gradient as products with the 3x3 patches; the input's gradient is oneDNN's."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, stride: int) -> Tensor:
        padded = F.pad(maps.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
        patches = padded.unfold(1, 3, stride).unfold(2, 3, stride).movedim(3, 5).flatten(3)
        ctx.save_for_backward(maps, weight, patches)
        ctx.stride = stride
        # Not a view, since in-place activations may follow.
        return F.linear(patches, weight.permute(0, 2, 3, 1).flatten(1)).permute(0, 3, 1, 2).clone()

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor, Tensor, None]:
        (grad,) = outputs
        (maps, weight, patches) = ctx.saved_tensors
        geometry = ([ctx.stride] * 2, [1, 1], [1, 1], False, [0, 0], 1)
        maps_grad = torch.ops.aten.convolution_backward(grad, maps, weight, None, *geometry, [True, False, False])[0]
        weight_grad = grad.permute(0, 2, 3, 1).flatten(0, 2).T @ patches.flatten(0, 2)
        return maps_grad, weight_grad.view(len(weight), 3, 3, -1).permute(0, 3, 1, 2), None
