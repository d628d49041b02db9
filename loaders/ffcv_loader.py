"""The FFCV loader. FFCV reads and decodes a .beton made from the pack; our boxes are cut on the device."""

import atexit
from collections import deque
from collections.abc import Callable, Generator
from functools import cache, cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

import joblib
import numba
import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from .atomic import written_whole
from .base import Loader, spans
from .geometry import Boxes
from .launcher import usable_cores
from .pack import Pack
from .pixels import cut, upload

# Debian's OpenCV brings TBB, which numba would prefer, and which never lets a one-core process exit after FFCV.
if joblib.cpu_count() == 1:
    numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
with patch.object(torch, "set_num_threads"):  # importing FFCV would leave torch with one thread
    import ffcv
    from ffcv.fields import NDArrayField, RGBImageField
    from ffcv.fields.decoders import NDArrayDecoder, SimpleRGBImageDecoder
    from ffcv.fields.rgb_image import IMAGE_MODES
    from ffcv.transforms import ToTensor

WORKERS = min(usable_cores(), numba.config.NUMBA_NUM_THREADS, 16)


class _Rows:
    """A pack as the data set that FFCV's writer wants."""

    def __init__(self, pack: Pack) -> None:
        self.pack = pack

    def __len__(self) -> int:
        return len(self.pack)

    def __getitem__(self, index: int) -> tuple[np.ndarray]:
        pack = self.pack
        return (pack.pixels[index] if pack.storage == "raw" else pack.encoded(np.array([index]))[0],)

    def store_jpeg(self, entry: Any, file: np.ndarray, malloc: Callable[[int], tuple[int, np.ndarray]]) -> None:
        """Replaces FFCV's encoder, which would compress each image a second time."""
        entry["mode"] = IMAGE_MODES["jpg"]
        entry["height"] = self.pack.side
        entry["width"] = self.pack.side
        entry["data_ptr"], memory = malloc(len(file))
        memory[:] = file


def write_beton(pack: Pack) -> Path:
    beton = pack.folder / "ffcv.beton"
    with FileLock(pack.folder / "ffcv.lock"):
        if not beton.exists():
            rows = _Rows(pack)
            shape = (pack.side, pack.side, pack.channels)
            if pack.storage == "raw":
                field = NDArrayField(np.dtype("uint8"), shape)
            else:
                field = RGBImageField("jpg")
                field.encode = rows.store_jpeg
            page = max(2**23, 2 ** (2 * int(np.prod(shape))).bit_length())  # an image larger than a page hangs it
            with written_whole(beton) as partial:
                writer = ffcv.DatasetWriter(str(partial), {"image": field}, page_size=page, num_workers=WORKERS)
                writer.from_indexed_dataset(rows)
    return beton


class FfcvLoader(Loader):
    name = "ffcv"

    @cached_property
    def _idle(self) -> dict[int, ffcv.Loader]:
        return {}

    def _open(self, batch_size: int) -> ffcv.Loader:
        steps = [NDArrayDecoder() if self.pack.storage == "raw" else SimpleRGBImageDecoder(), ToTensor()]
        beton = str(write_beton(self.pack))
        with patch.object(torch, "set_num_threads"):  # FFCV would set it to its own worker count
            return ffcv.Loader(beton, batch_size, num_workers=WORKERS, pipelines={"image": steps}, drop_last=False)

    def _crops(self, order: np.ndarray, boxes: Boxes, batch_size: int) -> Generator[Tensor, None, None]:
        reader = self._idle.pop(batch_size) if batch_size in self._idle else self._open(batch_size)
        # All three, or FFCV keeps the old order or cuts a longer one short.
        reader.indices = reader.traversal_order.indices = reader.first_traversal_order = order
        epoch = iter(reader)

        @cache
        def finish() -> None:
            # FFCV's own close() can leave its thread blocked on a full queue, so end the order and drain it.
            epoch.iter_ixes = iter(())
            deque(epoch, maxlen=0)
            epoch.join()
            self._idle[batch_size] = reader

        atexit.register(finish)  # any later, the thread would be frozen and could not be waited for
        try:
            for span, (pixels,) in zip(spans(len(order), batch_size), epoch, strict=False):
                if self.device.type != "cpu":  # FFCV's ToDevice would read from buffers that it goes on to overwrite
                    pixels = upload(pixels.numpy(), self.device)
                # FFCV decodes a grey JPEG to three equal channels.
                yield cut(pixels[..., : self.pack.channels], np.arange(len(pixels)), boxes[span])
        finally:
            atexit.unregister(finish)
            finish()
