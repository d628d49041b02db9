"""Ridge regression with leave-one-out scores in closed form, a piece of the images at a time.

Nothing here holds a value for every image and class at once.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ..loaders.base import spans

CELLS = 2**22
"""Images times classes, or times features, in a piece."""
TUNING_IMAGES = 10_000
"""The penalty is chosen on at most about this many images."""
LIKELIEST = 16
LANDMARKS = 1024

Rows = slice | Tensor


class Beliefs(NamedTuple):
    """Probabilities [N, C], of which only each image's likeliest are kept."""

    chances: Tensor
    likeliest: Tensor
    classes: int

    @classmethod
    def certain(cls, labels: Tensor, classes: int) -> Self:
        return cls(torch.ones(len(labels), 1, device=labels.device), labels[:, None], classes)

    @classmethod
    def empty(cls, count: int, classes: int, device: torch.device) -> Self:
        shape = (count, min(classes, LIKELIEST))
        return cls(torch.empty(shape, device=device), torch.empty(shape, dtype=torch.int32, device=device), classes)

    def set(self, rows: Rows, probs: Tensor) -> None:
        chances, likeliest = probs.topk(self.chances.shape[1], 1)
        self.chances[rows] = F.normalize(chances, p=1)
        self.likeliest[rows] = likeliest.int()

    def dense(self, rows: Rows = slice(None)) -> Tensor:
        chances = self.chances[rows]
        return chances.new_zeros(len(chances), self.classes).scatter_(1, self.likeliest[rows].long(), chances)

    def times(self, matrix: Tensor, rows: Rows) -> Tensor:
        return F.embedding_bag(self.likeliest[rows], matrix, per_sample_weights=self.chances[rows], mode="sum")


def kernel_features(features: Tensor) -> Tensor:
    """[N, D] -> [N, at most LANDMARKS], whose products are about exp(cosine - 1) of the centred features (Nystroem).

    It separates classes that lie close together, where one penalty on plain features is too coarse for them.
    """
    directions = F.normalize(features - features.mean(0))
    landmarks = directions[torch.randperm(len(features), generator=torch.Generator().manual_seed(0))[:LANDMARKS]]
    own = (landmarks @ landmarks.T - 1).exp().cpu().double()
    own.diagonal().add_(1e-3)
    whitening = torch.linalg.cholesky(own).inverse().T.to(features)
    mapped = features.new_empty(len(features), len(landmarks))
    for rows in spans(len(features), CELLS // LANDMARKS):
        mapped[rows] = (directions[rows] @ landmarks.T - 1).exp_() @ whitening
    return mapped


class Ridge:
    """From one set of features to any targets, each at the penalty that predicts it best."""

    def __init__(self, features: Tensor) -> None:
        self.features = features
        self.mean = features.mean(0)
        pieces = self.pieces(1)
        scatter = torch.zeros(len(self.mean), len(self.mean), dtype=torch.float64)
        for centred in map(self.centred, pieces):
            scatter += (centred.T @ centred).cpu()
        spread, axes = torch.linalg.eigh(scatter)
        penalties = spread.mean().clamp_min(1e-6) * 4.0 ** torch.arange(-4, 4)
        self.axes = axes.to(features)
        self.shrinkage = (1 / (spread.clamp_min(0) + penalties[:, None])).to(features)
        leverages = [(self.centred(rows) @ self.axes).square() @ self.shrinkage.T for rows in pieces]
        self.leverage = torch.cat(leverages) + 1 / len(features)

    def centred(self, rows: Rows) -> Tensor:
        return self.features[rows] - self.mean

    def pieces(self, classes: int) -> list[slice]:
        return spans(len(self.features), max(1, CELLS // max(classes, len(self.mean))))

    def sample(self, classes: int) -> slice:
        """Evenly spread images to tune on."""
        return slice(None, None, max(1, len(self.features) // min(TUNING_IMAGES, 2 * CELLS // classes)))

    def fit(self, targets: Beliefs) -> "Fit":
        moments = self.mean.new_zeros(len(self.mean), targets.classes)
        total = self.mean.new_zeros(targets.classes)
        for rows in self.pieces(targets.classes):
            dense = targets.dense(rows)
            moments.addmm_(self.centred(rows).T, dense)
            total += dense.sum(0)
        moments = self.axes.T @ moments
        sample = self.sample(targets.classes)
        fits = (
            Fit(self, targets, self.axes @ (shrinkage[:, None] * moments), total / len(self.features), penalty)
            for penalty, shrinkage in enumerate(self.shrinkage)
        )
        wanted = targets.dense(sample)
        return min(fits, key=lambda fit: F.mse_loss(fit.left_out(sample), wanted).item())


@dataclass
class Fit:
    ridge: Ridge
    targets: Beliefs
    coefficients: Tensor
    average: Tensor
    penalty: int

    def left_out(self, rows: Rows = slice(None)) -> Tensor:
        """Each image's scores [B, C] from a fit to all the other images."""
        fitted = torch.addmm(self.average, self.ridge.centred(rows), self.coefficients)
        leverage = self.ridge.leverage[rows, self.penalty, None]
        return fitted.addcmul_(leverage, self.targets.dense(rows), value=-1).div_((1 - leverage).clamp_min(1e-3))

    def head(self) -> tuple[Tensor, Tensor]:
        """The weight [C, D] and bias [C] of the fit to all images."""
        return self.coefficients.T, self.average - self.ridge.mean @ self.coefficients
