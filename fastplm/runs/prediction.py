"""Classify new images, through the same pack and loader as evaluation."""

import copy
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from accelerate import Accelerator

from ..console import progress_bar, say
from ..engine.processes import on_every_process
from ..engine.runtime import infer, start_accelerator
from ..errors import InputError
from ..loaders import CenterCrop, Loader, build_pack, create_loader
from ..loaders.base import spans
from ..sources import Samples

PACK_SIZE = 2048  # images at a time, which bounds the temporary pack
BATCH_SIZE = 32


class Guesses(NamedTuple):
    classes: np.ndarray
    """[N]; -1 for an image that has no prediction."""
    confidence: np.ndarray
    failures: list[str]


def predict(model: Any, samples: Samples, classes: list[str]) -> pa.Table:
    accelerator = start_accelerator()
    model = copy.deepcopy(model).to(accelerator.device, memory_format=torch.channels_last)
    shares = on_every_process(accelerator, _predict_share(accelerator, model, samples))
    predicted = np.max([share.classes for share in shares], 0)
    confidence = np.max([share.confidence for share in shares], 0)
    failures = [failure for share in shares for failure in share.failures]

    unread = predicted < 0
    if unread.all():
        raise InputError(f"Found no image that can be read. {failures[0] if failures else ''}".strip())
    if failures:
        say(f"No prediction for {len(failures):,} file(s):\n  " + "\n  ".join(failures[:10]))
    names = pa.array(classes).take(pa.array(predicted, mask=unread))
    return pa.table({"path": samples.paths, "predicted": names, "confidence": pa.array(confidence, mask=unread)})


def _predict_share(accelerator: Accelerator, model: Any, samples: Samples) -> Guesses:
    """This process's images are filled in, a pack at a time."""
    card = model.pretrained_cfg
    view = CenterCrop(card["input_size"][1])
    world = accelerator.num_processes
    batches_each = max(1, math.ceil(len(samples) / world / BATCH_SIZE))
    pack_size = min(PACK_SIZE, batches_each * BATCH_SIZE)
    guesses = Guesses(np.full(len(samples), -1), np.zeros(len(samples), np.float32), [])
    with progress_bar() as bar:
        task = bar.add_task("predicting", total=len(samples))
        for span in spans(len(samples), pack_size)[accelerator.process_index :: world]:
            with _temporary_loader(samples.images[span], card, accelerator.device) as loader:
                for row, reason in loader.pack.skipped.items():
                    guesses.failures.append(f"{samples.paths[span.start + row]}: {reason}")
                for batch in loader.batches(loader.pack.usable, view, BATCH_SIZE):
                    best = infer(accelerator, model, batch.images).softmax(1).max(1)
                    rows = span.start + batch.indices.cpu().numpy()
                    guesses.classes[rows] = best.indices.cpu().numpy()
                    guesses.confidence[rows] = best.values.cpu().numpy()
                    bar.advance(task, world * len(rows))
    return guesses


@contextmanager
def _temporary_loader(images: Any, card: dict[str, Any], device: torch.device) -> Iterator[Loader]:
    channels, size, _ = card["input_size"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        pack = build_pack(
            images,
            side=math.floor(size / card["crop_pct"]),
            channels=channels,
            interpolation=card["interpolation"],
            storage="raw",
            cache_dir=cache,
            max_failed_share=1,
        )
        yield create_loader(pack, np.zeros(len(pack)), "torch", device=device, mean=card["mean"], std=card["std"])
