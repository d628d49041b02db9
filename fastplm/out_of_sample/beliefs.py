"""Probabilities for many images and many classes, without a value for each pair of them."""

from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ..loaders.base import spans

CELLS = 2**22
"""Images times classes, or times features, that are worked on at once."""

Rows = slice | Tensor


class Beliefs(NamedTuple):
    """Probabilities [N, C], of which only each image's likeliest are kept."""

    chances: Tensor
    """[N, K]"""
    likeliest: Tensor
    """[N, K]: the classes that they belong to."""
    classes: int

    @classmethod
    def certain(cls, labels: Tensor, classes: int) -> Self:
        return cls(torch.ones(len(labels), 1, device=labels.device), labels[:, None], classes)

    def best(self) -> Tensor:
        """Each image's likeliest class [N]."""
        return self.likeliest.gather(1, self.chances.argmax(1, keepdim=True))[:, 0]

    def take(self, rows: Rows) -> Self:
        return self._replace(chances=self.chances[rows], likeliest=self.likeliest[rows])

    def dense(self, rows: Rows = slice(None)) -> Tensor:
        chances = self.chances[rows]
        return chances.new_zeros(len(chances), self.classes).scatter_(1, self.likeliest[rows], chances)

    def mixed_with(self, other: Self, share: float) -> Self:
        """With `share` of the other beliefs, as far as those are about the same classes."""
        chances = torch.empty_like(self.chances)
        for rows in spans(len(chances), max(1, CELLS // self.classes)):
            chances[rows] = self.chances[rows].lerp(other.dense(rows).gather(1, self.likeliest[rows]), share)
        return self._replace(chances=F.normalize(chances, p=1))

    def times(self, matrix: Tensor, rows: Rows) -> Tensor:
        """`self.dense(rows) @ matrix`."""
        return F.embedding_bag(self.likeliest[rows], matrix, per_sample_weights=self.chances[rows], mode="sum")
