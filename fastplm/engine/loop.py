"""The one training loop. It owns precision, processes, checkpoints and progress."""

import math
import time
from functools import partial
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast, recursively_apply
from torch import Tensor, nn

from ..console import progress_bar, say
from ..errors import InputError
from ..loaders import Batch
from .checkpoints import Checkpoint, random_state, set_random_state
from .interruptions import Interruptions
from .optimizers import start_momenta
from .processes import gather_rows
from .runtime import accelerator_for_stage
from .stage import Progress, Stage

MIN_GAP = 1.0
"""Seconds. Epochs that are quicker than this share a checkpoint."""


class _Learner(nn.Module):
    """Accelerate patches what it prepares, so it gets this wrapper and a stage's module can serve again."""

    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self.module = stage.module
        self.extras = nn.ModuleList(stage.extras)

    def forward(self, images: Tensor) -> Any:
        return self.module(images)


class Loop:
    def __init__(self, accelerator: Accelerator, stage: Stage, checkpoint: Checkpoint, every: float) -> None:
        """`every` is the most seconds between two checkpoints."""
        self.log = accelerator.log
        self.accelerator = accelerator_for_stage(accelerator, has_idle_weights=stage.takes_turns)
        self.stage = stage
        self.checkpoint = checkpoint
        self.every = every
        self.learner = _Learner(stage).to(accelerator.device)
        self.progress = Progress(stage.plan.epochs.start)
        self._saved_at = time.perf_counter()

    def run(self) -> list[dict[str, Any]]:
        """Train the stage in place, from its checkpoint if it has one. Returns each epoch's loss and score."""
        accelerator = self.accelerator
        stage = self.stage
        epochs = stage.plan.epochs
        self._restore()
        if self.progress.epoch < epochs.stop:
            for optimizer in stage.plan.optimizers:
                start_momenta(optimizer)
            self.prepared, *self.optimizers = accelerator.prepare(self.learner, *stage.plan.optimizers)
            with progress_bar() as self.bar, Interruptions(accelerator) as self.interruptions:
                self.task = self.bar.add_task(stage.name, total=len(epochs))
                while self.progress.epoch < epochs.stop:
                    self._train_epoch()
                    self._end_epoch()
        self.learner.eval()
        return [{"stage": stage.name, **record} for record in self.progress.history]

    def _train_epoch(self) -> None:
        accelerator = self.accelerator
        stage = self.stage
        progress = self.progress
        position = stage.position
        if stage.begin_epoch and progress.step == 0:
            self.learner.eval()
            stage.begin_epoch(progress.epoch)
        order = stage.order(progress.epoch)
        position.epoch = progress.epoch
        position.steps = len(order)
        seed = (stage.seed, progress.epoch, accelerator.process_index, 1)
        total = torch.tensor(progress.loss, device=accelerator.device)
        self.learner.train()
        batches = stage.feed.batches(order.ravel(), order.shape[1], seed, skip=progress.step)
        for position.step, batch in enumerate(batches, progress.step):
            total += self.step(batch)
            self.bar.update(self.task, completed=position.epochs - stage.plan.epochs.start)
            if accelerator.sync_gradients and self.interruptions.poll(self._unsaved_seconds() >= self.every):
                progress.step = position.step + 1
                progress.loss = accelerator.reduce(total, "mean").item()
                self._save()
        progress.loss = accelerator.reduce(total, "mean").item()

    def step(self, batch: Batch) -> Tensor:
        accelerator = self.accelerator
        stage = self.stage
        factor = stage.plan.rate(stage.position.epochs)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group.setdefault("peak_lr", group["lr"]) * factor
        torch.compiler.cudagraph_mark_step_begin()
        with accelerator.accumulate(self.prepared):
            outputs = self.prepared(batch.images)
            if stage.coupled and accelerator.num_processes > 1:
                gather = partial(gather_rows, accelerator)
                outputs = recursively_apply(gather, outputs)
                batch = Batch(batch.images, gather(batch.labels), gather(batch.indices))
            loss = stage.loss(outputs, batch).mean()
            accelerator.backward(loss)
            for optimizer in self.optimizers:
                optimizer.step()
                optimizer.zero_grad()
        return loss.detach()

    def _end_epoch(self) -> None:
        stage = self.stage
        progress = self.progress
        self._check_finite()
        self.learner.eval()
        if self.accelerator.num_processes > 1:
            broadcast(list(self.learner.buffers()))  # batch-norm statistics have drifted apart in the last step
        record = {"epoch": progress.epoch + 1, "loss": progress.loss / stage.position.steps}
        if stage.score:
            record["score"] = score = stage.score()
            if score >= progress.best_score:
                progress.best_score = score
                progress.best_weights = {name: value.clone() for name, value in self.learner.state_dict().items()}
        progress.history.append(record)
        progress.epoch = progress.epoch + 1
        progress.step = 0
        progress.loss = 0.0
        self._log(record)
        finished = progress.epoch == stage.plan.epochs.stop
        if finished and progress.best_weights:
            self.learner.load_state_dict(progress.best_weights)
            progress.best_weights = None
        if self.interruptions.poll(finished or self._unsaved_seconds() >= min(MIN_GAP, self.every), now=True):
            self._save()

    def _unsaved_seconds(self) -> float:
        return time.perf_counter() - self._saved_at

    def _check_finite(self) -> None:
        size = torch.nn.utils.get_total_norm([weight for weight in self.learner.parameters() if weight.requires_grad])
        if not math.isfinite(self.progress.loss + size.item()):
            raise InputError(
                f"The loss is not finite in epoch {self.progress.epoch + 1} of {self.stage.name}; no checkpoint was "
                "written from that state. Try a lower --lr."
            )

    def _save(self) -> None:
        self._check_finite()
        accelerator = self.accelerator
        stage = self.stage
        progress = self.progress
        progress.seconds += self._unsaved_seconds()
        content = {
            **vars(progress),
            "weights": self.learner.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in stage.plan.optimizers],
            "scaler": accelerator.scaler.state_dict() if accelerator.scaler else None,
            "state": stage.state,
            "random": random_state(accelerator.device),
        }
        self._saved_at = time.perf_counter()
        self.checkpoint.save(content, finished=progress.epoch == stage.plan.epochs.stop)
        self.interruptions.deliver()

    def _restore(self) -> None:
        accelerator = self.accelerator
        stage = self.stage
        content = self.checkpoint.load()
        if content is None:
            return
        try:
            self.learner.load_state_dict(content["weights"])
            for optimizer, stored in zip(stage.plan.optimizers, content["optimizers"], strict=True):
                optimizer.load_state_dict(stored)
            for name, value in stage.state.items():
                value.copy_(content["state"][name])
            self.progress = Progress(**{name: content[name] for name in vars(self.progress)})
        except (RuntimeError, KeyError, ValueError) as error:
            folder = self.checkpoint.own.parent
            raise InputError(f"The checkpoint of {stage.name} does not fit. Delete {folder} to start over.") from error
        if accelerator.scaler and content["scaler"]:
            accelerator.scaler.load_state_dict(content["scaler"])
        set_random_state(accelerator.device, content["random"])
        if self.progress.epoch < stage.plan.epochs.stop:
            say(f"Resuming {stage.name} in epoch {self.progress.epoch + 1}, after {self.progress.step} steps.")

    def _log(self, record: dict[str, Any]) -> None:
        values = {f"{self.stage.name}/{key}": record[key] for key in ("loss", "score") if key in record}
        self.log(values, step=record["epoch"])
