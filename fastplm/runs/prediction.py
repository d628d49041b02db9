"""Classify new images. Threads decode the next ones while the model computes."""

import copy
import math
import os
import warnings
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..console import progress_bar, say
from ..engine.callers_process import borrowed_process
from ..engine.processes import on_every_process
from ..engine.runtime import default_device, fastest_precision, start_accelerator
from ..errors import InputError
from ..loaders.base import spans
from ..loaders.decode import explain, large_images_allowed, load_square
from ..loaders.depth import read_ranges
from ..loaders.geometry import CenterCrop
from ..loaders.launcher import usable_cores
from ..loaders.members import forget_row_groups
from ..loaders.pixels import Normaliser, cut, upload
from ..models.building import example_batch
from ..models.inference import Inference
from ..models.single_head import with_single_head
from ..sources import Samples
from .familiarity import Familiarity
from .folder import FAMILIAR

BATCH_SIZES = {"cpu": 32, "cuda": 256}
BATCHES_PER_PIECE = 16
BATCHES_AHEAD = 2
MAX_NAMED_FAILURES = 10


class Piece(NamedTuple):
    """Some images in a row."""

    paths: list[str]
    logits: np.ndarray
    features: np.ndarray
    """Both are NaN for an image that cannot be read."""
    unfamiliar: np.ndarray
    """1 or 0, and -1 where that is not known."""
    failures: list[str]

    @property
    def unread(self) -> np.ndarray:
        return np.isnan(self.logits[:, 0])

    @property
    def probs(self) -> np.ndarray:
        weights = np.exp(self.logits - self.logits.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True)

    def table(self, class_names: pa.Array, top_k: int) -> pa.Table:
        probs = self.probs
        ranked = np.argsort(-self.logits, 1, kind="stable")
        columns = {"path": pa.array(self.paths, pa.string())}
        for rank in range(top_k):
            suffix = f"_{rank + 1}" if rank else ""
            columns[f"predicted{suffix}"] = class_names.take(pa.array(ranked[:, rank], mask=self.unread))
            columns[f"confidence{suffix}"] = pa.array(probs[np.arange(len(probs)), ranked[:, rank]], mask=self.unread)
            if rank == 0:
                columns["unfamiliar"] = pa.array(self.unfamiliar, mask=self.unfamiliar < 0)
        return pa.table(columns)


class Predictor:
    def __init__(self, model: Any, precision: str, folder: Path) -> None:
        """`precision` is the run's. One that was trained in float32 predicts in it."""
        card = model.pretrained_cfg
        self.channels, self.size, _ = card["input_size"]
        self.side = math.floor(self.size / card["crop_pct"])
        self.interpolation = card["interpolation"]
        self.ranges = read_ranges(folder / "model")
        with borrowed_process():
            self.device = default_device()
            model = with_single_head(copy.deepcopy(model), example_batch(model, self.size))
        self.batch_size = BATCH_SIZES.get(self.device.type, BATCH_SIZES["cpu"])
        self.normalise = Normaliser(card["mean"], card["std"], self.device)
        precision = "fp32" if precision == "fp32" else fastest_precision(self.device)
        self.inference = Inference(model, self.device, precision)
        self.familiarity = Familiarity.read(folder / FAMILIAR, self.device)
        self.classes, self.width = self.inference.exact.get_classifier().weight.flatten(1).shape

    def pieces(self, samples: Samples) -> Iterator[Piece]:
        """In order, and on every process. At the end, unreadable images are named; if all are, that is an error."""
        failures: list[str] = []
        with ExitStack() as stack:
            stack.enter_context(large_images_allowed())
            stack.enter_context(warnings.catch_warnings(action="ignore"))  # Pillow's remarks on odd metadata
            stack.callback(forget_row_groups)
            bar = stack.enter_context(progress_bar(len(samples) > self.batch_size))
            task = bar.add_task("predicting", total=len(samples))
            is_shared = int(os.environ.get("WORLD_SIZE", "1")) > 1
            for piece in self._shared_pieces(samples) if is_shared else self._batches(samples):
                failures += piece.failures
                bar.advance(task, len(piece.paths))
                yield piece
        if len(failures) == len(samples):
            raise InputError(f"Found no image that can be read. {failures[0] if failures else ''}".strip())
        if failures:
            say(f"No prediction for {len(failures):,} file(s):\n  " + "\n  ".join(failures[:MAX_NAMED_FAILURES]))

    def _shared_pieces(self, samples: Samples) -> Iterator[Piece]:
        with borrowed_process():
            accelerator = start_accelerator()
            world = accelerator.num_processes
            for span in spans(len(samples), world * BATCHES_PER_PIECE * self.batch_size):
                own_rows = np.array_split(np.arange(len(samples))[span], world)[accelerator.process_index]
                for share in on_every_process(accelerator, list(self._batches(samples.take(own_rows)))):
                    yield from share

    def _batches(self, samples: Samples) -> Iterator[Piece]:
        if len(samples) == 1:  # a thread would take longer to start
            yield self._classify(samples.paths, [self._decode(samples.images[0])])
            return
        batches = spans(len(samples), self.batch_size)
        with ThreadPoolExecutor(usable_cores()) as pool:
            ahead: deque[Iterator[np.ndarray | str]] = deque()
            for number, span in enumerate(batches):
                for later in batches[number + len(ahead) : number + BATCHES_AHEAD + 1]:
                    ahead.append(pool.map(self._decode, samples.images[later]))
                yield self._classify(samples.paths[span], list(ahead.popleft()))

    def _decode(self, source: Any) -> np.ndarray | str:
        """The pixels, or why there are none."""
        try:
            return load_square(source, self.side, self.channels, self.interpolation, self.ranges)
        except MemoryError:
            raise
        except Exception as error:  # decoders raise a dozen types for damaged files
            return explain(error, source)

    def _classify(self, paths: list[str], decoded: list[np.ndarray | str]) -> Piece:
        failures = [f"{path}: {why}" for path, why in zip(paths, decoded, strict=True) if isinstance(why, str)]
        logits, features = (np.full((len(paths), width), np.nan, np.float32) for width in (self.classes, self.width))
        rows = [row for row, pixels in enumerate(decoded) if not isinstance(pixels, str)]
        unfamiliar = np.full(len(paths), -1, np.int8)
        if rows:
            pixels = np.stack([decoded[row] for row in rows])
            boxes = CenterCrop(self.size).boxes(len(rows), self.side, np.random.default_rng(0))
            crops = cut(pixels, np.arange(len(rows)), boxes)
            outputs = self.inference(
                self.normalise(crops if self.device.type == "cpu" else upload(crops.numpy(), self.device))
            )
            logits[rows] = outputs.logits.cpu().numpy()
            features[rows] = outputs.features.cpu().numpy()
            if self.familiarity:
                unfamiliar[rows] = self.familiarity.is_unfamiliar(outputs.features, pixels)
        return Piece(paths, logits, features, unfamiliar, failures)
