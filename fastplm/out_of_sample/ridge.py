"""Ridge regression that scores each fold from the other folds, a piece of the images at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..loaders.base import spans
from .beliefs import CELLS, Beliefs

TUNING_IMAGES = 10_000
"""The penalty is chosen on about this many images."""
PENALTY_POWERS = range(-3, 5)
"""A penalty is a power of four, times the features' mean sum of squares."""
LANDMARKS = 1024
HEAD_FOLDS = 4


def kernel_features(features: Tensor) -> Tensor:
    """[N, D] -> [N, at most LANDMARKS], whose products are about exp(cosine - 1) of the centred features (Nystroem).

    It separates classes that lie close together, where one penalty on plain features is too coarse for them.
    """
    mean = features.mean(0)
    chosen = torch.randperm(len(features), generator=torch.Generator().manual_seed(0))[:LANDMARKS]
    landmarks = F.normalize(features[chosen] - mean)
    among_landmarks = (landmarks @ landmarks.T - 1).exp().cpu().double()
    among_landmarks.diagonal().add_(1e-3)
    whitening = torch.linalg.cholesky(among_landmarks).inverse().T.to(features)
    mapped = features.new_empty(len(features), len(landmarks))
    for rows in spans(len(features), CELLS // LANDMARKS):
        mapped[rows] = (F.normalize(features[rows] - mean) @ landmarks.T - 1).exp_() @ whitening
    return mapped


class Sums(NamedTuple):
    """Over some images, of their centred features x [D] and of some values v [C] for each."""

    images: int
    features: Tensor
    values: Tensor
    products: Tensor
    """[D, C]"""

    def __add__(self, other: Any) -> "Sums":
        return Sums(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def __sub__(self, other: Any) -> "Sums":
        return Sums(*(mine - theirs for mine, theirs in zip(self, other, strict=True)))

    def covariation(self) -> Tensor:
        """The products, about these images' own means. About the means of all, they would tell of the other images."""
        return torch.addr(self.products, self.features, self.values, alpha=-1 / max(self.images, 1))


class Line(NamedTuple):
    """From centred features to scores."""

    coefficients: Tensor
    """[D, C]"""
    intercept: Tensor

    @classmethod
    def through(cls, sums: Sums, factor: Tensor) -> "Line":
        coefficients = torch.cholesky_solve(sums.covariation(), factor)
        return cls(coefficients, (sums.values - sums.features @ coefficients) / max(sums.images, 1))


class Ridge:
    """From one set of features to any targets."""

    def __init__(self, features: Tensor, folds: Tensor) -> None:
        """features [N, D], each image's fold [N]."""
        self.features = features
        self.mean = features.mean(0)
        self.fold_rows = [torch.where(folds == fold)[0] for fold in folds.unique().tolist()]
        total, others = self._sums(len(self.mean), lambda _, centred: centred)
        self.scatter = total.covariation()
        self._fold_scatters = [sums.covariation() for sums in others]
        self._fold_factors: dict[int, list[Tensor]] = {}

    def pieces(self, rows: Tensor, width: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Some of these rows at a time, with their centred features."""
        for piece in rows.split(max(1, CELLS // max(width, len(self.mean)))):
            yield piece, self.features.index_select(0, piece).sub_(self.mean)

    def _sums(self, width: int, values_of: Callable[[Tensor, Tensor], Tensor]) -> tuple[Sums, list[Sums]]:
        """Over all images, and for each fold over the other folds."""
        by_fold = []
        for rows in self.fold_rows:
            zeros = self.mean.new_zeros
            sums = Sums(len(rows), zeros(len(self.mean)), zeros(width), zeros(len(self.mean), width))
            for piece, centred in self.pieces(rows, width):
                values = values_of(piece, centred)
                sums.features.add_(centred.sum(0))
                sums.values.add_(values.sum(0))
                sums.products.addmm_(centred.T, values)
            by_fold.append(sums)
        total = sum(by_fold[1:], by_fold[0])
        return total, [total - own for own in by_fold]

    def factor(self, scatter: Tensor, power: int) -> Tensor:
        """The Cholesky factor of a scatter matrix plus the penalty."""
        penalised = scatter.clone()
        penalised.diagonal().add_(4.0**power * self.scatter.diagonal().mean().clamp_min(1e-6))
        return torch.linalg.cholesky(penalised)

    def fit(self, targets: Beliefs, start_power: int = 0) -> "Fit":
        """The search for the best penalty walks downhill from `start_power`.

        It tries higher ones first: among twins, the error has a second, worse minimum where the fit interpolates.
        """
        total, others = self._sums(targets.classes, lambda rows, _: targets.dense(rows))

        def attempt(power: int) -> tuple[float, Fit]:
            if power not in self._fold_factors:
                self._fold_factors[power] = [self.factor(scatter, power) for scatter in self._fold_scatters]
            fit = Fit(self, power, total, list(map(Line.through, others, self._fold_factors[power])))
            return fit.error(targets), fit

        least_error, best = attempt(start_power)
        for step in (1, -1):
            while best.power + step in PENALTY_POWERS:
                error, fit = attempt(best.power + step)
                if error >= least_error:
                    break
                least_error = error
                best = fit
            if best.power != start_power:
                break
        return best


@dataclass
class Fit:
    ridge: Ridge
    power: int
    total: Sums
    lines: list[Line]
    """For each fold, from the other folds."""

    def scores(self, every: int = 1) -> Iterator[tuple[Tensor, Tensor]]:
        """Some rows at a time, with their scores [B, C]. `every` thins the images out."""
        for rows, line in zip(self.ridge.fold_rows, self.lines, strict=True):
            for piece, centred in self.ridge.pieces(rows[::every], len(line.intercept)):
                yield piece, torch.addmm(line.intercept, centred, line.coefficients)

    def tuning_scores(self) -> Iterator[tuple[Tensor, Tensor]]:
        return self.scores(every=max(1, len(self.ridge.features) // TUNING_IMAGES))

    def error(self, targets: Beliefs) -> float:
        errors = [(scores - targets.dense(rows)).square().sum() for rows, scores in self.tuning_scores()]
        return torch.stack(errors).sum().item()

    def head(self) -> tuple[Tensor, Tensor]:
        """The weight [C, D] and bias [C] of a fit to all images."""
        line = Line.through(self.total, self.ridge.factor(self.ridge.scatter, self.power))
        return line.coefficients.T, line.intercept - self.ridge.mean @ line.coefficients


def ridge_head(features: Tensor, targets: Beliefs, folds: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The weight [C, D] and bias [C] of a linear head whose softmax is about the targets."""
    if folds is None:
        folds = torch.arange(len(features), device=features.device)
    fit = Ridge(features, folds % HEAD_FOLDS).fit(targets)
    gains = [1.4**power for power in range(14)]
    losses = features.new_zeros(len(gains))
    for rows, scores in fit.tuning_scores():
        wanted = targets.dense(rows)
        losses += torch.stack([F.cross_entropy(gain * scores, wanted, reduction="sum") for gain in gains])
    gain = gains[int(losses.argmin())]
    weight, bias = fit.head()
    return gain * weight, gain * bias
