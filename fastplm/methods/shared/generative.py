"""A small conditional VAE that explains an image, and its given label, from the classifier's class (Yao et al.,
NeurIPS 2021)."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...job import Job
from ...models.augmentation import Pixels

LATENT = 25  # values
WIDTHS = (32, 64, 128, 256)  # channels of the four convolutions
RATE = 1e-3  # of Adam, as published


class Explanation(NamedTuple):
    reconstruction: Tensor
    """[B]: the error in the image."""
    divergence: Tensor
    """[B]: KL, summed over the latent values."""
    noisy_logits: Tensor


def divergence(mean: Tensor, log_variance: Tensor) -> Tensor:
    return (mean.square() + log_variance.exp() - 1 - log_variance).sum(1) / 2


def squared_error(logits: Tensor, pixels: Tensor) -> Tensor:
    return (logits.sigmoid() - pixels).square()


def continuous_bernoulli_loss(logits: Tensor, pixels: Tensor) -> Tensor:
    return -torch.distributions.ContinuousBernoulli(logits=logits, validate_args=False).log_prob(pixels)


def _block(layer: nn.Module, width: int) -> nn.Sequential:
    return nn.Sequential(layer, nn.BatchNorm2d(width), nn.LeakyReLU(inplace=True))


class Reader(nn.Module):
    """An image and a class, drawn as one more plane, to a vector."""

    def __init__(self, channels: int, side: int, classes: int, outputs: int) -> None:
        super().__init__()
        self.plane = nn.Linear(classes, side * side)
        blocks = [_block(nn.Conv2d(a, b, 3, 2, 1, bias=False), b) for a, b in pairwise((channels + 1, *WIDTHS))]
        self.layers = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(WIDTHS[-1] * (side // 16) ** 2, outputs))

    def forward(self, pixels: Tensor, classes: Tensor) -> Tensor:
        plane = self.plane(classes).view(-1, 1, *pixels.shape[2:])
        return self.layers(torch.cat([pixels.to(plane.dtype), plane], 1).contiguous(memory_format=torch.channels_last))


class Autoencoder(nn.Module):
    def __init__(self, job: Job, pixel_loss: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.pixels = Pixels(job.settings.model)
        self.pixel_loss = pixel_loss
        self.side = 32 if job.settings.image_size < 48 else 64
        channels = self.pixels.channels
        self.encoder = Reader(channels, self.side, job.classes, 2 * LATENT)
        self.noise_head = Reader(channels, self.side, job.classes, job.classes)
        widths = (*WIDTHS[::-1], *[32] * (self.side // 32))
        self.seed = nn.Linear(LATENT + job.classes, WIDTHS[-1] * 4)
        blocks = [_block(nn.ConvTranspose2d(a, b, 3, 2, 1, 1, bias=False), b) for a, b in pairwise(widths)]
        self.decoder = nn.Sequential(*blocks, nn.Conv2d(32, channels, 3, padding=1))
        self.to(job.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor, logits: Tensor) -> Explanation:
        pixels = self.pixels.from_input(images)
        if pixels.shape[2] != self.side:
            pixels = F.interpolate(pixels, self.side, mode="bilinear", antialias=pixels.shape[2] > self.side)
        classes = F.gumbel_softmax(logits.float())
        mean, log_variance = self.encoder(pixels, classes).float().chunk(2, 1)
        log_variance = log_variance.clamp(-10, 10)
        latent = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        maps = self.seed(torch.cat([latent, classes], 1)).view(len(images), 2, 2, -1).permute(0, 3, 1, 2)
        rebuilt = self.decoder(maps).float()
        error = self.pixel_loss(rebuilt, pixels).mean((1, 2, 3))
        return Explanation(error, divergence(mean, log_variance), self.noise_head(rebuilt.sigmoid(), classes))
