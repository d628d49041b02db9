"""The one evaluation pass."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from accelerate import Accelerator
from torch import Tensor

from .checkpoints import Checkpoint
from .feed import Feed
from .loaders.base import spans
from .loaders.progress import progress_bar
from .loaders.sampler import shard
from .runtime import gather_rows, infer
from .stage import PerImage

PIECE = {"cpu": 4096, "cuda": 65_536}
"""Images between two checkpoints of a pass."""
WORTH_KEEPING = 1.0  # seconds


def scan(
    accelerator: Accelerator,
    network: Callable[[Tensor], Any],
    feed: Feed,
    batch_size: int,
    *,
    indices: np.ndarray | None = None,
    measure: PerImage | None = None,
    full_batches: bool = False,
    title: str | None = None,
    checkpoint: Checkpoint | None = None,
    seed: int = 0,
) -> Any:
    """A network's outputs, or `measure` of them, with a row for each of `indices` and on every process.

    `full_batches` pads the last batch, which spares a compiled network another compilation.
    """
    indices = np.arange(len(feed)) if indices is None else indices
    rank, world = accelerator.process_index, accelerator.num_processes
    piece_size = world * batch_size * math.ceil(PIECE.get(accelerator.device.type, PIECE["cpu"]) / world / batch_size)

    def compute(piece: slice) -> list[Tensor]:
        order = shard(indices[piece], rank, world, batch_size if full_batches else 1)
        rows: list[Tensor] = []
        batches = feed.batches(order, batch_size, (seed, piece.start, rank))
        for batch, span in zip(batches, spans(len(order), batch_size), strict=True):
            outputs = infer(accelerator, network, batch.images)
            outputs = measure(outputs, batch) if measure else outputs
            _fill(rows, len(order), span, list(outputs) if isinstance(outputs, tuple) else [outputs])
            bar.advance(task, world * len(batch.indices))
        return [gather_rows(accelerator, share)[: len(indices[piece])] for share in rows]

    results: list[Tensor] = []
    with progress_bar(title is not None) as bar:
        task = bar.add_task(title or "", total=len(indices))
        for piece in spans(len(indices), piece_size):
            part, start = f"-{piece.start}-{piece.stop}", time.perf_counter()
            content = checkpoint.load(part) if checkpoint else None
            if content is None:
                content = {"rows": compute(piece), "seconds": time.perf_counter() - start}
                if checkpoint:
                    checkpoint.save(content, part, unless_within=WORTH_KEEPING)
            _fill(results, len(indices), piece, [rows.to(accelerator.device) for rows in content["rows"]])
            bar.update(task, completed=piece.stop)
    return results[0] if len(results) == 1 else tuple(results)


def _fill(wholes: list[Tensor], count: int, span: slice, pieces: list[Tensor]) -> None:
    """Copies, because an output may be a view that keeps a whole feature map alive."""
    if not wholes:
        wholes += [piece.new_empty(count, *piece.shape[1:]) for piece in pieces]
    for whole, piece in zip(wholes, pieces, strict=True):
        whole[span] = piece
