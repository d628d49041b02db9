"""Batches for a stage: from images, or from features that were computed once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ..loaders import Batch, Loader
from ..loaders.base import spans
from ..loaders.geometry import View
from ..loaders.pixels import upload


class Feed(ABC):
    """Usable images are numbered from 0 without gaps; `Batch.indices` holds those numbers."""

    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    @abstractmethod
    def batches(self, order: np.ndarray, batch_size: int, seed: Sequence[int] = (0,), skip: int = 0) -> Iterator[Batch]:
        """The images in `order`, without the first `skip` batches."""


class ImageFeed(Feed):
    def __init__(self, loader: Loader, view: View) -> None:
        self.loader = loader
        self.view = view
        self.pack_rows = loader.pack.usable
        self.labels = upload(loader.labels[self.pack_rows], loader.device)

    def batches(self, order: np.ndarray, batch_size: int, seed: Sequence[int] = (0,), skip: int = 0) -> Iterator[Batch]:
        batches = self.loader.batches(self.pack_rows[order], self.view, batch_size, seed, skip)
        all_indices = upload(order[skip * batch_size :], self.loader.device)
        for batch, indices in zip(batches, all_indices.split(batch_size), strict=False):
            yield Batch(batch.images, batch.labels, indices)


class FeatureFeed(Feed):
    """A batch's `images` are stored features [B, ...], after `prepare`."""

    def __init__(self, features: Tensor, labels: Tensor, prepare: Callable[[Tensor], Tensor]) -> None:
        self.features = features
        self.labels = labels
        self.prepare = prepare

    def batches(self, order: np.ndarray, batch_size: int, seed: Sequence[int] = (0,), skip: int = 0) -> Iterator[Batch]:
        all_indices = upload(order, self.labels.device)
        for span in spans(len(order), batch_size)[skip:]:
            indices = all_indices[span]
            features = torch.index_select(self.features, 0, indices)
            yield Batch(self.prepare(features), self.labels[indices], indices)


class MappedFeed(Feed):
    """Another feed's images, after a fixed function."""

    def __init__(self, feed: Feed, function: Callable[[Tensor], Tensor]) -> None:
        self.feed = feed
        self.function = function
        self.labels = feed.labels

    def batches(self, order: np.ndarray, batch_size: int, seed: Sequence[int] = (0,), skip: int = 0) -> Iterator[Batch]:
        for batch in self.feed.batches(order, batch_size, seed, skip):
            yield batch._replace(images=self.function(batch.images))
