"""The DALI loader: one graph that decodes, cuts, resizes and mirrors, `cpu` on a CPU and `mixed` on a GPU."""

from collections.abc import Callable, Generator, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from nvidia.dali import Pipeline, fn, types
from torch import Tensor

from .base import Loader, spans
from .geometry import Boxes
from .launcher import usable_cores
from .pack import Pack

MAX_THREADS = 16


def build_pipeline(
    pack: Pack, boxes: Boxes, batch_size: int, source: Callable[[], Any], *, gpu: bool, device_id: int | None
) -> Pipeline:
    """`source` gives a batch of images, and [B, K, 3] with each square's top, left and flip."""
    pipeline = Pipeline(batch_size, num_threads=min(usable_cores(), MAX_THREADS), device_id=device_id)
    with pipeline:
        images, places = fn.external_source(source, num_outputs=2, layout=["HWC" if pack.storage == "raw" else "", ""])
        if pack.storage == "jpeg":
            on_gpu = {
                "device": "mixed",
                "jpeg_fancy_upsampling": True,  # the CPU decoders' chroma
                "affine": False,  # several processes would pin their threads to the same cores
                "preallocate_width_hint": pack.side,
                "preallocate_height_hint": pack.side,
            }
            colour = types.RGB if pack.channels == 3 else types.GRAY
            images = fn.decoders.image(images, output_type=colour, **(on_gpu if gpu else {"device": "cpu"}))
        elif gpu:
            images = images.gpu()
        crops = []
        for part in range(boxes.corners.shape[1]):
            crop = fn.slice(
                images, start=places[part, :2], shape=[boxes.side] * 2, axes=[0, 1], out_of_bounds_policy="pad"
            )
            if boxes.side != boxes.size:
                crop = fn.resize(crop, size=[boxes.size] * 2, interp_type=types.INTERP_LINEAR, antialias=False)
            crops.append(fn.flip(crop, horizontal=places[part, 2]) if boxes.flips.any() else crop)
        pipeline.set_outputs(fn.stack(*crops) if len(crops) > 1 else crops[0])
    return pipeline


class _Inputs:
    """A pipeline's source, which each epoch points at its own batches."""

    batches: Iterator[Any]

    def __call__(self) -> Any:
        return next(self.batches)


class DaliLoader(Loader):
    name = "dali"

    @cached_property
    def _idle(self) -> dict[tuple, tuple[Pipeline, _Inputs]]:
        return {}

    def _crops(self, order: np.ndarray, boxes: Boxes, batch_size: int) -> Generator[Tensor, None, None]:
        gpu = self.device.type == "cuda"
        key = (batch_size, boxes.corners.shape[1], boxes.side, boxes.size, boxes.flips.any())
        if key in self._idle:
            pipeline, inputs = self._idle.pop(key)
        else:
            inputs = _Inputs()
            device_id = self.device.index if gpu else None
            pipeline = build_pipeline(self.pack, boxes, batch_size, inputs, gpu=gpu, device_id=device_id)
        inputs.batches = (_feed(self.pack, order[span], boxes[span]) for span in spans(len(order), batch_size))
        while True:
            try:
                (crops,) = pipeline.run(torch.cuda.current_stream(self.device) if gpu else None)
            except StopIteration:
                break
            yield (
                torch.from_dlpack(crops.as_tensor())
                .to(self.device)
                .view(-1, boxes.size, boxes.size, self.pack.channels)
            )
        # Only a pipeline that ran dry is kept: one left early would go on with its old order.
        pipeline.reset()
        self._idle[key] = pipeline, inputs


def _feed(pack: Pack, rows: np.ndarray, boxes: Boxes) -> tuple[Any, np.ndarray]:
    places = np.empty((*boxes.corners.shape[:2], 3), np.int32)
    places[..., :2] = boxes.corners - boxes.pad
    places[..., 2] = boxes.flips[:, None]
    return pack.pixels[rows] if pack.storage == "raw" else pack.encoded(rows), places
