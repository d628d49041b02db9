"""The built-in loader: it cuts straight from the memory map, or from a copy that stays on the GPU."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from .base import Loader, spans
from .geometry import Boxes
from .launcher import usable_cores
from .pack import Pack
from .pixels import cut, upload

MAX_THREADS = 16


def stays_on_device(pack: Pack, device: torch.device) -> bool:
    if pack.storage != "raw" or device.type != "cuda":
        return False
    return pack.size_on_disk <= torch.cuda.mem_get_info(device)[0] / 4


class TorchLoader(Loader):
    name = "torch"

    @cached_property
    def _resident(self) -> np.ndarray | Tensor | None:
        if stays_on_device(self.pack, self.device):
            pixels = torch.empty(self.pack.pixels.shape, dtype=torch.uint8, device=self.device)
            for span in spans(len(pixels), 1024):
                pixels[span] = upload(self.pack.pixels[span], self.device)
            return pixels
        return self.pack.pixels if self.pack.storage == "raw" and self.device.type == "cpu" else None

    def _crops(self, order: np.ndarray, boxes: Boxes, batch_size: int) -> Generator[Tensor, None, None]:
        batches = spans(len(order), batch_size)
        if self._resident is not None:
            yield from (cut(self._resident, order[span], boxes[span]) for span in batches)
        else:
            threads = min(usable_cores(), MAX_THREADS)
            with ThreadPoolExecutor(threads) as pool:
                ahead: deque[Future[Tensor]] = deque()
                for number, span in enumerate(batches):
                    for later in batches[number + len(ahead) : number + threads + 1]:
                        ahead.append(pool.submit(self._fetch, order[later]))
                    pixels = ahead.popleft().result().to(self.device, non_blocking=self.device.type == "cuda")
                    yield cut(pixels, np.arange(len(pixels)), boxes[span])

    def _fetch(self, rows: np.ndarray) -> Tensor:
        pixels = torch.from_numpy(self.pack.read(rows))
        if self.device.type != "cuda":
            return pixels
        with torch.cuda.device(self.device):  # a new thread would otherwise open a context on GPU 0
            return pixels.pin_memory()
