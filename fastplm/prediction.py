"""Classify new images, through the same pack and loader as evaluation."""

import copy
import math
import tempfile
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from .loaders import CenterCrop, build_pack, create_loader
from .loaders.base import spans
from .loaders.errors import InputError
from .loaders.progress import progress_bar, say
from .runtime import infer, on_every_process, start_accelerator
from .sources import Samples

PACK_SIZE = 2048  # images at a time, which bounds the temporary pack
BATCH_SIZE = 32


def predict(model: Any, samples: Samples, classes: list[str]) -> pa.Table:
    accelerator, card = start_accelerator(), model.pretrained_cfg
    channels, size, _ = card["input_size"]
    side = math.floor(size / card["crop_pct"])
    model = copy.deepcopy(model).to(accelerator.device, memory_format=torch.channels_last)
    predicted, confidence = np.full(len(samples), -1), np.zeros(len(samples), np.float32)
    failures, world = [], accelerator.num_processes
    share = min(PACK_SIZE, BATCH_SIZE * math.ceil(len(samples) / world / BATCH_SIZE) or 1)
    with progress_bar() as bar:
        task = bar.add_task("predicting", total=len(samples))
        for span in spans(len(samples), share)[accelerator.process_index :: world]:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
                pack = build_pack(
                    samples.images[span],
                    side,
                    channels=channels,
                    interpolation=card["interpolation"],
                    storage="raw",
                    cache_dir=cache,
                    max_failed_share=1,
                )
                failures += [f"{samples.paths[span.start + row]}: {reason}" for row, reason in pack.skipped.items()]
                loader = create_loader(
                    pack, np.zeros(len(pack)), "torch", device=accelerator.device, mean=card["mean"], std=card["std"]
                )
                for images, _, indices in loader.batches(pack.usable, CenterCrop(size), BATCH_SIZE):
                    best, rows = infer(accelerator, model, images).softmax(1).max(1), indices.cpu().numpy() + span.start
                    predicted[rows], confidence[rows] = best.indices.cpu().numpy(), best.values.cpu().numpy()
                    bar.advance(task, world * len(rows))
    labels, confidences, reasons = zip(*on_every_process(accelerator, (predicted, confidence, failures)), strict=True)
    predicted, confidence, failures = np.max(labels, 0), np.max(confidences, 0), list(chain(*reasons))
    unread = predicted < 0
    if unread.all():
        raise InputError(f"Found no image that can be read. {failures[0] if failures else ''}".strip())
    if failures:
        say(f"No prediction for {len(failures):,} file(s):\n  " + "\n  ".join(failures[:10]))
    names = pa.array(classes).take(pa.array(predicted, mask=unread))
    return pa.table({"path": samples.paths, "predicted": names, "confidence": pa.array(confidence, mask=unread)})
