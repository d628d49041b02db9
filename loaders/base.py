"""The contract that all three loaders keep."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from threadpoolctl import ThreadpoolController
from torch import Tensor

from ..errors import InputError
from .geometry import Boxes, View
from .pack import Pack
from .pixels import Normaliser, upload


class Batch(NamedTuple):
    images: Tensor
    """float32 [B, C, H, W], channels-last; [B, 5, C, H, W] for five crops."""
    labels: Tensor
    indices: Tensor


class Loader(ABC):
    name: str

    def __init__(
        self, pack: Pack, labels: ArrayLike, device: torch.device, mean: Sequence[float], std: Sequence[float]
    ) -> None:
        self.pack = pack
        self.device = device
        self.labels = np.asarray(labels, dtype=np.int64)
        if self.labels.shape != (len(pack),):
            raise InputError(
                f"The pack has {len(pack)} rows, skipped ones included, but got {len(self.labels)} labels."
            )
        if not len(mean) == len(std) == pack.channels:
            raise InputError(f"mean and std need {pack.channels} value(s) each, one per channel of the pack.")
        self._normalise = Normaliser(mean, std, device)
        self._limit_threads: Callable[[], AbstractContextManager] = nullcontext
        if pack.storage == "jpeg" and device.type == "cpu":
            torch.get_num_threads()  # torch settles its count on first use, which must not be under the limit
            # The decoders need every core, and torch's OpenMP threads would spin on them between batches.
            self._limit_threads = partial(ThreadpoolController().select(user_api="openmp").limit, limits=1)

    def batches(
        self, order: ArrayLike, view: View, batch_size: int, seed: int | Sequence[int] = 0, skip: int = 0
    ) -> Iterator[Batch]:
        """One pass over the images in `order`. The last batch may be short, and a batch is the caller's to keep.

        The first `skip` batches are left out without being read; the others are as they would have been.
        """
        rows = np.ascontiguousarray(order, dtype=np.int64)
        usable = np.isin(rows, self.pack.usable, kind="table")
        if not usable.all():  # FFCV would crash on it, and the others would train on a black square
            raise InputError(f"Index {rows[~usable][0]} is outside the pack or was skipped. Draw from pack.usable.")
        if batch_size < 1:
            raise InputError("The batch size must be at least 1.")
        boxes = view.boxes(len(rows), self.pack.side, np.random.default_rng(seed))
        rows = rows[skip * batch_size :]
        boxes = boxes[skip * batch_size :]
        if len(rows) == 0:
            return
        per_image = boxes.corners.shape[1]
        indices = upload(rows, self.device)
        labels = upload(self.labels[rows], self.device)
        with closing(self._crops(rows, boxes, batch_size)) as all_crops:
            for span in spans(len(rows), batch_size):
                with self._limit_threads():
                    images = self._normalise(next(all_crops))
                images = images if per_image == 1 else images.unflatten(0, (-1, per_image))
                yield Batch(images, labels[span], indices[span])
            next(all_crops, None)  # lets the reader run to its end

    @abstractmethod
    def _crops(self, order: np.ndarray, boxes: Boxes, batch_size: int) -> Generator[Tensor, None, None]:
        """Each batch as [B * K, size, size, C] on the device, in levels of 255, valid until the next."""


def spans(count: int, batch_size: int) -> list[slice]:
    return [slice(start, start + batch_size) for start in range(0, count, batch_size)]
