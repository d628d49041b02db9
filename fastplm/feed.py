"""Batches for a stage: from images, or from features that were computed once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from .loaders import Batch, Loader
from .loaders.base import spans
from .loaders.geometry import View
from .loaders.pixels import upload


class Feed(ABC):
    """Usable images are numbered from 0 without gaps; `Batch.indices` holds those numbers."""

    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    @abstractmethod
    def batches(
        self, order: np.ndarray, batch_size: int, seed: Sequence[int] = (0,), skip: int = 0
    ) -> Iterator[Batch]: ...


class ImageFeed(Feed):
    def __init__(self, loader: Loader, view: View) -> None:
        self.loader, self.view, self.rows = loader, view, loader.pack.usable
        self.labels = upload(loader.labels[self.rows], loader.device)

    def batches(self, order: np.ndarray, batch_size: int, seed: Sequence[int] = (0,), skip: int = 0) -> Iterator[Batch]:
        batches = self.loader.batches(self.rows[order], self.view, batch_size, seed, skip)
        for batch, indices in zip(
            batches, upload(order[skip * batch_size :], self.loader.device).split(batch_size), strict=False
        ):
            yield Batch(batch.images, batch.labels, indices)


class FeatureFeed(Feed):
    def __init__(
        self, features: Tensor, labels: Tensor, prepare: Callable[[Tensor], Tensor] = lambda rows: rows
    ) -> None:
        self.features, self.labels, self.prepare = features, labels, prepare

    def batches(self, order: np.ndarray, batch_size: int, seed: Sequence[int] = (0,), skip: int = 0) -> Iterator[Batch]:
        indices = upload(order, self.labels.device)
        for span in spans(len(order), batch_size)[skip:]:
            rows = indices[span]
            yield Batch(self.prepare(torch.index_select(self.features, 0, rows)), self.labels[rows], rows)
