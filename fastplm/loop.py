"""The one training loop and the one evaluation pass. They own precision, processes and progress."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import recursively_apply
from torch import Tensor, nn

from .feed import Feed
from .loaders import Batch, Sampler
from .loaders.base import spans
from .loaders.errors import InputError
from .loaders.progress import console, progress_bar, say
from .loaders.sampler import shard
from .runtime import infer

PerImage = Callable[[Any, Batch], Any]
"""From a network's float32 outputs and their batch to a value per image."""


@dataclass
class Stage:
    name: str
    module: nn.Module
    """Everything that runs in mixed precision: images in, outputs for `loss` out."""
    loss: PerImage
    feed: Feed
    sampler: Sampler
    batch_size: int
    """Per process and per pass."""
    epochs: range
    optimizer: torch.optim.Optimizer
    rate: Callable[[float], float]
    """The learning rate's factor, by position in epochs."""
    score: Callable[[], float] | None = None
    """The epoch with the highest score is kept; without one, the last."""


def fit(accelerator: Accelerator, stage: Stage) -> list[dict[str, Any]]:
    """Train `stage.module` in place. Returns each epoch's loss and score."""
    # Accelerate patches what it prepares, so it gets a wrapper and the module can serve again.
    module, optimizer = accelerator.prepare(nn.Sequential(stage.module), stage.optimizer)
    history: list[dict[str, Any]] = []
    best_score, best_state = -math.inf, None
    with progress_bar() as bar:
        task = bar.add_task(stage.name, total=len(stage.epochs))
        for epoch in stage.epochs:
            order = stage.sampler.order(epoch)
            steps = math.ceil(len(order) / stage.batch_size)
            seed = (stage.sampler.seed, epoch, stage.sampler.rank, 1)
            total = torch.zeros((), device=accelerator.device)
            module.train()
            for step, batch in enumerate(stage.feed.batches(order, stage.batch_size, seed)):
                factor = stage.rate(epoch + (step + 0.5) / steps)
                for group in optimizer.param_groups:
                    group["lr"] = group.setdefault("peak_lr", group["lr"]) * factor
                torch.compiler.cudagraph_mark_step_begin()
                with accelerator.accumulate(module):
                    loss = stage.loss(module(batch.images), batch).mean()
                    accelerator.backward(loss)
                    optimizer.step()
                    optimizer.zero_grad()
                total += loss.detach()
                bar.advance(task, 1 / steps)

            record = {"stage": stage.name, "epoch": epoch + 1, "loss": accelerator.reduce(total, "mean").item() / steps}
            if not math.isfinite(record["loss"]):
                raise InputError(f"The loss is not finite in epoch {epoch + 1} of {stage.name}. Try a lower --lr.")
            module.eval()
            if stage.score:
                record["score"] = score = stage.score()
                if score >= best_score:
                    best_score = score
                    best_state = {name: value.clone() for name, value in stage.module.state_dict().items()}
            history.append(record)
            _announce(accelerator, stage, record, bar.tasks[0].time_remaining)
    if best_state:
        stage.module.load_state_dict(best_state)
    accelerator._models.clear()  # free_memory() does this too, but also collects all garbage, which is slow
    accelerator._optimizers.clear()
    return history


def _announce(accelerator: Accelerator, stage: Stage, record: dict[str, Any], seconds_left: float | None) -> None:
    values = {name: record[name] for name in ("loss", "score") if name in record}
    accelerator.log({f"{stage.name}/{name}": value for name, value in values.items()}, step=record["epoch"])
    if not console.is_terminal and (seconds_left or 0) >= 10:  # a log file shows no bar
        shown = ", ".join(f"{name} {value:.4f}" for name, value in values.items())
        say(f"{stage.name} epoch {record['epoch']}: {shown}, {seconds_left:.0f} s left")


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
) -> Any:
    """A network's outputs, or `measure` of them, with a row for each of `indices` and on every process.

    `full_batches` pads the last batch, which spares a compiled network another compilation.
    """
    indices = np.arange(len(feed)) if indices is None else indices
    world = accelerator.num_processes
    order = shard(indices, accelerator.process_index, world, batch_size if full_batches else 1)
    rows: list[Tensor] = []
    with progress_bar(title is not None) as bar:
        task = bar.add_task(title or "", total=len(order))
        for batch, span in zip(feed.batches(order, batch_size), spans(len(order), batch_size), strict=True):
            outputs = infer(accelerator, network, batch.images)
            outputs = measure(outputs, batch) if measure else outputs
            pieces = outputs if isinstance(outputs, tuple) else (outputs,)
            # Copied, because an output may be a view that keeps a whole feature map alive.
            rows = rows or [piece.new_empty(len(order), *piece.shape[1:]) for piece in pieces]
            for whole, piece in zip(rows, pieces, strict=True):
                whole[span] = piece
            bar.advance(task, len(batch.indices))
    local = tuple(rows) if isinstance(outputs, tuple) else rows[0]

    def interleave(shares: Tensor) -> Tensor:
        return shares.unflatten(0, (world, -1)).transpose(0, 1).flatten(0, 1)[: len(indices)]

    return recursively_apply(interleave, accelerator.gather(local))
