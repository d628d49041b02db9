"""The one evaluation pass."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from accelerate import Accelerator
from torch import Tensor

from ..console import progress_bar
from ..loaders import Batch
from ..loaders.base import spans
from ..loaders.sampler import shard
from .checkpoints import Checkpoint
from .feeds import Feed
from .processes import gather_rows
from .runtime import infer

PIECE = {"cpu": 4096, "cuda": 65_536}
"""Images between two checkpoints of a pass."""
WORTH_KEEPING = 1.0  # seconds; a quicker piece is computed again

Measure = Callable[[Any, Batch], tuple[Tensor, ...]]
"""From a network's float32 outputs and their batch to tensors that each have a row per image."""


def scan(
    accelerator: Accelerator,
    network: Callable[[Tensor], object],
    feed: Feed,
    batch_size: int,
    measure: Measure,
    *,
    indices: np.ndarray | None = None,
    full_batches: bool = False,
    title: str | None = None,
    checkpoint: Checkpoint | None = None,
    seed: int = 0,
) -> tuple[Tensor, ...]:
    """`measure` of a network's outputs, with a row for each of `indices` and on every process.

    `full_batches` pads the last batch, which spares a compiled network another compilation.
    """
    indices = np.arange(len(feed)) if indices is None else indices
    rank = accelerator.process_index
    world = accelerator.num_processes
    images_per_step = world * batch_size
    steps_per_piece = math.ceil(PIECE.get(accelerator.device.type, PIECE["cpu"]) / images_per_step)

    def compute(piece: slice) -> list[Tensor]:
        wanted = indices[piece]
        order = shard(wanted, rank, world, batch_size if full_batches else 1)
        own = _Columns(len(order))
        batches = feed.batches(order, batch_size, (seed, piece.start, rank))
        for batch, span in zip(batches, spans(len(order), batch_size), strict=True):
            outputs = infer(accelerator, network, batch.images)
            own.fill(span, measure(outputs, batch))
            bar.advance(task, world * len(batch.indices))
        return [gather_rows(accelerator, column)[: len(wanted)] for column in own.columns]

    results = _Columns(len(indices))
    with progress_bar(title is not None) as bar:
        task = bar.add_task(title or "", total=len(indices))
        for piece in spans(len(indices), steps_per_piece * images_per_step):
            name = f"-{piece.start}-{piece.stop}"
            content = checkpoint.load(name) if checkpoint else None
            if content is None:
                start = time.perf_counter()
                content = {"rows": compute(piece), "seconds": time.perf_counter() - start}
                if checkpoint:
                    checkpoint.save(content, name, unless_within=WORTH_KEEPING)
            results.fill(piece, tuple(rows.to(accelerator.device) for rows in content["rows"]))
            bar.update(task, completed=piece.stop)
    return results.columns


class _Columns:
    """Tensors that are filled a few rows at a time. Rows are copied, since a view could keep a feature map alive."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.columns: tuple[Tensor, ...] = ()

    def fill(self, span: slice, pieces: tuple[Tensor, ...]) -> None:
        if not self.columns:
            self.columns = tuple(piece.new_empty(self.length, *piece.shape[1:]) for piece in pieces)
        for column, piece in zip(self.columns, pieces, strict=True):
            column[span] = piece
