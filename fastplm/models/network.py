"""A timm model whose backbone may be frozen or compiled, and whose head stays free to change."""

from collections.abc import Callable
from functools import cache
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .cpu_kernels import avoid_faulty_kernels, speed_up_small_maps

CUDA_GRAPHS_UP_TO = 64  # pixels; a step on such small images is bound by kernel launches


def compile_mode(device: torch.device, image_size: int, accumulate: int = 1) -> str:
    """CUDA graphs would overwrite gradients that are still being accumulated."""
    graphs = device.type == "cuda" and image_size <= CUDA_GRAPHS_UP_TO and accumulate == 1
    return "reduce-overhead" if graphs else "default"


def _backbone(model: Any, images: Tensor) -> Tensor:
    return model.forward_features(images)


@cache
def _compiled_backbone(mode: str) -> Callable[[Any, Tensor], Tensor]:
    """The model is an argument, so every stage's copy of an architecture shares one compilation."""
    # Each batch size, with and without gradient or training mode, is a compilation; past the limit none is used.
    torch.compiler.config.recompile_limit = max(torch.compiler.config.recompile_limit, 64)
    return torch.compile(_backbone, mode=mode, dynamic=False)


class Network(nn.Module):
    def __init__(self, model: Any, frozen: bool = False, compile_mode: str | None = None) -> None:
        super().__init__()
        self.model = model
        self.frozen = frozen
        self.compile_mode = compile_mode
        avoid_faulty_kernels(model)
        if compile_mode is None and next(model.parameters()).device.type == "cpu":
            speed_up_small_maps(model)
        if frozen:
            model.requires_grad_(False)
            self.head.requires_grad_(True)

    @property
    def head(self) -> nn.Module:
        return self.model.get_classifier()

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    def maps(self, images: Tensor) -> Tensor:
        backbone = _compiled_backbone(self.compile_mode) if self.compile_mode else _backbone
        return backbone(self.model, images)

    def forward(self, images: Tensor) -> Tensor:
        return self.model.forward_head(self.maps(images))

    def features(self, images: Tensor) -> Tensor:
        return self.model.forward_head(self.maps(images), pre_logits=True).flatten(1)

    def classify(self, features: Tensor) -> Tensor:
        head: Any = self.head
        return F.linear(features, head.weight.flatten(1), head.bias)

    @property
    def width(self) -> int:
        return self.linear_head()[0].shape[1]

    def fix(self) -> Self:
        """No more learning, batch-norm statistics included."""
        self.frozen = True
        return self.requires_grad_(False).eval()

    def reset_head(self, outputs: int, zero: bool = False) -> None:
        device = self.linear_head()[0].device
        self.model.reset_classifier(outputs)
        self.to(device).train(self.training)
        if zero:
            self.clear_head()

    def clear_head(self) -> None:
        """A random head would linger in the directions that few images never correct."""
        for values in self.linear_head():
            values.zero_()

    def linear_head(self) -> tuple[Tensor, Tensor]:
        """The last layer's weight [C, D] and bias [C], also if it is a 1x1 convolution."""
        head: Any = self.head
        return head.weight.detach().squeeze(tuple(range(2, head.weight.dim()))), head.bias.detach()

    @torch.no_grad()
    def set_head(self, weight: Tensor, bias: Tensor) -> None:
        for own, given in zip(self.linear_head(), (weight, bias), strict=True):
            own.copy_(given)
